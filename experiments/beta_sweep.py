"""How many epochs a larger learning rate in the first epoch saves."""

from recsys_jax.cli.main import main

if __name__ == "__main__":
    main("beta_sweep")
