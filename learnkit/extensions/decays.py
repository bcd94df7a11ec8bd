"""Ready-made schedules of the learning rate and the momentum."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from learnkit._support.arguments import Fraction, Natural, NonNegative, Positive, checked
from learnkit.algorithms import TrainingAlgorithm
from learnkit.datasets import Dataset
from learnkit.errors import InputError
from learnkit.extensions.base import TrainExtension, is_between_epochs
from learnkit.extensions.schedule import find_hyperparameter
from learnkit.models import Model
from learnkit.monitoring import Channel, Monitor
from learnkit.monitoring.direction import ChannelJudge, scale_loss
from learnkit.storage.attributes import get_attributes


class _Decay(TrainExtension):
    """Overwrites a hyperparameter with a function of a count, and of the value that it first saw there."""

    count = 0
    first_seen: float | None = None
    """Relative to the configured value, so that the schedule follows when that is edited before resuming."""
    applied_with: list[Any] | None = None
    _target: Tensor | None = None
    _clock_at_start = 0

    def value(self, initial: float, count: int) -> float:
        raise NotImplementedError

    def find_target(self, algorithm: Any) -> Tensor:
        return get_learning_rate(algorithm, self)

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        self._target = self.find_target(algorithm)
        self.configured = float(self._target) or 1.0
        self._clock_at_start = self.read_clock(model.monitor)

    def read_clock(self, monitor: Monitor) -> int:
        """A number that rises along with the count.

        :meta private:
        """
        raise NotImplementedError

    def on_resumption(self) -> None:
        count = self.read_clock(self.main_loop.model.monitor) - self._clock_at_start
        is_edited = count != self.count or self.applied_with != self._get_settings()
        if self.main_loop.edits and is_edited and count:
            self.count = count
            self.applied_with = self._get_settings()
            self.apply(self.main_loop.algorithm)

    def _get_settings(self) -> list[Any]:
        state = ("count", "first_seen", "applied_with", "main_loop")
        return [value for name, value in sorted(get_attributes(self).items()) if name not in state]

    def apply(self, algorithm: Any, advance: int = 0) -> None:
        if self._target is None:
            self._target = self.find_target(algorithm)
            self.configured = 1.0
        if self.first_seen is None:
            self.first_seen = float(self._target) / self.configured
        self.count += advance
        if advance and self.applied_with is None:
            self.applied_with = self._get_settings()
        self._target.fill_(self.value(self.first_seen * self.configured, self.count))


class _BatchDecay(_Decay):
    """Counts batches, whether it is among the algorithm's update callbacks or among the extensions."""

    def read_clock(self, monitor: Monitor) -> int:
        return monitor.get_batches_seen()

    def __call__(self, algorithm: TrainingAlgorithm) -> None:
        self.apply(algorithm, advance=1)

    def after_batch(self, batch: Sequence[Any]) -> None:
        self(self.main_loop.algorithm)


class _EpochDecay(_Decay):
    """Counts epochs. Its count is the number of the epoch to come."""

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        super().setup(model, dataset, algorithm)
        self.count = model.monitor.get_epochs_seen()
        self._clock_at_start = -1
        self.apply(algorithm)

    def read_clock(self, monitor: Monitor) -> int:
        return monitor.get_epochs_seen()

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        if is_between_epochs(algorithm):
            self.apply(algorithm, advance=1)


class ExponentialDecay(_BatchDecay):
    """An extension that divides the algorithm's learning rate by a constant after each batch.

    After ``t`` batches the rate is ``max(initial / decay_factor ** t, min_lr)``.

    Args:
        decay_factor: The divisor, which should be just above 1, such as 1.0001. It is the inverse of the ``gamma`` of
            PyTorch's ``ExponentialLR``.
    """

    @checked
    def __init__(self, decay_factor: Positive, min_lr: NonNegative = 0.0) -> None:
        self.decay_factor = decay_factor
        self.min_lr = min_lr

    def value(self, initial: float, count: int) -> float:
        return max(initial * float(self.decay_factor) ** -count, self.min_lr)


