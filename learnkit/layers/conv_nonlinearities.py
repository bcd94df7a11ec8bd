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
    """The base class of the elementwise activations that a :class:`ConvElemwise` layer takes.

    A subclass defines :meth:`apply`. For its layer to serve as the last one, it also defines :meth:`cost_per_cell`.
    """

    usual_init: InitializerName = "glorot"
    is_increasing = False
    """Whether it never falls. Max pooling can then come first, which leaves it less to do.

    A subclass of one that rises inherits this, and must turn it off if its own :meth:`apply` falls anywhere.
    """

    def apply(self, linear_response: Tensor) -> Tensor:
        """Return the activation of ``linear_response``, which has the shape ``(batch, channels, rows, columns)``."""
        raise NotImplementedError(f"{type(self).__name__} must define apply.")

    def cost_per_cell(self, Y: Tensor, Y_hat: Tensor) -> Tensor | None:
        """Return what each value of the output ``Y_hat`` adds to its example's loss, given the targets ``Y``.

        The result has the shape of ``Y``. ``None`` means that the activation has no cost.
        """
        return None

    def compare(self, targets: Tensor, state: Tensor, style: ConvMonitorStyle | None) -> dict[str, Tensor]:
        """Return a last layer's channels, from its output ``state``, the ``targets`` and its ``monitor_style``."""
        return {"mse": (state - targets).square().mean()}


class IdentityConvNonlinearity(ConvNonlinearity):
    """The identity as a convolutional layer's activation, which leaves the layer linear.

    As the last layer its cost is the squared error, summed over the channels and positions.
    """

    is_increasing = True

    def apply(self, linear_response: Tensor) -> Tensor:
        return linear_response

    def cost_per_cell(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        return (Y - Y_hat).square()


class RectifierConvNonlinearity(ConvNonlinearity):
    """The ReLU, or leaky ReLU, as a convolutional layer's activation.

    It gives ``z`` where that is positive, and ``left_slope * z`` elsewhere. The gradient at exactly 0 is 0.

    Args:
        left_slope: The slope for negative values. The default of 0 is ReLU.
    """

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
    """The hyperbolic tangent as a convolutional layer's activation."""

    is_increasing = True

    def apply(self, linear_response: Tensor) -> Tensor:
        return linear_response.tanh()


class SigmoidConvNonlinearity(ConvNonlinearity):
    """The logistic sigmoid as a convolutional layer's activation, which gives a probability at each position.

    As the last layer its cost is the binary cross-entropy, averaged over the channels and positions.

    Args:
        monitor_style: Which channels a last layer records. ``detection`` gives the share of wrong bits, precision,
            recall and F1, with each position as one output. ``classification`` adds ``misclass``, the share of the
            examples with any bit wrong.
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
