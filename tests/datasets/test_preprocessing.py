import numpy as np
import pytest
import torch
from scipy import linalg
from sklearn import preprocessing as sk

import learnkit
from learnkit.datasets import (
    ZCA,
    CentralWindow,
    DenseDesignMatrix,
    GlobalContrastNormalization,
    MakeUnitNorm,
    NpyDataset,
    Pipeline,
    Preprocessor,
    RemoveMean,
    ShuffleAndSplit,
    Standardize,
    file_arrays,
)
from learnkit.errors import InputError
from tests.helpers import blobs, small_run

X = np.random.RandomState(0).randn(30, 6) @ np.random.RandomState(1).rand(6, 6) + np.arange(6)
CENTRED = X - X.mean(axis=1, keepdims=True)
COVARIANCE = np.cov(X.T, bias=True)


def whiten_by_svd(components, bias):
    _, values, directions = linalg.svd(X - X.mean(0), full_matrices=False)
    kept = directions[:components]
    return (X - X.mean(0)) @ kept.T / np.sqrt(values[:components] ** 2 / len(X) + bias) @ kept


CASES = {
    "column means": (RemoveMean, sk.scale(X, with_std=False)),
    "row means": (lambda: RemoveMean(1), CENTRED),
    "one mean": (lambda: RemoveMean(None), X - X.mean()),
    "standardize": (lambda: Standardize(std_eps=0), sk.scale(X)),
    "global mean": (lambda: Standardize(global_mean=True), (X - X.mean()) / (1e-4 + X.std(0))),
    "global std": (lambda: Standardize(global_std=True, std_eps=1), (X - X.mean(0)) / (1 + X.std())),
    "unit norm": (MakeUnitNorm, sk.normalize(X)),
    "contrast": (lambda: GlobalContrastNormalization(scale=3, batch_size=7), 3 * sk.normalize(CENTRED)),
    "contrast by std": (
        lambda: GlobalContrastNormalization(subtract_mean=False, use_std=True, sqrt_bias=2),
        X / np.sqrt(2 + X.var(axis=1, ddof=1, keepdims=True)),
    ),
    "low contrast": (lambda: GlobalContrastNormalization(min_divisor=100), CENTRED),
    "zca": (ZCA, (X - X.mean(0)) @ linalg.inv(linalg.sqrtm(COVARIANCE + 0.1 * np.eye(6)))),
    "zca keeping": (lambda: ZCA(n_components=2, filter_bias=0), whiten_by_svd(2, 0)),
    "zca dropping": (lambda: ZCA(n_drop_components=2), whiten_by_svd(4, 0.1)),
    "pipeline": (lambda: Pipeline([MakeUnitNorm(), Standardize(std_eps=0)]), sk.scale(sk.normalize(X))),
}


@pytest.mark.parametrize(("make", "expected"), CASES.values(), ids=CASES)
class TestEveryPreprocessor:
    def test_matches_a_reference_and_leaves_the_callers_array_alone(self, make, expected):
        mine = X.copy()
        np.testing.assert_allclose(
            DenseDesignMatrix(mine, preprocessor=make(), fit_preprocessor=True).X, expected, atol=1e-10
        )
        np.testing.assert_array_equal(mine, X)

    def test_is_fitted_and_applied_to_a_stream_in_blocks(self, make, expected, monkeypatch):
        monkeypatch.setattr(file_arrays, "_BLOCK_BYTES", 400)
        np.save("X.npy", X)
        dataset = NpyDataset("X.npy", "r", preprocessor=make(), fit_preprocessor=True)
        assert isinstance(dataset.X, file_arrays.FileArray)
        np.testing.assert_allclose(dataset.X, expected, atol=1e-10)

    def test_its_recipe_is_saved_with_no_data_and_repeats_it_on_one_row(self, make, expected):
        make().apply(dataset := DenseDesignMatrix(np.tile(X, (100, 1))), can_fit=True)
        learnkit.save("recipe.pkl", dataset.get_recipe())
        np.testing.assert_allclose(learnkit.load("recipe.pkl").transform(X[3:4]), expected[3:4], atol=1e-10)
        with open("recipe.pkl", "rb") as file:
            assert len(file.read()) < 2000

    @pytest.mark.parametrize("dtype", [np.float32, np.uint8])
    def test_works_in_single_precision(self, make, expected, dtype):
        dataset = DenseDesignMatrix((10 * np.abs(X)).astype(dtype), preprocessor=make(), fit_preprocessor=True)
        assert dataset.X.dtype == np.float32


@pytest.mark.parametrize("kind", [RemoveMean, Standardize, ZCA])
def test_what_learns_must_be_fitted_first_and_to_rows_of_the_same_width(kind):
    with pytest.raises(InputError, match="Set fit_preprocessor: true"):
        DenseDesignMatrix(X, preprocessor=kind())
    train = DenseDesignMatrix(X, preprocessor=(fitted := kind()), fit_preprocessor=True)
    np.testing.assert_allclose(DenseDesignMatrix(X[:4], preprocessor=fitted).X, train.X[:4])
    with pytest.raises(InputError, match="fitted to rows of 6 numbers, but these have 5"):
        DenseDesignMatrix(X[:, :5], preprocessor=fitted)


