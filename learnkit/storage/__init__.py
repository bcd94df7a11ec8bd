"""Atomic files, versioned state, the checkpoint and the model file.

The functions other than ``read_checkpoint`` are public because model files name them, and are not for calling.
"""

from typing import TYPE_CHECKING

from learnkit._support.lazy import load_on_use

if TYPE_CHECKING:
    from learnkit.storage.builders import (
        refuse_to_open,
        require_format,
        require_globals,
        restore_closure,
        restore_function,
        restore_members,
        restore_method,
        restore_module,
        restore_object,
        restore_partial,
        restore_tensor,
        restore_value,
    )
    from learnkit.storage.checkpoint import read_checkpoint
    from learnkit.storage.sparse import restore_sparse_tensor
    from learnkit.storage.state import Stateful

__all__ = [
    "Stateful",
    "read_checkpoint",
    "refuse_to_open",
    "require_format",
    "require_globals",
    "restore_closure",
    "restore_function",
    "restore_members",
    "restore_method",
    "restore_module",
    "restore_object",
    "restore_partial",
    "restore_sparse_tensor",
    "restore_tensor",
    "restore_value",
]

_HOMES = dict.fromkeys(__all__, ".builders") | {
    "restore_sparse_tensor": ".sparse",
    "read_checkpoint": ".checkpoint",
    "Stateful": ".state",
}
# So that writing a file atomically does not import PyTorch.
__getattr__, __dir__ = load_on_use(__name__, _HOMES)
