"""Tell whether a cost must see a monitoring dataset in larger batches to give its value on the whole.

The mean of a weighted cost's values on the batches is not its value on the dataset. learnkit's own costs and
``masked_mean`` allow for that. Any other cost is given the whole dataset at once, if that fits, and if the size of a
batch is no part of what the cost means, as it is for a sum or a contrastive loss. A term may switch on at any time, so
that is tried at each record.
"""

import contextlib
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from learnkit._support.classes import is_ours
from learnkit._support.memory import CountingBytes
from learnkit._support.nests import list_tensors
from learnkit.engine import NoiseStream
from learnkit.engine.steady_noise import SteadyNoise
from learnkit.spaces import Batch, Space

_MOST_BYTES = 512 << 20
"""Of all the tensors that one evaluation makes, which is well above the most that it holds at a time."""
_ROWS_TO_MEASURE = 8
ROWS_TO_TRY = 256
_LOSS_METHODS = ("expr", "loss", "cost", "cost_from_X")


def may_be_weighted(cost: Any, model: Any) -> bool:
    """Whether a user's code reduces over the examples for ``cost``, and nobody has declared that a plain mean."""
    if cost.declares_mean():
        return False
    owners = [cost] if cost.get_inner_costs() else [cost, *model.modules()]
    names = [*_LOSS_METHODS, str(getattr(cost, "method", ""))]
    methods = [getattr(type(owner), name, None) for owner in owners for name in names]
    is_foreign = any(callable(method) and not is_ours(method) for method in methods)
    return is_foreign or any(may_be_weighted(inner, model) for inner in cost.get_inner_costs())


class Joining:
    """Tries a cost, which ``evaluate`` computes on a batch in ``space``. ``preserving`` undoes a trial's traces."""

    def __init__(
        self, evaluate: Callable[[Batch], Any], space: Space, preserving: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._evaluate = evaluate
        self._space = space
        self._preserving = preserving
        self.largest = 0
        """The most examples that fit in a batch."""

    def measure(self, sample: Batch) -> None:
        """Set ``largest``, from the memory that a few rows of the ``sample`` take."""
        rows = torch.arange(min(self._space.count_examples(sample) or 0, _ROWS_TO_MEASURE))
        with contextlib.suppress(Exception):  # It has no value, or works on batches of one size only.
            one, two, four = (self._try(sample, rows.repeat(copies))[1] for copies in (1, 2, 4))
            fitting = _MOST_BYTES * len(rows) // max(two - one, 1)
            if four - two <= 2.02 * (two - one):  # Otherwise it compares every pair of examples.
                self.largest = 1 << (fitting.bit_length() - 1)  # Rounded, so that it does not depend on the sample.

    def is_size_free(self, sample: Batch) -> bool:
        """Whether the value stays the same when each example of the ``sample`` is there twice."""
        rows = torch.arange(self._space.count_examples(sample) or 0)
        try:
            once, twice = (self._try(sample, rows.repeat(copies))[0] for copies in (1, 2))
        except Exception:
            return False
        return math.isclose(once, twice, rel_tol=1e-5) or (math.isnan(once) and math.isnan(twice))

    def _try(self, sample: Batch, rows: Tensor) -> tuple[float, int]:
        """The value on some ``rows``, and the bytes that it takes."""
        batch = self._space.take(sample, rows)
        with NoiseStream("trial").once(), self._preserving(), torch.no_grad():
            with SteadyNoise(), CountingBytes() as counter:
                value = self._evaluate(batch)
        return float(value), counter.total + sum(each.nbytes for each in list_tensors(batch))
