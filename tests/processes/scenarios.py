"""Runs that must mean the same on any number of processes. As a script, it trains them all and saves what each saw."""

import logging
import pickle
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from learnkit import InputError, Train
from learnkit import extensions as x
from learnkit.algorithms import BGD, SGD, Alternating, Player
from learnkit.costs import Default, Dropout, FixedVarDescr, SquaredError, SumOfCosts, WeightDecay
from learnkit.datasets import AugmentedDataset, DenseDesignMatrix, SequenceDataset, TorchDataset, VectorSpacesDataset
from learnkit.engine import Engine, batch_mean, buckets, current_processes
from learnkit.layers import LSTM, BatchNormalization, Linear, Softmax, Tanh
from learnkit.models import MLP, RNN
from learnkit.monitoring import Reduced
from learnkit.rules import Adam, Momentum, StepClipping, StepRule
from learnkit.spaces import CompositeSpace, VectorSpace
from learnkit.termination import EpochCounter
from tests.helpers import Neighbours, blobs, records, small_mlp

ROWS_SEEN = []


class Spy(Default):
    is_mean = True

    def expr(self, model, data):
        if model.training and "_update" in vars(self.algorithm()):
            ROWS_SEEN.append(len(data[0]))
        return super().expr(model, data)

    def get_monitoring_channels(self, model, data):
        first = data[0][:, 0]
        reducers = {"lowest": "min", "highest": "max", "total": "sum", "last": "last"}
        channels = {name: Reduced(first.sum(), reducer) for name, reducer in reducers.items()}
        return channels | {"all": Reduced(first, "collect"), "ratio": Reduced((first.sum(), len(first)), "ratio")}


class Sparse(Default):
    def __init__(self, knows_of_processes):
        self.knows_of_processes = knows_of_processes

    def expr(self, model, data):
        hidden = model.h0(data[0])
        means = batch_mean(hidden) if self.knows_of_processes else hidden.mean(0)
        return super().expr(model, data) + (means - 0.2).square().sum()


class TooSure(Default):
    """A sum, which is zero for the first weights."""

    def expr(self, model, data):
        return super().expr(model, data) + (model.fprop(data[0]) - 0.9).relu().sum()


class MixUp(Default):
    def expr(self, model, data):
        order = torch.randperm(len(data[0]))
        return super().expr(model, [(part + part[order]) / 2 for part in data])


class Remembering(Default):
    def __init__(self):
        self.previous = torch.zeros(5)

    def get_gradients(self, model, data):
        gradients, _ = super().get_gradients(model, (data[0] + self.previous, data[1]))
        return gradients, {self.previous: data[0][0]}


class NoisySum(Dropout):
    def expr(self, model, data):
        return super().expr(model, data) * len(data[0]) / 10


class Baseline(Default):
    def __init__(self):
        self.level = torch.zeros(())

    def expr(self, model, data):
        if model.training:
            self.level = 0.9 * self.level + 0.1 * data[0].mean()
        return super().expr(model, data)


class OnlyTop(Default):
    def get_gradients(self, model, data):
        gradients, updates = super().get_gradients(model, data)
        has_first_class = bool(data[1][:, 0].any())
        bias = {model.y.b: torch.eye(3)[0] * data[1][:, 0].mean()} if has_first_class else {}
        return {model.y.W: gradients[model.y.W]} | bias, updates


class Shrink(StepRule):
    def compute_step(self, parameter, previous_step):
        return previous_step + parameter


class MaskedOnLoad(Default):
    def get_fixed_var_descr(self, model, data):
        mask = torch.ones(5)
        return FixedVarDescr({"mask": mask}, [lambda batch: mask.copy_(batch[0][0] > 0)])

    def expr(self, model, data, mask):
        return super().expr(model, (data[0] * mask, data[1]))


class StopOnLast(x.TrainExtension):
    def after_batch(self, batch):
        processes = current_processes()
        if processes.rank == processes.size - 1 and self.main_loop.model.monitor.get_batches_seen() == 7:
            raise StopIteration


def make(kind=SGD, model=None, dataset=None, extensions=(), **options):
    """41 rows leave a last batch of one, and the 3 rows of ``tiny`` leave a process nothing to monitor."""
    usual = {"batch_size": 10, "termination_criterion": EpochCounter(2)}
    usual |= {"learning_rate": 0.1} if kind is SGD else {}
    usual |= {"monitoring_dataset": dataset or {"valid": blobs(25, seed=1), "tiny": blobs(3, seed=2)}}
    return Train(dataset or blobs(41), model or small_mlp(), kind(**usual | options), extensions=list(extensions))


def chained():
    metrics = x.Metrics(["confusion_matrix", "roc_auc"], ["valid"])
    extensions = [metrics, x.TrainingDataMonitoring(), x.Schedule("learning_rate", x.Cosine(10), by="batch")]
    extensions.append(ForgetsRows())
    run = make(
        model=MLP([Tanh(6, max_col_norm=1.0), Softmax(3)], nvis=5),
        cost=SumOfCosts([spy := Spy(), WeightDecay(0.01)]),
        learning_rule=[StepClipping(threshold=0.5), Adam(), Momentum(learning_rate=0.5, momentum=0.5)],
        extensions=extensions,
        batch_size=13,
    )
    type(spy).algorithm = lambda self: run.algorithm
    return run