@pytest.mark.parametrize(("kind", "refits"), [(RemoveMean, True), (Standardize, True), (ZCA, False)])
def test_fitting_again_leaves_the_first_dataset_and_its_recipe_as_they_were(kind, refits):
    np.save("X.npy", X)
    first = NpyDataset("X.npy", "r", preprocessor=(shared := kind()), fit_preprocessor=True)
    before = np.array(first.X)
    second = DenseDesignMatrix(X + 5, preprocessor=shared, fit_preprocessor=True)
    assert np.allclose(second.X, before) == refits
    np.testing.assert_array_equal(first.X, before)
    np.testing.assert_array_equal(first.get_recipe().transform(X), before)


@pytest.mark.parametrize(
    "preprocessor", [Standardize(std_eps=0), MakeUnitNorm(), GlobalContrastNormalization(min_divisor=0)]
)
def test_zeros_stay_zeros(preprocessor):
    assert not DenseDesignMatrix(np.zeros((3, 2)), preprocessor=preprocessor, fit_preprocessor=True).X.any()


def test_a_million_rows_in_single_precision_are_standardised():
    tall = (1000 + np.random.RandomState(0).randn(10**6, 2)).astype(np.float32)
    scaled = DenseDesignMatrix(tall, preprocessor=Standardize(), fit_preprocessor=True).X.astype(np.float64)
    np.testing.assert_allclose([scaled.mean(0), scaled.std(0)], [[0, 0], [1, 1]], atol=1e-3)


def test_a_pipeline_can_be_fitted_without_a_dataset():
    make, expected = CASES["pipeline"]
    (pipeline := make()).fit(X)
    np.testing.assert_allclose(pipeline.transform(X), expected, atol=1e-10)


def test_zca_can_be_undone_and_refuses_what_it_cannot_whiten():
    dataset = DenseDesignMatrix(X, preprocessor=(zca := ZCA()), fit_preprocessor=True)
    np.testing.assert_allclose(zca.inverse(dataset.X), X)
    with pytest.raises(InputError, match="Raise ZCA's filter_bias"):
        ZCA(filter_bias=0).fit(np.hstack([X, X]))
    with pytest.raises(InputError, match="Cannot drop 6 of 6"):
        ZCA(n_drop_components=6).fit(X)


def test_shuffle_and_split_swaps_rows_and_flat_targets_alike():
    order, rng, y = list(range(30)), np.random.RandomState(4), np.arange(30)
    for row in range(30):
        other = rng.randint(30)
        order[row], order[other] = order[other], order[row]
    dataset = DenseDesignMatrix(X, y=y, preprocessor=ShuffleAndSplit(4, 5, 20))
    np.testing.assert_array_equal(dataset.X, X[order[5:20]])
    assert dataset.y[:, 0].tolist() == order[5:20] and y.tolist() == list(range(30))
    assert dataset.get_recipe() is None


def test_central_window_keeps_the_middle():
    images = np.random.RandomState(0).rand(3, 5, 6, 2)
    dataset = DenseDesignMatrix(topo_view=images, preprocessor=CentralWindow([2, 4]))
    np.testing.assert_array_equal(dataset.get_topological_view(), images[:, 1:3, 1:5])
    np.testing.assert_array_equal(dataset.get_recipe().transform(DenseDesignMatrix(topo_view=images).X), dataset.X)


def test_a_users_preprocessor_with_only_apply_stays_out_of_the_model_file():
    class Doubling(Preprocessor):
        def apply(self, dataset, can_fit=False):
            self.seen = dataset
            dataset.set_design_matrix(2 * dataset.get_design_matrix())

    dataset = blobs()
    dataset.apply_preprocessor(Pipeline([Doubling(), RemoveMean()]), can_fit=True)
    (run := small_run(dataset=dataset)).main_loop()
    learnkit.save("model.pkl", run.model)

    with pytest.raises(InputError, match="rows from Doubling"):
        learnkit.predict("model.pkl", blobs().X)
    prepared = learnkit.predict("model.pkl", dataset.X, preprocessing=False)
    np.testing.assert_allclose(prepared, run.model(torch.tensor(dataset.X).float()).detach(), atol=1e-6)


def test_an_old_zca_dataset_is_a_slice_of_the_whitened_one():
    whitened = DenseDesignMatrix(X, y=np.arange(30), preprocessor=(zca := ZCA()), fit_preprocessor=True)
    learnkit.save("whitened.pkl", whitened)
    learnkit.save("zca.pkl", zca)
    part = learnkit.load_yaml("""!obj:pylearn2.datasets.zca_dataset.ZCA_Dataset {
        preprocessed_dataset: !pkl: whitened.pkl, preprocessor: !pkl: zca.pkl,
        start: 3, stop: 5, axes: [b, 0, 1, c]}""")
    np.testing.assert_array_equal(part.X, whitened.X[3:5])
    assert part.y.tolist() == [[3], [4]]
