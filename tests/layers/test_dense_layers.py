"""The fully connected layers, where the recorded cases do not reach."""

import numpy as np
import pytest
import torch
from torch import nn

from learnkit import layers
from learnkit.datasets import DenseDesignMatrix
from learnkit.errors import InputError
from learnkit.layers import LWTA, Linear, LinearGaussian, Maxout, RectifiedLinear, Sigmoid, Softmax, Tanh
from learnkit.models import MLP
from learnkit.spaces import IndexSpace
from tests.helpers import small_run

pytestmark = pytest.mark.usefixtures("float64")


def build(layer, inputs=5):
    MLP([layer], nvis=inputs, seed=3)
    return layer


def draw(*shape):
    return torch.tensor(np.random.RandomState(0).randn(*shape))


@pytest.mark.parametrize(
    ("layer", "variance"),
    [
        (Tanh(300), 2 / 400),
        (RectifiedLinear(300), 2 / 100),
        (RectifiedLinear(300, weights_init="glorot"), 2 / 400),
        (Softmax(300, weights_init=layers.He(scale=3)), 18 / 100),
    ],
)
def test_initial_variance(layer, variance):
    assert build(layer, 100).get_weights().var() == pytest.approx(variance, rel=0.03)


def test_a_sparse_init_of_zero_gives_zeros():
    assert not build(Softmax(3, sparse_init=0)).get_weights().any()


def test_orthogonal_and_identity_weights():
    tall, wide = (build(Linear(dim, weights_init=layers.Orthogonal(2))).get_weights() for dim in (3, 8))
    np.testing.assert_allclose(tall.T @ tall, 4 * np.eye(3), atol=1e-12)
    np.testing.assert_allclose(wide @ wide.T, 4 * np.eye(5), atol=1e-12)
    assert torch.equal(build(Linear(5, weights_init="identity")).fprop(draw(2, 5)), draw(2, 5))


@pytest.mark.parametrize("start", [{}, {"sparse_init": 2}])
def test_masked_weights_are_zero_from_the_start_and_stay_so(start):
    mask = np.tri(5, 4)
    model = MLP([layer := Tanh(4, mask_weights=mask, **start), Softmax(3)], nvis=5)
    assert not layer.get_weights()[mask == 0].any()
    small_run(1, model).main_loop()
    np.testing.assert_array_equal(layer.get_weights() != 0, mask)


def test_a_non_redundant_softmax_fixes_the_first_logit():
    dataset = DenseDesignMatrix(X=np.zeros((10, 5)), y=[0] * 5 + [1] * 3 + [2] * 2)
    layer, X = build(Softmax(non_redundant=True, init_bias_target_marginals=dataset)), draw(4, 5)
    odds = np.c_[np.ones(4), np.exp(X.numpy() @ layer.get_weights() + layer.get_biases())]
    np.testing.assert_allclose(layer.fprop(X).detach(), odds / odds.sum(1, keepdims=True))
    np.testing.assert_allclose(layer.fprop(0 * X).detach(), [[0.5, 0.3, 0.2]] * 4)


@pytest.mark.parametrize(
    ("layer", "cost"), [(Softmax(2, no_affine=True), 2000), (Sigmoid(2, weights_init="identity"), 1000)]
)
def test_costs_do_not_overflow(layer, cost):
    output, Y = build(layer, 2).fprop(torch.tensor([[1e3, -1e3]])), torch.tensor([[0.0, 1.0]])
    assert layer.cost(Y, output).item() == layer.cost_per_example(Y, output).item() == cost


def test_a_subclass_of_softmax_keeps_its_own_cost():
    class Doubled(Softmax):
        def cost_per_unit(self, Y, Y_hat):
            return 2 * super().cost_per_unit(Y, Y_hat)

    plain, doubled, X, Y = build(Softmax(3)), build(Doubled(3)), draw(3, 5), torch.eye(3)
    torch.testing.assert_close(doubled.cost(Y, doubled(X)), 2 * plain.cost(Y, plain(X)))


def test_labels_as_input_are_one_hot():
    model = MLP([layer := Linear(2, use_bias=False)], input_space=IndexSpace(3, 2))
    W = layer.get_weights()
    np.testing.assert_allclose(model.fprop(np.array([[2, 0]])).detach(), [W[2] + W[3]])


def test_pytorchs_parametrisations_work():
    layer, X = build(Linear(3, init_bias=1)), draw(2, 5)
    expected = layer(X)
    for name in "Wb":
        nn.utils.parametrize.register_parametrization(layer, name, nn.Identity())
    torch.testing.assert_close(layer(X), expected)


def test_maxout_with_random_pools():
    layer, X, rng = build(Maxout("h", 2, 3, randomize_pools=True, irange=1)), draw(4, 5), np.random.RandomState(3)
    W = rng.uniform(-1, 1, (5, 6))
    rng.uniform(0, 1, (5, 6))
    z = (X.numpy() @ W)[:, [rng.randint(6) for _ in range(6)]]
    np.testing.assert_allclose(layer(X).detach(), z.reshape(4, 2, 3).max(2))


def test_a_tie_has_one_winner():
    X = torch.tensor([[2.0, 2, 1, -3, -1, -1]], requires_grad=True)
    assert build(LWTA(3, dim=6, weights_init="identity"), 6)(X).tolist() == [[0, 2, 0, 0, 0, -1]]
    build(Maxout("h", 2, 3, weights_init="identity"), 6)(X).sum().backward()
    assert sorted(X.grad[0].tolist()) == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Tanh(0), "Tanh's dim must be a whole number at least 1"),
        (lambda: Tanh(2, "h", irange=1, istdev=1), "Give Tanh 'h' only one of irange and istdev"),
        (lambda: Tanh(2, weights_init="gorot"), "Did you mean 'glorot'"),
        (lambda: Tanh(2, weights_init=np.ones((5, 2))), "set_weights"),
        (lambda: Tanh(2, weights_init=layers.He), "not the class He itself"),
        (lambda: Tanh(2, init_bias=None), "init_bias must be finite numbers, but it is None"),
        (lambda: Tanh(2, mask_weights="mask.npy"), "mask_weights must be finite numbers, but it is 'mask.npy'"),
        (lambda: LinearGaussian(2, init_beta=[[1], [1, 2]]), "init_beta must be finite numbers"),
        (lambda: Tanh(2, sparse_init=6), "a unit has only 5 inputs"),
        (lambda: Tanh(2, init_bias=[1, 2, 3]), "has 2 units, but init_bias has 3"),
        (lambda: Tanh(2, mask_weights=np.ones((2, 5))), r"shape \(5, 2\), but mask_weights has \(2, 5\)"),
        (lambda: Tanh(2, min_col_norm=2, max_col_norm=1), "min_col_norm 2 is above"),
        (lambda: LinearGaussian(2, min_beta=2, max_beta=1), "min_beta 2 is above"),
        (lambda: LinearGaussian(2, init_beta=[1, 0]), "init_beta is a precision, so it must be above 0"),
        (lambda: Softmax(3, no_affine=True), "needs 3 inputs, not 5"),
        (lambda: Maxout("h", 3, 3, 4), "9 linear pieces, which pools of 3 that start 4 apart"),
        (lambda: Maxout(dim=3), "needs its size as num_units"),
        (lambda: LWTA(4, dim=6), "6 units, which blocks of 4 do not divide"),
        (lambda: build(Tanh(2)).set_weights(np.ones(2)), r"has shape \(5, 2\), but the values have \(2,\)"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(InputError, match=message):
        build(make())
