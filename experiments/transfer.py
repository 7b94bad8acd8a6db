"""Whether another market's data helps a market, and which market's."""

from recsys_jax.cli.main import main

if __name__ == "__main__":
    main("transfer")
