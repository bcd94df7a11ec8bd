import csv
import json
import os
import pty
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import learnkit
from learnkit.storage import read_checkpoint
from tests.helpers import CONFIGS, ROOT, assert_same_run

CONFIG = """\
!obj:learnkit.Train
dataset: &train !obj:learnkit.datasets.DenseDesignMatrix
  X: !obj:numpy.load {file: X.npy}
  y: !obj:numpy.load {file: y.npy}
model: !obj:learnkit.models.MLP
  layers: [!obj:learnkit.layers.Tanh {dim: 4}, !obj:learnkit.layers.Softmax {}]
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.1
  batch_size: 10
  cost: !obj:learnkit.costs.Dropout {}
  learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.5}
  monitoring_dataset: {train: *train}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
extensions: [!obj:trouble.Trouble {}]
"""
TROUBLE = """
import os, signal, time
from learnkit.extensions import TrainExtension

class Trouble(TrainExtension):
    def after_batch(self, batch):
        model = self.main_loop.model
        if model.monitor.get_batches_seen() == 6:
            exec(os.environ.get("TROUBLE", ""))
        time.sleep(float(os.environ.get("DELAY", 0)))
"""
FILES = ["checkpoint.safetensors", "code", "config.yaml", "model.pkl", "monitor.csv", "run.json"]
EPOCHS = "algorithm.termination_criterion.max_epochs"


@pytest.fixture(autouse=True)
def project():
    Path("project").mkdir()
    Path("project/a.yaml").write_text(CONFIG)
    Path("project/trouble.py").write_text(TROUBLE)
    np.save("project/X.npy", np.random.RandomState(0).randn(40, 5))
    np.save("project/y.npy", np.arange(40) % 3)


@pytest.fixture
def train(command):
    return lambda *arguments: command("train", "project/a.yaml", *arguments)


def summary(folder="runs/a"):
    return json.loads(Path(folder, "run.json").read_text())


def rows(folder):
    with open(Path(folder, "monitor.csv")) as file:
        return [{key: value for key, value in row.items() if "seconds" not in key} for row in csv.DictReader(file)]


def contents(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in Path(folder).rglob("*.*")}


def assert_same_folder(folder, other):
    assert_same_run(learnkit.load(folder), learnkit.load(other))
    assert rows(folder) == rows(other)
    assert sorted(set(os.listdir(folder)) - {"checkpoint.previous.safetensors"}) == FILES


def interrupt(train, *arguments, name="SIGTERM"):
    os.environ["TROUBLE"] = f"os.kill(os.getpid(), signal.{name})"
    outcome = train(*arguments)
    del os.environ["TROUBLE"]
    return outcome


@pytest.mark.parametrize("name", ["digits_mlp", "digits_bgd", "digits_adam", "digits_early_stopping"])
def test_the_examples_learn(name, command):
    outcome = command("train", CONFIGS / f"{name}.yaml")
    assert (outcome.status, outcome.err) == (0, "")
    model = learnkit.load(f"runs/{name}")
    assert model.monitor.channels["valid_y_misclass"].val_record[-1] < 0.05
    assert "Stopped because" in outcome.out
    ending = {"digits_bgd": "report.html\n", "digits_adam": "rate=0.0025\n"}.get(name, "rate=0.05\n")
    assert outcome.out.endswith(ending)
    assert ("best.pkl" in outcome.out) == (model.monitor.get_epochs_seen() < summary(f"runs/{name}")["epochs"])


def test_a_run_leaves_its_folder_and_a_line_for_each_epoch(train, command):
    outcome = train("--set", "model.layers.0.dim=7", "--dtype", "float64")
    lines = outcome.out.splitlines()
    assert [line.split()[:4:3] for line in lines if line.startswith("epoch")] == [["epoch", "objective"]] * 4
    assert "\x1b" not in outcome.out
    assert max(map(len, lines[:6])) < 80
    assert sorted(os.listdir("runs/a")) == FILES
    assert {"status": "finished", "engine": "eager", "dtype": "float64", "epochs": 3}.items() <= summary().items()
    model = learnkit.load("runs/a/model.pkl")
    assert (model.get_weights().shape, model.get_weights().dtype) == ((5, 7), np.float64)
    assert [float(row["train_objective"]) for row in rows("runs/a")] == model.monitor.channels[
        "train_objective"
    ].val_record
    assert command("train", "runs/a/config.yaml", "--dtype", "float64").status == 0
    assert_same_folder("runs/config", "runs/a")
    assert "h0_col_norms_max" in train("--all-channels").out
    assert sorted(os.listdir("runs")) == ["a", "a-2", "config"]


