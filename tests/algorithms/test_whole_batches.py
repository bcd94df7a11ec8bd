"""However a batch is cut, for ``accumulate`` or for monitoring, the result is that of the whole."""

import numpy as np
import pytest
import torch
from torch import nn

from learnkit import InputError
from learnkit.algorithms import FlatObjective
from learnkit.costs import CarryState, CostWrapper, Default, Dropout, SquaredError, SumOfCosts, WeightDecay
from learnkit.datasets import SequenceDataset, VectorSpacesDataset
from learnkit.engine import batch_mean, masked_mean
from learnkit.layers import GRU, BatchNormalization, Linear, Softmax, Tanh
from learnkit.models import MLP
from learnkit.monitoring import joining
from learnkit.spaces import CompositeSpace, VectorSpace
from learnkit.spaces.arrays import to_device
from tests.helpers import assert_same_run, blobs, records, run_in_pieces, small_run

pytestmark = pytest.mark.usefixtures("float64")

LARGEST = [0]


def note_size(module, inputs):
    if module.training:
        LARGEST[0] = max(LARGEST[0], inputs[0].shape[0])


def masked_rows():
    """The first rows are nearly all masked, and one batch of four is wholly so."""
    rng = np.random.RandomState(0)
    known = 1.0 * (rng.rand(40, 1) < np.linspace(0.1, 1, 40)[:, None])
    known[4:8] = 0
    arrays = {"features": rng.randn(40, 5), "targets": rng.randn(40, 2), "known": known, "other": known[::-1].copy()}
    arrays["weights"] = rng.rand(40, 1)
    spaces = CompositeSpace([VectorSpace(array.shape[1]) for array in arrays.values()])
    return VectorSpacesDataset(tuple(arrays.values()), (spaces, tuple(arrays)))


def sequences():
    rng = np.random.RandomState(0)
    lengths = rng.randint(1, 9, 40)
    return SequenceDataset({name: [rng.randn(length, 2) for length in lengths] for name in ("features", "targets")})


class Of(Default):
    def __init__(self, term):
        self.term = term

    def expr(self, model, data):
        outputs = model.fprop(data[0])
        return model.cost(data[1], outputs) + self.term(outputs, data[0])


class Counting(Default):
    calls = 0

    def expr(self, model, data):
        self.calls += model.training
        return super().expr(model, data) * (1 if self.calls < 4 else 2)


class Centring(CostWrapper):
    def __init__(self):
        super().__init__()
        self.centre = torch.zeros(5)

    def get_gradients(self, model, data):
        gradients, _ = super().get_gradients(model, (data[0] - self.centre, data[1]))
        return gradients, {self.centre: 0.5 * self.centre + 0.5 * data[0].mean(0)}


class UpdatingLater(CostWrapper):
    def get_gradients(self, model, data):
        gradients, _ = super().get_gradients(model, data)
        if model.monitor.get_batches_seen() < 2:
            return gradients, {}
        return {key: value for key, value in gradients.items() if key is not model.y.b}, {model.y.b: model.y.b / 2}


class RootOfMasked(SquaredError):
    def expr(self, model, data):
        return super().expr(model, data).add(1).sqrt()


class WholeCost(Linear):
    def cost(self, Y, Y_hat):
        return (Y - Y_hat).abs().mean()


def regression(cost):
    return {"dataset": masked_rows(), "model": MLP([Tanh(4), Linear(2)]), "cost": cost}


def two_masks():
    return SumOfCosts([SquaredError(mask_source="known"), [0.5, SquaredError(mask_source="other")], WeightDecay(0.1)])


