"""Compute all the channels of one dataset in one pass over it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor

from learnkit._support.classes import is_ours
from learnkit._support.nests import map_tensors
from learnkit.engine import Engine, Seed, current_processes
from learnkit.engine.devices import send
from learnkit.engine.rng_state import capture_rng_state, replaying_rng_state
from learnkit.errors import InputError, RunError
from learnkit.monitoring.groups import ChannelGroup, JointPass, Outcome
from learnkit.monitoring.joining import ROWS_TO_TRY
from learnkit.monitoring.reducers import Max, Mean, Min
from learnkit.monitoring.stacking import stack_up
from learnkit.spaces import Batch, DataSpecs, DataSpecsMapping
from learnkit.spaces.arrays import map_batch, to_device
from learnkit.spaces.simple import conform

_MEAN = Mean()


class Evaluation(NamedTuple):
    """How to compute one record."""

    engine: Engine
    device: torch.device | None
    limit: int | None
    """The most batches to take from each dataset."""
    may_stack: bool
    """Whether the model may be called once for many batches."""


class MonitoredDataset(Protocol):
    """What the monitor needs of a dataset."""

    def iterator(
        self, *, mode: Any, batch_size: Any, num_batches: Any, rng: Any, data_specs: Any, return_tuple: Any
    ) -> Any: ...


@dataclasses.dataclass(eq=False)
class Accumulator:
    """One dataset, how to iterate it, and the groups of channels that it feeds."""

    dataset: MonitoredDataset
    name: str
    mode: str
    batch_size: int | None
    num_batches: int | None
    seed: Seed | None
    every: int
    groups: list[ChannelGroup] = dataclasses.field(default_factory=list)
    visits: Sequence[tuple[MonitoredDataset, Callable[[], AbstractContextManager[None]]]] | None = None
    """The parts to take in place of the dataset, each within a block of its own, as for a bagged ensemble."""
    _passes: dict[tuple[ChannelGroup, ...], JointPass] = dataclasses.field(default_factory=dict)

    def take_sample(self, data_specs: DataSpecs, device: torch.device | None) -> Batch:
        mapping = DataSpecsMapping(data_specs)
        first = next(iter(self._iterate(mapping)))
        return mapping.nest(to_device(conform(first, mapping.flat_specs[0]), device))

    def run(self, groups: Sequence[ChannelGroup], how: Evaluation) -> dict[str, Any]:
        """The value of each channel in ``groups``."""
        if self.visits:  # No program would last from one part to the next.
            return self._run(groups, how._replace(engine=Engine("eager"), may_stack=False))
        # Groups that can be stacked get a pass of their own only if nobody could tell that the data is read twice.
        may_stack = how.may_stack and (self._is_lookup() or all(group.may_stack for group in groups))
        values: dict[str, Any] = {}
        passes: dict[bool, list[ChannelGroup]] = {}
        for group in groups:
            if joined := self._join_batches(group, how):
                try:
                    values |= joined._run([group], how._replace(may_stack=False))
                    continue
                except (RuntimeError, IndexError) as error:  # It may have its own limit on the size of a batch.
                    if isinstance(error, RunError):
                        raise
            passes.setdefault(may_stack and group.may_stack, []).append(group)
        for is_stacked, alike in passes.items():
            values |= self._run(alike, how._replace(may_stack=is_stacked))
        return values

    def _is_lookup(self) -> bool:
        return is_ours(self.dataset) and bool(cast(Any, self.dataset).is_lookup())

    def _join_batches(self, group: ChannelGroup, how: Evaluation) -> "Accumulator | None":
        """One that visits the same examples in larger batches, if the ``group`` should get such."""
        rows = _count_rows(self.dataset) if group.joining else None
        if not (group.joining and rows and self.mode in ("sequential", "shuffled_sequential")):
            return None
        size, batches = min(rows, group.joining.largest), None
        if self.batch_size and self.num_batches and self.batch_size * self.num_batches < rows:
            divisors = [each for each in range(1, self.num_batches + 1) if self.num_batches % each == 0]
            joined = max((each for each in divisors if each * self.batch_size <= size), default=1)
            size, batches = joined * self.batch_size, self.num_batches // joined
        if size <= (self.batch_size or 0):
            return None
        tried = min(rows, ROWS_TO_TRY, max(group.joining.largest // 2, 1))
        scattered = dataclasses.replace(self, mode="shuffled_sequential", seed=0, batch_size=tried, num_batches=None)
        with replaying_rng_state(self.dataset, capture_rng_state(self.dataset)):
            sample = scattered.take_sample(group.data_specs, how.device)
        is_size_free = group.joining.is_size_free(sample)
        return dataclasses.replace(self, batch_size=size, num_batches=batches) if is_size_free else None

    def _run(self, groups: Sequence[ChannelGroup], how: Evaluation) -> dict[str, Any]:
        current = self._find_pass(tuple(groups), how.engine)
        if how.may_stack and (current.stack_size or 1) > 1:
            return self._run_once(current, how)
        rng_state = capture_rng_state(self.dataset)
        results = self._run_once(current, how)
        if current.tally.settle():  # A masked mean divided by another count than that of the whole dataset.
            with replaying_rng_state(self.dataset, rng_state):
                results = self._run_once(current, how)
            current.tally.settle()
        return results

    def _run_once(self, current: JointPass, how: Evaluation) -> dict[str, Any]:
        current.tally.clear()
        totals: dict[Any, Any] = {}
        examples = 0
        for count, entries in self._evaluate(current, how):
            examples += count
            for key, value, size in entries:
                reducer = current.reducers.get(key, _MEAN)
                total = totals.get(key)
                if isinstance(reducer, Mean | Min | Max) and total is not None and total.shape != value.shape:
                    raise InputError(
                        f"The channel {key!r} has shape {tuple(total.shape)} on one batch and {tuple(value.shape)} on "
                        "another. Take its mean over the examples, or give it the reducer 'collect'."
                    )
                totals[key] = reducer.add(total, value, size)
        results: dict[str, Any] = {}
        for key, total in totals.items():
            value = current.reducers.get(key, _MEAN).finish(total, examples)
            results.update(zip(key, value.tolist(), strict=True) if isinstance(key, tuple) else {key: value})
        return results

    def _evaluate(self, current: JointPass, how: Evaluation) -> Iterable[Outcome]:
        processes = current_processes()
        if self.visits:
            visited = self._visit(current.mapping, how.device)
            return processes.deal_out(current.run, itertools.islice(visited, how.limit))
        batches = self._iterate(current.mapping)
        goes_singly = how.limit is None and (not how.may_stack or current.stack_size == 1)
        if processes.size > 1 and goes_singly and "select" in vars(type(batches)):
            whole: Any = batches
            if (own := whole.select(range(processes.rank, len(whole), processes.size))) is not None:
                return processes.deal_out(current.run, _deliver(own, current.mapping, how.device), are_own=True)
        batches = itertools.islice(_deliver(batches, current.mapping, how.device), how.limit)
        if how.may_stack and current.stack_size != 1 and not self._is_lookup():  # It may fill one buffer again.
            batches = (map_tensors(Tensor.clone, batch) for batch in batches)
        if how.may_stack and current.stack_size is None and how.limit is None:
            first = list(itertools.islice(batches, 2))
            current.try_stacking(first, how.engine)
            batches = itertools.chain(first, batches)
        if how.may_stack and (current.stack_size or 1) > 1:
            return processes.deal_out(current.run_stack, stack_up(batches, current.stack_size or 1))
        return processes.deal_out(current.run, batches)

    def _find_pass(self, groups: tuple[ChannelGroup, ...], engine: Engine) -> JointPass:
        if groups not in self._passes:
            name = f"the monitoring of {self.name or 'the dataset'}"
            if left_out := [str(index) for index, group in enumerate(self.groups) if group not in groups]:
                name += f" (less group {', '.join(left_out)})"
            self._passes[groups] = JointPass(groups, engine, name)
        return self._passes[groups]

    def _visit(self, mapping: DataSpecsMapping, device: torch.device | None) -> Iterator[Batch]:
        for part, block in self.visits or ():
            size = min(filter(None, [self.batch_size, _count_rows(part)]))
            own = dataclasses.replace(self, dataset=part, visits=None, batch_size=size, num_batches=None)
            with block():
                yield from itertools.islice(_deliver(own._iterate(mapping), mapping, device), self.num_batches)

    def _iterate(self, mapping: DataSpecsMapping) -> Iterable[Batch]:
        batches: Iterable[Batch] = self.dataset.iterator(
            mode=self.mode,
            batch_size=self.batch_size,
            num_batches=self.num_batches,
            rng=self.seed,
            data_specs=mapping.flat_specs,
            return_tuple=True,
        )
        return batches


def _deliver(batches: Iterable[Batch], mapping: DataSpecsMapping, device: torch.device | None) -> Iterable[Batch]:
    if "deliver_to" not in vars(type(batches)):  # It is not our own iterator.
        move = functools.partial(send, device=device)
        return (map_batch(move, conform(batch, mapping.flat_specs[0])) for batch in batches)
    cast(Any, batches).deliver_to(device)
    return batches


def _count_rows(dataset: Any) -> int | None:
    try:
        return int(dataset.get_num_examples())
    except (AttributeError, NotImplementedError):  # It is a stream.
        return None
