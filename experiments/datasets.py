"""The public data sets that --data knows by name, with their credit and terms."""

from recsys_jax.cli.main import main

if __name__ == "__main__":
    main("datasets")
