"""Channels that come from the training batches themselves."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit._support.nests import map_tensors
from learnkit._support.precision import place
from learnkit.algorithms import TrainingAlgorithm
from learnkit.algorithms.objective import Objective, list_costs
from learnkit.algorithms.update import Step, Update
from learnkit.costs import Cost, FunctionCost
from learnkit.costs.noting import noting_channels
from learnkit.datasets import Dataset
from learnkit.engine import NoiseStream
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.extensions.base import TrainExtension
from learnkit.models import Model
from learnkit.monitoring.groups import ChannelGroup, as_tensors
from learnkit.rules.base import Steps
from learnkit.spaces import DataSpecsMapping
from learnkit.storage.state import preserving


class TrainingDataMonitoring(TrainExtension):
    """An extension that records the cost, its terms and its channels on the training batches, with norms of the steps.

    It needs no second pass over the data. ``running_objective`` is the mean cost of the examples since the last record,
    if the cost has a value, and ``running_term_0`` and so on are the terms of a sum. They come from the steps
    themselves. Any other channel of the cost is ``running_<name>`` too, and is computed on each batch just before its
    step, in evaluation mode. ``total_gradient_norm`` and ``total_step_norm`` are the L2 norms over all parameters,
    averaged over the steps. These channels have no record before the first step.

    Args:
        per_parameter: Also record each parameter's own norms, as ``h0.W_gradient_norm``, ``h0.W_step_norm`` and so on.
    """

    _further: list["_FurtherChannels"]

    @checked
    def __init__(self, per_parameter: bool = False) -> None:
        self.per_parameter = per_parameter
        self.totals: dict[str, _Totals] = {}
        self.further_totals: dict[str, Any] = {}

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        if algorithm is None or not algorithm.get_updates():
            raise InputError("TrainingDataMonitoring needs an algorithm that takes steps by rules, such as SGD.", self)
        self._further = []
        for prefix, update in algorithm.get_updates().items():
            further = _FurtherChannels(update.objective, algorithm, f"{prefix}running_", self.further_totals)
            totals = self.totals[prefix] = _Totals(update, prefix, further.noted)
            for name in further.noted:
                direction = further.group.higher_is_better.get(further.group.prefix + name)
                get_mean = functools.partial(totals.get_channel, name)
                model.monitor.add_channel(f"{prefix}running_{name}", get_mean, higher_is_better=direction)
            for name in further.names:
                direction = further.group.higher_is_better[name]
                model.monitor.add_channel(name, functools.partial(further.get, name), higher_is_better=direction)
            self._further += [further] if further.names else []
            names = ["total", *update.parameters] if self.per_parameter else ["total"]
            for column, name in enumerate(names):
                for row, kind in enumerate(("gradient", "step")):
                    get_norm = functools.partial(totals.get_norm, row, column)
                    model.monitor.add_channel(f"{prefix}{name}_{kind}_norm", get_norm)
        if self._further:  # A trigger, since a hook before each batch would slow small steps down even if it were idle.
            self.add_condition("before_batch")

    def do(self, which_callback: str, *args: Any) -> None:
        for further in self._further:
            further.add(args[0])

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        self.further_totals.clear()
        for totals in self.totals.values():
            totals.clear()


class RunningCost:
    """Records the mean cost of the steps of ``update`` since it was last cleared. The step itself adds to its sums."""

    def __init__(self, update: Update, prefix: str) -> None:
        model = update.objective.model
        zero = place(torch.zeros((), dtype=torch.float64), find_device(model))
        self.cost, self.examples = zero, zero.clone()
        update.observers.append(self.observe)
        model.monitor.continue_channel(f"{prefix}running_objective", self.get_objective)

    def observe(self, step: Step) -> None:
        if step.value is not None:
            self.cost.add_(step.value.reshape(()), alpha=step.examples)
            self.examples.add_(step.examples)

    def get_objective(self) -> Tensor | None:
        return self.cost / self.examples if self.examples else None

    def clear(self) -> None:
        self.cost.zero_()
        self.examples.zero_()


def show_training_cost(algorithm: TrainingAlgorithm, dataset: Any, extensions: Sequence[Any]) -> list[RunningCost]:
    """Record the cost of the steps, unless the training set is monitored or an extension does that already."""
    is_monitored = any(each is dataset or name == "train" for name, each in algorithm.get_monitoring_datasets().items())
    if is_monitored or any(isinstance(each, TrainingDataMonitoring) for each in extensions):
        return []
    updates = algorithm.get_updates().items()
    return [RunningCost(update, prefix) for prefix, update in updates if _has_value(update.objective.cost)]


def _has_value(cost: Cost) -> bool:
    kinds = [type(each) for each in list_costs(cost)]
    return not any(kind.expr is Cost.expr and kind.cost_per_example is Cost.cost_per_example for kind in kinds)


class _Totals(RunningCost):
    """Also sums the norms, and the channels that the cost has ``noted``."""

    _parameters: list[Tensor]

    def __init__(self, update: Update, prefix: str, noted: Sequence[str]) -> None:
        super().__init__(update, prefix)
        self._parameters = list(update.parameters.values())
        self.norms = self.cost.new_zeros(2, 1 + len(self._parameters))
        self.steps = self.cost.new_zeros(())
        self.noted = {name: self.cost.new_zeros(2) for name in noted}
        """The sum of each, and the number of its examples."""
        update.note(noted)

    def observe(self, step: Step) -> None:
        super().observe(step)
        norms = torch.stack([self._measure(step.gradients), self._measure(step.steps)])
        self.norms += torch.cat([torch.linalg.vector_norm(norms, dim=1, keepdim=True), norms], dim=1)
        self.steps += 1
        for name, total in self.noted.items():
            if name in step.noted:
                total[0].add_(step.noted[name], alpha=step.examples)
                total[1].add_(step.examples)

    def get_channel(self, name: str) -> Tensor | None:
        total, examples = self.noted[name]
        return total / examples if examples else None

    def get_norm(self, row: int, column: int) -> Tensor | None:
        return self.norms[row, column] / self.steps if self.steps else None

    def clear(self) -> None:
        super().clear()
        for total in (self.norms, self.steps, *self.noted.values()):
            total.zero_()

    def _measure(self, tensors: Steps) -> Tensor:
        zero = self.norms.new_zeros(())
        return torch.stack(
            [torch.linalg.vector_norm(tensors[each]) if each in tensors else zero for each in self._parameters]
        )


class _FurtherChannels:
    """Tells the channels that a step has ``noted`` from the other ``names``, and reduces those into ``totals``."""

    def __init__(self, objective: Objective, algorithm: TrainingAlgorithm, prefix: str, totals: dict[str, Any]) -> None:
        self._objective = objective
        self._totals = totals
        slots = DataSpecsMapping(algorithm.data_specs).specs_to_index
        self._slots = [slots[specs] for specs in objective.mapping.specs_to_index]
        self._besides = [objective.model, *objective.parameters.values(), algorithm.monitor]
        self.group = ChannelGroup(self._compute, objective.flat_specs, prefix=prefix)
        model, others = objective.model, self._besides[1:]
        with NoiseStream("trial").once(), preserving(model, others), preserving(objective.cost, self._besides):
            objective.load(objective.sample)
            with algorithm.monitor.evaluating():
                self.group.discover(objective.sample)
            noted: Mapping[str, Tensor] = {}
            if self.group.reducers or any(isinstance(each, FunctionCost) for each in list_costs(objective.cost)):
                with noting_channels() as noted, torch.enable_grad():
                    objective.gradients(*map_tensors(Tensor.clone, objective.sample))
        self.noted = list(noted)
        self.names = [name for name in self.group.reducers if name.removeprefix(prefix) not in noted]

    def add(self, batch: Sequence[Any]) -> None:
        objective = self._objective
        own = tuple(batch[slot] for slot in self._slots)
        examples = objective.count_examples(own)
        monitor = objective.model.monitor
        noise = NoiseStream("running channels", monitor.get_batches_seen(), seed=monitor.seed)
        with monitor.evaluating(), noise.once(), torch.set_grad_enabled(self.group.needs_grad):
            values = self._compute(own)
        for name in self.names:
            total, count = self._totals.get(name, (None, 0))
            value = as_tensors(values[name.removeprefix(self.group.prefix)], find_device(objective.model))
            self._totals[name] = self.group.reducers[name].add(total, value, examples), count + examples

    def get(self, name: str) -> Any:
        return self.group.reducers[name].finish(*self._totals[name]) if name in self._totals else None

    def _compute(self, batch: Sequence[Any]) -> dict[str, Any]:
        objective = self._objective
        data = objective.mapping.nest(map_tensors(Tensor.clone, tuple(batch)))
        return objective.cost.get_monitoring_channels(objective.model, data, **objective.description.fixed_vars)
