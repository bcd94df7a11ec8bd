import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import learnkit
from learnkit.analysis import diagnose
from learnkit.datasets import Digits
from learnkit.reporting.diagnosis import review
from tests.helpers import CONFIGS
from tests.reporting.faulty_runs import FAULTS, HEALTHY, RATE, TANH, layers, mlp, obj, run, write_data

QUICK = {
    *("conv relu", "torch relu"),
    *("tanh with large weights", "tanh on raw inputs"),
    *("Adam at 10", "strong decay", "tiny from the start"),
    *("a rule's own rate", "momentum at 1e-5", "autoencoder at 1e-5"),
    *("noisy labels", "regression at 2"),
    *("one epoch", "no epoch", "regression with a floor", "unmonitored", "stopped early"),
    *("digits_mlp", "digits_adam", "digits_bgd", "digits_early_stopping"),
}


def cases(names):
    return [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in names]


def find(kind, folder="run"):
    (finding,) = [each for each in diagnose(folder) if each.kind == kind]
    return finding


def read_channel(name):
    return np.array(learnkit.load("run/model.pkl").monitor.channels[name].val_record)


@pytest.fixture
def train(command, tmp_path):
    write_data(tmp_path)
    return lambda arguments, folder="run": command("train", *arguments, "--run-dir", folder)


@pytest.mark.parametrize("name", cases(FAULTS))
def test_a_fault_is_found_and_the_printed_setting_mends_it(name, train):
    kind, setting, arguments = FAULTS[name]
    outcome = train(arguments)
    assert outcome.status == (1 if kind == "diverged" else 0)
    finding = find(kind)
    assert finding.evidence and all(re.search(r"\d", sentence) for sentence in finding.evidence)
    assert all(line.strip() in outcome.out for line in str(finding).splitlines())
    remedy = finding.remedies[0]
    assert remedy.overrides[0].partition("=")[0] == setting
    assert train([*arguments, *shlex.split(remedy.flags)], "mended").status == 0
    assert kind not in [each.kind for each in diagnose("mended")]


@pytest.mark.parametrize("name", ["relu with negative biases", "conv relu", "torch relu", "autoencoder relu"])
@pytest.mark.slow
def test_the_later_remedies_can_be_typed_too(name, train, command):
    arguments = FAULTS[name][2]
    train(arguments)
    for remedy in [remedy for finding in diagnose("run") for remedy in finding.remedies]:
        assert command("train", *arguments, *shlex.split(remedy.flags), "--dry-run").status == 0


@pytest.mark.parametrize("name", cases(HEALTHY))
def test_a_healthy_run_has_no_finding(name, train):
    outcome = train(HEALTHY[name])
    assert (outcome.status, outcome.err, "Diagnosis" in outcome.out) == (0, "", False)
    assert diagnose("run") == diagnose("run/model.pkl") == []


@pytest.mark.parametrize("name", cases(sorted(p.stem for p in CONFIGS.glob("*.yaml") if "fashion" not in p.stem)))
def test_an_example_has_no_finding(name, train):
    outcome = train(run(name, None))
    assert (outcome.status, "note: The" in outcome.err, "Diagnosis" in outcome.out) == (0, False, False)


def test_dead_units_are_counted(train):
    train(mlp(1, "model.layers.0.init_bias=-2", "algorithm.batch_size=1200"))
    layer = learnkit.load("run").h0
    dead = int(((Digits("train").X @ layer.get_weights() + layer.get_biases()).max(0) <= 0).sum())
    assert 64 < dead < 128
    assert f"{dead} of 128 units gave 0 for each of 1,200 training examples" in str(find("dead_units"))


def test_saturated_outputs_are_counted(train):
    train(mlp(1, layers(f"{TANH}, irange: 4"), "algorithm.batch_size=1200"))
    layer = learnkit.load("run").h0
    share = np.mean(np.abs(np.tanh(Digits("train").X @ layer.get_weights() + layer.get_biases())) > 0.98)
    assert f"{share:.0%} of the outputs" in str(find("saturated_units"))


