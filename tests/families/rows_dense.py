"""The fully connected layers, the containers and the MLP."""

from functools import partial

import numpy as np

from learnkit import layers
from learnkit.costs import Dropout
from learnkit.datasets import DenseDesignMatrix, VectorSpacesDataset
from learnkit.layers import CompositeLayer, FlattenerLayer, Linear, Sigmoid, Softmax, Tanh
from learnkit.models import MLP, Ensemble, Model, SoftmaxRegression
from learnkit.spaces import ColumnSpace, CompositeSpace, Conv2DSpace, IndexSpace, VectorSpace
from learnkit.testing import check_layer, check_model
from tests.helpers import blobs

rng = np.random.RandomState(0)
VECTORS = VectorSpace(5)
PAIRS = CompositeSpace([VECTORS, IndexSpace(3)])
CODES = np.column_stack([np.arange(7) % 4, rng.randn(7)])
REGRESSION = DenseDesignMatrix(X=rng.randn(21, 5), y=rng.rand(21, 2))
TWO_TASKS = VectorSpacesDataset(
    (rng.randn(21, 5), rng.randint(3, size=(21, 1)), rng.rand(21, 2), rng.randint(3, size=(21, 1))),
    (CompositeSpace([VECTORS, IndexSpace(3), VectorSpace(2), IndexSpace(3)]), ("x", "kind", "bits", "label")),
)
two_headed = MLP(
    [
        FlattenerLayer(CompositeLayer("towers", [Tanh(4), Tanh(2)], {0: [0], 1: [1]})),
        CompositeLayer("heads", [Sigmoid(2), Softmax(3)]),
    ],
    input_source=("x", "kind"),
    target_source=("bits", "label"),
)

BASES = [layers.Layer, Model]
ROWS = {
    "linear with a mask": partial(check_layer, Linear(4, mask_weights=np.tri(5, 4), max_col_norm=0.5), VECTORS),
    "tanh on vectors and labels": partial(check_layer, Tanh(4), PAIRS),
    "softplus on images": partial(check_layer, layers.Softplus(4), Conv2DSpace((2, 3), 2, axes=("c", 0, 1, "b"))),
    "leaky rectifier": partial(check_layer, layers.RectifiedLinear(4, left_slope=0.1), VECTORS),
    "gaussian": partial(check_model, MLP([layers.LinearGaussian()]), REGRESSION),
    "softmax regression": partial(check_model, SoftmaxRegression(), blobs()),
    "nested with dropout": partial(check_model, MLP([MLP([Tanh(4)]), Softmax(non_redundant=True)]), blobs(), Dropout()),
    "masked targets": partial(check_model, MLP([layers.MaskedTargets(Linear(2))]), REGRESSION),
    "embedded numbers": partial(check_layer, layers.NumberEmbedding(3), VECTORS),
    "embedded categories": partial(check_layer, layers.CategoryEmbedding(2), ColumnSpace([3, "number"]), inputs=CODES),
    "ensemble": partial(check_model, Ensemble(MLP([Tanh(4), Softmax()]), size=2), blobs()),
    "two inputs and two heads": partial(check_model, two_headed, TWO_TASKS),
}
