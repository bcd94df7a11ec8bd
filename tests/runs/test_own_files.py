"""No file is lost to a run, and no other work's file stands for it."""

import errno
import io
import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import learnkit
from learnkit import InputError
from learnkit.extensions import MonitorBasedSaveBest, PolyakAveraging
from learnkit.storage import read_checkpoint
from learnkit.train import results
from tests.helpers import assert_same_run, blobs, run_in_pieces, small_mlp, small_run

CONFIG = """\
# Worth keeping.
!obj:learnkit.Train
dataset: &data !obj:learnkit.datasets.NpzDataset {file: data.npz, key: X, target_key: y, y_labels: 2}
model: !obj:learnkit.models.MLP {layers: [!obj:learnkit.layers.Tanh {dim: 3}, !obj:learnkit.layers.Softmax {}]}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.1
  batch_size: 10
  monitoring_dataset: *data
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 2}
extensions: [!obj:learnkit.extensions.MonitorBasedSaveBest {channel_name: objective}]
"""
LONGER = ["--set", "algorithm.termination_criterion.max_epochs=4"]


def make_project(folder=".", more=""):
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    X = np.random.RandomState(0).randn(40, 4)
    np.savez(folder / "data.npz", X=X, y=(X[:, 0] > 0).astype(int))
    (folder / "net.yaml").write_text(CONFIG + more)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def damage(path):
    Path(path).write_bytes(b"\0" * 300)


@pytest.mark.parametrize("content", [b"a,b\n1,2\n", pickle.dumps({"weeks": "of work"})], ids=["table", "pickle"])
@pytest.mark.parametrize("saver", ["Train", "best", "average", "save"])
def test_a_model_replaces_no_foreign_file(saver, content):
    (file := Path("mine.pkl")).write_bytes(content)
    extensions = {"best": MonitorBasedSaveBest("objective", file), "average": PolyakAveraging(0, file)}
    train = {"save_path": file} if saver == "Train" else {}
    run = small_run(extensions=extensions.get(saver), train=train, monitoring_dataset=blobs())
    with pytest.raises(InputError, match="not a model file that learnkit wrote"):
        learnkit.save(file, run.model) if saver == "save" else run.main_loop()
    assert file.read_bytes() == content


def test_a_run_replaces_an_earlier_model_but_not_one_that_it_read():
    for _ in range(2):
        small_run(train={"save_path": "m.pkl"}).main_loop()
    before = Path("m.pkl").read_bytes()
    model = learnkit.load("m.pkl")
    learnkit.monitoring.push_monitor(model, "first")
    with pytest.raises(InputError, match=r"reads m\.pkl"):
        small_run(model=model, train={"save_path": "m.pkl"}).main_loop()
    assert Path("m.pkl").read_bytes() == before


def test_a_config_does_not_save_over_the_dataset_that_it_loads(command):
    learnkit.save("data.pkl", blobs())
    make_project(more="save_path: data.pkl\n")
    lines = Path("net.yaml").read_text().splitlines()
    Path("net.yaml").write_text("\n".join([*lines[:2], "dataset: &data !pkl: data.pkl", *lines[3:]]))
    assert "reads data.pkl" in command("train", "net.yaml").err
    assert len(learnkit.load("data.pkl").X) == 40


@pytest.mark.parametrize("path", ["run/monitor.csv", "run/checkpoint.safetensors", "run/best.pkl"])
def test_two_things_are_not_saved_to_one_file(command, path):
    make_project(more=f"save_path: {path}\n")
    outcome = command("train", "net.yaml", "--run-dir", "run")
    assert outcome.status == 2 and "another save_path" in outcome.err


def test_a_save_path_is_written_at_the_end_with_no_save_freq():
    learnkit.save("m.pkl", small_mlp())
    run = small_run(train={"save_path": "m.pkl"})
    run.main_loop()
    assert_same_run(learnkit.load("m.pkl"), run.model)


@pytest.mark.parametrize("resume", [[], ["--resume"]])
@pytest.mark.parametrize("name", ["config.yaml", "monitor.csv", "best.pkl", "model.pkl", "cost.pkl", "run.json"])
def test_a_folder_with_a_name_that_a_run_needs_is_refused(command, name, resume):
    make_project()
    Path("run").mkdir()
    Path("run", name).write_text("mine: 1\n")
    outcome = command("train", "net.yaml", "--run-dir", "run", *resume)
    assert outcome.status == 2 and name in outcome.err
    assert contents("run") == {Path("run", name): b"mine: 1\n"}


