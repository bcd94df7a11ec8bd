"""Let a cost pass on values that it computes on the way to its own, such as the terms of a sum."""

import contextlib
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from torch import Tensor

from learnkit._support.variables import setting

_noted: ContextVar[dict[str, Tensor] | None] = ContextVar("noted", default=None)


def noting_channels(is_wanted: bool = True) -> contextlib.AbstractContextManager[dict[str, Tensor]]:
    """A dict that gets the channels which costs compute in this block anyway, by name."""
    return setting(_noted, {}) if is_wanted else contextlib.nullcontext({})


def note_channels(channels: Mapping[str, Any]) -> None:
    """Pass on those that are single numbers, if anyone is asking."""
    if (noted := _noted.get()) is not None:
        noted |= {name: it.detach() for name, it in channels.items() if isinstance(it, Tensor) and it.ndim == 0}
