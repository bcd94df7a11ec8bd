"""The layers of a DBM above the data."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit import layers
from learnkit._support.arguments import Count, Fraction, Natural, NonNegative, Positive, checked
from learnkit._support.logits import attach_logits
from learnkit.errors import InputError
from learnkit.layers.dense_base import Dense
from learnkit.layers.statistics import DOTTED, activity_channels
from learnkit.models.draws import sample_bits, sample_one_hot
from learnkit.spaces import Batch, Space, VectorSpace

State = Any
"""A batch of one layer's units, drawn or as means: a tensor, or ``(pools, detectors)`` for a pooling layer."""


class HiddenLayer(Dense):
    """The base class of the hidden layers of a deep Boltzmann machine.

    Each adds ``-(state_below @ W + b) @ h`` to the energy, where ``h`` is its own *state*: a batch of its units, drawn
    or as means. In its methods, ``state_below`` is the ``upward_state`` of the layer below, and ``message`` is the
    ``downward_message`` of the layer above, or ``None`` for the top layer.

    A subclass also inherits from a layer that makes ``W`` and ``b``, such as :class:`~learnkit.layers.Linear`, and
    defines :meth:`activate` and :meth:`draw`.

    Shape:
        - Input: ``(batch, units below)``.
        - Output: ``(batch, units)``, which is also the shape of a ``message``.
    """

    center = False
    offset: Tensor | None

    def activate(self, z: Tensor, message: Tensor | None = None) -> State:
        """Return the mean state, given the pre-activation ``z`` from below and the ``message`` from above."""
        raise NotImplementedError

    def draw(self, means: State) -> State:
        """Draw a state that has the given ``means``."""
        raise NotImplementedError

    def get_detectors(self, state: State) -> Tensor:
        """Return the detectors of a ``state``: the units that have weights from below. By default those are all."""
        units: Tensor = state
        return units

    def pool(self, detectors: Tensor) -> Tensor:
        """Return the units that the layer above sees, given the ``detectors``. By default they are the same."""
        return detectors

    def set_input_space(self, space: Space) -> None:
        super().set_input_space(space)
        with torch.no_grad():
            biases = self.affine(self.W.new_zeros(1, len(self.W)))
            means = self.get_detectors(self.activate(biases))
        self.register_buffer("offset", means[0].clone() if self.center else None)

    def fprop(self, state_below: Batch) -> Tensor:
        """Return the mean output for ``state_below``, as if there were no layer above."""
        return self.get_output(self.mf_update(state_below))

    def get_output(self, state: State) -> Tensor:
        """Return what a DBM outputs when this is its top layer, in the given ``state``."""
        return self.pool(self.get_detectors(state))

    def mf_update(self, state_below: Tensor, message: Tensor | None = None) -> State:
        """Return the mean state, given both neighbours. This is one mean-field update."""
        return self.activate(self.affine(state_below), message)

    def sample(self, state_below: Tensor, message: Tensor | None = None) -> State:
        """Draw a state, given both neighbours. This is one Gibbs update."""
        return self.draw(self.mf_update(state_below, message))

    def make_state(self, num_examples: int) -> State:
        """Draw a state of ``num_examples`` rows from the biases, as if the layer had no neighbour."""
        return self.sample(self.W.new_zeros(num_examples, len(self.W)))

    def downward_state(self, state: State) -> Tensor:
        """Return the detectors of a ``state``, less their offset if the layer is centred."""
        detectors = self.get_detectors(state)
        return detectors if self.offset is None else detectors - self.offset

    def upward_state(self, state: State) -> Tensor:
        """Return what the layer above multiplies by its weights, when this layer is in ``state``."""
        return self.pool(self.downward_state(state))

    def downward_message(self, state: State) -> Tensor:
        """Return this layer's input to the one below, ``(batch, units below)``, when it is in ``state``."""
        return self.downward_state(state) @ self.W.T

    def energy(self, state: State, state_below: Tensor) -> Tensor:
        """Return the part of the energy that involves this layer's parameters, of shape ``(batch,)``."""
        return -(self.affine(state_below) * self.downward_state(state)).sum(1)

    def get_state_channels(self, state: State) -> dict[str, Any]:
        """Return the values to monitor for the mean-field ``state``, as scalar tensors by name."""
        return {}


