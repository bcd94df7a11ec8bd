"""A PyTorch user's module, loss and data train as they are, and as a plain loop would train them."""

import collections
import copy
import dataclasses
import logging

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils import data

import learnkit
from learnkit import InputError, Train
from learnkit.algorithms import BGD, SGD
from learnkit.costs import CategoricalCrossEntropy, Cost, DefaultDataSpecsMixin, FunctionCost, SumOfCosts, WeightDecay
from learnkit.datasets import Digits, HeldOut, Split, TextDataset, TorchDataset
from learnkit.layers import Linear, Sigmoid, Softmax, Tanh
from learnkit.models import MLP, get_layer_output
from learnkit.termination import BatchCounter, EpochCounter
from learnkit.testing import check_cost
from tests.helpers import assert_same_run, blobs, records, run_in_pieces, small_run

pytestmark = pytest.mark.usefixtures("float64")


class Bags(nn.Module):
    """It cannot be called on one tensor, so any call that is not the cost's fails."""

    def __init__(self):
        super().__init__()
        self.layers = 2
        self.embed = nn.Embedding(9, 4)
        self.head = nn.Sequential(nn.Tanh(), nn.Linear(4, 3))

    def forward(self, tokens, *, owners, bags):
        vectors = self.embed(tokens)
        return self.head(vectors.new_zeros(bags, 4).index_add(0, owners, vectors))

    def get_weights(self):
        return "the user's"


def make_bags(size=22, seed=0):
    rng = np.random.RandomState(seed)
    return [(torch.from_numpy(rng.randint(9, size=rng.randint(1, 6))), row % 3) for row in range(size)]


def join(items):
    tokens, labels = zip(*items, strict=True)
    owners = torch.repeat_interleave(torch.tensor([len(each) for each in tokens]))
    return {
        "inputs": {"tokens": torch.cat(tokens), "owners": owners, "bags": len(items)},
        "labels": torch.tensor(labels),
    }


def loss(model, batch):
    labels = batch.pop("labels")
    logits = model(**batch["inputs"])
    return {"loss": F.cross_entropy(logits, labels), "error": (logits.argmax(1) != labels).double().mean(), "z": logits}


class Loss(Cost):
    def expr(self, model, data):
        return F.cross_entropy(model(**data["inputs"]), data["labels"]) + 0 * model.embed.weight.sum()


def pair_loss(model, batch):
    x, y = batch
    return F.cross_entropy(model(x), y.flatten())


def new(kind=Bags, *arguments):
    torch.manual_seed(0)
    return kind(*arguments)


def make_pairs(rows=24):
    generator = torch.Generator().manual_seed(0)
    return data.TensorDataset(torch.randn(rows, 5, generator=generator), torch.arange(rows) % 3)


def train_by_hand(net, loader, function, epochs=2, decay=0.0):
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            value = function(net, batch)
            penalty = sum(each.square().sum() for each in net.parameters() if each.ndim > 1)
            ((value["loss"] if isinstance(value, dict) else value) + decay * penalty).backward()
            optimizer.step()
    return net


def train(dataset, net, cost, epochs=2, **sgd):
    run = Train(dataset, net, SGD(0.1, cost, termination_criterion=EpochCounter(epochs), **sgd))
    run.main_loop()
    return run


def assert_same_weights(net, other):
    torch.testing.assert_close(net.state_dict(), other.state_dict(), rtol=0, atol=1e-12)


@pytest.mark.parametrize("engine", ["eager", "compiled"])
@pytest.mark.parametrize(
    "cost", [loss, Loss(), SumOfCosts([[0.5, loss], [0.5, Loss()]])], ids=["function", "class", "sum"]
)
@pytest.mark.usefixtures("graphs")
def test_ragged_batches_train_as_in_a_plain_loop(cost, engine):
    loader = data.DataLoader(make_bags(), 4, collate_fn=join)
    run = train(loader, new(), cost, engine=engine, monitoring_dataset={"valid": loader})
    assert_same_weights(run.model, train_by_hand(new(), loader, loss))
    assert run.model.monitor.get_examples_seen() == 44
    assert run.algorithm.ran_compiled() == (engine == "compiled")
    whole = loss(run.model.module, join(make_bags()))
    assert run.model.monitor.channels["valid_objective"].val_record[-1] == pytest.approx(whole["loss"].item())


