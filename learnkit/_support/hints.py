"""Whether a value fits a type hint. Configs and Python calls are both judged here, and whatever is in doubt fits."""

import collections.abc as abc
import dataclasses
import datetime
import enum
import inspect
import itertools
import operator
import os
import re
import reprlib
import sys
from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from types import BuiltinFunctionType, FunctionType, NoneType, SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Literal,
    NamedTuple,
    Protocol,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from annotated_types import Ge, Gt, Interval, Le, Lt

from learnkit._support.classes import is_ours
from learnkit._support.redaction import redactor
from learnkit.errors import suggest

_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
_SCALARS: dict[Any, str] = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_GENERAL_KINDS: dict[Any, str] = {
    abc.Mapping: "a mapping",
    abc.Iterable: "a list",
    os.PathLike: "a path",
    type: "a class",
    abc.Callable: "a function",
}
_MOST_NAMED = 10
_PLAIN = (int, float, str, NoneType, list, tuple, dict, type, FunctionType, BuiltinFunctionType)
"""Unlike other objects, these cannot do the job of a class that they do not inherit from."""

NO_PART = "no part"
"""Annotates a ``Callable`` for which neither a class nor one of learnkit's parts, such as a layer, will do."""


class Unbuilt:
    """Stands in for an object while a config is checked. ``kind`` is its class, if that is one to judge by."""

    def __init__(self, kind: type | None = None) -> None:
        self.kind = kind if kind is not None and _descends_from_ours(kind) else None

    def __repr__(self) -> str:
        return f"an object of the class {self.kind.__name__}" if self.kind else "an object"


class Mismatch(NamedTuple):
    """The indices and keys that lead to a wrong value, and the rest of a sentence about it."""

    steps: tuple[Any, ...]
    problem: str

    def explain(self, owner: str, argument: str) -> str:
        """The whole sentence, for an ``argument`` of the class or function ``owner``."""
        place = "".join(f"[{step!r}]" for step in self.steps)
        return f"{owner}'s {argument}{place} {self.problem}"


class Hint:
    """A type hint, taken apart once so that values are judged quickly."""

    def __init__(self, annotation: Any) -> None:
        self._options = list(_read_options(annotation))
        self._kinds = [option.kind for option in self._options]
        self._classes = [option.kind for option in self._options if option.is_class]
        self.surely_fit = tuple(option.kind for option in self._options if option.takes_any_instance)
        """The classes whose instances need no check. Most values are such, and some are checked for each batch."""
        self._takes_any_int = any(option == _Option(int) for option in self._options)

    def fits(self, value: Any) -> bool:
        return not self.check(value)[1]

    def check(self, value: Any) -> tuple[Any, list[Mismatch]]:
        """``value`` with an integer for each whole number, such as ``1e3``, that should be one; and what is wrong.

        A value that needs no change is returned itself. Only lists, tuples and dicts are looked into.
        """
        if isinstance(value, self.surely_fit) or (type(value) is int and self._takes_any_int):
            return value, []
        if isinstance(value, Unbuilt) and value.kind is None:
            return value, []
        plain = value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value
        if isinstance(plain, float) and plain.is_integer() and int in self._kinds and float not in self._kinds:
            value = plain = int(plain)
        failures = []
        for option in self._options:
            if option.has_type(plain):
                conformed, mismatches = option.look_inside(plain)
                if not mismatches:
                    return (value if conformed is plain else conformed), []
                failures.append(mismatches)
        return value, failures[0] if failures else [Mismatch((), self._explain(plain))]

    def _explain(self, value: Any) -> str:
        options = [option for option in self._options if option.kind is not NoneType]
        choices = [choice for option in options for choice in option.choices]
        if choices and (isinstance(value, str) or len(options) == 1):
            return f"cannot be {show(value)}. {suggest(value, choices)}"
        allowed = " or ".join(dict.fromkeys(option.describe() for option in options)) or "null"
        return f"must be {allowed}, but it is {show(value)}.{self._advise(value)}"

    def _advise(self, value: Any) -> str:
        if isinstance(value, str):
            if value == "None":
                return " For no value, write null. In Python it is None, with no quotes."
            if (int in self._kinds or float in self._kinds) and value and not value.strip("+-.,0123456789e"):
                return " Write a number with no quotes, commas or leading zeros."
        elif isinstance(value, dict):
            if len(value) == 1 and next(iter(value.values())) is None:
                return f" If that is a hole, fill it with --var {next(iter(value))}=VALUE."
        elif str in self._kinds and isinstance(value, int | float | datetime.date):
            return " To make it text, put it in quotes."
        elif isinstance(value, type) and any(_can_serve_as(value, kind) for kind in self._classes):
            return f" That is the class itself. Make an object of it, with {value.__name__}(...) or !obj:."
        if not isinstance(value, int | float | None) and any(option.takes_list_of(value) for option in self._options):
            return " Put it in square brackets."
        if isinstance(value, str) and value.endswith(".pkl") and self._classes:
            return " To use what that file holds, load it, with !pkl: or learnkit.load."
        return next(filter(None, map(_name_subclasses, self._classes)), "")


