"""Rebuilds a finished run's report and figures."""

from recsys_jax.cli.main import main

if __name__ == "__main__":
    main("report")
