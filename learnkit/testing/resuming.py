"""Check that a run which is stopped and resumed equals the unbroken run."""

import contextlib
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from learnkit.algorithms import TrainingAlgorithm
from learnkit.extensions import TrainExtension
from learnkit.models import Model
from learnkit.spaces.arrays import as_array
from learnkit.termination import EpochCounter
from learnkit.testing.failures import failing_as, require
from learnkit.train import Train

EPOCHS = 3


class _Crash(Exception):
    pass


class _CrashAt(TrainExtension):
    """Ends the run with no chance to save, once it has trained on so many batches."""

    def __init__(self, batches: int) -> None:
        self.add_condition("before_batch", lambda monitor: monitor.get_batches_seen() == batches)

    def do(self, which_callback: str, *args: Any) -> None:
        raise _Crash


def check_resuming(make_parts: Callable[[], tuple[Any, Model, Any]], name: str) -> Model:
    """Check that a resumed run equals the unbroken one, and return the trained model.

    ``make_parts`` gives a dataset, a new model and a new algorithm.
    """

    def make_run(epochs: int = EPOCHS, **options: Any) -> Train:
        dataset, model, algorithm = make_parts()
        algorithm.termination_criterion = EpochCounter(epochs)
        return Train(dataset, model, algorithm, **options)

    with failing_as(f"{name} cannot be trained"):
        unbroken = make_run()
        unbroken.main_loop()
    with tempfile.TemporaryDirectory() as folder, failing_as(f"A run of {name} cannot be stopped and resumed"):
        # An algorithm with a `train` of its own can stop between epochs only.
        has_steps = getattr(type(unbroken.algorithm), "train", None) is TrainingAlgorithm.train
        halfway = max(1, unbroken.model.monitor.get_batches_seen() // 2)
        first = make_run(EPOCHS if has_steps else 1, run_dir=folder, checkpoint_every=halfway)
        first.observers.append(_CrashAt(halfway))
        with contextlib.suppress(_Crash):
            first.main_loop()
        require(first.model.monitor.get_epochs_seen() < EPOCHS, f"A run of {name} did not stop when it was told to.")
        resumed = make_run(run_dir=folder, resume=True)
        resumed.main_loop()
    expected = _gather_results(unbroken.model)
    found = _gather_results(resumed.model)
    for key in expected | found:
        require(
            key in expected and key in found and np.array_equal(expected[key], found[key], equal_nan=True),
            f"A resumed run of {name} differs from the unbroken run, in {key}. Keep all that changes in "
            "parameters, buffers or plain attributes, and draw noise from torch or from a generator kept in one.",
        )
    return unbroken.model


def _gather_results(model: Model) -> dict[str, np.ndarray]:
    channels = model.monitor.channels.items()
    records = {f"the channel {key}": np.array(each.val_record) for key, each in channels if "seconds" not in key}
    tensors = [*model.named_parameters(), *model.named_buffers()]
    return {key: as_array(tensor.to_dense()) for key, tensor in tensors} | records
