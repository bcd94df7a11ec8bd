import gc
import json
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from learnkit import InputError
from learnkit.engine import Engine, Hyperparameter, NoiseStream, Settings, make_rng, use_settings
from learnkit.engine.function import MAX_SHAPES
from learnkit.engine.payoff import MEASURED_CALL
from tests.helpers import CONFIGS


def test_auto_switches_at_a_count_for_each_shape(graphs):
    function = Engine("auto", compile_after=3).function(lambda x: x + 1, "adding")
    compiled = []
    for size in (2, 2, 5, 2, 2, 5, 2):
        assert function(torch.zeros(size)).tolist() == [1] * size
        compiled.append(function.ran_compiled)
    assert compiled == [False, False, False, False, True, False, True]


def test_auto_waits_less_for_a_function_that_writes_more_numbers(graphs):
    def count_eager_calls(size):
        function, values, calls = Engine("auto").function(lambda x: x + 1, "adding"), torch.zeros(size), 0
        while (
            not function.state_dict()["shapes"]
            or next(iter(function.state_dict()["shapes"].values()))["compile_after"] is None
        ):
            function(values)
            calls += 1
        assert (calls, function.ran_compiled) == (MEASURED_CALL, False)
        return next(iter(function.state_dict()["shapes"].values()))["compile_after"]

    assert count_eager_calls(1) > 20 * count_eager_calls(1_000_000)


def test_changing_shapes_do_not_compile_for_ever(graphs):
    function = Engine("compiled").function(lambda x: x.sum(), "summing")
    assert [float(function(torch.ones(size))) for size in range(1, 30)] == list(range(1, 30))
    assert len(graphs) == MAX_SHAPES


@pytest.mark.usefixtures("backend")
def test_a_tensor_passed_twice_is_two_inputs():
    function = Engine("compiled").function(lambda a, b: {"parts": (a - b, a)}, "subtracting")
    ones = torch.ones(2)
    assert function(ones, ones)["parts"][0].tolist() == [0, 0]
    assert function(ones, ones * 3)["parts"][0].tolist() == [-2, -2]
    assert function.ran_compiled


@pytest.mark.usefixtures("backend")
def test_batch_normalisation_counts_the_recorded_call_once():
    modules = [torch.nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3)]
    function, batch = Engine("compiled").function(modules[0], "normalising"), torch.rand(4, 3)
    for _ in range(2):
        function(batch), modules[1](batch)
    assert function.ran_compiled
    torch.testing.assert_close(modules[0].state_dict(), modules[1].state_dict())


@pytest.mark.usefixtures("backend")
def test_a_parameter_that_is_given_another_layout_gets_another_program():
    layer, batch = torch.nn.Linear(3, 3), torch.rand(4, 3)
    function = Engine("compiled").function(layer, "multiplying")
    function(batch)
    layer.weight.data = layer.weight.data.t()
    for _ in range(3):
        torch.testing.assert_close(function(batch), layer(batch))
    assert (function.ran_compiled, function.compilations) == (True, 2)


def test_a_garbage_collection_is_no_part_of_the_function(graphs):
    function = Engine("compiled").function(lambda x: x + len([[] for _ in range(5000)]), "allocating")
    gc.callbacks.append(lambda phase, details: random.random())
    try:
        function(torch.ones(1))
    finally:
        gc.callbacks.pop()
    assert (function.ran_compiled, gc.isenabled()) == (True, True)


def test_an_error_inside_the_function_reaches_the_caller(graphs):
    with pytest.raises(ZeroDivisionError):
        Engine("compiled").function(lambda x: 1 / 0, "failing")(torch.ones(1))
    assert sys.getprofile() is None


def test_everything_runs_with_no_compiler(tmp_path):
    arguments = ["train", CONFIGS / "digits_mlp.yaml", "--engine", "compiled", "--run-dir", "run"]
    arguments += ["--set", "algorithm.termination_criterion.max_epochs=1"]
    environment = os.environ | {"CXX": "/no/such/compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        [sys.executable, "-m", "learnkit", *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "eagerly, because there is no working C++ compiler" in done.stderr
    assert json.loads((tmp_path / "run" / "run.json").read_text())["engine"] == "eager"


def test_the_environment_names_the_engine(monkeypatch):
    monkeypatch.setenv("LEARNKIT_ENGINE", "eager")
    assert (Engine().mode, Engine("auto").mode) == ("eager", "auto")
    monkeypatch.setenv("LEARNKIT_ENGINE", "compile")
    with pytest.raises(InputError, match=r"LEARNKIT_ENGINE.*Did you mean 'compiled'"):
        Engine()


def test_a_hyperparameter_stays_one_tensor():
    class Holder:
        rate = Hyperparameter()

    holder = Holder()
    holder.rate = 0.1
    tensor = holder.rate
    holder.rate *= 2
    holder.rate = holder.rate + 1
    assert holder.rate is tensor
    assert float(tensor) == 1.2


def draw():
    return float(torch.rand(())), np.random.rand(), random.random()


def test_a_noise_stream_goes_on_where_it_was_and_hands_the_callers_generators_back():
    with NoiseStream("outer").active():
        undisturbed = draw(), draw()
    with NoiseStream("inner").active():
        in_one_go = draw(), draw()
    stream, inner, outer = NoiseStream("inner"), [], []
    with NoiseStream("outer").active():
        for _ in range(2):
            with stream.active():
                inner.append(draw())
            outer.append(draw())
    assert (tuple(inner), tuple(outer)) == (in_one_go, undisturbed)
    assert not set(in_one_go[0]) & set(undisturbed[0])


def test_the_run_seed_varies_only_what_is_unseeded():
    plain = make_rng(None, [1, 2]).rand()
    with use_settings(Settings(seed=5)):
        assert make_rng(None, [1, 2]).rand() != plain
        assert make_rng([1, 2], 7).rand() == plain == np.random.RandomState([1, 2]).rand()
