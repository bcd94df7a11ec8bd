"""Tensors nested in tuples, lists, dicts and dataclasses."""

import collections
import copy
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor

NO_CONTENT = {"is_content": False}
"""The metadata of a dataclass's field that no computation reads."""
_CONSTANTS = (type(None), bool, int, float)
_CONTAINERS = (dict, collections.OrderedDict, list, tuple)


def list_leaves(nest: Any) -> list[Any]:
    """All that is no tuple, list, dict or dataclass, in order.

    >>> list_leaves({"a": (1, [2, None]), "b": 3})
    [1, 2, None, 3]
    """
    if not isinstance(nest, tuple | list | dict):
        return list_leaves(vars(nest)) if is_record(nest) else [nest]
    return [leaf for item in (nest.values() if isinstance(nest, dict) else nest) for leaf in list_leaves(item)]


def list_tensors(nest: Any) -> list[Tensor]:
    return [leaf for leaf in list_leaves(nest) if isinstance(leaf, Tensor)]


def map_tensors(function: Callable[[Tensor], Any], nest: Any) -> Any:
    """A nest of the same shape and kinds, with ``function`` of each tensor in its place."""
    if isinstance(nest, Tensor):
        return function(nest)
    if isinstance(nest, tuple | list):
        items = [map_tensors(function, item) for item in nest]
        return getattr(nest, "_make", type(nest))(items)
    if not (isinstance(nest, dict) or is_record(nest)):
        return nest
    mapped = copy.copy(nest)
    members = mapped if isinstance(mapped, dict) else vars(mapped)
    for key in list(members):
        members[key] = map_tensors(function, members[key])
    return mapped


def is_record(value: Any) -> bool:
    """Whether it is an instance of a dataclass that keeps its fields as attributes."""
    return hasattr(type(value), "__dataclass_fields__") and hasattr(value, "__dict__")


def describe_content(nest: Any, describe: Callable[[Tensor], Hashable]) -> Hashable:
    """Equal only for nests that differ in no more than their tensors' values, unless they hold something opaque."""
    if isinstance(nest, Tensor):
        return describe(nest)
    if (members := _list_members(nest)) is None:
        return repr(nest) if type(nest) in _CONSTANTS else type(nest).__name__
    return type(nest).__name__, *[(key, describe_content(member, describe)) for key, member in members]


def find_opaque(nest: Any) -> type | None:
    """The class of the first thing in it that is no tensor, number or plain container."""
    if type(nest) is Tensor or type(nest) in _CONSTANTS:
        return None
    if (members := _list_members(nest)) is None:
        return type(nest)
    return next(filter(None, (find_opaque(member) for _, member in members)), None)


def _list_members(nest: Any) -> list[tuple[Any, Any]] | None:
    if type(nest) in _CONTAINERS or (isinstance(nest, tuple) and hasattr(nest, "_fields")):
        return list(nest.items() if isinstance(nest, dict) else enumerate(nest))
    if not is_record(nest):
        return None
    skipped = [field.name for field in dataclasses.fields(nest) if field.metadata == NO_CONTENT]
    return [(name, member) for name, member in vars(nest).items() if name not in skipped]
