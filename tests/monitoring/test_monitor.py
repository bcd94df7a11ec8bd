import copy
import pickle

import numpy as np
import pandas
import pytest
import torch
from sklearn import metrics as reference
from torch.utils._python_dispatch import TorchDispatchMode

from learnkit import InputError, Monitor
from learnkit._support.logits import find_logits
from learnkit.costs import Default, Dropout, SumOfCosts, WeightDecay
from learnkit.datasets import DenseDesignMatrix, TableDataset
from learnkit.engine import Engine
from learnkit.extensions import Metrics, TrainExtension
from learnkit.layers import Linear, Sigmoid, Softmax, Tanh
from learnkit.models import MLP
from learnkit.monitoring import Collect, Reduced, metrics, push_monitor
from learnkit.spaces import CompositeSpace, VectorSpace
from tests.helpers import blobs, records, small_mlp, small_run

pytestmark = pytest.mark.usefixtures("float64")

FEATURES = VectorSpace(5), "features"
X = blobs(23).X


def watch(batch_size=10, **options):
    monitor = Monitor.get_monitor(small_mlp())
    monitor.add_dataset(blobs(23), batch_size=batch_size, **options)
    return monitor


@pytest.mark.parametrize("engine", ["eager", "compiled"])
@pytest.mark.parametrize(
    ("reducer", "function", "expected"),
    [
        (None, torch.mean, X.mean()),
        ("sum", torch.sum, X.sum()),
        ("min", torch.min, X.min()),
        ("max", torch.max, X.max()),
        ("last", lambda x: x[-1, 0], X[-1, 0]),
        ("ratio", lambda x: (x.clamp(min=0).sum(), (x > 0).sum()), X[X > 0].mean()),
        (Collect(torch.median), lambda x: x[:, 0], np.median(X[:, 0])),
        ("mean", lambda x: x.mean(0), X.mean(0)),
        ("max", lambda x: x.amax(0), X.max(0)),
        ("collect", lambda x: x[:, 0], X[:, 0]),
    ],
)
def test_reducers_cover_the_whole_dataset(reducer, function, expected, engine, graphs):
    monitor = watch()
    monitor.engine = Engine(engine)
    monitor.add_channel("direct", function, data_specs=FEATURES, reducer=reducer)
    monitor.add_channels(lambda x: {"wrapped": Reduced(function(x), reducer)}, FEATURES)
    monitor(), monitor()
    assert len(graphs) == (2 if engine == "compiled" else 0)
    for name in ("direct", "wrapped"):
        if np.ndim(expected):
            assert name not in monitor.channels
            np.testing.assert_allclose(monitor.arrays[name].array_record, [expected] * 2)
        else:
            assert monitor.channels[name].val_record == pytest.approx([expected] * 2)
            assert type(monitor.channels[name].val_record[0]) is float


def test_a_layer_and_a_cost_choose_their_reducers():
    class Peak(Tanh):
        def get_layer_monitoring_channels(self, state_below, state, targets):
            return {"peak": Reduced(state_below.max(), "max")}

    class Counted(Default):
        def get_monitoring_channels(self, model, data):
            return {"rows": Reduced(len(data[0]), "sum"), "constant": 0.25}

    run = small_run(0, MLP([Peak(4), Softmax(3)], nvis=5), cost=Counted(), monitoring_dataset={"v": blobs(23)})
    run.main_loop()
    values = {name: values[0] for name, (values, *_) in records(run.model).items() if values}
    assert [values["v_h0_peak"], values["v_rows"], values["v_constant"]] == [X.max(), 23, 0.25]


def test_channels_that_need_no_data_are_computed_once():
    monitor, calls, tensor = watch(), [], torch.tensor(2.0)
    monitor.add_channel("function", lambda: calls.append(1) or len(calls))
    monitor.add_channel("tensor", tensor)
    monitor.report_batch(7), monitor()
    tensor += 1
    monitor.report_epoch(), monitor()
    assert [monitor.channels[name].val_record for name in ("function", "tensor")] == [[1, 2], [2, 3]]
    channel = monitor.channels["tensor"]
    assert (channel.epoch_record, channel.batch_record, channel.example_record) == ([0, 1], [1, 1], [7, 7])


