"""A cross-entropy falls without limit on targets that are no probabilities, so layers and costs warn of those."""

import numpy as np
import pytest
import torch

from learnkit.costs import (
    BinaryCrossEntropy,
    CategoricalCrossEntropy,
    Default,
    Dropout,
    MeanBinaryCrossEntropy,
    MissingTargetCost,
    SquaredError,
    SumOfCosts,
)
from learnkit.datasets import DenseDesignMatrix
from learnkit.layers import (
    CompositeLayer,
    ConvElemwise,
    FlattenerLayer,
    Linear,
    Sigmoid,
    SigmoidConvNonlinearity,
    Softmax,
)
from learnkit.models import MLP, Autoencoder
from learnkit.spaces import Conv2DSpace, SequenceSpace, VectorSpace
from tests.helpers import small_run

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
def test_targets_out_of_range_are_reported(make, space, wrong, message, caplog):
    model = MLP([make()], input_space=space)
    zeros = model.get_target_space().get_origin_batch(4)
    model.check_targets(zeros)
    model.check_targets(zeros + 1)
    assert not caplog.text
    model.check_targets(zeros + wrong)
    assert message in caplog.text


def test_only_the_real_steps_of_sequences_count(caplog):
    model = MLP([Sigmoid(1)], input_space=SequenceSpace(VECTORS))
    data, mask = torch.tensor([[[1.0]], [[-7.0]]]), torch.tensor([[1.0], [0.0]])
    model.check_targets((data, mask))
    assert not caplog.text
    model.check_targets((data, torch.ones_like(mask)))
    assert "has -7 to 1" in caplog.text


def test_a_subclass_with_a_cost_of_its_own_takes_any_targets(caplog):
    class Squared(Sigmoid):
        cost_per_unit = Linear.cost_per_unit

    MLP([Squared(1)], nvis=3).check_targets(torch.tensor([[-1.0]]))
    assert not caplog.text


@pytest.mark.parametrize(
    ("cost", "warnings"),
    [(None, 1), (Dropout(), 1), (SumOfCosts([Default()]), 1), (MissingTargetCost(), 0), (SquaredError(), 0)],
)
def test_a_run_warns_once_if_its_cost_is_the_sigmoids(cost, warnings, caplog):
    dataset = DenseDesignMatrix(X=np.ones((10, 2)), y=np.linspace(-1, 1, 10))
    small_run(1, MLP([Sigmoid()]), dataset, cost=cost, monitoring_dataset={"a": dataset, "b": dataset}).main_loop()
    assert caplog.text.count("from 0 to 1, but the data has -1 to 1") == warnings


@pytest.mark.parametrize("lowest", [0, -1])
@pytest.mark.parametrize(
    ("cost", "make"),
    [
        (BinaryCrossEntropy(), lambda: MLP([Sigmoid()])),
        (BinaryCrossEntropy(from_logits=True), lambda: MLP([Linear()])),
        (CategoricalCrossEntropy(), lambda: MLP([Softmax(2)])),
        (MeanBinaryCrossEntropy(), lambda: Autoencoder(2, 3, "sigmoid", "sigmoid")),
    ],
)
def test_the_cross_entropy_costs_warn_too(cost, make, lowest, caplog):
    values = np.tile([[lowest, 1.0], [1.0, lowest]], (5, 1))
    small_run(1, make(), DenseDesignMatrix(X=values, y=values), cost=cost).main_loop()
    assert caplog.text.count(f"{type(cost).__name__} needs") == (lowest < 0)
