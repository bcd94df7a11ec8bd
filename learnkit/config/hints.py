"""Whether the values in a config fit the type hints of a constructor. Whatever is in doubt fits.

Containers and unions are followed here, to say which item is wrong; pydantic judges the single values.
"""

import collections.abc as abc
import enum
import functools
import inspect
import itertools
import os
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from learnkit._support.arguments import explain, get_options, show
from learnkit._support.classes import is_ours

_SCALARS = (bool, int, float, str, type(None))
_OUT_OF_RANGE = ("greater_than", "less_than")


class Unbuilt:
    """Stands in for an object while a config is checked. ``kind`` is its class, if that is known."""

    def __init__(self, kind: type | None = None) -> None:
        # Others' classes may do the job of one without inheriting from it.
        self.kind = kind if kind is not None and any(map(is_ours, kind.__mro__)) else None

    def __repr__(self) -> str:
        return f"an object of the class {self.kind.__name__}" if self.kind else "an object"


class Mismatch(NamedTuple):
    """The indices and keys that lead to a wrong value, and the rest of a sentence about it."""

    steps: tuple[Any, ...]
    problem: str


def find_mismatches(hint: Any, value: Any, is_old: bool = False) -> Iterator[Mismatch]:
    """Each part of ``value`` that does not fit. Old configs may also mix up truth values and numbers freely."""
    if isinstance(value, Unbuilt) and value.kind is None:
        return
    options = get_options(hint)
    plausible = [option for option in options if _has_shape(option, value, is_old)]
    if not plausible:
        yield Mismatch((), explain(hint, value) + _advise(options, value))
    elif all(next(_look_inside(option, value, is_old), None) for option in plausible):
        yield from _look_inside(plausible[0], value, is_old)


def conform(hint: Any, value: Any) -> Any:
    """``value``, with an integer for each whole number such as ``1e3`` where the hint wants no float."""
    kinds = [_strip(option) for option in get_options(hint)]
    if isinstance(value, float):
        return int(value) if value.is_integer() and int in kinds and float not in kinds else value
    if type(value) not in (list, tuple, dict):
        return value
    kind = next((kind for kind in kinds if _has_shape(kind, value, is_old=False)), None)
    items = {step: new for step, inner, old in _list_items(kind, value) if (new := conform(inner, old)) is not old}
    if not items:
        return value
    if isinstance(value, dict):
        return value | items
    return type(value)(items.get(index, item) for index, item in enumerate(value))


def _strip(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) is Annotated else hint


def _has_shape(hint: Any, value: Any, is_old: bool) -> bool:
    """Whether ``value`` is of the right type, whatever its range or its items."""
    origin = get_origin(hint) or hint
    if origin is Annotated:
        return any(_has_shape(option, value, is_old) for option in get_options(_strip(hint)))
    if origin is Literal:
        return isinstance(value, (*_SCALARS, enum.Enum)) and value in get_args(hint)
    if not isinstance(origin, type) or origin in (Any, inspect.Parameter.empty):
        return True
    if origin in _SCALARS and isinstance(value, _SCALARS):
        if origin is bool or (is_old and isinstance(value, bool) and origin in (int, float)):
            return isinstance(value, int) and (is_old or value in (0, 1))
        return not _validate(origin, conform(origin, value), strict=True)
    if isinstance(value, str) and issubclass(origin, abc.Iterable) and get_args(hint):
        return False  # A text is a sequence to Python, but a list was meant.
    if issubclass(origin, os.PathLike):
        return isinstance(value, str | os.PathLike)
    if issubclass(origin, enum.Enum):
        return not _validate(origin, value)
    if not isinstance(value, Unbuilt) and hasattr(origin, "__array__"):
        return not isinstance(value, str | dict | None)
    if isinstance(value, list | tuple) and origin in (list, tuple, set, frozenset):
        return True
    kind = (value.kind or object) if isinstance(value, Unbuilt) else type(value)
    if origin in (int, float):  # NumPy's numbers, for instance.
        return hasattr(kind, "__float__")
    try:
        return issubclass(kind, origin)
    except TypeError:  # A protocol or a TypedDict.
        return all(hasattr(kind, name) for name, member in vars(origin).items() if name[0] != "_" and callable(member))


def _look_inside(hint: Any, value: Any, is_old: bool) -> Iterator[Mismatch]:
    parts = get_args(hint)
    if get_origin(hint) is Annotated:
        yield from find_mismatches(parts[0], value, is_old)
        if value is not None and not isinstance(value, Unbuilt):
            yield from _check_constraints(hint, value)
    elif _is_fixed_tuple(hint) and isinstance(value, list | tuple) and len(parts) != len(value):
        yield Mismatch((), explain(hint, value))
    for step, item_hint, item in _list_items(hint, value):
        if isinstance(value, dict):
            for _, problem in find_mismatches(parts[0], step):
                yield Mismatch((step,), f"has a key that {problem}")
        for steps, problem in find_mismatches(item_hint, item, is_old):
            yield Mismatch((step, *steps), problem)


def _list_items(hint: Any, value: Any) -> abc.Iterable[tuple[Any, Any, Any]]:
    """The key or index, the hint and the value of each item that ``hint`` says something about."""
    origin, parts = get_origin(hint), get_args(hint)
    if not (isinstance(origin, type) and parts):
        return ()
    if isinstance(value, dict) and issubclass(origin, abc.Mapping) and len(parts) == 2:
        return ((key, parts[1], item) for key, item in value.items())
    if isinstance(value, list | tuple) and issubclass(origin, abc.Iterable) and origin.__module__ != "numpy":
        return zip(itertools.count(), parts if _is_fixed_tuple(hint) else itertools.repeat(parts[0]), value)
    return ()


def _is_fixed_tuple(hint: Any) -> bool:
    return get_origin(hint) is tuple and bool(parts := get_args(hint)) and parts[-1] is not ...


def _check_constraints(hint: Any, value: Any) -> Iterator[Mismatch]:
    base, *constraints = get_args(hint)
    if isinstance(value, list | tuple | dict):  # The items have been seen to.
        base = type(value)
    if error := _validate(Annotated[base, *constraints], value):
        is_range = error["type"].startswith(_OUT_OF_RANGE)
        yield Mismatch((), explain(hint, value) if is_range else f"cannot be {show(value)}. {error['msg']}.")


def _validate(hint: Any, value: Any, strict: bool = False) -> Any:
    """Pydantic's first objection, if it has one."""
    import pydantic

    try:
        _make_adapter(hint).validate_python(value, strict=strict)
    except pydantic.ValidationError as error:
        return error.errors()[0]
    except (TypeError, pydantic.PydanticUserError):  # It does not know this hint, or the hint cannot be hashed.
        pass
    return None


@functools.cache
def _make_adapter(hint: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(hint)


def _advise(options: list[Any], value: Any) -> str:
    kinds = [_strip(option) for option in options]
    if value == "None":
        return " For no value, write null."
    if isinstance(value, dict) and list(value.values()) == [None]:
        return f" If that is a hole, fill it with --var {next(iter(value))}=VALUE."
    if str in kinds and value is not None and not isinstance(value, list | tuple | dict | Unbuilt):
        return " To make it text, put it in quotes."
    if isinstance(value, str) and (int in kinds or float in kinds) and value.strip("+-.,0123456789e") == "":
        return " Write a number with no quotes, commas or leading zeros."
    return ""
