"""Compute a monitor's channels: each group of them on the dataset that feeds it, or on no data."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from learnkit.errors import InputError, suggest
from learnkit.monitoring.accumulator import Accumulator, Evaluation, MonitoredDataset
from learnkit.monitoring.groups import ChannelGroup
from learnkit.monitoring.reducers import Reduced, reduce_alone
from learnkit.spaces import CompositeSpace, DataSpecsMapping

IsWanted = Callable[[int, Sequence[str]], bool]
"""Whether to compute a group now, given its period in records and the names of its channels."""


class ChannelEvaluator:
    """The datasets and the functions that give a monitor its values. They are no part of a saved monitor."""

    def __init__(self) -> None:
        self.accumulators: list[Accumulator] = []
        self.names: set[str] = set()
        self._dataless: list[ChannelGroup] = []

    def add(self, group: ChannelGroup, dataset: MonitoredDataset | str | None) -> None:
        if group.prereqs or group.mapping.n_unique_specs:
            self.find_accumulator(dataset).groups.append(group)
        else:
            if dataset is not None:  # It is recorded only when the rest of that dataset's channels are.
                group.every *= self.find_accumulator(dataset).every
            self._dataless.append(group)
        self.names.update(group.reducers)

    def drop(self, name: str) -> None:
        """Stop computing a channel that needs no data."""
        self._dataless = [group for group in self._dataless if name not in group.reducers]

    def find_accumulator(self, dataset: MonitoredDataset | str | None) -> Accumulator:
        """The accumulator of a dataset, or of the one with this name. If there is only one, it need not be named."""
        for accumulator in self.accumulators:
            if accumulator.dataset is dataset or (isinstance(dataset, str) and accumulator.name == dataset):
                return accumulator
        if dataset is None and len(self.accumulators) == 1:
            return self.accumulators[0]
        if not self.accumulators:
            raise InputError("A channel needs data, but there is no monitoring dataset.")
        problem = "Say which dataset the channel is for." if dataset is None else "That dataset is not monitored."
        names = [accumulator.name for accumulator in self.accumulators]
        raise InputError(f"{problem} {suggest(dataset if isinstance(dataset, str) else '', names)}")

    def compute(self, is_wanted: IsWanted, how: Evaluation) -> dict[str, Any]:
        """The value of each wanted channel."""
        values: dict[str, Any] = {}
        for each in self.accumulators:
            groups = [group for group in each.groups if is_wanted(each.every * group.every, list(group.reducers))]
            if groups:
                values |= each.run(groups, how)
        for group in self._dataless:
            if is_wanted(group.every, list(group.reducers)):
                with torch.set_grad_enabled(group.needs_grad):
                    computed = group.compute(group.mapping.nest(()))
                for name, value in computed.items():
                    values[group.prefix + name] = reduce_alone(value) if isinstance(value, Reduced) else value
        return values


def limit_batches(dataset: Any, mode: str, batch_size: int | None, most: int) -> int:
    """``most``, or fewer if one pass over a small ``dataset`` has no more."""
    if mode.startswith("random_"):
        return most
    try:  # A user's own iterator may have no default for data_specs.
        specs = DataSpecsMapping(dataset.get_data_specs()).flat_specs
    except (AttributeError, NotImplementedError):
        specs = CompositeSpace([]), ()
    whole = dataset.iterator(
        mode=mode, batch_size=batch_size, num_batches=None, rng=0, data_specs=specs, return_tuple=True
    )
    return min(most, getattr(whole, "num_batches", most))
