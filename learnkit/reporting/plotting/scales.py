"""Where values go along an axis, and its ticks. Files and the terminal draw from the same."""

import dataclasses
import math
from typing import Literal

import numpy as np

ScaleName = Literal["auto", "linear", "log"]

_HUGE = 1e300


@dataclasses.dataclass(frozen=True)
class Scale:
    """An axis whose places run from ``low`` to ``high``.

    On a logarithmic one a place is an exponent, and zero has the place ``zero``, a little below all others.
    """

    low: float
    high: float
    is_log: bool = False
    zero: float | None = None

    @classmethod
    def fit(cls, values: np.ndarray, kind: ScaleName = "linear") -> "Scale":
        """A scale that holds the finite ``values``. Negative ones make it linear, whatever the ``kind``."""
        values = values[np.isfinite(values)].clip(-_HUGE, _HUGE)
        if not len(values):
            return cls(0, 1)
        low = float(values.min())
        high = float(values.max())
        positive = values[values > 0]
        if kind != "linear" and low >= 0 and len(positive):
            # On a linear axis much of a falling loss would lie flat along the bottom.
            is_squashed = high / 20 > positive.min() and np.quantile(positive, 0.4) - low < (high - low) / 8
            if kind == "log" or is_squashed:
                least = math.log10(positive.min())
                most = math.log10(high)
                least, most = (least, most) if most - least > 1e-9 else (least - 0.5, most + 0.5)
                zero = None if low else least - (most - least) / 6
                return cls(least if zero is None else zero, most, True, zero)
        if high - low <= max(1e-9 * abs(high), 1 / _HUGE):
            margin = max(abs(high) / 10, 1 / _HUGE) if high else 1
            return cls(low - margin, high + margin)
        return cls(low, high)

    def place(self, values: np.ndarray) -> np.ndarray:
        """The positions of the values along the scale, with NaN for any that is not finite."""
        values = np.where(np.isfinite(values), values.clip(-_HUGE, _HUGE), np.nan)
        if not self.is_log:
            return values
        with np.errstate(divide="ignore"):
            return np.asarray(np.maximum(np.log10(values), self.low))

    def find_ticks(self, most: int, whole: bool = False) -> dict[float, str]:
        """The labels of about so many round values at ``most``, by place. ``whole`` ones are for counts."""
        if not self.is_log:
            values = _find_round_values(self.low, self.high, most, whole)
            return dict(zip(values, _label(values), strict=True))
        low = self.low if self.zero is None else self.zero + (self.high - self.zero) / 7
        values = _find_round_factors(low - 1e-9, self.high + 1e-9, most - (self.zero is not None))
        ticks = dict(zip(map(math.log10, values), _label(values), strict=True))
        return ticks if self.zero is None else {self.zero: "0"} | ticks


def thin(values: np.ndarray, stretches: int) -> np.ndarray:
    """The places worth drawing: both ends, and in each of so many ``stretches`` the extremes and the first gap."""
    if len(values) <= 2 * stretches:
        return np.arange(len(values))
    size = math.ceil(len(values) / stretches)
    rows = np.pad(values, (0, -len(values) % size), mode="edge").reshape(-1, size)
    gaps = ~np.isfinite(rows)
    lowest = np.where(gaps, np.inf, rows).argmin(1)
    highest = np.where(gaps, -np.inf, rows).argmax(1)
    inner = np.array([lowest, highest, np.where(gaps.any(1), gaps.argmax(1), lowest)]) + np.arange(len(rows)) * size
    return np.unique([0, *inner.ravel().clip(max=len(values) - 1), len(values) - 1])


def _find_round_values(low: float, high: float, most: int, whole: bool = False) -> list[float]:
    unit = 10.0 ** math.floor(math.log10((high - low) / most))
    values: list[float] = []
    for step in (unit * factor for factor in (1, 2, 5, 10, 20)):
        step = max(step, 1) if whole and high - low >= 1 else step
        found = [number * step for number in range(math.ceil(low / step - 1e-6), math.floor(high / step + 1e-6) + 1)]
        values = found if len(found) > 1 or not values else values
        if len(found) <= most:
            break
    return values


def _find_round_factors(low: float, high: float, most: int) -> list[float]:
    """Round values between these powers of ten."""
    powers = range(math.floor(low), math.floor(high) + 1)
    for factors in ((1, 2, 5), (1, 3), (1,)):
        values = [factor * 10.0**power for power in powers for factor in factors]
        values = [value for value in values if value and low <= math.log10(value) <= high]
        if len(values) <= most:
            break
    if len(values) < 2:
        return [value for value in _find_round_values(10**low, 10**high, max(most, 2)) if value >= 10**low]
    return values[:: math.ceil(len(values) / max(most, 2))]


def _label(values: list[float]) -> list[str]:
    """With the fewest digits that give each its value."""
    for digits in range(1, 16):
        rounded = [float(f"{value:.{digits}g}") for value in values]
        if np.allclose(rounded, values, rtol=1e-12, atol=0):
            break
    return [_spell(value, digits) for value in rounded]


def _spell(value: float, digits: int) -> str:
    for unit, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(unit, 1e4) <= abs(value) < unit * 1e3:
            return f"{value / unit:.12g}{letter}"
    if value == 0 or 1e-3 <= abs(value) < 1e4:
        return f"{value:.12g}"
    mantissa, _, exponent = f"{value:.{digits - 1}e}".partition("e")
    return f"{float(mantissa):.12g}e{int(exponent)}"
