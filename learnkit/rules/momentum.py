"""Plain steps, and steps with momentum."""

from typing import Any

import torch

from learnkit._support.arguments import Fraction, NonNegative, checked
from learnkit._support.torch_private import foreach_addcmul, foreach_addcmul_, foreach_mul, foreach_mul_
from learnkit.engine import Hyperparameter
from learnkit.errors import InputError
from learnkit.rules.base import RateRule, StepRule, Steps


class Scale(RateRule):
    """Plain gradient descent: a rule that multiplies each step by the learning rate.

    ``step = learning_rate * g``, for the step ``g`` that comes in, as in ``torch.optim.SGD`` with no momentum. An
    algorithm with no rule does just this, so name it only to put the rate at a chosen place in a chain, or to give some
    parameters a rate of their own. The rate is its own, or else the algorithm's, or else 1.
    """

    suits_stacks = True

    def compute_steps(self, previous_steps: Steps) -> Steps:
        steps = foreach_mul(list(previous_steps.values()), self.rates(previous_steps))
        return dict(zip(previous_steps, steps, strict=True))


class BasicMomentum(StepRule):
    """Momentum with no learning rate: a rule whose step is a decaying sum of the steps that have come in.

    For each weight, with ``g`` the step that comes in, usually the gradient::

        velocity = momentum * velocity + g
        step = velocity                      # or with nesterov_momentum: momentum * velocity + g

    Unless another rule takes it, the algorithm's ``learning_rate`` multiplies the result. That gives exactly the steps
    of ``torch.optim.SGD`` with this momentum, also when the rate changes.
    """

    suits_stacks = True
    sets_step_size = False
    momentum = Hyperparameter()

    @checked
    def __init__(self, *, momentum: Fraction = 0.0, nesterov_momentum: bool = False) -> None:
        self.momentum = momentum
        self.nesterov_momentum = nesterov_momentum

    def compute_step(self, parameter: torch.Tensor, previous_step: torch.Tensor) -> torch.Tensor:
        velocity = self.buffer("velocity", parameter).mul_(self.momentum).add_(previous_step)
        return previous_step + self.momentum * velocity if self.nesterov_momentum else velocity

    def get_monitoring_channels(self) -> dict[str, Any]:
        return {"momentum": self.momentum}


class Momentum(RateRule):
    """Gradient descent with momentum: each step is the rate times the gradient, plus a share of the step before.

    For each weight, with ``g`` the step that comes in, usually the gradient::

        velocity = momentum * velocity + learning_rate * g
        step = velocity                      # or with nesterov_momentum: momentum * velocity + learning_rate * g

    At a constant rate these are the steps of ``torch.optim.SGD``. But the rate is inside the velocity, so a change of
    rate takes hold gradually; for PyTorch's way, use :class:`BasicMomentum`. The rate is its own, or else the
    algorithm's, or else 1.

    Args:
        init_momentum: Another name for ``momentum``. Give only one of the two.

    Example:
        A steady gradient gathers speed. To train with it, write
        ``SGD(learning_rate=0.1, learning_rule=Momentum(momentum=0.9))``.

        >>> import torch
        >>> from learnkit.rules import Momentum
        >>> rule, weights = Momentum(learning_rate=0.1, momentum=0.5), torch.zeros(1)
        >>> for _ in range(3):
        ...     print(rule.compute_steps({weights: torch.ones(1)})[weights])
        tensor([0.1000])
        tensor([0.1500])
        tensor([0.1750])
    """

    suits_stacks = True
    momentum = Hyperparameter()

    @checked
    def __init__(
        self,
        *,
        learning_rate: NonNegative | None = None,
        momentum: Fraction = 0.0,
        nesterov_momentum: bool = False,
        init_momentum: Fraction | None = None,
    ) -> None:
        super().__init__(learning_rate=learning_rate)
        if momentum and init_momentum is not None:
            raise InputError("Give Momentum only one of momentum and init_momentum.", self, "init_momentum")
        self.momentum = init_momentum or momentum
        self.nesterov_momentum = nesterov_momentum

    def compute_steps(self, previous_steps: Steps) -> Steps:
        # The two rules in one pass and with one call for all parameters, since most runs use this.
        gradients = list(previous_steps.values())
        rates = self.rates(previous_steps)
        velocities = [self.buffer("velocity", parameter) for parameter in previous_steps]
        momentum = self.momentum.to(dtype=rates[0].dtype)
        foreach_mul_(velocities, momentum)
        foreach_addcmul_(velocities, gradients, rates)
        if self.nesterov_momentum:
            velocities = list(foreach_addcmul(foreach_mul(velocities, momentum), gradients, rates))
        return dict(zip(previous_steps, velocities, strict=True))

    def get_monitoring_channels(self) -> dict[str, Any]:
        return {"momentum": self.momentum}
