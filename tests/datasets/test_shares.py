"""A process that reads only its rows gets what it would have cut from the whole batch, noise included."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data

from learnkit import datasets
from learnkit.datasets.subset import Subset
from learnkit.engine import NoiseStream
from tests.helpers import blobs


class Noisy(data.Dataset):
    def __len__(self):
        return 11

    def __getitem__(self, index):
        return index + torch.rand(2), index % 3


class InBatches(Noisy):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


def make_images():
    return datasets.DenseDesignMatrix(topo_view=np.random.RandomState(0).rand(11, 4, 4, 1))


def make_folder(tmp_path):
    for number, pixels in enumerate(np.random.RandomState(0).randint(0, 256, (11, 12, 12, 3), np.uint8)):
        (folder := tmp_path / "pictures" / f"class {number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return datasets.ImageFolder(str(tmp_path / "pictures"), size=8, crop=0.5, flip=True)


ROWWISE = {
    "arrays": lambda _: blobs(11),
    "augmented": lambda _: datasets.AugmentedDataset(make_images(), pad=1, flip=True),
    "a subset of augmented": lambda _: Subset(datasets.AugmentedDataset(make_images(), pad=1), np.arange(11)[::-1]),
    "pictures": make_folder,
    "a subset of pictures": lambda folder: Subset(make_folder(folder), np.arange(11)[::-1]),
    "PyTorch's": lambda _: datasets.TorchDataset(Noisy()),
    "a subset of PyTorch's": lambda _: Subset(datasets.TorchDataset(Noisy()), np.arange(11)[::-1]),
    "a loader": lambda _: datasets.TorchDataset(
        data.DataLoader(Noisy(), 5, sampler=data.WeightedRandomSampler([1.0] * 11, 14))
    ),
}


def iterate(dataset):
    mode = None if getattr(dataset, "order", None) else "random_uniform"
    return dataset.for_training().iterator(mode, 5, 3, rng=0, return_tuple=True)


@pytest.mark.parametrize("name", ROWWISE)
def test_a_share_is_a_slice_of_the_whole(name, tmp_path):
    with NoiseStream("epoch").once():
        whole = list(iterate(ROWWISE[name](tmp_path)))
    with NoiseStream("epoch").once():
        shares = list(iterate(ROWWISE[name](tmp_path)).select(range(3), lambda size: slice(2, size - 1)))
    torch.testing.assert_close(shares, [[part[2:-1] for part in batch] for batch in whole], rtol=0, atol=0)


def test_some_batches_are_read_whole():
    whole = list(blobs(23).iterator(batch_size=5))
    torch.testing.assert_close(list(blobs(23).iterator(batch_size=5).select(range(0, 5, 2))), whole[::2])


class Centred(datasets.DenseDesignMatrix):
    def get(self, sources, indices):
        return [each - each.mean(0) for each in super().get(sources, indices)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Centred(X=blobs().X),
        lambda: Subset(datasets.Binarizer(make_images()), np.arange(8)),
        lambda: datasets.SequenceDataset({"features": [np.ones((length, 1)) for length in range(1, 9)]}),
        lambda: datasets.TorchDataset(InBatches()),
        lambda: datasets.TorchDataset(Noisy(), collate_fn=lambda items: data.default_collate(items[::-1])),
    ],
)
def test_a_dataset_that_may_mix_its_rows_is_not_shared_out(make):
    assert make().iterator(batch_size=4).select(range(2), lambda size: slice(2)) is None
