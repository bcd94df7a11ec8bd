import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit
from sklearn.preprocessing import StandardScaler

from learnkit import InputError
from learnkit.datasets import DenseDesignMatrix, HeldOut, Split, Standardize, TableDataset, VectorSpacesDataset
from learnkit.spaces import VectorSpace

LABELS = np.random.RandomState(0).permutation(np.repeat([0, 1, 2], [71, 23, 9]))
X = np.random.RandomState(1).randn(len(LABELS), 2)
ALL = list(range(len(X)))


def cut(folds, y=None, valid=0, **options):
    return [Split(DenseDesignMatrix(X=X, y=y), valid, folds=folds, fold=k + 1, **options) for k in range(folds)]


def held(splits):
    return [split.get_rows("fold") for split in splits]


def features(dataset):
    return np.asarray(dataset.get(["features"], np.arange(len(dataset)))[0])


@pytest.mark.parametrize("folds", [2, 5, 9])
@pytest.mark.parametrize("y", [None, LABELS])
def test_each_example_is_held_out_once_in_folds_of_the_sizes_of_kfold(folds, y):
    splits = cut(folds, y)
    assert sorted(np.concatenate(held(splits))) == ALL
    assert all(sorted([*split.get_rows(), *split.get_rows("fold")]) == ALL for split in splits)
    assert list(map(len, held(splits))) == [len(rows) for _, rows in KFold(folds).split(X)]
    assert not np.array_equal(held(splits)[0], held(cut(folds, y, seed=1))[0])


@pytest.mark.parametrize("folds", [2, 5, 9])
def test_classes_are_shared_out_as_by_stratified_kfold(folds):
    theirs = [rows for _, rows in StratifiedKFold(folds).split(X, LABELS)]
    ours, theirs = (np.sort([np.bincount(LABELS[r]) for r in each], 0) for each in (held(cut(folds, LABELS)), theirs))
    np.testing.assert_array_equal(ours, theirs)


def test_groups_stay_whole_in_folds_as_even_as_those_of_group_kfold():
    groups = np.random.RandomState(2).zipf(1.5, len(X)) % 17
    splits = cut(4, valid=0.2, group_by=groups)
    assert sorted(np.concatenate(held(splits))) == ALL
    for split in splits:
        parts = [set(groups[split.get_rows(name)]) for name in ("train", "valid", "fold")]
        assert sum(map(len, parts)) == len(set(groups))
    assert sorted(map(len, held(splits))) == sorted(len(rows) for _, rows in GroupKFold(4).split(X, groups=groups))


def test_ordered_folds_are_those_of_time_series_split():
    moments = np.random.RandomState(3).permutation(100)
    for fold, (train, test) in enumerate(TimeSeriesSplit(4).split(moments), start=1):
        split = Split(DenseDesignMatrix(X=X[:100]), 0, order_by=moments, folds=4, fold=fold)
        assert sorted(moments[split.get_rows()]) == list(train)
        assert sorted(moments[split.get_rows("fold")]) == list(test)


def test_the_test_part_is_the_same_as_without_folds_and_valid_comes_from_the_rest():
    test = Split(DenseDesignMatrix(X=X, y=LABELS), 0.2, 0.1).get_rows("test")
    splits = cut(3, LABELS, valid=0.2, test=0.1)
    assert sorted([*test, *np.concatenate(held(splits))]) == ALL
    for split in splits:
        np.testing.assert_array_equal(split.get_rows("test"), test)
        assert sorted(np.concatenate([split.get_rows(name) for name in ("train", "valid", "test", "fold")])) == ALL
        assert len(split.get_rows("valid")) == 14


def test_the_only_example_of_a_class_is_always_trained_on(caplog):
    splits = cut(3, np.array([3, *LABELS[1:]]))
    assert sorted(np.concatenate(held(splits))) == ALL[1:]
    assert all(0 in split.get_rows() for split in splits)
    assert "1 class with a single example" in caplog.text


@pytest.mark.parametrize("kind", ["dense", "spaces", "table"])
def test_what_is_fitted_is_fitted_without_the_fold(kind):
    for fold in (1, 2, 3):
        dataset, preprocessor = {
            "dense": (DenseDesignMatrix(X=X), Standardize(std_eps=0)),
            "spaces": (VectorSpacesDataset(X, (VectorSpace(2), "features")), Standardize(std_eps=0)),
            "table": (TableDataset(pd.DataFrame(X, columns=["a", "b"]), None), None),
        }[kind]
        split = Split(dataset, 0, folds=3, fold=fold, preprocessor=preprocessor)
        expected = StandardScaler().fit(X[split.get_rows()]).transform(X[split.get_rows("fold")])
        np.testing.assert_allclose(features(HeldOut(split, "fold")), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2 folds"),
        ({"folds": 3, "fold": 4}, "no fold 4, since folds is 3"),
        ({"fold": 2}, "folds is not given"),
        ({"folds": 200}, "too few examples for 200 folds; there are enough for 103"),
        ({"folds": 4, "group_by": LABELS}, "too few different values for 4 folds; there are enough for 3"),
        ({"folds": 3, "order_by": LABELS}, "there are enough for 2"),
    ],
)
def test_impossible_folds_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Split(DenseDesignMatrix(X=X), **options)


def test_there_is_no_fold_without_folds():
    with pytest.raises(InputError, match="such as folds: 5"):
        HeldOut(Split(DenseDesignMatrix(X=X)), "fold")
