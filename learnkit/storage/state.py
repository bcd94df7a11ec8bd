"""State in the open: take it from any object as plain data, and put it back in place.

A *snapshot* is a tree of plain values, arrays and the three markers below. It holds no live object,
so it can be written without pickling.
"""

import collections
import contextlib
import dataclasses
import enum
import logging
import pathlib
import random
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from learnkit.precision import place, widen

log = logging.getLogger(__name__)

PLAIN = (type(None), bool, int, float, complex, str, bytes, np.number, np.bool_, pathlib.PurePath)
_UNCHANGING = (type, types.ModuleType, logging.Logger, enum.Enum, range, slice)
_UNCHANGING_DTYPES = (torch.dtype, torch.device, np.dtype)
_CODE = (types.FunctionType, types.BuiltinFunctionType, np.ufunc)
_SEQUENCES = (list, tuple, collections.deque)
_CONTAINERS = (collections.Counter, collections.OrderedDict, dict, *_SEQUENCES, set, frozenset)
_ID_OF = "id of "
SAVED_ORIGINS = ("yaml_src", "trained_with")
"""Where an object came from, which is no part of its state, but is kept in a model file."""
_ORIGINS = (*SAVED_ORIGINS, "constructor_call")
_MODULE_INTERNALS = frozenset(vars(nn.Module()))

# How to read and to set each kind of random generator.
GENERATORS: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    np.random.RandomState: (np.random.RandomState.get_state, np.random.RandomState.set_state),
    np.random.Generator: (lambda rng: rng.bit_generator.state, lambda rng, to: setattr(rng.bit_generator, "state", to)),
    torch.Generator: (torch.Generator.get_state, torch.Generator.set_state),
    random.Random: (random.Random.getstate, random.Random.setstate),
}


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


