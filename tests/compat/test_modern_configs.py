"""Nothing of Pylearn2's is loaded or set for a project that has no use for it."""

import subprocess
import sys
from pathlib import Path

import pytest

import learnkit

MODULE = """
import os, sys
from learnkit.extensions import TrainExtension
from learnkit.layers import Tanh

def require_modern():
    assert [name for name in sys.modules if name.startswith(("learnkit.compat", "pylearn2"))] == []
    assert [name for name in os.environ if name.startswith("PYLEARN2_")] == []

class Mine(Tanh):
    def an_extra(self): ...

class Watch(TrainExtension):
    def after_training(self):
        require_modern()  # A sweep trains in other processes.
"""
PHASE = """
- !obj:learnkit.Train  # It is not from pylearn2.train, and has no ${PYLEARN2_TRAIN_DIR}.
  dataset: !obj:learnkit.datasets.DenseDesignMatrix {X: !pkl: X.pkl, y: !pkl: y.npy}
  model: !obj:learnkit.models.MLP {layers: [!obj:mine.Mine {dim: 3}, !obj:learnkit.layers.Softmax {n_classes: 2}]}
  algorithm: !obj:learnkit.algorithms.SGD
    learning_rate: ${rate}
    batch_size: 4
    termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 1}
  extensions: [!obj:learnkit.extensions.TrainingDataMonitoring {}, !obj:mine.Watch {}]
"""
SCRIPT = """
import pathlib, pickle, sys
import numpy as np
import learnkit, mine
from learnkit.cli import main

pathlib.Path("X.pkl").write_bytes(pickle.dumps(np.eye(8)))
np.save("X.npy", np.eye(8))
np.save("y.npy", np.arange(8) % 2)
for command in sys.argv[1:]:
    assert main(command.split()) == 0, command
    mine.require_modern()
learnkit.load(next(pathlib.Path("runs").rglob("model.pkl")))
mine.require_modern()
"""
ONE_RUN = [
    "check c.yaml --var rate=0.1",
    "train c.yaml --var rate=0.1 --time-budget 0",
    "train c.yaml --var rate=0.1 --resume",
    "predict runs/c X.npy -o out.csv --import mine",
    "inspect runs/c",
]
SWEEP = ["sweep c.yaml --var rate=0.1 --vary 1.algorithm.batch_size=2,4 -j 1 --minimize running_objective"]


@pytest.mark.parametrize("commands", [ONE_RUN, pytest.param(SWEEP, marks=pytest.mark.slow)], ids=["run", "sweep"])
def test_no_command_loads_compat_or_sets_its_variables(commands):
    Path("mine.py").write_text(MODULE)
    Path("c.yaml").write_text(PHASE * 2)
    done = subprocess.run([sys.executable, "-c", SCRIPT, *commands], capture_output=True, text=True)
    assert done.returncode == 0 and "AssertionError" not in done.stdout + done.stderr, done.stdout + done.stderr


def test_only_an_error_of_old_code_loads_compat(command, monkeypatch):
    Path("typo.py").write_text("# Once it had: import theano\nimport math\nmath.sqroot\n")
    Path("old.py").write_text("import math\nimport cPickle\n")
    for name in ("typo", "old"):
        Path(f"{name}.yaml").write_text(f"!obj:{name}.Thing {{}}")
    assert "old.py:2: No module named 'cPickle'. The porting guide" in command("check", "old.yaml").err
    monkeypatch.setitem(sys.modules, "learnkit.compat.diagnosis", None)  # So that importing it fails.
    with pytest.raises(AttributeError, match="sqroot"):
        learnkit.load_train_file("typo.yaml")
