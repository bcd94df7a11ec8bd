"""Evaluate many small batches in one call, with the value for each that it would have alone.

On a small net, the Python around each operation takes far longer than its arithmetic. ``torch.vmap`` runs that Python
once for a whole stack of batches.
"""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from learnkit._support.classes import is_ours
from learnkit._support.members import Path, walk_members
from learnkit._support.memory import CountingBytes
from learnkit._support.nests import list_tensors
from learnkit._support.torch_private import is_call_plain
from learnkit.engine import NoiseStream
from learnkit.engine.noise import fingerprint_rng_state
from learnkit.engine.sharing import list_modules
from learnkit.errors import RunError

FlatBatch = Sequence[Tensor]

_MOST_BYTES = 16 << 20
"""Of all the tensors that one call makes. A larger stack would leave the processor's caches."""
_FEWEST_BATCHES = 4
_MOST_PARTS = 1000
_NOT_CALLED = ("main_loop", "monitor", "recipe")
_KNOWN_PACKAGES = ("builtins", "collections", "learnkit", "numpy", "pathlib", "torch")


def is_pure(model: Any) -> bool:
    """Whether calling it once for many batches is the same to everyone, since none of the user's code looks on."""
    modules = list_modules(model) if isinstance(model, nn.Module) else []
    is_known = all(is_ours(module) or type(module).__module__.startswith("torch.nn.") for module in modules)
    return bool(modules) and is_known and all(map(is_call_plain, modules))


def holds_foreign_code(function: Callable[..., Any]) -> bool:
    """Whether it can reach an object or a function of the user's, which may count its calls or keep what it sees."""
    entered: set[int] = set()

    def enters(path: Path, owner: Any, value: Any) -> bool:
        is_data = isinstance(value, list | tuple | dict) and len(value) > _MOST_PARTS
        if id(value) in entered or is_data or path[-1] in _NOT_CALLED or isinstance(value, type | ModuleType):
            return False
        entered.add(id(value))
        return True

    for path, _, value in walk_members([function], enters):
        if path[-1] in _NOT_CALLED:
            continue
        home = value.__module__ if isinstance(value, FunctionType | type) else type(value).__module__
        if str(home).partition(".")[0] not in _KNOWN_PACKAGES or isinstance(value, functools.partial):
            return True
    return False


def find_stack_size(
    evaluate: Callable[..., Any], batches: Sequence[FlatBatch], is_stateless: Callable[[], bool]
) -> int:
    """How many batches to ``evaluate`` at once, going by a trial on two ``batches``; 1 if that cannot be done."""
    with NoiseStream("trial").once():
        rng_state = fingerprint_rng_state()
        with CountingBytes() as counter:
            alone = [list_tensors(evaluate(*batch)) for batch in batches]
        if fingerprint_rng_state() != rng_state or not is_stateless():
            return 1
    size = _MOST_BYTES * len(batches) // max(counter.total, 1)
    together = evaluate_stack(torch.vmap(evaluate), batches) if size >= _FEWEST_BATCHES else None
    if together is None:
        return 1
    pairs = zip(map(torch.stack, zip(*alone, strict=True)), list_tensors(together), strict=True)
    return size if all(torch.allclose(one, other, rtol=1e-4, atol=1e-6, equal_nan=True) for one, other in pairs) else 1


def stack_up(batches: Iterable[FlatBatch], size: int) -> Iterator[list[FlatBatch]]:
    """The ``batches`` in order, in lists of up to ``size`` that are of one length."""
    for _, alike in itertools.groupby(batches, lambda batch: batch[0].shape):
        while stack := list(itertools.islice(alike, size)):
            yield stack


def evaluate_stack(mapped: Callable[..., Any], batches: Sequence[FlatBatch]) -> Any:
    """The results of a ``mapped`` function, along a new first axis; ``None`` if some operation cannot be run so."""
    try:
        with warnings.catch_warnings(action="error"):  # For one that it would have to loop over, it only warns.
            return mapped(*map(torch.stack, zip(*batches, strict=True)))
    except RunError:
        raise
    except Exception:
        return None
