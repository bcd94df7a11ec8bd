"""The base of fully connected layers: ``xW + b``, its initialisation and its limits."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from learnkit._support.arguments import Natural, NonNegative, Positive, checked
from learnkit._support.torch_private import own_parameters
from learnkit.errors import InputError
from learnkit.layers.initializers import WeightsInit
from learnkit.layers.statistics import limit_norms, norm_channels
from learnkit.layers.trainable import make_parameter
from learnkit.layers.vectors import as_vectors
from learnkit.layers.weighted_base import Weighted
from learnkit.spaces import Batch, VectorSpace


class Dense(Weighted):
    """A fully connected layer, with weights ``W`` of shape (inputs, outputs). Any input is flattened first.

    Args:
        max_row_norm: The upper limit on the L2 norm of each input's outgoing weights, a row of ``W``. Rows that
            exceed it are scaled down after each step. By default there is no limit.
        max_col_norm: The upper limit on the L2 norm of each unit's incoming weights, a column of ``W``: the
            max-norm constraint. Columns that exceed it are scaled down after each step. By default there is no limit.
        min_col_norm: The lower limit on the L2 norm of each column of ``W``. By default there is no limit.
    """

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
        max_row_norm: Positive | None = None,
        max_col_norm: Positive | None = None,
        min_col_norm: NonNegative | None = None,
    ) -> None:
        super().__init__(layer_name, irange, istdev, sparse_init, weights_init, W_lr_scale, b_lr_scale)
        if min_col_norm is not None and max_col_norm is not None and min_col_norm > max_col_norm:
            raise InputError(f"min_col_norm {min_col_norm} is above max_col_norm {max_col_norm}.", self, "min_col_norm")
        self.max_row_norm = max_row_norm
        self.max_col_norm = max_col_norm
        self.min_col_norm = min_col_norm

    def _make_parameters(self, weights: np.ndarray, biases: np.ndarray | None) -> None:
        self.W = make_parameter(weights)
        self.b = None if biases is None else make_parameter(biases)

    def _flatten_input(self, state_below: Batch) -> Tensor:
        return as_vectors(self.get_input_space(), state_below)

    def affine(self, state_below: Batch) -> Tensor:
        """Return the pre-activation ``xW + b`` of a batch, with a row for each example and the columns of ``W``."""
        # Not as attributes, since a small model's step notices how slowly a module finds those.
        weights = own_parameters(self).get("W")
        biases = own_parameters(self).get("b")
        if weights is None or "b" not in own_parameters(self):  # It has no biases, is parametrised, or is not built.
            self.get_output_space()
            weights = self.W
            biases = self.b
        is_flat = type(self.input_space) is VectorSpace and state_below.dtype is weights.dtype
        inputs = state_below if is_flat else self._flatten_input(state_below)
        return inputs @ weights if biases is None else torch.addmm(biases, inputs, weights)

    def enforce_constraints(self) -> None:
        if self.max_col_norm is not None or self.min_col_norm is not None:
            limit_norms(self.W, 0, self.min_col_norm, self.max_col_norm)
        if self.max_row_norm is not None:
            limit_norms(self.W, 1, None, self.max_row_norm)

    def get_parameter_channels(self) -> dict[str, Any]:
        return norm_channels(self.W) if "W" in own_parameters(self) else {}

    def _missing_size(self, argument: str) -> InputError:
        return InputError(f"{self.describe()} needs {argument}. Only a last layer can take it from the data.", self)
