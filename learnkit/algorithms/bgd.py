"""Gradient descent with line searches, on large batches."""

import functools
import logging
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from learnkit._support.arguments import Count, NonNegative, Positive, checked
from learnkit.algorithms.base import TrainingAlgorithm
from learnkit.algorithms.data_parallel import Averaged, BatchSplitter
from learnkit.algorithms.line_search import BatchGradientDescent
from learnkit.algorithms.objective import Objective, apply_updates, copy_updates
from learnkit.costs.function import CostLike, require_cost
from learnkit.datasets import Dataset
from learnkit.engine import NoiseStream, current_processes, current_settings
from learnkit.engine.noise import fingerprint_rng_state
from learnkit.errors import InputError
from learnkit.layers.trainable import constrain
from learnkit.models import Model
from learnkit.storage.state import preserving

log = logging.getLogger(__name__)


class BGD(TrainingAlgorithm):
    """Batch gradient descent, which finds its step sizes by line searches on large batches.

    It needs no learning rate, and suits small, smooth problems such as logistic regression. The cost must have a value
    and no noise, since the searches compare its values along a line.

    Args:
        cost: What to minimise. By default it is the model's own cost.
        batch_size: The number of examples in a batch. By default it is the model's, or else the whole dataset.
        updates_per_batch: The number of line searches on each batch.
        scale_step: The share of each batch's whole move to keep.
        verbose_optimization: Whether to log each line search.

    Example:
        >>> from learnkit.algorithms import BGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.models import SoftmaxRegression
        >>> digits, model = Digits("train"), SoftmaxRegression()
        >>> algorithm = BGD(conjugate=True, line_search_mode="exhaustive", monitoring_dataset=digits)
        >>> algorithm.setup(model, digits)
        >>> algorithm.train(digits)
        >>> model.monitor()
        >>> model.monitor.channels["y_misclass"].val_record[-1] < 0.1
        True
    """

    default_seed = (2012, 10, 16)
    optimizer: BatchGradientDescent
    _objective: Objective
    _scales: dict[Tensor, float]
    _start: list[Tensor]

    @checked
    def __init__(
        self,
        cost: CostLike | None = None,
        batch_size: Count | None = None,
        *,
        updates_per_batch: Count = 10,
        conjugate: bool = False,
        line_search_mode: Literal["exhaustive"] | None = None,
        init_alpha: Sequence[float] | None = None,
        min_init_alpha: NonNegative | None = 0.001,
        reset_alpha: bool = True,
        reset_conjugate: bool = True,
        scale_step: Positive = 1.0,
        verbose_optimization: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size=batch_size, **kwargs)
        self.cost = None if cost is None else require_cost(cost, self, "cost")
        self.scale_step = scale_step
        self.search_options: dict[str, Any] = {
            "max_iter": updates_per_batch,
            "conjugate": conjugate,
            "line_search_mode": line_search_mode,
            "init_alpha": init_alpha,
            "min_init_alpha": min_init_alpha,
            "reset_alpha": reset_alpha,
            "reset_conjugate": reset_conjugate,
            "verbose": verbose_optimization,
        }

    def prepare(self, dataset: Dataset) -> None:
        if self.batch_size is None and dataset is not None:
            self.batch_size = -(-dataset.get_num_examples() // (self.batches_per_iter or 1))
        self.cost = self.cost or self.model.get_default_cost()
        self._objective = objective = Objective(self.cost, self.model, dataset, self.batch_size)
        self.data_specs = objective.flat_specs
        self.fixed_vars = objective.description.fixed_vars
        self._refuse_unsuitable_cost()
        self._scales = {}
        self.optimizer = BatchGradientDescent(
            objective.value,
            list(objective.parameters.values()),
            gradients=self._get_gradients,
            param_constrainers=[functools.partial(constrain, self.model)],
            lr_scalers=self._scales,
            engine=self.engine,
            **self.search_options,
        )
        if current_processes().size > 1:
            self.optimizer.run_with(
                functools.partial(Averaged, BatchSplitter(objective, self.engine, "the search"), self.engine)
            )
        if current_settings().mixed_precision:
            log.warning("BGD stays in float32, since its line searches compare values that bfloat16 cannot tell apart.")
        names = ("ave_step_size", "ave_grad_size", "ave_grad_mult")
        self.setup_monitor(
            self.cost, lambda: {name: getattr(self.optimizer, name) for name in names}, objective.description
        )

    def step(self, *batch: Tensor) -> None:
        self._objective.load(batch)
        self._scales.update(self.model.get_lr_scalers())
        self.before_step(self.model)
        self.optimizer.minimize(*batch)
        self.after_step(self.model)

    def before_step(self, model: Model) -> None:
        """Called before the line searches on each batch. An override should call this too."""
        if self.scale_step != 1:
            self._start = [parameter.detach().clone() for parameter in self._objective.parameters.values()]

    def after_step(self, model: Model) -> None:
        """Called after the line searches on each batch. An override should call this too."""
        if self.scale_step != 1:
            for parameter, start in zip(self._objective.parameters.values(), self._start, strict=True):
                parameter.detach().lerp_(start, 1 - float(self.scale_step))
            with torch.no_grad():
                constrain(model)

    def get_objectives(self) -> list[Objective]:
        return [self._objective]

    def get_named_params(self) -> dict[str, Tensor]:
        return dict(self._objective.parameters)

    def ran_compiled(self) -> bool:
        return self.optimizer.ran_compiled

    def _get_gradients(self, *batch: Tensor) -> dict[Tensor, Tensor]:
        _, gradients, updates = self._objective.gradients(*batch)
        apply_updates(copy_updates(updates))
        return gradients

    def _refuse_unsuitable_cost(self) -> None:
        objective = self._objective
        name = type(objective.cost).__name__
        if not objective.cost.is_stochastic():
            with (
                NoiseStream("trial").once(),
                preserving(self.model, [self.monitor]),
                preserving(objective.cost, [self.model]),
            ):
                before = fingerprint_rng_state()
                if objective.value(*objective.sample) is None:
                    message = f"BGD compares values of the cost along a line, but {name} has no value. Use SGD."
                    raise InputError(message, self, "cost")
                if fingerprint_rng_state() == before:
                    return
        raise InputError(
            f"BGD compares values of the cost along a line, which noise would upset, and {name} is stochastic. "
            "Use SGD, or draw the noise once per batch with get_fixed_var_descr.",
            self,
            "cost",
        )
