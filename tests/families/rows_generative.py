"""The VAE and the GAN."""

from functools import partial

import numpy as np
from torch import nn

from learnkit.algorithms import Alternating, Player
from learnkit.costs import DiscriminatorCost, GeneratorCost
from learnkit.datasets import DenseDesignMatrix
from learnkit.layers import BatchNormalization, ConvElemwise, ConvTranspose, Linear, Sigmoid, Tanh
from learnkit.models import GAN, MLP, VAE, TorchModel, vae
from learnkit.rules import Adam
from learnkit.spaces import Conv2DSpace
from learnkit.testing import check_model

rng = np.random.RandomState(0)
VECTORS = DenseDesignMatrix(X=rng.rand(21, 5))
IMAGES = DenseDesignMatrix(topo_view=rng.rand(21, 4, 4, 1))


def players(loss):
    return Alternating(
        {
            "discriminator": Player(DiscriminatorCost(loss), "discriminator.*", 0.01, Adam(), steps=2),
            "generator": Player(GeneratorCost(loss), "generator.*", 0.01, Adam(), every=2),
        }
    )


bernoulli = VAE(nhid=2, posterior=vae.DiagonalGaussian(MLP([Tanh(3)])), conditional=vae.BernoulliVector(MLP([Tanh(3)])))
gaussian = VAE(
    nhid=2,
    posterior=vae.DiagonalGaussian(MLP([ConvElemwise(2, 3)])),
    conditional=vae.DiagonalGaussian(MLP([Tanh(3)])),
    learn_prior=False,
)
dense = GAN(MLP([Tanh(3), BatchNormalization(), Linear()]), MLP([Tanh(3), Sigmoid()]), noise_dim=2)
convolutional = GAN(
    MLP([ConvTranspose(1, 3)], input_space=Conv2DSpace((2, 2), 2, axes=("c", 0, 1, "b"))),
    TorchModel(nn.Sequential(nn.Conv2d(1, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(8, 1))),
)

BASES = [vae.Prior, vae.Conditional]
ROWS = {
    "vae of bits": partial(check_model, bernoulli, VECTORS, vae.VAECriterion(2)),
    "vae of images": partial(check_model, gaussian, IMAGES, vae.ImportanceSamplingCriterion(3)),
    "gan with batch normalisation": partial(check_model, dense, VECTORS, algorithm=players("non_saturating")),
    "gan of images": partial(check_model, convolutional, IMAGES, algorithm=players("hinge")),
}
