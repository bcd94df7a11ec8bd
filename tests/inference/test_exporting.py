"""Exported files, run in onnxruntime against ``predict``."""

import builtins
import copy
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import learnkit
from learnkit import InputError, RunError, Train, datasets
from learnkit.algorithms import SGD
from learnkit.analysis import export
from learnkit.datasets import AugmentedDataset, DenseDesignMatrix, TableDataset, TextDataset
from learnkit.datasets.images import LeCunLCN
from learnkit.engine import NoiseStream
from learnkit.inference.exporting import preprocessing
from learnkit.layers import (
    GRU,
    LSTM,
    Attention,
    BatchNormalization,
    ConvRectifiedLinear,
    Layer,
    Linear,
    ProjectionLayer,
    Recurrent,
    SequencePooling,
    Softmax,
    Tanh,
)
from learnkit.models import MLP, RNN, Model, TorchModel
from learnkit.spaces import ColumnSpace, CompositeSpace, Conv2DSpace, SequenceSpace, VectorSpace
from learnkit.termination import EpochCounter
from learnkit.testing import check_layer
from learnkit.testing.layers import draw_batch
from tests.families.test_every_family import ROWS
from tests.helpers import blobs, small_mlp

slow = pytest.mark.slow
PLAIN_LEN = len


def train(model, dataset, rate=0.1):
    Train(dataset, model, SGD(rate, batch_size=10, termination_criterion=EpochCounter(2))).main_loop()
    return model


def run(*inputs):
    session = onnxruntime.InferenceSession("model.onnx")
    return session.run(None, {port.name: np.asarray(X) for port, X in zip(session.get_inputs(), inputs, strict=True)})


def read_metadata():
    return {entry.key: json.loads(entry.value) for entry in onnx.load("model.onnx").metadata_props}


def assert_matches_predict(model, X):
    for size in (1, 100):
        np.testing.assert_allclose(run(X[:size])[0], learnkit.predict(model, X[:size]), atol=1e-5, rtol=0)


def flatten(batch):
    return [leaf for part in batch for leaf in flatten(part)] if isinstance(batch, tuple) else [batch]


def test_a_dense_model_takes_raw_rows(command):
    X = (np.random.RandomState(0).randn(100, 5) * 3 + 5000).astype(np.float32)
    pipeline = datasets.Pipeline([datasets.Standardize(), datasets.ZCA()])
    data = DenseDesignMatrix(X.astype(float), y=X.argmax(1), preprocessor=pipeline, fit_preprocessor=True)
    learnkit.save("run/model.pkl", model := train(MLP([Tanh(6), BatchNormalization(), Softmax()]), data))
    outcome = command("export", "run", "-o", "model.onnx")
    assert outcome.status == 0 and outcome.err == ""
    assert "(batch, 5)" in outcome.out and "applies 'Standardize', 'ZCA'" in outcome.out
    assert_matches_predict(model, X)
    assert read_metadata()["classes"] == [0, 1, 2, 3, 4] and read_metadata()["learnkit"]["format"] == 1
    onnx.checker.check_model("model.onnx", full_check=True)
    assert b".py" not in Path("model.onnx").read_bytes()
    assert command("export", "run", "-o", "model.onnx", "--no-preprocessing").status == 0
    np.testing.assert_allclose(run(X / 5000)[0], model.fprop(X / 5000).detach(), atol=1e-5)


def test_a_convolutional_model_takes_whole_images_and_stays_in_training():
    X = np.random.RandomState(0).rand(100, 9, 8, 3).astype(np.float32)
    contrast = datasets.GlobalContrastNormalization(use_std=True)
    data = AugmentedDataset(DenseDesignMatrix(topo_view=X, y=np.arange(100) % 3, preprocessor=contrast), 1, (8, 5))
    model = train(MLP([ConvRectifiedLinear(4, 3, 2), nn.Dropout(), Softmax()]), data).train()
    assert export(model, "model.onnx")["inputs"] == [
        {"name": "features", "dtype": "float32", "shape": ["batch", 9, 8, 3]}
    ]
    assert_matches_predict(model, X)
    assert all(part.training for part in model.modules())


