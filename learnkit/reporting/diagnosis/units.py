"""Units that have stopped learning, because they sit where their activation is flat.

The survey counts them. A run that has none is judged by its channels, which show only the worse cases.
"""

from collections.abc import Callable

from learnkit._support.wording import show_number
from learnkit.layers import Recurrent
from learnkit.models import RBM
from learnkit.reporting.diagnosis import remedies
from learnkit.reporting.diagnosis.case import Case
from learnkit.reporting.diagnosis.findings import Finding, name_all
from learnkit.reporting.diagnosis.parts import Part
from learnkit.reporting.diagnosis.survey import FLAT, as_tanh

_DEAD_SHARE = 0.5
_FLAT_SHARE = 0.7
_FLAT_SHARE_OF_BITS = 0.95
_AT_END = 0.9999


def find_dead(case: Case) -> Finding | None:
    parts, evidence = _gather(case, _show_dead, "relu")
    if not parts:
        return None
    cures = remedies.offer(
        remedies.centre_biases(case, parts) or remedies.scale_inputs(case) or remedies.lower_rate(case),
        remedies.let_leak(case, parts),
    )
    title = f"Dead units: much of {name_all([part.label for part in parts])} never fires, and so cannot learn."
    return Finding("dead_units", title, evidence, cures, _find_channels(case, parts[0], "max"))


def find_saturated(case: Case) -> Finding | None:
    parts, evidence = _gather(case, _show_saturated, "tanh", "sigmoid")
    if not parts:
        return None
    cures = remedies.offer(
        remedies.centre_biases(case, parts),
        remedies.rescale_start(case, case.parts, smaller=True),
        remedies.scale_inputs(case),
    )
    cures = cures or remedies.offer(remedies.lower_rate(case), remedies.limit_norms(case, parts))
    names = name_all([part.label for part in parts])
    title = f"Saturated units: much of {names} sits at the ends of its range, where almost no gradient passes."
    return Finding("saturated_units", title, evidence, cures, _find_channels(case, parts[0], "mean"))


def _gather(
    case: Case, judge: Callable[[Case, Part], str | None], *activations: str
) -> tuple[list[Part], tuple[str, ...]]:
    candidates = [part for part in case.parts if part.activation in activations]
    found = [(part, evidence) for part in candidates if (evidence := judge(case, part))]
    return [part for part, _ in found], tuple(evidence for _, evidence in found[:4])


def _show_dead(case: Case, part: Part) -> str | None:
    if counts := case.survey.get("layers", {}).get(part.name):
        if counts["stuck"] <= _DEAD_SHARE * counts["units"]:
            return None
        return (
            f"In {part.label}, {counts['stuck']:,} of {counts['units']:,} units gave 0 "
            f"for each of {case.survey['examples']:,} training examples."
        )
    if not (peaks := _read_last(case, part, "max")):
        return None
    (_, lowest), (mean_name, mean), (top_name, top) = peaks
    if top == 0:
        return f"{top_name} is 0: no unit of {part.label} gave anything else for any example."
    if lowest == 0 and mean < 0.05 * top:
        return (
            f"Most units of {part.label} are silent: "
            f"{mean_name} is {show_number(mean)}, against {top_name} {show_number(top)}."
        )
    return None


def _show_saturated(case: Case, part: Part) -> str | None:
    if counts := case.survey.get("layers", {}).get(part.name):
        # A Boltzmann machine's units stand for bits, and a recurrent layer remembers in them. Many are rightly sure.
        if counts["flat"] <= (_FLAT_SHARE_OF_BITS if isinstance(part.module, RBM | Recurrent) else _FLAT_SHARE):
            return None
        return (
            f"In {part.label}, {counts['flat']:.0%} of the outputs for {case.survey['examples']:,} training examples "
            f"were within 1% of an end, and {counts['stuck']:,} of {counts['units']:,} units never left theirs."
        )
    means, highs, lows = (_read_last(case, part, statistic) for statistic in ("mean", "max", "min"))
    if not (means and highs and lows and part.activation):
        return None
    lowest, _, highest = (as_tanh(value, part.activation) for _, value in means)
    if lowest > FLAT or highest < -FLAT or (lowest < -_AT_END and highest > _AT_END):
        return (
            f"Units of {part.label} stay at an end for every example: "
            f"{means[0][0]} is {means[0][1]:.4f}, and {means[2][0]} is {means[2][1]:.4f}."
        )
    if as_tanh(lows[1][1], part.activation) < -_AT_END and as_tanh(highs[1][1], part.activation) > _AT_END:
        return (
            f"All units of {part.label} swing from end to end: "
            f"{lows[1][0]} is {lows[1][1]:.4f}, and {highs[1][0]} is {highs[1][1]:.4f}."
        )
    return None


def _find_channels(case: Case, part: Part, statistic: str) -> tuple[str, ...]:
    """The lowest, mean and highest over the units, of a statistic over the examples."""
    names = [case.find_channel(f"{part.stem}{statistic}_x_{over}_u") for over in ("min", "mean", "max")]
    return tuple(filter(None, names)) if all(names) else ()


def _read_last(case: Case, part: Part, statistic: str) -> list[tuple[str, float]]:
    return [(name, float(case.records[name].values[-1])) for name in _find_channels(case, part, statistic)]
