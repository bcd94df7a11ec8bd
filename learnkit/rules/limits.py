"""Rules that hold steps or parameters back."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import BelowOne, Count, Natural, NonNegative, Positive, checked
from learnkit._support.precision import widen
from learnkit.engine import Hyperparameter
from learnkit.errors import InputError
from learnkit.rules.base import StepRule, Steps, total_norm


class StepClipping(StepRule):
    """Shrinks all steps together to a norm of at most ``threshold``. With none it does nothing."""

    sets_step_size = False
    threshold = Hyperparameter()

    @checked
    def __init__(self, *, threshold: Positive | None = None) -> None:
        self.threshold = threshold

    def compute_steps(self, previous_steps: Steps) -> Steps:
        if vars(self)["threshold"] is None:
            return previous_steps
        return _clip(previous_steps, total_norm(previous_steps.values()), self.threshold)


class AdaptiveClipping(StepRule):
    """Clips as :class:`StepClipping` does, at a threshold that follows the recent norms.

    The threshold is ``exp(mean + stdevs * deviation)`` of the logarithms of the earlier norms, whose
    weights shrink by ``decay_rate`` at each step. For the first ``burnin_period`` steps it is
    ``initial_threshold``, if there is one. It is recorded as ``clipping_threshold``.
    """

    sets_step_size = False
    stdevs = Hyperparameter()
    decay_rate = Hyperparameter()
    initial_threshold = Hyperparameter()

    @checked
    def __init__(
        self,
        *,
        initial_threshold: Positive | None = None,
        stdevs: NonNegative = 3.0,
        decay_rate: BelowOne = 0.99,
        burnin_period: Count = 10,
    ) -> None:
        self.initial_threshold = initial_threshold or math.inf
        self.stdevs, self.decay_rate, self.burnin_period = stdevs, decay_rate, burnin_period

    def compute_steps(self, previous_steps: Steps) -> Steps:
        norm, threshold = total_norm(previous_steps.values()), self.get_threshold()
        log_norm = widen(norm).log()
        usable = log_norm.isfinite()
        count, *sums = self._statistics()
        count.add_(usable)
        for power, total in enumerate(sums):
            total.copy_(torch.where(usable, self.decay_rate * total + log_norm**power, total))
        return _clip(previous_steps, norm, threshold)

    def get_threshold(self) -> Tensor:
        """The threshold for the next step."""
        count, weight, logs, squared_logs = self._statistics()
        mean = logs / weight
        deviation = (squared_logs / weight - mean.square()).clamp(min=0).sqrt()
        return torch.where(count < self.burnin_period, self.initial_threshold, (mean + self.stdevs * deviation).exp())

    def get_monitoring_channels(self) -> dict[str, Any]:
        return {"clipping_threshold": self.get_threshold()}

    def _statistics(self) -> list[Tensor]:
        return [self.buffer(name) for name in ("count", "weight", "logs", "squared_logs")]


class VariableClipping(StepRule):
    """Changes the step so that the parameter ends with a norm of at most ``threshold``. It belongs last.

    The norm is summed over ``axis``, one or several; by default over the whole parameter.
    """

    sets_step_size = False
    limits_parameter = True
    threshold = Hyperparameter()

    @checked
    def __init__(self, *, threshold: Positive, axis: int | Sequence[int] | None = None) -> None:
        self.threshold = threshold
        self.axis = None if axis is None else (axis,) if isinstance(axis, int) else tuple(axis)
        if self.axis and len(set(self.axis)) < len(self.axis):
            raise InputError(f"VariableClipping's axis repeats itself: {axis}.", self, "axis")

    def setup(self, parameters: Mapping[str, Tensor]) -> None:
        for name, parameter in parameters.items():
            if not all(-parameter.ndim <= axis < parameter.ndim for axis in self.axis or ()):
                raise InputError(
                    f"VariableClipping's axis is {list(self.axis or ())}, but {name} has shape "
                    f"{tuple(parameter.shape)}. Wrap the rule in Restrict to leave that parameter out.",
                    self,
                    "axis",
                )

    def compute_step(self, parameter: Tensor, previous_step: Tensor) -> Tensor:
        moved = parameter - previous_step
        norms = torch.linalg.vector_norm(moved, dim=self.axis, keepdim=True)
        return torch.where(norms > self.threshold, parameter - moved * (self.threshold / norms), previous_step)


class RemoveNotFinite(StepRule):
    """Where a parameter's step is not finite, multiplies that parameter by ``scaler`` in its place.

    It does not protect the state of the rules before it, so with momentum it is best put first.
    """

    sets_step_size = False
    limits_parameter = True
    scaler = Hyperparameter()

    @checked
    def __init__(self, *, scaler: float = 1.0) -> None:
        self.scaler = scaler

    def compute_step(self, parameter: Tensor, previous_step: Tensor) -> Tensor:
        return torch.where(previous_step.sum().isfinite(), previous_step, (1 - self.scaler) * parameter)


class BurnIn(StepRule):
    """Makes the first ``num_steps`` steps zero, while the rules before it gather their statistics."""

    sets_step_size = False

    @checked
    def __init__(self, *, num_steps: Natural = 0) -> None:
        self.num_steps = num_steps

    def compute_steps(self, previous_steps: Steps) -> Steps:
        moving = self.buffer("time").add_(1) > self.num_steps
        return {parameter: torch.where(moving, step, 0) for parameter, step in previous_steps.items()}


def _clip(steps: Steps, norm: Tensor, threshold: Tensor) -> Steps:
    factor = torch.where(norm < threshold, 1, threshold / norm).to(norm.dtype)
    return {parameter: step * factor for parameter, step in steps.items()}
