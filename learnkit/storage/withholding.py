"""Which values from the environment stay out of a model file.

A file must give back the model on any computer, so loading never reads the environment. A value is therefore stored
if the model works with it, as with the name of an activation, and is ``${NAME}`` if an object has merely kept it.
"""

import functools
import inspect
import types
from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

from learnkit._support.classes import is_ours
from learnkit._support.redaction import redactor
from learnkit.storage.snapshot import map_texts

_NOT_FOR_PREDICTING = frozenset({"__init__", "__post_init__", "fit", "__repr__", "__str__", "extra_repr"})


class Withholder:
    """Goes through the objects of one file, each owner before its parts, since an owner may read their attributes."""

    def __init__(self) -> None:
        self._read: set[str] = set()

    def withhold(self, owner: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        """The ``attributes`` to store. learnkit's own classes keep only settings that they work with."""
        if not redactor or is_ours(type(owner)):
            return attributes
        self._read |= _list_read_names(owner.__class__)
        return {name: self._choose(owner, name, value) for name, value in attributes.items()}

    def _choose(self, owner: object, name: str, value: Any) -> Any:
        def hide(given: str | int, key: Any) -> str | int:
            text = str(given)
            if not redactor.holds_credential(text):
                return redactor.hide(text) if name not in self._read and redactor.holds_long_value(text) else given
            # A module's file is compared with it before training, which shows whether it needs the credential.
            if name in self._read and not isinstance(owner, nn.Module):
                raise ValueError(
                    f"{type(owner).__name__} works with {redactor.hide(text)}, which would be in the file. "
                    "Read it from os.environ where it is used, or give it with --var to have it stored"
                )
            return redactor.hide(text)

        try:
            return map_texts(value, hide)
        except RecursionError:  # A container that holds itself.
            return value


@functools.cache
def _list_read_names(kind: type) -> frozenset[str]:
    """The names that the code of a class mentions, apart from the code that only builds, fits or prints it."""
    methods: dict[str, list[types.FunctionType]] = {}
    names: set[str] = set()
    for base in kind.__mro__:
        for name, member in vars(base).items() if base is not nn.Module else ():
            functions = list(_find_functions(member))
            if not is_ours(base):
                methods.setdefault(name, []).extend(functions)
            elif name == "__init__":  # What it sets, such as a layer's name, is learnkit's to read.
                names.update(*(each.__code__.co_names for each in functions))
    building = _follow(_NOT_FOR_PREDICTING, methods)
    is_hook = functools.partial(_overrides, kind)
    entries = [name for name in methods if name not in _NOT_FOR_PREDICTING and (name not in building or is_hook(name))]
    names |= _follow(entries, methods)
    for function in methods.get("__init__", ()):  # A lambda that is made there runs later.
        for code in function.__code__.co_consts:
            if isinstance(code, types.CodeType) and not code.co_name.endswith(("comp>", "expr>")):
                names.update(_mention(code))
    return frozenset(names)


def _overrides(kind: type, name: str) -> bool:
    return any(name in vars(base) for base in kind.__mro__ if is_ours(base) or base is nn.Module)


def _follow(entries: Iterable[str], methods: dict[str, list[types.FunctionType]]) -> set[str]:
    """The names that these methods mention, and the methods and the functions of their module that they name."""
    names: set[str] = set()
    pending = [function for name in entries for function in methods.get(name, ())]
    seen = set()
    while pending:
        if (function := pending.pop()) not in seen:
            seen.add(function)
            for name in _mention(function.__code__):
                names.add(name)
                neighbours = _find_functions(function.__globals__.get(name))
                pending += [each for each in neighbours if each.__globals__ is function.__globals__]
                pending += methods.get(name, ()) if name not in _NOT_FOR_PREDICTING else ()
    return names


def _mention(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _mention(constant)
        elif isinstance(constant, str):  # As for getattr.
            yield constant


def _find_functions(member: Any) -> Iterator[types.FunctionType]:
    if isinstance(member, property | functools.cached_property):
        member = member.fget if isinstance(member, property) else member.func
    if isinstance(member, types.FunctionType | staticmethod | classmethod):
        if isinstance(function := inspect.unwrap(member), types.FunctionType):  # type: ignore[arg-type]
            yield function
