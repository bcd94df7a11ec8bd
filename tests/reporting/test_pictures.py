"""Filters and samples come out the right way round, for every layout and family."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import learnkit
from learnkit import InputError, layers, models
from learnkit.datasets import DenseDesignMatrix, TableDataset, TextDataset, VectorSpacesDataset
from learnkit.datasets.base import take_sample
from learnkit.models import dbm, vae
from learnkit.reporting.plotting.drawings import Grid
from learnkit.reporting.plotting.filters import find_filters
from learnkit.reporting.plotting.samples import find_samples
from learnkit.reporting.runs import open_run
from learnkit.spaces import CompositeSpace, Conv2DSpace, VectorSpace

IMAGES = np.random.RandomState(0).rand(6, 2, 4, 3).astype(np.float32)
SPACE = Conv2DSpace((2, 4), 3)
FIRST = Conv2DSpace((2, 4), 3, axes=("b", "c", 0, 1))
DATASETS = {
    "rows": lambda: DenseDesignMatrix(topo_view=IMAGES),
    "images": lambda: VectorSpacesDataset(IMAGES.transpose(0, 3, 1, 2), (FIRST, "features")),
}


def bound(model, dataset):
    model.bind(dataset)
    model.note_origin(dataset)
    return model


def saved(model):
    learnkit.save("model.pkl", model)
    return open_run("model.pkl")


def mlp(*parts, **options):
    return models.MLP(list(parts), **options)


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize(
    "make",
    [
        lambda: mlp(layers.Linear(5)),
        lambda: mlp(layers.Linear(5), input_space=SPACE),
        lambda: mlp(layers.Linear(5), input_space=FIRST),
        lambda: mlp(layers.FlattenerLayer(layers.CompositeLayer(layers=[layers.Linear(5)]))),
        lambda: mlp(nn.Linear(24, 5, bias=False)),
        lambda: mlp(nn.Linear(24, 5, bias=False), input_space=SPACE),
        lambda: models.TorchModel(nn.Sequential(nn.Flatten(), nn.Linear(24, 5, bias=False)), FIRST),
        lambda: models.TorchModel(nn.Sequential(nn.Conv2d(3, 5, (2, 4), bias=False), nn.Flatten())),
        lambda: models.Autoencoder(nhid=5, act_enc=None, irange=1),
    ],
)
def test_a_filter_times_an_image_is_its_units_response(make, dataset):
    model = bound(make(), dataset := DATASETS[dataset]())
    responses = model.fprop(take_sample(dataset, (model.get_input_space(), "features"), 6)).detach().numpy()
    products = np.einsum("nrck,urck->nu", IMAGES, find_filters(model).images - 0.5)
    np.testing.assert_allclose(products / np.abs(products).max(0), responses / np.abs(responses).max(0), atol=1e-5)


def test_kernels_and_later_layers():
    model = mlp(layers.ConvRectifiedLinear(output_channels=2, kernel_shape=(1, 2)), layers.Tanh(4), layers.Tanh(7))
    bound(model, DATASETS["rows"]())
    kernels = model.h0.get_weights_topo()
    expected = 0.5 + kernels / 2 / np.abs(kernels).max((1, 2, 3), keepdims=True)
    np.testing.assert_allclose(find_filters(model).images, expected, atol=1e-6)
    assert find_filters(model, "h1").images.shape == (4, 2, 3, 2)
    np.testing.assert_array_equal(find_filters(model, "y").values, model.y.get_weights().T)
    assert find_filters(model, "y", (2, 2, 1)).images.shape == (7, 2, 2, 1)
    with pytest.raises(InputError, match=r"no layer 'h11'.*'h1'"):
        find_filters(model, "h11")
    with pytest.raises(InputError, match="has 9 numbers, but here there are 4"):
        find_filters(model, "y", (3, 3, 1))


def test_the_inputs_of_a_table_keep_their_names():
    rows = [f"{n * 1.5 if n != 3 else ''},{'ab'[n % 2]}x,{n % 3}.5" for n in range(30)]
    Path("a.csv").write_text("\n".join(["size,kind,y", *rows]))
    model = bound(mlp(layers.Tanh(3), layers.Linear()), TableDataset("a.csv", "y"))
    assert find_filters(model).inputs == ["size", "size (gap)", "kind = ax", "kind = bx"]


def test_tiles_are_in_reading_order_with_red_for_nan():
    images = np.array([0, 0.2, np.nan]).reshape(3, 1, 1, 1)
    pixels = Grid("", images).tile(widest=3, background=9)
    assert pixels[..., 0].tolist() == [[0, 9, 51], [9, 9, 9], [255, 9, 9]]
    assert pixels[2, 0].tolist() == [255, 0, 0]


def make_vae():
    posterior, decoder = vae.DiagonalGaussian(mlp(layers.Tanh(3))), vae.BernoulliVector(mlp(layers.Tanh(3)))
    return models.VAE(nhid=2, posterior=posterior, conditional=decoder)


def make_gan():
    return models.GAN(mlp(layers.Sigmoid()), mlp(layers.Tanh(3), layers.Linear()), noise_dim=2)


SAMPLERS = {
    "vae": make_vae,
    "gan": make_gan,
    "rbm": lambda: models.RBM(nhid=3),
    "gaussian rbm": lambda: models.GaussianBinaryRBM(nhid=3),
    "dbm": lambda: models.DBM(hidden_layers=[dbm.BinaryVectorMaxPool(detector_layer_dim=4, pool_size=1, irange=1)]),
}


@pytest.mark.parametrize("family", SAMPLERS)
def test_every_family_draws_seeded_samples(family):
    run = saved(bound(SAMPLERS[family](), DATASETS["rows"]()))
    first, again, other = (find_samples(run, number=5, seed=seed).images for seed in (0, 0, 1))
    assert first.shape == (5, 2, 4, 3)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("dataset", DATASETS)
def test_a_sample_of_a_generator_that_knows_one_image_is_that_image(dataset):
    model = bound(make_gan(), dataset := DATASETS[dataset]())
    example = take_sample(dataset, (dataset.get_space("features"), "features"), 1)
    model.generator.y.set_weights(np.zeros((2, 24)))
    model.generator.y.set_biases(dataset.get_space("features").convert(example, VectorSpace(24))[0].logit())
    np.testing.assert_allclose(find_samples(saved(model), number=1).images, IMAGES[:1], atol=1e-5)


@pytest.mark.parametrize("width", [1, 2, 5])
def test_samples_that_are_no_images_are_points(width):
    model = bound(make_gan(), DenseDesignMatrix(X=np.zeros((3, width))))
    [cloud] = find_samples(saved(model), number=40).lines
    assert cloud.x.shape == cloud.y.shape == (40,)
    assert width < 5 or cloud.x.std() > cloud.y.std() > 0


@pytest.fixture
def images_config():
    np.save("images.npy", IMAGES)
    Path("data.yaml").write_text("!obj:learnkit.datasets.DenseDesignMatrix {topo_view: !obj:numpy.load [images.npy]}")
    return Path("data.yaml")


def test_an_autoencoder_that_copies_shows_each_clean_image_twice(images_config):
    model = models.DenoisingAutoencoder(models.BinomialCorruptor(0.5), nhid=24, act_enc=None, tied_weights=True)
    bound(model, DATASETS["rows"]()).W.data = torch.eye(24)
    grid = find_samples(saved(model), data=images_config)
    np.testing.assert_allclose(grid.images, IMAGES.repeat(2, 0), atol=1e-6)


@pytest.mark.parametrize("family", ["vae", "rbm", "dbm"])
def test_those_that_sample_reconstruct_too(family, images_config):
    run = saved(bound(SAMPLERS[family](), DATASETS["rows"]()))
    grid = find_samples(run, reconstruct=True, number=4, data=images_config)
    np.testing.assert_allclose(grid.images[::2], IMAGES[:4], atol=1e-6)
    assert np.abs(grid.images[1::2] - IMAGES[:4]).max() > 0.1


def test_a_gated_autoencoder_rebuilds_both_inputs(monkeypatch):
    rows, pair = IMAGES.reshape(6, 24), CompositeSpace([VectorSpace(24)] * 2)
    dataset = VectorSpacesDataset((rows, 1 - rows), (pair, ("featuresX", "featuresY")))
    monkeypatch.setattr("learnkit.reporting.plotting.samples.rebuild_dataset", lambda run: dataset)
    run = saved(bound(models.FactoredGatedAutoencoder(3, 2), dataset))
    grid = find_samples(run, shape=(4, 6, 1))
    np.testing.assert_allclose(grid.images.reshape(6, 4, 24)[:, ::2], np.stack([rows, 1 - rows], 1), atol=1e-6)
    np.testing.assert_allclose(find_samples(run).lines[0].x, np.hstack([rows, 1 - rows]).ravel())


def test_a_model_of_text_writes():
    dataset = TextDataset(text="ab\n" * 50, which_set="train", sequence_length=4)
    model = bound(models.RNN([layers.ProjectionLayer(3), layers.GRU(3), layers.Softmax()]), dataset)
    text = find_samples(saved(model), number=30).text
    assert (len(text), set(text)) == (30, set("ab\n"))
    assert find_filters(model).inputs == ["'\\n'", "'a'", "'b'"]


@pytest.mark.parametrize(
    "source",
    [
        "!obj:os.mkdir [made]",
        "!obj:learnkit.datasets.DenseDesignMatrix {X: !obj:os.mkdir [made]}",
        "!obj:learnkit.datasets.DenseDesignMatrix {X: !!python/object/apply:os.mkdir [made]}",
        "!obj:learnkit.datasets.files.os.mkdir [made]",
        "!obj:learnkit.datasets.DenseDesignMatrix {X: !pkl: model.pkl}",
    ],
)
def test_the_dataset_in_a_model_file_is_not_run_as_a_program(source):
    model = bound(models.Autoencoder(nhid=2), DATASETS["rows"]())
    model.dataset_yaml_src = source
    with pytest.raises(InputError, match=r"just because a model file says so.*--data CONFIG"):
        find_samples(saved(model))
    assert not Path("made").exists()


def test_a_missing_class_still_has_weights_but_no_samples():
    Path("theirs.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.inner = torch.nn.Linear(24, 3)\n"
    )
    model = learnkit.load_yaml("!obj:learnkit.models.TorchModel {module: !obj:theirs.Net {}}")
    learnkit.save("model.pkl", model)
    del sys.modules["theirs"]
    assert find_filters(open_run("model.pkl").model, shape=(2, 4, 3)).images.shape == (3, 2, 4, 3)
    with pytest.raises(InputError, match=r"needs theirs\.Net.*--import theirs"):
        find_samples(open_run("model.pkl"))