class Stateful:
    """Gives a class the default ``state_dict``, which covers its attributes.

    Numbers, text, arrays, tensors, random generators, containers of those and objects made of them
    all come back as they were. Override both methods for anything else.
    """

    def state_dict(self) -> dict[str, Any]:
        """What a resumed run needs. It refers to the live values, as PyTorch's own does."""
        return get_attributes(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the values in ``state``. Tensors and containers are changed in place."""
        set_attributes(self, state)


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "learnkit"


def get_attributes(instance: object) -> dict[str, Any]:
    """All attributes but the machinery: the private ones that learnkit's own classes declare."""
    machinery = set(_MODULE_INTERNALS) if isinstance(instance, nn.Module) else set()
    for kind in filter(is_ours, type(instance).__mro__):
        machinery.update(name for name in [*vars(kind), *vars(kind).get("__annotations__", ())] if name[0] == "_")
    return {name: value for name, value in vars(instance).items() if name not in machinery and name not in _ORIGINS}


def set_attributes(instance: object, state: Mapping[str, Any]) -> None:
    attributes = vars(instance)
    for name, saved in state.items():
        value = restore(attributes.get(name, Omitted), saved, f"{type(instance).__name__}.{name}")
        if value is not Omitted:
            attributes[name] = value


class Snapshot:
    """Takes snapshots, in which the ``shared`` objects appear by name, and those of the ``ignored`` types not at all.

    ``unsaved`` gathers the names of the attributes whose state could not be taken.
    """

    def __init__(self, shared: Mapping[str, object], ignored: tuple[type, ...] = ()) -> None:
        self._ignored = (*_UNCHANGING, *_UNCHANGING_DTYPES, *ignored)
        self._names = {id(value): name for name, value in reversed(list(shared.items()))}
        self._open: dict[int, object] = {}
        self.unsaved: dict[str, str] = {}

    def of_object(self, instance: Any) -> Part:
        """The state of ``instance``, even if it is shared."""
        kind = type(instance)
        if kind in GENERATORS:
            state = {"state": GENERATORS[kind][0](instance)}
        elif isinstance(instance, nn.Module):
            tensors = instance._parameters | instance._buffers
            state = {**get_attributes(instance), **instance._modules, **tensors}
        else:
            state = instance.state_dict() if hasattr(instance, "state_dict") else get_attributes(instance)
        self._open[id(instance)] = instance  # It stays here, since an object is restored in place and so only once.
        parts = {key: self.of(value, f"{kind.__name__}.{key}", is_ours(kind)) for key, value in state.items()}
        return Part(kind.__name__, {self.of(key): value for key, value in parts.items()})

    def of(self, value: Any, label: str = "", ours: bool = False) -> Any:
        if type(value) is int and value in self._names:  # State kept under id(parameter).
            return Shared(f"{_ID_OF}{self._names[value]}")
        if isinstance(value, PLAIN) and not isinstance(value, enum.Enum):
            return value
        if id(value) in self._names:
            return Shared(self._names[id(value)])
        if isinstance(value, torch.Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
            return value
        if id(value) in self._open or isinstance(value, self._ignored):
            return Omitted
        if isinstance(value, _CONTAINERS):
            return self._of_container(value, label, ours)
        if isinstance(value, types.MethodType):
            return self.of(value.__self__, label, ours) if id(value.__self__) not in self._names else Omitted
        if type(value) in GENERATORS or hasattr(value, "state_dict") or _is_transparent(value):
            return self.of_object(value)
        if not (ours and isinstance(value, _CODE)):
            self.unsaved.setdefault(label, type(value).__name__)
        return Omitted

    def _of_container(self, container: Any, label: str, ours: bool) -> Any:
        self._open[id(container)] = container
        try:
            items = {self.of(key, label): self.of(item, label, ours) for key, item in _items(container)}
        except TypeError:  # A key that is itself an object with state.
            items = {Omitted: Omitted}
        finally:
            del self._open[id(container)]
        if Omitted in items:
            self.unsaved.setdefault(label, type(container).__name__)
            return Omitted
        if not isinstance(container, dict) and any(
            isinstance(item, Part) or item is Omitted for item in items.values()
        ):
            return Part("list", dict(zip(label_items(container), items.values(), strict=True)))
        return refill(container, items)


def refill(like: Any, items: dict[Any, Any]) -> Any:
    """A new container of the same standard kind as ``like``. Unless it is a dict, the keys of ``items`` are dropped."""
    if isinstance(like, collections.defaultdict):
        return collections.defaultdict(like.default_factory, items)
    if isinstance(like, collections.deque):
        return collections.deque(items.values(), like.maxlen)
    if hasattr(like, "_fields"):
        return like._make(items.values())
    kind = next(kind for kind in _CONTAINERS if isinstance(like, kind))
    return kind(items if isinstance(like, dict) else items.values())


def walk(snapshot: Any) -> Iterator[Any]:
    """The leaves of ``snapshot``."""
    if isinstance(snapshot, (Part, dict, *_SEQUENCES)):
        items = snapshot.state if isinstance(snapshot, Part) else snapshot
        for item in items.values() if isinstance(items, dict) else items:
            yield from walk(item)
    else:
        yield snapshot


def resolve(snapshot: Any, shared: Mapping[str, object]) -> Any:
    """``snapshot`` with the ``shared`` objects in place of their names."""
    if isinstance(snapshot, Shared):
        found = shared.get(snapshot.name.removeprefix(_ID_OF), Omitted)
        return id(found) if snapshot.name.startswith(_ID_OF) and found is not Omitted else found
    if isinstance(snapshot, Part):
        return Part(snapshot.kind, resolve(snapshot.state, shared))
    if isinstance(snapshot, _CONTAINERS):
        items = {resolve(key, shared): resolve(value, shared) for key, value in _items(snapshot)}
        return refill(snapshot, {key: value for key, value in items.items() if key is not Omitted})
    return snapshot


def move_tensors(owner: object, device: torch.device | None, besides: Iterable[object] = ()) -> None:
    """Move all tensors in the state of ``owner`` to ``device``. Each stays the object that it was."""
    if device is not None and device.type != "cpu":
        for leaf in walk(Snapshot({str(index): other for index, other in enumerate(besides)}).of(owner)):
            if isinstance(leaf, torch.Tensor):
                leaf.data = place(leaf.data, device)


@contextlib.contextmanager
def preserving(owner: object, besides: Iterable[object] = ()) -> Iterator[None]:
    """Undo what this block does to the state of ``owner``, as for a call that only tries something out."""
    shared = {str(index): other for index, other in enumerate(besides)}
    snapshot = Snapshot(shared).of_object(owner)
    arrays = [leaf for leaf in walk(snapshot) if isinstance(leaf, torch.Tensor | np.ndarray)]
    copies = [array.detach().clone() if isinstance(array, torch.Tensor) else array.copy() for array in arrays]
    yield
    for array, values in zip(arrays, copies, strict=True):
        restore(array, values, "")
    restore(owner, resolve(snapshot, shared), type(owner).__name__)


def restore(current: Any, saved: Any, label: str) -> Any:
    """The value to keep: ``current`` changed in place to equal ``saved`` where that can be, else ``saved``."""
    if saved is Omitted or saved is current:
        return current
    if isinstance(saved, Part):
        return _restore_part(current, saved, label)
    if isinstance(saved, torch.Tensor) and hasattr(saved, "restored_into"):  # Two attributes were one tensor.
        return saved.restored_into
    if isinstance(saved, torch.Tensor) and isinstance(current, torch.Tensor):
        # A hyperparameter is float32 on Apple's GPUs alone, and others hold on to it.
        is_widest = saved.ndim == 0 and saved.is_floating_point() and current.dtype == widen(current).dtype
        if saved.shape == current.shape and (saved.dtype == current.dtype or is_widest):
            current.detach().copy_(saved.to(current.dtype))
            vars(saved)["restored_into"] = current
            return current
        return place(saved, current.device)
    if isinstance(saved, np.ndarray) and isinstance(current, np.ndarray) and current.flags.writeable:
        if (saved.shape, saved.dtype) == (current.shape, current.dtype):
            current[...] = saved
            return current
    if isinstance(saved, dict):
        target = current if isinstance(current, dict) else refill(saved, {})
        items = {key: restore(target.get(key, Omitted), item, label) for key, item in saved.items()}
        target.clear()
        for key, item in items.items():
            if item is not Omitted:
                target[key] = item
        return target
    if isinstance(saved, _SEQUENCES):
        old = list(current) if isinstance(current, _SEQUENCES) and len(current) == len(saved) else [None] * len(saved)
        return _put_items(current, [restore(*pair, label) for pair in zip(old, saved, strict=True)], saved)
    if isinstance(saved, set) and isinstance(current, set):
        current.intersection_update(saved)
        current.update(saved)
        return current
    return saved


def _restore_part(current: Any, saved: Part, label: str) -> Any:
    instance = current.__self__ if isinstance(current, types.MethodType) else current
    if saved.kind == "list" and isinstance(current, _SEQUENCES):
        labels = label_items(current)
        items = [restore(item, saved.state.get(key, Omitted), label) for key, item in zip(labels, current, strict=True)]
        if any(key not in labels for key in saved.state):
            _report_lost(label)
        return _put_items(current, items, current)
    if type(instance).__name__ != saved.kind:
        _report_lost(label)
    elif type(instance) in GENERATORS:
        GENERATORS[type(instance)][1](instance, saved.state["state"])
    elif isinstance(instance, nn.Module):
        members: dict[str, Any] = {**instance._modules, **instance._parameters, **instance._buffers}
        for name in saved.state.keys() & members.keys():
            if (member := restore(members[name], saved.state[name], f"{saved.kind}.{name}")) is not members[name]:
                setattr(instance, name, member)
        set_attributes(instance, {name: value for name, value in saved.state.items() if name not in members})
    elif hasattr(instance, "load_state_dict"):
        # The method knows nothing of our markers, so it gets its own objects back in their place.
        own = cast(Stateful, instance).state_dict()
        state = {
            key: restore(own.get(key, Omitted), value, f"{saved.kind}.{key}") if _has_markers(value) else value
            for key, value in saved.state.items()
        }
        instance.load_state_dict({key: value for key, value in state.items() if value is not Omitted})
    else:
        set_attributes(instance, saved.state)
    return current


def _has_markers(snapshot: Any) -> bool:
    if isinstance(snapshot, (dict, *_SEQUENCES)):
        return any(_has_markers(item) for _, item in _items(snapshot))
    return snapshot is Omitted or isinstance(snapshot, Part)


def _report_lost(label: str) -> None:
    log.warning("%s held an object that this run has not built, so that object's state is not restored.", label)


def _put_items(current: Any, items: list[Any], like: Any) -> Any:
    if isinstance(current, list | collections.deque) and not isinstance(like, tuple):
        current.clear()
        current.extend(items)
        return current
    fits = isinstance(current, tuple) and isinstance(like, tuple) and len(current) == len(items)
    return refill(current if fits and hasattr(current, "_fields") else like, dict(enumerate(items)))


def _items(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, dict) else enumerate(container)


def label_items(items: Iterable[Any]) -> list[str]:
    """Keys by class, so that an object finds its state again when others are added to its list."""
    counts: collections.Counter[str] = collections.Counter()
    labels = []
    for item in items:
        counts[kind := type(item).__name__] += 1
        labels.append(f"{kind} {counts[kind]}")
    return labels


class _Plain:
    """An instance larger than one of these keeps state outside its ``__dict__``."""


def _is_transparent(value: object) -> bool:
    kind = type(value)
    return kind is types.SimpleNamespace or (hasattr(value, "__dict__") and kind.__basicsize__ <= _Plain.__basicsize__)
