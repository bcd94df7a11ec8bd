"""Context variables."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")


@contextlib.contextmanager
def setting(variable: ContextVar[Any], value: T) -> Iterator[T]:
    """Within this block the ``variable`` has this ``value``."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)
