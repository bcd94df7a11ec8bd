"""An encoder-decoder with attention (Bahdanau et al., 2014) that knows where it looked (Chorowski et al., 2015)."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from learnkit.costs import Cost, DefaultDataSpecsMixin
from learnkit.datasets import DenseDesignMatrix, SequenceDataset
from learnkit.models import MLP, Model
from learnkit.monitoring import Reduced
from learnkit.spaces import DataSpecs, IndexSpace, SequenceSpace, VectorSpace

HEIGHT, END = 8, 10

Masked = tuple[Tensor, Tensor]
"""Sequences, time first, and their mask."""


class DigitRows(SequenceDataset):
    """Rows of 2 to ``longest`` digit images with uneven gaps, as columns. The targets are the digits, then END."""

    def __init__(self, digits: DenseDesignMatrix, size: int, longest: int = 6, seed: int = 0) -> None:
        rng, images = np.random.RandomState(seed), digits.X.reshape(len(digits), HEIGHT, -1)
        picks = [rng.randint(len(digits), size=rng.randint(2, longest + 1)) for _ in range(size)]
        rows = [np.vstack([np.pad(images[n].T, [(rng.randint(4), 0), (0, 0)]) for n in pick]) for pick in picks]
        texts = [[*digits.y[pick, 0], END] for pick in picks]
        super().__init__({"features": rows, "targets": texts}, labels={"targets": END + 1}, aligned=False)


class Source(NamedTuple):
    states: Tensor  # (rows, columns, width)
    keys: Tensor  # (rows, columns, units)
    real: Tensor  # (rows, columns)


class Focus(nn.Module):
    """Scores each column by what it holds, and by the last alignment around it."""

    def __init__(self, units: int, reach: int = 12) -> None:
        super().__init__()
        self.query, self.score = nn.Linear(units, units), nn.Linear(units, 1, bias=False)
        self.reach, self.place = reach, nn.Linear(2 * reach + 1, units, bias=False)

    def forward(self, keys: Tensor, state: Tensor, alignment: Tensor) -> Tensor:
        around = F.pad(alignment, (self.reach, self.reach)).unfold(1, 2 * self.reach + 1, 1)
        return self.score(torch.tanh(keys + self.query(state)[:, None] + self.place(around)))[..., 0]


class Reader(Model):
    """Unless it ``attends``, the decoder sees only the mean of the ``encoder``'s states."""

    def __init__(self, encoder: MLP, units: int = 64, attends: bool = True, beam: int = 4) -> None:
        self.input_space, self.output_space = SequenceSpace(VectorSpace(HEIGHT)), SequenceSpace(IndexSpace(END + 1))
        encoder.set_input_space(self.input_space)
        width = encoder.get_output_space().get_total_dimension()
        self.encoder, self.beam = encoder, beam
        self.keys, self.focus = nn.Linear(width, units), Focus(units) if attends else None
        self.embedding, self.cell = nn.Embedding(END + 1, units), nn.GRUCell(width + units, units)
        self.output = nn.Linear(width + units, END + 1)

    def encode(self, columns: Masked) -> tuple[Source, Tensor, Tensor]:
        """What the decoder can look at, its first state, and its first alignment, which is on the first column."""
        states, mask = (part.transpose(0, 1) for part in self.encoder(columns))
        alignment = F.pad(mask[:, :1], (0, mask.shape[1] - 1))
        return Source(states, self.keys(states), mask > 0), mask.new_zeros(len(mask), self.cell.hidden_size), alignment

    def look(self, source: Source, state: Tensor, alignment: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log probabilities of the next digit, the glimpse, and the new alignment."""
        scores = torch.zeros_like(alignment) if self.focus is None else self.focus(source.keys, state, alignment)
        alignment = scores.masked_fill(~source.real, -torch.inf).softmax(1)
        glimpse = (alignment[:, None] @ source.states)[:, 0]
        return self.output(torch.cat([glimpse, state], 1)).log_softmax(1), glimpse, alignment

    def advance(self, state: Tensor, glimpse: Tensor, digits: Tensor) -> Tensor:
        return self.cell(torch.cat([glimpse, self.embedding(digits)], 1), state)

    def follow(self, columns: Masked, text: Tensor) -> tuple[Tensor, Tensor]:
        """For each step of the ``text``, its log probability and its alignment."""
        source, state, alignment = self.encode(columns)
        likelihoods, alignments = [], []
        for digits in text:
            choices, glimpse, alignment = self.look(source, state, alignment)
            state = self.advance(state, glimpse, digits)
            likelihoods.append(choices.gather(1, digits[:, None])[:, 0])
            alignments.append(alignment)
        return torch.stack(likelihoods), torch.stack(alignments)

    def read(self, columns: Masked) -> list[list[int]]:
        """The likeliest text that a beam search finds for each row."""
        rows, beam = columns[1].shape[1], self.beam
        source, state, alignment = self.encode(tuple(part.repeat_interleave(beam, 1) for part in columns))
        scores = F.pad(state.new_zeros(rows, 1), (0, beam - 1), value=-torch.inf)
        texts, firsts = state.new_zeros(rows * beam, 0).long(), beam * torch.arange(rows, device=state.device)
        only_end = F.pad(state.new_zeros(1), (END, 0), value=-torch.inf)
        for _ in range(len(columns[1]) // HEIGHT + 2):
            choices, glimpse, alignment = self.look(source, state, alignment)
            choices = torch.where((texts == END).any(1, keepdim=True), only_end, choices)
            scores, best = (scores.view(-1, 1) + choices).view(rows, -1).topk(beam)
            parents, digits = (firsts[:, None] + best // (END + 1)).flatten(), best.flatten() % (END + 1)
            texts, alignment = torch.cat([texts[parents], digits[:, None]], 1), alignment[parents]
            state = self.advance(state[parents], glimpse[parents], digits)
        return [[digit for digit in text if digit != END] for text in texts[firsts].tolist()]

    def fprop(self, state_below: Masked) -> Masked:
        return self.output_space.pad([[*text, END] for text in self.read(state_below)], state_below[1].device)

    def get_monitoring_data_specs(self) -> DataSpecs:
        return Likelihood().get_data_specs(self)

    def get_monitoring_channels(self, data: tuple[Masked, Masked]) -> dict[str, Reduced]:
        columns, (targets, _) = data
        truths = [text[: text.index(END)] for text in targets[..., 0].T.tolist()]
        edits = sum(map(edit_distance, self.read(columns), truths))
        return {"character_error": Reduced((edits, sum(map(len, truths))), "ratio")}


class Likelihood(DefaultDataSpecsMixin, Cost):
    """Minus the log probability of each row's text."""

    supervised = True

    def cost_per_example(self, model: Reader, data: tuple[Masked, Masked]) -> Tensor:
        columns, (targets, mask) = data
        return -(model.follow(columns, targets[..., 0])[0] * mask).sum(0)


def edit_distance(text: list[int], truth: list[int]) -> int:
    """The fewest insertions, deletions and replacements that turn one into the other."""
    row = list(range(len(truth) + 1))
    for count, read in enumerate(text, 1):
        above, row = row, [count]
        for place, wanted in enumerate(truth):
            row.append(min(row[-1] + 1, above[place + 1] + 1, above[place] + (read != wanted)))
    return row[-1]
