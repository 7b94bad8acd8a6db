"""Every experiment of the two papers, and which of their claims hold."""

from recsys_jax.cli.main import main

if __name__ == "__main__":
    main("reproduce")
