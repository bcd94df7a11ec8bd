"""Rules that hold steps or parameters back."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import BelowOne, Count, Natural, NonNegative, Positive, checked
from learnkit._support.parameters import MEMBER_AXES
from learnkit._support.precision import widen
from learnkit.engine import Hyperparameter
from learnkit.errors import InputError
from learnkit.rules.base import StepRule, Steps, total_norm


class StepClipping(StepRule):
    """Gradient clipping: a rule that shrinks all steps together, so that their total norm is at most a threshold.

    ``step = g * min(1, threshold / norm)``, where ``norm`` is the L2 norm of all the steps ``g`` that come in. First in
    a chain, as in ``[StepClipping(threshold=1), Adam()]``, it does what ``torch.nn.utils.clip_grad_norm_`` does; after
    the optimiser it limits the steps themselves. It has no learning rate, so it needs the algorithm's or another
    rule's.

    Args:
        threshold: The largest norm that is let through. By default nothing is clipped.

    Example:
        Gradients of 3 and 4 have a norm of 5:

        >>> import torch
        >>> from learnkit.rules import StepClipping
        >>> weights, biases = torch.zeros(1), torch.zeros(1)
        >>> steps = StepClipping(threshold=1).compute_steps({weights: torch.tensor([3.0]), biases: torch.tensor([4.0])})
        >>> steps[weights], steps[biases]
        (tensor([0.6000]), tensor([0.8000]))
    """

    suits_stacks = True
    sets_step_size = False
    threshold = Hyperparameter()

    @checked
    def __init__(self, *, threshold: Positive | None = None) -> None:
        self.threshold = threshold

    def compute_steps(self, previous_steps: Steps) -> Steps:
        if vars(self)["threshold"] is None:
            return previous_steps

        def clip(*steps: Tensor) -> list[Tensor]:
            return list(
                _clip(dict(zip(previous_steps, steps, strict=True)), total_norm(steps), self.threshold).values()
            )

        is_stacked = any(getattr(parameter, MEMBER_AXES, 0) for parameter in previous_steps)
        clipped = (torch.vmap(clip) if is_stacked else clip)(*previous_steps.values())
        return dict(zip(previous_steps, clipped, strict=True))


class AdaptiveClipping(StepRule):
    """Gradient clipping at a threshold that follows the recent norms, so that only unusual steps are cut.

    It clips as :class:`StepClipping` does, at ``exp(mean + stdevs * deviation)``, where the mean and the deviation are
    running ones of the logarithms of the earlier norms. That threshold is recorded as ``clipping_threshold``. PyTorch
    has nothing like it. It has no learning rate, so it needs the algorithm's or another rule's.

    Args:
        initial_threshold: The threshold for the first ``burnin_period`` steps. By default those are not clipped.
        stdevs: How many standard deviations above the mean the threshold lies.
        decay_rate: What the weight of each earlier norm is multiplied by at each step.
        burnin_period: How many steps to watch before the threshold follows their norms.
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
        self.stdevs = stdevs
        self.decay_rate = decay_rate
        self.burnin_period = burnin_period

    def compute_steps(self, previous_steps: Steps) -> Steps:
        norm = total_norm(previous_steps.values())
        threshold = self.get_threshold()
        log_norm = widen(norm).log()
        usable = log_norm.isfinite()
        count, *sums = self._statistics()
        count.add_(usable)
        for power, total in enumerate(sums):  # The running sums of 1, the logarithm and its square.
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
    """A max-norm constraint: a rule that changes each step so that the parameter's norm ends at most at a threshold.

    Where ``parameter - step`` would be longer than ``threshold``, it is scaled back to that length, as by
    ``torch.renorm``. Put it last in a chain, and inside :class:`Restrict` to leave the biases out. It has no learning
    rate, and the algorithm's is applied ahead of it.

    Args:
        threshold: The largest L2 norm that the parameter may have after the step.
        axis: The axis or axes to take norms over. For weights of shape (inputs, units), 0 limits each unit's own. By
            default there is one norm for the whole parameter.
    """

    sets_step_size = False
    limits_parameter = True
    threshold = Hyperparameter()

    @checked
    def __init__(self, *, threshold: Positive, axis: int | Sequence[int] | None = None) -> None:
        self.threshold = threshold
        axes = [axis] if isinstance(axis, int) else axis
        self.axis = None if axes is None else tuple(axes)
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
    """A rule that drops the step of any parameter for which it holds a NaN or an infinity.

    That parameter's step becomes ``(1 - scaler) * parameter``, which by default is zero. Unlike PyTorch's
    ``GradScaler``, it lets the other parameters take their steps. It does not protect the state of the rules before it,
    so with momentum it is best put first. It has no learning rate, so it needs the algorithm's or another rule's.

    Args:
        scaler: What such a parameter is multiplied by, if this rule comes last. Below 1 it shrinks.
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
    """A rule that makes the first steps zero, while the rules before it gather their statistics.

    Later steps pass unchanged. Put it after an adaptive rule, as in ``[Adam(), BurnIn(num_steps=100)]``; to raise the
    rate gradually instead, use a ``Schedule`` with ``WarmUp``. It has no learning rate, so it needs the algorithm's or
    another rule's.

    Args:
        num_steps: How many steps to leave the parameters as they are.
    """

    suits_stacks = True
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