class BinaryVectorMaxPool(HiddenLayer, layers.Linear):
    """A hidden layer of binary units for a deep Boltzmann machine, with optional probabilistic max pooling.

    The units that have weights from below are called detectors. They form pools, in each of which at most one is on.
    The layer's state is the pair ``(pools, detectors)``, where a pool is on if any of its detectors is. The layer
    above sees the pools.

    Args:
        detector_layer_dim: The number of detectors, which is the number of columns of ``W``.
        pool_size: The number of adjacent detectors in a pool. It must divide ``detector_layer_dim``. With 1, pools
            and detectors are the same, and are plain binary units.

    Shape:
        - Input: ``(batch, units below)``.
        - Output: the pools, ``(batch, detector_layer_dim / pool_size)``.
    """

    cost_per_unit = layers.Layer.cost_per_unit

    @checked
    def __init__(
        self,
        detector_layer_dim: Count,
        pool_size: Count = 1,
        layer_name: str | None = None,
        irange: NonNegative | None = None,
        sparse_init: Natural | None = None,
        sparse_stdev: NonNegative = 1.0,
        include_prob: Fraction = 1.0,
        init_bias: Any = 0.0,
        W_lr_scale: NonNegative | None = None,
        b_lr_scale: NonNegative | None = None,
        center: bool = False,
        mask_weights: Any = None,
        max_col_norm: Positive | None = None,
    ) -> None:
        layers.Linear.__init__(
            self,
            detector_layer_dim,
            layer_name,
            irange=irange,
            sparse_init=sparse_init,
            sparse_stdev=sparse_stdev,
            include_prob=include_prob,
            init_bias=init_bias,
            W_lr_scale=W_lr_scale,
            b_lr_scale=b_lr_scale,
            mask_weights=mask_weights,
            max_col_norm=max_col_norm,
        )
        if detector_layer_dim % pool_size:
            message = f"{self.describe()} cannot split {detector_layer_dim} detectors into pools of {pool_size}."
            raise InputError(message, self, "pool_size")
        self.detector_layer_dim = detector_layer_dim
        self.pool_size = pool_size
        self.center = center

    def set_input_space(self, space: Space) -> None:
        super().set_input_space(space)
        self.output_space = VectorSpace(self.detector_layer_dim // self.pool_size)

    def activate(self, z: Tensor, message: Tensor | None = None) -> State:
        if self.pool_size == 1:
            return self._with_pools((z if message is None else z + message).sigmoid())
        logits = self._group(z) if message is None else self._group(z) + message.unsqueeze(-1)
        return self._with_pools(F.pad(logits, (0, 1)).softmax(-1)[..., :-1].flatten(1))  # The extra choice is "off".

    def draw(self, means: State) -> State:
        p, h = means
        if self.pool_size == 1:
            return self._with_pools(sample_bits(h))
        choices = torch.cat([self._group(h), (1 - p).relu().unsqueeze(-1)], -1)
        return self._with_pools(sample_one_hot(choices)[..., :-1].flatten(1))

    def get_detectors(self, state: State) -> Tensor:
        return super().get_detectors(state[1])

    def pool(self, detectors: Tensor) -> Tensor:
        return detectors if self.pool_size == 1 else self._group(detectors).sum(-1)

    def get_state_channels(self, state: State) -> dict[str, Any]:
        channels: dict[str, Any] = {}
        for prefix, units in zip([""] if self.pool_size == 1 else ["p_", "h_"], state, strict=False):
            channels |= activity_channels(units, prefix + DOTTED)
        return channels

    def _group(self, detectors: Tensor) -> Tensor:
        return torch.unflatten(detectors, -1, (-1, self.pool_size))

    def _with_pools(self, detectors: Tensor) -> State:
        return self.pool(detectors), detectors


class Softmax(HiddenLayer, layers.Softmax):
    """A hidden layer for a deep Boltzmann machine in which exactly one unit is on, to stand for a class.

    As the top layer it holds the labels for a cost that is ``supervised``, and makes the model a classifier. For an
    MLP, use :class:`learnkit.layers.Softmax`.

    Args:
        n_classes: The number of classes. A top layer can leave it out, and takes it from the targets.
        sparse_istdev: The standard deviation of the weights that ``sparse_init`` draws.

    Shape:
        - Input: ``(batch, units below)``.
        - Output: ``(batch, n_classes)``. The means are probabilities, and a drawn state is one-hot.

    Example:
        >>> import torch
        >>> from learnkit.models import DBM, dbm
        >>> hidden_layers = [dbm.BinaryVectorMaxPool(8), dbm.Softmax(n_classes=4, irange=0.0)]
        >>> model = DBM(visible_layer=dbm.BinaryVector(nvis=6), hidden_layers=hidden_layers, seed=0)
        >>> V = torch.ones(1, 6)
        >>> model(V).tolist()  # With zero weights, all classes are alike.
        [[0.25, 0.25, 0.25, 0.25]]
        >>> model.mf(V, Y=torch.tensor([[0.0, 0.0, 1.0, 0.0]]))[-1].tolist()  # Labels clamp it.
        [[0.0, 0.0, 1.0, 0.0]]
    """

    @checked
    def __init__(
        self,
        n_classes: Count | None = None,
        layer_name: str | None = None,
        irange: NonNegative | None = None,
        sparse_init: Natural | None = None,
        sparse_istdev: NonNegative = 1.0,
        W_lr_scale: NonNegative | None = None,
        b_lr_scale: NonNegative | None = None,
        max_col_norm: Positive | None = None,
        center: bool = False,
    ) -> None:
        layers.Softmax.__init__(
            self, n_classes, layer_name, irange, None, sparse_init, W_lr_scale, b_lr_scale, max_col_norm=max_col_norm
        )
        self.sparse_istdev = sparse_istdev
        self.center = center

    def set_input_space(self, space: Space) -> None:
        super().set_input_space(space)
        if self.sparse_init is not None:
            self.W.detach().mul_(self.sparse_istdev)

    def activate(self, z: Tensor, message: Tensor | None = None) -> State:
        z = z if message is None else z + message
        return attach_logits(z.softmax(-1), z, is_softmax=True)

    def draw(self, means: State) -> State:
        return sample_one_hot(means)

    def get_parameter_channels(self) -> dict[str, Any]:
        return {}

    def get_state_channels(self, state: State) -> dict[str, Any]:
        return self.get_layer_monitoring_channels(state=state)
