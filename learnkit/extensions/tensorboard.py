"""Write the records as TensorBoard's events."""

import collections
import fnmatch
import logging
import os
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from learnkit._support.arguments import checked
from learnkit._support.atomic import prepare_to_write
from learnkit._support.extras import import_extra
from learnkit.algorithms import TrainingAlgorithm
from learnkit.datasets import Dataset
from learnkit.errors import InputError
from learnkit.extensions.base import TrainExtension
from learnkit.models import Model
from learnkit.monitoring import Monitor

log = logging.getLogger(__name__)

FOLDER = "tensorboard"
_PREFIX = "events.out.tfevents"


class TensorBoard(TrainExtension):
    """An extension that writes the monitored quantities as events for TensorBoard to plot.

    Each channel becomes a scalar of the same name, whose step is the number of batches seen. A resumed run replaces its
    events with the records in its checkpoint, so that no step is there twice and none is left from training that was
    lost. It needs the package ``tensorboard``.

    Args:
        log_dir: The folder to write in. By default it is ``tensorboard`` in the run folder.
        channels: The names or globs of the channels to write; by default, all.
    """

    needs_every_process = False
    _file: Path | None = None
    _written: collections.Counter[str]
    """How many records of each channel are in the file."""
    _has_failed = False

    @checked
    def __init__(self, log_dir: str | Path | None = None, channels: Sequence[str] | str | None = None) -> None:
        import_extra("tensorboard", "tensorboard", "Writing for TensorBoard")
        self.log_dir = log_dir
        self.channels = [channels] if isinstance(channels, str) else channels

    def check_channels(self, model: Model) -> None:
        for glob in self.channels or ():
            if not fnmatch.filter(model.monitor.channels, glob):
                model.monitor.get_channel(glob, self, "channels")

    def before_training(self) -> None:
        folder = self._get_folder()
        prepare_to_write(folder / _PREFIX, self, "log_dir")
        if any(not file.name.endswith(self._get_mark()) for file in folder.glob(f"{_PREFIX}.*")):
            log.warning("%s has other events too, which TensorBoard will show as one run with these.", folder)

    def on_resumption(self) -> None:
        self._file = None
        self._update()

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        self._update()

    def after_training(self) -> None:
        self._update()

    def _get_folder(self) -> Path:
        if self.log_dir is not None:
            return Path(self.log_dir).expanduser()
        if self.main_loop.run_dir is None:
            raise InputError("TensorBoard needs a log_dir, since this run has no run folder.", self, "log_dir")
        return self.main_loop.run_dir / FOLDER

    def _get_mark(self) -> str:
        """The end of the names of this run's files, which are the only ones that it may empty."""
        if self.log_dir is None:
            return ".learnkit"
        run_dir = self.main_loop.run_dir
        run = f"{os.getpid()} {id(self)}" if run_dir is None else os.path.realpath(run_dir)
        return f".learnkit-{zlib.crc32(os.fsencode(run)):08x}"

    def _update(self) -> None:
        """Append the new records, at once and with no thread, so that a run that is killed leaves them whole."""
        from tensorboard.summary.writer.record_writer import RecordWriter

        try:
            if self._file is None or not self._file.exists():
                self._file = self._make_room()
                self._written = collections.Counter()
            with open(self._file, "ab") as file:
                writer = RecordWriter(file)
                for event in self._make_events(self.main_loop.model.monitor, is_first=not file.tell()):
                    writer.write(event.SerializeToString())
        except OSError as error:  # The run matters more than this view of it. The next record tries afresh.
            if not self._has_failed:
                log.warning("Could not write for TensorBoard in %s: %s.", self._get_folder(), error.strerror)
            self._file = None
            self._has_failed = True

    def _make_room(self) -> Path:
        """Empty this run's files, and name one that sorts after them. Removing them would stall a watching reader."""
        folder = self._get_folder().absolute()
        mark = self._get_mark()
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob(f"{_PREFIX}.*{mark}"):
            stale.write_bytes(b"")
        return folder / "{}.{}.{:09}{}".format(_PREFIX, *divmod(time.time_ns(), 10**9), mark)

    def _make_events(self, monitor: Monitor, is_first: bool) -> Iterator[Any]:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog

        began = time.time() - monitor.get_seconds_seen()
        if is_first:  # A watching TensorBoard forgets what it has of a run when that starts again.
            yield Event(wall_time=began, file_version="brain.Event:2")
            yield Event(wall_time=began, step=0, session_log=SessionLog(status=SessionLog.START))
        events: dict[int, Any] = collections.defaultdict(Event)
        for name, channel in monitor.channels.items():
            if self.channels and not any(name == glob or fnmatch.fnmatchcase(name, glob) for glob in self.channels):
                continue
            for index in range(self._written[name], len(channel.val_record)):
                # A model that trains itself counts epochs only.
                step = max(channel.batch_record[index], channel.epoch_record[index])
                event = events[step]
                event.step = step
                event.wall_time = began + channel.time_record[index]
                event.summary.value.add(tag=name, simple_value=channel.val_record[index])
            self._written[name] = len(channel.val_record)
        yield from (events[step] for step in sorted(events))
