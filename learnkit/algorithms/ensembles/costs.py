"""The members' costs as one: for training, and for the monitor."""

import contextlib
import copy
import functools
import itertools
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from learnkit._support.nests import map_tensors
from learnkit._support.precision import place
from learnkit.algorithms.ensembles.copies import copy_for, pass_on_changes
from learnkit.algorithms.ensembles.stack import Stack, UnlikeError
from learnkit.algorithms.epoch import admit
from learnkit.algorithms.objective import Objective
from learnkit.costs import Cost
from learnkit.costs.base import Gradients, compute_gradients, has_own_gradients
from learnkit.costs.noting import note_channels, noting_channels
from learnkit.datasets import Dataset, Split
from learnkit.datasets.split import SHARE_SPECS
from learnkit.engine import NoiseStream
from learnkit.engine.modes import evaluating
from learnkit.engine.payoff import Payoff
from learnkit.engine.settings import find_device
from learnkit.engine.sharing import read
from learnkit.engine.steady_noise import SteadyNoise
from learnkit.errors import InputError
from learnkit.layers.trainable import constrain
from learnkit.models import Ensemble
from learnkit.models.ensemble import average_channels
from learnkit.rules import StepRule
from learnkit.spaces import Batch, CompositeSpace, DataSpecs
from learnkit.spaces.raw import RAW
from learnkit.storage.snapshot import Snapshot
from learnkit.storage.state import preserving, restore

_MOST_NUMBERS_PER_OPERATION = 200_000
"""Beyond this a member's step is arithmetic, and a batch of members only takes more memory."""
_FEWEST_ROWS_TO_JUDGE = 10
"""Fewer would pick an epoch by luck, and then score it well. So the members go by the mean over all their shares."""


