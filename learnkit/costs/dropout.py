"""Dropout, as a cost, so that the model itself stays free of noise."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import Fraction, checked, find_problem
from learnkit.costs.base import Cost, DefaultDataSpecsMixin, check_last_layer, shortcut
from learnkit.costs.survey import Survey
from learnkit.errors import InputError, suggest
from learnkit.spaces import Batch, CompositeSpace, Space
from learnkit.spaces.simple import ArraySpace


class Dropout(DefaultDataSpecsMixin, Cost):
    """An MLP's default cost, with the input of each layer (the data too) randomly masked and then scaled.

    Args:
        default_input_include_prob: The probability of keeping an input. At 1 the scale is not applied.
        input_include_probs: The same for some layers, by name.
        default_input_scale: The factor for the inputs that are kept. It does not follow the probability.
        input_scales: The same for some layers, by name.
        per_example: Draw a mask for each example, or else one for the batch.
    """

    supervised = True

    @checked
    def __init__(
        self,
        default_input_include_prob: Fraction | None = 0.5,
        input_include_probs: Mapping[str, Fraction | None] | None = None,
        default_input_scale: float = 2.0,
        input_scales: Mapping[str, float] | None = None,
        per_example: bool = True,
    ) -> None:
        self.default_input_include_prob, self.default_input_scale = default_input_include_prob, default_input_scale
        self.input_include_probs, self.input_scales = dict(input_include_probs or {}), dict(input_scales or {})
        self.per_example = per_example
        for name, probability in self.input_include_probs.items():
            if problem := find_problem(Fraction | None, probability):
                raise InputError(f"Dropout's probability for {name!r} {problem}", self, "input_include_probs")

    def setup(self, model: Any, dataset: Any = None) -> None:
        if not hasattr(model, "layers"):
            raise InputError(f"Dropout needs an MLP, not {type(model).__name__}.", self)
        names = [layer.layer_name for layer in model.layers]
        for argument in ("input_include_probs", "input_scales"):
            for name in getattr(self, argument).keys() - set(names):
                raise InputError(
                    f"Dropout's {argument} names no layer {name!r}. {suggest(name, names)}", self, argument
                )

    def is_stochastic(self) -> bool:
        return True

    def check_fit(self, model: Any, survey: Survey) -> None:
        check_last_layer(model, survey)

    @shortcut
    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        value: Tensor = model.cost(data[1], self.fprop(model, data[0]))
        return value

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        values: Tensor = model.cost_per_example(data[1], self.fprop(model, data[0]))
        return values

    def fprop(self, model: Any, state: Batch) -> Batch:
        """The output of ``model`` under dropout."""
        for layer in model.layers:
            probability = self.input_include_probs.get(layer.layer_name, self.default_input_include_prob)
            scale = self.input_scales.get(layer.layer_name, self.default_input_scale)
            if isinstance(probability, Tensor):  # On a schedule, which may pass through 1.
                scale = torch.where(probability < 1, scale, torch.ones_like(probability))
            if isinstance(probability, Tensor) or probability not in (None, 1):
                state = self._drop(layer.get_input_space(), state, probability, scale, layer.dropout_input_mask_value)
            state = layer(state)
        return state

    def _drop(self, space: Space, batch: Batch, probability: Any, scale: Any, mask_value: float) -> Batch:
        if isinstance(space, CompositeSpace):
            pairs = zip(space.components, batch, strict=True)
            return tuple(self._drop(*pair, probability, scale, mask_value) for pair in pairs)
        if not isinstance(space, ArraySpace) or not batch.is_floating_point():
            return batch
        shape = batch.shape if self.per_example else space.get_batch_shape(1)
        kept = torch.rand(shape, dtype=batch.dtype, device=batch.device) < probability
        return torch.where(kept, batch * scale, mask_value)
