"""Which files are old code. Those alone are answered as Pylearn2 answered, so that the rest see no change."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

Method = Callable[..., Any]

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


def is_old_class(kind: type) -> bool:
    """Whether old code defined it, or one of its bases."""
    modules = (sys.modules.get(base.__module__) for base in kind.__mro__)
    members = (member for base in kind.__mro__ for member in vars(base).values())
    return any(module and is_old_code(vars(module)) for module in modules) or any(map(is_old_function, members))


def find_old_name(kind: type, caller: FrameType) -> str | None:
    """The name under which the file of ``caller`` imported ``kind`` from Pylearn2, if it did."""
    name: str | None = caller.f_globals.get(_MARK, {}).get(kind)
    return name


def for_old_callers(old: Method, present: Method) -> Method:
    """A function that is ``present``, except that a call from old code goes to ``old(present, ...)``."""

    @functools.wraps(present)
    def choose(*args: Any, **kwargs: Any) -> Any:
        is_old = is_old_code(sys._getframe(1).f_globals)
        return old(present, *args, **kwargs) if is_old else present(*args, **kwargs)

    return choose


class SeenByOldCode:
    """A member that only old code finds, so that its name stays free for a parameter or a part of any module."""

    def __init__(self, member: Any) -> None:
        self._member = member

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if not is_old_code(sys._getframe(1).f_globals):
            raise AttributeError("Only Pylearn2's classes had this.")
        return self._member.__get__(instance, owner)