@dataclasses.dataclass
class _Option:
    """One member of a union. ``kind`` is a class, or ``Literal``; ``object`` stands for all that is not understood."""

    kind: Any
    choices: tuple[Any, ...] = ()
    items: tuple[Hint, ...] = ()
    """The hint of a list's items, those of a mapping's keys and values, or one for each place of a tuple."""
    length: int | None = None
    limits: dict[str, Any] = dataclasses.field(default_factory=dict)
    constraints: tuple[Any, ...] = ()
    """What else is in ``Annotated``. Only users' hints have any but ``NO_PART``."""

    @property
    def is_class(self) -> bool:
        """Whether it asks for an object that the user builds, such as a layer."""
        return isinstance(self.kind, type) and (is_ours(self.kind) or self.kind.__module__.startswith("torch.nn."))

    @property
    def takes_any_instance(self) -> bool:
        """Whether ``isinstance`` settles it. For ``int`` it does not, since ``True`` is an instance."""
        if self.limits or self.constraints or self.items:
            return False
        is_simple = self.kind in (object, bool, float, str, NoneType, abc.Callable)
        return is_simple or (self.is_class and Protocol not in self.kind.__bases__)

    def has_type(self, value: Any) -> bool:
        """Whether ``value`` is of the right type, whatever its range or its items."""
        if type(value) is self.kind:
            return True
        if NO_PART in self.constraints:
            return callable(value) and not isinstance(value, type) and not _descends_from_ours(type(value))
        if self.kind is Literal:
            return isinstance(value, int | float | str | bytes | enum.Enum | None) and value in self.choices
        if self.kind is NoneType:
            return False
        if isinstance(value, Unbuilt):
            return _can_serve_as(value.kind, self.kind)
        if self.kind in (int, float):
            return self._is_number(value)
        if isinstance(value, _PLAIN):
            return self._takes_plain(value)
        if isinstance(value, datetime.date) and self.kind in _SCALARS:  # YAML makes one of 2024-01-31.
            return False
        return not _descends_from_ours(type(value)) or _can_serve_as(type(value), self.kind)

    def _is_number(self, value: Any) -> bool:
        if isinstance(value, Real):
            return not isinstance(value, bool) and (self.kind is float or isinstance(value, Integral))
        is_numeric = hasattr(type(value), "__float__") or hasattr(type(value), "__index__")  # An array, say.
        return is_numeric and not self.limits

    def _takes_plain(self, value: Any) -> bool:
        if self.kind is bool:
            return isinstance(value, int) and value in (0, 1)
        if isinstance(value, str) and self.items:
            return False  # A text is a sequence to Python, but a list was meant.
        if isinstance(value, list | tuple) and self.kind in (list, tuple, set, frozenset):
            return True
        if issubclass(self.kind, os.PathLike):
            return isinstance(value, str)
        if issubclass(self.kind, enum.Enum):
            return _is_member(value, self.kind)
        if hasattr(self.kind, "__array__"):
            return not isinstance(value, str | dict | None)
        return _can_serve_as(type(value), self.kind)

    def takes_list_of(self, value: Any) -> bool:
        is_list = len(self.items) == 1 and self.length is None
        return is_list and object not in self.items[0].surely_fit and self.items[0].fits(value)

    def look_inside(self, value: Any) -> tuple[Any, list[Mismatch]]:
        """As :meth:`Hint.check`, for a value of the right type."""
        is_list = isinstance(value, list | tuple)
        in_range = not self.limits or all(getattr(operator, bound)(value, at) for bound, at in self.limits.items())
        if not in_range or (is_list and self.length not in (None, len(value))):
            return value, [Mismatch((), f"must be {self.describe()}, but it is {show(value)}.")]
        mismatches: list[Mismatch] = []
        if self.items and is_list:
            value = self._check_list(value, mismatches)
        elif isinstance(value, dict) and len(self.items) == 2:
            value = self._check_dict(value, mismatches)
        if self.constraints not in ((), (NO_PART,)) and not isinstance(value, Unbuilt):
            mismatches += self._ask_pydantic(value)
        return value, mismatches

    def _check_list(self, values: Any, mismatches: list[Mismatch]) -> Any:
        if self.length is None and object in self.items[0].surely_fit:  # It may be a whole dataset.
            return values
        changed = _check_items(zip(itertools.count(), itertools.cycle(self.items), values), mismatches)
        if not changed or type(values) not in (list, tuple):
            return values
        return type(values)(changed.get(index, item) for index, item in enumerate(values))

    def _check_dict(self, values: dict[Any, Any], mismatches: list[Mismatch]) -> Any:
        key_hint, item_hint = self.items
        for key in values:
            mismatches += [Mismatch((key,), f"has a key that {each.problem}") for each in key_hint.check(key)[1]]
        changed = _check_items(((key, item_hint, item) for key, item in values.items()), mismatches)
        return values | changed if changed else values

    def _ask_pydantic(self, value: Any) -> list[Mismatch]:
        import pydantic

        kind = type(value) if isinstance(value, list | tuple | dict) else self.kind  # The items have been seen to.
        annotation: Any = Annotated[kind, *self.constraints]
        try:
            pydantic.TypeAdapter(annotation).validate_python(value)
        except pydantic.ValidationError as error:
            return [Mismatch((), f"cannot be {show(value)}. {error.errors()[0]['msg']}.")]
        except (TypeError, pydantic.PydanticUserError):  # It does not know this hint.
            pass
        return []

    def describe(self) -> str:
        """The values that it allows, in words."""
        if self.kind is Literal:
            return f"one of {', '.join(map(repr, self.choices))}"
        if self.kind in _SCALARS:
            limits = " and ".join(f"{_BOUNDS[bound]} {limit}" for bound, limit in self.limits.items())
            return f"{_SCALARS[self.kind]} {limits}".rstrip()
        if self.length is not None:
            return f"a list of {self.length} items"
        if self.kind.__module__.partition(".")[0] in ("builtins", "collections", "pathlib", "os"):
            for kind, words in _GENERAL_KINDS.items():
                if issubclass(self.kind, kind):
                    return words
        if Protocol in self.kind.__bases__:
            return f"an object with the method {' and '.join(_list_methods(self.kind))}"
        article = "an" if re.match("[AEIOU]|[FHLMNRSX][A-Z]", self.kind.__name__) else "a"
        return f"{article} {self.kind.__name__}"


