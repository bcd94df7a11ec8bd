"""Sweeps whose jobs run in this process, one after another as in a worker. Real workers have a file of their own."""

import json
import os
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

import learnkit
from learnkit.sweeps import sweep
from tests.helpers import CONFIGS
from tests.reporting.faulty_runs import TEXT
from tests.sweeps.sweeps import CONFIG, EPOCHS, RATE, InlinePool, read_records, read_results, write_project

SWEEP = Path("runs/m-sweep")
RATES = f"{RATE}=0.01,0.3"


@pytest.fixture(autouse=True)
def inline(monkeypatch):
    monkeypatch.setattr(sweep, "Pool", InlinePool)
    monkeypatch.setattr("gc.collect", lambda: 0)  # It takes long among all that the other tests have imported.
    write_project()
    yield
    sys.modules.pop("own", None)


@pytest.fixture
def run(command):
    def run(*arguments, config="m.yaml", status=0):
        outcome = command("sweep", config, *arguments)
        assert outcome.status == status, outcome.out + outcome.err
        return outcome

    return run


def train_alone(command, *settings, config="m.yaml", flags=()):
    shutil.rmtree("alone", ignore_errors=True)
    sys.modules.pop("own", None)
    sets = [part for setting in settings for part in ("--set", setting)]
    outcome = command("train", config, "--run-dir", "alone", *sets, *flags)
    assert outcome.status == 0, outcome.err
    return read_records("alone")


def test_a_grid_ranks_ordinary_runs_that_equal_those_of_train(run, command):
    flags = ["--seed", "3", "--dtype", "float64"]
    out = run("--vary", RATES, "--vary", "model.layers.0.dim=2..8:step=6", "--set", f"{EPOCHS}=3", *flags).out
    rows = read_results()
    assert sorted((row[RATE], row["model.layers.0.dim"]) for row in rows) == [
        (rate, dim) for rate in ("0.01", "0.3") for dim in "28"
    ]
    for row in rows:
        settings = [f"{path}={row[path]}" for path in (RATE, "model.layers.0.dim")]
        alone = train_alone(command, f"{EPOCHS}=3", *settings, flags=flags)
        assert read_records(SWEEP / row["folder"]) == alone
        assert row["valid_y_misclass"] == alone[-1]["valid_y_misclass"]
    scores = [float(row["valid_y_misclass"]) for row in rows]
    assert scores == sorted(scores) and scores[0] < scores[-1]
    assert f"train {SWEEP}/best.yaml --seed 3 --dtype float64" in out
    assert train_alone(command, config=SWEEP / "best.yaml", flags=flags) == read_records(SWEEP / rows[0]["folder"])
    assert command("inspect", SWEEP / "trial-001").status == 0


@pytest.mark.slow
def test_mixed_precision_reaches_the_trials(run, command):
    run("--vary", RATES, "--dtype", "bfloat16")
    mixed = train_alone(command, f"{RATE}=0.3", flags=["--dtype", "bfloat16"])
    assert read_records(SWEEP / "trial-002") == mixed != train_alone(command, f"{RATE}=0.3")


MEDDLER = """
import numpy as np
from learnkit.datasets import DenseDesignMatrix
from learnkit.extensions import TrainExtension

rng, notes = np.random.RandomState(0), []

def load(noise=None):
    data = np.load("data.npz")
    effect = {None: int, "own": rng.rand, "global": np.random.rand, "note": lambda: notes.append(1)}[noise]
    X = data["X"] + (effect() or 0)
    return DenseDesignMatrix(X=X, y=data["y"], y_labels=3)

class Meddler(TrainExtension):
    def __init__(self):
        self.shift = np.random.rand() + len(notes)

    def after_epoch(self):
        self.main_loop.dataset.X += self.shift + rng.rand()
"""


@pytest.mark.parametrize("noise", ["own", "global", "note"])
def test_nothing_leaks_from_trial_to_trial(run, command, noise):
    write_project(extra="extensions: [!obj:own.Meddler {}]\n", module=MEDDLER)
    dataset = f"dataset=!obj:own.load {{noise: {noise}}}"
    run("--vary", RATES, "--set", dataset)
    assert read_records(SWEEP / "trial-002") == train_alone(command, dataset, f"{RATE}=0.3")


