"""Normalisation, dropout, global pooling and residual blocks, against their formulas."""

import numpy as np
import pytest
import torch
from torch import nn

from learnkit import layers
from learnkit.datasets import DenseDesignMatrix
from learnkit.errors import InputError
from learnkit.layers import BatchNormalization, ConvElemwise, DropoutLayer, Residual, Softmax, Tanh
from learnkit.models import MLP
from learnkit.spaces import Conv2DSpace, VectorSpace
from tests.helpers import assert_same_run, run_in_pieces, small_run

pytestmark = pytest.mark.usefixtures("float64")
IMAGES = Conv2DSpace((4, 5), 3)


def draw(space, rows=6):
    return 1 + 2 * np.random.RandomState(0).randn(*space.get_batch_shape(rows))


def standardise(X, axes):
    return (X - X.mean(axes, keepdims=True)) / np.sqrt(X.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize(("space", "axes"), [(VectorSpace(3), (0,)), (IMAGES, (0, 1, 2))])
def test_batch_normalization(space, axes):
    model, X = MLP([BatchNormalization(momentum=0.25)], input_space=space), draw(space)
    model.set_param_values([gamma := np.array([1.0, 2, 3]), beta := np.array([0.0, -1, 1])])
    np.testing.assert_allclose(model.fprop(X).detach(), standardise(X, axes) * gamma + beta)

    mean, variance = 0.25 * X.mean(axes), 0.75 + 0.25 * X.var(axes, ddof=1)
    np.testing.assert_allclose(model.eval().fprop(X).detach(), (X - mean) / np.sqrt(variance + 1e-5) * gamma + beta)
    np.testing.assert_allclose(model.y.running_mean, mean)


def test_a_single_vector_is_normalised_by_the_running_statistics():
    model, X = MLP([BatchNormalization()], nvis=3), draw(VectorSpace(3))
    model.fprop(X)
    torch.testing.assert_close(model.fprop(X[:1]), model.eval().fprop(X)[:1])


@pytest.mark.parametrize(("space", "axes"), [(VectorSpace(3), (1,)), (IMAGES, (1, 2, 3))])
def test_layer_normalization(space, axes):
    model, X = MLP([layers.LayerNormalization()], input_space=space), draw(space)
    model.set_param_values([gamma := np.array([1.0, 2, 3]), beta := np.array([0.0, -1, 1])])
    np.testing.assert_allclose(model.fprop(X).detach(), standardise(X, axes) * gamma + beta)


def test_dropout_keeps_the_mean_and_rests_in_evaluation():
    torch.manual_seed(0)
    model, X = MLP([DropoutLayer(0.8)], nvis=100), torch.ones(100, 100)
    output = model.fprop(X)
    assert output.unique().tolist() == [0, 1.25]
    assert output.mean().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(model.eval().fprop(X), X)


@pytest.mark.parametrize("kind", ["mean", "max"])
def test_global_pooling(kind):
    model, X = MLP([layers.GlobalPooling(kind)], input_space=IMAGES), draw(IMAGES)
    np.testing.assert_allclose(model.fprop(X), getattr(X, kind)((1, 2)))


def test_a_residual_block_adds_its_input():
    model, X = MLP([Residual([Tanh(4), layers.Linear(3)])], nvis=3), draw(VectorSpace(3))
    W0, b0, W1, b1 = model.get_param_values()
    np.testing.assert_allclose(model.fprop(X).detach(), X + np.tanh(X @ W0 + b0) @ W1 + b1)
    np.testing.assert_allclose(model.get_layer_output(X, "y.h0").detach(), np.tanh(X @ W0 + b0))
    channel = model.get_layer_monitoring_channels(torch.tensor(X))["y_h0_max_x_max_u"]
    assert channel.item() == pytest.approx(np.tanh(X @ W0 + b0).max())


def test_a_block_that_changes_the_shape_projects_its_input():
    block = Residual([ConvElemwise(4, 3, border_mode="same", kernel_stride=2), BatchNormalization(init_gamma=0)])
    model, X = MLP([block], input_space=IMAGES), draw(IMAGES)
    projection = model.get_named_params()["y.shortcut.W"].detach().numpy()[:, :, 0, 0]
    np.testing.assert_allclose(model.fprop(X).detach(), (X[:, ::2, ::2] @ projection.T).transpose(0, 3, 1, 2))


@pytest.mark.parametrize("block", [lambda: Residual([ConvElemwise(3, 2)]), lambda: Residual([Tanh(2)], Tanh(3))])
def test_a_shortcut_that_does_not_fit_is_refused(block):
    with pytest.raises(InputError, match="Residual 'y' cannot add its shortcut"):
        MLP([block()], input_space=IMAGES)


def test_a_training_step_and_a_record_each_run_a_block_once():
    calls = []
    (inner := Tanh(5)).register_forward_hook(lambda layer, *_: calls.append(layer.training))
    dataset = DenseDesignMatrix(X=draw(VectorSpace(5), 10), y=np.arange(10) % 2)
    run = small_run(1, MLP([Residual([inner]), Softmax()]), dataset, monitoring_dataset=dataset)
    run.main_loop()
    assert calls[-3:] == [False, True, False]


@pytest.mark.parametrize(
    "make_layers",
    [
        lambda: [
            Residual([layers.ConvRectifiedLinear(2, 2, 2), BatchNormalization()], layers.MaxoutConvC01B(2, 2, 2, 2)),
            DropoutLayer(),
        ],
        lambda: [nn.Conv2d(3, 2, 2), nn.Flatten(), nn.BatchNorm1d(24), nn.Dropout()],
    ],
    ids=["layers", "modules"],
)
def test_batch_statistics_and_dropout_compile_and_resume(make_layers, backend):
    dataset = DenseDesignMatrix(topo_view=draw(IMAGES, 21), y=np.arange(21) % 3)  # The last batch is one row.

    def make_run(engine="compiled"):
        torch.manual_seed(0)
        return small_run(3, MLP([*make_layers(), Softmax()]), dataset, engine=engine)

    whole, eager = make_run(), make_run("eager")
    whole.main_loop()
    eager.main_loop()
    assert whole.algorithm.ran_compiled()
    assert_same_run(run_in_pieces(make_run, [4]).model, whole.model)
    for name in dict(whole.model.named_buffers()):
        assert whole.model.state_dict()[name].ne(0).all()
    torch.testing.assert_close(whole.model.state_dict(), eager.model.state_dict())
