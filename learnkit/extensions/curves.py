"""Shapes for a :class:`~learnkit.extensions.Schedule` to follow."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from learnkit._support.arguments import Count, checked
from learnkit.errors import InputError


class Curve:
    """A value for each moment of training."""

    def value(self, time: int, configured: float) -> float:
        """The value after ``time`` epochs or batches, for a hyperparameter that was set to ``configured``."""
        raise NotImplementedError


class Piecewise(Curve):
    """Jumps to each of the ``values`` at its time, as in ``{10: 0.01, 20: 0.001}``. It starts as configured."""

    @checked
    def __init__(self, values: Mapping[int, float]) -> None:
        numeric = isinstance(values, Mapping) and all(
            isinstance(n, int | float) for pair in values.items() for n in pair
        )
        if not numeric or not values:
            raise InputError(
                f"{type(self).__name__} needs a mapping from times to values, not {values!r}.", self, "values"
            )
        self.values = dict(sorted(values.items()))

    def value(self, time: int, configured: float) -> float:
        return next((value for start, value in reversed(self.values.items()) if start <= time), configured)


class Interpolate(Piecewise):
    """Moves in straight lines through the ``values``, from the configured one at time 0, and stays at the last."""

    def value(self, time: int, configured: float) -> float:
        points = {0: configured} | self.values
        return float(np.interp(time, list(points), list(points.values())))


class Cosine(Curve):
    """Falls from the configured value to ``final`` along half a cosine wave of this ``length``, and stays there."""

    @checked
    def __init__(self, length: Count, final: float = 0.0) -> None:
        self.length, self.final = length, final

    def value(self, time: int, configured: float) -> float:
        return self.final + (configured - self.final) * (1 + math.cos(math.pi * min(time / self.length, 1))) / 2


class WarmUp(Curve):
    """Rises in ``length`` equal steps to where the curve ``then`` starts, and follows that from there.

    With no further curve it rises to the configured value, and stays.
    """

    @checked
    def __init__(self, length: Count, then: Curve | Callable[[int], float] | None = None) -> None:
        self.length, self.then = length, then

    def value(self, time: int, configured: float) -> float:
        later = configured if self.then is None else follow(self.then, max(0, time - self.length), configured)
        return later * min(1, (time + 1) / self.length)


def follow(curve: Curve | Callable[[int], float], time: int, configured: float) -> float:
    return float(curve.value(time, configured) if isinstance(curve, Curve) else curve(time))
