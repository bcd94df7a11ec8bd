"""Put users' names and paths into a config."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from learnkit.errors import InputError


def place_from(config: Path, path: Path) -> str:
    """``path`` as that ``config`` should have it."""
    is_apart = path.is_absolute() and not path.is_relative_to(config.absolute().parent)
    place = path if is_apart else Path(os.path.relpath(path, config.parent))
    # A relative path is tried from the working directory first, where it might mean another file.
    return (path.absolute() if place.exists() and not place.samefile(path) else place).as_posix()


def write_arguments(arguments: Mapping[str, Any], indent: str) -> str:
    return "\n".join(f"{indent}{name}: {write_value(value)}" for name, value in arguments.items())


def write_value(value: Any) -> str:
    """YAML that reads back as ``value``, whatever a user's text holds."""
    text = json.dumps(value, ensure_ascii=False)
    if "${" in text:
        raise InputError(f"A config would take the ${{...}} in {value!r} for a variable. Rename it.")
    text = "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)
    return re.sub(r"%(?=[(%])", r"\\x25", text)
