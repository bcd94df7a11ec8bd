"""Tiny DBMs, against sums over all their states."""

import itertools

import numpy as np
import pytest
import torch

from learnkit import InputError, layers
from learnkit.datasets import DenseDesignMatrix
from learnkit.models import DBM, RBM, dbm
from learnkit.models.dbm import BinaryVector, BinaryVectorMaxPool, GaussianVisLayer, Softmax
from tests.helpers import bits, blobs, small_run

pytestmark = pytest.mark.usefixtures("float64")
CHAINS = 20_000
DATA = [[1.0, 0, 1], [1, 1, 0], [1, 0, 1]]
LABELS = [[0.0, 1], [1, 0], [0, 1]]


def randomise(model):
    torch.manual_seed(0)
    model.set_param_vector(np.random.RandomState(1).uniform(-1, 1, len(model.get_param_vector())))
    return model


def tiny(depth=3, center=False):
    """Three bits, two pools of two, two bits and two classes, or only the lower of those."""
    hidden = [
        BinaryVectorMaxPool(4, 2, center=center),
        BinaryVectorMaxPool(2, center=center),
        Softmax(2, center=center),
    ]
    return randomise(DBM(None, BinaryVector(3, center=center), hidden[:depth], niter=30))


def choices(*groups):
    return [list(itertools.chain(*choice)) for choice in itertools.product(*groups)]


BIT, POOL, CLASS = [[0], [1]], [[0, 0], [1, 0], [0, 1]], [[1, 0], [0, 1]]


def all_states(depth):
    """Every joint state, as a matrix for each layer."""
    groups = [[BIT] * 3, [POOL] * 2, [BIT] * 2, [CLASS]][: depth + 1]
    return torch.tensor(choices(*itertools.chain(*groups))).double().split([3, 4, 2, 2][: depth + 1], 1)


def pool(h):
    return h[:, ::2] + h[:, 1::2]


def minus_energy(model, states):
    if model.visible_layer.center:  # By the means that biases of zero give.
        states = [state - mean for state, mean in zip(states, [1 / 2, 1 / 3, 1 / 2, 1 / 2], strict=False)]
    total = states[0] @ model.visible_layer.bias
    for index, layer in enumerate(model.hidden_layers):
        below = pool(states[1]) if index == 1 else states[index]
        total = total + ((below @ layer.W + layer.b) * states[index + 1]).sum(1)
    return total


def exact_nll(model, X, Y=None):
    states = all_states(len(model.hidden_layers))
    logits, agree = minus_energy(model, states), (X[:, None] == states[0]).all(2)
    agree = agree if Y is None else agree & (Y[:, None] == states[-1]).all(2)
    return logits.logsumexp(0) - torch.where(agree, logits, -torch.inf).logsumexp(1).mean()


def detectors(states):
    return [state[1] if isinstance(state, tuple) else state for state in states]


def assert_gradients(found, value, model, tolerance):
    expected = torch.autograd.grad(value, model.get_params(), materialize_grads=True)
    assert max(gradient.abs().max() for gradient in expected) > 10 * tolerance
    torch.testing.assert_close([found[each] for each in model.get_params()], list(expected), atol=tolerance, rtol=0)


def estimate(cost, model, data):
    cost.setup(model)
    return cost.get_gradients(model, data)[0]


@pytest.mark.parametrize("center", [False, True])
def test_energy_is_exact(center):
    model, (v, h1, h2, y) = tiny(center=center), all_states(3)
    torch.testing.assert_close(model.energy(v, [(pool(h1), h1), (h2, h2), y]), -minus_energy(model, [v, h1, h2, y]))


@pytest.mark.parametrize("center", [False, True])
def test_samples_follow_the_exact_joint_distribution(center):
    model, states, count = tiny(center=center), all_states(3), 100_000
    drawn, places = model.gibbs(model.make_states(count), 8), 2.0 ** torch.arange(11)
    counts = (torch.cat(detectors(drawn), 1) @ places).long().bincount(minlength=2**11)
    counts = counts[(torch.cat(states, 1) @ places).long()]
    expected = count * minus_energy(model, states).softmax(0)
    assert counts.sum() == count and torch.equal(drawn[1][0], pool(drawn[1][1]))
    # Pearson's statistic has mean 575 and deviation 34 for these 576 states.
    assert ((counts - expected).square() / expected).sum() < 575 + 4 * 34


def test_sample_gives_the_visible_units():
    model, states = tiny(), all_states(3)
    expected = minus_energy(model, states).softmax(0) @ states[0]
    torch.testing.assert_close(model.sample(CHAINS, 8).mean(0), expected, atol=0.015, rtol=0)


