"""Layers: the parts from which an :class:`~learnkit.models.MLP` is built."""

# The bases, of which only Layer is public:
#
# Trainable (trainable.py): spaces and parameters, for models too
#   Layer (base.py)
#     Weighted (weighted_base.py): W and b
#       Dense (dense_base.py): Linear and its subclasses, Softmax
#       Convolution (conv_base.py): the layers of conv.py and conv_maxout.py

from learnkit._support.docstrings import complete_all
from learnkit.layers.attention import Attention, PositionalEncoding, SequencePooling
from learnkit.layers.base import Layer
from learnkit.layers.common_arguments import COMMON
from learnkit.layers.containers import CompositeLayer, FlattenerLayer
from learnkit.layers.conv import ConvElemwise, ConvRectifiedLinear, ConvTranspose
from learnkit.layers.conv_maxout import MaxoutConvC01B, MaxoutLocalC01B
from learnkit.layers.conv_nonlinearities import (
    ConvNonlinearity,
    IdentityConvNonlinearity,
    RectifierConvNonlinearity,
    SigmoidConvNonlinearity,
    TanhConvNonlinearity,
)
from learnkit.layers.embeddings import CategoryEmbedding, NumberEmbedding
from learnkit.layers.encoders.layers import Pretrained, TextEmbedding
from learnkit.layers.gaussian import LinearGaussian, beta_from_features, beta_from_targets, mean_of_targets
from learnkit.layers.initializers import Glorot, He, Identity, Initializer, Orthogonal
from learnkit.layers.linear import Linear, RectifiedLinear, Softplus, Tanh
from learnkit.layers.masked import MaskedTargets
from learnkit.layers.maxout import LWTA, Maxout
from learnkit.layers.normalization import (
    BatchNormalization,
    CrossChannelNormalization,
    CrossChannelNormalizationBC01,
    LayerNormalization,
)
from learnkit.layers.parameterless import DropoutLayer, GlobalPooling, SpaceConverter
from learnkit.layers.pretrained import PretrainedLayer
from learnkit.layers.projection import ProjectionLayer
from learnkit.layers.recurrent import Recurrent
from learnkit.layers.recurrent_gated import GRU, LSTM
from learnkit.layers.residual import Residual
from learnkit.layers.sigmoid import Sigmoid
from learnkit.layers.softmax import Softmax
from learnkit.layers.softmax_pool import SoftmaxPool
from learnkit.layers.steps import EachStep
from learnkit.layers.torch_layer import TorchLayer

__all__ = [
    "GRU",
    "LSTM",
    "LWTA",
    "Attention",
    "BatchNormalization",
    "CategoryEmbedding",
    "CompositeLayer",
    "ConvElemwise",
    "ConvNonlinearity",
    "ConvRectifiedLinear",
    "ConvTranspose",
    "CrossChannelNormalization",
    "CrossChannelNormalizationBC01",
    "DropoutLayer",
    "EachStep",
    "FlattenerLayer",
    "GlobalPooling",
    "Glorot",
    "He",
    "Identity",
    "IdentityConvNonlinearity",
    "Initializer",
    "Layer",
    "LayerNormalization",
    "Linear",
    "LinearGaussian",
    "MaskedTargets",
    "Maxout",
    "MaxoutConvC01B",
    "MaxoutLocalC01B",
    "NumberEmbedding",
    "Orthogonal",
    "PositionalEncoding",
    "Pretrained",
    "PretrainedLayer",
    "ProjectionLayer",
    "RectifiedLinear",
    "RectifierConvNonlinearity",
    "Recurrent",
    "Residual",
    "SequencePooling",
    "Sigmoid",
    "SigmoidConvNonlinearity",
    "Softmax",
    "SoftmaxPool",
    "Softplus",
    "SpaceConverter",
    "Tanh",
    "TanhConvNonlinearity",
    "TextEmbedding",
    "TorchLayer",
    "beta_from_features",
    "beta_from_targets",
    "mean_of_targets",
]

complete_all(globals(), COMMON)
