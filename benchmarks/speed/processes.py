"""What several processes gain by reading only their rows, and by sending gradients during the backward pass.

    torchrun --standalone --nproc-per-node 2 benchmarks/speed/processes.py

Run by Python alone, it starts two as --nproc does. Sending early pays where there are cores to spare, or where the link
is slower than the processor, as between machines.
"""

import contextlib
import statistics
import time
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F

from learnkit import Train
from learnkit.algorithms import SGD
from learnkit.algorithms.divided import DividedGradients
from learnkit.datasets import DenseDesignMatrix, TorchDataset
from learnkit.engine import current_processes
from learnkit.launching.ranks import with_ranks
from learnkit.launching.workers import Workers
from learnkit.layers import RectifiedLinear, Softmax
from learnkit.models import MLP
from learnkit.termination import EpochCounter

ROUNDS = 5


class Photographs(torch.utils.data.Dataset):
    """Each item is made small from a large picture, at about the cost of decoding one."""

    def __len__(self):
        return 512

    def __getitem__(self, index):
        return F.adaptive_avg_pool2d(torch.rand(3, 256, 256), 16).flatten(), index % 10


def compare(title, dataset, widths, batch_size, switch_off):
    model = MLP([*map(RectifiedLinear, widths), Softmax(10)])
    run = Train(dataset, model, SGD(0.01, batch_size=batch_size, termination_criterion=EpochCounter(1)))
    run.main_loop()

    def time_epoch(block):
        run.algorithm.termination_criterion.max_epochs += 1
        with block:
            start = time.perf_counter()
            run.main_loop()
            return time.perf_counter() - start

    ratios = [time_epoch(switch_off) / time_epoch(contextlib.nullcontext()) for _ in range(ROUNDS)]
    if current_processes().is_leader:
        print(f"{title}: {statistics.median(ratios):.2f} times as fast.", flush=True)


def main():
    reading_all = mock.patch.object(TorchDataset, "is_rowwise", lambda self: False)
    compare("Reading only its own rows", TorchDataset(Photographs(), y_labels=10), [64], 64, reading_all)
    rng = np.random.default_rng(0)
    rows = DenseDesignMatrix(X=rng.random((1024, 2600), np.float32), y=rng.integers(10, size=1024), y_labels=10)
    sending_late = mock.patch.object(DividedGradients, "_can_overlap", lambda *_: False)
    compare("Sending 108 MB of gradients during the backward pass", rows, [2600] * 4, 512, sending_late)


if __name__ == "__main__":
    import processes  # The other process finds the work by the name of its module.

    with contextlib.nullcontext() if current_processes().size > 1 else with_ranks(processes.main, Workers(2)):
        main()
