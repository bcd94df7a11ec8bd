"""Choices that belong to a run rather than to its config: engine, device, seed and mixed precision."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from contextvars import ContextVar

import torch

from learnkit._support.arguments import checked
from learnkit._support.variables import setting
from learnkit.engine.devices import resolve_device
from learnkit.errors import InputError, RunError, suggest

ENGINES = ("auto", "eager", "compiled")


@checked
@dataclasses.dataclass(frozen=True)
class Settings:
    """The choices that belong to a run rather than to its config, as the command's options give them.

    From Python, build and train inside :func:`use_settings`.

    Args:
        engine: ``eager``, ``compiled`` or ``auto``. By default it is ``$LEARNKIT_ENGINE``, and else ``auto``.
        device: A device such as ``cuda:1``, or ``auto`` for the best one. By default it is ``$LEARNKIT_DEVICE``, and
            else a model stays where it is.
        seed: The seed of all that has none of its own: first weights, the order of examples, and noise.
        mixed_precision: Whether to take the gradients under bfloat16 autocast, and keep all else in float32.
        seeds_apart: Whether ``Train``'s own seed is for the noise alone. A run from the first release is resumed so.

    Example:
        >>> from learnkit.engine import Settings, current_settings, use_settings
        >>> with use_settings(Settings(engine="eager", seed=3)):
        ...     current_settings().seed
        3
    """

    engine: str | None = None
    device: str | None = None
    seed: int | None = None
    mixed_precision: bool = False
    seeds_apart: bool = False

    def choose_engine(self) -> str:
        """The engine's mode, with the default filled in."""
        engine = self.engine or os.environ.get("LEARNKIT_ENGINE") or "auto"
        if engine not in ENGINES:
            origin = "" if self.engine else " (from $LEARNKIT_ENGINE)"
            raise InputError(f"There is no engine {engine!r}{origin}. {suggest(engine, ENGINES)}")
        return engine

    def choose_device(self) -> torch.device | None:
        """The device to train on, or ``None`` to leave a model where it is."""
        name = _name_device(self)
        return resolve_device(name) if name else None


_settings: ContextVar[Settings | None] = ContextVar("settings", default=None)


def current_settings() -> Settings:
    """Get the :class:`Settings` that are in force."""
    return _settings.get() or Settings()


@contextlib.contextmanager
def use_settings(settings: Settings) -> Iterator[None]:
    """Put some settings in force for a ``with`` block.

    Args:
        settings: What the objects that are built and trained in the block follow.
    """
    try:
        with setting(_settings, settings):
            yield
    except Exception as error:
        if _name_device(settings) == "auto" and _may_be_due_to_device(error):
            _note_chosen_device(error)
        raise


def _name_device(settings: Settings) -> str | None:
    return settings.device or os.environ.get("LEARNKIT_DEVICE")


def _may_be_due_to_device(error: BaseException) -> bool:
    """Anything may be, except trouble with a file, and a mistake that learnkit found without PyTorch's failing."""
    if isinstance(error, InputError):
        cause = error.__cause__ or error.__context__
        return isinstance(cause, InputError | RuntimeError | TypeError) and _may_be_due_to_device(cause)
    return not isinstance(error.__cause__ if isinstance(error, RunError) else error, OSError)


def _note_chosen_device(error: Exception) -> None:
    """Whoever did not ask for a GPU may not know that the run was on one."""
    with contextlib.suppress(InputError):  # There was none to choose.
        device = resolve_device("auto", probe=False)
        note = f"learnkit chose the device {device} for this run. If that may be the cause, try --device cpu."
        if device.type != "cpu" and note not in getattr(error, "__notes__", ()):
            error.add_note(note)


def find_device(model: object) -> torch.device | None:
    """Where the parameters of ``model`` are, if it has any."""
    first = next(model.parameters(), None) if isinstance(model, torch.nn.Module) else None
    return None if first is None else first.device
