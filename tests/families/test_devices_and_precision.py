"""What can be known without a GPU about each family on one: where it makes tensors, and that it takes bfloat16."""

import copy

import pytest
import torch

from learnkit import Train
from learnkit.algorithms import SGD
from learnkit.engine import Settings, use_settings
from learnkit.engine.function import Function
from learnkit.models import MLP
from learnkit.rules import Adam
from learnkit.spaces.arrays import as_tensor, map_batch
from learnkit.testing import check_layer
from learnkit.testing.layers import _Probe, draw_batch
from tests.families.test_every_family import ROWS


def make_run(row):
    """A run of the row's layer or model."""
    subject, other, *costs = row.args
    subject = copy.deepcopy(subject) if isinstance(subject, torch.nn.Module) else subject()
    if row.func is check_layer:
        given = costs[0] if costs else row.keywords.get("inputs")
        inputs = other.format_as(draw_batch(other, 7) if given is None else map_batch(as_tensor, given), other)
        model = MLP([subject], monitor_targets=False)
        model.set_input_space(other)
        return Train(None, model, SGD(0.01, _Probe(inputs), 1, learning_rule=Adam()))
    cost = costs[0] if costs else row.keywords.get("cost")
    algorithm = copy.deepcopy(row.keywords.get("algorithm") or SGD(0.01, cost, learning_rule=Adam()))
    algorithm.batch_size = algorithm.batch_size or subject.force_batch_size or row.keywords.get("batch_size", 7)
    algorithm.monitoring_dataset = {"train": other}
    return Train(other, subject, algorithm)


def take_step(name):
    run = make_run(ROWS[name])
    if not [*run.model.parameters()] and run.dataset is None:
        pytest.skip("it has nothing to train")
    run.dry_run()
    return run


@pytest.mark.parametrize("name", ROWS)
def test_a_step_makes_its_tensors_where_its_data_is(name, monkeypatch):
    call = Function.__call__

    def call_away_from_default_device(function, *batch):
        with torch.device("meta"):  # A tensor that is made with no device then clashes, as it would on a GPU.
            return call(function, *batch)

    monkeypatch.setattr(Function, "__call__", call_away_from_default_device)
    assert take_step(name).model.monitor.get_batches_seen() == 1


@pytest.mark.parametrize("name", ROWS)
def test_a_step_in_mixed_precision_leaves_float32_parameters(name):
    with use_settings(Settings(mixed_precision=True)):
        parameters = take_step(name).model.get_params()
    assert all(parameter.dtype == torch.float32 and parameter.isfinite().all() for parameter in parameters)
