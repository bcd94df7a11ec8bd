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

    def value(self, start: float, count: int) -> float:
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
            self.count, self.applied_with = count, self._get_settings()
            self.apply(self.main_loop.algorithm)

    def _get_settings(self) -> list[Any]:
        state = ("count", "first_seen", "applied_with", "main_loop")
        return [value for name, value in sorted(get_attributes(self).items()) if name not in state]

    def apply(self, algorithm: Any, advance: int = 0) -> None:
        if self._target is None:
            self._target, self.configured = self.find_target(algorithm), 1.0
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
    """Its count is the number of the epoch to come."""

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        super().setup(model, dataset, algorithm)
        self.count, self._clock_at_start = model.monitor.get_epochs_seen(), -1
        self.apply(algorithm)

    def read_clock(self, monitor: Monitor) -> int:
        return monitor.get_epochs_seen()

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        if is_between_epochs(algorithm):
            self.apply(algorithm, advance=1)


class ExponentialDecay(_BatchDecay):
    """Divides the learning rate by ``decay_factor`` after each batch, down to ``min_lr``."""

    @checked
    def __init__(self, decay_factor: Positive, min_lr: NonNegative = 0.0) -> None:
        self.decay_factor, self.min_lr = decay_factor, min_lr

    def value(self, start: float, count: int) -> float:
        return max(start * float(self.decay_factor) ** -count, self.min_lr)


class AnnealedLearningRate(_BatchDecay):
    """After batch t, the learning rate is the first one times ``min(1, anneal_start / t)``."""

    @checked
    def __init__(self, anneal_start: Positive) -> None:
        self.anneal_start = anneal_start

    def value(self, start: float, count: int) -> float:
        return start * min(1, self.anneal_start / count)


class _Ramp(_Decay):
    @checked
    def __init__(self, start: NonNegative, saturate: NonNegative, decay_factor: NonNegative) -> None:
        _require_order(self, start, saturate)
        self.start, self.saturate, self.decay_factor = start, saturate, decay_factor

    def value(self, start: float, count: int) -> float:
        progress = (count - self.start + 1) / (self.saturate - self.start + 1) if count >= self.start else 0
        return start * self.decay_factor if progress >= 1 else start - start * (1 - self.decay_factor) * progress


class LinearDecay(_Ramp, _BatchDecay):
    """From batch ``start`` to batch ``saturate``, the learning rate falls evenly to ``decay_factor`` times itself."""


class LinearDecayOverEpoch(_Ramp, _EpochDecay):
    """From epoch ``start`` to epoch ``saturate``, the learning rate falls evenly to ``decay_factor`` times itself."""


class OneOverEpoch(_EpochDecay):
    """From epoch ``start``, the learning rate falls as 1 / t, to half after ``half_life``, until ``min_lr``."""

    @checked
    def __init__(self, start: Natural, half_life: Positive | None = None, min_lr: NonNegative = 1e-6) -> None:
        self.start, self.half_life, self.min_lr = start, half_life or start + 1, min_lr

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        _Decay.setup(self, model, dataset, algorithm)  # It counts the epochs of this run only.
        self._clock_at_start -= 1

    def value(self, start: float, count: int) -> float:
        return max(start * self.half_life / (max(0, count - self.start) + self.half_life), self.min_lr)


class MomentumAdjustor(_EpochDecay):
    """From epoch ``start`` to epoch ``saturate``, the momentum moves evenly to ``final_momentum``."""

    @checked
    def __init__(self, final_momentum: Fraction, start: Natural, saturate: Natural) -> None:
        _require_order(self, start, saturate)
        self.final_momentum, self.start, self.saturate = final_momentum, start, saturate

    def find_target(self, algorithm: Any) -> Tensor:
        try:
            return find_hyperparameter(algorithm, "momentum", self)
        except InputError:
            raise InputError("MomentumAdjustor needs a learning_rule with exactly one Momentum in it.", self) from None

    def value(self, start: float, count: int) -> float:
        if count >= self.saturate:
            return self.final_momentum
        return start + (self.final_momentum - start) * max(0, count - self.start) / (self.saturate - self.start or 1)


class MonitorBasedLRAdjuster(TrainExtension, ChannelJudge):
    """After each epoch, compares a channel with its value an epoch before, and adjusts the learning rate.

    Above ``high_trigger`` times that, the rate is multiplied by ``shrink_amt``; else above ``low_trigger``
    times that, by ``grow_amt``. It stays between ``min_lr`` and ``max_lr``. The channel is ``channel_name``,
    or the objective of ``dataset_name``, or the only objective.

    That is for a positive loss. For a score or a negative value the triggers mean the same: 1.1 is a tenth worse than
    before, and 0.99 a hundredth better. The channel says which way is better, unless ``higher_is_better`` is given.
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
        self.high_trigger, self.shrink_amt = high_trigger, shrink_amt
        self.low_trigger, self.grow_amt = low_trigger, grow_amt
        self.min_lr, self.max_lr = min_lr, max_lr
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
        *earlier, latest = channel.val_record[-2:]
        previous, self.previous = earlier[0] if earlier and self.previous is None else self.previous, latest
        sign = self.get_sign(channel)
        if previous is not None:
            rate = get_learning_rate(algorithm, self)
            worse = sign * latest > scale_loss(sign * previous, self.high_trigger)
            slow = sign * latest > scale_loss(sign * previous, self.low_trigger)
            rate.mul_(self.shrink_amt if worse else self.grow_amt if slow else 1).clamp_(self.min_lr, self.max_lr)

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
