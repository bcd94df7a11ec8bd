"""Search what an object holds: its attributes, a container's items, a PyTorch module's members, a closure's values."""

from collections.abc import Callable, Iterable, Iterator
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn

from learnkit._support.torch_private import own_buffers, own_modules, own_parameters

MODULE_INTERNALS = frozenset(vars(nn.Module()))
Path = tuple[Any, ...]
"""The names, keys and indices that lead from the root to a member."""


def list_members(owner: Any) -> Iterable[tuple[Any, Any]]:
    """The name, key or index of each thing that ``owner`` holds directly, with that thing."""
    if isinstance(owner, list | tuple):
        return enumerate(owner)
    if isinstance(owner, dict):
        return owner.items()
    if isinstance(owner, FunctionType):
        cells = zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True)
        return [(name, cell.cell_contents) for name, cell in cells if cell != CellType()]  # Some have no value yet.
    if isinstance(owner, MethodType):
        return [("__self__", owner.__self__), ("__func__", owner.__func__)]
    if not isinstance(owner, nn.Module):
        return vars(owner).items() if hasattr(owner, "__dict__") else ()
    attributes = {name: value for name, value in vars(owner).items() if name not in MODULE_INTERNALS}
    return {**own_parameters(owner), **own_buffers(owner), **own_modules(owner), **attributes}.items()


def walk_members(
    owner: Any, enters: Callable[[Path, Any, Any], bool], path: Path = (), above: tuple[int, ...] = ()
) -> Iterator[tuple[Path, Any, Any]]:
    """The path, the owner and the value of each member, depth first. It looks inside those that it ``enters``.

    >>> [path for path, _, _ in walk_members({"a": [1, {"b": 2}]}, lambda path, owner, value: len(path) < 2)]
    [('a',), ('a', 0), ('a', 1)]
    """
    above = (*above, id(owner))
    for key, value in list_members(owner):
        member = (*path, key), owner, value
        yield member
        if enters(*member) and id(value) not in above:
            yield from walk_members(value, enters, member[0], above)


def find_parts(owner: Any, kinds: Any) -> Iterator[tuple[str, Any]]:
    """The attributes of these ``kinds``, and the items of those kinds in the attributes that are containers."""
    for path, _, value in walk_members(owner, _is_container_attribute):
        if isinstance(value, kinds):
            yield join_path(path), value


def join_path(path: Path) -> str:
    return ".".join(map(str, path))


def _is_container_attribute(path: Path, owner: Any, value: Any) -> bool:
    return len(path) == 1 and isinstance(value, list | tuple | dict)
