"""Lay out the curves of runs: a panel for each quantity, and in it a line for each run and dataset."""

import dataclasses
import functools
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
from learnkit.analysis.runs import Run
from learnkit.analysis.scales import Scale, ScaleName, thin
from learnkit.errors import InputError

log = logging.getLogger(__name__)

COLOURS = (
    "#2f6fde",
    "#e8710a",
    "#1a9c6b",
    "#d1416b",
    "#8a5cd6",
    "#0e9bb5",
    "#b58900",
    "#7a8594",
    "#a0522d",
    "#6b9e1f",
)
"""Those of files and of the report, so that a run looks the same in both."""
_RATE = "learning_rate"


@dataclasses.dataclass(frozen=True, eq=False)
class Line:
    """Points under a ``label``. ``colour`` and ``dash`` count through the styles that there are."""

    label: str
    x: np.ndarray
    y: np.ndarray
    colour: int = 0
    dash: int = 0
    run: str = ""
    """The name of its run, where there are several."""

    def thin(self, stretches: int) -> "Line":
        """With few points in each of so many ``stretches``, but with every spike."""
        kept = thin(self.y, stretches)
        return dataclasses.replace(self, x=self.x[kept], y=self.y[kept])


@dataclasses.dataclass(frozen=True, eq=False)
class Panel:
    """A pair of axes. Its lines are ``joined`` for curves, and otherwise clouds of points."""

    title: str
    lines: Sequence[Line]
    x_label: str
    y_label: str = ""
    scale: ScaleName = "linear"
    joined: bool = True

    @functools.cached_property
    def x_scale(self) -> Scale:
        places = np.concatenate([line.x for line in self.lines])
        is_just_begun = self.joined and not places.any()  # Time has nothing before zero.
        return Scale(0, 1) if is_just_begun else Scale.fit(places)

    @functools.cached_property
    def y_scale(self) -> Scale:
        return Scale.fit(np.concatenate([line.y for line in self.lines]), self.scale)

    @property
    def remark(self) -> str:
        """What a reader might miss."""
        remarks = ["log scale"] * self.y_scale.is_log
        if faults := [line.x[wrong.argmax()] for line in self.lines if (wrong := ~np.isfinite(line.y)).any()]:
            remarks.append(f"not finite at {min(faults):.6g}" if self.joined else "some are not finite")
        return ", ".join(remarks)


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
