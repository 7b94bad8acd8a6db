"""Digests and seeds that depend on what a thing is, never on its place in a list."""

import hashlib
import json
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """SHA-256 of arrays and JSON values, the same in every process."""
    sha = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            sha.update(f"{part.dtype.str}{part.shape}".encode())
            sha.update(np.ascontiguousarray(part).data)
        else:
            sha.update(json.dumps(part, sort_keys=True).encode() + b"\0")
    return sha.hexdigest()


def seed_of(*parts: Any) -> int:
    """A seed that fits a signed 32-bit integer, as JAX needs."""
    return int(digest(*parts)[:8], 16) >> 1


def generator(*parts: Any) -> np.random.Generator:
    return np.random.default_rng(int(digest(*parts), 16))
