"""A stack of layers."""

import itertools
from collections.abc import Iterator, Sequence, Sized
from typing import Any

from torch import Tensor, nn

from learnkit._support.arguments import Count, Natural, NonNegative, Positive, checked
from learnkit._support.classes import is_ours
from learnkit.costs import Cost, Default
from learnkit.datasets import Dataset
from learnkit.engine import Seed, make_rng
from learnkit.engine.sharing import reader
from learnkit.errors import InputError, suggest
from learnkit.layers import Layer, Softmax
from learnkit.layers.base import adopt_layers, ask_for_channels, first_preference, has_cost_of, run_layer
from learnkit.layers.containers import bind_in_turn
from learnkit.layers.initializers import WeightsInit
from learnkit.models.base import Model
from learnkit.models.inputs import as_sources, find_input_space, find_target_space, read_arrays
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, Space, VectorSpace

DEFAULT_SEED = (2013, 1, 4)


class MLP(Layer, Model):
    """Runs its ``layers`` one after another. It can itself be a layer of another MLP.

    Args:
        layers: The layers, among which may be plain PyTorch modules. The default cost is that of the last.
        batch_size: The batch size to train with, in place of the algorithm's.
        input_space: The space of the input. By default it comes from the dataset, or the layer below.
        input_source: The name of the input in the dataset; a tuple of names for several inputs.
        target_source: The name of the targets.
        nvis: Short for an ``input_space`` of vectors of this width.
        seed: The seed for the initial weights. An inner MLP draws from the outer one's generator.
        layer_name: Its name as a layer.
        monitor_targets: Whether the last layer's channels compare with the targets.
    """

    takes_sequences = True

    @checked
    def __init__(
        self,
        layers: Sequence[nn.Module],
        batch_size: Count | None = None,
        input_space: Space | None = None,
        input_source: Any = "features",
        target_source: Any = "targets",
        nvis: Count | None = None,
        seed: Seed | None = None,
        layer_name: str | None = None,
        monitor_targets: bool = True,
    ) -> None:
        super().__init__(layer_name)
        hidden = len(layers) - 1 if isinstance(layers, Sized) else 0
        self.layers = adopt_layers(self, layers, [*(f"h{index}" for index in range(hidden)), "y"])
        self.takes_images = first_preference(self.layers)
        self.force_batch_size = batch_size
        self.input_source, self.target_source = as_sources(input_source), as_sources(target_source)
        self.monitor_targets = monitor_targets
        self.rng = make_rng(seed, DEFAULT_SEED)
        if nvis is not None and input_space not in (None, VectorSpace(nvis)):
            raise InputError(f"nvis is {nvis} but input_space is {input_space}. Give only one.", self, "nvis")
        self.input_space = VectorSpace(nvis) if nvis else input_space
        if self.input_space is not None and not self.needs_target_size():
            self.set_input_space(self.input_space)

    @property
    def batch_size(self) -> int | None:
        """The batch size that it trains with, if it was given one."""
        return self.force_batch_size

    def bind(self, dataset: Dataset) -> None:
        if self.output_space is None:
            if self.needs_target_size():
                views = dataset.get_space, dataset.get_label_space
                self.size_to_targets(*(find_target_space(view, self.target_source) for view in views))
            self.set_input_space(self.input_space or find_input_space(dataset, self.input_source, self.takes_images))

    def needs_target_size(self) -> bool:
        return self.layers[-1].needs_target_size()

    def size_to_targets(self, values: Space, classes: Space) -> None:
        self.layers[-1].size_to_targets(values, classes)

    def set_input_space(self, space: Space) -> None:
        if self.output_space is not None:  # Built already, perhaps trained: it keeps its weights.
            if space != self.input_space:
                raise InputError(f"{self.describe()} was built for {self.input_space}, but is given {space}.", self)
            return
        self.input_space = space
        self.output_space = bind_in_turn(self.layers, space, self.rng)

    def add_layers(self, layers: Sequence[nn.Module]) -> None:
        """Put more layers on top."""
        first = len(self.layers)
        added = adopt_layers(self, layers, (f"h{index}" for index in itertools.count(first)))
        if self.output_space is not None:
            self.output_space = bind_in_turn(added, self.output_space, self.rng)
        self.layers += added

    def get_target_space(self) -> Space:
        return self.layers[-1].get_target_space()

    def fprop(self, state_below: Batch, return_all: bool = False) -> Batch:
        """The last layer's output, or with ``return_all`` a list of every layer's. It takes NumPy arrays too."""
        if self.output_space is None or not isinstance(state_below, Tensor):
            state_below = read_arrays(self, state_below)
        states = []
        for layer in self.layers:
            states.append(state_below := run_layer(layer, state_below))
        return states if return_all else state_below

    def get_layer_output(self, X: Batch, name: str) -> Batch:
        """The output of the layer ``name``; ``body.h0`` is the layer ``h0`` inside the layer ``body``."""
        return _find_output(self, read_arrays(self, X), name)

    def feed_layers(self, state_below: Batch) -> Iterator[tuple[Layer, Batch]]:
        for layer in self.layers[:-1]:
            yield layer, state_below
            state_below = run_layer(layer, state_below)
        yield self.layers[-1], state_below

    def cost(self, Y: Batch, Y_hat: Batch) -> Tensor:
        return self.layers[-1].cost(Y, Y_hat)

    def cost_per_example(self, Y: Batch, Y_hat: Batch) -> Tensor:
        return self.layers[-1].cost_per_example(Y, Y_hat)

    def cost_per_unit(self, Y: Batch, Y_hat: Batch) -> Tensor:
        return self.layers[-1].cost_per_unit(Y, Y_hat)

    def check_targets(self, Y: Batch) -> None:
        if has_cost_of(self, MLP) and is_ours(self.cost_from_X):
            self.layers[-1].check_targets(Y)

    def cost_from_X(self, data: Batch) -> Tensor:
        """The default cost of a batch ``(X, Y)``."""
        X, Y = data
        return self.cost(Y, self.fprop(X))

    def cost_from_X_data_specs(self) -> DataSpecs:
        space = CompositeSpace([self.get_input_space(), self.get_target_space()])
        return space, (self.get_input_source(), self.get_target_source())

    def get_default_cost(self) -> Cost:
        return Default()

    def get_monitoring_data_specs(self) -> DataSpecs:
        if self.monitor_targets:
            return self.cost_from_X_data_specs()
        return self.get_input_space(), self.get_input_source()

    def get_monitoring_channels(self, data: Batch) -> dict[str, Any]:
        X, targets = data if self.monitor_targets else (data, None)
        return self.get_layer_monitoring_channels(X, targets=targets)

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        channels: dict[str, Any] = {}
        with reader():
            for layer in self.layers:
                state = run_layer(layer, state_below)
                own_targets = targets if layer is self.layers[-1] else None
                channels |= ask_for_channels(layer, state_below, state, own_targets)
                state_below = state
        return channels


