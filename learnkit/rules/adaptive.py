"""Rules that give each weight a step size of its own."""

from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import BelowOne, Fraction, NonNegative, Positive, checked
from learnkit.engine import Hyperparameter
from learnkit.rules.base import RateRule, StepRule, Steps


class AdaGrad(RateRule):
    """``learning_rate * step / (sqrt(sum of squared steps) + epsilon)`` (Duchi et al., 2011)."""

    default_rate = 0.002
    epsilon = Hyperparameter()

    @checked
    def __init__(self, *, learning_rate: NonNegative | None = None, epsilon: Positive = 1e-6) -> None:
        super().__init__(learning_rate=learning_rate)
        self.epsilon = epsilon

    def compute_step(self, parameter: Tensor, previous_step: Tensor) -> Tensor:
        squares = self.buffer("sum_of_squares", parameter).addcmul_(previous_step, previous_step)
        return (previous_step / squares.sqrt().add_(self.epsilon)).mul_(self.rate(parameter))


class AdaDelta(StepRule):
    """Scales by the ratio of the running sizes of the steps that go out and that come in (Zeiler, 2012)."""

    decay_rate = Hyperparameter()
    epsilon = Hyperparameter()

    @checked
    def __init__(self, *, decay_rate: Fraction = 0.95, epsilon: Positive = 1e-6) -> None:
        self.decay_rate, self.epsilon = decay_rate, epsilon

    def get_epsilon(self, parameter: Tensor) -> Tensor:
        return self.epsilon

    def compute_step(self, parameter: Tensor, previous_step: Tensor) -> Tensor:
        incoming = track(self.buffer("mean_square", parameter), previous_step.square(), self.decay_rate)
        outgoing, epsilon = self.buffer("mean_square_step", parameter), self.get_epsilon(parameter)
        step = ((outgoing + epsilon) / (incoming + epsilon)).sqrt_().mul_(previous_step)
        track(outgoing, step.square(), self.decay_rate)
        return step


class BasicRMSProp(StepRule):
    """Divides by the root of the running mean square, but never scales up by more than ``max_scaling``."""

    sets_step_size = False
    decay_rate = Hyperparameter()
    max_scaling = Hyperparameter()

    @checked
    def __init__(self, *, decay_rate: Fraction = 0.9, max_scaling: Positive = 1e5) -> None:
        self.decay_rate, self.max_scaling = decay_rate, max_scaling

    def compute_step(self, parameter: Tensor, previous_step: Tensor) -> Tensor:
        mean_square = track(self.buffer("mean_square", parameter), previous_step.square(), self.decay_rate)
        return previous_step / torch.maximum(mean_square.sqrt(), self.max_scaling.reciprocal())


class RMSProp(BasicRMSProp, RateRule):
    """:class:`BasicRMSProp`, then :class:`Scale`."""

    @checked
    def __init__(
        self, *, learning_rate: NonNegative | None = None, decay_rate: Fraction = 0.9, max_scaling: Positive = 1e5
    ) -> None:
        super().__init__(decay_rate=decay_rate, max_scaling=max_scaling)
        self.learning_rate = learning_rate

    def compute_step(self, parameter: Tensor, previous_step: Tensor) -> Tensor:
        return super().compute_step(parameter, previous_step).mul_(self.rate(parameter))


class Adam(RateRule):
    """The running mean of the steps over the root of their running mean square (Kingma and Ba, 2015).

    ``beta1`` and ``beta2`` weigh the old averages, and ``beta1`` shrinks by ``decay_factor`` at each step.
    This is Blocks' formula, which adds ``epsilon`` before the correction for the first steps. For that of
    ``torch.optim.Adam``, use :class:`AdamW` with a ``weight_decay`` of 0.
    """

    default_rate = 0.002
    beta1 = Hyperparameter()
    beta2 = Hyperparameter()
    epsilon = Hyperparameter()
    decay_factor = Hyperparameter()

    @checked
    def __init__(
        self,
        *,
        learning_rate: NonNegative | None = None,
        beta1: BelowOne = 0.9,
        beta2: BelowOne = 0.999,
        epsilon: Positive = 1e-8,
        decay_factor: Fraction = 1.0,
    ) -> None:
        super().__init__(learning_rate=learning_rate)
        self.beta1, self.beta2, self.epsilon, self.decay_factor = beta1, beta2, epsilon, decay_factor

    def compute_steps(self, previous_steps: Steps) -> Steps:
        time = self.buffer("time").add_(1)
        beta1 = self.beta1 * self.decay_factor ** (time - 1)
        correction = (1 - self.beta2**time).sqrt() / (1 - beta1**time)
        steps = {}
        for (parameter, step), rate in zip(previous_steps.items(), self.rates(previous_steps), strict=True):
            mean = track(self.buffer("mean", parameter), step, beta1)
            mean_square = track(self.buffer("mean_square", parameter), step.square(), self.beta2)
            steps[parameter] = (mean / mean_square.sqrt().add_(self.epsilon)).mul_(rate * correction)
        return steps


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019), which takes the steps of ``torch.optim.AdamW``.

    It adds ``learning_rate * weight_decay * parameter`` to each step. Unlike :class:`Adam`, it adds ``epsilon`` after
    the correction for the first steps, and counts those for each parameter only when that has a gradient.
    """

    weight_decay = Hyperparameter()

    @checked
    def __init__(self, *, weight_decay: NonNegative = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.weight_decay = weight_decay

    def compute_steps(self, previous_steps: Steps) -> Steps:
        missed, time = self._count_missed_steps(previous_steps), self.buffer("time").add_(1)
        beta1 = self.beta1 * self.decay_factor ** (time - 1)

        def correct(steps_taken: Tensor) -> tuple[Tensor, Tensor]:
            root = (1 - self.beta2**steps_taken).sqrt()
            return root / (1 - beta1**steps_taken), root * self.epsilon

        steps, usual = {}, correct(time)
        for (parameter, step), rate in zip(previous_steps.items(), self.rates(previous_steps), strict=True):
            correction, epsilon = correct(time - missed[parameter]) if parameter in missed else usual
            mean = track(self.buffer("mean", parameter), step, beta1)
            mean_square = track(self.buffer("mean_square", parameter), step.square(), self.beta2)
            step = (mean / mean_square.sqrt().add_(epsilon)).mul_(rate * correction)
            steps[parameter] = step.addcmul_(parameter, rate * self.weight_decay)
        return steps

    def _count_missed_steps(self, moving: Steps) -> dict[Tensor | None, Tensor]:
        """Only for the parameters that have missed any, which in most runs are none."""
        time, known = self.buffer("time"), self.buffers.get("mean", {})
        if known and known.keys() != moving.keys():
            missed = self.buffers.setdefault("missed_steps", {})
            missed.update({parameter: time.clone() for parameter in moving if parameter not in known})
            for parameter in (each for each in known if each not in moving):
                if parameter not in missed:
                    missed[parameter] = torch.zeros_like(time)
                missed[parameter].add_(1)
        return self.buffers.get("missed_steps", {})


def track(average: Tensor, value: Tensor, decay: Tensor) -> Tensor:
    """Move a running ``average`` towards ``value``, in place."""
    return average.mul_(decay).addcmul_(value, 1 - decay)
