import numpy as np
import pytest
import torch
from torch.utils import data

from learnkit.datasets import TorchDataset
from learnkit.errors import InputError
from learnkit.layers import Softmax
from learnkit.models import MLP
from learnkit.spaces import Conv2DSpace, IndexSpace, VectorSpace
from tests.helpers import assert_same_run, blobs, run_in_pieces, small_run

X, Y = torch.tensor(blobs().X), torch.tensor(blobs().y[:, 0])


class Stream(data.IterableDataset):
    def __iter__(self):
        return zip(X, Y.tolist(), strict=True)


class Noisy(data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row] + torch.randn(5), Y[row]


@pytest.mark.parametrize(
    ("make", "mode"),
    [
        (lambda: TorchDataset(data.TensorDataset(X, Y)), "shuffled_sequential"),
        (lambda: TorchDataset(data.Subset(data.TensorDataset(Y, X), range(40)), ["targets", "features"]), "sequential"),
        (
            lambda: TorchDataset(
                [{"x": x, "y": y, "name": "a"} for x, y in Stream()], {"features": "x", "targets": "y"}
            ),
            "shuffled_sequential",
        ),
        (lambda: TorchDataset(Stream()), "sequential"),
    ],
)
def test_it_trains_as_the_same_arrays_do(make, mode):
    runs = [
        small_run(2, MLP([Softmax()]), each, train_iteration_mode=mode, batch_size=7, monitoring_dataset=each)
        for each in (make(), blobs())
    ]
    for run in runs:
        run.main_loop()
    assert_same_run(*(run.model for run in runs))


@pytest.mark.parametrize(("kind", "mode"), [(Noisy, "shuffled_sequential"), (Stream, "sequential")])
def test_it_resumes_exactly(kind, mode):
    def make_run():
        return small_run(3, dataset=TorchDataset(kind()), train_iteration_mode=mode)

    (whole := make_run()).main_loop()
    assert_same_run(run_in_pieces(make_run, [2, 7]).model, whole.model)


@pytest.mark.parametrize(("shape", "channels"), [((6, 3, 4, 5), 3), ((6, 4, 5), 1)])
def test_images_are_channel_first(shape, channels):
    images = torch.arange(np.prod(shape)).reshape(shape)
    batch = next(TorchDataset(images).iterator(batch_size=6, data_specs=(Conv2DSpace((4, 5), channels), "features")))
    assert torch.equal(batch, images.reshape(6, channels, 4, 5).permute(0, 2, 3, 1).float())


def test_the_number_of_classes_is_given_or_declared_or_counted():
    declared = data.TensorDataset(X, Y)
    declared.classes = list("abcd")
    assert TorchDataset(declared, y_labels=5).get_label_space("targets") == IndexSpace(5)
    assert TorchDataset(declared).get_label_space("targets") == IndexSpace(4)
    assert TorchDataset(data.TensorDataset(X, Y)).get_label_space("targets") == IndexSpace(3)
    assert TorchDataset(data.TensorDataset(X, Y / 2)).get_label_space("targets") == VectorSpace(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([[]], "has no items"),
        ([iter([1])], "needs __getitem__ and __len__"),
        ([data.TensorDataset(X, Y, Y), ["features", "targets"]], "sources must give 3 names"),
        ([[{"image": 1}], {"features": "img"}], "Did you mean 'image'"),
        ([[(1, "cat")], ["features", "targets"]], "'targets' must be an array of numbers"),
        ([[np.zeros(2), np.zeros(3)]], "not all of one size"),
        ([[np.zeros(2)] * 2 + [np.zeros(3)]], "item 2 has shape"),
        ([data.TensorDataset(X, Y), None, 2], r"targets\[2, 0\] is 2, which is not one of the labels"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        list(TorchDataset(*arguments).iterator(batch_size=2))


def test_a_stream_cannot_be_shuffled():
    with pytest.raises(InputError, match="train_iteration_mode: sequential"):
        small_run(dataset=TorchDataset(Stream())).main_loop()
