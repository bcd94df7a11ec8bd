"""Types, ranges and choices of arguments, stated once in a signature and enforced from there."""

import functools
import inspect
from collections.abc import Callable, Iterable
from inspect import Parameter
from typing import Annotated, Any, ParamSpec, TypeVar

from annotated_types import Interval

from learnkit._support.classes import is_ours
from learnkit._support.hints import Hint
from learnkit._support.signatures import find_argument_problems, get_parameters
from learnkit.errors import InputError

Count = Annotated[int, Interval(ge=1)]
Natural = Annotated[int, Interval(ge=0)]
Positive = Annotated[float, Interval(gt=0)]
NonNegative = Annotated[float, Interval(ge=0)]
Fraction = Annotated[float, Interval(ge=0, le=1)]
BelowOne = Annotated[float, Interval(ge=0, lt=1)]

P = ParamSpec("P")
R = TypeVar("R")


class KeywordError(InputError, TypeError):
    """An argument is unknown or missing. To Python that is a ``TypeError``."""


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Check the arguments of a function, a method or a dataclass against its type hints, as those in a config are."""
    if isinstance(function, type):
        function.__init__ = checked(function.__init__)  # type: ignore[misc]
        return function
    written = inspect.signature(function).parameters.values()
    positional = [each.name for each in written if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    is_method = positional[:1] == ["self"]

    @functools.lru_cache  # Not at import: it would slow the start, and a hint may name a class that comes later.
    def read_hints(kind: Any) -> dict[str, tuple[Hint, Any]]:
        """The hint and default of each argument. A constructor also checks those that it will pass to its bases."""
        is_outermost = kind.__init__ is checking and is_ours(function)
        parameters, _ = get_parameters(kind if is_outermost else function)
        return {name: (Hint(each.annotation), each.default) for name, each in parameters.items()}

    @functools.wraps(function)
    def checking(*args: Any, **kwargs: Any) -> R:
        owner: Any = args[0] if is_method and args else None
        hints = read_hints(owner.__class__)
        for name, value in (*zip(positional, args, strict=False), *kwargs.items()):
            hint, default = hints.get(name, (None, None))
            if hint is None or value is default or isinstance(value, hint.surely_fit):
                continue
            conformed, mismatches = hint.check(value)
            if mismatches:
                owner_name = type(owner).__name__ if is_method else function.__name__
                raise InputError(mismatches[0].explain(owner_name, name), owner, name)
            if conformed is not value and name in kwargs:
                kwargs[name] = conformed
            elif conformed is not value:
                index = positional.index(name)
                args = (*args[:index], conformed, *args[index + 1 :])
        try:
            return function(*args, **kwargs)
        except TypeError:
            _explain_keywords(checking, owner, [*positional[: len(args)], *kwargs])
            raise

    return without_hints(checking)


def without_hints(function: Callable[P, R]) -> Callable[P, R]:
    """Let ``help()`` show only the names and defaults of its arguments. The docstring gives the types more readably."""
    bare = [each.replace(annotation=Parameter.empty) for each in inspect.signature(function).parameters.values()]
    vars(function)["__signature__"] = inspect.Signature(bare)
    return function


def find_problem(annotation: Any, value: Any) -> str | None:
    """How ``value`` fails to fit a type hint, as the rest of a sentence."""
    _, mismatches = Hint(annotation).check(value)
    return mismatches[0].problem if mismatches else None


def _explain_keywords(function: Callable[..., Any], owner: object, given: Iterable[str]) -> None:
    """Raise a ``KeywordError`` if a call of ``function`` had an unknown argument, or lacked one."""
    # The outermost class that has this constructor. It knows which keywords go on to its bases.
    called = next((kind for kind in type(owner).__mro__ if kind.__init__ is function), function)  # type: ignore[misc]
    if called is not function:
        given = [name for name in given if name != "self"]
    for argument, message in find_argument_problems(called, called.__name__, given):
        raise KeywordError(message, owner, argument) from None
