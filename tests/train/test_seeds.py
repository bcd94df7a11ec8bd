"""``Train``'s seed and ``--seed`` are one thing."""

import json
from pathlib import Path

import numpy as np
import pytest

import learnkit
from learnkit import Train
from learnkit.algorithms import SGD
from learnkit.engine import Settings, use_settings
from learnkit.layers import Softmax, Tanh
from learnkit.models import MLP
from learnkit.termination import EpochCounter
from tests.helpers import assert_same_run, blobs

CONFIG = """\
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.Split {dataset: !obj:learnkit.datasets.Digits {which_set: valid}, valid: 0.5}
model: !obj:learnkit.models.MLP
  nvis: 64
  layers:
  - !obj:torch.nn.Linear {in_features: 64, out_features: 8}
  - !obj:torch.nn.Dropout {}
  - !obj:learnkit.layers.Softmax {n_classes: 10}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.1
  batch_size: 50
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 2}
"""


@pytest.fixture
def train(command):
    Path("net.yaml").write_text(CONFIG)

    def run(folder, *options):
        outcome = command("train", "net.yaml", "--run-dir", folder, *options)
        assert outcome.status == 0, outcome.err
        return learnkit.load(folder)

    return run


def test_the_configs_seed_is_the_options(train, monkeypatch):
    by_option = train("a", "--seed", 3)
    assert_same_run(train("b", "--set", "seed=3"), by_option)
    assert_same_run(train("c", "--set", "seed=4", "--seed", 3), by_option)
    monkeypatch.setenv("REPEAT", "3")
    assert_same_run(train("d", "--set", "seed=${REPEAT}"), by_option)
    assert not np.allclose(train("e", "--set", "seed=4").get_weights(), by_option.get_weights(), atol=0.01)


@pytest.mark.parametrize("option", [[], ["--seed", 5]])
def test_a_seeded_run_resumes_exactly(train, option):
    whole = train("whole", "--set", "seed=3", *option)
    train("cut", "--set", "seed=3", *option, "--set", "algorithm.termination_criterion.max_epochs=1")
    assert_same_run(train("cut", "--set", "seed=3", "--resume"), whole)


@pytest.mark.parametrize("option", [None, 5])
def test_a_run_from_when_they_were_two_things_resumes_as_it_began(train, option):
    Path("net.yaml").write_text(f"{CONFIG}seed: 3\n")
    with use_settings(Settings(seed=option, seeds_apart=True)):
        for folder, epochs in {"whole": 2, "cut": 1}.items():
            run = learnkit.load_train_file(
                "net.yaml", overrides=[f"algorithm.termination_criterion.max_epochs={epochs}"]
            )
            run.run_dir = folder
            run.main_loop()
    summary = json.loads(Path("cut/run.json").read_text())
    Path("cut/run.json").write_text(json.dumps({key: summary[key] for key in summary.keys() - {"seeds_apart"}}))
    assert_same_run(train("cut", "--resume"), learnkit.load("whole"))


def make(seed=None, epochs=1, own=None):
    algorithm = SGD(0.1, batch_size=10, termination_criterion=EpochCounter(epochs), seed=own)
    return Train(blobs(), MLP([Tanh(4), Softmax()], seed=own), algorithm, seed=seed)


def test_in_python_the_seed_reaches_what_was_made_before_it():
    with use_settings(Settings(seed=3)):
        (expected := make()).main_loop()
    (run := make(3)).main_loop()
    (unseeded := make()).main_loop()
    assert_same_run(run.model, expected.model)
    assert not np.allclose(run.model.get_weights(), unseeded.model.get_weights(), atol=0.01)


def test_a_seed_of_ones_own_stays():
    runs = [make(seed, own=7) for seed in (1, 2)]
    for run in runs:
        run.main_loop()
    assert_same_run(*(run.model for run in runs))


def test_in_python_too_an_earlier_run_resumes_as_it_began():
    with use_settings(Settings(seeds_apart=True)):
        (whole := make(3, epochs=2)).main_loop()
        (cut := make(3)).run_dir = "run"
        cut.main_loop()
    run = make(3, epochs=2)
    run.run_dir, run.resume = "run", True
    run.main_loop()
    assert len(run.edits) == 1
    assert_same_run(run.model, whole.model)
