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
    """A cost that lowers an RBM's free energy on the data, and raises it on the model's own samples."""

    family = "an RBM"
    methods = ("free_energy", "gibbs")

    def check_fit(self, model: Any, survey: Survey) -> None:
        if is_ours(model.free_energy) and not getattr(model, "is_real_valued", False):
            for X in survey.read(self.get_data_specs(model)):
                check_binary_targets(f"A binary {type(model).__name__}", X, model, "use a GaussianBinaryRBM")


class CDk(_Contrastive):
    """Contrastive divergence (CD-k), which trains an RBM against samples that start from the batch.

    The gradient is that of ``mean(free_energy(batch)) - mean(free_energy(samples))``, with the samples held fixed. The
    cost has no value, so no ``objective`` is recorded.

    Args:
        nsteps: The k: how many Gibbs steps lead from the batch to the samples.
    """

    @checked
    def __init__(self, nsteps: Count = 1) -> None:
        self.nsteps = nsteps

    def is_stochastic(self) -> bool:
        return True

    def get_gradients(self, model: Any, data: Tensor, **kwargs: Any) -> tuple[TensorMap, TensorMap]:
        data_energy = model.free_energy(data)
        samples = model.gibbs(data, self.nsteps)
        return contrast(self, model, data_energy, model.free_energy(samples)), {}


class SML(_Contrastive):
    """Stochastic maximum likelihood (persistent contrastive divergence), which trains an RBM against lasting chains.

    The gradient is that of ``mean(free_energy(batch)) - mean(free_energy(chains))``, with the chains held fixed. They
    start at 0.5 and go on from batch to batch, so they come nearer to the model's distribution than the samples of
    :class:`CDk`. The cost has no value, so no ``objective`` is recorded.

    Args:
        batch_size: The number of chains. It need not be the size of a training batch.
        nsteps: How many Gibbs steps the chains take after each batch.

    Example:
        >>> import torch
        >>> from learnkit.costs import SML
        >>> from learnkit.models import RBM
        >>> model, cost = RBM(nvis=6, nhid=4), SML(batch_size=20)
        >>> cost.setup(model)
        >>> gradients, updates = cost.get_gradients(model, torch.ones(5, 6))
        >>> len(gradients), updates[cost.chains].shape
        (3, torch.Size([20, 6]))
    """

    chains: Tensor

    @checked
    def __init__(self, batch_size: Count = 100, nsteps: Count = 1) -> None:
        self.nchains = batch_size
        self.nsteps = nsteps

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
    """Score matching, which trains a ``GaussianBinaryRBM`` with no sampling.

    The score is the gradient of the log density by the input, and its slope is each feature's derivative of that. The
    cost is the mean, over examples and features, of ``score ** 2 / 2 + slope + lambd * slope ** 2``.

    Args:
        lambd: The weight of the penalty on the squared slopes. By default there is none.
    """

    family = "a GaussianBinaryRBM"
    methods = ("score", "score_slopes")

    @checked
    def __init__(self, lambd: NonNegative = 0.0) -> None:
        self.lambd = lambd

    def cost_per_example(self, model: Any, data: Tensor, **kwargs: Any) -> Tensor:
        slopes = model.score_slopes(data)
        return torch.mean(0.5 * model.score(data).square() + slopes + self.lambd * slopes.square(), 1)


class SMD(UnsupervisedCost):
    """Denoising score matching, which trains a ``GaussianBinaryRBM`` to point from noisy inputs back to clean ones.

    The cost is the mean, over examples and features, of the squared difference between the model's score (the gradient
    of its log density) at a noisy input and the score of the noise.

    Args:
        corruptor: The ``GaussianCorruptor`` that adds the noise. Its ``stdev`` must be above 0.
    """

    family = "a GaussianBinaryRBM"
    methods = ("score",)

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
    """A penalty that keeps the mean activation of each hidden unit of an RBM near a target, to make them sparse.

    With ``mean`` a unit's mean over the batch, it is ``coeff * max(abs(mean - target) - eps, 0)``, averaged over the
    units. Add it to the training cost with :class:`SumOfCosts`.

    Args:
        target: The mean activation that each unit should have.
        eps: How far from the target a unit's mean may be at no cost.
        coeff: The weight of the penalty.
    """

    family = "an RBM"
    methods = ("mean_h_given_v",)

    @checked
    def __init__(self, target: NonNegative, eps: NonNegative, coeff: NonNegative) -> None:
        self.target = target
        self.eps = eps
        self.coeff = coeff

    def expr(self, model: Any, data: Tensor, **kwargs: Any) -> Tensor:
        return self.coeff * excess_distance(model.mean_h_given_v(data), self.target, self.eps)


def excess_distance(state: Tensor, target: float, eps: float) -> Tensor:
    return ((batch_mean(state) - target).abs() - eps).relu().mean()
