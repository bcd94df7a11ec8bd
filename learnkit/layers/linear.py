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
    """A fully connected layer with no activation, which computes ``xW + b``.

    It is like ``torch.nn.Linear``, but takes its input size from the layer below, and its ``W`` has the shape
    (inputs, units). As the last layer it does regression: its cost is the squared error, summed over the units and
    averaged over the batch.

    Args:
        dim: The number of units. A last layer can leave it out, and takes it from the targets.
        sparse_stdev: The standard deviation of the weights that ``sparse_init`` draws.
        init_bias: The initial bias: one number for all, or one for each column of ``W``.
        mask_weights: A matrix of the shape of ``W``, with 1 for a connection and 0 for none. The weights are
            multiplied by it after each step. By default every input is connected to every unit.
        use_abs_loss: Whether the cost is the absolute error, in place of the squared error.

    Shape:
        - Input: ``(batch, features)``. Images are flattened, and integer labels become one-hot.
        - Output: ``(batch, dim)``.

    Example:
        >>> import torch
        >>> from learnkit.layers import Linear
        >>> from learnkit.models import MLP
        >>> layer = Linear(dim=1, init_bias=0.5)
        >>> model = MLP([layer], nvis=2)
        >>> layer.set_weights([[1.0], [2.0]])
        >>> output = model(torch.tensor([[1.0, 1.0]]))
        >>> output.tolist()
        [[3.5]]
        >>> model.cost(torch.tensor([[1.5]]), output).item()  # The target comes first.
        4.0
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
            layer_name,
            irange=irange,
            istdev=istdev,
            sparse_init=sparse_init,
            weights_init=weights_init,
            W_lr_scale=W_lr_scale,
            b_lr_scale=b_lr_scale,
            max_row_norm=max_row_norm,
            max_col_norm=max_col_norm,
            min_col_norm=min_col_norm,
        )
        if include_prob != 1 and irange is None:
            raise InputError("include_prob works with irange only.", self, "include_prob")
        self.dim = dim
        self.sparse_stdev = sparse_stdev
        self.include_prob = include_prob
        self.init_bias = init_bias
        self.use_abs_loss = use_abs_loss
        self.use_bias = use_bias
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
        self.input_space = space
        self.output_space = VectorSpace(self.dim)

    def fprop(self, state_below: Batch) -> Tensor:
        return self.affine(state_below)

    def cost_per_unit(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        errors = Y - Y_hat
        return errors.abs() if self.use_abs_loss else errors.square()

    def enforce_constraints(self) -> None:
        mask = own_buffers(self)["mask"]
        if mask is not None and self.W.requires_grad:
            self.W.detach().mul_(mask)
        super().enforce_constraints()

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        return activity_channels(self.fprop(state_below) if state is None else state)


class Tanh(Linear):
    """A fully connected hidden layer that computes ``tanh(xW + b)``.

    It has no cost, so as the last layer it needs one from the algorithm.

    Args:
        use_abs_loss: It has no effect, since this layer has no cost.

    Shape:
        - Input: ``(batch, features)``. Images are flattened, and integer labels become one-hot.
        - Output: ``(batch, dim)``, between -1 and 1.

    Example:
        >>> import torch
        >>> from learnkit.layers import Tanh
        >>> from learnkit.models import MLP
        >>> model = MLP([Tanh(dim=3, weights_init="identity")], nvis=3)
        >>> model(torch.tensor([[-20.0, 0.0, 0.5]])).detach()
        tensor([[-1.0000,  0.0000,  0.4621]])
    """

    cost_per_unit = Layer.cost_per_unit

    def fprop(self, state_below: Batch) -> Tensor:
        return self.affine(state_below).tanh_()


class Softplus(Linear):
    """A fully connected hidden layer that computes ``log(1 + exp(xW + b))``, a smooth rectifier.

    It has no cost, so as the last layer it needs one from the algorithm.

    Args:
        use_abs_loss: It has no effect, since this layer has no cost.

    Shape:
        - Input: ``(batch, features)``. Images are flattened, and integer labels become one-hot.
        - Output: ``(batch, dim)``, positive.
    """

    usual_init = "he"
    cost_per_unit = Layer.cost_per_unit

    def fprop(self, state_below: Batch) -> Tensor:
        return F.softplus(self.affine(state_below), threshold=40)


class RectifiedLinear(Linear):
    """A fully connected hidden layer with the ReLU activation, which computes ``max(0, xW + b)``.

    It is the usual choice of hidden layer. It has no cost, so as the last layer it needs one from the algorithm.

    Args:
        left_slope: The slope where ``xW + b`` is negative. The default of 0 is ReLU; a small positive number
            makes a leaky ReLU.

    Shape:
        - Input: ``(batch, features)``. Images are flattened, and integer labels become one-hot.
        - Output: ``(batch, dim)``.

    Example:
        >>> import torch
        >>> from learnkit.layers import RectifiedLinear
        >>> from learnkit.models import MLP
        >>> model = MLP([RectifiedLinear(dim=2, left_slope=0.25, weights_init="identity")], nvis=2)
        >>> model(torch.tensor([[-2.0, 3.0]])).tolist()
        [[-0.5, 3.0]]
    """

    usual_init = "he"
    cost_per_unit = Layer.cost_per_unit
    _inapplicable = ("use_abs_loss",)

    @checked
    def __init__(
        self, dim: Count | None = None, layer_name: str | None = None, *, left_slope: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(dim, layer_name, **kwargs)
        self.left_slope = left_slope

    def fprop(self, state_below: Batch) -> Tensor:
        z = self.affine(state_below)
        return F.leaky_relu(z, self.left_slope) if self.left_slope else z.relu_()
