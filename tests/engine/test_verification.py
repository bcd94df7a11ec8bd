"""A program that does not repeat the real call is never used, and rounding alone does not count as that."""

import pytest
import torch
from torch import nn

from learnkit.costs import Dropout
from learnkit.engine import Engine, compiler
from learnkit.layers import Softmax
from learnkit.models import MLP
from learnkit.rules import Adam
from tests.helpers import assert_same_run, run_in_pieces, small_run

REASON = "the program that PyTorch built for it gives other results"


@pytest.fixture
def compile_as(graphs, monkeypatch):
    """Call it with a function of a graph and its inputs, which then stands for each program."""
    return lambda run: monkeypatch.setattr(compiler, "_compile", lambda graph, _: lambda tensors: run(graph, tensors))


def steps_twice(graph, tensors):
    graph(*tensors)
    return graph(*tensors)


def forgets_a_matrix(graph, tensors):
    first = next(tensor for tensor in tensors if isinstance(tensor, nn.Parameter) and tensor.ndim == 2)
    return graph(*[tensor.clone() if tensor is first else tensor for tensor in tensors])


def draws_other_noise(graph, tensors):
    torch.rand(1)
    return graph(*tensors)


def spoils_the_batch(graph, tensors):
    outputs = graph(*tensors)
    tensors[-1].zero_()
    return outputs


def noisy_run(engine="compiled"):
    return small_run(engine=engine, cost=Dropout(), learning_rule=Adam())


@pytest.mark.parametrize("fault", [steps_twice, forgets_a_matrix, draws_other_noise, spoils_the_batch])
def test_a_faulty_program_leaves_no_trace(fault, compile_as, caplog):
    compile_as(fault)
    (run := noisy_run()).main_loop()
    (eager := noisy_run("eager")).main_loop()
    assert_same_run(run.model, eager.model)
    assert caplog.messages == [f"Running the training step eagerly, because {REASON}."]


def test_a_wrong_output_is_found(compile_as):
    compile_as(lambda graph, tensors: [output.flip(0) for output in graph(*tensors)])
    function = Engine("compiled").function(lambda x: x + 1, "adding")
    assert [function(torch.arange(3.0)).tolist() for _ in range(2)] == [[1, 2, 3]] * 2
    assert function.why_eager == REASON


def test_a_resumed_run_does_not_try_the_program_again(compile_as):
    calls = []
    compile_as(lambda graph, tensors: calls.append(None) or steps_twice(graph, tensors))
    assert not run_in_pieces(noisy_run, [3, 6]).algorithm.ran_compiled()
    assert len(calls) == 1


def rounds_otherwise(graph, tensors):
    *state, X, targets = tensors
    return graph(*state, X.flip(0), targets.flip(0))


def test_a_step_that_is_all_rounding_is_no_fault(compile_as):
    compile_as(rounds_otherwise)
    model = MLP([nn.Linear(5, 30), nn.BatchNorm1d(30), Softmax()])  # The first biases have no gradient but rounding.
    (run := small_run(model=model, engine="compiled", learning_rule=Adam())).main_loop()
    assert run.algorithm.ran_compiled()


def test_an_old_compiler_is_not_used_on_a_cpu(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.11.0+cu130"))
    function = Engine("compiled").function(lambda x: x + 1, "adding")
    assert function(torch.zeros(7, 1)).sum() == 7
    assert "before version 2.12" in function.why_eager


@pytest.mark.parametrize("spoil", [lambda y: [y[:1]], lambda y: [y.repeat(2)], lambda y: []])
def test_a_program_whose_results_have_other_shapes_is_not_used(compile_as, spoil):
    compile_as(lambda graph, tensors: spoil(*graph(*tensors)))
    function = Engine("compiled").function(lambda x: x + 1, "adding one")
    assert function(torch.ones(3)).tolist() == [2, 2, 2]
    assert function.why_eager == REASON