def test_inspect(train, command):
    train()
    text = command("inspect", "runs/a").out
    assert all(part in text for part in ("runs/a/model.pkl", "39 parameters", "Tanh", "h0.W", "train_y_misclass"))
    facts = json.loads(command("inspect", "runs/a/model.pkl", "--json", "--channels", "*nll").out)
    assert [layer["parameter_count"] for layer in facts["layers"]] == [24, 15]
    assert list(facts["channels"]) == ["train_y_nll"]
    assert facts["channels"]["train_y_nll"]["last"] == float(rows("runs/a")[-1]["train_y_nll"])
    missing = command("inspect", "nothing.pkl")
    assert (missing.status, missing.err) == (2, "error: Cannot read nothing.pkl: No such file or directory.\n")


def test_a_dry_run_writes_nothing_and_finds_what_a_batch_would(train):
    before = sorted(Path().rglob("*"))
    assert train("--dry-run", "--set", "save_path=deep/a.pkl", "--set", "save_freq=1").status == 0
    assert train("--dry-run", "--set", "algorithm.learning_rate=1e300").status == 1
    assert sorted(Path().rglob("*")) == before


def test_the_seed_varies_each_stream_that_the_config_leaves_unseeded(train):
    def differs(*overrides):
        options = [part for override in overrides for part in ("--set", override)]
        for seed in "12":
            shutil.rmtree(seed, ignore_errors=True)
            train("--seed", seed, "--run-dir", seed, *options)
        return rows("1") != rows("2")

    fixed = ["model.seed=1", "algorithm.seed=1", "algorithm.cost=null"]
    assert not differs(*fixed)
    assert all(differs(*fixed[:index], *fixed[index + 1 :]) for index in range(3))
    train("--seed", 1), train("--seed", 1)
    assert_same_folder("runs/a", "runs/a-2")


def test_a_list_of_experiments_runs_in_phases(command):
    body = "".join(
        f"  {line}\n" for line in CONFIG.replace("&train", "").replace("{train: *train}", "null").splitlines()
    )
    Path("project/two.yaml").write_text(f"-{body[1:]}  save_freq: 1\n" * 2)
    assert interrupt(lambda: command("train", "project/two.yaml")).status == 143
    assert command("train", "project/two.yaml", "--resume").status == 0
    assert_same_folder("runs/two/phase1", "runs/two/phase2")
    assert_same_run(learnkit.load("project/two.phase2.pkl"), learnkit.load("runs/two"))


def test_the_suggested_run_differs_in_its_rate_alone(train):
    last = train("--seed", 0, "--dtype", "float64", "--set", f"{EPOCHS}=1").out.splitlines()[-1]
    assert last.endswith(f"a.yaml --seed 0 --dtype float64 --set {EPOCHS}=1 --set algorithm.learning_rate=0.05")


def test_a_formula_stays_text_in_the_records(train):
    train("--set", "algorithm.monitoring_dataset={'=cmd': *train}")
    assert "'=cmd_objective" in rows("runs/a")[0]


