"""What a config takes from the environment is in no file and no output, and is read again on resuming."""

import base64
import contextlib
import io
import json
import os
import re
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

import learnkit
from learnkit._support.redaction import redactor
from learnkit.cli.spelling import spell_command
from learnkit.storage.checkpoint import read_checkpoint, write_checkpoint
from learnkit.sweeps import sweep
from tests.helpers import assert_same_run
from tests.sweeps.test_sweep_command import InlinePool

MARKER, OTHER = "zq7-made-up-marker", "kx9-second-marker"
MODULE = """\
import os
import pathlib

import numpy as np
import torch

from learnkit.datasets import DenseDesignMatrix, Preprocessor
from learnkit.extensions import TrainExtension


class Table(DenseDesignMatrix):
    def __init__(self, url, password, rows=30):
        labels = np.arange(rows) % 3
        super().__init__(X=np.random.RandomState(0).randn(rows, 4) + np.eye(4)[labels], y=labels, y_labels=3)
        self.url, self.password, self.rows = url, password, rows
        self.kept = {password: [password.encode(), pathlib.Path("/cache", password), f"{password} " + "x" * 80]}


class Net(torch.nn.Module):
    def __init__(self, width, activation, token, source):
        super().__init__()
        self.first, self.last = torch.nn.Linear(4, width), torch.nn.Linear(width, 3)
        self.activation, self.token, self.source = activation, token, source
        self._fetch()

    def _fetch(self):
        assert self.source

    def forward(self, X):
        return self.last(getattr(torch.nn.functional, self.activation)(self.first(X)))


class Upload(TrainExtension):
    def __init__(self, password, pin):
        self.password, self.pin, self.sent = password, pin, []

    def on_monitor(self, model, dataset, algorithm):
        self.sent.append(f"https://me:{self.password}@example.invalid/{len(self.sent)}")
        assert {each.split(":")[2].split("@")[0] for each in self.sent} == {os.environ["DB_PASSWORD"]}
        assert getattr(dataset, "password", self.password) == self.password and self.pin == int(os.environ["PIN"])
        if "FAIL" in os.environ:
            raise OSError(f"No answer from {self.sent[-1]}")


class Scramble(Preprocessor):
    def __init__(self, secret):
        self.secret = secret

    def transform(self, X):
        return X + len(self.secret)
"""
CONFIG = """\
!obj:learnkit.Train
dataset: &data !obj:secretive.Table {url: "db://me:${DB_PASSWORD}@host/${PLACE}", password: "${DB_PASSWORD}"}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:secretive.Net {width: ${WIDTH}, activation: ${ACTIVATION}, token: ${DB_PASSWORD}, source: ${PLACE}}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: ${RATE}
  batch_size: 10
  monitoring_dataset: {valid: *data}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: ${EPOCHS}}
extensions: [!obj:secretive.Upload {password: ${DB_PASSWORD}, pin: ${PIN}}]
seed: ${SEED}
"""
VALUES = {"DB_PASSWORD": MARKER, "PLACE": f"in-{MARKER[::-1]}", "PIN": "918273645", "ACTIVATION": "hardsigmoid"}
VALUES |= {"WIDTH": "5", "RATE": "0.125", "EPOCHS": "1", "SEED": "4321"}
SECRETS = [MARKER[:9], OTHER[:9], MARKER[::-1][:9], VALUES["PIN"]]
RUN, SWEEP = Path("runs/m"), Path("runs/m-sweep")
VARY = ["--vary", "algorithm.batch_size=10,15", "--minimize", "valid_objective"]


@pytest.fixture(autouse=True)
def project(monkeypatch):
    monkeypatch.setattr(sweep, "Pool", InlinePool)
    monkeypatch.setattr("gc.collect", lambda: 0)
    Path("secretive.py").write_text(MODULE)
    Path("m.yaml").write_text(CONFIG)
    os.environ.update(VALUES)
    yield
    sys.modules.pop("secretive", None)


@pytest.fixture
def run(command):
    """Runs a command that knows nothing of the earlier ones, and returns all that it printed, which has no secret."""

    def run(*arguments, status=0):
        redactor.clear()
        outcome = command(*arguments)
        assert outcome.status == status, outcome.err
        assert not find_secrets((outcome.out + outcome.err).encode()), outcome
        return outcome.out + outcome.err

    return run


