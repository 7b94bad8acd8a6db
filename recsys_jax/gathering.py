"""Lets the cells that share an accelerator make their compiled calls together.

Each cell keeps its own thread and its own loop. When every member has asked for its next call,
the requests of a kind are served by one batched call.
"""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

Serve = Callable[[Sequence[Any]], Sequence[Any]]


@dataclasses.dataclass
class _Request:
    kind: Hashable
    serve: Serve
    arguments: Any
    answer: Future = dataclasses.field(default_factory=Future)


class Gathering:
    """For at most `width` threads."""

    def __init__(self, width: int):
        self.width = width
        self._members = 0
        self._waiting: list[_Request] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def member(self) -> Iterator[None]:
        with self._lock:
            self._members += 1
        try:
            yield
        finally:
            with self._lock:
                self._members -= 1
            self._serve_if_all_wait()

    def call(self, kind: Hashable, serve: Serve, arguments: Any) -> Any:
        """This member's part of `serve([the arguments of each request of this kind])`."""
        request = _Request(kind, serve, arguments)
        with self._lock:
            self._waiting.append(request)
        self._serve_if_all_wait()
        return request.answer.result()

    def _serve_if_all_wait(self) -> None:
        with self._lock:
            if len(self._waiting) < self._members:
                return
            waiting, self._waiting = self._waiting, []
        for kind in dict.fromkeys(request.kind for request in waiting):
            alike = [request for request in waiting if request.kind == kind]
            try:
                answers = alike[0].serve([request.arguments for request in alike])
            except Exception as error:
                for request in alike:
                    request.answer.set_exception(error)
            else:
                for request, answer in zip(alike, answers, strict=True):
                    request.answer.set_result(answer)