def test_trials_share_compiled_steps(run, graphs):
    run("--vary", RATES, "--engine", "compiled")
    programs = len(graphs)
    run("--vary", f"{RATE}=0.02,0.04,0.08", "--engine", "compiled")
    assert len(graphs) == programs > 0
    assert json.loads(Path("runs/m-sweep-2/trial-003/run.json").read_text())["engine"] == "compiled"


def test_the_best_config_trains_from_anywhere(run, command, monkeypatch):
    write_project("project", "extensions: [!obj:own.Meddler {}]\n", MEDDLER)
    Path("project/m.yaml").write_text(Path("project/m.yaml").read_text().replace("dim: 6", "dim: %(dim)d"))
    Path("project/child.yaml").write_text("extends: m.yaml\nalgorithm.batch_size: 20\n")
    os.remove("data.npz")
    monkeypatch.chdir("project")
    run("--vary", RATES, "--var", "dim=5", "--run-dir", "../out", config="child.yaml")
    monkeypatch.chdir("..")
    sys.path[:] = [each for each in sys.path if not each.endswith("project")]
    assert train_alone(command, config="out/best.yaml") == read_records(Path("out", read_results("out")[0]["folder"]))


def test_trials_keep_their_files_to_themselves_and_are_scored_by_the_model_that_they_keep(run):
    keeper = "!obj:learnkit.extensions.MonitorBasedSaveBest {channel_name: valid_y_nll, save_path: best.pkl}"
    write_project(extra=f"save_path: mine.pkl\nsave_freq: 1\nrun_dir: mine\nextensions: [{keeper}]\n")
    run("--vary", f"{RATE}=0.1,30", "--set", f"{EPOCHS}=4")
    assert sorted(os.listdir()) == ["data.npz", "m.yaml", "runs"]
    assert (SWEEP / "trial-002/saved/mine.pkl").exists()
    curve = [float(row["valid_y_nll"]) for row in read_records(SWEEP / "trial-002")]
    assert float(read_results()[1]["valid_y_nll"]) == min(curve) < curve[-1]
    assert "save_path: mine.pkl" in (SWEEP / "best.yaml").read_text()


@pytest.mark.parametrize(
    ("arguments", "judge"),
    [
        (["--channel", "valid_f1"], "valid_f1, higher"),
        (["--channel", "valid_y_nll"], "valid_y_nll, lower"),
        (["--maximize", "valid_y_nll"], "valid_y_nll, higher"),
        (["--channel", "valid_f1", "--folds", "2"], "fold_f1, higher"),
        (["--set", "extensions.+=!obj:learnkit.extensions.EarlyStopping {channel_name: valid_mae}"], "valid_mae"),
        (["--set", "algorithm.monitoring_dataset=*train"], "y_misclass, lower"),
        (["--set", "algorithm.monitoring_dataset=*train", "--folds", "2"], "fold_y_misclass, lower"),
    ],
)
def test_the_judge(run, arguments, judge):
    write_project(extra="extensions: [!obj:learnkit.extensions.Metrics {names: [f1, mae]}]\n")
    outcome = run("--vary", RATES, "--dry-run", *arguments)
    assert f"Judged by {judge}" in outcome.out
    assert ("data that they train on" in outcome.err) == judge.startswith("y_")
    assert not os.path.exists("runs")


