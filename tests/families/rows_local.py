"""Locally connected and probabilistically pooled layers."""

from functools import partial

from learnkit.layers import MaxoutLocalC01B, SoftmaxPool
from learnkit.spaces import Conv2DSpace, VectorSpace
from learnkit.testing import check_layer

IMAGES = Conv2DSpace((5, 4), 4, axes=("c", 0, 1, "b"))

ROWS = {
    "local": partial(check_layer, MaxoutLocalC01B(2, 2, 3, pool_shape=2, pad=1, max_kernel_norm=1), IMAGES),
    "groups": partial(check_layer, MaxoutLocalC01B(2, 2, 2, input_groups=2, irange=0.5, tied_b=True), IMAGES),
    "softmax pool": partial(check_layer, SoftmaxPool(6, pool_size=3), VectorSpace(5)),
}
