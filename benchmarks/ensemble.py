"""The time that an ensemble of small nets takes to train, over that of one such net. Both are eager, on one thread."""

import argparse
import time

import numpy as np
import torch

from learnkit import Train
from learnkit.algorithms import SGD
from learnkit.datasets import DenseDesignMatrix
from learnkit.engine import Settings, use_settings
from learnkit.layers import RectifiedLinear, Softmax
from learnkit.models import MLP, Ensemble
from learnkit.rules import Adam, Momentum
from learnkit.termination import EpochCounter


def measure(size, rule, epochs):
    """The seconds of a whole run on 1,024 rows in batches of 32, with its setup."""
    rng = np.random.RandomState(0)
    dataset = DenseDesignMatrix(X=rng.randn(1024, 13), y=rng.randint(3, size=1024), y_labels=3)
    start = time.process_time()
    net = MLP([RectifiedLinear(32), Softmax(3)])
    algorithm = SGD(0.01, batch_size=32, learning_rule=rule, termination_criterion=EpochCounter(epochs))
    Train(dataset, Ensemble(net, size) if size > 1 else net, algorithm).main_loop()
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(prog="python benchmarks/ensemble.py", description=__doc__)
    parser.add_argument("--size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=100)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with use_settings(Settings(engine="eager")):
        measure(2, Adam(), 1)  # It imports as it goes.
        for make_rule in (Adam, lambda: Momentum(momentum=0.9)):
            rounds = [[measure(size, make_rule(), options.epochs) for size in (1, options.size)] for _ in range(3)]
            one, many = np.median(rounds, axis=0)
            name = type(make_rule()).__name__
            print(f"{name}: one {one:.2f} s, {options.size} members {many:.2f} s, ratio {many / one:.2f}")


if __name__ == "__main__":
    main()
