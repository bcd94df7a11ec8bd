"""Tiny RBMs, against sums over all their states."""

import itertools

import numpy as np
import pytest
import torch

from learnkit import InputError, Train, costs
from learnkit.algorithms import DefaultTrainingAlgorithm
from learnkit.datasets import DenseDesignMatrix
from learnkit.models import RBM, BinomialCorruptor, GaussianBinaryRBM
from learnkit.termination import EpochCounter
from tests.helpers import assert_same_run, bits, blobs, run_in_pieces, small_run

pytestmark = pytest.mark.usefixtures("float64")
CHAINS = 40_000
DATA = [[1.0, 0, 0, 1], [1, 1, 0, 0], [1, 0, 0, 1], [0, 0, 1, 1]]


def all_bits(units):
    return torch.tensor(list(itertools.product([0.0, 1.0], repeat=units)))


def tiny(kind=RBM, **kwargs):
    torch.manual_seed(0)
    return kind(4, 3, irange=1.0, init_bias_vis=[0.5, -0.5, 0, 1], init_bias_hid=[-1, 0.3, 0.6], **kwargs)


def joint_logits(model, v):
    """Minus the energy of each row of ``v`` with every hidden state."""
    h = all_bits(3)
    logits = v @ model.W @ h.T + (v @ model.bias_vis)[:, None] + h @ model.bias_hid
    if isinstance(model, GaussianBinaryRBM):
        return (logits - v.square().sum(1, keepdim=True) / 2) / model.sigma**2
    return logits


def mixture(model):
    """A Gaussian RBM is a mixture with a component for each hidden state: their means and unscaled log weights."""
    h = all_bits(3)
    means = h @ model.W.T + model.bias_vis
    return means, (h @ model.bias_hid + means.square().sum(1) / 2) / model.sigma**2 + 4 * model.sigma.log()


def exact_nll(model, v):
    terms = mixture(model)[1] if isinstance(model, GaussianBinaryRBM) else joint_logits(model, all_bits(4)).flatten()
    return terms.logsumexp(0) - joint_logits(model, v).logsumexp(1).mean()


def assert_gradients(found, value, model, tolerance):
    expected = torch.autograd.grad(value, model.get_params())
    assert max(gradient.abs().max() for gradient in expected) > 10 * tolerance
    torch.testing.assert_close([found[each] for each in model.get_params()], list(expected), atol=tolerance, rtol=0)


MODELS = {"binary": tiny, "gaussian": lambda: tiny(GaussianBinaryRBM, init_sigma=1.3, learn_sigma=True)}


@pytest.mark.parametrize("kind", MODELS)
def test_free_energy_and_hidden_means_are_exact(kind):
    model, v = MODELS[kind](), all_bits(4)
    torch.testing.assert_close(model.free_energy(v), -joint_logits(model, v).logsumexp(1))
    torch.testing.assert_close(model.mean_h_given_v(v), joint_logits(model, v).softmax(1) @ all_bits(3))


def test_samples_follow_the_exact_distribution():
    model = tiny()
    shares = (model.sample(CHAINS, 15)[:, None] == all_bits(4)).all(2).double().mean(0)
    exact = joint_logits(model, all_bits(4)).logsumexp(1).softmax(0)
    assert (shares - exact).abs().sum() / 2 < 0.015


def test_gaussian_samples_have_the_exact_moments():
    model = MODELS["gaussian"]()
    samples, (means, logits) = model.sample(CHAINS, 20), mixture(model)
    covariance = means.T.cov(correction=0, aweights=logits.softmax(0)) + model.sigma**2 * torch.eye(4)
    torch.testing.assert_close(samples.mean(0), logits.softmax(0) @ means, atol=0.03, rtol=0)
    torch.testing.assert_close(samples.T.cov(), covariance, atol=0.06, rtol=0)


def test_mean_vis_adds_no_noise():
    assert len(tiny(GaussianBinaryRBM, mean_vis=True).sample(500, 2).unique(dim=0)) == 8


@pytest.mark.parametrize("kind", MODELS)
def test_sml_gives_the_gradient_of_the_exact_likelihood(kind):
    model, cost, data = MODELS[kind](), costs.SML(CHAINS, 20), torch.tensor(DATA)
    cost.setup(model)
    cost.chains.copy_(cost.get_gradients(model, data)[1][cost.chains])
    assert_gradients(cost.get_gradients(model, data)[0], exact_nll(model, data), model, 0.025)


