import math

import numpy as np
import pytest
import torch
from torch import distributions

import learnkit
from learnkit.algorithms import SGD
from learnkit.costs import SumOfCosts, WeightDecay
from learnkit.datasets import DenseDesignMatrix, VectorSpacesDataset
from learnkit.errors import InputError
from learnkit.extensions import Interpolate, Schedule
from learnkit.layers import CompositeLayer, ConvElemwise, Linear, SpaceConverter, Tanh
from learnkit.models import MLP, VAE
from learnkit.models.vae import (
    BernoulliVector,
    DiagonalGaussian,
    DiagonalGaussianPrior,
    DiagonalGaussianPriorPosteriorKL,
    ImportanceSamplingCriterion,
    KLIntegrator,
    Prior,
    VAECriterion,
)
from learnkit.spaces import Conv2DSpace
from learnkit.termination import EpochCounter
from tests.helpers import small_mlp, small_run

pytestmark = pytest.mark.usefixtures("float64")
BITS = (np.random.RandomState(0).rand(40, 5) < 0.3).astype(float)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def small_vae(decoder=BernoulliVector, **kwargs):
    parts = {"posterior": DiagonalGaussian(MLP([Tanh(4)])), "conditional": decoder(MLP([Tanh(4)]))}
    return VAE(**{"nhid": 2, "nvis": 5, **parts, **kwargs})


def scrambled(model):
    """Far from the start, where means are 0 and deviations 1 and many mistakes would not show."""
    model.set_param_vector(np.random.RandomState(1).uniform(-0.7, 0.7, len(model.get_param_vector())))
    return model


def normal(mu, log_sigma):
    return distributions.Independent(distributions.Normal(mu, log_sigma.exp()), 1)


def train(model, X=BITS, **kwargs):
    run = small_run(model=model, dataset=DenseDesignMatrix(X=X), monitoring_dataset=DenseDesignMatrix(X=X), **kwargs)
    run.main_loop()
    return run


def linear_gaussian(exact_posterior):
    """x = zW + b + noise. The rows of W are orthogonal, so the true posterior has independent units."""
    W, b, noise = torch.tensor([[1.0, 2.0, 0.0], [-1.0, 0.5, 0.5]]), torch.tensor([0.3, -0.2, 1.0]), 0.8
    parts = [DiagonalGaussian(MLP([CompositeLayer("y", [Linear(n), Linear(n)])]), None, False) for n in (2, 3)]
    model = VAE(nvis=3, nhid=2, posterior=parts[0], conditional=parts[1])
    variance = 1 / (1 + W.square().sum(1) / noise**2)
    gain = W.T * variance / noise**2
    shift, widen = (0, 0) if exact_posterior else (0.3, 0.4)
    model.posterior.set_param_values([gain, shift - b @ gain, torch.zeros(3, 2), variance.log() / 2 + widen])
    model.conditional.set_param_values([W, b, torch.zeros(2, 3), torch.full([3], math.log(noise))])
    return model, distributions.MultivariateNormal(b, W.T @ W + noise**2 * torch.eye(3))


@pytest.mark.parametrize("decoder", [BernoulliVector, DiagonalGaussian])
def test_costs_agree_with_torch_distributions(decoder):
    model, X = scrambled(small_vae(decoder)), torch.tensor(BITS[:6])
    mu, log_sigma = model.encode_phi(X)
    q, prior = normal(mu, log_sigma), normal(model.prior.mu, model.prior.log_sigma)
    z = mu + log_sigma.exp() * torch.randn(3, 6, 2)
    outputs = [model.conditional.mlp.fprop(codes) for codes in z]
    if decoder is BernoulliVector:
        likelihood = torch.stack([distributions.Bernoulli(logits=each).log_prob(X).sum(1) for each in outputs])
    else:
        likelihood = torch.stack([normal(*each).log_prob(X) for each in outputs])
    divergence = distributions.kl_divergence(q, prior)
    weights = (likelihood + prior.log_prob(z) - q.log_prob(z)).exp()

    for cost, expected in [
        (VAECriterion(3), divergence - likelihood.mean(0)),
        (VAECriterion(3, kl_weight=0.25), 0.25 * divergence - likelihood.mean(0)),
        (ImportanceSamplingCriterion(3), -weights.mean(0).log()),
    ]:
        torch.manual_seed(0)
        torch.testing.assert_close(cost.cost_per_example(model, X), expected)
    torch.manual_seed(0)
    torch.testing.assert_close(
        VAECriterion(3, kl_weight=0.25).get_monitoring_channels(model, X),
        {"kl_divergence_term": divergence.mean(), "expectation_term": -likelihood.mean()},
    )
    by_unit = model.per_component_kl_divergence_term((mu, log_sigma), model.get_prior_theta())
    torch.testing.assert_close(by_unit, distributions.kl_divergence(q.base_dist, prior.base_dist))


