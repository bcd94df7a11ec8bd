"""A model and its cost as a plain function, for outside optimisers."""

import numpy as np
import torch
from torch import Tensor

from learnkit._support.arguments import Count, checked
from learnkit._support.precision import widen
from learnkit.algorithms.objective import Objective
from learnkit.costs import Cost
from learnkit.datasets import Dataset
from learnkit.engine import Engine
from learnkit.engine.settings import find_device
from learnkit.engine.whole_batch import Tally
from learnkit.errors import InputError
from learnkit.models import Model
from learnkit.spaces.arrays import as_array, as_tensor, to_device


class FlatObjective:
    """A model's cost on a whole dataset as a function of one vector, for optimisers such as SciPy's.

    Calling it with a vector gives the value and the gradient, and leaves the model at that vector. The vector is that
    of ``model.get_param_vector``, followed by any parameters of the cost. The model's constraints are not applied.

    Args:
        model: The model whose parameters the vector holds.
        dataset: The examples on which the cost is computed.
        cost: What to compute. By default it is the model's own cost.
        batch_size: How many examples to take at a time. It limits the memory, and does not change the result.

    Example:
        >>> import scipy.optimize
        >>> from learnkit.algorithms import FlatObjective
        >>> from learnkit.datasets import Digits
        >>> from learnkit.models import SoftmaxRegression
        >>> objective = FlatObjective(SoftmaxRegression(), Digits("train"))
        >>> start = objective.get_vector()
        >>> result = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 20})
        >>> objective.set_vector(result.x)
        >>> bool(result.fun < 0.1)
        True
    """

    @checked
    def __init__(self, model: Model, dataset: Dataset, cost: Cost | None = None, batch_size: Count = 10_000) -> None:
        model.bind(dataset)
        self._dataset = dataset
        self._batch_size = batch_size
        self._objective = Objective(cost or model.get_default_cost(), model, dataset, batch_size)
        self._parameters = list(self._objective.parameters.values())
        self._tally = Tally()
        self._evaluate = Engine().function(self._on_batch, "the flat objective")

    def get_vector(self) -> np.ndarray:
        """The model's parameters, end to end."""
        return as_array(torch.cat([parameter.flatten() for parameter in self._parameters]).cpu().double())

    def set_vector(self, vector: np.ndarray) -> None:
        """Put ``vector`` into the model's parameters."""
        sizes = [parameter.numel() for parameter in self._parameters]
        if np.shape(vector) != (sum(sizes),):
            raise InputError(f"There are {sum(sizes)} parameters, but the vector has shape {np.shape(vector)}.")
        for parameter, values in zip(self._parameters, as_tensor(vector).split(sizes), strict=True):
            parameter.detach().copy_(values.reshape(parameter.shape))

    def __call__(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        self.set_vector(vector)
        total, examples = self._add_up()
        if self._tally.settle():
            total, examples = self._add_up()
            self._tally.settle()
        mean = as_array(total / examples)
        return float(mean[0]), mean[1:]

    def _add_up(self) -> tuple[Tensor, int]:
        specs, examples = self._objective.flat_specs, 0
        total = torch.zeros(1 + sum(parameter.numel() for parameter in self._parameters), dtype=torch.float64)
        for fetched in self._dataset.iterator("sequential", self._batch_size, data_specs=specs, return_tuple=True):
            batch = to_device(fetched, find_device(self._objective.model))
            self._objective.load(batch)
            examples += (size := self._objective.count_examples(batch))
            total.add_(self._evaluate(*batch).cpu(), alpha=size)
        return total, examples

    def _on_batch(self, *batch: Tensor) -> Tensor:
        with torch.enable_grad(), self._tally.counting():
            value, gradients, _ = self._objective.gradients(*batch)
            value = self._objective.value(*batch) if value is None else value
        if value is None:
            raise InputError(f"{type(self._objective.cost).__name__} has no value to give an optimiser.")
        parts = [value, *(gradients.get(parameter, torch.zeros_like(parameter)) for parameter in self._parameters)]
        return torch.cat([widen(part.detach().flatten()) for part in parts])
