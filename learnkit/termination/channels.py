"""Criteria that read a channel."""

import itertools
import math
from typing import Any

from learnkit._support.arguments import Count, Fraction, checked
from learnkit._support.wording import count
from learnkit.errors import InputError
from learnkit.monitoring import Channel, read_channel
from learnkit.monitoring.direction import ChannelJudge, scale_loss
from learnkit.termination.base import TerminationCriterion


class _ChannelCriterion(TerminationCriterion):
    """A criterion that reads a channel.

    Args:
        channel_name: The monitored quantity to read, such as ``valid_objective``.
    """

    @checked
    def __init__(self, channel_name: str) -> None:
        self.channel_name = channel_name

    def check_channels(self, model: Any) -> None:
        self.get_channel(model)

    def get_channel(self, model: Any) -> Channel:
        channel: Channel = model.monitor.get_channel(self.channel_name, self, "channel_name")
        return channel

    def continue_learning(self, model: Any) -> bool:
        values = self.get_channel(model).val_record
        return not values or self.continue_after(values[-1], model)

    def continue_after(self, value: float, model: Any) -> bool:
        raise NotImplementedError


class _Comparison(_ChannelCriterion, ChannelJudge):
    @checked
    def __init__(self, channel_name: str, higher_is_better: bool | None) -> None:
        super().__init__(channel_name)
        self.higher_is_better = higher_is_better

    def check_channels(self, model: Any) -> None:
        self.warn_about_direction(self.get_channel(model))

    def has_reached(self, value: float, goal: float, model: Any) -> bool:
        """:meta private:"""
        sign = self.get_sign(self.get_channel(model))
        return sign * value <= sign * goal


class MonitorBased(_Comparison):
    """A criterion that stops training when a monitored quantity has stopped improving.

    An epoch fails unless it beats the best value so far by the share ``prop_decrease`` of that value's size, and the
    run stops after ``N`` failures in a row. Smaller gains do not add up, since each becomes the best so far. An epoch
    that brought no new record of the channel does not count. It only stops the run: to keep the best model too, use
    :class:`~learnkit.extensions.EarlyStopping`.

    Args:
        prop_decrease: The least gain that counts, as a share: 0.01 is 1%. At 0, any gain counts.
        N: How many epochs in a row may fail, which is often called the patience.
        channel_name: The monitored quantity to go by, such as ``valid_y_misclass``. The default, ``objective``, is the
            cost on a monitoring dataset that has no name.

    Example:
        No epoch halves the cost, so the run stops after two:

        >>> from learnkit import Train
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.models import SoftmaxRegression
        >>> from learnkit.termination import MonitorBased
        >>> criterion = MonitorBased(prop_decrease=0.5, N=2, channel_name="valid_objective")
        >>> model, datasets = SoftmaxRegression(), {"valid": Digits("valid")}
        >>> algorithm = SGD(0.1, batch_size=100, monitoring_dataset=datasets, termination_criterion=criterion)
        >>> Train(Digits("train"), model, algorithm).main_loop()
        >>> model.monitor.get_epochs_seen()
        2
    """

    _unit = "epoch"

    @checked
    def __init__(
        self,
        prop_decrease: Fraction = 0.01,
        N: Count = 5,
        channel_name: str | None = "objective",
        higher_is_better: bool | None = None,
    ) -> None:
        super().__init__(channel_name or "objective", higher_is_better)
        self.prop_decrease = prop_decrease
        self.N = N
        self.best_value = math.inf
        self.failures = self.records_seen = 0

    def continue_learning(self, model: Any) -> bool:
        channel = self.get_channel(model)
        values = channel.val_record
        sign = self.get_sign(channel)
        if len(values) != self.records_seen:
            loss = sign * values[-1]
            best = sign * self.best_value if self.records_seen else math.inf
            has_improved = loss < scale_loss(best, 1 - self.prop_decrease)
            self.failures = 0 if has_improved else self.failures + 1
            self.best_value = sign * min(best, loss)
            self.records_seen = len(values)
        epochs = channel.epoch_record[-self.N - 1 :]
        has_gaps = any(later - earlier > 1 for earlier, later in itertools.pairwise(epochs))
        self._unit = "record" if has_gaps else "epoch"
        return self.failures < self.N

    def explain_stop(self) -> str:
        margin = f" by more than {self.prop_decrease * 100:g}%" if self.prop_decrease else ""
        span = f"the last {self._unit}" if self.N == 1 else f"any single one of the last {count(self.N, self._unit)}"
        return f"{self.channel_name} had not improved on its best{margin} in {span}"


class ChannelTarget(_Comparison):
    """A criterion that stops training when a monitored quantity has reached a target.

    A target that is never reached would never stop the run, so combine it with a limit by :class:`And`.

    Args:
        target: The value to reach. The run stops when the channel is at or below it, or for a score at or above it.
    """

    @checked
    def __init__(self, channel_name: str, target: float, higher_is_better: bool | None = None) -> None:
        super().__init__(channel_name, higher_is_better)
        self.target = target

    def continue_after(self, value: float, model: Any) -> bool:
        return not self.has_reached(value, self.target, model)

    def explain_stop(self) -> str:
        return f"{self.channel_name} reached its target of {self.target:g} or {'more' if self.rises else 'less'}"


class ChannelInf(_ChannelCriterion):
    """A criterion that goes on only while a monitored quantity is infinite, with either sign.

    It stops the run at the first value that is finite or NaN. It is not a guard against a run that diverges.
    """

    _value = math.nan

    def continue_after(self, value: float, model: Any) -> bool:
        self._value = value
        return math.isinf(value)

    def explain_stop(self) -> str:
        return f"{self.channel_name} was {self._value:.4g}, which is not infinite"


class MatchChannel(_Comparison):
    """A criterion that stops training when a monitored quantity is as good as one was at the end of an earlier run.

    Use it to train on with the validation set added to the training set, until the cost there has fallen to what the
    training cost was. The earlier run's records must have been set aside by :func:`~learnkit.monitoring.push_monitor`.

    Args:
        prev_channel_name: The earlier run's channel, whose last value is the target.
        prev_monitor_name: The ``name`` that ``push_monitor`` was given for that run.
    """

    @checked
    def __init__(
        self, channel_name: str, prev_channel_name: str, prev_monitor_name: str, higher_is_better: bool | None = None
    ) -> None:
        super().__init__(channel_name, higher_is_better)
        self.prev_channel_name = prev_channel_name
        self.prev_monitor_name = prev_monitor_name

    def check_channels(self, model: Any) -> None:
        super().check_channels(model)
        try:
            goal = read_channel(model, self.prev_channel_name, self.prev_monitor_name)
        except InputError as error:
            raise InputError(str(error), self) from None
        if math.isnan(goal):
            message = f"The earlier run's {self.prev_channel_name} ended as nan, which no value can match."
            raise InputError(f"{message} Choose another channel.", self, "prev_channel_name")

    def continue_after(self, value: float, model: Any) -> bool:
        goal = read_channel(model, self.prev_channel_name, self.prev_monitor_name)
        return not self.has_reached(value, goal, model)

    def explain_stop(self) -> str:
        return f"{self.channel_name} was at least as good as the earlier run's last {self.prev_channel_name}"