def test_prerequisites_run_once_per_batch_before_the_channels():
    monitor, sizes, latest = watch(), [], torch.zeros(())

    def prereq(features):
        sizes.append(len(features))
        latest.fill_(features.mean())

    monitor.add_channel("a", latest, data_specs=FEATURES, prereqs=[prereq])
    both = CompositeSpace([VectorSpace(3), VectorSpace(5)]), ("targets", "features")
    monitor.add_channel("b", lambda data: data[1].mean() - latest, data_specs=both, prereqs=[prereq])
    monitor()
    assert sizes == [10, 10, 3]
    assert [monitor.channels[name].val_record[0] for name in "ab"] == pytest.approx([X.mean(), 0])


def test_setup_by_hand():
    model, seen = small_mlp(), []
    monitor = Monitor.get_monitor(model)
    assert Monitor.get_monitor(model) is monitor is model.monitor
    extra, prereqs = {"size": WeightDecay(1.0)}, [lambda X, y: seen.append(len(y))]
    monitor.setup({"a": blobs(23), "b": blobs(4)}, Default(), 20, extra_costs=extra, obj_prereqs=prereqs)
    monitor()
    assert seen == [20, 3, 4]
    assert monitor.channels["a_objective"].val_record == monitor.channels["a_y_nll"].val_record
    assert monitor.channels["b_size"].val_record == [WeightDecay(1.0).expr(model, None).item()]


def test_a_random_mode_visits_the_same_examples_at_each_pass():
    monitor = watch(3, mode="random_uniform", num_batches=2)
    monitor.add_channel("mean", torch.mean, data_specs=FEATURES)
    monitor(), monitor()
    rows = np.random.RandomState([2013, 2, 22]).randint(0, 23, 6)
    assert monitor.channels["mean"].val_record == pytest.approx([X[rows].mean()] * 2)


def test_no_value_is_read_inside_a_pass():
    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.count += torch.Tag.data_dependent_output in func.tags
            return func(*args, **(kwargs or {}))

    counts = []
    for batch_size in (40, 4):
        (run := small_run(monitoring_dataset=blobs(), monitoring_batch_size=batch_size)).setup()
        run.model.monitor()  # The first pass also tries whether batches can be stacked.
        with Reads() as reads:
            run.model.monitor()
        counts.append(reads.count)
    assert counts[0] == counts[1]


def test_a_cost_may_take_gradients_while_it_is_monitored():
    class GradientPenalty(Default):
        def expr(self, model, data):
            X = data[0].requires_grad_()
            return torch.autograd.grad(model(X)[:, 0].sum(), X, create_graph=True)[0].square().sum(1).mean()

    (run := small_run(cost=SumOfCosts([[0, Default()], GradientPenalty()]), monitoring_dataset=blobs())).main_loop()
    first, _, last = run.model.monitor.channels["objective"].val_record
    assert 0 < last < first


def test_monitoring_is_in_evaluation_mode_and_training_is_not():
    modes = []
    model = small_mlp()
    model.h0.register_forward_hook(lambda layer, *_: modes.append(layer.training))
    run = small_run(1, model, batch_size=40, monitoring_dataset=blobs())
    run.setup(), modes.clear(), run.main_loop()
    assert (modes, model.training) == ([False, True, False], False)


@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_monitoring_more_leaves_the_weights_identical(engine, graphs):
    class Draws(TrainExtension):
        def on_monitor(self, model, dataset, algorithm):
            torch.rand(1), np.random.rand()

    two = {"monitoring_dataset": {"a": blobs(), "b": blobs(seed=1)}, "monitor_iteration_mode": "shuffled_sequential"}
    variants = [{}, {"monitoring_dataset": blobs()}, two, two | {"train": {"monitor_every_n_batches": 1}}]
    runs = [small_run(3, cost=Dropout(), engine=engine, extensions=[Draws()], **variant) for variant in variants]
    for run in runs:
        run.main_loop()
        np.testing.assert_equal(run.model.get_param_vector(), runs[0].model.get_param_vector())


