"""Check a new program against the real call that it was recorded from, since compilers have faults too."""

from collections.abc import Sequence

import torch
from torch import Tensor, fx

from learnkit._support.precision import widen
from learnkit.engine.compiler import Program
from learnkit.engine.noise import get_torch_rng_state, set_torch_rng_state
from learnkit.engine.recording import Recording, restore

_MARGIN = 10


@torch.no_grad()
def repeats_call(program: Program, graph: fx.GraphModule, recording: Recording) -> bool:
    """Whether ``program`` does what the call just did, rounding aside. All is left as the call left it."""
    inputs = [*recording.state, *recording.arguments]
    epsilon = max((torch.finfo(x.dtype).eps for x in recording.list_tensors() if x.is_floating_point()), default=0.0)

    def collect(outputs: Sequence[Tensor]) -> list[Tensor]:
        return [tensor.clone() for tensor in (*(tensor for tensor, _ in recording.originals), *outputs)]

    real, noise = collect(recording.outputs), get_torch_rng_state()
    starts = [*(before for _, before in recording.originals), *map(torch.zeros_like, recording.outputs)]
    # The root leaves room for a rectifier that rounding has tipped over.
    limits = [
        epsilon**0.25 * _measure(after, before) + _MARGIN * epsilon * _measure(after, torch.zeros_like(after))
        for after, before in zip(real, starts, strict=True)
    ]
    try:
        recording.undo()
        found = collect(program(list(inputs)))
        if [each.shape for each in found] != [each.shape for each in real]:
            return False
        errors = list(map(_measure, found, real))
        if all(error <= limit for error, limit in zip(errors, limits, strict=True)):
            return True
        # Some results are all rounding, as is Adam's step for a bias before a normalisation. A nudge shows which.
        recording.undo()
        for tensor in inputs:
            if isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point():
                tensor.mul_(1 + epsilon)
        spreads = map(_measure, collect(graph(*inputs)), real)
        return all(
            each <= limit + _MARGIN * spread for each, limit, spread in zip(errors, limits, spreads, strict=True)
        )
    finally:
        restore((tensor, after) for (tensor, _), after in zip(recording.originals, real, strict=False))
        set_torch_rng_state(noise)


def _measure(one: Tensor, other: Tensor) -> float:
    """The distance between two tensors, in which what is not finite counts as 0."""
    one, other = (each if each.is_complex() else widen(each).nan_to_num(0, 0, 0) for each in (one, other))
    return float(torch.linalg.vector_norm(one - other))
