"""Momentum whose matrix is made orthogonal."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from learnkit._support.arguments import BelowOne, Count, NonNegative, Positive, checked
from learnkit.engine import Hyperparameter
from learnkit.errors import InputError
from learnkit.rules.base import RateRule


class Muon(RateRule):
    """Momentum with each step made nearly orthogonal (Jordan et al., 2024), equal to ``torch.optim.Muon``.

    It is for the matrices of hidden layers, and refuses any other shape. Choose them with :class:`Restrict`, and give
    the rest ``AdamW``. For a parameter of shape (rows, columns)::

        velocity += (1 - momentum) * (gradient - velocity)
        direction = orthogonalise(gradient + momentum * (velocity - gradient))
        step = learning_rate * (sqrt(max(1, rows / columns)) * direction + weight_decay * parameter)

    As in PyTorch, the Newton-Schulz iteration that orthogonalises runs in bfloat16. The rate is its own, or else the
    algorithm's, or else 0.001.

    Args:
        weight_decay: The share of each parameter that a step takes away, per unit of learning rate.
        momentum: The share of the velocity that is kept at each step.
        nesterov: Whether to mix the gradient in again, as above. If not, the velocity itself is orthogonalised.
        ns_coefficients: Those of the odd polynomial of degree five that each iteration applies to the singular values.
        eps: The least norm that the matrix is divided by before the iteration.
        ns_steps: The number of iterations.
        adjust_lr_fn: With ``match_rms_adamw``, the factor of the direction is ``0.2 * sqrt(max(rows, columns))``, so
            that AdamW's rate and decay suit it.

    Example:
        >>> from learnkit.rules import AdamW, Muon, Restrict
        >>> hidden = Restrict(step_rule=Muon(learning_rate=0.02), variables=["ndim == 2", "not embedding", "not head"])
        >>> others = Restrict(step_rule=AdamW(learning_rate=0.001), variables=["ndim < 2", "embedding", "head"])
        >>> learning_rule = [hidden, others]
    """

    default_rate = 0.001
    weight_decay = Hyperparameter()
    momentum = Hyperparameter()

    @checked
    def __init__(
        self,
        *,
        weight_decay: NonNegative = 0.1,
        momentum: BelowOne = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: Positive = 1e-7,
        ns_steps: Count = 5,
        adjust_lr_fn: Literal["original", "match_rms_adamw"] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.weight_decay = weight_decay
        self.momentum = momentum
        self.nesterov = nesterov
        self.ns_coefficients = tuple(ns_coefficients)
        self.eps = eps
        self.ns_steps = ns_steps
        self.adjust_lr_fn = adjust_lr_fn

    def setup(self, parameters: Mapping[str, Tensor]) -> None:
        for name, parameter in parameters.items():
            if parameter.ndim != 2:
                advice = "Put it in a Restrict with variables: ndim == 2, and give the others another rule."
                raise InputError(f"Muon is for matrices, but {name} has shape {tuple(parameter.shape)}. {advice}", self)

    def compute_step(self, parameter: Tensor, previous_step: Tensor) -> Tensor:
        velocity = self.buffer("velocity", parameter).lerp_(previous_step, (1 - self.momentum).to(parameter.dtype))
        mixed = previous_step.lerp(velocity, self.momentum.to(parameter.dtype)) if self.nesterov else velocity
        rows, columns = parameter.shape
        direction = self._orthogonalise(mixed.T).T if rows > columns else self._orthogonalise(mixed)
        matches_adamw = self.adjust_lr_fn == "match_rms_adamw"
        factor = 0.2 * math.sqrt(max(rows, columns)) if matches_adamw else math.sqrt(max(1, rows / columns))
        return (direction.to(parameter.dtype) * factor + parameter * self.weight_decay) * self.rate(parameter)

    def _orthogonalise(self, wide: Tensor) -> Tensor:
        """Drive the singular values towards 1. They start below it, or the iteration would not converge."""
        linear, cubic, quintic = self.ns_coefficients
        matrix: Tensor = wide.to(torch.bfloat16)
        matrix = matrix / matrix.norm().clamp(min=self.eps)
        for _ in range(self.ns_steps):
            square = matrix @ matrix.T
            matrix = matrix.addmm(square.addmm(square, square, beta=cubic, alpha=quintic), matrix, beta=linear)
        return matrix
