"""Autoencoders, energy models, and the layer that reuses them."""

from functools import partial

import numpy as np

from learnkit import costs, models
from learnkit.costs import MethodCost, SumOfCosts
from learnkit.datasets import DenseDesignMatrix, VectorSpacesDataset
from learnkit.layers import PretrainedLayer, Softmax
from learnkit.models import DBM, MLP, RBM, Autoencoder, GaussianBinaryRBM, GaussianCorruptor, dbm
from learnkit.spaces import CompositeSpace, Conv2DSpace, VectorSpace
from learnkit.testing import check_layer, check_model

rng = np.random.RandomState(0)
BITS = DenseDesignMatrix(X=(rng.rand(21, 6) < 0.4) * 1.0, y=np.arange(21) % 3, y_labels=3)
IMAGES = DenseDesignMatrix(topo_view=rng.randn(21, 2, 3, 2))
PAIRS = VectorSpacesDataset(
    (rng.randn(21, 4), rng.randn(21, 2, 3, 1)),
    (CompositeSpace([VectorSpace(4), Conv2DSpace((2, 3), 1)]), ("featuresX", "featuresY")),
)
SQUARED, ENTROPY = costs.MeanSquaredReconstructionError(), costs.MeanBinaryCrossEntropy()
NOISE = GaussianCorruptor(0.3)
MASKS = models.ComposedCorruptor(models.SaltPepperCorruptor(0.2), models.DropoutCorruptor(0.2))
CONTRACTION = SumOfCosts([SQUARED, MethodCost("contraction_penalty")])


def coder(kind=Autoencoder, *args, **kwargs):
    return kind(*args, **{"nhid": 4, "act_enc": "tanh", "irange": 0.5, **kwargs})


def deep(*hidden, visible=None):
    return DBM(visible_layer=visible, hidden_layers=[dbm.BinaryVectorMaxPool(4), *hidden], niter=3)


BASES = [models.AbstractAutoencoder, models.Block, dbm.HiddenLayer, dbm.VisibleLayer]
ROWS = {
    "sparse autoencoder": partial(
        check_model, coder(act_enc="sigmoid"), BITS, SumOfCosts([SQUARED, costs.SparseActivation(0.5, 0.1)])
    ),
    "denoising": partial(
        check_model, coder(models.DenoisingAutoencoder, MASKS, act_dec="sigmoid", tied_weights=True), BITS, ENTROPY
    ),
    "contractive": partial(check_model, coder(models.ContractiveAutoencoder), BITS, CONTRACTION),
    "higher-order contractive": partial(
        check_model, coder(models.HigherOrderContractiveAutoencoder, NOISE, 2), BITS, MethodCost("higher_order_penalty")
    ),
    "untied": partial(check_model, models.UntiedAutoencoder(coder(nvis=6, tied_weights=True)), BITS, SQUARED),
    "composed": partial(check_model, models.DeepComposedAutoencoder([coder(), coder(nhid=2)]), BITS, SQUARED),
    "stacked denoising": partial(
        check_model, models.StackedDenoisingAutoencoder([coder(), coder(nhid=2)], NOISE), BITS, SQUARED
    ),
    "gated": partial(
        check_model, models.FactoredGatedAutoencoder(3, 2, irange=0.5), PAIRS, costs.NormalizedSymmetricMSRE()
    ),
    "denoising gated": partial(
        check_model, models.DenoisingFactoredGatedAutoencoder(NOISE, 3, 2, irange=0.5), PAIRS, costs.SymmetricMSRE()
    ),
    "stacked blocks, fine-tuned": partial(
        check_model,
        MLP([PretrainedLayer("stack", models.StackedBlocks([coder(nvis=6), RBM(4, 3)])), Softmax()]),
        BITS,
    ),
    "pretrained on images": partial(check_layer, PretrainedLayer("rbm", RBM(6, 4)), Conv2DSpace((2, 3), 1)),
    "rbm by CD": partial(check_model, RBM(nhid=4), BITS, costs.CDk(2)),
    "rbm by SML": partial(check_model, RBM(nhid=4), BITS, costs.SML(5)),
    "gaussian rbm by score matching": partial(
        check_model,
        GaussianBinaryRBM(nhid=4, learn_sigma=True),
        IMAGES,
        SumOfCosts([costs.SM(0.1), costs.SMD(NOISE), costs.L1_ActivationCost(0.1, 0.01, 1.0)]),
    ),
    "dbm with labels": partial(
        check_model,
        deep(dbm.BinaryVectorMaxPool(4, 2, center=True), dbm.Softmax(), visible=dbm.BinaryVector(6, BITS, True)),
        BITS,
        dbm.VariationalPCD(5, supervised=True),
    ),
    "dbm by CD": partial(check_model, deep(), BITS, SumOfCosts([dbm.VariationalCD(), dbm.WeightDecay(0.1)])),
    "dbm kept sparse": partial(
        check_model,
        deep(dbm.BinaryVectorMaxPool(4, 2)),
        BITS,
        SumOfCosts([dbm.MF_L2_ActCost([0.1, [0.3, 0.1]], [1, [1, 2]]), dbm.MF_L1_ActCost([0.1, 0.1], [1, 1])]),
    ),
    "gaussian dbm on images": partial(
        check_model, deep(visible=dbm.GaussianVisLayer(2, 3, 2, tie_beta="locations", min_beta=0.1)), IMAGES, dbm.PCD(5)
    ),
}
