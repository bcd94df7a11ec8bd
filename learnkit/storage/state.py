"""Put a snapshot back into the objects that it was taken from, in place."""

import collections
import contextlib
import enum
import functools
import operator
import random
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from learnkit._support.generators import GENERATORS
from learnkit._support.precision import place, widen
from learnkit._support.torch_private import own_buffers, own_modules, own_parameters
from learnkit._support.variables import setting
from learnkit.storage.allow_list import is_allowed_plain_class, list_subclasses
from learnkit.storage.attributes import get_attributes
from learnkit.storage.snapshot import (
    CLASS_VALUES,
    RESTORED_INTO,
    SEQUENCES,
    Omitted,
    Part,
    Snapshot,
    is_bound,
    label_items,
    list_cells,
    list_items,
    refill,
    resolve,
    walk,
)
from learnkit.storage.sparse import is_sparse

_losses: ContextVar[list[str] | None] = ContextVar("losses", default=None)


class Stateful:
    """A base class whose attributes are saved in checkpoints, and put back when a run is resumed.

    Costs, rules, algorithms, criteria and extensions have it. Numbers, text, enums, arrays, tensors, random generators,
    containers of those and objects made of them all come back as they were. Override both methods for anything else.
    """

    def state_dict(self) -> dict[str, Any]:
        """What a resumed run needs. It refers to the live values, as PyTorch's own does."""
        return get_attributes(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the values in ``state``. Tensors and containers are changed in place."""
        set_attributes(self, state)


def set_attributes(instance: object, state: Mapping[str, Any]) -> None:
    attributes = vars(instance)
    for name, saved in state.items():
        value = restore(attributes.get(name, Omitted), saved, f"{type(instance).__name__}.{name}")
        if value is not Omitted:
            attributes[name] = value


def move_tensors(owner: object, device: torch.device | None, besides: Iterable[object] = ()) -> None:
    """Move all tensors in the state of ``owner`` to ``device``. Each stays the object that it was."""
    if device is not None and device.type != "cpu":
        for leaf in walk(Snapshot({str(index): other for index, other in enumerate(besides)}).of(owner)):
            if isinstance(leaf, torch.Tensor):
                leaf.data = place(leaf.data, device)


@contextlib.contextmanager
def preserving(owner: object, besides: Iterable[object] = ()) -> Iterator[None]:
    """Undo what this block does to the state of ``owner``, as for a call that only tries something out."""
    undo = remember(owner, besides)
    try:
        yield
    finally:
        undo()


def keep_copies(arrays: Sequence[Any]) -> Callable[[], Sequence[Any]]:
    """A function that gives the values which the ``arrays`` have now."""
    copies = [array.detach().clone() if isinstance(array, torch.Tensor) else array.copy() for array in arrays]
    return lambda: copies


def remember(
    owner: object,
    besides: Iterable[object] = (),
    ignored: tuple[type, ...] = (),
    keep: Callable[[Sequence[Any]], Callable[[], Sequence[Any]]] = keep_copies,
) -> Callable[[], None]:
    """A function that gives ``owner`` the state that it has now, but for what is of the ``ignored`` classes."""
    shared = {str(index): other for index, other in enumerate(besides)}
    snapshot = (taker := Snapshot(shared, ignored)).of_object(owner)
    names = [(each, set(vars(each))) for each in taker.list_objects() if hasattr(each, "__dict__")]
    arrays = list({id(leaf): leaf for leaf in walk(snapshot) if isinstance(leaf, torch.Tensor | np.ndarray)}.values())
    get_copies = keep(arrays)

    def undo() -> None:
        for instance, known in names:
            for name in get_attributes(instance).keys() - known:
                del vars(instance)[name]
        for array, values in zip(arrays, get_copies(), strict=True):
            restore(array, values, "")
        restore(owner, resolve(snapshot, shared), type(owner).__name__)

    return undo


def restore(current: Any, saved: Any, label: str) -> Any:
    """The value to keep: ``current`` changed in place to equal ``saved`` where that can be, else ``saved``."""
    if saved is Omitted or saved is current:
        return current
    if isinstance(saved, Part):
        return _restore_part(current, saved, label)
    if isinstance(saved, torch.Tensor):
        return _restore_tensor(current, saved)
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
    if isinstance(saved, SEQUENCES):
        old = list(current) if isinstance(current, SEQUENCES) and len(current) == len(saved) else [None] * len(saved)
        return _put_items(current, [restore(*pair, label) for pair in zip(old, saved, strict=True)], saved)
    if isinstance(saved, set) and isinstance(current, set):
        current.intersection_update(saved)
        current.update(saved)
        return current
    return saved


def _restore_tensor(current: Any, saved: torch.Tensor) -> Any:
    home = getattr(saved, RESTORED_INTO, None)
    if home is not None and home is not current:
        return home
    if not isinstance(current, torch.Tensor):
        return saved
    if is_sparse(saved) or is_sparse(current):  # The number of its entries is not fixed, so it is replaced whole.
        return place(saved, current.device)
    # A hyperparameter is float32 on Apple's GPUs alone, and others hold on to it.
    is_widest = saved.ndim == 0 and saved.is_floating_point() and current.dtype == widen(current).dtype
    if saved.shape != current.shape or not (saved.dtype == current.dtype or is_widest):
        return place(saved, current.device)
    if 0 not in current.stride() and not current.is_inference():
        current.detach().copy_(saved.to(current.dtype))
    elif not torch.equal(current.cpu(), saved.cpu()):  # It cannot be written to, as when it was expanded.
        return place(saved, current.device)
    if hasattr(saved, RESTORED_INTO):
        setattr(saved, RESTORED_INTO, current)
    return current


def _restore_part(current: Any, saved: Part, label: str) -> Any:
    instance = current.__self__ if is_bound(current) else current
    if saved.kind == "list":
        old = current if isinstance(current, SEQUENCES) else []
        known = dict(zip(label_items(old), old, strict=True))
        items = [restore(known.get(key, Omitted), saved.state.get(key, Omitted), label) for key in known | saved.state]
        return _put_items(old, [item for item in items if item is not Omitted], old)
    if type(instance).__name__ != saved.kind:
        return _rebuild(current, saved, label)
    if isinstance(instance, enum.Flag):
        return type(instance)(saved.state["member"])
    if isinstance(instance, enum.Enum):
        return type(instance).__members__.get(saved.state["member"], current)
    if CLASS_VALUES in saved.state:
        _restore_class_values(type(instance), saved.state[CLASS_VALUES])
        saved = Part(saved.kind, {name: each for name, each in saved.state.items() if name != CLASS_VALUES})
    if type(instance) in GENERATORS:
        GENERATORS[type(instance)][1](instance, saved.state["state"])
    elif not hasattr(instance, "state_dict") and (cells := list_cells(instance)) is not None:
        _restore_cells(instance, cells, saved.state, label)
    elif isinstance(instance, nn.Module):
        tables = own_modules(instance), own_parameters(instance), own_buffers(instance)
        members: dict[str, Any] = {name: each for table in tables for name, each in table.items()}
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


def _restore_class_values(kind: type, saved: Any) -> None:
    for name, value in saved.items() if isinstance(saved, dict) else ():
        for base in [base for base in kind.__mro__ if name in vars(base)][:1]:
            if (restored := restore(vars(base)[name], value, name)) is not vars(base)[name]:
                setattr(base, name, restored)


def _restore_cells(instance: Any, cells: Mapping[str, Any], saved: Mapping[str, Any], label: str) -> None:
    for name, value in saved.items():
        restored = restore(old := cells.get(name, Omitted), value, label)
        if restored is old or isinstance(instance, functools.partial):  # What that has bound changes only in place.
            continue
        if not isinstance(instance, types.FunctionType):
            object.__setattr__(instance, name, restored)
        elif name in (names := instance.__code__.co_freevars) and instance.__closure__:
            instance.__closure__[names.index(name)].cell_contents = restored


def _has_markers(snapshot: Any) -> bool:
    if isinstance(snapshot, (dict, *SEQUENCES)):
        return any(_has_markers(item) for _, item in list_items(snapshot))
    return snapshot is Omitted or isinstance(snapshot, Part)


def noting_losses() -> contextlib.AbstractContextManager[list[str]]:
    """A list that gets the name of each attribute whose object could not be given its state in this block."""
    return setting(_losses, [])


def _rebuild(current: Any, saved: Part, label: str) -> Any:
    """An object that the program makes only at its first use, or at each. Of a plain one, the state is all there is."""
    namesakes = {kind for kind in list_subclasses(object) if kind.__name__ == saved.kind}
    made: list[Any] = []
    if namesakes & GENERATORS.keys() and saved.state.keys() == {"state"}:
        made = [_make_generator(saved.kind, saved.state["state"])]
    for kind in [] if made else filter(is_allowed_plain_class, namesakes):
        if issubclass(kind, enum.Enum):
            made += list(kind)[:1]
        elif not hasattr(kind, "state_dict"):
            made.append(object.__new__(kind))
    if len({(type(each).__module__, type(each).__qualname__) for each in made}) == 1:
        return restore(made[-1], saved, label)
    # The program makes these again, and loses nothing if they had only settings.
    is_remade = saved.kind == "partial" or any(issubclass(kind, nn.Module) for kind in namesakes)
    kinds = (torch.Tensor, np.ndarray) if is_remade else (torch.Tensor, np.ndarray, int, float)
    has_state = any(isinstance(leaf, kinds) and not isinstance(leaf, nn.Parameter) for leaf in walk(saved))
    if has_state and (losses := _losses.get()) is not None:
        losses.append(f"{label} (a {saved.kind})")
    return current


def _make_generator(kind: str, state: Any) -> Any:
    if kind != "Generator":
        return np.random.RandomState() if kind == "RandomState" else random.Random()
    if isinstance(state, torch.Tensor):
        return torch.Generator()
    kinds = {each.__name__: each for each in np.random.BitGenerator.__subclasses__()}
    return np.random.Generator(kinds[state["bit_generator"]]())


def _put_items(current: Any, items: list[Any], like: Any) -> Any:
    if isinstance(current, list | collections.deque) and not isinstance(like, tuple):
        current.clear()
        current.extend(items)
        return current
    fits = isinstance(current, tuple) and isinstance(like, tuple) and len(current) == len(items)
    if fits and all(map(operator.is_, current, items)):
        return current
    return refill(current if fits and hasattr(type(current), "_fields") else like, dict(enumerate(items)))