def test_a_config_in_the_run_folder_is_never_rewritten(command):
    make_project()
    Path("net.yaml").rename("config.yaml")
    assert command("train", "config.yaml", "--run-dir", ".", *LONGER).status == 2
    assert command("train", "config.yaml", "--run-dir", ".").status == 0
    assert command("train", "config.yaml", "--run-dir", ".", "--resume", *LONGER).status == 0
    assert Path("config.yaml").read_text() == CONFIG
    Path("other.yaml").write_text(CONFIG.replace("max_epochs: 2", "max_epochs: 5"))
    assert command("train", "other.yaml", "--run-dir", ".", "--resume").status == 0
    assert Path("config.old.yaml").read_text() == CONFIG


def test_a_best_model_that_is_no_longer_kept_does_not_stand_for_the_run(command):
    make_project()
    command("train", "net.yaml")
    assert command("train", "net.yaml", "--resume", *LONGER, "--set", "extensions=[]").status == 0
    assert learnkit.load("runs/net").monitor.get_epochs_seen() == 4
    assert learnkit.load("runs/net/best.old.pkl").monitor.get_epochs_seen() == 2


def test_an_earlier_runs_best_model_does_not_stand_for_a_run_that_kept_none():
    learnkit.save("best.pkl", small_mlp())
    best = MonitorBasedSaveBest("objective", "best.pkl", start_epoch=9)
    small_run(extensions=best, monitoring_dataset=blobs()).main_loop()
    assert not Path("best.pkl").exists() and Path("best.old.pkl").exists()


def test_the_best_model_goes_back_to_the_checkpoint_with_the_rest(command):
    make_project()
    command("train", "net.yaml")
    earlier = contents("runs")
    command("train", "net.yaml", "--resume", *LONGER)
    for path, content in earlier.items():  # As if it had been killed before its next checkpoint.
        if path.name != "best.pkl":
            path.write_bytes(content)
    command("train", "net.yaml", "--resume", *LONGER, "--set", "algorithm.learning_rate=500")
    values = learnkit.load("runs/net/model.pkl").monitor.channels["objective"].val_record
    assert learnkit.load("runs/net").monitor.channels["objective"].val_record[-1] == min(values)


@pytest.mark.parametrize("harm", [damage, os.remove])
@pytest.mark.parametrize("name", ["runs/net/model.pkl", "runs/net/best.pkl"])
def test_resuming_writes_a_lost_model_again(command, name, harm):
    make_project()
    command("train", "net.yaml")
    model = learnkit.load(name)
    harm(name)
    assert command("train", "net.yaml", "--resume").status == 0
    assert_same_run(learnkit.load(name), model)


@pytest.mark.parametrize("harm", [damage, os.remove])
def test_resuming_falls_back_on_the_previous_checkpoint(command, harm):
    make_project()
    command("train", "net.yaml", "--run-dir", "whole", *LONGER)
    command("train", "net.yaml", "--checkpoint-every", 3)
    harm("runs/net/checkpoint.safetensors")
    outcome = command("train", "net.yaml", "--resume", *LONGER)
    assert "after 1 epoch and 6 batches" in outcome.out
    assert_same_run(learnkit.load("runs/net/model.pkl"), learnkit.load("whole/model.pkl"))
    assert read_checkpoint("runs/net/checkpoint.previous.safetensors")["monitor"]


def test_a_run_that_has_lost_every_checkpoint_is_not_begun_again(command):
    make_project()
    command("train", "net.yaml")
    summary = json.loads(Path("runs/net/run.json").read_text())
    Path("runs/net/run.json").write_text(json.dumps(summary | {"status": "running"}))
    os.remove("runs/net/checkpoint.safetensors")
    before = contents("runs")
    outcome = command("train", "net.yaml", "--resume")
    assert outcome.status == 2 and "model.pkl" in outcome.err and contents("runs") == before


def test_resume_says_that_it_starts_afresh(command):
    make_project()
    assert "afresh" in command("train", "net.yaml", "--resume").out
    assert "afresh" in command("train", "net.yaml", "--resume", "--run-dir", "new").out
    assert "afresh" not in command("train", "net.yaml", "--resume").out


