"""Costs for models that have an energy but no tractable likelihood."""

from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import Count, NonNegative, checked
from learnkit._support.classes import is_ours
from learnkit._support.logits import check_binary_targets
from learnkit.costs.base import Cost, differentiate
from learnkit.costs.reconstruction import UnsupervisedCost
from learnkit.costs.survey import Survey
from learnkit.engine import batch_mean
from learnkit.errors import InputError

TensorMap = dict[Tensor, Tensor]


def contrast(cost: Cost, model: Any, data_energy: Tensor, sample_energy: Tensor) -> TensorMap:
    """The gradients that lower the energy of the data and raise that of the model's own samples.

    They are a plain dict, since the difference of the energies is not the value of any cost.
    """
    return dict(differentiate(cost, data_energy.mean() - sample_energy.mean(), model))


class _Contrastive(UnsupervisedCost):
    family, methods = "an RBM", ("free_energy", "gibbs")

    def check_fit(self, model: Any, survey: Survey) -> None:
        if is_ours(model.free_energy) and not getattr(model, "is_real_valued", False):
            for X in survey.read(self.get_data_specs(model)):
                check_binary_targets(f"A binary {type(model).__name__}", X, model, "use a GaussianBinaryRBM")


class CDk(_Contrastive):
    """Contrastive divergence: the samples are ``nsteps`` Gibbs steps from the batch. It has no value."""

    @checked
    def __init__(self, nsteps: Count = 1) -> None:
        self.nsteps = nsteps

    def is_stochastic(self) -> bool:
        return True

    def get_gradients(self, model: Any, data: Tensor, **kwargs: Any) -> tuple[TensorMap, TensorMap]:
        return contrast(self, model, model.free_energy(data), model.free_energy(model.gibbs(data, self.nsteps))), {}


class SML(_Contrastive):
    """Stochastic maximum likelihood, or persistent contrastive divergence. It has no value.

    The samples are ``batch_size`` chains that start at 0.5 and take ``nsteps`` Gibbs steps after each use.
    """

    chains: Tensor

    @checked
    def __init__(self, batch_size: Count = 100, nsteps: Count = 1) -> None:
        self.nchains, self.nsteps = batch_size, nsteps

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        shape = (self.nchains, model.get_input_space().get_total_dimension())
        self.chains = model.get_params()[0].new_full(shape, 0.5)

    def is_stochastic(self) -> bool:
        return True

    def get_gradients(self, model: Any, data: Tensor, **kwargs: Any) -> tuple[TensorMap, TensorMap]:
        gradients = contrast(self, model, model.free_energy(data), model.free_energy(self.chains))
        return gradients, {self.chains: model.gibbs(self.chains, self.nsteps)}


class SM(UnsupervisedCost):
    """Score matching, averaged over the features. ``lambd`` weighs a penalty on the score's squared slopes."""

    family, methods = "a GaussianBinaryRBM", ("score", "score_slopes")

    @checked
    def __init__(self, lambd: NonNegative = 0.0) -> None:
        self.lambd = lambd

    def cost_per_example(self, model: Any, data: Tensor, **kwargs: Any) -> Tensor:
        slopes = model.score_slopes(data)
        return torch.mean(0.5 * model.score(data).square() + slopes + self.lambd * slopes.square(), 1)


class SMD(UnsupervisedCost):
    """Denoising score matching: the score at a point that ``corruptor`` has moved should lead back."""

    family, methods = "a GaussianBinaryRBM", ("score",)

    @checked
    def __init__(self, corruptor: Any) -> None:
        if not hasattr(corruptor, "score") or not corruptor.corruption_level > 0:
            raise InputError("SMD needs a GaussianCorruptor whose stdev is above 0.", self, "corruptor")
        self.corruptor = corruptor

    def is_stochastic(self) -> bool:
        return True

    def cost_per_example(self, model: Any, data: Tensor, **kwargs: Any) -> Tensor:
        corrupted = self.corruptor(data)
        return torch.square(model.score(corrupted) - self.corruptor.score(corrupted, data)).mean(1)


class L1_ActivationCost(UnsupervisedCost):
    """``coeff`` times how far, beyond ``eps``, a hidden unit's mean over the batch is from ``target``, on average."""

    family, methods = "an RBM", ("mean_h_given_v",)

    @checked
    def __init__(self, target: NonNegative, eps: NonNegative, coeff: NonNegative) -> None:
        self.target, self.eps, self.coeff = target, eps, coeff

    def expr(self, model: Any, data: Tensor, **kwargs: Any) -> Tensor:
        return self.coeff * excess_distance(model.mean_h_given_v(data), self.target, self.eps)


def excess_distance(state: Tensor, target: float, eps: float) -> Tensor:
    return ((batch_mean(state) - target).abs() - eps).relu().mean()
