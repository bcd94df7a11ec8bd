"""Make a batch of a PyTorch dataset's items: whole, or as the arrays of its sources."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from learnkit._support.nests import map_tensors
from learnkit.datasets.values import read_numbers
from learnkit.errors import InputError, suggest
from learnkit.spaces import Conv2DSpace, Space, VectorSpace
from learnkit.spaces.arrays import as_array
from learnkit.spaces.raw import RawBatch

IGNORED = -100
"""The label that PyTorch's cross-entropy leaves out."""


class Collation:
    """Joins items by ``function``, or else as ``loader`` does, or else as PyTorch does. Errors blame ``culprit``."""

    def __init__(self, function: Callable[[Any], Any] | None, loader: data.DataLoader[Any] | None, culprit: object):
        self._function = function or (data.default_collate if loader is None else loader.collate_fn)
        self._items_are_batches = loader is not None and loader.batch_sampler is None
        self._culprit = culprit
        self.is_custom = self._function is not data.default_collate

    def make_raw(self, items: list[Any]) -> RawBatch:
        return RawBatch(self._collate(items), len(items), lambda rows: self._collate([items[row] for row in rows]))

    def arrange(self, items: list[Any]) -> Any:
        """What :meth:`stack` takes the sources from."""
        return self._collate(items) if self.is_custom else items

    def stack(self, arranged: Any, key: Any, source: str) -> np.ndarray:
        """The array of the part at ``key``, which is ``None`` for the whole."""
        if self.is_custom:
            values = _as_numbers(arranged if key is None else arranged[key])
        else:
            values = [_as_numbers(item if key is None else item[key]) for item in arranged]
        return np.asarray(read_numbers(values, repr(source), self._culprit, "dataset"))

    def _collate(self, items: list[Any]) -> Any:
        if self._items_are_batches and len(items) > 1:
            raise InputError("This DataLoader's items are whole batches, which cannot be joined.", self._culprit)
        try:
            content = self._function(items[0] if self._items_are_batches else items)
        except (RuntimeError, TypeError) as error:
            if self.is_custom:
                raise
            message = f"The items cannot be stacked into a batch: {error}. Give a collate_fn that joins them."
            raise InputError(message, self._culprit, "dataset") from None
        return map_tensors(_widen, content) if torch.get_default_dtype() is torch.float64 else content


def find_keys(item: Any, sources: Sequence[str] | Mapping[str, Any] | None, culprit: object) -> dict[str, Any]:
    """Where in an item each source is; ``None`` for the whole of it."""
    parts: list[Any] = [None]
    if isinstance(item, Mapping):
        parts = list(item)
    elif isinstance(item, tuple | list):
        parts = list(range(len(item)))
    if isinstance(sources, Mapping):
        keys = dict(sources)
    elif isinstance(item, Mapping):
        keys = {str(key): key for key in sources or item}
    else:
        names = ("features", "targets")[: len(parts)] if sources is None else sources
        if len(names) != len(parts):
            message = f"Each item has {len(parts)} parts, so sources must give {len(parts)} names."
            raise InputError(message, culprit, "sources")
        keys = dict(zip(names, parts, strict=True))
    for key in keys.values():
        if key not in parts:
            raise InputError(f"An item has no part {key!r}. {suggest(key, parts)}", culprit, "sources")
    return keys


def find_space(source: str, sample: np.ndarray, axes: Sequence[str | int], culprit: object) -> Space:
    if sample.ndim == 2:
        return VectorSpace(sample.shape[1])
    if sample.ndim > 4 or not sample.size:
        message = f"{source!r} has shape {sample.shape[1:]}, so it is neither a vector nor an image."
        raise InputError(message, culprit, "dataset")
    named = [axis for axis in axes if axis != "c" or sample.ndim == 4]
    sizes = dict(zip(named, sample.shape, strict=True))
    return Conv2DSpace((sizes[0], sizes[1]), num_channels=sizes.get("c", 1), axes=axes)


def take_indices(batch: Tensor, space: Any, source: str, culprit: object) -> Tensor:
    """Vectors of integers, such as tokens, in the ``IndexSpace`` that is asked for."""
    wrong = (batch >= space.max_labels) | ((batch < 0) & (batch != IGNORED))
    if wrong.any():
        message = f"{source!r} holds {int(batch[wrong][0])}, but the model has the labels 0 to {space.max_labels - 1}."
        raise InputError(message, culprit, "dataset")
    indices: Tensor = space.cast(batch)
    return indices


def _as_numbers(part: Any) -> Any:
    if not isinstance(part, Tensor):
        return part
    return as_array(part.float() if part.dtype is torch.bfloat16 else part) if part.layout is torch.strided else None


def _widen(tensor: Tensor) -> Tensor:
    """A run in float64 needs its batches so. Nothing is ever narrowed."""
    return tensor.double() if tensor.dtype is torch.float32 else tensor
