"""How accuracy, coverage and novelty change with the amount of training data."""

from recsys_jax.cli.main import main

if __name__ == "__main__":
    main("saturation")
