"""A linear layer that also learns how noisy its targets are, and helpers to start it well."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from learnkit._support.arguments import Count, NonNegative, Positive, checked
from learnkit.datasets import DenseDesignMatrix
from learnkit.errors import InputError
from learnkit.layers.initializers import as_numbers, spread
from learnkit.layers.linear import Linear
from learnkit.layers.statistics import summarise
from learnkit.layers.trainable import make_parameter
from learnkit.spaces import Batch, Space


class LinearGaussian(Linear):
    """A last layer for regression that predicts a mean, and also learns how noisy each target is.

    Its output ``xW + b`` is the mean of a normal distribution. The precision ``beta``, one over the variance, is a
    parameter with one value for each unit. The cost is the negative log likelihood without its constant:
    ``(beta * (y - output) ** 2 - log(beta)) / 2``, summed over the units.

    Args:
        init_beta: The initial precision: one number for all, or one for each unit, as from :func:`beta_from_targets`.
        min_beta: The lower limit on the precision, which is enforced after each step. ``None`` sets no limit.
        max_beta: The upper limit on the precision. By default there is none.
        beta_lr_scale: A factor for the learning rate of ``beta``. By default it is 1.

    Shape:
        - Input: ``(batch, features)``. Images are flattened, and integer labels become one-hot.
        - Output and targets: ``(batch, dim)``.
    """

    _inapplicable = ("use_abs_loss",)
    beta: nn.Parameter

    @checked
    def __init__(
        self,
        dim: Count | None = None,
        layer_name: str | None = None,
        *,
        init_beta: Any = 1.0,
        min_beta: NonNegative | None = 1e-6,
        max_beta: Positive | None = None,
        beta_lr_scale: NonNegative | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dim, layer_name, **kwargs)
        if min_beta is not None and max_beta is not None and min_beta > max_beta:
            raise InputError(f"min_beta {min_beta} is above max_beta {max_beta}.", self, "min_beta")
        if not np.all(as_numbers(init_beta, self, "init_beta") > 0):
            raise InputError("init_beta is a precision, so it must be above 0.", self, "init_beta")
        self.init_beta = init_beta
        self.min_beta = min_beta
        self.max_beta = max_beta
        self.beta_lr_scale = beta_lr_scale

    def set_input_space(self, space: Space) -> None:
        super().set_input_space(space)
        self.beta = make_parameter(spread(self.init_beta, self.W.shape[1], self, "init_beta"))

    def cost_per_unit(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        return 0.5 * (self.beta * (Y - Y_hat).square() - self.beta.log())

    def enforce_constraints(self) -> None:
        super().enforce_constraints()
        if (self.min_beta is not None or self.max_beta is not None) and self.beta.requires_grad:
            self.beta.detach().clamp_(self.min_beta, self.max_beta)

    def get_lr_scalers(self) -> dict[Tensor, float]:
        return super().get_lr_scalers() | ({} if self.beta_lr_scale is None else {self.beta: self.beta_lr_scale})

    def get_parameter_channels(self) -> dict[str, Any]:
        return super().get_parameter_channels() | summarise("beta", self.beta)

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        state = self.fprop(state_below) if state is None else state
        channels = super().get_layer_monitoring_channels(state=state)
        return channels if targets is None else channels | {"mse": (state - targets).square().mean()}


def mean_of_targets(dataset: DenseDesignMatrix) -> np.ndarray:
    """Return the mean of each column of a dataset's targets, which is a good ``init_bias`` for a linear last layer."""
    return np.asarray(_targets(dataset).mean(axis=0))


@checked
def beta_from_targets(dataset: DenseDesignMatrix, min_var: Positive = 1e-6, max_var: Positive = 1e6) -> np.ndarray:
    """Return one over the variance of each column of a dataset's targets, for a layer's ``init_beta``."""
    return np.asarray(1 / _targets(dataset).var(axis=0).clip(min_var, max_var))


@checked
def beta_from_features(dataset: DenseDesignMatrix, min_var: Positive = 1e-6, max_var: Positive = 1e6) -> np.ndarray:
    """Return one over the variance of each column of a dataset's features, for a layer's ``init_beta``."""
    return np.asarray(1 / dataset.X.var(axis=0).clip(min_var, max_var))


def _targets(dataset: DenseDesignMatrix) -> np.ndarray:
    if dataset.y is None:
        raise InputError("The dataset has no targets.", argument="dataset")
    return np.asarray(dataset.y)
