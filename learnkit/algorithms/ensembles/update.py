"""One step for all the members of an ensemble."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from learnkit.algorithms.ensembles.copies import copy_for, pass_on_changes
from learnkit.algorithms.ensembles.costs import MemberCosts
from learnkit.algorithms.objective import Objective
from learnkit.algorithms.update import Update
from learnkit.datasets import Dataset
from learnkit.engine import current_processes
from learnkit.errors import InputError
from learnkit.models import Ensemble
from learnkit.rules import StepRule
from learnkit.rules.base import Steps
from learnkit.rules.chain import Chain


class EnsembleUpdate(Update):
    """The update of ``algorithm``, which is an ``SGD``, for the members that have these ``costs``.

    Where the rule treats each weight by itself and the members can be computed at once, it steps their stacked
    parameters. Otherwise each member has a copy of the rule.
    """

    def __init__(self, algorithm: Any, costs: MemberCosts, dataset: Dataset | None, piece_size: int | None) -> None:
        ensemble, rule, size = algorithm.model, algorithm.learning_rule, algorithm.get_fetch_size()
        if any(ensemble.weight_decays) and algorithm.learning_rate is None:
            raise InputError(
                "weight_decays go by the algorithm's learning_rate. Give it one.", ensemble, "weight_decays"
            )
        self._costs = costs
        objectives = costs.list_objectives()
        stages = rule.get_stages(objectives[0].parameters) if rule else []
        is_whole = piece_size is None and current_processes().size == 1
        if is_whole and all(vars(type(each)).get("suits_stacks") for each, _ in stages):
            costs.try_batching(dataset, size)
        if costs.stacked:
            self._groups = [_Group(algorithm, rule, costs.stacked, objectives, range(len(objectives)))]
        else:
            costs.rules = [copy_for(objective.model, ensemble.first, rule) for objective in objectives]
            pairs = enumerate(zip(costs.rules, objectives, strict=True))
            self._groups = [_Group(algorithm, own, it.parameters, [it], [index]) for index, (own, it) in pairs]
            pass_on_changes(rule, costs.rules, costs.settings["rule"])
        trained = costs.stacked or costs.get_named_params()
        objective = _Whole(costs, ensemble, dataset, size)
        super().__init__(algorithm, objective, trained, algorithm.engine, "the training step", piece_size)
        self._cost = algorithm.cost
        self._constrains_after = bool(costs.stacked) and costs.has_constraints()
        """Whether the members have constraints, which act on views of the stacks and so stay out of the step."""

    def __call__(self, batch: Sequence[Tensor]) -> None:
        self._pass_on_settings()
        super().__call__(batch)
        if self._constrains_after:
            self._costs.constrain()

    def repeat(self, batches: Sequence[Sequence[Tensor]]) -> int:
        return 0 if self._constrains_after else super().repeat(batches)

    def refresh(self) -> None:
        self._costs.refresh()
        self._pass_on_settings()
        for group in self._groups:
            group.refresh()
        self._require_same_parts()

    def get_monitoring_channels(self) -> dict[str, Any]:
        self._pass_on_settings()
        return super().get_monitoring_channels() | self._costs.get_own_channels()

    def _make_chain(self) -> Chain:
        return self._groups[0].chain

    def _compute_steps(self, gradients: Steps) -> Steps:
        return {parameter: step for group in self._groups for parameter, step in group.compute_steps(gradients).items()}

    def _constrain(self) -> None:
        if not self._costs.stacked:
            self._costs.constrain()

    def _pass_on_settings(self) -> None:
        if not self._costs.stacked:
            self._costs.pass_on_settings()
            pass_on_changes(self._rule, self._costs.rules, self._costs.settings["rule"])


class _Whole(Objective):
    cost: MemberCosts

    def require_all_trained(self) -> None:
        for objective in self.cost.list_objectives():
            objective.require_all_trained()


class _Group:
    """A chain for the ``parameters`` of the members at some ``places``: of one, or stacked of several."""

    def __init__(
        self,
        algorithm: Any,
        rule: StepRule | None,
        parameters: Mapping[str, Tensor],
        objectives: Sequence[Objective],
        places: Sequence[int],
    ) -> None:
        self._ensemble: Ensemble = algorithm.model
        self._parameters, self._objectives, self._places = parameters, objectives, places
        self._own = set(parameters.values())
        self._rate = algorithm.learning_rate
        self._scales: dict[Tensor, Any] = {}
        self._decays: dict[Tensor, Any] = {}
        self._measure()
        self.chain = Chain(rule, parameters, self._rate, self, algorithm)

    def get_lr_scalers(self) -> dict[Tensor, Any]:
        """As a model's, for the chain."""
        return self._scales

    def __getattr__(self, name: str) -> Any:
        """A rule that asks the model anything else gets a member's answer."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._objectives[0].model, name)

    def refresh(self) -> None:
        self._measure()
        self.chain.refresh_scales(self)

    def compute_steps(self, gradients: Steps) -> Steps:
        steps = self.chain.compute_steps({each: gradient for each, gradient in gradients.items() if each in self._own})
        for parameter, decay in self._decays.items():
            if parameter in steps:
                steps[parameter] = steps[parameter].addcmul(parameter, self._rate.to(parameter.dtype) * decay)
        return steps

    def _measure(self) -> None:
        scalers = [objective.model.get_lr_scalers() for objective in self._objectives]
        decayed = set(self._objectives[0].model.get_decayed_weights())
        for name, parameter in self._parameters.items():
            members = list(zip(self._objectives, scalers, self._places, strict=True))
            scales = [own.get(it.parameters[name], 1.0) * self._ensemble.rate_scales[at] for it, own, at in members]
            decays = [scale * self._ensemble.weight_decays[at] for scale, at in zip(scales, self._places, strict=True)]
            if parameter in self._scales or any(scale != 1 for scale in scales):
                _put(self._scales, parameter, scales)
            if self._objectives[0].parameters[name] in decayed and (parameter in self._decays or any(decays)):
                _put(self._decays, parameter, decays)


def _put(factors: dict[Tensor, Any], parameter: Tensor, values: list[float]) -> None:
    """Those of a stack go in a tensor that stays the same, so that a compiled step does too."""
    if len(values) == 1:
        factors[parameter] = values[0]
    else:
        column = torch.tensor(values, dtype=parameter.dtype).view(-1, *[1] * (parameter.ndim - 1))
        factors.setdefault(parameter, column.to(parameter.device)).copy_(column)
