"""A head whose targets are missing for some examples."""

from typing import Any

import torch
from torch import Tensor

from learnkit._support.logits import with_logits
from learnkit._support.nests import map_tensors
from learnkit.engine.whole_batch import count_per_example
from learnkit.errors import InputError
from learnkit.layers.containers import FlattenerLayer
from learnkit.layers.sigmoid import Sigmoid
from learnkit.layers.softmax import Softmax
from learnkit.monitoring.reducers import Reduced, get_direction
from learnkit.spaces import Batch, IndexSpace, Space, VectorSpace


class MaskedTargets(FlattenerLayer):
    """A wrapper for an output layer that leaves out the targets which are missing.

    A missing target is NaN, or for a ``Softmax`` or a ``Sigmoid`` also -1. The layer's cost is the mean over the
    examples that have any target, and each target that is missing costs nothing. Its channels keep their names, and
    those that need targets, such as ``misclass``, are over the examples that have all of this layer's. Put it around
    one head in a :class:`CompositeLayer`, and the others still learn from every example.

    Args:
        raw_layer: The output layer. A ``Softmax`` takes one label for each example, and must be given ``n_classes``.

    Shape:
        - Input and output: those of ``raw_layer``.

    Example:
        >>> import torch
        >>> from learnkit.layers import Linear, MaskedTargets
        >>> from learnkit.models import MLP
        >>> model = MLP([MaskedTargets(Linear(dim=1, irange=0.0))], nvis=2)
        >>> model.cost(torch.tensor([[3.0], [torch.nan]]), model(torch.ones(2, 2))).item()
        9.0
    """

    def size_to_targets(self, values: Space, classes: Space) -> None:
        if isinstance(self.raw_layer, Softmax) and not isinstance(classes, IndexSpace):
            raise InputError(f"Give {self.raw_layer.describe()} its n_classes.", self.raw_layer, "n_classes")
        values = VectorSpace(values.get_total_dimension())
        super().size_to_targets(values, classes if isinstance(classes, IndexSpace) else values)

    def get_target_space(self) -> Space:
        dim = 1 if isinstance(self.raw_layer, Softmax) else self.get_output_space().get_total_dimension()
        return VectorSpace(dim, allows_missing=True)

    def cost(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        return self.cost_per_example(Y, Y_hat).mean()

    def cost_per_example(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        present = self._find_present(Y)
        targets, outputs = self._fill(Y, present), self._unflatten(Y_hat)
        if present.shape[1] == 1:
            costs = self.raw_layer.cost_per_example(targets, outputs) * present[:, 0]
        else:
            costs = (self.raw_layer.cost_per_unit(targets, outputs) * present).sum(1)
        return costs / count_per_example(present.any(1))

    def check_targets(self, Y: Tensor) -> None:
        present = self._find_present(Y)
        if isinstance(self.raw_layer, Softmax):
            labels, classes = Y[present], self.get_output_space().get_total_dimension()
            for wrong in labels[(labels < 0) | (labels >= classes) | (labels != labels.round())][:1].tolist():
                message = f"{self.raw_layer.describe()} has the labels 0 to {classes - 1}, and -1 for none"
                raise InputError(f"{message}, but finds {wrong:g} in the data.", self.raw_layer)
        self.raw_layer.check_targets(self._fill(Y, present))

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        state = self._unflatten(self.fprop(state_below) if state is None else state)
        channels = self.raw_layer.get_layer_monitoring_channels(state_below, state, None)
        if targets is None:
            return channels
        present = self._find_present(targets)
        is_whole = present.all(1)
        kept = is_whole | ~is_whole.any()  # With none, the values have no weight, but there must be some.
        given = state_below, state, self._fill(targets, present)
        given = map_tensors(lambda tensor: with_logits(lambda each: each[kept], tensor), given)
        weight = is_whole.sum()
        for name, value in self.raw_layer.get_layer_monitoring_channels(*given).items():
            if name not in channels and isinstance(value, Tensor):
                channels[name] = Reduced((value * weight, weight), "ratio", get_direction(value))
        return channels

    def _find_present(self, Y: Tensor) -> Tensor:
        return ~Y.isnan() & (Y != -1) if isinstance(self.raw_layer, Softmax | Sigmoid) else ~Y.isnan()

    def _fill(self, Y: Tensor, present: Tensor) -> Batch:
        """Targets as the layer takes them, with zeros for those that are missing."""
        filled, space = torch.where(present, Y, 0), self.raw_layer.get_target_space()
        if isinstance(self.raw_layer, Softmax):
            return IndexSpace(self.get_output_space().get_total_dimension()).convert(filled.long(), space)
        return self.get_output_space().convert(filled, space)
