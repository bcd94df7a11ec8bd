"""The YAML dialect, against PyYAML and against what Pylearn2's files rely on."""

import os
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import learnkit
from learnkit import load_train_file, load_yaml
from learnkit.config import ConfigError
from learnkit.config.compare import compare
from learnkit.config.config import Config
from learnkit.config.syntax import parse

BOX = "!obj:types.SimpleNamespace"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (
            "[1e-3, 5E-2, 1.e3, .5e1, -.5, -1e+2, !float 3, !float '1e-2']",
            [1e-3, 0.05, 1e3, 5.0, -0.5, -100.0, 3.0, 0.01],
        ),
        ("[e3, '1e-3', 1e, None, $HOME, 50%, a%%b]", ["e3", "1e-3", "1e", "None", "$HOME", "50%", "a%%b"]),
        ("{ 'a' : 1, \"b\" : [1, 2, ], }", {"a": 1, "b": [1, 2]}),
        ("{a: cuda:0, b: [cuda:0], 'c:d': , e:f: 1}", {"a": "cuda:0", "b": ["cuda:0"], "c:d": None, "e:f": 1}),
        ("a: 'x\ty' # a\ttab\nb: |\n  x\ty\n", {"a": "x\ty", "b": "x\ty\n"}),
        ("[&a 1, *a, &a 2, *a]", [1, 1, 2, 2]),
        ("{x: &b {p: 1, q: 2}, y: {<<: *b, q: 3}}", {"x": {"p": 1, "q": 2}, "y": {"p": 1, "q": 3}}),
        ("!!python/tuple [1, !obj:int {}]", (1, 0)),
        ("!obj:dict {on: 1, a: 2}", {"on": 1, "a": 2}),
        ("!obj:fractions.Fraction\nnumerator: 1\ndenominator: 2\n", Fraction(1, 2)),
        ("[!import 'numpy.float64', !import:os.path.join {} ]", [np.float64, os.path.join]),
        ("", None),
    ],
)
def test_values(text, value):
    assert repr(load_yaml(text)) == repr(value)


@pytest.mark.parametrize(
    "text",
    [
        "!!python/object/apply:os.path.join [a, b]",
        "!!python/object/apply:fractions.Fraction {args: [3], kwds: {denominator: 4}}",
        "[!!python/name:math.sqrt '', !!python/name:len ]",
        "[!!python/unicode a, !!python/long 3, !!python/none '', !!python/list [1], !!python/dict {a: 1}]",
    ],
)
def test_python_tags_mean_what_they_do_in_pyyaml(text):
    assert load_yaml(text) == yaml.unsafe_load(text)


words = st.text(st.sampled_from("ab é:#,'\"{}[]&*!-\t\n“"), max_size=6)
plain_data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
)


@given(plain_data, st.booleans())
def test_what_pyyaml_writes_reads_the_same_and_survives_a_dump(data, flow):
    text = yaml.safe_dump(data, default_flow_style=flow, allow_unicode=True)
    assert load_yaml(text) == data
    assert load_yaml(Config(text).dump()) == data


@given(st.lists(st.sampled_from([*"{}[],:\t\n \n-?'\"#|", ": ", "a", "&a ", "*a", "<<", "!obj:dict", "%(h)s", "${v}"])))
def test_any_text_gives_a_value_or_a_config_error(pieces):
    try:
        load_yaml("".join(pieces))
    except ConfigError as error:
        assert all(problem.line for problem in error.problems)


def test_objects_are_shared_and_plain_containers_are_copied():
    built = load_yaml(f"[&a {BOX} {{}}, *a, {BOX} &b {{}}, *b, &c [1], *c]")
    assert built[0] is built[1] and built[2] is built[3] and built[0] is not built[2]
    assert built[4] == built[5] and built[4] is not built[5]


def test_objects_are_built_in_order_and_before_their_owner():
    tick = "!obj:next [*c]"
    assert load_yaml(f"!obj:dict {{c: &c !obj:itertools.count {{}}, z: {tick}, a: [{tick}]}}")["a"] == [1]


def test_variables_fill_values_and_keys():
    os.environ.update(FIRST="env", SECOND="env")
    built = load_yaml("{'${FIRST}': a/${SECOND}/b, n: ${N}, text: '${N}'}", {"SECOND": "var", "N": 3})
    assert built == {"env": "a/var/b", "n": 3, "text": "3"}


def test_holes_are_filled_as_python_would():
    text = "{a: %(n)i, b: %(r)f, c: '%(s)s 5%%', d: x%(n)03d, e: !obj:%(kind)s {}, %(entry)s} # %(unused)s"
    values = {"n": 7, "r": 0.25, "s": "hi", "kind": "list", "entry": "f: 1"}
    assert load_yaml(text, values) == load_yaml(text % {**values, "unused": ""})


