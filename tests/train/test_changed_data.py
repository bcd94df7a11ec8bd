"""A file that is edited under a run leaves no wrong model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import learnkit
from learnkit.costs import Default, SumOfCosts, WeightDecay
from learnkit.extensions import MonitorBasedSaveBest
from tests.helpers import blobs, small_run
from tests.sweeps.test_sweep_command import InlinePool

CONFIG = """\
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.%(kind)s {path: train.csv, %(options)s}
model: !obj:learnkit.models.SoftmaxRegression {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.5
  batch_size: 20
  monitoring_dataset: {valid: !obj:learnkit.datasets.%(kind)s {path: valid.csv, %(options)s}}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 2}
extensions: [!obj:learnkit.extensions.MonitorBasedSaveBest {channel_name: valid_objective}]
"""
RESUME = ["train", "net.yaml", "--resume", "--set", "algorithm.termination_criterion.max_epochs=5"]


def make_table(seed, rows=200, draw=lambda rng, shape: rng.randn(*shape).round(3)):
    X = draw(np.random.RandomState(seed), (rows, 3))
    return pd.DataFrame({"y": (X[:, 0] > X[:, 1]).astype(int), **dict(zip("abc", X.T, strict=True))})


@pytest.fixture
def begin(command):
    def run(kind="TableDataset", **how):
        Path("net.yaml").write_text(CONFIG % {"kind": kind, "options": "target: y" * (kind == "TableDataset")})
        tables = make_table(0, **how), make_table(1, **how)
        for name, table in zip(("train.csv", "valid.csv"), tables, strict=True):
            table.to_csv(name, index=False)
        assert command("train", "net.yaml").status == 0
        return tables

    return run


def test_the_best_model_is_sought_anew_when_its_data_changes(begin, command):
    for name, table in zip(("train.csv", "valid.csv"), begin(), strict=True):
        table.assign(y=1 - table.y).to_csv(name, index=False)
    assert command(*RESUME).status == 0
    assert learnkit.analysis.evaluate("runs/net", "valid.csv")["metrics"]["accuracy"] > 0.9


def test_it_is_kept_when_the_rows_are_only_sorted(begin, command):
    begin()[1].sort_values("a").to_csv("valid.csv", index=False)
    assert command(*RESUME).status == 0 and not Path("runs/net/best.old.pkl").exists()


@pytest.mark.parametrize(
    ("kind", "edit", "reason"),
    [
        ("CSVDataset", lambda table: table[list("ycba")].round(2), "another order"),
        ("TableDataset", lambda table: table.assign(a=table.a / 1000), "another scale"),
        ("TableDataset", lambda table: table.assign(a=table.a * 1000), "another scale"),
    ],
)
def test_columns_that_mean_something_else_are_refused(begin, command, kind, edit, reason):
    for name, table in zip(("train.csv", "valid.csv"), begin(kind), strict=True):
        edit(table).to_csv(name, index=False)
    before = Path("runs/net/model.pkl").read_bytes()
    assert reason in command(*RESUME).err and Path("runs/net/model.pkl").read_bytes() == before


def test_rows_that_repeat_by_chance_are_no_leak(begin, command):
    how = {"draw": lambda rng, shape: rng.randint(1, 10, shape)}
    train, valid = begin(**how)
    pd.concat([train, make_table(2, 40, **how)]).to_csv("train.csv", index=False)
    assert command(*RESUME).status == 0
    pd.concat([train, valid]).to_csv("train.csv", index=False)
    assert "shares" in command(*RESUME).err


def test_prepared_rows_go_by_name_too(begin):
    valid = begin("CSVDataset")[1]
    straight, turned = (
        learnkit.predict("runs/net", valid[list(order)], preprocessing=False) for order in ("abc", "cba")
    )
    pd.testing.assert_frame_equal(straight, turned)


def test_a_sweep_is_not_resumed_on_other_data(begin, command, monkeypatch):
    monkeypatch.setattr("learnkit.sweeps.sweep.Pool", InlinePool)
    begin()
    assert command("sweep", "net.yaml", "--vary", "seed=0,1", "--channel", "valid_objective").status == 0
    assert pd.read_csv("runs/net-sweep/results.csv").valid_objective.nunique() == 2
    make_table(5).to_csv("valid.csv", index=False)
    assert "valid.csv has changed" in command("sweep", "net.yaml", "--resume").err


def test_a_split_that_cannot_keep_its_rows_out_of_a_fit_is_refused():
    inner = learnkit.datasets.Split(learnkit.datasets.TableDataset(make_table(0), "y"))
    with pytest.raises(learnkit.InputError, match="would see the rows"):
        learnkit.datasets.Split(inner)


def test_the_best_objective_is_sought_anew_when_the_cost_is_edited():
    def train(epochs, decay):
        best, cost = MonitorBasedSaveBest("objective"), SumOfCosts([Default(), WeightDecay(decay)])
        folder = {"run_dir": "run", "resume": True}
        small_run(epochs, extensions=best, cost=cost, monitoring_dataset=blobs(), train=folder).main_loop()
        return learnkit.load("run/best.pkl").monitor.get_epochs_seen()

    assert (train(3, 0.0), train(5, 0.2)) == (3, 5)