def test_costly_datasets_and_channels_are_visited_less_often_but_at_the_end():
    options = {"monitoring_dataset": {"cheap": blobs(), "costly": blobs()}, "monitoring_every": {"costly": 3}}
    (run := small_run(4, extensions=[Metrics(["f1"], ["cheap"], every=2)], **options)).main_loop()
    epochs = {name: channel.epoch_record for name, channel in run.model.monitor.channels.items()}
    assert (epochs["cheap_objective"], epochs["cheap_f1"]) == ([0, 1, 2, 3, 4], [0, 2, 4])
    assert epochs["costly_objective"] == epochs["costly_h0_col_norms_max"] == [0, 3, 4]


def test_a_copy_keeps_the_records_and_must_push_them_to_train_again():
    (run := small_run(monitoring_dataset=blobs())).main_loop()
    for model in (copy.deepcopy(run.model), pickle.loads(pickle.dumps(run.model))):
        assert (records(model), model.monitor.model, model.monitor.get_datasets()) == (records(run.model), model, {})
        with pytest.raises(InputError, match="push_monitor"):
            small_run(model=model, monitoring_dataset=blobs()).main_loop()
        small_run(1, push_monitor(model, "first"), monitoring_dataset=blobs()).main_loop()
        assert (model.first.get_epochs_seen(), model.monitor.get_epochs_seen()) == (2, 1)


def test_mistakes():
    monitor = watch()
    monitor.add_channel("taken", 1.0)
    for arguments, message in [
        (("taken", 2.0), "already a channel"),
        (("a", lambda data: data), "needs data_specs"),
        (("a", torch.mean, FEATURES, blobs()), "not monitored"),
        (("a", torch.mean, FEATURES, None, None, "maximum"), "no reducer 'maximum'"),
    ]:
        with pytest.raises(InputError, match=message):
            monitor.add_channel(*arguments)


def measure(layer, dataset, names, batch_size, engine, hidden=None, **options):
    model = MLP([hidden or Tanh(6), layer], nvis=5)
    extension = Metrics(names, **options)
    run = small_run(1, model, dataset, [extension], monitoring_dataset=dataset, monitoring_batch_size=batch_size)
    run.setup()
    model.monitor.engine = Engine(engine)
    run.main_loop()
    assert all(function.ran_compiled == (engine == "compiled") for function in model.monitor.engine.functions.values())
    values = {name: (values or arrays)[-1] for name, (values, arrays, *_) in records(model).items()}
    return values, model(torch.tensor(dataset.X)).detach().numpy()


@pytest.mark.parametrize(("batch_size", "engine"), [(50, "eager"), (7, "eager"), (103, "eager"), (50, "compiled")])
@pytest.mark.usefixtures("graphs")
class TestMetricsMatchScikitLearn:
    @pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
    def test_several_classes(self, average, batch_size, engine):
        dataset = blobs(103, classes=4)
        names = ["confusion_matrix", "precision", "recall", "f1", "roc_auc", "top_k_error", "perplexity"]
        values, p = measure(Softmax(4), dataset, names, batch_size, engine, average=average, k=2)
        y = dataset.y[:, 0]
        assert values["confusion_matrix"] == reference.confusion_matrix(y, p.argmax(1)).tolist()
        expected = [
            *reference.precision_recall_fscore_support(y, p.argmax(1), average=average, zero_division=0)[:3],
            reference.roc_auc_score(y, p, multi_class="ovr"),
            1 - reference.top_k_accuracy_score(y, p, k=2),
            np.exp(reference.log_loss(y, p)),
        ]
        assert [values[name.replace("_k_", "_2_")] for name in names[1:]] == pytest.approx(expected, rel=1e-12)

    @pytest.mark.parametrize("make_layer", [lambda: Sigmoid(1), lambda: Softmax(2)])
    def test_two_classes_with_tied_scores(self, make_layer, batch_size, engine):
        dataset, names = blobs(103, classes=2), ["precision", "recall", "f1", "roc_auc"]
        dataset.X = np.sign(dataset.X)
        hidden, last = Tanh(6), make_layer()
        values, p = measure(last, dataset, names, batch_size, engine, hidden)
        y, scores = dataset.y[:, 0], p[:, -1].round(12)
        expected = reference.precision_recall_fscore_support(y, scores > 0.5, average="binary")[:3]
        assert [values[name] for name in names[:3]] == pytest.approx(expected, rel=1e-12)
        # The same row can round differently in two places of a batch, so the reference has the same batches.
        logits = torch.cat([find_logits(last(hidden(rows))) for rows in torch.tensor(dataset.X).split(batch_size)])
        odds = (logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits[:, 0]).detach()
        assert len(set(odds.tolist())) < 60
        assert values["roc_auc"] == pytest.approx(reference.roc_auc_score(y, odds), abs=2e-3)

    def test_regression(self, batch_size, engine):
        features = blobs(103).X
        dataset = DenseDesignMatrix(X=features, y=features[:, :2] + 1)
        values, outputs = measure(Linear(2), dataset, ["mae", "mape", "r2"], batch_size, engine)
        functions = reference.mean_absolute_error, reference.mean_absolute_percentage_error, reference.r2_score
        expected = [function(dataset.y, outputs) for function in functions]
        assert [values["mae"], values["mape"], values["r2"]] == pytest.approx(expected, rel=1e-12)


