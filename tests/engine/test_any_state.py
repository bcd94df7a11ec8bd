"""Costs, rules and extensions, put together by chance from many ways of keeping and changing Python state.

However the value is kept, read and changed, the recorded graph must train as eager code does.
"""

import collections
import contextvars
import dataclasses
import enum
import functools
import operator
import random
import threading
import types
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from learnkit import RunError
from learnkit.costs import Default
from learnkit.engine import Engine, guards
from learnkit.engine.guarded import GuardedProgram
from learnkit.extensions import TrainExtension
from learnkit.layers import Softmax, Tanh
from learnkit.models import MLP
from learnkit.rules import StepRule
from tests.helpers import small_run

pytestmark = pytest.mark.usefixtures("float64", "graphs")
NAME = "".join(["ga", "in"])
SHARED = 1.0


class Box:
    pass


def holder(make):
    """A way to keep the value as an attribute of what ``make`` gives."""

    def way(model):
        (owner := make(model)).gain = 1.0
        return owner, lambda value: setattr(owner, NAME, value)

    return way


def in_class(model):
    kind = type("Kind", (type("Base", (), {"gain": 1.0}),), {})
    return kind(), lambda value: setattr(kind.__base__, NAME, value)


def shadowing(model):
    owner = type("Kind", (), {"gain": 1.0})()
    owner.spare = 0

    def change(value):
        vars(owner).pop("spare", None)  # So that it has as many attributes as before.
        owner.gain = value

    return owner, change


def in_metaclass(model):
    meta = type("Meta", (type,), {"gain": 1.0})
    return meta("Kind", (), {}), lambda value: setattr(meta, NAME, value)


def by_new_class(model):
    owner = type("Kind", (), {"gain": 1.0})()
    return owner, lambda value: setattr(owner, "__class__", type("Kind", (), {"gain": value}))


def by_new_dict(model):
    (owner := Box()).gain = 1.0
    return owner, lambda value: setattr(owner, "__dict__", {"gain": value})


def behind(member):
    """A way to keep it in a closure, which a method of the owner's class reads."""

    def way(model):
        kept = 1.0

        def change(value):
            nonlocal kept
            kept = value

        return type("Kind", (), member(lambda *arguments: kept))(), change

    return way


def in_dict_subclass(model):
    owner = type("Settings", (dict,), {"__getattr__": dict.__getitem__})(gain=1.0)
    return owner, lambda value: owner.update(gain=value)


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 1.0


class Number(float):
    pass


HOLDERS = {
    "object": holder(lambda model: Box()),
    "namespace": holder(lambda model: types.SimpleNamespace()),
    "slots": holder(lambda model: Slotted()),
    "layer": holder(lambda model: model.h0),
    "parameter": holder(lambda model: model.h0.W),
    "tensor": holder(lambda model: torch.ones(2)),
    "space": holder(lambda model: model.h0.output_space),
    "function": holder(lambda model: lambda: None),
    "partial": holder(lambda model: functools.partial(abs)),
    "module": holder(lambda model: types.ModuleType("settings")),
    "thread": holder(lambda model: threading.local()),
    "number": holder(lambda model: Number(2)),
    "list": holder(lambda model: type("Items", (list,), {})()),
    "ordered dict": holder(lambda model: collections.OrderedDict()),
    "member of an enum": holder(lambda model: enum.Enum("Mode", "ONLY").ONLY),
    "PyTorch's object": holder(lambda model: torch.utils.data.Dataset()),
    "class of PyTorch's": holder(lambda model: type("Kind", (nn.Module,), {})),
    "base class": in_class,
    "shadowing": shadowing,
    "metaclass": in_metaclass,
    "new class": by_new_class,
    "new dict": by_new_dict,
    "property": behind(lambda read: {"gain": property(read)}),
    "__getattr__": behind(lambda read: {"__getattr__": lambda self, name: read() if name == NAME else object.no}),
    "descriptor": behind(lambda read: {"gain": type("Descriptor", (), {"__get__": read})()}),
    "dict subclass": in_dict_subclass,
}
look_up = getattr


def by_pattern(owner):
    match owner:
        case object(gain=value):
            return value


