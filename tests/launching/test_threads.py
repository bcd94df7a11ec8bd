"""A small net trains on one thread, unless the user has chosen, and a run resumes with the number that it had."""

import json
from pathlib import Path

import pytest
import torch

from tests.helpers import CONFIGS

EPOCHS = "algorithm.termination_criterion.max_epochs"


@pytest.fixture
def train(command, monkeypatch):
    """Runs the command on a machine of two threads, and returns the number that the run recorded."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    before = torch.get_num_threads()
    torch.set_num_threads(2)

    def run(*options, epochs=0):
        outcome = command("train", CONFIGS / "digits_mlp.yaml", "--run-dir=run", f"--set={EPOCHS}={epochs}", *options)
        assert (outcome.status, torch.get_num_threads()) == (0, 2)
        return json.loads(Path("run/run.json").read_text())["threads"]

    yield run
    torch.set_num_threads(before)


@pytest.mark.parametrize(("width", "threads"), [(128, 1), (2000, 2)])
def test_the_number_follows_the_size_of_the_step(train, width, threads):
    assert train(f"--set=model.layers.0.dim={width}") == threads


def test_the_users_choice_stands_and_is_kept_on_resuming(train, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert train() == 2
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert train("--resume", epochs=1) == 2
