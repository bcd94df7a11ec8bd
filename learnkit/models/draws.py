"""Draws of binary and one-hot units, in operations that compile."""

import torch
from torch import Tensor


def sample_bits(probabilities: Tensor) -> Tensor:
    """Ones with the given ``probabilities``, and zeros otherwise."""
    return (torch.rand_like(probabilities) < probabilities).to(probabilities.dtype)


def sample_one_hot(weights: Tensor) -> Tensor:
    """A single one along the last axis, placed in proportion to the ``weights``."""
    bounds = weights.cumsum(-1)
    point = torch.rand_like(bounds[..., -1:]) * bounds[..., -1:]
    chosen = (bounds[..., :-1] <= point).sum(-1, keepdim=True)
    return (chosen == torch.arange(weights.shape[-1], device=weights.device)).to(weights.dtype)
