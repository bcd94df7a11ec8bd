"""Atomic files, versioned state, the checkpoint and the model file.

The ``restore_*`` functions and ``require_format`` are public because model files name them, and are not for calling.
"""

from typing import TYPE_CHECKING

from learnkit.lazy import load_on_use

if TYPE_CHECKING:
    from learnkit.storage.builders import (
        require_format,
        restore_members,
        restore_module,
        restore_object,
        restore_tensor,
    )
    from learnkit.storage.checkpoint import read_checkpoint
    from learnkit.storage.sparse import restore_sparse_tensor
    from learnkit.storage.state import Stateful

__all__ = [
    "Stateful",
    "read_checkpoint",
    "require_format",
    "restore_members",
    "restore_module",
    "restore_object",
    "restore_sparse_tensor",
    "restore_tensor",
]

_HOMES = {
    "require_format": "builders",
    "restore_members": "builders",
    "restore_module": "builders",
    "restore_object": "builders",
    "restore_tensor": "builders",
    "restore_sparse_tensor": "sparse",
    "read_checkpoint": "checkpoint",
    "Stateful": "state",
}
# So that writing a file atomically does not import PyTorch.
__getattr__, __dir__ = load_on_use(__name__, _HOMES)
