"""The events, as TensorBoard's own reader sees them."""

import collections
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from learnkit import InputError
from learnkit.extensions import TensorBoard, TrainExtension
from learnkit.reporting.runs import open_run
from learnkit.runs.curves import get_curves
from tests.helpers import CONFIGS, blobs, run_in_pieces, small_run

KILLER = """
import os
from learnkit.extensions import TrainExtension

class Kill(TrainExtension):
    def before_epoch(self):
        if self.main_loop.model.monitor.get_epochs_seen() == 3 and "KILL" in os.environ:
            os.kill(os.getpid(), 9)
"""


def read_events(folder):
    """Every value in every file, with none of the reader's tidying."""
    found = collections.defaultdict(list)
    for file in sorted(Path(folder).iterdir()):
        for event in LegacyEventFileLoader(str(file)).Load():
            for value in event.summary.value:
                found[value.tag].append((event.step, value.simple_value))
    return found


def as_events(curves):
    return {name: list(zip(each.batches, each.values.astype(np.float32), strict=True)) for name, each in curves.items()}


def make_run(*extensions, **options):
    return small_run(3, extensions=extensions, monitoring_dataset={"valid": blobs()}, train=options)


def test_a_run_in_pieces_has_each_record_once():
    run = run_in_pieces(lambda: make_run(TensorBoard(), monitor_every_n_batches=3), [2, (4, "after_epoch"), 9])
    events = read_events("run/tensorboard")
    assert events == as_events(get_curves(run.model.monitor))
    assert [step for step, _ in events["valid_objective"]] == [0, 3, 4, 6, 8, 9, 12]


def test_what_was_lost_to_a_kill_goes_from_the_curves(command, monkeypatch):
    Path("killer.py").write_text(KILLER)
    train = ["train", CONFIGS / "digits_mlp.yaml", "--run-dir", "run"]
    train += ["--set", "extensions=[!obj:killer.Kill {}]"]
    with monkeypatch.context() as patch:
        patch.setenv("KILL", "yes")
        arguments = [sys.executable, "-m", "learnkit", *train, "--checkpoint-every", "60", "--tensorboard"]
        assert subprocess.run(arguments, capture_output=True, check=False).returncode == -signal.SIGKILL
    assert "run (killed)" in command("plot", "run").out
    watcher = EventAccumulator("run/tensorboard").Reload()
    assert [event.step for event in watcher.Scalars("valid_objective")] == [0, 38, 76, 114]
    edits = ["--set", "algorithm.termination_criterion.max_epochs=2", "--set", "algorithm.learning_rate=0.01"]
    assert command(*train, *edits, "--resume").status == 0
    expected = as_events(open_run("run").records)
    assert read_events("run/tensorboard") == expected
    for reader in (EventAccumulator("run/tensorboard"), watcher):
        seen = [(event.step, event.value) for event in reader.Reload().Scalars("valid_objective")]
        assert seen == expected["valid_objective"]
        assert len(seen) == 3


def test_a_log_dir_keeps_the_events_of_other_runs(caplog):
    for folder in ("a", "b"):
        make_run(TensorBoard("logs", "v*objective"), run_dir=folder).main_loop()
    assert {name: len(each) for name, each in read_events("logs").items()} == {"valid_objective": 8}
    assert "logs has other events too" in caplog.text


def test_the_run_outlives_trouble_with_its_events(caplog):
    class Meddle(TrainExtension):
        def before_epoch(self):
            if (epochs := self.main_loop.model.monitor.get_epochs_seen()) == 0:
                shutil.rmtree("logs")
                Path("logs").touch()
            elif epochs == 2:
                Path("logs").unlink()

    (run := make_run(TensorBoard("logs"), Meddle())).main_loop()
    assert caplog.text.count("Could not write for TensorBoard") == 1
    assert read_events("logs") == as_events(get_curves(run.model.monitor))


def test_mistakes(command, monkeypatch):
    with pytest.raises(InputError, match="needs a log_dir"):
        make_run(TensorBoard()).main_loop()
    with pytest.raises(InputError, match="Did you mean 'valid_objective'"):
        make_run(TensorBoard("logs", ["objective"])).main_loop()
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert "of the extra 'tensorboard'" in command("train", CONFIGS / "digits_mlp.yaml", "--tensorboard").err
    assert not Path("runs").exists()