class TestResuming:
    @pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGINT", 130)])
    def test_a_signal_saves_and_prints_the_command_that_resumes(self, name, status, train, command):
        options = ["--seed", "4", "--dtype", "float64", "--set", "model.layers.0.dim= 3"]
        train("--run-dir", "whole", *options)
        outcome = interrupt(train, "--run-dir", "my run", *options, name=name)
        assert (outcome.status, summary("my run")["status"], summary("my run")["batches"]) == (status, "interrupted", 6)
        assert learnkit.load("my run").monitor.channels["train_objective"].batch_record == [0, 4, 6]
        words = shlex.split(outcome.out.splitlines()[-1])
        assert command(*words[words.index("train") :]).status == 0
        assert_same_folder("my run", "whole")

    def test_the_configs_own_seed_and_folder_are_not_the_commands(self, train):
        options = ["--set", "seed=3", "--set", "run_dir=named"]
        train(*options, "--dtype", "float64", "--run-dir", "whole"), interrupt(train, *options, "--dtype", "float64")
        assert train(*options, "--resume").err == ""
        assert_same_folder("named", "whole")

    def test_a_second_ctrl_c_leaves_at_once(self, train):
        os.environ["TROUBLE"] = (
            "os.kill(os.getpid(), signal.SIGINT); os.kill(os.getpid(), signal.SIGINT); time.sleep(9)"
        )
        assert train("--checkpoint-every", 5).status == 130
        assert read_checkpoint("runs/a/checkpoint.safetensors")["monitor"]["counters"][1] == 5

    def test_the_time_budget_saves_and_exits_0(self, train):
        train("--run-dir", "whole")
        outcome = train("--time-budget", 0)
        assert (outcome.status, summary()["status"], "--resume" in outcome.out) == (0, "interrupted", True)
        train("--resume")
        assert_same_folder("runs/a", "whole")

    def test_it_takes_the_configs_newest_run_from_any_folder(self, train, command, monkeypatch):
        options = ["--set", "save_path=saved.pkl", "--set", "save_freq=1"]
        train("--resume", *options), interrupt(train, *options)
        shutil.copytree("project", "other")
        command("train", "other/a.yaml")
        monkeypatch.chdir("project")
        outcome = command("train", "a.yaml", "--resume", *options)
        assert (outcome.status, outcome.err, "Resuming" in outcome.out) == (0, "", True)
        assert not {"runs", "saved.pkl"} & set(os.listdir())
        assert_same_folder("../runs/a-2", "../runs/a")
        assert_same_run(learnkit.load("../saved.pkl"), learnkit.load("../runs/a"))

    def test_a_finished_run_is_neither_changed_nor_overwritten(self, train):
        train()
        before = contents("runs/a")
        Path("project/a.yaml").write_text(f"# A comment.\n{CONFIG.replace('0.1', '1e-1')}")
        assert train("--resume").status == 0
        refused = train("--run-dir", "runs/a")
        assert (refused.status, "--resume" in refused.err, contents("runs/a")) == (2, True, before)

    def test_edits_are_applied_and_reported(self, train):
        train("--run-dir", "whole", "--set", f"{EPOCHS}=5"), train()
        assert f"{EPOCHS} is now 5 (it was 3)" in train("--resume", "--set", f"{EPOCHS}=5").err
        assert_same_folder("runs/a", "whole")
        outcome = train("--resume", "--set", f"{EPOCHS}=6", "--set", "algorithm.learning_rate=0.01")
        assert "algorithm.learning_rate is now 0.01 (it was 0.1)" in outcome.err
        assert [row["learning_rate"] for row in rows("runs/a")] == ["0.1"] * 6 + ["0.01"]
        assert "learning_rate: 0.01" in Path("runs/a/config.yaml").read_text()

    @pytest.mark.parametrize(
        ("arguments", "reason"),
        [
            (["--set", "model.layers.0.dim=5"], "saved weights belong to the model as it was"),
            (["--set", "model.layers.0=!obj:learnkit.layers.Sigmoid {dim: 4}"], "is now Sigmoid (it was Tanh)"),
            (["--set", "algorithm.seed=1"], "old seed"),
            (["--seed", "1"], "seed"),
            (["--dtype", "float64"], "float32 of shape"),
        ],
    )
    def test_edits_that_cannot_work_are_refused(self, arguments, reason, train):
        interrupt(train)
        before = contents("runs/a")
        outcome = train("--resume", *arguments)
        assert (outcome.status, reason in outcome.err, contents("runs/a")) == (2, True, before), outcome.err

    def test_changed_data_is_reported(self, train):
        interrupt(train)
        np.save("project/X.npy", np.load("project/X.npy")[::-1])
        assert "the dataset has changed" in train("--resume").err

    def test_a_damaged_checkpoint_is_refused_and_kept(self, train):
        interrupt(train)
        os.truncate("runs/a/checkpoint.safetensors", 5000)
        before, outcome = contents("runs/a"), train("--resume")
        assert (outcome.status, "damaged" in outcome.err, contents("runs/a")) == (2, True, before)