def test_with_the_true_posterior_one_sample_gives_the_exact_likelihood():
    model, marginal = linear_gaussian(exact_posterior=True)
    X = marginal.sample([8])
    torch.testing.assert_close(model.log_likelihood_approximation(X, 1), marginal.log_prob(X))
    torch.testing.assert_close(model.log_likelihood_lower_bound(X, 1, approximate_kl=True), marginal.log_prob(X))


def test_the_bound_falls_short_by_the_posteriors_error_and_importance_sampling_closes_the_gap():
    (model, marginal), (exact, _) = linear_gaussian(exact_posterior=False), linear_gaussian(exact_posterior=True)
    X = marginal.sample([4])
    gap = distributions.kl_divergence(normal(*model.encode_phi(X)), normal(*exact.encode_phi(X)))
    assert gap.min() > 0.5
    close = {"atol": 0.05, "rtol": 0}
    torch.testing.assert_close(model.log_likelihood_lower_bound(X, 50_000), marginal.log_prob(X) - gap, **close)
    torch.testing.assert_close(model.log_likelihood_approximation(X, 50_000), marginal.log_prob(X), **close)


def test_samples_have_the_models_mean_and_covariance():
    model, marginal = linear_gaussian(exact_posterior=True)
    model.prior.set_param_values([np.array([1.0, -1.0]), np.log([0.5, 1.5])])
    W, b = model.conditional.get_params()[:2]
    samples, means = model.sample(100_000)
    spread = W.T @ torch.diag(torch.tensor([0.25, 2.25])) @ W
    close = {"atol": 0.05, "rtol": 0}
    torch.testing.assert_close(samples.mean(0), W[0] - W[1] + b, **close)
    torch.testing.assert_close(means.T.cov(), spread, **close)
    torch.testing.assert_close(samples.T.cov(), spread + marginal.covariance_matrix - W.T @ W, **close)
    assert model.training and not samples.requires_grad


def test_sampled_bits_follow_their_means():
    bits, means = scrambled(small_vae()).sample(20_000)
    assert bits.unique().tolist() == [0, 1]
    torch.testing.assert_close(bits.mean(0), means.mean(0), atol=0.015, rtol=0)


def test_reconstruction_decodes_the_mean_code_unless_asked_for_noise():
    model = scrambled(small_vae())
    expected = model.conditional.mlp.fprop(learnkit.predict(model, BITS)).sigmoid()
    torch.testing.assert_close(model.reconstruct(BITS)[1], expected)
    assert (model.reconstruct(BITS, noisy_encoding=True)[1] != expected).all()
    assert model.reconstruct(BITS[:1], return_sample_means=False).shape == (1, 5)


def test_extreme_logits_stay_finite():
    model = small_vae()
    model.conditional.mlp.layers[-1].b.detach().fill_(1e4)
    value = VAECriterion().expr(model, torch.zeros(3, 5))
    assert value.item() == pytest.approx(5e4, rel=1e-3)


def test_training_reaches_the_likelihood_of_the_true_model():
    _, marginal = linear_gaussian(exact_posterior=True)
    X = marginal.sample([1000])
    model = VAE(nhid=2, posterior=DiagonalGaussian(MLP([Linear(4)])), conditional=DiagonalGaussian(MLP([Linear(4)])))
    rule = learnkit.rules.Adam()
    algorithm = SGD(0.01, batch_size=200, learning_rule=rule, termination_criterion=EpochCounter(100))
    learnkit.Train(DenseDesignMatrix(X=X.numpy()), model, algorithm).main_loop()
    found = model.log_likelihood_approximation(X, 100).mean().item()
    assert found == pytest.approx(marginal.log_prob(X).mean().item(), abs=0.03)


class LaplacePrior(Prior):
    def sample_from_p_z(self, num_samples):
        return distributions.Laplace(0.0, 1.0).sample([num_samples, self.nhid])

    def log_p_z(self, z):
        return -(z.abs() + math.log(2)).sum(-1)


def test_a_prior_with_no_closed_form_has_its_divergence_sampled():
    model, X = scrambled(small_vae(prior=LaplacePrior())), BITS[:3]
    mu, log_sigma = model.encode_phi(X)
    expected = distributions.kl_divergence(distributions.Normal(mu, log_sigma.exp()), distributions.Laplace(0.0, 1.0))
    found, _ = model.log_likelihood_lower_bound(X, 50_000, return_individual_terms=True)
    torch.testing.assert_close(found, expected.sum(1), atol=0.03, rtol=0)
    assert model.sample(2)[0].shape == (2, 5)


def test_the_closed_form_is_not_assumed_for_a_subclass_but_can_be_given():
    class Other(DiagonalGaussianPrior):
        pass

    class Seven(KLIntegrator):
        def per_component_kl_divergence(self, phi, theta, prior, posterior):
            return torch.full_like(phi[0], 3.5)

    assert small_vae(prior=Other()).kl_integrator is None
    model = small_vae(prior=Other(), kl_integrator=Seven())
    assert model.log_likelihood_lower_bound(BITS[:2], 1, return_individual_terms=True)[0].tolist() == [7, 7]


