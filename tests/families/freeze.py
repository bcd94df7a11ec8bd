"""Write a family's files for ``test_format_1.py``: ``python -m tests.families.freeze <family>``.

``format1/<family>/config.yaml`` is a tiny run of a few epochs, on data that needs no path, such as
``Digits``. It is stopped halfway, and its checkpoint and model are kept, with the model's predictions
then and at the end. Once those files are committed they are a promise: mend the code, never the files.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from torch.utils._pytree import tree_leaves

import learnkit
from learnkit.datasets.base import take_sample
from learnkit.testing.outputs import run_once
from learnkit.train import Interrupted
from tests.helpers import SignalAt

FORMAT_1 = Path(__file__).parent / "format1"
CHECKPOINT, MODEL, PREDICTIONS = "checkpoint.safetensors", "model.pkl", "predictions.npz"


def open_run(family, run_dir=None):
    run = learnkit.load_train_file(FORMAT_1 / family / "config.yaml")
    run.run_dir, run.resume = run_dir, run_dir is not None
    return run


def predict(model, dataset):
    """All of the output for the first five examples, under fixed noise, as one vector."""
    inputs = take_sample(dataset, (model.get_input_space(), model.get_input_source()), 5)
    return np.concatenate([part.numpy().ravel() for part in tree_leaves(run_once(model, inputs)[0])])


def freeze(family):
    folder = FORMAT_1 / family
    if (folder / MODEL).exists():
        sys.exit(f"{folder} has its files already, and later versions must go on reading them.")
    whole = open_run(family)
    whole.main_loop()
    with tempfile.TemporaryDirectory() as scratch:
        half = open_run(family, Path(scratch))
        half.observers.append(SignalAt(whole.model.monitor.get_batches_seen() // 2))
        with pytest.raises(Interrupted):
            half.main_loop()
        for name in (CHECKPOINT, MODEL):
            shutil.copyfile(Path(scratch, name), folder / name)
    np.savez(folder / PREDICTIONS, stopped=predict(half.model, half.dataset), end=predict(whole.model, whole.dataset))


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        freeze(argument)
