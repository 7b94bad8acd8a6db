"""Compares a fixed rate, a predicted first rate, adaptive rules and `auto`."""

from recsys_jax.cli.main import main

if __name__ == "__main__":
    main("adaptive_rates")
