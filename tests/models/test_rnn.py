"""Text models: the shipped config, sampling, and a config in Pylearn2's names."""

import collections
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import learnkit
from learnkit.compat import GradientClipping
from learnkit.costs import Default
from learnkit.datasets import TextDataset, python_reference
from learnkit.errors import InputError
from learnkit.layers import GRU, LSTM, Attention, PositionalEncoding, ProjectionLayer, Softmax
from learnkit.models import MLP, RNN, sample_text
from learnkit.spaces import SequenceSpace, VectorSpace
from tests.helpers import CONFIGS, small_mlp, small_run

TEXT = "the cat sat on the mat\n" * 4


def bigram_bits(train, held_out, smoothing=0.1):
    pairs, firsts, size = (
        collections.Counter(itertools.pairwise(train)),
        collections.Counter(train[:-1]),
        len({*train, *held_out}),
    )
    return -np.mean(
        [math.log2((pairs[a, b] + smoothing) / (firsts[a] + smoothing * size)) for a, b in itertools.pairwise(held_out)]
    )


@pytest.mark.slow
def test_the_shipped_config_beats_a_bigram_model_after_one_epoch_of_a_smaller_net(command):
    changes = ["model.layers.1.dim=48", "algorithm.termination_criterion.max_epochs=1", "algorithm.learning_rate=0.02"]
    outcome = command("train", CONFIGS / "char_lstm.yaml", *(f"--set={change}" for change in changes))
    assert outcome.status == 0, outcome.err
    assert "bpc" in outcome.out

    model, text = learnkit.load("runs/char_lstm"), python_reference()
    train, test = text[: round(0.9 * len(text))], text[round(0.95 * len(text)) :]
    assert model.monitor.channels["test_y_bpc"].val_record[-1] < bigram_bits(train, test) - 0.1
    sample = model.sample(50, prompt="The ", seed=0)
    assert len(sample) == 54 and sample.startswith("The ")


def text_model(layers, kind=MLP, scale=2.0):
    """Untrained, with weights so large that what it predicts depends much on what came before."""
    model = kind([*layers, Softmax()])
    small_run(0, model, TextDataset(text=TEXT, sequence_length=6)).main_loop()
    model.set_param_vector(np.random.RandomState(0).randn(len(model.get_param_vector())) * scale)
    return model


def next_probabilities(model, text):
    return model.fprop(model.input_space.pad([model.recipe.encode(text)]))[0][-1, 0].detach().numpy()


@pytest.mark.parametrize(
    ("layers", "window"),
    [
        (lambda: [ProjectionLayer(4), LSTM(8), MLP([GRU(8)])], 1000),
        (lambda: [ProjectionLayer(4), PositionalEncoding(), Attention(), GRU(8)], 6),
    ],
)
def test_cold_sampling_takes_the_likeliest_character_given_all_that_the_model_can_see(layers, window, float64):
    model, wanted = text_model(layers()).train(), "the cat"
    for _ in range(20):
        wanted += model.recipe.characters[next_probabilities(model, wanted[-window:]).argmax()]
    assert len(set(wanted[7:])) > 2
    assert sample_text(model, 20, "the cat", temperature=0) == wanted
    assert model.training


def test_samples_follow_the_tempered_probabilities():
    model = text_model([], RNN, scale=0.5)
    torch.manual_seed(0)
    counts = collections.Counter(model.sample(1, temperature=0.5) for _ in range(600))
    wanted = next_probabilities(model, "\n") ** 2
    np.testing.assert_allclose(
        [counts[each] / 600 for each in model.recipe.characters], wanted / wanted.sum(), atol=0.05
    )
    assert model.sample(30, seed=1) == model.sample(30, seed=1) != model.sample(30, seed=2)


def test_sampling_says_what_is_wrong():
    model = text_model([], RNN)
    for arguments, message in [({"prompt": "dog"}, "'d', on line 1"), ({"temperature": -1}, "at least 0")]:
        with pytest.raises(InputError, match=message):
            model.sample(**arguments)
    with pytest.raises(InputError, match="no vocabulary"):
        sample_text(small_mlp())


