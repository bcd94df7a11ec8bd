"""One head of several leaves out its missing targets."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from learnkit import InputError
from learnkit.datasets import TorchDataset, VectorSpacesDataset
from learnkit.layers import CompositeLayer, Linear, MaskedTargets, Sigmoid, Softmax, Tanh
from learnkit.models import MLP
from learnkit.spaces import CompositeSpace, IndexSpace, VectorSpace
from tests.helpers import small_run

pytestmark = pytest.mark.usefixtures("float64")
SOURCES = ("features", "kind", "size", "tags")


def make_arrays():
    rng = np.random.RandomState(0)
    kind, size, tags = rng.randint(3, size=(40, 1)), rng.randn(40, 1), rng.randint(2, size=(40, 2)).astype(float)
    kind[:13], size[5::3], size[4], tags[::4, 0], tags[::6, 1] = -1, np.nan, -1, -1, np.nan
    return rng.randn(40, 5), kind, size, tags


def from_arrays():
    spaces = CompositeSpace([VectorSpace(5), IndexSpace(3), VectorSpace(1), VectorSpace(2)])
    return VectorSpacesDataset(make_arrays(), (spaces, SOURCES))


def from_items():
    return TorchDataset(list(zip(*make_arrays(), strict=True)), SOURCES)


def make_model(wrap=MaskedTargets, classes=3):
    heads = [
        wrap(Softmax(classes, "kind")),
        MaskedTargets(Linear(layer_name="size")),
        MaskedTargets(Sigmoid(2, "tags")),
    ]
    return MLP([Tanh(6), CompositeLayer("y", heads)], target_source=SOURCES[1:])


@pytest.mark.parametrize("make_dataset", [from_arrays, from_items])
def test_each_head_is_trained_and_judged_on_the_targets_that_it_has(make_dataset):
    model = make_model()
    small_run(2, model, make_dataset(), monitoring_dataset={"v": make_dataset()}).main_loop()
    X, kind, size, tags = map(torch.from_numpy, make_arrays())
    kinds, sizes, chances = model(X)
    has_kind, has_size, has_tag = kind[:, 0] >= 0, ~size.isnan(), tags >= 0
    nll = F.nll_loss(kinds.log(), kind[:, 0], ignore_index=-1)
    mse = (sizes - size)[has_size].square().mean()
    bits = F.binary_cross_entropy(chances[has_tag], tags[has_tag], reduction="sum") / 2 / has_tag.any(1).sum()
    misclass = (kinds.argmax(1) != kind[:, 0])[has_kind].double().mean()
    wanted = {"v_objective": nll + mse + bits, "v_y_kind_nll": nll, "v_y_kind_misclass": misclass}
    channels = model.monitor.channels
    assert {name: channels[name].val_record[-1] for name in wanted} == pytest.approx(
        {k: v.item() for k, v in wanted.items()}
    )
    assert channels["v_objective"].val_record[-1] < channels["v_objective"].val_record[0]
    assert channels["v_y_tags_f1"].higher_is_better and "y.kind.W" in model.get_named_params()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: make_model(lambda layer: layer), "'kind' are NaN or -1.*MaskedTargets"),
        (lambda: make_model(classes=2), "finds 2"),
    ],
)
def test_targets_that_a_head_cannot_take_are_refused(model, message):
    with pytest.raises(InputError, match=message):
        small_run(1, model(), from_arrays()).main_loop()
