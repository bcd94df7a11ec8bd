"""What a model reads from a dataset before training, and how it takes NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from learnkit.datasets import Dataset
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.layers.trainable import Trainable
from learnkit.layers.vectors import as_vectors, count_inputs
from learnkit.spaces import Batch, CompositeSpace, Space, VectorSpace
from learnkit.spaces.arrays import as_array, as_tensor, holds_tensors, map_batch
from learnkit.spaces.prepared import PreparedSpace, TextSpace
from learnkit.spaces.sequence import one_step, with_mask


def as_sources(source: Any) -> Any:
    """The name of a source, or nested tuples of names where a config has lists."""
    return tuple(map(as_sources, source)) if isinstance(source, list | tuple) else source


def find_target_space(get_space: Callable[[str], Space], source: Any) -> Space:
    """What ``get_space`` says of one target or of nested ones; for sequences, of one step."""
    if isinstance(source, tuple):
        return CompositeSpace([find_target_space(get_space, part) for part in source])
    return one_step(get_space(source))


def find_input_space(dataset: Dataset, source: Any, takes_images: bool | None) -> Space:
    if isinstance(source, tuple):
        return CompositeSpace([find_input_space(dataset, part, takes_images) for part in source])
    return (dataset.get_image_space(source) if takes_images else None) or with_mask(dataset.get_space(source))


def read_arrays(model: Trainable, batch: Batch) -> Batch:
    """``batch`` as tensors that ``model`` can take, if it is NumPy's."""
    model.get_output_space()  # An unbuilt model says so here.
    if holds_tensors(batch):
        return batch
    space = model.get_input_space()
    device = find_device(model)
    if isinstance(space, PreparedSpace) and np.ndim(batch) != 2:
        is_text = isinstance(space.raw, TextSpace)
        space.raw.validate(raw := np.asarray(batch, object if is_text else None))
        return space.prepare(raw if is_text else as_tensor(raw)).to(device)
    return map_batch(lambda part: part.to(device), space.format_as(map_batch(as_tensor, batch), space))


def find_marginals(
    dataset: Dataset, owner: object, argument: str, space: Space | None = None, binary: bool = True
) -> np.ndarray:
    """The mean of each feature of ``dataset``, flattened from ``space``. ``binary`` ones must be from 0 to 1."""
    if not isinstance(dataset, Dataset) or not len(dataset):
        raise InputError(f"{argument} must be a dataset with examples in it.", owner, argument)
    space = space or VectorSpace(count_inputs(dataset.get_space("features")), dtype="float64")
    total = np.zeros(count_inputs(space))
    for batch in dataset.iterator(batch_size=min(1000, len(dataset)), data_specs=(space, "features")):
        if binary and not 0 <= batch.min() <= batch.max() <= 1:
            found = f"{batch.min():.6g} to {batch.max():.6g}"
            raise InputError(f"{argument} needs features from 0 to 1, but finds {found}.", owner, argument)
        total += as_array(as_vectors(space, batch).sum(0))
    return total / len(dataset)
