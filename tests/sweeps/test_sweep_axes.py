import pytest

from learnkit import InputError
from learnkit.config.nodes import shorten
from learnkit.sweeps.axes import Range, read_axes
from learnkit.sweeps.experiment import Experiment
from tests.helpers import CONFIGS


def read(text):
    [axis] = read_axes([f"a={text}"], lambda path, number: None)
    return axis


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.01, 0.1,1", "0.01|0.1|1"),
        ("true,false,null", "true|false|null"),
        ("[3, 3],[5, 5]", "[3, 3]|[5, 5]"),
        ("!obj:m.A {x: 1, y: 2},!obj:m.B {}", "!obj:m.A {x: 1, y: 2}|!obj:m.B {}"),
        ("'a,b',\"c]\",it's,Ann's", "'a,b'|\"c]\"|it's|Ann's"),
        ("../a.csv,../b.csv", "../a.csv|../b.csv"),
        ("32..128:step=32", "32|64|96|128"),
        ("0..0.35:step=0.1", "0.0|0.1|0.2|0.3"),
        ("1e-3..1:log:n=4", "0.001|0.01|0.1|1.0"),
        ("16 .. 256 : n=5 : log", "16|32|64|128|256"),
        ("-0.3..0.6:n=4", "-0.3|0.0|0.3|0.6"),
        ("1..3:n=9", "1|2|3"),
    ],
)
def test_lists(text, values):
    assert list(read(text).values) == values.split("|")


def test_a_drawn_number_is_short_but_tells_the_parts_of_a_narrow_range_apart():
    assert read("1e-4..1:log") == Range("a", 1e-4, 1, log=True, whole=False)
    assert read("1e-4..1:log").spell(0.0123456) == "0.0123"
    assert read("0.99..0.999").spell(0.9912345) == "0.99123"
    assert read("0.1234..0.9").spell(0.12341) == "0.1234"


@pytest.mark.parametrize(
    ("assignment", "whole"),
    [
        ("model.layers.0.dim=1e1..1e2", True),
        ("algorithm.learning_rule.momentum=0..1", False),
        ("model.layers.0.left_slope=0..1", False),
        ("model.layers.1.max_col_norm=1..4", False),
        ("algorithm.batch_size=8..64", True),
    ],
)
def test_the_setting_says_whether_a_range_is_of_whole_numbers(assignment, whole):
    experiment = Experiment("m.yaml", (CONFIGS / "digits_mlp.yaml").read_text(), [], {}, {})
    assert read_axes([assignment], experiment.takes_fraction)[0].whole is whole


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Give a path and its values"),
        ("0.1", "single value, which is for --set"),
        ("[0.1,0.2]", "Leave out the brackets"),
        ("0.1 0.2", "Write a list such as"),
        ("0.1,,0.2", "is empty"),
        ("0,01,0,1", "with a point"),
        ("1,2,1", "comes twice"),
        ("loguniform(1e-4,1)", "neither a list nor a range"),
        ("0:1", "neither a list nor a range"),
        ("1..3,5", "neither a list nor a range"),
        ("0,1..0,9", "neither a list nor a range"),
        ("1...3", "lower number to the higher"),
        ("1..0", "lower number to the higher"),
        ("0..1e999", "lower number to the higher"),
        ("0..1:log", "begin above 0"),
        ("1..9:2", "n=2 for so many values, or step=2"),
        ("1..9:ln", "is given 'ln'"),
        ("1..9:log:step=2", "neither log nor n"),
        ("1..9:step=0", "above 0"),
        ("1..9:step=10", "not 1"),
        ("0..1:step=1e-9", "not 1,000,000,001"),
    ],
)
def test_other_notations_are_never_misread(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_short_names_stay_apart():
    paths = ["model.layers.0.dim", "model.layers.1.dim", "algorithm.learning_rate", "model.kernel_shape.0"]
    assert list(shorten(paths).values()) == ["layers.0.dim", "layers.1.dim", "learning_rate", "kernel_shape.0"]
