"""Choose parameters by name."""

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from learnkit.errors import InputError, suggest

T = TypeVar("T")


def select_parameters(
    named: Mapping[str, T], patterns: Sequence[Any] | str, culprit: object, argument: str
) -> dict[str, T]:
    """Those of the ``named`` parameters that any of the ``patterns`` picks. Each must pick at least one.

    A pattern is a parameter itself, its name (``h0.W``), a glob (``*.b``) or the name of a layer (``h0``).
    """
    chosen: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found = {name for name, parameter in named.items() if _matches(pattern, name, parameter)}
        if not found:
            shown = repr(pattern) if isinstance(pattern, str) else "a tensor"
            advice = suggest(pattern if isinstance(pattern, str) else "", named)
            raise InputError(
                f"{type(culprit).__name__} is given {shown}, which matches no parameter. {advice}", culprit, argument
            )
        chosen |= found
    if not chosen:
        raise InputError(f"{type(culprit).__name__} needs at least one parameter in `{argument}`.", culprit, argument)
    return {name: parameter for name, parameter in named.items() if name in chosen}


def _matches(pattern: Any, name: str, parameter: object) -> bool:
    if not isinstance(pattern, str):
        return pattern is parameter
    return fnmatch.fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")
