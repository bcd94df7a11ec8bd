"""Spaces of sequences. Time is the first axis, and a mask tells real steps from padding."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit._support.logits import with_logits
from learnkit.errors import InputError
from learnkit.spaces.arrays import WORKING_PRECISION, as_tensor, name_dtype, torch_dtype
from learnkit.spaces.base import Batch, Space
from learnkit.spaces.composite import CompositeSpace
from learnkit.spaces.simple import ArraySpace, VectorSpace

MASK_SUFFIX = "_mask"
STREAM_SPECS = (CompositeSpace([VectorSpace(1, dtype="int64")] * 2), ("streams", "resets"))
"""For state that is carried across batches: the stream that each example continues, and 1 where it starts afresh."""


class SequenceDataSpace(ArraySpace):
    """The space of the values of padded sequences, without their mask.

    A batch is one array with time as its first axis, such as (time, examples, dim), and may have any number of steps.
    Most code uses :class:`SequenceSpace`, which pairs it with the mask.

    Args:
        space: The space of one step, which holds vectors, labels or images.
    """

    @checked
    def __init__(self, space: Space) -> None:
        if not isinstance(space, ArraySpace) or isinstance(space, SequenceDataSpace):
            raise InputError(f"A step of a sequence is a vector, labels or an image, not {space!r}.", self, "space")
        self.space = space
        self.dtype = space.dtype

    def get_batch_shape(self, batch_size: Any) -> tuple[int, ...]:
        """The shape of a batch that is one step long."""
        return (1, *self.space.get_batch_shape(batch_size))

    def get_origin_batch(self, batch_size: int, dtype: Any = None) -> Tensor:
        return self.space.get_origin_batch(batch_size, dtype)[None]

    def get_batch_axis(self) -> int:
        return self.space.get_batch_axis() + 1

    def validate(self, batch: Batch) -> None:
        _require_array(self, batch)
        axes = len(self.get_batch_shape(0))
        if batch.ndim != axes or not batch.shape[0] or batch.shape[1:] != self._step_shape(self.count_examples(batch)):
            wanted = ", ".join(map(str, self._step_shape("examples")))
            raise InputError(f"A batch in {self} has shape (time, {wanted}), but this one has {tuple(batch.shape)}.")
        if isinstance(batch, np.ndarray):
            self.space.validate(np.concatenate(batch, axis=self.space.get_batch_axis()))
        else:
            self.space.validate(batch[0])

    def convert(self, batch: Tensor, space: Space) -> Tensor:
        if not isinstance(space, SequenceDataSpace):
            raise self._cannot_convert(space)
        return space.split_time(self.space.convert(self.merge_time(batch), space.space), batch.shape[0])

    def merge_time(self, batch: Tensor) -> Tensor:
        """Return all steps as one batch in ``space``: (time, examples, dim) becomes (time * examples, dim)."""
        axis = self.space.get_batch_axis()
        return batch.movedim(0, axis).flatten(axis, axis + 1)

    def split_time(self, steps: Tensor, length: int) -> Tensor:
        """Undo :meth:`merge_time`, for sequences that were padded to ``length`` steps."""
        axis = self.space.get_batch_axis()
        data: Tensor = steps.unflatten(axis, (length, steps.shape[axis] // length))
        return data.movedim(axis, 0)

    def _step_shape(self, batch_size: Any) -> tuple[int, ...]:
        return self.space.get_batch_shape(batch_size)

    def _layout(self) -> Hashable:
        return self.space

    def __repr__(self) -> str:
        return f"SequenceDataSpace({self.space})"


class SequenceMaskSpace(Space):
    """The space of the mask that tells the real steps of sequences from their padding.

    A batch has shape (time, examples), and is 1 at real steps and 0 at padding. It holds no values of the examples, so
    its total dimension is 0 and dropout leaves it alone.
    """

    @checked
    def __init__(self, dtype: Any = WORKING_PRECISION) -> None:
        self.dtype = name_dtype(dtype)

    def validate(self, batch: Batch) -> None:
        _require_array(self, batch)
        if batch.ndim != 2:
            raise InputError(f"A mask has shape (time, examples), but this one has {tuple(batch.shape)}.")
        if isinstance(batch, np.ndarray):
            others = batch[(batch != 0) & (batch != 1)]
            if len(others):
                raise InputError(f"A mask holds only 0 and 1, but this one has {others[0]}.")

    def get_total_dimension(self) -> int:
        return 0

    def get_origin_batch(self, batch_size: int, dtype: Any = None) -> Tensor:
        """Return the mask of ``batch_size`` sequences of one real step each, which is all ones."""
        return torch.ones(1, batch_size, dtype=torch_dtype(name_dtype(dtype) or self.dtype))

    def count_examples(self, batch: Batch) -> int:
        return int(batch.shape[1])

    def take(self, batch: Batch, examples: Any) -> Batch:
        return batch[:, examples]

    def join(self, batches: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(batches), 1)

    def convert(self, batch: Tensor, space: Space) -> Tensor:
        if not isinstance(space, SequenceMaskSpace):
            raise self._cannot_convert(space)
        return batch.to(torch_dtype(space.dtype) or batch.dtype)

    def _layout(self) -> Hashable:
        return torch_dtype(self.dtype)

    def __repr__(self) -> str:
        return "SequenceMaskSpace()" if self.dtype == WORKING_PRECISION else f"SequenceMaskSpace({self.dtype!r})"


class SequenceSpace(CompositeSpace):
    """A space in which each example is a sequence of any length, and a batch is a pair ``(data, mask)``.

    Time is the first axis. For steps that are vectors, ``data`` has shape (time, examples, dim). ``mask`` has shape
    (time, examples), and is 1 at real steps and 0 at padding. In data specs it takes one source, such as ``features``;
    the mask then comes from ``features_mask``.

    Args:
        space: The space of one step, which holds vectors, labels or images.

    Example:
        >>> from learnkit.spaces import SequenceSpace, VectorSpace
        >>> data, mask = SequenceSpace(VectorSpace(1)).pad([[1, 2, 3], [4]])
        >>> data.shape
        torch.Size([3, 2, 1])
        >>> mask
        tensor([[1., 1.],
                [1., 0.],
                [1., 0.]])
    """

    @checked
    def __init__(self, space: Space) -> None:
        try:
            self.data_space = SequenceDataSpace(space)
        except InputError as error:
            error.culprit = self
            raise
        self.space = self.data_space.space
        super().__init__([self.data_space, SequenceMaskSpace()])

    def name_sources(self, source: Any) -> Any:
        name = source[0] if isinstance(source, tuple | list) and len(source) == 1 else source
        return (name, name + MASK_SUFFIX) if isinstance(name, str) else source

    def validate(self, batch: Batch) -> None:
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise TypeError(f"A batch in {self} is a pair (data, mask). The space's `pad` makes one of sequences.")
        super().validate(batch)
        data, mask = batch
        wanted = (data.shape[0], self.data_space.count_examples(data))
        if tuple(mask.shape) != wanted:
            raise InputError(f"The data has (time, examples) of {wanted}, but its mask has {tuple(mask.shape)}.")

    def pad(self, sequences: Sequence[Any], device: torch.device | None = None) -> tuple[Tensor, Tensor]:
        """Return a batch ``(data, mask)`` of sequences, padded with zeros to the longest.

        Args:
            sequences: Each is an array or a list of steps, such as (time, dim). Single numbers need no axis of their
                own.
            device: Where to put the tensors; by default, on the CPU.
        """
        arrays = [shape_steps(self.space, each, f"Sequence {index}") for index, each in enumerate(sequences)]
        if not arrays:
            raise InputError("There are no sequences to make a batch of.")
        mask = np.arange(max(map(len, arrays)))[:, None] < [len(array) for array in arrays]
        data = np.zeros((*mask.shape, *arrays[0].shape[1:]), np.result_type(*{array.dtype for array in arrays}))
        data.swapaxes(0, 1)[mask.T] = np.concatenate(arrays)
        data = np.moveaxis(data, 1, self.data_space.get_batch_axis())
        self.data_space.validate(data)
        return self.data_space.cast(as_tensor(data)).to(device), as_tensor(mask).to(device, torch.get_default_dtype())

    def get_steps(self, batch: Batch, places: Tensor | None = None) -> Tensor:
        """Return the steps of all sequences as one batch in ``space``, such as (time * examples, dim).

        Args:
            batch: A pair ``(data, mask)`` of tensors.
            places: The indices of the steps to take, in the flattened mask. By default all are taken, so that the shape
                does not depend on the mask, and a copy of a real step stands in for each step of padding.
        """
        data, mask = batch
        if places is None:
            real = mask.flatten() != 0
            places = torch.where(real, torch.arange(real.shape[0], device=real.device), real.int().argmax())
        axis = self.space.get_batch_axis()
        return with_logits(lambda values: self.data_space.merge_time(values).index_select(axis, places), data)

    def from_steps(self, steps: Tensor, mask: Tensor, places: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Undo :meth:`get_steps`, and return a pair ``(data, mask)`` whose padding is zero.

        Args:
            steps: A batch in ``space``, with an example for each step.
            mask: The mask of the sequences, of shape (time, examples).
            places: The indices that :meth:`get_steps` was given, if any.
        """
        axis = self.space.get_batch_axis()
        shape = self.space.get_batch_shape(mask.numel())

        def spread(values: Tensor) -> Tensor:
            if places is None:
                real = (mask != 0).reshape([-1 if index == axis else 1 for index in range(len(shape))])
                values = values.masked_fill(~real, 0)
            else:
                values = values.new_zeros(shape).index_copy(axis, places, values)
            return self.data_space.split_time(values, mask.shape[0])

        return with_logits(spread, steps), mask

    def pool_rows(self, values: Tensor, *batches: Batch, average: Callable[[Tensor], Tensor]) -> Tensor:
        """Each sequence's sum over the steps that are real in all ``batches``, over the mean number of those.

        ``average`` takes a count for each sequence to the mean over the whole batch, of which they may be a part.

        :meta private:
        """
        real = common_mask(*batches)
        steps = values.unflatten(0, real.shape)
        sums: Tensor = steps.masked_fill(~real.reshape(*real.shape, *[1] * (values.ndim - 1)), 0).sum(0)
        return sums / average(real.sum(0))

    def __repr__(self) -> str:
        return f"SequenceSpace({self.space})"


