"""Read and change the arguments of objects that have been constructed, by paths such as ``layers__0__dim``."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from learnkit._support.signatures import get_parameters
from learnkit.datasets import Dataset
from learnkit.engine import NoiseStream
from learnkit.errors import InputError, suggest
from learnkit.layers.trainable import Trainable
from learnkit.spaces import Space

_WHOLE = "Search over whole objects in its place."


def list_settings(owner: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """The path and value of each setting in ``owner``, however deep."""
    for name, value in _read(owner).items():
        path = f"{prefix}__{name}"
        yield path, value
        yield from list_settings(value, path)


def change_setting(owner: Any, path: Sequence[str], value: Any) -> Any:
    """``owner`` with the setting at ``path`` changed. Objects change in place; lists and mappings are made anew."""
    name, *rest = path
    settings = _read(owner)
    known = settings if rest or not _has_arguments(owner) else get_parameters(type(owner))[0]
    if name not in known:
        raise InputError(f"A {type(owner).__name__} has no setting {name!r}. {suggest(name, known)}")
    if rest and (value := change_setting(settings[name], rest, value)) is settings[name]:
        return owner
    if isinstance(owner, list | tuple):
        return [value if index == name else item for index, item in settings.items()]
    if isinstance(owner, dict):
        return {key: value if str(key) == name else item for key, item in owner.items()}
    _change_argument(owner, settings, name, value)
    return owner


def _has_arguments(value: Any) -> bool:
    return hasattr(value, "__dict__") and not isinstance(value, type | Dataset | Space | torch.Tensor | dict)


def _read(owner: Any) -> dict[str, Any]:
    """The items of a list or mapping, or those arguments of an object that it keeps under their own names."""
    if isinstance(owner, list | tuple | dict):
        return {str(key): value for key, value in (owner.items() if isinstance(owner, dict) else enumerate(owner))}
    names = get_parameters(type(owner))[0] if _has_arguments(owner) else ()
    values = {name: getattr(owner, name) for name in names if hasattr(owner, name)}
    return {name: each.item() if _is_scalar(each) else each for name, each in values.items()}


def _is_scalar(value: Any) -> bool:
    return type(value) is torch.Tensor and value.ndim == 0


def _change_argument(owner: Any, arguments: dict[str, Any], name: str, value: Any) -> None:
    """Construct it with and without the change, and take over the attributes in which those two differ.

    So the value is checked and all that follows from it is redone, while arguments that it did not keep, such as
    a seed, stay in force.
    """
    kind = type(owner)
    if isinstance(owner, Trainable) and owner.output_space is not None:
        raise InputError(
            f"This {kind.__name__} is built already, so its {name} cannot change. Use a new model, with no nvis or "
            "input_space: its sizes then come from the data."
        )
    try:
        with NoiseStream("settings").once():
            before = vars(kind(**arguments))
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"A {kind.__name__} does not keep its arguments, so none can change. {_WHOLE}") from None
    with NoiseStream("settings").once():
        after = vars(kind(**arguments | {name: copy.deepcopy(value)}))
    changed = [key for key in before | after if not _is_same(before.get(key), after.get(key))]
    if not all(_is_same(before.get(key), vars(owner).get(key)) for key in changed):
        raise InputError(f"This {kind.__name__}'s {name} is bound up with arguments that it does not keep. {_WHOLE}")
    for key in changed:
        vars(owner).pop(key, None)
    vars(owner).update({key: after[key] for key in changed if key in after})


def _is_same(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, torch.Tensor):
        return one.equal(other)
    if isinstance(one, np.ndarray):
        return np.array_equal(one, other)
    if isinstance(one, np.random.RandomState):
        return _is_same(one.get_state(), other.get_state())
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_is_same, one, other))
    if isinstance(one, dict):
        return _is_same(list(one.items()), list(other.items()))
    is_plain_object = hasattr(one, "__dict__") and (isinstance(one, nn.Module) or not callable(one))
    return _is_same(vars(one), vars(other)) if is_plain_object else bool(one == other)
