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
    *("before_training", "on_resumption", "before_epoch", "before_batch", "after_batch", "after_epoch"),
    *("after_training", "on_interrupt", "on_error", "on_monitor", "on_save"),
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
    """Code that ``Train`` calls as it goes. Override any of the hooks, or override :meth:`do` and give triggers.

    The hooks run in this order: :meth:`setup`, :meth:`before_training`, then :meth:`on_monitor` or for a
    resumed run :meth:`on_resumption`; in each epoch :meth:`before_epoch`, :meth:`before_batch` and
    :meth:`after_batch`, :meth:`on_monitor`, :meth:`after_epoch`; and :meth:`after_training`. Raising
    ``StopIteration`` in any of them ends the run once the other extensions have had their turn.

    A trigger that is named after a hook calls :meth:`do` at that hook. The others call it when the count
    of epochs or batches equals n (``after_n_…``) or is a multiple of n (``every_n_…``). Attributes are saved
    in the checkpoint. A subclass that takes no triggers need not call ``super().__init__()``.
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
        flags = (before_training, on_resumption, before_epoch, before_batch, after_batch, after_epoch, after_training)
        for hook, wanted in zip(HOOKS, (*flags, on_interrupt, on_error), strict=False):
            if wanted:
                self.add_condition(hook)
        # In the open, so that a resumed run sees when they are edited.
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

    def add_condition(
        self,
        callbacks_names: str | Sequence[str],
        predicate: Callable[[Monitor], object] | None = None,
        arguments: Sequence[Any] | None = None,
    ) -> "TrainExtension":
        """Call :meth:`do` at these hooks whenever ``predicate(monitor)`` holds, with further ``arguments``."""
        for hook in [callbacks_names] if isinstance(callbacks_names, str) else callbacks_names:
            if hook not in HOOKS:
                raise InputError(f"There is no hook {hook!r}. {suggest(hook, HOOKS)}", self)
            self._conditions += (_Condition(hook, predicate, arguments or ()),)
        return self

    def do(self, which_callback: str, *args: Any) -> None:
        """Called once for each trigger that fires, with the hook's name and arguments."""
        raise InputError(f"{type(self).__name__} is given triggers, but defines no `do`.", self)

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        """Called after the algorithm's ``setup``. This is the place to add channels."""

    def check_channels(self, model: Model) -> None:
        """Called before the first update, once all channels exist, to fail early on a misspelt name."""

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        """Called after each record, so a value that it changes shows in the next."""

    def on_save(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        """Called before the model is written to ``save_path``."""

    def before_training(self) -> None:
        """Called at each start. A resumed run gets its saved state afterwards."""

    def on_resumption(self) -> None:
        """Called when the run has been restored from its checkpoint."""

    def before_epoch(self) -> None:
        """Called once for each epoch, even if the run is resumed within it."""

    def before_batch(self, batch: Sequence[Any]) -> None:
        """Called with the flat batch."""

    def after_batch(self, batch: Sequence[Any]) -> None:
        """Called when the batch has been counted and the update callbacks have run."""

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
    method = getattr(extension, hook, None)
    is_idle = method is None or getattr(method, "__func__", None) is getattr(TrainExtension, hook)
    handlers = [] if is_idle else [method]
    conditions = [condition for condition in getattr(extension, "_conditions", ()) if condition.hook == hook]

    def trigger(*args: Any) -> None:
        for condition in conditions:
            if condition.predicate is None or condition.predicate(monitor):
                extension.do(hook, *args, *condition.arguments)

    return [*filter(None, handlers), *([trigger] if conditions else [])]


def is_between_epochs(algorithm: Any) -> bool:
    """False at the further records that are made every n batches."""
    return getattr(algorithm, "epoch", None) is None