def test_a_recurrent_model_takes_any_length():
    text = "how much wood would a woodchuck chuck"
    model = train(RNN([ProjectionLayer(3), LSTM(5), Softmax()]), TextDataset(text=text, sequence_length=4), 1.0)
    export(model, "model.onnx")
    vocabulary = read_metadata()["vocabulary"]
    for texts in (["w"], [text * 5], [text[index % 30 :] for index in range(100)]):
        found, _ = run(*model.get_input_space().pad([list(map(vocabulary.index, each)) for each in texts]))
        for index, wanted in enumerate(learnkit.predict(model, texts)):
            np.testing.assert_allclose(found[: len(wanted), index], wanted, atol=1e-5, rtol=0)


def customers(rows, seed):
    rng = np.random.RandomState(seed)
    frame = pd.DataFrame(
        {
            "age": np.where(rng.rand(rows) < 0.1, -999, rng.randint(18, 80, rows)),
            "city": rng.choice(["Oslo", "=Lima", None], rows),
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.randint(10**6, size=rows), "min"),
            "weight": rng.rand(rows).round(2),
        }
    )
    return frame.assign(spent=1e4 + 500 * frame.weight, churned=np.where(frame.weight > 0.5, "yes", "no"))


@pytest.mark.parametrize(
    ("target", "features", "dtype"),
    [("spent", ["age", "city", "day", "weight"], "float64"), ("churned", ["weight", "city", "age"], "float32")],
)
def test_a_tables_columns_go_in_raw(command, target, features, dtype):
    data = TableDataset(customers(60, 0), target, features=features, missing_values=[-999], preprocessor=datasets.ZCA())
    learnkit.save("model.pkl", model := train(MLP([Tanh(6), Linear() if target == "spent" else Softmax()]), data, 0.02))
    outcome = command("export", "model.pkl", "-o", "model.onnx")
    assert dtype in outcome.out and "Text cannot go in. For 'city'," in outcome.out
    metadata, new = read_metadata(), customers(100, 1)
    assert (metadata["columns"], metadata["target"]) == (features, target)
    assert metadata.get("classes") == (None if target == "spent" else ["no", "yes"])
    new.loc[1, "city"], new.loc[2, "weight"], new.loc[3, "day"] = "Unseen", np.nan, pd.NaT
    codes = {name: code for code, name in enumerate(metadata["categories"]["city"])}
    X = new.assign(
        city=new.city.map(lambda name: codes.get(name, -1), na_action="ignore"),
        day=(new.day - pd.Timestamp(0)) / pd.Timedelta(days=1),
    )[features].to_numpy(dtype)
    for size in (1, 100):
        wanted = learnkit.predict(model, new[:size]).filter(regex="^p_" if target == "churned" else ".")
        scale = new.spent.std() if target == "spent" else 1
        np.testing.assert_allclose(run(X[:size])[0], wanted, atol=1e-5 * scale, rtol=0)


class Project(datasets.Preprocessor):
    def fit(self, X):
        self.mean, self.axes = X.mean(0), np.linalg.svd(X).Vh[:2].T

    def transform(self, X):
        return (X - self.mean) @ self.axes


class Logarithm(datasets.Standardize):
    def transform(self, X):
        return np.log1p(np.abs(X))


