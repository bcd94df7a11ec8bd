"""Call the extensions, in order."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from learnkit._support.classes import is_ours
from learnkit._support.stopwatch import timed
from learnkit.algorithms import TrainingAlgorithm
from learnkit.engine import current_processes
from learnkit.errors import InputError
from learnkit.extensions.base import HOOKS, MainLoop, TrainExtension, get_handlers
from learnkit.monitoring import Monitor
from learnkit.termination.base import walk_criteria


class Hooks:
    """Calls the ``extensions`` at each hook. Once one has raised ``StopIteration``, ``stop_request`` says why."""

    def __init__(self, extensions: Sequence[Any], monitor: Monitor) -> None:
        self.extensions = extensions
        self.stop_request: str | None = None
        self.stopped_by = ""
        """The name of the class of the extension that made that request."""
        self.sees_every_batch = self.looks_at_batches = False
        self._monitor = monitor
        self._called: list[Any] = []
        self._handlers: dict[str, list[tuple[Any, Callable[..., object]]]] = {}
        self.watch(())

    def watch(self, observers: Sequence[Any]) -> None:
        """Call the ``observers`` too, after the extensions."""
        is_leader = current_processes().is_leader
        everyone = [*self.extensions, *observers]
        self._called = [each for each in everyone if is_leader or getattr(each, "needs_every_process", True)]
        self.refresh()

    @contextlib.contextmanager
    def replaying(self, watcher: TrainExtension) -> Iterator[None]:
        """Within this block, call ``watcher`` in place of all that only print or write."""
        called = self._called
        self._called = [*(each for each in self.extensions if getattr(each, "needs_every_process", True)), watcher]
        self.refresh()
        try:
            yield
        finally:
            self._called = called
            self.refresh()

    def refresh(self) -> None:
        """Look again at which extensions want which hooks."""
        self._handlers = {
            hook: [(each, handler) for each in self._called for handler in get_handlers(each, hook, self._monitor)]
            for hook in HOOKS
        }
        watchers = [extension for extension, _ in self._handlers["after_batch"]]
        self.sees_every_batch = bool(self._handlers["before_batch"]) or any(map(_needs_every_batch, watchers))
        self.looks_at_batches = bool(self._handlers["before_batch"]) or not all(map(is_ours, watchers))

    @timed("extensions")
    def fire(self, hook: str, *args: Any) -> None:
        for extension, handler in self._handlers[hook]:
            if self._monitor.engine and not is_ours(extension):
                self._monitor.engine.exposure.note_foreign_code()
            try:
                handler(*args)
            except StopIteration as request:
                if self.stop_request is None:
                    self.stopped_by = type(extension).__name__
                    self.stop_request = str(request) or f"{self.stopped_by} asked for it"


def gather_extensions(owner: MainLoop, listed: Sequence[Any], algorithm: TrainingAlgorithm) -> list[Any]:
    """The ``listed`` extensions, and any of the algorithm's criteria that is one too. All are told their ``owner``."""
    for index, extension in enumerate(listed):
        if not hasattr(extension, "on_monitor") or isinstance(extension, type):
            raise InputError(f"Item {index} of extensions is {extension!r}, not an extension.", owner, "extensions")
        if any(id(extension) == id(callback) for callback in algorithm.update_callbacks):
            raise InputError(f"Item {index} of extensions is an update callback too, so it would run twice.", owner)
    criteria = walk_criteria(algorithm.termination_criterion)
    adopted = [each for each in criteria if isinstance(each, TrainExtension) and each not in listed]
    for each in [*listed, *adopted, *algorithm.update_callbacks]:
        if isinstance(each, TrainExtension):
            each.main_loop = owner
    return [*listed, *adopted]


def _needs_every_batch(extension: Any) -> bool:
    """A class that can do with fewer speaks for itself, and not for a subclass with a hook of its own."""
    for kind in type(extension).__mro__:
        if "needs_every_batch" in vars(kind):
            return bool(extension.needs_every_batch)
        if vars(kind).keys() & {"after_batch", "do"}:
            break
    return True
