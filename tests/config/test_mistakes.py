"""Each kind of mistake gets one message, at its place, and what is valid gets none."""

import pickle
from pathlib import Path

import pytest

from learnkit import InputError, load_yaml
from learnkit.config import ConfigError
from learnkit.config.config import Config
from learnkit.layers import Tanh
from learnkit.loading.resolver import NameResolver

TANH, SGD = "!obj:learnkit.layers.Tanh", "!obj:learnkit.algorithms.SGD"
OLD_TANH = "!obj:pylearn2.models.mlp.Tanh"

USERS_MODULE = """
from __future__ import annotations
import dataclasses, enum
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Optional, TypedDict
import numpy as np
from annotated_types import MinLen
from pydantic import Field, FilePath, PositiveInt
from learnkit._support.arguments import Count, checked
from learnkit.costs import Cost
from learnkit.datasets import DenseDesignMatrix
if TYPE_CHECKING:
    from nowhere import Hidden

class Colour(enum.Enum):
    RED = "red"

class Options(TypedDict):
    a: int

class Mine:
    def __init__(self, delta: float = 1.0, count: PositiveInt = 1, share: Annotated[float, Field(le=1)] = 0,
                 mode: Literal["fast", "exact"] = "fast", hidden: Hidden = 0, shape: tuple[int, int] = (1, 1),
                 names: Annotated[Sequence[str], MinLen(1)] = ("a",), cost: Optional[Cost] = None, loose: int = None,
                 weights: np.ndarray | None = None, colour: Colour = Colour.RED, file: FilePath | None = None,
                 where: Path = Path(), hook: Callable[[int], int] | None = None, options: Options | None = None,
                 untyped=None):
        raise AssertionError("built")

@dataclasses.dataclass
class Record:
    size: int

class Duck: ...

class Data(DenseDesignMatrix):
    def __init__(self, path, **kwargs): ...

class Heir(Record):
    def __init__(self, own=1, **rest):
        super().__init__(**rest)

class Picky(Record):
    def __init__(self, **rest):
        rest.pop("own")
        super().__init__(**rest)

class Checked:
    @checked
    def __init__(self, size: Count): ...
"""


def find_problems(text, **variables):
    Path("mine.py").write_text(USERS_MODULE)
    try:
        Config(text, variables=variables).check(NameResolver())
    except ConfigError as error:
        return error.problems
    return []


