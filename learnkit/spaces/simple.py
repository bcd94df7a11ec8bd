"""Spaces whose batch is a single array: vectors, labels and images."""

import math
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learnkit._support.arguments import Count, Natural, checked
from learnkit.errors import InputError
from learnkit.spaces.arrays import WORKING_PRECISION, as_tensor, name_dtype, torch_dtype
from learnkit.spaces.base import Batch, Space
from learnkit.spaces.composite import CompositeSpace, NullSpace
from learnkit.spaces.raw import RawBatch

CHANNELS_LAST = ("b", 0, 1, "c")
CHANNELS_FIRST = ("b", "c", 0, 1)


class ArraySpace(Space):
    """The base of the spaces whose batch is one array."""

    dtype: str | None

    def get_batch_shape(self, batch_size: Any) -> tuple[int, ...]:
        """Return the shape of a batch of ``batch_size`` examples."""
        raise NotImplementedError

    def get_batch_axis(self) -> int:
        """Return the number of the axis that runs over the examples."""
        return 0

    def get_total_dimension(self) -> int:
        return math.prod(self.get_batch_shape(1))

    def get_origin_batch(self, batch_size: int, dtype: Any = None) -> Tensor:
        return torch.zeros(self.get_batch_shape(batch_size), dtype=torch_dtype(name_dtype(dtype) or self.dtype))

    def validate(self, batch: Batch) -> None:
        if not isinstance(batch, Tensor | np.ndarray):
            raise TypeError(f"A batch in {self} is a tensor or a NumPy array, not {type(batch).__name__}.")
        is_real = not batch.is_complex() if isinstance(batch, Tensor) else batch.dtype.kind in "biuf"
        if not is_real and self.dtype is not None and "complex" not in self.dtype:
            raise TypeError(f"A batch in {self} holds real numbers, not {batch.dtype}.")
        axes = len(self.get_batch_shape(0))
        if batch.ndim != axes or batch.shape != self.get_batch_shape(self.count_examples(batch)):
            wanted = ", ".join(map(str, self.get_batch_shape("examples")))
            raise InputError(f"A batch in {self} has shape ({wanted}), but this one has {tuple(batch.shape)}.")

    def count_examples(self, batch: Batch) -> int:
        return int(batch.shape[self.get_batch_axis()])

    def take(self, batch: Batch, examples: Any) -> Batch:
        return batch[(*[slice(None)] * self.get_batch_axis(), examples)]

    def join(self, batches: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(batches), self.get_batch_axis())

    def cast(self, batch: Tensor) -> Tensor:
        """Return the tensor ``batch`` in this space's dtype."""
        dtype = torch_dtype(self.dtype)
        return batch if dtype is None or batch.dtype == dtype else batch.to(dtype)

    def _layout(self) -> Hashable:
        return self.get_batch_shape(0), torch_dtype(self.dtype)

    def _describe(self, arguments: str, usual_dtype: str = WORKING_PRECISION) -> str:
        dtype = "" if self.dtype == usual_dtype else f", dtype={self.dtype!r}"
        return f"{type(self).__name__}({arguments}{dtype})"


class VectorSpace(ArraySpace):
    """A space in which each example is a vector, so that a batch has shape (examples, dim).

    It converts to a :class:`Conv2DSpace` or a :class:`CompositeSpace` with as many numbers to an example.

    Args:
        dim: The number of values in an example.
        sparse: It must be false, since sparse batches are not supported.
        allows_missing: Whether it holds targets of which some may be NaN or -1. Those convert only to such a space.

    Example:
        >>> import torch
        >>> from learnkit.spaces import VectorSpace
        >>> space = VectorSpace(3)
        >>> space.batch_size(torch.zeros(5, 3))
        5
        >>> space.validate(torch.zeros(5, 4))
        Traceback (most recent call last):
        learnkit.errors.InputError: A batch in VectorSpace(dim=3) has shape (examples, 3), but this one has (5, 4).
    """

    allows_missing = False

    @checked
    def __init__(
        self, dim: Natural, sparse: bool = False, dtype: Any = WORKING_PRECISION, allows_missing: bool = False
    ) -> None:
        if allows_missing:
            self.allows_missing = True
        if sparse:
            raise InputError("Sparse batches are not supported. Leave out `sparse`.", self, "sparse")
        self.dim = int(dim)
        self.dtype = name_dtype(dtype)

    def get_batch_shape(self, batch_size: Any) -> tuple[int, ...]:
        return (batch_size, self.dim)

    def convert(self, batch: Tensor, space: Space) -> Batch:
        if space.get_total_dimension() == self.dim and self.allows_missing <= getattr(space, "allows_missing", False):
            if isinstance(space, VectorSpace):
                return space.cast(batch)
            if isinstance(space, Conv2DSpace):
                images = batch.reshape(batch.shape[0], *space.shape, space.num_channels)
                return space.cast(reorder_axes(images, CHANNELS_LAST, space.axes))
            if isinstance(space, CompositeSpace):
                widths = [part.get_total_dimension() for part in space.components]
                pieces = zip(batch.split(widths, dim=1) if widths else (), space.components, strict=True)
                return tuple(VectorSpace(columns.shape[1]).convert(columns, part) for columns, part in pieces)
            if isinstance(space, NullSpace):
                return None
        raise self._cannot_convert(space)

    def _convert_composite(self, source: Space, parts: Sequence[tuple[Space, Batch]]) -> Tensor:
        if not parts or source.get_total_dimension() != self.dim:
            raise source._cannot_convert(self)
        columns = [own.convert(part, VectorSpace(own.get_total_dimension(), dtype=self.dtype)) for own, part in parts]
        return torch.cat(columns, dim=1)

    def _layout(self) -> Hashable:
        return super()._layout(), self.allows_missing

    def __repr__(self) -> str:
        return self._describe(f"dim={self.dim}, allows_missing=True" if self.allows_missing else f"dim={self.dim}")


