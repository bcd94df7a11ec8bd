"""Groups of channels, and their values on a batch or a stack of batches."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from learnkit._support.nests import list_tensors, map_tensors
from learnkit._support.precision import place, widen
from learnkit.engine import Engine
from learnkit.engine.sharing import read, reader
from learnkit.engine.whole_batch import Tally
from learnkit.errors import InputError
from learnkit.monitoring.joining import Joining
from learnkit.monitoring.reducers import Mean, Reduced, Reducer, find_reducer, get_direction
from learnkit.monitoring.stacking import evaluate_stack, find_stack_size, holds_foreign_code
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, DataSpecsMapping
from learnkit.spaces.simple import ArraySpace

_FEWEST_TO_BEAT_COMPILING = 20
Outcome = tuple[int, list[tuple[Any, Any, int]]]
"""A number of examples, and what is to be reduced of them: a channel's key, its value, and the size of its batch."""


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


class JointPass:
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

    def run(self, batch: Batch) -> Outcome:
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

    def run_stack(self, batches: Sequence[Batch]) -> Outcome:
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
