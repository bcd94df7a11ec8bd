"""Tell which settings were edited between saving a run and resuming it, and let those win.

An *outline* is a snapshot with its values reduced to short texts. A checkpoint keeps the outline of the
state before training began. Where the resumed program's own starts out differently, someone has edited it.
"""

import contextlib
import zlib
from collections import deque
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from learnkit.storage.checkpoint import as_bytes
from learnkit.storage.snapshot import Omitted, Part, refill
from learnkit.storage.sparse import list_parts

NOTHING = "nothing"
"""The outline of what is not saved."""
_LARGE = 16 << 20
_MOST_READ = 256 << 20
_OTHER_WIDTH = {torch.float32: torch.float64, torch.float64: torch.float32}


class Outliner:
    """Makes outlines. It reads an array whole each time, unless that is large and cannot be written to."""

    def __init__(self, recasts: bool = False) -> None:
        self._recasts = recasts
        self._large: dict[int, tuple[Any, int | None, str]] = {}

    def outline(self, snapshot: Any) -> Any:
        if isinstance(snapshot, Part):
            return Part(snapshot.kind, self.outline(snapshot.state))
        if isinstance(snapshot, dict):
            return {key: self.outline(value) for key, value in snapshot.items()}
        text = self._describe(snapshot)
        return text if len(text) <= 60 else f"{text[:40]}… ({zlib.crc32(text.encode(errors='replace')):08x})"

    def omit_unchanged(self, snapshot: Any, baseline: Any) -> Any:
        """``snapshot`` without the attributes that are as they began, such as a dataset's examples."""
        holds_objects = isinstance(snapshot, dict) and any(isinstance(item, Part) for item in snapshot.values())
        if not (_are_alike(snapshot, baseline) and (isinstance(snapshot, Part) or holds_objects)):
            return Omitted if self.outline(snapshot) == baseline else snapshot
        was = get_state(baseline)
        kept = {key: self.omit_unchanged(value, was.get(key)) for key, value in get_state(snapshot).items()}
        if all(value is Omitted for value in kept.values()):
            return Omitted
        return Part(snapshot.kind, kept) if isinstance(snapshot, Part) else kept

    def _describe(self, value: Any) -> str:
        if self._recasts and isinstance(value, torch.Tensor) and value.dtype in _OTHER_WIDTH:
            value = value.detach().cpu().to(_OTHER_WIDTH[value.dtype])
        if isinstance(value, torch.Tensor | np.ndarray):
            return repr(value.item()) if value.ndim == 0 else self._describe_array(value)
        if isinstance(value, list | tuple | deque | set | frozenset):
            items = map(self._describe, value)
            return f"[{', '.join(sorted(items) if isinstance(value, set | frozenset) else items)}]"
        if isinstance(value, Part | dict):
            return repr(self.outline(value))
        return NOTHING if value is Omitted else repr(value)

    def _describe_array(self, array: Any) -> str:
        parts = list_parts(array)
        shape = tuple(array.shape)
        if sum(part.nbytes for part in parts) <= _LARGE:
            return f"an array of shape {shape} ({_take_checksum(parts):08x})"
        whole = None if _is_read_only(array) else _take_checksum(parts)
        if id(array) not in self._large:  # Between runs, evenly spaced rows of a huge one are compared.
            rows = [part[:: -(-part.nbytes // _MOST_READ) or 1] for part in parts]
            is_whole = whole is not None and all(part.nbytes <= _MOST_READ for part in parts)
            text = f"an array of shape {shape} ({whole if is_whole else _take_checksum(rows):08x})"
            self._large[id(array)] = array, whole, text
        _, at_first, text = self._large[id(array)]
        return text if whole == at_first else f"{text}, changed"


def _take_checksum(arrays: list[Any]) -> int:
    checksum = 0
    for array in arrays:
        step = max(1, len(array) * _LARGE // max(1, array.nbytes))  # So that no copy is made of the whole.
        for rows in (array[start : start + step] for start in range(0, len(array), step)):
            content = as_bytes(rows) if isinstance(rows, torch.Tensor) else np.ascontiguousarray(rows).reshape(-1).data
            checksum = zlib.crc32(content, checksum)
    return checksum


def _is_read_only(array: Any) -> bool:
    if not isinstance(array, np.ndarray) or array.flags.writeable:
        return False
    return not isinstance(array.base, np.ndarray) or _is_read_only(array.base)


def merge(saved: Any, fresh: Any, old: Any, new: Any) -> Any:
    """The ``saved`` snapshot, with values from the ``fresh`` one wherever the ``old`` and ``new`` outlines differ."""
    if old == new:
        return saved
    if not _are_alike(saved, fresh, old, new):
        return fresh
    then, now, was, is_now = map(get_state, (saved, fresh, old, new))
    # An attribute that is not there yet may be made at its first use. A missing item has been edited out.
    has_attributes = isinstance(saved, Part) and saved.kind != "list"
    merged = {
        key: value
        for key, value in then.items()
        if key in is_now or key not in was or (has_attributes and not isinstance(value, Part))
    }
    for key in is_now:
        merged[key] = merge(then[key], now[key], was[key], is_now[key]) if key in was and key in then else now[key]
    return Part(saved.kind, merged) if isinstance(saved, Part) else refill(saved, merged)


def align(old: Any, new: Any, recast: Any, overlooked: Collection[str]) -> Any:
    """The ``old`` outline, made like the ``new`` one wherever the difference is nobody's edit.

    So it is with objects of the ``overlooked`` kinds, and with doubles that an Apple GPU has narrowed. ``recast`` is
    the new outline with float32 and float64 swapped.
    """
    if _are_alike(old, new, recast):
        if getattr(old, "kind", None) in overlooked:
            return new
        now = get_state(new)
        other = get_state(recast)
        items = {key: align(value, now.get(key), other.get(key), overlooked) for key, value in get_state(old).items()}
        return Part(old.kind, items) if isinstance(old, Part) else items
    if old == NOTHING and getattr(new, "kind", None) in ("function", "partial"):  # Format 1 left them out.
        return new
    with contextlib.suppress(TypeError, ValueError):
        narrowed = torch.tensor(numbers := [float(old), float(new)], dtype=torch.float32).tolist()
        if not old.isdigit() and narrowed[0] == narrowed[1] and narrowed[0] in numbers:
            return new
    return new if old == recast else old


def _are_alike(*trees: Any) -> bool:
    return all(isinstance(tree, Part | dict) for tree in trees) and len({getattr(t, "kind", None) for t in trees}) == 1


def get_state(tree: Any) -> dict[Any, Any]:
    """The entries of a ``Part`` or of a dict."""
    items: dict[Any, Any] = tree.state if isinstance(tree, Part) else tree
    return items
