"""One recipe and one split hold from training through monitoring and resuming to prediction, or the run is refused."""

import threading
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import learnkit
from learnkit import datasets as d
from learnkit.errors import InputError
from learnkit.layers import Linear, Softmax
from learnkit.models import MLP, Autoencoder, GaussianCorruptor
from learnkit.monitoring import push_monitor
from learnkit.storage.checkpoint import read_checkpoint, write_checkpoint
from tests.helpers import small_run

RNG = np.random.RandomState(0)
X, Y = 5 + RNG.randn(120, 4) * [1, 2, 3, 4], RNG.randint(3, size=120)
TABLE = pd.DataFrame(X.round(3), columns=list("abce")).assign(
    city=RNG.choice(["Oslo", "Rome"], 120), day=np.arange(120) // 2, shop=np.arange(120) % 20, y=X[:, 0].round(3)
)


def matrix(rows=slice(None), X=X, **options):
    return d.DenseDesignMatrix(X[rows], y=Y[rows], y_labels=3, **options)


def fitted(rows=slice(None), preprocessor=None):
    return matrix(rows, preprocessor=preprocessor or d.Standardize(), fit_preprocessor=True)


def train(dataset, valid=None, epochs=1, model=None, keep=False):
    options = {"train": {"run_dir": "run", "resume": True}} if keep else {}
    model = model or MLP([Softmax(3)])
    run = small_run(epochs, model, dataset, monitoring_dataset={"valid": valid or dataset}, **options)
    run.main_loop()
    return run


def features(dataset):
    return np.asarray(dataset.get(["features"], np.arange(len(dataset)))[0])


def standard(rows, by):
    return (X[rows] - X[by].mean(0)) / (1e-4 + X[by].std(0))


def assert_refused(reason, resume):
    before = {file: file.read_bytes() for file in Path("run").iterdir()}
    with pytest.raises(InputError, match=reason):
        resume()
    assert {file: file.read_bytes() for file in Path("run").iterdir()} == before


class OnlyApply:
    def apply(self, dataset, can_fit=False):
        if can_fit:
            self.mean = dataset.X.mean(0)
        dataset.X = dataset.X - self.mean


class TestResuming:
    def on_table(self, table, epochs, **options):
        split = d.Split(d.TableDataset(table, "y"), **options)
        run = train(split, d.HeldOut(split), epochs, MLP([Linear()]), keep=True)
        held = run.algorithm.monitoring_dataset["valid"]
        return run.model, table.iloc[split.get_rows()], table.iloc[split.get_rows("valid")], held

    @pytest.mark.parametrize(
        "options", [{}, {"group_by": "shop"}, {"order_by": "day"}, {"folds": 3, "fold": 2, "test": 0.1}], ids=str
    )
    def test_a_table_keeps_its_encoding_and_its_parts_whatever_is_done_to_it(self, options):
        first, trained, valid, held = self.on_table(TABLE[:100], 1, **options)
        changed = TABLE.drop(trained.index[:3]).assign(note=np.arange(117.0))
        changed.loc[110, "city"], changed.loc[trained.index[5], "a"] = "Paris", 99
        changed = changed.sort_values("b")[changed.columns[::-1]]
        for epochs in (2, 3):
            model, now_trained, now_valid, now_held = self.on_table(changed, epochs, **options)
            assert not {*now_valid.index} & {*trained.index} and {*valid.index} <= {*now_valid.index}
            assert {*map(tuple, features(held))} <= {*map(tuple, features(now_held))}
            assert [vars(each) for each in model.recipe.features] == [vars(each) for each in first.recipe.features]
            assert model.monitor.get_epochs_seen() == epochs
        assert "group_by" not in options or not {*now_trained.shop} & {*now_valid.shop}
        assert "order_by" not in options or now_trained.day.max() < now_valid.day.min()

    def test_other_shares_and_another_order_in_time_are_refused(self):
        self.on_table(TABLE, 1, order_by=True)
        assert_refused("cannot keep each row", lambda: self.on_table(TABLE, 2, order_by=True, valid=0.4))
        assert_refused("cannot keep each row", lambda: self.on_table(TABLE[::-1], 2, order_by=True))

    def test_arrays_keep_their_fit_and_their_parts(self):
        def run(size, epochs):
            split = d.Split(matrix(slice(size)), preprocessor=d.Standardize())
            train(split, held := d.HeldOut(split), epochs, keep=True)
            return split, held

        (first, _), (second, held) = run(90, 1), run(120, 2)
        assert len(second) == len(first) + 30
        np.testing.assert_allclose(features(second), standard(second.get_rows(), first.get_rows()))
        np.testing.assert_allclose(features(held), standard(first.get_rows("valid"), first.get_rows()))

    @pytest.mark.parametrize(
        ("first", "second", "reason"),
        [
            (lambda: fitted(), lambda: fitted(preprocessor=d.Standardize(std_eps=1)), "no longer encoded"),
            (lambda: fitted(), lambda: matrix(), "no longer encoded"),
            (lambda: fitted(slice(90), OnlyApply()), lambda: fitted(slice(99), OnlyApply()), "no longer encoded"),
            (lambda: matrix(), lambda: matrix(X=X[:, ::-1]), "columns are in another order"),
        ],
    )
    def test_a_recipe_that_cannot_be_kept_is_refused(self, first, second, reason):
        train(first(), keep=True)
        assert_refused(reason, lambda: train(second(), epochs=2, keep=True))

    def test_a_trained_row_in_any_monitoring_set_is_refused(self):
        def run(size, epochs):
            parts = [matrix(slice(size), preprocessor=d.ShuffleAndSplit(0, *ends)) for ends in [(0, 70), (70, 99)]]
            train(*parts, epochs, keep=True)

        run(100, 1)
        assert_refused("rows with training", lambda: run(120, 2))

    def test_a_text_keeps_its_vocabulary(self):
        def run(text, epochs):
            dataset = d.TextDataset(text=text, sequence_length=4, unknown="?")
            return train(dataset, epochs=epochs, model=learnkit.models.RNN([Softmax()]), keep=True).model

        assert run("bcdbcdbcd", 1).recipe.characters == run("abcabcabc", 2).recipe.characters == "?bcd"

    def test_a_checkpoint_that_knows_no_rows_resumes_only_on_the_same_data(self):
        train(matrix(), keep=True)
        saved = read_checkpoint("run/checkpoint.safetensors")
        write_checkpoint("run/checkpoint.safetensors", {key: saved[key] for key in saved.keys() - {"data", "format"}})
        assert_refused("earlier release", lambda: train(matrix(slice(99)), epochs=2, keep=True))
        assert train(matrix(), epochs=2, keep=True).model.monitor.get_epochs_seen() == 2

    def test_a_model_that_is_trained_further_keeps_its_recipe(self):
        model = push_monitor(train(fitted(slice(60))).model, "first")
        train(later := fitted(slice(60, None)), model=model)
        np.testing.assert_allclose(later.X, standard(slice(60, None), slice(60)))
        with pytest.raises(InputError, match="weights do not suit it"):
            train(fitted(preprocessor=d.RemoveMean()), model=push_monitor(model, "second"))

        model = push_monitor(train(d.TableDataset(TABLE, "y"), model=MLP([Linear()])).model, "first")
        train(later := d.TableDataset(TABLE[TABLE.columns[::-1]][:50], "y"), model=model)
        np.testing.assert_allclose(later.X, d.TableDataset(TABLE, "y").X[:50])