class IndexSpace(ArraySpace):
    """A space in which each example is one or more integer labels, so that a batch has shape (examples, dim).

    It converts to a :class:`VectorSpace` of width ``max_labels`` as one-hot rows, with several ones if there are
    several labels. At width ``dim * max_labels`` the one-hot rows stand side by side. Labels of two classes also
    convert to width ``dim``, as zeros and ones.

    Args:
        max_labels: The number of classes. The labels run from 0 to ``max_labels - 1``.
        dim: The number of labels in an example.
        dtype: The integer type that batches are cast to, or ``None`` to leave them as they are.

    Example:
        >>> import torch
        >>> from learnkit.spaces import IndexSpace, VectorSpace
        >>> IndexSpace(max_labels=3).format_as(torch.tensor([[2], [0]]), VectorSpace(3))
        tensor([[0., 0., 1.],
                [1., 0., 0.]])
    """

    @checked
    def __init__(self, max_labels: Count, dim: Count = 1, dtype: Any = "int64") -> None:
        self.max_labels = int(max_labels)
        self.dim = int(dim)
        self.dtype = name_dtype(dtype)
        if self.dtype and "int" not in self.dtype:
            raise InputError(f"An IndexSpace holds integers, not {self.dtype}.", self, "dtype")
        if self.dtype and self.max_labels - 1 > np.iinfo(self.dtype).max:
            raise InputError(f"{self.dtype} cannot hold {self.max_labels} labels.", self, "dtype")

    def get_origin_batch(self, batch_size: int, dtype: Any = None) -> Tensor:
        """Return a batch of the label 0. A ``dtype`` that is not an integer type is ignored."""
        wanted = name_dtype(dtype) or ""
        return super().get_origin_batch(batch_size, wanted if "int" in wanted else self.dtype or "int64")

    def get_batch_shape(self, batch_size: Any) -> tuple[int, ...]:
        return (batch_size, self.dim)

    def validate(self, batch: Batch) -> None:
        super().validate(batch)
        if "int" not in str(batch.dtype):
            raise TypeError(f"A batch in {self} holds integers, not {batch.dtype}.")
        # Reading a tensor's values would keep a step from compiling; PyTorch checks indices itself.
        if isinstance(batch, np.ndarray) and batch.size and not 0 <= batch.min() <= batch.max() < self.max_labels:
            label = batch.min() if batch.min() < 0 else batch.max()
            found = f"{batch.min()} to {batch.max()}"
            message = f"Labels in {self} must be from 0 to {self.max_labels - 1}, but one is {label}."
            raise InputError(message if batch.size == 1 else f"{message} These run from {found}.")

    def convert(self, batch: Tensor, space: Space) -> Batch:
        if isinstance(space, IndexSpace) and space.dim == self.dim and space.max_labels >= self.max_labels:
            return space.cast(batch)
        if isinstance(space, VectorSpace):
            if space.allows_missing and space.dim == self.dim:
                return space.cast(batch)
            if space.dim in (self.max_labels, self.dim * self.max_labels):
                columns = batch.long()
                if space.dim != self.max_labels:
                    columns = columns + self.max_labels * torch.arange(self.dim, device=batch.device)
                dtype = torch_dtype(space.dtype or WORKING_PRECISION)
                return torch.zeros(batch.shape[0], space.dim, dtype=dtype, device=batch.device).scatter(1, columns, 1)
            if self.max_labels == 2 and space.dim == self.dim:
                return space.cast(batch)
        raise self._cannot_convert(space)

    def _layout(self) -> Hashable:
        return super()._layout(), self.max_labels

    def __repr__(self) -> str:
        return self._describe(f"max_labels={self.max_labels}, dim={self.dim}", "int64")