MEANS = {
    "mask": lambda: regression(SquaredError(mask_source="known")),
    "weights and mask": lambda: regression(SquaredError("weights", "known", [1, 3])),
    "two masks in a sum": lambda: regression(two_masks()),
    "sequences": lambda: {"dataset": sequences(), "model": MLP([GRU(3), Linear(2)])},
    "loss on sequences": lambda: {"dataset": sequences(), "model": MLP([GRU(3), Linear(2)]), "cost": SquaredError()},
    "own layer on sequences": lambda: {"dataset": sequences(), "model": MLP([GRU(3), WholeCost(2)])},
    "own mean": lambda: {"cost": Of(lambda outputs, X: outputs.square().mean())},
    "own masked mean": lambda: {"cost": Of(lambda outputs, X: masked_mean(outputs, X[:, :1] > 1))},
}
OTHERS = {
    "sum": lambda: {"cost": Of(lambda outputs, X: 0.01 * outputs.square().sum())},
    "sum that starts at zero": lambda: {"cost": Of(lambda outputs, X: (outputs - 0.9).relu().sum())},
    "plain masked mean": lambda: {
        "cost": Of(lambda p, X: (p[:, 0] * (X[:, 0] > 0)).sum() / (X[:, 0] > 0).sum().add(1))
    },
    "statistic": lambda: {"cost": Of(lambda outputs, X: batch_mean(outputs).square().sum())},
    "mixing rows": lambda: {"cost": Of(lambda outputs, X: (outputs * outputs[torch.randperm(len(X))]).mean())},
    "function of a masked mean": lambda: regression(RootOfMasked(mask_source="known")),
    "counter": lambda: {"cost": Counting()},
    "updates": lambda: {"cost": Centring()},
    "updates that begin later": lambda: {"cost": UpdatingLater()},
    "batch normalisation": lambda: {"model": MLP([Tanh(6), BatchNormalization(), Softmax(3)], nvis=5)},
    "PyTorch's normalisation": lambda: {"model": MLP([Tanh(6), nn.BatchNorm1d(6), Softmax(3)], nvis=5)},
}


def train(make, **options):
    (run := small_run(6, learning_rate=0.5 if make in OTHERS.values() else 0.1, **make() | options)).main_loop()
    return run


@pytest.mark.parametrize("engine", ["eager", "compiled"])
@pytest.mark.parametrize("name", MEANS | OTHERS)
def test_accumulating_gives_the_step_of_one_batch(name, engine, graphs, caplog):
    make = (MEANS | OTHERS)[name]
    whole, pieces = train(make, batch_size=16), train(make, batch_size=4, accumulate=4, engine=engine)
    torch.testing.assert_close(pieces.model.state_dict(), whole.model.state_dict(), rtol=0, atol=1e-10)
    assert ("in one piece" in caplog.text) == (name in OTHERS)


@pytest.mark.parametrize("name", ["two masks in a sum", "own mean", "own masked mean"])
def test_a_mean_never_sees_more_than_a_piece(name):
    run = small_run(2, **MEANS[name](), batch_size=4, accumulate=4)
    run.model.h0.register_forward_pre_hook(note_size)
    run.setup()
    LARGEST[0] = 0
    run.main_loop()
    assert LARGEST == [4]


def test_a_declared_mean_is_not_checked_but_a_subclass_of_it_is():
    calls = []

    class Declared(Dropout):
        is_mean = True

        def expr(self, model, data):
            calls.append(len(data[0]))
            return super().expr(model, data)

    class Changed(Declared):
        def expr(self, model, data):
            return super().expr(model, data) + 0

    for kind, evaluations in {Declared: 1, Changed: 3}.items():
        (run := small_run(1, cost=SumOfCosts([kind()]), batch_size=5, accumulate=2)).setup()
        calls.clear()
        run.main_loop()
        assert sum(calls) == 40 * evaluations


@pytest.mark.slow
@pytest.mark.parametrize("name", MEANS)
def test_the_objective_is_the_same_at_any_monitoring_batch_size(name, graphs):
    def observe(size, engine):
        options = MEANS[name]()
        monitoring = {"monitoring_dataset": options.get("dataset", blobs()), "monitoring_batch_size": size}
        (run := small_run(2, **options, **monitoring, engine=engine)).main_loop()
        return [values for key, (values, *_) in records(run.model).items() if key.startswith(("objective", "term_"))]

    for size, engine in [(1, "eager"), (4, "compiled"), (17, "eager")]:
        np.testing.assert_allclose(observe(size, engine), observe(40, "eager"), rtol=1e-10)


def weigh(probabilities, X):
    weights = X[:, 0].relu()
    return (probabilities[:, 0] * weights).sum() / weights.sum().clamp(min=1)


class ClassWeighted(Softmax):
    def cost(self, Y, Y_hat):
        return nn.functional.nll_loss(Y_hat.log(), Y.argmax(1), weight=Y.new_tensor([1, 5, 0.2]))


WEIGHTED = {
    "by hand": lambda: {"cost": Of(weigh)},
    "in a sum": lambda: {"cost": SumOfCosts([WeightDecay(0.1), [2.0, Of(weigh)]])},
    "in a layer": lambda: {"model": MLP([Tanh(6), ClassWeighted(3)], nvis=5)},
}


