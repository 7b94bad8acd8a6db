"""What a file holds, and how it was read."""

from recsys_jax.cli.main import main

if __name__ == "__main__":
    main("describe")
