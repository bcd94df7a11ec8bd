import h5py
import numpy as np
import pandas as pd
import pytest

from learnkit import InputError
from learnkit.datasets import (
    DenseDesignMatrix,
    Digits,
    HDF5Dataset,
    HeldOut,
    RemoveMean,
    Split,
    TableDataset,
    TextDataset,
    VectorSpacesDataset,
    strata,
)
from learnkit.spaces import CompositeSpace, IndexSpace, VectorSpace

LABELS = np.repeat([0, 1, 2], [70, 20, 10])
NUMBERS = np.arange(100.0)[:, np.newaxis]


def numbered(y=LABELS):
    return DenseDesignMatrix(X=NUMBERS, y=y)


def features(dataset):
    return next(dataset.iterator(num_batches=1, data_specs=(VectorSpace(1), "features"))).ravel().tolist()


def test_the_parts_hold_each_example_once_and_follow_the_seed():
    split = Split(numbered(None), 0.2, 0.1)
    parts = [features(each) for each in (split, HeldOut(split), HeldOut(split, "test"))]
    assert list(map(len, parts)) == [70, 20, 10]
    assert sorted(np.concatenate(parts)) == list(range(100))
    assert features(Split(numbered(None), 0.2, 0.1)) == parts[0] != features(Split(numbered(None), 0.2, 0.1, seed=1))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["labels", "one-hot", "table", "column"])
def test_classes_keep_their_shares(kind, seed):
    frame = pd.DataFrame({"x": NUMBERS.ravel(), "y": LABELS})
    dataset = {
        "labels": numbered(),
        "one-hot": numbered(np.eye(3)[LABELS]),
        "table": TableDataset(frame, "y"),
        "column": TableDataset(frame, "x"),
    }[kind]
    split = Split(dataset, 0.2, 0.1, seed=seed, stratify="y" if kind == "column" else None)
    assert [np.bincount(LABELS[split.get_rows(name)]).tolist() for name in ("valid", "test")] == [[14, 4, 2], [7, 2, 1]]


def test_values_are_stratified_in_bands_and_a_lone_class_trains():
    assert np.bincount(Split(numbered(NUMBERS / 7), stratify=True).get_rows("valid") // 10).tolist() == [2] * 10
    assert 99 in Split(numbered(np.arange(100) // 99), 0.9).get_rows()


def test_a_column_of_values_is_stratified_in_bands_and_one_of_codes_is_not():
    table = TableDataset(pd.DataFrame({"price": NUMBERS.ravel() / 7, "shop": np.arange(100) % 20, "y": LABELS}), "y")
    assert np.bincount(Split(table, stratify="price").get_rows("valid") // 10).tolist() == [2] * 10
    assert np.bincount(Split(table, stratify="shop").get_rows("valid") % 20).tolist() == [1] * 20


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_class_that_is_no_label_keeps_its_share(seed):
    signs = np.repeat([-1.0, 1.0], [5, 95])
    assert (signs[Split(numbered(signs), stratify=True, seed=seed).get_rows("valid")] < 0).sum() == 1


def test_declared_classes_are_stratified_however_small():
    dataset = DenseDesignMatrix(X=NUMBERS, y=np.arange(100) // 4, y_labels=25)
    assert (Split(dataset, 0.25).get_rows("valid") // 4).tolist() == list(range(25))


def test_targets_are_read_in_pieces_and_those_of_sequences_not_at_all(monkeypatch):
    monkeypatch.setattr(strata, "_PIECE_NUMBERS", 16)
    assert np.bincount(LABELS[Split(numbered(np.eye(3)[LABELS])).get_rows("valid")]).tolist() == [14, 4, 2]
    text = TextDataset(text="abcde" * 60 + "a", sequence_length=3)
    assert len(Split(text)) == 80
    with pytest.raises(InputError, match="no one value for each example"):
        Split(text, group_by="targets")


def test_no_group_is_divided():
    groups = np.random.RandomState(0).randint(12, size=(100, 1))
    specs = CompositeSpace([VectorSpace(1), IndexSpace(12)]), ("features", "patient")
    table = TableDataset(pd.DataFrame({"x": NUMBERS.ravel(), "patient": groups.ravel(), "y": LABELS}), "y")
    for dataset, group_by in [
        (numbered(), groups),
        (VectorSpacesDataset((NUMBERS, groups), specs), "patient"),
        (table, "patient"),
    ]:
        split = Split(dataset, 0.3, group_by=group_by)
        assert not np.intersect1d(groups[split.get_rows()], groups[split.get_rows("valid")]).size
        assert abs(len(split) - 70) < 8
    assert split.get_recipe().feature_names == ["x"]


def test_time_runs_from_training_to_testing():
    days = pd.Series(pd.date_range("2024-01-20", periods=25).repeat(4)).sample(frac=1, random_state=0).to_numpy()
    frame = pd.DataFrame({"day": pd.DatetimeIndex(days).strftime("%d/%m/%Y"), "y": NUMBERS.ravel()})
    split = Split(TableDataset(frame, "y"), 0.21, 0.1, order_by="day")
    train, valid, test = (days[split.get_rows(name)] for name in ("train", "valid", "test"))
    assert train.max() < valid.min() and valid.max() < test.min() and len(train) == 68
    assert features(HeldOut(Split(numbered(), order_by=True))) == list(range(80, 100))


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_preprocessor_is_fitted_on_the_training_part(is_streamed):
    with h5py.File("data.h5", "w") as file:
        file["X"] = np.hstack([NUMBERS, NUMBERS])
    dataset = HDF5Dataset("data.h5", X="X") if is_streamed else DenseDesignMatrix(X=np.hstack([NUMBERS, NUMBERS]))
    split = Split(dataset, order_by=True, preprocessor=RemoveMean())
    assert HeldOut(split).get(["features"], np.array([0]))[0].tolist() == [[40.5, 40.5]]
    assert split.get_recipe().mean.tolist() == [39.5, 39.5]
    assert dataset.get(["features"], np.array([1]))[0].tolist() == [[1, 1]]


def test_images_stay_images():
    assert HeldOut(Split(Digits())).get_image_space("features").shape == (8, 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"valid": 0.6, "test": 0.4}, "add up"),
        ({"valid": 0.001}, "too few examples"),
        ({"group_by": [0] * 100}, "too few different values"),
        ({"group_by": [0, 1]}, "one value for each of 100"),
        ({"group_by": ["a", "b", None, "c"] * 25}, "group_by has no value for example 2"),
        ({"order_by": [0, np.nan] * 50}, "order_by has no value for example 1"),
        ({"group_by": "target"}, "Did you mean 'targets'"),
        ({"stratify": True, "order_by": True}, "not both"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(InputError, match=message):
        Split(numbered(), **arguments)


def test_a_part_that_was_given_no_share():
    with pytest.raises(InputError, match="no test part"):
        HeldOut(Split(numbered()), "test")
