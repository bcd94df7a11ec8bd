"""The README and the manual's pages, as docutils alone reads them. GitHub shows them so."""

import functools
import shlex
from typing import NamedTuple

from docutils import nodes
from docutils.core import publish_doctree

from tests.helpers import ROOT

DOCS = ROOT / "docs"
PAGES = {path.stem: path for path in [ROOT / "README.rst", *sorted(DOCS.glob("*.rst"))]}
GENERATED = {"index", "api", "command_line"}
"""These have directives that only Sphinx knows."""


class Block(NamedTuple):
    language: str
    text: str


@functools.cache
def read_page(name):
    settings = {"syntax_highlight": "none", "warning_stream": False, "halt_level": 5}
    return publish_doctree(PAGES[name].read_text(encoding="utf-8"), settings_overrides=settings)


def list_blocks(name):
    found = read_page(name).findall(lambda node: isinstance(node, nodes.literal_block | nodes.doctest_block))
    return [
        Block("doctest" if isinstance(node, nodes.doctest_block) else (node["classes"] or [""])[-1], node.astext())
        for node in found
    ]


def list_commands(block):
    """The arguments of each ``learnkit`` command in a block, and the output that is shown for it."""
    session = f"\n{block.text}".replace("\\\n", "") if block.language == "console" else ""
    parts = [part.partition("\n") for part in session.split("\n$ ")[1:]]
    commands = [(shlex.split(line, comments=True), shown) for line, _, shown in parts]
    return [(words[1:], shown) for words, shown in commands if words[:1] == ["learnkit"]]
