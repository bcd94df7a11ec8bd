import numpy as np
import pytest
import torch

from learnkit import InputError
from learnkit.layers import MaxoutLocalC01B, SoftmaxPool
from learnkit.models import MLP
from learnkit.spaces import Conv2DSpace

IMAGES = Conv2DSpace((5, 7), 4)
rng = np.random.RandomState(0)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_local_layer_has_a_kernel_for_each_position(float64, groups):
    layer = MaxoutLocalC01B(3, 2, (3, 2), kernel_stride=(2, 1), pad=1, input_groups=groups, irange=1, init_bias=0.5)
    model, X = MLP([layer], input_space=IMAGES), rng.randn(2, 5, 7, 4)
    padded, W, width = np.pad(X, [(0, 0), (1, 1), (1, 1), (0, 0)]), layer.W.detach().numpy(), 4 // groups
    maps = np.zeros((6, 3, 8, 2))
    for out, row, column in np.ndindex(6, 3, 8):
        first = out // (6 // groups) * width
        patch = padded[:, 2 * row : 2 * row + 3, column : column + 2, first : first + width]
        maps[out, row, column] = np.einsum("brci,irc->b", patch, W[out, ..., row, column]) + 0.5
    np.testing.assert_allclose(model.fprop(X).detach(), maps.reshape(3, 2, 3, 8, 2).max(1))


def test_each_local_kernel_is_limited_by_itself():
    MLP([layer := MaxoutLocalC01B(2, 2, 3, irange=1, max_kernel_norm=0.5)], input_space=IMAGES)
    with torch.no_grad():
        layer.enforce_constraints()
    np.testing.assert_allclose(np.linalg.norm(layer.get_weights_topo().reshape(4 * 3 * 5, -1), axis=1), 0.5, rtol=1e-5)


def test_a_softmax_pool_gives_the_probability_that_a_detector_is_on(float64):
    model, X = MLP([layer := SoftmaxPool(6, pool_size=3, irange=1, init_bias=-1)], nvis=4), rng.randn(5, 4)
    odds = np.exp(X @ layer.get_weights() - 1).reshape(5, 2, 3).sum(2)
    np.testing.assert_allclose(model.fprop(X).detach(), odds / (1 + odds))


def test_sizes_that_do_not_divide_are_refused():
    with pytest.raises(InputError, match="pools of 4 do not divide"):
        SoftmaxPool(6, pool_size=4)
    with pytest.raises(InputError, match="3 groups"):
        MLP([MaxoutLocalC01B(3, 2, 3, input_groups=3)], input_space=IMAGES)
