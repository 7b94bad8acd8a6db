"""Predicts each rating set's first learning rate from the other sets."""

from recsys_jax.cli.main import main

if __name__ == "__main__":
    main("beta_prediction")
