"""Statistics of a whole batch, of which a cost may be given only some rows: a process's share, or a piece."""

import contextlib
import itertools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor

from learnkit._support.precision import widen
from learnkit._support.variables import setting
from learnkit.engine.processes import current_processes
from learnkit.errors import InputError


class NeedsWholeBatch(Exception):
    """The cost cannot be computed in pieces, one after another. The message says what it does."""


class Tally:
    """What the masked means of a cost divide by, over batches that come one after another.

    A pass over the batches divides by the counts of the pass before, and adds up its own. If those turn out the same,
    the mean of its results is that of one whole batch.
    """

    def __init__(self) -> None:
        self.means: list[Tensor] = []
        self.totals: list[Tensor] = []

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        """The block for one batch."""
        known = len(self.means)
        calls = itertools.count()
        with setting(_tally, (self, calls)):
            yield
        if known not in (0, next(calls)):
            raise InputError("masked_mean must be called as often on every batch.")

    def add(self, index: int, counts: Tensor) -> Tensor:
        total = torch.stack([widen(counts).sum(), widen(counts.new_full((), len(counts)))])
        if index == len(self.means):
            self.means.append(total[0] / total[1])
            self.totals.append(torch.zeros_like(total))
        self.totals[index].add_(total)
        return self.means[index].to(counts.dtype, copy=True)

    def settle(self) -> bool:
        """End a pass, in all processes at once. Says whether it divided by other counts than it found."""
        processes = current_processes()
        differs = False
        everyones = [totals for totals in processes.gather([each.cpu() for each in self.totals]) if totals]
        for index, (mean, own) in enumerate(zip(self.means, self.totals, strict=True)):
            count, examples = torch.stack([totals[index] for totals in everyones]).sum(0)
            differs |= not torch.equal(mean.cpu(), count / examples)
            mean.copy_(count / examples)
            own.zero_()
        return bool(everyones) and bool(processes.find_highest(differs))

    def forget(self) -> None:
        """Be as new."""
        self.means.clear()
        self.totals.clear()

    def clear(self) -> None:
        """Forget the pass that is under way."""
        for total in self.totals:
            total.zero_()


class _Part(NamedTuple):
    share: float
    is_piece: bool


_part: ContextVar[_Part | None] = ContextVar("part", default=None)
_tally: ContextVar[tuple[Tally, Iterator[int]] | None] = ContextVar("tally", default=None)


def having_share(share: float, in_pieces: bool) -> contextlib.AbstractContextManager[object]:
    """Within this block the process has this ``share`` of the batch, by which its gradients will be weighted."""
    return setting(_part, _Part(share, in_pieces))


def is_batch_divided() -> bool:
    return _part.get() is not None


def batch_mean(values: Tensor) -> Tensor:
    """Take the mean over the examples of a whole batch, even if several processes each have a share of it.

    It is ``values.mean(0)``, with a gradient. Use it for a statistic of the batch, such as each unit's mean activation.

    Args:
        values: A tensor of shape (examples, ...). The result has the shape (...).
    """
    if not is_batch_divided():
        return values.mean(0)
    return batch_sum(values.sum(0)) / batch_sum(values.new_full((), len(values)))


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Take a weighted mean, for a cost that covers only some of the examples or weighs them.

    It is ``(values * mask).sum() / mask.sum()``, or 0 if the whole mask is 0. A cost that uses it has the value and
    gradient of one whole batch under ``accumulate``, with several processes, and at any monitoring batch size.

    Args:
        values: A tensor of shape (examples, ...). Where the mask is 0 a value may be anything, even NaN.
        mask: The weights, in a shape that broadcasts with the values. They must not depend on the parameters.

    Example:
        >>> import torch
        >>> from learnkit.engine import masked_mean
        >>> masked_mean(torch.tensor([1.0, 4.0, torch.nan]), torch.tensor([2, 1, 0]))
        tensor(2.)
    """
    values, mask = torch.broadcast_tensors(values, mask.detach().to(values.dtype))
    total = (values.masked_fill(mask == 0, 0) * mask).sum() / len(values)
    return total / count_per_example(mask.reshape(len(mask), -1).sum(1))


def count_per_example(counts: Tensor) -> Tensor:
    """The mean over the whole batch of ``counts``, which say how much of each example is real; 1 if none is."""
    counts = counts if counts.dtype is torch.float64 else counts.to(torch.get_default_dtype())
    tally = _tally.get()
    mean = batch_mean(counts) if tally is None else tally[0].add(next(tally[1]), counts)
    return mean.masked_fill(mean == 0, 1)


def batch_sum(total: Tensor) -> Tensor:
    """From this process's ``total`` over its rows, the total over the whole batch."""
    if (part := _part.get()) is None:
        return total
    if part.is_piece:
        raise NeedsWholeBatch("takes statistics of the batch, as batch normalisation does")
    whole: Tensor = _AddUp.apply(total, part.share)  # type: ignore[no-untyped-call]
    return whole


class _AddUp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, total: Tensor, share: float) -> Tensor:
        context.share = share
        current_processes().add_up([whole := total.clone()])
        return whole

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # Every process's cost depends on this total, each with its own weight. Ours is applied later.
        return _AddUp.apply(gradient * context.share, context.share) / context.share, None  # type: ignore[no-untyped-call]