@pytest.mark.parametrize("as_rows", [True, False])
def test_convolutions_see_and_make_colour_images_in_the_datasets_order(as_rows):
    images, space = np.random.RandomState(0).rand(4, 2, 5, 3), Conv2DSpace((2, 5), 3)
    dataset = DenseDesignMatrix(topo_view=images) if as_rows else VectorSpacesDataset(images, (space, "features"))
    encoder, decoder = MLP([ConvElemwise(2, 2)]), MLP([Linear(30), SpaceConverter("image", space)])
    model = VAE(nhid=2, posterior=DiagonalGaussian(encoder), conditional=BernoulliVector(decoder, None, False))
    model.bind(dataset)
    (X,) = dataset.iterator(batch_size=4, data_specs=model.get_monitoring_data_specs())

    torch.testing.assert_close(model.encode_phi(X), encoder.fprop(images))
    decoder.set_param_values([np.zeros((2, 30)), images[0].ravel()])
    torch.testing.assert_close(model.decode_theta(torch.zeros(1, 2))[0], X[:1])


def test_sizes_from_the_dataset_give_the_same_weights():
    model = small_vae(nvis=None)
    with pytest.raises(InputError, match="bind it to a dataset"):
        model.sample(1)
    model.bind(DenseDesignMatrix(X=BITS))
    np.testing.assert_equal(model.get_param_vector(), small_vae().get_param_vector())


@pytest.mark.parametrize("learn_prior", [True, False])
def test_the_prior_moves_only_if_it_is_learned(learn_prior):
    learnkit.save("vae.pkl", small_vae(learn_prior=learn_prior))
    model = train(learnkit.load("vae.pkl")).model
    assert model.prior.get_param_vector().any() == learn_prior


def test_inner_layers_keep_their_limits_scales_and_decay():
    model = small_vae(posterior=DiagonalGaussian(MLP([Tanh(4, "h", max_col_norm=0.1, b_lr_scale=0.0)])))
    train(model, cost=SumOfCosts([VAECriterion(), WeightDecay(0.5)]))
    layer = model.posterior.mlp.layers[0]
    assert layer.W.norm(dim=0).max() <= 0.1 + 1e-9 and not layer.b.any()
    squares = sum(each.square().sum().item() for name, each in model.get_named_params().items() if name.endswith(".W"))
    assert model.monitor.channels["term_1_weight_decay"].val_record[-1] == pytest.approx(0.5 * squares)


def test_the_weight_of_the_divergence_follows_a_schedule():
    warm_up = Schedule("kl_weight", Interpolate({4: 1.0}))
    run = train(small_vae(), cost=VAECriterion(kl_weight=0), extensions=[warm_up], epochs=3)
    assert run.algorithm.cost.kl_weight == 0.5


def test_monitoring_includes_the_noise():
    channels = train(scrambled(small_vae()), learning_rate=0.0).model.monitor.channels
    assert len(set(channels["kl_divergence_term"].val_record)) == 1
    assert len(set(channels["objective"].val_record)) == len(set(channels["reconstruction_mse"].val_record)) == 3


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: small_vae(nhid=0), "nhid must be a whole number at least 1"),
        (lambda: small_vae(posterior=MLP([Tanh(2)])), "posterior must be a Conditional.*class MLP"),
        (lambda: small_vae(posterior=BernoulliVector(MLP([Tanh(2)]))), "Use DiagonalGaussian as the posterior"),
        (lambda: small_vae(posterior=DiagonalGaussian(MLP([Tanh(2)]), "conditional")), "both named 'conditional'"),
        (lambda: small_vae(posterior=DiagonalGaussian(MLP([Tanh(2)], nvis=7))), r"takes VectorSpace\(dim=7\)"),
        (lambda: small_vae(posterior=DiagonalGaussian(MLP([Tanh(4)]), None, False)), "mu and log_sigma for 2 units"),
        (lambda: small_vae(posterior=small_vae().posterior), "belongs to another VAE"),
        (lambda: small_vae(posterior=DiagonalGaussian(m := MLP([Tanh(2)])), conditional=BernoulliVector(m)), "own"),
        (lambda: small_vae(prior=LaplacePrior(), kl_integrator=DiagonalGaussianPriorPosteriorKL()), "LaplacePrior"),
        (lambda: DiagonalGaussian([Tanh(2)]), "mlp must be an MLP, but"),
        (lambda: train(small_vae(nvis=6)), "nvis is 6, but an example has 5"),
        (lambda: train(small_mlp(), cost=VAECriterion()), "needs a VAE, not MLP"),
        (lambda: small_vae().log_likelihood_approximation(BITS, 0), "num_samples must be"),
        (lambda: small_vae().decode_theta(np.zeros((2, 3))), r"has \(2, 3\)"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
