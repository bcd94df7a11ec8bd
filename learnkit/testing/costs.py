"""Check a cost against its own data specs, and its gradients against finite differences."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from learnkit._support.arguments import checked
from learnkit._support.nests import list_leaves
from learnkit._support.torch_private import READ_VERSION
from learnkit.algorithms.objective import Objective
from learnkit.costs.function import CostLike, require_cost
from learnkit.datasets.torch_dataset import DatasetLike, as_dataset
from learnkit.engine import NoiseStream
from learnkit.models.module_model import as_model
from learnkit.testing.failures import failing_as, require
from learnkit.testing.gradients import check_gradient, double_precision, repeatably


@checked
def check_cost(cost: CostLike, model: nn.Module, dataset: DatasetLike, batch_size: int = 7) -> None:
    """Test a cost that you have written, and raise ``AssertionError`` with what is wrong.

    It checks that the data specs fit the dataset and ask for nothing that ``expr`` does not use, that the value is a
    finite scalar, and that the gradients agree with finite differences. A cost with no value only needs finite
    gradients. It works on copies in float64, with the same random numbers for every call, so your objects stay as they
    are.

    Args:
        cost: The cost to check, or a function ``(model, batch)``.
        model: A model of the kind that it is meant for. It need not be trained.
        dataset: Data of the kind that it is meant for. The checks are made on its first batch.
        batch_size: The number of examples in that batch.

    Example:
        >>> from learnkit.costs import Cost, DefaultDataSpecsMixin
        >>> from learnkit.datasets import Digits
        >>> from learnkit.models import SoftmaxRegression
        >>> from learnkit.testing import check_cost
        >>> class Brier(DefaultDataSpecsMixin, Cost):
        ...     supervised = True
        ...
        ...     def expr(self, model, data):
        ...         X, y = data
        ...         return (model.fprop(X) - y).square().sum(1)  # The mean is missing.
        >>> check_cost(Brier(), SoftmaxRegression(), Digits("train"))
        Traceback (most recent call last):
        AssertionError: Brier.expr must return a scalar, but its result has shape (7,).
    """
    cost, model, dataset = require_cost(cost, cost, "cost"), as_model(model, cost), as_dataset(dataset)
    name = type(cost).__name__
    with NoiseStream("check").once():
        cost, model = copy.deepcopy((cost, model))
        with failing_as(f"{name} does not fit the model and the dataset"):
            model.bind(dataset)
        with double_precision(cost, model):
            with failing_as(f"{name}'s data specs do not fit the dataset"):
                objective = Objective(cost, model.train(), dataset, batch_size)
            check_objective(objective, objective.parameters)


def check_objective(objective: Objective, parameters: Mapping[str, Tensor]) -> None:
    """Make the checks of :func:`check_cost` on a cost that is already bound to its model, for these ``parameters``."""
    name = type(objective.cost).__name__

    def evaluate() -> Any:
        with repeatably(objective.model):
            return objective.value(*objective.sample)

    objective.load(objective.sample)
    value = _check_value(objective, name)
    with failing_as(f"{name}.get_gradients failed"), repeatably(objective.model):
        gradients = objective.gradients(*objective.sample)[1]
    for label, parameter in parameters.items():
        gradient = gradients.get(parameter, torch.zeros_like(parameter))
        require(bool(gradient.isfinite().all()), f"{name}'s gradient for {label} is not finite.")
        if value is not None and parameter.requires_grad:
            check_gradient(evaluate, parameter, gradient, f"{name}'s gradient for {label}")


def _check_value(objective: Objective, name: str) -> Tensor | None:
    sources = objective.flat_specs[1]
    arrays = [pair for pair in zip(sources, objective.sample, strict=True) if isinstance(pair[1], Tensor)]
    shapes = ", ".join(f"{source} {tuple(part.shape)}" for source, part in arrays)
    hint = "" if objective.cost.supervised else " If it needs targets, set `supervised = True`."
    with failing_as(f"{name}.expr failed on the data that its specs ask for ({shapes or 'none'}).{hint} The error"):
        with repeatably(objective.model), _Usage(objective.sample) as usage:
            value = objective.value(*objective.sample)
    if value is None:
        return None
    require(isinstance(value, Tensor), f"{name}.expr must return a tensor, not {type(value).__name__}.")
    require(value.ndim == 0, f"{name}.expr must return a scalar, but its result has shape {tuple(value.shape)}.")
    require(bool(value.isfinite()), f"{name}.expr is not finite: it gave {value.item()}.")
    unused = [source for source, part in arrays if id(part) in usage.unused]
    require(
        not unused or bool(objective.prereqs),
        f"{name}'s data specs ask for {', '.join(map(repr, unused))}, which expr does not use.",
    )
    return value


class _Usage(TorchFunctionMode):
    """Notes which of some tensors are never touched."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        self.unused = set(map(id, tensors))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func != READ_VERSION:
            self.unused -= set(map(id, list_leaves((args, kwargs))))
        return func(*args, **(kwargs or {}))
