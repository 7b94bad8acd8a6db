"""How alike the markets' purchases are."""

from recsys_jax.cli.main import main

if __name__ == "__main__":
    main("similarity")
