"""What the example configs train, for scripts that use nothing of learnkit's."""

import gzip
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

DIGITS = Path(__file__).parents[3] / "learnkit" / "datasets" / "data" / "digits.csv.gz"
FASHION = Path("/usr/share/datasets/fashion-mnist")


class Problem(NamedTuple):
    """With no ``widths`` the net is the convnet, and it is trained by Adam in place of momentum."""

    load: Callable
    widths: tuple[int, ...]
    batch_size: int
    rate: Callable[[int], float]


def load_digits():
    """The training set, and the sets to report on by name."""
    table = np.random.RandomState(0).permutation(np.loadtxt(DIGITS, delimiter=",", dtype=np.int64))
    train, valid = ((rows[:, :-1].astype(np.float32) / 16, rows[:, -1]) for rows in (table[:1200], table[1200:1500]))
    return train, {"train": train, "valid": valid}


def load_fashion():
    def read(part):
        images = np.frombuffer(gzip.open(FASHION / f"{part}-images-idx3-ubyte.gz").read(), np.uint8, offset=16)
        labels = np.frombuffer(gzip.open(FASHION / f"{part}-labels-idx1-ubyte.gz").read(), np.uint8, offset=8)
        return np.divide(images.reshape(-1, 784), 255, dtype=np.float32), labels.astype(np.int64)

    return read("train"), {"test": read("t10k")}


PROBLEMS = {
    "digits_mlp": Problem(load_digits, (64, 128, 10), 32, lambda epoch: 0.1),
    "fashion_mlp": Problem(
        load_fashion, (784, 256, 128, 10), 100, lambda epoch: 0.025 * (1 + math.cos(epoch * math.pi / 10))
    ),
    "fashion_convnet": Problem(load_fashion, (), 100, lambda epoch: float(np.interp(epoch, [1, 5], [1e-3, 1e-4]))),
}


def read_arguments():
    return PROBLEMS[sys.argv[1]], int(sys.argv[2])


def report(epoch, results):
    """``results`` has the loss and the error by the name of the set."""
    parts = (f"{name}: objective {loss:.4f}, misclass {error:.4f}" for name, (loss, error) in results.items())
    print(f"epoch {epoch}", *parts, sep="  ")
