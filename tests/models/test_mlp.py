"""The MLP: sizes and names that it works out, containers, and access to its parameters and layers."""

import numpy as np
import pytest
import torch

from learnkit.datasets import DenseDesignMatrix, VectorSpacesDataset
from learnkit.errors import InputError
from learnkit.layers import CompositeLayer, FlattenerLayer, Linear, Sigmoid, Softmax, Tanh
from learnkit.models import MLP, SoftmaxRegression
from learnkit.spaces import CompositeSpace, IndexSpace, VectorSpace
from tests.helpers import blobs, small_mlp, small_run

pytestmark = pytest.mark.usefixtures("float64")
X = np.random.RandomState(0).randn(12, 5)
LABELS = np.arange(12) % 3


def bound(model, y=LABELS):
    model.bind(DenseDesignMatrix(X=X, y=y))
    return model


def two_tasks():
    specs = CompositeSpace([VectorSpace(5), IndexSpace(3), VectorSpace(2)]), ("features", "label", "values")
    return VectorSpacesDataset((X, LABELS[:, None], X[:, :2]), specs)


@pytest.mark.parametrize(
    ("last", "y", "width"),
    [
        (Softmax(), LABELS, 3),
        (Softmax(), np.eye(4)[LABELS], 4),
        (Sigmoid(), LABELS % 2, 1),
        (Sigmoid(), LABELS, 3),
        (Linear(), LABELS, 1),
        (Linear(), X[:, :2], 2),
        (MLP([Tanh(2), Softmax()]), LABELS, 3),
        (FlattenerLayer(Softmax()), LABELS, 3),
    ],
)
def test_sizes_come_from_the_dataset(last, y, width):
    model = bound(MLP([Tanh(4), last]), y)
    assert (model.get_input_space(), model.get_output_space()) == (VectorSpace(5), VectorSpace(width))


def test_sizes_left_open_give_the_same_weights():
    np.testing.assert_array_equal(bound(MLP([Tanh(6), Softmax()])).get_param_vector(), small_mlp().get_param_vector())
    assert bound(SoftmaxRegression(irange=0)).get_param_vector().tolist() == [0] * 18


def test_default_names_make_way_for_given_ones():
    model = MLP([Tanh(2), Tanh(2, "h0"), MLP([Tanh(2)]), FlattenerLayer(Tanh(2)), Softmax(2)], nvis=2)
    assert [name for name in model.get_named_params() if "W" in name] == ["h0_.W", "h0.W", "h2.y.W", "h3.W", "y.W"]


def test_an_inner_mlp_draws_from_the_outer_generator():
    nested = MLP([MLP([Tanh(6)], seed=9), Softmax(3)], nvis=5)
    np.testing.assert_array_equal(nested.get_param_vector(), small_mlp().get_param_vector())


def test_layers_added_later_continue_the_same_draws():
    model = MLP([Tanh(6)], nvis=5)
    model.add_layers([Softmax(3)])
    np.testing.assert_array_equal(model.fprop(X).detach(), small_mlp().fprop(X).detach())


def test_the_parameter_vector_is_a_copy_that_can_be_put_back():
    model = small_mlp()
    parameter, vector = model.h0.W, np.arange(57.0)
    model.set_param_vector(vector)
    model.get_param_vector()[:] = model.get_weights()[:] = vector[:] = 0
    assert model.h0.W is parameter
    assert (parameter[1, 0], model.h0.b[0], model.y.W[0, 1], model.y.b[2]) == (6, 30, 37, 56)


def test_any_layers_output_by_name():
    towers = CompositeLayer("towers", [MLP([Tanh(2), Tanh(3)], layer_name="left"), Linear(4, "right")])
    model = MLP([FlattenerLayer(towers), Softmax(3)], nvis=5)
    W = {name: parameter.detach().numpy() for name, parameter in model.get_named_params().items()}
    first = np.tanh(X @ W["towers.left.h0.W"])
    joined = np.c_[np.tanh(first @ W["towers.left.y.W"]), X @ W["towers.right.W"]]

    np.testing.assert_allclose(model.get_layer_output(X, "towers.left.h0").detach(), first)
    np.testing.assert_allclose(model.get_layer_output(X, "towers").detach(), joined)
    np.testing.assert_allclose(model.fprop(X, return_all=True)[0].detach(), joined)
    np.testing.assert_allclose(model.get_logits(X).detach(), joined @ W["y.W"])
    with pytest.raises(InputError, match=r"has no layer 'rihgt'\. Did you mean 'right'"):
        model.get_layer_output(X, "towers.rihgt")


