"""The deep Boltzmann machine."""

from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import Count, Natural, checked
from learnkit.datasets import Dataset
from learnkit.engine import Seed, make_rng
from learnkit.engine.sharing import shared_call
from learnkit.errors import InputError
from learnkit.layers.base import with_prefix
from learnkit.layers.statistics import prefixed
from learnkit.layers.sublayers import adopt_layers
from learnkit.models.blocks import Block
from learnkit.models.dbm.hidden import HiddenLayer, Softmax, State
from learnkit.models.dbm.procedures import GibbsEvenOdd, InferenceProcedure, SamplingProcedure, WeightDoubling
from learnkit.models.dbm.visible import BinaryVector, GaussianVisLayer, VisibleLayer
from learnkit.spaces import Batch, DataSpecs, Space

DEFAULT_SEED = (2012, 10, 17)


class DBM(Block):
    """A deep Boltzmann machine: a generative model made of layers of random units, each tied to its neighbours.

    The probability of a state is in proportion to ``exp(-energy)``. The hidden units' means, given an example, are
    approximated by mean field, which updates the layers in turn. It has no default cost, so give the algorithm one
    such as :class:`~learnkit.models.dbm.VariationalPCD`. Its layers come from :mod:`learnkit.models.dbm`.

    Args:
        visible_layer: The layer that holds the data. By default it is a :class:`~learnkit.models.dbm.BinaryVector`
            that takes its size from the dataset.
        hidden_layers: The layers above it, from the bottom up. There must be at least one, and one alone makes a
            restricted Boltzmann machine.
        niter: The number of mean-field passes over the layers. With several hidden layers it must be at least 2.
        sampling_procedure: How a step of sampling updates the layers. By default it is
            :class:`~learnkit.models.dbm.GibbsEvenOdd`.
        inference_procedure: How mean field updates the layers. By default it is
            :class:`~learnkit.models.dbm.WeightDoubling`.

    Shape:
        - Input: a batch of the visible layer, such as ``(batch, nvis)``.
        - Output: the top layer's means, ``(batch, units)``. With a softmax there, they are the classes' probabilities.

    Example:
        >>> import torch
        >>> from learnkit.models import DBM, dbm
        >>> _ = torch.manual_seed(0)
        >>> hidden_layers = [dbm.BinaryVectorMaxPool(8), dbm.BinaryVectorMaxPool(4, pool_size=2)]
        >>> model = DBM(visible_layer=dbm.BinaryVector(nvis=6), hidden_layers=hidden_layers, seed=0)
        >>> pools, detectors = model.mf(torch.ones(5, 6))[-1]  # The top layer's means.
        >>> pools.shape, detectors.shape
        (torch.Size([5, 2]), torch.Size([5, 4]))
        >>> model.sample(3, num_steps=10).shape
        torch.Size([3, 6])
    """

    @checked
    def __init__(
        self,
        batch_size: Count | None = None,
        visible_layer: VisibleLayer | None = None,
        hidden_layers: Sequence[HiddenLayer] = (),
        niter: Count = 5,
        sampling_procedure: SamplingProcedure | None = None,
        inference_procedure: InferenceProcedure | None = None,
        seed: Seed | None = None,
    ) -> None:
        self.force_batch_size = batch_size
        self.niter = niter
        self.visible_layer = visible_layer or BinaryVector()
        self.sampling_procedure = sampling_procedure or GibbsEvenOdd()
        self.inference_procedure = inference_procedure or WeightDoubling()
        self._require(self.visible_layer, VisibleLayer, "visible_layer")
        self._require(self.sampling_procedure, SamplingProcedure, "sampling_procedure")
        self._require(self.inference_procedure, InferenceProcedure, "inference_procedure")
        self.rng = make_rng(seed, DEFAULT_SEED)
        self.hidden_layers: list[HiddenLayer] = []
        self.add_layers(hidden_layers)
        if self.visible_layer.input_space is not None and not self.hidden_layers[-1].needs_target_size():
            self.set_input_space(self.visible_layer.input_space)

    @property
    def batch_size(self) -> int | None:
        """The batch size that it trains with, if it was given one."""
        return self.force_batch_size

    @property
    def is_real_valued(self) -> bool:
        """Whether its reconstructions can lie outside 0 to 1."""
        return isinstance(self.visible_layer, GaussianVisLayer)

    def add_layers(self, layers: Sequence[HiddenLayer]) -> None:
        """Append the hidden ``layers`` on top. The layers that are there keep their weights."""
        if not isinstance(layers, list | tuple) or not layers:
            raise InputError("DBM needs a list of at least one hidden layer.", self, "hidden_layers")
        for layer in layers:
            self._require(layer, HiddenLayer, "hidden_layers")
        first = len(self.hidden_layers)
        if first + len(layers) > 1 and self.niter == 1:
            raise InputError("With several hidden layers, mean field needs a niter of at least 2.", self, "niter")
        names = ["y" if isinstance(layer, Softmax) else f"h{index}" for index, layer in enumerate(layers, first)]
        adopt_layers(self, layers, names)
        for layer in layers:
            self.hidden_layers.append(layer)
            if self.output_space is not None:
                self.output_space = layer.bind_input(self.output_space, self.rng)

    def bind(self, dataset: Dataset) -> None:
        top = self.hidden_layers[-1]
        if top.needs_target_size():
            top.size_to_targets(dataset.get_space(self.target_source), dataset.get_label_space(self.target_source))
        super().bind(dataset)

    def set_input_space(self, space: Space) -> None:
        if self.visible_layer.input_space is None:
            self.visible_layer.set_input_space(space)
        space = self.visible_layer.get_output_space()
        for layer in self.hidden_layers:
            space = layer.bind_input(space, self.rng)
        self.input_space = self.visible_layer.input_space
        self.output_space = space

    def get_sublayers(self) -> list[HiddenLayer]:
        """Return the hidden layers, from the bottom up."""
        return list(self.hidden_layers)

    def get_all_layers(self) -> list[Any]:
        """Return the visible layer, then the hidden ones. Every list of ``states`` is in this order."""
        return [self.visible_layer, *self.hidden_layers]

    def get_inputs(self, states: Sequence[State], index: int) -> list[Tensor]:
        """Return what one layer gets from below and from above, leaving out a neighbour that it lacks.

        Args:
            states: The state of every layer.
            index: The layer's place in :meth:`get_all_layers`.
        """
        layers = self.get_all_layers()
        below = [layers[index - 1].upward_state(states[index - 1])] if index > 0 else []
        above = [layers[index + 1].downward_message(states[index + 1])] if index + 1 < len(layers) else []
        return below + above

    def mf(self, V: Batch, Y: Batch = None, return_history: bool = False, niter: int | None = None) -> list[Any]:
        """Run mean field, and return a list with the means of each hidden layer.

        Args:
            V: A batch of the visible layer.
            Y: One-hot labels, ``(batch, n_classes)``, at which to clamp a softmax on top. By default it is inferred.
            return_history: Whether to return a list of such lists instead, with one for each pass.
            niter: The number of passes. By default it is the model's own.
        """
        if Y is not None and not isinstance(self.hidden_layers[-1], Softmax):
            raise InputError("A DBM takes labels only if its top layer is a Softmax.", self, "hidden_layers")
        history = shared_call(_infer, self, (self._as_tensors(V), self._as_tensors(Y), niter or self.niter))
        return list(history if return_history else history[-1])

    def fprop(self, state_below: Batch) -> Tensor:
        return self.hidden_layers[-1].get_output(self.mf(state_below)[-1])

    def reconstruct(self, V: Batch) -> Tensor:
        """Return the visible means, given the first hidden layer's mean-field state for the batch ``V``."""
        return self.visible_layer.mf_update(self.hidden_layers[0].downward_message(self.mf(V)[0]))

    def energy(self, V: Batch, hidden: Sequence[State]) -> Tensor:
        """Return the energy of each example, of shape ``(batch,)``.

        Args:
            V: A batch of the visible layer.
            hidden: The state of each hidden layer. For means from :meth:`mf`, the result is the expected energy.
        """
        states = [self._as_tensors(V), *hidden]
        layers = self.get_all_layers()
        total = self.visible_layer.energy(states[0])
        for index, layer in enumerate(self.hidden_layers):
            total = total + layer.energy(states[index + 1], layers[index].upward_state(states[index]))
        return total

    def make_states(self, num_examples: int) -> list[State]:
        """Draw a state of ``num_examples`` rows for every layer, from its biases alone, to start chains from."""
        self.get_output_space()
        with torch.no_grad():
            return [layer.make_state(num_examples) for layer in self.get_all_layers()]

    def gibbs(self, states: Sequence[State], num_steps: int = 1, clamped: Container[int] = ()) -> list[State]:
        """Run Gibbs sampling, and return the state of every layer at the end. No gradient is recorded.

        Args:
            states: The state of every layer at the start, as from :meth:`make_states`.
            num_steps: The number of steps, each of which draws every layer once.
            clamped: The indices of the layers that keep their states. The visible layer is 0.
        """
        with torch.no_grad():
            for _ in range(num_steps):
                states = self.sampling_procedure.step(self, states, clamped)
        return list(states)

    @checked
    def sample(self, num_samples: Count, num_steps: Natural = 1000) -> Tensor:
        """Draw a batch of examples from the model.

        Args:
            num_samples: The number of independent chains. Each starts as a draw from the biases.
            num_steps: The number of Gibbs steps that each chain takes.
        """
        visible: Tensor = self.gibbs(self.make_states(num_samples), num_steps)[0]
        return visible

    def get_parameter_channels(self) -> dict[str, Any]:
        channels = prefixed("vis", self.visible_layer.get_parameter_channels())
        for layer in self.hidden_layers:
            channels |= with_prefix(layer, layer.get_parameter_channels())
        return channels

    def get_monitoring_data_specs(self) -> DataSpecs:
        return self.get_input_space(), self.get_input_source()

    def get_monitoring_channels(self, data: Batch) -> dict[str, Any]:
        history = self.mf(data, return_history=True)
        channels: dict[str, Any] = {}
        for layer, state in zip(self.hidden_layers, history[-1], strict=True):
            channels |= prefixed(f"mf_{layer.layer_name}", layer.get_state_channels(state))
        if len(history) > 1:
            pairs = zip(history[-2], history[-1], strict=True)
            changes = [(torch.cat(flatten(new), 1) - torch.cat(flatten(old), 1)).abs() for old, new in pairs]
            channels["max_var_param_diff"] = torch.cat(changes, 1).max()
            for layer, change in zip(self.hidden_layers, changes, strict=True):
                channels[f"mean_{layer.layer_name}_var_param_diff"] = change.mean()
        return channels

    def _require(self, value: object, kind: type, argument: str) -> None:
        if not isinstance(value, kind):
            given = f"{type(value).__module__}.{type(value).__name__}"
            message = f"A DBM's {argument} takes a {kind.__name__} from learnkit.models.dbm, not a {given}."
            raise InputError(message, self, argument)


def flatten(states: State) -> list[Tensor]:
    """The tensors in a state, or in a list of states."""
    return [states] if isinstance(states, Tensor) else [tensor for state in states for tensor in flatten(state)]


def _infer(model: DBM, arguments: tuple[Tensor, Tensor | None, int]) -> list[list[State]]:
    return model.inference_procedure.infer(model, *arguments)
