"""Write the records as TensorBoard's events."""

import itertools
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
from learnkit.errors import InputError
from learnkit.extensions.tracking import Point, Tracker

log = logging.getLogger(__name__)

FOLDER = "tensorboard"
_PREFIX = "events.out.tfevents"


class TensorBoard(Tracker):
    """An extension that writes the monitored quantities as events for TensorBoard to plot.

    Each channel becomes a scalar of the same name, whose step is the number of batches seen. A resumed run replaces its
    events with the records in its checkpoint, so that no step is there twice and none is left from training that was
    lost. It needs the package ``tensorboard``.

    Args:
        log_dir: The folder to write in. By default it is ``tensorboard`` in the run folder.
    """

    _file: Path

    @checked
    def __init__(self, log_dir: str | Path | None = None, channels: Sequence[str] | str | None = None) -> None:
        import_extra("tensorboard", "tensorboard", "Writing for TensorBoard")
        self.log_dir = log_dir
        self.channels = [channels] if isinstance(channels, str) else channels

    def before_training(self) -> None:
        folder = self._get_folder()
        prepare_to_write(folder / _PREFIX, self, "log_dir")
        if any(not file.name.endswith(self._get_mark()) for file in folder.glob(f"{_PREFIX}.*")):
            log.warning("%s has other events too, which TensorBoard will show as one run with these.", folder)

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
        if self._sent is not None and not self._file.exists():
            self._sent = None
        super()._update()

    def _open(self) -> None:
        self._file = self._make_room()

    def _send(self, points: Sequence[Point]) -> None:
        """Append them at once and with no thread, so that a run that is killed leaves them whole."""
        from tensorboard.summary.writer.record_writer import RecordWriter

        with open(self._file, "ab") as file:
            writer = RecordWriter(file)
            for event in self._make_events(points, is_first=not file.tell()):
                writer.write(event.SerializeToString())

    def _explain(self, error: Exception) -> str | None:
        if isinstance(error, OSError):
            return f"Could not write for TensorBoard in {self._get_folder()}: {error.strerror}."
        return None

    def _make_room(self) -> Path:
        """Empty this run's files, and name one that sorts after them. Removing them would stall a watching reader."""
        folder = self._get_folder().absolute()
        mark = self._get_mark()
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob(f"{_PREFIX}.*{mark}"):
            stale.write_bytes(b"")
        return folder / "{}.{}.{:09}{}".format(_PREFIX, *divmod(time.time_ns(), 10**9), mark)

    def _make_events(self, points: Sequence[Point], is_first: bool) -> Iterator[Any]:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog

        if is_first:  # A watching TensorBoard forgets what it has of a run when that starts again.
            began = time.time() - self.main_loop.model.monitor.get_seconds_seen()
            yield Event(wall_time=began, file_version="brain.Event:2")
            yield Event(wall_time=began, step=0, session_log=SessionLog(status=SessionLog.START))
        for step, alike in itertools.groupby(points, lambda point: point.step):
            event = Event(step=step)
            for point in alike:
                event.wall_time = point.time
                event.summary.value.add(tag=point.name, simple_value=point.value)
            yield event