def test_a_composite_last_layer_sums_its_costs_and_takes_its_sizes_from_the_targets():
    model, dataset = MLP([CompositeLayer("y", [Softmax(), Linear()])], target_source=["label", "values"]), two_tasks()
    small_run(1, model, dataset, batch_size=12, monitoring_dataset=dataset).main_loop()
    classes, values = (part.detach().numpy() for part in model.fprop(X))
    nll, squares = -np.log(classes[np.arange(12), LABELS]).mean(), np.square(values - X[:, :2]).sum(1).mean()
    assert model.monitor.channels["y_part0_nll"].val_record[-1] == pytest.approx(nll)
    assert model.monitor.channels["objective"].val_record[-1] == pytest.approx(nll + squares)


@pytest.mark.parametrize("wrap", [lambda last: MLP([last]), FlattenerLayer])
@pytest.mark.parametrize("options", [{}, {"binary_target_dim": 1}])
def test_a_wrapped_last_layer_trains_as_the_bare_one(wrap, options):
    bare, wrapped = MLP([Tanh(4), Softmax(3, **options)]), MLP([Tanh(4), wrap(Softmax(3, **options))])
    for model in (bare, wrapped):
        small_run(1, model, monitoring_dataset=blobs()).main_loop()
    np.testing.assert_allclose(wrapped.get_param_vector(), bare.get_param_vector())
    (errors,) = [each for name, each in wrapped.monitor.channels.items() if name.endswith("misclass")]
    assert errors.val_record == bare.monitor.channels["y_misclass"].val_record


def test_a_flattened_composite_takes_its_targets_side_by_side():
    model = MLP([FlattenerLayer(CompositeLayer("y", [Softmax(3), Linear(2)]))], nvis=5)
    Y, output = np.c_[np.eye(3)[LABELS], X[:, :2]], model.fprop(X).detach().numpy()
    expected = -np.log(output[np.arange(12), LABELS]) + np.square(output - Y)[:, 3:].sum(1)
    assert model.cost_from_X((torch.tensor(X), torch.tensor(Y))).item() == pytest.approx(expected.mean())


def test_pytorch_can_call_it_with_other_parameters():
    model, other = (MLP([FlattenerLayer(Tanh(4)), Softmax(3)], nvis=5, seed=seed) for seed in (1, 2))
    inputs, own = torch.tensor(X), model.get_params()
    zeros = {name: torch.zeros_like(parameter) for name, parameter in model.named_parameters()}
    assert torch.func.functional_call(model, zeros, inputs).eq(1 / 3).all()
    lent = {name: parameter.detach() for name, parameter in other.named_parameters()}
    assert torch.equal(torch.func.functional_call(model, lent, inputs), other(inputs))
    assert list(map(id, model.get_params())) == list(map(id, own))


@pytest.mark.slow
def test_pytorch_can_export_it():
    model, inputs = MLP([FlattenerLayer(Tanh(4)), Softmax(3)], nvis=5), torch.tensor(X)
    assert torch.equal(torch.export.export(model, (inputs,)).module()(inputs), model(inputs))


def test_layers_taken_from_a_trained_model_keep_their_weights():
    small_run(1, trained := small_mlp()).main_loop()
    features = trained.get_layer_output(X, "h0")
    assert torch.equal(MLP([trained.h0, Softmax(2)], nvis=5).get_layer_output(X, "h0"), features)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MLP([]), "needs a list of at least one layer"),
        (lambda: MLP(Tanh(2)), "Put it in square brackets"),
        (lambda: MLP([Tanh(2), "relu"]), r"layers\[1\] must be a Module"),
        (lambda: MLP([Tanh(2, "a"), Tanh(2, "a")]), "Two layers are named 'a'"),
        (lambda: MLP([Tanh(2, "a.b")]), "cannot be named 'a.b'"),
        (lambda: MLP([Tanh(2, "monitor")]), "cannot be named 'monitor'"),
        (lambda: MLP([Tanh(2)], nvis=3, input_space=VectorSpace(4)), "Give only one"),
        (lambda: bound(MLP([Tanh(), Softmax()])), "Tanh 'h0' needs dim"),
        (lambda: bound(MLP([Softmax()]), X[:, 0]), "needs classes"),
        (lambda: bound(MLP([CompositeLayer("y", [Softmax(), Linear()])])), "has 2 layers, so it needs"),
        (lambda: MLP([Softmax()]).fprop(X), "has no output_space yet"),
        (lambda: small_mlp().fprop(X[:, :4]), r"shape \(examples, 5\), but this one has \(12, 4\)"),
        (lambda: small_mlp().set_param_vector(np.zeros(3)), "There are 57 parameters"),
        (lambda: MLP([Tanh(2), small_mlp()], nvis=5), "was built for VectorSpace"),
        (lambda: MLP([small_mlp().h0], nvis=4), "Tanh 'h0' was built for VectorSpace"),
        (lambda: MLP([CompositeLayer("c", [Tanh(2)], {0: [0]})], nvis=5), "needs several inputs"),
        (lambda: small_run(1, MLP([Tanh(3)])).main_loop(), "The last layer, Tanh 'y', has no cost"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(InputError, match=message):
        make()
