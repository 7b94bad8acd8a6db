"""Runs the Triton kernels in tests: on a card where there is one, and else in Triton's interpreter.

The interpreter runs programs one after another, on the host's memory, so it would forgive what a
card does not. `Memory` therefore watches every load and store, and products are rounded as a
card's tensor cores round them.
"""

import contextlib
import importlib
import os
import types
from unittest import mock

import jax
import numpy as np

from recsys_jax import triton_calls

ON_CARD = triton_calls.available()

# `triton.jit` reads the variable when it decorates a function.
with mock.patch.dict(os.environ, {} if ON_CARD else {"TRITON_INTERPRET": "1"}):
    import triton.language as tl
    from triton.runtime import interpreter

    for _name in ("mf.gpu", "nextitem.kernels.gpu"):
        importlib.import_module(f"recsys_jax.{_name}")

_GAP = 4096  # Words between two arrays, which no kernel may touch.
_NOBODY = -1


@contextlib.contextmanager
def running():
    """Within it, `triton_calls` finds a card, and has decided on no kernel yet.

    It gives a list, which gains the name and the grid of each launch that is traced.
    """
    launches, call = [], triton_calls._call if ON_CARD else _interpreted

    def recorded(kernel, arguments, shapes, grid, constants):
        launches.append((kernel.__name__, grid))
        return call(kernel, arguments, shapes, grid, constants)

    card = {"PLATFORM": "cpu", "available": lambda: True, "compute_capability": lambda: 90}
    stand_ins = {} if ON_CARD else card
    with mock.patch.multiple(triton_calls, _call=recorded, _verdicts={}, **stand_ins):
        yield launches


def _interpreted(kernel, arguments, shapes, grid, constants):
    def run(*arrays):
        memory, given = Memory(arrays, shapes), iter(range(len(arrays)))
        inputs = [one if isinstance(one, int) else memory.pointer(next(given)) for one in arguments]
        results = range(len(arrays), len(arrays) + len(shapes))
        with _watching(memory), np.errstate(all="ignore"):
            kernel[grid](*inputs, *map(memory.pointer, results), **constants)
        return [memory.array(at).copy() for at in results]

    return jax.pure_callback(run, shapes, *(one for one in arguments if not isinstance(one, int)))


class Memory:
    """A launch's arrays. It refuses any access whose result a card would leave to chance."""

    def __init__(self, inputs, results):
        self.kinds = [*inputs, *results]
        assert {kind.dtype.itemsize for kind in self.kinds} == {4}
        self.starts = np.cumsum([_GAP, *(kind.size + _GAP for kind in self.kinds)])
        self.words = np.full(self.starts[-1], np.nan, np.float32)
        self.readable, self.writable = np.zeros((2, len(self.words)), bool)
        for at, kind in enumerate(self.kinds):
            marks = self.readable if at < len(inputs) else self.writable
            marks[self.starts[at] : self.starts[at] + kind.size] = True
        for at, given in enumerate(inputs):
            self.array(at)[...] = given
        # Which program wrote a word, and after how many barriers it was last written and read.
        self.writer, self.written, self.read = np.full((3, len(self.words)), _NOBODY)
        self.program = self.barriers = 0

    def array(self, at):
        kind, start = self.kinds[at], self.starts[at]
        return self.words[start : start + kind.size].view(kind.dtype).reshape(kind.shape)

    def pointer(self, at):
        address = self.words.ctypes.data + 4 * int(self.starts[at])
        return types.SimpleNamespace(data_ptr=lambda: address, dtype=str(self.kinds[at].dtype))

    def load(self, pointers, mask):
        words = self._words(pointers, mask)
        assert self.readable[words].all(), "reads outside its arrays, or what nothing wrote"
        assert self._own(words), "reads what another program wrote"
        assert (self.written[words] < self.barriers).all(), "reads after a write, with no barrier"
        self.read[words] = self.barriers

    def store(self, pointers, mask):
        words = self._words(pointers, mask)
        assert self.writable[words].all(), "writes outside its results"
        assert self._own(words), "writes what another program wrote"
        assert len(np.unique(words)) == len(words), "writes one place from several threads"
        last = np.maximum(self.read[words], self.written[words])
        assert (last < self.barriers).all(), "writes after a read or write, with no barrier"
        self.readable[words], self.writer[words] = True, self.program
        self.written[words] = self.barriers

    def _own(self, words):
        return ((self.writer[words] == _NOBODY) | (self.writer[words] == self.program)).all()

    def _words(self, pointers, mask):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        words = (addresses.astype(np.int64) - self.words.ctypes.data) // 4
        assert ((words >= 0) & (words < len(self.words))).all(), "reaches outside its arrays"
        return words


@contextlib.contextmanager
def _watching(memory):
    builder, patch_language, patched = interpreter.InterpreterBuilder, interpreter._patch_lang, {}
    load, store, begin = (
        builder.create_masked_load,
        builder.create_masked_store,
        builder.set_grid_idx,
    )

    def watched_load(self, pointers, mask, *rest, **named):
        memory.load(pointers, mask)
        return load(self, pointers, mask, *rest, **named)

    def watched_store(self, pointers, value, mask, *rest, **named):
        memory.store(pointers, mask)
        return store(self, pointers, value, mask, *rest, **named)

    def barrier(self, *_):
        memory.barriers += 1

    def next_program(self, *index):
        memory.program, memory.barriers = memory.program + 1, memory.barriers + 1
        begin(self, *index)

    def patch_once(function):
        """Triton does this anew for each call of a function, which is most of its time."""
        if function.__module__ not in patched:
            patched[function.__module__] = patch_language(function)
            tl.tensor.__index__ = lambda self: self.handle.data.item()  # For NumPy 2.4.
        return patched[function.__module__]

    with (
        mock.patch.multiple(
            builder,
            create_masked_load=watched_load,
            create_masked_store=watched_store,
            create_barrier=barrier,
            set_grid_idx=next_program,
            create_dot=_rounded_product,
        ),
        mock.patch.multiple(  # These would copy PyTorch's tensors to the host and back.
            interpreter.GridExecutor,
            _init_args_hst=lambda self, *arguments: arguments,
            _restore_args_dev=lambda *_: None,
        ),
        mock.patch.object(interpreter, "_patch_lang", patch_once),
        mock.patch.dict(os.environ, TRITON_INTERPRET="1"),
    ):
        yield


def _rounded_product(self, left, right, start, precision, *_):
    def rounded(operand):
        if operand.dtype.scalar == tl.bfloat16:  # The interpreter holds its bits, as integers.
            return (operand.data.astype(np.uint32) << 16).view(np.float32)
        lost = {"TF32": 13, "TF32x3": 2}[precision.name]
        return (operand.data.view(np.uint32) >> lost << lost).view(np.float32)

    return interpreter.TensorHandle(rounded(left) @ rounded(right) + start.data, tl.float32)
