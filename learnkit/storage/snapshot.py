"""Take the state of any object as plain data.

A *snapshot* is a tree of plain values, arrays and the three markers below. It holds no live object,
so it can be written without pickling.
"""

import collections
import dataclasses
import enum
import functools
import inspect
import logging
import os
import pathlib
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from learnkit._support.classes import has_hidden_state, is_ours
from learnkit._support.generators import GENERATORS
from learnkit._support.torch_private import own_buffers, own_modules, own_parameters
from learnkit.storage.allow_list import is_users
from learnkit.storage.attributes import get_attributes
from learnkit.storage.migrations import migrate
from learnkit.storage.outside import get_class_values, list_users_bases

RESTORED_INTO = "restored_into"
"""Where a tensor that was read from a checkpoint notes its new home, so that attributes which shared it do so again."""
SEQUENCES = (list, tuple, collections.deque)
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.number, np.bool_, pathlib.PurePath)
_UNCHANGING = (type, types.ModuleType, logging.Logger, range, slice, torch.dtype, torch.device, np.dtype)
_STATELESS = (np.ufunc, weakref.ref, torch.memory_format)
_CONTAINERS = (collections.Counter, collections.OrderedDict, dict, *SEQUENCES, set, frozenset)
CLASS_VALUES = "its class"
"""The key of the numbers and arrays of a user's class, in the state of an instance."""
_ID_OF = "id of "


@dataclasses.dataclass
class Part:
    """The state of an object, or of a list or dict of objects, that the resumed program builds itself."""

    kind: str
    state: dict[Any, Any]


@dataclasses.dataclass(frozen=True)
class Shared:
    """Stands for an object that the run knows by name and saves once, such as the model or a parameter."""

    name: str


class Omitted:
    """Stands for something that was not saved, and so keeps the value it has."""


class Snapshot:
    """Takes snapshots, in which the ``shared`` objects appear by name, and those of the ``ignored`` types not at all.

    ``unsaved`` gathers the attributes whose state could not be taken, by name, and ``kinds`` the classes met.
    """

    def __init__(self, shared: Mapping[str, object], ignored: tuple[type, ...] = ()) -> None:
        self._ignored = (*_UNCHANGING, *ignored)
        self._names = {id(value): name for name, value in reversed(list(shared.items()))}
        self._open: dict[int, object] = {}
        self.unsaved: dict[str, Any] = {}
        self.kinds: dict[str, type] = {}

    def of_object(self, instance: Any) -> Part:
        """The state of ``instance``, even if it is shared."""
        kind = self.kinds[type(instance).__name__] = type(instance)
        if kind in GENERATORS:
            state = {"state": GENERATORS[kind][0](instance)}
        elif isinstance(instance, nn.Module):
            tables = own_modules(instance), own_parameters(instance), own_buffers(instance)
            state = get_attributes(instance) | {name: each for table in tables for name, each in table.items()}
        else:
            state = instance.state_dict() if hasattr(instance, "state_dict") else get_attributes(instance)
        if class_values := get_class_values(kind):
            state = {**state, CLASS_VALUES: class_values}
        self._open[id(instance)] = instance  # It stays here, since an object is restored in place and so only once.
        parts = {key: self.of(value, f"{kind.__name__}.{key}", is_ours(kind)) for key, value in state.items()}
        return Part(kind.__name__, {self.of(key): value for key, value in parts.items()})

    def of(self, value: Any, label: str = "", ours: bool = False) -> Any:
        if type(value) is int and value in self._names:  # State kept under id(parameter).
            return Shared(f"{_ID_OF}{self._names[value]}")
        if isinstance(value, enum.Enum):
            return Part(type(value).__name__, {"member": value.value if isinstance(value, enum.Flag) else value.name})
        if isinstance(value, _PLAIN):
            return value
        if id(value) in self._names:
            return Shared(self._names[id(value)])
        is_array = isinstance(value, np.ndarray) and not hasattr(value, "mask")
        if isinstance(value, torch.Tensor) or (is_array and value.dtype.kind in "biuf"):
            return value
        if id(value) in self._open or isinstance(value, self._ignored):
            return Omitted
        if isinstance(value, _CONTAINERS):
            return self._of_container(value, label, ours)
        if is_bound(value):
            return self.of(value.__self__, label, ours) if id(value.__self__) not in self._names else Omitted
        is_transparent = hasattr(value, "__dict__") and not has_hidden_state(type(value))
        if type(value) in GENERATORS or hasattr(value, "state_dict") or is_transparent:
            return self.of_object(value)
        if (cells := list_cells(value)) is not None and not (ours and callable(value)):
            self._open[id(value)] = value
            state = {name: self.of(each, label, ours) for name, each in cells.items()}
            return Part(type(value).__name__, state) if state else Omitted
        if not (inspect.isroutine(value) or isinstance(value, _STATELESS)):
            self.unsaved.setdefault(label, value)
        return Omitted

    def list_objects(self) -> list[object]:
        """The objects whose state has been taken."""
        return list(self._open.values())

    def _of_container(self, container: Any, label: str, ours: bool) -> Any:
        self._open[id(container)] = container
        try:
            items = {self.of(key, label): self.of(item, label, ours) for key, item in list_items(container)}
        except TypeError:  # A key that is itself an object with state.
            items = {Omitted: Omitted}
        finally:
            del self._open[id(container)]
        if Omitted in items:
            if not ours:  # Such as a DataSpecsMapping's, which never changes.
                self.unsaved.setdefault(label, container)
            return Omitted
        if not isinstance(container, dict) and any(
            isinstance(item, Part) or item is Omitted for item in items.values()
        ):
            return Part("list", dict(zip(label_items(container), items.values(), strict=True)))
        return refill(container, items)


