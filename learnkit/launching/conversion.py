"""What ``learnkit convert`` does."""

import logging
import os
import pickle
import re
from pathlib import Path

import torch

from learnkit._support.atomic import prepare_to_write, write_atomically
from learnkit._support.precision import using_dtype
from learnkit.compat.rewriting.objects import rewrite_config
from learnkit.compat.rewriting.paths import keep_references
from learnkit.config.source import Source
from learnkit.errors import InputError
from learnkit.loading.models import load
from learnkit.loading.old_files import is_old_pickle
from learnkit.storage.pickler import pack, write_packed
from learnkit.storage.unpickler import read_content

log = logging.getLogger(__name__)


def convert_file(old: Path, new: Path | None = None, force: bool = False, dtype: str = "float32") -> Path:
    """Write the config or pickle ``old`` in today's form, and return where. ``force`` replaces any file but ``old``."""
    if not old.is_file():
        raise InputError(f"{old} is a folder. Name a file in it." if old.is_dir() else f"There is no file {old}.")
    holds_pickle = _is_pickle(old)
    ending = ".pkl" if holds_pickle else old.suffix
    new = new or old.with_name(f"{old.stem.removesuffix(ending)}_converted{ending}")
    if os.path.exists(real := os.path.realpath(new)):  # The path that a write would go to.
        if old.samefile(real):
            raise InputError(f"{new} is the input itself, which is never overwritten. Choose another name with -o.")
        if not force and not new.is_dir():
            raise InputError(f"{new} exists. Choose another name with -o, or replace it with --force.")
    if holds_pickle:
        _convert_pickle(old, new, getattr(torch, dtype))
    else:
        _convert_config(old, new)
    return new


def _is_pickle(path: Path) -> bool:
    """By its suffix if that is a usual one, and else by its content."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return False
    if path.suffix.lower() in (".pkl", ".pickle", ".joblib"):
        return True
    content = read_content(path)
    return content.startswith(pickle.PROTO) or is_old_pickle(content)


def _convert_pickle(old: Path, new: Path, dtype: torch.dtype) -> None:
    with using_dtype(dtype):
        loaded = load(old)
    prepare_to_write(new)
    write_packed(new, pack(loaded))


def _convert_config(old: Path, new: Path) -> None:
    source = Source.read(old)
    text = rewrite_config(source)
    if "!" not in text and "extends" not in text:
        raise InputError(f"{old} is neither a pickle nor a config with an !obj: in it.")
    newline = "\r\n" if re.search(rb"\r\0*\n", old.read_bytes()) else "\n"
    prepare_to_write(new)
    text = keep_references(Source(text, source.name), old, new)
    with write_atomically(new) as file:
        file.write(text.replace("\n", newline).encode())
    if text == source.text:
        log.warning("Nothing in %s had to be changed.", old)
    modules = set(re.findall(r"!(?:obj:|import[: '\"]+)(\w+)", text)) - {"learnkit"}
    for module in sorted(modules):
        if _has_module(old.parent, module) and not _has_module(new.parent, module):
            log.warning("The module %s lies beside the old config. Run from %s, or move it too.", module, old.parent)


def _has_module(folder: Path, name: str) -> bool:
    return (folder / name).is_dir() or (folder / f"{name}.py").is_file()
