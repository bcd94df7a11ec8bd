"""Each spelling that Pylearn2 removed trains just as its modern form does."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import learnkit
from learnkit.config import ConfigError
from learnkit.models import RBM
from tests.helpers import records

TEMPLATE = """
!obj:pylearn2.train.Train {
    dataset: &train %(dataset)s,
    model: !obj:pylearn2.models.mlp.MLP {
        %(model)s
        layers: [
            %(first)s,
            !obj:pylearn2.models.mlp.Tanh {layer_name: h1, dim: 4, irange: .5},
            !obj:pylearn2.models.mlp.Softmax {layer_name: y, n_classes: %(classes)s, irange: .5},
        ],
    },
    algorithm: !obj:pylearn2.training_algorithms.sgd.SGD {
        learning_rate: .05, batch_size: 10, monitoring_dataset: {train: *train},
        termination_criterion: !obj:pylearn2.%(counter)s.EpochCounter {max_epochs: 2},
        %(sgd)s
    },
    %(train)s
}
"""
DENSE = "!obj:pylearn2.datasets.dense_design_matrix.DenseDesignMatrix {X: !pkl: X.npy, y: !pkl: y.npy, %s}"
USUAL = {
    "dataset": DENSE % "y_labels: 10",
    "first": "!obj:pylearn2.models.mlp.Tanh {layer_name: h0, dim: 5, irange: .5}",
    "counter": "termination_criteria",
    "classes": "10",
    **dict.fromkeys(["model", "sgd", "train"], ""),
}
MOMENTUM = "learning_rule: !obj:pylearn2.training_algorithms.learning_rule.Momentum {init_momentum: .5}"
ADJUSTOR = "!obj:pylearn2.training_algorithms.%s.MomentumAdjustor {start: 1, saturate: 2, final_momentum: .9}"
METHOD = "cost: !obj:pylearn2.costs.cost.MethodCost {method: cost_from_X, %s}"
DECAY = "cost: !obj:pylearn2.costs.cost.SumOfCosts {costs: [!obj:pylearn2.costs.mlp.Default {}, !obj:pylearn2.%s]}"
DROPOUT = "cost: !obj:pylearn2.costs.mlp.dropout.Dropout {default_input_include_prob: 1, %s}"
SET = "!obj:pylearn2.datasets.%s {which_set: test, %s}"
CSV = "!obj:pylearn2.datasets.csv_dataset.CSVDataset {expect_headers: false, %s}"


def contrast(arguments):
    preprocessor = f"!obj:pylearn2.datasets.preprocessing.GlobalContrastNormalization {{{arguments}}}"
    return {"dataset": DENSE % f"y_labels: 10, preprocessor: {preprocessor}"}


SPELLINGS = {
    "init_momentum": ({"sgd": "init_momentum: .5"}, {"sgd": MOMENTUM}),
    "init_momentum of zero": ({"sgd": "init_momentum: 0."}, {}),
    "init_momentum from an object": ({"sgd": "init_momentum: !obj:builtins.float ['.5']"}, {"sgd": MOMENTUM}),
    "sgd.MomentumAdjustor": (
        {"sgd": "init_momentum: .5", "train": f"extensions: [{ADJUSTOR % 'sgd'}]"},
        {"sgd": MOMENTUM, "train": f"extensions: [{ADJUSTOR % 'learning_rule'}]"},
    ),
    "callbacks": (
        {"sgd": MOMENTUM, "train": f"callbacks: [{ADJUSTOR % 'sgd'}]"},
        {"sgd": MOMENTUM, "train": f"extensions: [{ADJUSTOR % 'learning_rule'}]"},
    ),
    "supervised": ({"sgd": METHOD % "supervised: 1"}, {"sgd": METHOD % ""}),
    "models.mlp.WeightDecay": tuple(
        {"sgd": DECAY % f"{home}.mlp.WeightDecay {{coeffs: [.1, .2, .3]}}"} for home in ("models", "costs")
    ),
    "one_hot on MNIST": tuple({"dataset": SET % ("mnist.MNIST", each)} for each in ("one_hot: 1", "")),
    "one_hot on CIFAR10": tuple(
        {"dataset": SET % ("cifar10.CIFAR10", f"gcn: 1., {each}")} for each in ("one_hot: 1", "")
    ),
    "one_hot on a CSV file": (
        {"dataset": CSV % "path: signs.csv, one_hot: 1", "classes": "2"},
        {"dataset": CSV % "path: bits.csv", "classes": "2"},
    ),
    "max_labels": ({"dataset": DENSE % "max_labels: 10"}, {}),
    "dropout in the model": (
        {
            "model": "dropout_include_probs: [.5, .8, 1], dropout_input_include_prob: .9, dropout_input_scale: 1.,",
            "sgd": METHOD % "supervised: 1",
        },
        {"sgd": DROPOUT % "input_include_probs: {h0: .9, h1: .5, y: .8}, input_scales: {h0: 1., h1: 2., y: 1.25}"},
    ),
    "dropout of the input alone, by the default cost": (
        {"model": "dropout_input_include_prob: .8,"},
        {"sgd": DROPOUT % "input_include_probs: {h0: .8}, input_scales: {h0: 1.25}"},
    ),
    "dropout_scales": (
        {"model": "dropout_include_probs: [null, .5, null], dropout_scales: [null, 3., null],"},
        {"sgd": DROPOUT % "input_include_probs: {y: .5}, input_scales: {y: 3.}"},
    ),
    "dropout that is null": ({"model": "dropout_include_probs: null,"}, {}),
    "std_bias and use_norm": (contrast("std_bias: 2., use_norm: 1"), contrast("sqrt_bias: 2., use_std: 0")),
    "std_bias alone": (contrast("std_bias: 2."), contrast("sqrt_bias: 2., use_std: 1")),
    "use_norm alone": (contrast("use_norm: 0"), contrast("sqrt_bias: 10., use_std: 1")),
    "sgd.EpochCounter": ({"counter": "training_algorithms.sgd"}, {}),
    "RBM_Layer": (
        {"first": "!obj:pylearn2.models.mlp.RBM_Layer {layer_name: h0, rbm: !pkl: rbm.pkl}"},
        {"first": "!obj:pylearn2.models.mlp.PretrainedLayer {layer_name: h0, layer_content: !pkl: rbm.pkl}"},
    ),
    "Theano's objects": (
        {"sgd": "theano_function_mode: !obj:theano.compile.DebugMode {optimizer: !import 'theano.gof.Query'}"},
        {},
    ),
}


@pytest.fixture(autouse=True)
def files(isolated, monkeypatch):
    rng, labels = np.random.RandomState(0), np.arange(20) % 10
    X = rng.rand(20, 6)
    np.save("X.npy", X), np.save("y.npy", labels[:, None])
    np.savetxt("bits.csv", np.c_[labels % 2, X], delimiter=",")
    np.savetxt("signs.csv", np.c_[labels % 2 * 2 - 1, X], delimiter=",")
    learnkit.save("rbm.pkl", RBM(6, 5))
    monkeypatch.setenv("PYLEARN2_DATA_PATH", ".")
    Path("mnist").mkdir(), Path("cifar10").mkdir()
    for name, array in {"images-idx3": rng.randint(256, size=(20, 28, 28)), "labels-idx1": labels}.items():
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">i4").tobytes()
        Path(f"mnist/t10k-{name}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())
    batch = {"data": rng.randint(256, size=(20, 3072), dtype=np.uint8), "labels": labels.tolist()}
    Path("cifar10/test_batch").write_bytes(pickle.dumps(batch))


def train(parts):
    run = learnkit.load_yaml(TEMPLATE % (USUAL | parts))
    run.main_loop()
    return records(run.model)


@pytest.mark.parametrize("name", SPELLINGS)
def test_it_gives_the_records_of_the_modern_form(name):
    old, modern = map(train, SPELLINGS[name])
    assert old == modern
    assert len(set(old["train_objective"][0])) == 3


def test_contrast_with_no_sign_of_its_age_has_the_last_defaults_and_says_so(caplog):
    assert train(contrast("sqrt_bias: 0., use_std: 0")) == train(contrast("scale: 1."))
    assert caplog.text.count("add `sqrt_bias: 10` and `use_std: true`") == 1


@pytest.mark.parametrize(
    ("parts", "place", "message"),
    [
        ({"sgd": f"init_momentum: .9, {MOMENTUM}"}, "init_momentum: .9", "Give only one"),
        ({"sgd": "init_momentum: 1.5"}, "init_momentum", "at most 1"),
        (contrast("use_norm: 1, use_std: 1"), "use_norm", "Give only one"),
        ({"model": "dropout_include_probs: [.5, 1],"}, "dropout_", "3 layers, but 2"),
        ({"model": "dropout_include_probs: [.5, .5, .5],"}, "dropout_", "the predictions themselves"),
        ({"model": "dropout_include_probs: [.5, 5, 1],"}, "5, 1]", "at most 1"),
    ],
)
def test_a_mistake_in_an_old_spelling_is_pointed_at(parts, place, message):
    with pytest.raises(ConfigError, match=message) as raised:
        train(parts)
    (problem,) = raised.value.problems
    line = (TEMPLATE % (USUAL | parts)).splitlines()[problem.line - 1]
    assert line[problem.column - 1 :].startswith(place)


def test_a_model_with_its_own_dropout_compiles_and_is_saved(graphs):
    parts = {"model": "dropout_include_probs: [.5, .8, 1],", "sgd": "engine: compiled"}
    run = learnkit.load_yaml(TEMPLATE % (USUAL | parts | {"train": "save_path: m.pkl, save_freq: 1"}))
    run.main_loop()
    assert run.algorithm.ran_compiled()
    assert learnkit.load("m.pkl").dropout.input_include_probs == {"h1": 0.5, "y": 0.8}
