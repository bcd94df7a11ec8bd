"""The attributes that no checkpoint can hold, and whether a run can be resumed without them."""

import datetime
import inspect
import io
import logging
import pickle
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from learnkit._support.classes import is_ours
from learnkit.errors import InputError
from learnkit.storage.outside import list_users_bases
from learnkit.storage.state import Stateful

log = logging.getLogger(__name__)

_OTHER_DATASET = "The dataset that replaced the first"
_CLOCKS = (datetime.date, datetime.timedelta)


class Unsaved:
    """Follows such attributes through a run. ``lost`` has the class name of each whose state would be missed."""

    def __init__(self) -> None:
        self.lost: dict[str, str] = {}
        self._reopened: set[str] = set()
        self._first: dict[str, int | None] | None = None
        """The checksum of each that was there when the run began."""

    def note(self, values: Mapping[str, Any], kinds: Mapping[str, type], has_other_dataset: bool) -> None:
        """Look at the ``values``, each under a label such as ``Owner.name``. ``kinds`` has the owners' classes."""
        owners = {label: kinds.get(label.partition(".")[0], object) for label in values}
        suspects = {}
        for label, value in values.items():
            if is_ours(owners[label]) or inspect.isroutine(value) or isinstance(value, _CLOCKS):
                continue
            if not _is_resource(value):
                suspects[label] = value
            elif list_users_bases(owners[label]) and label not in self._reopened:
                log.warning("%s (a %s) is not saved in checkpoints: a resumed run opens it anew.", label, _name(value))
                self._reopened.add(label)
        checksums = {label: _take_checksum(value) for label, value in suspects.items()}
        self._first = checksums if self._first is None else self._first
        lost = {_OTHER_DATASET: "Dataset"} if has_other_dataset else {}
        for label, value in suspects.items():
            # One that cannot be looked into is a library's own affair, unless the user's class holds it.
            is_opaque = checksums[label] is None and list_users_bases(owners[label])
            has_changed = checksums[label] != self._first.get(label)
            if isinstance(value, Iterator) or is_opaque or has_changed:
                lost[label] = _name(value)
        for label in sorted(lost.keys() - self.lost.keys()):
            log.warning("%s (a %s) is not saved in checkpoints, so this run cannot be resumed.", label, lost[label])
        self.lost = lost


def refuse_losses(lost: Mapping[str, str], kinds: Mapping[str, type]) -> None:
    """Raise for what a checkpoint says was ``lost``, unless its owner has since been told what to keep."""
    for label, kind in lost.items():
        if label == _OTHER_DATASET:
            raise InputError("Cannot resume: the training set was replaced during the run. Use phases for that.")
        owner = kinds.get(label.partition(".")[0])
        if owner and getattr(owner, "state_dict", None) in (None, Stateful.state_dict, nn.Module.state_dict):
            raise InputError(
                f"Cannot resume: {label} (a {kind}) would start again, since no checkpoint can hold its state. "
                "Keep that in numbers or arrays, or define state_dict and load_state_dict to say what is kept."
            )


def _is_resource(value: Any) -> bool:
    """Whether it is a file, a lock or a connection. A generator too can be closed, but has a position."""
    can_be_closed = hasattr(value, "close") or hasattr(value, "__enter__")
    return isinstance(value, io.IOBase) or (can_be_closed and not isinstance(value, Iterator))


def _name(value: Any) -> str:
    return type(value).__name__


def _take_checksum(value: Any) -> int | None:
    try:
        return zlib.crc32(pickle.dumps(value))
    except Exception:
        return None
