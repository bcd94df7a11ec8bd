"""Carry the state of recurrent layers from one training batch to the next."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from learnkit.costs.base import FixedVarDescr, shortcut
from learnkit.costs.wrappers import CostWrapper
from learnkit.errors import InputError
from learnkit.spaces import Batch, CompositeSpace, DataSpecs
from learnkit.spaces.sequence import STREAM_SPECS


@runtime_checkable
class RecurrentLayer(Protocol):
    """What carrying needs of a layer, as :class:`~learnkit.layers.Recurrent` defines it."""

    def get_zero_state(self, examples: int) -> Tensor: ...

    def starting_from(self, state: Tensor) -> contextlib.AbstractContextManager[Any]: ...


class CarryState(CostWrapper):
    """A cost under which each recurrent layer starts a batch in the state where it ended the batch before.

    This is truncated backpropagation through time, for sequences that are longer than a batch: the state goes on, and
    the gradient stops at the batch. Give the dataset a ``sequence_length`` and at least as many ``streams`` as a batch
    has examples, and give the algorithm ``train_iteration_mode="sequential"``. A dataset of your own says which stream
    each example belongs to in its source ``streams`` (from 0), and where to start from zero in ``resets``.

    The state belongs to this cost, so the model itself keeps none: monitoring and prediction start each sequence from
    zero, and leave training's state alone.

    Example:
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.costs import CarryState
        >>> from learnkit.datasets import TextDataset
        >>> from learnkit.layers import Recurrent, Softmax
        >>> from learnkit.models import MLP
        >>> text = TextDataset(text="to be or not to be " * 4, sequence_length=5, streams=2)
        >>> cost = CarryState()
        >>> algorithm = SGD(0.1, cost, batch_size=2, train_iteration_mode="sequential")
        >>> algorithm.setup(MLP([Recurrent(dim=8), Softmax()]), text)
        >>> algorithm.train(text)
        >>> cost.states["h0"].shape  # Where each of the two streams has got to.
        torch.Size([2, 8])
    """

    states: dict[str, Tensor]
    """For each recurrent layer, the last state of each stream."""
    _starts: dict[str, Tensor]
    _layers: dict[str, RecurrentLayer]

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        self._layers = {name: module for name, module in model.named_modules() if isinstance(module, RecurrentLayer)}
        if not self._layers:
            raise InputError("CarryState needs a model with a Recurrent, LSTM or GRU layer.", self)
        for name, layer in self._layers.items():
            if getattr(layer, "bidirectional", False):
                raise InputError(f"The layer {name!r} is bidirectional, so its state cannot be carried on.", self)
        if dataset is None or not {*STREAM_SPECS[1]} <= dataset.get_sources().keys():
            raise InputError(
                "CarryState needs the sources 'streams' and 'resets'. Give the dataset as many `streams` as a "
                "batch has examples.",
                self,
            )
        rows = dataset.iterator("sequential", 4096, data_specs=(STREAM_SPECS[0].components[0], "streams"))
        count = 1 + max(int(streams.max()) for streams in rows)
        self.states = {name: layer.get_zero_state(count) for name, layer in self._layers.items()}
        self._starts = {name: torch.zeros_like(state) for name, state in self.states.items()}

    def reset(self) -> None:
        """Start every stream from zero at its next batch."""
        for state in self.states.values():
            state.zero_()

    def get_data_specs(self, model: Any) -> DataSpecs:
        space, source = super().get_data_specs(model)
        return CompositeSpace([space, STREAM_SPECS[0]]), (source, STREAM_SPECS[1])

    def get_fixed_var_descr(self, model: Any, data: Batch) -> FixedVarDescr:
        streams = data[1][0]
        distinct = len(streams.unique())
        if model.training and distinct < len(streams):
            raise InputError(
                f"A batch of {len(streams)} examples needs as many streams, but it has {distinct}. "
                "Give the dataset more `streams`, or the algorithm a smaller batch_size.",
                self,
            )
        inner = super().get_fixed_var_descr(model, data[0])
        return FixedVarDescr(inner.fixed_vars, [functools.partial(self._load, model, inner.on_load_batch)])

    @shortcut
    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor | None:
        with self._carrying(model, *data[1]):
            return super().expr(model, data[0], **kwargs)

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        with self._carrying(model, *data[1]):
            return super().cost_per_example(model, data[0], **kwargs)

    def get_gradients(
        self, model: Any, data: Batch, **kwargs: Any
    ) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        with self._carrying(model, *data[1]) as memories:
            gradients, updates = super().get_gradients(model, data[0], **kwargs)
        streams = data[1][0].flatten()
        ends = {self.states[name]: memory.end for name, memory in memories.items() if memory.end is not None}
        return gradients, updates | {state: state.index_copy(0, streams, end) for state, end in ends.items()}

    def get_monitoring_channels(self, model: Any, data: Batch, **kwargs: Any) -> dict[str, Any]:
        return super().get_monitoring_channels(model, data[0], **kwargs)

    def _load(self, model: Any, callbacks: list[Callable[[Batch], object]], data: Batch) -> None:
        """Fix the starting states once per batch, since a line search takes several gradients on it."""
        for callback in callbacks:
            callback(data[0])
        if model.training:
            for name, state in self.states.items():
                self._starts[name].copy_(state)

    @contextlib.contextmanager
    def _carrying(self, model: Any, streams: Tensor, resets: Tensor) -> Iterator[dict[str, Any]]:
        with contextlib.ExitStack() as stack:
            memories = {}
            if model.training:
                for name, layer in self._layers.items():
                    start = self._starts[name].index_select(0, streams.flatten()).masked_fill(resets != 0, 0)
                    memories[name] = stack.enter_context(layer.starting_from(start))
            yield memories
