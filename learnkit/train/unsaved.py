"""The attributes that no checkpoint can hold, and whether a run can be resumed without them."""

import datetime
import io
import logging
import pickle
import sys
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from learnkit.errors import InputError
from learnkit.storage.outside import list_users_bases
from learnkit.storage.snapshot import Snapshot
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

    def note(self, snapshot: Snapshot, kinds: Mapping[str, type], has_other_dataset: bool) -> None:
        """Look at what a ``snapshot`` left out, each under a label such as ``Owner.name``. ``kinds`` are the owners."""
        suspects = _list_suspects(snapshot, kinds)
        checksums = {label: _take_checksum(value) for label, value in suspects.items()}
        self._first = checksums if self._first is None else self._first
        lost = {_OTHER_DATASET: "Dataset"} if has_other_dataset else {}
        for label, value in suspects.items():
            is_opaque = checksums[label] is None
            if not _is_made_anew(value, is_opaque):
                if is_opaque or isinstance(value, Iterator) or checksums[label] != self._first.get(label):
                    lost[label] = _name(value)
            elif label not in self._reopened:
                log.warning("%s (a %s) is not saved in checkpoints: a resumed run makes it anew.", label, _name(value))
                self._reopened.add(label)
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


def _list_suspects(snapshot: Snapshot, kinds: Mapping[str, type]) -> dict[str, Any]:
    """What the user's own objects hold. A library's insides are its own affair, except in an iterator or a table."""
    suspects = {}
    for label, value in snapshot.unsaved.items():
        owner = kinds.get(label.partition(".")[0], object)
        if (list_users_bases(owner) or issubclass(owner, Iterator)) and not isinstance(value, _CLOCKS):
            suspects[label] = value
    tables = [each for each in snapshot.list_objects() if _name(each) in ("DataFrame", "Series")]
    return suspects | {f"{_name(each)}.values[{index}]": each for index, each in enumerate(tables)}


def _is_made_anew(value: Any, is_opaque: bool) -> bool:
    """Whether it is a file, a lock, a connection or another such tool of Python's or PyTorch's."""
    if isinstance(value, Iterator):
        return isinstance(value, io.IOBase)
    is_standard = type(value).__module__.partition(".")[0] in {*sys.stdlib_module_names, "torch"}
    return hasattr(value, "close") or hasattr(value, "__enter__") or (is_opaque and is_standard)


def _name(value: Any) -> str:
    return type(value).__name__


def _take_checksum(value: Any) -> int | None:
    try:
        return zlib.crc32(pickle.dumps(value))
    except Exception:
        return None
