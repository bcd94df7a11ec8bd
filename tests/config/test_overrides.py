"""``--set``, and configs that build on others."""

from pathlib import Path

import numpy as np
import pytest

from learnkit import load_train_file, load_yaml
from learnkit.config import ConfigError
from learnkit.config.config import Config

BASE = """\
!obj:dict
data: &data !obj:dict {rows: &rows 10}
layers: [{dim: 1}, {dim: *rows}]
watch: {train: *data}
decay: {h0.W: 1}
"""
BUILT = {
    "data": {"rows": 10},
    "layers": [{"dim": 1}, {"dim": 10}],
    "watch": {"train": {"rows": 10}},
    "decay": {"h0.W": 1},
}


@pytest.mark.parametrize(
    ("overrides", "changed"),
    [
        (["layers.0.dim=1e-3"], {"layers": [{"dim": 0.001}, {"dim": 10}]}),
        (["layers.1.dim=2"], {"layers": [{"dim": 1}, {"dim": 2}]}),
        (["layers.0=!delete", "layers.+=[a, b]"], {"layers": [{"dim": 10}, ["a", "b"]]}),
        (["new=a=b", "decay.h0.W=2", "decay.3=4"], {"new": "a=b", "decay": {"h0.W": 2, 3: 4}}),
        (["watch.train=null"], {"watch": {"train": None}}),
        (["data=5", "data=6"], {"data": 6, "watch": {"train": 6}}),
        (["data=[*data]"], {"data": [{"rows": 10}], "watch": {"train": [{"rows": 10}]}}),
        (["watch.more=*data", "watch.more=1"], {"watch": {"train": {"rows": 10}, "more": 1}}),
        (
            ["watch.train.rows=3"],
            {"data": {"rows": 3}, "layers": [{"dim": 1}, {"dim": 3}], "watch": {"train": {"rows": 3}}},
        ),
    ],
)
def test_set_is_like_editing_the_file(overrides, changed):
    assert load_yaml(BASE, overrides=overrides) == BUILT | changed
    assert load_yaml(Config(BASE, overrides=overrides).dump()) == BUILT | changed


def test_set_on_a_merged_key_leaves_its_source():
    assert load_yaml("[&a {x: 1}, {<<: *a}]", overrides=["1.x=2"]) == [{"x": 1}, {"x": 2}]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("layrs.0.dim=1", "The config has no 'layrs'. Did you mean 'layers'?"),
        ("layers.2=1", "layers is a list of 2 items"),
        ("data.rows.x=1", "data.rows is a single value"),
        ("watch.trian.rows=1", "watch has no 'trian'"),
        ("data.=1", "data has no ''"),
        ("data.cols=!delete", "There is no 'cols' to delete"),
        ("data", "Write it as path=VALUE"),
        ("data=[1", "not valid YAML"),
        ("data=*dta", "Did you mean 'data'?"),
    ],
)
def test_bad_assignments(assignment, message):
    with pytest.raises(ConfigError) as caught:
        load_yaml(BASE, overrides=[assignment])
    (problem,) = caught.value.problems
    assert problem.file == f"--set {assignment}" and message in problem.message


def write(**texts):
    for name, text in texts.items():
        path = Path(*name.split("__")).with_suffix(".yaml")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


@pytest.mark.parametrize(
    ("changes", "changed"),
    [
        ("", {}),
        ("layers.0.dim: 5", {"layers": [{"dim": 5}, {"dim": 10}]}),
        ("layers: {0: {dim: 5}}", {"layers": [{"dim": 5}, {"dim": 10}]}),
        ("layers: [*rows]", {"layers": [10]}),
        ("data: {cols: 2}", {"data": {"rows": 10, "cols": 2}, "watch": {"train": {"rows": 10, "cols": 2}}}),
        ("data: !obj:list {}", {"data": [], "watch": {"train": []}}),
        ("decay: {h1.W: 2}", {"decay": {"h0.W": 1, "h1.W": 2}}),
        ("decay: !replace {y.W: *rows}", {"decay": {"y.W": 10}}),
        ("watch:\n  train: !delete\n  valid: &v 1\nagain: *v", {"watch": {"valid": 1}, "again": 1}),
    ],
)
def test_extends(changes, changed):
    write(base=BASE, child=f"extends: base.yaml\n{changes}")
    assert load_train_file("child.yaml") == BUILT | changed


def test_a_chain_finds_each_files_neighbours_and_dumps_as_one_config():
    write(
        common__base="{a: %(a)i, b: 1, c: 1, file: !pkl: x.npy, made: !obj:base_module.make {}}",
        common__middle="extends: base.yaml\nb: 2\nc: 2",
        mine__top="extends: ../common/middle.yaml\nc: 3\nmade: 7",
        base="{wrong: file}",
    )
    np.save("common/x.npy", 5)
    np.save("mine/x.npy", 6)
    Path("common/base_module.py").write_text("def make():\n    return 8\n")
    assert load_train_file("mine/top.yaml", {"a": 0}, ["made=!obj:base_module.make {}"])["made"] == 8

    resolved = Config.read("mine/top.yaml", {"a": 0}).dump()
    for file in Path().glob("*/*.yaml"):
        file.unlink()
    assert load_yaml(resolved) == {"a": 0, "b": 2, "c": 3, "file": 5, "made": 7}


def test_messages_name_the_file_with_the_mistake():
    write(
        base="!obj:learnkit.layers.Tanh\ndim: 3\nirnge: 1\n",
        child="extends: base.yaml\n\ndim: 0\nnothing.here: 1\nistdv: 1\nuse_bias: 1\nuse_bias: 0\n",
    )
    with pytest.raises(ConfigError) as caught:
        load_train_file("child.yaml")
    places = [problem[:2] for problem in caught.value.problems]
    assert places == [("base.yaml", 3), *(("child.yaml", line) for line in (3, 4, 5, 7))]


@pytest.mark.parametrize(
    ("base", "message"),
    [("bse.yaml", "Did you mean 'base.yaml'"), ("base.yaml", "circle"), ("[a]", "one config"), ("${NO}", "not set")],
)
def test_bad_bases(base, message):
    write(base="extends: child.yaml", child=f"extends: {base}")
    with pytest.raises(ConfigError, match=message):
        load_train_file("child.yaml")
