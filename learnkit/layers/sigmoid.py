"""A layer of independent binary units."""

from typing import Any, Literal

import torch
from torch import Tensor

from learnkit._support.arguments import Count, checked
from learnkit._support.logits import attach_logits, binary_cross_entropy, check_binary_targets
from learnkit.layers.base import has_cost_of
from learnkit.layers.linear import Linear
from learnkit.layers.statistics import summarise
from learnkit.monitoring.reducers import as_scores
from learnkit.spaces import Batch, IndexSpace, Space

MonitorStyle = Literal["detection", "bit_vector_class", "one_hot_class", "classification"]


class Sigmoid(Linear):
    """A fully connected layer whose outputs, ``sigmoid(xW + b)``, are independent probabilities.

    As the last layer it suits a yes-or-no target, or several labels that can be true at once. Its cost is the binary
    cross-entropy, computed from the logits and averaged over both the units and the batch. The targets must lie
    between 0 and 1. To choose one class of several, use :class:`Softmax`.

    Args:
        dim: The number of units. A last layer can leave it out, and takes it from the targets; labels of two
            classes then get one unit.
        monitor_style: How a last layer's channels compare its output with the targets. ``detection`` records the
            share of wrong bits, precision, recall and F1. ``bit_vector_class``, or ``classification``, records as
            ``misclass`` the share of examples with any bit wrong, and ``one_hot_class`` the share whose largest
            unit is the wrong one.

    Shape:
        - Input: ``(batch, features)``. Images are flattened, and integer labels become one-hot.
        - Output and targets: ``(batch, dim)``, from 0 to 1.

    Example:
        >>> import torch
        >>> from learnkit.layers import Sigmoid
        >>> from learnkit.models import MLP
        >>> model = MLP([Sigmoid(dim=2, weights_init="identity")], nvis=2)
        >>> output = model(torch.tensor([[0.0, 2.0]]))
        >>> output.detach()
        tensor([[0.5000, 0.8808]])
        >>> round(model.cost(torch.tensor([[0.0, 1.0]]), output).item(), 3)  # -(log 0.5 + log 0.8808) / 2
        0.41
    """

    _inapplicable = ("use_abs_loss",)

    @checked
    def __init__(
        self,
        dim: Count | None = None,
        layer_name: str | None = None,
        *,
        monitor_style: MonitorStyle = "detection",
        **kwargs: Any,
    ) -> None:
        super().__init__(dim, layer_name, **kwargs)
        self.monitor_style = monitor_style

    def size_to_targets(self, values: Space, classes: Space) -> None:
        if isinstance(classes, IndexSpace) and classes.max_labels == 2:
            self.dim = classes.dim
        else:
            super().size_to_targets(classes, classes)

    def fprop(self, state_below: Batch) -> Tensor:
        z = self.affine(state_below)
        return attach_logits(z.sigmoid(), z)

    def cost_per_unit(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        return binary_cross_entropy(Y, Y_hat) / Y.shape[-1]

    def check_targets(self, Y: Tensor) -> None:
        if has_cost_of(self, Sigmoid):
            check_binary_targets(self.describe(), Y, self)

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        state = self.fprop(state_below) if state is None else state
        channels = super().get_layer_monitoring_channels(state=state)
        return channels if targets is None else channels | compare_bits(targets, state, self.monitor_style)


def compare_bits(targets: Tensor, state: Tensor, style: MonitorStyle) -> dict[str, Tensor]:
    """The channels of a ``monitor_style``."""
    if style == "one_hot_class":
        return {"misclass": (targets.argmax(1) != state.argmax(1)).to(state.dtype).mean()}
    actual = (targets > 0.5).to(state.dtype)
    predicted = (state > 0.5).to(state.dtype)
    wrong = (actual - predicted).abs()
    if style != "detection":
        return {"misclass": wrong.amax(1).mean()}
    hits = (actual * predicted).sum(0)
    counts = hits, predicted.sum(0), actual.sum(0)
    channels = {"01_loss": wrong.mean(), "kl": binary_cross_entropy(targets, state).mean()}
    for name, scores in _detection_scores(*counts).items():
        channels |= as_scores(summarise(f"per_output_{name}", scores))
    return channels | as_scores(_detection_scores(*map(torch.sum, counts)))


def _detection_scores(hits: Tensor, predicted: Tensor, actual: Tensor) -> dict[str, Tensor]:
    return {
        "precision": hits / predicted.clamp(min=1),
        "recall": hits / actual.clamp(min=1),
        "f1": 2 * hits / (predicted + actual).clamp(min=1),
    }
