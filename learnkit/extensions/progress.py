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
from learnkit.extensions.base import TrainExtension, get_current_epoch, is_between_epochs
from learnkit.extensions.record_text import RecordText
from learnkit.models import Model
from learnkit.monitoring import Monitor
from learnkit.termination import TerminationCriterion

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID


class Printing(TrainExtension):
    """An extension that prints a line for each record and, on a terminal, a progress bar with the time left.

    ``learnkit train`` prints these by itself; a run that is started from Python is silent without this extension. On a
    terminal that is too narrow for the lines, they become the rows of a table.

    Args:
        channels: The names or globs of the channels to print; ``'*'`` lists them all. By default they are the
            objectives, errors and metrics, the learning rate, and the channels that decide when to stop or save, or if
            there are none of those, the first few.

    Example:
        >>> from learnkit import Train
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.extensions import Printing
        >>> from learnkit.models import SoftmaxRegression
        >>> from learnkit.termination import EpochCounter
        >>> datasets = {"valid": Digits("valid")}
        >>> algorithm = SGD(0.1, batch_size=100, monitoring_dataset=datasets, termination_criterion=EpochCounter(1))
        >>> run = Train(Digits("train"), SoftmaxRegression(), algorithm, extensions=[Printing()])
        >>> run.main_loop()  # doctest: +ELLIPSIS
        epoch 0    valid: objective 2..., misclass 0...  rate 0.1
        epoch 1    loss 2...  valid: objective 2..., misclass 0...  rate 0.1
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
        monitor = model.monitor
        batches = monitor.get_batches_seen()
        channels = monitor.channels
        values = {
            name: channels[name].val_record[-1] if channels[name].batch_record[-1:] == [batches] else None
            for name in self._choose(monitor)
        }
        counts_steps = algorithm is not None and algorithm.get_step_limit() is not None
        self._text = self._text or RecordText("step" if counts_steps else "epoch")
        epoch = batches if counts_steps else get_current_epoch(monitor, algorithm)
        batch = None if counts_steps or is_between_epochs(algorithm) else batches
        terminal = shutil.get_terminal_size() if sys.stdout.isatty() else None
        print(self._text.describe(epoch, batch, values, list(monitor.get_datasets()), terminal), flush=True)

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

        speed = [TextColumn("{task.fields[speed]}")] if shutil.get_terminal_size().columns >= 60 else []
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            *speed,
            TimeRemainingColumn(compact=True, table_column=Column(no_wrap=True)),
            TextColumn("left"),
        )
        # Drawn from the training thread, since a thread of its own would slow small steps down.
        self._bar = Progress(*columns, auto_refresh=False, transient=True)
        self._task = self._bar.add_task("starting", total=None, speed="")
        self._drawings = collections.deque([(time.monotonic(), self.main_loop.model.monitor.get_examples_seen())], 30)
        self._bar.start()

    def _draw(self, bar: "Progress") -> None:
        model = self.main_loop.model
        algorithm = self.main_loop.algorithm
        now = time.monotonic()
        examples = model.monitor.get_examples_seen()
        batches = model.monitor.get_batches_seen()
        then, examples_then = self._drawings[0]
        speed = (examples - examples_then) / (now - then)
        criterion = algorithm.termination_criterion
        epoch = model.monitor.get_epochs_seen() + 1
        left = criterion.get_epochs_left(model) if isinstance(criterion, TerminationCriterion) else None
        epoch_start = batches - algorithm.epoch["position"]
        if limit := algorithm.get_step_limit():
            description, completed, total = f"step {batches:,} of {limit:,}", batches, limit
        elif left:  # The bar spans the whole run, and otherwise this epoch.
            description = f"epoch {epoch} of {epoch - 1 + left}"
            completed = batches
            total = algorithm.epoch_length and epoch_start + left * algorithm.epoch_length
        else:
            description = f"epoch {epoch}"
            completed = batches - epoch_start
            total = algorithm.epoch_length
        speed_text = f"{speed:,.0f} examples/s"
        bar.update(
            self._task, description=description, completed=completed, total=total, speed=speed_text, refresh=True
        )
        self._drawings.append((now, examples))
