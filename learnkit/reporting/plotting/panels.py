"""Lay out the curves of runs: a panel for each quantity, and in it a line for each run and dataset."""

import logging
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from learnkit.errors import InputError
from learnkit.reporting.channels import group_channels, match_channels, rank_dataset
from learnkit.reporting.plotting.drawings import Line, Panel
from learnkit.reporting.plotting.scales import ScaleName
from learnkit.reporting.runs import Run, choose_axis, choose_main_channels, list_channels

log = logging.getLogger(__name__)

_RATE = "learning_rate"


def lay_out_curves(
    runs: Sequence[Run], globs: Sequence[str] = (), axis: str | None = None, scale: ScaleName = "auto"
) -> list[Panel]:
    """The channels that match the ``globs``, or else the usual ones, against one of the ``AXES``.

    By default that is what the runs are counted in; but examples in place of epochs until the first has ended.
    """
    if not (names := list_channels(runs)):
        subject = f"{runs[0].path} has no" if len(runs) == 1 else "None of these runs has"
        is_early = any(run.status == "running" for run in runs)
        advice = "Try again after the first." if is_early else "They need a monitoring_dataset."
        raise InputError(f"{subject} records to plot. {advice}")
    chosen = match_channels(names, globs) if globs else choose_main_channels(runs)
    groups = group_channels(chosen, names)
    if not globs and len(groups) > 1 and _RATE in groups and _is_constant(runs, groups[_RATE].values()):
        del groups[_RATE]  # One flat line says too little for a panel.
    reach = max(curve.epochs[-1] for run in runs for curve in run.records.values())
    usual = choose_axis(runs)
    axis = axis or ("examples" if usual == "epochs" and 0 < reach < 1 else usual)
    for run in runs:
        _check_run(run, chosen, axis)
    datasets = list(dict.fromkeys(dataset for group in groups.values() for dataset in group if dataset))
    panels: dict[str, list[Line]] = {}
    for quantity, group in groups.items():
        lines = _make_lines(runs, group, datasets, axis)
        # One run's y_misclass is another's misclass, if only the first has a last layer to name it after.
        twin = quantity.removeprefix("y_") if quantity.startswith("y_") else f"y_{quantity}"
        is_twin = twin in panels and not {line.run for line in panels[twin]} & {line.run for line in lines}
        panels.setdefault(twin if is_twin else quantity, []).extend(lines)
    return [Panel(title, lines, axis, scale=scale) for title, lines in panels.items()]


def _is_constant(runs: Sequence[Run], names: Collection[str]) -> bool:
    values = [run.records[name].values for run in runs for name in names if name in run.records]
    return len(np.unique(np.concatenate(values))) == 1


def _make_lines(runs: Sequence[Run], channels: Mapping[str, str], datasets: list[str], axis: str) -> list[Line]:
    """Of one run, each dataset has a colour. Of several, each run has, and held-out data gets the solid line."""
    held_out_first = sorted(datasets, key=rank_dataset)
    lines = []
    for number, run in enumerate(runs):
        for dataset, name in channels.items():
            if (curve := run.records.get(name)) is None:
                continue
            points = getattr(curve, axis), curve.values
            if len(runs) == 1:
                lines.append(Line(dataset, *points, colour=[*datasets, ""].index(dataset), spread=curve.spread))
            else:
                dash = held_out_first.index(dataset) if dataset else 0
                lines.append(Line(dataset, *points, colour=number, dash=dash, run=run.name, spread=curve.spread))
    return lines


def _check_run(run: Run, chosen: Sequence[str], axis: str) -> None:
    curves = [run.records[name] for name in chosen if name in run.records]
    if not curves:
        log.warning("%s has no records of these channels.", run.name)
    for curve in curves:
        places = getattr(curve, axis)
        if np.isnan(places).all() or (not places.any() and curve.epochs.any()):
            raise InputError(f"{run.path} did not count its {axis}. Plot it against epochs.")
