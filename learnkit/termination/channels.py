"""Criteria that read a channel."""

import itertools
import math
from typing import Any

from learnkit._support.arguments import Count, Fraction, checked
from learnkit._support.wording import count
from learnkit.errors import InputError
from learnkit.monitoring import Channel, read_channel
from learnkit.monitoring.judge import ChannelJudge, scale_loss
from learnkit.termination.base import TerminationCriterion


class _ChannelCriterion(TerminationCriterion):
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
        self.voice_doubt(self.get_channel(model))

    def has_reached(self, value: float, goal: float, model: Any) -> bool:
        """:meta private:"""
        sign = self.get_sign(self.get_channel(model))
        return sign * value <= sign * goal


class MonitorBased(_Comparison):
    """Stops when none of ``N`` epochs in a row has beaten the channel's best so far by the share ``prop_decrease``.

    Smaller gains do not add up, since each becomes the best so far. An epoch that brought no new record of the
    channel does not count. The channel says which way is better, unless ``higher_is_better`` is given.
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
        self.prop_decrease, self.N = prop_decrease, N
        self.best_value = math.inf
        self.failures = self.records_seen = 0

    def continue_learning(self, model: Any) -> bool:
        channel = self.get_channel(model)
        values, sign = channel.val_record, self.get_sign(channel)
        if len(values) != self.records_seen:
            loss = sign * values[-1]
            best = sign * self.best_value if self.records_seen else math.inf
            self.failures = 0 if loss < scale_loss(best, 1 - self.prop_decrease) else self.failures + 1
            self.best_value = sign * min(best, loss)
            self.records_seen = len(values)
        has_gaps = any(
            later - earlier > 1 for earlier, later in itertools.pairwise(channel.epoch_record[-self.N - 1 :])
        )
        self._unit = "record" if has_gaps else "epoch"
        return self.failures < self.N

    def explain_stop(self) -> str:
        margin = f" by more than {self.prop_decrease * 100:g}%" if self.prop_decrease else ""
        span = f"the last {self._unit}" if self.N == 1 else f"any single one of the last {count(self.N, self._unit)}"
        return f"{self.channel_name} had not improved on its best{margin} in {span}"


class ChannelTarget(_Comparison):
    """Stops when the channel is as good as ``target``: at or below it, or for a score at or above it.

    The channel says which way is better, unless ``higher_is_better`` is given.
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
    """Goes on while the channel is infinite, with either sign."""

    _value = math.nan

    def continue_after(self, value: float, model: Any) -> bool:
        self._value = value
        return math.isinf(value)

    def explain_stop(self) -> str:
        return f"{self.channel_name} was {self._value:.4g}, which is not infinite"


class MatchChannel(_Comparison):
    """Stops when the channel is as good as the last value of ``prev_channel_name`` in a pushed monitor.

    The channel says which way is better, unless ``higher_is_better`` is given.
    """

    @checked
    def __init__(
        self, channel_name: str, prev_channel_name: str, prev_monitor_name: str, higher_is_better: bool | None = None
    ) -> None:
        super().__init__(channel_name, higher_is_better)
        self.prev_channel_name, self.prev_monitor_name = prev_channel_name, prev_monitor_name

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
        return not self.has_reached(value, read_channel(model, self.prev_channel_name, self.prev_monitor_name), model)

    def explain_stop(self) -> str:
        return f"{self.channel_name} was at least as good as the earlier run's last {self.prev_channel_name}"
