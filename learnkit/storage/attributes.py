"""Which attributes of an object are stored."""

from typing import Any

from torch import nn

from learnkit.classes import is_ours
from learnkit.storage.builders import CONSTRUCTOR_CALL

SAVED_ORIGINS = ("yaml_src", "trained_with")
"""Where an object came from, which is no part of its state, but is kept in a model file."""
_ORIGINS = (*SAVED_ORIGINS, CONSTRUCTOR_CALL)
_MODULE_INTERNALS = frozenset(vars(nn.Module()))


def get_attributes(instance: object) -> dict[str, Any]:
    """All attributes but the machinery: the private ones that learnkit's own classes declare."""
    machinery = set(_MODULE_INTERNALS) if isinstance(instance, nn.Module) else set()
    for kind in filter(is_ours, type(instance).__mro__):
        machinery.update(name for name in [*vars(kind), *vars(kind).get("__annotations__", ())] if name[0] == "_")
    return {name: value for name, value in vars(instance).items() if name not in machinery and name not in _ORIGINS}
