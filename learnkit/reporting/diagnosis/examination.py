"""Look for each fault in turn, and leave out those that another explains."""

import os

from learnkit._support.arguments import checked
from learnkit.reporting.diagnosis import progress, units, weights
from learnkit.reporting.diagnosis.case import Case
from learnkit.reporting.diagnosis.findings import Finding
from learnkit.reporting.runs import open_run


@checked
def diagnose(run: str | os.PathLike[str]) -> list[Finding]:
    """What is wrong with the run in a folder or a model file, causes ahead of their effects.

    Of a run with phases, the last is examined; name ``RUN/phase1`` for another.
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
