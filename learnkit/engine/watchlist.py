"""Remember many Python values, and tell whether any has been replaced since."""

import inspect
import operator
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

CONSTANTS = (
    *(type(None), bool, int, float, complex, str, bytes, range, slice, type(...), np.generic, np.dtype),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, np.ufunc, type(np.mean)),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.ClassMethodDescriptorType, types.UnionType, types.GenericAlias),
    type(inspect.Attribute.name),  # What reads a field of any named tuple.
)
_GONE = (LookupError, ValueError, RuntimeError)
"""A key or a variable is no more, or keys that are tensors have been replaced."""


class _Entry(NamedTuple):
    read: Callable[[Any, Any], Any]
    owner: Any
    key: Any
    value: Any
    label: str
    test: str
    """The test that it is unchanged, as source code in terms of the owner, the key and the value."""


class Watchlist:
    """Each ``label`` is what :meth:`find_change` will call the value."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    def add_item(self, container: Any, key: Any, label: str) -> None:
        self._add(operator.getitem, container, key, label, "{owner}[{key}] is {value}")

    def add_field(self, owner: Any, name: str, label: str) -> bool:
        """Whether it has a value, which a closure's variable may not have yet."""
        try:
            self._add(getattr, owner, name, label, f"{{owner}}.{name} is {{value}}")
        except ValueError:
            return False
        return True

    def add_absence(self, container: Any, key: Any, label: str) -> None:
        self._add(operator.contains, container, key, label, "{key} not in {owner}")

    def add_summary(self, owner: Any, summarise: Callable[[Any], Any], label: str) -> None:
        self._add(_summarise, owner, summarise, label, "{key}({owner}) == {value}")

    def find_change(self) -> str | None:
        for entry in self._entries:
            try:
                old = entry.value
                new = entry.read(entry.owner, entry.key)
                is_value = type(new) is type(old) and isinstance(old, (*CONSTANTS, frozenset))
                if entry.read is _summarise:
                    is_same = new == old
                else:  # Their texts tell 0.0 from -0.0, and a subclass may have attributes.
                    is_same = new is old or (is_value and not hasattr(old, "__dict__") and repr(new) == repr(old))
            except _GONE:
                return entry.label
            if not is_same:
                return entry.label
        return None

    def make_quick_check(self) -> Callable[[], bool]:
        """All the tests as one expression, since a loop over them would take a tenth of a small step."""
        tests: list[str] = []
        namespace: dict[str, Any] = {}
        for index, entry in enumerate(self._entries):
            names = {part: f"{part}_{index}" for part in ("owner", "key", "value")}
            namespace |= {name: getattr(entry, part) for part, name in names.items()}
            tests.append(entry.test.format(**names))
        are_same: Callable[[], bool] = eval(f"lambda: {' and '.join(['True', *tests])}", namespace)

        def check() -> bool:
            try:
                return are_same()
            except _GONE:
                return False

        return check

    def _add(self, read: Callable[[Any, Any], Any], owner: Any, key: Any, label: str, test: str) -> None:
        self._entries.append(_Entry(read, owner, key, read(owner, key), label, test))


def _summarise(owner: Any, summarise: Callable[[Any], Any]) -> Any:
    return summarise(owner)
