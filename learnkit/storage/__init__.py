"""Atomic files, versioned state, the checkpoint and the model file."""

from learnkit.storage.atomic import prepare_to_write, write_atomically
from learnkit.storage.builders import require_format, restore_members, restore_module, restore_object, restore_tensor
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
