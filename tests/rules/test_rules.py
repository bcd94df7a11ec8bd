import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from learnkit import InputError, compat, rules
from learnkit.algorithms import SGD
from learnkit.costs import Cost
from learnkit.engine import Hyperparameter
from learnkit.models import Model
from learnkit.rules import (
    Adam,
    AdamW,
    AdaptiveClipping,
    BasicMomentum,
    BurnIn,
    CompositeRule,
    Momentum,
    RateRule,
    RemoveNotFinite,
    Restrict,
    Scale,
    StepClipping,
    StepRule,
    TorchOptimizer,
    VariableClipping,
)
from learnkit.spaces import CompositeSpace, VectorSpace
from tests.helpers import assert_same_run, blobs, run_in_pieces, small_run
from tests.rules.table import RULES

RECORDED = json.loads((Path(__file__).parents[1] / "conformance" / "step_rules.json").read_text())
GRADIENTS = RECORDED["gradients"]["finite"]

pytestmark = pytest.mark.usefixtures("float64")


class Pair(Model):
    def __init__(self, scales=()):
        self.W, self.b = (torch.nn.Parameter(torch.tensor(RECORDED["initial"][name])) for name in "Wb")
        self.scales = dict(scales)

    def get_lr_scalers(self):
        return {getattr(self, name): scale for name, scale in self.scales.items()}


class GivenGradients(Cost):
    """The batch is the gradient."""

    def get_data_specs(self, model):
        return CompositeSpace([VectorSpace(6), VectorSpace(2)]), ("W", "b")

    def get_gradients(self, model, data):
        return {model.W: data[0].view(3, 2), model.b: data[1].view(2)}, {}


def descend(rule, gradients=GRADIENTS, rate=None, scales=(), engine="eager"):
    """The parameters, as one vector, after each step."""
    model, algorithm = Pair(scales), SGD(rate, GivenGradients(), 1, learning_rule=rule, engine=engine)
    algorithm.setup(model, None)
    path = []
    for gradient in gradients:
        algorithm.sgd_update(*(np.array(gradient[name], dtype=float).reshape(1, -1) for name in "Wb"))
        path.append(model.get_param_vector())
    assert algorithm.ran_compiled() == (engine == "compiled")
    return np.array(path)


def as_vectors(entries):
    return np.array([np.concatenate([np.ravel(entry[name]) for name in "Wb"]) for entry in entries], dtype=float)


START, STEPS = as_vectors([RECORDED["initial"]])[0], as_vectors(GRADIENTS)


def build(spec):
    arguments = {key: value for key, value in spec.items() if key != "rule"}
    if "components" in spec:
        arguments["components"] = [build(part) for part in spec["components"]]
    if "step_rule" in spec:
        arguments["step_rule"] = build(spec["step_rule"])
    return getattr(rules, spec["rule"])(**arguments)


UNRATED = [
    name
    for name in RECORDED["cases"]
    if name.startswith(("basic_", "step_clipping", "restrict")) or name == "remove_not_finite"
]


@pytest.mark.parametrize("name", UNRATED)
def test_a_parameter_that_no_rate_reaches_is_named(name):
    with pytest.raises(InputError, match=r"No learning rate reaches (W, )?b, "):
        descend(build(RECORDED["cases"][name]["step_rule"]))


def test_so_it_is_when_it_was_frozen_at_first():
    model, rule = Pair(), Restrict(step_rule=Adam(learning_rate=0.1), variables="W")
    model.b.requires_grad_(False)
    (algorithm := SGD(None, GivenGradients(), 1, learning_rule=rule)).setup(model, None)
    algorithm.sgd_update(np.ones((1, 6)), np.ones((1, 2)))
    model.b.requires_grad_(True)
    with pytest.raises(InputError, match="No learning rate reaches b, "):
        algorithm.sgd_update(np.ones((1, 6)), np.ones((1, 2)))
    assert model.b.tolist() == RECORDED["initial"]["b"]


