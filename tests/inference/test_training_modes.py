"""Whatever evaluates a model in the middle of training hands each of its parts back in its own mode."""

import numpy as np
import pytest
from torch import nn

import learnkit
from learnkit.datasets import TransformerDataset
from learnkit.layers import TorchLayer
from learnkit.models import TorchModel
from learnkit.models.generative import sampling
from learnkit.spaces import VectorSpace
from tests.helpers import blobs


def sample(model):
    with sampling(model):
        model.fprop(blobs().X)


@pytest.mark.parametrize("root_trains", [True, False])
@pytest.mark.parametrize(
    "use",
    [
        lambda model: learnkit.predict(model, blobs().X),
        lambda model: TransformerDataset(blobs(), model.module).get_design_matrix(),
        lambda model: TorchLayer(model.module).bind_input(VectorSpace(5), np.random.RandomState(0)),
        sample,
    ],
    ids=["predict", "transformer", "trial batch", "sampling"],
)
def test_a_part_in_the_other_mode_stays_so(use, root_trains):
    model = TorchModel(nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3), nn.Dropout()), VectorSpace(5))
    model.train(root_trains).module[1].train(not root_trains)
    before, seen = [part.training for part in model.modules()], []
    for part in model.module:
        part.register_forward_pre_hook(lambda part, _: seen.append(part.training))
    use(model)
    assert seen and not any(seen)
    assert [part.training for part in model.modules()] == before