def test_a_functions_further_numbers_are_channels_and_it_sums_with_built_in_costs():
    dataset = TorchDataset(make_bags(), collate_fn=join)
    cost = SumOfCosts([loss, WeightDecay(0.01)])
    run = train(
        dataset, new(), cost, batch_size=5, train_iteration_mode="sequential", monitoring_dataset={"v": dataset}
    )
    wanted = train_by_hand(new(), data.DataLoader(make_bags(), 5, collate_fn=join), loss, decay=0.01)
    assert_same_weights(run.model, wanted)
    channels, whole = run.model.monitor.channels, loss(wanted, join(make_bags()))
    assert channels["v_error"].val_record[-1] == pytest.approx(whole["error"].item())
    assert channels["v_term_0_loss"].val_record[-1] == pytest.approx(whole["loss"].item())
    assert "v_z" not in channels


def test_accumulating_collates_each_piece_by_itself():
    sizes = []

    def watched(model, batch):
        sizes.append(batch["inputs"]["bags"])
        return loss(model, batch)

    loader = data.DataLoader(make_bags(24), 4, collate_fn=join)
    run = train(loader, new(), FunctionCost(watched, is_mean=True), accumulate=2)
    assert_same_weights(run.model, train_by_hand(new(), data.DataLoader(make_bags(24), 8, collate_fn=join), loss))
    assert max(sizes) == 4


def seeded():
    return torch.Generator().manual_seed(3)


LOADERS = {
    "shuffled": lambda: data.DataLoader(make_pairs(), 5, shuffle=True, generator=seeded()),
    "drop_last": lambda: data.DataLoader(make_pairs(), 5, drop_last=True),
    "subset": lambda: data.DataLoader(make_pairs(), 4, sampler=data.SubsetRandomSampler(range(3, 13), seeded())),
    "weighted": lambda: data.DataLoader(
        make_pairs(), 4, sampler=data.WeightedRandomSampler(range(24), 9, True, seeded())
    ),
    "buckets": lambda: data.DataLoader(make_pairs(), batch_sampler=[[0, 1], [5, 3, 2, 9], [7]]),
    "prebatched": lambda: data.DataLoader([make_pairs()[:4], make_pairs()[4:11]], batch_size=None),
    "stream": lambda: data.DataLoader(Stream(), 5, drop_last=True),
}


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(list(make_pairs()))


@pytest.mark.parametrize("make_loader", LOADERS.values(), ids=LOADERS)
def test_a_loader_keeps_its_own_batches_also_when_resumed(make_loader):
    def make_run():
        loader = make_loader()
        algorithm = SGD(0.1, pair_loss, termination_criterion=EpochCounter(3), monitoring_dataset={"train": loader})
        return Train(loader, new(nn.Linear, 5, 3), algorithm)

    run = run_in_pieces(make_run, [1, 4])
    assert_same_weights(run.model, train_by_hand(new(nn.Linear, 5, 3), make_loader(), pair_loss, epochs=3))


def test_a_monitored_loader_sees_only_its_samplers_rows():
    pairs = make_pairs()
    valid = data.DataLoader(pairs, 3, sampler=data.SubsetRandomSampler(range(20, 24)))
    for cost in (pair_loss, nn.CrossEntropyLoss(), CategoricalCrossEntropy(from_logits=True)):
        run = train(data.DataLoader(pairs, 8), new(nn.Linear, 5, 3), cost, monitoring_dataset={"valid": valid})
        found = run.model.monitor.channels["valid_objective"].val_record[-1]
        assert found == pytest.approx(pair_loss(run.model, pairs[20:]).item())
    with pytest.raises(InputError, match="Split needs a dataset with a length"):
        Split(TorchDataset(valid))


