"""Whatever a user's cost does, both engines train to the same parameters."""

import functools
import itertools
import logging
import math
import os
import random
import time
import types
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from learnkit.costs import Cost, DefaultDataSpecsMixin, Dropout, FixedVarDescr, SumOfCosts, WeightDecay
from learnkit.engine import Hyperparameter
from learnkit.rules import Momentum
from tests.helpers import small_run

GLOBAL = 1.0


class Huber(DefaultDataSpecsMixin, Cost):
    supervised = True

    def __init__(self, delta: float = 0.3) -> None:
        self.delta = delta

    def expr(self, model, data):
        X, y = data
        return F.huber_loss(model.fprop(X), y, delta=self.delta)


class Weighted(Huber):
    """Huber times whatever ``weight(self, model, X)`` gives."""

    factor = 1.0

    def __init__(self, weight, **attributes):
        super().__init__()
        self.weight = weight
        vars(self).update(attributes)

    def expr(self, model, data):
        return super().expr(model, data) * self.weight(self, model, data[0])


class Tunable(Weighted):
    level = Hyperparameter()

    def __init__(self):
        super().__init__(lambda cost, model, X: cost.level)
        self.level = 1.0


class Masked(Huber):
    def __init__(self, replace):
        super().__init__()
        self.replace = replace

    def get_fixed_var_descr(self, model, data):
        description = FixedVarDescr({"mask": torch.ones_like(data[0])})

        def draw(batch):
            mask = torch.rand_like(batch[0])
            description.fixed_vars["mask"] = mask if self.replace else description.fixed_vars["mask"].copy_(mask)

        description.on_load_batch.append(draw)
        return description

    def expr(self, model, data, mask):
        return super().expr(model, (data[0] * mask, data[1]))


class Pair(NamedTuple):
    first: torch.Tensor
    second: float


def count(cost, model, X):
    cost.calls += 1
    return cost.calls


def count_in_closure():
    calls = 0

    def weight(cost, model, X):
        nonlocal calls
        calls += 1
        return calls

    return weight


def count_in_default(cost, model, X, calls=[]):  # noqa: B006
    calls.append(None)
    return len(calls) % 12 + 1


def count_in_list(cost, model, X):
    cost.history.append(1)
    return len(cost.history)


def import_inside(cost, model, X):
    from random import random

    return random()


def reseed(cost, model, X):
    torch.manual_seed(3)
    return torch.rand(())


def remember_last(cost, model, X):
    previous, cost.last = cost.last, X.mean()
    return previous


def running_mean(cost, model, X):
    return cost.mean.mul_(0.9).add_(X.abs().mean()).clone()


def change_constant(cost, model, X):
    return torch.tensor(1.0).add_(X.abs().mean())


def each_batch(change):
    return lambda algorithm: change(algorithm, 1 + algorithm.monitor.get_batches_seen() / 10)


def once(change, at=7):
    return lambda algorithm: change(algorithm, 3.0) if algorithm.monitor.get_batches_seen() == at else None


def set_global(algorithm, value):
    global GLOBAL
    GLOBAL = value


def weighted(weight, **attributes):
    return lambda: Weighted(weight, **{name: make() for name, make in attributes.items()})


def freeze(algorithm, value):
    algorithm.model.layers[0].W.requires_grad_(False)


