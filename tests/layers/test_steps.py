"""Ordinary layers on sequences: padding counts for nothing in costs, gradients and channels."""

import numpy as np
import pytest
import torch
from torch import nn

import learnkit
from learnkit import costs, layers
from learnkit.algorithms import SGD
from learnkit.datasets import SequenceDataset
from learnkit.errors import InputError
from learnkit.layers import GRU, LSTM, Attention, Linear, ProjectionLayer, Recurrent, Sigmoid, Softmax, Tanh
from learnkit.models import MLP
from learnkit.spaces import CompositeSpace, SequenceSpace, VectorSpace
from tests.helpers import assert_same_run, small_run

pytestmark = pytest.mark.usefixtures("float64")

rng = np.random.RandomState(0)
LENGTHS = [4, 1, 6, 3, 2, 6, 5]
X = [rng.randn(length, 3) for length in LENGTHS]
Y = [rng.randint(4, size=length) for length in LENGTHS]
SPACE = SequenceSpace(VectorSpace(3))


def tagged(**kwargs):
    return SequenceDataset({"features": X, "targets": Y}, **kwargs)


class WorstStep(Linear):
    """A user's layer whose cost is no mean over examples."""

    def cost(self, Y, Y_hat):
        return (Y - Y_hat).square().max()


class UnitLength(layers.Layer):
    """A user's layer that gives NaN for a row of zeros."""

    def fprop(self, state_below):
        return state_below / state_below.square().sum(1, keepdim=True).sqrt()


STACKS = {
    "dense": lambda: [Tanh(5), UnitLength(), Softmax(4)],
    "recurrent": lambda: [Recurrent(5, bidirectional=True), Linear(4)],
    "lstm": lambda: [LSTM(5, bidirectional=True), Softmax(4, binary_target_dim=1)],
    "gru": lambda: [MLP([GRU(5), Tanh(5)]), Sigmoid(4)],
    "attention": lambda: [layers.PositionalEncoding(), Attention(4, heads=2, causal=False), Softmax(4)],
    "batch statistics": lambda: [Linear(5), layers.BatchNormalization(), Softmax(4)],
    "PyTorch's batch statistics": lambda: [Linear(5), nn.BatchNorm1d(5), Softmax(4)],
    "residual": lambda: [layers.Residual([layers.LayerNormalization(), Attention(), GRU(3)]), Softmax(4)],
    "own cost": lambda: [WorstStep(4)],
}


def spread(batch):
    """The same sequences, with nonsense before, between and after their steps."""
    data, mask = batch
    more = torch.full((2 * len(data) + 1, *data.shape[1:]), torch.nan if data.is_floating_point() else -7).to(data)
    wider = mask.new_zeros(len(more), mask.shape[1])
    more[1::2], wider[1::2] = torch.where(mask[..., None] == 1, data, more[1::2]), mask
    return more, wider


def value_and_gradients(model, cost, batch):
    gradients, _ = cost.get_gradients(model, batch)
    return torch.cat([cost.expr(model, batch)[None], *map(torch.flatten, gradients.values())]).detach()


def whole_batch(model, cost, dataset):
    model.bind(dataset)
    cost.setup(model, dataset)
    return next(dataset.iterator(num_batches=1, data_specs=cost.get_data_specs(model)))


@pytest.mark.parametrize(
    ("stack", "cost"),
    [
        *((stack, costs.Default) for stack in STACKS),
        ("recurrent", costs.SquaredError),
        ("dense", costs.CategoricalCrossEntropy),
        ("gru", costs.BinaryCrossEntropy),
    ],
)
def test_padding_changes_neither_cost_nor_gradient(stack, cost):
    model, cost = MLP(STACKS[stack]()), cost()
    batch = whole_batch(model, cost, tagged())
    tight = value_and_gradients(model, cost, batch)
    assert tight.isfinite().all() and tight[1:].any()
    torch.testing.assert_close(value_and_gradients(model, cost, tuple(map(spread, batch))), tight, rtol=0, atol=1e-12)


@pytest.mark.parametrize("cost", [costs.Default, costs.CategoricalCrossEntropy])
def test_the_cost_of_a_batch_is_the_mean_over_the_steps_of_its_sequences_alone(cost):
    model, cost = MLP([LSTM(5, bidirectional=True), Softmax()]), cost()
    batch = whole_batch(model, cost, dataset := tagged())
    singles = dataset.iterator(batch_size=1, data_specs=cost.get_data_specs(model))
    alone = torch.stack([value_and_gradients(model, cost, single) for single in singles])
    shares = torch.tensor(LENGTHS) / sum(LENGTHS)
    torch.testing.assert_close(value_and_gradients(model, cost, batch), shares @ alone)
    torch.testing.assert_close(cost.cost_per_example(model, batch), alone[:, 0] * shares * len(LENGTHS))