def test_what_contradicts_a_loader_is_refused():
    loader = data.DataLoader(make_pairs(), 8)
    with pytest.raises(InputError, match="batch_size is 4, but the DataLoader's is 8"):
        train(loader, nn.Linear(5, 3), pair_loss, batch_size=4)
    with pytest.raises(InputError, match="sets its own order"):
        train(loader, nn.Linear(5, 3), pair_loss, train_iteration_mode="even_sequential")


@dataclasses.dataclass
class Record:
    x: torch.Tensor
    y: torch.Tensor


class Opaque:
    def __init__(self, x, y):
        self.x, self.y = x, y


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("kind", [Record, collections.namedtuple("Pair", "x y"), Opaque])
def test_a_batch_may_be_an_object_and_no_term_spoils_anothers(kind, caplog):
    def spoiling(model, batch):
        return F.cross_entropy(model(batch.x.mul_(2)), batch.y)

    def collate(items):
        return kind(*data.default_collate(items))

    loader = data.DataLoader(make_pairs(), 6, collate_fn=collate)
    run = train(loader, new(nn.Linear, 5, 3), SumOfCosts([[0.5, spoiling], [0.5, spoiling]]), engine="compiled")
    assert_same_weights(run.model, train_by_hand(new(nn.Linear, 5, 3), loader, spoiling))
    assert run.algorithm.ran_compiled() == (kind is not Opaque)
    assert ("its batch holds a Opaque" in caplog.text) == (kind is Opaque)


@pytest.mark.usefixtures("graphs")
def test_a_number_in_a_batch_is_not_frozen_into_the_program():
    def scaled(model, batch):
        return batch["scale"] * pair_loss(model, batch["pair"])

    def collate(items):
        return {"pair": data.default_collate(items), "scale": float(items[0][1])}

    loader = data.DataLoader(make_pairs(), 4, collate_fn=collate)
    run = train(loader, new(nn.Linear, 5, 3), scaled, engine="compiled")
    assert_same_weights(run.model, train_by_hand(new(nn.Linear, 5, 3), loader, scaled))


def test_the_model_file_stands_for_the_module():
    def make_run():
        dataset = TorchDataset(make_bags(), collate_fn=join)
        return Train(dataset, new(), SGD(0.1, loss, 4, termination_criterion=EpochCounter(2)))

    (whole := make_run()).main_loop()
    run_in_pieces(make_run, [2, 7])
    model = learnkit.load("run")
    assert_same_run(model, whole.model)
    inputs = join(make_bags(3))["inputs"]
    (fresh := Bags()).load_state_dict(model.state_dict())
    assert torch.equal(model(**inputs), fresh(**inputs))
    assert list(model.get_named_params()) == [name for name, _ in fresh.named_parameters()]
    assert (model.layers, model.module.get_weights()) == (2, "the user's")
    model.layers = 3
    assert model.module.layers == 3
    assert torch.equal(model.get_layer_output(inputs, "embed"), fresh.embed(inputs["tokens"]))
    with pytest.raises(InputError, match=r"has no layer 'embd'\. Did you mean 'embed'"):
        get_layer_output(fresh, inputs, "embd")


class Forgetful(Bags):
    def __init__(self):
        super().__init__()
        self.shift = 1.0

    def __getstate__(self):
        return super().__getstate__() | {"shift": 0.0}

    def forward(self, *args, **kwargs):
        return super().forward(*args, **kwargs) * (1 + self.shift)


def test_a_module_that_would_not_come_back_is_found_through_its_cost():
    run = Train(TorchDataset(make_bags(), collate_fn=join), Forgetful(), SGD(0.1, loss, 4), run_dir="run")
    with pytest.raises(InputError, match=r"Forgetful\.shift does not come back"):
        run.main_loop()