def _read_options(annotation: Any, constraints: tuple[Any, ...] = ()) -> Iterator[_Option]:
    for member in get_options(annotation):
        kind, parts = get_origin(member) or member, get_args(member)
        if kind is Annotated:
            yield from _read_options(parts[0], constraints + parts[1:])
        elif kind is Literal:
            yield _Option(Literal, choices=parts)
        elif kind is NoneType:
            yield _Option(NoneType)
        elif kind in (int, float):
            others = [each for each in _flatten(constraints) if not isinstance(each, Interval | Gt | Ge | Lt | Le)]
            yield _Option(kind, limits=get_limits(constraints), constraints=tuple(others))
        elif not isinstance(kind, type) or kind in (Any, inspect.Parameter.empty):
            yield _Option(object, constraints=constraints)
        elif kind is tuple and parts and parts[-1] is not ...:
            yield _Option(tuple, items=tuple(map(Hint, parts)), length=len(parts), constraints=constraints)
        elif parts and issubclass(kind, abc.Iterable) and not hasattr(kind, "__array__"):
            items = parts[:2] if issubclass(kind, abc.Mapping) else parts[:1]
            yield _Option(kind, items=tuple(map(Hint, items)), constraints=constraints)
        else:
            yield _Option(kind, constraints=constraints)


