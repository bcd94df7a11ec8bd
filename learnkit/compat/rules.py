"""Pylearn2's learning rules, where they differ from those of the same name in ``learnkit.rules``."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from learnkit import rules
from learnkit._support.arguments import BelowOne, Positive, checked
from learnkit.compat.parameters import name_parameters
from learnkit.engine import Hyperparameter
from learnkit.layers.statistics import summarise
from learnkit.rules.chain import add_numbered


class AdaDelta(rules.AdaDelta, rules.RateRule):
    """The AdaDelta step rule, with the learning rate serving as its epsilon."""

    @checked
    def __init__(self, decay: BelowOne = 0.95) -> None:
        self.decay_rate = decay

    def get_epsilon(self, parameter: Tensor) -> Tensor:
        return self.rate(parameter)


class AdaGrad(rules.RateRule):
    """The AdaGrad step rule, which divides each gradient by the root of the sum of its squares so far.

    Args:
        max_scaling: The most by which a gradient is scaled up. This limit takes the place of an epsilon.
    """

    max_scaling = Hyperparameter()

    @checked
    def __init__(self, max_scaling: Positive = 1e5) -> None:
        self.max_scaling = max_scaling

    def compute_step(self, parameter: Tensor, previous_step: Tensor) -> Tensor:
        squares = self.buffer("sum_of_squares", parameter).addcmul_(previous_step, previous_step)
        return self.rate(parameter) * previous_step / torch.maximum(squares.sqrt(), self.max_scaling.reciprocal())


class RMSProp(rules.RMSProp):
    """The RMSProp step rule, with the channels ``mean_square_grad_<parameter>_min``, ``_mean`` and ``_max``.

    Args:
        max_scaling: The most by which a gradient is scaled up.
    """

    _old_names: dict[str, Tensor]

    @checked
    def __init__(self, decay: BelowOne = 0.9, max_scaling: Positive = 1e5) -> None:
        super().__init__(decay_rate=decay, max_scaling=max_scaling)

    def bind(self, parameters: Mapping[str, Tensor], model: Any = None) -> None:
        super().bind(parameters, model)
        names = {} if model is None else name_parameters(model)
        self._old_names = {}
        for name, parameter in parameters.items():
            add_numbered(self._old_names, names.get(parameter, name.replace(".", "_")), parameter)

    def get_monitoring_channels(self) -> dict[str, Any]:
        channels: dict[str, Any] = {}
        for name, parameter in self._old_names.items():
            channels |= summarise(f"mean_square_grad_{name}", self.buffer("mean_square", parameter))
        return channels