def test_overfitting_is_dated_by_the_lowest_held_out_loss(train):
    train(FAULTS["noisy labels"][2])
    losses, finding = read_channel("valid_y_nll"), find("overfitting")
    assert 1 < finding.epoch == losses.argmin() < 20
    assert f"lowest in epoch {losses.argmin()}, at {losses.min():.3g}" in str(finding)


@pytest.mark.parametrize("name", ["relu with negative biases", "tanh with large weights", "strong decay"])
def test_a_model_file_alone_is_judged_by_its_channels(name, train):
    kind, setting, arguments = FAULTS[name]
    train(arguments)
    Path("run/model.pkl").rename("alone.pkl")
    finding = find(kind, "alone.pkl")
    assert any(channel in finding.evidence[0] for channel in finding.channels)
    assert setting in finding.remedies[0].flags


def test_the_setting_of_a_phase_has_its_place_in_the_list(train):
    short = [f"--set={phase}.algorithm.termination_criterion.max_epochs=2" for phase in range(3)]
    arguments = [*run("stacked_autoencoders", None), *short, f"--set=1.{RATE}0"]
    outcome = train(arguments)
    assert "Diagnosis of phase 2:" in outcome.out
    assert f"--set 1.{RATE}0.05" in outcome.out
    assert Path("run/phase2/config.yaml").read_text().startswith("# One phase of a longer config")


def test_a_run_is_no_phase_just_because_of_its_folders_name(train):
    assert f"--set {RATE}0.05" in train(mlp(2, f"{RATE}0"), "phase2").out


def test_a_users_class_is_judged_alike_when_it_is_not_imported(train):
    Path("own_units.py").write_text("import learnkit.layers\nclass Own(learnkit.layers.Tanh): pass\n")
    Path("own.yaml").write_text(f"extends: {CONFIGS / 'digits_mlp.yaml'}")
    outcome = train(["own.yaml", *mlp(1, "model.layers.0=!obj:own_units.Own {dim: 32, irange: 10}")[1:]])
    del sys.modules["own_units"]
    assert find("saturated_units").evidence[0] in outcome.out


@pytest.mark.parametrize("broken", ["survey", "diagnose"])
def test_a_fault_in_the_diagnosis_does_not_fail_the_run(broken, train, monkeypatch):
    monkeypatch.setattr(review, broken, lambda *arguments: 1 / 0)
    outcome = train(FAULTS["relu with negative biases"][2])
    assert (outcome.status, "ZeroDivisionError" in outcome.err, "The model is in" in outcome.out) == (0, True, True)
    assert ("Dead units" in outcome.out) == (broken == "survey")


def test_training_on_replaces_the_survey(train):
    train(mlp(1))
    first = read_survey()
    train([*mlp(3), "--resume", "--time-budget", "0"])
    assert read_survey() is None
    train([*mlp(3), "--resume"])
    assert read_survey()["confusions"] != first["confusions"]


def test_it_needs_no_optional_library_and_prints_no_control_character(train, monkeypatch):
    for name in ("plotly", "matplotlib", "jinja2", "pandas"):
        monkeypatch.setitem(sys.modules, name, None)
    outcome = train(mlp(1, "model.layers.0.init_bias=-5", 'model.layers.0.layer_name="a\\e[2Jb"'))
    assert (outcome.err, "much of a\\x1b[2Jb" in outcome.out, "\x1b" in outcome.out) == ("", True, False)


def read_survey(folder="run"):
    return json.loads(Path(folder, "run.json").read_text()).get("survey")


