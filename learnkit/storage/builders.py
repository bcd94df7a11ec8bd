"""The functions that a model file calls to put its objects together. Their names and arguments are the format."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from learnkit.errors import InputError
from learnkit.torch_private import own_buffers, own_modules, own_parameters, transient_buffers

FORMAT = 1
CONSTRUCTOR_CALL = "constructor_call"
"""The attribute in which a module that a config built keeps its ``(args, kwargs)``."""


def require_format(version: int) -> None:
    """The first call in every model file."""
    if version > FORMAT:
        raise InputError(f"It has format {version}, from a newer learnkit. This one reads {FORMAT}: please upgrade.")


def restore_tensor(values: np.ndarray, dtype: str, is_parameter: bool, requires_grad: bool) -> torch.Tensor:
    """A tensor on the CPU. ``values`` are in float32 if NumPy lacks the ``dtype``."""
    kind = getattr(torch, dtype, None) if dtype in vars(torch) else None
    if not isinstance(kind, torch.dtype):
        raise InputError(f"{dtype!r} is not a dtype.")
    tensor = torch.from_numpy(values).to(kind)
    return nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)


def restore_object(instance: object, state: Mapping[str, Any]) -> None:
    """Fill a new, empty object. When a class's attributes change, this is where old ``format`` states migrate."""
    if isinstance(instance, type) or inspect.isroutine(instance):
        raise InputError("It tries to change a class or a function.")
    if isinstance(instance, nn.Module):
        nn.Module.__init__(instance)
        instance.training = state["training"]
        own_modules(instance).update(state["modules"])
        own_parameters(instance).update(state["parameters"])
        own_buffers(instance).update(state["buffers"])
        transient_buffers(instance).update(state["transient_buffers"])
    vars(instance).update(state["attributes"])


def restore_module(kind: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> nn.Module:
    """Call the constructor of a PyTorch module, leaving the caller's random generator as it was."""
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise InputError("It calls something that is no PyTorch module.")
    with torch.random.fork_rng(devices=[]):
        module = kind(*args, **{name: value for name, value in kwargs.items() if name != "device"})
    vars(module)[CONSTRUCTOR_CALL] = (tuple(args), dict(kwargs))
    return module


def restore_members(module: nn.Module, state: Mapping[str, Any]) -> None:
    """Give a module from :func:`restore_module` its ``state_dict``."""
    members = state["state_dict"]
    trainable = {name: member.requires_grad for name, member in members.items() if isinstance(member, nn.Parameter)}
    module.load_state_dict(members, assign=True)
    for name, requires_grad in trainable.items():
        members[name].requires_grad_(requires_grad)
    module.train(state["training"])
