"""Choose parameters by name or by their number of axes."""

import fnmatch
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from learnkit.errors import InputError, suggest

T = TypeVar("T")

MEMBER_AXES = "member_axes"
"""The attribute of a tensor that says how many of its first axes run over the members of an ensemble."""
_COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, ">=": operator.ge, ">": operator.gt}
_BY_AXES = re.compile(r"ndim *(<=?|==|>=?) *(\d+)")


def select_parameters(
    named: Mapping[str, T], patterns: Sequence[Any] | str, culprit: object, argument: str
) -> dict[str, T]:
    """Those of the ``named`` parameters that any of the ``patterns`` picks. Each must match at least one.

    A pattern is a parameter itself, its name (``h0.W``), a glob (``*.b``), the name of a layer (``h0``) or a number of
    axes (``ndim >= 2``). After ``not`` it leaves those out, and if there are only such patterns, the rest are picked.
    """
    picked: list[set[str]] = []
    excluded: list[set[str]] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        excludes = isinstance(pattern, str) and pattern.startswith("not ")
        pattern = pattern.removeprefix("not ").strip() if excludes else pattern
        found = {name for name, parameter in named.items() if _matches(pattern, name, parameter)}
        if not found:
            shown = repr(pattern) if isinstance(pattern, str) else "a tensor"
            advice = suggest(pattern if isinstance(pattern, str) else "", named)
            raise InputError(
                f"{type(culprit).__name__} is given {shown}, which matches no parameter. {advice}", culprit, argument
            )
        (excluded if excludes else picked).append(found)
    chosen = set[str]().union(*picked or [set(named if excluded else ())]).difference(*excluded)
    if not chosen:
        raise InputError(f"{type(culprit).__name__} needs at least one parameter in `{argument}`.", culprit, argument)
    return {name: parameter for name, parameter in named.items() if name in chosen}


def _matches(pattern: Any, name: str, parameter: Any) -> bool:
    if not isinstance(pattern, str):
        return pattern is parameter
    if by_axes := _BY_AXES.fullmatch(pattern):
        return bool(_COMPARISONS[by_axes[1]](parameter.ndim - getattr(parameter, MEMBER_AXES, 0), int(by_axes[2])))
    return fnmatch.fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")
