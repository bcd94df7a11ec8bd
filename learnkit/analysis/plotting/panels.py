"""Lay out the curves of runs: a panel for each quantity, and in it a line for each run and dataset."""

import logging
from collections.abc import Sequence

import numpy as np

from learnkit.analysis.channels import (
    choose_channels,
    find_judged_channels,
    group_channels,
    match_channels,
    rank_dataset,
)
from learnkit.analysis.plotting.drawings import Line, Panel
from learnkit.analysis.plotting.scales import ScaleName
from learnkit.analysis.runs import Run
from learnkit.errors import InputError

log = logging.getLogger(__name__)

_RATE = "learning_rate"


def lay_out_curves(
    runs: Sequence[Run], globs: Sequence[str] = (), axis: str | None = None, scale: ScaleName = "auto"
) -> list[Panel]:
    """The channels that match the ``globs``, or else the usual ones, against one of the ``AXES``.

    That is epochs by default; but examples before the first epoch has ended, as its length is not known till then.
    """
    names = dict.fromkeys(name for run in runs for name in run.records)
    if not names:
        subject = f"{runs[0].path} has no" if len(runs) == 1 else "None of these runs has"
        advice = "" if any(run.status == "running" for run in runs) else " They need a monitoring_dataset."
        raise InputError(f"{subject} records to plot.{advice or ' Try again after the first.'}")
    judged = (name for run in runs for name in find_judged_channels(run.config))
    chosen = match_channels(names, globs) if globs else choose_channels(names, judged)
    groups = group_channels(chosen, names)
    rates = [run.records[name].values for run in runs for name in groups.get(_RATE, {}).values() if name in run.records]
    if not globs and len(groups) > 1 and rates and len(np.unique(np.concatenate(rates))) == 1:
        del groups[_RATE]  # One flat line says too little for a panel.
    datasets = list(dict.fromkeys(dataset for group in groups.values() for dataset in group if dataset))
    reach = max(curve.epochs[-1] for run in runs for curve in run.records.values())
    along = axis or ("examples" if 0 < reach < 1 else "epochs")
    for run in runs:
        _check_run(run, chosen, along)

    def make_line(index: int, run: Run, dataset: str, name: str) -> Line:
        curve, style = run.records[name], datasets.index(dataset) if dataset else None
        if len(runs) == 1:
            return Line(dataset, getattr(curve, along), curve.values, len(datasets) if style is None else style)
        return Line(dataset, getattr(curve, along), curve.values, index, dashes[dataset], run.name)

    # Runs are compared on held-out data, so that gets the solid line.
    dashes = {name: index for index, name in enumerate(sorted(datasets, key=rank_dataset))}
    dashes[""] = 0
    panels: dict[str, list[Line]] = {}
    for quantity, group in groups.items():
        pairs = [(index, run, *pair) for index, run in enumerate(runs) for pair in group.items()]
        lines = [make_line(*each) for each in pairs if each[3] in each[1].records]
        # One run's y_misclass is another's misclass, if only the first has a last layer to name it after.
        twin = quantity.removeprefix("y_") if quantity.startswith("y_") else f"y_{quantity}"
        is_twin = twin in panels and not {line.run for line in panels[twin]} & {line.run for line in lines}
        panels.setdefault(twin if is_twin else quantity, []).extend(lines)
    return [Panel(title, lines, along, scale=scale) for title, lines in panels.items()]


def _check_run(run: Run, chosen: Sequence[str], axis: str) -> None:
    curves = [run.records[name] for name in chosen if name in run.records]
    if not curves:
        log.warning("%s has no records of these channels.", run.name)
    for curve in curves:
        places = getattr(curve, axis)
        if np.isnan(places).all() or (not places.any() and curve.epochs.any()):
            raise InputError(f"{run.path} did not count its {axis}. Plot it against epochs.")
