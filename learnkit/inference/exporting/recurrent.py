"""Recurrent layers as ONNX's own operators, which run for any number of steps where a traced loop would not."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from learnkit.layers import GRU, LSTM, Recurrent
from learnkit.layers.recurrent import Weights

_ACTIVATIONS: dict[str, dict[str, Any]] = {
    "tanh": {},
    "relu": {"activations": ["Relu"]},
    "sigmoid": {"activations": ["Sigmoid"]},
    "linear": {"activations": ["Affine"], "activation_alpha": [1.0], "activation_beta": [0.0]},
}
# For each of PyTorch's kernels: the operator, the order in which that wants its blocks, and its attributes.
_KERNELS: dict[Any, tuple[str, list[int], dict[str, Any]]] = {
    torch.lstm: ("LSTM", [0, 3, 1, 2], {}),
    torch.gru: ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    torch.rnn_tanh: ("RNN", [0], {}),
    torch.rnn_relu: ("RNN", [0], _ACTIVATIONS["relu"]),
}


class KernelsAsOperators(TorchFunctionMode):
    """Within this, ``nn.LSTM``, ``nn.GRU`` and ``nn.RNN`` become operators too, unless they pack or project."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        is_plain = func in _KERNELS and not kwargs and isinstance(args[3], bool)
        if is_plain and (func is not torch.lstm or args[1][0].shape == args[1][1].shape):
            return _run_kernel(func, *args)
        return func(*args, **kwargs or {})


def run_as_operator(
    layer: Recurrent, inputs: Tensor, real: Tensor, start: Tensor, weights: Weights
) -> tuple[Tensor, list[Tensor]]:
    """Stands in for ``layer._run``, from a state of zero. The layer itself deals with masks and directions."""
    attributes: dict[str, Any]
    if isinstance(layer, LSTM):  # ONNX orders the blocks input, output, forget, candidate.
        operator = "LSTM"
        order = [0, 2, 1, 3]
        attributes = {}
    elif isinstance(layer, GRU):  # And these update, reset, candidate.
        operator = "GRU"
        order = [2, 1, 0]
        attributes = {"linear_before_reset": int(layer.reset_after)}
    else:
        operator = "RNN"
        order = [0]
        attributes = _ACTIVATIONS[layer.nonlinearity]
    W, U, b = weights
    return _run_operator(operator, order, attributes, inputs, [W.t(), U.t(), b], [])[0], []


def _run_kernel(kernel: Any, inputs: Tensor, hidden: Any, weights: list[Tensor], *options: Any) -> tuple[Tensor, ...]:
    has_biases, layers, _, _, is_bidirectional, is_batch_first = options
    starts = hidden if kernel is torch.lstm else [hidden]
    size = 4 if has_biases else 2
    ends: list[list[Tensor]] = []
    steps = inputs.transpose(0, 1) if is_batch_first else inputs
    for _ in range(layers):
        outputs = []
        for is_back in [False, True][: 1 + is_bidirectional]:
            index = len(ends)
            own = weights[index * size : (index + 1) * size]
            start = [each[index : index + 1] for each in starts]
            states, *end = _run_operator(*_KERNELS[kernel], steps.flip(0) if is_back else steps, own, start)
            outputs.append(states.flip(0) if is_back else states)
            ends.append(end)
        steps = torch.cat(outputs, -1)
    return steps.transpose(0, 1) if is_batch_first else steps, *map(torch.cat, zip(*ends, strict=True))


def _run_operator(
    operator: str,
    order: list[int],
    attributes: dict[str, Any],
    inputs: Tensor,
    weights: list[Tensor],
    start: list[Tensor],
) -> list[Tensor]:
    """The state after each step, then the parts of the last state. ``weights`` are two matrices and any biases."""
    W, U, *biases = (torch.cat([part.chunk(len(order))[index] for index in order])[None] for part in weights)
    biases += [W.new_zeros(W.shape[:2])] * (2 - len(biases))
    last = (1, inputs.shape[1], U.shape[2])
    parts = 2 if operator == "LSTM" else 1
    states, *ends = torch.onnx.ops.symbolic_multi_out(
        operator,
        [inputs, W, U, torch.cat(biases, 1), *([None, *start] if start else [])],
        {"hidden_size": U.shape[2], **attributes},
        dtypes=[inputs.dtype] * (1 + parts),
        shapes=[(inputs.shape[0], *last), *[last] * parts],
    )
    return [states.squeeze(1), *ends]
