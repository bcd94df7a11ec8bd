"""The nonlinearities of convolutional layers, with the cost that goes with each."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit._support.logits import attach_logits, binary_cross_entropy
from learnkit.layers.initializers import InitializerName
from learnkit.layers.sigmoid import compare_bits

ConvMonitorStyle = Literal["classification", "detection"]


class ConvNonlinearity:
    """A function of each cell of a feature map. A subclass defines :meth:`apply`."""

    usual_init: InitializerName = "glorot"
    is_increasing = False
    """Whether it never falls. Max pooling can then come first, which leaves it less to do.

    A subclass of one that rises inherits this, and must turn it off if its own :meth:`apply` falls anywhere.
    """

    def apply(self, linear_response: Tensor) -> Tensor:
        """The units' outputs, from their inputs."""
        raise NotImplementedError(f"{type(self).__name__} must define apply.")

    def cost_per_cell(self, Y: Tensor, Y_hat: Tensor) -> Tensor | None:
        """What each cell adds to its example's cost, or ``None`` if it has no cost."""
        return None

    def compare(self, targets: Tensor, state: Tensor, style: ConvMonitorStyle | None) -> dict[str, Tensor]:
        """The channels of a last layer."""
        return {"mse": (state - targets).square().mean()}


class IdentityConvNonlinearity(ConvNonlinearity):
    """No nonlinearity. The cost is the squared error, summed over the cells."""

    is_increasing = True

    def apply(self, linear_response: Tensor) -> Tensor:
        return linear_response

    def cost_per_cell(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        return (Y - Y_hat).square()


class RectifierConvNonlinearity(ConvNonlinearity):
    """``z`` where that is positive, and ``left_slope * z`` elsewhere. The gradient at exactly 0 is 0."""

    usual_init = "he"

    @checked
    def __init__(self, left_slope: float = 0.0) -> None:
        self.left_slope = left_slope
        self.is_increasing = left_slope >= 0

    def apply(self, linear_response: Tensor) -> Tensor:
        if not self.left_slope:
            return linear_response.relu()
        return F.leaky_relu(linear_response, self.left_slope) * (linear_response != 0)


class TanhConvNonlinearity(ConvNonlinearity):
    """``tanh(z)``."""

    is_increasing = True

    def apply(self, linear_response: Tensor) -> Tensor:
        return linear_response.tanh()


class SigmoidConvNonlinearity(ConvNonlinearity):
    """``sigmoid(z)``. The cost is the cross-entropy, averaged over the cells.

    A last layer records the share of wrong bits, precision, recall and F1, with each position as one output. The
    ``monitor_style`` ``classification`` adds ``misclass``, the share of the examples with any bit wrong.
    """

    is_increasing = True

    @checked
    def __init__(self, monitor_style: ConvMonitorStyle = "classification") -> None:
        self.monitor_style = monitor_style

    def apply(self, linear_response: Tensor) -> Tensor:
        return attach_logits(linear_response.sigmoid(), linear_response)

    def cost_per_cell(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        return binary_cross_entropy(Y, Y_hat) / Y.shape[1:].numel()

    def compare(self, targets: Tensor, state: Tensor, style: ConvMonitorStyle | None) -> dict[str, Tensor]:
        channels = compare_bits(targets.flatten(2).flatten(0, 1), state.flatten(2).flatten(0, 1), "detection")
        channels["kl"] = binary_cross_entropy(targets, state).mean()
        if (style or self.monitor_style) == "classification":
            channels |= compare_bits(targets.flatten(1), state.flatten(1), "classification")
        return channels
