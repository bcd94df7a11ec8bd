"""Reach inside any module."""

from typing import Any

from torch import nn

from learnkit._support.nests import map_tensors
from learnkit.errors import InputError, suggest
from learnkit.layers import Layer, TorchLayer


def get_layer_output(model: nn.Module, X: Any, name: str) -> Any:
    """Run a model, and return the output of one of its layers, with its gradient.

    Args:
        model: Any PyTorch module, a model of learnkit's, or a ``MovingAverage`` of one.
        X: What to call it with. A tuple is its positional arguments, and a dict its keyword arguments.
        name: The layer, as ``named_modules`` calls it, such as ``encoder.2``. It must be called exactly once.

    Example:
        >>> import torch
        >>> from learnkit.models import get_layer_output
        >>> net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
        >>> get_layer_output(net, torch.ones(5, 4), "1").shape
        torch.Size([5, 8])
    """
    model = model if isinstance(model, nn.Module) else getattr(model, "model", model)  # A MovingAverage.
    if isinstance(model, Layer) and not isinstance(model, TorchLayer):
        own: Any = model
        return own.get_layer_output(X, name)
    layers = dict((model.module if isinstance(model, TorchLayer) else model).named_modules())
    if not name or name not in layers:
        raise InputError(f"{type(layers['']).__name__} has no layer {name!r}. {suggest(name, filter(None, layers))}")
    outputs: list[Any] = []

    def keep(layer: nn.Module, inputs: Any, output: Any) -> None:
        outputs.append(map_tensors(lambda tensor: tensor.clone(), output))  # The next layer may work in place.

    with layers[name].register_forward_hook(keep):
        if isinstance(X, tuple | dict) and type(model).forward is not Layer.forward:
            model(*X) if isinstance(X, tuple) else model(**X)
        else:
            model(X)
    if len(outputs) != 1:
        raise InputError(f"The layer {name!r} was called {len(outputs)} times, so it has no one output.")
    return outputs[0]