# A caret, taken out before the text is read, marks the place of the mistake.
MISTAKES = {
    "^!obj:learnkit.layers.Softmx {}": "Did you mean 'Softmax'?",
    "^!obj:learnkit.models.Softmax {}": "Did you mean learnkit.layers.Softmax?",
    "^!obj:pylearn2.models.mlp.Sofmax {}": "Did you mean 'pylearn2.models.mlp.Softmax'?",
    "^!obj:absent.Thing {}": "There is no module 'absent'",
    "^!obj: learnkit.layers.Tanh {}": "with no space",
    "^!obj:math.pi {}": "cannot be called",
    f"^{TANH}": "write {} if there are none",
    "^!object:a.B {}": "There is no tag !object:a.B",
    "^!pkl:a.pkl": "with the colon and the space",
    f"{TANH} {{^dims: 3}}": "Tanh has no argument 'dims'. Did you mean 'dim'?",
    f"{SGD} {{^monitoring_datset: null}}": "Did you mean 'monitoring_dataset'?",
    "!obj:learnkit.termination.EpochCounter {^max_epoch: 3}": "Did you mean 'max_epochs'?",
    "^!obj:mine.Record {}": "Record needs the argument 'size'.",
    f"{SGD} {{learning_rate: 0,^5}}": "Is a comma or colon missing, or one too many?",
    f"{TANH} {{^dim: 0}}": "Tanh's dim must be a whole number at least 1, but it is 0.",
    f"{TANH} {{^dim: 2.5}}": "but it is 2.5.",
    f"{TANH} {{^dim: true}}": "but it is True.",
    f"{TANH} {{^dim: '3'}}": "no quotes",
    f"{TANH} {{^irange: .nan}}": "but it is nan",
    f"{TANH} {{^irange: None}}": "For no value, write null.",
    f"{TANH} {{^use_bias: 'false'}}": "must be true or false",
    f"{TANH} {{^layer_name: no}}": "put it in quotes",
    f"{TANH} {{^weights_init: glorrot}}": "Did you mean 'glorot'?",
    f"{OLD_TANH} {{^copy_input: 1}}": "copy_input is supported only when it is 0",
    f"{SGD} {{^cost: {TANH} {{}}}}": "must be a Cost or a function, but it is an object of the class Tanh.",
    f"{SGD} {{^cost: !import learnkit.costs.Default }}": "must be a Cost",
    f"{SGD} {{monitoring_dataset: {{^valid: valid}}}}": "monitoring_dataset['valid'] must be a Dataset",
    f"!obj:learnkit.models.MLP\nlayers:\n- {TANH} {{}}\n- ^500": "MLP's layers[1] must be a Module, but it is 500.",
    f"- &n 0\n- {TANH} {{^dim: *n}}": "at least 1",
    "!obj:mine.Mine {^delta: big}": "Mine's delta must be a number, but it is 'big'.",
    "!obj:mine.Mine {^delta: }": "must be a number",
    "!obj:mine.Mine {^count: 0}": "must be a whole number above 0",
    "!obj:mine.Mine {^share: 2}": "must be a number at most 1",
    "!obj:mine.Mine {^mode: fsat}": "Did you mean 'fast'?",
    "!obj:mine.Mine {^shape: [1, 2, 3]}": "a list of 2 items",
    "!obj:mine.Mine {^names: abc}": "must be a list",
    "!obj:mine.Mine {^names: []}": "at least 1 item",
    "!obj:mine.Mine {^colour: blue}": "must be a Colour",
    "!obj:mine.Mine {^file: absent.csv}": "does not point to a file",
    "!obj:mine.Mine {^hook: abs}": "must be a function",
    "!obj:mine.Record {^size: x}": "must be a whole number",
    f"{TANH} {{dim: 1, ^dim: 2}}": "'dim' is given twice",
    f"{OLD_TANH} {{dim: 1, ^'dim': 2}}": "'dim' is given twice",
    "a:\n  b: 1\n  ^b: 2": "first on line 2",
    f"{TANH} {{dim:^500}}": "Put a space after the colon.",
    f"{TANH}\n  dim:^500": "Put a space after the colon.",
    f"{TANH}\ndim:^500\nirange: 1": "Put a space after the colon.",
    f"{TANH}\nirange: 1\ndim:^500\n": "Put a space after the colon.",
    f"{SGD} {{cost:^!obj:learnkit.costs.Default {{}}}}": "Put a space after the colon.",
    "{a:^1, b: 2}": "Put a space after the colon.",
    f"[{TANH}^]": "Write {} if there are none.",
    "a: !obj:^ learnkit.layers.Tanh {dim: 1}": "with no space",
    "a: ^obj:learnkit.layers.Tanh {dim: 1}": "A tag begins with !",
    f"{TANH}\nirange: 1\ndim^ = 5\nuse_bias: 1": "a colon in place of =",
    'a: "C:\\U^sers"': "Windows path in single quotes",
    '^!pkl: "C:\\new.pkl"': "Windows path in single quotes",
    "^!pkl: MINE.PY": "Did you mean 'mine.py'?",
    f"{SGD} {{learning_rate: 1, ^learning_rat: 2}}": "Did you mean 'learning_rate'?",
    f"{TANH}^{{dim: 1}}": "Put a space before the brace.",
    f"a: {TANH}\n    dim: 1\n^\tirange: 1": "tab",
    f"{TANH} {{\n^\tdim: 1}}": "tab",
    f"{TANH}\ndim:^\xa01": "no-break",
    f"{TANH}\ndim: 1\n^irange 1\nistdev: 1": "needs a colon",
    f"{TANH} {{dim: 1\n^": "from line 1",
    "a: ^\x01": "0x01",
    f"- &size 1\n- {TANH} {{dim: ^*sise}}": "Did you mean 'size'?",
    "- ^*a\n- &a 1": "It comes later, on line 2",
    "a: 1\n^```": "Markdown code fence",
    "^!obj:mine.Record": "needs the argument 'size'",
    "!obj:learnkit.datasets.TableDataset {path: ^absent.csv, target: a}": "There is no file 'absent.csv'",
    "!obj:pylearn2.datasets.csv_dataset.CSVDataset {path: ^absent.csv}": "There is no file 'absent.csv'",
    "!obj:pylearn2.datasets.npy_npz.NpyDataset {file: ^absent.npy}": "There is no file 'absent.npy'",
    "!obj:pylearn2.datasets.hdf5.HDF5Dataset {filename: ^absent.h5, X: X}": "There is no file 'absent.h5'",
    "!obj:mine.Heir {own: 2, ^sise: 1}": "Did you mean 'size'?",
    "!obj:learnkit.datasets.TextDataset {path: ^absent.txt}": "There is no file 'absent.txt'",
    "^&a [*a]": "alias of itself",
    "{<<: ^1}": "only merge in a mapping",
    "{^[a]: 1}": "cannot be a list",
    "^!!int x": "cannot be read as int",
    f"{TANH} {{dim: ^${{UNSET}}}}": "${UNSET} is not set",
    "^!pkl: '${UNSET}/a.pkl'": "${UNSET} is not set",
    f"{TANH} {{dim: ^%(dim)i}}": "Fill %(dim)i with --var dim=VALUE.",
    "!obj:learnkit.layers.^%(kind)s {dim: 1}": "Fill %(kind)s",
    "!obj:mine.Record {^%(entry)s}": "Fill %(entry)s",
    "!obj:mine.Record\n^%(entry)s\nother: 1": "Fill %(entry)s",
    "^!pkl: 'mine.pyy'": "There is no file 'mine.pyy', in the working directory or beside the config. Did you mean",
    "!obj:numpy.load {file: ^absent.npy}": "There is no file 'absent.npy'",
}


