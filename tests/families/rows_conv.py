"""Convolution, maxout, normalisation, and plain PyTorch modules."""

from functools import partial

import numpy as np
from torch import nn

from learnkit import layers
from learnkit.costs import CategoricalCrossEntropy
from learnkit.datasets import DenseDesignMatrix, VectorSpacesDataset
from learnkit.layers import BatchNormalization, ConvElemwise, ConvRectifiedLinear, DropoutLayer, Residual, Softmax, Tanh
from learnkit.models import MLP, ModuleModel, TorchModel
from learnkit.spaces import CompositeSpace, Conv2DSpace, IndexSpace, VectorSpace
from learnkit.spaces.sequence import SequenceSpace
from learnkit.testing import check_layer, check_model

rng = np.random.RandomState(0)
VECTORS = VectorSpace(5)
IMAGES = Conv2DSpace((6, 5), 2)
C01B = Conv2DSpace((6, 5), 4, axes=("c", 0, 1, "b"))
PICTURES = DenseDesignMatrix(topo_view=rng.randn(15, 6, 5, 2), y=np.arange(15) % 3, y_labels=3)
SEGMENTS = VectorSpacesDataset(
    (rng.randn(15, 6, 5, 2), rng.rand(15, 6, 5, 1).round()),
    (CompositeSpace([IMAGES, Conv2DSpace((6, 5), 1)]), ("features", "targets")),
)
tanh, sigmoid = layers.TanhConvNonlinearity(), layers.SigmoidConvNonlinearity()
across = layers.CrossChannelNormalization(alpha=0.1, n=3)
maxout_conv = layers.MaxoutConvC01B(3, 2, 3, 2, pad=1, kernel_stride=2, irange=0.5, detector_normalization=across)
resnet = MLP(
    [
        DropoutLayer(0.9),
        Residual([ConvRectifiedLinear(3, 3, border_mode="same", kernel_stride=2), BatchNormalization()]),
        layers.GlobalPooling(),
        Softmax(),
    ]
)
modules = [nn.Conv2d(2, 3, 3), nn.ReLU(inplace=True), nn.Flatten(), nn.BatchNorm1d(36), nn.Dropout(), nn.Linear(36, 3)]

ROWS = {
    "rectifier": partial(check_layer, ConvRectifiedLinear(3, (3, 2), 2, left_slope=0.1, max_kernel_norm=1), IMAGES),
    "mean pools": partial(check_layer, ConvElemwise(2, 2, None, tanh, pool_type="mean", pool_shape=3), C01B),
    "transpose": partial(check_layer, layers.ConvTranspose(2, 3, kernel_stride=2, border_mode="same"), IMAGES),
    "sigmoid as the last layer": partial(
        check_model, MLP([ConvElemwise(1, 2, "y", sigmoid, border_mode="same")]), SEGMENTS
    ),
    "maxout": partial(check_layer, layers.Maxout("h", 3, 3, 2, randomize_pools=True, min_zero=True), VECTORS),
    "maxout convolution": partial(check_layer, maxout_conv, C01B),
    "winner takes all": partial(check_layer, layers.LWTA(3, dim=6), VECTORS),
    "space converter": partial(check_layer, layers.SpaceConverter("c", C01B), VectorSpace(120)),
    "across channels": partial(check_layer, layers.CrossChannelNormalizationBC01(alpha=0.1), IMAGES),
    "batch normalisation": partial(check_layer, BatchNormalization(), VECTORS),
    "layer normalisation": partial(check_layer, layers.LayerNormalization(), C01B),
    "dropout": partial(check_layer, DropoutLayer(), CompositeSpace([VECTORS, IndexSpace(3)])),
    "residual on sequences": partial(check_layer, Residual([MLP([Tanh(4)])]), SequenceSpace(VECTORS)),
    "residual network": partial(check_model, resnet, PICTURES),
    "module of two inputs": partial(check_layer, nn.Bilinear(5, 2, 3), CompositeSpace([VECTORS, VectorSpace(2)])),
    "modules as layers": partial(check_model, MLP([*modules, Softmax(no_affine=True)]), PICTURES),
    "plain module": partial(
        check_model, ModuleModel(nn.Sequential(*modules)), PICTURES, CategoricalCrossEntropy(from_logits=True)
    ),
    "module as a model": partial(
        check_model, TorchModel(nn.Sequential(*modules)), PICTURES, CategoricalCrossEntropy(from_logits=True)
    ),
}
