"""The manual builds, covers all that is public, reads on GitHub, and names nothing that is gone."""

import pkgutil
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from docutils import nodes
from sphinx.util.inventory import InventoryFile

from learnkit.cli.main import make_parser
from tests.manual.pages import DOCS, GENERATED, PAGES, read_page

API = runpy.run_path(str(DOCS / "_extensions" / "api_pages.py"))
PUBLIC = API["find_public"]()
COMMANDS = next(action.choices for action in make_parser()._actions if action.choices)
OTHER_FLAGS = {"--version", "--node-rank"}
"""The command's own, and those of other programs that a page mentions."""


def list_literals(page):
    return [node.astext() for node in read_page(page).findall(nodes.literal)]


@pytest.mark.slow
def test_it_builds_with_no_warning_and_has_every_public_name_and_option():
    shutil.copytree(DOCS, "docs", ignore=shutil.ignore_patterns("_build", "api"))
    build = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "docs", "html"]
    outcome = subprocess.run(build, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr

    inventory = InventoryFile.loads(Path("html/objects.inv").read_bytes(), uri="").data
    described = {name for entries in inventory.values() for name in entries}
    assert len(PUBLIC) > 300
    assert {API["find_home"](each) for each in PUBLIC.values()} - described == set()
    layers = Path("html/api/learnkit.layers.html").read_text(encoding="utf-8")
    signature = re.search(r'id="learnkit.layers.Softmax">(.*?)</dt>', layers, re.DOTALL)[1]
    assert "n_classes" in signature
    assert "Annotated" not in layers
    options = Path("html/command_line.html").read_text(encoding="utf-8")
    for name, parser in COMMANDS.items():
        assert f'id="learnkit-{name}"' in options
        assert all(flag in options for flag in parser._option_string_actions)
    tutorial = Path("html/tutorial.html").read_text(encoding="utf-8")
    assert 'href="runs.html#the-run-folder"' in tutorial
    assert 'href="api/learnkit.html#learnkit.predict"' in tutorial


@pytest.mark.parametrize("page", sorted(PAGES.keys() - GENERATED))
def test_a_page_reads_without_sphinx(page):
    tree = read_page(page)
    assert [node.astext() for node in tree.findall(nodes.system_message) if node["level"] > 1] == []
    links = [node.get("refuri", "") for node in tree.findall(nodes.reference)]
    files = [link.partition("#")[0] for link in links if "://" not in link]
    files += [node["uri"] for node in tree.findall(nodes.image)]
    assert [file for file in files if not (PAGES[page].parent / file).exists()] == []
    assert [link for link in links if link.startswith("#") and link[1:] not in tree.ids] == []
    # A simple table begins a new row at each line that has text in its first column.
    assert [row.astext() for row in tree.findall(nodes.row) if row[0].astext().endswith(",")] == []


@pytest.mark.parametrize("page", PAGES)
def test_the_names_flags_and_files_on_a_page_exist(page):
    flags = OTHER_FLAGS | {flag for parser in COMMANDS.values() for flag in parser._option_string_actions}
    for literal in list_literals(page):
        for name in re.findall(r"(?<![\w/])learnkit(?:\.\w+)+", literal):
            pkgutil.resolve_name(name)
        if literal.startswith(("--", "learnkit ")):
            assert set(re.findall(r"--[a-z][\w-]*", literal)) <= flags
        for file in re.findall(r"(?<![\w/])(?:benchmarks|configs|docs|scripts|tests)/[\w/.]+", literal):
            assert file.startswith("docs/_build") or (DOCS.parent / file).exists()


def test_the_readme_links_every_page_in_the_order_of_the_index():
    listed = re.findall(r"^    (\w+)$", PAGES["index"].read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(PAGES.keys() - {"README", "index"})
    tables = read_page("README").findall(nodes.table)
    links = [node["refuri"] for table in tables for node in table.findall(nodes.reference)]
    assert [link for link in links if link.startswith("docs/")] == [f"docs/{page}.rst" for page in listed]
