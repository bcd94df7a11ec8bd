"""Random transforms give the same run with any number of workers."""

import os
import random
import signal

import numpy as np
import pytest
import torch
from torch import nn

from learnkit import Train
from learnkit.algorithms import SGD
from learnkit.datasets import CombinedDataset, TorchDataset
from learnkit.termination import EpochCounter
from tests.helpers import assert_same_run, run_in_pieces


class Noisy(torch.utils.data.Dataset):
    """An item is its number, a draw from each kind of generator, and the process that made it."""

    def __init__(self, size=12):
        self.size = size
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return self.size

    def __getitem__(self, row):
        draws = [torch.rand(()).item(), np.random.rand(), random.random(), self.rng.random()]
        return torch.tensor([row, *draws]), os.getpid()


def read_epoch(dataset, **options):
    items, processes = map(torch.cat, zip(*dataset.for_training().iterator(**options), strict=True))
    return items, set(processes.flatten().tolist())


def test_each_example_has_draws_of_its_own_in_each_epoch():
    dataset = TorchDataset(Noisy())
    torch.manual_seed(0)
    first, second = (read_epoch(dataset, batch_size=4)[0] for _ in range(2))
    assert len(torch.cat([first, second])[:, 1:].unique()) == 2 * 12 * 4
    torch.manual_seed(0)
    shuffled, processes = read_epoch(TorchDataset(Noisy(), num_workers=2), mode="shuffled_sequential", batch_size=5)
    assert torch.equal(shuffled[shuffled[:, 0].argsort()], first)
    assert os.getpid() not in processes


def test_an_example_that_comes_twice_in_an_epoch_differs():
    drawn = read_epoch(TorchDataset(Noisy(2)), mode="random_uniform", batch_size=6, num_batches=1)[0]
    assert len(drawn[:, 1].unique()) == 6
    both = CombinedDataset({"few": TorchDataset(Noisy(2)), "many": TorchDataset(Noisy(12))}).for_training()
    assert len(next(both.iterator(batch_size=12))[0][:, 1].unique()) == 12


def loss(model, batch):
    return model(batch[0]).square().mean()


def test_a_run_is_the_same_at_any_number_of_workers_and_resumes_with_another():
    def make_run(workers):
        torch.manual_seed(0)
        loader = torch.utils.data.DataLoader(Noisy(), 5, shuffle=True, num_workers=workers)
        algorithm = SGD(0.01, loss, monitoring_dataset={"train": loader}, termination_criterion=EpochCounter(2))
        return Train(loader, nn.Sequential(nn.Dropout(), nn.Linear(5, 1)), algorithm)

    (alone := make_run(0)).main_loop()
    workers = iter([2, 0, 1])
    resumed = run_in_pieces(lambda: make_run(next(workers)), [1, 4])
    assert_same_run(resumed.model, alone.model)
    assert resumed.edits == []


def test_workers_that_are_killed_are_replaced():
    torch.manual_seed(0)
    wanted = read_epoch(TorchDataset(Noisy()), batch_size=4)[0]
    torch.manual_seed(0)
    batches = TorchDataset(Noisy(), num_workers=1).for_training().iterator(batch_size=4)
    items, processes = next(batches)
    os.kill(int(processes[0]), signal.SIGTERM)
    assert torch.equal(torch.cat([items, *(batch[0] for batch in batches)]), wanted)


class Broken(Noisy):
    def __getitem__(self, row):
        return super().__getitem__(row) if row < 7 else 1 / 0


def test_an_error_in_a_worker_comes_with_its_line():
    with pytest.raises(ZeroDivisionError) as caught:
        read_epoch(TorchDataset(Broken(), num_workers=2), batch_size=4)
    assert "else 1 / 0" in str(caught.value.__cause__)
