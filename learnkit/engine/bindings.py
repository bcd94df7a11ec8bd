"""The quickest way to call an operation from Python.

``torch.mm`` reads its arguments in half the time that ``torch.ops.aten.mm.default`` takes. But a function need not
come to the operation of its name, so each call is tried, and stopped before it computes anything.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinFunctionType, MethodDescriptorType
from typing import Any

import torch
from torch import Tensor

from learnkit._support.nests import map_tensors
from learnkit._support.torch_private import DispatchMode, find_kernel

Call = tuple[Sequence[Any], Mapping[str, Any]]


def find_binding(operation: Any, calls: Sequence[Call]) -> Callable[..., Any]:
    """A function that does just what ``operation`` does in each of these ``calls``."""
    name = operation.overloadpacket.__name__
    function: Any = getattr(torch, name, None) or getattr(Tensor, name, None)
    is_native = isinstance(function, BuiltinFunctionType | MethodDescriptorType)
    if not (is_native and all(_reach(function, call) == _describe(operation, call) for call in calls)):
        function = find_kernel(operation)
    binding = functools.partial(function)
    vars(binding)["__name__"] = operation.__name__.replace(".", "_")  # By which a graph's code calls it.
    return binding


class _ReachedError(Exception):
    pass


class _Stop(DispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise _ReachedError(_describe(func, (args, kwargs or {})))


def _reach(function: Callable[..., Any], call: Call) -> object:
    """The first operation that it comes to, if any."""
    try:
        with torch.no_grad(), _Stop():
            function(*call[0], **call[1])
    except _ReachedError as reached:
        return reached.args[0]
    except (TypeError, RuntimeError):  # It takes other arguments.
        pass
    return None


def _describe(operation: Any, call: Call) -> object:
    return operation, repr(map_tensors(lambda tensor: [id(tensor), ...], call))
