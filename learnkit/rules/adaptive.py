"""Rules that give each weight a step size of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import BelowOne, Fraction, NonNegative, Positive, checked
from learnkit._support.parameters import select_parameters
from learnkit.engine import Hyperparameter
from learnkit.rules.base import RateRule, StepRule, Steps


class AdaGrad(RateRule):
    """The AdaGrad optimiser (Duchi et al., 2011), whose steps shrink for the weights that have had large gradients.

    For each weight, with ``g`` the step that comes in, usually the gradient::

        total = total + g ** 2
        step = learning_rate * g / (sqrt(total) + epsilon)

    These are the steps of ``torch.optim.Adagrad`` with the same ``lr`` and ``eps``. The rate is its own, or else the
    algorithm's, or else 0.002.

    Args:
        epsilon: A small number that keeps the divisor above zero.
    """

    suits_stacks = True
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
    """The AdaDelta optimiser (Zeiler, 2012), which sizes each weight's steps by its earlier ones and needs no rate.

    For each weight, with ``g`` the step that comes in, usually the gradient::

        v = decay_rate * v + (1 - decay_rate) * g ** 2
        step = g * sqrt((u + epsilon) / (v + epsilon))
        u = decay_rate * u + (1 - decay_rate) * step ** 2

    These are the steps of ``torch.optim.Adadelta`` with ``rho=decay_rate`` and the same ``eps``. If the algorithm has a
    ``learning_rate``, that multiplies them as ``lr`` would.

    Args:
        epsilon: A small number that keeps the divisor above zero, and sets the size of the first steps.
    """

    suits_stacks = True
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
    """RMSProp with no learning rate: it divides each step by the root of the running mean square of the steps.

    It is :class:`RMSProp` at a rate of 1, for use ahead of another rule that has the rate, as in
    ``[BasicRMSProp(), Momentum(momentum=0.9)]``. With no such rule, the algorithm's ``learning_rate`` multiplies its
    steps.

    Args:
        max_scaling: The most that a step may be multiplied by. It does the job of an epsilon of ``1 / max_scaling``.
    """

    suits_stacks = True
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
    """The RMSProp optimiser, which divides each weight's gradient by the root of its running mean square.

    For each weight, with ``g`` the step that comes in, usually the gradient::

        v = decay_rate * v + (1 - decay_rate) * g ** 2
        step = learning_rate * g / max(sqrt(v), 1 / max_scaling)

    ``torch.optim.RMSprop`` adds an ``eps`` to the divisor where this has a floor, and its ``alpha`` is ``decay_rate``,
    but 0.99 by default. The rate is its own, or else the algorithm's, or else 1, which is far too large for most
    models: 0.001 is usual.

    Example:
        The size of the step does not depend on that of the gradient:

        >>> import torch
        >>> from learnkit.rules import RMSProp
        >>> rule, weights = RMSProp(learning_rate=0.01, decay_rate=0.75), torch.zeros(2)
        >>> rule.compute_steps({weights: torch.tensor([0.5, -300.0])})[weights]
        tensor([ 0.0200, -0.0200])
    """

    suits_stacks = True

    @checked
    def __init__(
        self, *, learning_rate: NonNegative | None = None, decay_rate: Fraction = 0.9, max_scaling: Positive = 1e5
    ) -> None:
        super().__init__(decay_rate=decay_rate, max_scaling=max_scaling)
        self.learning_rate = learning_rate

    def compute_step(self, parameter: Tensor, previous_step: Tensor) -> Tensor:
        return super().compute_step(parameter, previous_step).mul_(self.rate(parameter))


class Adam(RateRule):
    """The Adam optimiser (Kingma and Ba, 2015): momentum, with each weight's step scaled by the size of its gradients.

    For each weight at step ``t``, with ``g`` the step that comes in, usually the gradient::

        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g ** 2
        step = learning_rate * sqrt(1 - beta2 ** t) / (1 - beta1 ** t) * m / (sqrt(v) + epsilon)

    ``torch.optim.Adam`` adds ``epsilon`` after it has corrected ``v`` for the first steps, which matters only for tiny
    gradients. For exactly its steps, use :class:`AdamW` with a ``weight_decay`` of 0. The rate is its own, or else the
    algorithm's, or else 0.002.

    Args:
        beta1: The share of the running mean of the gradients that is kept at each step.
        beta2: The share of the running mean of their squares that is kept at each step.
        epsilon: A small number that keeps the divisor above zero.
        decay_factor: What ``beta1`` is multiplied by after each step. At 1 it stays as it is.

    Example:
        The first step is as large as the rate, whatever the gradient. To train with it, write
        ``SGD(learning_rate=0.001, learning_rule=Adam())``.

        >>> import torch
        >>> from learnkit.rules import Adam
        >>> rule, weights = Adam(learning_rate=0.001), torch.zeros(2)
        >>> rule.compute_steps({weights: torch.tensor([0.5, -300.0])})[weights]
        tensor([ 0.0010, -0.0010])
    """

    suits_stacks = True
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
        # Cast once, or each operation on each parameter would.
        numbers = beta1, 1 - beta1, self.beta2, 1 - self.beta2, self.epsilon
        dtypes = {step.dtype for step in previous_steps.values()}
        cast = {dtype: [each.to(torch.promote_types(dtype, torch.float32)) for each in numbers] for dtype in dtypes}
        for (parameter, step), rate in zip(previous_steps.items(), self.rates(previous_steps), strict=True):
            kept, taken, kept_square, taken_square, epsilon = cast[step.dtype]
            mean = self.buffer("mean", parameter).mul_(kept).addcmul_(step, taken)
            mean_square = self.buffer("mean_square", parameter).mul_(kept_square).addcmul_(step * step, taken_square)
            steps[parameter] = (mean / mean_square.sqrt().add_(epsilon)).mul_(rate * correction)
        return steps


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019), which takes the steps of ``torch.optim.AdamW``.

    With the running means ``m`` and ``v`` of :class:`Adam`, at a parameter's step ``t``::

        direction = m / (1 - beta1 ** t) / (sqrt(v / (1 - beta2 ** t)) + epsilon)
        step = learning_rate * (direction + weight_decay * parameter)

    By default it decays every parameter that it sees, biases too, as PyTorch's does. A parameter
    that is frozen, or that a batch does not use, is left alone, and that step is not counted in its ``t``. The rate is
    its own, or else the algorithm's, or else 0.002, where PyTorch's is 0.001.

    Args:
        weight_decay: The share of each parameter that a step takes away, per unit of learning rate. At 0 this is
            ``torch.optim.Adam``.
        decayed: The parameters to decay, chosen as for :class:`Restrict`. ``ndim >= 2`` spares biases and the scales of
            normalisations.

    Example:
        With a gradient of zero, only the decay is left:

        >>> import torch
        >>> from learnkit.rules import AdamW
        >>> rule, weights = AdamW(learning_rate=0.1, weight_decay=0.5), torch.tensor([2.0, -4.0])
        >>> weights - rule.compute_steps({weights: torch.zeros(2)})[weights]
        tensor([ 1.9000, -3.8000])
    """

    suits_stacks = True
    weight_decay = Hyperparameter()
    decayed: Sequence[str] | str | None = None
    _spared: frozenset[Tensor] = frozenset()

    @checked
    def __init__(
        self, *, weight_decay: NonNegative = 0.01, decayed: Sequence[str] | str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.weight_decay = weight_decay
        self.decayed = decayed

    def setup(self, parameters: Mapping[str, Tensor]) -> None:
        super().setup(parameters)
        chosen = parameters if self.decayed is None else select_parameters(parameters, self.decayed, self, "decayed")
        self._spared = frozenset(parameters.values()) - frozenset(chosen.values())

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
            steps[parameter] = step if parameter in self._spared else step.addcmul_(parameter, rate * self.weight_decay)
        return steps

    def _count_missed_steps(self, moving: Steps) -> dict[Tensor | None, Tensor]:
        """How many steps each parameter has had no gradient for. Those that missed none, as most do, are left out."""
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
