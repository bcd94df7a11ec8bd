"""Windows and mirror images, and the other datasets that change each batch."""

import logging
import os

import numpy as np
import pytest
import torch

import learnkit
from learnkit.datasets import (
    AugmentedDataset,
    Binarizer,
    CombinedDataset,
    Dataset,
    DenseDesignMatrix,
    TransformerDataset,
    VectorSpacesDataset,
)
from learnkit.errors import InputError
from learnkit.extensions import WindowAndFlip
from learnkit.layers import Softmax
from learnkit.models import MLP
from learnkit.spaces import CompositeSpace, Conv2DSpace, IndexSpace, VectorSpace
from tests.helpers import assert_same_run, blobs, run_in_pieces, small_mlp, small_run

IMAGES = np.random.RandomState(0).rand(40, 4, 5, 2).astype(np.float32)
LABELS = np.arange(40) % 3


def dense(images=IMAGES):
    return DenseDesignMatrix(topo_view=images, y=LABELS[: len(images)], y_labels=3)


def spaces(images=IMAGES):
    specs = CompositeSpace([Conv2DSpace(images.shape[1:3], 2), IndexSpace(3)]), ("features", "targets")
    return VectorSpacesDataset((images, LABELS[: len(images)]), specs)


def whole(dataset, space=None):
    specs = space or dataset.get_image_space("features"), "features"
    return next(dataset.iterator(num_batches=1, data_specs=specs)).numpy()


def find_windows(windows, pad, image):
    """The row, column and mirroring of each window."""
    padded, (rows, columns) = np.pad(image, [(pad, pad), (pad, pad), (0, 0)]), windows.shape[1:3]
    known = {
        padded[row : row + rows, column : column + columns][:, ::step].tobytes(): (row, column, step < 0)
        for row in range(len(padded) - rows + 1)
        for column in range(padded.shape[1] - columns + 1)
        for step in (1, -1)
    }
    return [known[window.tobytes()] for window in windows]


@pytest.mark.parametrize("make", [dense, spaces])
@pytest.mark.parametrize("flip", [False, True])
def test_training_sees_every_window_and_monitoring_the_central_one(make, flip):
    dataset = AugmentedDataset(make(IMAGES[[0] * 40]), pad=1, crop=[4, 4], flip=flip)
    seen = {window for _ in range(8) for window in find_windows(whole(dataset.for_training()), 1, IMAGES[0])}
    assert seen == {(row, column, mirrored) for row in range(3) for column in range(4) for mirrored in {False, flip}}
    assert set(find_windows(whole(dataset), 1, IMAGES[0])) == {(1, 1, False)}


@pytest.mark.parametrize("make", [dense, spaces])
def test_a_vector_model_gets_its_pixels_in_the_order_of_the_raw_dataset(make):
    np.testing.assert_array_equal(whole(AugmentedDataset(make(), 2), VectorSpace(40)), whole(make(), VectorSpace(40)))


