"""The separate outputs of a model that has several."""

from typing import Any, NamedTuple

from torch import Tensor

from learnkit._support.nests import list_tensors
from learnkit.errors import InputError
from learnkit.layers import CompositeLayer, EachStep, FlattenerLayer, PretrainedLayer
from learnkit.models.base import Model
from learnkit.models.ensemble import Ensemble
from learnkit.models.mlp import MLP
from learnkit.spaces import Batch, CompositeSpace, VectorSpace
from learnkit.spaces.sequence import one_step


class Head(NamedTuple):
    """One output: the ``layer`` that makes it, if that is known, and how many numbers it has."""

    layer: Any
    width: int


def list_heads(part: Model | Any) -> list[Head]:
    """The heads of a model or a layer, in the order of their columns, also where a FlattenerLayer joins them."""
    if isinstance(part, Ensemble):
        return list_heads(part.first)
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


class OneTarget(Model):
    """A ``model`` of a table with several targets, seen as a model of the one at ``index`` alone."""

    def __init__(self, model: Model, index: int) -> None:
        heads, targets = list_heads(model), model.recipe.targets
        widths = [head.width for head in heads] if len(heads) > 1 else [1] * heads[0].width
        if len(widths) != len(targets):
            raise InputError(f"The table has {len(targets)} targets, but the model does not have an output for each.")
        self.whole, self.index = model, index
        self.columns = slice(sum(widths[:index]), sum(widths[: index + 1]))
        self.recipe = model.recipe.for_target(targets[index])
        self.input_space, self.output_space = model.get_input_space(), VectorSpace(widths[index])
        self.input_source, self.target_source = model.get_input_source(), targets[index].name

    def fprop(self, state_below: Batch) -> Batch:
        output = self.whole.fprop(state_below)
        return output[:, self.columns] if isinstance(output, Tensor) else list_tensors(output)[self.index]


def list_target_models(model: Model) -> list[Model]:
    """One for each target of its table. A model with one target, or with no table, is its own."""
    further = getattr(model.recipe, "further_targets", ())
    return [OneTarget(model, index) for index in range(len(further) + 1)] if further else [model]
