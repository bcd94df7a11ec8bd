"""What a table decides, and that it decides it from the training rows alone."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import learnkit
from learnkit import InputError
from learnkit.datasets import HeldOut, Split, TableDataset
from learnkit.datasets.preprocessing import RemoveMean
from learnkit.layers import Linear, Softmax
from learnkit.models import MLP
from tests.helpers import assert_same_run, run_in_pieces, small_run


def people(rows=40, seed=0):
    rng = np.random.RandomState(seed)
    frame = pd.DataFrame({"age": rng.uniform(20, 70, rows), "city": rng.choice(["Oslo", "Rome", "NA"], rows)})
    return frame.assign(label=np.where(frame.age > 45, "old", "young"))


def test_encodings_are_scikit_learns():
    frame = people()
    dataset = TableDataset(frame, "label")
    parts = StandardScaler().fit_transform(frame[["age"]]), OneHotEncoder().fit_transform(frame[["city"]]).toarray()
    np.testing.assert_allclose(dataset.X, np.hstack(parts))
    assert dataset.y.ravel().tolist() == (frame.label == "young").tolist()


def test_gaps_get_the_median_and_a_mark():
    dataset = TableDataset(pd.DataFrame({"a": [1, None, 2, 9], "y": list("pqpq")}), "y")
    np.testing.assert_allclose(dataset.X[:, 0], (np.array([1, 2, 2, 9]) - 4) / np.std([1, 2, 9]))
    assert dataset.X[:, 1].tolist() == [0, 1, 0, 0]


def test_dates_a_week_apart_share_their_place_in_the_week():
    X = TableDataset(pd.DataFrame({"d": pd.date_range("2024-01-01", periods=20), "y": np.arange(20.0)}), "y").X
    assert X.shape == (20, 3) and (np.diff(X[:, 0]) > 0).all()
    np.testing.assert_allclose(X[0, 1:], X[7, 1:], atol=1e-9)
    assert not np.allclose(X[0, 1:], X[3, 1:])


@pytest.mark.parametrize(
    ("values", "arguments", "classes"),
    [
        ([10, 2, 1] * 20, {}, ["1", "2", "10"]),
        ([True, False] * 30, {}, ["False", "True"]),
        (["Yes", "Yes", "yes", "NO"] * 15, {}, ["NO", "Yes"]),
        (["a", "A", "+", "-"] * 15, {}, ["+", "-", "A", "a"]),
        (["NA", "EU"] * 30, {"classes": ["NA", "EU", "AS"]}, ["NA", "EU", "AS"]),
        ([0.5, 1.5] * 30, {"task": "classification"}, ["0.5", "1.5"]),
        ([0.5, 1.5] * 30, {}, None),
        (range(60), {}, None),
        ([1, 2, 3] * 20, {"task": "regression"}, None),
    ],
)
def test_the_task(values, arguments, classes):
    assert TableDataset(people(60).assign(label=values), "label", **arguments).get_recipe().classes == classes


def test_what_is_left_out_is_logged(caplog):
    caplog.set_level(logging.INFO, "learnkit")
    frame = people().assign(
        CustomerId=range(40), note=[f"n{i}" for i in range(40)], unit="kg", zip=["0150", "9000"] * 20
    )
    recipe = TableDataset(frame, "label", ignore=["City"]).get_recipe()
    assert (recipe.feature_names, recipe.id_column) == (["age", "zip"], "CustomerId")
    assert recipe.features[1].categories == ["0150", "9000"]
    assert all(repr(name) in caplog.text for name in frame.columns)
    assert TableDataset(frame, "label", features=["unit", "note"]).get_recipe().feature_names == ["unit", "note"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": ["age", "label"]}, "is the target"),
        ({"features": ["aeg"]}, "Did you mean 'age'"),
        ({"ignore": ["age", "city"]}, "no column to learn from"),
        ({"classes": ["old", "new"]}, "column 'label': 'young' is not one of the classes"),
        ({"task": "regression"}, "row 1, column 'label': 'old' is not a number"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(InputError, match=message):
        TableDataset(people(), "label", **arguments).get_recipe()


def test_a_monitoring_table_takes_the_training_encodings(caplog):
    train = people()
    valid = pd.DataFrame({"LABEL": "young", "city": ["Rome", "Paris"], "age": [30, 40]})
    monitored = TableDataset(valid, "label")
    training = TableDataset(train, "label", preprocessor=RemoveMean())
    small_run(1, MLP([Softmax()]), training, monitoring_dataset=monitored).main_loop()
    shares = train.city.value_counts(normalize=True).sort_index().to_numpy()
    np.testing.assert_allclose(monitored.X[:, 0], (valid.age - train.age.mean()) / train.age.std(ddof=0))
    np.testing.assert_allclose(monitored.X[:, 1:], [[0, 0, 1] - shares, [0, 0, 0]], atol=1e-12)
    assert monitored.y.ravel().tolist() == [1, 1]
    assert "column 'city': 1 row had a category unseen" in caplog.text


def test_a_monitoring_table_takes_the_training_tables_gaps():
    training = TableDataset(pd.DataFrame({"a": [1, -1, 3, 5], "y": list("pqpq")}), "y", missing_values=[-1])
    monitored = TableDataset(pd.DataFrame({"a": [-1], "y": ["p"]}), "y")
    monitored.follow(training)
    assert monitored.X.tolist() == [[0, 1]]


def test_a_split_fits_on_its_training_rows_alone():
    frame = people().assign(age=np.arange(40.0), city=["Oslo", "Rome"] * 15 + ["Paris"] * 10)
    split = Split(TableDataset(frame, "label"), 0.25, order_by="age")
    [ages, cities] = HeldOut(split).get_recipe().features
    assert (ages.mean, cities.categories) == (14.5, ["Oslo", "Rome"])
    [X] = HeldOut(split).get(["features"], np.array([0]))
    np.testing.assert_allclose(X, [[15.5 / np.arange(30).std(), 0.5, 0.5]])


def test_a_regression_in_large_units_trains_at_a_usual_rate():
    frame = people().assign(label=lambda frame: 1e6 + 5e4 * frame.age)
    run = small_run(15, MLP([Linear()]), TableDataset(frame, "label"))
    run.main_loop()
    np.testing.assert_allclose(learnkit.predict(run.model, frame).prediction, frame.label, rtol=0.01)


def test_a_split_table_resumes_exactly_and_refuses_another_file():
    def make_run():
        split = Split(TableDataset("people.csv", "label"))
        return small_run(2, MLP([Softmax()]), split, monitoring_dataset={"valid": HeldOut(split)})

    people().to_csv("people.csv", index=False)
    whole = make_run()
    whole.main_loop()
    assert_same_run(run_in_pieces(make_run, [3, 5]).model, whole.model)
    people(seed=1).to_csv("people.csv", index=False)
    with pytest.raises(InputError, match="cannot keep each row in its part"):
        run_in_pieces(make_run, [])


def test_a_mistake_in_the_table_points_at_the_config(command):
    people().assign(age=["x", *range(39)]).to_csv("people.csv", index=False)
    Path("c.yaml").write_text(
        "!obj:learnkit.Train\n"
        "dataset: !obj:learnkit.datasets.Split\n"
        "  dataset: !obj:learnkit.datasets.TableDataset {path: people.csv, target: label}\n"
        "model: !obj:learnkit.models.SoftmaxRegression {}\n"
        "algorithm: !obj:learnkit.algorithms.SGD {learning_rate: 0.1, batch_size: 8}\n"
    )
    status, _, error = command("train", "c.yaml", "--dry-run")
    assert status == 2 and error.startswith("c.yaml:3:") and "row 2, column 'age'" in error
