"""Which attributes of an object are stored."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

from learnkit._support.classes import is_ours
from learnkit._support.members import MODULE_INTERNALS

SAVED_ORIGINS = ("yaml_src", "trained_with")
"""Where an object came from, which is no part of its state, but is kept in a model file."""


def get_attributes(instance: object, among: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """All attributes but the machinery: the private ones that learnkit's own classes declare."""
    unstored = list_unstored(type(instance))
    return {name: value for name, value in (vars(instance) if among is None else among).items() if name not in unstored}


def list_unstored(kind: type) -> frozenset[str]:
    return _list_unstored(kind)


@functools.lru_cache(maxsize=4096)
def _list_unstored(kind: type) -> frozenset[str]:
    names = frozenset(SAVED_ORIGINS).union(*map(_list_machinery, filter(is_ours, kind.__mro__)))
    return names | MODULE_INTERNALS if issubclass(kind, nn.Module) else names


@functools.cache
def _list_machinery(kind: type) -> frozenset[str]:
    return frozenset(name for name in [*vars(kind), *inspect.get_annotations(kind)] if name[0] == "_")
