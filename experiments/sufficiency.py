"""How much data is enough: a number, its interval, and whether more would help."""

from recsys_jax.cli.main import main

if __name__ == "__main__":
    main("sufficiency")