class AnnealedLearningRate(_BatchDecay):
    """An extension that holds the algorithm's learning rate for some batches, and then lowers it as 1 / t.

    After ``t`` batches the rate is ``initial * min(1, anneal_start / t)``.

    Args:
        anneal_start: The number of batches after which the rate begins to fall. At twice as many it has halved.
    """

    @checked
    def __init__(self, anneal_start: Positive) -> None:
        self.anneal_start = anneal_start

    def value(self, initial: float, count: int) -> float:
        return initial * min(1, self.anneal_start / count)


class _Ramp(_Decay):
    """Moves the learning rate along a straight line.

    Args:
        start: The ``t`` at which the rate is first lowered.
        saturate: The ``t`` at which it reaches its final value, where it stays.
        decay_factor: The final rate, as a share of the initial one.
    """

    @checked
    def __init__(self, start: NonNegative, saturate: NonNegative, decay_factor: NonNegative) -> None:
        _require_order(self, start, saturate)
        self.start = start
        self.saturate = saturate
        self.decay_factor = decay_factor

    def value(self, initial: float, count: int) -> float:
        if count < self.start:
            return initial
        if count >= self.saturate:
            return initial * self.decay_factor
        progress = (count - self.start + 1) / (self.saturate - self.start + 1)
        return initial - initial * (1 - self.decay_factor) * progress


class LinearDecay(_Ramp, _BatchDecay):
    """An extension that lowers the algorithm's learning rate along a straight line, batch by batch.

    After ``t`` batches, for ``t`` from ``start`` to ``saturate``, the rate is::

        initial * (1 - (1 - decay_factor) * (t - start + 1) / (saturate - start + 1))
    """


class LinearDecayOverEpoch(_Ramp, _EpochDecay):
    """An extension that lowers the algorithm's learning rate along a straight line, epoch by epoch.

    In epoch ``t``, where the first is 1, and for ``t`` from ``start`` to ``saturate``, the rate is::

        initial * (1 - (1 - decay_factor) * (t - start + 1) / (saturate - start + 1))

    Example:
        >>> from learnkit import Train
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.extensions import LinearDecayOverEpoch
        >>> from learnkit.models import SoftmaxRegression
        >>> from learnkit.termination import EpochCounter
        >>> digits, model = Digits("train"), SoftmaxRegression()
        >>> algorithm = SGD(1.0, batch_size=200, monitoring_dataset=digits, termination_criterion=EpochCounter(4))
        >>> decay = LinearDecayOverEpoch(start=2, saturate=3, decay_factor=0.5)
        >>> Train(digits, model, algorithm, extensions=[decay]).main_loop()
        >>> model.monitor.channels["learning_rate"].val_record[1:]  # The rate of each epoch.
        [1.0, 0.75, 0.5, 0.5]
    """


class OneOverEpoch(_EpochDecay):
    """An extension that holds the algorithm's learning rate for some epochs, and then lowers it as 1 / t.

    In epoch ``t`` of this run, where the first is 1, the rate is::

        max(initial * half_life / (max(t - start, 0) + half_life), min_lr)

    Args:
        start: The last epoch that has the full rate.
        half_life: How many epochs after that the rate has halved. By default it is ``start + 1``.
    """

    @checked
    def __init__(self, start: Natural, half_life: Positive | None = None, min_lr: NonNegative = 1e-6) -> None:
        self.start = start
        self.half_life = half_life or start + 1
        self.min_lr = min_lr

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        _Decay.setup(self, model, dataset, algorithm)  # It counts the epochs of this run only.
        self._clock_at_start -= 1

    def value(self, initial: float, count: int) -> float:
        return max(initial * self.half_life / (max(0, count - self.start) + self.half_life), self.min_lr)


class MomentumAdjustor(_EpochDecay):
    """An extension that moves the momentum along a straight line to a final value, epoch by epoch.

    The algorithm's ``learning_rule`` must have exactly one ``Momentum`` in it, whose own momentum is the initial one.

    Args:
        final_momentum: The momentum at the end.
        start: The last epoch that has the initial momentum, where the first epoch is 1.
        saturate: The first epoch that has the final momentum.
    """

    @checked
    def __init__(self, final_momentum: Fraction, start: Natural, saturate: Natural) -> None:
        _require_order(self, start, saturate)
        self.final_momentum = final_momentum
        self.start = start
        self.saturate = saturate

    def find_target(self, algorithm: Any) -> Tensor:
        try:
            return find_hyperparameter(algorithm, "momentum", self)
        except InputError:
            raise InputError("MomentumAdjustor needs a learning_rule with exactly one Momentum in it.", self) from None

    def value(self, initial: float, count: int) -> float:
        if count >= self.saturate:
            return self.final_momentum
        if count <= self.start:
            return initial
        return initial + (self.final_momentum - initial) * (count - self.start) / (self.saturate - self.start)


