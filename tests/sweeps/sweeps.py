"""What the tests of sweeps share."""

import csv
import logging
import pickle
from pathlib import Path

import numpy as np

from learnkit.sweeps.pool import Pool

RATE = "algorithm.learning_rate"
EPOCHS = "algorithm.termination_criterion.max_epochs"

CONFIG = """\
!obj:learnkit.Train
dataset: &train !obj:learnkit.datasets.NpzDataset {file: data.npz, key: X, target_key: y, y_labels: 3}
model: !obj:learnkit.models.MLP
  layers: [!obj:learnkit.layers.RectifiedLinear {dim: 6}, !obj:learnkit.layers.Softmax {}]
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.1
  batch_size: 30
  monitoring_dataset:
    valid: !obj:learnkit.datasets.NpzDataset {file: data.npz, key: valid_X, target_key: y, y_labels: 3}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 2}
"""


def write_project(folder=".", extra="", module=None):
    """``m.yaml`` with its data, and a ``module`` as ``own.py``. Returns the data."""
    folder, rng, y = Path(folder), np.random.RandomState(0), np.arange(60) % 3
    folder.mkdir(exist_ok=True)
    data = {name: rng.randn(60, 4) + 2 * np.eye(3, 4)[y] for name in ("X", "valid_X")} | {"y": y}
    np.savez(folder / "data.npz", **data)
    (folder / "m.yaml").write_text(CONFIG + extra)
    if module:
        (folder / "own.py").write_text(module)
    return data


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_results(folder="runs/m-sweep"):
    return read_rows(Path(folder, "results.csv"))


def read_records(folder):
    """Every digit of a run's ``monitor.csv``, clocks aside."""
    rows = read_rows(Path(folder, "monitor.csv"))
    return [{name: value for name, value in row.items() if "seconds" not in name} for row in rows]


class InlinePool(Pool):
    def __init__(self, size):
        super().__init__(1)
        self._job = None

    @property
    def jobs(self):
        return [self._job] if self._job else []

    def fill(self):
        pass

    def submit(self, job):
        self._job = job

    def collect(self, answer=None):
        job, self._job = self._job, None
        logger = logging.getLogger("learnkit")
        handlers, logger.handlers = logger.handlers, []
        try:
            outcome = pickle.loads(pickle.dumps(job)).run(lambda question: answer(job, question))
        finally:
            logger.handlers = handlers
        yield job, pickle.loads(pickle.dumps(outcome))
