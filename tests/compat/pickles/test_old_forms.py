"""Files that Pylearn2's last version does not write on a CPU: from a GPU, from early versions, with users' classes."""

import bz2
import collections
import gzip
import io
import json
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch

import learnkit
from learnkit import InputError
from learnkit.compat import DropoutMLP
from learnkit.datasets import CIFAR10, DenseDesignMatrix, UnrecordedPreprocessor
from learnkit.loading.models import load_with_stand_ins
from learnkit.spaces.arrays import as_array

HERE = Path(__file__).parent
MLP = (HERE / "samples/mlp.pkl").read_bytes()
RNG = np.random.RandomState(0)


class Old:
    """Is pickled as an object of the class at ``path``, or with ``args`` as a call of it. The class need not exist."""

    def __init__(self, path, *args, **attributes):
        self.path, self.args, self.attributes = path.replace("p2.", "pylearn2."), args, attributes


class OldPickler(pickle._Pickler):
    def save(self, value, save_persistent_id=True):
        if not isinstance(value, Old) or id(value) in self.memo:
            return super().save(value, save_persistent_id)
        self.write(b"c%b\n%b\n" % tuple(part.encode() for part in value.path.rsplit(".", 1)))
        self.save(value.args)
        self.write(pickle.REDUCE if value.args else pickle.NEWOBJ)
        self.memoize(value)
        if not value.args:
            self.save(value.attributes)
            self.write(pickle.BUILD)
        return None


def write(value):
    OldPickler(buffer := io.BytesIO(), protocol=2).dump(value)
    Path("old.pkl").write_bytes(buffer.getvalue())
    return "old.pkl"


def rand(*shape):
    return RNG.randn(*shape).astype(np.float32)


def shared(array, name=None):
    """As on a GPU."""
    storage = [Old("theano.sandbox.cuda.type.CudaNdarray_unpickler", array)]
    container = Old("theano.gof.link.Container", storage=storage)
    return Old("theano.sandbox.cuda.var.CudaNdarraySharedVariable", container=container, name=name)


def vectors(dim):
    return Old("p2.space.VectorSpace", dim=dim)


W, B, X = rand(4, 3), rand(3), rand(2, 4)


def linear(path="p2.models.mlp.Linear", **attributes):
    transformer = Old("p2.linear.matrixmul.MatrixMul", _W=shared(W))
    usual = {"dim": 3, "layer_name": "h", "input_space": vectors(4), "output_space": vectors(3), "b": shared(B)}
    return Old(path, **{**usual, "transformer": transformer, **attributes})


def net(*layers, path="p2.models.mlp.MLP", **attributes):
    model = Old(path, **{"layers": list(layers), "input_space": vectors(4), **attributes})
    for layer in layers:
        layer.attributes["mlp"] = model
    return model


def run(model, batch=X):
    return as_array(model(torch.tensor(batch)))


