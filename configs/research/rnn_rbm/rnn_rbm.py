"""The RNN-RBM (Boulanger-Lewandowski et al., 2012): an RBM for each frame, whose biases come from the past."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from learnkit import InputError
from learnkit.costs import Cost, DefaultDataSpecsMixin, compute_gradients
from learnkit.datasets import SequenceDataset
from learnkit.models import MLP, Model
from learnkit.monitoring import Reduced
from learnkit.spaces import DataSpecs, SequenceSpace, VectorSpace

KEYS = 24
MOST_ENUMERATED = 12
SCALE = np.array([0, 2, 4, 5, 7, 9, 11])
NEXT_CHORDS = {0: [3, 4, 5], 1: [4], 3: [0, 1, 4], 4: [0, 5], 5: [1, 3]}

Rolls = tuple[Tensor, Tensor]
"""The frames (time, pieces, keys), and the mask (time, pieces)."""
TensorMap = dict[Tensor, Tensor]


class PianoRolls(SequenceDataset):
    """Pieces of 4 to 10 bars in C major. The left hand holds a chord for each bar; the right walks over its notes."""

    def __init__(self, size: int, seed: int = 0) -> None:
        rng, rolls = np.random.RandomState(seed), []
        for _ in range(size):
            bars, degree = np.zeros((rng.randint(4, 11), 4, KEYS), np.float32), 0
            for bar in bars:
                chord = SCALE[(degree + np.array([0, 2, 4])) % 7]
                bar[:, chord] = 1
                bar[range(4), 12 + chord[rng.choice([-1, 1]) * np.arange(4) % 3]] = 1
                degree = rng.choice(NEXT_CHORDS[degree])
            rolls.append(bars.reshape(-1, KEYS))
        super().__init__(rolls, pad_to_multiple=40)


class RNNRBM(Model):
    """The ``rnn``, which must run forwards only, shifts the biases of both sides. With none, this is a static RBM."""

    def __init__(self, hidden: int, rnn: MLP | None) -> None:
        self.input_space = self.output_space = SequenceSpace(VectorSpace(KEYS))
        self.rnn = rnn
        self.W = nn.Parameter(0.01 * torch.randn(KEYS, hidden))
        self.b = nn.Parameter(torch.zeros(KEYS + hidden))
        if rnn is not None:
            rnn.set_input_space(self.input_space)
            self.shift = nn.Linear(rnn.get_output_space().get_total_dimension(), len(self.b), bias=False)

    def get_biases(self, rolls: Rolls) -> tuple[Tensor, ...]:
        """Those of the visible and of the hidden units, for each frame."""
        biases = self.b.expand(*rolls[1].shape, -1)
        if self.rnn is not None:
            states, _ = self.rnn(rolls)
            biases = biases + self.shift(F.pad(states[:-1], (0, 0, 0, 0, 1, 0)))
        return biases.split(self.W.shape, -1)

    def free_energy(self, frames: Tensor, visible_bias: Tensor, hidden_bias: Tensor) -> Tensor:
        return -(frames * visible_bias).sum(-1) - F.softplus(frames @ self.W + hidden_bias).sum(-1)

    @torch.no_grad()
    def gibbs(self, frames: Tensor, visible_bias: Tensor, hidden_bias: Tensor) -> Tensor:
        hidden = toss(frames @ self.W + hidden_bias)
        return toss(hidden @ self.W.T + visible_bias)

    def enumerate_hidden(self, visible_bias: Tensor, hidden_bias: Tensor) -> tuple[Tensor, Tensor]:
        """For each state of the hidden units, its log weight and the keys' logits."""
        if (hidden := self.W.shape[1]) > MOST_ENUMERATED:
            raise InputError(f"Exact probabilities need at most {MOST_ENUMERATED} hidden units, not {hidden}.", self)
        states = self.b.new_tensor(list(itertools.product([0, 1], repeat=hidden)))
        logits = visible_bias[..., None, :] + states @ self.W.T
        return hidden_bias @ states.T + F.softplus(logits).sum(-1), logits

    def fprop(self, state_below: Rolls) -> Rolls:
        """The probability of each key in each frame, given the earlier frames."""
        weights, logits = self.enumerate_hidden(*self.get_biases(state_below))
        return (weights.softmax(-1)[..., None] * logits.sigmoid()).sum(-2), state_below[1]

    def get_monitoring_data_specs(self) -> DataSpecs:
        return self.input_space, "features"

    def get_monitoring_channels(self, data: Rolls) -> dict[str, Reduced]:
        """Minus the exact log probability of a frame, in nats; or for a large model, the keys that one step flips."""
        (frames, mask), biases = data, self.get_biases(data)
        if self.W.shape[1] > MOST_ENUMERATED:
            return {"reconstruction_error": per_frame((self.gibbs(frames, *biases) != frames).sum(-1), mask)}
        nll = self.free_energy(frames, *biases) + self.enumerate_hidden(*biases)[0].logsumexp(-1)
        return {"nll": per_frame(nll, mask)}


class ContrastiveDivergence(DefaultDataSpecsMixin, Cost):
    """Lowers the energy of each real frame, and raises that of a sample ``steps`` Gibbs steps from it."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def get_gradients(self, model: RNNRBM, data: Rolls) -> tuple[TensorMap, TensorMap]:
        (frames, mask), biases = data, model.get_biases(data)
        samples = frames
        for _ in range(self.steps):
            samples = model.gibbs(samples, *biases)
        contrast = model.free_energy(frames, *biases) - model.free_energy(samples, *biases)
        return compute_gradients((contrast * mask).sum() / mask.sum(), model.get_params()), {}

    def is_stochastic(self) -> bool:
        return True


def per_frame(values: Tensor, mask: Tensor) -> Reduced:
    return Reduced(((values * mask).sum(), mask.sum()), "ratio")


def toss(logits: Tensor) -> Tensor:
    return (torch.rand_like(logits) < logits.sigmoid()).to(logits.dtype)