def test_steps_without_a_target_cost_nothing():
    model = MLP([Linear(3)], input_space=SPACE)
    inputs, (targets, mask) = SPACE.pad(X), SPACE.pad(X)
    mask[1:] = 0
    wanted = (model.y(inputs[0][0]) - targets[0]).square().sum(1).mean()
    torch.testing.assert_close(model.cost_from_X((inputs, (targets, mask))), wanted)
    with pytest.raises(InputError, match=r"equal \(time, examples\)"):
        model.cost_from_X((inputs, (targets[:2], mask[:2])))
    with pytest.raises(InputError, match="make the targets' mask 0"):
        costs.MissingTargetCost().expr(model, (inputs, (targets, mask)))


def test_the_cost_is_exact_where_probabilities_underflow():
    model = MLP([Softmax(3, no_affine=True)], input_space=SPACE)
    assert model.cost_from_X((SPACE.pad([[[0, 5000, 0]]]), SPACE.pad([[[1, 0, 0]]]))).item() == 5000


@pytest.mark.parametrize("batch_size", [2, 7])
def test_channels_are_exact_over_all_steps_whatever_the_batches(batch_size):
    model = MLP([Tanh(5), Softmax()])
    SGD(0.1, batch_size=batch_size, monitoring_dataset=tagged(pad_to_multiple=4)).setup(model, tagged())
    model.monitor()
    found = {name: channel.val_record[0] for name, channel in model.monitor.channels.items()}

    hidden, labels = model.h0(torch.tensor(np.concatenate(X))), np.concatenate(Y)
    p = model.y(hidden).detach().numpy()
    bits = -np.log2(p[np.arange(len(p)), labels]).mean()
    wanted = {"y_bpc": bits, "y_perplexity": 2**bits, "y_nll": bits * np.log(2), "y_mean_max_class": p.max(1).mean()}
    wanted |= {"y_misclass": (p.argmax(1) != labels).mean(), "h0_mean_x_mean_u": hidden.mean().item()}
    wanted |= {"h0_col_norms_max": model.h0.W.norm(dim=0).max().item()}
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, rel=1e-12)


def test_a_recurrent_layer_records_its_real_steps_only():
    model = MLP([LSTM(2)], input_space=SPACE, monitor_targets=False)
    tight, padded = (model.get_monitoring_channels(batch) for batch in (SPACE.pad(X), spread(SPACE.pad(X))))
    assert len(tight) == 12
    for name in tight:
        torch.testing.assert_close(tight[name].value, padded[name].value)


def test_dropout_leaves_the_mask_alone():
    model, seen = MLP([Sigmoid(50), GRU(2), Softmax()]), []
    batch = whole_batch(model, cost := costs.Dropout(), tagged())
    model.h1.register_forward_pre_hook(lambda _, inputs: seen.extend(*inputs))
    torch.manual_seed(0)
    cost.expr(model, batch)
    assert torch.equal(seen[1], batch[0][1])
    assert 0.45 < (seen[0][seen[1] == 1] == 0).double().mean() < 0.55


def test_an_ordinary_layer_keeps_its_names_limits_and_decay():
    model = MLP([LSTM(3), Softmax(max_col_norm=0.01, W_lr_scale=0.5)])
    decay = costs.WeightDecay({"y": 2.0})
    small_run(0, model, tagged(), cost=costs.SumOfCosts([costs.Default(), decay])).main_loop()
    assert list(model.get_named_params()) == ["h0.W", "h0.U", "h0.b", "y.W", "y.b"]
    assert model.layers[-1].W is model.y.W
    assert model.get_lr_scalers() == {model.y.W: 0.5}
    assert decay.expr(model, None).item() == pytest.approx(2 * 4 * 0.01**2)


@pytest.mark.parametrize("wrap", [lambda layer: layer, layers.EachStep])
def test_the_wrapper_of_a_layer_shows_in_no_name_and_passes_settings_on(wrap):
    model = MLP([wrap(layer := Tanh(2))], input_space=SPACE)
    assert list(model.get_named_params()) == ["y.W", "y.b"]
    assert model.y is layer and model.get_sublayers() == [layer]
    model.layers[0].W_lr_scale = 0.5
    assert model.get_lr_scalers() == {layer.W: 0.5}


