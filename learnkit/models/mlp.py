"""A stack of layers."""

import itertools
from collections.abc import Callable, Iterator, Sequence, Sized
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
from learnkit.layers.base import ask_for_channels, has_cost_of, run_layer
from learnkit.layers.initializers import WeightsInit
from learnkit.layers.sublayers import adopt_layers, bind_in_turn, first_preference
from learnkit.models.base import Model
from learnkit.models.inputs import as_sources, find_input_space, find_target_space, read_arrays
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, Space, VectorSpace

DEFAULT_SEED = (2013, 1, 4)


class MLP(Layer, Model):
    """A feed-forward network that runs a list of layers one after another.

    It is like ``torch.nn.Sequential``, but each layer takes its input size from the one below, and the last layer
    brings the default cost. Despite its name, the layers may be convolutional, recurrent, or any PyTorch module. Sizes
    that are left out come from the dataset when training starts, and the parameters are made only then. An MLP can
    itself be a layer of another, whose seed it then follows.

    Args:
        layers: The layers, from the input to the output. They may include plain PyTorch modules. Each becomes an
            attribute under its name, which by default is ``h0``, ``h1`` and so on, and ``y`` for the last.
        input_space: What a batch of input looks like, such as a :class:`~learnkit.spaces.Conv2DSpace` for images.
            By default it comes from the dataset, or from the layer below.
        nvis: The number of input features, as a short way to give ``input_space=VectorSpace(nvis)``.
        layer_name: The name of this MLP, where it is a layer of another.
        monitor_targets: Whether the last layer's channels compare its output with the targets, as ``y_misclass``
            does. By default they do if a cost reads the targets, or if that layer is a ``Softmax`` and they fit it.

    Shape:
        - Input: a batch in ``input_space``, such as ``(batch, nvis)``, as a tensor or a NumPy array.
        - Output: that of the last layer.

    Example:
        >>> import torch
        >>> from learnkit.layers import RectifiedLinear, Softmax
        >>> from learnkit.models import MLP
        >>> model = MLP([RectifiedLinear(dim=16), Softmax(n_classes=3)], nvis=4, seed=0)
        >>> {name: tuple(parameter.shape) for name, parameter in model.named_parameters()}
        {'h0.W': (4, 16), 'h0.b': (16,), 'y.W': (16, 3), 'y.b': (3,)}
        >>> X = torch.ones(5, 4)
        >>> model(X).shape
        torch.Size([5, 3])
        >>> model.get_layer_output(X, "h0").shape
        torch.Size([5, 16])
    """

    takes_sequences = True
    insists_on_targets = False
    """:meta private:"""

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
        monitor_targets: bool | None = None,
    ) -> None:
        super().__init__(layer_name)
        hidden = len(layers) - 1 if isinstance(layers, Sized) else 0
        self.layers = adopt_layers(self, layers, [*(f"h{index}" for index in range(hidden)), "y"])
        self.takes_images = first_preference(self.layers)
        self.force_batch_size = batch_size
        self.input_source = as_sources(input_source)
        self.target_source = as_sources(target_source)
        self.monitor_targets = monitor_targets is not False
        if monitor_targets:
            self.insists_on_targets = True
        self.rng = make_rng(seed, DEFAULT_SEED)
        if nvis is not None and input_space not in (None, VectorSpace(nvis)):
            raise InputError(f"nvis is {nvis} but input_space is {input_space}. Give only one.", self, "nvis")
        self.input_space = VectorSpace(nvis) if nvis else input_space and self.ask_for(input_space)
        if self.input_space is not None and not self.needs_target_size():
            self.set_input_space(self.input_space)

    @property
    def batch_size(self) -> int | None:
        """The batch size that it trains with, if it was given one."""
        return self.force_batch_size

    def bind(self, dataset: Dataset) -> None:
        if self.output_space is None:
            if self.needs_target_size():
                values = find_target_space(dataset.get_space, self.target_source)
                classes = find_target_space(dataset.get_label_space, self.target_source)
                self.size_to_targets(values, classes)
            space = self.input_space or self.ask_for(find_input_space(dataset, self.input_source, self.takes_images))
            self.set_input_space(space)

    def ask_for(self, space: Space) -> Space:
        return self.layers[0].ask_for(space)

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
        """Append ``layers`` after the present last layer. The layers that are there keep their weights."""
        first = len(self.layers)
        added = adopt_layers(self, layers, (f"h{index}" for index in itertools.count(first)))
        if self.output_space is not None:
            self.output_space = bind_in_turn(added, self.output_space, self.rng)
        self.layers += added

    def get_target_space(self) -> Space:
        return self.layers[-1].get_target_space()

    def fprop(self, state_below: Batch, return_all: bool = False) -> Batch:
        """Run the layers on a batch, and return the last one's output.

        Args:
            state_below: A batch in the input space, as tensors or NumPy arrays.
            return_all: Whether to return a list of every layer's output instead.
        """
        if self.output_space is None or not isinstance(state_below, Tensor):
            state_below = read_arrays(self, state_below)
        states = []
        for layer in self.layers:
            state_below = run_layer(layer, state_below)
            states.append(state_below)
        return states if return_all else state_below

    def get_layer_output(self, X: Batch, name: str) -> Batch:
        """Return the output of one layer, such as the features that a hidden layer finds.

        Args:
            X: A batch of the MLP's input, as tensors or NumPy arrays.
            name: The name of the layer. ``body.h0`` is the layer ``h0`` inside the layer ``body``.
        """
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
        """Return the last layer's cost for ``data``, which is a pair of a batch of input and its targets."""
        X, Y = data
        return self.cost(Y, self.fprop(X))

    def cost_from_X_data_specs(self) -> DataSpecs:
        """Return the spaces and the sources of the pair that :meth:`cost_from_X` takes."""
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

    def get_channels_without_targets(self) -> Callable[[Batch], dict[str, Any]] | None:
        is_usual = is_ours(self.get_monitoring_channels) and is_ours(self.get_monitoring_data_specs)
        may_do_without = is_usual and self.monitor_targets and not self.insists_on_targets
        return self._get_input_channels if may_do_without else None

    def _get_input_channels(self, X: Batch) -> dict[str, Any]:
        return self.get_layer_monitoring_channels(X, targets=None)

    def ends_in_softmax(self) -> bool:
        """:meta private:"""
        return isinstance(self.layers[-1], Softmax)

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
    """A linear classifier, also known as multinomial logistic regression.

    It is an :class:`MLP` of one :class:`~learnkit.layers.Softmax` layer, named ``y``, and computes ``softmax(xW + b)``.
    Its default cost is the cross-entropy.

    Args:
        n_classes: The number of classes. By default it comes from the dataset.

    Shape:
        - Input: ``(batch, nvis)``, or a batch in ``input_space``, which is flattened.
        - Output: ``(batch, n_classes)``, in rows that add up to 1.

    Example:
        >>> import torch
        >>> from learnkit.models import SoftmaxRegression
        >>> model = SoftmaxRegression(n_classes=2, nvis=1)
        >>> model.y.set_weights([[-1.0, 1.0]])
        >>> model(torch.tensor([[-2.0], [3.0]])).argmax(1).tolist()
        [0, 1]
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
            n_classes,
            layer_name="y",
            irange=irange,
            istdev=istdev,
            sparse_init=sparse_init,
            weights_init=weights_init,
            W_lr_scale=W_lr_scale,
            b_lr_scale=b_lr_scale,
            max_row_norm=max_row_norm,
            max_col_norm=max_col_norm,
            init_bias_target_marginals=init_bias_target_marginals,
        )
        super().__init__([layer], batch_size, input_space, nvis=nvis, seed=seed)


def _find_output(container: Layer, batch: Batch, path: str) -> Batch:
    with reader():
        for layer, state_below in container.feed_layers(batch):
            if path == layer.layer_name:
                return run_layer(layer, state_below)
            prefix = f"{layer.layer_name}."
            if path.startswith(prefix):
                return _find_output(layer, state_below, path.removeprefix(prefix))
    names = [layer.layer_name for layer in container.get_sublayers()]
    raise InputError(f"{container.describe()} has no layer {path!r}. {suggest(path, names)}")
