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
    """The loss of an MLP's last layer, with random inputs of each layer dropped and the rest scaled up.

    Dropout is here a cost and not a layer, so the model itself stays free of noise and predicts with all its units. By
    default it drops half of the input of *every* layer, the data included. Unlike in ``torch.nn.Dropout``, the
    probability is that of keeping, and the scale does not follow it: to keep the mean as it is, set the scale to 1 over
    the probability. The monitored ``objective`` is computed under dropout, and the layers' own channels, such as
    ``y_misclass``, are not.

    Args:
        default_input_include_prob: The probability of keeping an input. At 1 or ``None`` nothing is dropped, and the
            scale is not applied.
        input_include_probs: Other probabilities for some layers, by the name of the layer whose input is dropped.
        default_input_scale: The factor for the inputs that are kept.
        input_scales: Other factors for some layers, by name.
        per_example: Draw a mask for each example. If false, one mask serves the whole batch.

    Example:
        Keep 80% of the input of the layer ``y``, which here passes it on as it is.

        >>> import torch
        >>> from learnkit.costs import Dropout
        >>> from learnkit.layers import Linear
        >>> from learnkit.models import MLP
        >>> _ = torch.manual_seed(0)
        >>> model = MLP([Linear(dim=4, layer_name="y")], nvis=4)
        >>> model.y.set_weights(torch.eye(4))
        >>> cost = Dropout(input_include_probs={"y": 0.8}, input_scales={"y": 1 / 0.8})
        >>> outputs = cost.fprop(model, torch.ones(1000, 4))
        >>> outputs.unique().tolist(), round(outputs.mean().item(), 1)
        ([0.0, 1.25], 1.0)
    """

    supervised = True

    @checked
    def __init__(
        self,
        default_input_include_prob: Fraction | None = 0.5,
        input_include_probs: Mapping[str, Fraction | None] | None = None,
        default_input_scale: float | None = 2.0,
        input_scales: Mapping[str, float] | None = None,
        per_example: bool = True,
    ) -> None:
        self.default_input_include_prob = default_input_include_prob
        self.default_input_scale = default_input_scale
        self.input_include_probs = dict(input_include_probs or {})
        self.input_scales = dict(input_scales or {})
        self.per_example = per_example
        for name, probability in self.input_include_probs.items():
            if problem := find_problem(Fraction | None, probability):
                raise InputError(f"Dropout's probability for {name!r} {problem}", self, "input_include_probs")

    def setup(self, model: Any, dataset: Any = None) -> None:
        if not hasattr(model, "layers") or model.get_own_module() is not model:
            raise InputError(f"Dropout needs an MLP, not {type(model).__name__}.", self)
        names = [layer.layer_name for layer in model.layers]
        for argument in ("input_include_probs", "input_scales"):
            for name in getattr(self, argument):
                if name not in names:
                    message = f"Dropout's {argument} names no layer {name!r}."
                    raise InputError(f"{message} {suggest(name, names)}", self, argument)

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
        """Return the output of ``model`` under dropout, for the batch of inputs ``state``."""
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
