"""What people's own losses do besides returning a number, and what becomes of the model afterwards."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import learnkit
from learnkit import InputError, Train
from learnkit.algorithms import SGD
from learnkit.analysis import export
from learnkit.costs import FunctionCost, SumOfCosts
from learnkit.extensions import Interpolate, MovingAverage, Schedule, TrainingDataMonitoring
from learnkit.models import get_layer_output
from learnkit.termination import EpochCounter

TOKENS = torch.randint(5, (20, 4), generator=torch.Generator().manual_seed(0))
LABELS = TOKENS[:, 0] % 2


def train(model, cost, X=None, extensions=(), **sgd):
    rows = list(zip(TOKENS.float() if X is None else X, LABELS, strict=True))
    sgd |= {"monitoring_dataset": {"v": rows[:10]}} if "monitoring_dataset" not in sgd else {}
    algorithm = SGD(0.1, cost, 5, termination_criterion=EpochCounter(2), **sgd)
    (run := Train(rows, model, algorithm, extensions=list(extensions))).main_loop()
    return run.model


def fit(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def last_values(model):
    return {name: channel.val_record[-1] for name, channel in model.monitor.channels.items()}


def test_terms_with_a_channel_of_one_name_both_keep_it():
    def scored(model, batch, score):
        return {"loss": fit(model, batch), "score": torch.tensor(score)}

    cost = SumOfCosts([FunctionCost(scored, {"score": score}) for score in (0.25, 0.75)])
    values = last_values(train(nn.Linear(4, 2), cost))
    assert (values["v_term_0_score"], values["v_score"]) == (0.25, 0.75)


def test_what_is_returned_in_training_alone_is_recorded():
    def with_extra(model, batch):
        return {"loss": fit(model, batch)} | ({"extra": torch.tensor(0.5)} if model.training else {})

    assert (
        last_values(train(nn.Linear(4, 2), with_extra, extensions=[TrainingDataMonitoring()]))["running_extra"] == 0.5
    )


def test_raw_examples_are_refused_where_the_loss_prepared_them():
    X = TOKENS.float()
    model = train(nn.Linear(4, 2), lambda model, batch: fit(model, (batch[0] / 2 - 1, batch[1])))
    with pytest.raises(InputError, match="the code in its cost"):
        learnkit.predict(model, X)
    np.testing.assert_allclose(learnkit.predict(model, X / 2 - 1, preprocessing=False), model(X / 2 - 1).detach())
    model = train(nn.Linear(4, 2), fit)
    np.testing.assert_allclose(learnkit.predict(model, X), model(X).detach())


def test_a_model_of_tokens_predicts_and_exports():
    model = train(nn.Sequential(nn.Embedding(5, 3), nn.Flatten(), nn.Linear(12, 2)), fit, TOKENS)
    np.testing.assert_allclose(learnkit.predict(model, TOKENS.numpy()), model(TOKENS).detach())
    assert export(model, "tokens.onnx")["inputs"][0]["dtype"] == "int64"


def test_a_lazy_module_needs_no_monitoring_set():
    assert train(nn.LazyLinear(2), fit, monitoring_dataset=None).weight.shape == (2, 4)


def test_a_loss_of_outputs_and_targets_is_known_by_its_parameters():
    def own(logits, labels):
        return F.cross_entropy(logits, labels)

    weights = []
    for cost in (fit, own, F.cross_entropy, nn.CrossEntropyLoss()):
        torch.manual_seed(0)
        weights.append(train(nn.Linear(4, 2), cost).weight)
    assert all(torch.equal(weights[0], each) for each in weights[1:])


def test_a_teacher_has_the_models_parts_and_a_scheduled_decay():
    def agree(model, batch, teacher):
        torch.testing.assert_close(teacher.hidden(batch[0]), get_layer_output(teacher, batch[0], "hidden"))
        return fit(model, batch) + (model.hidden(batch[0]) - teacher.hidden(batch[0])).square().mean()

    net = nn.Sequential()
    net.hidden, net.head = nn.Linear(4, 3), nn.Linear(3, 2)
    teacher = MovingAverage(0.9)
    extensions = [teacher, Schedule("decay", Interpolate({1: 0.0}))]
    model = train(net, FunctionCost(agree, {"teacher": teacher}), extensions=extensions)
    torch.testing.assert_close(teacher.hidden.weight, model.hidden.weight)
