"""Evaluate with modules that may be in the middle of training."""

import contextlib
from collections.abc import Iterator

from torch import nn


@contextlib.contextmanager
def evaluating(*roots: object) -> Iterator[None]:
    """Put those of ``roots`` that are modules in evaluation mode. Afterwards each part has its own mode back."""
    modules = [root for root in roots if isinstance(root, nn.Module)]
    modes = [(part, part.training) for module in modules for part in module.modules()]
    training = [module for module in modules if module.training]
    for module in modules:
        module.eval()
    try:
        yield
    finally:
        for module in training:  # An override of `train` may have more to undo, such as merged weights.
            module.train()
        for part, mode in modes:
            vars(part)["training"] = mode