def test_a_config_may_put_a_pytorch_module_in_an_rnn(command):
    config = (CONFIGS / "char_lstm.yaml").read_text()
    Path("module.yaml").write_text(config.replace("  layers:\n", "  layers:\n    - !obj:torch.nn.Identity {}\n"))
    outcome = command("check", "module.yaml")
    assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("kind", [RNN, MLP])
def test_further_training_needs_the_same_vocabulary(kind):
    model = text_model([], kind)
    with pytest.raises(InputError, match="is not in the vocabulary"):
        small_run(1, model, TextDataset(text=TEXT.upper())).main_loop()
    small_run(1, model, TextDataset(text="a hat", vocabulary=model.recipe)).main_loop()


OLD_CONFIG = """
!obj:pylearn2.train.Train {
  dataset: &text !obj:learnkit.datasets.TextDataset {text: 'abcabcabcabcabc', sequence_length: 4},
  model: !obj:pylearn2.sandbox.rnn.models.rnn.RNN {
    input_space: !obj:pylearn2.sandbox.rnn.space.SequenceSpace {
      space: !obj:pylearn2.space.IndexSpace {dim: 1, max_labels: 3}},
    layers: [
      !obj:pylearn2.sandbox.nlp.models.mlp.ProjectionLayer {layer_name: embed, dim: 4, irange: 1.},
      !obj:pylearn2.sandbox.rnn.models.rnn.Recurrent {layer_name: plain, dim: 5, irange: .5},
      !obj:pylearn2.sandbox.rnn.models.rnn.LSTM {layer_name: lstm, dim: 5, irange: .5},
      !obj:pylearn2.sandbox.rnn.models.rnn.GRU {layer_name: gru, dim: 5, irange: .5},
      !obj:pylearn2.sandbox.nlp.models.mlp.Softmax {layer_name: out, n_classes: 3, irange: .5, binary_target_dim: 1},
    ]},
  algorithm: !obj:pylearn2.training_algorithms.sgd.SGD {
    learning_rate: 1., batch_size: 2, monitoring_batch_size: 4, monitoring_dataset: *text,
    cost: !obj:pylearn2.sandbox.rnn.costs.gradient_clipping.GradientClipping {
      clipping_value: 1, cost: !obj:pylearn2.costs.mlp.Default {}, exclude_params: [softmax_b]},
    termination_criterion: !obj:pylearn2.termination_criteria.EpochCounter {max_epochs: 20}},
}
"""


def test_a_config_in_the_old_names_trains(command):
    Path("old.yaml").write_text(OLD_CONFIG)
    outcome = command("train", "old.yaml")
    assert outcome.status == 0, outcome.err
    model = learnkit.load("runs/old")
    assert model.sample(5, "a", temperature=0) == "abcabc"
    assert model.monitor.channels["out_ppl"].val_record == pytest.approx(
        model.monitor.channels["out_perplexity"].val_record
    )


@pytest.mark.parametrize("limit", [0.01, 100])
def test_gradient_clipping_limits_the_joint_norm_of_all_but_the_excluded(limit):
    space = SequenceSpace(VectorSpace(2))
    model, batch = MLP([GRU(3), Softmax(2)], input_space=space), (space.pad([np.eye(2)]),) * 2
    (cost := GradientClipping(limit, Default(), ["h0_U", "y.b"])).setup(model)
    raw, found = (each.get_gradients(model, batch)[0] for each in (Default(), cost))
    clipped = {model.h0.W, model.h0.b, model.y.W}
    scale = min(1, limit / torch.cat([raw[parameter].flatten() for parameter in clipped]).norm())
    for parameter in model.get_params():
        torch.testing.assert_close(found[parameter], raw[parameter] * (scale if parameter in clipped else 1))
    with pytest.raises(InputError, match="no parameter 'h0_V'"):
        GradientClipping(1, Default(), ["h0_V"]).setup(model)
