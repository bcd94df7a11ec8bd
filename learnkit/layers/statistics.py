"""Norms and activities: the statistics that layers record, and limits on norms."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

DOTTED = "{x}_x.{u}_u"
"""How layers that pool their units spell the activity channels."""


def prefixed(prefix: str | None, channels: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}_{name}": value for name, value in channels.items()}


def summarise(name: str, values: Tensor) -> dict[str, Tensor]:
    """The channels ``<name>_min``, ``<name>_mean`` and ``<name>_max``."""
    return {f"{name}_min": values.min(), f"{name}_mean": values.mean(), f"{name}_max": values.max()}


def norm_channels(weights: Tensor) -> dict[str, Tensor]:
    """A row is one input's outgoing weights; a column, one unit's incoming weights."""
    squares = weights.square()
    return summarise("row_norms", squares.sum(1).sqrt()) | summarise("col_norms", squares.sum(0).sqrt())


def named_norm_channels(module: torch.nn.Module, names: Iterable[str]) -> dict[str, Tensor]:
    """:func:`norm_channels` for several of a module's matrices, each behind its name."""
    channels: dict[str, Tensor] = {}
    for name in names:
        channels |= prefixed(name, norm_channels(getattr(module, name)))
    return channels


def activity_channels(state: Tensor, pattern: str = "{x}_x_{u}_u", axes: tuple[int, ...] = (0,)) -> dict[str, Tensor]:
    """Twelve channels: a statistic ``x`` for each unit, over the examples on ``axes``, then ``u`` over the units."""
    if state.ndim > 2:  # Maps are reduced five times as fast in the order in which they lie in memory.
        order = sorted(range(state.ndim), key=state.stride, reverse=True)
        state, axes = state.permute(order), tuple(map(order.index, axes))
    highest = state.amax(axes)
    lowest = state.amin(axes)
    units = torch.stack([highest, lowest, state.mean(axes), highest - lowest]).flatten(1)
    over_units = {"max": units.amax(1), "mean": units.mean(1), "min": units.amin(1)}
    return {
        pattern.format(x=x, u=u): value
        for u, values in over_units.items()
        for x, value in zip(("max", "min", "mean", "range"), values.unbind(), strict=True)
    }


def limit_norms(weights: Tensor, axes: int | tuple[int, ...], lowest: float | None, highest: float | None) -> None:
    """Rescale ``weights`` in place, so that their norms over ``axes`` lie between the limits, unless frozen."""
    if (lowest is not None or highest is not None) and weights.requires_grad:
        weights = weights.detach()
        norms = weights.square().sum(axes, keepdim=True).sqrt()
        limited = norms if lowest is None else norms.clamp(min=lowest)
        limited = limited if highest is None else limited.clamp(max=highest)
        weights.mul_(limited / norms.clamp(min=1e-7))
