"""Things to draw besides curves: a grid of images, a matrix and a passage of text."""

import dataclasses
import io
import math
from typing import Any

import numpy as np

from learnkit.analysis.panels import Panel
from learnkit.errors import InputError
from learnkit.extras import import_extra

Shape = tuple[int, int, int]
"""The rows, columns and channels of an image."""

_LEAST_SIDE = 24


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
        thin = 1 if widest else 2
        groups = _join(colours.round().astype(np.uint8).reshape(-1, members, *colours.shape[2:]), 2, thin, background)
        gap = thin if members == 1 else 3 * thin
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


def find_image_shape(model: Any, width: int, shape: Shape | None = None) -> Shape | None:
    """How the model's inputs of ``width`` numbers are images, if they are; the ``shape`` if one is given."""
    if shape is not None:
        if math.prod(shape) != width:
            size = "x".join(map(str, shape))
            raise InputError(f"An image of {size} has {math.prod(shape)} numbers, but here there are {width}.")
        return shape
    for name in ("input_space", "image_space"):
        space: Any = getattr(model, name, None)
        if hasattr(space, "num_channels") and math.prod(found := (*space.shape, space.num_channels)) == width:
            return found
    return None


def as_images(rows: np.ndarray, shape: Shape, by_channel: bool) -> np.ndarray:
    """Flat images, which go ``by_channel`` or else pixel by pixel, with the axes of a :class:`Grid`."""
    if by_channel:
        return rows.reshape(len(rows), shape[2], *shape[:2]).transpose(0, 2, 3, 1)
    return rows.reshape(len(rows), *shape)


def has_rows_by_channel(model: Any) -> bool:
    """A dataset that stores images as rows keeps them channel by channel; a space flattens them pixel by pixel."""
    return not any(hasattr(getattr(model, name, None), "axes") for name in ("input_space", "stored_space"))


def _join(images: np.ndarray, axis: int, gap: int, background: int) -> np.ndarray:
    """(sets, members, rows, columns, 3) as (sets, rows, columns, 3), with the members along the result's ``axis``."""
    padding = [(0, gap if each == axis + 1 else 0) for each in range(5)]
    joined = np.concatenate(np.pad(images, padding, constant_values=background).swapaxes(0, 1), axis)
    return joined.take(range(joined.shape[axis] - gap), axis)


def _count_columns(count: int, aspect: float) -> int:
    """For a grid that is somewhat wider than high, and full if that is near enough."""
    ideal = math.sqrt(1.6 * count / aspect)
    fitting = [columns for columns in range(1, count + 1) if count % columns == 0 and 0.7 < columns / ideal < 1.4]
    return min(fitting, key=lambda columns: abs(columns - ideal), default=min(count, math.ceil(ideal)))
