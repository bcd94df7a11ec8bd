"""One step of gradient descent, as one function for the engine."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from learnkit._support.precision import widen
from learnkit._support.torch_private import foreach_sub_
from learnkit.algorithms.data_parallel import BatchSplitter
from learnkit.algorithms.objective import Objective, apply_updates, copy_updates
from learnkit.costs.noting import noting_channels
from learnkit.engine import Engine, current_processes, current_settings
from learnkit.engine.whole_batch import NeedsWholeBatch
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
        self._noted_sums: dict[str, Tensor] = {}
        self._rate: Tensor | None = owner.learning_rate
        self._own = set(parameters.values()) if len(parameters) < len(objective.parameters) else None
        self._take_gradients = objective.mixed_gradients if current_settings().mixed_precision else objective.gradients
        splitter = None
        if piece_size is not None or current_processes().size > 1:
            splitter = BatchSplitter(objective, engine, f"the gradients of {name}", piece_size)
        self._is_direct = splitter is None or (not splitter.is_possible and current_processes().size == 1)
        if splitter is None or self._is_direct:
            self.function = engine.function(self._step, name)
        else:
            self._sums = {parameter: torch.zeros_like(parameter) for parameter in parameters.values()}
            self._names = {parameter: name for name, parameter in parameters.items()}
            self._size = current_processes().size
            self._moved: list[Tensor] = []
            self._total = widen(next(iter(self._sums)).new_zeros(()))
            self._splitter = splitter
            self._tally = splitter.tally if splitter.is_in_pieces else None
            # Apart, since a program that is right for a whole batch may be wrong for a part of one.
            self._on_whole = self._latest = engine.function(self._add_whole, f"the gradients of {name}")
            self._on_part = engine.function(self._add_part, f"a share of the gradients of {name}")
            self.function = engine.function(self._step_with_sums, name)

    def __call__(self, batch: Sequence[Tensor]) -> None:
        if self._is_direct:
            self.objective.load(batch)
            self.function(*batch)
            return
        results = self._splitter.run(self._on_part, batch)
        self._latest = self._on_part
        if results is None:
            self._clear_sums()
            self.objective.load(batch)
            results = [self._on_whole(*batch)]
            self._latest = self._on_whole
        votes = torch.tensor([float(any(name in moved for moved in results)) for name in self.parameters], device="cpu")
        current_processes().add_up([votes, self._total, *self._noted_sums.values(), *self._sums.values()])
        self._moved[:] = itertools.compress(self.parameters.values(), votes.tolist())
        self.function(self._total.new_empty(self.objective.count_examples(batch), 0))

    def repeat(self, batches: Sequence[Sequence[Tensor]]) -> int:
        """Take steps on the first of the ``batches``, if compiled code can do that alone. Says how many."""
        return self.function.repeat(batches) if self._is_direct and not self.objective.prereqs else 0

    @property
    def ran_compiled(self) -> bool:
        return self.function.ran_compiled and (self._is_direct or self._latest.ran_compiled)

    def note(self, names: Iterable[str]) -> None:
        """Show the observers these channels of the cost."""
        self._noted_sums |= {name: widen(next(iter(self.parameters.values())).new_zeros(())) for name in names}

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

    def _noting(self) -> contextlib.AbstractContextManager[dict[str, Tensor]]:
        return noting_channels() if self._noted_sums else contextlib.nullcontext({})

    def _step(self, *batch: Tensor) -> None:
        with torch.set_grad_enabled(True), self._noting() as noted:
            value, gradients, updates = self._take_gradients(*batch)
            torch.set_grad_enabled(False)
            updates = updates and copy_updates(updates)
            examples = self.objective.count_examples(batch) if self.observers else 1
            self._descend(value, noted, self._keep_own(gradients), examples)
            if updates:
                apply_updates(updates)

    def _add_whole(self, *batch: Tensor) -> dict[str, tuple[()]]:
        """Every process does this, and their sum keeps them alike even where a kernel does not repeat exactly."""
        with torch.enable_grad(), self._noting() as noted:
            value, gradients, updates = self._take_gradients(*batch)
        moved = self._add(value, noted, gradients, self.objective.count_examples(batch) / self._size)
        apply_updates(copy_updates(updates))
        return moved

    def _add_part(self, *part: Tensor) -> dict[str, tuple[()]]:
        counting = self._tally.counting() if self._tally else contextlib.nullcontext()
        with torch.enable_grad(), counting, self._noting() as noted:
            value, gradients, updates = self._take_gradients(*part)
        if updates:
            raise NeedsWholeBatch("keeps state from batch to batch")
        return self._add(value, noted, gradients, self.objective.count_examples(part))

    def _add(
        self, value: Tensor | None, noted: Mapping[str, Tensor], gradients: Steps, weight: float
    ) -> dict[str, tuple[()]]:
        """The keys of the result name the parameters that have a gradient, since the rules must see no others."""
        gradients = self._keep_own(gradients)
        with torch.no_grad():
            for parameter, gradient in gradients.items():
                self._sums[parameter].add_(gradient, alpha=weight)
            self._total.add_(torch.nan if value is None else value.reshape(()) * weight)
            for name, total in self._noted_sums.items():
                total.add_(noted.get(name, torch.nan), alpha=weight)
        return {self._names[parameter]: () for parameter in gradients}

    def _step_with_sums(self, rows: Tensor) -> None:
        """``rows`` is empty: its length alone tells how many examples were summed."""
        with torch.no_grad():
            gradients: Steps = {parameter: self._sums[parameter] / len(rows) for parameter in self._moved}
            noted = {name: total / len(rows) for name, total in self._noted_sums.items()}
            self._descend(self._total / len(rows), noted, gradients, len(rows))
            self._clear_sums()

    def _clear_sums(self) -> None:
        for total in (self._total, *self._noted_sums.values(), *self._sums.values()):
            total.zero_()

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
