"""What ``init`` writes for a table, from training to prediction, evaluation and export."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit

import learnkit
from learnkit import InputError, Train
from learnkit.algorithms import SGD
from learnkit.analysis import evaluate, export
from learnkit.analysis.estimators import Classifier, Regressor
from learnkit.costs import BinaryCrossEntropy, CategoricalCrossEntropy, Default
from learnkit.datasets import DenseDesignMatrix, TableDataset
from learnkit.inference.baselines import predict_constant, predict_linear
from learnkit.layers import CategoryEmbedding, Linear, NumberEmbedding, Sigmoid, Softmax
from learnkit.models import MLP
from learnkit.rules import Adam
from learnkit.spaces import ColumnSpace, VectorSpace
from learnkit.termination import EpochCounter

SHORT = [
    "--set=algorithm.termination_criterion.max_epochs=4",
    "--set=algorithm.batches_per_iter=15",
    "--set=model.size=3",
]


def make_table(rows=400, seed=0):
    rng = np.random.RandomState(seed)
    frame = pd.DataFrame({"size": rng.randn(rows), "noise": rng.randn(rows), "town": rng.choice(list("abc"), rows)})
    price = 1000 + 100 * frame["size"] + 200 * (frame.town == "a") + rng.randn(rows)
    return frame.assign(price=price.round(), sold=np.where(frame["size"] + rng.randn(rows) / 2 > 0.8, "yes", "no"))


def train(command, frame, *options):
    frame.to_csv("t.csv", index=False)
    assert command("init", "t.csv", *options).status == 0
    outcome = command("train", "t.yaml", *SHORT[: 2 if "--fast" in options else 3])
    assert outcome.status == 0 and all("left out" in line for line in outcome.err.splitlines())
    return outcome.out


def test_two_classes_are_judged_as_scikit_learn_does_and_shown(command):
    said = train(command, make_table(), "--target=sold", "--ignore=price")
    assert "a linear model" in said and "a constant" in said
    [facts] = json.loads(Path("runs/t/run.json").read_text())["survey"]["targets"]
    assert facts["scores"]["model"]["log loss"] == pytest.approx(
        pd.read_csv("runs/t/monitor.csv").valid_y_nll.iloc[-1], 1e-5
    )
    assert next(iter(facts["importance"])) == "size"

    test = make_table(seed=1)
    truth, found = test.sold == "yes", learnkit.predict("runs/t", test, threshold=0.3, deviation=True)
    assert ((found.prediction == "yes") == (found.p_yes >= 0.3)).all()
    model = learnkit.load("runs/t")
    X = TableDataset(test, "sold", ignore="price", embed=True)
    X.take_recipe(model.recipe)
    np.testing.assert_allclose(found.std_p_yes, model.deviation(X.X)[:, 1].detach(), atol=1e-6)
    with pytest.raises(InputError, match="recipe of its ensemble"):
        learnkit.predict(model.members[0], np.zeros((1, 3)))

    result = evaluate(model, test, threshold=0.3, importance=True)
    wanted = {
        "average_precision": metrics.average_precision_score(truth, found.p_yes),
        "brier": metrics.brier_score_loss(truth, found.p_yes),
        "f1": metrics.f1_score(truth, found.p_yes >= 0.3),
        "roc_auc": metrics.roc_auc_score(truth, found.p_yes),
        "calibration_error": (found.p_yes - truth).groupby((found.p_yes * 10).astype(int)).sum().abs().sum()
        / len(test),
    }
    assert {name: result["metrics"][name] for name in wanted} == pytest.approx(wanted, 1e-4)
    precision, recall, _ = metrics.precision_recall_curve(truth, found.p_yes)
    best = result["best_threshold"]
    assert best["f1"] == pytest.approx((2 * precision * recall / (precision + recall + 1e-12)).max())
    assert best["f1"] == pytest.approx(metrics.f1_score(truth, found.p_yes >= best["threshold"]))
    assert result["importance"]["size"] > 10 * abs(result["importance"]["noise"])

    test.to_csv("test.csv", index=False)
    assert "loss added by shuffling" in command("evaluate", "runs/t", "test.csv", "--importance").out
    for arguments in (["inspect"], ["report", "-o", "r.html"], ["plot", "--weights", "-o", "w.png"]):
        assert command(arguments[0], "runs/t", *arguments[1:]).status == 0
    assert "What it goes by" in Path("r.html").read_text()


def test_several_targets_of_mixed_kinds_with_gaps(command):
    frame = make_table()
    frame.loc[:99, "price"], frame.loc[90:149, "sold"] = np.nan, None
    said = train(command, frame, "--target=price", "--target=sold")
    assert "price, on 300 held-out rows" in said and "sold, on 340 held-out rows" in said
    assert {"valid_price_r2", "valid_sold_f1"} <= set(pd.read_csv("runs/t/monitor.csv"))
    test = make_table(seed=1)
    test.drop(columns=["price", "sold"]).to_csv("new.csv", index=False)
    for _ in range(2):
        assert command("predict", "runs/t", "new.csv", "-o", "out.csv").status == 0
    found = pd.read_csv("out.csv")
    assert list(found) == ["prediction_price", "prediction_sold", "p_sold_no", "p_sold_yes"]
    result = evaluate("runs/t", test)["metrics"]
    assert (
        result["price_r2"] == pytest.approx(metrics.r2_score(test.price, found.prediction_price))
        and result["price_r2"] > 0.9
    )
    assert result["sold_accuracy"] == (found.prediction_sold == test.sold).mean() > 0.8
    assert evaluate("runs/t", frame, "sold")["examples"] == 340

    export("runs/t", "m.onnx")
    X = test[["size", "noise"]].assign(town=test.town.map("abc".index)).to_numpy(np.float32)
    prices, chances = onnxruntime.InferenceSession("m.onnx").run(None, {"features": X})
    np.testing.assert_allclose(np.hstack([prices, chances]), found.drop(columns="prediction_sold"), 1e-4, 1e-5)


def test_weights_of_rows_count(command):
    frame = pd.DataFrame(
        {"x": np.arange(200) // 2 % 5 / 3, "y": np.arange(200) % 2 * 10.5, "w": 1 + np.arange(200) % 2 * 8}
    )
    train(command, frame, "--target=y", "--weights=w", "--task=regression", "--fast")
    assert learnkit.predict("runs/t", frame[["x"]]).prediction.mean() == pytest.approx(0.9 * 10.5, abs=0.5)
    outcome = command("train", "t.yaml", "--set", "algorithm.cost=null")
    assert outcome.status == 2 and "weights_source" in outcome.err


@pytest.mark.parametrize("given", ["balanced", {"yes": 3}, {True: 3}])
@pytest.mark.parametrize(
    ("kind", "last"),
    [
        (Default, Softmax(2)),
        (Default, Sigmoid(1)),
        (CategoricalCrossEntropy, Softmax(2)),
        (BinaryCrossEntropy, Sigmoid(1)),
    ],
)
def test_classes_are_weighted_by_name_or_balanced(kind, last, given):
    table = TableDataset(pd.DataFrame({"x": [0.5, 1, 2, 4], "y": ["no", "yes", "no", "no"]}), "y")
    model, cost = MLP([last], nvis=1), kind(class_weights=given)
    cost.setup(model, table)
    X, Y = next(table.iterator(batch_size=4, data_specs=cost.get_data_specs(model)))
    losses = F.binary_cross_entropy(model(X)[:, -1], Y[:, -1], reduction="none")
    weights = torch.tensor([2 / 3, 2, 2 / 3, 2 / 3] if given == "balanced" else [1, 3, 1, 1])
    torch.testing.assert_close(cost.expr(model, (X, Y)), (losses * weights).mean())


def test_every_category_is_told_apart_and_an_unseen_one_gets_the_fallback():
    codes = np.tile(np.arange(300), 4)
    frame = pd.DataFrame({"shop": [f"s{code}" for code in codes], "y": 50.5 + 10 * (codes % 2)})
    table = TableDataset(frame, "y", embed=True)
    with pytest.raises(InputError, match="CategoryEmbedding first"):
        MLP([Linear()]).bind(table)
    model = MLP([NumberEmbedding(), CategoryEmbedding(2, dropout=0.1, gain_lr_scale=0), Linear()])
    algorithm = SGD(0.03, batch_size=200, learning_rule=Adam(), termination_criterion=EpochCounter(30))
    Train(table, model, algorithm).main_loop()
    assert (learnkit.predict(model, frame).prediction - frame.y).abs().max() < 2.5
    assert learnkit.predict(model, {"shop": "new"}).prediction[0] == pytest.approx(55.5, abs=1.5)
    assert model.h1.W[0].abs().sum() > 0


@pytest.mark.parametrize("code", [4, -1, 1.5])
def test_a_code_that_its_column_lacks_is_refused_in_training(code):
    rows = DenseDesignMatrix(X=np.array([[1, 0.5, 2], [code, -7.5, 0]]), y=np.ones((2, 1)))
    model = MLP([CategoryEmbedding(), Linear(1)], input_space=ColumnSpace([3, "number", 2]))
    with pytest.raises(InputError, match=f"Column 0 has the code {code}, .* 1 to 3"):
        Train(rows, model, SGD(0.1, batch_size=2, termination_criterion=EpochCounter(1))).main_loop()


def test_a_code_that_its_column_lacks_never_reads_the_vector_of_another():
    model = MLP([CategoryEmbedding(2)], input_space=ColumnSpace([3, 2])).eval()
    unknown = model(torch.zeros(1, 2))
    assert torch.equal(model(torch.tensor([[5.0, -1], [-2, 3]])), unknown.expand(2, -1))
    assert (model(torch.tensor([[3.0, 2]])) != unknown).all()


@pytest.mark.parametrize("classes", [None, 3])
def test_the_baselines_are_those_of_scikit_learn(classes):
    rng = np.random.RandomState(0)
    X, folds = rng.randn(300, 4), np.append(np.arange(240) % 3, [-1] * 60)
    X = (X - X.mean(0)) / X.std(0)
    y = (X[:, :3] + rng.randn(300, 3)).argmax(1) if classes else X[:, 0] + rng.randn(300)
    model, method = (LogisticRegression(), "predict_proba") if classes else (Ridge(), "predict")
    wanted, counts = np.empty((240, classes or 1)), rng.rand(300) * 2
    for fit, held in PredefinedSplit(folds).split():
        wanted[held] = getattr(model.fit(X[fit], y[fit], counts[fit]), method)(X[held]).reshape(len(held), -1)
    np.testing.assert_allclose(next(predict_linear(X, VectorSpace(4), y, folds, classes, counts)), wanted, atol=0.01)
    mean = np.average((y == 0 if classes else y)[folds != 0], weights=counts[folds != 0])
    assert predict_constant(y, folds, classes, counts)[0, 0] == pytest.approx(mean, abs=1e-6)


def test_the_closing_scores_weigh_rows_as_the_cost_does(command):
    good, bad = make_table(200), make_table(400, seed=1)
    bad = bad.assign(sold=np.where(bad.sold == "yes", "no", "yes"), w=np.arange(400) % 2 / 1000)
    said = train(command, pd.concat([good.assign(w=1), bad]), "--target=sold", "--ignore=price", "--weights=w")
    [facts] = json.loads(Path("runs/t/run.json").read_text())["survey"]["targets"]
    assert "on 400 held-out rows, weighted" in said and "too high" not in said
    assert min(facts["scores"][name]["accuracy"] for name in ("model", "linear")) > 0.8


def test_fewer_groups_than_members_and_a_rare_target(command):
    frame = make_table(100).assign(site=np.arange(100) % 2)
    frame.loc[frame.site == 1, "price"] = np.nan
    said = train(command, frame, "--target=price", "--target=sold", "--group-by=site")
    assert "sold, on 100 held-out rows" in said and "price, on" not in said


def test_a_tiny_table_of_noise_shows_no_skill(command):
    rng = np.random.RandomState(0)
    pd.DataFrame(rng.randn(24, 3), columns=list("abc")).assign(y=["p", "q"] * 12).to_csv("t.csv", index=False)
    command("init", "t.csv", "--target=y")
    assert command("train", "t.yaml", "--set=algorithm.batches_per_iter=3").status == 0
    assert pd.read_csv("runs/t/monitor.csv").valid_y_nll.iloc[-1] > 0.85 * np.log(2)


def test_members_that_keep_their_first_weights_on_noise_are_not_told_to_raise_the_rate(command):
    rng = np.random.RandomState(0)
    pd.DataFrame(rng.randn(24, 30)).add_prefix("x").assign(y=["p", "q"] * 12).to_csv("t.csv", index=False)
    command("init", "t.csv", "--target=y")
    outcome = command("train", "t.yaml", "--set=algorithm.termination_criterion.max_epochs=15")
    assert pd.read_csv("runs/t/monitor.csv").valid_y_nll.nunique() == 1 and "too low" not in outcome.out


def test_the_estimators_have_the_same_defaults():
    frame = make_table(24)
    X = frame[["size", "noise"]] * 1000
    regressor = Regressor().fit(X, np.column_stack([X["size"] + 5000, X.noise]))
    assert type(regressor.model_).__name__ == "Ensemble"
    assert regressor.score(X, np.column_stack([X["size"] + 5000, X.noise])) > 0.9
    labels = np.where(X["size"] > 0, "big", "small")
    assert Classifier(random_state=0).fit(X, labels).score(X, labels) > 0.9
