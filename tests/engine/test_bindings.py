"""A function stands in for an operation only if it comes to the very same call."""

import pytest
import torch

from learnkit.engine.bindings import find_binding

aten = torch.ops.aten
X, ONE = torch.arange(6.0).view(2, 3), torch.tensor(2.0)


@pytest.mark.parametrize(
    ("operation", "args", "kwargs", "function"),
    [
        (aten.mm.default, (X, X.T), {}, torch.mm),
        (aten.view.default, (X, [3, 2]), {}, torch.Tensor.view),
        (aten.add.Tensor, (X, 1), {"alpha": 2}, torch.add),
        (aten.mul.Scalar, (X, 3), {}, None),  # torch.mul would take the number for a tensor.
        (aten.threshold_backward.default, (X, X, 1), {}, None),  # There is no such function.
        (aten.split.Tensor, (X, 1), {}, None),  # This one is written in Python.
        (aten.cumsum.default, (X, 0), {"dtype": torch.float64}, torch.cumsum),
    ],
)
def test_it_gives_what_the_operation_does(operation, args, kwargs, function):
    binding = find_binding(operation, [(args, kwargs)])
    assert binding.func is (function or operation._op)
    torch.testing.assert_close(binding(*args, **kwargs), operation(*args, **kwargs), rtol=0, atol=0)


def test_the_trial_changes_nothing():
    values, noise = X.clone(), torch.get_rng_state()
    assert find_binding(aten.add_.Tensor, [((values, ONE), {})]).func is torch.Tensor.add_
    assert find_binding(aten.normal_.default, [((values,), {})]).func is torch.Tensor.normal_
    assert torch.equal(values, X)
    assert torch.equal(noise, torch.get_rng_state())
