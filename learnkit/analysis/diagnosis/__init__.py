"""Say in plain words what went wrong in a run, and which setting to change.

It reads only what the run left on disk, so ``learnkit train`` and ``learnkit report`` agree, and no config is run.
"""

import os

from learnkit.analysis.diagnosis import progress, units, weights
from learnkit.analysis.diagnosis.case import Case
from learnkit.analysis.diagnosis.findings import Finding, Remedy
from learnkit.analysis.runs import Run, open_run

__all__ = ["Finding", "Remedy", "diagnose"]


def diagnose(run: Run | str | os.PathLike[str]) -> list[Finding]:
    """What is wrong with the run in a folder or a model file, causes ahead of their effects."""
    return examine(Case(run if isinstance(run, Run) else open_run(run)))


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
