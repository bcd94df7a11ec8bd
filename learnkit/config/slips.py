"""Read on past slips of typing, so that the mistakes after them are found as well."""

import re
from collections.abc import Iterator, Mapping

from yaml import MappingNode, Node, ScalarNode

from learnkit.config.limits import measure, screen
from learnkit.config.problems import ConfigError, Problem, collecting
from learnkit.config.source import Draft, Edit, Place, Source
from learnkit.config.syntax import MAPPING, OBJECT, UNKNOWN, compose, walk
from learnkit.config.variables import UNFILLED, Dialect, fill_holes

_TAB_WIDTHS = (2, 4, 8, 6)
_TAB = "YAML does not allow a tab here. Use spaces."
_COLON = "Put a space after the colon."
_GLUED_KEY = re.compile(r"[A-Za-z_][\w.]*:(?=[^\s/\\])")
# What to suspect in a text that does not parse. What the group matches gives way to the replacement.
_SUSPECTS = {
    rf"(?:^[ \t]*{_GLUED_KEY.pattern}|[{{,] *\w+:(?=[!&]))()": (" ", _COLON),
    r"!obj:[\w.]+()(?=\{)": (" ", "Put a space before the brace."),
    r"!obj:[\w.]*\w()(?=[\]}]|, )": (" {}", "The arguments are missing. Write {} if there are none."),
    r"!obj:( +)(?=\w+\.[\w.]+(?: *\{| *$))": ("", "Write !obj:package.Class, with no space."),
    r"(?:^|[:-] +)()(?=obj:\w+\.[\w.]+(?: \{| *$))": ("!", "A tag begins with !, as in !obj:package.Class."),
    r"^ *[A-Za-z_]\w*( *= *)(?=\S)": (": ", "Write a colon in place of =, as in dim: 500."),
}
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_HARD_SPACES = re.compile(r"(?:^[ -]*|\w:)(\xa0[ \xa0]*)(?=\S)", re.MULTILINE)


def read_nodes(
    source: Source, variables: Mapping[str, str] | None, problems: list[Problem], dialect: Dialect | None = None
) -> Node:
    """The nodes of ``source``, with its holes filled if there are ``variables``, even none.

    Mistakes are added to ``problems``. A ``ConfigError`` means that the text cannot be parsed at all.
    """
    edits = [] if variables is None else list(fill_holes(source, variables, problems, dialect))
    screen(Draft(source, edits))
    edits += _mend_pasted_text(source, problems)
    try:
        root = compose(Draft(source, edits))
    except ConfigError:
        edits += _mend_suspects(source, problems)
        root, edits = _compose_without_tabs(source, edits, problems)
    if spaces := [_insert_space(source, at, _COLON, problems) for at in _find_glued_keys(source, root)]:
        root = compose(Draft(source, [*edits, *spaces]))
    measure(root)
    for node in walk(root):
        if UNFILLED in node.tag or (isinstance(node, ScalarNode) and UNFILLED in node.value):
            node.tag = UNKNOWN
    return root


def may_follow_from_tab(problem: Problem, source: Source) -> bool:
    """Whether ``problem`` is at the start of a line whose depth was a guess, since tabs are mixed with spaces."""
    if problem.file != source.name or not problem.line:
        return False
    indent = source.text[(start := source.line_starts[problem.line - 1]) : start + problem.column - 1]
    return "\t" in indent and indent.isspace() and "\n " in source.text


def _mend_pasted_text(source: Source, problems: list[Problem]) -> Iterator[Edit]:
    """What comes along from a web page. YAML would take a no-break space for part of a name or a value."""
    for match in _FENCE.finditer(source.text) if "```" in source.text else ():
        problems.append(Problem.at(Place(source, match.start()), "This is a Markdown code fence. Delete the line."))
        yield Edit(*match.span(), "")
    for match in _HARD_SPACES.finditer(source.text) if "\xa0" in source.text else ():
        if not source.find_opener(start := match.start(1)):
            problems.append(Problem.at(Place(source, start), "This is a no-break space. Use a plain one."))
            yield Edit(*match.span(1), " " * len(match[1]))


def _mend_suspects(source: Source, problems: list[Problem]) -> Iterator[Edit]:
    for pattern, (replacement, message) in _SUSPECTS.items():
        for match in re.finditer(pattern, source.text, re.MULTILINE):
            if not source.find_opener(max(match.end() - 1, 0)):
                problems.append(Problem.at(Place(source, match.start(1)), message))
                yield Edit(*match.span(1), replacement)


def _compose_without_tabs(source: Source, edits: list[Edit], problems: list[Problem]) -> tuple[Node, list[Edit]]:
    """Each width of a tab is tried, until the text parses."""
    tabs = [match for match in re.finditer("\t+", source.text) if not source.find_opener(match.start())]
    firsts = {(place := Place(source, tab.start())).line: place for tab in reversed(tabs)}
    problems += [Problem.at(place, _TAB) for place in firsts.values()]
    failures: list[Problem] = []
    for width in _TAB_WIDTHS if tabs else [0]:
        mended = [*edits, *(Edit(*tab.span(), " " * width * len(tab[0])) for tab in tabs)]
        with collecting(failures):
            return compose(Draft(source, mended)), mended
    # What the parser says may only follow from a hole, or from the guess at a tab.
    is_certain = len(set(failures)) == 1 and not any(edit.replacement == UNFILLED for edit in edits)
    raise ConfigError([*problems, *(failures if is_certain and not may_follow_from_tab(failures[0], source) else ())])


def _find_glued_keys(source: Source, root: Node) -> Iterator[int]:
    """Where a space is missing in what YAML took for a key with no value, as ``{dim:500}``, or for a text."""
    for node in walk(root):
        if isinstance(node, MappingNode) and node.flow_style and node.tag.startswith((OBJECT, MAPPING)):
            for key, value in node.value:
                if value.value == "" and not value.style and isinstance(key, ScalarNode) and not key.style:
                    if (colon := key.value.find(":")) > 0:
                        yield key.start_mark.index + colon + 1
        elif isinstance(node, ScalarNode) and node.tag.startswith(OBJECT) and _GLUED_KEY.match(node.value):
            after_tag = source.text.find(OBJECT, node.start_mark.index) + len(OBJECT)
            keys = _GLUED_KEY.finditer(source.text, after_tag, node.end_mark.index)
            yield from (key.end() for key in keys if source.text[key.start() - 1] == " ")


def _insert_space(source: Source, position: int, message: str, problems: list[Problem]) -> Edit:
    problems.append(Problem.at(Place(source, position), message))
    return Edit(position, position, " ")
