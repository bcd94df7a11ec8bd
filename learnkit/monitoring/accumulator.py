"""Compute all the channels of one dataset in one pass over it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor

from learnkit._support.classes import is_ours
from learnkit._support.nests import list_tensors, map_tensors
from learnkit._support.precision import place, widen
from learnkit.engine import Engine, Seed, current_processes
from learnkit.engine.devices import send
from learnkit.engine.rng_state import capture_rng_state, replaying_rng_state
from learnkit.engine.sharing import read, reader
from learnkit.engine.whole_batch import Tally
from learnkit.errors import InputError, RunError
from learnkit.monitoring.joining import ROWS_TO_TRY, Joining
from learnkit.monitoring.reducers import Max, Mean, Min, Reduced, Reducer, find_reducer, get_direction
from learnkit.monitoring.stacking import evaluate_stack, find_stack_size, holds_foreign_code, stack_up
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, DataSpecsMapping
from learnkit.spaces.arrays import map_batch, to_device
from learnkit.spaces.simple import ArraySpace, conform

_MEAN = Mean()
_FEWEST_TO_BEAT_COMPILING = 20
_Outcome = tuple[int, list[tuple[Any, Any, int]]]
"""A number of examples, and what is to be reduced of them: a channel's key, its value, and the size of its batch."""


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
class ChannelGroup:
    """Channels that one function of a nested batch computes together."""

    compute: Callable[[Batch], Mapping[str, Any]]
    data_specs: DataSpecs
    prereqs: Sequence[Callable[..., object]] = ()
    prefix: str = ""
    every: int = 1
    needs_grad: bool = False
    shares: bool = False
    """Whether it may have the same forward pass as other groups."""
    joining: Joining | None = None
    """Tells whether it should get the dataset in larger batches than the usual ones."""
    reducers: dict[str, Reducer] = dataclasses.field(default_factory=dict)
    higher_is_better: dict[str, bool | None] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def mapping(self) -> DataSpecsMapping:
        return DataSpecsMapping(self.data_specs)

    @functools.cached_property
    def may_stack(self) -> bool:
        """Whether nobody could tell if it were called once for many batches."""
        return self.shares and not (self.prereqs or self.needs_grad or holds_foreign_code(self.compute))

    def discover(self, sample: Batch) -> None:
        """Learn the names of the channels, what they declare, and whether they take gradients, from one call."""
        try:
            with torch.no_grad():
                values = self.compute(sample)
        except RuntimeError:  # If the want of gradients was not the cause, it fails again.
            self.needs_grad = True
            with torch.enable_grad():
                values = self.compute(sample)
        require_channels(values, getattr(self.compute, "__self__", self.compute))
        self.reducers = {
            self.prefix + name: find_reducer(value.reducer if isinstance(value, Reduced) else None)
            for name, value in values.items()
            if value is not None
        }
        self.higher_is_better = {self.prefix + name: get_direction(value) for name, value in values.items()}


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
    _passes: dict[tuple[ChannelGroup, ...], "_Pass"] = dataclasses.field(default_factory=dict)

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

    def _run_once(self, current: "_Pass", how: Evaluation) -> dict[str, Any]:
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

    def _evaluate(self, current: "_Pass", how: Evaluation) -> Iterable[_Outcome]:
        processes = current_processes()
        batches = self._visit(current.mapping, how.device) if self.visits else self._iterate(current.mapping)
        goes_singly = how.limit is None and (not how.may_stack or current.stack_size == 1)
        if processes.size > 1 and goes_singly and "select" in vars(type(batches)):
            whole: Any = batches
            if (own := whole.select(range(processes.rank, len(whole), processes.size))) is not None:
                return processes.deal_out(current.run, _deliver(own, current.mapping, how.device), are_own=True)
        batches = itertools.islice(
            batches if self.visits else _deliver(batches, current.mapping, how.device), how.limit
        )
        if how.may_stack and current.stack_size != 1 and not self._is_lookup():  # It may fill one buffer again.
            batches = (map_tensors(Tensor.clone, batch) for batch in batches)
        if how.may_stack and current.stack_size is None and how.limit is None:
            first = list(itertools.islice(batches, 2))
            current.try_stacking(first, how.engine)
            batches = itertools.chain(first, batches)
        if how.may_stack and (current.stack_size or 1) > 1:
            return processes.deal_out(current.run_stack, stack_up(batches, current.stack_size or 1))
        return processes.deal_out(current.run, batches)

    def _find_pass(self, groups: tuple[ChannelGroup, ...], engine: Engine) -> "_Pass":
        if groups not in self._passes:
            name = f"the monitoring of {self.name or 'the dataset'}"
            if left_out := [str(index) for index, group in enumerate(self.groups) if group not in groups]:
                name += f" (less group {', '.join(left_out)})"
            self._passes[groups] = _Pass(groups, engine, name)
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


