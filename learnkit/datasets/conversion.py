"""Take a source from the space in which it is stored to the one that is asked for."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch

from learnkit.errors import InputError
from learnkit.spaces import Conv2DSpace, IndexSpace, Space, VectorSpace

if TYPE_CHECKING:
    from learnkit.datasets.base import Dataset

Converter = Callable[[torch.Tensor], torch.Tensor]


class SourceError(InputError):
    """A dataset lacks ``source``, or has it in a space that does not fit."""

    def __init__(self, message: str, dataset: object = None, source: str = "", is_missing: bool = False) -> None:
        super().__init__(message, dataset)
        self.source, self.is_missing = source, is_missing


def infer_labels(column: np.ndarray) -> Space:
    """The space of one number to an example, seen as classes if they are whole and not negative."""
    if column.size and column.min() >= 0 and np.array_equal(column, column.astype(np.int64)):
        return IndexSpace(max(2, int(column.max()) + 1))
    return VectorSpace(1)


def convert_labels(found: IndexSpace, space: Space) -> Converter:
    """A converter for labels whose number was ``found`` in a set, which may well lack the last classes."""
    labels = IndexSpace(max(found.max_labels, space.get_total_dimension()))
    return lambda batch: labels.convert(batch, space)


def find_converter(dataset: "Dataset", source: str, space: Space) -> Converter:
    """:meth:`Dataset.get_converter`, tried once so that a mismatch is reported with both its sides."""
    stored = dataset.get_space(source)
    convert = dataset.get_converter(source, space)
    try:
        convert(stored.get_origin_batch(1, "int64"))
    except InputError:
        found = dataset.get_label_space(source) if isinstance(stored, VectorSpace) else stored
        shown = (dataset.get_image_space(source) if isinstance(space, Conv2DSpace) else None) or found
        message = f"{type(dataset).__name__} has {source!r} in {shown}, but they are needed in {space}."
        if isinstance(found, IndexSpace) and isinstance(space, VectorSpace):
            message += f" That is, its labels run from 0 to {found.max_labels - 1}, but there are {space.dim} units."
        raise SourceError(message, dataset, source, is_missing=False) from None
    return convert