@pytest.mark.parametrize(
    "step",
    [
        datasets.RemoveMean(1),
        datasets.RemoveMean(None),
        datasets.Standardize(std_eps=0),
        datasets.Standardize(True, True),
        datasets.GlobalContrastNormalization(scale=3),
        datasets.GlobalContrastNormalization(False, sqrt_bias=2, use_std=True),
        datasets.GlobalContrastNormalization(min_divisor=2),
        datasets.MakeUnitNorm(),
        datasets.ZCA(n_components=2),
        datasets.RemapInterval((3, -5), (0, 1)),
        LeCunLCN((1, 2), 3, channels=1),
        Project(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_preprocessor_does_the_same_to_tensors(step):
    X = np.random.RandomState(0).randn(20, 4) * (np.arange(20) > 0)[:, None] * [1, 0, 2, 3]
    step.fit(X)
    np.testing.assert_allclose(preprocessing.transform(step, torch.tensor(X).float()), step.transform(X), atol=1e-5)


def test_every_built_in_transform_has_a_twin():
    exported = [getattr(datasets, name) for name in datasets.__all__]
    kinds = [each for each in exported if isinstance(each, type) and issubclass(each, datasets.Preprocessor)]
    lacking = {kind.transform for kind in kinds} - preprocessing._TWINS.keys()
    refused = datasets.StoredTransformer, datasets.UnrecordedPreprocessor
    assert lacking == {
        kind.transform for kind in (datasets.Preprocessor, datasets.Pipeline, datasets.ShuffleAndSplit, *refused)
    }


@slow
def test_local_contrast_normalisation_goes_in():
    X = np.random.RandomState(0).randint(256, size=(100, 6, 5, 2)).astype(np.float32)
    pipeline = datasets.Pipeline([datasets.RemapInterval((0, 255), (0, 1)), LeCunLCN((6, 5), 3)])
    data = DenseDesignMatrix(topo_view=X, y=np.arange(100) % 3, preprocessor=pipeline)
    export(model := train(MLP([ConvRectifiedLinear(2, 3), Softmax()]), data), "model.onnx")
    assert_matches_predict(model, X)


@slow
def test_a_preprocessor_of_ones_own_goes_in_unless_it_needs_numpy():
    def fit(step):
        return train(MLP([Softmax()]), DenseDesignMatrix(X, y=X.argmax(1), preprocessor=step, fit_preprocessor=True))

    X = blobs(100).X.astype(np.float32)
    export(model := fit(Project()), "model.onnx")
    assert_matches_predict(model, X)
    with pytest.raises(InputError, match=r"Logarithm cannot go into ONNX.*--no-preprocessing"):
        export(fit(Logarithm()), "other.onnx")


class Applying(Layer):
    def __init__(self, function):
        self.function = function

    def fprop(self, state_below):
        return self.function(state_below)


class NoOutputs(Model):
    input_space = output_space = VectorSpace(2)


def applying(function):
    return MLP([Applying(function)], nvis=2)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (applying(lambda X: X + torch.rand_like(X)), InputError, "other outputs each time"),
        (applying(lambda X: X if X.sum() > 0 else -X), InputError, r"reads a tensor's values.*test_exporting.py, line"),
        (applying(lambda X: torch.stack([row * 2 for row in X])), InputError, "fixes the batch size"),
        (applying(lambda X: torch.tensor(X.numpy())), InputError, "to NumPy"),
        (applying(lambda X: X / 0), InputError, "not all finite"),
        (applying(lambda X: X + 0.01 * torch.compiler.is_exporting()), RunError, "differs from the model by 0.01"),
        pytest.param(applying(lambda X: X * (2 if X.shape[0] == 1 else 1)), RunError, "On a batch of 1,", marks=slow),
        pytest.param(applying(torch.special.airy_ai), InputError, "airy_ai", marks=slow),
        (NoOutputs(), InputError, "defines no fprop"),
        (MLP([Softmax()]), InputError, "no input_space yet"),
        (blobs(), InputError, "model must be a Model"),
    ],
)
def test_a_failed_export_leaves_the_old_file_and_nothing_else(model, error, message):
    export(small_mlp(), "out/model.safetensors")  # Any export may replace another, and this kind is quick.
    old = Path("out/model.safetensors").rename("out/model.onnx").read_bytes()
    with pytest.raises(error, match=message):
        export(model, "out/model.onnx")
    assert [path.read_bytes() for path in Path("out").iterdir()] == [old]


def test_mistakes_on_the_command_line(command, monkeypatch):
    learnkit.save("model.pkl", small_mlp())
    Path("checkpoint.safetensors").write_text("a run")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    for arguments, message in [
        (["model.pkl"], "ends in neither"),
        (["checkpoint.safetensors"], "not an exported model"),
        (["model.pkl/inside.onnx"], "a file is in the way"),
        (["model.onnx", "--part", "generator"], "no model called 'generator'"),
        (["model.onnx"], "needs onnxruntime, of the extra 'export'"),
    ]:
        outcome = command("export", "model.pkl", "-o", *arguments)
        assert outcome.status == 2 and message in outcome.err


EXPORTED = [name for name in ROWS if not name.startswith("encoders:")]  # Those are refused: see tests/pretrained.


def build(name):
    """A row's model, with weights far enough from zero for a wrong graph to show."""
    row = ROWS[name]
    model = copy.deepcopy(row.args[0])
    if row.func is check_layer:
        model = MLP([model], input_space=row.args[1])
    else:
        model.bind(row.args[1])
        model.note_origin(row.args[1])
    vector = model.get_param_vector()
    model.set_param_vector(
        vector + np.random.RandomState(0).uniform(0, 0.3, len(vector)) * (-1) ** np.arange(len(vector))
    )
    return model


def assert_graph_is_the_model(model):
    export(model, "model.onnx", preprocessing=False)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for size in (1, 100):
            batch = draw_batch(model.get_input_space(), size)
            inputs = [part.float() if part.is_floating_point() else part for part in flatten(batch)]
            for found, wanted in zip(run(*inputs), flatten(model.eval().fprop(batch)), strict=True):
                np.testing.assert_allclose(found, wanted.detach(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", EXPORTED)
@slow
def test_every_family_exports(name):
    model = build(name)
    assert_graph_is_the_model(model)
    if isinstance(model.get_input_space(), Conv2DSpace | ColumnSpace):  # By default the graph takes raw rows.
        assert export(model, "model.onnx")["difference"] < 1e-5


@slow
@pytest.mark.parametrize(
    "layers",
    [
        *([Recurrent(3, nonlinearity=name, init_bias=0.2)] for name in ("relu", "sigmoid", "linear")),
        [LSTM(3, forget_gate_init_bias=1, indices=[-1], bidirectional=True)],
        [GRU(3, reset_gate_init_bias=1, bidirectional=True), BatchNormalization(), SequencePooling("last")],
        [Attention(causal=False, residual=True), SequencePooling("mean")],
    ],
)
def test_the_other_ways_along_a_sequence(layers):
    assert_graph_is_the_model(MLP(layers, input_space=SequenceSpace(VectorSpace(2))))


class Reading(nn.Module):
    def __init__(self, reader):
        super().__init__()
        self.reader = reader

    def forward(self, data, mask):
        order = (1, 0, 2) if self.reader.batch_first else (0, 1, 2)
        _, middle = self.reader(data.permute(order))
        states, end = self.reader(data.permute(order), middle)
        return states.permute(order).mean(0) + sum(part.sum((0, 2)) for part in flatten(end))[:, None]


@slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(2, 3, num_layers=2, bidirectional=True, batch_first=True),
        lambda: nn.GRU(2, 3, num_layers=2),
        lambda: nn.RNN(2, 3, nonlinearity="relu", bias=False),
    ],
    ids=["lstm", "gru", "rnn"],
)
def test_pytorchs_own_recurrent_modules_take_any_length(make):
    with NoiseStream("weights").active():
        assert_graph_is_the_model(TorchModel(Reading(make()), SequenceSpace(VectorSpace(2))))


class Squeezing(nn.Linear):
    def forward(self, images):
        assert builtins.len is PLAIN_LEN  # Other threads may be using it.
        return super().forward(images.reshape(len(images), -1)).squeeze()


class Meeting(Model):
    input_space, output_space = CompositeSpace([SequenceSpace(VectorSpace(2))] * 2), VectorSpace(2)

    def fprop(self, state_below):
        return state_below[0][0].sum(0) * state_below[1][0].sum(0)


@slow
def test_users_modules_and_sequences_of_unlike_lengths():
    assert_graph_is_the_model(TorchModel(Squeezing(6, 1), Conv2DSpace((2, 3), 1)))
    export(Meeting(), "model.onnx")
    parts = [np.ones(shape, np.float32) for shape in [(2, 1, 2), (2, 1), (7, 1, 2), (7, 1)]]
    assert run(*parts)[0].tolist() == [[14, 14]]


@slow
@pytest.mark.parametrize("name", ["conv: residual network", "sequences: classifier"])
def test_a_model_in_double_precision(float64, name):
    assert_graph_is_the_model(build(name).double())
    assert torch.get_default_dtype() is torch.float64


@slow
def test_a_model_of_positive_inputs_is_checked_on_those():
    export(applying(torch.log), "model.onnx")
    np.testing.assert_allclose(run(np.float32([[1, np.e]]))[0], [[0, 1]], atol=1e-6)


@slow
def test_a_gans_generator(command):
    learnkit.save("gan.pkl", gan := build("generative: gan with batch normalisation").eval())
    assert command("export", "gan.pkl", "-o", "model.onnx", "--part", "generator").status == 0
    noise = np.random.RandomState(0).randn(7, 2).astype(np.float32)
    np.testing.assert_allclose(run(noise)[0], gan.generate(noise).detach(), atol=1e-5)


@pytest.mark.parametrize("name", [name for name in EXPORTED if ROWS[name].func is not check_layer])
def test_weights_load_back_from_safetensors(command, name):
    learnkit.save("model.pkl", model := build(name))
    assert command("export", "model.pkl", "-o", "weights.safetensors").status == 0
    blank = copy.deepcopy(model)
    blank.set_param_vector(0 * model.get_param_vector())
    blank.load_state_dict(load_file("weights.safetensors"))
    np.testing.assert_array_equal(blank.get_param_vector(), model.get_param_vector())