def test_each_of_several_sequences_is_taken_step_by_step():
    towers = layers.CompositeLayer("towers", [dense := Tanh(2), GRU(2)], {0: [0], 1: [1]})
    model = MLP([layers.DropoutLayer(), towers], input_space=CompositeSpace([SPACE, SPACE]))
    data, mask = batch = SPACE.pad(X)
    assert all(torch.equal(own, mask) for _, own in model.fprop((batch, batch)))
    torch.testing.assert_close(model.eval().fprop((batch, batch))[0][0][mask == 1], dense(data[mask == 1]))


def test_a_pretrained_model_of_sequences_is_given_them_whole():
    content, batch = MLP([GRU(2)], input_space=SPACE), SPACE.pad(X)
    model = MLP([layers.PretrainedLayer("body", content)], input_space=SPACE)
    torch.testing.assert_close(model.fprop(batch), content.fprop(batch))


def test_predict_joins_batches_along_the_examples():
    model, batch = MLP([GRU(2), Softmax(4)], input_space=SPACE), SPACE.pad(X)
    data, mask = learnkit.predict(model, batch, batch_size=3)
    np.testing.assert_allclose(data, model.fprop(batch)[0].detach(), atol=1e-12)
    np.testing.assert_array_equal(mask, batch[1])


def test_a_classifier_of_whole_sequences_learns():
    """The class is the first symbol, which must be remembered over a varying number of others."""
    rng = np.random.RandomState(0)
    sequences = [rng.randint(3, size=rng.randint(1, 6)) for _ in range(60)]
    dataset = SequenceDataset(sequences, {"targets": [each[0] for each in sequences]}, {"features": 3})
    model = MLP([ProjectionLayer(4), LSTM(8, indices=[-1]), Softmax()])
    small_run(25, model, dataset, learning_rate=1.0, monitoring_dataset=dataset).main_loop()
    errors = model.monitor.channels["y_misclass"].val_record
    assert errors[0] > 0.3 and errors[-1] == 0


def train_under(engine, stack, dataset, **sgd):
    run = small_run(2, MLP(stack()), dataset, engine=engine, **sgd)
    run.main_loop()
    return run.model, run.algorithm.engine.functions["the training step"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("layer", [lambda: LSTM(3), lambda: Recurrent(3), lambda: GRU(3, reset_after=True)])
def test_a_step_with_a_recurrent_kernel_stays_eager_and_says_why(layer, dtype):
    torch.set_default_dtype(dtype)
    options = {"batch_size": 3, "monitoring_dataset": tagged()}
    model, step = train_under("compiled", lambda: [layer(), Softmax()], tagged(), **options)
    assert (step.why_eager, step.compilations) == ("it uses one of PyTorch's recurrent kernels", 0)
    assert_same_run(model, train_under("eager", lambda: [layer(), Softmax()], tagged(), **options)[0])


def test_changing_lengths_compile_at_most_eight_shapes(graphs):
    """The recorded graphs run as they are, since building native code for each would take minutes."""
    rng = np.random.RandomState(0)
    sequences = {name: [rng.randint(3, size=length) for length in range(1, 13)] for name in ("features", "targets")}

    def train(engine, multiple):
        dataset = SequenceDataset(sequences, labels={"features": 3}, pad_to_multiple=multiple)
        return train_under(engine, lambda: [Softmax()], dataset, batch_size=1)

    eager, _ = train("eager", 1)
    for multiple, shapes in [(1, 8), (4, 3)]:
        model, step = train("compiled", multiple)
        assert (step.why_eager, step.compilations) == (None, shapes)
        np.testing.assert_allclose(model.get_param_vector(), eager.get_param_vector(), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "stack",
    [
        lambda: [GRU(3), Softmax()],
        lambda: [layers.PositionalEncoding(), Attention(4, heads=2), Softmax()],
    ],
)
def test_other_steps_compile_and_give_the_same_weights(stack):
    dataset = tagged(pad_to_multiple=6)
    options = {"batch_size": 3, "train_iteration_mode": "even_shuffled_sequential"}
    model, step = train_under("compiled", stack, dataset, **options)
    assert (step.why_eager, step.compilations, step.ran_compiled) == (None, 1, True)
    eager, _ = train_under("eager", stack, dataset, **options)
    np.testing.assert_allclose(model.get_param_vector(), eager.get_param_vector(), atol=1e-10)
