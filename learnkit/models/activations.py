"""The activations that an autoencoder can name."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.logits import attach_logits
from learnkit.errors import InputError, suggest

Function = Callable[[Tensor], Tensor]
Activation = str | Function | None

_BY_NAME: dict[str, Function] = {
    "linear": lambda z: z,
    "sigmoid": lambda z: attach_logits(z.sigmoid(), z),
    "hard_sigmoid": lambda z: (0.2 * z + 0.5).clamp(0, 1),
    "softmax": lambda z: z.softmax(-1),
    "softplus": lambda z: F.softplus(z, threshold=40),
    "tanh": torch.tanh,
    "relu": torch.relu,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "selu": F.selu,
    "gelu": F.gelu,
    "silu": F.silu,
    "softsign": F.softsign,
    "mish": F.mish,
    "abs": torch.abs,
    "square": torch.square,
    "arctan": torch.arctan,
    "erf": torch.erf,
    "exp": torch.exp,
    "sin": torch.sin,
    "cos": torch.cos,
}


def find_activation(given: Activation, owner: object, argument: str) -> str | Function:
    """What a model keeps: a name wherever there is one, since a model file can hold no function."""
    if given is None:
        return "linear"
    if isinstance(given, str):
        if given not in _BY_NAME:
            raise InputError(f"There is no activation {given!r}. {suggest(given, _BY_NAME)}", owner, argument)
        return given
    if isinstance(given, type) or not callable(given):
        raise InputError(f"{argument} must be a name, a function or a built module, not {given!r}.", owner, argument)
    name = getattr(given, "__name__", "")
    # PyTorch's hardsigmoid has another slope, and another name.
    return name if name in _BY_NAME and given in (getattr(torch, name, None), getattr(F, name, None)) else given


def activate(activation: str | Function, z: Tensor) -> Tensor:
    return (_BY_NAME[activation] if isinstance(activation, str) else activation)(z)


def find_slope(activation: str | Function, z: Tensor) -> Tensor:
    """The derivative of an elementwise activation at ``z``. It can itself be differentiated."""
    training = torch.is_grad_enabled()
    with torch.enable_grad():  # Monitoring wants the slope too.
        z = z if z.requires_grad else z.detach().requires_grad_()
        return torch.autograd.grad(activate(activation, z).sum(), z, create_graph=training)[0]
