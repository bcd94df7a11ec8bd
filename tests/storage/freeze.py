"""Write the files for ``test_released_files.py``: ``python -m tests.storage.freeze /srv/project``.

The configs in ``format1/project`` are run in the folder given, which is made and removed. Runs and sweeps record its
path, so it should say nothing of the machine. What they leave is added to ``format1/project``, and what the release
made of those files goes to ``format1/expected``. Once committed they are a promise: mend the code, never the files.
"""

import contextlib
import datetime
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import learnkit
from learnkit import compat, datasets
from learnkit.cli import main
from learnkit.launching.launch import Launch
from learnkit.layers import Softmax
from learnkit.models import MLP, Autoencoder
from learnkit.spaces import CompositeSpace, IndexSpace, VectorSpace
from learnkit.train import Interrupted
from tests.datasets.test_public_datasets import write_cifar, write_idx
from tests.helpers import SignalAt, small_run
from tests.storage import released
from tests.storage.released import EXPECTED, PROJECT, make_images

# The number of batches after which each run is stopped.
STOPS = {"extended": 38, "accumulating": 4}
SWEEP = ["--vary", "algorithm.learning_rate=0.001,0.03,0.01", "--folds", "2", "--checkpoint-every", "20", "-j", "1"]


class Halve:
    """A preprocessor with no ``transform``, of which a model keeps only the name."""

    def apply(self, dataset, can_fit=False):
        dataset.set_design_matrix(dataset.get_design_matrix() / 2)


def run(*arguments):
    assert main(list(map(str, arguments))) == 0


def write_data():
    rng = np.random.RandomState(0)
    labels = np.arange(24) % 3
    np.save("images.npy", ((rng.rand(24, 16) + np.eye(3, 16)[labels]) / 2).astype("float32"))
    np.save("labels.npy", labels)
    lines = ["id;weight;length;floor;colour;ordered;shipped;shop;price;outcome"]
    for row in range(40):
        weight, length = rng.uniform(500, 3000), rng.randint(2, 15)
        ordered = datetime.datetime(2022, 1, 1) + datetime.timedelta(minutes=int(rng.randint(1_200_000)))
        cells = [
            f"A-{row}",
            {3: "", 7: "tbd"}.get(row % 10, f"{weight:.1f}"),
            length,
            rng.randint(1, 4),
            rng.choice(["red", "green", "blue", ""], p=[0.45, 0.3, 0.15, 0.1]),
            f"{ordered:%d/%m/%Y %H:%M}",
            f"{ordered + datetime.timedelta(days=3):%d/%m/%Y}" if row % 9 else "",
            "main",
            f"{weight / 20 + 5 * length + 25 * rng.randn():.2f}",
            ["kept", "returned", "lost"][length % 3],
        ]
        lines.append(";".join(map(str, cells)).replace(".", ","))
    Path("orders.csv").write_text("\n".join(lines) + "\n")


def make_preprocessors():
    return {
        "CentralWindow": datasets.CentralWindow((3, 5), pad=1),
        "ExtractPatches": datasets.ExtractPatches((2, 3), 7, rng=5),
        "GlobalContrastNormalization": datasets.GlobalContrastNormalization(False, 3.0, 0.5, True, 0.8),
        "LeCunLCN": datasets.LeCunLCN((4, 4), 3, threshold=0.2),
        "MakeUnitNorm": datasets.MakeUnitNorm(),
        "Pipeline": datasets.Pipeline([datasets.Standardize(global_std=True), datasets.ZCA(n_drop_components=2)]),
        "RemapInterval": datasets.RemapInterval((0, 2), (-1, 3)),
        "RemoveMean": datasets.RemoveMean(),
        "ShuffleAndSplit": datasets.ShuffleAndSplit(1, 2, 9),
        "Standardize": datasets.Standardize(std_eps=0.1),
        "ZCA": datasets.ZCA(n_components=12, filter_bias=0.05),
    }


def make_datasets():
    X, y = np.load("images.npy"), np.load("labels.npy")[:, np.newaxis]
    np.savez("scratch/arrays.npz", X=X, y=y)
    Path("scratch/numbers.csv").write_text("y,a,b\n0,1,2\n2,3,4\n1,5,7\n")
    write_idx("scratch/idx")
    specs = CompositeSpace([VectorSpace(16), IndexSpace(3, 1)]), ("features", "targets")
    whitened = make_images(preprocessor=(zca := datasets.ZCA()), fit_preprocessor=True)
    return {
        "AugmentedDataset": datasets.AugmentedDataset(make_images(), pad=1, crop=(3, 3), flip=True, seed=2),
        "Binarizer": datasets.Binarizer(make_images(), seed=3),
        "CIFAR10": datasets.CIFAR10("test", gcn=55, path=write_cifar("scratch/cifar")),
        "CSVDataset": datasets.CSVDataset("scratch/numbers.csv"),
        "DenseDesignMatrix": make_images(preprocessor=datasets.Standardize(), fit_preprocessor=True, rng=4),
        "Digits": datasets.Digits("valid", ("c", 0, 1, "b"), datasets.ShuffleAndSplit(1, 0, 6)),
        "FashionMNIST": datasets.FashionMNIST("train", path="scratch/idx"),
        "HeldOut": datasets.HeldOut(datasets.Split(make_images())),
        "MNIST": datasets.MNIST("train", center=True, path="scratch/idx"),
        "NpyDataset": datasets.NpyDataset("images.npy"),
        "NpzDataset": datasets.NpzDataset("scratch/arrays.npz", "X", "y", y_labels=3),
        "RankedCSVDataset": compat.RankedCSVDataset("scratch/numbers.csv"),
        "TransformerDataset": datasets.TransformerDataset(make_images(), Autoencoder(16, 3, "tanh", None)),
        "VectorSpacesDataset": datasets.VectorSpacesDataset((X, y), specs),
        "ZCA_Dataset": compat.ZCA_Dataset(whitened, zca, 2, 9),
    }


