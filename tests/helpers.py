"""What tests of several packages share."""

import os
import signal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

import learnkit
from learnkit import Train
from learnkit.algorithms import SGD
from learnkit.datasets import DenseDesignMatrix, Digits
from learnkit.extensions import TrainExtension
from learnkit.layers import Softmax, Tanh
from learnkit.models import MLP
from learnkit.termination import EpochCounter
from learnkit.train import Interrupted

ROOT = Path(__file__).parent.parent
CONFIGS = ROOT / "configs"
CASE_DATA = ROOT / "tests" / "conformance" / "data"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def blobs(rows=40, width=5, classes=3, seed=0):
    """A small classification set that can be learnt."""
    rng = np.random.RandomState(seed)
    labels = np.arange(rows) % classes
    return DenseDesignMatrix(X=rng.randn(rows, width) + 2 * np.eye(classes, width)[labels], y=labels, y_labels=classes)


def bits(rows=40):
    """``blobs`` with features of 0 and 1, for binary visible units."""
    dataset = blobs(rows)
    dataset.X = (dataset.X > 0).astype(dataset.X.dtype)
    return dataset


def write_digits_as_fashion(root, side=8):
    """The bundled digits in Fashion-MNIST's files, so that nothing is downloaded."""
    (folder := root / "fashion_mnist").mkdir()
    pixels = np.arange(side) * 8 // side
    for prefix, digits in {"train": Digits("train"), "t10k": Digits("test")}.items():
        images = digits.X.reshape(-1, 8, 8)[:, pixels][:, :, pixels] * 255
        for kind, array in {"images-idx3": images, "labels-idx1": digits.y.ravel()}.items():
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / f"{prefix}-{kind}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())


def small_mlp(**kwargs):
    return MLP([Tanh(6), Softmax(3)], nvis=5, **kwargs)


def small_run(epochs=2, model=None, dataset=None, extensions=None, train=None, **sgd):
    """A ``Train`` on ``blobs``, with four batches to an epoch. ``train`` holds further arguments for it."""
    sgd = {"learning_rate": 0.1, "batch_size": 10, "termination_criterion": EpochCounter(epochs), **sgd}
    dataset = blobs() if dataset is None else dataset
    return Train(dataset, model or small_mlp(), SGD(**sgd), extensions=extensions, **(train or {}))


def records(model):
    """Every channel's values and counters, clocks aside."""
    monitor = model.monitor
    return {
        name: (each.val_record, [array.tolist() for array in each.array_record], each.epoch_record, each.batch_record)
        for name, each in (monitor.channels | monitor.arrays).items()
        if "seconds" not in name
    }


def assert_same_run(model, other):
    """The same parameters, buffers and records, bit for bit."""
    np.testing.assert_equal(*({k: v.numpy() for k, v in each.state_dict().items()} for each in (model, other)))
    np.testing.assert_equal(records(model), records(other))


def assert_close_records(found, expected, tolerance):
    """Two results of :func:`records` have the same channels and counters, and nearly the same values."""
    assert found.keys() == expected.keys()
    for name, (values, arrays, *counters) in expected.items():
        assert list(found[name][2:]) == counters, name
        for own, wanted in zip(found[name], (values, arrays), strict=False):
            np.testing.assert_allclose(own, wanted, rtol=0, atol=tolerance, err_msg=name)


def assert_close_runs(folder, other, tolerance=1e-9):
    model, wanted = (learnkit.load(Path(each, "model.pkl")) for each in (folder, other))
    np.testing.assert_allclose(model.get_param_vector(), wanted.get_param_vector(), rtol=0, atol=tolerance)
    assert_close_records(records(model), records(wanted), tolerance)


class Neighbours(torch.nn.Module):
    """Mixes the units along the edges of a graph."""

    def __init__(self, adjacency):
        super().__init__()
        self.register_buffer("adjacency", adjacency)

    def forward(self, X):
        return (self.adjacency @ X.T).T


class SignalAt(TrainExtension):
    """Sends this process SIGTERM at a hook, once the model has seen so many batches."""

    def __init__(self, batches, hook="after_batch"):
        self.add_condition(hook, lambda monitor: monitor.get_batches_seen() == batches)

    def do(self, which_callback, *args):
        os.kill(os.getpid(), signal.SIGTERM)


def run_in_pieces(make_run, cuts, folder="run"):
    """Stop at each of the ``cuts`` (a number of batches, or that and a hook), and resume in a new ``Train``."""
    for cut in cuts:
        run = make_run()
        run.run_dir, run.resume = Path(folder), True
        run.observers.append(SignalAt(*(cut if isinstance(cut, tuple) else [cut])))
        with pytest.raises(Interrupted):
            run.main_loop()
    run = make_run()
    run.run_dir, run.resume = Path(folder), True
    run.main_loop()
    return run
