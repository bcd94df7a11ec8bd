"""Old arguments whose effect no recorded case shows."""

from pathlib import Path

import numpy as np
import pytest
import torch

import learnkit
from learnkit import layers
from learnkit.compat import GradientClipping, RMSProp
from learnkit.compat.arguments import translate
from learnkit.costs import Default
from learnkit.models import MLP, RBM
from learnkit.spaces import Conv2DSpace


def test_old_convolutions_make_one_draw_whatever_include_prob(caplog):
    given = "output_channels: 2, kernel_shape: 2, irange: .1, include_prob: .5"
    layer = learnkit.load_yaml(f"!obj:pylearn2.models.mlp.ConvRectifiedLinear {{{given}}}")
    layer.bind_input(Conv2DSpace((3, 3), 1), rng := np.random.RandomState(0))
    reference = np.random.RandomState(0)
    np.testing.assert_allclose(layer.W.detach(), reference.uniform(-0.1, 0.1, (2, 1, 2, 2)), rtol=1e-6)
    assert rng.rand() == reference.rand()
    assert "ignored include_prob" in caplog.text


@pytest.mark.parametrize(
    ("name", "given", "kept"),
    [
        ("ConvElemwise", {"nonlinearity": layers.TanhConvNonlinearity()}, False),
        ("ConvElemwise", {"nonlinearity": layers.TanhConvNonlinearity(), "pool_type": "mean"}, True),
        ("ConvRectifiedLinear", {}, True),
        ("ConvRectifiedLinear", {"pool_type": None}, False),
    ],
)
def test_old_convolutions_normalise_detectors_only_before_pooling(name, given, kept):
    call = translate(f"pylearn2.models.mlp.{name}", {**given, "detector_normalization": torch.tanh})
    assert ("detector_normalization" in call.arguments) == kept


def test_an_old_autoencoder_may_have_a_null_seed_and_theanos_names_for_functions():
    given = "nvis: 5, nhid: 3, act_enc: sqr, act_dec: abs_, rng: null"
    model = learnkit.load_yaml(f"!obj:pylearn2.models.autoencoder.Autoencoder {{{given}}}")
    np.testing.assert_allclose(model.W.detach(), np.random.RandomState(42).uniform(-1e-3, 1e-3, (5, 3)), rtol=1e-6)
    assert (model.act_enc, model.act_dec) == ("square", "abs")


def test_the_one_energy_of_a_gaussian_rbm_can_be_named_by_itself():
    text = """
        - &energy !obj:pylearn2.energy_functions.rbm_energy.grbm_type_1 {}
        - !obj:pylearn2.models.rbm.GaussianBinaryRBM {energy_function_class: *energy, nvis: 3, nhid: 2}
    """
    assert learnkit.load_yaml(text)[1].get_weights().shape == (3, 2)


GAUSSIAN_RBM = "!obj:pylearn2.models.rbm.GaussianBinaryRBM {energy_function_class: %s, nvis: 3, nhid: 2}"


def test_the_one_energy_of_a_gaussian_rbm_can_be_imported():
    model = learnkit.load_yaml(GAUSSIAN_RBM % "!import pylearn2.energy_functions.rbm_energy.GRBM_Type_1")
    assert model.get_weights().shape == (3, 2)


@pytest.mark.parametrize("energy", ["!import own_energy.Energy", "!obj:own_energy.choose {}"])
def test_another_energy_is_refused_and_not_replaced(command, energy):
    Path("own_energy.py").write_text("class Energy: pass\ndef choose(): return Energy\n")
    Path("old.yaml").write_text(GAUSSIAN_RBM % energy)
    status, _, err = command("train", "old.yaml")
    assert status == 2 and "old.yaml:1:" in err and "the only energy is grbm_type_1" in err


def test_parameters_go_by_their_old_names():
    pretrained = layers.PretrainedLayer(layer_name="first", layer_content=RBM(5, 4))
    model = MLP([pretrained, layers.Softmax(3, "a"), layers.Tanh(3, "h"), layers.Softmax(2, "b")], nvis=5)
    rule = RMSProp()
    rule.bind(model.get_named_params(), model)
    found = {name.removeprefix("mean_square_grad_").rpartition("_")[0] for name in rule.get_monitoring_channels()}
    assert found >= {"W", "softmax_W", "h_W", "softmax_W_2"}

    clipping = GradientClipping(1e-6, Default(), exclude_params=["softmax_W", "h.b"])
    clipping.setup(model)
    gradients, _ = clipping.get_gradients(model, (torch.ones(2, 5), torch.eye(2)[[0, 0]]))
    names = {parameter: name for name, parameter in model.named_parameters()}
    assert {names[each] for each, gradient in gradients.items() if gradient.norm() > 2e-6} == {"a.W", "b.W", "h.b"}
