"""Turn texts and picture files into the batches that a model asks for."""

import concurrent.futures
import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learnkit.datasets.pictures import Picture, make_workers, read_picture
from learnkit.errors import InputError
from learnkit.spaces import Batch, Conv2DSpace, Space, TextSpace
from learnkit.spaces.arrays import as_array
from learnkit.spaces.prepared import Framing, PreparedSpace

_PICTURES_AT_ONCE = 128


class ItemLoader:
    """Makes batches in ``space`` of texts, or of pictures, which a dataset has as images in ``stored``."""

    def __init__(self, stored: Space, space: Space) -> None:
        self._stored = stored
        self._space = space
        self._framing = Framing(stored.shape, stored.num_channels) if isinstance(stored, Conv2DSpace) else None
        self._known: dict[Hashable, Tensor] = {}
        if isinstance(space, PreparedSpace):
            if type(space.raw) is not type(stored):
                raise InputError(f"The model takes what is in {space.raw}, but is given what is in {stored}.")
            self._framing = space.preparation.get_framing()
            self._known = space.preparation.get_known()
        self._workers = make_workers()
        self._ahead: dict[Picture, concurrent.futures.Future[np.ndarray]] = {}

    def start(self, items: Sequence[Any]) -> None:
        """Let the workers begin on what will be asked for next."""
        if self._framing:
            missing = [each for each in items if each not in self._known][:_PICTURES_AT_ONCE]
            self._ahead = {each: self._submit(each) for each in missing}

    def __call__(self, items: Sequence[Any], remember: bool = False) -> Batch:
        space = self._space
        if isinstance(space, PreparedSpace):
            compute = self._prepare_pictures if self._framing else space.preparation
            return look_up(space, items, lambda places: compute([items[place] for place in places]), remember)
        is_text = isinstance(self._stored, TextSpace)
        return self._stored.convert(np.asarray(items, object) if is_text else self._decode(items), space)

    def _prepare_pictures(self, pictures: Sequence[Picture]) -> Tensor:
        assert isinstance(self._space, PreparedSpace)
        parts = (pictures[start : start + _PICTURES_AT_ONCE] for start in range(0, len(pictures), _PICTURES_AT_ONCE))
        return torch.cat([self._space.preparation(self._decode(part)) for part in parts])

    def _decode(self, pictures: Sequence[Picture]) -> Tensor:
        assert self._framing is not None
        images = np.empty((len(pictures), self._framing.channels, *self._framing.shape), np.float32)
        for place, future in enumerate([self._submit(each) for each in pictures]):
            images[place] = future.result()
        return torch.from_numpy(images)

    def _submit(self, picture: Picture) -> "concurrent.futures.Future[np.ndarray]":
        assert self._framing is not None
        return self._ahead.pop(picture, None) or self._workers.submit(read_picture, picture, self._framing)


def prepare_images(space: PreparedSpace, images: Tensor, remember: bool = False) -> Tensor:
    """The rows for ``images`` in the raw space, which are known again by their values."""
    raw: Any = space.raw
    if not (remember or space.preparation.get_known()):
        return space.prepare(images).to(images.device)
    keys = [hashlib.blake2b(each.tobytes()).digest() for each in as_array(images.movedim(raw.get_batch_axis(), 0))]
    return look_up(space, keys, lambda places: space.prepare(raw.take(images, places)), remember).to(images.device)


def look_up(
    space: PreparedSpace, keys: Sequence[Hashable], compute: Callable[[list[int]], Tensor], remember: bool
) -> Tensor:
    """A row for each of the ``keys``. Those that are not known are computed, once each, from their places."""
    known = space.preparation.get_known()
    missing = {key: place for place, key in enumerate(keys) if key not in known}
    found = dict(zip(missing, compute(list(missing.values())).cpu(), strict=True)) if missing else {}
    if remember:
        known.update(found)
    rows = [found[key] if key in found else known[key] for key in keys]
    return space.cast(torch.stack(rows)) if rows else space.get_origin_batch(0)
