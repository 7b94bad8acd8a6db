"""The package as a whole: its commands, its public names, and what importing it does."""

import collections
import dataclasses
import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import numpy as np
import pytest

import recsys_jax
from recsys_jax import mf, nextitem
from recsys_jax.cli.main import COMMANDS
from recsys_jax.runs.folder import version_of

ROOT = Path(__file__).parents[1]
REFERENCE = (ROOT / "docs" / "reference.md").read_text()


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_a_script_and_help(cli, name):
    assert f'main("{name}")' in (ROOT / "experiments" / f"{name}.py").read_text()
    status, out, _ = cli(name, "--help")
    assert (status, "  --" in out) == (0, True)


def test_an_unknown_command_suggests_one(cli):
    assert cli("saturaton")[::2] == (
        2,
        "Error: There is no command 'saturaton'. Did you mean saturation?\n",
    )


@pytest.mark.slow
def test_help_and_the_public_names_import_nothing_slow():
    program = """
import sys
import tomllib
from recsys_jax import describe, load_sessions, minimize, saturation
from recsys_jax.cli import main
main.run(["--help"])
assert not {"jax", "scipy", "matplotlib", "pandas", "pooch"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


@pytest.mark.slow
def test_importing_every_module_changes_no_global_setting():
    program = """
import chex, flax.linen, importlib, jax, matplotlib.figure, optax, os, pkgutil, scipy.stats
from absl import flags
def settings():
    return dict(jax.config.values), dict(os.environ), matplotlib.rcParams.copy(), set(flags.FLAGS)
before = settings()
import recsys_jax
for module in pkgutil.walk_packages(recsys_jax.__path__, "recsys_jax."):
    importlib.import_module(module.name)
assert settings() == before
assert not jax._src.xla_bridge.backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def _undocumented(value):
    """The parameters or fields that the docstring does not name, or "all" if it has no own one."""
    is_class = inspect.isclass(value)
    text = vars(value).get("__doc__") if is_class else value.__doc__
    if not text or (is_class and text.startswith(f"{value.__name__}(")):  # A dataclass's default.
        return ["all"]
    if not callable(value) or (is_class and issubclass(value, Exception)):
        return []
    names = inspect.signature(value).parameters.keys() - {"self"}
    return sorted(name for name in names if not re.search(rf"\b{name}[:`]", text))


@pytest.mark.parametrize("module", [recsys_jax, nextitem, mf], ids=lambda module: module.__name__)
def test_every_public_name_and_method_is_described_and_in_the_reference(module):
    blocks = re.findall(rf"currentmodule:: {module.__name__}\n(.*?)```", REFERENCE, re.S)
    entries = re.findall(
        r"^(?:\.\. \w+::| {9}) (\w+).*(?:\n +:members: (.*))?", "".join(blocks), re.M
    )
    assert sorted(name for name, _ in entries) == sorted({*module.__all__} - {"mf", "nextitem"})
    values = {name: getattr(module, name) for name, _ in entries}
    for name, members in entries:
        values |= {
            f"{name}.{one}": getattr(values[name], one) for one in members.split(", ") if one
        }
    missing = {name: set(_undocumented(value)) - _hidden(name) for name, value in values.items()}
    assert {name: names for name, names in missing.items() if names} == {}


def _hidden(name):
    """Parameters that a user never passes, or that another docstring describes."""
    if name in ("NextItemModel", "RatingModel"):  # They come from training, not from a call.
        return set(inspect.signature(getattr(recsys_jax, name)).parameters)
    if name == "epoch_and_error":
        return set(inspect.signature(mf.epoch).parameters)
    return {"parent", "name"} if name in ("Lstm", "Gru", "SasRec") else {"presentation"}


def test_a_configs_docstring_has_the_help_and_default_of_each_flag():
    text = " ".join(recsys_jax.SufficiencyConfig.__doc__.split())
    for field in dataclasses.fields(recsys_jax.SufficiencyConfig):
        entry = text.partition(f" {field.name}: {field.metadata['help']}")[2]
        assert entry.partition("Default: ")[2].startswith(f"`{field.default!r}`")


def test_data_in_place_of_the_config_is_explained():
    with pytest.raises(recsys_jax.InputError, match="SaturationConfig"):
        recsys_jax.saturation("orders.csv")


def test_the_version_is_that_of_the_project(cli):
    if not version_of("recsys-jax"):
        pytest.skip("the package is not installed")
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert cli("--version")[:2] == cli("saturation", "--version")[:2]
    assert cli("--version")[:2] == (0, f"recsys-jax {version}\n")


@pytest.mark.optimised
@pytest.mark.parametrize("rows", [32_769, 40_000])
def test_the_installed_jax_sums_the_squares_of_a_product(rows):
    """jax 0.10.2 does not, at these sizes (jax issue 39103), so pyproject.toml excludes it."""
    rng = np.random.default_rng(0)
    vectors, matrix = (rng.standard_normal((n, 3), np.float32) for n in (rows, 3))
    with jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "float32"):
        found = jax.jit(jax.vmap(lambda row: ((matrix @ row) ** 2).sum()))(vectors)
    np.testing.assert_allclose(found, ((vectors @ matrix.T) ** 2).sum(1), rtol=1e-3, atol=1e-4)


def test_no_class_name_stands_twice():
    homes = collections.defaultdict(list)
    for path in (ROOT / "recsys_jax").rglob("*.py"):
        for name in re.findall(r"^class _?(\w+)", path.read_text(), re.M):
            homes[name].append(path.name)
    assert len(homes) > 100
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
