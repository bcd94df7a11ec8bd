"""Batches as a dataset gives them, for a cost that asks for no space."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learnkit._support.nests import NO_CONTENT, find_opaque, list_tensors, map_tensors
from learnkit._support.precision import place
from learnkit.spaces.base import Batch, DataSpecs, Space

RAW = "*"
"""The source that stands for the whole of a batch."""


@dataclasses.dataclass(frozen=True)
class RawBatch:
    """Any ``content``, with the number of ``examples`` that went into it, since no shape need show that."""

    content: Any
    examples: int
    remake: Callable[[np.ndarray], Any] | None = dataclasses.field(default=None, repr=False, metadata=NO_CONTENT)
    """Gives the content that some of the examples would have by themselves."""

    def open(self) -> Any:
        """The content in containers of its own, so that one who takes an item out spoils it for no other."""
        if find_opaque(self.content) is None:
            return map_tensors(lambda tensor: tensor, self.content)
        return copy.deepcopy(self.content)

    def move(self, send: Callable[[Tensor], Tensor]) -> "RawBatch":
        """With each tensor where ``send`` puts it. Another object goes by its method ``to``, if it has one."""
        content = map_tensors(send, self.content)
        if find_opaque(content) is not None and (device := send(torch.empty(0)).device).type != "cpu":
            content = _move_objects(content, device)
        return RawBatch(content, self.examples, self.remake)


class RawSpace(Space):
    """The space of :data:`RAW`. A flat batch has a ``RawBatch`` there; one who ``opens`` it gets just the content."""

    def __init__(self, opens: bool) -> None:
        self.opens = opens

    def validate(self, batch: Batch) -> None:
        if not (self.opens or isinstance(batch, RawBatch)):
            raise TypeError("This dataset cannot give its batches whole, so the cost must define get_data_specs.")

    def get_total_dimension(self) -> int:
        return 1

    def get_origin_batch(self, batch_size: int, dtype: Any = None) -> RawBatch:
        return RawBatch(None, 0)

    def count_examples(self, batch: RawBatch) -> int:
        return batch.examples

    def take(self, batch: RawBatch, examples: Any) -> RawBatch:
        rows = np.arange(batch.examples)[examples if isinstance(examples, slice) else np.asarray(examples)]
        if (remake := batch.remake) is None:
            return batch
        device = next((tensor.device for tensor in list_tensors(batch.content)), None)
        part = RawBatch(remake(rows), len(rows), lambda some: remake(rows[some]))
        return part.move(lambda tensor: place(tensor, device))

    def __repr__(self) -> str:
        return "RawSpace()"


RAW_SPECS: DataSpecs = (RawSpace(opens=True), RAW)


def _move_objects(nest: Any, device: torch.device) -> Any:
    if type(nest) in (list, tuple):
        return type(nest)(_move_objects(item, device) for item in nest)
    if type(nest) is dict:
        return {key: _move_objects(item, device) for key, item in nest.items()}
    return nest.to(device) if hasattr(nest, "to") and not isinstance(nest, Tensor) else nest
