"""A small file or config cannot ask for much memory."""

import bz2
import gzip
import hashlib
import lzma
import pickle
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import learnkit
from learnkit import InputError, storage
from learnkit.datasets import NpzDataset, TableDataset
from learnkit.storage import unpacking
from learnkit.storage.ownership import TRAILER
from tests.helpers import small_mlp

PACKERS = {"gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress, "zlib": zlib.compress}


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr(unpacking, "_ALWAYS_ALLOWED", 200_000)


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_a_compressed_model_has_a_limit(low_limit, pack):
    learnkit.save("m.pkl", model := small_mlp())
    Path("small").write_bytes(pack(Path("m.pkl").read_bytes()))
    np.testing.assert_array_equal(learnkit.load("small").get_param_vector(), model.get_param_vector())
    learnkit.save("zeros.pkl", np.zeros(200_000))
    Path("large").write_bytes(pack(Path("zeros.pkl").read_bytes()))
    with pytest.raises(InputError, match="unpacks to over"):
        learnkit.load("large")
    assert len(learnkit.load("zeros.pkl")) == 200_000


def test_compressed_tables_and_arrays_have_the_same(low_limit):
    Path("t.csv.gz").write_bytes(gzip.compress(b"a,y\n" + b"0,0\n" * 300_000))
    pd.DataFrame({"a": np.zeros(300_000), "y": 0}).to_parquet("t.parquet")
    with zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", bytes(1_000_000))
    for name in ("t.csv.gz", "t.parquet", "t.xlsx"):
        with pytest.raises(InputError, match="unpacks to over"):
            TableDataset(name, "y")
    np.savez_compressed("a.npz", X=np.zeros((100_000, 2)))
    with pytest.raises(InputError, match="unpacks to over"):
        NpzDataset("a.npz", "X")


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


ROW = list(range(100_000))
GREEDY = {
    "a range": Call(list, (range(10**10),)),
    "copies": [Call(list, (ROW,)) for _ in range(1000)],
    "an array": Call(*np.zeros(1, object).__reduce__()[:2], (1, (10**10,), np.dtype(object), False, [])),
    "a wide module": Call(storage.restore_module, (torch.nn.Linear, (17_000, 17_000), {})),
    "a deep module": Call(storage.restore_module, (torch.nn.LSTM, (1, 1, 10**9), {})),
}


@pytest.mark.parametrize("name", GREEDY)
def test_a_model_file_cannot_ask_for_much_more_than_it_holds(name, monkeypatch):
    monkeypatch.setattr(unpacking, "_ALWAYS_ALLOWED", 20_000_000)
    content = pickle.dumps(GREEDY[name], 2).replace(b"learnkit.storage.builders", b"learnkit.storage")
    Path("m.pkl").write_bytes(content + TRAILER + hashlib.sha256(content).digest())
    with pytest.raises(InputError, match="asks for over"):
        learnkit.load("m.pkl")


@pytest.mark.parametrize(
    "model",
    [
        "MLP {layers: [!obj:learnkit.layers.Tanh {dim: 100000000000}, !obj:learnkit.layers.Softmax {}]}",
        "MLP {layers: [!obj:learnkit.layers.Softmax {n_classes: 100000000000}]}",
        "MLP {layers: [!obj:learnkit.layers.Maxout {num_units: 1000000, num_pieces: 1000000}]}",
        "MLP {layers: [!obj:torch.nn.Linear {in_features: 64, out_features: 100000000000}]}",
        "Autoencoder {nhid: 100000000000}",
        "RBM {nhid: 100000000000}",
    ],
)
def test_a_config_cannot_ask_for_more_than_the_machine_has(command, model):
    Path("big.yaml").write_text(
        "!obj:learnkit.Train\ndataset: !obj:learnkit.datasets.Digits {}\n"
        f"model: !obj:learnkit.models.{model}\n"
        "algorithm: !obj:learnkit.algorithms.SGD {learning_rate: 0.1, batch_size: 10}\n"
    )
    outcome = command("train", "big.yaml")
    assert outcome.status == 2 and outcome.err.startswith("big.yaml:3:") and "of memory" in outcome.err
