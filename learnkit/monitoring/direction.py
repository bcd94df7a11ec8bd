"""Which way is better, for all that stop, save or schedule by a channel."""

import logging

from learnkit._support.channel_names import sounds_like_score
from learnkit.monitoring.channel import Channel

log = logging.getLogger(__name__)


class ChannelJudge:
    """A base for whatever tells better values of a channel from worse ones."""

    higher_is_better: bool | None = None
    """Which way is better. By default the channel says, and one that declares nothing is minimised."""
    rises: bool | None = None
    """The way that it first went by. Its best value so far rests on that, so a resumed run keeps it.

    :meta private:
    """
    _has_warned = False

    def get_sign(self, channel: Channel) -> int:
        """1 or -1, whichever makes a loss of the channel's values.

        :meta private:
        """
        if self.higher_is_better is not None:
            self.rises = self.higher_is_better
        elif self.rises is None:
            self.rises = bool(channel.higher_is_better)
        self.warn_about_direction(channel)
        return -1 if self.rises else 1

    def warn_about_direction(self, channel: Channel) -> None:
        """Say once if the way that it goes by may be a surprise.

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
    """The word for the value that a judge sought, which is not "best" if it went against the channel's declaration."""
    return "best" if channel.higher_is_better in (None, bool(rises)) else "highest" if rises else "lowest"


def scale_loss(loss: float, factor: float) -> float:
    """``loss * factor``, mirrored for a negative loss, so that a factor below 1 always gives a better one."""
    return loss * (factor if loss >= 0 else 2 - factor)
