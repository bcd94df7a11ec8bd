import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

from learnkit.datasets import (
    CombinedDataset,
    DefaultViewConverter,
    DenseDesignMatrix,
    Digits,
    ShuffleAndSplit,
    Standardize,
    VectorSpacesDataset,
)
from learnkit.errors import InputError
from learnkit.spaces import CompositeSpace, Conv2DSpace, IndexSpace, VectorSpace
from tests.helpers import assert_same_run, blobs, small_run

IMAGES = np.random.RandomState(0).rand(5, 4, 3, 2).astype(np.float32)


def whole(dataset, space, source="features"):
    return next(dataset.iterator(num_batches=1, data_specs=(space, source))).numpy()


def test_images_are_stored_channel_first_and_served_in_any_order():
    dataset = DenseDesignMatrix(topo_view=IMAGES)
    np.testing.assert_array_equal(whole(dataset, VectorSpace(24)), IMAGES.transpose(0, 3, 1, 2).reshape(5, 24))
    served = whole(dataset, Conv2DSpace((4, 3), 2, axes=("c", 0, 1, "b")))
    np.testing.assert_array_equal(served, IMAGES.transpose(3, 1, 2, 0))
    np.testing.assert_array_equal(dataset.get_topological_view(), IMAGES)


def test_rows_with_no_view_are_read_as_images_channel_last():
    np.testing.assert_array_equal(whole(DenseDesignMatrix(IMAGES.reshape(5, 24)), Conv2DSpace((4, 3), 2)), IMAGES)


def test_grey_images_need_no_axis_of_channels():
    assert DenseDesignMatrix(topo_view=IMAGES[..., 0]).get_image_space("features") == Conv2DSpace((4, 3), 1)


@pytest.mark.parametrize("labels", [None, 3])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_flat_targets_and_a_column_mean_the_same(labels, dtype):
    known = blobs()
    runs = [
        small_run(dataset=DenseDesignMatrix(known.X, y=y.astype(dtype), y_labels=labels))
        for y in (known.y, known.y[:, 0])
    ]
    for run in (reference := small_run(), *runs):
        run.main_loop()
        assert_same_run(run.model, reference.model)


def test_a_set_may_lack_the_last_class_but_not_have_one_too_many():
    dataset = DenseDesignMatrix(np.zeros((2, 1)), y=[0, 2])
    assert whole(dataset, VectorSpace(4), "targets").tolist() == [[1, 0, 0, 0], [0, 0, 1, 0]]
    with pytest.raises(InputError, match="run from 0 to 2, but the model has 2 units"):
        whole(dataset, VectorSpace(2), "targets")


def test_changing_a_batch_leaves_the_dataset_alone():
    dataset = DenseDesignMatrix(np.ones((4, 2), np.float32))
    next(dataset.iterator(batch_size=2)).zero_()
    assert dataset.X.all()


def test_a_dataset_can_grow_between_epochs():
    dataset = DenseDesignMatrix(np.zeros((0, 2)), y=np.zeros(0))
    dataset.X, dataset.y = np.ones((3, 2)), np.arange(3.0)
    assert [y.tolist() for _, y in dataset.iterator(batch_size=2)] == [[[0], [1]], [[2]]]


def test_a_random_batch_of_rows_keeps_its_labels():
    X, y = DenseDesignMatrix(np.arange(20.0), y=np.arange(20)).get_batch_design(4, include_labels=True)
    assert X.tolist() == y.tolist() == [[X[0, 0] + step] for step in range(4)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either X or topo_view"),
        ({"X": IMAGES}, "Give images as topo_view"),
        ({"X": [[1, 2], [3]]}, "not all of one size"),
        ({"X": "train.npy"}, "array of numbers, but it holds a single str"),
        ({"X": [["a"]]}, "array of numbers"),
        ({"X": [[0, 1], [2, np.nan]]}, r"X\[1, 1\] is nan"),
        ({"X": [[np.inf, -np.inf]]}, r"X\[0, 0\] is inf"),
        ({"X": [[0], [1]], "y": [0]}, "X has 2 examples, but y has 1"),
        ({"X": [[0], [1]], "y": [0, 3], "y_labels": 3}, r"y\[1, 0\] is 3, which is not one of the labels 0 to 2"),
        ({"X": [[0], [1]], "y": [0, 0.5], "y_labels": 3}, "0.5, which is not one of the labels"),
        ({"X": [[0]], "view_converter": DefaultViewConverter([2, 2, 1])}, "cannot be images"),
        ({"topo_view": IMAGES, "axes": ["b", 0, 1]}, "four axes"),
        ({"X": [[0]], "preprocessor": Standardize}, "an object with the method apply.*the class itself"),
    ],
)
def test_bad_arrays_are_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        DenseDesignMatrix(**arguments)