def write_objects():
    for name, dataset in make_datasets().items():
        learnkit.save(f"datasets/{name}.pkl", dataset)
    for name, preprocessor in make_preprocessors().items():
        make_images(preprocessor=preprocessor, fit_preprocessor=True)
        learnkit.save(f"preprocessors/{name}.pkl", preprocessor)


def write_models():
    for name in (*released.TABLES, *released.MODULES, "text"):
        run("train", f"{name}.yaml", "--run-dir", f"scratch/{name}")
        shutil.copyfile(f"scratch/{name}/model.pkl", f"models/{name}.pkl")
    made = make_preprocessors()
    steps = [made[name] for name in ("RemapInterval", "LeCunLCN", "GlobalContrastNormalization", "RemoveMean")]
    recipes = {
        "standardize": made["Standardize"],
        "zca": made["ZCA"],
        "pipeline": datasets.Pipeline([*steps, made["Pipeline"], made["MakeUnitNorm"]]),
        "unrecorded": Halve(),
    }
    sets = {name: make_images(preprocessor=each, fit_preprocessor=True) for name, each in recipes.items()}
    sets["window"] = datasets.AugmentedDataset(make_images(), pad=1, crop=(3, 3))
    for name, dataset in sets.items():
        train = small_run(model=MLP([Softmax(3)]), dataset=dataset)
        train.main_loop()
        learnkit.save(f"models/recipe_{name}.pkl", train.model)


def write_runs():
    for name, batches in STOPS.items():
        run("train", f"{name}.yaml", "--run-dir", f"scratch/{name}")
        np.savez(EXPECTED / f"{name}_end.npz", **released.observe_run(Path("scratch", name)))
        with pytest.raises(Interrupted):
            Launch(f"{name}.yaml", observers=[SignalAt(batches)]).run()
        np.savez(EXPECTED / f"{name}_stopped.npz", **released.observe_run(Path("runs", name)))


def write_sweep():
    """Stop it in the second fold of its second trial, so that it has a trial of each kind."""
    command = [sys.executable, "-m", "learnkit", "sweep", "swept.yaml", *SWEEP]
    subprocess.run([*command, "--run-dir", "scratch/sweep"], check=True)
    shutil.copyfile("scratch/sweep/results.csv", EXPECTED / "sweep.csv")
    with subprocess.Popen(command) as sweep:
        while sweep.poll() is None and not (released.SWEEP / "trial-002/fold-2/checkpoint.safetensors").exists():
            time.sleep(0.001)
        sweep.send_signal(signal.SIGTERM)
    summary = json.loads((released.SWEEP / "trial-002/fold-2/run.json").read_text())
    assert summary["status"] == "interrupted", "The signal came too late. Try again."


def write_expectations():
    for name in released.TABLES:
        run("predict", f"models/{name}.pkl", "new_orders.csv", "-o", EXPECTED / f"{name}.csv")
    for name, rows in released.RUNS.items():
        run("predict", f"runs/{name}", rows, "-o", EXPECTED / f"{name}.csv")
    for folder, observe in released.OBSERVERS.items():
        files = sorted(Path(folder).iterdir())
        found = {f"{file.stem}/{key}": value for file in files for key, value in observe(file).items()}
        np.savez_compressed(EXPECTED / f"{folder}.npz", **found)


def freeze(folder):
    if EXPECTED.exists():
        sys.exit(f"{EXPECTED.parent} has its files already, and later versions must go on reading them.")
    shutil.copytree(PROJECT, folder)
    try:
        EXPECTED.mkdir()
        with contextlib.chdir(folder):
            for name in ("scratch", *released.OBSERVERS):
                Path(name).mkdir()
            torch.manual_seed(0)
            for write in (write_data, write_objects, write_models, write_runs, write_sweep, write_expectations):
                write()
        ignore = shutil.ignore_patterns("scratch", "__pycache__", ".*")
        shutil.copytree(folder, PROJECT, ignore=ignore, dirs_exist_ok=True)
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    freeze(Path(sys.argv[1]).absolute())