class _Pass:
    """Some groups as one function of one flat batch."""

    def __init__(self, groups: Sequence[ChannelGroup], engine: Engine, name: str) -> None:
        spaces, sources = zip(*(group.data_specs for group in groups), strict=True)
        self.groups = groups
        self.mapping = DataSpecsMapping((CompositeSpace(spaces), sources))
        self.reducers = {name: reducer for group in groups for name, reducer in group.reducers.items()}
        self.prereqs: dict[Callable[..., object], list[int]] = {}
        for group in groups:
            slots = [self.mapping.specs_to_index[specs] for specs in group.mapping.specs_to_index]
            for prereq in group.prereqs:
                self.prereqs.setdefault(prereq, slots)
        self.tally = Tally()
        self.stack_size: int | None = None
        """How many batches can be evaluated in one call, once that has been tried."""
        self._engine = engine
        self._name = name
        self._on_stack = engine.replayed(self._evaluate_stack, name)
        self._on_leftover = engine.replayed(self._evaluate, name)

    @functools.cached_property
    def evaluate(self) -> Callable[..., dict[Any, Any]]:
        """The function for single batches, which the engine may compile."""
        return self._engine.function(self._evaluate, self._name)

    def run(self, batch: Batch) -> _Outcome:
        """Evaluate one flat batch."""
        for prereq, slots in self.prereqs.items():
            prereq(*[batch[slot] for slot in slots])
        size = self.mapping.flat_specs[0].count_examples(batch) or 1
        return size, [(key, value, size) for key, value in self.evaluate(*batch).items()]

    def try_stacking(self, batches: Sequence[Batch], engine: Engine) -> None:
        """Set ``stack_size``, given the first two batches. Stacks need a first axis of examples and no other shapes."""
        spaces = self.mapping.flat_specs[0].components
        is_regular = all(isinstance(space, ArraySpace) and space.get_batch_axis() == 0 for space in spaces)
        self.stack_size = 1
        if is_regular and len(batches) == 2 and batches[0][0].shape == batches[1][0].shape:
            size = find_stack_size(self._evaluate, batches, lambda: not self.tally.means)
            self.stack_size = 1 if engine.mode == "compiled" and size < _FEWEST_TO_BEAT_COMPILING else size
            self.tally.forget()

    def run_stack(self, batches: Sequence[Batch]) -> _Outcome:
        """Evaluate flat batches of one size. This is quick enough that nothing is compiled for it."""
        size = len(batches[0][0])
        stacked = evaluate_stack(self._on_stack, batches) if len(batches) > 1 else None
        if stacked is None:
            entries = [(key, value, size) for batch in batches for key, value in self._on_leftover(*batch).items()]
            return size * len(batches), entries
        entries = []
        for key, values in stacked.items():
            if isinstance(key, tuple):  # The plain means.
                entries.append((key, values.sum(0), size))
            else:
                entries += [(key, map_tensors(itemgetter(index), values), size) for index in range(len(batches))]
        return size * len(batches), entries

    def _evaluate_stack(self, *stack: Tensor) -> Any:
        return torch.vmap(self._evaluate)(*stack)

    def _evaluate(self, *batch: Tensor) -> dict[Any, Any]:
        """Each channel's value by name; those that are plain means, in one vector under all their names."""
        values = {}
        with reader(), self.tally.counting():
            for group, data in zip(self.groups, self.mapping.nest(batch), strict=True):
                with torch.set_grad_enabled(group.needs_grad):
                    found = read(group.compute, data, group.shares)
                values.update({group.prefix + name: value for name, value in found.items()})
        results: dict[Any, Any] = {}
        means: dict[str, Tensor] = {}
        device = next((tensor.device for tensor in list_tensors(batch)), None)
        with torch.no_grad():
            for name, reducer in self.reducers.items():
                if values.get(name) is None:
                    raise InputError(f"The channel {name!r} has a value on some batches but not on others.")
                value = as_tensors(values[name], device)
                is_plain_mean = type(reducer) is Mean and isinstance(value, Tensor) and value.ndim == 0
                (means if is_plain_mean else results)[name] = value
            if means:
                results[tuple(means)] = widen(torch.stack(list(means.values())))
        return results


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


def require_channels(values: object, owner: object) -> None:
    if not isinstance(values, Mapping):
        raise InputError(f"The channels of {type(owner).__name__} must be a dict, not {type(values).__name__}.", owner)


def as_tensors(value: Any, device: torch.device | None) -> Any:
    value = value.value if isinstance(value, Reduced) else value
    if isinstance(value, tuple):
        return tuple(as_tensors(part, device) for part in value)
    if isinstance(value, int | float):  # Filled in, since a GPU would wait for a copy.
        return widen(torch.empty((), device=device)).fill_(value)
    if not isinstance(value, Tensor):
        return place(torch.tensor(value, dtype=torch.float64), device)
    value = value.detach() if value.requires_grad else value
    return value if value.device == device else place(value, device)