@pytest.mark.parametrize("name", RECORDED["cases"])
def test_steps_match_blocks(name, backend):
    case = RECORDED["cases"][name]
    rate = 1.0 if name in UNRATED else None  # Blocks takes a step as it is, where we want a rate to say so.
    for engine in ("eager", "compiled"):
        path = descend(build(case["step_rule"]), RECORDED["gradients"][case["gradients"]], rate, engine=engine)
        np.testing.assert_allclose(path, as_vectors(case["after_each_step"]), rtol=1e-9, atol=1e-9)


def test_the_table_has_every_rule():
    exported = {getattr(package, name) for package in (rules, compat) for name in package.__all__}
    exported = {kind for kind in exported if isinstance(kind, type) and issubclass(kind, StepRule)}
    made = [make() for make in RULES.values()]
    assert exported - {type(each) for rule in made for each in (rule, getattr(rule, "step_rule", rule))} == {
        StepRule,
        RateRule,
    }


@pytest.mark.parametrize("name", RULES)
class TestEveryRule:
    def train(self, name, epochs=3, **options):
        run = small_run(epochs, learning_rule=RULES[name](), monitoring_dataset=blobs(), **options)
        run.main_loop()
        return run

    def test_it_lowers_the_cost(self, name):
        objective = self.train(name, 8).model.monitor.channels["objective"].val_record
        assert objective[-1] < 0.9 * objective[0]

    def test_it_compiles_once_to_the_same_numbers(self, name, backend):
        run = self.train(name, engine="compiled")
        np.testing.assert_allclose(run.model.get_param_vector(), self.train(name).model.get_param_vector(), rtol=1e-9)
        assert run.algorithm.get_updates()[""].function.compilations == (name != "TorchOptimizer")

    def test_it_changes_neither_the_parameter_nor_the_step_that_comes_in(self, name):
        run = self.train(name, 0)
        steps = {parameter: torch.ones_like(parameter) for parameter in run.model.get_params()}
        before = run.model.get_param_vector()
        with torch.no_grad():
            for _ in range(3):
                run.algorithm.get_updates()[""].chain.compute_steps(dict(steps))
        assert all((step == 1).all() for step in steps.values())
        np.testing.assert_equal(run.model.get_param_vector(), before)

    def test_its_steps_keep_shape_and_dtype(self, name):
        torch.set_default_dtype(torch.float32)
        run = self.train(name, 1)
        with torch.no_grad():
            steps = run.algorithm.get_updates()[""].chain.compute_steps({p: p.clone() for p in run.model.get_params()})
        assert [(s.shape, s.dtype) for s in steps.values()] == [
            (p.shape, torch.float32) for p in run.model.get_params()
        ]

    def test_it_leaves_a_frozen_parameter_alone(self, name):
        run = small_run(learning_rule=RULES[name]())
        frozen = run.model.layers[0].W.requires_grad_(False)
        before = frozen.clone()
        run.main_loop()
        assert frozen.equal(before)

    def test_its_real_hyperparameters_are_tensors(self, name):
        rule = RULES[name]()
        assert [key for key, value in vars(rule).items() if isinstance(value, float) and key != "default_rate"] == []