class MemberCosts(Cost):
    """A copy of ``cost`` for each member of an ensemble. Its value is their mean, and its gradients are their own.

    With bagging, ``learners`` are trained in place of the members, which take their weights whenever those do better.
    """

    runs_users_code = True
    _ensemble: Ensemble
    _original: Cost
    _objectives: list[Objective]
    _models: list[Any]
    _shares: Sequence[Dataset] = ()
    _own_shares: Tensor | None = None
    """The number of the share that each member holds out, if those are among the training rows."""
    _stack: Stack | None = None
    _batched: Objective

    def __init__(self, cost: Cost, ensemble: Ensemble, dataset: Dataset | None, batch_size: int | None) -> None:
        self._ensemble, self._original = ensemble, cost
        self.learners: list[Any] = []
        if isinstance(dataset, Split) and dataset.is_bagging():
            self.learners = [copy.deepcopy(member) for member in ensemble.members]
            self._shares = dataset.list_shares()
            if dataset.is_shared_out():
                numbers = torch.arange(len(self.learners))[:, None] % len(self._shares) + 1
                self._own_shares = place(numbers, find_device(ensemble))
        self._models = self.learners or list(ensemble.members)
        self.costs = [copy_for(model, ensemble.first, cost) for model in self._models]
        self._objectives = [
            Objective(*pair, dataset, batch_size) for pair in zip(self.costs, self._models, strict=True)
        ]
        for member, learner in zip(ensemble.members, self.learners, strict=False):
            _copy_state(learner, member)  # The cost may have asked for spaces that it had not been given yet.
            with torch.no_grad():
                constrain(learner)
        ensemble.prepared_by = None if ensemble.recipe else ensemble.first.prepared_by
        self.rules: list[StepRule | None] = []
        self.stacked: dict[str, Any] = {}
        self.settings: dict[str, dict[str, float]] = {"cost": {}, "rule": {}, "members": {}}
        self.best = [float("inf")] * len(self._models)
        self.judged_at = -1
        self.pass_on_settings(of_members=True)

    def list_objectives(self) -> list[Objective]:
        return self._objectives

    def try_batching(self, dataset: Dataset | None, batch_size: int | None) -> None:
        """From now on compute all members at once, if a trial shows that to give what they give one by one."""
        first = self._objectives[0]
        has_state = first.cost.get_params() or first.description.fixed_vars or first.prereqs
        is_raw = RAW in first.flat_specs[1] and self._own_shares is not None
        if has_state or is_raw or has_own_gradients(first.cost) or len(self._models) == 1:
            return
        rows = first.count_examples(first.sample)
        shares = place(torch.arange(rows)[:, None] % (len(self._shares) + 1), find_device(self._ensemble))
        sample = (*first.sample, shares) if self._own_shares is not None else first.sample
        with contextlib.suppress(Exception), warnings.catch_warnings(action="error"):  # vmap warns where it would loop.
            with Payoff() as payoff:
                expected = self._try(sample)
            if payoff.numbers > _MOST_NUMBERS_PER_OPERATION * payoff.operations:
                return
            stack = self._stack = Stack(self._models)
            self._batched = first
            self.stacked = stack.parameters
            found = self._try(sample)
            for name, stacked in stack.parameters.items():
                alone = [expected.get(objective.parameters[name]) for objective in self._objectives]
                if stacked in found or any(each is not None for each in alone):
                    _require_close(found[stacked], torch.stack(alone))  # type: ignore[arg-type]
            self._batched = Objective(self._original, first.model, dataset, batch_size)
            return
        if self._stack is not None:
            self._stack.unlink()
        self._stack, self.stacked = None, {}

    def get_data_specs(self, model: Any) -> DataSpecs:
        space, sources = self._objectives[0].flat_specs
        if self._own_shares is None:
            return space, sources
        return CompositeSpace([*space.components, SHARE_SPECS[0]]), (*sources, SHARE_SPECS[1])

    def get_inner_costs(self) -> list[Cost]:
        return []

    def get_modules(self) -> list[nn.Module]:
        return [module for cost in self.costs for module in cost.get_modules()]

    def get_members(self) -> dict[str, nn.Module | Tensor]:
        return {
            f"{index}.{name}": it for index, cost in enumerate(self.costs) for name, it in cost.get_members().items()
        }

    def get_named_params(self) -> dict[str, nn.Parameter]:
        named = enumerate(objective.parameters for objective in self._objectives)
        return {f"{index}.{name}": each for index, own in named for name, each in own.items()} | self.stacked

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor | None:
        values = [objective.load_and_evaluate(*batch) for objective, batch, _ in self._deal(data)]
        return None if values[0] is None else torch.stack([value.reshape(()) for value in values]).mean()  # type: ignore[union-attr]

    def get_gradients(
        self, model: Any, data: Batch, **kwargs: Any
    ) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        if self._stack is not None:
            return self._differentiate_at_once(self._stack, data), {}
        updates: dict[Tensor, Tensor] = {}
        gradients, values, channels = Gradients(), [], []
        for objective, batch, counts in self._deal(data):
            objective.load(batch)
            with noting_channels() as noted:
                value, own, new = objective.gradients(*batch)
            gradients |= own if counts is None else {parameter: each * counts for parameter, each in own.items()}
            updates |= new
            values += [] if value is None else [value.detach().reshape(())]
            channels.append(noted)
        note_channels(average_channels(channels))
        gradients.value = torch.stack(values).mean() if values else None
        return gradients, updates

    def constrain(self) -> None:
        with torch.no_grad():
            for model in self._models:
                constrain(model)

    def has_constraints(self) -> bool:
        """Whether enforcing them computes anything, which in most models it does not."""
        with Payoff() as payoff, preserving(self._models[0]), torch.no_grad():
            before = payoff.operations
            constrain(self._models[0])
            return bool(payoff.operations > before)

    def refresh(self) -> None:
        """Take on what has been changed between epochs."""
        self.pass_on_settings(of_members=True)
        for member, learner in zip(self._ensemble.members, self.learners, strict=False):
            for own, other in zip(member.modules(), learner.modules(), strict=True):
                other.training = own.training
            for given, parameter in zip(member.parameters(), learner.parameters(), strict=True):
                parameter.requires_grad_(given.requires_grad)
        if self._stack is not None:
            try:
                self._stack.link()
            except UnlikeError as error:
                message = f"The members are trained as one, but have come to differ in {error}. Change them all alike."
                raise InputError(message, self._ensemble) from None

    def pass_on_settings(self, of_members: bool = False) -> None:
        pass_on_changes(self._original, self.costs, self.settings["cost"])
        if of_members and self.learners:
            pass_on_changes(list(self._ensemble.members), [self.learners], self.settings["members"])

    def keep_best(self, batch_size: int | None) -> None:
        """Let each member take its learner's weights, if those do better than any before on the rows it holds out."""
        seen = self._ensemble.monitor.get_batches_seen()
        self.pass_on_settings()
        if not self.learners or seen == self.judged_at:
            return
        self.judged_at = seen
        with evaluating(*self.learners, *self.get_modules()), NoiseStream("judging").once():
            pairs = zip(self._objectives, itertools.cycle(self._shares))
            values = [_evaluate(objective, share, batch_size) for objective, share in pairs]
        if min(map(len, self._shares)) < _FEWEST_ROWS_TO_JUDGE:
            values = [sum(values) / len(values)] * len(values)
        for index, value in enumerate(values):
            if math.isfinite(value) and value - self._ensemble.tolerance * abs(value) <= self.best[index]:
                self.best[index] = min(value, self.best[index])
                _copy_state(self.learners[index], self._ensemble.members[index])

    def get_own_channels(self) -> dict[str, Any]:
        return (
            {"held_out_objective_std": torch.tensor(self.best).nan_to_num(posinf=0).std()} if self.learners[1:] else {}
        )

    def _choose_rows(self, shares: Tensor) -> tuple[Tensor, Tensor]:
        """For each member, a batch's rows with others in place of those it holds out, and whether there are any."""
        assert self._own_shares is not None
        is_held = shares.T == self._own_shares
        count = (~is_held).sum(1, keepdim=True)
        places = torch.arange(len(shares), device=shares.device) % count.clamp(min=1)
        return is_held.int().argsort(dim=1, stable=True).gather(1, places), count[:, 0] > 0

    def _deal(self, data: Batch) -> list[tuple[Objective, Batch, Tensor | None]]:
        """Each member gets a batch of its own, since a cost may change it."""
        if self._own_shares is None:
            return [(objective, map_tensors(Tensor.clone, data), None) for objective in self._objectives]
        space = self._objectives[0].flat_specs[0]
        dealt = zip(self._objectives, *self._choose_rows(data[-1]), strict=True)
        return [(objective, space.take(data[:-1], rows), counts) for objective, rows, counts in dealt]

    def _differentiate_at_once(self, stack: Stack, data: Batch) -> Gradients:
        objective = self._batched

        def evaluate(*rows: Tensor) -> tuple[Any, Mapping[str, Tensor]]:
            with noting_channels() as noted:
                return objective.value(*(objective.flat_specs[0].take(data[:-1], *rows) if rows else data)), noted

        if self._own_shares is None:
            values, noted = stack.map(evaluate)
            total = values.sum()
        else:
            rows, counts = self._choose_rows(data[-1])
            values, noted = stack.map(evaluate, rows)
            total = (values.reshape(-1) * counts).sum()
        note_channels({name: each.mean() for name, each in noted.items()})
        gradients = compute_gradients(total, self.stacked.values(), keep_graph=False)
        for parameter in gradients.unused:
            del gradients[parameter]
        gradients.unused, gradients.value = frozenset(), values.detach().mean()
        return gradients

    def _try(self, sample: Batch) -> dict[Tensor, Tensor]:
        """The gradients with the noise held still. It leaves no trace, and fails if members would come to differ."""
        besides = [self._ensemble, self._ensemble.monitor]
        with contextlib.ExitStack() as trial:
            for part in (*self._models, *self.costs):
                trial.enter_context(preserving(part, [*besides, *(each for each in self._models if each is not part)]))
            with NoiseStream("trial").once(), SteadyNoise(), torch.enable_grad():
                gradients = self.get_gradients(self._ensemble, map_tensors(Tensor.clone, sample))[0]
            if self._stack is not None:
                self._stack.link()
        return gradients