@pytest.mark.parametrize(("supervised", "center"), [(False, False), (True, False), (True, True)])
def test_pcd_gives_the_gradient_of_the_exact_likelihood(supervised, center):
    model, X, Y = tiny(center=center), torch.tensor(DATA), torch.tensor(LABELS)
    many = X.repeat(CHAINS // 3, 1), Y.repeat(CHAINS // 3, 1)
    found = estimate(dbm.PCD(CHAINS, 8, supervised), model, many if supervised else many[0])
    assert_gradients(found, exact_nll(model, X, Y if supervised else None), model, 0.015)


@pytest.mark.parametrize("cost", [dbm.VariationalPCD(CHAINS, 8), dbm.VariationalCD(num_gibbs_steps=8)])
def test_variational_gradient_is_exact_for_one_layer(cost):
    model, X = tiny(1), torch.tensor(DATA)
    assert_gradients(estimate(cost, model, X.repeat(CHAINS // 3, 1)), exact_nll(model, X), model, 0.015)


def test_variational_gradient_is_that_of_the_bound_for_three_layers():
    model, X, Y = tiny(), torch.tensor(DATA), torch.tensor(LABELS)
    means = [X, *(each.detach() for each in detectors(model.mf(X, Y)))]
    bound = minus_energy(model, all_states(3)).logsumexp(0) - minus_energy(model, means).mean()
    assert_gradients(estimate(dbm.VariationalPCD(CHAINS, 8, True), model, (X, Y)), bound, model, 0.015)


@pytest.mark.parametrize("center", [False, True])
def test_mean_field_ends_where_the_bound_is_flat(center):
    model, X = tiny(center=center), torch.tensor(DATA)
    h1, h2, y = (each.detach().requires_grad_() for each in detectors(model.mf(X)))
    entropy = sum(torch.special.entr(each).sum() for each in (h1, 1 - pool(h1), h2, 1 - h2, y))
    of_h1, of_h2, of_y = torch.autograd.grad(minus_energy(model, [X, h1, h2, y]).sum() + entropy, [h1, h2, y])
    assert max(each.abs().max() for each in (of_h1, of_h2, of_y.diff())) < 1e-9


def test_toronto_neg_takes_means_for_the_binary_layers():
    hidden = [BinaryVectorMaxPool(4), BinaryVectorMaxPool(2), Softmax(2)]
    model, X = randomise(DBM(None, BinaryVector(3), hidden)), torch.tensor(DATA)
    cost, (first, second, top) = dbm.VariationalPCD(6, toronto_neg=True), hidden
    cost.setup(model)
    found, updates = cost.get_gradients(model, X)
    v, h2 = updates[cost.chains[0]], updates[cost.chains[2][1]]
    h1 = (v @ first.W + first.b + h2 @ second.W.T).sigmoid()
    h2 = (h1 @ second.W + second.b + (h2 @ top.W + top.b).softmax(1) @ top.W.T).sigmoid()
    data_h1, data_h2, _ = detectors(model.mf(X))
    torch.testing.assert_close(found[second.W], h1.T @ h2 / 6 - data_h1.T @ data_h2 / 3)


def test_gaussian_layer_gives_the_exact_moments_and_gradient():
    model = randomise(DBM(None, visible := GaussianVisLayer(nvis=3), [top := BinaryVectorMaxPool(2)]))
    visible.beta.detach().copy_(torch.tensor([1.0, 1.5, 2.0]))
    h, X, (mu, beta) = torch.tensor(choices(BIT, BIT)).double(), torch.tensor(DATA), (visible.mu, visible.beta)
    shifts = h @ top.W.T  # The model is a mixture, with a component for each hidden state.
    logits = h @ top.b + shifts.square() @ beta / 2 - beta.log().sum() / 2
    samples, weights = model.sample(CHAINS, 15), logits.softmax(0)
    covariance = shifts.T.cov(correction=0, aweights=weights) + beta.reciprocal().diag()
    torch.testing.assert_close(samples.mean(0), mu + weights @ shifts, atol=0.03, rtol=0)
    torch.testing.assert_close(samples.T.cov(), covariance, atol=0.04, rtol=0)
    joint = h @ top.b + ((X - mu) * beta) @ shifts.T - ((X - mu).square() @ beta / 2)[:, None]
    found = estimate(dbm.VariationalPCD(CHAINS, 15), model, X)
    assert_gradients(found, logits.logsumexp(0) - joint.logsumexp(1).mean(), model, 0.03)


def test_gaussian_layer_ties_its_parameters_by_channel():
    images = np.random.RandomState(0).randn(20, 2, 3, 2) + np.array([5, -5])
    dataset, tied = DenseDesignMatrix(topo_view=images), {"tie_beta": "locations", "tie_mu": "locations"}
    visible = GaussianVisLayer(2, 3, 2, init_beta=[1, 100], bias_from_marginals=dataset, axes=("c", 0, 1, "b"), **tied)
    model = DBM(None, visible, [BinaryVectorMaxPool(2, irange=0)])
    torch.manual_seed(0)
    samples = model.sample(2000, 1).flatten(1)
    np.testing.assert_allclose(samples.mean(1), images.mean((0, 1, 2)), atol=0.04)
    np.testing.assert_allclose(samples.std(1), [1, 0.1], rtol=0.03)
    assert model.get_lr_scalers() == {visible.beta: 1 / 6, visible.mu: 1 / 6}


def test_precision_is_limited_and_monitored():
    model = DBM(None, GaussianVisLayer(min_beta=0.95), [BinaryVectorMaxPool(2)])
    small_run(model=model, cost=dbm.VariationalPCD(10), monitoring_dataset=blobs()).main_loop()
    assert min(model.monitor.channels["vis_beta_min"].val_record) == 0.95


def test_activity_costs_add_up_pools_and_detectors():
    model, X, Y = tiny(), torch.tensor(DATA), torch.tensor(LABELS)
    (p, h1), (_, h2), _ = model.mf(X, Y)
    distances = [(units.mean(0) - target).abs() for units, target in [(p, 0.3), (h1, 0.1), (h2, 0.2)]]
    targets, coeffs = [[0.3, 0.1], 0.2], [[1, 2], 3]
    squared = sum(coeff * each.square().mean() for coeff, each in enumerate(distances, 1))
    absolute = sum(coeff * (each - 0.1).clamp(min=0).mean() for coeff, each in enumerate(distances, 1))
    for cost, expected in [
        (dbm.MF_L2_ActCost([*targets, 0], [*coeffs, 0], True), squared),
        (dbm.MF_L1_ActCost(targets, coeffs, [0.1, 0.1], True), absolute),
    ]:
        cost.setup(model)
        torch.testing.assert_close(cost.expr(model, (X, Y)), expected)


def test_reconstruction_comes_from_the_first_layer():
    model, X = tiny(), torch.tensor(DATA)
    logits = model.mf(X)[0][1] @ model.hidden_layers[0].W.T + model.visible_layer.bias
    torch.testing.assert_close(model.reconstruct(np.array(DATA, dtype=np.uint8)), logits.sigmoid())


def test_costs_and_channels_share_one_inference():
    class Counting(dbm.WeightDoubling):
        def infer(self, model, V, Y, niter):
            calls.append(Y is None)
            return super().infer(model, V, Y, niter)

    calls = []
    model = DBM(hidden_layers=[BinaryVectorMaxPool(4), Softmax()], inference_procedure=Counting())
    run = small_run(1, model, bits(), cost=dbm.VariationalPCD(5, supervised=True), monitoring_dataset=bits(10))
    run.main_loop()
    calls.clear()
    model.monitor()
    assert sorted(calls) == [False, True]


def train(model, cost):
    small_run(model=model, cost=cost).main_loop()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DBM(), "at least one hidden layer"),
        (lambda: DBM(hidden_layers=[layers.Softmax(3)]), "must be a HiddenLayer.*learnkit.models.dbm has"),
        (lambda: DBM(hidden_layers=[BinaryVectorMaxPool(2), Softmax(2)], niter=1), "niter of at least 2"),
        (lambda: BinaryVectorMaxPool(5, 2, "h"), "'h' cannot split 5 detectors into pools of 2"),
        (lambda: BinaryVector(5, blobs()), "features from 0 to 1"),
        (lambda: GaussianVisLayer(rows=3), "all of rows, cols and channels"),
        (lambda: GaussianVisLayer(nvis=3, tie_mu="locations"), "Only images"),
        (lambda: GaussianVisLayer(nvis=3, init_beta=0), "above 0"),
        (lambda: dbm.PCD().setup(RBM(3, 2)), "needs a DBM, not RBM"),
        (lambda: dbm.PCD(supervised=True).setup(tiny(2)), "top layer is a Softmax"),
        (lambda: dbm.PCD(toronto_neg=True).setup(tiny(2)), "two binary hidden layers"),
        (lambda: dbm.MF_L2_ActCost([0.1], [1, 1]).setup(tiny(2)), "has targets .* the layers h0, h1"),
        (lambda: dbm.MF_L2_ActCost([0.1] * 3, [1] * 3, True).setup(tiny()), "coefficient of 0"),
        (lambda: dbm.TorontoSparsity([0.1], [1]).setup(tiny(1)), "'h0', which pools"),
        (lambda: train(DBM(hidden_layers=[Softmax(2)]), dbm.VariationalCD(50)), "10 examples, not 50"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
