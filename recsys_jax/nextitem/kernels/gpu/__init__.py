"""Triton kernels for a GPU."""

from recsys_jax.nextitem.kernels.gpu import recurrence, softmax

__all__ = ["recurrence", "softmax"]
