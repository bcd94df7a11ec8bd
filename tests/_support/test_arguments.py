"""An argument gets the same verdict, in the same words, from YAML and from Python."""

import inspect
import json
import runpy
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from types import NoneType, SimpleNamespace
from typing import Annotated, Literal, get_args, get_origin

import numpy as np
import pandas as pd
import pytest
import torch

import learnkit
from learnkit import InputError, load_yaml
from learnkit._support.arguments import Count, Fraction, checked
from learnkit._support.hints import get_limits, get_options
from learnkit._support.signatures import get_parameters
from learnkit.algorithms import SGD
from learnkit.config import ConfigError
from learnkit.config.config import Config
from learnkit.costs import Cost
from learnkit.datasets import TableDataset
from learnkit.extensions import Metrics, TrainExtension
from learnkit.layers import Linear, RectifiedLinear, Tanh
from learnkit.loading.resolver import NameResolver
from learnkit.models import MLP
from learnkit.spaces import Conv2DSpace
from tests.manual.pages import DOCS

API = runpy.run_path(str(DOCS / "_extensions" / "api_pages.py"))
PUBLIC = {API["find_home"](each): each for each in API["find_public"]().values() if API["is_defined"](each)}
WRONG = {bool: ["false", 2], int: ["3", 2.5, True], float: ["0.5", True], str: [3], Literal: ["none of these"]}


def is_checked_when_made(subject):
    """Errors and records are made by learnkit, and scikit-learn forbids an estimator to check before ``fit``."""
    if not inspect.isclass(subject):
        return hasattr(subject, "__signature__")
    is_exempt = issubclass(subject, BaseException | tuple) or hasattr(subject, "get_params")
    return not is_exempt and subject.__name__ != "Placeholder"


def list_wrong_values(annotation):
    """Those for a hint that is one plain type or choice, perhaps with a range, perhaps optional."""
    options = [each for each in get_options(annotation) if each is not NoneType]
    if len(options) != 1:
        return []
    if get_origin(options[0]) is not Annotated:
        return WRONG.get(get_origin(options[0]) or options[0], [])
    kind, *constraints = get_args(options[0])
    beyond = [limit - 1 if bound.startswith("g") else limit + 1 for bound, limit in get_limits(constraints).items()]
    return WRONG.get(kind, []) + beyond


def refuse_in_yaml(path, arguments):
    with pytest.raises(ConfigError) as caught:
        Config(f"!obj:{path} {arguments}").check(NameResolver())
    return [problem.message for problem in caught.value.problems]


@pytest.mark.parametrize("package", sorted({path.rpartition(".")[0] for path in PUBLIC}))
def test_every_plain_argument_is_refused_alike(package):
    for path, subject in PUBLIC.items():
        if path.rpartition(".")[0] != package or not is_checked_when_made(subject):
            continue
        wrong = {name: list_wrong_values(each.annotation) for name, each in get_parameters(subject)[0].items()}
        for turn in range(max(map(len, wrong.values()), default=0)):
            arguments = {name: values[turn] for name, values in wrong.items() if turn < len(values)}
            messages = refuse_in_yaml(path, json.dumps(arguments))
            for name, value in arguments.items():
                with pytest.raises(InputError, match=f"^{subject.__name__}'s {name} ") as caught:
                    subject(**{name: value})
                assert str(caught.value) in messages
                assert caught.value.argument == name


@pytest.mark.parametrize(
    ("path", "written", "arguments", "sentence"),
    [
        ("layers.Linear", "use_bias: 'false'", {"use_bias": "false"}, "must be true or false, but it is 'false'."),
        ("layers.RectifiedLinear", "irang: 1", {"irang": 1}, "has no argument 'irang'. Did you mean 'irange'?"),
        ("termination.BatchCounter", "", {}, "BatchCounter needs the argument"),
        ("models.MLP", "layers: [500]", {"layers": [500]}, "MLP's layers[0] must be a Module, but it is 500."),
        ("algorithms.SGD", "cost: !obj:learnkit.layers.Tanh {}", {"cost": Tanh()}, "an object of the class Tanh."),
        ("models.MLP", "layers: !obj:learnkit.layers.Tanh {}", {"layers": Tanh()}, "Put it in square brackets."),
        ("models.MLP", "layers: [!import learnkit.layers.Tanh ]", {"layers": [Tanh]}, "That is the class itself."),
    ],
)
def test_so_are_keywords_items_and_objects(path, written, arguments, sentence):
    with pytest.raises(InputError) as caught:
        PUBLIC[f"learnkit.{path}"](**arguments)
    assert sentence in str(caught.value)
    assert refuse_in_yaml(f"learnkit.{path}", f"{{{written}}}") == [str(caught.value)]


