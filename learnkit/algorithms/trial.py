"""Take a gradient that leaves no trace, to learn how a cost depends on its batch."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from learnkit.algorithms.objective import Objective
from learnkit.engine import NoiseStream
from learnkit.engine.noise import get_noise_position, get_torch_state, set_torch_state
from learnkit.monitoring import Monitor
from learnkit.spaces.arrays import as_array
from learnkit.storage.snapshot import Snapshot, walk
from learnkit.storage.sparse import list_parts
from learnkit.storage.state import preserving
from learnkit.torch_private import DispatchMode

# What each draw gives in place of noise. Under these, dropout keeps its units.
_STEADY_DRAWS = {"rand": 0.125, "uniform": 0.125, "randn": 0.125, "normal": 0.125, "bernoulli": 1}


class Trial(NamedTuple):
    gradient: Tensor
    """That of every parameter, end to end."""
    state: int
    """A checksum of the real numbers that the call left in the model and the cost."""
    has_updates: bool
    has_noise: bool
    """Whether it drew any that could not be held steady, so that no other trial can be compared with it."""


def try_gradient(objective: Objective, batch: Sequence[Tensor]) -> Trial | None:
    """``None`` if this number of rows is refused."""
    model, cost = objective.model, objective.cost
    others = [Monitor.get_monitor(model), *objective.parameters.values()]
    with NoiseStream("trial").active(), preserving(model, others), preserving(cost, [model, *others]):
        before = get_noise_position()
        try:
            with torch.enable_grad(), _SteadyNoise():
                _, gradients, updates = objective.gradients(*batch)
        except (RuntimeError, ValueError, IndexError):  # If the size is not the cause, training raises it again.
            return None
        parts = [
            gradients.get(each, torch.zeros_like(each)).detach().flatten() for each in objective.parameters.values()
        ]
        snapshot = Snapshot({str(index): other for index, other in enumerate([model, *others])})
        state = take_checksum(list(walk([snapshot.of_object(model), snapshot.of_object(cost)])))
        return Trial(torch.cat(parts), state, bool(updates), get_noise_position() != before)


def take_checksum(values: Sequence[Any]) -> int:
    """Of the tensors, arrays and floats among ``values``."""
    values = [part for each in values for part in list_parts(each)]
    values = [each.float() if isinstance(each, Tensor) and each.dtype is torch.bfloat16 else each for each in values]
    arrays = [as_array(each) for each in values if isinstance(each, Tensor | np.ndarray | float)]
    return zlib.crc32(b"".join(array.tobytes() for array in arrays if array.dtype != object))


class _SteadyNoise(DispatchMode):
    """Gives every example the same noise, so that a noisy cost can be compared on different rows."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__.removesuffix("_").removesuffix("_like")
        if name not in _STEADY_DRAWS and name != "native_dropout":
            return func(*args, **kwargs or {})
        state = get_torch_state()
        result = func(*args, **kwargs or {})
        set_torch_state(state)
        if name == "native_dropout":
            return result[0].copy_(args[0]), result[1].fill_(True)
        return result.fill_(_STEADY_DRAWS[name])