@pytest.mark.usefixtures("graphs")
def test_a_layers_output_serves_a_cost():
    def sparse(model, batch):
        return get_layer_output(model, batch[0], "0").abs().mean()

    def by_hand(model, batch):
        return model[0](batch[0]).abs().mean()

    loader = data.DataLoader(make_pairs(), 6)
    net = new(lambda: nn.Sequential(nn.Linear(5, 4), nn.ReLU(inplace=True), nn.Linear(4, 3)))
    wanted = train_by_hand(copy.deepcopy(net), loader, by_hand)
    assert_same_weights(train(loader, net, sparse, engine="compiled").model, wanted)


@pytest.mark.parametrize("engine", ["eager", "compiled"])
@pytest.mark.usefixtures("graphs")
def test_a_function_gets_all_sources_of_learnkits_own_datasets(engine):
    options = {"engine": engine, "train_iteration_mode": "sequential", "batch_size": 7}
    run = train(blobs(), new(nn.Linear, 5, 3), pair_loss, **options)
    batches = list(blobs().iterator(batch_size=7))
    assert_same_weights(run.model, train_by_hand(new(nn.Linear, 5, 3), batches, pair_loss))
    np.testing.assert_allclose(learnkit.predict(run.model, blobs().X[:2]), run.model(batches[0][0][:2]).detach())


def test_a_split_passes_whole_batches_on():
    split = Split(TorchDataset(make_bags(30), collate_fn=join), valid=0.2, stratify=False)
    run = train(split, new(), loss, batch_size=4, monitoring_dataset={"valid": HeldOut(split)})
    held_out = [make_bags(30)[row] for row in split.get_rows("valid")]
    wanted = loss(run.model, join(held_out))["loss"].item()
    assert run.model.monitor.channels["valid_objective"].val_record[-1] == pytest.approx(wanted)


@pytest.mark.parametrize("algorithm", [SGD, BGD])
def test_a_cost_with_no_data_needs_no_dataset(algorithm):
    def residual(model, batch):
        assert batch is None
        x = torch.linspace(0, 1, 5)[:, None].requires_grad_()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return (slope - 2).square().mean()

    options = {"learning_rate": 0.3} if algorithm is SGD else {}
    line = nn.Linear(1, 1)
    Train(
        model=line, algorithm=algorithm(cost=residual, termination_criterion=BatchCounter(30), **options), run_dir="r"
    ).main_loop()
    assert line.weight.item() == pytest.approx(2, abs=1e-3)


def test_what_a_function_closes_over_resumes():
    def make_run():
        seen = torch.zeros(())

        def fading(model, batch):
            seen.add_(model.training)
            return pair_loss(model, batch) / (1 + seen.clone())

        return Train(make_pairs(), new(nn.Linear, 5, 3), SGD(0.1, fading, 6, termination_criterion=EpochCounter(2)))

    (whole := make_run()).main_loop()
    assert_same_run(run_in_pieces(make_run, [3]).model, whole.model)


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        (lambda model, batch: model(batch[0]), r"<lambda> returned a tensor of shape \(6, 3\)"),
        (lambda model, batch: {"total": model(batch[0]).sum()}, "a dict that has such a 'loss'"),
        (Loss, "is the class itself"),
    ],
)
def test_a_wrong_cost_is_explained(cost, message):
    with pytest.raises(InputError, match=message):
        train(make_pairs(), nn.Linear(5, 3), cost, batch_size=6)


def test_ragged_items_need_a_collate_fn_and_a_cost_that_asks_for_no_space():
    with pytest.raises(InputError, match="Give a collate_fn"):
        train(make_bags(), Bags(), loss, batch_size=4)
    with pytest.raises(InputError, match="Nothing says what input Bags takes"):
        train(TorchDataset(make_bags(), collate_fn=join), Bags(), CategoricalCrossEntropy(), batch_size=4)


