"""Plain PyTorch modules as layers and as models."""

import copy
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import learnkit
from learnkit.costs import CategoricalCrossEntropy, SquaredError, WeightDecay
from learnkit.datasets import VectorSpacesDataset
from learnkit.errors import InputError
from learnkit.layers import ConvElemwise, Softmax, Tanh, TorchLayer
from learnkit.models import MLP, Model, TorchModel
from learnkit.spaces import CompositeSpace, Conv2DSpace, IndexSpace, TensorSpace, VectorSpace
from tests.helpers import CONFIGS, blobs, small_run

IMAGES = Conv2DSpace((4, 5), 3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Viewing(nn.Module):
    def forward(self, images):
        return images.mul_(2).view(len(images), -1)


class Named(nn.Module):
    def forward(self, X):
        return {"logits": X}


def test_a_module_trains_as_in_a_loop_written_by_hand(float64):
    module = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 3))
    reference, dataset = copy.deepcopy(module), blobs()
    options = {"train_iteration_mode": "sequential", "monitoring_dataset": dataset}
    run = small_run(2, TorchModel(module), dataset, cost=CategoricalCrossEntropy(from_logits=True), **options)
    run.main_loop()

    X, y = torch.tensor(dataset.X), torch.tensor(dataset.y[:, 0])
    for rows in torch.arange(40).split(10) * 2:
        reference.zero_grad()
        F.cross_entropy(reference(X[rows]), y[rows]).backward()
        for parameter in reference.parameters():
            parameter.data -= 0.1 * parameter.grad
    torch.testing.assert_close(module.state_dict(), reference.state_dict())
    logits, last = reference.eval()(X), {name: each.val_record[-1] for name, each in run.model.monitor.channels.items()}
    assert last["objective"] == pytest.approx(F.cross_entropy(logits, y).item())
    assert last["misclass"] == pytest.approx((logits.argmax(1) != y).double().mean().item())
    assert last["0_weight_norms_max"] == pytest.approx(reference[0].weight.norm(dim=1).max().item())
    assert last["1_bias_mean"] == pytest.approx(reference[1].bias.mean().item())
    np.testing.assert_allclose(learnkit.predict(run.model.train(), dataset.X), logits.detach())


@pytest.mark.parametrize(
    ("modules", "space", "expected"),
    [
        ([nn.Conv2d(3, 2, 2)], IMAGES, Conv2DSpace((3, 4), 2, axes=("b", "c", 0, 1))),
        ([nn.ReLU(), nn.Linear(60, 2)], IMAGES, VectorSpace(2)),
        ([nn.Unflatten(1, (2, 3)), nn.Conv1d(2, 4, 2)], VectorSpace(6), TensorSpace((4, 2))),
        ([nn.Embedding(9, 4), Tanh(3)], IndexSpace(9, 2), VectorSpace(3)),
        ([ConvElemwise(2, 2), Viewing()], IMAGES, VectorSpace(24)),
        ([TorchLayer(nn.Linear(3, 7), "mix", IMAGES, Conv2DSpace((4, 5), 7))], VectorSpace(60), Conv2DSpace((4, 5), 7)),
    ],
)
def test_output_spaces(modules, space, expected):
    model = MLP(modules, input_space=space)
    assert model.get_output_space() == expected
    assert expected.batch_size(model.fprop(space.get_origin_batch(1))) == 1


def test_images_arrive_in_pytorchs_order():
    X, linear = torch.randn(2, 4, 5, 3), nn.Linear(60, 2)
    expected = linear(X.permute(0, 3, 1, 2).flatten(1))
    for modules in ([linear], [nn.Flatten(), linear], [nn.Sequential(nn.Flatten(), linear)]):
        torch.testing.assert_close(MLP(modules, input_space=IMAGES).fprop(X), expected)


@pytest.mark.parametrize("module", [nn.ReLU(inplace=True), Viewing()])
def test_a_module_cannot_spoil_its_input(module):
    X = -torch.ones(2, 3)
    MLP([module], nvis=3).fprop(X)
    assert X.eq(-1).all()


def test_the_trial_leaves_the_module_and_the_generator_as_they_were():
    module = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout().eval())
    before, noise = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    MLP([module], nvis=3)
    torch.testing.assert_close(module.state_dict(), before)
    assert [part.training for part in module] == [True, False]
    assert torch.equal(torch.get_rng_state(), noise)


def test_lazy_modules_get_their_sizes_and_can_be_saved():
    text = "!obj:learnkit.models.MLP {nvis: 3, layers: [!obj:torch.nn.LazyLinear [3], !obj:torch.nn.LazyLinear [3]]}"
    model, X = learnkit.load_yaml(text), torch.randn(2, 3)
    learnkit.save("lazy.pkl", model)
    assert not torch.equal(model.h0.module.weight, model.y.module.weight)
    assert torch.equal(learnkit.load("lazy.pkl").fprop(X), learnkit.load_yaml(text).fprop(X))


def test_weight_decay_and_freezing_reach_a_module():
    frozen, free = nn.Linear(5, 4).requires_grad_(False), nn.Linear(4, 3)
    model, before = MLP([frozen, free, Softmax(no_affine=True)]), frozen.weight.clone()
    small_run(1, model).main_loop()
    assert torch.equal(frozen.weight, before)
    torch.testing.assert_close(WeightDecay({"h1": 2}).expr(model, None), 2 * free.weight.square().sum())


def test_weight_decay_reaches_a_plain_module_beside_layers_and_counts_shared_weights_once():
    model = Model()
    model.body, model.heads = MLP([Tanh(3)], nvis=2), nn.ModuleList([head := nn.Linear(3, 2)])
    model.same_body = nn.Sequential(model.body)
    expected = model.body.y.W.square().sum() + head.weight.square().sum()
    torch.testing.assert_close(WeightDecay(1).expr(model, None), expected)