@pytest.mark.parametrize("released", [False, True], ids=["today", "format 1"])
@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
@pytest.mark.parametrize(
    ("start", "arguments"),
    [
        ("copy", ["net.yaml"]),
        ("copy", ["net.yaml", "--run-dir", "runs/net"]),
        (".", ["copy/net.yaml"]),
        ("original", ["../copy/net.yaml", "--run-dir", "../copy/runs/net"]),
        ("copy", ["runs/net/config.yaml", "--run-dir", "runs/net"]),
    ],
)
def test_a_copied_project_resumes_in_the_copy(command, monkeypatch, tmp_path, start, arguments, transfer, released):
    monkeypatch.chdir(make_project(tmp_path / "original", "save_path: final.pkl\n"))
    command("train", "net.yaml")
    if released:
        summary = json.loads(Path("runs/net/run.json").read_text())
        Path("runs/net/run.json").write_text(json.dumps({**summary, "way_home": None}))
    transfer(tmp_path / "original", tmp_path / "copy")
    (tmp_path / "original").mkdir(exist_ok=True)
    (tmp_path / "original/data.npz").write_text("not the copy's")
    before = contents(tmp_path / "original")
    monkeypatch.chdir(tmp_path / start)
    outcome = command("train", *arguments, "--resume", *LONGER)
    assert outcome.status == 0 and "after 2 epochs" in outcome.out
    assert learnkit.load(tmp_path / "copy/final.pkl").monitor.get_epochs_seen() == 4
    assert contents(tmp_path / "original") == before


def test_a_copy_does_not_follow_an_absolute_path_into_the_original(command, monkeypatch, tmp_path):
    monkeypatch.chdir(make_project(tmp_path / "original", f"save_path: {tmp_path}/original/final.pkl\n"))
    command("train", "net.yaml")
    monkeypatch.chdir(shutil.copytree(tmp_path / "original", tmp_path / "copy"))
    before = contents(tmp_path / "original")
    assert "copied from" in command("train", "net.yaml", "--resume", *LONGER).err
    assert contents(tmp_path / "original") == before


def test_a_namesake_config_does_not_take_over_a_run(command):
    make_project("a"), make_project("b")
    command("train", "a/net.yaml")
    assert "afresh" in command("train", "b/net.yaml", "--resume").out


def test_a_single_experiment_does_not_resume_among_phases(command):
    make_project()
    Path("two.yaml").write_text("- " + CONFIG.replace("\n", "\n  "))
    command("train", "two.yaml", "--run-dir", "run")
    command("train", "net.yaml", "--run-dir", "one")
    before = contents(".")
    assert command("train", "net.yaml", "--run-dir", "run", "--resume").status == 2
    assert command("train", "two.yaml", "--run-dir", "one", "--resume").status == 2
    assert contents(".") == before


class FullLog(io.StringIO):
    def write(self, text):
        raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("stream", [FullLog(), io.TextIOWrapper(io.BytesIO(), "ascii")], ids=["full", "ascii"])
def test_a_log_that_cannot_be_written_does_not_end_a_run(monkeypatch, stream):
    class Chatty(learnkit.extensions.TrainExtension):
        def after_epoch(self):
            print("époque")

    monkeypatch.setattr(sys, "stdout", stream)
    run = small_run(extensions=Chatty(), train={"run_dir": "run"})
    run.main_loop()
    assert learnkit.load("run").monitor.get_epochs_seen() == 2


@pytest.mark.parametrize("name", ["monitor.csv", "run.json"])
def test_a_locked_view_costs_nothing_and_is_written_on_resuming(monkeypatch, name):
    def replace(source, target, replace=os.replace):
        if Path(target).name == name:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(results, "_TRAINING_PER_WRITING", 0)
    with monkeypatch.context() as locking:
        locking.setattr(os, "replace", replace)
        run = run_in_pieces(lambda: small_run(monitoring_dataset=blobs()), [])
    assert_same_run(learnkit.load("run"), run.model)
    run_in_pieces(lambda: small_run(monitoring_dataset=blobs()), [])
    assert len(Path("run/monitor.csv").read_text().splitlines()) == 4 and Path("run/run.json").exists()