def as_rows(space: Space, batch: Batch) -> Tensor:
    """A batch of tensors as a matrix for a loss to work on: a row for each example, or for each step of a sequence."""
    if isinstance(space, SequenceSpace):
        return as_rows(space.space, space.get_steps(batch))
    is_matrix = isinstance(space, VectorSpace)
    rows: Tensor = batch if is_matrix else space.convert(batch, VectorSpace(space.get_total_dimension()))
    return rows


def require_aligned(*batches: Batch) -> None:
    shapes = {tuple(mask.shape) for _, mask in batches}
    if len(shapes) > 1:
        raise InputError(f"Outputs and targets must have equal (time, examples), but they have {sorted(shapes)}.")


def common_mask(*batches: Batch) -> Tensor:
    """True at the steps that are real in each of the ``batches``."""
    require_aligned(*batches)
    return torch.stack([mask != 0 for _, mask in batches]).all(0)


def find_real_steps(*batches: Batch) -> Tensor:
    """The places of the steps that are real in all ``batches``. A function that asks for them is not compiled."""
    return common_mask(*batches).flatten().nonzero().squeeze(1)


def one_step(space: Space) -> Space:
    """The space of a step, if ``space`` is one of sequences; else itself."""
    return space.space if isinstance(space, SequenceSpace | SequenceDataSpace) else space