def test_vector_spaces_keeps_its_sources_in_step_whatever_their_batch_axis():
    specs = CompositeSpace([Conv2DSpace((4, 3), 2, axes=("c", 0, 1, "b")), IndexSpace(5)]), ("images", "which")
    dataset = VectorSpacesDataset(
        (IMAGES.transpose(3, 1, 2, 0), np.arange(5.0)), specs, preprocessor=ShuffleAndSplit(0, 1, 5)
    )
    wanted = CompositeSpace([IndexSpace(5), Conv2DSpace((4, 3), 2)]), ("which", "images")
    batches = list(dataset.iterator("shuffled_sequential", 3, data_specs=wanted))
    assert [len(which) for which, _ in batches] == [3, 1]
    for which, images in batches:
        np.testing.assert_array_equal(images, IMAGES[which[:, 0]].reshape(images.shape))


def test_vector_spaces_preprocesses_its_features_and_reads_a_column_as_classes():
    known, specs = blobs(), (CompositeSpace([VectorSpace(5), VectorSpace(1)]), ("features", "targets"))
    dataset = VectorSpacesDataset((known.X, known.y), specs, preprocessor=Standardize(), fit_preprocessor=True)
    np.testing.assert_allclose(whole(dataset, VectorSpace(5)).std(0), 1, atol=1e-3)
    np.testing.assert_array_equal(dataset.get_recipe().transform(known.X), dataset.data[0])
    np.testing.assert_array_equal(whole(dataset, VectorSpace(3), "targets"), np.eye(3)[known.y[:, 0]])


@pytest.mark.parametrize(
    ("data", "sources", "message"),
    [
        ((np.zeros((3, 2)),), ("a", "b"), "There are 1 arrays"),
        ((np.zeros((3, 2)), np.zeros(4)), ("a", "b"), "'a' has 3, 'b' has 4"),
        ((np.zeros((3, 5)), np.zeros(3)), ("a", "b"), r"'a' has shape \(3, 5\), which is not in VectorSpace\(dim=2\)"),
        ((np.zeros((3, 2)), np.arange(3)), ("a", "b"), r"b\[2, 0\] is 2"),
        ((np.full((3, 2), np.nan), np.zeros(3)), ("a", "b"), r"a\[0, 0\] is nan"),
        ((np.zeros((3, 2)), np.zeros(3)), ("a", "a"), "a name of its own"),
    ],
)
def test_vector_spaces_explains_what_does_not_fit(data, sources, message):
    with pytest.raises(InputError, match=message):
        VectorSpacesDataset(data, (CompositeSpace([VectorSpace(2), IndexSpace(2)]), sources))


def test_combined_repeats_the_smaller_dataset_and_fetches_a_source_of_two_names_once():
    class Noting(DenseDesignMatrix):
        def get(self, sources, indices):
            asked.append(list(sources))
            return super().get(sources, indices)

    asked = []
    dataset = CombinedDataset({"few": Noting(np.arange(2.0), y=[1, 0]), "many": DenseDesignMatrix(np.arange(5.0))})
    batch = dict(zip(dataset.get_sources(), next(dataset.iterator(num_batches=1)), strict=True))

    assert list(batch) == ["features", "targets", "few_features", "few_targets", "many_features"]
    assert batch["features"].ravel().tolist() == [0, 1, 0, 1, 0] and torch.equal(
        batch["features"], batch["few_features"]
    )
    assert batch["many_features"].ravel().tolist() == [0, 1, 2, 3, 4]
    assert asked == [["features", "targets"]]
    assert dataset.get_label_space("few_targets") == IndexSpace(2)


@pytest.mark.parametrize(("datasets", "message"), [({}, "needs a mapping"), ({"a": [1]}, "must be a Dataset")])
def test_combined_needs_named_datasets(datasets, message):
    with pytest.raises(InputError, match=message):
        CombinedDataset(datasets)


def test_the_splits_of_digits_are_scikit_learns_digits_each_once():
    splits = [Digits(name) for name in ("train", "valid", "test")]
    ours = np.concatenate([np.hstack([split.X * 16, split.y]) for split in splits])
    assert [len(split) for split in splits] == [1200, 300, 297]
    assert sorted(ours.tolist()) == sorted(np.column_stack(load_digits(return_X_y=True)).tolist())
    assert splits[0].get_image_space("features") == Conv2DSpace((8, 8), 1)
    with pytest.raises(InputError, match="Did you mean 'valid'"):
        Digits("validation")