class TestMonitoring:
    @pytest.mark.parametrize("way", ["none", "its own", "refits", "by hand"])
    def test_a_set_gets_the_training_sets_fit(self, way):
        training, rows = fitted(slice(80), scaler := d.Standardize()), slice(80, None)
        valid = {
            "none": lambda: matrix(rows),
            "its own": lambda: fitted(rows),
            "refits": lambda: fitted(rows, scaler),
            "by hand": lambda: matrix(rows, X=scaler.transform(X)),
        }[way]()
        train(training, valid)
        np.testing.assert_allclose(valid.X, standard(rows, slice(80)))

    @pytest.mark.parametrize(
        "make",
        [
            lambda: (fitted(), fitted(preprocessor=d.RemoveMean())),
            lambda: (matrix(), fitted()),
            lambda: (fitted(preprocessor=OnlyApply()), matrix()),
            lambda: (fitted(slice(60), OnlyApply()), fitted(slice(60, None), OnlyApply())),
            lambda: (d.TransformerDataset(raw := matrix(), torch.tanh), raw),
            lambda: (d.TransformerDataset(matrix(), torch.tanh), d.TransformerDataset(matrix(), torch.sin)),
        ],
    )
    def test_one_that_cannot_is_refused(self, make):
        with pytest.raises(InputError, match="channels would mislead"):
            train(*make())

    def test_a_transformer_reaches_it_but_noise_does_not(self):
        noisy = d.TransformerDataset(matrix(), lambda rows: rows + torch.randn_like(rows))
        train(d.TransformerDataset(noisy, torch.tanh), valid := matrix())
        np.testing.assert_allclose(valid.X, np.tanh(X), atol=1e-6)

    def test_a_table_repeats_a_preprocessor_that_has_only_apply(self):
        split = d.Split(d.TableDataset(TABLE[["day", "y"]], "y", preprocessor=Doubling()), order_by=True)
        days = TABLE.day.to_numpy()
        np.testing.assert_allclose(features(d.HeldOut(split))[:, 0], 2 * (days[96:] - 23.5) / days[:96].std())

    @pytest.mark.parametrize("noise", [GaussianCorruptor(1), lambda rows: rows + torch.randn_like(rows)])
    def test_noise_under_a_split_spares_what_is_held_out(self, noise):
        split = d.Split(d.TransformerDataset(matrix(), noise))
        np.testing.assert_array_equal(features(d.HeldOut(split)), X[split.get_rows("valid")])
        assert not np.allclose(features(split), X[split.get_rows()], atol=0.1)

    def test_random_items_under_a_split_are_refused(self):
        with pytest.raises(InputError, match="items of this dataset are random"):
            d.HeldOut(d.Split(d.TorchDataset(Items(lambda row: row + np.random.randn(4)))))

    def test_what_was_fitted_before_a_split_is_fitted_again_without_the_held_out_rows(self):
        split = d.Split(fitted())
        np.testing.assert_allclose(features(d.HeldOut(split)), standard(split.get_rows("valid"), split.get_rows()))


