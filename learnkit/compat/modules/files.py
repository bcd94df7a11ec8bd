"""``serial``, ``yaml_parse`` and ``string_utils``. They reach learnkit through its public functions, as users do."""

import errno
import importlib
import json
import os
import pickle
import re
from collections.abc import Mapping
from typing import IO, Any

import learnkit
from learnkit.errors import InputError

FilePath = str | os.PathLike[str]
Environment = Mapping[str, object] | None

to_string, from_string = pickle.dumps, pickle.loads


class EnvironmentVariableError(InputError):
    """A ``${NAME}`` is not set."""


class _NoCache:
    """Pylearn2 could copy a file to a local disk before reading it."""

    def cache_file(self, filename: str) -> str:
        return preprocess(filename)


NO_CACHE = _NoCache()


def preprocess(string: FilePath, environ: Environment = None) -> str:
    """``string`` with each ``${NAME}`` filled from ``environ`` or the environment, and a leading ``~`` expanded."""
    text, values = os.fspath(string), {**os.environ, **(environ or {})}

    def fill(match: re.Match[str]) -> str:
        if match[1] not in values:
            raise EnvironmentVariableError(f"{text!r} needs the environment variable {match[1]}, which is not set.")
        return str(values[match[1]])

    return os.path.expanduser(re.sub(r"\$\{([^{}]*)\}", fill, text))


def load(filepath: FilePath, retry: bool = True) -> Any:
    """What ``!pkl:`` gives."""
    if not os.path.exists(path := preprocess(filepath)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    quoted = json.dumps(path, ensure_ascii=False).replace("%", r"\x25")  # So that it holds no hole.
    return learnkit.load_yaml(f"!pkl: {quoted}")


def save(filepath: FilePath, obj: object, on_overwrite: str = "ignore") -> None:
    """The write is atomic, which does all that ``on_overwrite='backup'`` did."""
    if (path := preprocess(filepath)).endswith(".joblib"):
        importlib.import_module("joblib").dump(obj, path)
    else:
        learnkit.save(path, obj)


def mkdir(filepath: FilePath) -> None:
    os.makedirs(filepath, exist_ok=True)


def clone_via_serialize(obj: object) -> Any:
    return from_string(to_string(obj))


def load_yaml(stream: str | bytes | IO[Any], environ: Environment = None) -> Any:
    text = stream if isinstance(stream, str | bytes) else stream.read()
    return learnkit.load_yaml(text.decode() if isinstance(text, bytes) else text, environ)


def load_path(path: FilePath, environ: Environment = None) -> Any:
    return learnkit.load_train_file(path, environ)


def load_train_file(config_file_path: FilePath, environ: Environment = None) -> Any:
    return load_path(config_file_path, environ)
