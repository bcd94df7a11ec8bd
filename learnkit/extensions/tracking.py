"""What the extensions that pass the records on to another tool have in common."""

import collections
import fnmatch
import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from learnkit.algorithms import TrainingAlgorithm
from learnkit.datasets import Dataset
from learnkit.extensions.base import TrainExtension
from learnkit.models import Model

log = logging.getLogger(__name__)


class Point(NamedTuple):
    """One value of a channel. ``time`` is in seconds since 1970."""

    step: int
    name: str
    value: float
    time: float


class Tracker(TrainExtension):
    """The base of the extensions that send each channel to another tool, by the number of batches seen.

    Args:
        channels: The names or globs of the channels to write; by default, all.
    """

    needs_every_process = False
    channels: Sequence[str] | None
    _sent: collections.Counter[str] | None = None
    """How many records of each channel the tool has; ``None`` until it has been made ready for them."""
    _has_failed = False

    def check_channels(self, model: Model) -> None:
        for glob in self.channels or ():
            if not fnmatch.filter(model.monitor.channels, glob):
                model.monitor.get_channel(glob, self, "channels")

    def on_resumption(self) -> None:
        self._sent = None
        self._update()

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        self._update()

    def after_training(self) -> None:
        self._update()

    def _open(self) -> None:
        """Get ready to be sent all records from the first."""
        raise NotImplementedError

    def _send(self, points: Sequence[Point]) -> None:
        raise NotImplementedError

    def _explain(self, error: Exception) -> str | None:
        """A sentence for an ``error`` that is the tool's, and ``None`` for any other."""
        raise NotImplementedError

    def _update(self) -> None:
        try:
            if self._sent is None:
                self._open()
                self._sent = collections.Counter()
            self._send(self._take_new(self._sent))
        except Exception as error:  # The run matters more than this view of it. The next record tries afresh.
            if (problem := self._explain(error)) is None:
                raise
            if not self._has_failed:
                log.warning("%s", problem)
            self._sent = None
            self._has_failed = True

    def _take_new(self, sent: collections.Counter[str]) -> list[Point]:
        monitor = self.main_loop.model.monitor
        began = time.time() - monitor.get_seconds_seen()
        points = []
        for name, channel in monitor.channels.items():
            if self.channels and not any(name == glob or fnmatch.fnmatchcase(name, glob) for glob in self.channels):
                continue
            for index in range(sent[name], len(channel.val_record)):
                # A model that trains itself counts epochs only.
                step = max(channel.batch_record[index], channel.epoch_record[index])
                points.append(Point(step, name, channel.val_record[index], began + channel.time_record[index]))
            sent[name] = len(channel.val_record)
        return sorted(points, key=lambda point: point.step)