@pytest.mark.parametrize("marked", MISTAKES)
def test_mistake(marked):
    before = marked[: marked.index("^")].split("\n")
    (problem,) = find_problems(marked.replace("^", ""))
    assert MISTAKES[marked] in problem.message
    assert (problem.line, problem.column) == (len(before), len(before[-1]) + 1)


@pytest.mark.parametrize(
    "text",
    [
        f"{TANH} {{dim: 1e2, irange: 1, use_bias: 1, max_col_norm: null, weights_init: null}}",
        f"{OLD_TANH} {{use_abs_loss: null, irange: true}}",
        f"{TANH} {{dim: !obj:int {{}}, irange: !import numpy.pi , layer_name: !obj:os.getcwd {{}}}}",
        f"{SGD} {{cost: !obj:mine.Duck {{}}, monitoring_dataset: !obj:mine.Data {{path: elsewhere.csv, any: 1}}}}",
        "!obj:pylearn2.training_algorithms.sgd.SGD {theano_function_mode: null}",
        "!obj:learnkit.datasets.MNIST {which_set: train, path: to/download/to}",
        "!obj:mine.Mine {delta: 2, hidden: x, shape: [1, 2], loose: null, weights: [1], untyped: {}, colour: red}",
        "!obj:mine.Mine {file: mine.py, where: a/b, hook: !import abs , options: {a: 1}, names: [a]}",
        "!obj:mine.Picky {own: 1, size: 1}",
        "!obj:torch.nn.Conv2d {in_channels: 1, out_channels: 2, kernel_size: [3, 3], padding: same}",
        "{name: 'a\xa0b', words: a\xa0b, said: he said “so”}  # \xa0“",
    ],
)
def test_valid(text):
    assert find_problems(text) == []


@pytest.mark.parametrize(
    ("text", "places"),
    [
        (f"{TANH}\n\tdim: 0\n\tirange: 1", [(2, 1), (3, 1)]),
        (f"- {TANH} {{dim:1, irange:1}}\n- {TANH} {{dims: 1}}", [(1, 34), (1, 44)]),
        ("a: |\n  x = 1\nb: 1\nc: [1", [(2, 4), (4, 6)]),
    ],
)
def test_slips_come_together_and_hide_no_other_fault_of_syntax(text, places):
    assert [problem[1:3] for problem in find_problems(text)] == places


def test_a_whole_number_written_as_a_float_reaches_the_class_as_an_integer():
    layer = load_yaml(f"{TANH} {{dim: 1e2, irange: 1.0}}")
    assert repr((layer.dim, layer.irange)) == "(100, 1.0)"


def test_so_does_one_in_a_list_or_a_mapping():
    Path("echoes.py").write_text(
        "def echo(sizes: list[int] | None, pair: tuple[int, float], named: dict[str, list[int]], free: list):\n"
        "    return sizes, pair, named, free\n"
    )
    echoed = load_yaml("!obj:echoes.echo {sizes: [1e2, 3], pair: [1e1, 1e1], named: {a: [2.0]}, free: [1e1]}")
    assert repr(echoed) == "([100, 3], [10, 10.0], {'a': [2]}, [10.0])"