class TestFailure:
    def test_divergence_keeps_the_last_good_files(self, train):
        train("--run-dir", "whole")
        os.environ["TROUBLE"] = "model.h0.W.data[0] = float('nan')"
        outcome = train("--checkpoint-every", 1)
        assert (outcome.status, summary()["status"]) == (1, "failed")
        assert "h0.W is no longer finite, in epoch 2" in outcome.err
        assert learnkit.load("runs/a").monitor.get_batches_seen() == 4
        del os.environ["TROUBLE"]
        train("--resume")
        assert_same_folder("runs/a", "whole")

    def test_an_error_in_users_code_keeps_its_traceback_and_the_files(self, train):
        os.environ["TROUBLE"] = "model.h0.W.data.zero_(); 1 / 0"
        with pytest.raises(ZeroDivisionError):
            train("--checkpoint-every", 1)
        assert read_checkpoint("runs/a/checkpoint.safetensors")["parameters"]["h0.W"].all()
        assert learnkit.load("runs/a").get_weights().all()

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (["--run-dir", "project/X.npy/run"], "a file is in the way"),
            (["--set", "save_freq=1", "--set", "save_path=project/X.npy/a.pkl"], "a file is in the way"),
            (["--set", "save_freq=1", "--set", "save_path=project"], "it is a folder"),
            (["--set", "save_freq=1", "--set", "save_path=project/X.npy", "--set", "allow_overwrite=0"], "exists"),
            (["--device", "cuda:99"], "no device 'cuda:99'"),
            (["--checkpoint-every", "0"], "at least 1"),
            (["--time-budget", "nan"], "at least 0"),
        ],
    )
    def test_what_cannot_work_is_found_before_the_first_update(self, arguments, message, train):
        outcome = train(*arguments)
        assert (outcome.status, message in outcome.err, "epoch" in outcome.out) == (2, True, False), outcome.err
        assert not Path("runs/a").exists()


def start(*arguments, **options):
    command = [sys.executable, ROOT / "scripts" / "train.py", "project/a.yaml", *arguments]
    return subprocess.Popen(command, **{"stdout": subprocess.DEVNULL} | options)


def wait_for_checkpoint(process, folder):
    """Until the process has written a new one."""
    file = Path(folder, "checkpoint.safetensors")
    old, deadline = file.exists() and file.stat().st_mtime_ns, time.monotonic() + 120
    while (file.exists() and file.stat().st_mtime_ns) == old:
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_a_process_killed_at_random_moments_ends_as_the_unbroken_run(kills, train):
    options = ["--set", f"{EPOCHS}={kills * 8}", "--resume", "--run-dir"]
    train(*options, "whole")
    moments, progress = random.Random(0), []
    for _ in range(kills):
        process = start(*options, "killed", "--checkpoint-every", "1", env=os.environ | {"DELAY": "0.004"})
        wait_for_checkpoint(process, "killed")
        time.sleep(moments.uniform(0, 0.1))
        process.send_signal(signal.SIGSTOP)
        assert "Another process is training" in train(*options, "killed").err
        process.kill()
        assert process.wait() == -signal.SIGKILL
        progress.append(read_checkpoint("killed/checkpoint.safetensors")["monitor"]["counters"][1])
    assert progress == sorted(set(progress))
    Path("killed/.model.pkl.0123abcd.partial").touch()
    assert train(*options, "killed").status == 0
    assert_same_folder("killed", "whole")


def test_a_terminal_gets_a_bar_with_speed_and_time_left():
    master, terminal = pty.openpty()
    process = start(stdout=terminal, env=os.environ | {"DELAY": "0.06", "TERM": "xterm"})
    os.close(terminal)
    output = b""
    while b"Try next" not in output:
        output += os.read(master, 4096)
    assert process.wait() == 0
    os.close(master)
    assert all(part in output for part in (b"epoch 2 of 3", b"examples/s", b"00:0", b"left"))


def test_a_run_outlives_the_reader_of_its_output():
    with start(stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
    assert (process.returncode, summary()["status"]) == (0, "finished")


def test_help_does_not_import_torch():
    code = (
        "import sys, learnkit.cli\ntry: learnkit.cli.main(['train', '--help'])\nfinally: print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("False\n")


def test_the_commands_channels_overrule_the_configs(command):
    printing = "extensions=[!obj:learnkit.extensions.Printing {channels: valid_objective}]"
    short = ["--set", printing, "--set", "algorithm.termination_criterion.max_epochs=0"]
    assert "epoch 0    valid: objective" in command("train", CONFIGS / "digits_mlp.yaml", *short).out
    shown = command("train", CONFIGS / "digits_mlp.yaml", *short, "--channels", "valid_y_nll").out
    assert "epoch 0    valid: nll" in shown and "valid: objective" not in shown