@pytest.mark.parametrize(("size", "batches", "rows"), [(1, None, 40), (7, None, 40), (None, 3, 40), (4, 5, 20)])
@pytest.mark.parametrize("name", WEIGHTED)
def test_a_cost_that_weighs_by_itself_is_recorded_as_on_one_whole_batch(name, size, batches, rows):
    monitoring = {"monitoring_dataset": blobs(), "monitoring_batch_size": size, "monitoring_batches": batches}
    (run := small_run(2, **WEIGHTED[name](), **monitoring)).main_loop()
    cost, channels = run.algorithm.cost, run.model.monitor.channels
    whole = to_device(next(blobs().iterator("sequential", rows, data_specs=cost.get_data_specs(run.model))), None)
    expected = {"objective": cost.expr(run.model, whole)} | cost.get_monitoring_channels(run.model, whole)
    for key, value in expected.items():
        assert channels[key].val_record[-1] == pytest.approx(value.item(), rel=1e-10)


SIZED = {
    "sum": lambda p, X: p[:, 0].sum(),
    "sum of a few late rows": lambda p, X: (p[:, 0] * (X[:, 2] > 3.5)).sum(),
    "contrast": lambda p, X: (p @ p.T).logsumexp(1).mean(),
    "ranking": lambda p, X: p[:, 0].logcumsumexp(0).mean(),
    "limited": lambda p, X: (p[:, 0] * torch.ones(32)[: len(p)]).mean(),
}


@pytest.mark.parametrize("seed", range(4))
def test_noise_does_not_decide_whether_batches_are_joined(seed):
    def observe(size):
        options = {"cost": Dropout(), "monitoring_dataset": blobs(), "monitoring_batch_size": size}
        (run := small_run(1, **WEIGHTED["in a layer"](), **options, train={"seed": seed})).main_loop()
        return run.model.monitor.channels["objective"].val_record

    assert observe(3) == observe(7)


@pytest.mark.parametrize("term", SIZED.values(), ids=SIZED)
def test_a_cost_whose_meaning_has_the_batch_size_in_it_is_recorded_batch_by_batch(term):
    (run := small_run(1, cost=Of(term), monitoring_dataset=blobs(), monitoring_batch_size=5)).main_loop()
    batches = blobs().iterator("sequential", 5, data_specs=run.algorithm.cost.get_data_specs(run.model))
    expected = np.mean([run.algorithm.cost.expr(run.model, to_device(batch, None)).item() for batch in batches])
    assert run.model.monitor.channels["objective"].val_record[-1] == pytest.approx(expected, rel=1e-10)


def test_joined_monitoring_batches_stay_within_their_memory(monkeypatch):
    monkeypatch.setattr(joining, "_MOST_BYTES", 200_000)
    sizes = []
    run = small_run(0, cost=Of(weigh), monitoring_dataset=blobs(5000), monitoring_batch_size=5)
    run.model.h0.register_forward_pre_hook(lambda module, inputs: sizes.append(len(inputs[0])))
    run.main_loop()
    assert 5 < max(sizes) < 200_000 / (5 * 8)


def test_the_masked_cost_is_the_mean_over_the_rows_that_are_known():
    options = regression(SquaredError(mask_source="known"))
    (run := small_run(0, **options, monitoring_dataset=options["dataset"], batch_size=3)).main_loop()
    X, Y, known = options["dataset"].get(["features", "targets", "known"], np.arange(40))
    expected = ((run.model(X).detach().numpy() - Y) ** 2).sum(1)[known[:, 0] > 0].mean()
    assert run.model.monitor.channels["objective"].val_record == [pytest.approx(expected)]
    flat = FlatObjective(run.model, options["dataset"], options["cost"], batch_size=7)
    assert flat(flat.get_vector())[0] == pytest.approx(expected)


def test_masked_mean_ignores_what_it_masks():
    values, mask = torch.tensor([[1.0, torch.nan], [3.0, 8.0]]), torch.tensor([[1, 0], [2, 1]])
    assert (masked_mean(values, mask), masked_mean(values, 0 * mask)) == (15 / 4, 0)


def test_it_resumes_exactly_with_noise_and_masks():
    def make():
        options = MEANS["sequences"]() | {"cost": Dropout()}
        return small_run(3, **options, monitoring_dataset=options["dataset"], batch_size=4, accumulate=3)

    (whole := make()).main_loop()
    assert_same_run(run_in_pieces(make, [2, 4, 9]).model, whole.model)


def test_carried_state_needs_a_stream_for_each_example_of_the_whole_batch():
    X = [np.zeros((9, 2))] * 4
    dataset = SequenceDataset({"features": X, "targets": X}, sequence_length=3, streams=2)
    with pytest.raises(InputError, match="A batch of 4 examples needs as many streams"):
        small_run(1, MLP([GRU(3), Linear()]), dataset, cost=CarryState(), batch_size=2, accumulate=2).setup()
