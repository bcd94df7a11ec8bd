"""The separate outputs of a model that has several."""

from typing import Any, NamedTuple

from learnkit.layers import CompositeLayer, EachStep, FlattenerLayer, PretrainedLayer
from learnkit.models.base import Model
from learnkit.models.mlp import MLP
from learnkit.spaces import CompositeSpace
from learnkit.spaces.sequence import one_step


class Head(NamedTuple):
    """One output: the ``layer`` that makes it, if that is known, and how many numbers it has."""

    layer: Any
    width: int


def list_heads(part: Model | Any) -> list[Head]:
    """The heads of a model or a layer, in the order of their columns, also where a FlattenerLayer joins them."""
    if isinstance(part, MLP):
        inner = part.layers[-1:]
    elif isinstance(part, CompositeLayer):
        inner = part.layers
    else:
        names = {EachStep: "layer", FlattenerLayer: "raw_layer", PretrainedLayer: "layer_content"}
        inner = [getattr(part, name) for kind, name in names.items() if isinstance(part, kind)]
    heads = [head for layer in inner for head in list_heads(layer)]
    space = one_step(part.get_output_space())
    if sum(head.width for head in heads) == space.get_total_dimension():
        return heads
    if isinstance(space, CompositeSpace):
        return [Head(None, each.get_total_dimension()) for each in space.components]
    return [Head(part, space.get_total_dimension())]
