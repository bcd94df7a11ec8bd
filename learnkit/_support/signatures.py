"""Which arguments a class or function takes, following ``**kwargs`` up to the base classes."""

import ast
import difflib
import functools
import inspect
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator
from inspect import Parameter
from typing import Any

from learnkit._support.classes import is_ours
from learnkit._support.hints import resolve_hint
from learnkit.errors import suggest

_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def read_signature(function: Callable[..., Any]) -> inspect.Signature:
    """The signature as it was written, and not as ``help()`` shows it."""
    return inspect.signature(
        inspect.unwrap(function) if inspect.isfunction(function) and is_ours(function) else function
    )


def get_parameters(function: Callable[..., Any]) -> tuple[dict[str, Parameter], bool]:
    """The parameters that can be given by keyword, and whether any other keyword may be given too.

    In learnkit's classes, ``**kwargs`` goes to the base class; under any other name it takes anything.
    In others' it takes anything, unless its only use is ``super().__init__(**kwargs)``.
    """
    layers = [function]
    if inspect.isclass(function) and function.__init__ is not object.__init__:
        layers = [vars(base)["__init__"] for base in function.__mro__[:-1] if "__init__" in vars(base)]
    found: dict[str, Parameter] = {}
    for depth, layer in enumerate(layers):
        try:
            parameters = list(read_signature(layer).parameters.values())[layer is not function :]
        except (TypeError, ValueError):  # Written in C.
            return found, True
        for parameter in parameters:
            if parameter.kind in _NAMED:
                parameter = parameter.replace(annotation=resolve_hint(parameter.annotation, layer))
                # A subclass may supply what its base requires.
                optional = depth > 0 and parameter.default is Parameter.empty
                found.setdefault(parameter.name, parameter.replace(default=None) if optional else parameter)
        rest = next((parameter.name for parameter in parameters if parameter.kind is Parameter.VAR_KEYWORD), None)
        if rest is None or not _hands_on(layer, rest):
            return found, rest is not None
    return found, True


@functools.lru_cache(maxsize=1024)
def _hands_on(constructor: Any, rest: str) -> bool:
    """Whether it is certain that all of ``**rest`` goes to the next ``__init__``."""
    if str(getattr(constructor, "__module__", "")).startswith("learnkit."):
        return rest == "kwargs"
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(constructor)))))
    except (OSError, TypeError, SyntaxError):
        return False
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == rest]
    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "super().__init__"]
    return len(uses) == 1 and any(each.arg is None and each.value in uses for call in calls for each in call.keywords)


def find_argument_problems(
    function: Callable[..., Any], name: str, given: Iterable[str]
) -> Iterator[tuple[str | None, str]]:
    """A message for each keyword that is unknown, with that keyword, and for each that is missing."""
    parameters, takes_any = get_parameters(function)
    given = list(given)
    unused = [key for key in parameters if key not in given]
    unknown = [] if takes_any else [key for key in given if key not in parameters]
    meant = {key: _guess_meant(key, unused, parameters) for key in unknown}
    for key in unknown:
        if _is_stray(key):
            advice = "Is a comma or colon missing, or one too many?"
        elif meant[key]:
            advice = f"Did you mean {meant[key]!r}?"
        else:
            advice = suggest(key, unused) if unused else f"It takes {', '.join(parameters) or 'none'}."
        yield key, f"{name} has no argument {key!r}. {advice}"
    for key in unused:
        if parameters[key].default is Parameter.empty and key not in meant.values():
            yield None, f"{name} needs the argument {key!r}."


def _is_stray(key: str) -> bool:
    return " " in key or key.isdecimal()


def _guess_meant(key: str, unused: list[str], parameters: Collection[str]) -> str | None:
    """The argument of which ``key`` seems a misspelling."""
    if _is_stray(key):
        return None
    # With --set, a misspelt argument often stands beside the right one, so those in use count too if they are near.
    if nearest := difflib.get_close_matches(key, parameters, n=1, cutoff=0.85):
        return nearest[0]
    lowered = {name.lower(): name for name in unused}
    nearest = difflib.get_close_matches(key.lower(), lowered, n=1)
    return lowered[nearest[0]] if nearest else None
