"""Recurrent layers whose gates decide what the state keeps."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.arguments import Count, checked
from learnkit.layers.recurrent import Recurrent, Weights, call_kernel

# Added to a gate's input, this opens or shuts it exactly, in any precision.
_SATURATION = 1e4


class LSTM(Recurrent):
    """A long short-term memory layer, which is a recurrent layer with a gated memory cell.

    It is like one layer of ``torch.nn.LSTM``. At each step, the four blocks of columns of ``xW + b + hU`` give the
    input, forget and output gates ``i``, ``f`` and ``o`` by a sigmoid, and the candidate ``g`` by a tanh. Then
    ``c = f * c + i * g`` and ``h = o * tanh(c)``. Both start at zero, and a step whose mask is 0 changes neither.

    Args:
        input_gate_init_bias: The initial bias of the input gate. By default it is ``init_bias``.
        forget_gate_init_bias: The initial bias of the forget gate. By default it is ``init_bias``. With 1 or more,
            the untrained layer remembers for longer.
        output_gate_init_bias: The initial bias of the output gate. By default it is ``init_bias``.

    Shape:
        - Input: a pair of data ``(time, batch, features)`` and a mask ``(time, batch)``, which is 0 at padding.
        - Output: a pair of states ``(time, batch, dim)`` and that mask; with ``indices``, only ``(batch, dim)``.

    Example:
        A classifier of whole sequences, whatever their lengths:

        >>> from learnkit.layers import LSTM, Softmax
        >>> from learnkit.models import MLP
        >>> from learnkit.spaces import SequenceSpace, VectorSpace
        >>> space = SequenceSpace(VectorSpace(1))
        >>> model = MLP([LSTM(dim=8, indices=[-1]), Softmax(3)], input_space=space, seed=0)
        >>> model(space.pad([[1, 2, 3, 4], [5]])).shape
        torch.Size([2, 3])
    """

    _blocks = 4
    _inapplicable = ("nonlinearity",)

    @checked
    def __init__(
        self,
        dim: Count,
        layer_name: str | None = None,
        *,
        input_gate_init_bias: float | None = None,
        forget_gate_init_bias: float | None = None,
        output_gate_init_bias: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dim, layer_name, **kwargs)
        self.input_gate_init_bias = input_gate_init_bias
        self.forget_gate_init_bias = forget_gate_init_bias
        self.output_gate_init_bias = output_gate_init_bias

    def get_zero_state(self, examples: int) -> Tensor:
        """Return the state at the start of a sequence: ``h`` and ``c`` side by side, ``(examples, 2 * dim)``."""
        return self.b.new_zeros(examples, 2 * self.dim)

    def _run(self, inputs: Tensor, real: Tensor, start: Tensor, weights: Weights) -> tuple[Tensor, list[Tensor]]:
        # The kernel gives only the very last cell. One more input, on at padding, shuts the input gate and
        # opens the forget gate, so that this is the cell of the last real step. Packing would be slower.
        W, U, b = weights
        hold = b.new_full((self.dim,), _SATURATION)
        W = torch.cat([W, F.pad(torch.cat([-hold, hold]), (0, 2 * self.dim))[None]])
        inputs = torch.cat([inputs, (1 - real[..., None]).to(inputs.dtype)], -1)
        hidden = [part[None].contiguous() for part in start.chunk(2, 1)]
        states, _, cell = call_kernel(torch.lstm, inputs, hidden, (W, U, b), [0, 1, 3, 2])
        return states, [cell[0]]

    def _gate_biases(self) -> list[float | None]:
        return [self.input_gate_init_bias, self.forget_gate_init_bias, self.output_gate_init_bias, None]


class GRU(Recurrent):
    """A layer of gated recurrent units, which is a recurrent layer with fewer parameters than an LSTM.

    The weights have three blocks of columns: for the candidate ``g``, the reset gate ``r`` and the update gate ``u``.
    At each step, a gate is the sigmoid of its block of ``xW + b + hU``. Then ``g = tanh(xW + b + (r * h)U)`` and
    ``h = u * h + (1 - u) * g``. The state starts at zero, and a step whose mask is 0 leaves it as it is.

    Args:
        reset_gate_init_bias: The initial bias of the reset gate. By default it is ``init_bias``.
        update_gate_init_bias: The initial bias of the update gate. By default it is ``init_bias``.
        reset_after: Whether to apply the reset gate after the product, so that ``g = tanh(xW + b + r * (hU))``.
            That is the form of ``torch.nn.GRU``, and runs in PyTorch's own kernel.

    Shape:
        - Input: a pair of data ``(time, batch, features)`` and a mask ``(time, batch)``, which is 0 at padding.
        - Output: a pair of states ``(time, batch, dim)`` and that mask; with ``indices``, only ``(batch, dim)``.

    Example:
        >>> from learnkit.layers import GRU
        >>> from learnkit.models import MLP
        >>> from learnkit.spaces import SequenceSpace, VectorSpace
        >>> space = SequenceSpace(VectorSpace(1))
        >>> model = MLP([GRU(dim=8, bidirectional=True)], input_space=space, seed=0)
        >>> states, mask = model(space.pad([[1, 2, 3], [4]]))
        >>> states.shape  # Time, batch, and both directions side by side.
        torch.Size([3, 2, 16])
    """

    _blocks = 3
    _inapplicable = ("nonlinearity",)

    @checked
    def __init__(
        self,
        dim: Count,
        layer_name: str | None = None,
        *,
        reset_gate_init_bias: float | None = None,
        update_gate_init_bias: float | None = None,
        reset_after: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(dim, layer_name, **kwargs)
        self.reset_gate_init_bias = reset_gate_init_bias
        self.update_gate_init_bias = update_gate_init_bias
        self.reset_after = reset_after

    def _run(self, inputs: Tensor, real: Tensor, start: Tensor, weights: Weights) -> tuple[Tensor, list[Tensor]]:
        if self.reset_after:
            return call_kernel(torch.gru, inputs, start[None], weights, [1, 2, 0])[0], []
        W, U, b = weights
        widths = [self.dim, 2 * self.dim]
        to_candidate, to_gates = (inputs @ W + b).split(widths, -1)
        U_candidate, U_gates = U.split(widths, -1)
        state = start
        states = []
        for below_candidate, below_gates in zip(to_candidate.unbind(), to_gates.unbind(), strict=True):
            reset, update = torch.addmm(below_gates, state, U_gates).sigmoid().chunk(2, 1)
            candidate = torch.addmm(below_candidate, reset * state, U_candidate).tanh()
            state = torch.lerp(candidate.to(state.dtype), state, update.to(state.dtype))
            states.append(state)
        return torch.stack(states), []

    def _gate_biases(self) -> list[float | None]:
        return [None, self.reset_gate_init_bias, self.update_gate_init_bias]

    def _orthogonalise(self, square: np.ndarray) -> np.ndarray:
        return np.linalg.svd(square).U
