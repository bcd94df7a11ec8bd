"""Put each old object of a config through the rules that loading it would, and write down what they change."""

import logging
import pkgutil
from collections.abc import Iterator
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

import learnkit
from learnkit.compat.arguments import find_dropped, find_own_rules, rename, translate
from learnkit.compat.lacking import explain_lack
from learnkit.compat.names import HELPERS, NAMES, is_old
from learnkit.compat.rewriting.layout import ALIAS, Layout, follow, list_entries, start
from learnkit.config import ConfigError, Problem
from learnkit.config.build import Call, name_in, names_code
from learnkit.config.source import Source
from learnkit.config.syntax import LIST, MAPPING, MERGE, OBJECT, STANDARD, TEXT, children, read_scalar, tag_for, walk
from learnkit.errors import InputError

log = logging.getLogger(__name__)

# Arguments that today's classes still take, but have a better name for.
_PREFERRED = {"learnkit.rules.Momentum": rename("init_momentum", "momentum")}
_NOTHING = object()


class _MustStay(Exception):
    """An object cannot be rewritten, for this reason. Under its old name it works all the same."""


class _Opaque:
    """Stands for an object, or for a value that is yet to be filled in."""

    def __init__(self, is_known: bool) -> None:
        self.is_known = is_known

    def __bool__(self) -> bool:
        self.require_known()
        return True

    def require_known(self) -> None:
        if not self.is_known:
            raise _MustStay("its new form depends on a value that is yet to be filled in")


def rewrite_config(source: Source) -> str:
    """The text of ``source`` in today's form. Raises a ``ConfigError`` with all that learnkit has no form for."""
    rewriter = _Rewriter(Layout(source))
    rewriter.visit(rewriter.layout.root)
    if rewriter.problems:
        raise ConfigError(rewriter.problems)
    return rewriter.layout.render()


class _Rewriter:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.problems: list[Problem] = []
        self._merged = {id(base) for node in walk(layout.root) for base in _list_bases(node)}
        self._is_old = any(is_old(name_in(top)) for top in [layout.root, *children(layout.root)])

    def visit(self, node: Node) -> None:
        gone: list[Node] = []
        if names_code(node) and is_old(name := name_in(node)):
            try:
                gone = self._rewrite(node, name)
            except _MustStay as reason:
                log.warning("%s", Problem.at(self.layout.place(node), f"This keeps its old name, since {reason}."))
                gone = [value for key, value in list_entries(node) if key.value in find_dropped(name)]
            except InputError as error:
                place = next((key for key, _ in list_entries(node) if key.value == error.argument), node)
                self.problems.append(Problem.at(self.layout.place(place), str(error)))
        elif node.tag == MAPPING and self._is_old:
            gone = self._drop_repeated_keys(node)
        for child in children(node):
            if child not in gone:
                self.visit(child)

    def _rewrite(self, node: Node, name: str) -> list[Node]:
        """Returns the values that are no longer there."""
        if not self.layout.text.startswith(name, self.layout.text.find("pylearn2.", start(node))):
            raise _MustStay("the name is yet to be filled in")
        if name not in NAMES:
            raise _MustStay("it has no other") if name in HELPERS else InputError(explain_lack(name))
        if not (node.tag.startswith(OBJECT) and isinstance(node, MappingNode)):
            self.layout.replace_within(node, name, _shorten(NAMES[name]))
            return []
        self._require_plain_keys(node, name)
        given = {key: self._read(value) for key, value in _gather_arguments(node).items()}
        try:
            call = _polish(translate(name, given))
        except InputError as error:
            if isinstance(value := given.get(error.argument or ""), _Opaque):
                value.require_known()
            raise
        gone = self._change_arguments(node, name, given, call.arguments)
        self.layout.replace_within(node, name, _shorten(call.name))
        return gone

    def _require_plain_keys(self, node: Node, name: str) -> None:
        seen = set()
        for key, _ in list_entries(node):
            if not isinstance(key, ScalarNode):
                raise InputError("The name of an argument must be text. If this is a template, fill it in first.")
            if key.value in seen and not self.layout.has_hole(key):
                raise InputError(f"{key.value!r} is given twice.", None, key.value)
            seen.add(key.value)
        if find_own_rules(name) and self.layout.has_hole_for_entries(node):
            raise _MustStay("some of its arguments are yet to be filled in")

    def _change_arguments(self, node: Node, name: str, given: dict[str, Any], wanted: dict[str, Any]) -> list[Node]:
        """Edit the ``given`` arguments into the ``wanted`` ones. Returns the values that are no longer there."""
        layout, own = self.layout, {key.value: (key, value) for key, value in list_entries(node)}
        old = {key: value for key, value in given.items() if key not in wanted or wanted[key] is not value}
        new = {key: value for key, value in wanted.items() if key not in given or given[key] is not value}
        if old.keys() - own.keys() or ((old or new) and id(node) in self._merged):
            raise _MustStay("<< shares arguments of it that have changed")
        origins = _trace_origins(new, old)
        spare = [key for key in old if key not in origins.values()]  # A new argument may take the place of one.
        gone = [own[key][1] for key in spare]
        if not all(map(layout.can_discard, gone)):
            raise _MustStay("an argument that it no longer takes has an anchor")
        if any(_is_own_code(own[key][1]) for key in spare if key not in find_dropped(name)):
            raise _MustStay("its new form depends on code of your own")
        for key, value in sorted(new.items(), key=lambda item: item[0] not in spare):
            if key in origins:
                origin = origins[key]
                layout.surround(own[origin][1], *_spell(value, old[origin]).split("\0"))
            elif spare:
                spare.remove(origin := key if key in spare else spare[0])
                layout.replace(own[origin][1], _spell(value))
            else:
                layout.insert(node, f"{key}: {_spell(value)}")
                continue
            layout.replace_within(own[origin][0], origin, key)
        for key in spare:
            layout.delete(node, *own[key])
        if spare and len(spare) == len(own):
            layout.keep_as_mapping(node, after=name)
        return gone

    def _drop_repeated_keys(self, node: Node) -> list[Node]:
        """In an old config the last one wins, and in a new one it is a mistake."""
        entries = [(key, value) for key, value in list_entries(node) if key.tag == TEXT]
        last = {self.layout.spell(key).strip("'\""): key for key, _ in entries}.values()
        losers = [(key, value) for key, value in entries if key not in last and self.layout.can_discard(value)]
        for key, value in losers:
            self.layout.delete(node, key, value)
        return [value for _, value in losers]

    def _read(self, node: Node) -> Any:
        """A value as the rules should see it."""
        node = follow(node)
        if isinstance(node, ScalarNode) and (node.tag.startswith((STANDARD, "!float")) or node.tag == ALIAS):
            if node.tag == ALIAS or self.layout.has_hole(node) or "${" in self.layout.spell(node):
                return _Opaque(is_known=False)
            is_bare = node.tag == TEXT and self.layout.spell(node).endswith(node.value) and not node.style
            try:
                return read_scalar(ScalarNode(tag_for(node.value), node.value) if is_bare else node)
            except (InputError, AttributeError):  # It is for `learnkit check` to say what is wrong with it.
                return _Opaque(is_known=True)
        if node.tag == LIST and not any(follow(item) is node for item in walk(node) if item is not node):
            return [self._read(item) for item in node.value]
        return _Opaque(is_known=True)