class TestLearningRate:
    def test_a_rule_uses_its_own_then_the_algorithms_then_its_default(self):
        np.testing.assert_equal(descend(Adam(), rate=0.1), descend(Adam(learning_rate=0.1)))
        np.testing.assert_equal(descend(Adam()), descend(Adam(learning_rate=0.002)))
        np.testing.assert_allclose(descend([Scale(learning_rate=0.5), Scale()], rate=0.1)[0], START - 0.05 * STEPS[0])

    def test_it_comes_last_but_ahead_of_limits(self):
        def chain(*scale):
            limits = [Restrict(step_rule=VariableClipping(threshold=1.0), variables="W"), RemoveNotFinite(scaler=0.5)]
            return [RemoveNotFinite(), StepClipping(threshold=2.0), BasicMomentum(momentum=0.5), *scale, *limits]

        np.testing.assert_allclose(descend(chain(), rate=0.1), descend(chain(Scale(learning_rate=0.1))))

    def test_it_reaches_the_parameters_that_a_restricted_rule_leaves_out(self):
        path = descend(Restrict(step_rule=Adam(), variables=["W"]), rate=0.1)
        np.testing.assert_allclose(path[:, :6], descend(Adam(), rate=0.1)[:, :6])
        np.testing.assert_allclose(path[:, 6:], (START - 0.1 * STEPS.cumsum(0))[:, 6:])

    def test_a_scale_multiplies_the_step_once(self):
        twice = [Scale(learning_rate=0.5), Momentum(learning_rate=0.2)]
        for rule, rate in [(twice, None), (None, 0.1), (BasicMomentum(), 0.1), (Momentum(), 0.1)]:
            expected = START - 0.1 * STEPS[0] * np.repeat([1, 3], [6, 2])
            np.testing.assert_allclose(descend(rule, rate=rate, scales={"b": 3})[0], expected)

    @pytest.mark.parametrize(
        ("rule", "rate", "message"),
        [
            (lambda: [Scale(), Momentum()], 0.1, "would reach W twice, the second time through Momentum"),
            (lambda: Adam(learning_rate=0.1), 0.1, "Nothing uses the algorithm's learning_rate"),
            (lambda: None, None, "needs a learning_rate or a learning_rule"),
            (lambda: Restrict(step_rule=Adam(), variables=["w"]), 0.1, "'w', which matches no parameter.*'W'"),
            (lambda: VariableClipping(threshold=1.0, axis=1), 0.1, r"b has shape \(2,\)"),
            (lambda: VariableClipping(threshold=1.0, axis=[0, 0]), 0.1, "repeats"),
            (lambda: Momentum(momentum=1.5), 0.1, "momentum must be a number at least 0 and at most 1, but it is 1.5"),
            (lambda: rules.RMSProp(max_scaling=0), 0.1, "max_scaling must be a number above 0"),
            (lambda: TorchOptimizer(optimizer="LBFGS"), 0.1, "evaluates the cost itself"),
            (lambda: TorchOptimizer(optimizer="Adamm"), 0.1, "Did you mean 'Adam'"),
            (lambda: TorchOptimizer(optimizer="Adam", beta=1), 0.1, "Adam refuses its arguments"),
            (
                lambda: type("Old", (StepRule,), {"compute_step": lambda _, p, s: (s, [])})(),
                0.1,
                "Old must return just",
            ),
            (lambda: [BasicMomentum()] * 2, 0.1, "appears twice"),
        ],
    )
    def test_mistakes(self, rule, rate, message):
        with pytest.raises(InputError, match=message):
            descend(rule(), rate=rate)


def with_torch(kind, **options):
    model = Pair()
    optimizer, path = kind(model.parameters(), **options), []
    for gradient in GRADIENTS:
        model.W.grad, model.b.grad = torch.tensor(gradient["W"]), torch.tensor(gradient["b"])
        optimizer.step()
        path.append(model.get_param_vector())
    return path


@pytest.mark.parametrize("name", ["Adam", "AdamW", "NAdam", "RAdam", "Adamax", "Rprop", "ASGD", "Adafactor", "SGD"])
def test_a_wrapped_optimiser_takes_its_own_steps(name):
    expected = with_torch(getattr(torch.optim, name), lr=0.01)
    np.testing.assert_allclose(descend(TorchOptimizer(optimizer=name), rate=0.01), expected, rtol=1e-9)


def test_adamw_and_nesterov_match_pytorch():
    for epsilon in (1e-8, 0.1):
        expected = with_torch(torch.optim.AdamW, lr=0.1, eps=epsilon, weight_decay=0.3)
        np.testing.assert_allclose(descend(AdamW(epsilon=epsilon, weight_decay=0.3), rate=0.1), expected, rtol=1e-12)
    expected = with_torch(torch.optim.SGD, lr=0.1, momentum=0.8, nesterov=True)
    for kind in (Momentum, BasicMomentum):
        np.testing.assert_allclose(descend(kind(momentum=0.8, nesterov_momentum=True), rate=0.1), expected)


