"""Whether the values in a config fit the type hints of a constructor. Whatever is in doubt fits.

Containers and unions are followed here, to say which item is wrong; pydantic judges the single values.
"""

import collections.abc as abc
import enum
import functools
import inspect
import os
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from learnkit.arguments import explain, get_options, show

_SCALARS = (bool, int, float, str, type(None))
_OUT_OF_RANGE = ("greater_than", "less_than")


class Unbuilt:
    """Stands in for an object while a config is checked. ``kind`` is its class, if that is known."""

    def __init__(self, kind: type | None = None) -> None:
        # Others' classes may do the job of one without inheriting from it.
        is_ours = kind is not None and any(base.__module__.startswith("learnkit.") for base in kind.__mro__)
        self.kind = kind if is_ours else None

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
    """``value``, as an integer if it is a whole number such as ``1e3`` and the hint wants no float."""
    if isinstance(value, float) and value.is_integer():
        kinds = [_strip(option) for option in get_options(hint)]
        return int(value) if int in kinds and float not in kinds else value
    return value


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
    kind = value.kind or object if isinstance(value, Unbuilt) else type(value)
    if origin in (int, float):  # NumPy's numbers, for instance.
        return hasattr(kind, "__float__")
    try:
        return issubclass(kind, origin)
    except TypeError:  # A protocol or a TypedDict.
        return all(hasattr(kind, name) for name, member in vars(origin).items() if name[0] != "_" and callable(member))


def _look_inside(hint: Any, value: Any, is_old: bool) -> Iterator[Mismatch]:
    origin, parts = get_origin(hint), get_args(hint)
    items: abc.Iterable[tuple[Any, Any, Any]] = ()
    if origin is Annotated:
        yield from find_mismatches(parts[0], value, is_old)
        if value is not None and not isinstance(value, Unbuilt):
            yield from _check_constraints(hint, value)
    elif not isinstance(origin, type):
        return
    elif isinstance(value, dict) and issubclass(origin, abc.Mapping) and len(parts) == 2:
        for key in value:
            yield from (Mismatch((key,), f"has a key that {each.problem}") for each in find_mismatches(parts[0], key))
        items = ((key, parts[1], item) for key, item in value.items())
    elif isinstance(value, list | tuple) and origin is tuple and parts and parts[-1] is not ...:
        if len(parts) != len(value):
            yield Mismatch((), explain(hint, value))
        items = zip(range(len(value)), parts, value, strict=False)
    elif (
        isinstance(value, list | tuple) and issubclass(origin, abc.Iterable) and origin.__module__ != "numpy" and parts
    ):
        items = ((index, parts[0], item) for index, item in enumerate(value))
    for step, item_hint, item in items:
        yield from (Mismatch((step, *steps), problem) for steps, problem in find_mismatches(item_hint, item, is_old))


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