# The cost, a callback, and whether the last step must be compiled.
CASES = {
    "huber": (Huber, None, True),
    "dropout": (Dropout, None, True),
    "torch noise": (weighted(lambda c, m, X: torch.rand(())), None, True),
    "math and constants": (weighted(lambda c, m, X: math.sqrt(len(X)) * np.pi * np.log(2) * GLOBAL), None, True),
    "one hot": (weighted(lambda c, m, X: F.one_hot(X.argmax(1), 5)[:, 0].sum() + 1), None, True),
    "literal getattr": (weighted(lambda c, m, X: getattr(c, "absent", 2.0)), None, True),
    "named tuple": (weighted(lambda c, m, X: Pair(X.mean(), 2.0).second), None, True),
    "tensor state": (weighted(running_mean, mean=lambda: torch.zeros(())), None, True),
    "changed constant": (weighted(change_constant), None, True),
    "hyperparameter": (Tunable, each_batch(lambda a, v: setattr(a.cost, "level", v)), True),
    "fixed variable": (lambda: Masked(replace=False), None, True),
    "replaced fixed variable": (lambda: Masked(replace=True), None, False),
    "counter": (weighted(count, calls=int), None, False),
    "counter in a closure": (lambda: Weighted(count_in_closure()), None, False),
    "counter in a default": (weighted(count_in_default), None, False),
    "counter in a list": (weighted(count_in_list, history=list), None, False),
    "iterator": (weighted(lambda c, m, X: next(c.numbers), numbers=lambda: itertools.count(1)), None, False),
    "last batch": (weighted(remember_last, last=lambda: torch.ones(())), None, False),
    "batches seen": (weighted(lambda c, m, X: m.monitor.get_batches_seen()), None, False),
    "np.random": (weighted(lambda c, m, X: np.random.rand()), None, False),
    "np.random array": (weighted(lambda c, m, X: torch.tensor(np.random.rand(3)).sum()), None, False),
    "own NumPy generator": (weighted(lambda c, m, X: c.g.random(), g=lambda: np.random.default_rng(0)), None, False),
    "own torch generator": (weighted(lambda c, m, X: torch.rand((), generator=c.g), g=torch.Generator), None, False),
    "random": (weighted(lambda c, m, X: random.uniform(0, 1)), None, False),
    "import inside": (weighted(import_inside), None, False),
    "reseeding": (weighted(reseed), None, False),
    "clock": (weighted(lambda c, m, X: 1.0 + (time.time() < 0)), None, False),
    "print": (weighted(lambda c, m, X: print(end="") or 1.0), None, False),
    "branch on data": (weighted(lambda c, m, X: 2.0 if X[0, 0] > 0 else 0.5), None, False),
    "item": (weighted(lambda c, m, X: X[0, 0].item()), None, False),
    "tolist": (weighted(lambda c, m, X: X.tolist()[0][0]), None, False),
    "numpy": (weighted(lambda c, m, X: float(X.numpy()[0, 0])), None, False),
    "list of tensors": (weighted(lambda c, m, X: torch.tensor([X[0, 0], X[1, 1]]).sum()), None, False),
    "mask": (weighted(lambda c, m, X: X[X > 0].mean()), None, False),
    "attribute, once": (Huber, once(lambda a, v: setattr(a.cost, "delta", v / 100)), True),
    "attribute, always": (Huber, each_batch(lambda a, v: setattr(a.cost, "delta", v / 10)), False),
    "computed name": (weighted(lambda c, m, X: getattr(c, "fac" + "tor"[: len(X)])), None, False),
    "class attribute": (weighted(lambda c, m, X: c.factor), once(lambda a, v: setattr(Weighted, "factor", v)), True),
    "shadowed attribute": (weighted(lambda c, m, X: c.factor), once(lambda a, v: setattr(a.cost, "factor", v)), True),
    "global": (weighted(lambda c, m, X: GLOBAL), once(set_global), True),
    "nested": (
        weighted(lambda c, m, X: c.options["a"][0].b, options=lambda: {"a": [types.SimpleNamespace(b=1.0)]}),
        once(lambda a, v: setattr(a.cost.options["a"][0], "b", v)),
        True,
    ),
    "field of a named tuple": (
        weighted(lambda c, m, X: c.pair.second, pair=lambda: Pair(torch.ones(()), 1.0)),
        once(lambda a, v: setattr(a.cost, "pair", a.cost.pair._replace(second=v))),
        True,
    ),
    "array": (
        weighted(lambda c, m, X: torch.from_numpy(c.array).sum(), array=lambda: np.ones(2)),
        once(lambda a, v: a.cost.array.fill(v)),
        True,
    ),
    "replaced tensor": (
        weighted(lambda c, m, X: c.scale, scale=lambda: torch.ones(())),
        once(lambda a, v: setattr(a.cost, "scale", torch.tensor(v))),
        True,
    ),
    "environment": (
        weighted(lambda c, m, X: float(os.environ.get("WEIGHT", 1))),
        once(lambda a, v: os.environ.update(WEIGHT=str(v))),
        None,
    ),
    "cached function": (weighted(lambda c, m, X: c.look(), look=lambda: functools.cache(lambda: 2.0)), None, False),
    "coefficient": (
        lambda: SumOfCosts([Huber(), [0.1, WeightDecay(0.1)]]),
        once(lambda a, v: a.cost.coeffs.__setitem__(1, v)),
        True,
    ),
    "layer's limit": (Huber, once(lambda a, v: setattr(a.model.layers[0], "max_col_norm", 0.5)), True),
    "freezing": (Huber, once(freeze), True),
    "forward hook": (Huber, once(lambda a, v: a.model.layers[0].register_forward_hook(lambda m, i, o: o * v)), True),
    "gradient hook": (Huber, once(lambda a, v: a.model.layers[0].W.register_hook(lambda g: g * v)), True),
    "replaced data": (Huber, once(lambda a, v: setattr(a.model.layers[0].b, "data", torch.full((6,), v))), True),
}


def train(engine, make_cost, callback, **options):
    set_global(None, 1.0)
    Weighted.factor = 1.0
    os.environ.pop("WEIGHT", None)
    rule = Momentum(momentum=0.5)
    run = small_run(3, cost=make_cost(), update_callbacks=callback, learning_rule=rule, engine=engine, **options)
    run.main_loop()
    return run


@pytest.mark.usefixtures("backend", "float64")
@pytest.mark.parametrize("name", CASES)
def test_both_engines_train_to_the_same_parameters(name, caplog):
    make_cost, callback, compiles = CASES[name]
    eager = train("eager", make_cost, callback)
    with caplog.at_level(logging.WARNING):
        compiled = train("compiled", make_cost, callback)
    np.testing.assert_allclose(compiled.model.get_param_vector(), eager.model.get_param_vector(), rtol=1e-9, atol=1e-12)
    assert compiles in (None, compiled.algorithm.ran_compiled()), caplog.text
    assert len(caplog.records) == (0 if compiled.algorithm.ran_compiled() else 1)


@pytest.mark.usefixtures("float64")
def test_huber_becomes_native_code():
    run = train("compiled", Huber, None)
    assert run.algorithm.ran_compiled()
    np.testing.assert_allclose(run.model.get_param_vector(), train("eager", Huber, None).model.get_param_vector())


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("counter", "it changes Weighted.calls"),
        ("np.random", "numpy.random.rand"),
        ("branch on data", "reads a tensor's value"),
        ("attribute, always", "Huber.delta keeps changing"),
    ],
)
def test_the_log_says_why_a_step_stays_eager(name, reason, caplog):
    train("compiled", *CASES[name][:2])
    assert "Running the training step eagerly, because" in caplog.text
    assert reason in caplog.text


@pytest.mark.usefixtures("graphs")
def test_there_is_no_trial_call():
    assert train("compiled", *CASES["counter"][:2]).algorithm.cost.calls == 12
