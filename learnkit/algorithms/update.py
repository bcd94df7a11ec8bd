"""One step of gradient descent, as one function for the engine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from learnkit._support.torch_private import foreach_sub_
from learnkit.algorithms.data_parallel import BatchSplitter
from learnkit.algorithms.divided import VALUE, DividedGradients, Means, name_channel
from learnkit.algorithms.objective import Objective, apply_updates, copy_updates
from learnkit.costs.noting import noting_channels
from learnkit.engine import Engine, current_processes
from learnkit.errors import InputError
from learnkit.layers.trainable import constrain
from learnkit.rules import RateRule, StepRule
from learnkit.rules.base import Steps
from learnkit.rules.chain import Chain, add_numbered


class Step(NamedTuple):
    """What an observer sees of one. ``noted`` has the channels that the cost computed on its way to the ``value``."""

    value: Tensor | None
    noted: Mapping[str, Tensor]
    gradients: Steps
    steps: Steps
    examples: int


class Update:
    """Cost, gradients, rules and constraints for one flat batch.

    With ``piece_size``, the gradients are gathered over pieces of the batch of at most that size. Several processes
    divide the batch, and add up their gradients once for it.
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
        self.objective = objective
        self.parameters = parameters
        self._owner = owner
        self._cost = objective.cost
        self._rule: StepRule | None = owner.learning_rule
        self.chain = self._make_chain()
        self.observers: list[Callable[[Step], None]] = []
        self._noted: list[str] = []
        self._rate: Tensor | None = owner.learning_rate
        self._own = set(parameters.values()) if len(parameters) < len(objective.parameters) else None
        self._divided: DividedGradients | None = None
        if piece_size is not None or current_processes().size > 1:
            splitter = BatchSplitter(objective, engine, f"the gradients of {name}", piece_size)
            if splitter.is_possible or current_processes().size > 1:
                self._divided = DividedGradients(splitter, parameters, self._noted, engine, name)
        self.function = engine.function(self._step_with_means if self._divided else self._step, name)

    def __call__(self, batch: Sequence[Tensor]) -> None:
        if self._divided:
            rows = next(iter(self.parameters.values())).new_empty(self._divided.splitter.count_examples(batch), 0)
            self.function(rows, self._divided(batch))
        else:
            self.objective.load(batch)
            self.function(*batch)

    def get_cut(self) -> Callable[[int], slice] | None:
        """What gives the rows that this process needs of a batch of some size, if it can do without the others."""
        return self._divided.splitter.get_cut() if self._divided else None

    def repeat(self, batches: Sequence[Sequence[Tensor]]) -> int:
        """Take steps on the first of the ``batches``, if compiled code can do that alone. Says how many."""
        return 0 if self._divided or self.objective.prereqs else self.function.repeat(batches)

    @property
    def ran_compiled(self) -> bool:
        return self.function.ran_compiled and (self._divided is None or self._divided.ran_compiled)

    def note(self, names: Iterable[str]) -> None:
        """Show the observers these channels of the cost."""
        self._noted += [name for name in names if name not in self._noted]

    def refresh(self) -> None:
        """Take on what may change between epochs, and refuse what may not."""
        self.chain.refresh_scales(self.objective.model)
        self._require_same_parts()

    def get_monitoring_channels(self) -> dict[str, Any]:
        """The learning rates in use, and the channels of the rules."""
        channels: dict[str, Any] = {}
        for rate in [self._rate, *(rule.get_own_rate() for rule in self.chain.rules if isinstance(rule, RateRule))]:
            if rate is not None:
                add_numbered(channels, "learning_rate", rate)
        return channels | self.chain.get_monitoring_channels()

    def _make_chain(self) -> Chain:
        return Chain(self._rule, self.parameters, self._owner.learning_rate, self.objective.model, self._owner)

    def _compute_steps(self, gradients: Steps) -> Steps:
        return self.chain.compute_steps(gradients)

    def _constrain(self) -> None:
        constrain(self.objective.model)

    def _require_same_parts(self) -> None:
        if self._owner.cost is not self._cost or self._owner.learning_rule is not self._rule:
            message = "The cost and the learning_rule cannot be replaced after setup. Change their hyperparameters."
            raise InputError(message, self._owner)

    def _step(self, *batch: Tensor) -> None:
        with torch.set_grad_enabled(True), noting_channels(bool(self._noted)) as noted:
            value, gradients, updates = self.objective.training_gradients(*batch)
            torch.set_grad_enabled(False)
            updates = updates and copy_updates(updates)
            examples = self.objective.count_examples(batch) if self.observers else 1
            self._descend(value, noted, self._keep_own(gradients), examples)
            if updates:
                apply_updates(updates)

    def _step_with_means(self, rows: Tensor, means: Means) -> None:
        """``rows`` is empty: its length alone tells how many examples there were."""
        gradients = {parameter: means[name] for name, parameter in self.parameters.items() if name in means}
        noted = {name: means[name_channel(name)] for name in self._noted if name_channel(name) in means}
        with torch.no_grad():
            self._descend(means.get(VALUE), noted, gradients, len(rows))

    def _keep_own(self, gradients: Steps) -> Steps:
        if self._own is None:
            return gradients
        return {parameter: gradient for parameter, gradient in gradients.items() if parameter in self._own}

    def _descend(self, value: Tensor | None, noted: Mapping[str, Tensor], gradients: Steps, examples: int) -> None:
        if gradients:
            steps = self._compute_steps(gradients)
            for observer in self.observers:
                observer(Step(value, noted, gradients, steps, examples))
            foreach_sub_(list(steps), list(steps.values()))
        self._constrain()