def masked(**options):
    rng = np.random.RandomState(0)
    specs = CompositeSpace([VectorSpace(5), VectorSpace(2), VectorSpace(1)]), ("features", "targets", "mask")
    dataset = VectorSpacesDataset((rng.randn(41, 5), rng.randn(41, 2), 1.0 * (rng.rand(41, 1) < 0.5)), specs)
    return make(model=MLP([Tanh(4), Linear(2)]), dataset=dataset, cost=SquaredError(mask_source="mask"), **options)


def ragged(cost=None, **options):
    """The first sequences are equally long, so they alone would not show how the cost weighs its steps."""
    rng = np.random.RandomState(0)
    lengths = [4] * 10 + [*rng.randint(1, 9, 31)]
    sources = {name: [rng.randn(length, 2) for length in lengths] for name in ("features", "targets")}
    return make(model=RNN([LSTM(4), Linear(2)]), dataset=SequenceDataset(sources), cost=cost, **options)


class Jittered(torch.utils.data.Dataset):
    def __init__(self):
        self.X, self.y = blobs(41).get(["features", "targets"], np.arange(41))

    def __len__(self):
        return 41

    def __getitem__(self, index):
        ROWS_SEEN.append(index)
        return self.X[index] + 0.1 * np.random.randn(5), int(self.y[index, 0])


def counting_reads(is_monitored=False, **options):
    """It notes the rows that are read in the second epoch, with its record."""
    dataset = TorchDataset(Jittered(), y_labels=3)
    extensions = [ForgetsRows(), *options.pop("extensions", ())]
    return make(dataset=dataset, monitoring_dataset=dataset if is_monitored else None, extensions=extensions, **options)


class ForgetsRows(x.TrainExtension):
    def before_epoch(self):
        ROWS_SEEN.clear()


class SumsRows(x.TrainExtension):
    def after_batch(self, batch):
        with torch.no_grad():
            self.main_loop.model.y.b += 0.01 * batch[0].sum() * torch.arange(3)


class LateMemory(Default):
    is_mean = True

    def __init__(self):
        self.previous = torch.zeros(5)

    def get_gradients(self, model, data):
        gradients, _ = super().get_gradients(model, (data[0] + self.previous, data[1]))
        return gradients, {self.previous: data[0][0]} if model.monitor.get_batches_seen() > 5 else {}


def augmented():
    images = DenseDesignMatrix(topo_view=np.random.RandomState(0).rand(41, 4, 4, 1), y=np.arange(41) % 3, y_labels=3)
    return make(model=MLP([Tanh(4), Softmax(3)]), dataset=AugmentedDataset(images, pad=1, flip=True))


class Adjoint(torch.autograd.Function):
    """Finds the gradient of two steps by a backward pass for each, as the solvers of differential equations do."""

    @staticmethod
    def forward(context, X, W):
        context.X, context.W = X, W
        return X @ W @ W

    @staticmethod
    def backward(context, gradient):
        X, W = context.X.detach(), context.W
        with torch.enable_grad():
            steps = X @ W @ W.detach(), X @ W.detach() @ W
            return gradient @ W.T @ W.T, sum(torch.autograd.grad(step, W, gradient)[0] for step in steps)


class Unusual(torch.nn.Module):
    """Only the processes that have a large first input use ``rare``."""

    def __init__(self, is_adjoint):
        super().__init__()
        self.is_adjoint = is_adjoint
        self.W, self.rare = torch.nn.Parameter(torch.eye(5) + 0.1), torch.nn.Parameter(torch.ones(5))

    def forward(self, X):
        X = Adjoint.apply(X, self.W) if self.is_adjoint else X @ self.W
        large = X[:, :1].detach() > 2
        return X + large * self.rare if large.any() else X


class Declared(Default):
    is_mean = True


