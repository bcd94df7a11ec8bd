"""``check_layer`` and ``check_model`` catch each of the faults that they are for."""

import itertools

import pytest
import torch
from torch import nn

from learnkit.algorithms import TrainingAlgorithm
from learnkit.costs import Default
from learnkit.layers import Layer, Softmax, Tanh
from learnkit.models import MLP
from learnkit.spaces import VectorSpace
from learnkit.testing import check_layer, check_model
from tests.helpers import blobs


class Scale(Layer):
    """A sound layer, which each of the others spoils in one way."""

    def set_input_space(self, space):
        self.input_space = self.output_space = space
        self.factors = nn.Parameter(torch.tensor(self.rng.uniform(1, 2, space.dim), dtype=torch.get_default_dtype()))

    def fprop(self, state_below):
        return state_below * self.factors


class TooNarrow(Scale):
    def fprop(self, state_below):
        return super().fprop(state_below)[:, 1:]


class Squeezes(Scale):
    def fprop(self, state_below):
        return super().fprop(state_below).squeeze()


class MixesExamples(Scale):
    def fprop(self, state_below):
        return super().fprop(state_below) - state_below.mean(0)


class DetachesItsParameter(Scale):
    def fprop(self, state_below):
        return state_below * self.factors * self.factors.detach()


class DetachesItsInput(Scale):
    def fprop(self, state_below):
        return super().fprop(state_below.detach())


class BrokenChannel(Scale):
    def get_layer_monitoring_channels(self, state_below=None, state=None, targets=None):
        return {"mean": self.missing}


SQUASHES = [lambda z: z.tanh()]


class KeepsALambda(Scale):
    def __init__(self):
        self.squash = SQUASHES[0]

    def fprop(self, state_below):
        return self.squash(super().fprop(state_below))


class Forgets(Scale):
    def __getstate__(self):
        return {**vars(self), "_parameters": dict(self._parameters), "doubles": False}

    def enforce_constraints(self):
        self.doubles = True

    def fprop(self, state_below):
        return super().fprop(state_below) * (2 if getattr(self, "doubles", False) else 1)


STEPS = {}


class HidesACounter(Scale):
    def enforce_constraints(self):
        self.factors.detach().add_(1 / next(STEPS.setdefault(self, itertools.count(1))))


FAULTS = [
    (TooNarrow, "output for a batch of 7 is not in its output space"),
    (Squeezes, "output for a batch of 1 is not in its output space"),
    (MixesExamples, "depends on the rest of its batch"),
    (DetachesItsParameter, "factors disagrees with finite differences"),
    (DetachesItsInput, "input 0 disagrees with finite differences"),
    (BrokenChannel, "channels cannot be computed"),
    (KeepsALambda, "KeepsALambda.squash cannot be stored"),
    (Forgets, "A saved copy of Forgets predicts differently"),
    (HidesACounter, "A resumed run of HidesACounter differs from the unbroken run"),
]


@pytest.mark.parametrize(("kind", "message"), FAULTS)
def test_a_faulty_layer_is_caught(kind, message):
    with pytest.raises(AssertionError, match=message):
        check_layer(kind(), VectorSpace(3))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Squeezes, "failed on a batch of 1"),
        (DetachesItsParameter, "factors disagrees with finite differences"),
        (Forgets, "Forgets.doubles does not come back"),
        (HidesACounter, "A resumed run of MLP differs"),
    ],
)
def test_a_faulty_model_is_caught(kind, message):
    with pytest.raises(AssertionError, match=message):
        check_model(lambda: MLP([kind(), Softmax()]), blobs())


def test_an_algorithm_with_its_own_epochs_is_stopped_between_them():
    class Shrink(TrainingAlgorithm):
        def train(self, dataset):
            self.model.set_param_vector(0.9 * self.model.get_param_vector())
            self.model.enforce_constraints()

    check_model(MLP([Scale(), Softmax()]), blobs(), algorithm=Shrink())
    with pytest.raises(AssertionError, match="A resumed run of MLP differs"):
        check_model(MLP([HidesACounter(), Softmax()]), blobs(), algorithm=Shrink())


def test_a_faulty_cost_is_caught():
    class Halved(Default):
        def expr(self, model, data):
            value = super().expr(model, data)
            return value + value.detach()

    with pytest.raises(AssertionError, match=r"Halved's gradient for y\.W disagrees"):
        check_model(MLP([Softmax()]), blobs(), Halved())


def test_sound_objects_pass_and_stay_as_they_were(tmp_path):
    layer, model, noise = Scale(), MLP([Tanh(3), Softmax(3)], nvis=5), torch.get_rng_state()
    weights = model.get_param_vector()
    check_layer(layer, VectorSpace(3))
    check_model(model, blobs(rows=5))

    assert layer.input_space is None
    assert (model.get_param_vector() == weights).all()
    assert not hasattr(model, "monitor")
    assert torch.equal(torch.get_rng_state(), noise)
    assert torch.get_default_dtype() == torch.float32
    assert list(tmp_path.iterdir()) == []
