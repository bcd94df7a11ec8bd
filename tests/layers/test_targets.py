"""An output that cannot fit its targets is refused before training."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import learnkit
from learnkit import InputError, costs
from learnkit.algorithms import DefaultTrainingAlgorithm
from learnkit.datasets import CombinedDataset, DenseDesignMatrix, SequenceDataset, TorchDataset, VectorSpacesDataset
from learnkit.layers import (
    CompositeLayer,
    ConvElemwise,
    DropoutLayer,
    FlattenerLayer,
    Layer,
    Linear,
    Sigmoid,
    SigmoidConvNonlinearity,
    Softmax,
    Tanh,
)
from learnkit.models import MLP, RBM, VAE, Autoencoder, TorchModel, dbm, vae
from learnkit.spaces import CompositeSpace, Conv2DSpace, SequenceSpace, VectorSpace
from tests.helpers import blobs, small_run

VECTORS = VectorSpace(3)
CONFIG = """\
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.TableDataset {{path: t.csv, target: {target}}}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:{hidden}
    - !obj:{last}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.1
  batch_size: 10
  cost: !obj:learnkit.costs.{cost}
  termination_criterion: !obj:learnkit.termination.EpochCounter {{max_epochs: 1}}
"""
HIDDEN, SOFTMAX = "learnkit.layers.Linear {dim: 2}", "learnkit.layers.Softmax {}"
FROM_LOGITS = "CategoricalCrossEntropy {from_logits: true}"
NO_AFFINE = "learnkit.layers.Softmax {no_affine: true}"


def set_up(model, dataset, cost=None):
    small_run(1, model, dataset, cost=cost).setup()


def with_last_row(row, rows=3000):
    """One-hot rows, as both the inputs and the targets, but for the last."""
    values = np.vstack([np.eye(2)[np.arange(rows - 1) % 2], row])
    return DenseDesignMatrix(X=values, y=values)


def make_vae(*layers, **options):
    decoder = vae.BernoulliVector(MLP(list(layers)), **options)
    return VAE(nhid=2, posterior=vae.DiagonalGaussian(MLP([Tanh(2)])), conditional=decoder)


@pytest.mark.parametrize(
    ("target", "hidden", "last", "cost", "line", "message"),
    [
        ("kind", HIDDEN, "learnkit.layers.Softmax {n_classes: 1}", "Default {}", 6, "has one unit"),
        ("kind", "learnkit.layers.Softmax {n_classes: 1}", SOFTMAX, "Default {}", 5, "has one unit"),
        ("kind", HIDDEN, "learnkit.layers.Linear {dim: 1}", FROM_LOGITS, 10, "has one."),
        ("kind", "torch.nn.Softmax {dim: 1}", NO_AFFINE, "Default {}", 6, "the softmax of Softmax 'h0'"),
        ("kind", HIDDEN, SOFTMAX, FROM_LOGITS, 10, "needs logits"),
        ("size", HIDDEN, "learnkit.layers.Sigmoid {}", "Dropout {}", 6, "from 0 to 1"),
        ("size", HIDDEN, "learnkit.layers.Tanh {}", "SquaredError {}", 6, "standardised"),
        ("size", HIDDEN, "learnkit.layers.RectifiedLinear {}", "AbsoluteError {}", 6, "standardised"),
        ("size", HIDDEN, "learnkit.layers.Softplus {}", "SquaredError {}", 6, "standardised"),
        ("size", "torch.nn.LazyLinear {out_features: 1}", "torch.nn.Sigmoid {}", "SquaredError {}", 6, "standardised"),
        ("kind", HIDDEN, SOFTMAX, "WeightDecay {coeffs: {ho: 0.1, h00: 1}}", 10, "names no layer 'ho'"),
        ("kind", "learnkit.layers.ConvElemwise {output_channels: 1, kernel_shape: 1, pool_shape: 2}", SOFTMAX,
         "Default {}", 5, "no pool_type"),
    ],
)  # fmt: skip
def test_a_dry_run_points_at_the_line(target, hidden, last, cost, line, message, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, size = np.random.RandomState(0).randn(2, 40)
    pd.DataFrame({"a": a, "size": size, "kind": (a > 0).astype(int)}).to_csv("t.csv", index=False)
    (tmp_path / "c.yaml").write_text(CONFIG.format(target=target, hidden=hidden, last=last, cost=cost))
    outcome = command("train", "c.yaml", "--dry-run")
    assert outcome.status != 0
    assert f"c.yaml:{line}:" in outcome.err
    assert message in " ".join(outcome.err.split())


@pytest.mark.parametrize(
    ("make", "space", "wrong"),
    [
        (lambda: MLP([Sigmoid(2)]), VECTORS, -1),
        (lambda: FlattenerLayer(CompositeLayer("y", [Linear(1), Sigmoid(2, "bits")])), VECTORS, 2),
        (lambda: ConvElemwise(1, 1, "y", SigmoidConvNonlinearity()), Conv2DSpace((2, 2), 1), 255),
    ],
)
def test_a_sigmoid_is_found_in_any_container(make, space, wrong):
    model = MLP([make()], input_space=space)
    zeros = model.get_target_space().get_origin_batch(4)
    model.check_targets(zeros + 1)
    with pytest.raises(InputError, match=f"from 0 to 1, but finds {wrong} in"):
        model.check_targets(zeros + wrong)


def test_only_the_real_steps_of_sequences_count():
    model = MLP([Sigmoid(1)], input_space=SequenceSpace(VECTORS))
    data, mask = torch.tensor([[[1.0]], [[-7.0]]]), torch.tensor([[1.0], [0.0]])
    model.check_targets((data, mask))
    with pytest.raises(InputError, match="finds -7 to 1"):
        model.check_targets((data, torch.ones_like(mask)))


@pytest.mark.parametrize(
    ("make", "cost"),
    [
        (lambda: MLP([Sigmoid()]), costs.Default),
        (
            lambda: MLP([Sigmoid()]),
            lambda: costs.SumOfCosts([costs.WeightDecay(1), costs.WeightNoise(costs.Dropout())]),
        ),
        (lambda: MLP([Sigmoid()]), lambda: costs.MethodCost("cost_from_X")),
        (lambda: MLP([Sigmoid()]), costs.MissingTargetCost),
        (lambda: MLP([Sigmoid()]), costs.SquaredError),
        (lambda: MLP([Softmax()]), costs.Default),
        (lambda: MLP([Linear()]), lambda: costs.BinaryCrossEntropy(from_logits=True)),
        (lambda: MLP([Softmax()]), costs.CategoricalCrossEntropy),
        (lambda: Autoencoder(2, 3, "sigmoid", "sigmoid"), costs.MeanBinaryCrossEntropy),
        (lambda: make_vae(Tanh(2)), vae.VAECriterion),
        (lambda: RBM(2, 3), costs.CDk),
        (lambda: dbm.DBM(hidden_layers=[dbm.BinaryVectorMaxPool(2)]), dbm.VariationalPCD),
    ],
)
def test_the_last_row_of_the_data_counts_too(make, cost):
    set_up(make(), with_last_row([0.5, 0.5]), cost())
    with pytest.raises(InputError, match=r"0 to 255|sums of 1 to 255"):
        set_up(make(), with_last_row([255, 0]), cost())


@pytest.mark.parametrize("row", [[1, 1], [0, 0]])
def test_a_softmax_needs_one_class_for_each_example(row):
    with pytest.raises(InputError, match="sum to 1"):
        set_up(MLP([Softmax()]), with_last_row(row))


def test_costs_that_the_algorithm_does_not_minimise_are_judged_too():
    data, recorded = with_last_row([0, 9]), {"bits": costs.BinaryCrossEntropy(from_logits=True)}
    with pytest.raises(InputError, match="finds 0 to 9"):
        small_run(1, MLP([Linear()]), data, monitoring_dataset=data, monitoring_costs=recorded).setup()
    with pytest.raises(InputError, match="use a GaussianBinaryRBM"):
        DefaultTrainingAlgorithm(10).setup(RBM(2, 3), data)


def test_a_binary_cross_entropy_of_a_softmax_is_that_of_its_probabilities():
    model, X, Y = MLP([Softmax(3)], nvis=3), 3 * torch.eye(3), torch.eye(3)
    expected = nn.functional.binary_cross_entropy(model.fprop(X), Y, reduction="none").sum(1)
    torch.testing.assert_close(costs.BinaryCrossEntropy().cost_per_example(model, (X, Y)), expected)


def test_each_head_is_held_to_its_own_targets():
    def make():
        return MLP([FlattenerLayer(CompositeLayer("y", [Linear(1), Tanh(1, "bounded")]))])

    set_up(make(), with_last_row([255, 0]), costs.SquaredError())
    with pytest.raises(InputError, match="the tanh of Tanh 'bounded'"):
        set_up(make(), with_last_row([0, 255]), costs.SquaredError())


def test_missing_and_masked_targets_may_be_anything():
    set_up(MLP([Softmax()]), with_last_row([-1, -1]), costs.MissingTargetCost())
    X, y = np.zeros((20, 1)), np.arange(20.0)[:, None]
    specs = CompositeSpace([VectorSpace(1)] * 3), ("features", "targets", "known")
    cost = costs.BinaryCrossEntropy(mask_source="known")
    set_up(MLP([Sigmoid(1)]), VectorSpacesDataset((X, y, 1.0 * (y < 2)), specs), cost)
    with pytest.raises(InputError, match="finds 0 to 2 "):
        set_up(MLP([Sigmoid(1)]), VectorSpacesDataset((X, y, 1.0 * (y < 3)), specs), cost)


def test_a_cost_is_judged_on_its_own_sources():
    dataset = CombinedDataset({"good": with_last_row([0, 1]), "bad": with_last_row([0, 9])})
    set_up(MLP([Sigmoid()]), dataset)
    with pytest.raises(InputError, match="finds 0 to 9"):
        set_up(MLP([Sigmoid()]), dataset, costs.OnSources(sources={"targets": "bad_targets"}))


@pytest.mark.parametrize("cost", [costs.Default, costs.BinaryCrossEntropy])
def test_sorted_data_that_is_not_looked_up(cost):
    values = np.linspace(0, 2, 500, dtype="float32")[:, None]
    steps = [np.tile(value, (1 + index % 3, 1)) for index, value in enumerate(values)]
    for dataset in (
        TorchDataset(list(zip(values, values, strict=True))),
        SequenceDataset({"features": steps, "targets": steps}),
    ):
        with pytest.raises(InputError, match="from 0 to 1"):
            set_up(MLP([Sigmoid(1)]), dataset, cost())


def test_a_subclass_with_a_cost_of_its_own_takes_any_targets():
    class Squared(Sigmoid):
        cost_per_unit = Linear.cost_per_unit

    class Signed(costs.CostWrapper):
        def expr(self, model, data, **kwargs):
            return super().expr(model, (data[0], (data[1] + 1) / 2))

    set_up(MLP([Squared()]), with_last_row([-1, 1]))
    set_up(MLP([Sigmoid()]), with_last_row([-1, 1]), Signed())


class Ending(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.linear, self.function = nn.Linear(5, 3), function

    def forward(self, X):
        return self.function(self.linear(X)).reshape(-1, 3).clone()


@pytest.mark.parametrize(
    ("make", "cost"),
    [
        (lambda: MLP([MLP([Softmax(3)]), DropoutLayer(), Softmax(no_affine=True)]), None),
        (lambda: MLP([Softmax(3), Softmax(3, no_affine=True), Softmax()]), None),
        (lambda: MLP([Ending(torch.sigmoid), Softmax(no_affine=True)]), None),
        (lambda: MLP([Sigmoid(3), nn.Sigmoid()]), costs.BinaryCrossEntropy()),
        (lambda: TorchModel(Ending(lambda z: z.softmax(1))), costs.CategoricalCrossEntropy(from_logits=True)),
        (lambda: TorchModel(Ending(nn.LogSoftmax(1))), costs.BinaryCrossEntropy(from_logits=True)),
    ],
)
def test_probabilities_are_not_taken_for_logits(make, cost):
    with pytest.raises(InputError, match="Leave one of the two out"):
        set_up(make(), blobs(), cost)


@pytest.mark.parametrize("last", [lambda: Sigmoid(2), nn.Sigmoid])
def test_a_bernoulli_decoder_gives_logits(last):
    with pytest.raises(InputError, match="BernoulliVector needs logits"):
        set_up(make_vae(Linear(2), last(), output_layer_required=False), with_last_row([0, 1]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: MLP([Softmax(3), Softmax()]),
        lambda: MLP([Ending(nn.LogSoftmax(1)), Softmax(no_affine=True)]),  # The softmax undoes just the logarithm.
        lambda: MLP([Ending(lambda z: z.sigmoid().mul_(30)), Softmax(no_affine=True)]),
        lambda: MLP([Ending(lambda z: z.sigmoid().softmax(1)), Softmax()]),
    ],
)
def test_what_only_looks_like_twice_is_allowed(make):
    set_up(make(), blobs())


def test_a_softmax_of_one_unit_in_a_dbm_or_a_module():
    with pytest.raises(InputError, match="has one unit"):
        set_up(dbm.DBM(hidden_layers=[dbm.Softmax(1)]), with_last_row([0, 1]), dbm.VariationalPCD())
    with pytest.raises(InputError, match="one unit"):
        set_up(MLP([Linear(1), nn.Softmax(1)]), blobs(classes=2), costs.BinaryCrossEntropy())


@pytest.mark.parametrize(
    ("labels", "message"),
    [([1, 2, 3], "from 1 to 3.*subtracting 1"), ([-1, 1], "from -1 to 1.*adding 1"), ([2, 4, 9], "2 to 9.*3 occur")],
)
def test_a_message_gives_the_true_range_of_labels(labels, message):
    y = np.repeat(labels, 300)
    steps = [[label] * (1 + index % 2) for index, label in enumerate(y)]
    for dataset in (
        DenseDesignMatrix(X=np.zeros((len(y), 2)), y=y),
        SequenceDataset({"features": steps, "targets": steps}),
    ):
        with pytest.raises(InputError, match=message):
            set_up(MLP([Softmax(3)]), dataset)


class Pairs(Layer):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def fprop(self, state_below):
        return state_below.reshape(self.rows, 5)


def test_a_models_batch_size_need_not_divide_the_data():
    def train(layer, own=None, given=None):
        model = MLP([layer, Softmax()], batch_size=own)
        small_run(1, model, batch_size=given, monitoring_dataset=blobs(23)).main_loop()
        return learnkit.predict(model, blobs().X)

    np.testing.assert_array_equal(train(Tanh(3), own=15), train(Tanh(3), given=15))
    np.testing.assert_array_equal(train(Pairs(-1), own=15), train(Pairs(-1), given=15))
    with pytest.raises(InputError, match="Set train_iteration_mode to even_shuffled_sequential"):
        train(Pairs(15), own=15)
