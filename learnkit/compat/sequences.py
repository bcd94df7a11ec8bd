"""The parts of Pylearn2's sandbox for sequences that today's classes do in another way."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from learnkit import layers
from learnkit._support.arguments import Positive, checked
from learnkit.compat.parameters import name_parameters
from learnkit.costs import Cost
from learnkit.costs.wrappers import CostWrapper
from learnkit.errors import InputError, suggest
from learnkit.spaces import Batch


class GradientClipping(CostWrapper):
    """A cost whose gradients are those of another, scaled down if their joint norm is too large.

    Args:
        clipping_value: The largest joint norm that the gradients may have.
        cost: The cost whose gradients are clipped.
        exclude_params: The parameters that neither count nor change, named as Pylearn2 did (``h0_W``, ``softmax_W``)
            or as today (``h0.W``).
    """

    is_mean = False
    _clipped: list[Tensor]

    @checked
    def __init__(self, clipping_value: Positive, cost: Cost, exclude_params: Sequence[str] = ()) -> None:
        super().__init__(cost)
        self.clipping_value, self.exclude_params = clipping_value, list(exclude_params)

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        old = name_parameters(model)
        named = [*model.get_named_params().items(), *zip(old.values(), old, strict=True)]
        known = [name for name, _ in named]
        for name in self.exclude_params:
            if name not in known:
                raise InputError(f"There is no parameter {name!r}. {suggest(name, known)}", self, "exclude_params")
        excluded = {parameter for name, parameter in named if name in self.exclude_params}
        self._clipped = [each for each in [*model.get_params(), *self.get_params()] if each not in excluded]

    def get_gradients(
        self, model: Any, data: Batch, **kwargs: Any
    ) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        gradients, updates = super().get_gradients(model, data, **kwargs)
        if clipped := {parameter: gradients[parameter] for parameter in self._clipped if parameter in gradients}:
            norm = torch.stack([gradient.square().sum() for gradient in clipped.values()]).sum().sqrt()
            scale = self.clipping_value / norm.clamp(min=self.clipping_value)
            gradients.update({parameter: gradient * scale for parameter, gradient in clipped.items()})
        return gradients, updates


class Softmax(layers.Softmax):
    """A softmax layer that also records ``ppl``, the perplexity of each batch."""

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        channels = super().get_layer_monitoring_channels(state_below, state, targets)
        return channels if targets is None else channels | {"ppl": channels["nll"].exp()}