def is_bound(value: Any) -> bool:
    """Whether it is a method of an object, such as ``rng.random``, be that written in Python or in C."""
    is_native = isinstance(value, types.BuiltinMethodType | types.MethodWrapperType)
    owner = value.__self__ if is_native else None
    return isinstance(value, types.MethodType) or type(owner) in GENERATORS or isinstance(owner, Iterator)


def list_cells(value: Any) -> dict[str, Any] | None:
    """What a user's function closes over, a ``partial`` has bound, or a user's object holds in slots. Else ``None``."""
    if isinstance(value, functools.partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if isinstance(value, types.FunctionType) and is_users(value.__globals__):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}  # Some have no value yet.
    bases = type(value).__mro__[:-1]
    if bases and all("__slots__" in vars(base) and base in list_users_bases(type(value)) for base in bases):
        names = [name for base in bases for name, each in vars(base).items() if inspect.ismemberdescriptor(each)]
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def refill(like: Any, items: dict[Any, Any]) -> Any:
    """A new container of the same standard kind as ``like``. Unless it is a dict, the keys of ``items`` are dropped."""
    if isinstance(like, collections.defaultdict):
        return collections.defaultdict(like.default_factory, items)
    if isinstance(like, collections.deque):
        return collections.deque(items.values(), like.maxlen)
    if hasattr(type(like), "_fields"):
        return like._make(items.values())
    kind = next(kind for kind in _CONTAINERS if isinstance(like, kind))
    return kind(items if isinstance(like, dict) else items.values())


def walk(snapshot: Any) -> Iterator[Any]:
    """The leaves of ``snapshot``."""
    if isinstance(snapshot, (Part, dict, *SEQUENCES)):
        items = snapshot.state if isinstance(snapshot, Part) else snapshot
        for item in items.values() if isinstance(items, dict) else items:
            yield from walk(item)
    else:
        yield snapshot


def map_snapshot(change: Callable[[Any, Any], Any], value: Any, key: Any = None) -> Any:
    """``value`` with ``change(item, its key)`` for each item and key in it, the innermost first.

    A container that has no change in it stays the same object. An entry whose key becomes ``Omitted`` is dropped.
    """
    if isinstance(value, Part):
        value = Part(value.kind, map_snapshot(change, value.state, key))
    elif isinstance(value, _CONTAINERS):
        has_keys = isinstance(value, dict)
        items = {}
        is_same = True
        for name, item in list_items(value):
            new_name = map_snapshot(change, name, key) if has_keys else name
            items[new_name] = map_snapshot(change, item, name if has_keys else key)
            is_same = is_same and new_name is name and items[new_name] is item
        items.pop(Omitted, None)
        value = value if is_same else refill(value, items)
    return change(value, key)


def map_texts(value: Any, change: Callable[[Any, Any], Any]) -> Any:
    """:func:`map_snapshot` for the texts alone, those in paths and bytes too.

    A long whole number counts as a text, since it may be a PIN.
    """

    def change_text(item: Any, key: Any) -> Any:
        if type(item) is str or (type(item) is int and item > 99_999):
            return change(item, key)
        if not (isinstance(item, pathlib.PurePath) or type(item) is bytes):
            return item
        text = change(os.fsdecode(item), key)
        if text == os.fsdecode(item):
            return item
        return os.fsencode(text) if isinstance(item, bytes) else type(item)(text)

    return map_snapshot(change_text, value)


def resolve(snapshot: Any, shared: Mapping[str, object]) -> Any:
    """``snapshot`` with the ``shared`` objects in place of their names."""

    def look_up(item: Any, key: Any) -> Any:
        if not isinstance(item, Shared):
            return item
        found = shared.get(item.name.removeprefix(_ID_OF), Omitted)
        return id(found) if item.name.startswith(_ID_OF) and found is not Omitted else found

    return map_snapshot(look_up, snapshot)


def migrate_parts(snapshot: Any, kinds: Mapping[str, type], format: int) -> Any:
    """A ``snapshot`` from a file of this ``format``, with the attributes of the ``kinds`` as they are today."""

    def update(item: Any, key: Any) -> Any:
        if not isinstance(item, Part):
            return item
        return Part(item.kind, migrate(kinds.get(item.kind, object), item.state, format, adding=False))

    return map_snapshot(update, snapshot)


def list_items(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, dict) else enumerate(container)


def label_items(items: Iterable[Any]) -> list[str]:
    """Keys by class, so that an object finds its state again when others are added to its list."""
    counts: collections.Counter[str] = collections.Counter()
    labels = []
    for item in items:
        counts[kind := type(item).__name__] += 1
        labels.append(f"{kind} {counts[kind]}")
    return labels