def test_a_hole_keeps_every_digit():
    assert load_yaml("[%(r)f, %(n)d]", {"r": 1e-9, "n": "1e3"}) == [1e-9, 1000]


def test_a_variable_that_nothing_uses_is_noted(caplog):
    load_yaml("%(rate)s", {"rate": 1, "rat": 2})
    assert caplog.messages == ["The config does not use the variable 'rat'."]


def test_the_config_is_told_its_own_name():
    Path("d").mkdir()
    names = ("FILE_FULL_STEM", "DIR", "BASE_NAME", "FILE_STEM")
    Path("d/x.yaml").write_text("".join(f"- '${{PYLEARN2_TRAIN_{name}}}'\n" for name in names))
    assert load_train_file("d/x.yaml") == ["d/x", "d/", "x.yaml", "x"]


def test_pkl_reads_by_suffix():
    np.save("a.npy", [1, 2])
    np.savetxt("b.amat", [3, 4])
    Path("c.pkl").write_bytes(pickle.dumps(Fraction(1, 3)))
    a, b, c, again = load_yaml("[&a !pkl: 'a.npy', !pkl: 'b.amat', !pkl: '${NAME}', *a]", {"NAME": "c.pkl"})
    assert (a.tolist(), b.tolist(), c) == ([1, 2], [3, 4], Fraction(1, 3)) and again is a


def test_paths_to_read_are_tried_from_here_and_then_beside_the_config():
    Path("sub").mkdir()
    for name, value in {"both.npy": 1, "sub/both.npy": 2, "sub/beside.npy": 3}.items():
        np.save(name, value)
    Path("sub/c.yaml").write_text(
        f"[!pkl: both.npy, !obj:numpy.load {{file: beside.npy}}, {BOX} {{save_path: beside.npy}}]"
    )
    here, beside, box = load_train_file("sub/c.yaml")
    assert (here, beside, box.save_path) == (1, 3, "beside.npy")


def test_a_path_is_found_however_its_accents_are_composed():
    np.save("caf\u00e9.npy", 1)
    assert load_yaml("!pkl: cafe\u0301.npy") == 1


def test_each_config_gets_the_module_beside_it():
    for folder in ("one", "two"):
        Path(folder).mkdir()
        Path(folder, "neighbour.py").write_text(f"def make():\n    return {folder!r}\n")
        Path(folder, "c.yaml").write_text("!obj:neighbour.make {}")
    assert [load_train_file(f"{folder}/c.yaml") for folder in ("one", "two", "one")] == ["one", "two", "one"]
    assert not Path("one/__pycache__").exists()


def test_an_error_in_the_users_module_keeps_its_traceback():
    Path("faulty.py").write_text("1 / 0\n")
    with pytest.raises(ZeroDivisionError) as caught:
        load_yaml("\n!obj:faulty.make {}")
    assert "<config>:2:1" in caught.value.__notes__[0]


def test_yaml_src_stands_alone_and_keeps_variables():
    os.environ["WHERE"] = "before"
    built = load_yaml(f"[&n 1e-3, {BOX} {{a: *n, b: '${{WHERE}}', c: 1}}]", overrides=["1.c=2"])[1]
    os.environ["WHERE"] = "after"
    again = load_yaml(built.yaml_src)
    assert (again.a, again.b, again.c) == (1e-3, "after", 2)


def test_the_model_keeps_the_yaml_of_its_dataset():
    run = load_yaml(
        "!obj:learnkit.Train {dataset: !obj:learnkit.datasets.Digits {which_set: test},"
        " model: !obj:learnkit.models.SoftmaxRegression {}}"
    )
    assert learnkit.load_yaml(run.model.dataset_yaml_src).which_set == "test"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(encoding, newline):
    text = "# Données d'été\nname: Müller à Genève\nnote: |\n  a\n  b\n"
    Path("c.yaml").write_bytes(text.replace("\n", newline).encode(encoding))
    assert load_train_file("c.yaml") == {"name": "Müller à Genève", "note": "a\nb\n"}


def test_compare_sees_values_and_not_layout():
    old = parse("!obj:a.B {rate: 1e-1, sizes: [1, 2], gone: 1}", "old")
    new = parse("!obj:a.B\n# same\nsizes: [1, 3]\nrate: 0.1\n", "new")
    assert list(map(str, compare(old, new))) == ["sizes.1 is now 3 (it was 2)", "gone is removed"]
