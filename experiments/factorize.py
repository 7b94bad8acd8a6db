"""Fits a rating model and saves it."""

from recsys_jax.cli.main import main

if __name__ == "__main__":
    main("factorize")
