"""Atomic files, versioned state, the checkpoint and the model file.

Names load on first use, so that writing a file atomically does not import PyTorch.
"""

from typing import TYPE_CHECKING

from learnkit.lazy import load_on_use

if TYPE_CHECKING:
    from learnkit.storage.atomic import prepare_to_write, write_atomically
    from learnkit.storage.builders import (
        require_format,
        restore_members,
        restore_module,
        restore_object,
        restore_tensor,
    )
    from learnkit.storage.checkpoint import read_checkpoint, write_checkpoint
    from learnkit.storage.pickler import save_model
    from learnkit.storage.state import Stateful

__all__ = [
    "Stateful",
    "prepare_to_write",
    "read_checkpoint",
    "require_format",
    "restore_members",
    "restore_module",
    "restore_object",
    "restore_tensor",
    "save_model",
    "write_atomically",
    "write_checkpoint",
]

_HOMES = {
    "prepare_to_write": "atomic",
    "write_atomically": "atomic",
    "require_format": "builders",
    "restore_members": "builders",
    "restore_module": "builders",
    "restore_object": "builders",
    "restore_tensor": "builders",
    "read_checkpoint": "checkpoint",
    "write_checkpoint": "checkpoint",
    "save_model": "pickler",
    "Stateful": "state",
}
__getattr__, __dir__ = load_on_use(__name__, _HOMES)
