"""A space for examples of any fixed shape."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from torch import Tensor

from learnkit._support.arguments import checked
from learnkit.errors import InputError
from learnkit.spaces.arrays import WORKING_PRECISION, name_dtype
from learnkit.spaces.base import Batch, Space
from learnkit.spaces.simple import ArraySpace, VectorSpace


class TensorSpace(ArraySpace):
    """Each example is an array of ``shape``, as between two ``nn.Conv1d``. As a vector, its last axis runs fastest."""

    @checked
    def __init__(self, shape: Sequence[int], dtype: Any = WORKING_PRECISION) -> None:
        if not isinstance(shape, list | tuple) or not all(
            isinstance(size, Integral) and int(size) > 0 for size in shape
        ):
            raise InputError(f"TensorSpace's shape is a list of sizes, not {shape!r}.", self, "shape")
        self.shape = tuple(map(int, shape))
        self.dtype = name_dtype(dtype)

    def get_batch_shape(self, batch_size: Any) -> tuple[int, ...]:
        return (batch_size, *self.shape)

    def convert(self, batch: Tensor, space: Space) -> Batch:
        if isinstance(space, TensorSpace | VectorSpace) and space.get_total_dimension() == self.get_total_dimension():
            return space.cast(batch.reshape(space.get_batch_shape(batch.shape[0])))
        raise self._cannot_convert(space)

    def __repr__(self) -> str:
        return self._describe(f"shape={self.shape}")
