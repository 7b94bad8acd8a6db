"""Next-item recommendation as pure functions: losses, networks, training and metrics.

    trainer = nextitem.Trainer(nextitem.Lstm(catalogue_size), optax.adam(0.001))
    state = nextitem.init(trainer, key)
    state, losses = nextitem.epoch(trainer, state, nextitem.pad(sessions))

A session is the items of one order or visit, as indices from 0. A cart is the start of a session,
and its target is the item that came next. A negative is an item drawn to compare with a target.

The names in `__all__` are public. The modules are private, and may change.
"""

import lazy_loader

# `__init__.pyi` lists the names. Each is imported on first use, so that --help needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
