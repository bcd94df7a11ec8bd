"""Things to draw: a panel of lines or points, a grid of images, a matrix and a passage of text."""

import dataclasses
import functools
import io
import math
from collections.abc import Sequence

import numpy as np

from learnkit._support.extras import import_extra
from learnkit.reporting.plotting.scales import Scale, ScaleName, thin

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

_LEAST_SIDE = 24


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
    spread: np.ndarray | None = None
    """How far a band around it reaches each way."""

    def list_edges(self) -> list["Line"]:
        """The lower and the upper edge of its band, if it has one. That of a positive quantity stays above zero."""
        if self.spread is None:
            return []
        lower = self.y - self.spread
        lower = np.maximum(lower, self.y / 10) if (self.y >= 0).all() else lower
        return [dataclasses.replace(self, y=edge, spread=None) for edge in (lower, self.y + self.spread)]

    def thin(self, stretches: int) -> "Line":
        """With few points in each of so many ``stretches``, but with every spike."""
        kept = thin(self.y, stretches)
        spread = None if self.spread is None else self.spread[kept]
        return dataclasses.replace(self, x=self.x[kept], y=self.y[kept], spread=spread)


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
        return Scale.fit(np.concatenate([it.y for line in self.lines for it in (line, *line.list_edges())]), self.scale)

    @property
    def remark(self) -> str:
        """A note on what a reader might miss, such as a log scale."""
        remarks = ["log scale"] if self.y_scale.is_log else []
        if faults := [line.x[wrong.argmax()] for line in self.lines if (wrong := ~np.isfinite(line.y)).any()]:
            remarks.append(f"not finite at {min(faults):.6g}" if self.joined else "some are not finite")
        return ", ".join(remarks)


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """``images`` of shape (count, rows, columns, channels), with 0 for black and 1 for white.

    Each ``group`` of them in turn belongs together, as an example and its reconstruction do.
    """

    title: str
    images: np.ndarray
    group: int = 1

    def tile(self, widest: int | None = None, background: int = 255) -> np.ndarray:
        """One RGB image of bytes. Small images are enlarged, unless it should be no more than ``widest`` pixels wide.

        What is not a number is red. Images with neither one channel nor three show their channels side by side.
        """
        zoom = 1 if widest else math.ceil(_LEAST_SIDE / max(self.images.shape[1:3]))
        values = self.images.astype(float).clip(0, 1).repeat(zoom, 1).repeat(zoom, 2)
        planes = [values] if values.shape[3] == 3 else np.split(values.repeat(3, 3), values.shape[3], 3)
        colours = np.stack(planes, 1) * 255
        colours[np.isnan(colours).any(-1)] = 255, 0, 0
        members = self.group * len(planes)
        narrow = 1 if widest else 2
        groups = _join(colours.round().astype(np.uint8).reshape(-1, members, *colours.shape[2:]), 2, narrow, background)
        gap = narrow if members == 1 else 3 * narrow
        height, width = (size + gap for size in groups.shape[1:3])
        columns = _count_columns(len(groups), width / height)
        columns = min(len(groups), max(1, (widest + gap) // width)) if widest else columns
        groups = np.pad(groups, [(0, -len(groups) % columns), (0, 0), (0, 0), (0, 0)], constant_values=background)
        rows = _join(groups.reshape(-1, columns, *groups.shape[1:]), 2, gap, background)
        return np.asarray(_join(rows[np.newaxis], 1, gap, background)[0])

    def to_png(self) -> bytes:
        """:meth:`tile` as a PNG file."""
        file = io.BytesIO()
        import_extra("matplotlib.image", "plot", "Drawing images").imsave(file, self.tile(), format="png")
        return file.getvalue()


@dataclasses.dataclass(frozen=True, eq=False)
class Matrix:
    """``values`` with a row for each unit and a column for each input; those may have the names ``inputs``."""

    title: str
    values: np.ndarray
    inputs: list[str] | None = None

    def as_grid(self) -> Grid:
        return Grid(self.title, centre_on_grey(self.values[np.newaxis, ..., np.newaxis]))


@dataclasses.dataclass(frozen=True)
class Passage:
    """Text that a model wrote."""

    title: str
    text: str


Drawing = Panel | Grid | Matrix | Passage


def centre_on_grey(images: np.ndarray) -> np.ndarray:
    """Scale each image so that zero is grey, and its largest value either way is white or black."""
    images = np.where(np.isfinite(images), images, np.nan)
    scales = np.abs(np.nan_to_num(images)).max((1, 2, 3), keepdims=True)
    return np.asarray(0.5 + images / (2 * np.where(scales > 0, scales, 1)))


def _join(images: np.ndarray, axis: int, gap: int, background: int) -> np.ndarray:
    """(sets, members, rows, columns, 3) as (sets, rows, columns, 3), with the members along the result's ``axis``."""
    padding = [(0, gap if each == axis + 1 else 0) for each in range(5)]
    joined = np.concatenate(np.pad(images, padding, constant_values=background).swapaxes(0, 1), axis)
    return joined.take(range(joined.shape[axis] - gap), axis)


def _count_columns(count: int, aspect: float) -> int:
    """The number of columns for a grid that is somewhat wider than high, and full if that is near enough."""
    ideal = math.sqrt(1.6 * count / aspect)
    fitting = [columns for columns in range(1, count + 1) if count % columns == 0 and 0.7 < columns / ideal < 1.4]
    return min(fitting, key=lambda columns: abs(columns - ideal), default=min(count, math.ceil(ideal)))
