"""Good recommendations from less data and less compute.

Each study, such as `sufficiency`, is a function of a config and data, and returns a `Result`.
The pure JAX functions behind the studies are in `recsys_jax.nextitem` and `recsys_jax.mf`.

The public API is the names in `__all__`, here and in `recsys_jax.nextitem` and `recsys_jax.mf`.
All other modules are private, and may change.
"""

import time

import lazy_loader

IMPORTED_AT = time.time()  # Source that was edited later may not be what is running.

# `__init__.pyi` lists the names. Each is imported on first use, so a command loads what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
