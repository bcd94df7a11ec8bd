"""Subclasses that override a method of Pylearn2's, which learnkit never calls."""

import functools
import importlib
import pkgutil
import re
from pathlib import Path

import pytest
import torch

import learnkit
from learnkit import InputError, Train
from learnkit._support.old_methods import OLD_METHODS, refuse_old_overrides
from learnkit.algorithms import SGD
from learnkit.compat.names import NAMES
from learnkit.costs import Cost, Default, MeanSquaredReconstructionError, SumOfCosts
from learnkit.extensions import OneOverEpoch
from learnkit.layers import Linear, Softmax, Tanh
from learnkit.models import MLP, RBM, BinomialCorruptor, DenoisingAutoencoder
from learnkit.rules import CompositeRule, Momentum, StepRule
from learnkit.termination import EpochCounter
from tests.helpers import blobs

CLASSES = [each for each in map(pkgutil.resolve_name, sorted(set(NAMES.values()))) if isinstance(each, type)]
BASES = {base.__name__: base for kind in [*CLASSES, StepRule] for base in kind.__mro__ if base.__name__ != "Softmax"}
BASES["Softmax"] = Softmax


def override(base, name):
    return type("Mine", (base,), {name: lambda self, *args: None})


def make_train(layer=None, model=None, extensions=(), **arguments):
    model = model or MLP([layer or Tanh(4), Softmax(3)])
    algorithm = SGD(0.1, batch_size=20, termination_criterion=EpochCounter(1), **arguments)
    return Train(blobs(), model, algorithm, extensions=list(extensions))


def test_each_old_method_is_refused_with_one_that_exists():
    for bases, methods in OLD_METHODS.items():
        for base in map(BASES.__getitem__, bases.split()):
            for names, todays in methods.items():
                owner, _, method = todays.rpartition(".")
                assert callable(getattr(BASES.get(owner, base), method))
                for name in names.split():
                    with pytest.raises(InputError, match=f"Mine's {name},.* Override {todays} "):
                        refuse_old_overrides(override(base, name))


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_train(MLP([override(Tanh, "_modify_updates")(4)], layer_name="inner")),
        lambda: make_train(learning_rule=CompositeRule([override(Momentum, "get_updates")(momentum=0.5)])),
        lambda: make_train(extensions=[override(OneOverEpoch, "current_lr")(start=1)]),
        lambda: make_train(model=DenoisingAutoencoder(override(BinomialCorruptor, "_corrupt")(0.1), nhid=3)),
        lambda: make_train(cost=SumOfCosts([[2, override(MeanSquaredReconstructionError, "cost")()]])),
    ],
    ids=["layer", "rule", "extension", "corruptor", "cost"],
)
def test_it_is_found_wherever_it_is_in_a_run(make):
    with pytest.raises(InputError, match=r"test_old_overrides\.py:\d+: learnkit never calls Mine's .*pylearn2\.rst"):
        make().main_loop()


def test_an_algorithm_refuses_it_with_no_train():
    class Positive(Linear):
        @functools.wraps(Linear.enforce_constraints)
        def _modify_updates(self, updates):
            super()._modify_updates(updates)

    class Wider(Positive):
        pass

    with pytest.raises(InputError, match="enforce_constraints"):
        SGD(0.1, batch_size=20).setup(MLP([Wider(3)]), blobs())


@pytest.mark.parametrize("home", ["pylearn2.models.mlp", "learnkit.layers"])
def test_check_finds_it_in_the_classes_that_a_config_names(command, home):
    code = "class Robust(Linear):\n    def cost_matrix(self, Y, Y_hat): ...\nclass Plain(Linear): ...\n"
    Path("mine.py").write_text(f"from {home} import Linear\n{code}")
    Path("plain.yaml").write_text("!obj:mine.Plain {dim: 3}")
    Path("robust.yaml").write_text("!obj:mine.Robust {dim: 3}")
    assert command("check", "plain.yaml").status == 0
    status, _, err = command("check", "robust.yaml")
    assert status == 2 and re.search(r"mine\.py:3: .*cost_matrix.*cost_per_unit", err)


class Absolute(Linear):
    def cost_per_unit(self, Y, Y_hat):
        return self.cost_matrix(Y, Y_hat)

    def cost_matrix(self, Y, Y_hat):
        return (Y - Y_hat).abs()


class Cubic(Absolute):
    def cost_matrix(self, Y, Y_hat):
        return super().cost_matrix(Y, Y_hat) ** 3


class Decaying(Tanh):
    def get_weight_decay(self, coeff):
        return coeff * self.W.square().sum()


def find_penalty(model):
    return sum(layer.get_weight_decay(0.1) for layer in model.layers[:1])


class Penalised(Default):
    def expr(self, model, data, **kwargs):
        return super().expr(model, data) + find_penalty(model)


class Weighted(Tanh):
    def set_input_space(self, space):
        super().set_input_space(space)
        self.register_buffer("cost_matrix", torch.ones(4))


class Watched(MLP):
    @property
    def cost_matrix(self):
        return "For the user's script."

    def get_monitoring_channels(self, data):
        return {}


def test_a_method_that_is_called_is_the_users_own():
    make_train(model=MLP([Cubic(3)])).main_loop()
    make_train(Decaying(4), cost=Penalised()).main_loop()
    make_train(model=Watched([Weighted(4), Softmax(3)])).main_loop()
    refuse_old_overrides(override(Cost, "cost"), override(learnkit.algorithms.SGD, "get_updates"))


def test_a_call_of_another_class_s_method_does_not_count():
    with pytest.raises(InputError, match="Mine's cost_matrix"):
        refuse_old_overrides(Absolute, override(Linear, "cost_matrix"))
    with pytest.raises(InputError, match="Decaying's get_weight_decay"):
        make_train(Decaying(4)).setup()


OWN_USE = """
from learnkit.costs import Default
from learnkit.layers import Sigmoid
from learnkit.termination import EpochCounter

class Sparse(Sigmoid):
    def kl(self):
        return self.b.sum()

class Penalised(Default):
    def kl(self, model):
        return model.layers[0].kl()

class Counter(EpochCounter):
    def initialize(self):
        return self

counter = Counter(1).initialize()
"""


def test_a_call_by_a_namesake_or_by_the_script_counts(monkeypatch):
    Path("own_use.py").write_text(OWN_USE)
    monkeypatch.syspath_prepend(Path.cwd())
    module = importlib.import_module("own_use")
    refuse_old_overrides(module.Sparse(3), module.Penalised(), module.counter)
    with pytest.raises(InputError, match="Sparse's kl"):
        refuse_old_overrides(module.Sparse(3))


def test_an_rbm_samples_with_its_own_hidden_means():
    class Dark(RBM):
        def mean_h_given_v(self, v):
            return torch.zeros(len(v), 3)

        def mean_v_given_h(self, h):
            return h.sum(1, keepdim=True).clamp(max=1).expand(-1, 5)

    assert not Dark(nvis=5, nhid=3).gibbs(torch.ones(50, 5)).any()