def test_the_seed_decides_the_windows():
    first, again, other = (whole(AugmentedDataset(dense(), 1, seed=seed).for_training()) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_the_recipe_of_a_crop_is_the_central_window():
    dataset = AugmentedDataset(dense(), crop=[2, 3])
    np.testing.assert_array_equal(dataset.get_recipe().transform(dense().X), dense(IMAGES[:, 1:3, 1:4]).X)


class Jitter:
    def perform(self, X):
        return X + np.random.randn(*X.shape)


def with_extension():
    dataset = dense()
    return dataset, [WindowAndFlip([3, 3], randomize=[dataset], pad_randomized=1)]


NOISY = {
    "augmented": lambda: (AugmentedDataset(dense(), 1, flip=True), []),
    "window and flip": with_extension,
    "binarizer": lambda: (Binarizer(dense()), []),
    "a user's transformer": lambda: (TransformerDataset(dense(), Jitter(), space_preserving=True), []),
    "nested": lambda: (CombinedDataset({"a": Binarizer(AugmentedDataset(dense(), 1))}), []),
}


@pytest.mark.parametrize("make", NOISY.values(), ids=NOISY)
def test_a_noisy_run_resumes_exactly_and_is_not_disturbed_by_monitoring(make, caplog):
    def make_run(monitored=True):
        dataset, extensions = make()
        return small_run(3, MLP([Softmax(3)]), dataset, extensions, monitoring_dataset=dataset if monitored else None)

    (watched := make_run()).main_loop()
    (unwatched := make_run(False)).main_loop()
    assert_same_run(run_in_pieces(make_run, [2, 4, 7]).model, watched.model)
    np.testing.assert_array_equal(watched.model.get_param_vector(), unwatched.model.get_param_vector())
    assert [
        record.message
        for record in caplog.records
        if record.levelno >= logging.WARNING and "Stop" not in record.message
    ] == []


def test_only_training_is_augmented_when_one_dataset_serves_both():
    plain, augmented = (
        small_run(1, MLP([Softmax(3, irange=1)]), dataset, monitoring_dataset={"own": dataset, "plain": dense()})
        for dataset in (dense(), AugmentedDataset(dense(), 2, flip=True))
    )
    plain.main_loop()
    augmented.main_loop()
    channels = augmented.model.monitor.channels
    assert channels["own_objective"].val_record == channels["plain_objective"].val_record
    assert not np.allclose(plain.model.get_param_vector(), augmented.model.get_param_vector())


def test_checkpoint_of_nested_wrappers_holds_no_examples():
    raw = DenseDesignMatrix(topo_view=np.random.RandomState(0).rand(4000, 4, 5, 2), y=np.arange(4000) % 3)
    dataset = Binarizer(AugmentedDataset(raw, 1))
    run_in_pieces(lambda: small_run(1, MLP([Softmax(3)]), dataset, batch_size=1000), [])
    assert os.path.getsize("run/checkpoint.safetensors") < raw.X.nbytes / 4


def test_window_and_flip_treats_each_list_in_its_own_way():
    always, once, centred = (dense(IMAGES[[0] * 40]) for _ in range(3))
    WindowAndFlip([2, 3], [always], [once], [centred], pad_randomized=0)

    def windows(dataset):
        return find_windows(whole(dataset), 0, IMAGES[0])

    assert set(windows(centred)) == set(windows(centred.for_training())) == set(windows(always)) == {(1, 1, False)}
    assert windows(always.for_training()) != windows(always.for_training())
    assert windows(once) == windows(once.for_training()) and len(set(windows(once))) > 9


def test_window_and_flip_from_an_old_config():
    np.savez("data.npz", X=IMAGES, y=np.eye(3)[LABELS])
    run = learnkit.load_yaml("""
!obj:pylearn2.train.Train {
  dataset: &train !obj:pylearn2.datasets.npy_npz.NpzDataset {file: data.npz, key: X, target_key: y},
  model: !obj:pylearn2.models.mlp.MLP {
    input_space: !obj:pylearn2.space.Conv2DSpace {shape: [5, 5], num_channels: 2},
    layers: [!obj:pylearn2.models.mlp.Softmax {layer_name: y, n_classes: 3, irange: 0.1}]},
  algorithm: !obj:pylearn2.training_algorithms.sgd.SGD {
    learning_rate: 0.1, batch_size: 10, monitoring_dataset: *train,
    termination_criterion: !obj:pylearn2.termination_criteria.EpochCounter {max_epochs: 2}},
  extensions: [!obj:pylearn2.train_extensions.window_flip.WindowAndFlip {
    window_shape: [5, 5], pad_randomized: 1, randomize: [*train], flip: 1}]}
""")
    run.main_loop()
    assert run.model.monitor.get_examples_seen() == 80


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: AugmentedDataset(blobs(), 1), "needs images, but this DenseDesignMatrix has none"),
        (lambda: AugmentedDataset(dense(), 1, [7, 7]), r"within the padded images' \[6, 7\], not \[7, 7\]"),
        (lambda: AugmentedDataset(dense(), crop=[3]), r"crop is \[rows, columns\]"),
        (lambda: WindowAndFlip([2, 2], dense()), "Put it in square brackets"),
        (lambda: WindowAndFlip([2, 2], [spaces()]), "Wrap it in an AugmentedDataset"),
        (lambda: WindowAndFlip([2, 2], [same := dense()], center=[same]), "one dataset twice"),
        (lambda: TransformerDataset(IMAGES, abs), "must be a Dataset"),
        (lambda: TransformerDataset(dense(), 3), "has perform"),
        (lambda: whole(TransformerDataset(dense(), lambda X: X[:, :2], True)), r"returned shape \(40, 2, 5, 2\)"),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_model_transforms_the_features_alone_without_gradient_and_in_the_order_asked():
    raw, model = blobs(), small_mlp()
    dataset = TransformerDataset(raw, model)
    specs = CompositeSpace([IndexSpace(3), VectorSpace(3)]), ("targets", "features")
    y, codes = next(dataset.iterator("shuffled_sequential", 7, rng=3, data_specs=specs))

    rows = np.random.RandomState(3).permutation(40)[:7]
    torch.testing.assert_close(codes, model(torch.tensor(raw.X[rows]).float()).detach())
    torch.testing.assert_close(dataset.get(["features"], rows)[0], codes)
    assert y.tolist() == raw.y[rows].tolist() and not codes.requires_grad and model.training


def test_any_module_is_a_transformer_in_evaluation_mode():
    dataset = TransformerDataset(blobs(), torch.nn.Sequential(torch.nn.Linear(5, 2), torch.nn.Dropout()).double())
    assert dataset.get_space("features") == VectorSpace(2)
    np.testing.assert_array_equal(dataset.get_design_matrix(), dataset.get_design_matrix())


def test_a_space_preserving_transformer_runs_once_per_batch_on_arrays_in_the_space_asked_for():
    class Mirror:
        def perform(self, X):
            given.append((type(X), X.shape))
            return X[:, :, ::-1]

    given, specs = [], (CompositeSpace([Conv2DSpace((4, 5), 2), VectorSpace(40)]), ("features", "features"))
    images, rows = next(TransformerDataset(dense(), Mirror(), True).iterator(batch_size=40, data_specs=specs))
    assert given == [(np.ndarray, (40, 4, 5, 2))]
    np.testing.assert_array_equal(images, IMAGES[:, :, ::-1])
    np.testing.assert_array_equal(rows, dense(IMAGES[:, :, ::-1]).X)


def test_a_dataset_that_defines_only_an_iterator_can_be_transformed():
    class Stream(Dataset):
        def iterator(self, **_):
            return iter([(np.ones((2, 3)),)] * 2)

    batches = TransformerDataset(Stream(), torch.neg, True).iterator(data_specs=(VectorSpace(3), "features"))
    assert not hasattr(batches, "position") and [batch.sum() for batch in batches] == [-6, -6]


def test_binarizer_draws_afresh_with_the_given_probabilities():
    raw = DenseDesignMatrix(np.tile([0, 0.2, 0.9, 1], (4000, 1)))
    first, second = (dataset := Binarizer(raw, seed=1)).get_design_matrix(), dataset.get_design_matrix()
    assert set(first.ravel()) == {0, 1} and not np.array_equal(first, second)
    np.testing.assert_allclose(first.mean(axis=0), [0, 0.2, 0.9, 1], atol=0.02)
    np.testing.assert_array_equal(Binarizer(raw, seed=1).get_design_matrix(), first)
