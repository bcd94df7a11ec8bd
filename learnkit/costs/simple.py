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
    """The value of ``model.<method>(data)``.

    ``data_specs`` names the attribute or method of the model that gives the specs of that data; by
    default it is ``<method>_data_specs``.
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
    """Shows each part of a batch to a function, to test what data an algorithm serves.

    ``data_callbacks`` are nested like ``data_specs``. The value is the sum of the data times the sum of
    the parameters, so that it has a gradient.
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
