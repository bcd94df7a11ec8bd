"""Convolutional layers against direct loops."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn

import learnkit
from learnkit import layers
from learnkit.costs import WeightDecay
from learnkit.datasets import DenseDesignMatrix
from learnkit.errors import InputError
from learnkit.layers import ConvElemwise, ConvRectifiedLinear, ConvTranspose, MaxoutConvC01B, Softmax
from learnkit.models import MLP
from learnkit.spaces import Conv2DSpace, VectorSpace
from tests.helpers import CONFIGS, small_run

pytestmark = pytest.mark.usefixtures("float64")
BC01 = ("b", "c", 0, 1)


def build(layer, shape=(7, 6), channels=2):
    """The layer with random biases, and two images for it."""
    rng = np.random.RandomState(0)
    model = MLP([layer], input_space=Conv2DSpace(shape, channels, axes=BC01), seed=1)
    layer.set_biases(rng.randn(*layer.b.shape))
    return model, rng.randn(2, channels, *shape)


def slide(images, kernels, size, stride, before):
    """Correlation, one product at a time. Whatever lies outside the image is zero."""
    maps = np.zeros((len(images), len(kernels), *size))
    for row, column, down, across in np.ndindex(*size, *kernels.shape[2:]):
        y, x = row * stride[0] + down - before[0], column * stride[1] + across - before[1]
        if 0 <= y < images.shape[2] and 0 <= x < images.shape[3]:
            maps[:, :, row, column] += images[:, :, y, x] @ kernels[:, :, down, across].T
    return maps


def pool(maps, shape, stride, reduce=np.max):
    starts = [
        [start for start in range(0, size, step) if start == 0 or start - step + width < size]
        for size, width, step in zip(maps.shape[2:], shape, stride, strict=True)
    ]
    pools = [[reduce(maps[..., y : y + shape[0], x : x + shape[1]], (2, 3)) for x in starts[1]] for y in starts[0]]
    return np.transpose(pools, (2, 3, 0, 1))


def across_channels(maps, alpha=0.2, k=2, beta=0.75):
    sums = [np.square(maps[:, max(0, channel - 1) : channel + 2]).sum(1) for channel in range(maps.shape[1])]
    return maps / (k + alpha * np.stack(sums, 1)) ** beta


def biases(layer):
    return layer.get_biases()[:, None, None] if layer.tied_b else layer.get_biases()


@pytest.mark.parametrize(("mode", "stride"), list(itertools.product(["valid", "same", "full"], [(1, 1), (2, 3)])))
@pytest.mark.parametrize(("pool_type", "slope"), [("max", 0.1), ("max", -0.5), ("mean", 0.0)])
def test_convolution_matches_a_loop(mode, stride, pool_type, slope):
    options = {"border_mode": mode, "kernel_stride": stride, "pool_type": pool_type, "left_slope": slope}
    model, X = build(layer := ConvRectifiedLinear(3, (3, 2), (2, 2), (3, 2), **options))
    before, whole = {"valid": ((0, 0), (5, 5)), "same": ((1, 0), (7, 6)), "full": ((2, 1), (9, 7))}[mode]
    size = [math.ceil(n / step) for n, step in zip(whole, stride, strict=True)]
    z = slide(X, layer.get_weights()[:, :, ::-1, ::-1], size, stride, before) + biases(layer)
    expected = pool(np.where(z > 0, z, slope * z), (2, 2), (3, 2), getattr(np, pool_type))

    model.get_output_space().validate(expected)
    np.testing.assert_allclose(model.fprop(X).detach(), expected, atol=1e-12)


@pytest.mark.parametrize(("pad", "stride", "pieces"), [(0, 1, 1), (2, 1, 2), (1, 2, 3), (0, 3, 2)])
@pytest.mark.parametrize("stage", [None, "input", "detector", "output"])
def test_maxout_convolution_matches_a_loop(pad, stride, pieces, stage):
    options = {f"{stage}_normalization": layers.CrossChannelNormalization(alpha=0.2, n=3)} if stage else {}
    options |= {"pad": pad, "kernel_stride": stride, "tied_b": pad == 2, "min_zero": stride == 2, "irange": 0.5}
    model, X = build(layer := MaxoutConvC01B(4, pieces, [3, 3], [3, 3], [2, 2], **options), (9, 8), 5)

    def at(name, maps):
        return across_channels(maps) if name == stage else maps

    size = [math.ceil((n + 2 * pad - 3) / stride) + 1 for n in (9, 8)]
    z = slide(at("input", X), layer.get_weights(), size, (stride, stride), (pad, pad)) + biases(layer)
    units = np.stack([z[:, unit * pieces : (unit + 1) * pieces].max(1) for unit in range(4)], 1)
    pooled = pool(at("detector", units), (3, 3), (2, 2))
    expected = at("output", np.maximum(pooled, 0) if stride == 2 else pooled).transpose(1, 2, 3, 0)

    model.get_output_space().validate(expected)
    np.testing.assert_allclose(model.fprop(X).detach(), expected, atol=1e-12)
    channel = layer.get_layer_monitoring_channels(torch.tensor(X))["max_x.mean_u"]
    assert channel.item() == pytest.approx(expected.max((1, 2, 3)).mean())


def test_maxout_convolution_draws_as_cuda_convnet_did():
    build(layer := MaxoutConvC01B(2, 2, (3, 2), irange=0.5), channels=5)
    drawn = np.random.RandomState(1).uniform(-0.5, 0.5, (8, 3, 2, 4))
    np.testing.assert_array_equal(layer.get_weights_topo(), drawn[:5].transpose(3, 1, 2, 0))


def test_a_function_normalises_in_the_layers_own_axes():
    plain, X = build(MaxoutConvC01B(3, 2, 3))
    centred, _ = build(MaxoutConvC01B(3, 2, 3, output_normalization=lambda c01b: c01b - c01b.mean(0)))
    torch.testing.assert_close(centred.fprop(X), plain.fprop(X) - plain.fprop(X).mean(0))


def test_cross_channel_normalization_on_its_own():
    maps = np.random.RandomState(0).randn(2, 5, 3, 4)
    c01b = layers.CrossChannelNormalization(alpha=0.2, n=3)(torch.tensor(maps.transpose(1, 2, 3, 0)))
    np.testing.assert_allclose(c01b.permute(3, 0, 1, 2), across_channels(maps))
    np.testing.assert_allclose(
        layers.CrossChannelNormalizationBC01(0.2, n=3)(torch.tensor(maps)), across_channels(maps)
    )


def test_shapes_shrink_to_fit_on_request(caplog):
    fixes = {"fix_kernel_shape": True, "fix_pool_shape": True, "fix_pool_stride": True}
    build(layer := MaxoutConvC01B(2, 2, 8, 3, 3, pad=(1, 0), **fixes))
    assert (layer.kernel_shape, layer.pool_shape, layer.pool_stride) == ((8, 6), (2, 1), (2, 1))
    assert "shrinks its kernel_shape from 8x8 to 8x6" in caplog.text


@pytest.mark.parametrize(
    ("mode", "size", "cut"), [("valid", (15, 17), (0, 0)), ("same", (14, 18), (1, 0)), ("full", (11, 15), (2, 1))]
)
def test_transposed_convolution_matches_a_loop(mode, size, cut):
    model, X = build(layer := ConvTranspose(3, (3, 2), kernel_stride=(2, 3), border_mode=mode))
    canvas = np.zeros((2, 3, 20, 20))
    for row, column in np.ndindex(7, 6):
        stamp = np.einsum("bi,oirc->borc", X[:, :, row, column], layer.get_weights())
        canvas[..., 2 * row : 2 * row + 3, 3 * column : 3 * column + 2] += stamp
    expected = canvas[..., cut[0] : cut[0] + size[0], cut[1] : cut[1] + size[1]] + biases(layer)

    model.get_output_space().validate(expected)
    np.testing.assert_allclose(model.fprop(X).detach(), expected, atol=1e-12)


def test_initialisations():
    model, X = build(layer := ConvElemwise(2, 3, border_mode="same", weights_init="identity"))
    np.testing.assert_allclose(model.fprop(X).detach(), X + biases(layer))
    build(layer := ConvElemwise(5, 3, sparse_init=4))
    assert (layer.get_weights() != 0).sum((1, 2, 3)).tolist() == [4] * 5
    build(layer := ConvRectifiedLinear(200, 3))
    assert layer.get_weights().var() == pytest.approx(2 / 18, rel=0.1)
    build(layer := ConvElemwise(200, 3, irange=1, include_prob=0.25))
    assert (layer.get_weights() != 0).mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("slope", [0, 0.3])
def test_the_rectifier_has_no_gradient_at_zero(slope):
    z = torch.tensor([-1.0, 0.0, 1.0], requires_grad=True)
    layers.RectifierConvNonlinearity(slope).apply(z).sum().backward()
    assert z.grad.tolist() == [slope, 0, 1]


def test_costs_and_channels_of_a_last_layer():
    linear, X = build(ConvElemwise(2, 3))
    sigmoid, _ = build(ConvElemwise(2, 3, nonlinearity=layers.SigmoidConvNonlinearity()))
    z, Y = linear.fprop(X).detach().numpy(), np.random.RandomState(1).rand(2, 2, 5, 4).round()
    data = torch.tensor(X), torch.tensor(Y)
    entropy = (Y * np.logaddexp(0, -z) + (1 - Y) * np.logaddexp(0, z)).mean()

    assert linear.cost_from_X(data).item() == pytest.approx(np.square(z - Y).sum() / 2)
    assert linear.get_monitoring_channels(data)["y_mse"].item() == pytest.approx(np.square(z - Y).mean())
    assert sigmoid.cost_from_X(data).item() == pytest.approx(entropy)
    channels = {name: value.item() for name, value in sigmoid.get_monitoring_channels(data).items()}
    expected = {"y_kl": entropy, "y_01_loss": ((z > 0) != Y).mean(), "y_precision": Y[z > 0].mean(), "y_misclass": 1}
    assert {name: channels[name] for name in expected} == pytest.approx(expected)


def test_weight_decay_leaves_untied_biases_alone():
    model, _ = build(layer := ConvElemwise(2, 3, output_normalization=layers.BatchNormalization()))
    assert WeightDecay(2).expr(model, None).item() == pytest.approx(2 * np.square(layer.get_weights()).sum())


def test_a_pretrained_convnet_is_given_the_images_that_it_was_trained_on():
    images = np.random.RandomState(0).randn(6, 4, 4, 3)
    dataset, content = DenseDesignMatrix(topo_view=images), MLP([layer := ConvElemwise(2, 3)])
    model = MLP([layers.PretrainedLayer("body", content)])  # Before the content is built, as in a config of phases.
    content.bind(dataset)
    model.bind(dataset)
    (X,) = dataset.iterator(batch_size=6, data_specs=(model.get_input_space(), "features"))
    torch.testing.assert_close(model.fprop(X), content.fprop(images))
    assert [weights is layer.W for weights in model.get_decayed_weights()] == [True]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ConvElemwise(2, (3, 9), "c1"), "ConvElemwise 'c1' has kernels of 3x9, but its input is only 7x6"),
        (lambda: MaxoutConvC01B(2, 2, 9, pad=1), r"'y' has kernels of 9x9, .* only 7x6 \(9x8 with its padding\)"),
        (lambda: ConvRectifiedLinear(2, 3, 5), "'y' has pools of 5x5, but its maps are only 5x4"),
        (lambda: ConvTranspose(2, 8, border_mode="full"), "kernels of 8x8, but its input is only 7x6"),
        (lambda: ConvElemwise(2, (3, 3, 3)), r"must be \[rows, columns\]"),
        (lambda: ConvElemwise(2, 3, kernel_stride=0), "kernel_stride of ConvElemwise must be"),
        (lambda: ConvElemwise(2, 3, border_mode="sane"), "Did you mean 'same'"),
        (lambda: ConvElemwise(2, 3, pool_type="max"), "needs a pool_shape"),
        (lambda: ConvElemwise(2, 3, nonlinearity="relu"), "has .*RectifierConvNonlinearity"),
        (lambda: ConvElemwise(2, 3, init_bias=None), "init_bias must be finite numbers"),
        (lambda: ConvElemwise(2, 3, init_bias=[1, 2, 3]), r"biases of shape \(2, 5, 4\)"),
        (lambda: ConvElemwise(2, 3, output_normalization=nn.MaxPool2d(2)), "A normalization of ConvElemwise 'y' turns"),
        (lambda: MLP([layers.Tanh(4), ConvElemwise(2, 1)]), "needs images, but its input is in VectorSpace"),
        (lambda: layers.SpaceConverter("s", VectorSpace(80)), "SpaceConverter 's' cannot convert"),
        (lambda: layers.CrossChannelNormalization(n=4), "must be odd"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(InputError, match=message):
        build(make())


@pytest.mark.parametrize(
    "first",
    [
        lambda: [ConvRectifiedLinear(2, 2)],
        lambda: [layers.DropoutLayer(0.9), layers.BatchNormalization(), nn.Conv2d(3, 2, 2)],
        lambda: [layers.FlattenerLayer(layers.CompositeLayer("both", [layers.Tanh(2), MLP([ConvElemwise(2, 2)])]))],
    ],
)
def test_a_dataset_of_images_is_predicted_as_it_was_trained_on(first):
    images, labels = np.random.RandomState(0).randn(20, 4, 5, 3), np.arange(20) % 3
    dataset = DenseDesignMatrix(topo_view=images, y=labels, y_labels=3)
    run = small_run(1, MLP([*first(), Softmax()]), dataset, monitoring_dataset=dataset)
    run.main_loop()
    learnkit.save("model.pkl", run.model)

    assert run.model.get_input_space() == Conv2DSpace((4, 5), 3)
    for X in (images, dataset.X):
        probabilities = learnkit.predict(learnkit.load("model.pkl"), X)[np.arange(20), labels]
        assert -np.log(probabilities).mean() == pytest.approx(run.model.monitor.channels["y_nll"].val_record[-1])


def test_the_fashion_config_runs_briefly(command, tmp_path, monkeypatch):
    (folder := tmp_path / "fashion_mnist").mkdir()
    pixels = np.random.RandomState(0).bytes(20 * 28 * 28)
    for name in ("train", "t10k"):
        (folder / f"{name}-images-idx3-ubyte").write_bytes(np.array([2051, 20, 28, 28], ">i4").tobytes() + pixels)
        (folder / f"{name}-labels-idx1-ubyte").write_bytes(np.array([2049, 20], ">i4").tobytes() + bytes(range(10)) * 2)
    monkeypatch.setenv("LEARNKIT_DATA_PATH", str(tmp_path))
    outcome = command(
        "train", CONFIGS / "fashion_convnet.yaml", "--set", "algorithm.batch_size=10", "--dtype", "float32"
    )

    assert outcome.status == 0, outcome.err
    costs = learnkit.load("runs/fashion_convnet").monitor.channels["test_objective"].val_record
    assert costs[-1] < costs[0]


def test_a_kernel_too_large_is_refused_at_its_line(command, tmp_path):
    (tmp_path / "big.yaml").write_text(
        "!obj:learnkit.Train\n"
        "dataset: !obj:learnkit.datasets.Digits {which_set: valid}\n"
        "algorithm: !obj:learnkit.algorithms.SGD {learning_rate: 0.1, batch_size: 10}\n"
        "model: !obj:learnkit.models.MLP\n"
        "  layers:\n"
        "    - !obj:learnkit.layers.ConvRectifiedLinear {output_channels: 2, kernel_shape: 9}\n"
        "    - !obj:learnkit.layers.Softmax {}\n"
    )
    outcome = command("train", "big.yaml", "--dry-run")
    assert outcome.status == 2
    assert "big.yaml:6:" in outcome.err
    assert "'h0' has kernels of 9x9, but its input is only 8x8" in outcome.err


@pytest.mark.parametrize("channels", [2, 3, 7])
def test_a_strided_kernel_of_one_cell_on_few_channels_has_the_right_gradient(channels):
    """PyTorch's own strided kernel corrupts the heap here, on some CPUs."""
    model = MLP([ConvElemwise(8, 1, kernel_stride=2, use_bias=False)], input_space=Conv2DSpace((14, 14), channels))
    X = torch.randn(100, 14, 14, channels, requires_grad=True)
    expected = torch.einsum("brcn,on->borc", X[:, ::2, ::2], model.y.W[:, :, 0, 0])
    for _ in range(10):
        found = model.fprop(X)
        torch.testing.assert_close(found, expected)
        gradients = [
            torch.autograd.grad(y.square().mean(), [X, model.y.W], retain_graph=True) for y in (found, expected)
        ]
        torch.testing.assert_close(*gradients)
