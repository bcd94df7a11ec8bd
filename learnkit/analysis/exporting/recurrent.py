"""Recurrent layers as ONNX's own operators, which run for any number of steps where a traced loop would not."""

from typing import Any

import torch
from torch import Tensor

from learnkit.layers import GRU, LSTM, Recurrent
from learnkit.layers.recurrent import Weights

_ACTIVATIONS: dict[str, dict[str, Any]] = {
    "tanh": {},
    "relu": {"activations": ["Relu"]},
    "sigmoid": {"activations": ["Sigmoid"]},
    "linear": {"activations": ["Affine"], "activation_alpha": [1.0], "activation_beta": [0.0]},
}


def run_as_operator(
    layer: Recurrent, inputs: Tensor, real: Tensor, start: Tensor, weights: Weights
) -> tuple[Tensor, list[Tensor]]:
    """Stands in for ``layer._run``, from a state of zero. The layer itself deals with masks and directions."""
    attributes: dict[str, Any]
    if isinstance(layer, LSTM):  # ONNX orders the blocks input, output, forget, candidate.
        operator, order, attributes = "LSTM", [0, 2, 1, 3], {}
    elif isinstance(layer, GRU):  # And these update, reset, candidate.
        operator, order, attributes = "GRU", [2, 1, 0], {"linear_before_reset": int(layer.reset_after)}
    else:
        operator, order, attributes = "RNN", [0], _ACTIVATIONS[layer.nonlinearity]
    W, U, b = (torch.cat([part.chunk(len(order), -1)[index] for index in order], -1).t()[None] for part in weights)
    states = torch.onnx.ops.symbolic(
        operator,
        [inputs, W, U, torch.cat([b, torch.zeros_like(b)], 1)],
        {"hidden_size": layer.dim, **attributes},
        dtype=inputs.dtype,
        shape=(inputs.shape[0], 1, inputs.shape[1], layer.dim),
    )
    return states.squeeze(1), []
