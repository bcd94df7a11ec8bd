"""Stochastic gradient descent."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from learnkit._support.arguments import Count, NonNegative, checked
from learnkit.algorithms.base import NoBatchSizeError, TrainingAlgorithm
from learnkit.algorithms.ensembles.costs import MemberCosts, WatchedCosts
from learnkit.algorithms.ensembles.update import EnsembleUpdate
from learnkit.algorithms.epoch import admit
from learnkit.algorithms.objective import Objective
from learnkit.algorithms.update import Update
from learnkit.costs.function import CostLike, require_cost
from learnkit.datasets import Dataset
from learnkit.engine import Hyperparameter
from learnkit.errors import InputError
from learnkit.models import Ensemble
from learnkit.rules import StepRule
from learnkit.rules.chain import as_rule


class SGD(TrainingAlgorithm):
    """Stochastic gradient descent, with any step rule such as momentum or Adam.

    For each batch it takes the gradients of the cost, passes them through the ``learning_rule`` to get a step for each
    parameter, subtracts the steps, and then enforces the model's constraints. As in PyTorch, a parameter that is
    frozen, or that the batch does not use, is left alone.

    Args:
        learning_rate: The step size. It is used by every rule in ``learning_rule`` that has no rate of its own. With no
            rule, a step is the gradient times this number.
        cost: What to minimise: a ``Cost``, or a function ``(model, batch)``. By default it is the model's own cost,
            which for an ``MLP`` is that of its last layer.
        batch_size: The number of examples in a batch. By default it is the ``DataLoader``'s or the model's, or the
            one that the model was last trained with.
        learning_rule: A rule from ``learnkit.rules`` that turns gradients into steps, or a list of them to apply in
            turn.
        accumulate: Take one step for this many batches, equal to the step for one batch of them all, in less memory.
            A cost that is no mean over the examples is given that whole batch at once. Counters, callbacks and
            ``batches_per_iter`` see the one large batch.

    Example:
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.models import SoftmaxRegression
        >>> from learnkit.rules import Momentum
        >>> digits, model = Digits("train"), SoftmaxRegression()
        >>> algorithm = SGD(learning_rate=0.1, batch_size=100, learning_rule=Momentum(momentum=0.9))
        >>> algorithm.setup(model, digits)
        >>> algorithm.train(digits)
        >>> model.monitor.get_examples_seen() == len(digits)
        True
    """

    learning_rate = Hyperparameter()
    trains_ensembles = True
    member_costs: MemberCosts | None = None
    """:meta private:"""
    _update: Update

    @checked
    def __init__(
        self,
        learning_rate: NonNegative | None = None,
        cost: CostLike | None = None,
        batch_size: Count | None = None,
        *,
        learning_rule: StepRule | Sequence[StepRule | Sequence[Any]] | None = None,
        accumulate: Count = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size=batch_size, **kwargs)
        self.learning_rate = learning_rate
        self.cost = None if cost is None else require_cost(cost, self, "cost")
        self.learning_rule = None if learning_rule is None else as_rule(learning_rule, self, "learning_rule")
        self.accumulate = accumulate

    def prepare(self, dataset: Dataset) -> None:
        self.batch_size = self.batch_size or (self.model.trained_with or {}).get("batch_size")
        if self.batch_size is None and dataset is not None:
            raise NoBatchSizeError(self)
        self.cost = self.cost or self.model.get_default_cost()
        piece_size = self.batch_size if self.accumulate > 1 else None
        watched = self.cost
        if isinstance(self.model, Ensemble):
            self.member_costs = MemberCosts(self.cost, self.model, dataset, self.get_fetch_size())
            self._update = EnsembleUpdate(self, self.member_costs, dataset, piece_size)
            watched = WatchedCosts(self.member_costs)
        else:
            objective = Objective(self.cost, self.model, dataset, self.get_fetch_size())
            self._update = Update(self, objective, objective.parameters, self.engine, "the training step", piece_size)
        description = self._update.objective.description
        self.data_specs = self._update.objective.flat_specs
        self.fixed_vars = description.fixed_vars
        self.setup_monitor(watched, self._update.get_monitoring_channels, description)

    def settle(self) -> None:
        if self.member_costs is not None:
            self.member_costs.keep_best(self.monitoring_batch_size or self.batch_size)

    def step(self, *batch: Tensor) -> None:
        self._update(batch)

    def sgd_update(self, *flat_batch: Any) -> None:
        """Take one step on tensors or NumPy arrays, one for each source in ``data_specs``.

        This is for callers who bring their own batches. It neither counts the batch nor runs callbacks.
        """
        if not self.is_set_up:
            raise InputError("Call SGD.setup(model, dataset) before sgd_update.")
        space, sources = self._update.objective.flat_specs
        if len(flat_batch) != len(sources):
            raise InputError(f"sgd_update takes one array for each of {sources}, but got {len(flat_batch)}.")
        self.engine.exposure.note_pause()
        self._frozen.before_step()
        self._update(admit(flat_batch, space, self._device))
        self._frozen.after_step()

    def get_fetch_size(self) -> int | None:
        return self.batch_size and self.batch_size * self.accumulate

    def get_updates(self) -> dict[str, Update]:
        return {"": self._update}

    def get_named_params(self) -> dict[str, Tensor]:
        return dict(self._update.objective.parameters)

    def _get_bare_update(self) -> Update | None:
        return self._update if getattr(self.step, "__func__", None) is SGD.step else None
