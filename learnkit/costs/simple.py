"""Costs that hand the batch to other code."""

from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit.costs.base import Cost, check_last_layer
from learnkit.costs.survey import Survey
from learnkit.errors import InputError, suggest
from learnkit.spaces import Batch, DataSpecs, DataSpecsMapping


class MethodCost(Cost):
    """A cost whose value is computed by a method of the model, as ``model.<method>(data)``.

    Use it for a penalty that a model offers, such as a contractive autoencoder's ``contraction_penalty``.

    Args:
        method: The name of a method of the model that takes a batch and returns one number.
        data_specs: The name of the model's attribute or method that gives the data specs of that batch. By default it
            is ``<method>_data_specs``.
    """

    @checked
    def __init__(self, method: str, data_specs: str | None = None) -> None:
        self.method = method
        self.data_specs = data_specs

    def get_data_specs(self, model: Any) -> DataSpecs:
        self._look_up(model, self.method, "method")
        found = self._look_up(model, self.data_specs or f"{self.method}_data_specs", "data_specs")
        specs: DataSpecs = found() if callable(found) else found
        return specs

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        value: Tensor = getattr(model, self.method)(data, **kwargs)
        return value

    def check_fit(self, model: Any, survey: Survey) -> None:
        if self.method == "cost_from_X" and self.data_specs is None:
            check_last_layer(model, survey)

    def can_share(self) -> bool:
        return super().can_share() and self.method == "cost_from_X"

    def _look_up(self, model: Any, name: str, argument: str) -> Any:
        if not hasattr(model, name):
            raise InputError(f"{type(model).__name__} has no {name!r}. {suggest(name, dir(model))}", self, argument)
        return getattr(model, name)


class CallbackCost(Cost):
    """A cost for tests, which shows each part of a batch to a function, to see what data an algorithm serves.

    Its value is the sum of the data times the sum of the parameters, so that it has a gradient.

    Args:
        data_callbacks: A function for each source, nested as the sources are. Each is called with its tensor.
        data_specs: The data to ask for, as a pair of a space and a source.
    """

    is_mean = False
    _mapping: DataSpecsMapping
    _callbacks: tuple[Any, ...]

    @checked
    def __init__(self, data_callbacks: Any, data_specs: DataSpecs) -> None:
        self.data_callbacks = data_callbacks
        self.data_specs = data_specs
        self._mapping = DataSpecsMapping(data_specs)
        self._callbacks = self._mapping.flatten(data_callbacks, return_tuple=True)

    def get_data_specs(self, model: Any) -> DataSpecs:
        return self.data_specs

    def can_share(self) -> bool:
        return False

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        batches = self._mapping.flatten(data, return_tuple=True)
        for callback, batch in zip(self._callbacks, batches, strict=True):
            callback(batch)
        parameters = torch.stack([parameter.sum() for parameter in model.get_params()]).sum()
        return parameters * sum(batch.sum() for batch in batches)
