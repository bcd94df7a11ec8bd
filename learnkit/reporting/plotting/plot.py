"""What ``learnkit plot`` does: choose what to draw, and draw it into a file or the terminal."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from learnkit.errors import InputError
from learnkit.reporting.plotting.drawings import Drawing, Grid
from learnkit.reporting.plotting.images import Shape
from learnkit.reporting.plotting.panels import lay_out_curves
from learnkit.reporting.plotting.scales import ScaleName
from learnkit.reporting.runs import Run, open_runs

log = logging.getLogger(__name__)

Subject = Literal["curves", "weights", "samples", "reconstructions"]

_OPTIONS: dict[str, tuple[Subject, ...]] = {
    **dict.fromkeys(["channels", "x", "scale"], ("curves",)),
    **dict.fromkeys(["count", "data", "seed"], ("samples", "reconstructions")),
    "layer": ("weights",),
    "shape": ("weights", "samples", "reconstructions"),
}


@dataclasses.dataclass
class Plot:
    """The arguments of ``learnkit plot``."""

    runs: Sequence[str]
    output: Path | None = None
    subject: Subject = "curves"
    channels: Sequence[str] | None = None
    x: str | None = None
    scale: ScaleName | None = None
    layer: str | None = None
    shape: Shape | None = None
    count: int | None = None
    data: Path | None = None
    seed: int | None = None

    def draw(self) -> None:
        for option, subjects in _OPTIONS.items():
            if getattr(self, option) is not None and self.subject not in subjects:
                uses = " or ".join(each if each == "curves" else f"--{each}" for each in subjects)
                raise InputError(f"--{option} is for {uses}, but this is a plot of {self.subject}.")
        runs = open_runs(self.runs)
        if self.output is None:
            from learnkit.reporting.plotting.terminal import print_drawings

            print_drawings(*self.lay_out(runs))
        else:
            from learnkit.reporting.plotting.figures import prepare_figure_file, write_figure

            prepare_figure_file(self.output)
            write_figure(self.output, *self.lay_out(runs))
            log.info("Wrote %s.", self.output)

    def lay_out(self, runs: Sequence[Run]) -> tuple[Sequence[Drawing], str]:
        """The drawings, and a heading for them."""
        if self.subject == "curves":
            panels = lay_out_curves(runs, self.channels or (), self.x, self.scale or "auto")
            return panels, _name_run(runs[0]) if len(runs) == 1 else ""
        drawings: dict[str, Drawing] = {}
        failures = []
        for run in runs:
            try:
                drawings[_name_model(run)] = self._depict(run)
            except InputError as error:  # Of several phases, say, only some may be generative.
                failures.append((run, error))
        if not drawings:
            raise failures[0][1]
        for run, failure in failures:
            log.warning("%s is left out. %s", run.name, failure)
        if len(drawings) == 1:
            return list(drawings.values()), next(iter(drawings))
        return [dataclasses.replace(each, title=f"{name}: {each.title}") for name, each in drawings.items()], ""

    def _depict(self, run: Run) -> Drawing:
        from learnkit.reporting.plotting.filters import find_filters
        from learnkit.reporting.plotting.samples import find_samples

        drawing: Drawing
        if self.subject == "weights":
            drawing = find_filters(run.model, self.layer, self.shape)
        else:
            reconstruct = self.subject == "reconstructions"
            drawing = find_samples(run, reconstruct, self.count, self.data, self.shape, self.seed or 0)
        width = getattr(getattr(run.model, "input_space", None), "dim", 0)
        side = math.isqrt(width)
        if side > 7 and side**2 == width and not (isinstance(drawing, Grid) or self.layer):
            log.warning("If the inputs of %s are images, give --shape %dx%d.", run.name, side, side)
        return drawing


def _name_run(run: Run) -> str:
    """With its status, if the curves stop short."""
    return f"{run.name} ({run.status})" if run.path.is_dir() and run.status not in (None, "finished") else run.name


def _name_model(run: Run) -> str:
    """A name that says which model is drawn, since a folder may hold a best and a last one."""
    return f"{run.name}/{run.model_file.name}" if run.model_file and run.path.is_dir() else run.name
