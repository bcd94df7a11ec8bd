"""How the values of a channel on each batch become one value for the dataset."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit._support.precision import widen
from learnkit.errors import InputError, suggest


class Reducer:
    """The base of the ways in which a channel's values on the batches become one value for the dataset.

    The monitor calls :meth:`add` for each batch, and then :meth:`finish`. A reducer holds no state itself, so one can
    serve many channels. Give it to :meth:`Monitor.add_channel`, or put it in a :class:`Reduced`.
    """

    def add(self, total: Any, value: Any, batch_size: int) -> Any:
        """Return the running total with one more batch in it.

        Args:
            total: What this method returned for the batch before; ``None`` at the first batch.
            value: The channel's value on this batch: a tensor, or a tuple of them.
            batch_size: The number of examples in this batch.
        """
        raise NotImplementedError

    def finish(self, total: Any, examples: int) -> Any:
        """Return the number or array to record; by default, the total itself.

        Args:
            total: What :meth:`add` returned for the last batch.
            examples: The number of examples in all the batches.
        """
        return total


class Mean(Reducer):
    """The default reducer, which records the mean of the batches' values, weighted by their numbers of examples."""

    def add(self, total: Tensor | None, value: Tensor, batch_size: int) -> Tensor:
        return widen(value) * batch_size if total is None else total.add_(widen(value), alpha=batch_size)

    def finish(self, total: Tensor, examples: int) -> Tensor:
        return total / examples


class Sum(Reducer):
    """A reducer that records the sum of the batches' values, or a function of that sum.

    A value may be a tuple of tensors, which are summed each on its own. Use it for what can be computed exactly from a
    few sums, such as a root mean square.

    Args:
        finalize: A function that is given the sums, an argument for each, and returns what to record. By default the
            sums themselves are recorded.
    """

    @checked
    def __init__(self, finalize: Callable[..., Any] | None = None) -> None:
        self.finalize = finalize

    def add(self, total: list[Tensor] | None, value: Any, batch_size: int) -> list[Tensor]:
        parts = [widen(part) for part in _parts(value)]
        return [part.clone() for part in parts] if total is None else list(map(torch.add, total, parts))

    def finish(self, total: list[Tensor], examples: int) -> Any:
        return self.finalize(*total) if self.finalize else torch.stack(total).squeeze(0)


class Ratio(Sum):
    """A reducer for pairs ``(numerator, denominator)``, which records the ratio of their sums over the batches.

    Use it for a mean over something other than the examples, such as the labelled ones or the steps of sequences.
    """

    def __init__(self) -> None:
        super().__init__(torch.div)

    def add(self, total: list[Tensor] | None, value: Any, batch_size: int) -> list[Tensor]:
        if len(_parts(value)) != 2:
            raise InputError("The value of a channel that reduces by ratio is a pair (numerator, denominator).")
        return super().add(total, value, batch_size)


class Min(Reducer):
    """A reducer that records the smallest of the batches' values, element by element."""

    def add(self, total: Tensor | None, value: Tensor, batch_size: int) -> Tensor:
        return value.clone() if total is None else torch.minimum(total, value)


class Max(Reducer):
    """A reducer that records the largest of the batches' values, element by element."""

    def add(self, total: Tensor | None, value: Tensor, batch_size: int) -> Tensor:
        return value.clone() if total is None else torch.maximum(total, value)


class Last(Reducer):
    """A reducer that records the value on the last batch."""

    def add(self, total: Tensor | None, value: Tensor, batch_size: int) -> Tensor:
        return value


class Collect(Reducer):
    """A reducer that keeps the values of all examples, and records them or a function of them.

    A value is a tensor with a row for each example, or a tuple of such. Use it for what needs the whole dataset at
    once, such as a median or a ranking.

    Args:
        finalize: A function that is given each tensor joined over the dataset, on the CPU, and returns what to record.
            By default the joined values are recorded, as an array.
    """

    @checked
    def __init__(self, finalize: Callable[..., Any] | None = None) -> None:
        self.finalize = finalize

    def add(self, total: list[Any] | None, value: Any, batch_size: int) -> list[Any]:
        total = total or []
        total.append([torch.atleast_1d(part).clone() for part in _parts(value)])
        return total

    def finish(self, total: list[Any], examples: int) -> Any:
        joined = [torch.cat(part).cpu() for part in zip(*total, strict=True)]
        return self.finalize(*joined) if self.finalize else torch.stack(joined).squeeze(0)


@checked
@dataclasses.dataclass(frozen=True)
class Reduced:
    """A channel's value on one batch, with how to reduce it over the dataset and which way is better.

    A cost, a layer or a model puts this in its dict of channels in place of a bare tensor, which would be averaged and
    taken for a loss.

    Args:
        value: The value on this batch: a tensor, or a tuple of them for a reducer that takes one.
        reducer: A :class:`Reducer`, or the name of one: ``mean``, ``sum``, ``min``, ``max``, ``ratio``, ``last`` or
            ``collect``.
        higher_is_better: Whether it is a score. Early stopping, sweeps and all else that goes by the channel then seek
            its highest value. By default they seek the lowest.
    """

    value: Any
    reducer: Reducer | str | None = "mean"
    higher_is_better: bool | None = None


def as_scores(channels: dict[str, Tensor]) -> dict[str, Tensor]:
    """Declare that these should rise, but leave them tensors, since subclasses of our layers compute with them."""
    for value in channels.values():
        vars(value)["higher_is_better"] = True
    return channels


def get_direction(value: object) -> bool | None:
    """The ``higher_is_better`` that a channel's value declares, if any."""
    return getattr(value, "higher_is_better", None)


_BY_NAME: dict[str, Callable[[], Reducer]] = {
    "mean": Mean,
    "sum": Sum,
    "min": Min,
    "max": Max,
    "ratio": Ratio,
    "last": Last,
    "collect": Collect,
}


def find_reducer(reducer: Reducer | str | None) -> Reducer:
    if isinstance(reducer, Reducer):
        return reducer
    if (reducer or "mean") not in _BY_NAME:
        raise InputError(f"There is no reducer {reducer!r}. {suggest(reducer, _BY_NAME)}")
    return _BY_NAME[reducer or "mean"]()


def _parts(value: Any) -> tuple[Tensor, ...]:
    return value if isinstance(value, tuple) else (value,)


def reduce_alone(channel: Reduced) -> Any:
    """The value of a channel whose one batch is all that there is."""
    reducer = find_reducer(channel.reducer)
    if type(reducer) is Mean:  # The value may then be a plain number, or None.
        return channel.value
    return reducer.finish(reducer.add(None, channel.value, 1), 1)
