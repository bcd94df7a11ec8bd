"""The functions that a model file calls to put its objects together. Their names and arguments are the format."""

import enum
import functools
import importlib
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrize

from learnkit._support.torch_private import own_buffers, own_modules, own_parameters, transient_buffers
from learnkit.errors import InputError
from learnkit.storage.allow_list import look_up
from learnkit.storage.migrations import FORMAT, migrate


def require_format(version: int) -> None:
    """Refuse a model file from a newer learnkit. It is the first call in every model file.

    Args:
        version: The format of the file.
    """
    if version > FORMAT:
        raise InputError(f"It has format {version}, from a newer learnkit. This one reads {FORMAT}: please upgrade.")


def refuse_to_open(reason: str) -> None:
    """Refuse a file that stands for a model which could not be saved, so that no older one is taken for it.

    Args:
        reason: Why it could not be saved, and where its weights are.
    """
    raise InputError(reason)


def require_globals(wanted: Sequence[Any]) -> None:
    """Note the global arrays that a module uses. Unless the file is trusted, they must have the same values still.

    Args:
        wanted: For each, its Python module, its name and a sample of its values.
    """


def restore_tensor(values: np.ndarray, dtype: str, is_parameter: bool, requires_grad: bool) -> torch.Tensor:
    """Make a tensor of a model file, on the CPU.

    Args:
        values: Its values, in float32 if NumPy lacks its dtype.
        dtype: The name of its dtype in ``torch``.
        is_parameter: Whether it is an ``nn.Parameter``.
        requires_grad: Whether it takes gradients.
    """
    kind = getattr(torch, dtype, None) if dtype in vars(torch) else None
    if not isinstance(kind, torch.dtype):
        raise InputError(f"{dtype!r} is not a dtype.")
    tensor = torch.from_numpy(values).to(kind)
    return nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)


def restore_object(instance: Any, state: Mapping[str, Any]) -> None:
    """Fill a new, empty object with the attributes that it had, under the names that they have today.

    Args:
        instance: The object.
        state: Its attributes and their format, and for a PyTorch module its members and hooks.
    """
    if isinstance(instance, type | enum.Enum) or inspect.isroutine(instance):
        raise InputError("It tries to change a class or a function.")
    attributes = migrate(type(instance), state["attributes"], state["format"])
    if isinstance(instance, nn.Module) and "modules" in state:
        _fill_module(instance, attributes, state)
    else:
        vars(instance).update(attributes)


def restore_value(module: str, name: str, *content: Any) -> Any:
    """Make an instance of a plain class, with none of its code.

    Args:
        module: The Python module of the class.
        name: The name of the class.
        *content: An enum's value, or a tuple's items.
    """
    importlib.import_module(module)
    if not isinstance(kind := look_up(module, name), type):
        raise InputError(f"It needs the class {name}, which {module} no longer has.")
    if issubclass(kind, enum.Enum):
        return kind(*content)
    base: Any = next(base for base in (tuple, dict, list, object) if issubclass(kind, base))
    return base.__new__(kind, *content)


def restore_function(module: str, name: str, place: Sequence[int], variables: Sequence[str]) -> types.FunctionType:
    """Make a lambda or an inner function from the code that its module has, since the file holds none.

    Args:
        module: The Python module.
        name: The qualified name of the function.
        place: Its index among the functions with that name, and their number.
        variables: The names of the variables that it closes over.
    """
    home = importlib.import_module(module)
    codes = find_inner_codes(module, name)
    (index, count) = place
    if len(codes) != count or codes[index].co_freevars != tuple(variables):
        raise InputError(f"It needs the function {name} of {module}, which has been edited since it was saved.")
    return types.FunctionType(codes[index], vars(home), closure=tuple(types.CellType() for _ in variables))


def restore_closure(function: Any, state: Mapping[str, Any]) -> None:
    """Give a function from :func:`restore_function` the values of its variables and its defaults.

    Args:
        function: The function.
        state: Those values.
    """
    if isinstance(function, types.FunctionType) and "<locals>" in function.__code__.co_qualname:
        for cell, value in zip(function.__closure__ or (), state["variables"], strict=True):
            cell.cell_contents = value
        function.__defaults__ = state["defaults"]
        function.__kwdefaults__ = state["keyword_defaults"]


def restore_method(owner: object, function: str | Callable[..., Any]) -> types.MethodType:
    """Make a bound method of a model file.

    Args:
        owner: The object that it is bound to.
        function: The function, or the name of the method.
    """
    return types.MethodType(getattr(type(owner), function) if isinstance(function, str) else function, owner)


def restore_partial(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Make a ``functools.partial`` of a model file.

    Args:
        function: The function that it calls.
        args: The positional arguments that it has bound.
        keywords: The keyword arguments that it has bound.
    """
    return functools.partial(function, *args, **keywords)


def restore_module(kind: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> nn.Module:
    """Call the constructor of a PyTorch module, which is how format 1 holds one that a config built.

    Args:
        kind: The class of the module.
        args: The positional arguments.
        kwargs: The keyword arguments.
    """
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise InputError("It calls something that is no PyTorch module.")
    with torch.random.fork_rng(devices=[]):
        return kind(*args, **{name: value for name, value in kwargs.items() if name != "device"})


def restore_members(module: nn.Module, state: Mapping[str, Any]) -> None:
    """Give a module from :func:`restore_module` its weights.

    Args:
        module: The module.
        state: Its ``state_dict``, and whether it was in training mode.
    """
    members = state["state_dict"]
    trainable = {name: member.requires_grad for name, member in members.items() if isinstance(member, nn.Parameter)}
    module.load_state_dict(members, assign=True)
    for name, requires_grad in trainable.items():
        members[name].requires_grad_(requires_grad)
    module.train(state["training"])


def find_inner_codes(module: str, name: str) -> list[types.CodeType]:
    """The code of each function with a qualified ``name`` such as ``Net.__init__.<locals>.<lambda>``."""
    outer = inspect.unwrap(look_up(module, name.partition(".<locals>")[0]))
    codes = _walk_code(outer.__code__) if isinstance(outer, types.FunctionType) and "<locals>" in name else ()
    return [code for code in codes if code.co_qualname == name]


def _walk_code(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _walk_code(constant)


def _fill_module(module: nn.Module, attributes: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    nn.Module.__init__(module)
    module.training = state["training"]
    for name in state.get("parametrized", ()):  # For the property that PyTorch adds. What it computes comes below.
        module.register_buffer(name, torch.zeros(()))
        parametrize.register_parametrization(module, name, nn.Identity(), unsafe=True)
    own_modules(module).clear()
    tables = {"modules": own_modules, "parameters": own_parameters, "buffers": own_buffers}
    for key, table in tables.items():
        table(module).update(migrate(type(module), state[key], state["format"], adding=False))
    transient_buffers(module).update(state["transient_buffers"])
    vars(module).update(attributes)
    for moment, hook, with_kwargs in state.get("hooks", ()):
        register = module.register_forward_pre_hook if moment == "before" else module.register_forward_hook
        register(hook, with_kwargs=with_kwargs)
    if type(module).__setstate__ is not nn.Module.__setstate__:  # PyTorch's own bring older modules up to date.
        module.__setstate__(dict(vars(module)))
