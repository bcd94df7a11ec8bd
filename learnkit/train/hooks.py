"""Call the extensions, in order."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from learnkit._support.classes import is_ours
from learnkit.engine import current_processes
from learnkit.extensions.base import HOOKS, get_handlers
from learnkit.monitoring import Monitor


class Hooks:
    """``stop_request`` says why, once an extension has raised ``StopIteration``."""

    def __init__(self, extensions: Sequence[Any], monitor: Monitor) -> None:
        self._monitor = monitor
        self.stop_request: str | None = None
        self.stopped_by = ""
        self._handlers: dict[str, list[tuple[Any, Callable[..., object]]]] = {}
        self.use(extensions)

    def use(self, extensions: Sequence[Any]) -> None:
        is_leader = current_processes().is_leader
        self._extensions = [each for each in extensions if is_leader or getattr(each, "needs_every_process", True)]
        self.refresh()

    def refresh(self) -> None:
        """Look again at which extensions want which hooks."""
        self._handlers = {
            hook: [(each, handler) for each in self._extensions for handler in get_handlers(each, hook, self._monitor)]
            for hook in HOOKS
        }
        watchers = [extension for extension, _ in self._handlers["after_batch"]]
        self.sees_every_batch = any(map(_needs_every_batch, watchers))

    def get_caller(self, hook: str) -> Callable[..., None] | None:
        """:meth:`fire` for one hook, or ``None`` if no extension wants it."""
        return functools.partial(self.fire, hook) if self._handlers[hook] else None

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


def _needs_every_batch(extension: Any) -> bool:
    """A class that can do with fewer speaks for itself, and not for a subclass with a hook of its own."""
    for kind in type(extension).__mro__:
        if "needs_every_batch" in vars(kind):
            return bool(extension.needs_every_batch)
        if vars(kind).keys() & {"after_batch", "do"}:
            break
    return True
