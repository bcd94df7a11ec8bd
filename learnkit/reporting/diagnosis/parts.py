"""The layers of a model: how each squashes its output, where its channels are, and where the config sets it."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal

from torch import nn
from yaml import Node

from learnkit import layers, models
from learnkit.config.nodes import name_class
from learnkit.config.syntax import entries
from learnkit.layers.steps import EachStep

Activation = Literal["relu", "tanh", "sigmoid"]

_ACTIVATIONS: dict[Activation, tuple[type, ...]] = {
    "relu": (layers.RectifiedLinear, layers.RectifierConvNonlinearity, nn.ReLU, nn.ReLU6),
    "tanh": (layers.Tanh, layers.TanhConvNonlinearity, nn.Tanh),
    "sigmoid": (layers.Sigmoid, layers.SigmoidConvNonlinearity, nn.Sigmoid, models.RBM),
}


@dataclasses.dataclass
class Part:
    """A module of the model. ``path`` is where the config makes it, if it does."""

    name: str
    module: Any
    is_output: bool
    activation: Activation | None
    """Its nonlinearity, if that has a flat stretch on which a unit may be stuck."""
    path: str | None

    @property
    def label(self) -> str:
        return self.name or f"the {type(self.module).__name__}"

    @property
    def stem(self) -> str:
        """How the names of its channels begin, after the dataset's."""
        return "".join(f"{step}_" for step in self.name.split(".") if step not in ("", "module"))


def list_parts(model: nn.Module, node: Node | None = None) -> list[Part]:
    """Each module of ``model``, which the config made from ``node``. An ensemble is shown by its first member."""
    start = "model"
    if isinstance(model, models.Ensemble):
        model, node, start = model.first, node and entries(node).get("member"), "model.member"
    paths = {} if node is None else {id(each): path for each, path in _pair(model, node, start)}
    nets = [model.generator, model.discriminator] if isinstance(model, models.GAN) else [model]
    outputs = {module for net in nets for last in _find_last(net) for module in last.modules()}
    parts = []
    for name, module in model.named_modules():
        is_output = module in outputs
        activation = _find_activation(module)
        if is_output and activation != "relu":  # It is meant to reach the ends of its range.
            activation = None
        parts.append(Part(name, module, is_output, activation, paths.get(id(module))))
    return parts


def _find_activation(layer: nn.Module) -> Activation | None:
    module = layer.layer_content if isinstance(layer, layers.PretrainedLayer) else layer
    for holder in (module, getattr(module, "nonlinearity", None), getattr(module, "act_enc", None)):
        for name, kinds in _ACTIVATIONS.items():
            if isinstance(holder, kinds) or (isinstance(holder, str) and holder == name):
                return None if getattr(holder, "left_slope", 0) else name
    return None


def _find_last(net: nn.Module) -> list[nn.Module]:
    if isinstance(net, models.MLP):
        return [net.layers[-1]]
    return list(net.modules())[-1:] if isinstance(net, layers.TorchLayer) else []


def _pair(built: Any, node: Node, path: str) -> Iterator[tuple[object, str]]:
    """``built`` and the objects in it, each with the path at which the config made it."""
    arguments = entries(node)
    if isinstance(built, EachStep):
        built = built.layer
    if isinstance(built, layers.TorchLayer) and "module" not in arguments:  # An MLP wrapped it.
        built = built.module
    if name_class(node) == type(built).__name__:
        yield built, path
    is_list = isinstance(built, list | tuple | nn.Sequential | nn.ModuleList)
    items = {str(index): item for index, item in enumerate(built)} if is_list else {}
    for key, child in arguments.items():
        if (inner := items.get(key) if is_list else getattr(built, key, None)) is not None:
            yield from _pair(inner, child, f"{path}.{key}")