def with_mask(space: Space) -> Space:
    """The space in which a model takes a source that is stored in ``space``: sequences come with their mask."""
    return SequenceSpace(space.space) if isinstance(space, SequenceDataSpace) else space


def shape_steps(space: ArraySpace, sequence: Any, name: str) -> np.ndarray:
    """One sequence as an array (time, ...) of examples of ``space``. Single numbers need no axis of their own."""
    shape = tuple(np.delete(space.get_batch_shape(1), space.get_batch_axis()).tolist())
    steps = as_steps(sequence, name)
    if steps.shape[1:] != shape:
        raise InputError(f"{name} has steps of shape {steps.shape[1:]}, but those in {space} have {shape}.")
    return steps


def as_steps(sequence: Any, name: str) -> np.ndarray:
    """One sequence as an array of numbers with at least two axes."""
    try:
        steps = np.asarray(sequence.detach().cpu() if isinstance(sequence, Tensor) else sequence)
    except ValueError:
        raise InputError(f"{name} has steps of different sizes.") from None
    if steps.dtype.kind not in "biuf" or not steps.ndim or not steps.size:
        raise InputError(f"{name} should be a list of at least one step of numbers, but it is {sequence!r:.60}.")
    return steps[:, np.newaxis] if steps.ndim == 1 else steps


def _require_array(space: Space, batch: Batch) -> None:
    if not isinstance(batch, Tensor | np.ndarray):
        raise TypeError(f"A batch in {space} is a tensor or a NumPy array, not {type(batch).__name__}.")
