"""One forward pass per batch, however many of learnkit's own costs and channels ask for it.

Each cost or group of channels is a *reader*. A reader's first call of a module on some input is
shared with the first call of every other reader, its second with their second, and so on. So a
cost that runs a noisy layer twice still gets two samples.

Other code may change an output in place, swap weights through ``.data`` or add a hook, and none of that can be
told afterwards. So it reads alone: on a copy of the data, with passes of its own, and no earlier result outlives it.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from learnkit._support.classes import is_ours
from learnkit._support.logits import find_logits, with_logits
from learnkit._support.nests import map_tensors
from learnkit._support.torch_private import MISSING, count_changes, own_modules, own_parameters
from learnkit._support.variables import setting

T = TypeVar("T")


class _Result(NamedTuple):
    output: Any
    identity: Hashable
    keep_alive: Any
    """Everything that the identity covers, so that no id is used again."""


class _Reader(NamedTuple):
    results: dict[Hashable, _Result]
    calls: dict[Hashable, int]
    within: Hashable
    """The repeated call that this is a part of, whose inner calls must not reuse those of the first."""


_reader: ContextVar[_Reader | None] = ContextVar("reader", default=None)


def reader(within: Hashable = None) -> contextlib.AbstractContextManager[object]:
    """Begin a reader. It shares results with all others inside the same outermost ``reader`` block."""
    outer = _reader.get()
    return setting(_reader, _Reader(outer.results, {}, within or outer.within) if outer else _Reader({}, {}, None))


def read(function: Callable[[Any], T], data: Any, shares: bool) -> T:
    """``function(data)`` as a reader, which ``shares`` only if all its code is learnkit's."""
    if shares:
        with reader():
            return function(data)
    outer = _reader.get()
    try:
        with setting(_reader, None):
            return function(map_tensors(_copy, data))
    finally:
        if outer is not None:
            outer.results.clear()


def has_foreign_readers(model: object) -> bool:
    """Whether it or a layer in it computes a cost or channels by code that is not learnkit's."""
    return isinstance(model, nn.Module) and any(map(_reads_by_itself, map(type, list_modules(model))))


def is_sharing() -> bool:
    return _reader.get() is not None


def shared_call(function: Callable[[Any, Any], Any], module: nn.Module, batch: Any) -> Any:
    """``function(module, batch)``, or the result that another reader has had for the very same call."""
    current = _reader.get()
    if current is None or MISSING:
        return function(module, batch)
    call = (function, id(module), torch.is_grad_enabled(), _identify(batch), current.within)
    key = (call, current.calls.get(call, 0))
    current.calls[call] = key[1] + 1
    known = current.results.get(key)
    if known and known.identity == _identify_result(known.output, *_contents(module)):
        return known.output
    with reader(within=key if key[1] else None):
        output = function(module, batch)
    contents = _contents(module)
    current.results[key] = _Result(output, _identify_result(output, *contents), (batch, contents))
    return output


def list_modules(module: nn.Module) -> list[nn.Module]:
    """``module`` and all within it, depth first."""
    found = [module]
    for child in own_modules(module).values():
        if child is not None:
            found += list_modules(child)
    return found


def list_parameters(module: nn.Module) -> list[nn.Parameter]:
    """``list(module.parameters())`` in a fifth of the time, which a small model's step notices."""
    parameters = [parameter for part in list_modules(module) for parameter in own_parameters(part).values()]
    return list({id(parameter): parameter for parameter in parameters if parameter is not None}.values())


@functools.cache
def _reads_by_itself(kind: type) -> bool:
    names = [name for base in kind.__mro__ if not is_ours(base) for name in vars(base)]
    return any(name.startswith("cost") or name.endswith("monitoring_channels") for name in names)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return with_logits(torch.Tensor.clone, tensor)


def _contents(module: nn.Module) -> tuple[list[nn.Parameter], list[Any]]:
    return list_parameters(module), [value for part in list_modules(module) for value in vars(part).values()]


def _identify_result(output: Any, parameters: list[nn.Parameter], attributes: list[Any]) -> Hashable:
    changes = [(id(each), count_changes(each), each.requires_grad) for each in parameters]
    return _identify(output), *changes, *map(id, attributes)


def _identify(value: Any) -> Hashable:
    """Equal only for the same tensors, unchanged since."""
    if isinstance(value, tuple | list):
        return tuple(map(_identify, value))
    if not isinstance(value, torch.Tensor):
        return id(value)
    logits = find_logits(value)
    return id(value), count_changes(value), value.requires_grad, None if logits is None else count_changes(logits)
