"""Tell how the flat rows of a model are images."""

import math
from typing import Any

import numpy as np

from learnkit.errors import InputError

Shape = tuple[int, int, int]
"""The rows, columns and channels of an image."""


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
