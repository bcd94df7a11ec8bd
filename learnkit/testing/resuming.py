"""Check that a run which is stopped and resumed equals the unbroken run."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from learnkit.models import Model
from learnkit.spaces.arrays import as_array
from learnkit.termination import EpochCounter
from learnkit.testing.failures import failing_as, require
from learnkit.train import Train

EPOCHS = 3


class _PausingTrain(Train):
    """Pauses as a time budget would have it do, but at a set batch after the first epoch."""

    pause_at = 0

    def _must_pause(self) -> bool:
        monitor = self.model.monitor
        return super()._must_pause() or (monitor.get_epochs_seen() > 0 and monitor.get_batches_seen() >= self.pause_at)


def check_resuming(make_parts: Callable[[], tuple[Any, Model, Any]], name: str) -> Model:
    """``make_parts`` gives a dataset, a new model and a new algorithm. Returns the trained model."""

    def make_run(kind: type[Train] = Train, **options: Any) -> Any:
        dataset, model, algorithm = make_parts()
        algorithm.termination_criterion = EpochCounter(EPOCHS)
        return kind(dataset, model, algorithm, **options)

    with failing_as(f"{name} cannot be trained"):
        unbroken = make_run()
        unbroken.main_loop()
    with tempfile.TemporaryDirectory() as folder, failing_as(f"A run of {name} cannot be stopped and resumed"):
        first = make_run(_PausingTrain, run_dir=folder)
        first.pause_at = unbroken.model.monitor.get_batches_seen() // 2
        first.main_loop()
        resumed = make_run(run_dir=folder, resume=True)
        resumed.main_loop()
    expected, found = _gather_results(unbroken.model), _gather_results(resumed.model)
    for key in expected | found:
        require(
            key in expected and key in found and np.array_equal(expected[key], found[key], equal_nan=True),
            f"A resumed run of {name} differs from the unbroken run, in {key}. Keep all that changes in "
            "parameters, buffers or plain attributes, and draw noise from torch or from a generator kept in one.",
        )
    model: Model = unbroken.model
    return model


def _gather_results(model: Model) -> dict[str, np.ndarray]:
    channels = model.monitor.channels.items()
    records = {f"the channel {key}": np.array(each.val_record) for key, each in channels if "seconds" not in key}
    return {key: as_array(tensor) for key, tensor in [*model.named_parameters(), *model.named_buffers()]} | records
