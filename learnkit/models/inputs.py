"""How a model finds its spaces in a dataset, and reads NumPy arrays."""

from collections.abc import Callable
from typing import Any

from learnkit.datasets import Dataset
from learnkit.engine.settings import find_device
from learnkit.layers.trainable import Trainable
from learnkit.spaces import Batch, CompositeSpace, Space
from learnkit.spaces.arrays import as_tensor, holds_tensors, map_batch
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
    space, device = model.get_input_space(), find_device(model)
    return map_batch(lambda part: part.to(device), space.format_as(map_batch(as_tensor, batch), space))
