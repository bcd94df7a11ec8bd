"""Divide the work on each batch among several processes, without changing what it computes."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from learnkit.algorithms.objective import Objective
from learnkit.algorithms.trial import take_checksum, try_gradient
from learnkit.datasets.base import Dataset, count_examples
from learnkit.engine import Engine, NoiseStream, current_processes
from learnkit.engine.whole_batch import having_share
from learnkit.errors import InputError
from learnkit.models import Model
from learnkit.monitoring import Monitor
from learnkit.storage.sparse import is_sparse
from learnkit.torch_private import foreach_div_

log = logging.getLogger(__name__)

# Fewer would leave a process no variance for a normalisation, and would gain nothing.
_FEWEST_ROWS_EACH = 2
_TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-3}


class Division:
    """Gives each process some rows of a batch, if the gradient of the ``objective`` is the weighted mean of theirs.

    It finds that out by trying. Any other cost, and any batch too small to divide, is computed whole by all.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective, self._processes = objective, current_processes()
        self.space, self._monitor = objective.flat_specs[0], Monitor.get_monitor(objective.model)
        self._turn = (-1, 0)
        self._divides = self._processes.size > 1
        if self._divides:
            self._processes.copy_from_leader(list(objective.parameters.values()))
            if obstacle := self._find_obstacle():
                self._divides = False
                if self._processes.is_leader:
                    log.warning("Every process computes the whole of each batch, because %s.", obstacle)

    def is_divided(self, batch: Sequence[Tensor]) -> bool:
        return self._divides and self.space.count_examples(batch) >= _FEWEST_ROWS_EACH * self._processes.size

    @contextlib.contextmanager
    def taking_share(self, batch: Sequence[Tensor], name: str) -> Iterator[Sequence[Tensor]]:
        """This process's rows, and noise of its own that leaves the common generators alike in all processes."""
        batches = self._monitor.get_batches_seen()
        self._turn = batches, self._turn[1] + 1 if self._turn[0] == batches else 0
        noise = NoiseStream(name, *self._turn, self._processes.rank, seed=self._monitor.seed)
        rows, share = self._take_rows(batch)
        with noise.active(), having_share(share):
            yield rows

    def _take_rows(self, batch: Sequence[Tensor]) -> tuple[Sequence[Tensor], float]:
        rank, size, examples = self._processes.rank, self._processes.size, self.space.count_examples(batch)
        start, stop = examples * rank // size, examples * (rank + 1) // size
        return self.space.take(batch, slice(start, stop)), (stop - start) / examples

    def _find_obstacle(self) -> str | None:
        objective, processes = self._objective, self._processes
        name, sample = type(objective.cost).__name__, self._draw_common_sample()
        examples = self.space.count_examples(sample)
        if objective.prereqs:
            return f"{name} has on_load_batch callbacks"
        if not self.is_divided(sample):
            return f"a batch of {examples} is too small for {processes.size} processes"
        # No larger than a share, since a whole batch may not fit in one process.
        batch = self.space.take(sample, slice(max(_FEWEST_ROWS_EACH * processes.size, examples // processes.size)))
        if (whole := try_gradient(objective, batch)) is None:
            return f"{name} fails on a part of one"
        if whole.has_updates:
            return f"{name} keeps state from batch to batch"
        rows, share = self._take_rows(batch)
        with having_share(share):
            part = try_gradient(objective, rows)
        states = processes.gather(part and part.state)
        if part is None or None in states:
            return f"{name} fails on a part of one"
        if len(set(states)) > 1:
            return f"the model or {name} keeps statistics of its rows, as PyTorch's batch normalisation does"
        processes.add_up([part.gradient.mul_(share)])
        tolerance = _TOLERANCES.get(whole.gradient.dtype, _TOLERANCES[torch.float32])
        differs = bool((part.gradient - whole.gradient).norm() > tolerance * whole.gradient.norm())
        if processes.find_highest(differs and not whole.has_noise):
            return f"{name} on this model is no mean over the examples (see learnkit.engine.batch_mean)"
        return None

    def _draw_common_sample(self) -> Sequence[Tensor]:
        """A batch from all over the dataset. Unless that has noise of its own, it must be the same in all processes."""
        draws = []
        for _ in range(2):
            with NoiseStream("trial").active():
                draws.append(self._objective.draw_scattered_sample())
        sample, is_repeatable = draws[0], take_checksum(draws[0]) == take_checksum(draws[1])
        leaders = self._processes.lead(lambda: [part.cpu() for part in sample])
        differs = not all(map(_is_nearly_equal, sample, leaders))
        if not self._processes.find_highest(not is_repeatable) and self._processes.find_highest(differs):
            raise InputError(
                "The processes read different examples. Give every machine the same data, seed the dataset, "
                "and do not let it rely on the order of a set or of a folder's files."
            )
        return sample


class Divided:
    """``function(weight, *rows)`` for the ``engine``, as a function of the whole batch.

    Summed over the processes, ``weight`` times the number of rows is the batch's number of examples.
    """

    def __init__(self, division: Division, engine: Engine, function: Callable[..., Any], name: str) -> None:
        self._division, self._size = division, current_processes().size
        self._on_whole = self._latest = engine.function(functools.partial(function, 1 / self._size), name)
        if self._size > 1:  # Apart, since a program that is right for a whole batch may be wrong for a share of one.
            self._on_share = engine.function(functools.partial(function, 1.0), f"a share of {name}")

    @property
    def ran_compiled(self) -> bool:
        return self._latest.ran_compiled

    def __call__(self, *batch: Tensor) -> Any:
        """This process's result."""
        if not self._division.is_divided(batch):
            self._latest = self._on_whole
            return self._on_whole(*batch)
        self._latest = self._on_share
        with self._division.taking_share(batch, self._on_share.name) as rows:
            return self._on_share(*rows)


class Averaged(Divided):
    """``function(*rows)``, which returns a mean over the examples or a tuple of such, on the whole batch."""

    def __init__(self, division: Division, engine: Engine, function: Callable[..., Any], name: str) -> None:
        space = division.space  # The step must not reach the division, whose state cannot be watched.

        def weigh(weight: float, *rows: Tensor) -> Any:
            means, examples = function(*rows), weight * (space.count_examples(rows) or 1)
            return means * examples if isinstance(means, Tensor) else tuple(mean * examples for mean in means)

        super().__init__(division, engine, weigh, name)

    def __call__(self, *batch: Tensor) -> Any:
        result = super().__call__(*batch)
        totals = [result] if isinstance(result, Tensor) else list(result)
        current_processes().add_up(totals)
        foreach_div_(totals, self._division.space.count_examples(batch) or 1)
        return result


def _is_nearly_equal(own: Tensor, other: Tensor) -> bool:
    """Machines of different kinds may round a preprocessing differently."""
    if own.shape != other.shape or not own.is_floating_point():
        return torch.equal(own.cpu(), other)
    return torch.allclose(own.cpu(), other, rtol=1e-3, atol=1e-3, equal_nan=True)


def agree_on_work(model: Model, dataset: Dataset | None) -> None:
    """Each machine reads its own config and data, which may have drifted apart. All start from the leader's weights."""
    if (processes := current_processes()).size > 1:
        sizes = [tuple(parameter.shape) for parameter in model.get_params()]
        work = processes.gather((sizes, None if dataset is None else count_examples(dataset)))
        for rank, (own_sizes, examples) in enumerate(work):
            if (own_sizes, examples) != work[0]:
                difference = f"{examples} examples, not {work[0][1]}" if own_sizes == work[0][0] else "another model"
                raise InputError(f"Process {rank} has {difference}. Give every machine the same config and data.")
        processes.copy_from_leader([*model.parameters(), *(each for each in model.buffers() if not is_sparse(each))])
