"""Layers made of other layers, side by side."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from learnkit._support.arguments import checked
from learnkit._support.torch_private import (
    RenamesStateKeys,
    is_built_module,
    own_buffers,
    own_modules,
    own_parameters,
)
from learnkit.errors import InputError
from learnkit.layers.base import Layer, ask_for_channels, run_layer
from learnkit.layers.steps import suit_to
from learnkit.layers.sublayers import adopt_layers
from learnkit.layers.torch_layer import as_layer
from learnkit.layers.vectors import as_vectors, count_inputs
from learnkit.spaces import Batch, CompositeSpace, IndexSpace, Space, VectorSpace


class CompositeLayer(Layer):
    """A layer that runs several layers side by side, and outputs the tuple of their outputs.

    It suits a model with several inputs or several targets. As the last layer it takes a tuple of targets, and its
    cost is the sum of its layers' costs. To join the outputs into one vector, put it in a :class:`FlattenerLayer`.

    Args:
        layers: The layers, among which may be plain PyTorch modules. There must be at least one. Those with no name
            are called ``part0``, ``part1`` and so on.
        inputs_to_layers: For a composite input, the indices of the layers that get each of its parts. With
            ``{0: [1], 1: [0]}``, input 0 goes to layer 1 only, and input 1 to layer 0. An input that is not listed
            goes to all. By default each layer gets the whole input.

    Shape:
        - Input: a batch that each layer can take; with ``inputs_to_layers``, a tuple of batches.
        - Output: a tuple with one batch for each layer.
    """

    @checked
    def __init__(
        self,
        layer_name: str | None = None,
        layers: Sequence[nn.Module] = (),
        inputs_to_layers: Mapping[int, Sequence[int]] | None = None,
    ) -> None:
        super().__init__(layer_name)
        self.layers = adopt_layers(self, layers, (f"part{index}" for index in itertools.count()))
        preferences = [layer.takes_images for layer in self.layers if layer.takes_images is not None]
        self.takes_images = any(preferences) if preferences else None
        self.inputs_to_layers = None if inputs_to_layers is None else dict(inputs_to_layers)
        self.routes: list[list[int]] | None = None

    def ask_for(self, space: Space) -> Space:
        if self.inputs_to_layers is None or not isinstance(space, CompositeSpace):
            wishes = {layer.ask_for(space) for layer in self.layers}
            return wishes.pop() if len(wishes) == 1 else space
        parts = list(space.components)
        routes = self._find_routes(self.inputs_to_layers, len(parts))
        for layer, route in zip(self.layers, routes, strict=True):
            wanted = layer.ask_for(space.restrict(route))
            for index, part in zip(route, [wanted] if len(route) == 1 else wanted.components, strict=True):  # type: ignore[attr-defined]
                if sum(index in each for each in routes) == 1:
                    parts[index] = part
        return space if parts == space.components else CompositeSpace(parts)

    def needs_target_size(self) -> bool:
        return any(layer.needs_target_size() for layer in self.layers)

    def size_to_targets(self, values: Space, classes: Space) -> None:
        value_spaces = values.components if isinstance(values, CompositeSpace) else [values]
        class_spaces = classes.components if isinstance(classes, CompositeSpace) else [classes]
        if len(value_spaces) != len(self.layers):
            message = f"{self.describe()} has {len(self.layers)} layers, so it needs as many target sources"
            raise InputError(f"{message} to take their sizes from, not {len(value_spaces)}.", self)
        for layer, own_values, own_classes in zip(self.layers, value_spaces, class_spaces, strict=True):
            if layer.needs_target_size():
                layer.size_to_targets(own_values, own_classes)

    def set_input_space(self, space: Space) -> None:
        spaces = [space] * len(self.layers)
        if self.inputs_to_layers is not None:
            if not isinstance(space, CompositeSpace):
                raise InputError(f"inputs_to_layers needs several inputs, not {space}.", self, "inputs_to_layers")
            self.routes = self._find_routes(self.inputs_to_layers, len(space.components))
            spaces = [space.restrict(route) for route in self.routes]
        self.layers = list(map(suit_to, self.layers, spaces))
        outputs = [layer.bind_input(part, self.rng) for layer, part in zip(self.layers, spaces, strict=True)]
        self.input_space = space
        self.output_space = CompositeSpace(outputs)

    def get_target_space(self) -> Space:
        return CompositeSpace([layer.get_target_space() for layer in self.layers])

    def fprop(self, state_below: Batch) -> Batch:
        return tuple(map(run_layer, self.layers, self._route(state_below)))

    def cost(self, Y: Batch, Y_hat: Batch) -> Tensor:
        return torch.stack([layer.cost(*pair) for layer, *pair in zip(self.layers, Y, Y_hat, strict=True)]).sum()

    def cost_per_example(self, Y: Batch, Y_hat: Batch) -> Tensor:
        triples = zip(self.layers, Y, Y_hat, strict=True)
        return torch.stack([layer.cost_per_example(*pair) for layer, *pair in triples]).sum(0)

    def check_targets(self, Y: Batch) -> None:
        for layer, targets in zip(self.layers, Y, strict=True):
            layer.check_targets(targets)

    def feed_layers(self, state_below: Batch) -> Iterator[tuple[Layer, Batch]]:
        return zip(self.layers, self._route(state_below), strict=True)

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        state = self.fprop(state_below) if state is None else state
        inputs = self._route(state_below)
        channels: dict[str, Any] = {}
        for index, layer in enumerate(self.layers):
            own_targets = None if targets is None else targets[index]
            channels |= ask_for_channels(layer, inputs[index], state[index], own_targets)
        return channels

    def _route(self, batch: Batch) -> list[Batch]:
        if self.routes is None or batch is None:
            return [batch] * len(self.layers)
        return [batch[route[0]] if len(route) == 1 else tuple(batch[index] for index in route) for route in self.routes]

    def _find_routes(self, wanted: Mapping[int, Sequence[int]], inputs: int) -> list[list[int]]:
        layers = range(len(self.layers))
        if not all(index in range(inputs) and set(to) <= set(layers) for index, to in wanted.items()):
            message = f"inputs_to_layers is {wanted}, but there are {inputs} inputs and {len(layers)} layers, from 0."
            raise InputError(message, self, "inputs_to_layers")
        routes = [[index for index in range(inputs) if layer in wanted.get(index, layers)] for layer in layers]
        if [] in routes:
            raise InputError(f"inputs_to_layers gives layer {routes.index([])} no input.", self, "inputs_to_layers")
        return routes


class FlattenerLayer(RenamesStateKeys, Layer):
    """A wrapper that flattens another layer's output, and joins its parts, into one vector for each example.

    It takes over that layer's name, cost and channels.

    Args:
        raw_layer: The layer, or plain PyTorch module, whose output to flatten. It is often a :class:`CompositeLayer`.

    Shape:
        - Input: whatever ``raw_layer`` takes.
        - Output: ``(batch, features)``, with all the values that ``raw_layer`` outputs for an example.
    """

    @checked
    def __init__(self, raw_layer: nn.Module) -> None:
        self.raw_layer = as_layer(raw_layer, self, "raw_layer")
        self.layer_name = self.raw_layer.layer_name
        self.takes_images = bool(self.raw_layer.takes_images)

    def ask_for(self, space: Space) -> Space:
        return self.raw_layer.ask_for(space)

    def needs_target_size(self) -> bool:
        return self.raw_layer.needs_target_size()

    def size_to_targets(self, values: Space, classes: Space) -> None:
        self.raw_layer.size_to_targets(values, classes)

    def get_target_space(self) -> Space:
        space = self.raw_layer.get_target_space()
        return space if isinstance(space, IndexSpace) else self.get_output_space()

    def get_sublayers(self) -> list[Layer]:
        return self.raw_layer.get_sublayers()

    def feed_layers(self, state_below: Batch) -> Iterator[tuple[Layer, Batch]]:
        return self.raw_layer.feed_layers(state_below)

    def set_input_space(self, space: Space) -> None:
        self.input_space = space
        self.output_space = VectorSpace(count_inputs(self.raw_layer.bind_input(space, self.rng)))

    def fprop(self, state_below: Batch) -> Tensor:
        raw = run_layer(self.raw_layer, state_below)
        flat = as_vectors(self.raw_layer.get_output_space(), raw)
        if flat is not raw:
            flat.flattened_from = raw  # type: ignore[attr-defined]
        return flat

    def cost(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        return self.raw_layer.cost(self._unflatten_targets(Y), self._unflatten(Y_hat))

    def cost_per_example(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        return self.raw_layer.cost_per_example(self._unflatten_targets(Y), self._unflatten(Y_hat))

    def check_targets(self, Y: Tensor) -> None:
        self.raw_layer.check_targets(self._unflatten_targets(Y))

    def get_parameter_channels(self) -> dict[str, Any]:
        return self.raw_layer.get_parameter_channels()

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        raw = self._unflatten(self.fprop(state_below) if state is None else state)
        raw_targets = None if targets is None else self._unflatten_targets(targets)
        return self.raw_layer.get_layer_monitoring_channels(state_below, raw, raw_targets)

    def named_modules(
        self, memo: set[nn.Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Module]]:
        """Yield the modules inside, with the raw layer under this layer's name, so that no path holds ``raw_layer``."""
        yield prefix, self
        yield from self.raw_layer.named_modules(memo, prefix, remove_duplicate)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Return the raw layer's state dict, so that its keys are the parameters' names."""
        return self.raw_layer.state_dict(*args, **kwargs)

    def rename_state_keys(self, state_dict: dict[str, Any], prefix: str) -> None:
        for key in [key for key in state_dict if key.startswith(prefix)]:
            state_dict[f"{prefix}raw_layer.{key.removeprefix(prefix)}"] = state_dict.pop(key)

    def __getattr__(self, name: str) -> Any:
        """PyTorch follows a parameter's name by attributes, as in ``get_parameter`` and ``functional_call``."""
        return getattr(self.raw_layer, name) if self._forwards(name) else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._forwards(name):
            super().__setattr__(name, value)
        elif name in own_parameters(self.raw_layer) and isinstance(value, Tensor):
            own_parameters(self.raw_layer)[name] = value  # functional_call lends a plain one.
        else:
            setattr(self.raw_layer, name, value)

    def _forwards(self, name: str) -> bool:
        raw = own_modules(self).get("raw_layer") if is_built_module(self) else None
        if raw is None or name == "raw_layer":
            return False
        is_deeper = isinstance(raw, FlattenerLayer) and raw._forwards(name)
        return is_deeper or any(
            name in members for members in (own_modules(raw), own_parameters(raw), own_buffers(raw))
        )

    def _unflatten(self, flat: Tensor) -> Batch:
        """The raw output itself where it is at hand, since that still has its logits."""
        raw = getattr(flat, "flattened_from", None)
        return self.get_output_space().convert(flat, self.raw_layer.get_output_space()) if raw is None else raw

    def _unflatten_targets(self, targets: Tensor) -> Batch:
        return self.get_target_space().convert(targets, self.raw_layer.get_target_space())
