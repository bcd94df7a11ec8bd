"""The base of all extensions."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from learnkit._support.arguments import Natural, checked
from learnkit.algorithms import TrainingAlgorithm
from learnkit.datasets import Dataset
from learnkit.errors import InputError, suggest
from learnkit.models import Model
from learnkit.monitoring import Monitor
from learnkit.storage import Stateful

HOOKS = (
    "before_training",
    "on_resumption",
    "before_epoch",
    "before_batch",
    "after_batch",
    "after_epoch",
    "after_training",
    "on_interrupt",
    "on_error",
    "on_monitor",
    "on_save",
)


class MainLoop(Protocol):
    """What an extension can see of the ``Train`` that runs it."""

    model: Model
    dataset: Dataset
    algorithm: Any
    edits: list[Any]
    """What was found changed in the settings when the run was resumed."""

    @property
    def run_dir(self) -> Path | None: ...

    def write_model(self, path: str | Path) -> None:
        """:meta private:"""


class _Condition(NamedTuple):
    hook: str
    predicate: Callable[[Monitor], object] | None
    arguments: Sequence[Any]


class TrainExtension(Stateful):
    """The base of the callbacks that ``Train`` calls as it goes, such as schedules, early stopping and logging.

    Give them to ``Train`` as its ``extensions``. A subclass overrides any of these hooks, which run in this order::

        setup(model, dataset, algorithm)
        before_training()
        on_monitor(model, dataset, algorithm)      or, in a resumed run, on_resumption()
            before_epoch()
                before_batch(batch)   after_batch(batch)
            on_monitor(...)   after_epoch()   on_save(model, dataset, algorithm)
        after_training()                           or on_interrupt(), or on_error(exception)

    Or it overrides :meth:`do`, and leaves the choice of when to whoever builds it, by the arguments below, which are
    called triggers. Raising ``StopIteration`` in a hook ends the run once the other extensions have had their turn.
    Attributes are saved in the checkpoint. A subclass that takes no triggers need not call ``super().__init__()``.

    Args:
        before_training: Trigger at each start of the run, also when it is resumed.
        on_resumption: Trigger when the run has been restored from its checkpoint.
        before_first_epoch: Trigger before the model's first epoch.
        before_epoch: Trigger before each epoch.
        before_batch: Trigger before each batch.
        after_batch: Trigger after each batch.
        after_epoch: Trigger after each epoch.
        after_training: Trigger when the run has finished.
        on_interrupt: Trigger when a signal or the time budget stops the run.
        on_error: Trigger when an exception ends the run.
        after_n_epochs: Trigger once, when this many epochs are done.
        every_n_epochs: Trigger whenever the number of epochs done is a multiple of this.
        after_n_batches: Trigger once, when this many batches are done, counted over all epochs.
        every_n_batches: Trigger whenever the number of batches done is a multiple of this.

    Example:
        One extension overrides a hook, and the other is given a trigger:

        >>> from learnkit import Train
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.extensions import TrainExtension
        >>> from learnkit.models import SoftmaxRegression
        >>> from learnkit.termination import EpochCounter
        >>> class ShowRate(TrainExtension):
        ...     def before_epoch(self):
        ...         print(float(self.main_loop.algorithm.learning_rate))
        >>> class HalveRate(TrainExtension):
        ...     def do(self, which_callback, *args):
        ...         self.main_loop.algorithm.learning_rate *= 0.5
        >>> algorithm = SGD(0.1, batch_size=100, termination_criterion=EpochCounter(3))
        >>> extensions = [ShowRate(), HalveRate(every_n_epochs=2)]
        >>> Train(Digits("train"), SoftmaxRegression(), algorithm, extensions=extensions).main_loop()
        0.1
        0.1
        0.05
    """

    main_loop: MainLoop
    """The ``Train`` that runs it."""
    needs_every_batch: ClassVar[bool] = True
    """Turn it off if, like a progress bar, it can do with :meth:`after_batch` for only some of the quickest batches."""
    needs_every_process: ClassVar[bool] = True
    """Turn it off if it only prints or writes files. With several processes, only the first then calls its hooks."""
    _conditions: tuple[_Condition, ...] = ()

    @checked
    def __init__(
        self,
        *,
        before_training: bool = False,
        on_resumption: bool = False,
        before_first_epoch: bool = False,
        before_epoch: bool = False,
        before_batch: bool = False,
        after_batch: bool = False,
        after_epoch: bool = False,
        after_training: bool = False,
        on_interrupt: bool = False,
        on_error: bool = False,
        after_n_epochs: Natural | None = None,
        every_n_epochs: Natural | None = None,
        after_n_batches: Natural | None = None,
        every_n_batches: Natural | None = None,
    ) -> None:
        is_wanted = {
            "before_training": before_training,
            "on_resumption": on_resumption,
            "before_epoch": before_epoch,
            "before_batch": before_batch,
            "after_batch": after_batch,
            "after_epoch": after_epoch,
            "after_training": after_training,
            "on_interrupt": on_interrupt,
            "on_error": on_error,
        }
        self.add_condition([hook for hook in is_wanted if is_wanted[hook]])
        # Stored, so that a resumed run sees when they are edited.
        self.trigger_counts = [after_n_epochs, every_n_epochs, after_n_batches, every_n_batches]
        if before_first_epoch:
            self.add_condition("before_epoch", lambda monitor: monitor.get_epochs_seen() == 0)
        if after_n_epochs:
            self.add_condition("after_epoch", lambda monitor: monitor.get_epochs_seen() == after_n_epochs)
        if every_n_epochs:
            self.add_condition("after_epoch", lambda monitor: monitor.get_epochs_seen() % every_n_epochs == 0)
        if after_n_batches:
            self.add_condition("after_batch", lambda monitor: monitor.get_batches_seen() == after_n_batches)
        if every_n_batches:
            self.add_condition("after_batch", lambda monitor: monitor.get_batches_seen() % every_n_batches == 0)

    @property
    def has_main_loop(self) -> bool:
        """Whether a ``Train`` runs it. A script that drives an algorithm may call the hooks by itself."""
        return hasattr(self, "main_loop")

    def add_condition(
        self,
        callbacks_names: str | Sequence[str],
        predicate: Callable[[Monitor], object] | None = None,
        arguments: Sequence[Any] | None = None,
    ) -> "TrainExtension":
        """Add a trigger of your own for :meth:`do`, and return this extension.

        Args:
            callbacks_names: The name of a hook, such as ``after_epoch``, or several.
            predicate: A function of the monitor that says whether to trigger this time. By default it always does.
            arguments: Further arguments for :meth:`do`, after those of the hook.
        """
        hooks = [callbacks_names] if isinstance(callbacks_names, str) else callbacks_names
        for hook in hooks:
            if hook not in HOOKS:
                raise InputError(f"There is no hook {hook!r}. {suggest(hook, HOOKS)}", self)
            self._conditions += (_Condition(hook, predicate, arguments or ()),)
        return self

    def do(self, which_callback: str, *args: Any) -> None:
        """Act on a trigger. It is called once for each that fires.

        Args:
            which_callback: The name of the hook at which it fired, such as ``after_epoch``.
            *args: That hook's arguments, such as the batch, and then any that :meth:`add_condition` was given.
        """
        raise InputError(f"{type(self).__name__} is given triggers, but defines no `do`.", self)

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        """Called once, after the algorithm is set up. This is the place to add channels to ``model.monitor``.

        Args:
            model: The model, which has its parameters and its monitor by now.
            dataset: The training set.
            algorithm: The training algorithm.
        """

    def check_channels(self, model: Model) -> None:
        """Called before the first step, once ``model.monitor`` has all channels, to fail early on a misspelt name."""

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        """Called when the monitor has made a record: before training, after each epoch, and at any further records.

        A value that it changes shows in the next record. It takes the same arguments as :meth:`setup`.
        """

    def on_save(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        """Called before the model is written to ``save_path``, with the same arguments as :meth:`setup`."""

    def before_training(self) -> None:
        """Called at each start. A resumed run gets its saved state afterwards."""

    def on_resumption(self) -> None:
        """Called when the run has been restored from its checkpoint."""

    def before_epoch(self) -> None:
        """Called once for each epoch, even if the run is resumed within it."""

    def before_batch(self, batch: Sequence[Any]) -> None:
        """Called before each step. ``batch`` has a tensor for each source that the algorithm asks for, each once."""

    def after_batch(self, batch: Sequence[Any]) -> None:
        """Called after each step, with the same ``batch``, once it is counted and the update callbacks have run."""

    def after_epoch(self) -> None:
        """Called when the epoch has been counted and recorded."""

    def after_training(self) -> None:
        """Called when the run has finished."""

    def on_interrupt(self) -> None:
        """Called when a signal or the time budget stops the run before it has finished."""

    def on_error(self, exception: BaseException) -> None:
        """Called before the ``exception`` goes on to the caller."""


def get_handlers(extension: Any, hook: str, monitor: Monitor) -> list[Callable[..., object]]:
    """What to call at ``hook``; nothing if the extension ignores it, so that idle hooks cost no time."""
    handlers = []
    method = getattr(extension, hook, None)
    if method and getattr(method, "__func__", None) is not getattr(TrainExtension, hook):
        handlers.append(method)
    conditions = [condition for condition in getattr(extension, "_conditions", ()) if condition.hook == hook]

    def trigger(*args: Any) -> None:
        for condition in conditions:
            if condition.predicate is None or condition.predicate(monitor):
                extension.do(hook, *args, *condition.arguments)

    if conditions:
        handlers.append(trigger)
    return handlers


def is_between_epochs(algorithm: Any) -> bool:
    """False at the further records that are made every n batches."""
    return getattr(algorithm, "epoch", None) is None


def get_current_epoch(monitor: Monitor, algorithm: Any) -> int:
    """The number of the epoch that has just ended, or that is under way and so not yet counted."""
    finished = monitor.get_epochs_seen()
    return finished if is_between_epochs(algorithm) else finished + 1
