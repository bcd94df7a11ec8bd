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

from learnkit.compat.arguments import find_rules
from learnkit.compat.modules import finder
from learnkit.compat.modules.members import HELPERS
from learnkit.compat.names import HOMES
from learnkit.layers import Linear
from learnkit.models import MLP
from learnkit.spaces import VectorSpace
from learnkit.testing import check_cost, check_layer
from tests.helpers import ROOT, blobs

PAGE = ROOT / "docs" / "pylearn2.rst"
DIVIDE = ".. All that follows is written by `python -m tests.compat.test_porting_page`.\n"


def quote(names):
    return ", ".join(f"``{name}``" for name in names)


def write_table(title, introduction, header, rows):
    lines = ["", title, "-" * len(title), "", introduction, "", ".. list-table::", "    :header-rows: 1", ""]
    for row in [header, *rows]:
        for index, cell in enumerate(row):
            bullet = "      - " if index else "    * - "
            lines += textwrap.wrap(cell, 120, initial_indent=bullet, subsequent_indent=" " * 8, break_on_hyphens=False)
    return "\n".join(lines) + "\n"


def write_tables():
    names, arguments, helpers = (collections.defaultdict(dict) for _ in range(3))
    for old, new in sorted(HOMES.items()):
        (module, name), (package, new_name) = old.split(".", 1)[1].rsplit(".", 1), new.rsplit(".", 1)
        names[module, package][f"``{name}``" + f" (now ``{new_name}``)" * (name != new_name)] = None
        for rule in find_rules(old)[1:]:
            arguments[rule.names, rule.meaning][new.split(".", 2)[2]] = None
    for old in sorted(HELPERS):
        module, name = old.rsplit(".", 1)
        helpers[module][name] = None
    return "".join(
        [
            write_table(
                "Names",
                "A name also resolves under each of Pylearn2's modules that imported it.",
                ["In ``pylearn2.``", "Names", "Now in"],
                [[quote([module]), ", ".join(each), quote([home])] for (module, home), each in sorted(names.items())],
            ),
            write_table(
                "Arguments",
                "These apply under the old names only. ``theano_function_mode`` is dropped everywhere.",
                ["Classes", "Old arguments", "Meaning"],
                sorted([quote(sorted(kinds)), quote(old), meaning] for (old, meaning), kinds in arguments.items()),
            ),
            write_table(
                "Helpers",
                "Old code can import these too.",
                ["Module", "Names"],
                [[quote([module]), quote(each)] for module, each in sorted(helpers.items())],
            ),
        ]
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
    finder.uninstall()
    assert status == 2 and PAGE.relative_to(ROOT).as_posix() in err


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(DIVIDE)[0] + DIVIDE + write_tables())
