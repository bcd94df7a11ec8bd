"""Open an old pickle."""

import contextlib
import io
import pickle
from pathlib import Path
from typing import Any

from learnkit.compat.diagnosis import explain_old_code
from learnkit.compat.pickles.reading import RecordReader
from learnkit.compat.pickles.rebuilding import Rebuilder
from learnkit.compat.pickles.records import Record, Unreadable
from learnkit.compat.pickles.unknown import holds_weights
from learnkit.errors import InputError
from learnkit.storage.unpickler import FindClass, explaining_failure, limiting_memory


def read_old_pickle(content: bytes, path: Path, find_class: FindClass | None, stand_ins: bool) -> Any:
    """The object in a pickle of Pylearn2's. ``find_class`` gives the classes of users that may be built.

    With none the file is trusted, and may import and call anything but Theano. With ``stand_ins``, a model or layer
    that cannot be built becomes a ``StandIn`` with its weights.
    """
    trusted = find_class is None
    with explaining_failure(path, is_sound=False), limiting_memory(content):
        top = RecordReader(content, path.parent, lenient=trusted or stand_ins).load()
    with explaining_failure(path, is_sound=True), contextlib.nullcontext() if trusted else limiting_memory(content):
        try:
            return Rebuilder(path.parent, find_class or _import_name, trusted, stand_ins).rebuild(top)
        except Unreadable as error:
            if stand_ins or not (isinstance(top, Record) and holds_weights(top)):
                raise
            raise InputError(f"{error} `learnkit inspect` still shows its weights and channels.") from None


def _import_name(module: str, name: str) -> Any:
    """What a trusted pickle names. Its module will have been written for Pylearn2 too."""
    try:
        return pickle.Unpickler(io.BytesIO()).find_class(module, name)
    except (ImportError, AttributeError, SyntaxError) as error:
        reason = explain_old_code(error) or f"{error}."
        raise InputError(f"It needs {module}.{name}, which cannot be imported: {reason}") from None
