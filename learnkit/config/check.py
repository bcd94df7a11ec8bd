"""Find the mistakes in a config's nodes, with stand-ins for its objects."""

import inspect
import itertools
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from inspect import Parameter
from pathlib import Path
from typing import Any

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from learnkit._support.hints import Hint, Unbuilt
from learnkit._support.signatures import find_argument_problems, get_parameters
from learnkit.config.build import Call, Resolver, blaming, find_argument, name_in, names_code
from learnkit.config.paths import explain_missing, read_by
from learnkit.config.problems import ConfigError, Problem, collecting, error_at
from learnkit.config.syntax import (
    APPLY,
    LIST,
    MAPPING,
    MERGE,
    OBJECT,
    TUPLE,
    UNKNOWN,
    children,
    entries,
    get_unexpanded,
    merged_into,
    pairs,
    place_of,
    read_scalar,
    spell,
    unknown_tag,
    walk,
)
from learnkit.errors import InputError

_MISMATCHES_PER_ARGUMENT = 10
_OTHER_BASE = re.compile(r"0+[1-7]\d+|\d+(:\d\d?)+")
_IN_CURLY_QUOTES = re.compile("[\\u2018-\\u201e].*[\\u2018-\\u201e]")


class Checker:
    """Gathers ``problems`` and ``warnings``. It imports what the config names, and calls none of it."""

    def __init__(self, resolver: Resolver, folders: Sequence[Path]) -> None:
        self._resolver = resolver
        self._folders = folders
        self._values: dict[int, Any] = {}
        self.problems: list[Problem] = []
        self.warnings: list[Problem] = []
        self.is_old = False
        """Whether the config was written for an older library, whose habits then get only a warning."""

    def check(self, root: Node) -> None:
        tops = children(root) if root.tag == LIST else [root]
        self.is_old = any(top.tag.startswith(OBJECT) and self._resolver.is_old(name_in(top)) for top in tops)
        for node in walk(root):
            (self.warnings if self.is_old and node.tag == MAPPING else self.problems).extend(find_repeated_keys(node))
            if isinstance(node, MappingNode):
                strays = [each for each in merged_into(node) if not isinstance(each, MappingNode)]
                self._report([each for each in strays if each.tag != UNKNOWN], "<< can only merge in a mapping.")
        self._evaluate(root)

    def _report(self, places: Sequence[Node], message: str) -> None:
        self.problems += [Problem.at(place, message) for place in places]

    def _evaluate(self, node: Node) -> Any:
        """The value of ``node``, with an ``Unbuilt`` for each object and for each part that has a mistake."""
        if id(node) not in self._values:
            self._values[id(node)] = Unbuilt()
            for part in itertools.chain(*self._find_pairs(node)) if isinstance(node, MappingNode) else children(node):
                self._evaluate(part)
            with collecting(self.problems):
                self._values[id(node)] = self._interpret(node)
        return self._values[id(node)]

    def _find_pairs(self, node: MappingNode) -> list[tuple[Node, Node]]:
        ignored = self._resolver.find_ignored(name_in(node)) if node.tag.startswith(OBJECT) else ()
        return [(key, value) for key, value in pairs(node) if str(key.value) not in ignored]

    def _interpret(self, node: Node) -> Any:
        if node.tag == UNKNOWN:
            return Unbuilt()
        if node.tag.startswith("!pkl"):
            if node.tag != "!pkl:" or not isinstance(node, ScalarNode):
                raise error_at(node, "Write this as !pkl: 'path', with the colon and the space.")
            if not os.path.exists(node.value):
                raise error_at(node, explain_missing(node, self._folders))
            return Unbuilt()
        if names_code(node):
            if not (name := name_in(node)):
                raise error_at(node, "The name is missing. Write !obj:package.Class, with no space, or !import 'name'.")
            with blaming(node):
                named = self._resolver.resolve(name)
            return self._check_call(node, name, named) if node.tag.startswith((OBJECT, APPLY)) else named
        if isinstance(node, ScalarNode):
            if not node.style and _IN_CURLY_QUOTES.fullmatch(node.value):
                self.warnings.append(Problem.at(node, "Curly quotes count as part of the text. Did you mean ' or \"?"))
            value = read_scalar(node)
            if isinstance(value, int) and _OTHER_BASE.fullmatch(node.value):
                number = "a number in another base" if get_unexpanded(node) else f"the number {value}"
                message = f"YAML reads {spell(node)} as {number}. Write a plain number, or text in quotes."
                (self.warnings if self.is_old else self.problems).append(Problem.at(node, message))
            return value
        if isinstance(node, SequenceNode) and node.tag in (LIST, TUPLE):
            items = [self._evaluate(item) for item in node.value]
            return items if node.tag == LIST else tuple(items)
        if isinstance(node, MappingNode) and node.tag == MAPPING:
            for key, _ in pairs(node):
                if not isinstance(key, ScalarNode) and key.tag in (LIST, MAPPING):
                    raise error_at(key, "A key cannot be a list or a mapping. Is a comma or colon missing?")
            with blaming(node):
                return {self._evaluate(key): self._evaluate(value) for key, value in pairs(node)}
        raise unknown_tag(node)

    def _check_call(self, node: Node, name: str, function: Any) -> Unbuilt:
        short_name = name.rpartition(".")[2]
        if not callable(function):
            raise error_at(node, f"{name} cannot be called. For the thing itself, write !import '{name}'.")
        if isinstance(node, ScalarNode):
            missing = [message for _, message in find_argument_problems(function, short_name, ())]
            if missing and not node.value and not self._resolver.is_old(name):
                raise ConfigError(Problem.at(node, message) for message in missing)
            raise error_at(node, f"{short_name} needs its arguments as a mapping; write {{}} if there are none.")
        if isinstance(node, MappingNode) and node.tag.startswith(APPLY):
            strays = [key for key, _ in pairs(node) if key.value not in ("args", "kwds")]
            self._report(strays, "This tag takes only args and kwds.")
        elif isinstance(node, MappingNode):
            self._check_arguments(node, name)
        return Unbuilt(function if inspect.isclass(function) else None)

    def _check_arguments(self, node: MappingNode, name: str) -> None:
        strays = [key for key, _ in pairs(node) if not isinstance(key, ScalarNode)]
        self._report(strays, "The name of an argument must be text. Is a comma or colon missing?")
        given = {key.value: value for key, value in pairs(node) if key not in strays and key.tag != UNKNOWN}
        is_whole = len(given) == len(entries(node)) and all(each.tag != UNKNOWN for each in merged_into(node))
        written = {key.value: self._evaluate(value) for key, value in self._find_pairs(node) if str(key.value) in given}
        if (call := self._adapt(node, name, written)) is not None:
            self._check_keywords(node, call, is_whole)

    def _check_keywords(self, node: Node, call: Call, is_whole: bool) -> Unbuilt:
        function = self._resolver.resolve(call.name)
        given = entries(node)
        short_name = call.name.rpartition(".")[2]
        (parameters, _) = get_parameters(function)
        for key, message in find_argument_problems(function, short_name, call.arguments):
            if key is not None or is_whole:
                self._report([find_argument(node, key)], message)
        for key, value in call.arguments.items():
            if isinstance(value, Call):
                value = self._check_keywords(node, value, is_whole)
            if key in parameters:
                self._check_type(node, short_name, parameters[key], value)
            for path in read_by(key, given[key]) if key in given else ():
                if self._resolver.needs_file(function, parameters.get(key), path.value):
                    if not os.path.exists(path.value):
                        self._report([path], explain_missing(path, self._folders))
        return Unbuilt(function if inspect.isclass(function) else None)

    def _adapt(self, node: Node, name: str, written: dict[str, Any]) -> Call | None:
        """The call under today's names, or ``None`` if that may take the real objects."""
        try:
            return self._resolver.adapt(name, dict(written))
        except (InputError, TypeError, AttributeError, LookupError, ValueError) as error:
            if not isinstance(error, InputError) or _has_stand_ins(written.get(error.argument or "", written)):
                return None
            self._report([find_argument(node, error.argument)], str(error))
            rest = {key: value for key, value in written.items() if key != error.argument}
            return self._adapt(node, name, rest) if error.argument in written else None

    def _check_type(self, node: Node, owner: str, parameter: Parameter, value: Any) -> None:
        if value is parameter.default:
            return
        _, mismatches = Hint(parameter.annotation).check(value)
        for mismatch in mismatches[:_MISMATCHES_PER_ARGUMENT]:
            place = self._find_part(node, [parameter.name, *mismatch.steps])
            self._report([place], mismatch.explain(owner, parameter.name))

    def _find_part(self, node: Node, steps: Sequence[Any]) -> Node:
        place = node
        for step in steps:
            if isinstance(node, SequenceNode) and step in range(len(node.value)):
                place = node = node.value[step]
            elif isinstance(node, MappingNode):
                for key, value in pairs(node):
                    if step in (key.value, self._evaluate(key)):
                        place = place_of(key, value)
                        node = value
        return place


def find_repeated_keys(node: Node) -> Iterator[Problem]:
    seen: dict[Hashable, Node] = {}
    for key, _ in node.value if isinstance(node, MappingNode) else ():
        if isinstance(key, ScalarNode) and key.tag not in (MERGE, UNKNOWN):
            try:
                meaning = read_scalar(key) if node.tag == MAPPING else key.value
            except ConfigError:
                meaning = key.tag, key.value
            if meaning in seen:
                first = seen[meaning].start_mark.line + 1
                yield Problem.at(key, f"{key.value!r} is given twice; first on line {first}.")
            seen.setdefault(meaning, key)


def _has_stand_ins(value: Any) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return isinstance(value, Unbuilt) or any(map(_has_stand_ins, parts))
