"""Shapes for a :class:`~learnkit.extensions.Schedule` to follow."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from learnkit._support.arguments import Count, checked
from learnkit.errors import InputError


class Curve:
    """The base of the shapes that a :class:`Schedule` can follow.

    A subclass defines :meth:`value`. Unlike a plain function of the time, it is told the hyperparameter's configured
    value, so the same curve serves for any learning rate.
    """

    def value(self, time: int, configured: float) -> float:
        """Return the hyperparameter's value at one point of training.

        Args:
            time: How many epochs or batches are done, as the schedule counts. It starts at 0.
            configured: The value that the hyperparameter was given, such as the algorithm's ``learning_rate``.
        """
        raise NotImplementedError


class Piecewise(Curve):
    """A curve that starts at the configured value, and jumps to a new one at each of some times.

    Args:
        values: The value by the number of epochs or batches done, as in ``{10: 0.01, 20: 0.001}``.

    Example:
        >>> from learnkit.extensions import Piecewise
        >>> curve = Piecewise({10: 0.01, 20: 0.001})
        >>> [curve.value(time, configured=0.1) for time in (0, 9, 10, 25)]
        [0.1, 0.1, 0.01, 0.001]
    """

    @checked
    def __init__(self, values: Mapping[float, float]) -> None:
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
    """A curve of straight lines through some points, which stays at the last.

    It starts at the configured value, unless there is a point at time 0.

    Example:
        >>> from learnkit.extensions import Interpolate
        >>> [Interpolate({10: 0.0}).value(time, configured=1.0) for time in (0, 5, 10, 15)]
        [1.0, 0.5, 0.0, 0.0]
    """

    def value(self, time: int, configured: float) -> float:
        points = {0: configured} | self.values
        return float(np.interp(time, list(points), list(points.values())))


class Cosine(Curve):
    """A curve that falls from the configured value along half a cosine wave, and then stays at its end.

    Up to ``length`` it is that of PyTorch's ``CosineAnnealingLR``, but it does not rise again::

        final + (configured - final) * (1 + cos(pi * time / length)) / 2

    Args:
        length: How many epochs or batches the fall takes, usually those of the whole run.
        final: The value at the end.

    Example:
        Use it as ``Schedule("learning_rate", Cosine(length=4))``. From a rate of 0.1 that gives:

        >>> from learnkit.extensions import Cosine
        >>> [round(Cosine(length=4).value(epoch, configured=0.1), 3) for epoch in range(6)]
        [0.1, 0.085, 0.05, 0.015, 0.0, 0.0]
    """

    @checked
    def __init__(self, length: Count, final: float = 0.0) -> None:
        self.length = length
        self.final = final

    def value(self, time: int, configured: float) -> float:
        return self.final + (configured - self.final) * (1 + math.cos(math.pi * min(time / self.length, 1))) / 2


class WarmUp(Curve):
    """A curve that rises in equal steps to where another curve starts, and then follows that one.

    Args:
        length: How many epochs or batches the rise takes. The first has ``1 / length`` of the full value.
        then: The curve to follow afterwards, or a function of the time. Its time starts at 0 when the rise is over. By
            default the value rises to the configured one, and stays.

    Example:
        >>> from learnkit.extensions import Cosine, WarmUp
        >>> [WarmUp(2, then=Cosine(2)).value(time, configured=1.0) for time in range(5)]
        [0.5, 1.0, 1.0, 0.5, 0.0]
    """

    @checked
    def __init__(self, length: Count, then: Curve | Callable[[int], float] | None = None) -> None:
        self.length = length
        self.then = then

    def value(self, time: int, configured: float) -> float:
        later = configured if self.then is None else follow(self.then, max(0, time - self.length), configured)
        return later * min(1, (time + 1) / self.length)


def follow(curve: Curve | Callable[[int], float], time: int, configured: float) -> float:
    return float(curve.value(time, configured) if isinstance(curve, Curve) else curve(time))