def test_penalties_do_not_judge_and_maximising_turns_the_ranking_round(run):
    cost = "[!obj:learnkit.costs.WeightDecay {coeffs: 0.1}, !obj:learnkit.costs.Default {}]"
    sets = ["--set", f"algorithm.cost=!obj:learnkit.costs.SumOfCosts {{costs: {cost}}}"]
    sets += ["--set", "model.layers.1=!obj:learnkit.layers.Linear {dim: 3}"]
    assert "Judged by valid_term_1, lower" in run("--vary", RATES, "--dry-run", *sets).out
    run("--vary", RATES, "--maximize", "valid_y_nll")
    assert [row[RATE] for row in read_results()] == ["0.01", "0.3"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Say what to vary"),
        (["--folds", "3", "--trials", "5"], "Say what to vary"),
        (["--vary", "algorithm.learning_rat=1,2"], "--vary algorithm.learning_rat=1: SGD has no argument"),
        (["--vary", "dim=1,2"], "Did you mean model.layers.0.dim?"),
        (["--resume"], "no sweep of m.yaml under runs to resume"),
        (["--vary", "model.layers.5.dim=1,2"], "list of 2 items"),
        (["--vary", RATES, "--vary", "model.layers.0.dim=4,x,8"], "--vary model.layers.0.dim=x: "),
        (["--vary", RATES, "--vary", "model.layers.0.dim=0,4"], "--vary model.layers.0.dim=0: "),
        (["--vary", "model.layers.0.dim=0.5..8"], "--vary model.layers.0.dim=0.5: "),
        (["--vary", f"{RATE}=-1..1"], f"--vary {RATE}=-1: "),
        (["--vary", RATES, "--vary", "dataset.key=X,Z"], "--vary dataset.key=Z: data.npz has no array 'Z'"),
        (["--vary", RATES, "--vary", RATES], "varied twice"),
        (["--vary", RATES, "--set", f"{RATE}=1"], "both --set and --vary"),
        (["--vary", RATES, "--channel", "y_nll"], "Did you mean 'valid_y_nll'"),
        (["--vary", "model.layers.1.layer_name=y,out"], "With out there is no valid_y_misclass"),
        (["--vary", RATES, "--set", "algorithm.monitoring_dataset=null"], "records nothing"),
        (["--vary", RATES, "--set", "algorithm.termination_criterion=null"], "m.yaml:5:12: A trial would never end"),
        (["--vary", RATES, "--prune"], "Only a search prunes"),
        (["--vary", RATES, "--device", "tpu"], "no device 'tpu'"),
        (["--vary", RATES, "--run-dir", "."], "holds other files"),
        (["--vary", f"{RATE}=0.1..1:n=200", "--vary", f"{EPOCHS}=1..200:step=1"], "40,000 trials"),
        (["--folds", "61"], "too few examples for 61 folds"),
        (["--folds", "1"], "must be at least 2"),
    ],
)
def test_mistakes_are_found_before_any_trial(run, arguments, message):
    assert message in run(*arguments, status=2).err
    assert not os.path.exists("runs")


def test_failed_trials_do_not_end_the_sweep_and_text_stays_text(run):
    run("--vary", "model.layers.0.irange=0.1,null", "--vary", "model.layers.0.istdev=0.1,null", "--run-dir", "clash")
    assert [row["status"] for row in read_results("clash")] == ["finished"] * 3 + ["failed"]
    out = run("--vary", f"{RATE}=1e30,0.1", "--vary", 'model.layers.0.layer_name==1+1,"\\e[31m"').out
    rows = read_results()
    assert [row["status"] for row in rows] == ["finished"] * 2 + ["failed"] * 2
    assert rows[0]["model.layers.0.layer_name"] == "'=1+1"
    assert (
        "no longer finite" in rows[-1]["error"] and "no longer finite" in (SWEEP / "trial-001/output.txt").read_text()
    )
    assert "\x1b" not in out
    assert "No trial finished" in run("--vary", f"{RATE}=1e30,1e31", status=1).err