READERS = {
    "attribute": lambda owner: owner.gain,
    "literal getattr": lambda owner: getattr(owner, "gain", 0),
    "computed getattr": lambda owner, name=NAME: getattr(owner, name, 0.0),
    "alias of getattr": lambda owner: look_up(owner, NAME),
    "attrgetter": lambda owner: operator.attrgetter(NAME)(owner),
    "reduce": lambda owner: functools.reduce(getattr, [NAME], owner),
    "format": lambda owner: float(("{0." + NAME + "}").format(owner)),
    "pattern": by_pattern,
    "eval": lambda owner: eval("owner." + NAME),
}


def in_global(model):
    def change(value):
        global SHARED
        SHARED = value

    change(1.0)
    return lambda: SHARED, change


def in_torch(model):
    torch.my_gain = 1.0
    return lambda: torch.my_gain, lambda value: setattr(torch, "my_gain", value)


def in_default(model):
    def read(value=1.0):
        return value

    return read, lambda value: setattr(read, "__defaults__", (value,))


def in_code(model):
    def read():
        return 1.0

    return read, lambda value: setattr(read, "__code__", eval(f"lambda: {value}").__code__)


def in_order(model):
    items = collections.OrderedDict(first=1.0, second=0.5, third=0.25)
    return lambda: next(iter(items.values())), lambda value: items.move_to_end(next(iter(items)))


def in_container(make, read, change):
    def way(model):
        container = make()
        return lambda: read(container), lambda value: change(container, value)

    return way


def in_method(model):
    kind = type("Kind", (), {"__call__": lambda self: 1.0})
    return kind(), lambda value: setattr(kind, "__call__", lambda self: value)


DIRECT = {
    "global": in_global,
    "attribute of torch": in_torch,
    "default": in_default,
    "code": in_code,
    "order of a dict": in_order,
    "method": in_method,
    "set": in_container(lambda: {1.0}, min, set.add),
    "deque": in_container(lambda: collections.deque([1.0]), lambda each: each[-1], collections.deque.append),
    "array": in_container(lambda: np.ones(3), lambda each: float(each[1]), np.ndarray.fill),
    "large array": in_container(lambda: np.ones(10**4), lambda each: float(each[1]), np.ndarray.fill),
    "bytes": in_container(lambda: bytearray([1]), lambda each: each[0], lambda each, _: each.insert(0, each[0] + 1)),
    "context": in_container(
        lambda: contextvars.ContextVar("v", default=1.0), lambda v: v.get(), lambda v, to: v.set(to)
    ),
    "shape": in_container(
        lambda: torch.ones(1), lambda each: 1 / len(each), lambda each, _: each.resize_(len(each) + 1)
    ),
    "tensor": in_container(lambda: torch.ones(()), torch.clone, lambda each, to: setattr(each, "data", each * 0 + to)),
    "factory": in_container(
        lambda: collections.defaultdict(lambda: 1.0),
        lambda each: (each["key"], each.clear())[0],
        lambda each, to: setattr(each, "default_factory", lambda: to),
    ),
    "keywords": in_container(
        lambda: functools.partial(lambda value: value, value=1.0),
        operator.call,
        lambda f, to: f.keywords.update(value=to),
    ),
    "weak reference": in_container(
        lambda: (weakref.ref(box := Box()), lambda: box),
        lambda each: getattr(each[0](), "gain", 1.0),
        lambda each, to: setattr(each[1](), NAME, to),
    ),
}


class ScaledCost(Default):
    def expr(self, model, data):
        return super().expr(model, data) * self.read()


class ScaledRule(StepRule):
    def compute_step(self, parameter, previous_step):
        return previous_step * self.read()


class Change(TrainExtension):
    """Halves the value at some of the calls of a hook."""

    def __init__(self, change, hook, calls):
        self.change, self.calls, self.seen = change, calls, 0
        self.add_condition(hook)

    def do(self, which_callback, *args):
        self.seen += 1
        if self.seen in self.calls:
            self.change(0.5 ** (1 + self.calls.index(self.seen)))


def train(engine, keep, site, hook, calls):
    model = MLP([Tanh(6), Softmax(3)], nvis=5)
    read, change = keep(model)
    options = {"cost": ScaledCost()} if site == "cost" else {"learning_rule": ScaledRule()} if site == "rule" else {}
    for part in options.values():
        part.read = read
    if site == "hook":
        model.h0.register_forward_hook(lambda module, inputs, output: output * read())
    (run := small_run(5, model, extensions=[Change(change, hook, calls)], engine=engine, **options)).main_loop()
    vars(torch).pop("my_gain", None)
    return run