def _is_own_code(node: Node) -> bool:
    return names_code(node := follow(node)) and not is_old(name_in(node))


def _list_bases(node: Node) -> Iterator[Node]:
    """The mappings that ``<<`` merges into ``node``."""
    for value in (follow(value) for key, value in list_entries(node) if key.tag == MERGE):
        yield from map(follow, value.value if isinstance(value, SequenceNode) else [value])


def _gather_arguments(node: Node) -> dict[str, Node]:
    arguments = {str(key.value): value for key, value in list_entries(node) if key.tag != MERGE}
    for base in _list_bases(node):
        arguments = _gather_arguments(base) | arguments
    return arguments


def _polish(call: Call) -> Call:
    """``call`` with the preferred names."""
    arguments = {key: _polish(value) if isinstance(value, Call) else value for key, value in call.arguments.items()}
    if call.name in _PREFERRED:
        _PREFERRED[call.name].apply(arguments)
    return Call(call.name, arguments)


def _trace_origins(new: dict[str, Any], old: dict[str, Any]) -> dict[str, str]:
    """For each of the ``new`` arguments that has one, the ``old`` argument whose value it is, or holds."""
    origins: dict[str, str] = {}
    for key, value in new.items():
        free = (each for each in old if each not in origins.values() and (each == key or each not in new))
        if (origin := next((each for each in free if _holds(value, old[each])), None)) is not None:
            origins[key] = origin
    return origins


def _holds(value: Any, part: Any) -> bool:
    return value is part or (isinstance(value, Call) and any(_holds(each, part) for each in value.arguments.values()))


def _spell(value: Any, marked: Any = _NOTHING) -> str:
    """``value`` as YAML on one line, with a null character where ``marked`` stands in it."""
    if value is marked:
        return "\0"
    if isinstance(value, Call):
        arguments = ", ".join(f"{key}: {_spell(each, marked)}" for key, each in value.arguments.items())
        return f"{OBJECT}{_shorten(value.name)} {{{arguments}}}"
    return yaml.safe_dump([value], default_flow_style=True, width=10**6).strip()[1:-1]


def _shorten(name: str) -> str:
    last = name.rpartition(".")[2]
    is_at_top = last in learnkit.__all__ and getattr(learnkit, last) is pkgutil.resolve_name(name)
    return f"learnkit.{last}" if is_at_top else name
