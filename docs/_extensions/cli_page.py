"""The directive ``command-line``: a section for each subcommand, from the real parser."""

import argparse
import functools

from docutils import nodes
from sphinx.util.docutils import SphinxDirective

from learnkit.cli.main import make_parser


def list_commands():
    (commands,) = (each for each in make_parser()._actions if isinstance(each, argparse._SubParsersAction))
    return commands.choices


class CommandLine(SphinxDirective):
    def run(self):
        self.env.note_reread()  # Sphinx cannot know when a parser has changed.
        return [self.describe(parser) for parser in list_commands().values()]

    def describe(self, parser):
        summary, parser.description, parser.color = parser.description, None, False
        parser.formatter_class = functools.partial(parser.formatter_class, width=100, max_help_position=32)
        text = parser.format_help()
        section = nodes.section(names=[parser.prog])
        section += nodes.title(text=parser.prog)
        section += nodes.paragraph(text=f"{summary[0].upper()}{summary[1:]}.")
        section += nodes.literal_block(text, text)
        self.state.document.note_implicit_target(section)
        return section


def setup(app):
    app.add_directive("command-line", CommandLine)
    return {"parallel_read_safe": True}
