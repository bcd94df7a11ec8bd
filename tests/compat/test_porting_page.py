"""docs/pylearn2.rst says what the code does. Run this module to write its tables afresh."""

import collections
import pkgutil
import re
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest
import torch

from learnkit._support.old_methods import OLD_METHODS
from learnkit.compat.arguments import find_own_rules
from learnkit.compat.names import HELPERS, HOMES
from learnkit.layers import Linear
from learnkit.models import MLP
from learnkit.spaces import VectorSpace
from learnkit.testing import check_cost, check_layer
from tests.helpers import ROOT, blobs

PAGE = ROOT / "docs" / "pylearn2.rst"
DIVIDE = ".. All that follows is written by `python -m tests.compat.test_porting_page`.\n"


def quote(names):
    return ", ".join(f"``{name}``" for name in names)


def wrap(text, **indents):
    return textwrap.wrap(text, 120, break_on_hyphens=False, **indents)


def write_list(items):
    return [line for item in items for line in wrap(item, initial_indent="- ", subsequent_indent="  ")]


def write_names():
    modules = collections.defaultdict(set)
    renamed = set()
    for old, new in HOMES.items():
        module, name = old.removeprefix("pylearn2.").rsplit(".", 1)
        package, new_name = new.rsplit(".", 1)
        modules[package].add(module)
        if name != new_name:
            renamed.add(f"``{name}`` → ``{new_name}``")
    homes = [f"``{package}``, from {quote(sorted(each))}" for package, each in sorted(modules.items())]
    return [*write_list(homes), "", *wrap(f"These have another name: {'; '.join(sorted(renamed))}.")]


def write_arguments():
    classes = collections.defaultdict(set)
    for old, new in HOMES.items():
        for rule in find_own_rules(old):
            classes[rule.names, rule.meaning].add(new.split(".", 2)[2])
    arguments = collections.defaultdict(list)
    for (names, meaning), kinds in classes.items():
        arguments[quote(sorted(kinds)), meaning] += names
    return write_list(sorted(f"{quote(names)} of {kinds}: {meaning}." for (kinds, meaning), names in arguments.items()))


def write_methods():
    items = []
    for bases, methods in OLD_METHODS.items():
        owners = "Any layer or model" if bases == "Trainable" else quote(bases.split())
        items.append(f"{owners}: " + "; ".join(f"{quote(old.split())} → ``{new}``" for old, new in methods.items()))
    return write_list(items)


def write_helpers():
    names = collections.defaultdict(list)
    for module, _, name in sorted(old.rpartition(".") for old in HELPERS):
        names[module].append(name)
    return write_list(f"``{module}``: {quote(each)}" for module, each in names.items())


def write_section(title, introduction, lines):
    return "\n".join(["", title, "-" * len(title), "", introduction, "", *lines, ""])


def write_tables():
    names = "A class keeps its name, and has moved to one of these packages from a module of ``pylearn2``."
    arguments = "These apply in a config, under the old names. ``theano_function_mode`` is dropped everywhere."
    methods = "Overriding one of these is refused, unless your own code calls it. Override the one after the arrow."
    return (
        write_section("Methods", methods, write_methods())
        + write_section("Names", names, write_names())
        + write_section("Arguments", arguments, write_arguments())
        + write_section("Helpers", "A module or a script can import these too.", write_helpers())
    )


def list_examples(language):
    blocks = re.findall(rf"- \.\. code-block:: {language}\n\n((?: {{12}}.*\n|\n)+)", PAGE.read_text())
    return [textwrap.dedent(block) for block in blocks]


def test_the_tables_are_those_of_the_code():
    assert PAGE.read_text().partition(DIVIDE)[2] == write_tables(), "Run python -m tests.compat.test_porting_page"


def test_every_name_on_the_page_exists():
    text = PAGE.read_text()
    for name in set(re.findall(r"``(learnkit\.[\w.]*\w)", text)):
        pkgutil.resolve_name(name)
    rows = re.findall(r"\* - ((?:``\w+``,?\s+)+)- The same names in ``([\w.]+)``", text)
    assert len(rows) == 2
    for names, package in rows:
        assert set(re.findall(r"\w+", names)) <= set(pkgutil.resolve_name(package).__all__)


def test_the_ported_cost_and_layer_compute_what_the_old_ones_say(monkeypatch):
    monkeypatch.setitem(sys.modules, "ported", ported := types.ModuleType("ported"))
    for block in list_examples("python"):
        exec(block, vars(ported))
    model = MLP([Linear(3), ported.Leaky()], nvis=5)
    check_cost(ported.Hinge(), model, blobs())
    check_layer(ported.Leaky(), VectorSpace(5))
    X, y = blobs().X.astype("float32"), np.eye(3, dtype="float32")[blobs().y[:, 0]]
    z = X @ model.get_weights()
    expected = (np.maximum(0, 1 - (2 * y - 1) * np.where(z > 0, z, z / 4)) ** 2).sum(axis=1).mean()
    assert ported.Hinge().expr(model, (torch.tensor(X), torch.tensor(y))).item() == pytest.approx(expected)


@pytest.mark.parametrize(("index", "name"), [(0, "Hinge"), (1, "Leaky")])
def test_the_theano_examples_are_sent_to_this_page(command, index, name):
    Path(f"old_{name}.py").write_text(list_examples("python2")[index])
    Path("old.yaml").write_text(f"!import old_{name}.{name}")
    status, _, err = command("check", "old.yaml")
    assert status == 2 and PAGE.relative_to(ROOT).as_posix() in err


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(DIVIDE)[0] + DIVIDE + write_tables())