class Doubling:
    def apply(self, dataset, can_fit=False):
        dataset.X = 2 * dataset.X


class Items(torch.utils.data.Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return self.transform(X[row]), Y[row]


class Locked(d.Preprocessor):
    def __init__(self):
        self.lock = threading.Lock()

    def transform(self, X):
        return -X


class TestPredicting:
    def outputs(self, run, dataset):
        return run.model(torch.tensor(features(dataset)).float()).detach()

    @pytest.mark.parametrize(
        "make",
        [
            lambda: d.TransformerDataset(d.TransformerDataset(fitted(), torch.tanh, True), torch.exp),
            lambda: d.TransformerDataset(fitted(), Autoencoder(nvis=4, nhid=6, act_enc="tanh", act_dec=None)),
        ],
    )
    def test_a_transformer_is_repeated_from_the_file(self, make):
        run = train(dataset := make(), keep=True)
        np.testing.assert_allclose(learnkit.predict("run", X), self.outputs(run, dataset), atol=1e-5)

    def test_a_transformer_of_images_is_too(self):
        dataset = d.TransformerDataset(digits := d.Digits("test"), torch.sqrt, space_preserving=True)
        run = train(dataset, model=MLP([Softmax(10)]), keep=True)
        np.testing.assert_allclose(learnkit.predict("run", digits.X), self.outputs(run, dataset), atol=1e-5)

    def test_a_transformer_of_a_table_is_too(self):
        dataset = d.TransformerDataset(d.TableDataset(TABLE.assign(y=Y), "y"), torch.tanh)
        run = train(dataset, keep=True)
        np.testing.assert_allclose(learnkit.predict("run", TABLE).iloc[:, 1:], self.outputs(run, dataset), atol=1e-5)

    @pytest.mark.parametrize(
        "make",
        [
            lambda: d.TransformerDataset(matrix(), lambda rows: rows - rows.mean(0)),
            lambda: d.TransformerDataset(matrix(), lambda rows: torch.randn_like(rows) - rows),
            lambda: d.TransformerDataset(matrix(), lambda rows, lock=Locked(): -rows),  # noqa: B008
            lambda: d.TorchDataset(Items(np.negative)),
            lambda: fitted(preprocessor=Locked()),
        ],
    )
    def test_what_cannot_be_repeated_trains_and_then_takes_only_prepared_rows(self, make, command):
        run = train(make(), keep=True)
        np.save("rows.npy", -X)
        outcome = command("predict", "run", "rows.npy")
        assert (outcome.status, "--no-preprocessing" in outcome.err) == (2, True)
        assert command("predict", "run", "rows.npy", "--no-preprocessing", "-o", "out.csv").status == 0
        np.testing.assert_allclose(pd.read_csv("out.csv").iloc[:, 1:], self.outputs(run, matrix(X=-X)), atol=1e-5)


@pytest.mark.parametrize("start", [1_700_000_000, 1_700_000_000_000_000_123, -(2**62)])
@pytest.mark.parametrize("make", [d.Standardize, d.RemoveMean, d.ZCA, d.GlobalContrastNormalization])
def test_large_integers_keep_their_digits(make, start):
    small = np.random.RandomState(0).randint(200, size=(50, 3))
    wanted = d.DenseDesignMatrix(small.astype(float), preprocessor=make(), fit_preprocessor=True).X
    np.save("large.npy", start + small)
    dataset = d.NpyDataset("large.npy", mmap_mode="r", preprocessor=make(), fit_preprocessor=True)
    learnkit.save("recipe.pkl", dataset.get_recipe())
    for found in (features(dataset), learnkit.load("recipe.pkl").transform(start + small)):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_transformer_gets_all_the_digits_of_large_integers():
    stamps = d.DenseDesignMatrix(1_700_000_000 + np.arange(9)[:, None])
    [batch] = d.TransformerDataset(stamps, lambda rows: rows - 1_700_000_000).iterator(batch_size=9)
    assert batch.ravel().tolist() == list(range(9))


def test_a_virtual_array_whose_source_is_gone_is_refused():
    Path("data").mkdir()
    with h5py.File("data/part.h5", "w") as file:
        file["X"] = X
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource("part.h5", "X", X.shape)
    with h5py.File("data/all.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    np.testing.assert_array_equal(features(d.HDF5Dataset("data/all.h5", X="X", load_all=True)), X)
    Path("data/part.h5").unlink()
    with pytest.raises(InputError, match=r"its source part\.h5 is gone"):
        d.HDF5Dataset("data/all.h5", X="X")
