"""Weights that are far too large or too small, and what they do to the signal on its way through the layers."""

import dataclasses
import re

import numpy as np

from learnkit._support.precision import widen
from learnkit._support.wording import show_number
from learnkit.reporting.diagnosis import remedies
from learnkit.reporting.diagnosis.case import Case
from learnkit.reporting.diagnosis.findings import Finding, Kind, Remedy, name_all
from learnkit.reporting.diagnosis.parts import Part

_GROWN = 50
_SHRUNK = 20
_TINY = 0.01
_AMPLIFIED = 1000
_FADED = 0.02


@dataclasses.dataclass
class Norms:
    """The largest norm of a unit's incoming weights. With no ``channel``, only the ``last`` is known."""

    part: Part
    last: float
    first: float | None = None
    channel: str | None = None

    def __str__(self) -> str:
        if self.first is None:
            return f"The largest norm of a unit's weights in {self.part.label} is {show_number(self.last)}."
        return (
            f"{self.channel}, the largest norm of a unit's weights, "
            f"went from {show_number(self.first)} to {show_number(self.last)}."
        )


def measure_norms(case: Case) -> list[Norms]:
    """The norm of each weight matrix or kernel, from its channel or else from the model."""
    found = []
    for part in case.parts:
        matrices = [each.detach() for each in part.module.parameters(recurse=False) if each.ndim > 1 and each.numel()]
        ending = re.compile(rf"{re.escape(case.prefixes[0] + part.stem)}([WU]\w*_)?(col|kernel|weight\w*)_norms_max")
        channels = list(filter(ending.fullmatch, case.records)) if matrices else []
        for name in channels:
            values = case.records[name].values
            found.append(Norms(part, float(values[-1]), float(values[0]), name))
        if matrices and not channels and matrices[0].ndim == 2:
            found.append(Norms(part, float(widen(matrices[0]).norm(dim=0).max())))
    return found


def find_exploding(case: Case) -> Finding | None:
    norms = measure_norms(case)
    grown = [each for each in norms if each.last > _GROWN * max(each.first or 1, 1)]
    if case.loss and case.loss.gain > 0.5:  # Targets in the thousands need weights to match.
        grown = [each for each in grown if each.last > _GROWN**2 or not case.loss.name.endswith("objective")]
    parts = [each.part for each in grown]
    if grown:
        start = remedies.rescale_start(case, case.parts, smaller=True)
        cures = remedies.offer(start, remedies.lower_rate(case), remedies.limit_norms(case, parts))
        return _report("exploding_weights", f"Exploding weights in {_name(parts)}.", grown, cures)
    signal = _trace_signal(case, -1)
    if signal and signal[-1][1] > _AMPLIFIED * signal[0][1] > 0:
        cure = remedies.rescale_start(case, case.parts, smaller=True) or remedies.lower_rate(case)
        title = "Exploding weights: each layer amplifies the signal of the one below."
        return _report_signal("exploding_weights", title, signal, remedies.offer(cure))
    return None


def find_vanishing(case: Case) -> Finding | None:
    norms = measure_norms(case)
    limit = 5 if case.is_stalled else _SHRUNK
    shrunk = [each for each in norms if each.first and each.last < each.first / limit]
    # Small weights in a last layer are a usual start. Below it, they starve the layers on both sides of gradient.
    tiny = [each for each in norms if each.last < _TINY and not each.part.is_output] if case.is_stalled else []
    start = remedies.rescale_start(case, case.parts, smaller=False)
    if faint := shrunk or tiny:
        cures = (remedies.weaken_decay(case), start) if shrunk else (start, remedies.weaken_decay(case))
        advice = remedies.offer(*cures) or (Remedy("Start with larger weights, or penalise them less."),)
        return _report(
            "vanishing_weights", f"Vanishing weights in {_name([each.part for each in faint])}.", faint, advice
        )
    # At the start, since later on a signal may also be cut off by units that have died or saturated.
    signal = [(name, spread) for name, spread in _trace_signal(case, 0) if spread]
    if case.is_stalled and signal and signal[-1][1] < _FADED * signal[0][1]:
        advice = remedies.offer(start or remedies.use_rectifiers(case, case.parts))
        advice += (Remedy("Or use fewer layers, or put a BatchNormalization between them."),)
        title = "Vanishing signal: the weights pass on so little that the gradient does not reach the first layers."
        return _report_signal("vanishing_weights", title, signal, advice)
    return None


def _trace_signal(case: Case, record: int) -> list[tuple[str, float]]:
    """For each hidden layer in turn, how far a unit's output varies with the input."""
    hidden = [part for part in case.parts if part.name and not part.is_output]
    names = filter(None, (case.find_channel(f"{part.stem}range_x_mean_u") for part in hidden))
    signal = [(name, float(case.records[name].values[record])) for name in names]
    return signal if len(signal) > 1 and np.isfinite([value for _, value in signal]).all() else []


def _name(parts: list[Part]) -> str:
    return name_all(list(dict.fromkeys(part.label for part in parts)))


def _report(kind: Kind, title: str, norms: list[Norms], cures: tuple[Remedy, ...]) -> Finding:
    channels = tuple(each.channel for each in norms[:4] if each.channel)
    return Finding(kind, title, tuple(map(str, norms[:4])), cures, channels)


def _report_signal(kind: Kind, title: str, signal: list[tuple[str, float]], cures: tuple[Remedy, ...]) -> Finding:
    (low, below) = signal[0]
    (high, above) = signal[-1]
    evidence = (
        f"The range of a unit's output goes from {show_number(below)} in {low} to {show_number(above)} in {high}."
    )
    return Finding(kind, title, (evidence,), cures, (low, high))