class SoftmaxRegression(MLP):
    """A linear classifier: an :class:`MLP` of one :class:`~learnkit.layers.Softmax` layer, named ``y``.

    The further arguments go to that layer.
    """

    @checked
    def __init__(
        self,
        n_classes: Count | None = None,
        batch_size: Count | None = None,
        input_space: Space | None = None,
        *,
        nvis: Count | None = None,
        seed: Seed | None = None,
        irange: NonNegative | None = None,
        istdev: NonNegative | None = None,
        sparse_init: Natural | None = None,
        weights_init: WeightsInit | None = None,
        W_lr_scale: NonNegative | None = None,
        b_lr_scale: NonNegative | None = None,
        max_row_norm: Positive | None = None,
        max_col_norm: Positive | None = None,
        init_bias_target_marginals: Dataset | None = None,
    ) -> None:
        layer = Softmax(
            n_classes, "y", irange, istdev, sparse_init, W_lr_scale, b_lr_scale, max_row_norm,
            max_col_norm=max_col_norm, init_bias_target_marginals=init_bias_target_marginals, weights_init=weights_init,
        )  # fmt: skip
        super().__init__([layer], batch_size, input_space, nvis=nvis, seed=seed)


def _find_output(container: Layer, batch: Batch, path: str) -> Batch:
    with reader():
        for layer, state_below in container.feed_layers(batch):
            if path == layer.layer_name:
                return run_layer(layer, state_below)
            if path.startswith(prefix := f"{layer.layer_name}."):
                return _find_output(layer, state_below, path.removeprefix(prefix))
    names = [layer.layer_name for layer in container.get_sublayers()]
    raise InputError(f"{container.describe()} has no layer {path!r}. {suggest(path, names)}")
