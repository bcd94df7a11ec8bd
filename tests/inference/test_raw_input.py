"""A model knows the names, units and range of its raw input."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_wine

import learnkit
from learnkit.algorithms import SGD
from learnkit.analysis import evaluate
from learnkit.datasets import (
    AugmentedDataset,
    CSVDataset,
    DenseDesignMatrix,
    Digits,
    GlobalContrastNormalization,
    NpyDataset,
    Preprocessor,
    SequenceDataset,
    Split,
    Standardize,
    TableDataset,
    TorchDataset,
)
from learnkit.datasets.ranges import spread_rows
from learnkit.errors import InputError
from learnkit.layers import LSTM, Softmax
from learnkit.models import MLP
from learnkit.termination import EpochCounter
from tests.helpers import run_in_pieces

WINE, KINDS = load_wine(return_X_y=True, as_frame=True)
X, Y = WINE.to_numpy(), KINDS.to_numpy()


def train(dataset, model=None, **options):
    model = model or MLP([Softmax(irange=0.001)])
    algorithm = SGD(1e-6, batch_size=32, termination_criterion=EpochCounter(1), **options)
    learnkit.Train(dataset, model, algorithm).main_loop()
    learnkit.save("model.pkl", model)
    return learnkit.load("model.pkl")


def is_refused(model, rows):
    try:
        learnkit.predict(model, rows)
    except InputError as error:
        assert "--any-scale" in str(error)
        assert len(learnkit.predict(model, rows, any_scale=True)) == len(rows)
        return True
    return False


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


def streamed_file():
    np.save("X.npy", X)
    return NpyDataset("X.npy", "r", y=Y, preprocessor=Standardize(), fit_preprocessor=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: DenseDesignMatrix(X=X, y=Y),
        lambda: DenseDesignMatrix(X=X, y=Y, preprocessor=Standardize(), fit_preprocessor=True),
        lambda: Split(DenseDesignMatrix(X=X, y=Y), preprocessor=Standardize()),
        lambda: TableDataset(WINE.assign(kind=KINDS), "kind"),
        lambda: TorchDataset(list(zip(X, Y, strict=True))),
        lambda: TorchDataset(Stream()),
        streamed_file,
    ],
)
def test_rows_on_another_scale_are_refused_whatever_the_dataset(make):
    model = train(make(), train_iteration_mode="sequential")
    one_column = np.where(np.arange(13) == 2, 1000, 1)
    for wrong in (X * 100, X / 100, X * one_column, X / one_column, (X - X.mean(0)) / X.std(0)):
        assert is_refused(model, wrong)
    outliers = np.vstack([X[:5], X[:2] * 1000])
    for right in (X, X[:1], X[:1] * one_column, X[-3:], outliers, X * 2.5, X / 2.5, X + 3 * X.std(0), X * 0):
        assert not is_refused(model, right)


@pytest.mark.parametrize("top", [1, 255])
@pytest.mark.parametrize("kind", ["flat", "images", "cropped", "normalised"])
def test_pixels_are_refused_on_the_other_scale_alone(kind, top):
    digits, test = Digits(), Digits("test").get_topological_view()[:200] * top
    features = {"X": digits.X * top} if kind == "flat" else {"topo_view": digits.get_topological_view() * top}
    step = GlobalContrastNormalization() if kind == "normalised" else None
    dataset = DenseDesignMatrix(**features, y=digits.y, preprocessor=step)
    model = train(AugmentedDataset(dataset, crop=(6, 6)) if kind == "cropped" else dataset)
    other = test * 255 if top == 1 else test / 255
    assert is_refused(model, other) and is_refused(model, other[:1]) and is_refused(model, test * 16)
    noisy = test + 0.3 * top * np.random.RandomState(0).randn(*test.shape)
    for right in (test, test[:1], test * 0, test * 0 + top, top - test, np.roll(test, 2, 2), test / 4, noisy):
        assert not is_refused(model, right)


def test_the_commands_refuse_and_can_be_told_to_go_on(command):
    train(DenseDesignMatrix(X=X, y=Y))
    np.savez("big.npz", X=X * np.where(np.arange(13) == 4, 1000, 1), y=Y)
    for name in ("predict", "evaluate"):
        refused = command(name, "model.pkl", "big.npz")
        assert refused.status == 2 and not refused.out and "column 5, is on a far larger scale" in refused.err
        assert command(name, "model.pkl", "big.npz", "--any-scale").status == 0


def test_sequences_have_a_range_too():
    sequences = [X[start : start + 3 + start % 4] for start in range(60)]
    model = train(SequenceDataset(sequences, {"targets": Y[:60]}), MLP([LSTM(2, indices=[-1]), Softmax()]))
    assert is_refused(model, [each * 255 for each in sequences]) and not is_refused(model, sequences)


def test_the_sample_is_bounded_and_leaves_the_generator_of_a_dataset_alone():
    reads = []

    class Noisy(torch.utils.data.Dataset):
        def __init__(self):
            self.rng = np.random.RandomState(0)

        def __len__(self):
            return 10**9

        def __getitem__(self, row):
            reads.append(row)
            return self.rng.rand(3) + np.random.rand()

    dataset, twin = TorchDataset(Noisy()), TorchDataset(Noisy())
    reads.clear()
    before = np.random.get_state()[1:3]
    MLP([Softmax(2)]).note_origin(dataset)
    assert len(reads) <= 128 and np.histogram(reads, 8, (0, 10**9))[0].min() > 10
    assert dataset.dataset.rng.rand() == twin.dataset.rng.rand()
    np.testing.assert_equal(np.random.get_state()[1:3], before)
    assert set(spread_rows(24_000, 1000) % 24) == set(range(24))


def table_model(cells):
    return train(TableDataset(pd.DataFrame({"x": cells, "y": ["a", "b"] * (len(cells) // 2)}), "y"))


@pytest.mark.parametrize(
    ("spelling", "same", "refused"),
    [
        ("{}%", {"0.05": "5%", "0": "0%", "5 %": "5%"}, ["5", "1", "$5"]),
        ("{}", {"$5": "5"}, ["5%", "120%"]),
        ("0.{:02}", {"5%": "0.05"}, ["0.5%"]),
        ("${}", {"5": "$5"}, ["€5", "5%"]),
    ],
)
def test_a_cell_in_another_unit_is_read_rightly_or_refused(spelling, same, refused):
    model = table_model([spelling.format(number) for number in range(100)])
    for cell, usual in same.items():
        assert learnkit.predict(model, {"x": cell}).equals(learnkit.predict(model, {"x": usual}))
    assert all(is_refused(model, pd.DataFrame({"x": [cell]})) for cell in refused)


def test_the_targets_of_an_evaluation_have_their_unit_too():
    frame = pd.DataFrame({"x": range(50), "y": [f"{number}%" for number in range(50)]})
    model = train(TableDataset(frame, "y"), MLP([learnkit.layers.Linear()]))
    with pytest.raises(InputError, match="column 'y': '49' would be read as 4900%"):
        evaluate(model, frame.assign(y=range(50)))


def test_categories_under_other_names_are_refused_but_a_new_one_is_not():
    model = table_model(["male", "female"] * 10)
    assert is_refused(model, pd.DataFrame({"x": ["M", "F"] * 5}))
    assert not is_refused(model, pd.DataFrame({"x": ["other"] * 10}))


def test_later_dates_and_sparse_or_constant_columns_pass_and_so_does_a_monitoring_table():
    days = pd.date_range("1970-01-02", periods=40)
    frame = pd.DataFrame({"day": days, "rare": [0] * 39 + [0.1], "same": 1, "size": range(40), "y": ["a", "b"] * 20})
    features = list(frame)[:4]
    far = TableDataset(frame.assign(size=frame["size"] * 1000), "y")
    model = train(TableDataset(frame, "y", features=features), monitoring_dataset={"far": far})
    assert not is_refused(model, frame.assign(day=days + pd.Timedelta(days=20_000), rare=50, same=1000))


def csv_dataset(frame=WINE, name="train.csv", **options):
    pd.concat([KINDS, frame], axis=1).to_csv(name, index=False, **options)
    return CSVDataset(name, delimiter=options.get("sep", ","))


@pytest.mark.parametrize(
    "make",
    [
        csv_dataset,
        lambda: csv_dataset(sep="\t", encoding="utf-16"),
        lambda: Split(DenseDesignMatrix(X=WINE, y=Y), preprocessor=Standardize()),
    ],
)
def test_named_columns_go_by_name(make):
    model = train(make())
    expected, mixed = learnkit.predict(model, X), WINE[WINE.columns[::-1]].assign(note="text", kind=KINDS)
    mixed.to_csv("mixed.csv", index=False)
    WINE.to_csv("bare.csv", index=False, header=False)
    for rows in (mixed, "mixed.csv", mixed.to_records(), mixed.to_dict("list"), "bare.csv", pd.DataFrame(X)):
        np.testing.assert_allclose(learnkit.predict(model, rows).filter(like="p_"), expected, 1e-5)
    assert evaluate(model, "mixed.csv", "kind")["metrics"]["accuracy"] == np.mean(expected.argmax(1) == Y)
    with pytest.raises(InputError, match="has no column 'hue'"):
        learnkit.predict(model, WINE.rename(columns={"hue": "colour"}))


def test_a_dataset_with_the_columns_in_another_order_is_refused():
    other = csv_dataset(WINE[WINE.columns[::-1]], "other.csv")
    with pytest.raises(InputError, match="Put them in that order"):
        train(csv_dataset(), monitoring_dataset={"valid": other})
    with pytest.raises(InputError, match="Put them in that order"):
        train(other, train(csv_dataset()))


class Since(Preprocessor):
    def transform(self, X):
        return (X - 2**60).astype(np.float32)


def test_large_integers_reach_the_recipe_with_all_their_digits():
    stamps = pd.DataFrame({"time": 2**60 + np.arange(40)})
    model = train(DenseDesignMatrix(X=stamps, y=np.arange(40) % 2, preprocessor=Since()))
    stamps.to_csv("stamps.csv", index=False)
    expected = model.fprop(torch.arange(40.0)[:, None]).detach()
    np.testing.assert_array_equal(learnkit.predict(model, stamps.to_numpy()), expected)
    for rows in (stamps, "stamps.csv"):
        np.testing.assert_array_equal(learnkit.predict(model, rows).filter(like="p_"), expected)


def test_of_several_sheets_the_only_one_with_the_columns_is_read():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for title in ("2023", "2024"):
        sheet = book.create_sheet(title)
        for row in (["x", "y"], [1, "a"], [2, "b"]):
            sheet.append(row)
        book.save(f"{title}.xlsx")
    assert len(TableDataset("2023.xlsx", "y")) == 2
    with pytest.raises(InputError, match="'2023', '2024', and each could be the table"):
        TableDataset("2024.xlsx", "y")


def test_labels_whose_case_is_meant_are_not_merged():
    genes = ["AABB", "AaBb", "AAbb", "aabb"]
    assert sorted(table_model(genes * 5).recipe.features[0].categories) == sorted(genes)
    assert len(table_model(["iPhone", "Pixel"] * 9 + ["iphone", "IPHONE"]).recipe.features[0].categories) == 2


def test_a_header_that_numpy_wrote_names_the_columns():
    np.savetxt("train.csv", np.column_stack([Y, X[:, :2]]), delimiter=",", header="y,a,b")
    model = train(CSVDataset())
    Path("new.csv").write_text("# b,a\n2,13\n")
    np.testing.assert_allclose(learnkit.predict(model, "new.csv").filter(like="p_"), learnkit.predict(model, [[13, 2]]))


def test_the_range_of_a_stream_survives_resuming():
    def make_run():
        algorithm = SGD(1e-6, batch_size=16, train_iteration_mode="sequential", termination_criterion=EpochCounter(2))
        return learnkit.Train(TorchDataset(Stream()), MLP([Softmax(irange=0.001)]), algorithm)

    whole, resumed = run_in_pieces(make_run, [], "whole"), run_in_pieces(make_run, [2, 15])
    np.testing.assert_array_equal(resumed.model.input_ranges["features"], whole.model.input_ranges["features"])
