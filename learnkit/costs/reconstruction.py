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
    family = "an autoencoder"
    methods = ("reconstruct",)

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        if hasattr(model, "log_likelihood_lower_bound"):
            message = f"{type(self).__name__} cannot train a VAE, whose reconstructions are samples."
            raise InputError(f"{message} Use learnkit.models.vae.VAECriterion.", self)


class MeanSquaredReconstructionError(_ReconstructionCost):
    """The squared error of an autoencoder's reconstruction, summed over the features and averaged over the examples.

    An example's loss is ``sum((X - model.reconstruct(X)) ** 2)``. It needs no targets. Use it for real-valued inputs,
    with a linear decoder.
    """

    def check_fit(self, model: Any, survey: Survey) -> None:
        for bound in survey.find_bounds(model, model.reconstruct):
            # Features are still learnt through a decoder that clips, unless it does worse than giving their mean.
            survey.require_reach(bound, survey.read(self.get_data_specs(model)), self, slack=1.0)

    def cost_per_example(self, model: Any, data: Tensor, **kwargs: Any) -> Tensor:
        errors: Tensor = data - model.reconstruct(data)
        return errors.square().flatten(1).sum(1)


class MeanBinaryCrossEntropy(_ReconstructionCost):
    """The cross-entropy of an autoencoder's reconstruction, summed over the features and averaged over the examples.

    With ``R = model.reconstruct(X)``, an example's loss is ``-sum(X * log(R) + (1 - X) * log(1 - R))``. It needs no
    targets. Use it for inputs from 0 to 1, such as pixels, with a sigmoid decoder. To compare an output with labels,
    use :class:`BinaryCrossEntropy`.

    Example:
        With weights of zero, each of four features is reconstructed as 0.5, which costs ``4 * log(2)``.

        >>> import torch
        >>> from learnkit.costs import MeanBinaryCrossEntropy
        >>> from learnkit.models import Autoencoder
        >>> model = Autoencoder(nvis=4, nhid=2, act_dec="sigmoid", irange=0.0)
        >>> round(MeanBinaryCrossEntropy().expr(model, torch.eye(4)).item(), 4)
        2.7726
    """

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        needs = f"{type(self).__name__} needs reconstructions from 0 to 1"
        activation = getattr(model, "act_dec", None)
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
    """A penalty that keeps the mean activation of each hidden unit of an autoencoder near a small number.

    With ``q`` the mean over the batch of a unit's absolute output, it is the sum over the units of::

        coeff * (p * log(p / q) + (1 - p) * log((1 - p) / (1 - q)))

    It suits units from 0 to 1, such as sigmoids. Add it to a reconstruction cost with :class:`SumOfCosts`.

    Args:
        coeff: The weight of the penalty.
        p: The mean activation that each unit should have.
    """

    term_name = "sparse_activation_penalty"

    @checked
    def __init__(self, coeff: NonNegative, p: Annotated[float, Interval(gt=0, lt=1)]) -> None:
        self.coeff = coeff
        self.p = p

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        p = self.p
        q = batch_mean(model.fprop(data).abs())
        # A unit that is off, or on, for a whole batch would make the cost infinite.
        margin = torch.finfo(q.dtype).eps
        q = q.clamp(margin, 1 - margin)
        divergences: Tensor = p * (p / q).log() + (1 - p) * ((1 - p) / (1 - q)).log()
        return self.coeff * divergences.sum()


class SymmetricMSRE(UnsupervisedCost):
    """The loss of a gated autoencoder, which reconstructs each of a pair of inputs from the other.

    An example's loss is half the sum of the squared errors of both reconstructions, and the cost is the mean of those.
    """

    family = "a gated autoencoder"
    methods = ("reconstructXY", "flatten_inputs")

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        X, Y = model.flatten_inputs(data)
        X_hat, Y_hat = model.reconstructXY(data)
        return _half_squares(X - X_hat, Y - Y_hat)


class NormalizedSymmetricMSRE(SymmetricMSRE):
    """The loss of a gated autoencoder, as a share of what it would cost to reconstruct the batch as zeros.

    It is :class:`SymmetricMSRE` divided by that cost, so it is 1 for a model that gives zeros, whatever the scale of
    the data.
    """

    is_mean = False

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        return super().cost_per_example(model, data) / _half_squares(*model.flatten_inputs(data)).mean()


def _gives_probabilities(activation: Any, width: int) -> bool:
    """A function or module is tried on a range of values, unless it has state, which could change."""
    if activation is None or isinstance(activation, str):
        return activation in (None, "sigmoid", "hard_sigmoid", "softmax")
    if isinstance(activation, torch.nn.Module) and activation.state_dict():
        return True
    with NoiseStream("trial").once():
        low, high = activation(torch.linspace(-3, 3, 7)[:, None].repeat(1, width)).aminmax()
    return bool(low >= 0 and high <= 1)


def _half_squares(X: Tensor, Y: Tensor) -> Tensor:
    return 0.5 * (X.square().sum(1) + Y.square().sum(1))
