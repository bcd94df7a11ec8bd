"""One small pickle of each kind, against what Pylearn2 computed with it. ``zoo/make_zoo.py2`` wrote both."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import learnkit
from learnkit import InputError, costs, models
from learnkit.algorithms import SGD
from learnkit.compat import Placeholder
from learnkit.datasets import DenseDesignMatrix, VectorSpacesDataset
from learnkit.models import dbm
from learnkit.models.dbm.model import flatten
from learnkit.monitoring import push_monitor
from learnkit.spaces import CompositeSpace, DataSpecsMapping
from learnkit.spaces.arrays import as_array, as_tensor
from learnkit.termination import EpochCounter

ZOO = Path(__file__).parent / "zoo"
EXPECTED = dict(np.load(ZOO / "expected.npz"))
MODELS = sorted(key.split()[0] for key in EXPECTED if key.endswith(" out 0"))


def list_expected(name, kind):
    return [EXPECTED[key] for key in sorted(EXPECTED) if key.startswith(f"{name} {kind} ")]


def compute(name, model):
    inputs = tuple(map(as_tensor, list_expected(name, "in")))
    batch = inputs if len(inputs) > 1 else inputs[0]
    match model:
        case models.DBM():
            return model.mf(batch)
        case models.VAE():
            return [phi := model.encode_phi(batch), model.decode_theta(phi[0])]
        case models.RBM():
            return [model.mean_h_given_v(batch), model.free_energy_given_v(batch)]
        case models.FactoredGatedAutoencoder():
            return model.reconstructXY(batch)
        case models.AbstractAutoencoder():
            return model.reconstruct(batch)
    return model(batch)


def assert_computes_the_same(name, model):
    for found, wanted in zip(flatten(compute(name, model)), list_expected(name, "out"), strict=True):
        np.testing.assert_allclose(as_array(found), wanted, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_computes_the_same_and_again_once_saved(name):
    before = torch.get_rng_state()
    model = learnkit.load(ZOO / f"{name}.pkl")
    assert torch.get_rng_state().equal(before)
    assert_computes_the_same(name, model)
    learnkit.save("new.pkl", model)
    assert_computes_the_same(name, learnkit.load("new.pkl"))


def choose_cost(model):
    match model:
        case models.DBM():
            return dbm.VariationalCD(num_chains=4, num_gibbs_steps=1)
        case models.RBM():
            return costs.CDk(1)
        case models.FactoredGatedAutoencoder():
            return costs.SymmetricMSRE()
        case models.AbstractAutoencoder():
            return costs.MeanSquaredReconstructionError()
    return model.get_default_cost()


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"blocks", "local", "softmaxes"}))
def test_a_model_trains_further(name):
    model = learnkit.load(ZOO / f"{name}.pkl")
    if hasattr(model, "monitor"):
        push_monitor(model, "second")
    cost, before = choose_cost(model), model.get_param_vector()
    space, sources = DataSpecsMapping(cost.get_data_specs(model)).flat_specs
    arrays = list_expected(name, "in")
    if name == "centred_dbm":  # Its visible units are binary.
        arrays = [np.abs(each) for each in arrays]
    arrays += [np.eye(part.dim)[np.arange(4) % part.dim] for part in space.components[len(arrays) :]]
    dataset = VectorSpacesDataset(arrays, (CompositeSpace(space.components), sources))
    learnkit.Train(dataset, model, SGD(0.01, cost, 4, termination_criterion=EpochCounter(1))).main_loop()
    assert 0 < np.abs(model.get_param_vector() - before).max() < 1


def test_what_governs_training_is_kept():
    a, b, c, _, e, y = learnkit.load(ZOO / "dense.pkl").layers
    assert (a.max_row_norm, a.b, a.mask.equal(a.W.ne(0).float()), b.W_lr_scale) == (3, None, True, 0.5)
    assert (c.max_col_norm, c.min_col_norm, e.monitor_style) == (4, 0.1, "bit_vector_class")
    assert (y.min_beta, y.max_beta, y.beta_lr_scale) == (0.1, 9, 0.5)
    conv = learnkit.load(ZOO / "conv.pkl")
    assert (conv.force_batch_size, conv.a.max_kernel_norm) == (4, 9)
    assert learnkit.load(ZOO / "nested.pkl").get_input_source() == ("left", "right")


def test_frozen_and_shared_parameters_stay_so():
    def list_frozen(model):
        return [name for name, parameter in model.named_parameters() if not parameter.requires_grad]

    learnkit.save("new.pkl", learnkit.load(ZOO / "frozen.pkl"))
    model = learnkit.load("new.pkl")
    assert (model.a.W is model.b.W, list_frozen(model)) == (True, ["a.b"])
    assert list_frozen(learnkit.load(ZOO / "pretrained.pkl")) == [f"a.layer_content.{n}" for n in ("vb", "hb", "W")]
    assert list_frozen(learnkit.load(ZOO / "gaussian_vae.pkl")) == ["prior.mu", "prior.log_sigma"]


def test_earlier_monitors_and_tags_are_kept():
    learnkit.save("new.pkl", learnkit.load(ZOO / "trained_twice.pkl"))
    model = learnkit.load("new.pkl")
    first, second = (each.channels["objective"] for each in (model.first, model.monitor))
    assert (first.val_record[-1], first.batch_record, first.example_record) == (
        second.val_record[0],
        [0, 2, 4],
        [0, 8, 16],
    )
    assert (model.monitor.training_succeeded, model.tag["note"], model.tag["other"]) == (True, {"by": "café"}, {})


@pytest.mark.parametrize("name", ["pipeline", "patches"])
def test_a_fitted_pipeline(name):
    learnkit.save("new.pkl", learnkit.load(ZOO / f"{name}.pkl"))
    dataset = DenseDesignMatrix(topo_view=EXPECTED[f"{name} in"], preprocessor=learnkit.load("new.pkl"))
    np.testing.assert_allclose(dataset.X, EXPECTED[f"{name} out"], atol=1e-5)


@pytest.mark.parametrize(
    "name", ["preprocessed", "beside", "compressed", "from_file", "transformed", "binarized", "spaces"]
)
def test_a_dataset_gives_the_same_examples(name):
    learnkit.save("new.pkl", learnkit.load(ZOO / f"{name}.pkl"))
    dataset = learnkit.load("new.pkl")
    batches = dataset.iterator("sequential", len(dataset), data_specs=(dataset.get_space("features"), "features"))
    np.testing.assert_allclose(next(iter(batches)), EXPECTED[name], atol=1e-6)


def test_a_dataset_tells_models_what_its_preprocessor_did():
    dataset = learnkit.load(ZOO / "preprocessed.pkl")
    assert [type(step).__name__ for step in dataset.get_recipe().items][-2:] == ["GlobalContrastNormalization", "ZCA"]


@pytest.mark.parametrize(("name", "side"), [("beside.pkl", "design.npy"), ("pipeline.pkl", "matrices.npz")])
def test_a_side_file_that_is_missing_or_damaged_is_named(name, side):
    shutil.copy(ZOO / name, name)
    with pytest.raises(InputError, match=f"{side}, which is missing"):
        learnkit.load(name)
    Path(side).write_bytes((ZOO / side).read_bytes()[:200])
    with pytest.raises(InputError, match=f"{side}, which is damaged"):
        learnkit.load(name)


@pytest.mark.parametrize("written", [b"/u/author/data/design.npy", rb"C:\\data\\design.npy", b"${DATA}/design"])
def test_a_side_file_is_found_beside_a_pickle_that_has_moved(written):
    Path("moved").mkdir()
    shutil.copy(ZOO / "design.npy", "moved")
    Path("moved/a.pkl").write_bytes((ZOO / "beside.pkl").read_bytes().replace(b"'design.npy'", b"'%b'" % written))
    np.testing.assert_equal(learnkit.load("moved/a.pkl").X, EXPECTED["beside"])


def test_joblib_with_a_file_for_each_array():
    assert_computes_the_same("regression", learnkit.load(ZOO / "regression.joblib"))
    assert_computes_the_same("regression", learnkit.load_yaml(f'!pkl: "{ZOO}/regression.joblib"'))


def test_loose_parts():
    learnkit.save("new.pkl", learnkit.load(ZOO / "parts.pkl"))
    parts, whole = learnkit.load("new.pkl"), learnkit.load(ZOO / "regression.pkl")
    np.testing.assert_equal(parts["params"][::-1], whole.get_param_values())
    assert_computes_the_same("regression", parts["layer"])
    assert (type(parts["graph"]), parts["graph"].path) == (Placeholder, "theano.tensor.var.TensorVariable")


@pytest.mark.parametrize("trusted", [False, True])
def test_plain_values_from_python_2(trusted):
    values = learnkit.load(ZOO / "plain.pkl", trusted=trusted)
    assert (values["scalar"], values["set"], values["long"], values["rows"].shape) == (
        np.float32(0.3),
        {1},
        2**70,
        (2, 3),
    )
    assert values["rng"].get_state()[1][0] != np.random.RandomState(0).get_state()[1][0]
