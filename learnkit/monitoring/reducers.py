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
    """Folds the values of a channel, batch by batch. It holds no state, so one can serve many channels."""

    def add(self, total: Any, value: Any, batch_size: int) -> Any:
        """The total with one more batch's ``value`` in it. At the first batch ``total`` is ``None``."""
        raise NotImplementedError

    def finish(self, total: Any, examples: int) -> Any:
        """The number or array to record."""
        return total


class Mean(Reducer):
    """The mean of the batches' values, weighted by their numbers of examples. This is the default."""

    def add(self, total: Tensor | None, value: Tensor, batch_size: int) -> Tensor:
        return widen(value) * batch_size if total is None else total.add_(widen(value), alpha=batch_size)

    def finish(self, total: Tensor, examples: int) -> Tensor:
        return total / examples


class Sum(Reducer):
    """The sum. With ``finalize``, that function of the sum; a tuple of values is summed part by part."""

    @checked
    def __init__(self, finalize: Callable[..., Any] | None = None) -> None:
        self.finalize = finalize

    def add(self, total: list[Tensor] | None, value: Any, batch_size: int) -> list[Tensor]:
        parts = [widen(part) for part in _parts(value)]
        return [part.clone() for part in parts] if total is None else list(map(torch.add, total, parts))

    def finish(self, total: list[Tensor], examples: int) -> Any:
        return self.finalize(*total) if self.finalize else torch.stack(total).squeeze(0)


class Ratio(Sum):
    """The value is a pair (numerator, denominator); the record is the ratio of their sums."""

    def __init__(self) -> None:
        super().__init__(torch.div)

    def add(self, total: list[Tensor] | None, value: Any, batch_size: int) -> list[Tensor]:
        if len(_parts(value)) != 2:
            raise InputError("The value of a channel that reduces by ratio is a pair (numerator, denominator).")
        return super().add(total, value, batch_size)


class Min(Reducer):
    """The smallest value, element by element."""

    def add(self, total: Tensor | None, value: Tensor, batch_size: int) -> Tensor:
        return value.clone() if total is None else torch.minimum(total, value)


class Max(Reducer):
    """The largest value, element by element."""

    def add(self, total: Tensor | None, value: Tensor, batch_size: int) -> Tensor:
        return value.clone() if total is None else torch.maximum(total, value)


class Last(Reducer):
    """The value on the last batch."""

    def add(self, total: Tensor | None, value: Tensor, batch_size: int) -> Tensor:
        return value


class Collect(Reducer):
    """Keeps the values of all examples, and records ``finalize`` of them, or else the array itself.

    The value is a tensor with a row for each example, or a tuple of such. ``finalize`` gets each
    joined over the dataset, on the CPU.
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
    """A channel's ``value`` on one batch, with its ``reducer`` or that reducer's name, and which way is better.

    A cost, a layer or a model puts this among its channels in place of a bare tensor. A score declares
    ``higher_is_better=True``, and early stopping, sweeps and all else that judges by it then seek its highest value.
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
