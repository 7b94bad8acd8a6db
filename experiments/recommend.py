"""Recommends items from a saved model."""

from recsys_jax.cli.main import main

if __name__ == "__main__":
    main("recommend")
