"""Time saving a 100 MB state against a plain synced write, and resuming late in an epoch against early."""

import logging
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from learnkit import Train
from learnkit.algorithms import SGD
from learnkit.datasets import DenseDesignMatrix
from learnkit.extensions import TrainExtension
from learnkit.layers import RectifiedLinear, Softmax
from learnkit.models import MLP
from learnkit.rules import Momentum
from learnkit.termination import BatchCounter

ROUNDS = 9


def make_run(folder, rows, width, batches, **options):
    rng = np.random.RandomState(0)
    dataset = DenseDesignMatrix(X=rng.rand(rows, 8).astype(np.float32), y=rng.randint(2, size=rows))
    model = MLP([RectifiedLinear(width), RectifiedLinear(width), Softmax()])
    stop = BatchCounter(batches)
    algorithm = SGD(1e-3, batch_size=20, learning_rule=Momentum(momentum=0.9), termination_criterion=stop)
    return Train(dataset, model, algorithm, run_dir=folder, **options)


class Stopwatch(TrainExtension):
    """Times the gap between two batches, in which the checkpoint is written; then a plain write of that file."""

    def __init__(self, folder):
        self.folder, self.started, self.pairs = folder, None, []

    def after_batch(self, batch):
        self.started = time.perf_counter()

    def before_batch(self, batch):
        if self.started is not None:
            saving = time.perf_counter() - self.started
            content = (self.folder / "checkpoint.safetensors").read_bytes()
            start = time.perf_counter()
            with open(self.folder / "plain", "wb") as file:
                file.write(content)
                os.fsync(file.fileno())
            self.pairs.append((saving, time.perf_counter() - start))


def time_saving(folder):
    run = make_run(folder, 1000, 3540, ROUNDS + 2, checkpoint_every=1)
    run.observers.append(watch := Stopwatch(folder))
    run.main_loop()
    saving, plain = np.transpose(watch.pairs[1:])
    size = (folder / "plain").stat().st_size / 1e6
    print(f"Saving {size:.0f} MB: {np.median(saving):.3f} s; a plain synced write: {np.median(plain):.3f} s")
    print(f"  ratio {np.median(saving / plain):.2f}")


class FirstBatch(TrainExtension):
    def before_batch(self, batch):
        raise TimeoutError


def time_resuming(folder):
    rows, positions = 400_000, {"early": 10, "late": 19_900}
    for name, position in positions.items():
        make_run(folder / name, rows, 8, position).main_loop()
    seconds = {name: [] for name in positions}
    for _ in range(ROUNDS):
        for name in positions:
            run = make_run(folder / name, rows, 8, rows, resume=True)
            run.observers.append(FirstBatch())
            start = time.perf_counter()
            try:
                run.main_loop()
            except TimeoutError:
                seconds[name].append(time.perf_counter() - start)
    early, late = map(statistics.median, seconds.values())
    print(f"Resuming at batch 10 of 20,000: {early:.3f} s; at batch 19,900: {late:.3f} s")
    print(f"  ratio {np.median(np.divide(seconds['late'], seconds['early'])):.2f}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        time_saving(Path(scratch, "large"))
        time_resuming(Path(scratch))
