import os
from pathlib import Path

import pytest

from recsys_jax.cli import main


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps downloads and compiled programs out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECSYS_JAX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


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
