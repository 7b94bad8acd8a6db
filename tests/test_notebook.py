"""The Colab notebook: its install with the real pip, offline, and its other cells, made small."""

import importlib.metadata
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import types
import venv
import zipfile
from pathlib import Path

import jax
import pytest
from IPython.core.interactiveshell import InteractiveShell

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
CELLS = {
    cell["id"]: "".join(cell["source"])
    for cell in json.loads((ROOT / "experiments" / "colab.ipynb").read_text())["cells"]
    if cell["cell_type"] == "code"
}
SMALL = {
    "SWEDEN": {"scale": 0.002, "epochs": 1, "fractions": [0.5, 1]},
    "CURVE": {"models": ["markov_last"], "fractions": [0.5, 1]},
    "OWN_NETWORK": {"scale": 0.002, "epochs": 1},
    "SHOP": ["--days=90", "--orders_a_day=10", "--items=40"],
    "RETENTION": {"days": [30], "periods": 1},
    "BENCHMARK": {"scale": 0.002, "steps": 2},
}
# Stands in for `google.colab.files`. Like Colab, it saves an upload under a name that is free.
FILES = """
import os, shutil

def upload():
    saved = {}
    for chosen in filter(None, [os.environ["CHOSEN"]]):
        stem, ending = os.path.splitext(os.path.basename(chosen))
        name = f"{stem} (1){ending}" if os.path.exists(stem + ending) else stem + ending
        with open(shutil.copy(chosen, name), "rb") as stream:
            saved[name] = stream.read()
    return saved
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The project as a wheel, as a source distribution, and zipped as GitHub and git zip it."""
    folder = tmp_path_factory.mktemp("built")
    source = folder / "source" / "recsys-jax-main"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "recsys_jax", source / "recsys_jax", ignore=ignored)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    shutil.make_archive(folder / "github", "zip", source.parent)
    shutil.make_archive(folder / "git", "zip", source)
    build = "from setuptools.build_meta import *; build_sdist('../..'); build_wheel('../..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    return folder


class Runtime:
    """A new environment with the stand-in for Colab, whose pip has only the wheels of `offer`."""

    def __init__(self, root):
        self.content, self.index, self._python = (
            root / "content",
            root / "index",
            root / "bin/python",
        )
        venv.create(root, symlinks=True)
        (self.site,) = root.glob("lib/python*/site-packages")
        for name in ("lazy_loader", "pip", "setuptools"):
            owner = importlib.metadata.distribution(name)
            for top in {file.parts[0] for file in owner.files} - {"..", "__pycache__"}:
                (self.site / top).symlink_to(owner.locate_file(top))
        for folder in (self.content, self.index, self.site / "google" / "colab"):
            folder.mkdir(parents=True)
        (self.site / "google" / "colab" / "files.py").write_text(FILES)

    def offer(self, name, version, requires=None):
        path, about = (
            self.index / f"{name}-{version}-py3-none-any.whl",
            f"{name}-{version}.dist-info",
        )
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{name}/__init__.py", "")
            wheel.writestr(
                f"{about}/METADATA", metadata + f"Requires-Dist: {requires}\n" * bool(requires)
            )
            wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(
                f"{about}/RECORD",
                "".join(f"{one},,\n" for one in [*wheel.namelist(), f"{about}/RECORD"]),
            )
        return path

    def has(self, name, version):
        shutil.unpack_archive(self.offer(name, version), self.site, "zip")

    def install(self, chosen=None, before="", dependencies=False):
        """Runs the cells up to the install. Without `chosen`, asking for an upload is an error."""
        settings = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.index),
            "PIP_NO_DEPS": str(not dependencies),
            "PIP_NO_CACHE_DIR": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one the wrong way round.
            "PIP_COMPILE": "0",
        } | ({} if chosen is None else {"CHOSEN": str(chosen)})
        program = "\n".join([CELLS["parameters"], before, CELLS["install"], "import recsys_jax"])
        return subprocess.run(
            [self._python, "-c", program],
            cwd=self.content,
            env=settings,
            capture_output=True,
            text=True,
        )


@pytest.fixture
def runtime(tmp_path):
    return Runtime(tmp_path)


@pytest.mark.parametrize("pattern", ["*.whl", "*.tar.gz", "github.zip"])
def test_a_second_upload_is_installed_though_colab_renames_it(runtime, built, pattern):
    (chosen,) = built.glob(pattern)
    (runtime.content / chosen.name).write_bytes(chosen.read_bytes()[:5000])  # The first broke off.
    done = runtime.install(chosen)
    assert done.returncode == 0, done.stderr
    assert " (1)." in done.stdout
    assert (runtime.site / "recsys_jax" / "report" / "template.html").exists()


def test_an_archive_in_the_working_folder_needs_no_upload_and_nor_does_a_second_run(runtime, built):
    archive = Path(shutil.copy(built / "git.zip", runtime.content))
    assert (done := runtime.install()).returncode == 0, done.stderr
    archive.unlink()
    assert (done := runtime.install()).returncode == 0, done.stderr


@pytest.mark.parametrize("opened_in", [".", "experiments", ".."])
def test_in_a_checkout_the_dependencies_are_installed(runtime, opened_in):
    checkout = runtime.content / "recsys-jax"
    for folder in ("recsys_jax", "experiments"):
        (checkout / folder).mkdir(parents=True)
    (checkout / "recsys_jax" / "__init__.py").touch()
    (checkout / "pyproject.toml").write_text(
        '[project]\nname = "recsys-jax"\nversion = "1"\ndependencies = ["needed"]\n'
        '[tool.setuptools]\npackages = ["recsys_jax"]'
    )
    runtime.offer("needed", "1")
    runtime.content = checkout / opened_in
    assert (done := runtime.install(dependencies=True)).returncode == 0, done.stderr
    assert (runtime.site / "needed").exists()


