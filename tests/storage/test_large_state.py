"""State that is large, changed in place, or unfit for a checkpoint."""

from pathlib import Path

import numpy as np
import pytest
import torch

import learnkit
from learnkit import RunError
from learnkit.extensions import TrainExtension
from learnkit.rules import StepRule
from learnkit.storage import outline, read_checkpoint
from learnkit.storage.checkpoint import write_checkpoint
from tests.helpers import assert_same_run, blobs, run_in_pieces, small_run


def test_plain_values_may_be_larger_than_a_header():
    write_checkpoint("a.safetensors", state := {"pages": ["a" * 101_000_000], "weights": [0.5]})
    assert read_checkpoint("a.safetensors") == state


class Keep(TrainExtension):
    value = None

    def after_epoch(self):
        if self.main_loop.model.monitor.get_epochs_seen() == 2:
            self.value = 10**5000


def test_a_checkpoint_that_would_not_read_back_replaces_none_and_the_model_is_saved():
    run = small_run(3, extensions=[Keep()], train={"run_dir": "run", "checkpoint_every": 3})
    with pytest.raises(RunError, match=r"would not read back.*The previous one is whole"):
        run.main_loop()
    assert read_checkpoint("run/checkpoint.safetensors")["monitor"]["counters"][1] == 6
    assert learnkit.load("run").monitor.get_batches_seen() == 9
    assert not list(Path("run").glob(".*"))


def test_so_it_is_when_only_reading_would_fail():
    write_checkpoint("a.safetensors", {"step": 1})
    with pytest.raises(RunError, match="would not read back"):
        write_checkpoint("a.safetensors", {"pages": type("Pages", (dict,), {})()})
    assert read_checkpoint("a.safetensors") == {"step": 1}


class Relabel(TrainExtension):
    def after_epoch(self):
        self.main_loop.dataset.X[7, self.main_loop.model.monitor.get_epochs_seen()] += 5


@pytest.mark.parametrize("most_read", [200, 10**6])
def test_one_value_changed_in_a_large_array_resumes_exactly(most_read, monkeypatch):
    monkeypatch.setattr(outline, "_LARGE", 100)
    monkeypatch.setattr(outline, "_MOST_READ", most_read)

    def make():
        return small_run(4, extensions=[Relabel()])

    (whole := make()).main_loop()
    resumed = run_in_pieces(make, [2, 6, 10])
    assert_same_run(resumed.model, whole.model)
    assert resumed.edits == []


def test_an_unchanged_one_is_not_saved(monkeypatch):
    monkeypatch.setattr(outline, "_LARGE", 100)
    small_run(1, dataset=(dataset := blobs(20_000)), batch_size=10_000, train={"run_dir": "run"}).main_loop()
    assert Path("run/checkpoint.safetensors").stat().st_size < dataset.X.nbytes / 4


class ByGain(StepRule):
    def compute_step(self, parameter, previous_step):
        parameter.seen = getattr(parameter, "seen", torch.zeros(())) + 1
        return previous_step / parameter.seen


def test_attributes_of_parameters_are_resumed():
    (whole := small_run(learning_rule=ByGain())).main_loop()
    resumed = run_in_pieces(lambda: small_run(learning_rule=ByGain()), [3])
    np.testing.assert_equal(resumed.model.get_param_vector(), whole.model.get_param_vector())
