"""The base of both dense and convolutional layers: weights ``W``, biases ``b``, and how those start and learn."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from learnkit._support.arguments import Natural, NonNegative, checked
from learnkit._support.torch_private import own_parameters
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.initializers import InitializerName, WeightsInit, draw_sparse, find_initializer
from learnkit.spaces.arrays import as_array, as_tensor


class Weighted(Layer):
    """A layer with weights ``W`` and perhaps biases ``b``.

    Args:
        irange: Draw the initial weights uniformly between ``-irange`` and ``irange``. Give at most one way of
            drawing them. With none, rectifier and softplus layers follow He's rule and the others Glorot's.
        istdev: Draw the initial weights from a normal distribution with this standard deviation.
        sparse_init: Give each unit this many initial weights from a normal distribution, at random places, and
            start the rest at zero.
        weights_init: Draw the initial weights by the rule ``glorot``, ``he``, ``orthogonal`` or ``identity``, by an
            :class:`~learnkit.layers.Initializer`, or by a function of ``(rng, inputs, outputs)`` that returns them.
        W_lr_scale: A factor for the learning rate of the weights. By default it is 1.
        b_lr_scale: A factor for the learning rate of the biases. By default it is 1.
    """

    W: nn.Parameter
    b: nn.Parameter | None
    usual_init: ClassVar[InitializerName] = "glorot"

    @checked
    def __init__(
        self,
        layer_name: str | None = None,
        irange: NonNegative | None = None,
        istdev: NonNegative | None = None,
        sparse_init: Natural | None = None,
        weights_init: WeightsInit | None = None,
        W_lr_scale: NonNegative | None = None,
        b_lr_scale: NonNegative | None = None,
    ) -> None:
        super().__init__(layer_name)
        schemes = {"irange": irange, "istdev": istdev, "sparse_init": sparse_init, "weights_init": weights_init}
        given = [name for name, value in schemes.items() if value is not None]
        if len(given) > 1:
            raise InputError(f"Give {self.describe()} only one of {' and '.join(given)}.", self, given[1])
        self.irange = irange
        self.istdev = istdev
        self.sparse_init = sparse_init
        self.weights_init = None if weights_init is None else find_initializer(weights_init, self)
        self.W_lr_scale = W_lr_scale
        self.b_lr_scale = b_lr_scale

    def _draw_weights(self, allowed: np.ndarray) -> np.ndarray:
        """Initial weights in the shape of the boolean matrix ``allowed``, which is (inputs, outputs)."""
        if self.irange is not None:
            return self.rng.uniform(-self.irange, self.irange, allowed.shape)
        if self.istdev is not None:
            return self.rng.randn(*allowed.shape) * self.istdev
        if self.sparse_init is not None:
            return draw_sparse(self.rng, allowed, self.sparse_init, self)
        weights = find_initializer(self.weights_init or self._get_usual_init(), self)(self.rng, *allowed.shape)
        if np.shape(weights) != allowed.shape:
            message = f"{self.describe()} needs weights of shape {allowed.shape}, but was drawn {np.shape(weights)}."
            raise InputError(message, self, "weights_init")
        return weights

    def _get_usual_init(self) -> InitializerName:
        """The initialisation to use when none is given."""
        return self.usual_init

    def get_lr_scalers(self) -> dict[Tensor, float]:
        scales = [(own_parameters(self).get("W"), self.W_lr_scale), (own_parameters(self).get("b"), self.b_lr_scale)]
        scalers = super().get_lr_scalers()
        scalers.update((each, scale) for each, scale in scales if each is not None and scale is not None)
        return scalers

    def get_decayed_weights(self) -> list[Tensor]:
        biases = own_parameters(self).get("b")  # Those of a convolution may have several axes.
        return [weights for weights in super().get_decayed_weights() if weights is not biases]

    def get_biases(self) -> np.ndarray | None:
        """Return a copy of ``b`` as a NumPy array, or ``None`` if the layer has no biases."""
        biases = own_parameters(self).get("b")
        return None if biases is None else as_array(biases).copy()

    def set_weights(self, weights: Any) -> None:
        """Copy ``weights``, an array or tensor of the same shape, into ``W``."""
        self._assign("W", weights)

    def set_biases(self, biases: Any) -> None:
        """Copy ``biases``, an array or tensor of the same shape, into ``b``."""
        self._assign("b", biases)

    def _assign(self, name: str, values: Any) -> None:
        self.get_output_space()  # An unbuilt layer says so here.
        parameter = own_parameters(self).get(name)
        if parameter is None:
            raise InputError(f"{self.describe()} has no {name}.", self)
        given = tuple(np.shape(values))
        wanted = tuple(parameter.shape)
        if given != wanted:
            raise InputError(f"{name} of {self.describe()} has shape {wanted}, but the values have {given}.")
        with torch.no_grad():
            parameter.copy_(as_tensor(values))
