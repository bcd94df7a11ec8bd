"""One step of gradient descent, as one function for the engine."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from learnkit.algorithms.division import Divided, Division
from learnkit.algorithms.objective import Objective, apply_updates
from learnkit.engine import Engine, current_processes, current_settings
from learnkit.errors import InputError
from learnkit.precision import widen
from learnkit.rules import RateRule, StepRule
from learnkit.rules.base import Steps
from learnkit.rules.chain import Chain, add_numbered
from learnkit.torch_private import foreach_sub_

StepObserver = Callable[[Tensor | None, Steps, Steps, int], None]
"""Sees the cost's value if it has one, the gradients, the steps and the number of examples."""


class Update:
    """Cost, gradients, rules and constraints for one flat batch.

    With ``piece_size``, the gradients are gathered over pieces of the batch of at most that size. Several processes
    divide each piece, and add up their gradients once for the batch.
    ``owner`` holds the ``learning_rate`` and the ``learning_rule``.
    """

    def __init__(
        self,
        owner: Any,
        objective: Objective,
        parameters: Mapping[str, Tensor],
        engine: Engine,
        name: str,
        piece_size: int | None = None,
    ) -> None:
        rule: StepRule | None = owner.learning_rule
        self.objective, self.parameters, self.piece_size = objective, parameters, piece_size
        self.chain = Chain(rule, parameters, owner.learning_rate, objective.model, owner)
        self._owner, self._rule = owner, rule
        self.observers: list[StepObserver] = []
        self._rate: Tensor | None = owner.learning_rate
        self._own = set(parameters.values()) if len(parameters) < len(objective.parameters) else None
        self._take_gradients = objective.mixed_gradients if current_settings().mixed_precision else objective.gradients
        self._is_direct = piece_size is None and current_processes().size == 1
        if self._is_direct:
            self.function = engine.function(self._step, name)
        else:
            self._sums = {parameter: torch.zeros_like(parameter) for parameter in parameters.values()}
            self._names = {parameter: name for name, parameter in parameters.items()}
            self._moved: list[Tensor] = []
            self._total = widen(next(iter(self._sums)).new_zeros(()))
            self._gather = Divided(Division(objective), engine, self._add_piece, f"the gradients of {name}")
            self.function = engine.function(self._step_with_sums, name)

    def __call__(self, batch: Sequence[Tensor]) -> None:
        if self._is_direct:
            self.objective.load(batch)
            self.function(*batch)
            return
        space = self.objective.flat_specs[0]
        examples = space.count_examples(batch) or 1
        size = self.piece_size or examples
        moved: dict[str, tuple[()]] = {}
        for start in range(0, examples, size):
            piece = space.take(batch, slice(start, start + size))
            self.objective.load(piece)
            moved |= self._gather(*piece)
        votes = torch.tensor([float(name in moved) for name in self.parameters], device="cpu")
        current_processes().add_up([votes, self._total, *self._sums.values()])
        self._moved[:] = itertools.compress(self.parameters.values(), votes.tolist())
        self.function(self._total.new_empty(examples, 0))

    def repeat(self, batches: Sequence[Sequence[Tensor]]) -> int:
        """Take steps on the first of the ``batches``, if compiled code can do that alone. Says how many."""
        return self.function.repeat(batches) if self._is_direct and not self.objective.prereqs else 0

    @property
    def ran_compiled(self) -> bool:
        return self.function.ran_compiled and (self._is_direct or self._gather.ran_compiled)

    def refresh(self) -> None:
        """Take on what may change between epochs, and refuse what may not."""
        self.chain.refresh_scales(self.objective.model)
        if self._owner.cost is not self.objective.cost or self._owner.learning_rule is not self._rule:
            message = "The cost and the learning_rule cannot be replaced after setup. Change their hyperparameters."
            raise InputError(message, self._owner)

    def get_monitoring_channels(self) -> dict[str, Any]:
        """The learning rates in use, and the channels of the rules."""
        channels: dict[str, Any] = {}
        for rate in [self._rate, *(rule.get_own_rate() for rule in self.chain.rules if isinstance(rule, RateRule))]:
            if rate is not None:
                add_numbered(channels, "learning_rate", rate)
        return channels | self.chain.get_monitoring_channels()

    def _step(self, *batch: Tensor) -> None:
        with torch.set_grad_enabled(True):
            value, gradients, updates = self._take_gradients(*batch)
            torch.set_grad_enabled(False)
            self._descend(value, self._keep_own(gradients), self._count(batch) if self.observers else 1)
            if updates:
                apply_updates(updates)

    def _add_piece(self, weight: float, *piece: Tensor) -> dict[str, tuple[()]]:
        """The keys of the result name the parameters that have a gradient, since the rules must see no others."""
        with torch.enable_grad():
            value, gradients, updates = self._take_gradients(*piece)
        with torch.no_grad():
            examples, gradients = weight * self._count(piece), self._keep_own(gradients)
            for parameter, gradient in gradients.items():
                self._sums[parameter].add_(gradient, alpha=examples)
            self._total.add_(torch.nan if value is None else value.reshape(()) * examples)
            apply_updates(updates)
        return {self._names[parameter]: () for parameter in gradients}

    def _step_with_sums(self, rows: Tensor) -> None:
        """``rows`` is empty: its length alone tells how many examples were summed."""
        with torch.no_grad():
            gradients: Steps = {parameter: self._sums[parameter] / len(rows) for parameter in self._moved}
            self._descend(self._total / len(rows), gradients, len(rows))
            for total in (self._total, *self._sums.values()):
                total.zero_()

    def _keep_own(self, gradients: Steps) -> Steps:
        if self._own is None:
            return gradients
        return {parameter: gradient for parameter, gradient in gradients.items() if parameter in self._own}

    def _descend(self, value: Tensor | None, gradients: Steps, examples: int) -> None:
        if gradients:
            steps = self.chain.compute_steps(gradients)
            for observer in self.observers:
                observer(value, gradients, steps, examples)
            foreach_sub_(list(steps), list(steps.values()))
        self.objective.model.enforce_constraints()

    def _count(self, batch: Sequence[Tensor]) -> int:
        return self.objective.flat_specs[0].count_examples(batch) or 1
