"""``learnkit train --nproc``: stopping, resuming, and what happens when a process dies."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import learnkit
from tests.helpers import CONFIGS, assert_close_runs, assert_same_run

MODULE = """
import os, signal
from pathlib import Path
import learnkit
from learnkit.engine import current_processes

class Meddle(learnkit.extensions.TrainExtension):
    def after_batch(self, batch):
        rank = current_processes().rank
        Path(f"pid{rank}").write_text(str(os.getpid()))
        victim, action = os.environ.get("MEDDLE", "-1 none").split()
        if rank == int(victim) and self.main_loop.model.monitor.get_batches_seen() == 50:
            if action == "fail":
                raise ZeroDivisionError("my own bug")
            os.kill(os.getpid(), getattr(signal, action))

class SignalsOnce(learnkit.extensions.TrainExtension):
    def before_epoch(self):
        if current_processes().rank == 1 and self.main_loop.model.monitor.get_epochs_seen() == 1:
            if os.environ.get("MEDDLE"):
                os.kill(os.getpid(), signal.SIGTERM)
"""
TRAIN = ["train", "run.yaml", "--dtype", "float64", "--device", "cpu", "--checkpoint-every", "20", "--run-dir"]
DROPOUT = ["--set", "algorithm.cost=!obj:learnkit.costs.Dropout {}"]


@pytest.fixture(autouse=True)
def config():
    Path("meddling.py").write_text(MODULE)
    text = (CONFIGS / "digits_mlp.yaml").read_text().replace("max_epochs: 20", "max_epochs: 2")
    Path("run.yaml").write_text(text + "extensions: [!obj:meddling.Meddle {}]\n")


def train_apart(*arguments, meddle):
    """Returns once every process that holds the output open has ended."""
    words = [sys.executable, "-m", "learnkit", *TRAIN, *arguments]
    return subprocess.run(words, env=os.environ | {"MEDDLE": meddle}, capture_output=True, text=True, timeout=300)


def is_gone(rank):
    deadline, status = time.monotonic() + 10, Path("/proc", Path(f"pid{rank}").read_text(), "status")
    while status.exists() and time.monotonic() < deadline:
        if "zombie" in subprocess.run(["cat", status], capture_output=True, text=True).stdout:
            return True
        time.sleep(0.05)
    return not status.exists()


@pytest.mark.slow
def test_a_killed_follower_stops_the_rest_and_the_run_resumes_under_another_number(command):
    done = train_apart("run", "--nproc", "2", meddle="1 SIGKILL")
    assert done.returncode == 1
    assert "Process 1 of 2 was killed by SIGKILL" in done.stderr and "Traceback" not in done.stderr
    assert done.stdout.count("epoch 1 ") == 1
    summary = json.loads(Path("run/run.json").read_text())
    assert (summary["status"], summary["processes"]) == ("failed", 2)

    assert "after 1 epoch and 40 batches" in command(*TRAIN, "run", "--resume").out
    command(*TRAIN, "whole")
    assert_close_runs("run", "whole")


@pytest.mark.slow
def test_other_ranks_do_not_outlive_a_killed_leader():
    done = train_apart("run", "--nproc", "2", meddle="0 SIGKILL")
    assert done.returncode == -signal.SIGKILL
    assert "Process 1 of 2 stops, because the first process has been killed" in done.stderr
    assert is_gone(1)


@pytest.mark.slow
def test_a_signal_to_one_process_saves_all_and_the_noise_resumes_exactly(command, monkeypatch):
    assert command(*TRAIN, "whole", "--nproc", 2, *DROPOUT).status == 0
    monkeypatch.setenv("MEDDLE", "1 SIGTERM")
    stopped = command(*TRAIN, "run", "--nproc", 2, *DROPOUT)
    assert stopped.status == 128 + signal.SIGTERM and "--nproc 2" in stopped.out
    assert is_gone(1)
    assert command(*TRAIN, "run", "--nproc", 2, *DROPOUT, "--resume").status == 0
    assert_same_run(learnkit.load("run/model.pkl"), learnkit.load("whole/model.pkl"))


@pytest.mark.slow
def test_a_signal_travels_with_the_gradients_and_own_rows_resume_exactly(command, monkeypatch):
    augmented = (
        "!obj:learnkit.datasets.AugmentedDataset {raw: !obj:learnkit.datasets.Digits {which_set: train}, pad: 1}"
    )
    options = ["--nproc", 3, "--set", "extensions=[!obj:meddling.SignalsOnce {}]", "--set", f"dataset={augmented}"]
    assert command(*TRAIN, "whole", *options).status == command(*TRAIN, "alone", *options[2:]).status == 0
    monkeypatch.setenv("MEDDLE", "yes")
    assert command(*TRAIN, "run", *options).status == 128 + signal.SIGTERM
    assert json.loads(Path("run/run.json").read_text())["batches"] == 38 + 2
    assert command(*TRAIN, "run", *options, "--resume").status == 0
    assert_same_run(learnkit.load("run/model.pkl"), learnkit.load("whole/model.pkl"))
    assert_close_runs("run", "alone")


def test_an_error_in_another_ranks_own_code_keeps_its_traceback(command, monkeypatch):
    monkeypatch.setenv("MEDDLE", "1 fail")
    outcome = command(*TRAIN, "run", "--nproc", 2)
    assert outcome.status == 1
    assert "Process 1 of 2 failed" in outcome.err and "meddling.py" in outcome.err and "my own bug" in outcome.err


def test_a_mistake_is_reported_once(command):
    outcome = command(*TRAIN, "run", "--nproc", 2, "--set", "model.layers.0.dims=3")
    assert (outcome.status, outcome.err.count("Did you mean 'dim'")) == (2, 1)
    assert not Path("run").exists()
