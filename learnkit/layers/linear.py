"""The linear layer, and those that only add a nonlinearity to it."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.arguments import Count, Fraction, Natural, NonNegative, Positive, checked
from learnkit._support.memory import claim_weights
from learnkit._support.torch_private import own_buffers
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.dense_base import Dense
from learnkit.layers.initializers import WeightsInit, as_numbers, spread
from learnkit.layers.statistics import activity_channels
from learnkit.layers.vectors import count_inputs
from learnkit.spaces import Batch, Space, VectorSpace
from learnkit.spaces.arrays import as_array


class Linear(Dense):
    """``xW + b``. As a last layer its cost is the squared error, summed over the units.

    Args:
        dim: The number of units. A last layer can leave it to the targets.
        layer_name: The prefix of its channels and parameters; by default ``h0``, ``h1``, …, ``y``.
        irange: Draw the weights uniformly between ``-irange`` and ``irange``.
        istdev: Draw them from a normal distribution with this standard deviation.
        sparse_init: Give each unit this many normal weights, and make the rest zero.
        sparse_stdev: The standard deviation for ``sparse_init``.
        include_prob: With ``irange``, the share of the weights that start other than zero.
        init_bias: The initial bias: one number, or one for each unit.
        W_lr_scale: A factor for the steps of the weights.
        b_lr_scale: A factor for the steps of the biases.
        mask_weights: A matrix like ``W`` that is zero where there is no connection.
        max_row_norm: The limit on the norm of each input's outgoing weights.
        max_col_norm: The upper limit on the norm of each unit's incoming weights.
        min_col_norm: The lower limit on the same.
        use_abs_loss: Use the absolute error as the cost.
        use_bias: Whether there is a ``b``.
        weights_init: ``glorot``, ``he``, ``orthogonal``, ``identity`` or an :class:`Initializer`. With no
            initialisation given, rectifiers use ``he`` and the rest ``glorot``.
    """

    mask: Tensor | None

    @checked
    def __init__(
        self,
        dim: Count | None = None,
        layer_name: str | None = None,
        irange: NonNegative | None = None,
        istdev: NonNegative | None = None,
        sparse_init: Natural | None = None,
        sparse_stdev: NonNegative = 1.0,
        include_prob: Fraction = 1.0,
        init_bias: Any = 0.0,
        W_lr_scale: NonNegative | None = None,
        b_lr_scale: NonNegative | None = None,
        mask_weights: Any = None,
        max_row_norm: Positive | None = None,
        max_col_norm: Positive | None = None,
        min_col_norm: NonNegative | None = None,
        use_abs_loss: bool = False,
        use_bias: bool = True,
        weights_init: WeightsInit | None = None,
    ) -> None:
        super().__init__(
            layer_name, irange, istdev, sparse_init, weights_init,
            W_lr_scale, b_lr_scale, max_row_norm, max_col_norm, min_col_norm,
        )  # fmt: skip
        if include_prob != 1 and irange is None:
            raise InputError("include_prob works with irange only.", self, "include_prob")
        self.dim = dim
        self.sparse_stdev, self.include_prob, self.init_bias = sparse_stdev, include_prob, init_bias
        self.use_abs_loss, self.use_bias = use_abs_loss, use_bias
        mask = None if mask_weights is None else as_numbers(mask_weights, self, "mask_weights")
        self.register_buffer("mask", None if mask is None else torch.tensor(mask, dtype=torch.get_default_dtype()))

    def needs_target_size(self) -> bool:
        return self.dim is None

    def size_to_targets(self, values: Space, classes: Space) -> None:
        self.dim = count_inputs(values)

    def set_input_space(self, space: Space) -> None:
        if self.dim is None:
            raise self._missing_size("dim")
        shape = (count_inputs(space), self.dim)
        if self.mask is not None and self.mask.shape != shape:
            message = (
                f"The weights of {self.describe()} have shape {shape}, but mask_weights has {tuple(self.mask.shape)}."
            )
            raise InputError(message, self, "mask_weights")
        claim_weights(shape, self)
        allowed = np.ones(shape, bool) if self.mask is None else as_array(self.mask) != 0
        weights = self._draw_weights(allowed)
        if self.irange is not None:  # Drawn even when it keeps all, as the later layers' weights depend on it.
            weights *= self.rng.uniform(0, 1, shape) < self.include_prob
        if self.sparse_init is not None:
            weights *= self.sparse_stdev
        if self.mask is not None:
            weights = np.where(allowed, weights, 0)
        self._make_parameters(weights, spread(self.init_bias, self.dim, self, "init_bias") if self.use_bias else None)
        self.input_space, self.output_space = space, VectorSpace(self.dim)

    def fprop(self, state_below: Batch) -> Tensor:
        return self.affine(state_below)

    def cost_per_unit(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        errors = Y - Y_hat
        return errors.abs() if self.use_abs_loss else errors.square()

    def enforce_constraints(self) -> None:
        if (mask := own_buffers(self)["mask"]) is not None and self.W.requires_grad:
            self.W.detach().mul_(mask)
        super().enforce_constraints()

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        return activity_channels(self.fprop(state_below) if state is None else state)


class Tanh(Linear):
    """``tanh(xW + b)``. The arguments are those of :class:`Linear`."""

    cost_per_unit = Layer.cost_per_unit

    def fprop(self, state_below: Batch) -> Tensor:
        return self.affine(state_below).tanh_()


class Softplus(Linear):
    """``log(1 + exp(xW + b))``. The arguments are those of :class:`Linear`."""

    usual_init = "he"
    cost_per_unit = Layer.cost_per_unit

    def fprop(self, state_below: Batch) -> Tensor:
        return F.softplus(self.affine(state_below), threshold=40)


class RectifiedLinear(Linear):
    """``xW + b`` where that is positive, and ``left_slope`` times it elsewhere.

    The other arguments are those of :class:`Linear`.
    """

    usual_init = "he"
    cost_per_unit = Layer.cost_per_unit

    @checked
    def __init__(
        self, dim: Count | None = None, layer_name: str | None = None, *, left_slope: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(dim, layer_name, **kwargs)
        self.left_slope = left_slope

    def fprop(self, state_below: Batch) -> Tensor:
        z = self.affine(state_below)
        return F.leaky_relu(z, self.left_slope) if self.left_slope else z.relu_()
