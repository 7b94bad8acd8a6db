"""A cache for the objects that compiled programs are looked up by."""

import functools
import threading
from collections.abc import Callable
from typing import Any


def once(make: Callable[..., Any]) -> Any:
    """`lru_cache` alone would give two threads different objects, and each would be compiled."""
    cached, lock = functools.lru_cache(32)(make), threading.Lock()

    @functools.wraps(make)
    def get(*arguments: Any) -> Any:
        with lock:
            return cached(*arguments)

    return get
