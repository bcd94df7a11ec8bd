"""Time epochs of a 64-128-128-10 rectifier net (batch 32, momentum) against a hand-written PyTorch loop.

The contestants take turns, an epoch at a time, on one thread and from the same weights.
"""

import argparse
import statistics
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from learnkit import Train
from learnkit.algorithms import SGD
from learnkit.datasets import DenseDesignMatrix, Digits
from learnkit.layers import RectifiedLinear, Softmax
from learnkit.models import MLP
from learnkit.rules import Momentum
from learnkit.termination import EpochCounter

BATCH, RATE, MOMENTUM = 32, 0.01, 0.9


def make_model():
    return MLP([RectifiedLinear(128), RectifiedLinear(128), Softmax(10)], nvis=64)


class HandWritten:
    def __init__(self, X, labels):
        self.X, self.labels = X, labels
        self.net = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))
        for parameter, values in zip(self.net.parameters(), make_model().get_param_values(), strict=True):
            parameter.data.copy_(torch.from_numpy(values.T))
        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=RATE, momentum=MOMENTUM, fused=True)

    def epoch(self):
        for rows in torch.randperm(len(self.X)).split(BATCH):
            self.optimizer.zero_grad()
            F.cross_entropy(self.net(self.X[rows]), self.labels[rows]).backward()
            self.optimizer.step()

    def logits(self, X):
        return self.net(X)


class Learnkit:
    def __init__(self, X, labels, engine):
        rule, stop = Momentum(momentum=MOMENTUM), EpochCounter(0)
        algorithm = SGD(RATE, batch_size=BATCH, learning_rule=rule, termination_criterion=stop, engine=engine)
        self.run = Train(DenseDesignMatrix(X=X, y=labels, y_labels=10), make_model(), algorithm)

    def epoch(self):
        self.run.algorithm.termination_criterion.max_epochs += 1
        self.run.main_loop()

    def logits(self, X):
        return self.run.model.get_logits(X)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    epochs = parser.parse_args().epochs
    torch.set_num_threads(1)
    digits, rows = Digits("train"), np.arange(400 * BATCH) % 1200
    X, labels = torch.from_numpy(digits.X[rows]), torch.from_numpy(digits.y[rows, 0])
    contestants = {"hand-written": HandWritten(X, labels)}
    contestants |= {engine: Learnkit(X, labels, engine) for engine in ("eager", "compiled")}
    seconds = {name: [] for name in contestants}
    for _ in range(1 + epochs):
        for name, contestant in contestants.items():
            start = time.process_time()
            contestant.epoch()
            seconds[name].append(time.process_time() - start)
    if not contestants["compiled"].run.algorithm.ran_compiled():
        raise SystemExit("The step did not compile, so there is nothing to compare.")
    print(f"{'':14}{'us a step':>10}{'time ratio':>12}{'final loss':>12}")
    for name, contestant in contestants.items():
        own, baseline = seconds[name][1:], seconds["hand-written"][1:]  # The first epoch compiles.
        ratio = statistics.median(np.divide(own, baseline))
        loss = F.cross_entropy(contestant.logits(X), labels).item()
        print(f"{name:14}{statistics.median(own) / 400 * 1e6:10.0f}{ratio:12.2f}{loss:12.5f}")


if __name__ == "__main__":
    main()
