"""Every public dataset and preprocessor comes back whole from a file, under the allow-list, or is refused at once."""

import inspect
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import learnkit
from learnkit import compat, datasets
from learnkit.models import Autoencoder
from learnkit.spaces import VectorSpace
from learnkit.spaces.arrays import as_array, map_batch
from tests.datasets.test_public_datasets import write_cifar, write_idx

IMAGES = np.random.RandomState(0).rand(20, 4, 4, 1).astype("float32")
X, Y = IMAGES.reshape(20, 16), np.arange(20) % 2


def images(**options):
    return datasets.DenseDesignMatrix(topo_view=IMAGES.copy(), y=Y, y_labels=2, **options)


@pytest.fixture(autouse=True)
def files(isolated):
    np.save("X.npy", X)
    np.savez("X.npz", X=X)
    Path("numbers.csv").write_text("y,a,b\n0,1,2\n1,3,4\n1,5,7\n")
    Path("table.csv").write_text("y,size,colour,day\nno,1.5,red,2020-01-02\nyes,2.5,blue,2021-03-14\nno,,red,\n")
    with h5py.File("X.h5", "w") as file:
        file["features"] = X
        fields = [("split", "S9"), ("source", "S9"), ("start", "i8"), ("stop", "i8"), ("available", "?")]
        file.attrs["split"] = np.array([("train", "features", 0, 20, True)], fields)


def from_idx(kind):
    write_idx("idx")
    return kind("train", center=True, path="idx")


def from_pictures(kind):
    Path("photos/cats").mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (4, 4)).save("photos/cats/0.png")
    return kind("photos")


DATASETS = {
    "AugmentedDataset": lambda kind: kind(images(), pad=1),
    "Binarizer": lambda kind: kind(images()),
    "CIFAR10": lambda kind: kind("test", gcn=55, path=write_cifar("cifar")),
    "CSVDataset": lambda kind: kind("numbers.csv"),
    "CombinedDataset": lambda kind: kind({"left": images(), "right": images()}),
    "DenseDesignMatrix": lambda kind: images(),
    "Digits": lambda kind: kind("valid"),
    "FashionMNIST": from_idx,
    "H5PYDataset": lambda kind: kind("X.h5", "train"),
    "HDF5Dataset": lambda kind: kind("X.h5", X="features"),
    "HeldOut": lambda kind: kind(datasets.Split(images())),
    "ImageFolder": from_pictures,
    "MNIST": from_idx,
    "NpyDataset": lambda kind: kind("X.npy"),
    "NpyDataset, mapped": lambda kind: kind("X.npy", "r", preprocessor=datasets.MakeUnitNorm()),
    "NpzDataset": lambda kind: kind("X.npz", "X"),
    "RankedCSVDataset": lambda kind: kind("numbers.csv"),
    "SequenceDataset": lambda kind: kind({"features": [X[:3], X[3:8]]}),
    "Split": lambda kind: kind(images()),
    "TableDataset": lambda kind: kind("table.csv", "y"),
    "TextDataset": lambda kind: kind(text="to be or not to be " * 20, sequence_length=8),
    "TorchDataset": lambda kind: kind([(row, label) for row, label in zip(torch.tensor(X), Y.tolist(), strict=True)]),
    "TransformerDataset": lambda kind: kind(images(), Autoencoder(16, 3, "tanh", None)),
    "VectorSpacesDataset": lambda kind: kind(X, (VectorSpace(16), "features")),
    "ZCA_Dataset": lambda kind: kind(images(), datasets.ZCA(), 2, 9),
}
# Those that read their files as they go, and those whose examples are in private attributes.
REFUSED = ["H5PYDataset", "HDF5Dataset", "ImageFolder", "NpyDataset, mapped"]
REFUSED += ["CombinedDataset", "SequenceDataset", "Split", "TableDataset", "TextDataset", "TorchDataset"]
PREPROCESSORS = {
    "CentralWindow": [(2, 2)],
    "ExtractPatches": [(2, 2), 7],
    "GlobalContrastNormalization": [],
    "LeCunLCN": [(4, 4), 3],
    "MakeUnitNorm": [],
    "Pipeline": [[datasets.RemoveMean(), datasets.MakeUnitNorm()]],
    "RemapInterval": [(0, 1), (-1, 1)],
    "RemoveMean": [],
    "ShuffleAndSplit": [1, 2, 9],
    "Standardize": [],
    "ZCA": [],
}


def make(case):
    name = case.partition(",")[0]
    return DATASETS[case](getattr(datasets, name, None) or getattr(compat, name))


def reload(value):
    learnkit.save("saved.pkl", value)
    return learnkit.load("saved.pkl")


def read(dataset):
    return [map_batch(as_array, batch) for batch in dataset.for_training().iterator("sequential", 4)]


def test_the_tables_are_complete():
    def list_kinds(base):
        return {name for name, kind in inspect.getmembers(datasets, inspect.isclass) if issubclass(kind, base)}

    assert list_kinds(datasets.Dataset) - DATASETS.keys() == {"Dataset"}
    # The last two come with the datasets that make them.
    untried = {"Preprocessor", "StoredTransformer", "UnrecordedPreprocessor", "TableRecipe"}
    assert list_kinds(datasets.Preprocessor) - PREPROCESSORS.keys() <= untried


@pytest.mark.parametrize("case", REFUSED)
def test_a_dataset_that_would_not_come_back_whole_is_not_saved(case):
    for dataset in (make(case), datasets.TransformerDataset(make(case), torch.relu), {"sets": [make(case)]}):
        with pytest.raises(learnkit.InputError, match="cannot be saved"):
            learnkit.save("saved.pkl", dataset)
    assert not Path("saved.pkl").exists()


@pytest.mark.parametrize("case", [case for case in DATASETS if case not in REFUSED])
def test_a_dataset_comes_back(case):
    loaded = reload(dataset := make(case))
    assert type(loaded) is type(dataset) and type(loaded.get_recipe()) is type(dataset.get_recipe())
    np.testing.assert_equal(read(loaded), read(dataset))


@pytest.mark.parametrize("name", PREPROCESSORS)
def test_a_fitted_preprocessor_comes_back_alone_and_in_its_dataset(name):
    preprocessor = getattr(datasets, name)(*PREPROCESSORS[name])
    fitted = images(preprocessor=preprocessor, fit_preprocessor=True)
    np.testing.assert_equal(read(reload(fitted)), read(fitted))
    np.testing.assert_equal(read(images(preprocessor=reload(preprocessor))), read(fitted))
