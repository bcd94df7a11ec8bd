"""Take a source from the space in which it is stored to the one that is asked for."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from learnkit._support.wording import count
from learnkit.datasets.items import prepare_images
from learnkit.errors import InputError
from learnkit.spaces import Conv2DSpace, IndexSpace, Space, VectorSpace
from learnkit.spaces.arrays import as_array
from learnkit.spaces.prepared import PreparedSpace
from learnkit.spaces.raw import RAW
from learnkit.spaces.sequence import MASK_SUFFIX, SequenceDataSpace, one_step

Converter = Callable[[torch.Tensor], torch.Tensor]

_ROWS_AT_ONCE = 256


class HasSources(Protocol):
    """What conversion asks of a dataset."""

    def get_num_examples(self) -> int: ...
    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]: ...
    def get_sources(self) -> dict[str, Space]: ...
    def get_space(self, source: str) -> Space: ...
    def get_image_space(self, source: str) -> Conv2DSpace | None: ...
    def get_converter(self, source: str, space: Space) -> Converter: ...


class SourceError(InputError):
    """A dataset lacks ``source``, or has it in a space that does not fit."""

    def __init__(self, message: str, dataset: object = None, source: str = "", is_missing: bool = False) -> None:
        super().__init__(message, dataset)
        self.source = source
        self.is_missing = is_missing


def infer_labels(column: np.ndarray) -> Space:
    """The space of one number to an example, seen as classes if they are whole and not negative."""
    if column.size and column.min() >= 0 and np.array_equal(column, column.astype(np.int64)):
        return IndexSpace(max(2, int(column.max()) + 1))
    return VectorSpace(1)


def convert_labels(found: IndexSpace, space: Space) -> Converter:
    """A converter for labels whose number was ``found`` in a set, which may well lack the last classes."""
    labels = IndexSpace(max(found.max_labels, space.get_total_dimension()))
    return lambda batch: labels.convert(batch, space)


def find_converter(dataset: HasSources, source: str, space: Space) -> Converter:
    """:meth:`Dataset.get_converter`, tried once so that a mismatch is reported with both its sides."""
    if source == RAW:
        return lambda batch: batch
    if isinstance(space, PreparedSpace):
        to_images = find_converter(dataset, source, space.raw)
        return lambda batch: prepare_images(space, to_images(batch))
    stored = dataset.get_space(source)
    convert = dataset.get_converter(source, space)
    try:
        convert(stored.get_origin_batch(1, "int64"))
    except InputError:
        if getattr(stored, "allows_missing", False) and not getattr(space, "allows_missing", False):
            advice = "To leave those out, put the layer that predicts them in a learnkit.layers.MaskedTargets."
            raise SourceError(
                f"Some of {type(dataset).__name__}'s {source!r} are NaN or -1. {advice}", dataset, source
            ) from None
        are_alike = isinstance(stored, SequenceDataSpace) == isinstance(space, SequenceDataSpace)
        message = _explain_labels(dataset, source, one_step(space)) if are_alike else None
        if message is None:
            shown = (dataset.get_image_space(source) if isinstance(space, Conv2DSpace) else None) or stored
            message = f"{type(dataset).__name__} has {source!r} in {shown}, but they are needed in {space}."
        raise SourceError(message, dataset, source, is_missing=False) from None
    return convert


def _explain_labels(dataset: HasSources, source: str, space: Space) -> str | None:
    """Why ``source`` does not give the classes of ``space``, if it has one whole number for each example or step."""
    stored = dataset.get_space(source)
    step = one_step(stored)
    if not isinstance(step, VectorSpace | IndexSpace) or not isinstance(space, VectorSpace | IndexSpace):
        return None
    are_inputs = source == "features" and isinstance(step, VectorSpace)
    labels = set() if are_inputs or step.dim != 1 else _list_labels(dataset, source)
    if not labels:
        return None
    units = space.max_labels if isinstance(space, IndexSpace) else space.dim
    lowest = min(labels)
    highest = max(labels)
    classes = max(2, units)
    if lowest >= 0 and highest < classes:
        if not isinstance(step, IndexSpace):
            return None
        advice = f"The dataset declares {step.max_labels} classes, so give the model as many."
    elif highest - lowest < classes:
        advice = f"Number them from 0, by {'subtracting' if lowest > 0 else 'adding'} {abs(lowest)}."
    else:
        advice = f"Number the classes 0, 1, 2 and so on, with a unit for each: {len(labels)} occur."
    return (
        f"The labels in {type(dataset).__name__}'s {source!r} run from {lowest} to {highest}, but the model has "
        f"{count(units, 'unit')}, for the labels 0 to {classes - 1}. {advice}"
    )


def _list_labels(dataset: HasSources, source: str) -> set[int]:
    """The values of ``source``, without any padding; none unless all are whole."""
    mask = source + MASK_SUFFIX
    sources = [source, mask] if mask in dataset.get_sources() else [source]
    rows = np.arange(dataset.get_num_examples())
    found: set[float] = set()
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        values, *masks = map(as_array, dataset.get(sources, rows[start : start + _ROWS_AT_ONCE]))
        found.update(np.unique(values[masks[0] != 0] if masks else values).tolist())
        if not all(float(value).is_integer() for value in found):
            return set()
    return set(map(int, found))