def test_check_cost_takes_them_too():
    check_cost(loss, Bags(), TorchDataset(make_bags(), collate_fn=join))
    with pytest.raises(AssertionError, match="gradient for weight"):
        check_cost(lambda model, batch: (model.weight * model.weight.detach()).sum(), nn.Linear(5, 3), make_pairs())


class Shrink(DefaultDataSpecsMixin, Cost):
    def expr(self, model, X):
        return model.fprop(X).square().mean()


@pytest.mark.parametrize(
    ("last", "options", "has_targets"),
    [
        (Linear(32), {}, False),
        (Linear(10), {}, False),
        (Softmax(7), {}, False),
        (Softmax(10), {}, True),
        (Sigmoid(10), {}, False),
        (Sigmoid(10), {"monitor_targets": True}, True),
    ],
)
def test_targets_are_monitored_only_where_they_are_wanted(last, options, has_targets):
    model = MLP([Tanh(4), last], **options)
    train(Digits("valid"), model, Shrink(), 1, batch_size=100, monitoring_dataset={"v": Digits("test")})
    assert "v_h0_mean_x_mean_u" in model.monitor.channels
    assert bool({"v_y_f1", "v_y_misclass"} & model.monitor.channels.keys()) == has_targets


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weights", [None, [1.0] * 7])
def test_cross_entropy_over_time_is_pytorchs(smoothing, weights):
    tokens = torch.randint(7, (12, 6), generator=seeded())
    targets = tokens[:, 1:].masked_fill(tokens[:, 1:] == 0, -100)
    loader = data.DataLoader(data.TensorDataset(tokens[:, :-1], targets), 5)

    def by_hand(model, batch):
        return F.cross_entropy(model(batch[0]).transpose(1, 2), batch[1], label_smoothing=smoothing)

    cost = CategoricalCrossEntropy(from_logits=True, label_smoothing=smoothing, class_weights=weights)
    run = train(loader, new(nn.Embedding, 7, 7), cost, monitoring_dataset={"valid": loader})
    assert_same_weights(run.model, train_by_hand(new(nn.Embedding, 7, 7), loader, by_hand))
    found = run.model.monitor.channels["valid_objective"].val_record[-1]
    assert found == pytest.approx(by_hand(run.model, (tokens[:, :-1], targets)).item())
    assert next(TorchDataset(loader.dataset).iterator(batch_size=2))[0].dtype == torch.int64


def test_label_smoothing_of_plain_classes_is_pytorchs():
    def by_hand(model, batch):
        return F.cross_entropy(model(batch[0]), batch[1], label_smoothing=0.1)

    loader = data.DataLoader(make_pairs(), 6)
    run = train(loader, new(nn.Linear, 5, 3), CategoricalCrossEntropy(from_logits=True, label_smoothing=0.1))
    assert_same_weights(run.model, train_by_hand(new(nn.Linear, 5, 3), loader, by_hand))


def test_text_for_a_batch_first_module():
    dataset = TextDataset(text="hello, world", sequence_length=5, batch_first=True)
    X, Y = next(dataset.iterator(batch_size=9))
    assert [[dataset.vocabulary.decode(row) for row in each] for each in (X, Y)] == [
        ["hello", ", wor"],
        ["ello,", " worl"],
    ]
    assert X.dtype == torch.int64


def test_a_run_with_nothing_monitored_shows_its_loss_and_can_be_trained_again(caplog):
    caplog.set_level(logging.WARNING)
    (run := small_run(1, learning_rate=0.0)).main_loop()
    X, y = next(blobs().iterator(batch_size=40))
    wanted = F.nll_loss(run.model(X).log(), y[:, 0]).item()
    small_run(1, run.model, learning_rate=0.0).main_loop()
    assert records(run.model).keys() == {"running_objective"}
    assert run.model.monitor.channels["running_objective"].val_record == pytest.approx([wanted, wanted])
    small_run(1, run.model, monitoring_dataset={"train": blobs()}).main_loop()
    assert len(run.model.monitor.channels["running_objective"].val_record) == 2
