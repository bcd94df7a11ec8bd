"""What all fully connected layers share: ``xW + b``, its initialisation and its limits."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from learnkit.arguments import Count, NonNegative, Positive, checked
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.initializers import Initializer, InitializerName, draw_sparse, find_initializer
from learnkit.layers.statistics import limit_norms, norm_channels
from learnkit.layers.trainable import make_parameter
from learnkit.spaces import Batch, CompositeSpace, IndexSpace, Space, VectorSpace


class Affine(Layer):
    """A layer with weights ``W`` of shape (inputs, outputs) and biases ``b``. Any input is flattened first."""

    W: nn.Parameter
    b: nn.Parameter | None
    usual_init: ClassVar[InitializerName] = "glorot"

    @checked
    def __init__(
        self,
        layer_name: str | None = None,
        irange: NonNegative | None = None,
        istdev: NonNegative | None = None,
        sparse_init: Count | None = None,
        weights_init: Initializer | InitializerName | None = None,
        W_lr_scale: NonNegative | None = None,
        b_lr_scale: NonNegative | None = None,
        max_row_norm: Positive | None = None,
        max_col_norm: Positive | None = None,
        min_col_norm: NonNegative | None = None,
    ) -> None:
        super().__init__(layer_name)
        schemes = {"irange": irange, "istdev": istdev, "sparse_init": sparse_init, "weights_init": weights_init}
        if len(given := [name for name, value in schemes.items() if value is not None]) > 1:
            raise InputError(f"Give {self.describe()} only one of {' and '.join(given)}.", self, given[1])
        if min_col_norm is not None and max_col_norm is not None and min_col_norm > max_col_norm:
            raise InputError(f"min_col_norm {min_col_norm} is above max_col_norm {max_col_norm}.", self, "min_col_norm")
        self.irange, self.istdev, self.sparse_init = irange, istdev, sparse_init
        self.weights_init = None if weights_init is None else find_initializer(weights_init, self)
        self.W_lr_scale, self.b_lr_scale = W_lr_scale, b_lr_scale
        self.max_row_norm, self.max_col_norm, self.min_col_norm = max_row_norm, max_col_norm, min_col_norm

    def draw_weights(self, allowed: np.ndarray) -> np.ndarray:
        """Initial weights in the shape of the boolean matrix ``allowed``."""
        if self.irange is not None:
            return self.rng.uniform(-self.irange, self.irange, allowed.shape)
        if self.istdev is not None:
            return self.rng.randn(*allowed.shape) * self.istdev
        if self.sparse_init is not None:
            return draw_sparse(self.rng, allowed, self.sparse_init, self)
        return find_initializer(self.weights_init or self.usual_init, self)(self.rng, *allowed.shape)

    def make_parameters(self, weights: np.ndarray, biases: Any) -> None:
        """Make ``W``, and ``b`` from a number or a vector, or not at all from ``None``."""
        self.W = make_parameter(weights)
        self.b = None if biases is None else make_parameter(self.spread_over_units(biases, "init_bias"))

    def spread_over_units(self, values: Any, argument: str) -> np.ndarray:
        units = self.W.shape[1]
        if np.size(values) not in (1, units):
            raise InputError(
                f"{self.describe()} has {units} units, but {argument} has {np.size(values)}.", self, argument
            )
        return np.zeros(units) + np.ravel(values)

    def flatten_input(self, state_below: Batch) -> Tensor:
        return as_vectors(self.get_input_space(), state_below)

    def affine(self, state_below: Batch) -> Tensor:
        """``xW + b``."""
        inputs, weights, biases = self.flatten_input(state_below), self.W, self.b
        return inputs @ weights if biases is None else torch.addmm(biases, inputs, weights)

    def enforce_constraints(self) -> None:
        if self.max_col_norm is not None or self.min_col_norm is not None:
            limit_norms(self.W, 0, self.min_col_norm, self.max_col_norm)
        if self.max_row_norm is not None:
            limit_norms(self.W, 1, None, self.max_row_norm)

    def get_lr_scalers(self) -> dict[Tensor, float]:
        scales = [(self._parameters.get("W"), self.W_lr_scale), (self._parameters.get("b"), self.b_lr_scale)]
        return {parameter: scale for parameter, scale in scales if parameter is not None and scale is not None}

    def get_parameter_channels(self) -> dict[str, Any]:
        return norm_channels(self.W) if "W" in self._parameters else {}

    def get_biases(self) -> np.ndarray | None:
        """A copy of ``b``."""
        return None if self.b is None else self.b.detach().cpu().numpy().copy()

    def extra_repr(self) -> str:
        if self.input_space is None:
            return ""
        return f"{count_inputs(self.input_space)} -> {self.get_output_space().get_total_dimension()}"

    def missing_size(self, argument: str) -> InputError:
        return InputError(f"{self.describe()} needs {argument}. Only a last layer can take it from the data.", self)


def count_inputs(space: Space) -> int:
    """The width of ``space`` as vectors, in which labels are one-hot."""
    if isinstance(space, CompositeSpace):
        return sum(map(count_inputs, space.components))
    return space.get_total_dimension() * (space.max_labels if isinstance(space, IndexSpace) else 1)


def as_vectors(space: Space, batch: Batch) -> Tensor:
    """``batch`` as rows of ``count_inputs(space)`` numbers."""
    if isinstance(space, CompositeSpace):
        return torch.cat([as_vectors(*pair) for pair in zip(space.components, batch, strict=True)], dim=1)
    if isinstance(space, VectorSpace):
        rows: Tensor = batch if batch.is_floating_point() else batch.to(torch.get_default_dtype())
    else:
        rows = space.convert(batch, VectorSpace(count_inputs(space), dtype=None))
    return rows