@pytest.mark.parametrize("tied", [False, True])
def test_convolutional_maxout_from_a_gpu(tied):
    kernels, biases, images = rand(8, 3, 2, 4), rand(4) if tied else rand(4, 4, 6), rand(5, 4, 5, 2)
    space = Old("p2.space.Conv2DSpace", shape=[4, 5], num_channels=5, axes=("c", 0, 1, "b"))
    layer = Old(
        "p2.models.maxout.MaxoutConvC01B", layer_name="h", input_space=space, num_channels=2, num_pieces=2, pad=1,
        kernel_shape=[3, 2], pool_shape=[2, 3], pool_stride=[2, 3], tied_b=tied, b=shared(biases), dummy_channels=3,
        transformer=Old("p2.linear.conv2d_c01b.Conv2D", _filters=shared(kernels)), partial_sum=1,
    )  # fmt: skip
    padded = np.pad(images, [(0, 3), (1, 1), (1, 1), (0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (1, 2))
    maps = np.einsum("irsbkl,iklo->orsb", patches, kernels) + (biases[:, None, None] if tied else biases)[..., None]
    model = learnkit.load(write(net(layer, input_space=space)))
    np.testing.assert_allclose(run(model, images), maps.reshape(2, 2, 2, 2, 2, 3, 2).max((1, 3, 5)), rtol=1e-5)


def test_a_model_that_lacks_all_that_was_added_later():
    channel = Old("p2.monitor.MonitorChannel", val_record=[np.array(3.0), 2.0], example_record=[0, 50])
    monitor = Old("p2.monitor.Monitor", channels={"objective": channel}, _examples_seen=50, _dataset="text")
    model = learnkit.load(write(net(linear("p2.models.mlp.RectifiedLinear"), monitor=monitor)))
    np.testing.assert_allclose(run(model), np.maximum(X @ W + B, 0), rtol=1e-6)
    learnkit.save("new.pkl", model)
    monitor = learnkit.load("new.pkl").monitor
    found = monitor.channels["objective"]
    assert (found.val_record, found.epoch_record, found.example_record) == ([3, 2], [0, 1], [0, 50])
    assert (monitor.get_epochs_seen(), np.isnan(found.time_record).all()) == (1, True)


def test_channels_and_a_monitor_by_themselves():
    channel = Old("p2.monitor.MonitorChannel", val_record=[1.5], epoch_record=[4], time_record=[None])
    monitor = Old("p2.monitor.Monitor", channels=collections.OrderedDict(cost=channel), model=(model := net(linear())))
    model.attributes["monitor"] = monitor
    assert learnkit.load(write({"cost": channel}))["cost"].epoch_record == [4]
    loaded = learnkit.load(write(monitor))
    assert (loaded.model.monitor, loaded.channels["cost"].val_record) == (loaded, [1.5])


def test_early_names_of_classes_and_attributes():
    sigmoid = Old("theano.tensor.elemwise.Elemwise", scalar_op=Old("theano.tensor.nnet.sigm.ScalarSigmoid"))
    weights = {"weights": shared(W), "hidbias": shared(B), "visbias": shared(rand(4))}
    first = Old("p2.autoencoder.Autoencoder", nvis=4, nhid=3, tied_weights=True, act_enc=sigmoid, **weights)
    second = Old("p2.models.mlp.RBM_Layer", layer_name="r", rbm=Old("p2.models.rbm.RBM", **weights))
    for model in (first, net(second)):
        np.testing.assert_allclose(run(learnkit.load(write(model))), 1 / (1 + np.exp(-X @ W - B)), rtol=1e-6)


def test_an_mlp_that_did_its_own_dropout():
    model = learnkit.load(write(net(linear(), use_dropout=True, dropout_input_include_prob=0.8)))
    assert (type(model), model.dropout.input_include_probs) == (DropoutMLP, {"h": 0.8})
    np.testing.assert_allclose(run(model), X @ W + B, atol=1e-5)


def test_doubles_take_the_working_precision(float64):
    space = Old("p2.space.VectorSpace", dim=4, _dtype="float64")
    file = write(net(linear(b=shared(np.full(3, 0.1))), input_space=space))
    assert learnkit.load(file).h.b.tolist() == [0.1] * 3
    torch.set_default_dtype(torch.float32)
    np.testing.assert_allclose(as_array(learnkit.load(file)(X)), X @ W + 0.1, rtol=1e-5)


def dataset(path, **attributes):
    return Old(path, **{"X": X, "y": np.array([1, 0]), "compress": False, "design_loc": None, **attributes})


def test_early_datasets_and_those_that_learnkit_lacks():
    images = learnkit.load(write(dataset("p2.datasets.cifar10.CIFAR10", n_classes=10)))
    assert (type(images), images.y.tolist(), images.y_labels) == (CIFAR10, [[1], [0]], 10)
    assert learnkit.load(write(dataset("p2.datasets.cifar10.CIFAR10", y=np.eye(2, 10), n_classes=10))).y_labels is None
    other = learnkit.load(write(dataset("p2.datasets.stl10.STL10", preprocessor=Old("p2.datasets.preprocessing.PCA"))))
    assert (type(other), type(other.recipe), other.recipe.name) == (DenseDesignMatrix, UnrecordedPreprocessor, "PCA")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (net(linear(copy_input=1)), "has copy_input 1, but learnkit supports only 0"),
        (net(linear(b=shared(rand(2)))), r"b of its Linear h should have shape \(3,\), but is of shape \(2,\)"),
        (net(linear(transformer=None)), "W of its Linear h .* is missing"),
        (net(linear("p2.models.mlp.WindowLayer")), "does not have Pylearn2's .*WindowLayer.*CentralWindow.*inspect"),
        (Old("p2.training_algorithms.sgd.SGD"), "Only models, data"),
        (Old("p2.space.Conv2DSpace"), "not laid out as expected.*shape"),
        (dataset("p2.datasets.mnist.MNIST", X=None), "saved without the examples"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(value, message):
    with pytest.raises(InputError, match=f"Cannot open old.pkl. .*{message}"):
        learnkit.load(write(value))


def test_weights_that_do_not_fit_can_still_be_looked_at():
    model = load_with_stand_ins(write(net(linear(b=shared(B[:2]), transformer=None))))
    assert {name: each.tolist() for name, each in model.named_parameters()} == {"h.b": B[:2].tolist()}


def test_a_constraint_that_is_left_out_is_named(caplog):
    learnkit.load(write(net(linear(extensions=[Old("p2.model_extensions.norm_constraint.ConstrainFilterMaxNorm")]))))
    assert "ConstrainFilterMaxNorm of a Linear is left out" in caplog.text


@pytest.mark.parametrize("change", [gzip.compress, bz2.compress, lambda content: content.replace(b"\n", b"\r\n")])
def test_a_file_that_was_compressed_or_copied_as_text(change):
    Path("old.pkl").write_bytes(change(MLP))
    np.testing.assert_equal(*(learnkit.load(f).get_param_values() for f in ["old.pkl", HERE / "samples/mlp.pkl"]))


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("compress", [0, 3])
def test_joblib_with_its_arrays_inside(trusted, compress):
    joblib.dump(arrays := {"rows": X, "columns": W.T}, "a.joblib", compress=compress)
    np.testing.assert_equal(learnkit.load("a.joblib", trusted=trusted), arrays)


@pytest.mark.parametrize("name", ["mlp", "vae"])
def test_a_file_that_is_cut_short(name):
    content = (HERE / f"samples/{name}.pkl").read_bytes()
    for length in range(1, len(content), 4999):
        Path("old.pkl").write_bytes(content[:length])
        with pytest.raises(InputError, match="damaged, cut short"):
            learnkit.load("old.pkl")


@pytest.mark.parametrize(
    "call", [b"cos\nmkdir\n(S'made'\ntR0", b"(S'made'\nios\nmkdir\n0", b"(cos\nmkdir\nS'made'\no0"]
)
def test_a_call_outside_the_list_is_refused_by_name_and_never_run(call):
    Path("old.pkl").write_bytes(call + MLP)
    with pytest.raises(InputError, match=r"names os\.mkdir"):
        learnkit.load("old.pkl")
    assert len(load_with_stand_ins("old.pkl").layers) == 3
    assert not Path("made").exists()


def test_theanos_names_are_inert_even_in_a_trusted_file():
    loaded = learnkit.load(write([Old("theano.compile.os.mkdir", "made")]), trusted=True)
    assert (repr(loaded), Path("made").exists()) == ("[<Placeholder for theano.compile.os.mkdir>]", False)


MINE = """
from pylearn2.datasets.dense_design_matrix import DenseDesignMatrix
from pylearn2.models.mlp import Linear
from pylearn2.models.model import Model

class Scaled(Linear):
    def __init__(self, factor, **kwargs):
        raise SystemExit("A pickle runs no constructor of the user's.")

    def fprop(self, state_below):
        return self.factor * super().fprop(state_below) + self.shift

class Whole(Model):
    def fprop(self, X):
        return X @ self.weights[0] + self.bias

class Data(DenseDesignMatrix):
    pass

class Shift:
    pass
"""


class Entries(dict):
    pass


class Items(list):
    pass


@pytest.fixture
def mine():
    Path("mine.py").write_text(MINE)
    sys.path.insert(0, str(Path.cwd()))


def test_a_users_layer_needs_its_module(mine):
    file = write(net(linear("mine.Scaled", factor=2.0, shift=shared(B))))
    with pytest.raises(InputError, match=r"names mine\.Scaled.*--import mine.*inspect"):
        learnkit.load(file)
    assert "mine" not in sys.modules
    learnkit.save("new.pkl", learnkit.load(file, trusted=True))
    for model in (learnkit.load(file), learnkit.load("new.pkl")):
        np.testing.assert_allclose(run(model), 2 * (X @ W + B) + B, atol=1e-5)


def test_a_command_imports_the_users_module_on_request(mine, command):
    file = write(net(linear("mine.Scaled", factor=2.0, shift=0.0)))
    np.save("rows.npy", X)
    assert command("predict", file, "rows.npy", "-o", "out.csv", "--import", "mine").status == 0
    np.testing.assert_allclose(np.loadtxt("out.csv", delimiter=",", skiprows=1), 2 * (X @ W + B), atol=1e-5)


def test_a_config_reads_a_file_that_names_only_the_users_class(mine):
    assert learnkit.load_yaml(f"!pkl: {write(Old('mine.Shift', by=2))}").by == 2


def test_a_users_model_and_dataset(mine):
    weights, bias = shared(W), shared(B)
    whole = Old("mine.Whole", weights=[weights], bias=bias, _params=[weights], input_space=vectors(4))
    formatter = Old("p2.format.target_format.OneHotFormatter")
    model, data = learnkit.load(write([whole, dataset("mine.Data", names=["a"], tool=formatter)]), trusted=True)
    np.testing.assert_allclose(run(model), X @ W + B, atol=1e-5)
    assert {name: each.requires_grad for name, each in model.named_parameters()} == {"bias": False, "weights_0": True}
    assert (type(data).__name__, data.names, len(data)) == ("Data", ["a"], 2)


@pytest.mark.parametrize("protocol", [0, 2])
def test_a_trusted_file_may_hold_any_class(protocol):
    values = [collections.UserString("a"), Path("b"), Entries(c=1), Items([2]), collections.Counter("dd")]
    Path("old.pkl").write_bytes(b"cpylearn2.space\nSpace\n0" + pickle.dumps(values, protocol))
    loaded = learnkit.load("old.pkl", trusted=True)
    assert (loaded, list(map(type, loaded))) == (values, list(map(type, values)))


def test_a_users_class_is_not_called_for_a_stand_in(mine):
    learnkit.load(write([vectors(1), dataset("mine.Data")]), trusted=True)
    with pytest.raises(InputError, match=r"calls mine\.Scaled"):
        load_with_stand_ins(write([vectors(1), Old("mine.Scaled", 2)]))


def test_a_trusted_file_says_which_module_is_missing(mine):
    with pytest.raises(InputError, match=r"needs gone\.Layer, which cannot be imported.*inspect"):
        learnkit.load(write(net(linear("gone.Layer"))), trusted=True)


@pytest.mark.parametrize(
    ("name", "old"),
    [
        ("mlp", "models.mlp.Tanh"),
        ("mlp", "models.mlp.MLP"),
        ("convnet", "models.mlp.ConvRectifiedLinear"),
        ("denoising_autoencoder", "models.autoencoder.DenoisingAutoencoder"),
        ("denoising_autoencoder", "corruption.BinomialCorruptor"),
        ("dbm", "models.dbm.layer.BinaryVectorMaxPool"),
        ("vae", "models.vae.conditional.BernoulliVector"),
    ],
)
def test_inspect_shows_the_weights_and_channels_when_a_class_is_missing(command, name, old):
    module, _, last = f"pylearn2.{old}".rpartition(".")
    content, facts = (
        (HERE / f"samples/{name}.pkl").read_bytes(),
        json.loads((HERE / f"samples/{name}.json").read_text()),
    )
    Path("old.pkl").write_bytes(content.replace(f"c{module}\n{last}\n".encode(), b"cgone\nMine\n"))
    summary = json.loads(command("inspect", "old.pkl", "--json").out)
    assert (summary["missing_classes"], summary["epochs"]) == (["gone.Mine"], 2)
    found = sorted((each["shape"], each["mean"] * np.prod(each["shape"])) for each in summary["parameters"])
    wanted = sorted((each["shape"], each["sum"]) for each in facts["parameters"])
    assert found == [(shape, pytest.approx(total, rel=1e-6, abs=1e-9)) for shape, total in wanted]
    for channel, values in facts["channels"].items():
        assert summary["channels"][channel]["last"] == pytest.approx(values[-1])
