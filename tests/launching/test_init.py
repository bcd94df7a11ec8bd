"""The config that ``learnkit init`` writes trains well as it stands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import learnkit


def score_from_scratch(command, frame, score):
    train, test = train_test_split(frame, random_state=0)
    train.to_csv("table.csv", index=False)
    test.drop(columns="target").to_csv("new.csv", index=False)
    assert command("init", "table.csv", "--target", "target").status == 0
    assert command("train", "table.yaml", "--engine", "eager").status == 0
    Path("table.csv").unlink()
    assert command("predict", "runs/table", "new.csv", "-o", "out.csv").status == 0
    return score(test.target, pd.read_csv("out.csv").prediction)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wine", "breast_cancer", "diabetes"])
def test_it_keeps_up_with_a_linear_model(command, name):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
    linear, score = (
        (Ridge(), metrics.r2_score) if name == "diabetes" else (LogisticRegression(), metrics.accuracy_score)
    )
    X, new, y, truth = train_test_split(frame.drop(columns="target"), frame.target, random_state=0)
    baseline = score(truth, make_pipeline(StandardScaler(), linear).fit(X, y).predict(new))
    assert score_from_scratch(command, frame, score) >= baseline - 0.03


@pytest.mark.slow
@pytest.mark.parametrize("rows", [500, 3400])
def test_it_learns_what_no_linear_model_can(command, rows):
    frame = pd.DataFrame(np.random.RandomState(0).randn(rows, 4), columns=list("abcd"))
    assert score_from_scratch(command, frame.assign(target=100 * frame.a * frame.b), metrics.r2_score) > 0.9


def test_odd_names_and_options_reach_the_config(command, monkeypatch):
    target = 'yes: "100%(net)s" #1 \U0001f600'
    frame = pd.DataFrame({"no": np.arange(20) % 3, "shop": np.arange(20) // 2, target: np.arange(20) % 2})
    frame.to_csv("my table.csv.gz", index=False)
    options = ["--categorical", "no", "--group-by", "shop", "--task", "regression", "-o", "configs/c.yaml"]
    assert command("init", "my table.csv.gz", "--target", target, *options).status == 0
    monkeypatch.chdir("configs")
    recipe = learnkit.load_train_file("c.yaml").dataset.get_recipe()
    assert (recipe.target.name, recipe.classes, recipe.feature_names) == (target, None, ["no"])
    assert recipe.features[0].categories == ["0", "1", "2"]


def test_nothing_is_overwritten_or_written_for_a_mistake(command):
    pd.DataFrame({"a": range(20), "label": [0, 1] * 10}).to_csv("t.csv", index=False)
    status, _, err = command("init", "t.csv", "--target", "lable")
    assert status == 2 and "Did you mean 'label'" in err and not Path("t.yaml").exists()
    Path("t.yaml").write_text("mine")
    assert command("init", "t.csv", "--target", "label").status == 2 and Path("t.yaml").read_text() == "mine"
    assert command("init", "t.csv", "--target", "label", "-o", "t.csv", "--force").status == 2
    assert command("init", "t.csv", "--target", "label", "--force").status == 0
    assert command("check", "t.yaml").status == 0
