"""Whether a channel should rise or fall, for all that stops, saves or schedules by one."""

import logging

from learnkit._support.channel_names import sounds_like_score
from learnkit.monitoring.channel import Channel

log = logging.getLogger(__name__)


class ChannelJudge:
    """A base for the criteria and extensions that tell better values of a channel from worse ones.

    Args:
        channel_name: The monitored quantity to go by, such as ``valid_y_misclass``. A name that the monitor does not
            have is an error before the first step.
        higher_is_better: Whether the channel should rise. By default that is as the channel declares: scores such as
            ``valid_f1`` should rise, and all else should fall.
    """

    higher_is_better: bool | None = None
    # The direction that was first used. The best value so far rests on it, so a resumed run keeps it.
    rises: bool | None = None
    _has_warned = False

    def get_sign(self, channel: Channel) -> int:
        """1 if the channel should fall and -1 if it should rise, so that ``sign * value`` is a loss.

        :meta private:
        """
        if self.higher_is_better is not None:
            self.rises = self.higher_is_better
        elif self.rises is None:
            self.rises = bool(channel.higher_is_better)
        self.warn_about_direction(channel)
        return -1 if self.rises else 1

    def warn_about_direction(self, channel: Channel) -> None:
        """Warn once if the direction that is used may be a surprise.

        :meta private:
        """
        if self.higher_is_better is not None or self._has_warned:
            return
        if channel.higher_is_better is None and not self.rises and sounds_like_score(channel.name):
            doubt = "since that channel declares nothing. If it should rise, set higher_is_better"
        elif self.rises not in (None, bool(channel.higher_is_better)):
            doubt = "as it did when this run began. A new run would take the opposite"
        else:
            return
        self._has_warned = True
        way = "higher" if self.rises else "lower"
        log.warning("%s takes a %s %s for better, %s.", type(self).__name__, way, channel.name, doubt)


def describe_extreme(channel: Channel, rises: bool | None) -> str:
    """The word for the value that was sought, which is not "best" if that went against the channel's declaration."""
    if channel.higher_is_better in (None, bool(rises)):
        return "best"
    return "highest" if rises else "lowest"


def scale_loss(loss: float, factor: float) -> float:
    """``loss * factor``, mirrored for a negative loss, so that a factor below 1 always gives a better one."""
    return loss * (factor if loss >= 0 else 2 - factor)
