"""Give each member a cost and a rule of its own, which follow the settings of the algorithm's."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from torch import Tensor, nn

from learnkit._support.members import Path, join_path, walk_members
from learnkit.costs import Cost
from learnkit.datasets import Dataset
from learnkit.rules import StepRule
from learnkit.storage.attributes import list_unstored

T = TypeVar("T")
_DEEPEST = 8


def copy_for(member: nn.Module, first: nn.Module, original: T) -> T:
    """A copy of a cost or a rule, which holds the parts of ``member`` where the ``original`` has the ``first``'s.

    Datasets, extensions and frozen modules, such as a teacher, are not copied.
    """

    def is_common(value: Any) -> bool:
        is_frozen = isinstance(value, nn.Module) and {each.requires_grad for each in value.parameters()} == {False}
        return is_frozen or isinstance(value, Dataset) or hasattr(value, "on_monitor")

    held = walk_members(original, lambda path, owner, value: len(path) < _DEEPEST and _has_settings(value))
    memo = {id(value): value for _, _, value in held if is_common(value)}
    for own, other in ((first.modules(), member.modules()), (first.parameters(), member.parameters())):
        memo |= {id(theirs): ours for theirs, ours in zip(own, other, strict=False)}
    return copy.deepcopy(original, memo)


def pass_on_changes(original: Any, copies: Sequence[Any], known: dict[str, float]) -> None:
    """Give the ``copies`` each number of the ``original``'s that is not as it was ``known``, as a schedule sets it."""
    for path, value in _list_numbers(original):
        if known.setdefault(name := join_path(path), float(value)) == float(value):
            continue
        known[name] = float(value)
        for holder in copies:
            for step in path[:-1]:
                holder = holder[step] if isinstance(holder, list | tuple | dict) else getattr(holder, step)
            table: Any = holder if isinstance(holder, list | dict) else vars(holder)
            if isinstance(own := table[path[-1]], Tensor):
                own.fill_(float(value))
            else:
                table[path[-1]] = value.clone() if isinstance(value, Tensor) else value


def _list_numbers(owner: Any) -> Iterator[tuple[Path, Any]]:
    def is_setting(path: Path, holder: Any) -> bool:
        return path[-1] not in list_unstored(type(holder)) and not isinstance(holder, tuple)

    for path, holder, value in walk_members(
        owner, lambda path, holder, it: is_setting(path, holder) and _has_settings(it)
    ):
        is_scalar = (
            type(value) is Tensor
            and value.ndim == 0
            and (not isinstance(holder, nn.Module) or path[-1] in vars(holder))
        )
        if (is_scalar or isinstance(value, int | float)) and value == value and is_setting(path, holder):
            yield path, value


def _has_settings(value: Any) -> bool:
    return isinstance(value, list | tuple | dict | Cost | StepRule | nn.Module)
