"""What the first release wrote goes on loading, predicting the same and resuming. ``freeze.py`` made the files."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import learnkit
from tests.families.test_format_1 import TOLERANCE
from tests.storage.released import EXPECTED, OBSERVERS, PROJECT, RUNS, SWEEP, TABLES, observe_run

# Taken from the expectations, so that a file which has gone missing fails.
SAVED = sorted(
    {f"{folder}/{key.partition('/')[0]}" for folder in OBSERVERS for key in np.load(EXPECTED / f"{folder}.npz")}
)


@pytest.fixture(autouse=True)
def project(isolated, tmp_path):
    """A copy, as after a move. A run goes back to where it began if it can, so that place is made one that is gone."""
    shutil.copytree(PROJECT, tmp_path, dirs_exist_ok=True)
    home = json.loads((SWEEP / "sweep.json").read_text())["working_directory"]
    for file in Path("runs").rglob("*.json"):
        file.write_text(file.read_text().replace(home, (tmp_path / "gone").as_posix()))
    yield
    sys.modules.pop("own_parts", None)


def assert_same(found, file, prefix=""):
    """Whatever a later release has besides, such as a new channel, does no harm."""
    with np.load(EXPECTED / file) as expected:
        for key in [key for key in expected if key.startswith(prefix)]:
            value, wanted = np.asarray(found[key.removeprefix(prefix)]), expected[key]
            assert value.shape == wanted.shape, key
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(value, wanted, **TOLERANCE, err_msg=key)
            else:
                np.testing.assert_array_equal(value, wanted, err_msg=key)


def assert_same_table(file, name, leave_out=()):
    found, wanted = (pd.read_csv(each).drop(columns=list(leave_out)) for each in (file, EXPECTED / f"{name}.csv"))
    pd.testing.assert_frame_equal(found, wanted, check_exact=False, **TOLERANCE)


def succeed(command, *arguments):
    outcome = command(*arguments)
    assert outcome.status == 0, outcome.err
    return outcome


@pytest.mark.parametrize("saved_again", [False, True], ids=["as released", "saved again"])
@pytest.mark.parametrize("case", SAVED)
def test_a_saved_object_does_the_same(case, saved_again):
    file = Path(f"{case}.pkl")
    if file.stem == "torch_own_class":
        sys.path.insert(0, str(Path.cwd()))
        __import__("own_parts")
    if saved_again:
        learnkit.save(file, learnkit.load(file))
    folder = file.parent.name
    assert_same(OBSERVERS[folder](file), f"{folder}.npz", f"{file.stem}/")


@pytest.mark.parametrize("name", TABLES)
def test_a_table_model_predicts_the_same_from_raw_rows(command, name):
    Path("orders.csv").unlink()
    succeed(command, "predict", f"models/{name}.pkl", "new_orders.csv", "-o", "out.csv")
    assert_same_table("out.csv", name)


def test_raw_rows_are_refused_after_a_step_that_the_file_cannot_repeat(command):
    outcome = command("predict", "models/recipe_unrecorded.pkl", "images.npy")
    assert outcome.status == 2 and "Halve" in outcome.err and "--no-preprocessing" in outcome.err


def test_a_users_module_needs_its_file(command):
    arguments = "predict", "models/torch_own_class.pkl", "images.npy", "-o", "out.csv"
    assert "own_parts.Gate" in command(*arguments).err
    succeed(command, *arguments, "--import", "own_parts.py")
    wanted = np.load(EXPECTED / "models.npz")["torch_own_class/outputs"]
    np.testing.assert_allclose(pd.read_csv("out.csv").to_numpy()[:5, 1:], wanted, **TOLERANCE)


@pytest.mark.parametrize("name", RUNS)
def test_the_commands_open_a_stopped_run(command, name):
    folder = Path("runs", name)
    assert_same(observe_run(folder), f"{name}_stopped.npz")
    succeed(command, "predict", folder, RUNS[name], "-o", "out.csv")
    assert_same_table("out.csv", name)

    channel = {"extended": "valid_objective", "accumulating": "train_objective"}[name]
    summary = json.loads(succeed(command, "inspect", folder / "model.pkl", "--json").out)
    last = np.load(EXPECTED / f"{name}_stopped.npz")[channel][-1]
    assert summary["channels"][channel]["last"] == pytest.approx(last)
    assert "Tanh" in succeed(command, "inspect", folder).out
    listed = pd.read_csv(folder / "monitor.csv")[channel].iloc[-1]
    assert f"{listed:.4g}" in succeed(command, "plot", folder, "--channels", channel).out
    succeed(command, "report", folder, "-o", "report.html")
    assert all(text in Path("report.html").read_text() for text in (channel, "interrupted"))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_to_the_same_end(command, name):
    outcome = succeed(command, "train", f"{name}.yaml", "--resume")
    said = outcome.out + outcome.err
    assert "Resuming" in said  # Starting afresh would reach the same end.
    assert "Applying a change" not in said and "Since the checkpoint" not in said
    assert_same(observe_run(Path("runs", name)), f"{name}_end.npz")


def test_a_run_keeps_its_encodings_where_a_new_fit_would_differ(command, monkeypatch):
    monkeypatch.setattr("learnkit.datasets.tables.columns.CategoryColumn.most", 2)
    succeed(command, "train", "extended.yaml", "--resume")
    assert_same(observe_run(Path("runs/extended")), "extended_end.npz")


def test_the_best_model_in_memory_comes_back():
    run = learnkit.load_train_file("extended.yaml")
    run.run_dir, run.resume = Path("runs/extended"), True
    run.main_loop()
    assert run.edits == []
    wanted = np.load(EXPECTED / "extended_end.npz")["best.pkl"]
    np.testing.assert_allclose(run.extensions[1].best_model.get_param_vector(), wanted, **TOLERANCE)


def test_a_sweep_keeps_its_results_and_goes_on(command):
    finished = SWEEP / "trial-001/fold-1/checkpoint.safetensors"
    before = finished.read_bytes()
    plan = succeed(command, "sweep", "swept.yaml", "--resume", "--dry-run")
    assert "A grid of 3 trials on 2 folds" in plan.out + plan.err
    score = pd.read_csv(EXPECTED / "sweep.csv", index_col="trial").fold_1[1]
    assert f"{score:.4g}" in succeed(command, "plot", finished.parent).out

    ranking = succeed(command, "sweep", "swept.yaml", "--resume").out
    assert ranking.count("finished") >= 3
    assert_same_table(SWEEP / "results.csv", "sweep", leave_out=["seconds", "folder"])
    assert finished.read_bytes() == before
    assert "Resuming" in (SWEEP / "trial-002/fold-2/output.txt").read_text()
