"""Models that Pylearn2 trained on the digits, against what it reported of them."""

import json
from pathlib import Path

import numpy as np
import pytest

import learnkit
from learnkit.analysis import evaluate
from learnkit.compat.names import NAMES
from learnkit.datasets import DenseDesignMatrix
from learnkit.spaces import VectorSpace
from learnkit.spaces.arrays import as_array, as_tensor
from tests.helpers import CASE_DATA

SAMPLES = Path(__file__).parent / "samples"
MODELS = ["convnet", "dbm", "denoising_autoencoder", "maxout", "mlp", "rbm", "vae"]
ROWS = np.load(CASE_DATA / "digits_valid_X.npy")[:3]


def read_facts(name):
    return json.loads((SAMPLES / f"{name}.json").read_text())


@pytest.fixture(params=["old", "saved again"])
def load(request):
    def read(name):
        loaded = learnkit.load(SAMPLES / f"{name}.pkl")
        assert NAMES[read_facts(name)["class"]].endswith(f".{type(loaded).__name__}")
        if request.param == "saved again":
            learnkit.save("new.pkl", loaded)
            assert b"theano" not in Path("new.pkl").read_bytes()
            return learnkit.load("new.pkl")
        return loaded

    return read


def assert_sums(arrays, facts):
    found = sorted((list(array.shape), array.sum(dtype=np.float64)) for array in arrays)
    wanted = sorted((each["shape"], each["sum"]) for each in facts["parameters"])
    assert found == [(shape, pytest.approx(total, rel=1e-7, abs=1e-12)) for shape, total in wanted]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_has_its_weights_records_and_outputs(load, name):
    model, facts = load(name), read_facts(name)
    assert_sums(model.get_param_values(), facts)
    assert (model.monitor.get_epochs_seen(), model.monitor.model) == (facts["epochs_seen"], model)
    for channel, values in facts["channels"].items():
        assert model.monitor.channels[channel].val_record == pytest.approx(values, rel=1e-7)
        assert model.monitor.channels[channel].epoch_record == [0, 1, 2]
    assert model.dataset_yaml_src.startswith("!obj:pylearn2.datasets")
    outputs = getattr(model, facts["method"])(VectorSpace(64).format_as(as_tensor(ROWS), model.get_input_space()))
    outputs = list(map(as_array, outputs)) if isinstance(outputs, tuple) else as_array(outputs)
    np.testing.assert_allclose(outputs, facts["outputs"], rtol=1e-5, atol=1e-7)


def test_the_dataset(load):
    dataset, facts = load("dataset"), read_facts("dataset")
    assert_sums([dataset.X, dataset.y], facts)
    assert (list(dataset.get_topological_view().shape), dataset.y_labels) == (facts["topological_shape"], 10)


def test_the_whitening(load):
    zca, facts, dataset = load("zca"), read_facts("zca"), DenseDesignMatrix(ROWS)
    assert_sums([zca.mean_, zca.P_, zca.inv_P_], facts)
    zca.apply(dataset, can_fit=True)
    np.testing.assert_allclose(dataset.X, facts["outputs"], atol=2e-6)


DATA = """!obj:pylearn2.datasets.dense_design_matrix.DenseDesignMatrix
  {{X: !pkl: "${{CASE_DATA}}/digits_{0}_X.npy", y: !pkl: "${{CASE_DATA}}/digits_{0}_y.npy", y_labels: 10}}"""
MORE = f"""!obj:pylearn2.train.Train
dataset: {DATA.format("train")}
model: !obj:pylearn2.monitor.push_monitor {{model: !pkl: "{SAMPLES}/mlp.pkl", name: before, transfer_experience: true}}
algorithm: !obj:pylearn2.training_algorithms.sgd.SGD
  learning_rate: 0.2
  batch_size: 10
  monitoring_dataset:
    valid: {DATA.format("valid").replace("  {", "      {")}
  termination_criterion: !obj:pylearn2.termination_criteria.EpochCounter {{max_epochs: 2}}
"""


def test_the_mlp_trains_on_from_where_it_was(command):
    Path("more.yaml").write_text(MORE)
    assert command("train", "more.yaml", "--engine", "eager").status == 0
    model, old = learnkit.load("runs/more"), read_facts("mlp")["channels"]["valid_objective"]
    new = model.monitor.channels["valid_objective"]
    assert model.before.channels["valid_objective"].val_record == pytest.approx(old)
    assert (new.val_record[0], new.epoch_record) == (pytest.approx(old[-1], rel=1e-6), [2, 3, 4])
    assert new.val_record[-1] < old[-1] / 2


@pytest.mark.parametrize("name", ["mlp", "convnet"])
def test_the_commands_take_it(command, name):
    file, facts, X = SAMPLES / f"{name}.pkl", read_facts(name), CASE_DATA / "digits_valid_X.npy"
    summary = json.loads(command("inspect", file, "--json").out)
    assert (summary["epochs"], summary["missing_classes"]) == (2, [])
    assert summary["parameter_count"] == sum(np.prod(each["shape"]) for each in facts["parameters"])
    assert command("predict", file, X, "-o", "out.csv").status == 0
    np.testing.assert_allclose(np.loadtxt("out.csv", delimiter=",", skiprows=1)[:3, 1:], facts["outputs"], rtol=1e-5)
    np.savez("valid.npz", X=np.load(X), y=np.load(CASE_DATA / "digits_valid_y.npy"))
    outcome = command("evaluate", file, "valid.npz", "--json")
    assert outcome.status == 0
    if name == "mlp":
        assert json.loads(outcome.out)["metrics"]["nll"] == pytest.approx(facts["channels"]["valid_objective"][-1])


def test_inspect_shows_a_dataset_and_a_preprocessor(command):
    assert "DenseDesignMatrix with 100 examples" in command("inspect", SAMPLES / "dataset.pkl").out
    found = json.loads(command("inspect", SAMPLES / "zca.pkl", "--json").out)["arrays"]
    sums = {each["name"]: each["mean"] * np.prod(each["shape"]) for each in found}
    assert sums == pytest.approx({each["name"]: each["sum"] for each in read_facts("zca")["parameters"]})


def test_a_model_is_evaluated_on_a_pickled_dataset(command):
    model, file = SAMPLES / "convnet.pkl", SAMPLES / "dataset.pkl"
    dataset = learnkit.load(file)
    found = json.loads(command("evaluate", model, file, "--json").out)
    assert (found["examples"], found["metrics"]) == (100, evaluate(model, dataset.X, dataset.y)["metrics"])
    assert "holds a ZCA" in command("predict", model, SAMPLES / "zca.pkl").err

    dataset.apply_preprocessor(zca := learnkit.load(SAMPLES / "zca.pkl"))
    learnkit.save("white.pkl", dataset)
    (whitening := learnkit.load(model)).recipe = zca
    with pytest.raises(learnkit.InputError, match="would do that again"):
        learnkit.predict(whitening, "white.pkl")
