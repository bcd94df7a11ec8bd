"""Layers in which a step looks at the other steps of its sequence."""

from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from learnkit._support.arguments import Count, checked
from learnkit._support.memory import claim_weights
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.initializers import Glorot
from learnkit.layers.statistics import named_norm_channels
from learnkit.layers.steps import get_step_vectors, require_sequences
from learnkit.layers.trainable import make_parameter
from learnkit.layers.vectors import count_inputs
from learnkit.spaces import Batch, SequenceSpace, Space, VectorSpace


class Attention(Layer):
    """A layer of multi-head self-attention, in which each step of a sequence looks at other steps.

    The three blocks of columns of ``xW + b`` are the queries, keys and values. Each head takes its share of each
    block and gives ``softmax(q @ k.T / sqrt(width)) @ v``, ignoring padding. The heads, side by side, go through a
    linear map with ``W_out`` and ``b_out``. Put a :class:`PositionalEncoding` below it where order matters.

    Args:
        dim: The width of the output, and of the queries, keys and values. By default it is that of the input.
        heads: The number of heads. It must divide ``dim``.
        causal: Whether a step sees only itself and earlier steps, as predicting the next step demands. Turn it off
            to let each step see the whole sequence.
        residual: Whether to add the input to the output. The two must then be equally wide.

    Shape:
        - Input: a pair of data ``(time, batch, features)`` and a mask ``(time, batch)``, which is 0 at padding.
        - Output: a pair of data ``(time, batch, dim)``, which is 0 at padding, and that mask.
    """

    takes_sequences = True
    input_space: SequenceSpace
    W: nn.Parameter
    b: nn.Parameter
    W_out: nn.Parameter
    b_out: nn.Parameter

    @checked
    def __init__(
        self,
        dim: Count | None = None,
        layer_name: str | None = None,
        heads: Count = 1,
        causal: bool = True,
        residual: bool = False,
    ) -> None:
        super().__init__(layer_name)
        self.dim = dim
        self.heads = heads
        self.causal = causal
        self.residual = residual

    def set_input_space(self, space: Space) -> None:
        self.input_space = require_sequences(self, space)
        inputs = count_inputs(self.input_space.space)
        dim = self.dim or inputs
        self.dim = dim
        if dim % self.heads:
            raise InputError(f"{self.describe()} cannot share {dim} units among {self.heads} heads.", self, "heads")
        if self.residual and dim != inputs:
            raise InputError(f"{self.describe()} cannot add its {inputs} inputs to {dim} outputs.", self, "residual")
        claim_weights((inputs + dim, 3 * dim), self)
        self.W = make_parameter(Glorot()(self.rng, inputs, 3 * dim))
        self.b = make_parameter(np.zeros(3 * dim))
        self.W_out = make_parameter(Glorot()(self.rng, dim, dim))
        self.b_out = make_parameter(np.zeros(dim))
        self.output_space = SequenceSpace(VectorSpace(dim))

    def fprop(self, state_below: Batch) -> Batch:
        inputs = get_step_vectors(self.input_space, state_below)
        mask = state_below[1]
        projected = (inputs @ self.W + self.b).unflatten(-1, (3, self.heads, -1))
        queries, keys, values = projected.permute(2, 1, 3, 0, 4)  # Each is (batch, heads, time, width).
        # Padding sees itself, so that no softmax is over nothing.
        visible = (mask != 0).t()[:, None, None] | torch.eye(mask.shape[0], dtype=torch.bool, device=mask.device)
        mixed = F.scaled_dot_product_attention(queries, keys, values, visible.tril() if self.causal else visible)
        outputs = mixed.permute(2, 0, 1, 3).flatten(2) @ self.W_out + self.b_out
        return (outputs + inputs if self.residual else outputs).masked_fill(mask[..., None] == 0, 0), mask

    def get_parameter_channels(self) -> dict[str, Any]:
        return named_norm_channels(self, ["W", "W_out"])


class PositionalEncoding(Layer):
    """A layer that adds sinusoidal position encodings to a sequence, so that attention can tell where each step is.

    At step ``t`` of a sequence with ``dim`` features, feature ``2k`` gains ``sin(t / 10000 ** (2k / dim))``, and
    feature ``2k + 1`` gains the cosine. Steps are counted from 0, and padding is not counted. It has no parameters.

    Shape:
        - Input: a pair of data ``(time, batch, features)`` and a mask ``(time, batch)``, which is 0 at padding.
        - Output: the same shapes.
    """

    takes_sequences = True
    input_space: SequenceSpace

    def set_input_space(self, space: Space) -> None:
        self.input_space = require_sequences(self, space)
        self.output_space = SequenceSpace(VectorSpace(count_inputs(self.input_space.space)))

    def fprop(self, state_below: Batch) -> Batch:
        inputs = get_step_vectors(self.input_space, state_below)
        mask = state_below[1]
        dim = inputs.shape[-1]
        real = mask[..., None] != 0
        positions = real.cumsum(0) - 1
        exponents = torch.arange(0, dim, 2, dtype=inputs.dtype, device=mask.device) / dim
        angles = positions / 10000**exponents
        waves = torch.stack([angles.sin(), angles.cos()], -1).flatten(2)[..., :dim]
        return (inputs + waves).masked_fill(~real, 0), mask


class SequencePooling(Layer):
    """A layer that sums up each sequence in one vector, ignoring its padding.

    A sequence that is all padding gives zeros.

    Args:
        mode: How the steps are pooled: by their ``mean``, their ``max``, or taking the ``last``. With ``attention``
            it is a mean weighted by the softmax of ``x @ query``, where ``query`` is learned and starts at zero.

    Shape:
        - Input: a pair of data ``(time, batch, features)`` and a mask ``(time, batch)``, which is 0 at padding.
        - Output: ``(batch, features)``.
    """

    takes_sequences = True
    input_space: SequenceSpace
    query: nn.Parameter

    @checked
    def __init__(
        self, mode: Literal["mean", "max", "last", "attention"] = "mean", layer_name: str | None = None
    ) -> None:
        super().__init__(layer_name)
        self.mode = mode

    def set_input_space(self, space: Space) -> None:
        self.input_space = require_sequences(self, space)
        dim = count_inputs(self.input_space.space)
        self.output_space = VectorSpace(dim)
        if self.mode == "attention":
            self.query = make_parameter(np.zeros(dim))

    def fprop(self, state_below: Batch) -> Tensor:
        inputs = get_step_vectors(self.input_space, state_below)
        real = state_below[1][..., None] != 0
        lowest = torch.finfo(inputs.dtype).min
        if self.mode == "max":
            return inputs.masked_fill(~real, lowest).amax(0).masked_fill(~real.any(0), 0)
        if self.mode == "attention":
            weights = (inputs @ self.query[:, None]).to(inputs.dtype).masked_fill(~real, lowest).softmax(0)
        elif self.mode == "last":
            weights = real.cumsum(0) == real.sum(0)
        else:
            weights = 1 / real.sum(0).clamp(min=1).to(inputs.dtype)
        return torch.sum(inputs * (weights * real), 0)
