"""Ranges and choices of arguments, stated once in a signature and enforced from there."""

import functools
import inspect
import math
import os
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, ForwardRef, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from annotated_types import Interval

from learnkit._support.redaction import redactor
from learnkit.errors import InputError, suggest

Count = Annotated[int, Interval(ge=1)]
Natural = Annotated[int, Interval(ge=0)]
Positive = Annotated[float, Interval(gt=0)]
NonNegative = Annotated[float, Interval(ge=0)]
Fraction = Annotated[float, Interval(ge=0, le=1)]
BelowOne = Annotated[float, Interval(ge=0, lt=1)]

_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", NoneType: "null"}


class _Brief(reprlib.Repr):
    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(redactor.hide(x), level)  # Once it is shortened, it could not be found.


_brief = _Brief()
_brief.maxlevel, _brief.maxstring, _brief.maxother = 2, 80, 80

P = ParamSpec("P")
R = TypeVar("R")


def checked(method: Callable[P, R]) -> Callable[P, R]:
    """Make a constructor refuse values outside the ranges and ``Literal`` choices of its type hints."""
    parameters = inspect.signature(method).parameters
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters.values()]

    @functools.cache
    def get_hint(name: str) -> Any:
        return resolve_hint(parameters[name].annotation, method)

    @functools.wraps(method)
    def checking(*args: P.args, **kwargs: P.kwargs) -> R:
        owner = args[0]
        for name, value in {**dict(zip(parameters, args, strict=False)), **kwargs}.items():
            if name in parameters and (problem := find_problem(get_hint(name), value)):
                raise InputError(f"{type(owner).__name__}'s {name} {problem}", owner, name)
        return method(*args, **kwargs)

    vars(checking)["__signature__"] = inspect.Signature(bare)  # The docstring gives the types, more readably.
    return checking


def find_problem(hint: Any, value: Any) -> str | None:
    """How ``value`` breaks the range or the choices in ``hint``, as the rest of a sentence."""
    options = get_options(hint)
    if value is None and NoneType in options:
        return None
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if all(_rules_out(option, number) for option in options if option is not NoneType):
        return explain(hint, number)
    return None


def explain(hint: Any, value: Any) -> str:
    """What ``hint`` allows and what was given instead, as the rest of a sentence."""
    options = [option for option in get_options(hint) if option is not NoneType]
    choices = [choice for option in options if get_origin(option) is Literal for choice in get_args(option)]
    if choices and (isinstance(value, str) or len(options) == 1):
        return f"cannot be {show(value)}. {suggest(value, choices)}"
    return f"must be {describe(hint)}, but it is {show(value)}."


def describe(hint: Any) -> str:
    """The values that ``hint`` allows, in words."""
    if len(options := get_options(hint)) > 1:
        return " or ".join(dict.fromkeys(describe(option) for option in options if option is not NoneType))
    origin, parts = get_origin(options[0]) or options[0], get_args(options[0])
    if origin is Annotated:
        limits = " and ".join(f"{_BOUNDS[bound]} {limit}" for bound, limit in get_limits(parts[1:]).items())
        return f"{describe(parts[0])} {limits}".rstrip()
    if origin is Literal:
        return f"one of {', '.join(map(repr, parts))}"
    if origin in _WORDS or not isinstance(origin, type):
        return _WORDS.get(origin, "anything")
    if origin.__module__ in ("builtins", "collections.abc", "pathlib", "os"):
        pair = f" of {len(parts)} items" if origin is tuple and parts and parts[-1] is not ... else ""
        kinds: dict[Any, str] = {Mapping: "a mapping", Iterable: f"a list{pair}", os.PathLike: "a path"}
        kinds |= {type: "a class", Callable: "a function"}
        if words := next((words for kind, words in kinds.items() if issubclass(origin, kind)), None):
            return words
    return f"{'an' if origin.__name__[0] in 'AEIOU' else 'a'} {origin.__name__}"


def show(value: Any) -> str:
    """A value as a message gives it: briefly."""
    return _brief.repr(value)


def get_options(hint: Any) -> list[Any]:
    """The members of a union, or else the hint alone."""
    if get_origin(hint) in (Union, UnionType):
        return list(get_args(hint))
    return [NoneType if hint is None else hint]


def resolve_hint(annotation: Any, function: Any) -> Any:
    """An annotation of ``function`` with the names in any strings looked up, or ``Any`` if they cannot be."""
    if not _has_strings(annotation):
        return annotation
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    names = getattr(inspect.unwrap(function), "__globals__", None) or (vars(module) if module else {})
    try:
        return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), names, include_extras=True)["it"]
    except (NameError, AttributeError, TypeError, SyntaxError):  # Imported only for type checkers, or not a type.
        return Any


def _has_strings(hint: Any) -> bool:
    return isinstance(hint, str | ForwardRef) or any(
        map(_has_strings, hint if isinstance(hint, list) else get_args(hint))
    )


def get_limits(constraints: Iterable[Any]) -> dict[str, Any]:
    """The bounds in ``Interval``, ``Gt`` and the like, and in pydantic's ``Field``, which keeps them in a list."""
    flat = [part for each in constraints for part in getattr(each, "metadata", [each])]
    return {bound: limit for bound in _BOUNDS for each in flat if (limit := getattr(each, bound, None)) is not None}


def _rules_out(hint: Any, value: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Literal:
        return value not in parts
    if origin is not Annotated or parts[0] not in (int, float) or not (limits := get_limits(parts[1:])):
        return False
    if not isinstance(value, Integral if parts[0] is int else Real) or math.isnan(value):
        return True
    return not all(getattr(float(value), f"__{bound}__")(limit) for bound, limit in limits.items())
