"""How a container names, registers and builds the layers inside it."""

from collections.abc import Iterable

import numpy as np
from torch import nn

from learnkit._support.torch_private import own_modules
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.steps import EachStep, suit_to
from learnkit.layers.torch_layer import as_layer
from learnkit.layers.trainable import Trainable
from learnkit.spaces import Space

# A layer is an attribute of its container, so it would get in the way of these.
_RESERVED = ("layers", "monitor", "rng", "recipe", "training", "input_space", "output_space", "layer_name")


def adopt_layers(container: Trainable, items: Iterable[nn.Module], default_names: Iterable[str]) -> list[Layer]:
    """Make ``items`` children of ``container``, under their names, so that parameters are ``<layer>.W``."""
    if not isinstance(items, list | tuple | nn.ModuleList) or not items:
        raise InputError(f"{type(container).__name__} needs a list of at least one layer.", container, "layers")
    layers = [as_layer(item, container, "layers", f"Item {index} of layers") for index, item in enumerate(items)]
    for layer, name in zip(layers, default_names, strict=False):
        taken = {other.layer_name for other in layers} | own_modules(container).keys()
        while layer.layer_name is None and name in taken:
            name += "_"
        if layer.layer_name is not None:
            name = str(layer.layer_name)
        layer.layer_name = name
        if not name or "." in name or name in _RESERVED:
            raise InputError(f"A layer cannot be named {name!r}. Choose a plain name with no dot.", layer, "layer_name")
        if name in own_modules(container):
            raise InputError(f"Two layers are named {name!r}. Each needs a name of its own.", layer, "layer_name")
        child = layer.layer if isinstance(layer, EachStep) else layer
        child.layer_name = name
        own_modules(container)[name] = child
    return layers


def first_preference(layers: Iterable[Layer]) -> bool | None:
    """Whether layers that run one after another take images."""
    return next((layer.takes_images for layer in layers if layer.takes_images is not None), None)


def bind_in_turn(layers: list[Layer], space: Space, rng: np.random.RandomState) -> Space:
    """Give each of ``layers`` the output of the one before, and return the space of the last one's.

    A layer that has to be applied to each step of a sequence is replaced in the list by one that does so.
    """
    for index, layer in enumerate(layers):
        layers[index] = suit_to(layer, space)
        space = layers[index].bind_input(space, rng)
    return space
