"""Plain steps, and steps with momentum."""

from typing import Any

import torch

from learnkit._support.arguments import Fraction, NonNegative, checked
from learnkit._support.torch_private import foreach_addcmul, foreach_addcmul_, foreach_mul, foreach_mul_
from learnkit.engine import Hyperparameter
from learnkit.errors import InputError
from learnkit.rules.base import RateRule, StepRule, Steps


class Scale(RateRule):
    """``learning_rate * step``."""

    def compute_steps(self, previous_steps: Steps) -> Steps:
        steps = foreach_mul(list(previous_steps.values()), self.rates(previous_steps))
        return dict(zip(previous_steps, steps, strict=True))


class BasicMomentum(StepRule):
    """``velocity = momentum * velocity + step``, and the velocity is the new step.

    With ``nesterov_momentum`` the new step is ``momentum * velocity + step``.
    """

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
    """:class:`Scale`, then :class:`BasicMomentum`. ``init_momentum`` is another name for ``momentum``.

    The rate sits inside the velocity, so unlike in ``torch.optim.SGD`` a change of rate takes hold gradually.
    """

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
        gradients, rates = list(previous_steps.values()), self.rates(previous_steps)
        velocities = [self.buffer("velocity", parameter) for parameter in previous_steps]
        momentum = self.momentum.to(dtype=rates[0].dtype)
        foreach_mul_(velocities, momentum)
        foreach_addcmul_(velocities, gradients, rates)
        if self.nesterov_momentum:
            velocities = list(foreach_addcmul(foreach_mul(velocities, momentum), gradients, rates))
        return dict(zip(previous_steps, velocities, strict=True))

    def get_monitoring_channels(self) -> dict[str, Any]:
        return {"momentum": self.momentum}
