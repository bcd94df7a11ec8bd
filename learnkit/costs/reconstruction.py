"""Costs for autoencoders."""

from typing import Annotated, Any

import torch
from annotated_types import Interval
from torch import Tensor

from learnkit.arguments import NonNegative, checked
from learnkit.costs.base import Cost, DefaultDataSpecsMixin
from learnkit.errors import InputError
from learnkit.logits import binary_cross_entropy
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


class MeanSquaredReconstructionError(UnsupervisedCost):
    """The squared difference between the input and ``model.reconstruct`` of it, summed over the features."""

    family, methods = "an autoencoder", ("reconstruct",)

    def cost_per_example(self, model: Any, data: Tensor, **kwargs: Any) -> Tensor:
        errors: Tensor = data - model.reconstruct(data)
        return errors.square().flatten(1).sum(1)


class MeanBinaryCrossEntropy(UnsupervisedCost):
    """The cross-entropy of ``model.reconstruct`` for an input from 0 to 1, summed over the features."""

    family, methods = "an autoencoder", ("reconstruct",)

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        name = getattr(model, "act_dec", None)
        if isinstance(name, str) and name not in ("sigmoid", "hard_sigmoid", "softmax"):
            raise InputError(
                f"{type(self).__name__} needs reconstructions from 0 to 1, but act_dec is {name}. "
                "Make it sigmoid, or use MeanSquaredReconstructionError.",
                self,
            )

    def cost_per_example(self, model: Any, data: Tensor, **kwargs: Any) -> Tensor:
        return binary_cross_entropy(data, model.reconstruct(data)).flatten(1).sum(1)


class SparseActivation(DefaultDataSpecsMixin, Cost):
    """``coeff`` times the divergence of each unit's mean absolute output from ``p``, summed over the units."""

    term_name = "sparse_activation_penalty"

    @checked
    def __init__(self, coeff: NonNegative, p: Annotated[float, Interval(gt=0, lt=1)]) -> None:
        self.coeff, self.p = coeff, p

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        p, q = self.p, model.fprop(data).abs().mean(0)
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

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        return super().cost_per_example(model, data) / _half_squares(*model.flatten_inputs(data)).mean()


def _half_squares(X: Tensor, Y: Tensor) -> Tensor:
    return 0.5 * (X.square().sum(1) + Y.square().sum(1))
