"""Divide a run's time among its parts, for ``--profile``."""

import collections
import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_running: list["Stopwatch"] = []


class Stopwatch:
    """Gives each moment to the innermost timed call, or else to ``rest``. It first lets a GPU catch up, by ``wait``."""

    def __init__(self, rest: str, wait: Callable[[], None]) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self._parts = [rest]
        self._wait = wait
        self._since = time.perf_counter()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        _running.append(self)
        try:
            yield
        finally:
            _running.pop()
            self._count()

    def enter(self, part: str) -> None:
        self._count()
        self._parts.append(part)

    def leave(self) -> None:
        self._count()
        self._parts.pop()

    def _count(self) -> None:
        self._wait()
        now = time.perf_counter()
        self.seconds[self._parts[-1]] += now - self._since
        self._since = now


def timed(part: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A decorator that counts a function's time for ``part``, while a stopwatch is running."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def timing(*args: P.args, **kwargs: P.kwargs) -> R:
            if not _running:
                return function(*args, **kwargs)
            _running[-1].enter(part)
            try:
                return function(*args, **kwargs)
            finally:
                _running[-1].leave()

        return timing

    return decorate
