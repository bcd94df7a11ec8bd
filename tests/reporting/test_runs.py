"""Opening runs, and choosing among their channels."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import learnkit
from learnkit import InputError
from learnkit._support.channel_names import choose_channels
from learnkit.extensions import TrainExtension
from learnkit.reporting.channels import group_channels, match_channels
from learnkit.reporting.runs import open_run, open_runs
from learnkit.runs.folder import RunFolder
from tests.helpers import blobs, small_mlp, small_run


class Extras(TrainExtension):
    def setup(self, model, dataset, algorithm):
        model.monitor.add_channel("=1+1", 2.0)
        model.monitor.add_channel("seconds", 7.0)
        model.monitor.add_channel("rare", lambda: float(model.monitor.get_batches_seen()), every=3)
        model.monitor.add_channel("broken", lambda: np.nan if model.monitor.get_batches_seen() == 2 else 1.0)


@pytest.fixture
def model():
    options = {"run_dir": "run", "monitor_every_n_batches": 1}
    run = small_run(2, extensions=[Extras()], monitoring_dataset={"valid": blobs()}, train=options)
    run.main_loop()
    return run.model


@pytest.mark.parametrize("path", ["run", "run/model.pkl", "run/monitor.csv"])
def test_the_records_are_the_monitors(model, path):
    run = open_run(path)
    assert list(run.records) == list(model.monitor.channels)
    for name, channel in model.monitor.channels.items():
        curve = run.records[name]
        np.testing.assert_array_equal(curve.values, channel.val_record)
        np.testing.assert_array_equal(curve.examples, channel.example_record)
        np.testing.assert_array_equal(curve.epochs, np.array(channel.batch_record) / 4)
    assert run.records["rare"].values.tolist() == [0, 3, 6, 8]
    assert (run.status, run.folder, run.records["broken"].find_best()) == ("finished", Path("run"), 0)
    assert [run.records["rare"].get_epoch(index) for index in range(4)] == [0, 1, 2, 2]


def test_to_frame_equals_the_table_in_the_folder(model):
    frame, table = model.monitor.to_frame(), pd.read_csv("run/monitor.csv")
    assert list(frame) == ["epoch", "batches", "examples", "seconds", *model.monitor.channels]
    np.testing.assert_allclose(frame, table, rtol=1e-12)
    assert frame["valid_objective"].tolist() == model.monitor.channels["valid_objective"].val_record
    assert frame["batches"].dtype == np.int64
    assert frame["rare"].dropna().index.tolist() == [0, 3, 6, 8]
    assert learnkit.load("run").monitor.to_frame().equals(frame)
    assert learnkit.Monitor(small_mlp()).to_frame().shape == (0, 4)


@pytest.mark.parametrize("options", [[], ["-o", "a.svg"]])
def test_curves_need_neither_pytorch_nor_the_model(model, options):
    Path("run/model.pkl").write_bytes(b"no model")
    script = "import sys, learnkit.cli; sys.modules['torch'] = None; sys.exit(learnkit.cli.main())"
    done = subprocess.run(
        [sys.executable, "-c", script, "plot", "run", *options], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "objective" in (Path("a.svg").read_text() if options else done.stdout)


def test_a_run_that_nobody_holds_was_killed(model):
    Path("run/run.json").write_text(json.dumps({"status": "running"}))
    with RunFolder("run").locked():
        assert open_run("run").status == "running"
    assert open_run("run").status == "killed"


@pytest.mark.parametrize("arguments", ["export run -o a.safetensors", "predict run a.npz", "evaluate run a.npz --json"])
def test_the_model_of_a_run_that_did_not_finish_gets_a_note(model, command, arguments):
    np.savez("a.npz", X=blobs().X, y=blobs().y)
    assert "note" not in command(*arguments.split()).err
    RunFolder("run").write_summary({"status": "failed"})
    outcome = command(*arguments.split())
    assert outcome.status == 0
    assert "model.pkl comes from a run that did not reach its end: its status is 'failed'" in outcome.err


def test_a_run_that_has_only_begun():
    RunFolder("run").write_summary({"status": "running"})
    run = open_run("run")
    assert (run.records, run.model_file, run.config) == ({}, None, None)
    with pytest.raises(InputError, match="no model yet"):
        _ = run.model


def test_names_tell_runs_and_phases_apart(model):
    for folder in ("a/x", "b/x", "long/phase2", "long/phase10"):
        shutil.copytree("run", folder)
    runs = open_runs(["a/x", "b/x/", "run", "./run", "run/model.pkl", "long"])
    assert [run.name for run in runs] == ["a/x", "b/x", "run", "run/model.pkl", "long/phase2", "long/phase10"]
    assert open_run("long").path == Path("long/phase10")
    with pytest.raises(InputError, match=r"not a run folder.*such as a/x"):
        open_run("a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "does not begin with epoch"),
        ("epoch,batches,examples,seconds,x\n0,0,0,0,1\n1,1,1\n", "line 3: it has 3 cells"),
        ("epoch,batches,examples,seconds,x\n0,0,0,0,high\n", "line 2.*high"),
        ("epoch,batches,examples,seconds,x\nnan,0,0,0,1\n", "line 2.*when"),
    ],
)
def test_damaged_records_are_refused(text, message):
    RunFolder("run").write_text("monitor.csv", text)
    with pytest.raises(InputError, match=message):
        _ = open_run("run").records


def test_the_default_choice_and_its_groups():
    names = ["learning_rate", "a_b_objective", "a_b_y_misclass", "valid_y_misclass", "valid_y_col_norms_max", "mine"]
    chosen = choose_channels(names, ["mine", "gone"])
    assert group_channels(chosen, names) == {
        "objective": {"a_b": "a_b_objective"},
        "y_misclass": {"a_b": "a_b_y_misclass", "valid": "valid_y_misclass"},
        "mine": {"": "mine"},
        "learning_rate": {"": "learning_rate"},
    }
    assert choose_channels(["h_col_norms_max", "mine"]) == ["mine", "h_col_norms_max"]
    assert match_channels(["x[1]", "x1", "y"], ["y", "x[1]"]) == ["y", "x[1]", "x1"]


def test_judged_channels_are_found_without_building_anything():
    config = """!obj:no.Such &loop
    - *loop
    - !obj:a.B {channel_name: score, higher_is_better: true}
    - !obj:a.C {channel_name: score}
    - {channel_name: valid_f1}
    - {channel_name: valid_r2, higher_is_better: false}
    - {channel_name: !no_such_tag x}
    - {channel_name: null}
    """
    RunFolder("run").write_summary({"status": "finished"})
    Path("run/config.yaml").write_text(config)
    Path("run/monitor.csv").write_text("epoch,batches,examples,seconds,valid_f1\n0,0,0,0,0.5\n")
    assert open_run("run").judged_channels == {"score": True, "valid_f1": True, "valid_r2": False}
