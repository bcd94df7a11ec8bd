"""The base of all layers."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from learnkit._support.arguments import checked
from learnkit._support.torch_private import is_call_plain
from learnkit.engine.sharing import has_foreign_readers, is_sharing, read, shared_call
from learnkit.errors import InputError
from learnkit.layers.statistics import prefixed
from learnkit.layers.trainable import Trainable
from learnkit.spaces import Batch, Space


class Layer(Trainable):
    """One stage of an MLP.

    A subclass makes its parameters in :meth:`set_input_space`, drawing from ``self.rng``, and defines
    :meth:`fprop`. To serve as the last layer it also defines :meth:`cost`, or one of the two
    finer methods that it is made from.
    """

    layer_name: str | None = None
    rng: np.random.RandomState
    """The generator that the whole MLP shares."""
    dropout_input_mask_value: float = 0.0
    takes_images: bool | None = False
    """Whether, as a first layer, it wants images from a dataset that has them; ``None`` leaves it to the next."""
    takes_sequences: bool = False
    """Whether it takes a whole sequence. If not, an MLP applies it to each step."""
    mixes_examples: ClassVar[bool] = False
    """Whether its output for one example depends on the others in the batch, so that it must not see padding."""

    @checked
    def __init__(self, layer_name: str | None = None) -> None:
        self.layer_name = layer_name

    def set_input_space(self, space: Space) -> None:
        """Make the parameters for input in ``space``, and set ``output_space``, by default to the same."""
        self.input_space = self.output_space = space

    def needs_target_size(self) -> bool:
        """Whether its size is left to be worked out from the targets."""
        return False

    def size_to_targets(self, values: Space, classes: Space) -> None:
        """Take the size from the targets, whose space is given as plain ``values`` and as ``classes``."""

    def cost(self, Y: Batch, Y_hat: Batch) -> Tensor:
        """The cost of this layer's output ``Y_hat``, given the targets ``Y``."""
        return self.cost_per_example(Y, Y_hat).mean()

    def cost_per_example(self, Y: Batch, Y_hat: Batch) -> Tensor:
        """The cost of each example; by default, the sum of :meth:`cost_per_unit`."""
        return self.cost_per_unit(Y, Y_hat).sum(-1)

    def cost_per_unit(self, Y: Batch, Y_hat: Batch) -> Tensor:
        """What each target of each example adds to that example's cost."""
        raise InputError(
            f"The last layer, {self.describe()}, has no cost. End with Softmax, Sigmoid or Linear, "
            "or give the algorithm a cost such as learnkit.costs.SquaredError.",
            self,
        )

    def check_targets(self, Y: Batch) -> None:
        """Raise ``InputError`` if :meth:`cost` makes no sense for ``Y``, a batch of the training set's targets."""

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        """Channels from the layer's input and output on a batch. Only the last layer gets ``targets``."""
        return {}

    def get_parameter_channels(self) -> dict[str, Any]:
        channels: dict[str, Any] = {}
        for layer in self.get_sublayers():
            channels |= with_prefix(layer, layer.get_parameter_channels())
        return channels

    def get_sublayers(self) -> list["Layer"]:
        """The named layers directly inside this one."""
        return [part for part in self.get_parts() if isinstance(part, Layer) and part.layer_name]

    def feed_layers(self, state_below: Batch) -> Iterator[tuple["Layer", Batch]]:
        """Each of :meth:`get_sublayers`, with the input that it gets when this layer gets ``state_below``."""
        return iter(())

    def describe(self) -> str:
        """How messages name this layer."""
        return f"{type(self).__name__} {self.layer_name!r}" if self.layer_name else type(self).__name__

    def get_culprit(self) -> nn.Module:
        """The object in a config that an error about this layer points at.

        :meta private:
        """
        return self

    def bind_input(self, space: Space, rng: np.random.RandomState) -> Space:
        """What a container does with each of its layers in turn. Returns the output space.

        A layer that has been built before, as one taken from a trained model has, keeps its weights.
        """
        if "rng" in vars(self) and self.output_space is not None and self.get_params():
            if space != self.input_space:
                raise InputError(f"{self.describe()} was built for {self.input_space}, but is given {space}.", self)
            return self.output_space
        self.rng = rng
        self.set_input_space(space)
        if self.input_space is None:
            self.input_space = space
        return self.get_output_space()


def has_cost_of(layer: Layer, kind: type[Layer]) -> bool:
    """Whether it keeps the cost of the class ``kind``. A subclass with another may suit other targets."""
    names = ("cost", "cost_per_example", "cost_per_unit")
    return all(getattr(type(layer), name) is getattr(kind, name) for name in names)


def run_layer(layer: Any, batch: Batch) -> Batch:
    """The layer's output, computed once for all costs and channels that want it."""
    if is_sharing():
        return shared_call(nn.Module.__call__, layer, batch)
    # With no hooks, nn.Module.__call__ only leads to fprop, and takes a twentieth of a small model's step to get there.
    has_default_forward = getattr(layer.forward, "__func__", None) is Trainable.forward
    return layer.fprop(batch) if has_default_forward and is_call_plain(layer) else layer(batch)


def ask_for_channels(layer: Layer, state_below: Batch, state: Batch, targets: Batch = None) -> dict[str, Any]:
    """The layer's channels, behind its name. Foreign code gets copies, since other layers need these too."""

    def ask(given: tuple[Batch, ...]) -> dict[str, Any]:
        return layer.get_layer_monitoring_channels(state_below=given[0], state=given[1], targets=given[2])

    given = state_below, state, targets
    return with_prefix(layer, read(ask, given, shares=False) if has_foreign_readers(layer) else ask(given))


def with_prefix(layer: Layer, channels: dict[str, Any]) -> dict[str, Any]:
    return prefixed(layer.layer_name, channels)