class WatchedCosts(Cost):
    """What the monitor records of the ``costs``: their mean over the members that answer, and their deviation."""

    def __init__(self, costs: MemberCosts) -> None:
        self._objectives = costs.list_objectives()

    def get_data_specs(self, model: Any) -> DataSpecs:
        return self._objectives[0].flat_specs

    def get_modules(self) -> list[nn.Module]:
        return [module for objective in self._objectives for module in objective.cost.get_modules()]

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor | None:
        values = self._ask("expr", model, data)
        return None if values[0] is None else torch.stack([value.reshape(()) for value in values]).mean()

    def get_monitoring_channels(self, model: Any, data: Batch, **kwargs: Any) -> dict[str, Any]:
        channels = self._ask("get_monitoring_channels", model, data)
        return dict(channels[0]) if len(channels) == 1 else average_channels(channels)

    def _ask(self, method: str, ensemble: Ensemble, data: Batch) -> list[Any]:
        answers = []
        speakers = ensemble.list_speakers()
        for member, objective in zip(ensemble.members, self._objectives, strict=True):
            if member in speakers:
                objective.load(data)
                cost, fixed = objective.cost, objective.description.fixed_vars
                function = cost.expr if method == "expr" else cost.get_monitoring_channels
                ask = functools.partial(function, member, **fixed)
                answers.append(read(ask, objective.mapping.nest(data), cost.can_share()))
        return answers


def _evaluate(objective: Objective, dataset: Dataset, batch_size: int | None) -> float:
    total = 0.0
    space = objective.flat_specs[0]
    size = min(batch_size or len(dataset), len(dataset))
    for batch in dataset.iterator("sequential", size, data_specs=objective.flat_specs, return_tuple=True):
        with torch.set_grad_enabled(not objective.cost.can_share()):  # A user's may need gradients.
            value = objective.load_and_evaluate(*admit(batch, space, find_device(objective.model)))
        if value is None:
            raise InputError("With bagging, the cost needs a value, by which a member keeps its best.", objective.cost)
        total += float(value.detach()) * objective.count_examples(batch)
    return total / len(dataset)


def _copy_state(source: nn.Module, target: nn.Module) -> None:
    restore(target, Snapshot({}).of_object(source), type(target).__name__)


def _require_close(found: Tensor, expected: Tensor) -> None:
    if not torch.allclose(found, expected, rtol=0, atol=1e-3 * float(expected.abs().max()) + 1e-7):
        raise UnlikeError("their gradients")