class MonitorBasedLRAdjuster(TrainExtension, ChannelJudge):
    """An extension that lowers the algorithm's learning rate when a loss gets worse, and raises it when that stalls.

    After each epoch it compares a channel with its value an epoch before::

        if value > high_trigger * previous:   rate *= shrink_amt
        elif value > low_trigger * previous:  rate *= grow_amt

    That is for a positive loss. For a score or a negative value the triggers mean the same: 1.1 is a tenth worse than
    before, and 0.99 a hundredth better. Unlike PyTorch's ``ReduceLROnPlateau``, it answers a plateau with a *higher*
    rate.

    Args:
        high_trigger: The ratio to the previous value above which the rate shrinks.
        shrink_amt: What the rate is then multiplied by.
        low_trigger: The ratio above which progress counts as slow, so that the rate grows.
        grow_amt: What the rate is then multiplied by.
        max_lr: The highest that the learning rate may go.
        dataset_name: The monitoring dataset whose ``objective`` to go by, in place of a ``channel_name``.
        channel_name: The monitored quantity to go by. With neither this nor ``dataset_name``, it is the objective of
            the only monitoring dataset.
    """

    @checked
    def __init__(
        self,
        high_trigger: float = 1.0,
        shrink_amt: Positive = 0.99,
        low_trigger: float = 0.99,
        grow_amt: Positive = 1.01,
        min_lr: NonNegative = 1e-7,
        max_lr: Positive = 1.0,
        dataset_name: str | None = None,
        channel_name: str | None = None,
        higher_is_better: bool | None = None,
    ) -> None:
        self.high_trigger = high_trigger
        self.shrink_amt = shrink_amt
        self.low_trigger = low_trigger
        self.grow_amt = grow_amt
        self.min_lr = min_lr
        self.max_lr = max_lr
        self.channel_name = channel_name or (dataset_name and f"{dataset_name}_objective")
        self.higher_is_better = higher_is_better
        self.previous: float | None = None

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        get_learning_rate(algorithm, self)

    def check_channels(self, model: Model) -> None:
        self.warn_about_direction(self._get_channel(model))

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        channel = self._get_channel(model)
        if not is_between_epochs(algorithm) or channel.batch_record[-1:] != [model.monitor.get_batches_seen()]:
            return
        latest = channel.val_record[-1]
        previous = self.previous
        if previous is None and len(channel.val_record) > 1:
            previous = channel.val_record[-2]
        self.previous = latest
        sign = self.get_sign(channel)
        if previous is None:
            return
        rate = get_learning_rate(algorithm, self)
        if sign * latest > scale_loss(sign * previous, self.high_trigger):
            rate.mul_(self.shrink_amt)
        elif sign * latest > scale_loss(sign * previous, self.low_trigger):
            rate.mul_(self.grow_amt)
        rate.clamp_(self.min_lr, self.max_lr)

    def _get_channel(self, model: Model) -> Channel:
        objectives = [name for name in model.monitor.channels if name.endswith("objective")]
        objectives = [name for name in objectives if not name.endswith("running_objective")]
        name = self.channel_name or (objectives[0] if len(objectives) == 1 else "objective")
        return model.monitor.get_channel(name, self, "channel_name")


def get_learning_rate(algorithm: Any, schedule: object) -> Tensor:
    rate = getattr(algorithm, "learning_rate", None)
    if not isinstance(rate, Tensor):
        raise InputError(
            f"{type(schedule).__name__} changes the algorithm's learning_rate, but it has none. Give the rate to "
            "the algorithm in place of the rule, or use Schedule, which reaches any hyperparameter.",
            schedule,
        )
    return rate


def _require_order(schedule: object, start: float, saturate: float) -> None:
    if saturate < start:
        message = f"{type(schedule).__name__}'s saturate must be at least its start, {start}, but it is {saturate}."
        raise InputError(message, schedule, "saturate")
