"""Tensors nested in tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


def list_leaves(nest: Any) -> list[Any]:
    """All that is no tuple, list or dict, in order.

    >>> list_leaves({"a": (1, [2, None]), "b": 3})
    [1, 2, None, 3]
    """
    if not isinstance(nest, tuple | list | dict):
        return [nest]
    return [leaf for item in (nest.values() if isinstance(nest, dict) else nest) for leaf in list_leaves(item)]


def list_tensors(nest: Any) -> list[Tensor]:
    return [leaf for leaf in list_leaves(nest) if isinstance(leaf, Tensor)]


def map_tensors(function: Callable[[Tensor], Any], nest: Any) -> Any:
    """A nest of the same shape, with ``function`` of each tensor in its place."""
    if isinstance(nest, dict):
        return {key: map_tensors(function, item) for key, item in nest.items()}
    if isinstance(nest, tuple | list):
        items = [map_tensors(function, item) for item in nest]
        return getattr(nest, "_make", type(nest))(items)
    return function(nest) if isinstance(nest, Tensor) else nest