def find_secrets(content, depth=2):
    found = {secret for secret in SECRETS if secret.encode() in content}
    parts = []
    for run in re.findall(rb"[\w+/]{12,}=*", content) if depth and len(content) < 1_000_000 else ():
        with contextlib.suppress(ValueError):
            parts.append(base64.b64decode(run))
    for start in re.finditer(rb"\x78[\x01\x5e\x9c\xda]|\x1f\x8b", content) if depth else ():
        with contextlib.suppress(zlib.error):
            parts.append(zlib.decompressobj(wbits=47).decompress(content[start.start() :]))
    if content.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        parts += map(archive.read, archive.namelist())
    return found.union(*(find_secrets(part, depth - 1) for part in parts))


def find_leaks(folder="."):
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    # A report's own parts are searched without the plotting library, which is megabytes of script.
    contents = {file: re.sub(rb"(?s)<script>/\*\*.*?</script>", b"", file.read_bytes()) for file in files}
    return {str(file): found for file, content in contents.items() if (found := find_secrets(content))}


def test_the_search_finds_what_is_packed():
    assert find_secrets(b'"' + base64.b64encode(zlib.compress(MARKER.encode() * 9)) + b'"')


def test_no_command_writes_or_prints_a_value(run):
    own = ["--import", "secretive"]
    run("check", "m.yaml")
    run("train", "m.yaml", "--dry-run")
    run("train", "m.yaml", "--tensorboard")
    os.environ["EPOCHS"] = "2"
    run("train", "m.yaml", "--resume")
    run("sweep", "m.yaml", "--vary", "dataset.url=a/${PLACE},b/${PLACE}", "--folds", "2", *VARY[2:])
    run("sweep", "m.yaml", "--resume")
    run("train", SWEEP / "best.yaml", "--dry-run")
    assert "${DB_PASSWORD}" in run("inspect", RUN)
    run("inspect", RUN / "model.pkl", "--json")
    run("report", RUN, SWEEP / "trial-001/fold-1", "-o", "report.html")
    run("plot", RUN, "-o", "curves.svg")
    run("export", RUN, "-o", "m.safetensors", *own)
    run("export", RUN, "-o", "m.onnx", *own)
    run("convert", "m.yaml")
    run("convert", RUN / "model.pkl", "-o", "converted.pkl")
    np.savetxt("rows.csv", np.c_[np.eye(4), [0, 1, 2, 0]], delimiter=",")
    run("evaluate", RUN, "rows.csv", "--target", "column 5", *own)
    assert find_leaks() == {}
    assert "width: ${WIDTH}" in (RUN / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("setting", "shown"),
    [
        ("algorithm.batch_size=${PLACE}", "${PLACE}"),
        ("algorithm.batch_size=${SHORT}", "${SHORT}"),
        ("algorithm.batch_size=${NEGATIVE}", "${NEGATIVE}"),
        ("algorithm.batch_size=" + "x" * 30 + "/${DB_PASSWORD}/" + "y" * 90, "batch_size"),
        ("dataset=!pkl: '${FILE}'", "${FILE}"),
        ("dataset=!obj:learnkit.datasets.Digits {which_set: ${SHORT}}", "${SHORT}"),
        ("run_dir=m.yaml/${PLACE}", "${PLACE}"),
    ],
)
def test_a_refusal_names_the_variable(run, setting, shown):
    os.environ.update(SHORT="qx7", NEGATIVE="-731", FILE=f"/nowhere/{MARKER}/a.pkl")
    said = run("train", "m.yaml", "--set", setting, status=2)
    assert shown in said and "qx7" not in said and "731" not in said


def test_a_failure_in_the_users_code_shows_no_value(run, monkeypatch, capsys):
    os.environ["FAIL"] = "yes"
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    with pytest.raises(OSError, match="No answer") as failure:
        run("train", "m.yaml")
    sys.excepthook(failure.type, failure.value, failure.tb)  # As Python does when the process ends.
    said = capsys.readouterr().err
    assert "No answer from https://me:${DB_PASSWORD}@" in said and not find_secrets(said.encode())
    assert "${DB_PASSWORD}" in json.loads((RUN / "run.json").read_text())["reason"]
    run("sweep", "m.yaml", *VARY, status=1)
    assert "${DB_PASSWORD}" in (SWEEP / "trial-001/output.txt").read_text()
    assert find_leaks() == {}


