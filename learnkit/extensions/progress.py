"""Show how training is going."""

import collections
import fnmatch
import shutil
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from learnkit._support.arguments import checked
from learnkit._support.channel_names import choose_channels
from learnkit.algorithms import TrainingAlgorithm
from learnkit.datasets import Dataset
from learnkit.extensions.base import TrainExtension, is_between_epochs
from learnkit.extensions.record_text import RecordText
from learnkit.models import Model
from learnkit.monitoring import Monitor
from learnkit.termination import TerminationCriterion

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID


class Printing(TrainExtension):
    """Prints a line for each record and, on a terminal, a bar with the speed and the time left.

    The line has the objectives, errors and metrics, the learning rate, and the channels that decide when to stop
    or save; where there are none of those, the first few. ``channels`` are globs that choose others; ``'*'`` lists
    them all. On a terminal that is too narrow for the lines, they become the rows of a table.
    """

    needs_every_batch = needs_every_process = False
    _text: RecordText | None = None
    _bar: "Progress | None" = None
    _task: "TaskID"
    _drawings: collections.deque[tuple[float, int]]
    """The time of each recent one, and the examples seen by then."""

    @checked
    def __init__(self, channels: Sequence[str] | str | None = None) -> None:
        self.channels = [channels] if isinstance(channels, str) else channels

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        monitor, within = model.monitor, not is_between_epochs(algorithm)
        batches, channels = monitor.get_batches_seen(), monitor.channels
        values = {
            name: channels[name].val_record[-1] if channels[name].batch_record[-1:] == [batches] else None
            for name in self._choose(monitor)
        }
        self._text = self._text or RecordText()
        moment = monitor.get_epochs_seen() + within, batches if within else None
        terminal = shutil.get_terminal_size() if sys.stdout.isatty() else None
        print(self._text.describe(*moment, values, list(monitor.get_datasets()), terminal), flush=True)

    def before_epoch(self) -> None:
        self._start_bar()

    def on_resumption(self) -> None:
        self._start_bar()

    def after_batch(self, batch: Sequence[Any]) -> None:
        if self._bar is not None and time.monotonic() - self._drawings[-1][0] > 0.1:
            self._draw(self._bar)

    def after_training(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    on_interrupt = after_training

    def on_error(self, exception: BaseException) -> None:
        self.after_training()

    def _choose(self, monitor: Monitor) -> list[str]:
        patterns = self.channels or choose_channels(monitor.channels, monitor.get_watched_channels())
        matches = ([each] if each in monitor.channels else fnmatch.filter(monitor.channels, each) for each in patterns)
        return list(dict.fromkeys(name for names in matches for name in names))

    def _start_bar(self) -> None:
        if self._bar is not None or not sys.stdout.isatty():
            return
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
        from rich.table import Column

        width = shutil.get_terminal_size().columns
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            *[TextColumn("{task.fields[speed]}")] * (width >= 60),
            TimeRemainingColumn(compact=True, table_column=Column(no_wrap=True)),
            TextColumn("left"),
        )
        # Drawn from the training thread, since a thread of its own would slow small steps down.
        self._bar = Progress(*columns, auto_refresh=False, transient=True)
        self._task = self._bar.add_task("starting", total=None, speed="")
        self._drawings = collections.deque([(time.monotonic(), self.main_loop.model.monitor.get_examples_seen())], 30)
        self._bar.start()

    def _draw(self, bar: "Progress") -> None:
        model, algorithm = self.main_loop.model, self.main_loop.algorithm
        now, examples, batches = time.monotonic(), model.monitor.get_examples_seen(), model.monitor.get_batches_seen()
        speed = (examples - self._drawings[0][1]) / (now - self._drawings[0][0])
        criterion, epoch = algorithm.termination_criterion, model.monitor.get_epochs_seen() + 1
        left = criterion.get_epochs_left(model) if isinstance(criterion, TerminationCriterion) else None
        epoch_start = batches - algorithm.epoch["position"]
        total = algorithm.epoch_length and (left or 1) * algorithm.epoch_length
        bar.update(
            self._task,
            description=f"epoch {epoch}" + (f" of {epoch - 1 + left}" if left else ""),
            completed=batches if left else batches - epoch_start,
            total=total and total + (epoch_start if left else 0),
            speed=f"{speed:,.0f} examples/s",
            refresh=True,
        )
        self._drawings.append((now, examples))
