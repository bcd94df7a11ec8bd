"""A layer with a state that runs along a sequence. Shapes are (time, batch, units) unless said otherwise."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from learnkit._support.arguments import Count, NonNegative, checked
from learnkit._support.memory import claim_weights
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.initializers import Glorot
from learnkit.layers.statistics import activity_channels, named_norm_channels
from learnkit.layers.steps import get_step_vectors, require_sequences, weigh_by_steps
from learnkit.layers.trainable import make_parameter
from learnkit.layers.vectors import count_inputs
from learnkit.spaces import Batch, SequenceSpace, Space, VectorSpace
from learnkit.spaces.sequence import find_real_steps

Weights = tuple[Tensor, Tensor, Tensor]
"""``W``, ``U`` and ``b``."""


@dataclasses.dataclass
class Memory:
    """The state, with a row for each example, from which a layer starts, and the one in which its last call ended."""

    start: Tensor
    end: Tensor | None = None


class Recurrent(Layer):
    """A simple recurrent layer, which computes ``h = f(xW + b + hU)`` at each step of a sequence.

    It is like one layer of ``torch.nn.RNN``. The state ``h`` starts at zero, and a step whose mask is 0 leaves it as it
    is. For long sequences, an :class:`LSTM` or a :class:`GRU` usually learns better.

    Args:
        dim: The number of units in each direction.
        irange: Draw the initial input weights ``W`` uniformly between ``-irange`` and ``irange``. By default they
            follow Glorot's rule. The recurrent weights ``U`` always start orthogonal.
        indices: Give ``[-1]`` to output only each sequence's last state, as a plain vector, which suits classifying
            whole sequences. No other list is allowed. By default the state after every step is output.
        init_bias: The initial value of the biases ``b``.
        nonlinearity: The activation ``f``.
        weight_noise: Whether to add normal noise to ``W`` and ``U`` in training, afresh for each batch.
        noise_std_dev: The standard deviation of the noise that ``weight_noise`` adds.
        bidirectional: Whether to run from the end of the sequence too, with the weights ``W_back``, ``U_back`` and
            ``b_back``. The two states are output side by side, which doubles the width.

    Shape:
        - Input: a pair of data ``(time, batch, features)`` and a mask ``(time, batch)``, which is 0 at padding.
        - Output: a pair of states ``(time, batch, dim)`` and that mask; with ``indices``, only ``(batch, dim)``.

    Example:
        With both weights at 1 and no activation, the state is a running sum.

        >>> from learnkit.layers import Recurrent
        >>> from learnkit.models import MLP
        >>> from learnkit.spaces import SequenceSpace, VectorSpace
        >>> space = SequenceSpace(VectorSpace(1))
        >>> model = MLP([Recurrent(dim=1, nonlinearity="linear")], input_space=space)
        >>> model.set_param_values([[[1.0]], [[1.0]], [0.0]])  # W, U and b
        >>> states, mask = model(space.pad([[1, 2, 3], [4]]))
        >>> states[..., 0].T.tolist()  # The short sequence keeps its state through the padding.
        [[1.0, 3.0, 6.0], [4.0, 4.0, 4.0]]
    """

    takes_sequences = True
    _blocks: ClassVar[int] = 1
    """How many sets of ``dim`` columns the weights have."""
    input_space: SequenceSpace
    W: nn.Parameter
    U: nn.Parameter
    b: nn.Parameter
    _memory: Memory | None = None

    @checked
    def __init__(
        self,
        dim: Count,
        layer_name: str | None = None,
        irange: NonNegative | None = None,
        indices: Sequence[int] | None = None,
        init_bias: float = 0.0,
        nonlinearity: Literal["tanh", "relu", "sigmoid", "linear"] = "tanh",
        weight_noise: bool = False,
        noise_std_dev: NonNegative = 0.075,
        bidirectional: bool = False,
    ) -> None:
        super().__init__(layer_name)
        if indices is not None and indices not in ([-1], (-1,)):
            raise InputError(f"indices can only be [-1], for the last state, but it is {indices!r}.", self, "indices")
        if self._blocks > 1 and nonlinearity != "tanh":
            raise InputError(f"{type(self).__name__}'s nonlinearity is always tanh.", self, "nonlinearity")
        self.dim = dim
        self.irange = irange
        self.init_bias = init_bias
        self.nonlinearity = nonlinearity
        self.indices = None if indices is None else list(indices)
        self.weight_noise = weight_noise
        self.noise_std_dev = noise_std_dev
        self.bidirectional = bidirectional

    def get_zero_state(self, examples: int) -> Tensor:
        """Return the state at the start of a sequence: zeros of shape ``(examples, dim)``."""
        return self.b.new_zeros(examples, self.dim)

    @contextlib.contextmanager
    def starting_from(self, state: Tensor) -> Iterator[Memory]:
        """Start each call within this ``with`` block from ``state``, in place of zeros.

        Args:
            state: A tensor shaped as :meth:`get_zero_state` gives it.

        Yields:
            A record whose ``end`` is the last state of the latest call. Set its ``start`` to go on from there.
        """
        self._memory = Memory(state)
        try:
            yield self._memory
        finally:
            del self._memory

    def set_input_space(self, space: Space) -> None:
        self.input_space = require_sequences(self, space)
        shape = (count_inputs(self.input_space.space), self._blocks * self.dim)
        claim_weights((shape[0] + self.dim, shape[1]), self)
        for suffix in self._suffixes():
            if self.irange is None:
                W = Glorot()(self.rng, *shape)
            else:
                W = self.rng.uniform(-self.irange, self.irange, shape)
            U = np.hstack([self._orthogonalise(self.rng.randn(self.dim, self.dim)) for _ in range(self._blocks)])
            b = np.repeat([self.init_bias if bias is None else bias for bias in self._gate_biases()], self.dim)
            for name, values in {"W": W, "U": U, "b": b}.items():
                self.register_parameter(name + suffix, make_parameter(values))
        states = VectorSpace(self.dim * len(self._suffixes()))
        self.output_space = states if self.indices else SequenceSpace(states)

    def fprop(self, state_below: Batch) -> Batch:
        mask = state_below[1]
        real = mask != 0
        memory = self._memory
        inputs = get_step_vectors(self.input_space, state_below)
        start = self.get_zero_state(mask.shape[1]) if memory is None else memory.start
        states, end = self._run_masked(inputs, real, start, self._get_weights(""))
        if memory is not None:
            memory.end = end.detach()
        outputs = [states[-1] if self.indices else states]
        if self.bidirectional:
            states, _ = self._run_masked(inputs.flip(0), real.flip(0), start, self._get_weights("_back"))
            outputs.append(states[-1] if self.indices else states.flip(0))
        output = torch.cat(outputs, -1) if self.bidirectional else outputs[0]
        return output if self.indices else (output, mask)

    def get_parameter_channels(self) -> dict[str, Any]:
        return named_norm_channels(self, [letter + suffix for suffix in self._suffixes() for letter in "WU"])

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        state = self.fprop(state_below) if state is None else state
        if not isinstance(self.output_space, SequenceSpace):
            return activity_channels(state)
        steps = self.output_space.get_steps(state, find_real_steps(state))
        return weigh_by_steps(activity_channels(steps), len(steps))

    def _run_masked(self, inputs: Tensor, real: Tensor, start: Tensor, weights: Weights) -> tuple[Tensor, Tensor]:
        """``h`` after each step, and the whole last state.

        PyTorch's kernels know no masks. So the real steps of each sequence go first, and each step
        then takes the state after the latest real one.
        """
        counts = real.cumsum(0)
        real, order = real.int().sort(dim=0, descending=True, stable=True)
        inputs = _pick_steps(inputs, order) * real[..., None]
        states, rest = self._run(inputs, real, start, weights)
        states = _pick_steps(torch.cat([start[None, :, : self.dim], states]), counts)
        return states, torch.cat([states[-1], *rest], 1)

    def _run(self, inputs: Tensor, real: Tensor, start: Tensor, weights: Weights) -> tuple[Tensor, list[Tensor]]:
        """``h`` after each step, and what else the last state holds. All padding comes after the real steps."""
        if self.nonlinearity in ("tanh", "relu"):
            kernel = torch.rnn_tanh if self.nonlinearity == "tanh" else torch.rnn_relu
            return call_kernel(kernel, inputs, start[None], weights, [0])[0], []
        W, U, b = weights
        states = [start]
        for below in (inputs @ W + b).unbind():
            z = torch.addmm(below, states[-1], U)
            states.append(z.sigmoid() if self.nonlinearity == "sigmoid" else z)
        return torch.stack(states[1:]), []

    def _get_weights(self, suffix: str) -> Weights:
        W, U, b = (getattr(self, letter + suffix) for letter in "WUb")
        if self.weight_noise and self.training:
            W, U = (weights + torch.randn_like(weights) * self.noise_std_dev for weights in (W, U))
        return W, U, b

    def _suffixes(self) -> list[str]:
        return ["", "_back"] if self.bidirectional else [""]

    def _gate_biases(self) -> list[float | None]:
        return [None]

    def _orthogonalise(self, square: np.ndarray) -> np.ndarray:
        return np.linalg.qr(square).Q


def _pick_steps(values: Tensor, times: Tensor) -> Tensor:
    """``values[times[t, n], n]`` for each step ``t`` of each example ``n``."""
    places = times * times.shape[1] + torch.arange(times.shape[1], device=times.device)
    picked: Tensor = values.flatten(0, 1).index_select(0, places.flatten()).unflatten(0, times.shape)
    return picked


def call_kernel(
    kernel: Callable[..., tuple[Tensor, ...]], inputs: Tensor, hidden: Any, weights: Weights, order: list[int]
) -> tuple[Tensor, ...]:
    """Run one of PyTorch's recurrent kernels, which wants the blocks of the weights in this ``order``."""
    W, U, b = (torch.cat([part.chunk(len(order), -1)[index] for index in order], -1).t() for part in weights)
    parts = [W, U, b, torch.zeros_like(b)]
    # cuDNN wants them end to end in one buffer.
    buffer = torch.cat([part.flatten() for part in parts]).split([part.numel() for part in parts])
    parts = [piece.view(part.shape) for piece, part in zip(buffer, parts, strict=True)]
    # With biases, one layer, no dropout, keeping what the gradient needs, one direction, time first.
    return kernel(inputs, hidden, parts, True, 1, 0.0, torch.is_grad_enabled(), False, False)