def test_a_file_beside_a_base_that_a_variable_names_keeps_the_variable(run):
    (base := Path(VALUES["PLACE"])).mkdir()
    np.save(base / "X.npy", np.eye(4)[np.arange(30) % 4])
    dataset = "!obj:learnkit.datasets.DenseDesignMatrix {X: !pkl: X.npy}"
    (base / "b.yaml").write_text(re.sub(r"!obj:secretive.Table .*", dataset, CONFIG))
    changes = "model: !obj:learnkit.models.Autoencoder {nhid: 2}\nextensions: []\n"
    changes += "algorithm.cost: !obj:learnkit.costs.MeanSquaredReconstructionError {}\n"
    Path("m.yaml").write_text("extends: ${PLACE}/b.yaml\n" + changes)
    run("train", "m.yaml")
    assert find_leaks("runs") == {}
    run("train", RUN / "config.yaml", "--dry-run")


def test_a_loaded_model_needs_no_variable_and_computes_the_same():
    os.environ["ACTIVATION"] = "celu_or_else_tanhshrink"
    Path("secretive.py").write_text(MODULE.replace("self.activation)", "self.activation.split('_')[-1])"))
    train = learnkit.load_train_file("m.yaml")
    train.main_loop()
    learnkit.save("m.pkl", train.model)
    for name in VALUES:
        del os.environ[name]
    loaded, X = learnkit.load("m.pkl"), torch.eye(4)
    assert torch.equal(loaded(X), train.model(X))
    stored, live = (model.layers[0].module for model in (loaded, train.model))
    assert (stored.token, stored.source, live.token) == ("${DB_PASSWORD}", "${PLACE}", MARKER)


def test_a_recipe_that_works_with_a_credential_is_not_stored_and_so_refuses_raw_rows(run):
    split = "!obj:learnkit.datasets.Split {dataset: *data, preprocessor: !obj:secretive.Scramble {secret: ${PLACE}}}"
    Path("m.yaml").write_text(re.sub(r"!obj:secretive.Table .*", lambda m: split.replace("*data", m[0]), CONFIG))
    run("train", "m.yaml", "--set", "extensions=[]")
    with pytest.raises(learnkit.InputError, match="Scramble"):
        learnkit.predict(RUN, torch.eye(4).numpy())
    assert find_leaks() == {}


def test_a_new_password_is_no_edit_and_reaches_the_restored_state(run):
    run("train", "m.yaml", "--run-dir", "whole", "--var", "EPOCHS=2")
    run("train", "m.yaml")
    os.environ.update(DB_PASSWORD=OTHER, PIN="111222333")
    assert "already finished" in run("train", "m.yaml", "--resume")
    os.environ["EPOCHS"] = "2"
    assert run("train", "m.yaml", "--resume").count("note:") == 1
    assert_same_run(*(learnkit.load(Path(each, "model.pkl")) for each in ("whole", RUN)))


def test_a_changed_setting_is_refused_or_applied_and_a_missing_one_named(run):
    run("train", "m.yaml")
    for name, value in {"WIDTH": "77", "SEED": "8765", "ACTIVATION": "hardshrink"}.items():
        os.environ[name] = value
        said = run("train", "m.yaml", "--resume", status=2).partition("Cannot resume")[2]
        assert f"another value from ${{{name}}}" in said and value not in said and VALUES[name] not in said
        del os.environ[name]
        assert f"${{{name}}} is not set" in run("train", "m.yaml", "--resume", status=2)
        os.environ[name] = VALUES[name]
    assert "already finished" in run("train", "m.yaml", "--resume", "--var", "WIDTH=5", "--var", "RATE=1.25e-1")
    os.environ.update(RATE="0.375", EPOCHS="2")
    notes = re.findall("note: .*", run("train", "m.yaml", "--resume"))
    assert "note: Applying a change: algorithm.learning_rate has another value from ${RATE}." in notes
    assert learnkit.load(RUN).monitor.channels["learning_rate"].val_record == [0.125, 0.125, 0.375]


