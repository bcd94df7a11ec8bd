"""Arguments and combinations that no recorded case has."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import learnkit
from learnkit import layers
from learnkit.costs import MeanBinaryCrossEntropy, MeanSquaredReconstructionError, SumOfCosts
from learnkit.datasets import DenseDesignMatrix
from learnkit.errors import InputError
from learnkit.models import DBM, MLP, VAE, Autoencoder, GaussianBinaryRBM, dbm, vae
from tests.helpers import small_run

BITS = DenseDesignMatrix(X=np.random.RandomState(0).rand(20, 5).round())


def small_vae():
    encoder, decoder = MLP([layers.Tanh(3, "output")]), MLP([layers.Tanh(3, "mu")])
    return VAE(nvis=5, nhid=2, posterior=vae.DiagonalGaussian(encoder), conditional=vae.BernoulliVector(decoder))


def test_activations_are_saved_by_name():
    learnkit.save("model.pkl", model := Autoencoder(5, 3, "square", F.leaky_relu, irange=1))
    X = torch.tensor(BITS.X, dtype=torch.float32)
    expected = F.leaky_relu((X @ model.W).square() @ model.Wprime)
    torch.testing.assert_close(learnkit.load("model.pkl").reconstruct(X), expected)


@pytest.mark.parametrize(
    ("make", "cost", "message"),
    [
        (small_vae, MeanSquaredReconstructionError, "cannot train a VAE"),
        (small_vae, MeanBinaryCrossEntropy, "cannot train a VAE"),
        (lambda: Autoencoder(5, 3, act_dec=nn.Tanh()), MeanBinaryCrossEntropy, "act_dec is Tanh"),
        (lambda: GaussianBinaryRBM(5, 3), MeanBinaryCrossEntropy, "Gaussian"),
        (lambda: DBM(None, dbm.GaussianVisLayer(), [dbm.BinaryVectorMaxPool(3)]), MeanBinaryCrossEntropy, "Gaussian"),
    ],
)
def test_a_reconstruction_cost_that_does_not_suit_is_explained(make, cost, message):
    with pytest.raises(InputError, match=message):
        small_run(1, make(), BITS, cost=cost()).main_loop()


def test_cross_entropy_takes_a_module_that_gives_probabilities():
    model = Autoencoder(5, 3, act_dec=nn.Sigmoid())
    small_run(1, model, BITS, cost=MeanBinaryCrossEntropy(), monitoring_dataset=BITS).main_loop()
    before, after = model.monitor.channels["objective"].val_record
    assert after < before


def test_a_vae_finds_free_names_for_the_layers_that_it_adds():
    model = small_vae()
    assert [part.mlp.layers[-1].layer_name for part in (model.posterior, model.conditional)] == ["output_", "mu_"]


def test_the_l1_activity_term_has_pylearn2s_name():
    model = DBM(hidden_layers=[dbm.BinaryVectorMaxPool(3)])
    cost = SumOfCosts([dbm.MF_L2_ActCost([0.1], [1]), dbm.MF_L1_ActCost([0.1], [1])])
    small_run(1, model, BITS, cost=cost, monitoring_dataset=BITS).main_loop()
    assert {"term_0", "term_1_MF_L1_ActCost"} <= model.monitor.channels.keys()
