"""Find picture files, and decode them to arrays of one size."""

import collections
import concurrent.futures
import contextlib
import functools
import logging
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from learnkit._support.wording import count
from learnkit.errors import InputError
from learnkit.spaces.prepared import Framing

if TYPE_CHECKING:
    from PIL import Image

log = logging.getLogger(__name__)

_NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
"""Pillow only recognises these, or would run another program on them."""
_FROM_CAMERAS = set(".arw .avif .cr2 .cr3 .dng .heic .heif .jxl .nef .orf .raf .rw2".split())
"""Photographs that Pillow may lack a decoder for. One is no stray, unless a readable copy is beside it."""
_WHITE_IN_16_BITS = 65535
_MOST_WORKERS = 16


class Picture(NamedTuple):
    """A file with its size and time, and the random choices that vary it in training."""

    path: Path | None
    size: int = 0
    time: int = 0
    area: float = 1.0
    down: float = 0.5
    across: float = 0.5
    is_flipped: bool = False


NO_PICTURE = Picture(None)
"""A gap in a table, which is plain grey."""


def is_picture(path: Path) -> bool:
    """Whether its suffix is that of one."""
    from PIL import Image

    return Image.registered_extensions().get(path.suffix.lower()) in [*_list_formats(), "MPO"]  # That is read as JPEG.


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
    pictures = {file for file in files if file.suffix in kinds or (not file.suffix and _opens(file))}
    stems = {file.with_suffix("") for file in pictures}
    for file in sorted(file for file in files if file.suffix.lower() in _FROM_CAMERAS):
        if file.with_suffix("") not in stems:
            raise InputError(f"Cannot read the picture {file}. Save such files as JPEG or PNG, or move them away.")
    if strays := collections.Counter(file.suffix.lower() or "no suffix" for file in files if file not in pictures):
        said = count(strays.total(), "file"), ", ".join(sorted(strays)[:10])
        log.warning("%s: passed over %s that cannot be read as pictures (%s).", folder, *said)
    return sorted(pictures)


def name_picture(path: Path) -> Picture:
    """The file as it is now."""
    try:
        facts = path.stat()
    except OSError as error:
        raise InputError(f"Cannot read the picture {path}: {error.strerror}.") from None
    return Picture(path, facts.st_size, facts.st_mtime_ns)


def check_pictures(pictures: Iterable[Picture]) -> None:
    """Refuse the first that is damaged."""
    with make_workers() as workers:
        collections.deque(workers.map(_check, pictures), 0)


def make_workers() -> concurrent.futures.ThreadPoolExecutor:
    """Threads will do, since Pillow decodes and scales without Python's lock."""
    return concurrent.futures.ThreadPoolExecutor(min(_MOST_WORKERS, os.cpu_count() or 1))


def read_picture(picture: Picture, framing: Framing) -> np.ndarray:
    """An array (channels, rows, columns) from 0 to 1."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    if picture.path is None:
        return np.full((framing.channels, *framing.shape), 0.5, np.float32)
    try:
        with Image.open(picture.path, formats=_list_formats()) as file:
            # A large JPEG is much quicker to decode at a fraction of its size.
            file.draft(None, (2 * max(framing.shape),) * 2)
            image, white = _flatten(ImageOps.exif_transpose(file), framing.channels)
    except Exception as error:  # Pillow's decoders raise errors of many kinds.
        reason = "It is damaged, or no picture" if isinstance(error, UnidentifiedImageError) else str(error).rstrip(".")
        raise InputError(f"Cannot read the picture {picture.path}. {reason}. Mend or remove it.") from None
    pixels = cut(image, framing, picture) / np.float32(white)
    return np.broadcast_to(pixels.clip(0, 1), (framing.channels, *framing.shape)).copy()


def cut(image: "Image.Image", framing: Framing, picture: Picture = NO_PICTURE) -> np.ndarray:
    """The part of the ``image`` that the ``framing`` takes, varied as the ``picture`` says, with its channels first."""
    rows, columns = framing.shape
    zoom = min(image.height / rows, image.width / columns)
    whole = (image.height, image.width) if framing.stretches else (rows * zoom, columns * zoom)
    share = framing.share * math.sqrt(picture.area)
    height, width = min(whole[0] * share, image.height), min(whole[1] * share, image.width)
    top, left = (image.height - height) * picture.down, (image.width - width) * picture.across
    box = left, top, min(left + width, image.width), min(top + height, image.height)
    pixels = np.atleast_3d(np.asarray(image.resize((columns, rows), framing.resample, box), np.float32))
    return pixels.transpose(2, 0, 1)[..., :: -1 if picture.is_flipped else 1]


@functools.lru_cache(1 << 16)  # The parts of a split share their files.
def _check(picture: Picture) -> None:
    read_picture(picture, Framing((1, 1)))


def _opens(path: Path) -> bool:
    from PIL import Image

    if path.is_file():
        with contextlib.suppress(Exception), Image.open(path, formats=_list_formats()):
            return True
    return False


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