def test_roc_auc_counts_ties_as_half():
    scores, labels = torch.tensor([[0.2], [0.5], [0.5], [0.5], [0.9]]), torch.tensor([[0], [0], [1], [1], [0]])
    channel = metrics.roc_auc(scores, labels)
    area = channel.reducer.finish(channel.reducer.add(None, channel.value, 5), 5)
    assert float(area) == pytest.approx(reference.roc_auc_score(labels, scores))


def test_metrics_take_logits_only_when_told_and_refuse_several_labels():
    dataset = blobs(103, classes=2)
    values, logits = measure(Linear(1), dataset, ["f1"], 50, "eager", from_logits=True)
    assert values["f1"] == pytest.approx(reference.f1_score(dataset.y, logits > 0))
    with pytest.raises(InputError, match="set from_logits"):
        measure(Linear(1), dataset, ["f1"], 50, "eager")
    with pytest.raises(InputError, match="exactly one class for each example"):
        measure(Sigmoid(3), DenseDesignMatrix(X=dataset.X, y=dataset.X[:, :3] > 0), ["f1"], 50, "eager")


def test_a_costs_own_module_is_monitored_in_evaluation_mode():
    class Normalised(Default):
        def __init__(self):
            self.norm = torch.nn.BatchNorm1d(5)

        def expr(self, model, data):
            return super().expr(model, (self.norm(data[0]), data[1]))

    small_run(cost=SumOfCosts([cost := Normalised()]), monitoring_dataset=blobs()).main_loop()
    assert cost.norm.num_batches_tracked == 8


def test_a_channel_of_each_example_is_no_mean():
    monitor = watch()
    monitor.add_channel("rows", lambda x: x[:, 0], data_specs=FEATURES)
    with pytest.raises(InputError, match=r"'rows' has shape \(10,\) on one batch and \(3,\)"):
        monitor()


def test_a_tables_target_is_measured_in_its_own_units():
    frame = pandas.DataFrame(blobs().X, columns=list("abcde")).assign(price=lambda rows: 500 + 90 * rows.a)
    dataset = TableDataset(frame, target="price")
    values, outputs = measure(Linear(1), dataset, ["mape"], 7, "eager")
    prices = outputs[:, 0] * frame.price.std(ddof=0) + frame.price.mean()
    assert values["mape"] == pytest.approx(reference.mean_absolute_percentage_error(frame.price, prices))


def test_batches_from_a_users_own_iterator_are_monitored_in_the_working_precision():
    class Doubles(type(blobs())):
        def iterator(self, *args, **kwargs):
            return [tuple(part.double().numpy() for part in batch) for batch in super().iterator(*args, **kwargs)]

    usual = blobs()
    runs = [small_run(monitoring_dataset=each) for each in (usual, Doubles(X=usual.X, y=usual.y, y_labels=3))]
    for run in runs:
        run.main_loop()
    assert records(runs[0].model) == records(runs[1].model)
