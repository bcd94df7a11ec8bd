"""Costs for autoencoders."""

from typing import Annotated, Any

import torch
from annotated_types import Interval
from torch import Tensor

from learnkit._support.arguments import NonNegative, checked
from learnkit._support.logits import binary_cross_entropy, check_binary_targets
from learnkit.costs.base import Cost, DefaultDataSpecsMixin
from learnkit.costs.survey import Survey
from learnkit.engine import NoiseStream, batch_mean
from learnkit.errors import InputError
from learnkit.spaces import Batch


class UnsupervisedCost(DefaultDataSpecsMixin, Cost):
    """A cost of the input alone, for models of one family."""

    family: str
    """How a message names the models that it suits."""
    methods: tuple[str, ...]
    """What it calls on the model."""

    def setup(self, model: Any, dataset: Any = None) -> None:
        for method in self.methods:
            if not hasattr(model, method):
                message = f"{type(self).__name__} needs {self.family}, but {type(model).__name__} has no {method}."
                raise InputError(message, self)


class _ReconstructionCost(UnsupervisedCost):
    family, methods = "an autoencoder", ("reconstruct",)

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        if hasattr(model, "log_likelihood_lower_bound"):
            message = f"{type(self).__name__} cannot train a VAE, whose reconstructions are samples."
            raise InputError(f"{message} Use learnkit.models.vae.VAECriterion.", self)


class MeanSquaredReconstructionError(_ReconstructionCost):
    """The squared difference between the input and ``model.reconstruct`` of it, summed over the features."""

    def check_fit(self, model: Any, survey: Survey) -> None:
        for bound in survey.find_bounds(model, model.reconstruct):
            # Features are still learnt through a decoder that clips, unless it does worse than giving their mean.
            survey.require_reach(bound, survey.read(self.get_data_specs(model)), self, 1.0)

    def cost_per_example(self, model: Any, data: Tensor, **kwargs: Any) -> Tensor:
        errors: Tensor = data - model.reconstruct(data)
        return errors.square().flatten(1).sum(1)


class MeanBinaryCrossEntropy(_ReconstructionCost):
    """The cross-entropy of ``model.reconstruct`` for an input from 0 to 1, summed over the features."""

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        needs, activation = f"{type(self).__name__} needs reconstructions from 0 to 1", getattr(model, "act_dec", None)
        if not _gives_probabilities(activation, model.get_input_space().get_total_dimension()):
            message = f"{needs}, but act_dec is {getattr(activation, '__name__', activation)}."
            raise InputError(f"{message} Make it sigmoid, or use MeanSquaredReconstructionError.", self)
        if getattr(model, "is_real_valued", False):
            raise InputError(f"{needs}, but the visible units are Gaussian. Use MeanSquaredReconstructionError.", self)

    def check_fit(self, model: Any, survey: Survey) -> None:
        for X in survey.read(self.get_data_specs(model)):
            check_binary_targets(type(self).__name__, X, self, "use MeanSquaredReconstructionError")

    def cost_per_example(self, model: Any, data: Tensor, **kwargs: Any) -> Tensor:
        return binary_cross_entropy(data, model.reconstruct(data)).flatten(1).sum(1)


class SparseActivation(DefaultDataSpecsMixin, Cost):
    """``coeff`` times the divergence of each unit's mean absolute output from ``p``, summed over the units."""

    term_name = "sparse_activation_penalty"

    @checked
    def __init__(self, coeff: NonNegative, p: Annotated[float, Interval(gt=0, lt=1)]) -> None:
        self.coeff, self.p = coeff, p

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        p, q = self.p, batch_mean(model.fprop(data).abs())
        # A unit that is off, or on, for a whole batch would make the cost infinite.
        margin = torch.finfo(q.dtype).eps
        q = q.clamp(margin, 1 - margin)
        divergences: Tensor = p * (p / q).log() + (1 - p) * ((1 - p) / (1 - q)).log()
        return self.coeff * divergences.sum()


class SymmetricMSRE(UnsupervisedCost):
    """For a gated autoencoder: half the squared errors of both reconstructions, summed over the features."""

    family, methods = "a gated autoencoder", ("reconstructXY", "flatten_inputs")

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        (X, Y), (X_hat, Y_hat) = model.flatten_inputs(data), model.reconstructXY(data)
        return _half_squares(X - X_hat, Y - Y_hat)


class NormalizedSymmetricMSRE(SymmetricMSRE):
    """:class:`SymmetricMSRE` as a share of what reconstructing the batch as zeros would cost."""

    is_mean = False

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        return super().cost_per_example(model, data) / _half_squares(*model.flatten_inputs(data)).mean()


def _gives_probabilities(activation: Any, width: int) -> bool:
    """A function or module is tried on a range of values, unless it has state, which could change."""
    if activation is None or isinstance(activation, str):
        return activation in (None, "sigmoid", "hard_sigmoid", "softmax")
    if isinstance(activation, torch.nn.Module) and activation.state_dict():
        return True
    with NoiseStream("trial").active():
        low, high = activation(torch.linspace(-3, 3, 7)[:, None].repeat(1, width)).aminmax()
    return bool(low >= 0 and high <= 1)


def _half_squares(X: Tensor, Y: Tensor) -> Tensor:
    return 0.5 * (X.square().sum(1) + Y.square().sum(1))