def test_a_sweep_takes_a_new_password_but_no_new_setting(run):
    os.environ.update(SMALL="10")
    run("sweep", "m.yaml", "--vary", "algorithm.batch_size=${SMALL},15", *VARY[2:])
    os.environ["DB_PASSWORD"] = OTHER
    run("sweep", "m.yaml", "--resume")
    for name, value in {"RATE": "0.5", "SMALL": "5"}.items():
        before, os.environ[name] = os.environ[name], value
        assert f"${{{name}}}" in run("sweep", "m.yaml", "--resume", status=2)
        os.environ[name] = before


@pytest.mark.parametrize("password", [MARKER, OTHER])
def test_a_checkpoint_with_the_values_in_it_resumes_and_loses_them(command, run, password):
    given = [word for pair in VALUES.items() for word in ("--var", "=".join(pair))]  # These are written out.
    assert command("train", "m.yaml", *given).status == 0
    saved = read_checkpoint(RUN / "checkpoint.safetensors")
    del saved["fingerprints"], saved["format"]  # As in format 1.
    write_checkpoint(RUN / "checkpoint.safetensors", saved)
    assert find_leaks()
    os.environ["DB_PASSWORD"] = password
    assert "already finished" in run("train", "m.yaml", "--resume")
    os.environ["WIDTH"] = "6"
    run("train", "m.yaml", "--resume", status=2)
    os.environ.update(WIDTH="5", EPOCHS="2")
    assert run("train", "m.yaml", "--resume").count("note:") == 1
    assert find_leaks() == {}


def test_short_values_leave_other_text_alone():
    os.environ.update(A="1", B="train", C="/data", D="/data/images/cats")
    assert learnkit.load_yaml("[${A}, ${B}, ${C}, ${D}]") == [1, "train", "/data", "/data/images/cats"]
    text = "Phase 1 will train on 'train' in /data/x and /data/images/cats2"
    assert str(learnkit.errors.InputError(f"{text}, not /data/images/cats/a")) == f"{text}, not ${{D}}/a"


def test_a_suggested_command_gets_the_value_from_the_shell():
    learnkit.load_yaml("${PLACE}")
    words = [f"my runs/{VALUES['PLACE']}/a", "x=${PLACE}", ""]
    line = spell_command("inspect", *words).partition(" inspect ")[2]
    assert not find_secrets(line.encode())
    assert subprocess.check_output(f"printf '%s\\n' {line}", shell=True, text=True).splitlines() == words


def test_a_seed_and_an_ignored_column_are_in_no_file(run, monkeypatch):
    monkeypatch.setenv("SEED", "1987654321")
    monkeypatch.setenv("COLUMN", MARKER)
    Path("data").mkdir()
    rows = [f"{index},{index % 7},{index % 5},{'ab'[index % 2]}" for index in range(40)]
    Path("data/t.csv").write_text("\n".join([f"x,{MARKER},group of {OTHER},y", *rows]))
    monkeypatch.setenv("GROUP", f"group of {OTHER}")
    Path("t.yaml").write_text("""
        !obj:learnkit.Train
        seed: ${SEED}
        dataset: !obj:learnkit.datasets.Split
          dataset: !obj:learnkit.datasets.TableDataset {path: data/t.csv, target: y, ignore: ["${COLUMN}"]}
          valid: 0.2
          group_by: ${GROUP}
        model: !obj:learnkit.models.SoftmaxRegression {}
        algorithm: !obj:learnkit.algorithms.SGD
          learning_rate: 0.1
          batch_size: 8
          termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 1}
    """)
    said = run("train", "t.yaml") + run("train", "t.yaml", "--resume", "--set", "algorithm.batch_size=4")
    assert "Since the checkpoint" not in said
    files = b"".join(file.read_bytes() for file in Path("runs/t").iterdir()) + said.encode()
    values = [b"1987654321", (1987654321).to_bytes(4, "little"), MARKER.encode(), OTHER.encode()]
    assert [value for value in values if value in files] == []
    monkeypatch.setenv("SEED", "5")
    assert "Cannot resume" in run("train", "t.yaml", "--resume", status=2)
