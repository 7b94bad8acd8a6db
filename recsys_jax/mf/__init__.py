"""Matrix factorisation by sequential SGD, as pure functions for one model.

    ratings = mf.prepare(users, items, values)
    factors = mf.init(key, user_count, item_count)
    factors = mf.epoch(factors, ratings, 0.01)

Paper B's sweep is `jax.vmap(mf.epoch, (0, None, 0))`. A lane is one of the models that train side
by side under such a `vmap`. Shapes: N ratings, U users, V items, K factors; and in the private
modules also F folds, L lanes, R users or items.
"""

import lazy_loader

# `__init__.pyi` lists the names. Each is imported on first use, so that --help needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
