"""The ladder network (Rasmus et al., 2015): a noisy classifier, and a decoder that cleans each of its layers."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from learnkit import InputError
from learnkit.costs import CategoricalCrossEntropy, Cost, DefaultDataSpecsMixin
from learnkit.datasets import Dataset, DenseDesignMatrix
from learnkit.engine import make_rng
from learnkit.models import Model
from learnkit.spaces import CompositeSpace, DataSpecs, VectorSpace


class FewLabels(DenseDesignMatrix):
    """So many examples of each class. ``--seed`` chooses others."""

    def __init__(self, dataset: DenseDesignMatrix, per_class: int) -> None:
        shuffled = make_rng(None, 0).permutation(len(dataset))
        labels = dataset.y[shuffled, 0]
        rows = np.concatenate([shuffled[labels == label][:per_class] for label in np.unique(labels)])
        super().__init__(X=dataset.X[rows], y=dataset.y[rows], y_labels=dataset.y_labels)


class Encoding(NamedTuple):
    levels: list[Tensor]  # The input, then each layer once it is normalised.
    sums: list[Tensor]  # Each layer before that.
    probabilities: Tensor


def normalise(batch: Tensor) -> Tensor:
    return F.batch_norm(batch, None, None, training=True)


class Denoiser(nn.Module):
    """Pulls each noisy unit towards a mean. The signal from above says where that is, and how hard to pull."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.a = nn.Parameter(torch.tensor([0.0, 1, 0, 0, 0])[:, None].repeat(2, 1, width))

    def forward(self, noisy: Tensor, above: Tensor) -> Tensor:
        mean, trust = (a * torch.sigmoid(b * above + c) + d * above + e for a, b, c, d, e in self.a)
        return (noisy - mean) * trust + mean


class Ladder(Model):
    """``widths`` run from the input to the classes. In training, ``noise`` is added at every level."""

    def __init__(self, widths: list[int], noise: float = 0.3) -> None:
        self.input_space, self.output_space, self.noise = VectorSpace(widths[0]), VectorSpace(widths[-1]), noise
        steps = list(itertools.pairwise(widths))
        self.up = nn.ModuleList(nn.Linear(below, above, bias=False) for below, above in steps)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width, affine=False) for width in widths[1:])
        self.shifts = nn.ParameterList(torch.zeros(width) for width in widths[1:])
        self.gain = nn.Parameter(torch.ones(widths[-1]))
        self.down = nn.ModuleList(nn.Linear(above, below, bias=False) for below, above in steps)
        self.denoisers = nn.ModuleList(Denoiser(width) for width in widths)

    def encode(self, X: Tensor, noisy: bool) -> Encoding:
        """Only a clean pass keeps running averages, since prediction is clean."""
        state = self.corrupt(X) if noisy else X
        levels, sums = [state], []
        for up, norm, shift in zip(self.up, self.norms, self.shifts, strict=True):
            sums.append(up(state))
            levels.append(self.corrupt(normalise(sums[-1])) if noisy else norm(sums[-1]))
            state = (levels[-1] + shift).relu()
        return Encoding(levels, sums, (self.gain * (levels[-1] + self.shifts[-1])).softmax(1))

    def corrupt(self, level: Tensor) -> Tensor:
        return level + self.noise * torch.randn_like(level)

    def decode(self, noisy: Encoding) -> list[Tensor]:
        """An estimate of each clean level."""
        estimates = [self.denoisers[-1](noisy.levels[-1], normalise(noisy.probabilities))]
        for index in reversed(range(len(self.down))):
            above = normalise(self.down[index](estimates[0]))
            estimates.insert(0, self.denoisers[index](noisy.levels[index], above))
        return estimates

    def fprop(self, state_below: Tensor) -> Tensor:
        clean = self.encode(state_below, noisy=False)
        return (self.encode(state_below, noisy=True) if self.training else clean).probabilities

    def get_default_cost(self) -> Cost:
        return CategoricalCrossEntropy()

    def get_monitoring_data_specs(self) -> DataSpecs:
        return CompositeSpace([self.input_space, self.output_space]), ("features", "targets")

    def get_monitoring_channels(self, data: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        X, targets = data
        return {"misclass": (self.fprop(X).argmax(1) != targets.argmax(1)).to(X.dtype).mean()}


class Denoising(DefaultDataSpecsMixin, Cost):
    """The squared error of the decoder's estimate of each level, with one of the ``weights`` for each."""

    def __init__(self, weights: list[float]) -> None:
        self.weights = weights

    def setup(self, model: Ladder, dataset: Dataset | None = None) -> None:
        if len(self.weights) != len(model.denoisers):
            raise InputError(f"Denoising needs {len(model.denoisers)} weights, one for each width.", self, "weights")

    def errors(self, model: Ladder, X: Tensor) -> list[Tensor]:
        pixels, *hidden = model.decode(model.encode(X, noisy=True))
        errors = [F.mse_loss(pixels, X)]
        for estimate, sums in zip(hidden, model.encode(X, noisy=False).sums, strict=True):
            # On the clean layer's own scale, so that the estimate is not blamed for the batch's mean and variance.
            errors.append(F.mse_loss((estimate - sums.mean(0)) / sums.std(0), normalise(sums)))
        return errors

    def expr(self, model: Ladder, data: Tensor) -> Tensor:
        return sum(weight * error for weight, error in zip(self.weights, self.errors(model, data), strict=True))

    def get_monitoring_channels(self, model: Ladder, data: Tensor) -> dict[str, Tensor]:
        return {f"denoising_{level}": error for level, error in enumerate(self.errors(model, data))}

    def is_stochastic(self) -> bool:
        return True