@pytest.mark.parametrize("code", [errno.ENOTSUP, errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks_will_do(monkeypatch, code):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    small_run(train={"run_dir": "run"}).main_loop()
    assert learnkit.load("run").monitor.get_epochs_seen() == 2


def test_control_characters_in_names_do_not_reach_the_terminal(command):
    make_project()
    trained = command("train", "net.yaml", "--run-dir", "r\x1b[2Jun", "--set", 'model.layers.0.layer_name="a\\e]0;b"')
    refused = command("inspect", "no\x1b[2Jwhere")
    shown = command("inspect", "r\x1b[2Jun")
    assert (trained.status, refused.status, shown.status) == (0, 2, 0)
    assert "\x1b" not in "".join(text for each in (trained, refused, shown) for text in each[1:])


@pytest.mark.parametrize(
    ("verb", "name"),
    [
        *[("plot", f"out.{kind}") for kind in ("png", "svg", "pdf")],
        ("report", "out.html"),
        ("export", "out.safetensors"),
        pytest.param("export", "out.onnx", marks=pytest.mark.slow),
        *[("predict", name) for name in ("out.csv", "out.tsv.gz")],
    ],
)
def test_a_command_replaces_its_own_output_and_nothing_else(command, verb, name):
    make_project()
    np.save("new.npy", np.zeros((3, 4)))
    command("train", "net.yaml")
    arguments = [verb, "runs/net", *["new.npy"] * (verb == "predict"), "-o", name]
    Path(name).write_text("age,prediction\n41,1\n")
    assert command(*arguments).status == 2 and Path(name).read_text() == "age,prediction\n41,1\n"
    os.remove(name)
    assert [command(*arguments).status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("name", ["best.pkl", "model.pkl", "monitor.csv", "run.json", "config.yaml"])
def test_one_damaged_file_does_not_hide_the_others(command, name):
    make_project()
    command("train", "net.yaml")
    damage(f"runs/net/{name}")
    outcome = command("inspect", "runs/net", "--json")
    assert json.loads(outcome.out)["channels"]["objective"]["last_epoch"] == 2
    assert command("plot", "runs/net").status == 0
    if name == "best.pkl":
        with pytest.raises(InputError, match=r"name runs/net/model\.pkl"):
            learnkit.load("runs/net")


def test_a_copy_does_not_follow_an_absolute_path_to_the_originals_data(command, monkeypatch, tmp_path):
    monkeypatch.chdir(make_project(tmp_path / "original"))
    Path("net.yaml").write_text(CONFIG.replace("data.npz", f"{tmp_path}/original/data.npz"))
    command("train", "net.yaml")
    monkeypatch.chdir(shutil.copytree(tmp_path / "original", tmp_path / "copy"))
    refused = command("train", "net.yaml", "--resume", *LONGER)
    assert refused.status == 2 and "copied from" in refused.err
    remap = f"{tmp_path}/original={tmp_path}/copy"
    assert command("train", "net.yaml", "--resume", *LONGER, "--remap", remap).status == 0


def test_a_run_needs_no_standard_output(command, monkeypatch):
    make_project()
    with monkeypatch.context() as closed:
        closed.setattr(sys, "stdout", None)
        assert command("train", "net.yaml").status == 0


def test_resuming_replaces_no_file_of_other_work():
    Path("other").mkdir()
    files = {"run.json": '{"status": "running"}', "model.pkl": "mine", "monitor.csv": "a,b"}
    for name, text in files.items():
        Path("other", name).write_text(text)
    with pytest.raises(InputError, match="not this run's"):
        small_run(train={"run_dir": "other", "resume": True}).main_loop()
    assert {file.name: file.read_text() for file in Path("other").iterdir()} == files

    small_run(train={"run_dir": "run"}).main_loop()
    Path("run/model.pkl").write_text("mine")
    small_run(train={"run_dir": "run", "resume": True}).main_loop()
    assert Path("run/model.old.pkl").read_text() == "mine"


def test_a_phase_does_not_train_on_once_the_next_has_taken_its_weights(command):
    phase = """
- !obj:learnkit.Train
  dataset: !obj:learnkit.datasets.Digits {{which_set: valid}}
  model: {}
  algorithm: !obj:learnkit.algorithms.SGD
    {{learning_rate: 0.1, batch_size: 150,
     termination_criterion: !obj:learnkit.termination.EpochCounter {{max_epochs: 1}}}}
"""
    first = "&first !obj:learnkit.models.Autoencoder {nvis: 64, nhid: 4}"
    layers = "[!obj:learnkit.layers.PretrainedLayer {layer_content: *first}, !obj:learnkit.layers.Softmax {}]"
    text = phase.format(first).replace(
        "batch_size", "cost: !obj:learnkit.costs.MeanSquaredReconstructionError {}, batch_size"
    )
    Path("two.yaml").write_text(text + phase.format(f"!obj:learnkit.models.MLP {{layers: {layers}}}"))
    assert command("train", "two.yaml").status == 0
    before = Path("runs/two/phase1/model.pkl").read_bytes()
    refused = command("train", "two.yaml", "--resume", "--set", "0.algorithm.termination_criterion.max_epochs=2")
    assert (refused.status, "phase 2 has begun" in refused.err) == (2, True)
    assert Path("runs/two/phase1/model.pkl").read_bytes() == before
    assert command("train", "two.yaml", "--resume").status == 0
