"""Look for each fault in turn, and leave out those that another explains."""

import os

from learnkit._support.arguments import checked
from learnkit.reporting.diagnosis import progress, units, weights
from learnkit.reporting.diagnosis.case import Case
from learnkit.reporting.diagnosis.findings import Finding
from learnkit.reporting.runs import open_run


@checked
def diagnose(run: str | os.PathLike[str]) -> list[Finding]:
    """Find what went wrong in a run, such as a learning rate that is too high, dead units or overfitting.

    It reads only what the run has left on disk, and runs no config.

    Args:
        run: A run folder or a model file. Of a run with phases the last is examined; give ``RUN/phase1`` for another.

    Returns:
        A :class:`Finding` for each fault, with causes ahead of their effects. The list is empty if none is found.
    """
    return examine(Case(open_run(run)))


def examine(case: Case) -> list[Finding]:
    if diverged := progress.find_divergence(case):
        return [diverged]
    haste = progress.find_high_rate(case)
    faults = [
        haste,
        weights.find_exploding(case),
        weights.find_vanishing(case),
        units.find_dead(case),
        units.find_saturated(case),
    ]
    # Each of those faults slows learning too, and a higher rate would not mend it.
    slowness = None if any(faults) else progress.find_low_rate(case)
    overfitting = None if haste else progress.find_overfitting(case)
    return [finding for finding in [*faults, slowness, overfitting] if finding]