class Conv2DSpace(ArraySpace):
    """A space in which each example is an image, so that a batch has four axes.

    It converts to images with another order of axes, and to a :class:`VectorSpace`. As a vector, an image is laid out
    by row, column and channel, whatever ``axes`` says.

    Args:
        shape: The rows and columns of an image.
        channels: Another name for ``num_channels``. Give one of the two.
        num_channels: The number of channels, such as 1 for grey and 3 for colour.
        axes: The order of the axes of a batch, where ``'b'`` stands for the examples, ``0`` for the rows, ``1`` for the
            columns and ``'c'`` for the channels. By default the channels come last. PyTorch's order is ``('b', 'c', 0,
            1)``.

    Example:
        >>> import torch
        >>> from learnkit.spaces import Conv2DSpace
        >>> channels_last = Conv2DSpace((32, 24), num_channels=3)
        >>> channels_first = Conv2DSpace((32, 24), num_channels=3, axes=("b", "c", 0, 1))
        >>> channels_last.format_as(torch.zeros(5, 32, 24, 3), channels_first).shape
        torch.Size([5, 3, 32, 24])
    """

    @checked
    def __init__(
        self,
        shape: Sequence[int],
        channels: Count | None = None,
        num_channels: Count | None = None,
        axes: Sequence[str | int] | None = CHANNELS_LAST,
        dtype: Any = WORKING_PRECISION,
    ) -> None:
        depth = num_channels or channels
        if depth is None or (channels or depth) != depth:
            raise InputError("Conv2DSpace needs one number of channels, as num_channels.", self, "num_channels")
        if np.shape(shape) != (2,) or not all(isinstance(size, Real) and size % 1 == 0 < size for size in shape):
            raise InputError(f"Conv2DSpace's shape is [rows, columns], not {shape!r}.", self, "shape")
        self.shape = (int(shape[0]), int(shape[1]))
        self.num_channels = int(depth)
        self.axes = tuple(axes or CHANNELS_LAST)
        self.dtype = name_dtype(dtype)
        if len(self.axes) != 4 or set(self.axes) != set(CHANNELS_LAST):
            raise InputError(f"Conv2DSpace's axes are 'b', 0, 1 and 'c' in any order, not {axes!r}.", self, "axes")

    def get_batch_shape(self, batch_size: Any) -> tuple[int, ...]:
        sizes = {"b": batch_size, 0: self.shape[0], 1: self.shape[1], "c": self.num_channels}
        return tuple(sizes[axis] for axis in self.axes)

    def get_batch_axis(self) -> int:
        return self.axes.index("b")

    def convert(self, batch: Tensor, space: Space) -> Batch:
        if isinstance(space, Conv2DSpace) and (space.shape, space.num_channels) == (self.shape, self.num_channels):
            return space.cast(reorder_axes(batch, self.axes, space.axes))
        if isinstance(space, VectorSpace) and space.dim == self.get_total_dimension():
            return space.cast(reorder_axes(batch, self.axes, CHANNELS_LAST).flatten(1))
        raise self._cannot_convert(space)

    def _layout(self) -> Hashable:
        return super()._layout(), self.axes

    def __repr__(self) -> str:
        return self._describe(f"shape={self.shape}, num_channels={self.num_channels}, axes={self.axes}")


def reorder_axes(images: Tensor, axes: Sequence[str | int], new_axes: Sequence[str | int]) -> Tensor:
    return images if axes == new_axes else images.permute([axes.index(axis) for axis in new_axes])


def conform(batch: Sequence[Any], space: CompositeSpace) -> list[Batch]:
    """A flat batch of any arrays, checked against ``space``, as tensors of its dtypes."""
    tensors: list[Batch] = [part if isinstance(part, RawBatch) else as_tensor(part) for part in batch]
    space.validate(tensors)
    pairs = zip(space.components, tensors, strict=True)
    return [part.cast(tensor) if isinstance(part, ArraySpace) else tensor for part, tensor in pairs]
