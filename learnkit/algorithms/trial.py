"""Evaluate a cost on the parts of a batch and leave no trace, to learn whether it is a mean over the examples."""

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from learnkit._support.nests import map_tensors
from learnkit._support.precision import widen
from learnkit.algorithms.objective import Objective
from learnkit.engine import NoiseStream
from learnkit.engine.noise import fingerprint_rng_state
from learnkit.engine.steady_noise import SteadyNoise
from learnkit.engine.whole_batch import NeedsWholeBatch, Tally
from learnkit.monitoring import Monitor
from learnkit.spaces.arrays import as_array
from learnkit.storage.snapshot import Part, Snapshot, walk
from learnkit.storage.sparse import list_parts
from learnkit.storage.state import preserving

_TOLERANCES = {torch.float64: (1e-11, 1e-10), torch.float32: (1e-5, 2e-3)}
"""Of the value and of the gradient."""


class Trial(NamedTuple):
    """Sums over the parts, each weighted by its number of examples."""

    value: Tensor
    gradient: Tensor
    """The gradients of all parameters, end to end, if it was asked for."""
    size: Tensor
    """Of the magnitudes of the values, by which their rounding goes."""
    states: tuple[int, int]
    """Checksums of the numbers in the model and the cost, after the first part and after the last."""
    has_noise: bool
    """Whether it drew any that could not be held steady, so that no other trial can be compared with it."""

    def agrees_with(self, other: "Trial") -> bool:
        of_value, of_gradient = _TOLERANCES.get(torch.get_default_dtype(), _TOLERANCES[torch.float32])
        has_same_value = (self.value - other.value).abs() <= of_value * self.size
        return bool(has_same_value and (self.gradient - other.gradient).norm() <= of_gradient * self.gradient.norm())


def try_parts(objective: Objective, parts: Sequence[Sequence[Tensor]], tally: Tally | None, gradient: bool) -> Trial:
    """Raises ``NeedsWholeBatch`` if the cost is seen to need that."""
    model = objective.model
    cost = objective.cost
    parameters = list(objective.parameters.values())
    others = [Monitor.get_monitor(model), *parameters]
    zero = widen(parameters[0].new_zeros(()))
    total = zero.clone()
    size = zero.clone()
    states = []
    gradients = parameters[0].new_zeros(sum(each.numel() for each in parameters) if gradient else 0)
    with NoiseStream("trial").once(), preserving(model, others), preserving(cost, [model, *others]):
        before = fingerprint_rng_state()
        for index, part in enumerate(parts):
            with tally.counting() if tally else contextlib.nullcontext():
                value, found = _evaluate(objective, map_tensors(Tensor.clone, list(part)), gradient)
            examples = objective.count_examples(part)
            if value is not None:
                total += widen(value.detach().reshape(())) * examples
                size += widen(value.detach().reshape(())).abs() * examples
            if gradient:
                flat = [found.get(each, torch.zeros_like(each)).detach().flatten() for each in parameters]
                gradients.add_(torch.cat(flat), alpha=examples)
            if index in (0, len(parts) - 1):
                snapshot = Snapshot({str(index): other for index, other in enumerate([model, *others])})
                states.append(take_checksum(list(_list_state([snapshot.of_object(model), snapshot.of_object(cost)]))))
        return Trial(total, gradients, size, (states[0], states[-1]), fingerprint_rng_state() != before)


def take_checksum(values: Sequence[Any]) -> int:
    """Of the tensors, arrays and floats among ``values``."""
    values = [part for each in values for part in list_parts(each)]
    values = [each.float() if isinstance(each, Tensor) and each.dtype is torch.bfloat16 else each for each in values]
    arrays = [as_array(each) for each in values if isinstance(each, Tensor | np.ndarray | float)]
    return zlib.crc32(b"".join(array.tobytes() for array in arrays if array.dtype != object))


def _evaluate(objective: Objective, batch: Sequence[Tensor], gradient: bool) -> tuple[Tensor | None, dict[Any, Tensor]]:
    try:
        with torch.enable_grad(), SteadyNoise():
            value, gradients, updates = objective.gradients(*batch) if gradient else (objective.value(*batch), {}, {})
    except (RuntimeError, ValueError, IndexError, AssertionError):  # If the size is not the cause, training will say.
        raise NeedsWholeBatch("fails on a part of one") from None
    if updates:
        raise NeedsWholeBatch("keeps state from batch to batch")
    return value, gradients


def _list_state(snapshots: Sequence[Any]) -> Iterator[Any]:
    """The leaves, with the whole numbers that attributes hold, such as counters, as floats."""
    for snapshot in snapshots:
        if isinstance(snapshot, Part | dict):
            yield from _list_state(list((snapshot.state if isinstance(snapshot, Part) else snapshot).values()))
        else:
            yield from [float(snapshot % 2**53)] if isinstance(snapshot, int) else walk(snapshot)
