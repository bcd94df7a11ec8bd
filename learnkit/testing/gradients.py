"""Compare gradients with finite differences."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from learnkit._support.precision import place, using_dtype
from learnkit._support.torch_private import own_buffers
from learnkit.engine import NoiseStream, current_settings, use_settings
from learnkit.storage.snapshot import Snapshot, walk
from learnkit.testing.failures import require

_STEPS = (1e-6, 1e-8, 1e-4)
_TOLERANCE = 1e-4


def check_gradient(evaluate: Callable[[], Tensor], variable: Tensor, gradient: Tensor, label: str) -> None:
    """Check ``gradient`` against how the result of ``evaluate`` changes when ``variable`` is moved in place."""
    require(bool(gradient.isfinite().all()), f"{label} is not finite.")
    original = variable.detach().clone()
    gradient = gradient.detach()

    def value_at(offset: Tensor) -> float:
        variable.detach().copy_(original + offset)
        value = float(evaluate().detach())
        variable.detach().copy_(original)
        return value

    for _ in range(3):
        direction = torch.randn_like(variable)
        claimed = float((gradient * direction).sum())
        size = float(gradient.norm())
        slopes = []
        for step in _STEPS:  # A kink or rounding can spoil any one step size.
            slopes.append((value_at(step * direction) - value_at(-step * direction)) / (2 * step))
            if abs(slopes[-1] - claimed) <= _TOLERANCE * (abs(slopes[-1]) + size) + 1e-7:
                break
        else:
            raise AssertionError(
                f"{label} disagrees with finite differences: along a random direction it gives {claimed:.6g}, "
                f"but the value changes by {slopes[0]:.6g}."
            )


@contextlib.contextmanager
def repeatably(model: nn.Module) -> Iterator[None]:
    """Give each such block the same noise, and undo what it does to the buffers of ``model``."""
    held = [(own_buffers(part), name, each) for part in model.modules() for name, each in own_buffers(part).items()]
    before = [(buffers, name, each, each.detach().clone()) for buffers, name, each in held if each is not None]
    with NoiseStream("repeatable").once():
        yield
    for buffers, name, buffer, values in before:
        buffer.data.copy_(values)
        buffers[name] = buffer


@contextlib.contextmanager
def double_precision(*owners: object) -> Iterator[None]:
    """Work in float64, on the CPU if the device has none. The tensors of ``owners`` are converted for good."""
    settings = current_settings()
    if place(torch.zeros((), dtype=torch.float64), settings.choose_device()).dtype != torch.float64:
        settings = dataclasses.replace(settings, device="cpu")
    for leaf in walk(Snapshot({}).of(owners)):
        if isinstance(leaf, Tensor) and leaf.is_floating_point():
            leaf.data = leaf.data.double()
    with using_dtype(torch.float64), use_settings(settings):
        yield
