"""Which files are old code. Those alone are answered as Pylearn2 answered, so that the rest see no change."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

PACKAGES = ("pylearn2", "theano")

_MARK = "__pylearn2__"
"""In the globals of a file that uses one of the ``PACKAGES``: the old name of each class that it has taken."""


def mark_as_old(namespace: dict[str, Any]) -> dict[type, str]:
    classes: dict[type, str] = namespace.setdefault(_MARK, {})
    return classes


def is_old_code(namespace: dict[str, Any]) -> bool:
    return _MARK in namespace


def is_old_function(function: object) -> bool:
    return is_old_code(getattr(function, "__globals__", {}))


def find_old_name(kind: type, caller: FrameType) -> str | None:
    """The name under which the file of ``caller`` imported ``kind`` from Pylearn2, if it did."""
    name: str | None = caller.f_globals.get(_MARK, {}).get(kind)
    return name


def for_old_callers(old: Callable[..., Any], present: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is ``present``, except that a call from old code goes to ``old(present, ...)``."""

    @functools.wraps(present)
    def choose(*args: Any, **kwargs: Any) -> Any:
        is_old = is_old_code(sys._getframe(1).f_globals)
        return old(present, *args, **kwargs) if is_old else present(*args, **kwargs)

    return choose
