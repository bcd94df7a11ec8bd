"""Find picture files, and decode them to arrays of one size."""

import collections
import logging
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from learnkit._support.wording import count
from learnkit.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

log = logging.getLogger(__name__)

_NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
"""Pillow only recognises these, or would run another program on them."""
_WHITE_IN_16_BITS = 65535


def is_picture(path: Path) -> bool:
    """Whether its suffix is that of one."""
    from PIL import Image

    return Image.registered_extensions().get(path.suffix.lower()) in _list_formats()


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that systems and tools leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def find_pictures(folder: Path) -> list[Path]:
    """Those at any depth, in the order of their paths. Other files are counted in a note."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    files: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        above = {each.resolve() for each in (Path(parent), *Path(parent).parents)}
        folders[:] = [name for name in folders if not is_hidden(name) and Path(parent, name).resolve() not in above]
        files += [Path(parent, name) for name in names if not is_hidden(name)]
    kinds = {suffix for suffix in {file.suffix for file in files} if is_picture(Path(f"a{suffix}"))}
    if strays := collections.Counter(file.suffix.lower() or "no suffix" for file in files if file.suffix not in kinds):
        said = count(strays.total(), "file"), ", ".join(sorted(strays)[:10])
        log.warning("%s: passed over %s that cannot be read as pictures (%s).", folder, *said)
    return sorted(file for file in files if file.suffix in kinds)


def read_picture(
    path: Path, shape: tuple[int, int], channels: int, area: float = 1.0, place: tuple[float, float] = (0.5, 0.5)
) -> np.ndarray:
    """An array (channels, rows, columns) from 0 to 1, of the largest part that has the proportions of ``shape``.

    The part is shrunk to a share of that ``area``. Its ``place`` is from 0 to 1, down and across.
    """
    from PIL import Image, ImageOps, UnidentifiedImageError

    rows, columns = shape
    try:
        with Image.open(path, formats=_list_formats()) as file:
            file.draft(None, (2 * max(shape),) * 2)  # A large JPEG is much quicker to decode at a fraction of its size.
            picture, white = _flatten(ImageOps.exif_transpose(file), channels)
    except Exception as error:  # Pillow's decoders raise errors of many kinds.
        reason = "It is damaged, or no picture" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"Cannot read the picture {path}. {str(reason).rstrip('.')}. Mend or remove it.") from None
    zoom = min(picture.height / rows, picture.width / columns) * math.sqrt(area)
    height, width = min(rows * zoom, picture.height), min(columns * zoom, picture.width)
    top, left = (picture.height - height) * place[0], (picture.width - width) * place[1]
    box = left, top, min(left + width, picture.width), min(top + height, picture.height)
    values = np.atleast_3d(np.asarray(picture.resize((columns, rows), Image.Resampling.BILINEAR, box), np.float32))
    return np.broadcast_to(values.transpose(2, 0, 1) / np.float32(white), (channels, rows, columns)).copy()


def _flatten(picture: "Image.Image", channels: int) -> tuple["Image.Image", int]:
    """In grey or RGB, with white behind what is transparent; and the value of white."""
    from PIL import Image

    if picture.mode.startswith(("I", "F")):
        values, white = np.asarray(picture, np.float32), 1 if picture.mode == "F" else _WHITE_IN_16_BITS
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"Its values go beyond 0 to {white}")
        return Image.fromarray(values), white
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("L" if channels == 1 else "RGB"), 255


def _list_formats() -> list[str]:
    from PIL import Image

    Image.init()
    return [name for name in Image.ID if name not in _NOT_DECODED]