@pytest.mark.parametrize("steps", [1, 2])
def test_cd_gives_the_gradient_of_the_exact_k_step_chain(steps):
    model, data, v = tiny(), torch.tensor(DATA), all_bits(4)
    logits = joint_logits(model, v)
    transition = (logits.softmax(1) @ logits.softmax(0).T).detach()
    start = (data[:, None] == v).all(2).double().mean(0)
    contrast = (start @ transition.matrix_power(steps) - start) @ logits.logsumexp(1)
    assert_gradients(costs.CDk(steps).get_gradients(model, data.repeat(CHAINS // 2, 1))[0], contrast, model, 0.01)


def test_score_matching_equals_its_definition():
    model, v = MODELS["gaussian"](), torch.randn(5, 4, requires_grad=True)
    (score,) = torch.autograd.grad(joint_logits(model, v).logsumexp(1).sum(), v, create_graph=True)
    slopes = torch.stack([torch.autograd.grad(score[:, i].sum(), v, retain_graph=True)[0][:, i] for i in range(4)], 1)
    torch.testing.assert_close(costs.SM(0.3).expr(model, v), (score**2 / 2 + slopes + 0.3 * slopes**2).mean())


def test_l1_activation_cost():
    model = RBM(4, 3, irange=0, init_bias_hid=np.log([1, 3, 1 / 4]))  # The means are 0.5, 0.75 and 0.2.
    assert costs.L1_ActivationCost(0.4, 0.15, 6).expr(model, torch.ones(2, 4)).item() == pytest.approx(0.5)


def test_sigma_stays_within_its_limits():
    model = GaussianBinaryRBM(nhid=3, learn_sigma=True, init_sigma=3, min_sigma=2.9, sigma_lr_scale=2)
    small_run(model=model, cost=costs.SM(), learning_rate=1).main_loop()
    assert model.sigma.item() == pytest.approx(2.9)


def test_monitoring_leaves_the_chains_alone():
    runs = [small_run(2, RBM(nhid=3), bits(), cost=costs.SML(9), monitoring_dataset=each) for each in (None, bits())]
    for run in runs:
        run.main_loop()
    assert torch.equal(*(run.algorithm.cost.chains for run in runs))
    assert set(runs[0].algorithm.cost.chains.unique().tolist()) == {0, 1}


def self_training(epochs=2, **kwargs):
    dataset = DenseDesignMatrix(X=np.tile(DATA, (5, 1)))
    algorithm = DefaultTrainingAlgorithm(8, 50, monitoring_dataset=dataset, termination_criterion=EpochCounter(epochs))
    return Train(dataset, tiny(base_lr=0.2, **kwargs), algorithm)


def test_train_batch_raises_the_exact_likelihood():
    run, data = self_training(6), torch.tensor(DATA)
    before = exact_nll(run.model, data)
    run.main_loop()
    assert exact_nll(run.model, data) < before - 0.5


def test_train_batch_resumes_exactly():
    whole = self_training(anneal_start=2)
    whole.main_loop()
    assert_same_run(run_in_pieces(lambda: self_training(anneal_start=2), [7, 61]).model, whole.model)


def test_annealing_limits_the_rate():
    steps = []
    for anneal_start in (None, 0.05):
        run = self_training(anneal_start=anneal_start)
        run.model.train_batch(run.dataset, 8)
        steps.append(run.model.get_param_vector() - tiny().get_param_vector())
    np.testing.assert_allclose(steps[0], 4 * steps[1])


def test_weights_can_start_from_examples():
    dataset = DenseDesignMatrix(X=np.array(DATA))
    for source in (dataset, dataset.X):
        np.testing.assert_equal(RBM(nhid=4, irange=0.5, random_patches_src=source).get_weights(), dataset.X.T / 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RBM(4, 3, init_bias_hid=[1, 2]), "3 units, but init_bias_hid has 2"),
        (lambda: RBM(4, 3, init_bias_vis="zero"), "finite numbers"),
        (lambda: RBM(5, 3, init_bias_vis_marginals=blobs()), "features from 0 to 1"),
        (lambda: RBM(4, 3, random_patches_src=np.ones((4, 3))), r"shape \(3, 4\)"),
        (lambda: GaussianBinaryRBM(4, 3, min_sigma=20), "above max_sigma"),
        (lambda: costs.SMD(BinomialCorruptor(0.1)), "needs a GaussianCorruptor"),
        (lambda: costs.SM().setup(tiny()), "SM needs a GaussianBinaryRBM"),
        (lambda: tiny().sample(0), "num_samples"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
