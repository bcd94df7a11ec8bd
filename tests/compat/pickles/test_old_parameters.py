"""An old model comes back with every saved parameter and no fresh one, or it is refused."""

import copy
import json
import random
from pathlib import Path

import numpy as np
import pytest

import learnkit
from learnkit import InputError
from learnkit.compat.pickles import opening
from learnkit.compat.pickles.reading import RecordReader
from learnkit.compat.pickles.records import MONITOR, Record
from learnkit.spaces import VectorSpace
from learnkit.spaces.arrays import as_array, as_tensor
from tests.compat.pickles import test_old_samples as samples
from tests.compat.pickles import test_old_zoo as zoo
from tests.compat.pickles.test_old_forms import B, Old, W, X, linear, mine, net, rand, run, shared, vectors, write

FILES = [samples.SAMPLES / f"{name}.pkl" for name in samples.MODELS] + [zoo.ZOO / f"{name}.pkl" for name in zoo.MODELS]
# Settings that decide no shape. A file that lacks one gets the default, as it must if it is older than the setting.
SETTINGS = {
    *("act_dec", "act_enc", "alpha", "axes", "indices", "left_slope", "min_zero", "n", "niter", "nonlin"),
    *("nonlinearity", "output_normalization", "sigma_lr_scale"),
}

__all__ = ["mine"]  # A fixture.


class Altered:
    """The records of a file, which ``load`` opens as they now are."""

    def __init__(self, file, monkeypatch):
        self.file, self.top = file, RecordReader(file.read_bytes(), file.parent, lenient=False).load()
        self.records = []
        self._gather(self.top)
        monkeypatch.setattr(opening.RecordReader, "load", lambda reader: self.top)

    def _gather(self, value):
        if isinstance(value, list | tuple):
            for item in value:
                self._gather(item)
        elif isinstance(value, Record) and value.module.startswith("pylearn2") and value.path != MONITOR:
            if value not in self.records:
                self.records.append(value)
                self._gather(list(value.attributes.values()))

    def drop(self, paths):
        """Take away each of the ``paths``, such as ``Linear.dim``, from all objects of that class."""
        for path in paths.split():
            kind, name = path.split(".")
            owners = [record for record in self.records if record.name == kind]
            assert owners, kind
            for record in owners:
                del record.state[name]

    def load(self):
        return learnkit.load(self.file)

    def assert_same_outputs(self, model):
        if self.file.parent == zoo.ZOO:
            return zoo.assert_computes_the_same(self.file.stem, model)
        facts = samples.read_facts(self.file.stem)
        outputs = getattr(model, facts["method"])(VectorSpace(64).format_as(as_tensor(samples.ROWS), model.input_space))
        outputs = list(map(as_array, outputs)) if isinstance(outputs, tuple) else as_array(outputs)
        return np.testing.assert_allclose(outputs, facts["outputs"], rtol=1e-5, atol=1e-7)


def list_weights(model):
    return [each.tolist() for each in model.state_dict().values()]


@pytest.mark.slow
@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_model_with_attributes_lost_or_renamed_is_the_same_or_refused(file, monkeypatch):
    altered, rng = Altered(file, monkeypatch), random.Random(file.stem)
    weights = list_weights(altered.load())
    states = {record: record.state for record in altered.records}
    places = [(record, name) for record in altered.records for name in sorted(record.attributes)]
    # Those that hold weights, spaces or parts are few among the settings, and matter most.
    odds = [6 if isinstance(record.attributes[name], Record | list) else 1 for record, name in places]
    opened = 0
    for _ in range(20):
        for record, state in states.items():
            record.state = copy.copy(state)
        chosen = list(dict.fromkeys(rng.choices(places, odds, k=rng.randint(1, 3))))
        for record, name in chosen:
            value = record.state.pop(name)
            if rng.random() < 0.5:
                record.state[f"former_{name}"] = value
        try:
            model = altered.load()
        except InputError:
            continue
        opened += 1
        assert list_weights(model) == weights, [(record.name, name) for record, name in chosen]
        if not SETTINGS.intersection(name for _, name in chosen):
            altered.assert_same_outputs(model)
    assert opened  # Refusing all of them would be safe, and of no use.


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("samples/denoising_autoencoder", "DenoisingAutoencoder.nvis"),
        ("zoo/tied", "Autoencoder.nvis Autoencoder.nhid Autoencoder.input_space Autoencoder.output_space"),
        ("zoo/untied", "UntiedAutoencoder.nvis"),
        ("zoo/contractive", "HigherOrderContractiveAutoencoder.nvis"),
        ("zoo/deep", "Autoencoder.nvis"),
        (
            "zoo/gated",
            " ".join(f"DenoisingFactoredGatedAutoencoder.{name}" for name in ("input_space", "nfac", "nmap")),
        ),
        ("samples/mlp", "MLP.input_space Tanh.dim Softmax.n_classes"),
        ("zoo/regression", "SoftmaxRegression.input_space Softmax.input_space Softmax.input_dim"),
        ("samples/convnet", "MLP.input_space"),
        ("zoo/words", "ProjectionLayer.dim"),
        ("samples/dbm", "BinaryVector.nvis"),
        ("zoo/gaussian_dbm", "GaussianVisLayer.nvis"),
        ("samples/vae", "VAE.nvis VAE.nhid"),
    ],
)
def test_sizes_that_a_file_lacks_come_from_its_spaces_or_weights(name, paths, monkeypatch):
    altered = Altered(Path(__file__).parent / f"{name}.pkl", monkeypatch)
    whole = altered.load()
    altered.drop(paths)
    model = altered.load()
    assert (list_weights(model), model.get_output_space()) == (list_weights(whole), whole.get_output_space())
    altered.assert_same_outputs(model)


