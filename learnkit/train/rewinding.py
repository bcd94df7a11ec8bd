"""Keep a recent state of a run at hand, to go back to if it stops being finite."""

import copy
import functools
import tempfile
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from learnkit.algorithms import TrainingAlgorithm
from learnkit.datasets import Dataset
from learnkit.engine.rng_state import capture_rng_state, restore_rng_state
from learnkit.monitoring import Monitor
from learnkit.storage.state import keep_copies, remember

_TRAINING_PER_MARK = 200
_MOST_BYTES_IN_MEMORY = 32 << 20


class Rewinder:
    """Marks the state of ``loop`` and its parts so seldom that it costs next to nothing. No result depends on it."""

    def __init__(self, loop: Any, experiment: Any, algorithm: TrainingAlgorithm, extensions: Sequence[Any]) -> None:
        self._loop = loop
        self._experiment = experiment
        self._monitor = algorithm.model.monitor
        acting = [each for each in extensions if getattr(each, "needs_every_process", True)]
        self._parts = SimpleNamespace(model=algorithm.model, algorithm=algorithm, extensions=acting)
        self._steps: list[Callable[[], None]] = []
        self._due = 0.0

    def mark_if_due(self, folder: Path | None) -> None:
        """Call this where a checkpoint could be written. A large state goes to a nameless file in ``folder``."""
        if (start := time.monotonic()) < self._due:
            return
        self.forget()
        dataset = self._experiment.dataset
        try:
            self._steps = [
                remember(self._parts, [self._experiment], (Dataset, Monitor), functools.partial(_keep, folder=folder)),
                functools.partial(self._monitor.load_state_dict, self._monitor.state_dict()),
                functools.partial(self._loop.load_state_dict, copy.deepcopy(self._loop.state_dict())),
                functools.partial(restore_rng_state, dataset, capture_rng_state(dataset)),
            ]
        except Exception:  # A user's object, or a full disk. Only the explanation of a failure is lost.
            self._steps = []
        self._due = start + _TRAINING_PER_MARK * (time.monotonic() - start)

    def rewind(self) -> bool:
        """Go back to the last mark, and say whether there is one."""
        for step in self._steps:
            step()
        return bool(self._steps)

    def forget(self) -> None:
        self._steps = []
        self._due = 0.0


def _keep(arrays: Sequence[Any], folder: Path | None) -> Callable[[], Sequence[Any]]:
    """A large NumPy array is taken for data, which does not change."""
    tensors = {index: each.detach() for index, each in enumerate(arrays) if isinstance(each, torch.Tensor)}
    is_large = sum(each.numel() * each.itemsize for each in tensors.values()) > _MOST_BYTES_IN_MEMORY
    is_copied = [not is_large if index in tensors else each.nbytes < 1 << 20 for index, each in enumerate(arrays)]
    kept = [keep_copies([each])()[0] if copies else each for each, copies in zip(arrays, is_copied, strict=True)]
    if not is_large:
        return lambda: kept
    file = tempfile.TemporaryFile(dir=folder)
    torch.save(tensors, file)

    def read() -> Sequence[Any]:
        file.seek(0)
        return list((dict(enumerate(kept)) | torch.load(file, "cpu", weights_only=True)).values())

    weakref.finalize(read, file.close)
    return read