def test_python_and_yaml_get_the_same_words():
    with pytest.raises(InputError) as caught:
        Tanh(dim=0)
    assert str(caught.value) == find_problems(f"{TANH} {{dim: 0}}")[0].message


def test_checked_reads_hints_that_are_strings():
    find_problems("")
    with pytest.raises(InputError, match="Checked's size must be a whole number at least 1"):
        load_yaml("!import mine.Checked")(0)


def test_a_repeated_key_in_a_plain_mapping_is_a_warning_under_an_old_root(caplog):
    cost = load_yaml("!obj:pylearn2.costs.mlp.dropout.Dropout {input_scales: {h0: 1, h0: 2}}")
    assert dict(cost.input_scales) == {"h0": 2}
    assert len(caplog.messages) == 1 and "<config>:1:64: 'h0' is given twice" in caplog.messages[0]


def test_curly_quotes_get_a_warning(caplog):
    assert load_yaml("“h0”") == "“h0”"
    assert "Curly quotes" in caplog.text


def test_a_note_about_old_arguments_is_given_once(caplog):
    Path("train-images-idx3-ubyte").touch()
    Path("train-labels-idx1-ubyte").touch()
    with pytest.raises(InputError):
        load_yaml("!obj:pylearn2.datasets.mnist.MNIST {which_set: train, stop: 5, path: .}")
    assert len([message for message in caplog.messages if "`stop` without `start`" in message]) == 1


def test_positions_are_those_of_the_file_before_its_holes_were_filled():
    text = f"- %(many)s\n- {TANH} {{layer_name: %(name)s, dims: 1}}"
    (problem,) = find_problems(text, many="[1,\n\n 2]", name="a_very_long_name")
    line = text.split("\n")[1]
    assert problem[1:3] == (2, line.index("dims") + 1) and problem.source_line == line


def test_the_error_can_be_sent_to_another_process():
    error = ConfigError(find_problems("*a"))
    assert pickle.loads(pickle.dumps(error)).problems == error.problems


def doubling(levels):
    return "- &a0 [0]\n" + "".join(f"- &a{level + 1} [*a{level}, *a{level}]\n" for level in range(levels))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 101 + "]" * 101, "nested over 100 deep"),
        ("[" * 100_000, "nested over 100 deep"),
        ("- &a0 []\n" + "".join(f"- &a{level + 1} [*a{level}]\n" for level in range(99)), "nested over 100 deep"),
        (doubling(60), "over a million nodes"),
        ("- !obj:dict{}\n" + doubling(60), "space before the brace"),
        ("#" * 10_000_001, "over 10 MB"),
    ],
    ids=["deep", "very deep", "deep through aliases", "aliases", "aliases after a slip", "large"],
)
def test_limits(text, message):
    with pytest.raises(InputError, match=message):
        load_yaml(text)


def test_what_is_just_within_the_limits_is_read():
    text = "[" * 100 + "]" * 100
    assert repr(load_yaml(text)) == text
    assert find_problems(doubling(16)) == []


def test_set_cannot_go_past_the_limits():
    with pytest.raises(ConfigError, match="over a million nodes"):
        load_yaml(doubling(16), overrides=["+=[*a16, *a16, *a16, *a16]"])


def test_a_number_in_another_base_is_refused_unless_the_config_is_pylearn2s():
    octal, minutes = find_problems("[020, 1:30, 007, '020', 20]")
    assert "020 as the number 16" in octal.message and "1:30 as the number 90" in minutes.message
    assert load_yaml("!obj:pylearn2.termination_criteria.EpochCounter {max_epochs: 020}").max_epochs == 16


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"variables": {"WIDHT": 9}}, "Did you mean 'WIDTH'"),
        ({"variables": {"irange": 0.5}}, "use --set"),
        ({"remap": {"/old/dta": "/new"}}, "Did you mean this one"),
    ],
)
def test_an_option_that_misses_what_it_was_meant_for_is_refused(options, advice, monkeypatch):
    monkeypatch.setenv("WIDTH", "5")
    with pytest.raises(ConfigError, match=advice):
        load_yaml(f"[/old/data/a.npy, {TANH} {{dim: ${{WIDTH}}, irange: 0.1}}]", **options)