@pytest.mark.parametrize("sizes", [{"input_space": vectors(4)}, {"nvis": 0}], ids=["before 2014", "sized later"])
def test_an_early_autoencoder_keeps_its_weights_when_converted(command, sizes):
    weights = {"weights": shared(W), "hidbias": shared(B), "visbias": shared(rand(4))}
    settings = {"nhid": 3, "tied_weights": True, "act_enc": None, "act_dec": None}
    old = write(Old("p2.models.autoencoder.Autoencoder", **weights, **settings, **sizes))
    assert command("convert", old, "-o", "new.pkl").status == 0
    np.testing.assert_allclose(run(learnkit.load("new.pkl")), X @ W + B, atol=1e-6)


def test_an_inner_mlp_saved_by_itself_is_ready_to_use():
    net(inner := net(linear(), layer_name="inner"), linear(layer_name="other"))
    model = learnkit.load(write(inner))
    assert model.get_output_space() == VectorSpace(3)
    np.testing.assert_allclose(run(model), X @ W + B, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (net(linear(gain=shared(B))), "Linear h has a parameter gain, for which the new Linear has no place"),
        (net(linear(use_bias=False)), "Linear h has a parameter b,"),
        (net(linear(gates={"reset": [shared(B)]})), "Linear h has a parameter gates[reset][0],"),
        (net(linear(), head=linear(layer_name="y")), "MLP has a parameter head.b,"),
        (net(linear(), _params=[shared(B)]), "MLP has a parameter _params[0],"),
    ],
)
def test_a_parameter_that_has_no_place_is_named_and_nothing_is_converted(command, model, message):
    with pytest.raises(InputError) as refusal:
        learnkit.load(write(model))
    outcome = command("convert", "old.pkl", "-o", "new.pkl")
    assert message in str(refusal.value)
    assert (outcome.status, message in outcome.err, Path("new.pkl").exists()) == (2, True, False)


def test_inspect_shows_a_parameter_that_has_no_place(command):
    summary = json.loads(command("inspect", write(net(linear(gain=shared(rand(7))))), "--json").out)
    assert {each["name"]: each["shape"] for each in summary["parameters"]}["h.unused_gain"] == [7]


@pytest.mark.parametrize(
    ("name", "paths", "message"),
    [
        ("samples/vae", "VAE.prior VAE._params", r"VAE has no saved value for the parameter prior\.mu"),
        ("samples/dbm", "DBM.visible_layer", "DBM was saved without its visible_layer"),
        ("zoo/local", "Local._filters", "W of its MaxoutLocalC01B .* is missing"),
        ("zoo/lstm", "LSTM._params", "W of its LSTM .* is missing"),
    ],
)
def test_a_parameter_that_would_start_afresh_is_named(name, paths, message, monkeypatch):
    altered = Altered(Path(__file__).parent / f"{name}.pkl", monkeypatch)
    altered.drop(paths)
    with pytest.raises(InputError, match=message):
        altered.load()


def test_variables_that_are_no_parameters_are_passed_over():
    container = Old("theano.gof.link.Container", storage=[Old("numpy.random.RandomState", 0)])
    generator = Old("theano.tensor.shared_randomstreams.RandomStateSharedVariable", container=container)
    streams = Old("theano.sandbox.rng_mrg.MRG_RandomStreams", state_updates=[(shared(B), None)])
    channel = Old("p2.monitor.MonitorChannel", val_record=[1.0], val_shared=shared(B))
    source = Old("p2.datasets.transformer_dataset.TransformerDataset", transformer=linear())
    layer = linear(generator=generator, init_bias_target_marginals=source, W_lr_scale=shared(np.array(0.5)))
    monitor = Old("p2.monitor.Monitor", channels={"objective": channel})
    model = learnkit.load(write(net(layer, theano_rng=streams, monitor=monitor, layer_to_chains={layer: shared(X)})))
    assert (list_weights(model), model.h.W_lr_scale) == ([W.tolist(), B.tolist()], 0.5)


def test_a_users_class_keeps_the_variables_that_it_has_in_a_dict_or_a_helper(mine):
    layer = linear("mine.Scaled", extras={"a": shared(B)}, helper=Old("mine.Shift", by=shared(2 * B)))
    found = learnkit.load(write(net(layer)), trusted=True).h
    np.testing.assert_equal([found.extras["a"], found.helper.by], [B, 2 * B])


def test_a_users_class_that_is_no_model_keeps_its_variables_as_arrays(mine):
    data = Old("mine.Data", X=X, compress=False, design_loc=None, centre=shared(B))
    np.testing.assert_equal(learnkit.load(write(data), trusted=True).centre, B)


def test_frozen_weights_of_a_recurrent_layer_stay_frozen(monkeypatch):
    altered = Altered(zoo.ZOO / "lstm.pkl", monkeypatch)
    layer = next(record for record in altered.records if record.name == "LSTM")
    altered.top.state["freeze_set"] = {layer.find("_params")[1]}
    frozen = [name for name, each in altered.load().named_parameters() if not each.requires_grad]
    assert frozen == [f"{layer.find('layer_name')}.U"]