def test_an_unknown_keyword_is_still_a_type_error_and_no_other_is_reworded():
    with pytest.raises(TypeError, match="Did you mean 'dim'"):
        RectifiedLinear(dims=3)
    with pytest.raises(TypeError, match="has no len"):
        checked(lambda size: len(size))(3)


def test_whole_numbers_become_integers():
    assert repr((Linear(1e3).dim, Linear(dim=np.float32(2)).dim, Linear(2, irange=1.0).irange)) == "(1000, 2, 1.0)"
    assert repr(Conv2DSpace([2.0, 3], 1.0).shape) == "(2, 3)"


@checked
def echo(size: Count = 1, share: Fraction = 0, flag: bool = False, name: str = "", sizes: Sequence[int] = (),
         cost: Cost | None = None):  # fmt: skip
    return locals()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("size", np.int8(3)),
        ("size", np.array(3)),
        ("size", torch.tensor(3)),
        ("share", torch.tensor(0.5, requires_grad=True)),
        ("share", np.float32(0.5)),
        ("flag", np.True_),
        ("flag", 1),
        ("name", Path("a")),
        ("sizes", (1, np.int64(2))),
        ("sizes", [1, 2]),
        ("sizes", range(3)),
        ("sizes", np.arange(3)),
        ("sizes", torch.Size([2])),
        ("cost", SimpleNamespace()),
        ("cost", torch.nn.MSELoss()),
    ],
)
def test_what_fits_or_is_in_doubt_is_passed_on_untouched(name, value):
    assert echo(**{name: value})[name] is value


@pytest.mark.parametrize("value", [np.int8(0), torch.tensor(2.5), np.ones(2, int), float("nan"), float("inf"), None])
def test_a_range_holds_for_any_kind_of_number(value):
    with pytest.raises(InputError, match="echo's size must be a whole number at least 1, but"):
        echo(value)


def test_a_generator_is_not_consumed():
    assert list(echo(sizes=(size for size in range(2)))["sizes"]) == [0, 1]


def test_the_looser_forms_that_constructors_take_fit():
    class Both(TrainExtension):
        def continue_learning(self, model):
            return False

    assert SGD(0.1, termination_criterion=Both()).termination_criterion is not None
    assert Metrics("f1", "valid").names == ["f1"]
    assert (
        MLP([Linear(2, weights_init=lambda rng, rows, columns: np.ones((rows, columns)))], nvis=2).get_weights().all()
    )
    frame = pd.DataFrame({"a": [1, 2, 3, 4], "b": [1, 2, 1, 2], "y": [True, False, True, False]})
    assert len(TableDataset(frame, "y", categorical="b", ignore=None, classes=[False, True], missing_values="?")) == 4


def test_old_configs_get_todays_values():
    layer = load_yaml("!obj:pylearn2.models.mlp.Tanh {dim: true, use_bias: null, include_prob: null}")
    assert repr((layer.dim, layer.use_bias, layer.include_prob)) == "(1, False, 1.0)"


@pytest.mark.slow
def test_our_own_hints_need_no_pydantic():
    config = DOCS.parent / "configs" / "digits_mlp.yaml"
    program = f"import sys, learnkit; learnkit.load_train_file({str(config)!r}); sys.exit('pydantic' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_what_a_constructor_can_use_is_not_refused():
    frame = pd.DataFrame({0.5: np.arange(9.0), 1.5: np.arange(9.0) % 4, "y": np.arange(9) % 2})
    table = learnkit.datasets.TableDataset(frame, "y", features=[0.5], missing_values=[np.nan, None, pd.NA])
    assert table.X.shape == (9, 1)
    assert learnkit.extensions.Piecewise({0: 0.1, 7.5: 0.01, float("inf"): 0}).value(8, 1.0) == 0.01
