"""Values from the environment: how a node remembers their origin, and how to tell later that one has changed."""

import copy
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from yaml import MappingNode, Node, ScalarNode

from learnkit._support.redaction import URL_PASSWORD, VARIABLE, Redactor, redactor
from learnkit.config.compare import Change, compare
from learnkit.config.problems import collecting
from learnkit.config.syntax import TEXT, get_unexpanded, read_scalar, spell, walk

_CREDENTIAL = re.compile(
    r"(.*_)?(password|passphrase|passwd|secret)(_.*)?|(.*_)?(pass|pwd?|pin|auth|credentials?|apikey)"
    r"|(.*_)?(api|access|private|licen[cs]e|auth)_key|(.*_)?(?<!pad_)(?<![be]os_)(?<!unk_)(?<!mask_)token",
    re.IGNORECASE,
)


class Taken(NamedTuple):
    """The ``values`` that a scalar has from the environment. The ``credentials`` among them are no settings."""

    values: Mapping[str, str]
    credentials: frozenset[str]


def note_origin(node: ScalarNode, unexpanded: ScalarNode, values: Mapping[str, str], argument: str) -> None:
    """Let ``node``, which is given for ``argument``, be written as ``unexpanded`` from now on."""
    is_plain = node.tag != TEXT and len(node.value) < 6  # Such as true, for two_pass.
    credentials = [name for name in values if not is_plain and _is_credential(name, argument, unexpanded.value)]
    taken = Taken(values, frozenset(credentials))
    vars(node).update(unexpanded=unexpanded, taken=taken)
    node.value = _register(redactor, node.value, unexpanded.value, taken)


def set_path(node: ScalarNode, path: str, written: str) -> None:
    """Let ``node`` name another ``path``, which with its variables left in is ``written``."""
    if path == node.value:
        return
    written = "".join(redactor.split(written))  # The folder of a base config may be from the environment too.
    taken = vars(node).pop("taken", Taken({}, frozenset()))
    vars(node).pop("unexpanded", None)
    node.value = path
    if written != path and (names := VARIABLE.findall(written)):
        values = {name: taken.values.get(name, os.environ.get(name, "")) for name in names}
        vars(node).update(unexpanded=ScalarNode(node.tag, written, style="'"), taken=taken._replace(values=values))
        node.value = redactor.add(path, written, form="path")


def anchor_path(node: ScalarNode, path: str, folders: Iterable[str | Path]) -> None:
    """Let ``node`` name its file by ``path``, to which it leads from one of the ``folders``."""
    written = spell(node) if get_unexpanded(node) else path
    if get_unexpanded(node) and not os.path.isabs(os.path.expanduser(node.value)):
        starts = (os.path.abspath(each) for each in folders if os.path.abspath(os.path.join(each, node.value)) == path)
        written = os.path.join(next(starts, ""), written)
    set_path(node, path, written)


def take_fingerprints(root: Node, salt: str) -> dict[str, str]:
    """A slow hash of each value from the environment, by its text as written. No credential goes into one."""
    found = {unexpanded.value: node for node in walk(root) if (unexpanded := get_unexpanded(node))}
    return {written: _take_fingerprint(_describe(node), salt) for written, node in found.items()}


def find_changes(old: Node, fingerprints: Mapping[str, str] | None, salt: str, new: Node) -> list[Change]:
    """How ``new`` differs from the config that was written as ``old``. Format 1 has values, and no ``fingerprints``."""

    def is_same(then: Node, now: Node) -> bool:
        if fingerprints is None or then.value not in fingerprints:
            taken = _read_values(then, now)
            return taken is not None and _describe(now, taken) == _describe(now)
        # The second is for a credential that is now given in another way.
        return any(_take_fingerprint(text, salt) == fingerprints[then.value] for text in (_describe(now), then.value))

    keys = [key for node in walk(new) if isinstance(node, MappingNode) for key, _ in node.value if get_unexpanded(key)]
    for node in walk(old) if keys else ():
        for then, _ in node.value if isinstance(node, MappingNode) else ():
            twins = (key.value for key in keys if spell(key) == then.value and is_same(then, key))
            then.value = next(twins, then.value)
    changes = []
    for change in compare(old, new):
        then, now = change.old, change.new
        if not (isinstance(then, ScalarNode) and isinstance(now, ScalarNode) and is_same(then, now)):
            changes.append(change)
    return changes


def recall_values(old: Node | None, new: Node | None) -> Redactor:
    """The values of this process, but as they were in ``old``, a config of format 1 that has them filled in."""
    recalled = copy.deepcopy(redactor)
    for _, then, now in compare(old, new) if old and new else ():
        if then and now and (taken := _read_values(then, now)):
            _register(recalled, then.value, spell(now), taken)
    return recalled


def _register(registry: Redactor, text: str, written: str, taken: Taken) -> str:
    for name, value in taken.values.items():
        registry.add(value, f"${{{name}}}", name in taken.credentials)
    return registry.add(text, written)


def _is_credential(name: str, argument: str, written: str) -> bool:
    """Going by its own name, its argument's, or its place in a URL or a connection string."""
    variable = f"${{{name}}}"
    names = [name, argument, *re.findall(rf"(\w+)={re.escape(variable)}", written)]
    is_in_login = any(variable in login[2] for login in URL_PASSWORD.finditer(written))
    return is_in_login or any(map(_CREDENTIAL.fullmatch, names))


def _describe(node: Node, taken: Taken | None = None) -> str:
    """The setting that a scalar stands for, less its credentials; with the values ``taken``, if not its own."""
    if taken := taken or vars(node).get("taken"):
        settings = {name: value for name, value in taken.values.items() if name not in taken.credentials}
        text = VARIABLE.sub(lambda variable: settings.get(variable[1], variable[0]), spell(node))
    else:
        text = node.value
    if node.tag != TEXT and text == node.value and isinstance(node, ScalarNode):
        with collecting([]):
            return str(read_scalar(node))
    return URL_PASSWORD.sub(r"\1", text)


def _read_values(filled: Node, node: Node) -> Taken | None:
    """The values with which the variables of ``node`` would give ``filled``, if there are any."""
    if not (get_unexpanded(node) and isinstance(filled, ScalarNode)):
        return None
    pieces = VARIABLE.split(spell(node))
    match = re.fullmatch("(.*)".join(map(re.escape, pieces[::2])), filled.value, re.DOTALL)
    taken: Taken = vars(node)["taken"]
    return match and taken._replace(values=dict(zip(pieces[1::2], match.groups(), strict=True)))


@functools.cache
def _take_fingerprint(text: str, salt: str) -> str:
    return hashlib.scrypt(os.fsencode(text), salt=os.fsencode(salt), n=1 << 14, r=8, p=1, dklen=16).hex()
