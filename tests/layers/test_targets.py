"""A cross-entropy falls without limit on targets that are no probabilities, so a last layer refuses those."""

import pytest
import torch

from learnkit.errors import InputError
from learnkit.layers import (
    CompositeLayer,
    ConvElemwise,
    FlattenerLayer,
    Linear,
    Sigmoid,
    SigmoidConvNonlinearity,
    Softmax,
)
from learnkit.models import MLP
from learnkit.spaces import Conv2DSpace, SequenceSpace, VectorSpace

VECTORS = VectorSpace(3)


@pytest.mark.parametrize(
    ("make", "space", "wrong", "message"),
    [
        (lambda: Sigmoid(2), VECTORS, 2.5, "Sigmoid 'y' needs targets from 0 to 1, but the data has 2.5 to 2.5"),
        (lambda: MLP([Sigmoid(2)]), VECTORS, -1, "from 0 to 1"),
        (lambda: Softmax(2), VECTORS, -0.5, "Softmax 'y' needs classes or their probabilities, but a target is -0.5"),
        (lambda: FlattenerLayer(CompositeLayer("y", [Linear(1), Sigmoid(2, "bits")])), VECTORS, 2, "'bits' needs"),
        (lambda: ConvElemwise(1, 1, "y", SigmoidConvNonlinearity()), Conv2DSpace((2, 2), 1), 255, "from 0 to 1"),
    ],
)
def test_targets_out_of_range_are_refused(make, space, wrong, message):
    model = MLP([make()], input_space=space)
    zeros = model.get_target_space().get_origin_batch(4)
    model.check_targets(zeros)
    model.check_targets(zeros + 1)
    with pytest.raises(InputError, match=message):
        model.check_targets(zeros + wrong)


def test_only_the_real_steps_of_sequences_count():
    model = MLP([Sigmoid(1)], input_space=SequenceSpace(VECTORS))
    data, mask = torch.tensor([[[1.0]], [[-7.0]]]), torch.tensor([[1.0], [0.0]])
    model.check_targets((data, mask))
    with pytest.raises(InputError, match="has -7 to 1"):
        model.check_targets((data, torch.ones_like(mask)))


def test_a_subclass_with_a_cost_of_its_own_takes_any_targets():
    class Squared(Sigmoid):
        cost_per_unit = Linear.cost_per_unit

    MLP([Squared(1)], nvis=3).check_targets(torch.tensor([[-1.0]]))