class NotesSending(torch.nn.Module):
    """Notes how many buckets set out between its forward pass and the end of its backward pass."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(5))

    def forward(self, X):
        X, before = X * self.scale, current_processes().sums_begun
        if X.requires_grad:
            X.register_hook(lambda _: ROWS_SEEN.append(current_processes().sums_begun - before))
        return X


def in_buckets(*layers):
    model = MLP([*layers, Tanh(6), Softmax(3)], nvis=5)
    run = make(model=model, cost=Declared(), learning_rule=Momentum(momentum=0.5), extensions=[ForgetsRows()])
    run.main_loop = mock.patch.object(buckets, "BUCKET_BYTES", 32)(run.main_loop)
    return run


def players():
    return {"low": Player(Default(), "h0", 0.1, Adam(), steps=2), "high": Player(Default(), "y.*", 0.1, every=3)}


SCENARIOS = {
    "chained rule": chained,
    "BGD": lambda: make(BGD, updates_per_batch=3, conjugate=True),
    "exhaustive BGD on all rows": lambda: make(
        BGD, batch_size=None, line_search_mode="exhaustive", updates_per_batch=2
    ),
    "some gradients only": lambda: make(cost=OnlyTop(), learning_rule=Shrink()),
    "accumulation": lambda: make(accumulate=2, batch_size=9),
    "two players": lambda: make(Alternating, players=players()),
    "batch normalisation": lambda: make(model=MLP([Tanh(6), BatchNormalization(), Softmax(3)], nvis=5)),
    "normalisation for long enough to be replayed": lambda: make(
        model=MLP([Tanh(6), BatchNormalization(), Softmax(3)], nvis=5), termination_criterion=EpochCounter(12)
    ),
    "normalisation that is to be compiled": lambda: make(
        model=MLP([Tanh(6), BatchNormalization(), Softmax(3)], nvis=5),
        dataset=blobs(40),
        monitoring_dataset=None,
        engine=Engine("auto", compile_after=5 if current_processes().size > 1 else 100),
    ),
    "PyTorch's normalisation": lambda: make(
        model=MLP([Tanh(6), torch.nn.BatchNorm1d(6), Softmax(3)], nvis=5), batch_size=13
    ),
    "a sparse buffer": lambda: make(model=MLP([Tanh(4), Neighbours(torch.eye(4).to_sparse()), Softmax(3)], nvis=5)),
    "mask": masked,
    "sequences": ragged,
    "loss on sequences": lambda: ragged(SquaredError()),
    "accumulated mask": lambda: masked(batch_size=6, accumulate=3),
    "accumulated sequences": lambda: ragged(batch_size=4, accumulate=3),
    "accumulated normalisation": lambda: make(
        model=MLP([Tanh(6), BatchNormalization(), Softmax(3)], nvis=5), batch_size=7, accumulate=2
    ),
    "sum that starts at zero": lambda: make(cost=TooSure(), learning_rate=1.0),
    "BGD on such a sum": lambda: make(BGD, cost=TooSure(), updates_per_batch=4, line_search_mode="exhaustive"),
    "mixing rows": lambda: make(cost=MixUp(), monitoring_dataset=None),
    "noisy sum": lambda: make(cost=NoisySum()),
    "running baseline": lambda: make(cost=Baseline()),
    "penalty by batch_mean": lambda: make(cost=Sparse(knows_of_processes=True)),
    "penalty by a plain mean": lambda: make(cost=Sparse(knows_of_processes=False)),
    "cost with a memory": lambda: make(cost=Remembering()),
    "fixed variables": lambda: make(BGD, cost=MaskedOnLoad(), updates_per_batch=2),
    "one process asks to stop": lambda: make(extensions=[StopOnLast()]),
    "many monitoring batches": lambda: make(monitoring_dataset=blobs(201), monitoring_batch_size=1),
    "own rows": counting_reads,
    "own rows that repeat": lambda: counting_reads(train_iteration_mode="random_uniform", batches_per_iter=4),
    "own rows in pieces": lambda: counting_reads(batch_size=6, accumulate=2),
    "own monitoring batches": lambda: counting_reads(True, cost=Declared(), model=MLP([Unusual(False), Softmax(3)])),
    "rows for an extension": lambda: counting_reads(extensions=[SumsRows()]),
    "own rows that turn out too few": lambda: counting_reads(cost=LateMemory()),
    "augmented images": augmented,
    "buckets": lambda: in_buckets(NotesSending()),
    "buckets with a rare parameter": lambda: in_buckets(Tanh(5), Unusual(is_adjoint=False)),
    "buckets with an adjoint": lambda: in_buckets(Unusual(is_adjoint=True)),
    "buckets with normalisation": lambda: in_buckets(Tanh(5), BatchNormalization(), Unusual(is_adjoint=False)),
    "dropout": lambda: make(cost=Dropout()),
}


class Notes(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.messages = []

    def emit(self, record):
        self.messages.append(record.getMessage())


def run_scenario(name):
    ROWS_SEEN.clear()
    logging.getLogger("learnkit").addHandler(notes := Notes())
    try:
        (run := SCENARIOS[name]()).main_loop()
    finally:
        logging.getLogger("learnkit").removeHandler(notes)
    state = {key: value.to_dense().numpy() for key, value in run.model.state_dict().items()}
    return {"state": state, "records": records(run.model), "notes": notes.messages, "rows": list(ROWS_SEEN)}


def run_all(folder):
    torch.set_default_dtype(torch.float64)
    results = {name: run_scenario(name) for name in SCENARIOS}
    try:
        make(dataset=blobs(41, seed=current_processes().rank)).setup()
    except InputError as error:
        results["different data"] = str(error)
    Path(folder, f"{current_processes().rank}.pkl").write_bytes(pickle.dumps(results))
    current_processes().gather(None)


if __name__ == "__main__":
    run_all(sys.argv[1])