def _check_items(items: Iterable[tuple[Any, Hint, Any]], mismatches: list[Mismatch]) -> dict[Any, Any]:
    """Add to ``mismatches``, and return the items that have changed, by their index or key."""
    changed = {}
    for step, hint, item in items:
        conformed, found = hint.check(item)
        for steps, problem in found:
            mismatches.append(Mismatch((step, *steps), problem))
        if conformed is not item:
            changed[step] = conformed
    return changed


def _descends_from_ours(kind: type) -> bool:
    """Others' classes may do the job of a class without inheriting from it, so they are not judged."""
    return any(map(is_ours, kind.__mro__))


def _can_serve_as(kind: Any, wanted: type) -> bool:
    try:
        if issubclass(kind, wanted):
            return True
    except TypeError:  # A protocol or a TypedDict.
        return all(hasattr(kind, name) for name in _list_methods(wanted))
    if not (is_ours(wanted) and _descends_from_ours(kind)):
        return False
    # A user's subclass may take on a second job, as an extension does that defines continue_learning.
    own_classes = itertools.takewhile(lambda base: not is_ours(base), kind.__mro__)
    return any(name in vars(base) for base in own_classes for name in _list_methods(wanted))


def _list_methods(kind: type) -> list[str]:
    return [name for name, member in vars(kind).items() if callable(member) and not name.startswith("_")]


def _name_subclasses(kind: type) -> str:
    """A sentence that leads to the public subclasses of one of our classes, if it has any."""
    home = sys.modules[kind.__module__].__package__
    if not (home and is_ours(kind)) or Protocol in kind.__bases__:
        return ""
    public = [getattr(sys.modules[home], name) for name in getattr(sys.modules[home], "__all__", ())]
    names = [each.__name__ for each in public if isinstance(each, type) and kind in each.__mro__[1:]]
    if len(names) > _MOST_NAMED:
        return f" {home} has such classes."
    return f" {home} has {', '.join(names)}." if names else ""


def _is_member(value: Any, kind: type[enum.Enum]) -> bool:
    try:
        kind(value)
    except ValueError:
        return False
    return True


class _Brief(reprlib.Repr):
    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(redactor.hide(x), level)  # Once it is shortened, it could not be found.

    def repr_instance(self, x: Any, level: int) -> str:
        is_part = _descends_from_ours(type(x)) and not isinstance(x, Unbuilt)
        return super().repr_instance(Unbuilt(type(x)) if is_part else x, level)  # As the check of a config shows it.


def show(value: Any) -> str:
    """A value as a message gives it: briefly."""
    brief = _Brief()
    brief.maxlevel = 2
    brief.maxstring = brief.maxother = 80
    return brief.repr(value)


def get_options(annotation: Any) -> list[Any]:
    """The members of a union, or else the annotation alone."""
    if get_origin(annotation) in (Union, UnionType):
        return list(get_args(annotation))
    return [NoneType if annotation is None else annotation]


def get_limits(constraints: Iterable[Any]) -> dict[str, Any]:
    """The bounds among the ``constraints`` of an ``Annotated``, such as ``{"ge": 1}``."""
    flat = _flatten(constraints)
    return {bound: limit for bound in _BOUNDS for each in flat if (limit := getattr(each, bound, None)) is not None}


def _flatten(constraints: Iterable[Any]) -> list[Any]:
    """Pydantic's ``Field`` keeps its constraints in a list."""
    return [part for each in constraints for part in getattr(each, "metadata", [each])]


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


def _has_strings(annotation: Any) -> bool:
    parts = annotation if isinstance(annotation, list) else get_args(annotation)
    return isinstance(annotation, str | ForwardRef) or any(map(_has_strings, parts))
