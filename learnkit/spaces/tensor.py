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
    """A space in which each example is an array of any fixed shape, so that a batch is (examples, ...).

    It describes what is neither a vector nor an image, such as the output of an ``nn.Conv1d``. It converts by reshaping
    to a :class:`VectorSpace`, or to another ``TensorSpace``, with as many numbers to an example.

    Args:
        shape: The shape of one example.
    """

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
