"""The help of layers gives their shapes, and offers only keywords that apply."""

import inspect

import pytest

from learnkit import layers, models


def test_every_layer_gives_its_shapes():
    kinds = [each for each in vars(layers).values() if inspect.isclass(each) and issubclass(each, layers.Layer)]
    assert layers.Softmax in kinds
    assert [kind for kind in kinds if "\nShape:\n" not in inspect.cleandoc(kind.__doc__)] == []


@pytest.mark.parametrize(
    ("kind", "base", "keyword"),
    [
        (layers.Maxout, layers.Linear, "dim"),
        (layers.Sigmoid, layers.Linear, "use_abs_loss"),
        (layers.ConvRectifiedLinear, layers.ConvElemwise, "nonlinearity"),
        (layers.LSTM, layers.Recurrent, "nonlinearity"),
        (models.GaussianBinaryRBM, models.RBM, "init_bias_vis_marginals"),
    ],
)
def test_an_inherited_keyword_that_does_not_apply_is_not_shown(kind, base, keyword):
    assert keyword in inspect.signature(base).parameters
    assert keyword not in inspect.signature(kind).parameters
    assert "irange" in inspect.signature(kind).parameters
