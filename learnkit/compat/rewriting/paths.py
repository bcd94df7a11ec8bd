"""Keep what a config reads, and what it calls things, though its file gets another name or folder."""

import json
import os
import re
from pathlib import Path

from yaml import ScalarNode

from learnkit.compat.dialect import describe_train_file
from learnkit.compat.rewriting.layout import ALIAS, Layout, follow, list_entries
from learnkit.config.paths import find_read_paths
from learnkit.config.source import Source
from learnkit.config.syntax import entries, walk

_OWN_FOLDER = "${PYLEARN2_TRAIN_DIR}"
_TAG_AND_ANCHOR = re.compile(r"([!&]\S*\s+)*")


def keep_references(source: Source, old: Path, new: Path) -> str:
    """The text of ``source``, to mean in the file ``new`` what it means in ``old``.

    What it saves under its own name is left to follow the new name, so that the old results are not overwritten.
    """
    layout = Layout(source)
    nodes = list(walk(layout.root))
    saved = [follow(value).value for node in nodes for key, value in list_entries(node) if "save" in str(key.value)]
    read = [*find_read_paths(layout.root), entries(layout.root).get("extends")]
    for node in nodes:
        if isinstance(node, ScalarNode) and node.tag != ALIAS and node.value not in saved and not layout.has_hole(node):
            value = node.value if old.name == new.name else _pin_own_name(node.value, old)
            if node in read or value.startswith(_OWN_FOLDER):
                value = _redirect(value, old.parent, new.parent) or node.value
            if value != node.value:
                written = layout.spell(node)
                text = _TAG_AND_ANCHOR.sub("", written, count=1)
                layout.replace_within(node, written, written.removesuffix(text) + json.dumps(value, ensure_ascii=False))
    return layout.render()


def _pin_own_name(value: str, old: Path) -> str:
    for name, filling in describe_train_file(old.name).items():
        if filling:
            folder = _OWN_FOLDER if name.endswith(("FULL_STEM", "FILE_NAME")) else ""
            value = value.replace(f"${{{name}}}", folder + filling)
    return value


def _redirect(value: str, old: Path, new: Path) -> str | None:
    """How to name it from the folder ``new``, if ``value`` is a file beside the old config."""
    path = value.removeprefix(_OWN_FOLDER)
    is_elsewhere = path == value and os.path.exists(path) and not old.samefile(".")  # That is tried first.
    if is_elsewhere or not os.path.exists(old / path):
        return value if is_elsewhere else None
    if os.path.exists(new / path) and (new / path).samefile(old / path):
        return value
    way_back = Path(os.path.relpath(old.resolve(), new.resolve())).as_posix()
    return f"{value.removesuffix(path)}{way_back}/{path}"
