"""Models that learn features, and chains of them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from learnkit._support.arguments import checked
from learnkit.datasets import Dataset
from learnkit.errors import InputError
from learnkit.layers.trainable import Trainable
from learnkit.layers.vectors import count_inputs
from learnkit.models.base import Model
from learnkit.spaces import Batch, Space
from learnkit.spaces.arrays import as_array, as_tensor, holds_tensors, map_batch


class Block(Model):
    """The base class of models that learn features, such as autoencoders and RBMs.

    A block's output can transform a dataset, through :class:`~learnkit.datasets.TransformerDataset`, or feed an MLP,
    through :class:`~learnkit.layers.PretrainedLayer`. A subclass defines :meth:`fprop`. If it leaves its input size to
    the dataset, it makes its parameters in :meth:`set_input_space`.
    """

    def bind(self, dataset: Dataset) -> None:
        if self.output_space is None:
            self.set_input_space(dataset.get_space(self.input_source))

    def set_input_space(self, space: Space) -> None:
        """Make the parameters for input in ``space``, and set ``input_space`` and ``output_space``."""

    def upward_pass(self, inputs: Batch) -> Batch:
        """Return the features of the batch ``inputs``, as a layer above gets them. By default this is :meth:`fprop`."""
        return self.fprop(inputs)

    def perform(self, X: Batch) -> Batch:
        """Return the features of the batch ``X``, with no gradient: tensors for tensors, and arrays for arrays."""
        with torch.no_grad():
            features = self.fprop(self._to_own_type(X))
        return features if holds_tensors(X) else map_batch(as_array, features)

    def _as_tensors(self, batch: Batch) -> Batch:
        """Arrays as tensors of the model's precision and device. Tensors pass as they are."""
        self.get_output_space()
        return batch if holds_tensors(batch) else self._to_own_type(batch)

    def _to_own_type(self, batch: Batch) -> Batch:
        like = next(self.parameters(), None)
        return map_batch(lambda part: as_tensor(part) if like is None else as_tensor(part).to(like), batch)


class StackedBlocks(Block):
    """A chain of feature-learning models, each of which takes the output of the one before.

    Use it to pass a dataset through several pretrained models. Calling it returns a list of the input and every
    stage's output, while ``fprop`` and ``perform`` return only the last.

    Args:
        layers: The stages, from the input on. Each is a model, or another object whose ``perform`` method keeps the
            width, such as a corruptor.
    """

    @checked
    def __init__(self, layers: Sequence[Any]) -> None:
        if not isinstance(layers, list | tuple) or not layers:
            raise InputError("StackedBlocks needs a list of at least one model.", self, "layers")
        self.layers: list[Any] = []
        for layer in layers:
            self.append(layer)

    def __len__(self) -> int:
        return len(self.layers)

    def append(self, layer: Any) -> None:
        """Add ``layer`` as the last stage."""
        if not isinstance(layer, nn.Module) and not hasattr(layer, "perform"):
            message = f"Item {len(self.layers)} of layers is a {type(layer).__name__}, not a model or a transformer."
            raise InputError(message, self, "layers")
        if isinstance(layer, nn.Module):
            self.add_module(str(len(self.layers)), layer)
        self.layers.append(layer)
        first = next((layer for layer in self.layers if isinstance(layer, Trainable)), None)
        if first is not None and first.input_space is not None:
            self.set_input_space(first.input_space)

    def set_input_space(self, space: Space) -> None:
        stages = [layer for layer in self.layers if isinstance(layer, Trainable)]
        self.output_space = chain_spaces(stages, space, self, "layers")
        self.input_space = stages[0].input_space if stages else space

    def forward(self, inputs: Batch) -> list[Batch]:
        """Return a list of the batch ``inputs`` and each stage's output for it."""
        states = [inputs if holds_tensors(inputs) else self._to_own_type(inputs)]
        for layer in self.layers:
            run = getattr(layer, "upward_pass", layer) if isinstance(layer, nn.Module) else layer.perform
            states.append(run(states[-1]))
        return states

    def fprop(self, state_below: Batch) -> Batch:
        return self.forward(state_below)[-1]


def chain_spaces(stages: Sequence[Trainable], space: Space, owner: object, argument: str) -> Space:
    """Size each of the ``stages`` to the one below, or check that it fits. Returns the last output space."""
    for index, stage in enumerate(stages):
        if isinstance(stage, Block) and stage.output_space is None:
            stage.set_input_space(space)
        wanted = count_inputs(stage.get_input_space())
        given = count_inputs(space)
        if wanted != given:
            message = f"Stage {index} of {type(owner).__name__} takes {wanted} inputs, but is given {given}."
            raise InputError(message, owner, argument)
        space = stage.get_output_space()
    return space


def require_size(size: int | None, owner: object, argument: str) -> int:
    """For a size that has a default only because it comes after one that can be worked out."""
    if size is None:
        raise InputError(f"{type(owner).__name__} needs {argument}, a number of units.", owner, argument)
    return size
