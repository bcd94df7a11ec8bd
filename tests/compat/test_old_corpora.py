"""Pylearn2's datasets of other people's files, on small files in the same formats."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from learnkit import InputError, compat, load_yaml
from learnkit.compat import svhn
from learnkit.datasets import RemapInterval, Standardize

rng = np.random.RandomState(0)


@pytest.fixture(autouse=True)
def data_path(isolated, monkeypatch):
    monkeypatch.setenv("PYLEARN2_DATA_PATH", ".")
    for folder in ("SVHN/format2", "faces/TFD", "binarized_mnist", "PennTreebankCorpus"):
        Path(folder).mkdir(parents=True)


@pytest.fixture
def houses(monkeypatch):
    """The pictures and their digits, by the first pixel."""
    monkeypatch.setattr(svhn, "_VALID_PER_CLASS", {"train": 2, "extra": 1})
    X, y = rng.randint(256, size=(32, 32, 3, 60), dtype=np.uint8), np.arange(60)[:, None] % 10 + 1
    X[0, 0, 0] = np.arange(60)
    for name, rows in {"train": slice(30), "extra": slice(30, 50), "test": slice(50, 60)}.items():
        savemat(f"SVHN/format2/{name}_32x32.mat", {"X": X[..., rows], "y": y[rows].astype(np.uint8)})
    return X.transpose(3, 0, 1, 2), y


@pytest.mark.parametrize("kind", [compat.SVHN, compat.SVHN_On_Memory])
def test_svhn_is_divided_and_keeps_pictures_with_their_labels(houses, kind):
    numbers = {}
    for name in ("splitted_train", "valid", "train_all", "test"):
        dataset = kind(name)
        numbers[name] = rows = np.asarray(dataset.X)[:, 0].astype(int)
        np.testing.assert_equal((dataset.get_topological_view(), dataset.y), (houses[0][rows], houses[1][rows] - 1))
    assert sorted([*numbers["splitted_train"], *numbers["valid"]]) == sorted(numbers["train_all"]) == [*range(50)]
    assert np.bincount(numbers["valid"] % 10).tolist() == [3] * 10
    part = kind("test", center=True, scale=True, start=2, stop=5)
    np.testing.assert_allclose(np.asarray(part.X)[:, 0], numbers["test"][2:5] / 127.5 - 1, atol=1e-6)


def test_svhn_changes_its_file_only_when_a_preprocessor_is_applied_to_one_with_a_path(houses):
    plain = np.asarray(compat.SVHN("train", "SVHN/format2").X)
    compat.SVHN("train", "SVHN/format2", scale=True, preprocessor=Standardize())
    compat.SVHN("train").apply_preprocessor(Standardize(), can_fit=True)
    with pytest.raises(InputError, match="a part of its images"):
        compat.SVHN("train", "SVHN/format2", stop=4).apply_preprocessor(RemapInterval((0, 1), (0, 2)))
    np.testing.assert_equal(np.asarray(compat.SVHN("train").X), plain)
    compat.SVHN("train", "SVHN/format2").apply_preprocessor(RemapInterval((0, 1), (0, 2)))
    np.testing.assert_equal(np.asarray(compat.SVHN("train").X), 2 * plain)


def test_svhn_reads_a_file_with_blosc_and_one_hot_targets():
    import hdf5plugin

    X = rng.rand(4, 3072).astype(np.float32)
    Path("local/h5").mkdir(parents=True)
    with h5py.File("local/h5/valid_32x32.h5", "w") as file:
        file.create_dataset("Data/X", data=X, **hdf5plugin.Blosc("blosclz"))
        file["Data/y"] = np.eye(10)[[3, 0, 9, 3]]
    dataset = compat.SVHN("valid", "local")
    np.testing.assert_equal((np.asarray(dataset.X), dataset.y.ravel()), (X, [3, 0, 9, 3]))


def test_a_file_that_is_missing_or_cut_short_is_named():
    with pytest.raises(InputError, match=r"test_32x32.mat in \$PYLEARN2_DATA_PATH/SVHN/format2"):
        compat.SVHN("test")
    savemat(file := Path("SVHN/format2/test_32x32.mat"), {"X": np.ones((32, 32, 3, 2)), "y": [[1], [2]]})
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(InputError, match="not a whole MATLAB file"):
        compat.SVHN("test")


def test_faces_are_chosen_by_fold():
    images = rng.randint(256, size=(6, 48, 48), dtype=np.uint8)
    folds, labels = np.array([[0, 1, 1, 2, 3, 3], [0, 3, 2, 1, 1, 1]]).T, np.arange(1, 7)[:, None]
    savemat("faces/TFD/TFD_48x48.mat", {"images": images, "folds": folds, "labs_ex": labels, "labs_id": labels * 9})
    faces = compat.TFD("full_train", fold=1, example_range=(1, 3), scale=True)
    np.testing.assert_allclose(faces.get_topological_view()[..., 0], images[3:5] / 255, atol=1e-6)
    assert (faces.y.ravel().tolist(), faces.y_identity.ravel().tolist()) == ([3, 4], [36, 45])
    assert compat.TFD("unlabeled").y is None


def test_binarized_digits_come_from_either_kind_of_file():
    bits = rng.randint(2, size=(5, 784))
    np.save("binarized_mnist/binarized_mnist_train.npy", bits)
    np.savetxt("binarized_mnist/binarized_mnist_valid.amat", bits, "%d")
    for name in ("train", "valid"):
        np.testing.assert_equal(compat.BinarizedMNIST(name, start=1, stop=4).X, bits[1:4])


def test_the_target_of_each_token_is_the_next():
    np.savez("PennTreebankCorpus/penntree_char_and_word.npz", valid_words=np.arange(8, dtype=np.uint16))
    grams = compat.PennTreebankNGrams("valid", 3)
    assert (len(grams), grams.X[-1].tolist(), grams.y[-1].tolist(), grams.y_labels) == (5, [4, 5, 6], [7], 10_000)
    pieces = compat.PennTreebankSequences("valid", "words", context_len=3)
    features, targets = pieces.get(["features", "targets"], np.array([1]))
    assert (len(pieces), features.ravel().tolist(), targets.ravel().tolist()) == (3, [3, 4, 5], [4, 5, 6])


def test_cifar100_has_the_fine_labels():
    pixels, file = rng.randint(256, size=(4, 3072), dtype=np.uint8), Path("cifar100/cifar-100-python/train")
    file.parent.mkdir(parents=True)
    file.write_bytes(pickle.dumps({"data": pixels, "fine_labels": [99, 0, 42, 7], "coarse_labels": [1] * 4}, 2))
    dataset = load_yaml("!obj:pylearn2.datasets.cifar100.CIFAR100 {which_set: train, center: 1, start: 0, stop: 3}")
    np.testing.assert_equal((dataset.X, dataset.y.ravel(), dataset.y_labels), (pixels[:3] - 127.5, [99, 0, 42], 100))
    with pytest.raises(InputError, match="cifar-100-python/test in"):
        compat.CIFAR100("test")