@pytest.mark.parametrize("engine", ["eager", "compiled"])
@pytest.mark.parametrize("moving", [[0, 0, 0, 1, 1, 1, 1, 1], [1, 1, 0, 0, 0, 1, 0, 1]])
def test_adamw_counts_the_steps_of_each_parameter_as_pytorch_does(moving, engine, graphs):
    model, plain = Pair(), Pair()
    (algorithm := SGD(0.1, GivenGradients(), 1, learning_rule=AdamW(epsilon=0.01), engine=engine)).setup(model, None)
    optimizer, rng = torch.optim.AdamW(plain.parameters(), lr=0.1, eps=0.01), np.random.RandomState(0)
    for moves in moving:
        of_W, of_b = rng.randn(1, 6), rng.randn(1, 2)
        model.b.requires_grad_(bool(moves))
        algorithm.sgd_update(of_W, of_b)
        plain.W.grad, plain.b.grad = torch.tensor(of_W).view(3, 2), torch.tensor(of_b[0]) if moves else None
        optimizer.step()
    np.testing.assert_allclose(model.get_param_vector(), plain.get_param_vector(), rtol=1e-12)


def test_burn_in_takes_no_step_at_first_while_earlier_rules_learn():
    path, unheld = descend([Adam(), BurnIn(num_steps=2)]), descend(Adam())
    np.testing.assert_equal(path[:2], [START, START])
    np.testing.assert_allclose(path[2:] - START, unheld[2:] - unheld[1])


def test_adaptive_clipping_follows_the_logarithms_of_the_norms():
    path = descend(AdaptiveClipping(initial_threshold=1.0, stdevs=0.5, decay_rate=0.8, burnin_period=2), rate=1.0)
    norms, expected = np.linalg.norm(STEPS, axis=1), []
    for time, norm in enumerate(norms):
        threshold = 1.0
        if time >= 2:
            weights, logs = 0.8 ** np.arange(time)[::-1], np.log(norms[:time])
            mean = np.average(logs, weights=weights)
            threshold = math.exp(mean + 0.5 * np.average((logs - mean) ** 2, weights=weights) ** 0.5)
        expected.append(min(norm, threshold))
    np.testing.assert_allclose(np.linalg.norm(np.diff([START, *path], axis=0), axis=1), expected)


class Lion(RateRule):
    """As the manual has it."""

    default_rate = 1e-3
    beta = Hyperparameter()

    def __init__(self, beta=0.9, learning_rate=None):
        self.beta, self.learning_rate = beta, learning_rate

    def compute_step(self, parameter, previous_step):
        mean = self.buffer("mean", parameter).mul_(self.beta).add_((1 - self.beta) * previous_step)
        return self.rate(parameter) * mean.sign()


class Halved(StepRule):
    """Calls a rule by itself, and keeps state its own way."""

    def __init__(self, inner):
        self.inner, self.last = inner, {}

    def compute_steps(self, previous_steps):
        self.last = {p: (s + self.last.get(p, 0)) / 2 for p, s in self.inner.compute_steps(previous_steps).items()}
        return self.last


def test_users_rules_chain_compile_and_resume(graphs):
    np.testing.assert_allclose(descend(Lion(), rate=0.1, engine="compiled")[0], START - 0.1 * np.sign(STEPS[0]))
    np.testing.assert_allclose(descend(Halved(Scale()), rate=0.1)[0], START - 0.05 * STEPS[0])

    def make_run():
        return small_run(learning_rule=CompositeRule([Halved(Lion())]))

    (whole := make_run()).main_loop()
    assert_same_run(run_in_pieces(make_run, [3]).model, whole.model)
