"""A run that stops being finite says in which batch, term and line that began."""

import inspect
import json
import re
from pathlib import Path

import pytest
import torch
from torch import nn

import learnkit
from learnkit import RunError, Train
from learnkit.algorithms import SGD
from learnkit.costs import SumOfCosts
from learnkit.extensions import EarlyStopping, Piecewise, Schedule
from learnkit.rules import Adam
from learnkit.termination import EpochCounter

MODULE = """\
import torch


def rows():
    x = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
    return [(x[row], x[row].sum(), row) for row in range(40)]


def fit(model, batch):
    x, y, _ = batch
    scores = model(x).masked_fill(torch.tensor([False, True]), -torch.inf)
    return (scores.logsumexp(1) - y).square().mean()


def planted(model, batch, armed=0.0):
    x, _, rows = batch
    kept = 1 - armed * (rows == 17).any()
    return (model(x).square().mean() * kept) / kept
"""
CONFIG = """\
!obj:learnkit.Train
dataset: !obj:own.rows {}
model: !obj:torch.nn.Linear {in_features: 3, out_features: 2}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !obj:learnkit.costs.SumOfCosts
    costs: [!import own.fit, !obj:learnkit.costs.FunctionCost {function: !import own.planted, arguments: {armed: 0.0}}]
  learning_rule: !obj:learnkit.rules.Adam {}
  batch_size: 8
  train_iteration_mode: sequential
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 6}
extensions:
  - !obj:learnkit.extensions.Schedule
    {hyperparameter: armed, curve: !obj:learnkit.extensions.Piecewise {values: {3: 1}}}
"""


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_a_planted_division_is_found_by_batch_term_and_line(command, engine):
    Path("own.py").write_text(MODULE)
    Path("c.yaml").write_text(CONFIG)
    outcome = command("train", "c.yaml", "--engine", engine)
    assert outcome.status == 1
    assert (
        "NaN came in batch 3 of epoch 4 (batch 18 of the run), from div in term 1 of the cost (planted)" in outcome.err
    )
    assert "own.py:18: return (model(x).square().mean() * kept) / kept" in outcome.err
    assert "not to blame" in outcome.err and "had not grown" in outcome.out and "too high" not in outcome.out
    assert re.findall(r"^epoch (\d)", outcome.out, re.MULTILINE) == list("0123")
    saved = torch.load("runs/c/not_finite.pt")
    assert saved["batch"][2].tolist() == list(range(16, 24))
    assert json.loads(Path("runs/c/run.json").read_text())["batches"] == 20

    shorter = ["--set=algorithm.termination_criterion=!obj:learnkit.termination.BatchCounter {max_batches: 17}"]
    assert command("train", "c.yaml", *shorter, "--run-dir", "before", "--engine", "eager").status == 0
    torch.testing.assert_close(saved["weights"], dict(learnkit.load("before").state_dict()))


def fail(cost, rows=None, model=None, extensions=(), rate=0.01, run_dir=None, **sgd):
    torch.manual_seed(0)
    rows = rows or list(torch.randn(20, 3))
    algorithm = SGD(rate, cost, 5, termination_criterion=EpochCounter(30), train_iteration_mode="sequential", **sgd)
    with pytest.raises(RunError) as caught:
        Train(rows, model or nn.Linear(3, 3), algorithm, extensions=extensions, run_dir=run_dir).main_loop()
    return str(caught.value)


def square(model, x):
    return model(x).square().mean()


def root(model, x):
    zeros = model(x) * 0
    return zeros.sqrt().mean()


def test_a_gradient_is_traced_to_the_line_of_its_forward_pass():
    message = fail(SumOfCosts([square, root]))
    assert "from the gradient of" in message and "term 1 of the cost (root)" in message
    assert f"test_divergence.py:{inspect.getsourcelines(root)[1] + 2}: return zeros.sqrt().mean()" in message


def test_a_harmless_infinity_is_passed_over():
    def guarded(model, x):
        unused = x.new_zeros(3).log().exp()
        return square(model, x + unused)

    assert "term 1 of the cost (root)" in fail(SumOfCosts([guarded, root]))


def test_bad_data_is_blamed():
    rows = list(torch.randn(20, 3))
    rows[12] = torch.tensor([0, torch.nan, 0])
    assert "batch 3 of epoch 1 (batch 3 of the run), as part of the data" in fail(square, rows)


class Log(nn.Module):
    def forward(self, x):
        return x.log()


def test_the_layer_is_named():
    message = fail(square, model=nn.Sequential(nn.Linear(3, 3), Log()))
    assert "from log in the layer '1', within the cost (square)" in message


@pytest.mark.parametrize("rate", [30, 3e38])
def test_the_rate_is_blamed_when_the_weights_have_grown(rate):
    assert "Try a lower learning rate" in fail(square, [10 * row for row in torch.randn(20, 3)], rate=rate)


def test_a_replay_draws_the_same_noise_and_writes_no_model(monkeypatch):
    monkeypatch.setattr("learnkit.train.rewinding._MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("learnkit.train.rewinding._TRAINING_PER_MARK", 1e9)
    draws, written = [], []
    monkeypatch.setattr("learnkit.train.model_files.write_packed", lambda path, packed: written.append(path.name))

    def unlucky(model, x):
        is_kept = torch.rand(()) > 0.03
        draws.append(is_kept.item()) if model.training else None
        return square(model, x) * is_kept / is_kept

    extensions = [EarlyStopping("running_objective", patience=50), Schedule("learning_rate", Piecewise({1: 0.02}))]
    message = fail(unlucky, extensions=extensions, learning_rule=Adam(), run_dir="run")
    batch = draws.index(False) + 1
    assert batch > 8 and f"(batch {batch} of the run)" in message
    assert 0 < written.count("best.pkl") <= (batch - 1) // 4
