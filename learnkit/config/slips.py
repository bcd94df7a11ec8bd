"""Parse a config, and name the usual slips of typing, of which YAML's own messages make little sense."""

import re
from collections.abc import Iterator, Mapping

from yaml import MappingNode, Node, ScalarNode

from learnkit.config.limits import measure, screen
from learnkit.config.problems import ConfigError, Problem
from learnkit.config.source import Draft, Place, Source
from learnkit.config.syntax import MAPPING, OBJECT, UNKNOWN, compose, walk
from learnkit.config.variables import UNFILLED, Dialect, fill_holes

_COLON = "Put a space after the colon."
_GLUED_KEY = re.compile(r"[A-Za-z_][\w.]*:(?=[^\s/\\])")

# In each pattern, the group marks the place of the slip.
_PASTED = {
    r"^()```\w* *$": "This is a Markdown code fence. Delete the line.",
    r"(?:^[ -]*|\w:)(\xa0)[ \xa0]*(?=\S)": "This is a no-break space. Use a plain one.",
}
"""What comes along from a web page. YAML would take it for part of a name or a value."""
_SUSPECTS = {
    r"^[^\t\n]*(\t)": "YAML does not allow a tab here. Use spaces.",
    rf"(?:^[ \t]*{_GLUED_KEY.pattern}|[{{,] *\w+:(?=[!&]))()": _COLON,
    r"!obj:[\w.]+()(?=\{)": "Put a space before the brace.",
    r"!obj:[\w.]*\w()(?=[\]}]|, )": "The arguments are missing. Write {} if there are none.",
    r"!obj:( +)(?=\w+\.[\w.]+(?: *\{| *$))": "Write !obj:package.Class, with no space.",
    r"(?:^|[:-] +)()(?=obj:\w+\.[\w.]+(?: \{| *$))": "A tag begins with !, as in !obj:package.Class.",
    r"^ *[A-Za-z_]\w*( *= *)(?=\S)": "Write a colon in place of =, as in dim: 500.",
}
"""What to suspect in a text that does not parse."""


def read_nodes(
    source: Source, variables: Mapping[str, str] | None, problems: list[Problem], dialect: Dialect | None = None
) -> Node:
    """The nodes of ``source``, with its holes filled if there are ``variables``, even none.

    Holes that cannot be filled are added to ``problems``. A fault of syntax raises a ``ConfigError``.
    """
    draft = Draft(source, [] if variables is None else fill_holes(source, variables, problems, dialect))
    screen(draft)
    if pasted := _search(source, _PASTED):
        raise ConfigError(pasted)
    try:
        root = compose(draft)
    except ConfigError as error:
        slips = _search(source, _SUSPECTS)
        [failure] = error.problems
        has_open_hole = bool(problems) and UNFILLED in draft.text
        is_explained = has_open_hole or any(failure.line - slip.line in (0, 1) for slip in slips)
        raise ConfigError([*problems, *slips] if is_explained else [*problems, *slips, failure]) from None
    if glued := [Problem.at(Place(source, position), _COLON) for position in _find_glued_keys(source, root)]:
        raise ConfigError(glued)
    measure(root)
    for node in walk(root):
        if UNFILLED in node.tag or (isinstance(node, ScalarNode) and UNFILLED in node.value):
            node.tag = UNKNOWN
    return root


def _search(source: Source, slips: Mapping[str, str]) -> list[Problem]:
    """The places outside quotes and comments that match one of the patterns."""
    return [
        Problem.at(Place(source, match.start(1)), message)
        for pattern, message in slips.items()
        for match in re.finditer(pattern, source.text, re.MULTILINE)
        if not source.find_opener(max(match.end() - 1, 0))
    ]


def _find_glued_keys(source: Source, root: Node) -> Iterator[int]:
    """Where a space is missing in what YAML took for a key with no value, as ``{dim:500}``, or for a text."""
    for node in walk(root):
        if isinstance(node, MappingNode) and node.flow_style and node.tag.startswith((OBJECT, MAPPING)):
            for key, value in node.value:
                has_no_value = value.value == "" and not value.style
                if has_no_value and isinstance(key, ScalarNode) and not key.style and key.value.find(":") > 0:
                    yield key.start_mark.index + key.value.find(":") + 1
        elif isinstance(node, ScalarNode) and node.tag.startswith(OBJECT) and _GLUED_KEY.match(node.value):
            after_tag = source.text.find(OBJECT, node.start_mark.index) + len(OBJECT)
            keys = _GLUED_KEY.finditer(source.text, after_tag, node.end_mark.index)
            yield from (key.end() for key in keys if source.text[key.start() - 1] == " ")
