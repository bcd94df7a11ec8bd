"""Choices that belong to a run rather than to its config: engine, device, seed and mixed precision."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from contextvars import ContextVar

import torch

from learnkit.engine.devices import resolve_device
from learnkit.errors import InputError, suggest

ENGINES = ("auto", "eager", "compiled")


@dataclasses.dataclass(frozen=True)
class Settings:
    """What ``--engine``, ``--device`` and ``--seed`` say. ``None`` leaves the choice open."""

    engine: str | None = None
    device: str | None = None
    seed: int | None = None
    mixed_precision: bool = False
    """What ``--dtype bfloat16`` says: take gradients under autocast, and keep all else in float32."""

    def choose_engine(self) -> str:
        engine = self.engine or os.environ.get("LEARNKIT_ENGINE") or "auto"
        if engine not in ENGINES:
            origin = "" if self.engine else " (from $LEARNKIT_ENGINE)"
            raise InputError(f"There is no engine {engine!r}{origin}. {suggest(engine, ENGINES)}")
        return engine

    def choose_device(self, probe: bool = True) -> torch.device | None:
        """The device to train on, or ``None`` to leave a model where it is. Without ``probe`` no GPU is touched.

        :meta private:
        """
        name = self.device or os.environ.get("LEARNKIT_DEVICE")
        return resolve_device(name, probe) if name else None


_settings: ContextVar[Settings | None] = ContextVar("settings", default=None)


def current_settings() -> Settings:
    """The settings in force."""
    return _settings.get() or Settings()


@contextlib.contextmanager
def use_settings(settings: Settings) -> Iterator[None]:
    """Objects built and trained inside this block follow ``settings``."""
    token = _settings.set(settings)
    try:
        yield
    finally:
        _settings.reset(token)


def find_device(model: object) -> torch.device | None:
    """Where the parameters of ``model`` are, if it has any."""
    first = next(model.parameters(), None) if isinstance(model, torch.nn.Module) else None
    return None if first is None else first.device
