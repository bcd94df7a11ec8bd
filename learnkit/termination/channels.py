"""Criteria that read a channel."""

import math
from typing import Any

from learnkit.arguments import Count, Fraction, checked
from learnkit.errors import InputError
from learnkit.monitoring import Channel, read_channel
from learnkit.termination.base import TerminationCriterion
from learnkit.wording import count


class _ChannelCriterion(TerminationCriterion):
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


class MonitorBased(_ChannelCriterion):
    """Stops when for ``N`` epochs in a row the channel has not fallen below its best by the share ``prop_decrease``.

    An epoch that brought no new record of the channel does not count.
    """

    @checked
    def __init__(self, prop_decrease: Fraction = 0.01, N: Count = 5, channel_name: str | None = "objective") -> None:
        super().__init__(channel_name or "objective")
        self.prop_decrease, self.N = prop_decrease, N
        self.best_value = math.inf
        self.failures = self.records_seen = 0

    def continue_learning(self, model: Any) -> bool:
        values = self.get_channel(model).val_record
        if len(values) != self.records_seen:
            self.records_seen = len(values)
            self.failures = 0 if values[-1] < (1 - self.prop_decrease) * self.best_value else self.failures + 1
            self.best_value = min(self.best_value, values[-1])
        return self.failures < self.N

    def explain_stop(self) -> str:
        return f"{self.channel_name} had not improved by {self.prop_decrease * 100:g}% for {count(self.N, 'epoch')}"


class ChannelTarget(_ChannelCriterion):
    """Stops when the channel is at or below ``target``."""

    def __init__(self, channel_name: str, target: float) -> None:
        super().__init__(channel_name)
        self.target = target

    def continue_after(self, value: float, model: Any) -> bool:
        return value > self.target

    def explain_stop(self) -> str:
        return f"{self.channel_name} reached its target of {self.target:g}"


class ChannelInf(_ChannelCriterion):
    """Goes on while the channel is infinite."""

    def continue_after(self, value: float, model: Any) -> bool:
        return math.isinf(value)

    def explain_stop(self) -> str:
        return f"{self.channel_name} became finite"


class MatchChannel(_ChannelCriterion):
    """Stops when the channel is down to the last value of ``prev_channel_name`` in a pushed monitor."""

    def __init__(self, channel_name: str, prev_channel_name: str, prev_monitor_name: str) -> None:
        super().__init__(channel_name)
        self.prev_channel_name, self.prev_monitor_name = prev_channel_name, prev_monitor_name

    def check_channels(self, model: Any) -> None:
        super().check_channels(model)
        try:
            read_channel(model, self.prev_channel_name, self.prev_monitor_name)
        except InputError as error:
            raise InputError(str(error), self) from None

    def continue_after(self, value: float, model: Any) -> bool:
        return value > read_channel(model, self.prev_channel_name, self.prev_monitor_name)

    def explain_stop(self) -> str:
        return f"{self.channel_name} matched the earlier run's {self.prev_channel_name}"
