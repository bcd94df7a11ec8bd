"""Probabilistic max pooling, as a layer of an MLP."""

from typing import Any

from torch import Tensor

from learnkit._support.arguments import Count, checked
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.linear import Linear
from learnkit.layers.statistics import DOTTED, activity_channels
from learnkit.spaces import Batch, Space, VectorSpace


class SoftmaxPool(Linear):
    """A fully connected hidden layer with probabilistic max pooling, as in a deep Boltzmann machine.

    The columns of ``xW + b`` are the logits of binary units, called detectors, in pools of which at most one can be
    on. The output for a pool is the probability that one is: ``sigmoid(logsumexp(xW + b))`` over the pool.

    Args:
        detector_layer_dim: The number of detectors, which is the number of columns of ``W``.
        pool_size: The number of adjacent detectors in a pool. It must divide ``detector_layer_dim``. With 1, the
            units are plain sigmoids.

    Shape:
        - Input: ``(batch, features)``. Images are flattened, and integer labels become one-hot.
        - Output: ``(batch, detector_layer_dim / pool_size)``.
    """

    cost_per_unit = Layer.cost_per_unit
    _inapplicable = ("dim", "use_abs_loss")

    @checked
    def __init__(
        self, detector_layer_dim: Count, layer_name: str | None = None, pool_size: Count = 1, **kwargs: Any
    ) -> None:
        if "dim" in kwargs:
            raise InputError("SoftmaxPool takes its size as detector_layer_dim.", self, "dim")
        super().__init__(detector_layer_dim, layer_name, **kwargs)
        self.pool_size = pool_size
        if detector_layer_dim % pool_size:
            message = f"{self.describe()} has {detector_layer_dim} detectors, which pools of {pool_size} do not divide."
            raise InputError(message, self, "pool_size")

    def set_input_space(self, space: Space) -> None:
        super().set_input_space(space)
        self.output_space = VectorSpace(self.W.shape[1] // self.pool_size)

    def fprop(self, state_below: Batch) -> Tensor:
        pools: Tensor = self.affine(state_below).unflatten(1, (-1, self.pool_size))
        return pools.logsumexp(2).sigmoid()

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        state = self.fprop(state_below) if state is None else state
        return activity_channels(state, DOTTED if self.pool_size == 1 else f"p_{DOTTED}")
