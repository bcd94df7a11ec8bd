"""A FlattenerLayer takes its raw layer's name, and PyTorch must be able to follow that."""

import pytest
import torch

from learnkit.layers import CompositeLayer, FlattenerLayer, Softmax, Tanh
from learnkit.models import MLP

RAW_LAYERS = {
    "plain": lambda: Tanh(4, "h"),
    "composite": lambda: CompositeLayer("h", [Tanh(2, "left"), Tanh(3, "right")]),
    "flattened twice": lambda: FlattenerLayer(Tanh(4, "h")),
    "with buffers": lambda: torch.nn.BatchNorm1d(5),
}


@pytest.mark.parametrize("kind", RAW_LAYERS)
def test_parameters_have_the_same_names_everywhere(kind):
    model, other = (MLP([FlattenerLayer(RAW_LAYERS[kind]()), Softmax(3, irange=1)], nvis=5, seed=n) for n in (1, 2))
    members, X = dict([*model.named_parameters(), *model.named_buffers()]), torch.linspace(-1, 1, 20).reshape(4, 5)
    assert model.state_dict().keys() == members.keys()
    assert all(model.get_parameter(name) is parameter for name, parameter in model.named_parameters())

    own = other(X)
    assert torch.equal(torch.func.functional_call(other, members, X), model(X))
    assert torch.equal(other(X), own) and not torch.equal(own, model(X))
    other.load_state_dict(model.state_dict())
    assert torch.equal(other.eval()(X), model.eval()(X))