def test_a_cancelled_upload_and_a_wrong_file_are_explained(runtime):
    assert "Nothing was uploaded" in runtime.install("").stderr.splitlines()[-1]
    for wrong in (ROOT / "data" / "shop.csv.gz", runtime.offer("other", "1")):
        assert f"{wrong.name} does not hold recsys-jax" in runtime.install(wrong).stderr
    shutil.rmtree(runtime.site / "google")
    assert f"in {runtime.content}." in runtime.install().stderr.splitlines()[-1]


def test_the_install_fails_rather_than_upgrade_jax(runtime):
    runtime.has("jax", "1")
    runtime.offer("jax", "2")
    done = runtime.install(runtime.offer("recsys_jax", "1", "jax>=2"), dependencies=True)
    assert "choose a newer runtime" in done.stderr.splitlines()[-1]
    assert (runtime.site / "jax-1.dist-info").exists()


def test_replacing_a_package_that_is_in_use_is_pointed_out(runtime):
    runtime.has("filelock", "1")
    runtime.offer("filelock", "2")
    source = runtime.offer("recsys_jax", "1", "filelock>=2")
    done = runtime.install(before=f"import filelock; SOURCE = {str(source)!r}", dependencies=True)
    assert (done.returncode, "the old version of filelock" in done.stdout) == (0, True)


@pytest.fixture
def run_cells(tmp_path, monkeypatch, capsys):
    """Returns what each cell printed. Downloads meet a proxy on this machine that refuses them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("RECSYS_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # For the commands that it starts.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell replaces it.

    def run(names, between=None, **parameters):
        shell, printed = InteractiveShell(), {}
        shell.run_cell(CELLS["parameters"]).raise_error()
        assert (SMALL | parameters).keys() <= shell.user_ns.keys()
        shell.user_ns.update(SMALL | parameters)
        for name in names:
            shell.run_cell(CELLS[name]).raise_error()
            printed[name] = capsys.readouterr().out
            if between:
                between(name, shell.user_ns)
        return printed

    dispatch = jax.config.values["jax_cpu_enable_async_dispatch"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield run
    jax.config.update("jax_cpu_enable_async_dispatch", dispatch)


def _reports(folder):
    return {str(path.parent.relative_to(folder)) for path in folder.rglob("report.html")}


def test_the_notebook_runs_to_its_end_though_the_downloads_fail(run_cells, tmp_path):
    printed = run_cells([*CELLS][1:])
    assert "After 7, 8, 9 comes 10" in printed["epoch"]
    for name in ("public-sessions", "public-ratings"):
        assert "is skipped" in printed[name]
        assert "the proxy did not let it through" in printed[name]
    studies = {"sweden", "simulated_shop/describe", "simulated_shop/retention"}
    assert _reports(tmp_path / "runs") == studies
    for study in studies:
        assert "Simulated data" in (tmp_path / "runs" / study / "report.html").read_text()
    assert re.fullmatch(
        rf"```text\n.*device: +1 x cpu.*jax {jax.__version__}.*engine cpu.*"
        r"\nsaturation --market=sweden [^\n]*: \d+ s\n```\n",
        printed["benchmark"],
        re.S,
    )


def test_the_command_runs_before_the_notebook_takes_the_device():
    before = [*CELLS][: [*CELLS].index("sweden")]
    check = "assert not jax._src.xla_bridge.backends_are_initialized()"
    program = "\n".join([*(CELLS[name] for name in before), check])
    subprocess.run([sys.executable, "-c", program], check=True)


def test_once_the_notebook_holds_the_tpu_the_study_runs_within_it(run_cells, tmp_path):
    def held(*_):
        raise RuntimeError("`saturation` stopped. Error: Another process holds the TPU")

    small = {"scale": 0.001, "models": "popularity", "fractions": 1}
    run_cells(["install", "setup", "sweden"], lambda _, ns: ns.update(command=held), SWEDEN=small)
    assert _reports(tmp_path / "runs") == {"sweden"}


def test_the_options_take_data_from_files_and_an_upload_and_keep_runs_on_drive(
    run_cells, tmp_path, monkeypatch
):
    files = types.ModuleType("files")
    exec(FILES, vars(files))
    flushed = []
    drive = types.SimpleNamespace(
        mount=os.mkdir,
        flush_and_unmount=lambda: flushed.append(_reports(tmp_path / "drive/MyDrive/recsys-jax")),
    )
    colab = types.SimpleNamespace(files=files, drive=drive)
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    monkeypatch.setenv("CHOSEN", str(ROOT / "data" / "shop.csv.gz"))
    run_cells(
        ["install", "setup", "public-sessions", "public-ratings", "orders", [*CELLS][-1]],
        KEEP_ON_DRIVE=True,
        MY_ORDERS="upload",
        SESSIONS=ROOT / "data" / "orders.csv",
        MARKET="sweden",
        RATINGS=ROOT / "data" / "ratings.csv",
    )
    studies = {"public_sessions", "beta_sweep", "shop.csv/describe"}
    assert flushed == [studies]
