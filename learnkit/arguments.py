"""Ranges and choices of arguments, stated once in a signature and enforced from there."""

import functools
import inspect
import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, get_args, get_origin

from annotated_types import Interval

from learnkit.errors import InputError, suggest

Count = Annotated[int, Interval(ge=1)]
Natural = Annotated[int, Interval(ge=0)]
Positive = Annotated[float, Interval(gt=0)]
NonNegative = Annotated[float, Interval(ge=0)]
Fraction = Annotated[float, Interval(ge=0, le=1)]
BelowOne = Annotated[float, Interval(ge=0, lt=1)]

_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}

P = ParamSpec("P")
R = TypeVar("R")


def checked(method: Callable[P, R]) -> Callable[P, R]:
    """Make a constructor refuse values outside the ranges and ``Literal`` choices of its type hints."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def checking(*args: P.args, **kwargs: P.kwargs) -> R:
        owner = args[0]
        for name, value in {**dict(zip(signature.parameters, args, strict=False)), **kwargs}.items():
            parameter = signature.parameters.get(name)
            if parameter and (problem := find_problem(parameter.annotation, value)):
                raise InputError(f"{type(owner).__name__}'s {name} {problem}", owner, name)
        return method(*args, **kwargs)

    return checking


def find_problem(hint: Any, value: Any) -> str | None:
    """How ``value`` breaks the range or the choices in ``hint``, as the rest of a sentence."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Literal:
        return None if value in parts else f"cannot be {value!r}. {suggest(value, parts)}"
    if origin is Annotated and isinstance(parts[1], Interval):
        return _find_range_problem(parts[0], parts[1], value)
    if len(parts) == 2 and parts[1] is type(None) and value is not None:
        return find_problem(parts[0], value)
    return None


def _find_range_problem(kind: type, interval: Interval, value: Any) -> str | None:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    limits = {bound: limit for bound in _BOUNDS if (limit := getattr(interval, bound)) is not None}
    if isinstance(number, Integral if kind is int else Real) and not math.isnan(number):
        if all(getattr(float(number), f"__{bound}__")(limit) for bound, limit in limits.items()):
            return None
    allowed = " and ".join(f"{_BOUNDS[bound]} {limit}" for bound, limit in limits.items())
    return f"must be a {'whole ' if kind is int else ''}number {allowed}, but it is {number!r}."
