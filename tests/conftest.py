import gc
import os
from pathlib import Path

import pytest

from recsys_jax import devices
from recsys_jax.cli import main

# Tracing makes many objects, and at Python's default the collector walks them all again and again.
gc.set_threshold(100_000, 50, 100)


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by the marks.
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
    # The longest files go first, so that neither worker is left with one at the end.
    items.sort(key=lambda item: item.path.stem not in ("test_tutorials", "test_processes"))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps downloads and compiled programs out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECSYS_JAX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def taken_devices():
    """Or the first command that needs no accelerator would keep all later tests from it."""
    devices.local_devices()


@pytest.fixture(scope="session", autouse=True)
def first_drawings():
    """Drawing is slow, so a figure of each name is drawn once, and later ones are copies of it."""
    from recsys_jax.report import figures

    draw, drawn = figures.draw, {}

    def draw_once(spec, simulated):
        if spec.name not in drawn:
            drawn[spec.name] = draw(spec, simulated)
        return drawn[spec.name]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figures, "draw", draw_once)
        yield figures, draw


@pytest.fixture(autouse=True)
def real_drawings(request, monkeypatch, first_drawings):
    if request.node.get_closest_marker("draws"):
        figures, draw = first_drawings
        monkeypatch.setattr(figures, "draw", draw)


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("RECSYS_JAX_DATA")):
        pytest.skip("RECSYS_JAX_DATA does not name a folder of real data")
    return Path(folder)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its status, output and error output."""

    def run(*arguments):
        capsys.readouterr()
        status = main.run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def quick_compiling(request):
    """On tiny data, compiling is most of a test's time.

    XLA's optimiser stays on for real data, and where fast paths are compared.
    """
    import jax

    compares = request.node.get_closest_marker("optimised")
    wanted = not (compares or "real_data" in request.fixturenames)
    jax.config.update("jax_include_full_tracebacks_in_locations", False)
    jax.config.update("jax_disable_most_optimizations", wanted)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