@pytest.mark.parametrize(
    ("settings", "units", "confusions"),
    [
        (["monitoring_batches=2", "monitoring_batch_size=32"], 1024, 64),
        (["batches_per_iter=5"], 160, 160),
        (["batches_per_iter=4", "monitoring_batch_size=300"], 128, 128),
        ([], 1024, 300),
    ],
)
def test_the_survey_visits_no_more_than_training_and_monitoring_did(train, settings, units, confusions):
    train(mlp(1, *(f"algorithm.{each}" for each in settings)))
    rows = read_survey()["confusions"]["rows"]
    assert (read_survey()["examples"], sum(map(int, " ".join(rows).split()))) == (units, confusions)


@pytest.mark.parametrize("flags", [[], pytest.param(["--nproc", "2"], marks=pytest.mark.slow)])
def test_the_survey_changes_nothing_else_of_a_run(train, monkeypatch, flags):
    def read_files():
        return {file.name: file.read_bytes() for file in Path("run").glob("*.*")}

    def keep_survey(*arguments):
        before = read_files()
        original(*arguments)
        after = read_files()
        summary = json.loads(after.pop("run.json"))
        unchanged.append(summary.pop("survey") and summary == json.loads(before.pop("run.json")) and after == before)

    original, unchanged = review._keep_survey, []
    noisy = [layers(TANH, "BatchNormalization"), f"algorithm.cost={obj('costs.Dropout')}"]
    monkeypatch.setattr(review, "_keep_survey", keep_survey)
    train([*mlp(1, *noisy), *flags])
    train([*mlp(2, *noisy), *flags, "--resume"])
    monkeypatch.setattr(review, "_keep_survey", lambda *arguments: None)
    train([*mlp(2, *noisy), *flags], "plain")
    assert unchanged == [True, True]
    np.testing.assert_array_equal(learnkit.load("run").get_param_vector(), learnkit.load("plain").get_param_vector())


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_other_precisions_are_surveyed(train, dtype):
    assert train([*mlp(1, "algorithm.batch_size=600"), "--dtype", dtype]).err == ""
    assert read_survey()["layers"]["h0"]["units"] == 128


def test_a_phase_is_not_judged_by_weights_that_a_later_one_changed(train):
    short = [f"--set={phase}.algorithm.termination_criterion.max_epochs=1" for phase in range(3)]
    train([*run("stacked_autoencoders", None), *short])
    assert [read_survey(f"run/phase{number}") is None for number in (1, 2, 3)] == [True, True, False]


def write_curves(rate, steps, **channels):
    """A finished run of so many ``steps`` an epoch."""
    epochs = np.arange(len(next(iter(channels.values()))))
    table = np.column_stack([epochs, *[steps * epochs] * 3, 0 * epochs + rate, *channels.values()])
    Path("run").mkdir()
    header = ",".join(["epoch", "batches", "examples", "seconds", "learning_rate", *channels])
    np.savetxt("run/monitor.csv", table, "%.6g", ",", header=header, comments="")


@pytest.mark.parametrize(
    ("rate", "steps", "end", "advice"),
    [(0.2, 2, 2.2, None), (0.2, 200, 1.5, None), (0.2, 200, 2.2, "0.6"), (1e-4, 200, 1.0, "0.001")],
)
def test_a_slow_fall_is_judged_by_the_rate_and_the_number_of_steps(rate, steps, end, advice):
    write_curves(rate, steps, objective=np.linspace(2.3, end, 11))
    assert [each.remedies[0].flags for each in diagnose("run")] == [f"--set {RATE}{advice}"] * bool(advice)


@pytest.mark.parametrize(("wobble", "kinds"), [(0, ["overfitting"]), (0.03, [])])
def test_a_slight_rise_is_overfitting_if_it_is_steady(wobble, kinds):
    valid = np.append(np.geomspace(2, 1, 10), np.linspace(1, 1.06, 14) + wobble * (-1) ** np.arange(14))
    write_curves(0.05, 40, train_objective=np.geomspace(2, 0.05, 24), valid_objective=valid)
    assert [each.kind for each in diagnose("run")] == kinds