def through(holder, reader):
    def keep(model):
        owner, change = HOLDERS[holder](model)
        return functools.partial(READERS[reader], owner), change

    return keep


def draw_cases(holders_each=4):
    rng = random.Random(0)
    ways = {f"{holder} by attribute": through(holder, "attribute") for holder in HOLDERS} | DIRECT
    for reader in READERS:
        ways |= {
            f"{holder} by {reader}": through(holder, reader) for holder in rng.sample(sorted(HOLDERS), holders_each)
        }
    for name, keep in ways.items():
        site, hook = rng.choice(["cost", "rule", "hook"]), rng.choice(["after_epoch", "on_monitor", "before_batch"])
        calls = sorted(rng.sample(range(3, 18) if hook == "before_batch" else range(2, 5), 2))
        yield pytest.param(keep, site, hook, calls, id=f"{name}, in a {site}, at {hook}")


@pytest.mark.parametrize(("keep", "site", "hook", "calls"), list(draw_cases()))
def test_the_guard_alone_keeps_the_graph_right(keep, site, hook, calls, monkeypatch):
    monkeypatch.setattr("learnkit.engine.audit.Audit.is_due", lambda audit: False)
    eager, unchanged = train("eager", keep, site, hook, calls), train("eager", keep, site, hook, [])
    assert not np.allclose(eager.model.get_param_vector(), unchanged.model.get_param_vector())
    found = train("compiled", keep, site, hook, calls).model.get_param_vector()
    np.testing.assert_allclose(found, eager.model.get_param_vector(), rtol=0, atol=1e-12)


@pytest.mark.slow
def test_so_it_does_for_every_holder_with_every_reader(monkeypatch, subtests):
    for case in draw_cases(len(HOLDERS)):
        with subtests.test(case.id):
            test_the_guard_alone_keeps_the_graph_right(*case.values, monkeypatch)


@pytest.fixture
def blind_guard(monkeypatch):
    monkeypatch.setattr(guards.Guards, "_refuse", lambda self, reason: None)
    monkeypatch.setattr(guards.Guards, "has_reached", lambda self, value: True)
    monkeypatch.setattr(guards.Watchlist, "_add", lambda *arguments: None)


@pytest.mark.usefixtures("blind_guard")
@pytest.mark.parametrize(("keep", "site", "hook", "calls"), list(draw_cases())[::5])
def test_so_do_the_audits_alone(keep, site, hook, calls):
    calls = [min(call, 7) for call in calls]
    found, expected = (train(engine, keep, site, hook, calls).model for engine in ("compiled", "eager"))
    np.testing.assert_allclose(found.get_param_vector(), expected.get_param_vector(), rtol=0, atol=1e-12)


@pytest.mark.parametrize("holder", ["object", "parameter", "module", "base class", "property", "number"])
def test_what_can_be_watched_is_compiled(holder):
    assert train("compiled", through(holder, "attribute"), "cost", "after_epoch", [2]).algorithm.ran_compiled()


@pytest.mark.usefixtures("blind_guard")
def test_a_change_that_an_audit_finds_late_ends_the_run():
    factors, engine = [1.0], Engine("compiled")
    function = engine.function(lambda x: x * factors[0], "scaling")
    with pytest.raises(RunError, match=r"up to \d+ compiled calls? used the old value.*--engine eager"):
        for call in range(1000):
            factors[0] = 1.0 + (call > 500)
            engine.exposure.note_foreign_code()
            function(torch.ones(1))


def test_audits_thin_out_and_leave_built_in_steps_alone(monkeypatch):
    audits, audit = [], GuardedProgram.find_mismatch
    monkeypatch.setattr(GuardedProgram, "find_mismatch", lambda *arguments: audits.append(1) or audit(*arguments))
    small_run(20, engine="compiled").main_loop()
    assert not audits
    small_run(250, engine="compiled", update_callbacks=lambda algorithm: None).main_loop()
    assert 20 < len(audits) < 70


def test_lengths_that_a_kernel_reads_by_itself_keep_a_step_eager():
    scores, targets = torch.randn(6, 2, 4).log_softmax(2), torch.tensor([[1, 2], [2, 3]])
    function = Engine("compiled").function(lambda lengths: F.ctc_loss(scores, targets, lengths, lengths // 3), "CTC")
    for lengths in map(torch.tensor, [[6, 6], [6, 6], [6, 6], [3, 5]]):
        assert function(lengths) == F.ctc_loss(scores, targets, lengths, lengths // 3)