def test_only_a_search_needs_optuna(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    run("--vary", RATES)
    assert "of the extra 'sweep'" in run("--vary", f"{RATE}=0.01..1", status=2).err


@pytest.mark.slow
def test_a_search_prunes_and_goes_on_after_a_break_as_it_would_have(run, command):
    search = ["--vary", f"{RATE}=1e-5..1:log", "--set", f"{EPOCHS}=5", "--channel", "valid_y_nll", "--trials", "9"]
    run(*search)
    rows = read_results()
    pruned = [row for row in rows if row["status"] == "pruned"]
    assert pruned == rows[-len(pruned) :] and all(row["epochs"] == "2" for row in pruned)
    assert "behind the other trials" in (SWEEP / pruned[0]["folder"] / "run.json").read_text()
    assert read_records(SWEEP / rows[0]["folder"]) == train_alone(command, f"{EPOCHS}=5", f"{RATE}={rows[0][RATE]}")
    for number in (7, 8, 9):
        shutil.rmtree(SWEEP / f"trial-00{number}")
    assert "after 6 trials" in run("--resume").out
    assert [row | {"seconds": 0} for row in read_results()] == [row | {"seconds": 0} for row in rows]
    run("--resume", "--trials", "11", "--no-prune")
    assert [row["status"] for row in read_results() if int(row["trial"]) > 9] == ["finished"] * 2


def test_a_search_of_few_choices_tries_each_once(run):
    run("--vary", "model.layers.0.dim=2..4", "--vary", RATES, "--set", f"{EPOCHS}=1")
    assert len({(row["model.layers.0.dim"], row[RATE]) for row in read_results()}) == len(read_results()) == 6


def test_resuming_refuses_what_would_mix_unlike_trials(run, monkeypatch):
    run("--vary", RATES, "--resume")
    assert "already holds a sweep" in run("--vary", RATES, "--run-dir", SWEEP, status=2).err
    assert "other values for --vary" in run("--vary", f"{RATE}=1,2", "--resume", status=2).err
    assert "it is a grid" in run("--resume", "--trials", "5", status=2).err
    Path("m.yaml").write_text(CONFIG.replace("dim: 6", "dim: 7"))
    assert "model.layers.0.dim is now 7 (it was 6)" in run("--resume", status=2).err
    Path("m.yaml").write_text(f"# A remark changes nothing.\n{CONFIG}")
    (SWEEP / "trial-002/trial.json").write_text("{")
    assert "trial.json is damaged. Delete its folder" in run("--resume", status=2).err
    shutil.rmtree(SWEEP / "trial-002")
    monkeypatch.chdir("runs")
    assert "after 1 trial" in run("--vary", RATES, "--resume", config="../m.yaml").out
    assert len(read_results("m-sweep")) == 2


def test_editing_the_config_meanwhile_changes_no_trial(run):
    module = "from learnkit.extensions import TrainExtension\nclass Editor(TrainExtension):\n"
    module += "    def after_training(self): open('m.yaml', 'a').write('seed: 1\\n')\n"
    write_project(extra="extensions: [!obj:own.Editor {}]\n", module=module)
    original = Path("m.yaml").read_text()
    run("--vary", RATES)
    assert "seed" not in (SWEEP / "trial-002/config.yaml").read_text()
    Path("m.yaml").write_text(original)
    Path("child.yaml").write_text("extends: m.yaml\n")
    assert "has changed. Undo that" in run("--vary", RATES, config="child.yaml", status=2).err


FITTED = [
    *("--set", "dataset.preprocessor=&p !obj:learnkit.datasets.Standardize {std_eps: 0}"),
    *("--set", "dataset.fit_preprocessor=true", "--set", "algorithm.monitoring_dataset.valid.preprocessor=*p"),
    *("--set", "extensions=[!obj:learnkit.extensions.EarlyStopping {channel_name: valid_y_nll}]"),
]


def get_rows(folder, part):
    return learnkit.load_train_file(Path(folder, "config.yaml")).dataset.get_rows(part)


def assert_same_model_but_another_score(first, second):
    models = [learnkit.load(folder) for folder in (first, second)]
    np.testing.assert_array_equal(*(model.get_param_vector() for model in models))
    assert read_records(first)[-1]["fold_objective"] != read_records(second)[-1]["fold_objective"]


def test_cross_validation_refits_the_preprocessor_and_learns_nothing_from_the_fold(run):
    data = write_project()
    out = run("--folds", "3", *FITTED).out
    folds = [SWEEP / f"trial-001/fold-{number}" for number in (1, 2, 3)]
    for folder in folds:
        scaler = StandardScaler().fit(data["X"][get_rows(folder, "train")])
        np.testing.assert_allclose(learnkit.load(folder).recipe.mean, scaler.mean_, atol=1e-6)
    scores = [learnkit.load(folder).monitor.channels["fold_y_nll"].val_record[-1] for folder in folds]
    assert f"fold_y_nll: mean {np.mean(scores):.4g}, standard deviation {np.std(scores, ddof=1):.2g}." in out
    data["X"][get_rows(folds[1], "fold")] += 100
    np.savez("other.npz", **data)
    run("--folds", "3", *FITTED, "--set", "dataset.file=other.npz")
    assert_same_model_but_another_score(folds[1], "runs/m-sweep-2/trial-001/fold-2")


@pytest.mark.slow
def test_cross_validation_of_a_table_learns_nothing_from_the_fold(run, command):
    data = write_project()
    table = pd.DataFrame({"a": data["X"][:, 0], "b": np.where(data["X"][:, 1] > 0, "up", "down"), "y": data["y"]})
    table.loc[::7, "a"] = None
    table.to_csv("t.csv", index=False)
    assert command("init", "t.csv", "--target", "y").status == 0
    run("--folds", "2", "--set", f"{EPOCHS}=2", config="t.yaml")
    rows = get_rows(first := "runs/t-sweep/trial-001/fold-2", "fold")
    table.loc[rows, "a"], table.loc[rows[:9], "b"] = 1000, "new"
    table.to_csv("other.csv", index=False)
    run("--folds", "2", "--set", f"{EPOCHS}=2", "--set", "dataset.dataset.path=other.csv", config="t.yaml")
    assert_same_model_but_another_score(first, "runs/t-sweep-2/trial-001/fold-2")


@pytest.mark.slow
def test_a_search_over_folds_ranks_by_the_mean_and_prunes_on_the_first(run):
    search = ["--vary", f"{RATE}=1e-5..1:log", "--set", f"{EPOCHS}=3", "--channel", "valid_y_nll", "--trials", "8"]
    run(*search, "--folds", "2")
    best, *_, worst = read_results()
    scores = [float(best["fold_1"]), float(best["fold_2"])]
    assert [float(best["fold_y_nll"]), float(best["std"])] == pytest.approx([np.mean(scores), np.std(scores, ddof=1)])
    assert worst["status"] == "pruned" and not (SWEEP / worst["folder"] / "fold-2").exists()
    assert "Split" not in (SWEEP / "best.yaml").read_text()


@pytest.mark.slow
def test_pretraining_does_not_see_the_fold_either(run):
    sets = [part for phase in range(3) for part in ("--set", f"{phase}.{EPOCHS}=1")]
    run("--folds", "2", *sets, "--run-dir", "out", config=CONFIGS / "stacked_autoencoders.yaml")
    assert [read_records(f"out/trial-001/fold-1/phase{n}")[-1]["examples"] for n in (1, 2, 3)] == ["600"] * 3


def test_an_augmentation_goes_round_the_folds(run):
    wrapper = "!obj:learnkit.datasets.Binarizer {raw: !obj:learnkit.datasets.Digits {}}"
    run("--folds", "2", "--set", f"dataset={wrapper}", "--set", f"{EPOCHS}=0", config=CONFIGS / "digits_mlp.yaml")
    train = learnkit.load_train_file("runs/digits_mlp-sweep/trial-001/fold-1/config.yaml")
    for dataset in (train.dataset, train.algorithm.monitoring_dataset["fold"]):
        assert (type(dataset).__name__, len(dataset)) == ("Binarizer", 600)


def test_folds_refuse_to_cut_streams_apart(run):
    sets = [f"--set={each}" for each in [*TEXT, "model.layers.1.dim=4"]]
    outcome = run("--folds", "2", *sets, config=CONFIGS / "char_lstm.yaml", status=2)
    assert "streams that CarryState follows" in outcome.err


def test_a_phase_knows_its_name_as_it_does_in_train(run):
    phase = textwrap.indent(CONFIG + "save_path: ${PYLEARN2_TRAIN_PHASE}.pkl\nsave_freq: 1\n", "  ")
    Path("m.yaml").write_text(f"-{phase[1:]}" * 2)
    run("--vary", f"1.{RATES}")
    assert sorted(os.listdir(SWEEP / "trial-001/saved")) == ["phase1.pkl", "phase2.pkl"]


PLAN_OF_FORMAT_1 = """{
  "format": 1, "config": "m.yaml", "working_directory": ".", "is_search": false,
  "judge": {"channel": "valid_y_nll", "higher_is_better": false},
  "options": {
    "vary": ["algorithm.learning_rate=0.01,0.3"], "overrides": [], "variables": {}, "remap": {}, "trials": null,
    "folds": null, "channel": "valid_y_nll", "higher_is_better": null, "prune": null, "jobs": 1, "seed": null,
    "dtype": null, "engine": null, "device": null, "checkpoint_every": null
  }
}"""
TRIAL_OF_FORMAT_1 = """{
  "format": 1, "number": 1, "settings": {"algorithm.learning_rate": "0.01"},
  "runs": [{"status": "finished", "score": 99.0, "epochs": 2, "seconds": 0.5, "reason": "", "curve": [[0, 100.0]]}]
}"""


def write_sweep_of_format_1(extra=""):
    write_project(extra=extra)
    (SWEEP / "trial-001").mkdir(parents=True)
    resolved = (CONFIG + extra).replace("data.npz", os.path.abspath("data.npz"))
    (SWEEP / "sweep.json").write_text(json.dumps(json.loads(PLAN_OF_FORMAT_1) | {"resolved": resolved}))
    (SWEEP / "trial-001/trial.json").write_text(TRIAL_OF_FORMAT_1)


def list_extensions(judge):
    return f"extensions: [!obj:learnkit.extensions.Metrics {{names: [f1]}}, !obj:learnkit.extensions.{judge}]\n"


@pytest.mark.parametrize("judge", ["EarlyStopping", "MonitorBasedSaveBest", "MonitorBasedLRAdjuster"])
def test_a_sweep_of_format_1_that_minimised_a_score_is_not_resumed(run, judge):
    write_sweep_of_format_1(list_extensions(f"{judge} {{channel_name: valid_f1}}"))
    before = {path: path.is_file() and path.read_bytes() for path in SWEEP.rglob("*")}
    assert "its trials took a lower valid_f1 for better" in run("--resume", status=2).err
    assert {path: path.is_file() and path.read_bytes() for path in SWEEP.rglob("*")} == before
    (SWEEP / "trial-002").mkdir()
    second = TRIAL_OF_FORMAT_1.replace('"number": 1', '"number": 2').replace("0.01", "0.3")
    (SWEEP / "trial-002/trial.json").write_text(second)
    assert "The table of 2 trials" in run("--resume").out


def test_a_trial_that_cannot_be_resumed_is_tried_again(run):
    run("--vary", RATES)
    records, trial = read_records(SWEEP / "trial-002"), SWEEP / "trial-002/trial.json"
    trial.write_text(json.dumps(json.loads(trial.read_text()) | {"runs": [None]}))
    for file in (SWEEP / "trial-002").glob("*.safetensors"):
        file.rename(file.name)
    assert "Cannot resume" in run("--resume").out
    assert [row["status"] for row in read_results()] == ["finished", "crashed"]
    for file in Path().glob("*.safetensors"):
        file.rename(SWEEP / "trial-002" / file)
    run("--resume")
    assert [row["status"] for row in read_results()] == ["finished"] * 2
    assert read_records(SWEEP / "trial-002") == records


@pytest.mark.parametrize("judge", ["{channel_name: valid_y_nll}", "{channel_name: valid_f1, higher_is_better: true}"])
def test_a_sweep_of_format_1_goes_on(run, judge):
    write_sweep_of_format_1(list_extensions(f"MonitorBasedSaveBest {judge}"))
    run("--resume")
    new, old = read_results()
    assert list(new) == ["rank", "trial", "status", "valid_y_nll", RATE, "epochs", "seconds", "folder", "error"]
    assert (new[RATE], old["valid_y_nll"], old["seconds"]) == ("0.3", "99.0", "0.5")
    (SWEEP / "trial-001/trial.json").write_text(TRIAL_OF_FORMAT_1.replace('"format": 1', '"format": 3'))
    assert "is in format 3" in run("--resume", status=2).err
