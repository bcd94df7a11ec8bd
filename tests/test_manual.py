"""The manual's Python runs, page by page, and the README shows the real example."""

import re
import sys
import textwrap
import types

import pytest

from tests.helpers import CONFIGS, ROOT

PAGES = ["costs", "training", "monitoring", "runs"]


def code_blocks(page, language):
    blocks = re.findall(rf"^\.\. code-block:: {language}\n\n((?:    .*\n|\n)+)", page.read_text(), re.MULTILINE)
    return [textwrap.dedent(block) for block in blocks]


@pytest.mark.parametrize("name", PAGES)
def test_the_examples_run(name, monkeypatch):
    blocks = code_blocks(ROOT / "docs" / f"{name}.rst", "python")
    assert blocks
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    (ROOT.cwd() / "configs").symlink_to(CONFIGS)
    for block in blocks:
        exec(compile(block, f"{name}.rst", "exec"), vars(module))


def test_the_readme_shows_the_demos_config():
    lines = (CONFIGS / "digits_mlp.yaml").read_text().splitlines()
    shown = code_blocks(ROOT / "README.rst", "yaml")[0].rstrip().splitlines()
    assert shown == [line for line in lines if not line.lstrip().startswith("#")]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.rst").read_text()
    assert [page.name for page in (ROOT / "docs").glob("*.rst") if f"docs/{page.name}" not in readme] == []