def test_a_model_with_two_inputs():
    rng = np.random.RandomState(0)
    a, b = rng.randn(40, 2), rng.randn(40, 3)
    specs = CompositeSpace([VectorSpace(2), VectorSpace(3), VectorSpace(1)]), ("a", "b", "targets")
    dataset = VectorSpacesDataset((a, b, a[:, :1] * b[:, :1]), specs)
    model = TorchModel(nn.Bilinear(2, 3, 1), input_source=["a", "b"])
    small_run(10, model, dataset, cost=SquaredError(), monitoring_dataset=dataset).main_loop()
    np.testing.assert_allclose(model.fprop((a, b)).detach(), a[:, :1] * b[:, :1], atol=0.05)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MLP([nn.Linear(4, 2)], nvis=3), r"Linear 'y' cannot take its input, in VectorSpace\(dim=3\).*4x2"),
        (lambda: MLP([nn.ReLU], nvis=3), "That is the class itself. Make an object of it, with ReLU"),
        (lambda: MLP([Named()], nvis=3), "must return a tensor or a tuple of them.*not a dict"),
        (lambda: MLP([nn.Flatten(0)], nvis=2), "It has 6 examples for 3"),
        (lambda: MLP([nn.TransformerEncoderLayer(4, 2, 4)], nvis=4), "would read a batch of vectors as one sequence"),
        (lambda: TorchModel(nn.Linear(3, 2), VectorSpace(3), VectorSpace(4)), r"not a batch in VectorSpace\(dim=4\)"),
        (lambda: TorchModel(nn.Conv2d(3, 2, 1), IMAGES), r"need axes: \[b, c, 0, 1\]"),
        (lambda: TorchModel(nn.ReLU(), 3), "input_space must be a Space"),
        (lambda: small_run(1, TorchModel(nn.Linear(5, 3))).main_loop(), "has no default cost"),
        (lambda: small_run(1, MLP([nn.Linear(5, 3)])).main_loop(), "The last layer, Linear 'y', has no cost"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_the_config_of_modules_learns(command):
    limit = "algorithm.termination_criterion.max_epochs=3"
    assert command("train", CONFIGS / "digits_torch.yaml", "--set", limit).status == 0
    assert learnkit.load("runs/digits_torch").monitor.channels["valid_misclass"].val_record[-1] < 0.15


USERS_MODULE = """
import torch
from torch import nn

class Gate(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.act = nn.Linear(64, width), lambda z: z * z.sigmoid()
        self.register_buffer("rows_seen", torch.zeros(()))

    def forward(self, X):
        if self.training:
            self.rows_seen += len(X)
        return self.act(self.linear(X))
"""
USERS_CONFIG = """!obj:learnkit.Train
dataset: &data !obj:learnkit.datasets.Digits {which_set: valid}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:users_gate.Gate {width: 8}
    - !obj:torch.nn.Linear [8, 8]
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.1
  batch_size: 50
  monitoring_dataset: *data
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 2}
"""


def test_a_module_from_the_users_file(command, tmp_path, request):
    request.addfinalizer(lambda: sys.modules.pop("users_gate", None))
    (tmp_path / "users_gate.py").write_text(USERS_MODULE)
    (tmp_path / "gate.yaml").write_text(USERS_CONFIG)
    shorter = ("--set", "algorithm.termination_criterion.max_epochs=1")
    assert command("train", "gate.yaml", "--run-dir", "whole").status == 0
    assert command("train", "gate.yaml", "--run-dir", "parts", *shorter).status == 0
    assert command("train", "gate.yaml", "--run-dir", "parts", "--resume").status == 0

    whole, parts, X = learnkit.load("whole"), learnkit.load("parts"), torch.rand(2, 64)
    assert parts.h0.module.rows_seen == 2 * len(learnkit.datasets.Digits("valid"))
    assert torch.equal(parts.fprop(X), whole.fprop(X))

    outcome = command("train", "gate.yaml", "--set", "model.layers.0.width=7", "--dry-run")
    assert outcome.status == 2
    assert "gate.yaml:6:" in outcome.err
    assert "Linear 'h1' cannot take its input" in outcome.err


class Squeezing(nn.Linear):
    def forward(self, X):
        return super().forward(X).squeeze()


class TwoFaced(nn.Linear):
    def forward(self, X):
        return (super().forward(X), X) if self.training else super().forward(X)


@pytest.mark.parametrize("units", [1, 3])
@pytest.mark.parametrize("declared", [False, True])
def test_squeezed_axes_are_put_back(units, declared):
    model = TorchModel(Squeezing(5, units), VectorSpace(5), VectorSpace(units) if declared else None)
    assert model.get_output_space() == VectorSpace(units)
    for X in torch.randn(5, 5).split(4):
        assert torch.equal(model.fprop(X), F.linear(X, model.module.weight, model.module.bias))


def test_integer_parameters_get_no_channels():
    module = nn.Linear(5, 3, bias=False)
    module.table = nn.Parameter(torch.ones(2, 2, dtype=torch.long), requires_grad=False)
    assert set(TorchModel(module).get_parameter_channels()) == {f"weight_norms_{s}" for s in ("min", "mean", "max")}


def test_another_output_in_training_is_explained():
    with pytest.raises(InputError, match=r"TwoFaced returned a tuple, .* same in training and in evaluation"):
        small_run(1, TorchModel(TwoFaced(5, 3)), blobs(), cost=SquaredError()).main_loop()


def test_a_last_module_is_blamed_for_having_no_cost():
    with pytest.raises(InputError, match="no_affine") as caught:
        small_run(1, MLP([module := nn.Linear(5, 3)]), blobs()).main_loop()
    assert caught.value.culprit is module
