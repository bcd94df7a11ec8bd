"""Random windows and mirror images for training, and the central window for all else."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from learnkit._support.arguments import Natural, checked
from learnkit.datasets.base import Dataset, keeps_methods
from learnkit.datasets.conversion import Converter
from learnkit.datasets.dense import DefaultViewConverter
from learnkit.datasets.derived import DerivedDataset, store_images
from learnkit.datasets.recipes import Preprocessor
from learnkit.datasets.shares import find_place
from learnkit.datasets.steps import add_step, drop_step
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.spaces import Conv2DSpace, Space, VectorSpace
from learnkit.spaces.arrays import as_array, as_tensor
from learnkit.spaces.simple import CHANNELS_FIRST


class AugmentedDataset(DerivedDataset):
    """A dataset of images that are padded, cropped at random and perhaps mirrored, afresh for every training batch.

    Only training sees the random windows. Monitoring and prediction see the centre of each image, unmirrored, even if
    they are given this very dataset.

    Args:
        raw: A dataset whose ``features`` are images. It may be streamed from a file.
        pad: How many pixels of zeros to add on each side before cropping.
        crop: The rows and columns of the window; by default, those of the images.
        flip: Whether to mirror each image from left to right with a probability of one half.
        seed: The seed of the windows and mirrorings. By default they follow the run's seed.

    Example:
        >>> from learnkit.datasets import AugmentedDataset, Digits
        >>> cropped = AugmentedDataset(Digits("train"), crop=[6, 6], flip=True)
        >>> cropped.get_image_space("features").shape
        (6, 6)
    """

    _training = False

    @checked
    def __init__(
        self,
        raw: Dataset,
        pad: Natural = 0,
        crop: Sequence[int] | None = None,
        flip: bool = False,
        seed: Seed | None = None,
    ) -> None:
        super().__init__(raw)
        self.pad = pad
        self.flip = flip
        images = find_images(raw, self, "raw")
        self.crop = check_window(images.shape if crop is None else crop, images, pad, self, "crop")
        self.noise = make_rng(seed, (2013, 2, 20))

    def for_training(self) -> Self:
        view = super().for_training()
        view._training = True
        return view

    def get_sources(self) -> dict[str, Space]:
        sources = super().get_sources()
        images = self._get_window_space()
        is_flat = isinstance(sources["features"], VectorSpace)
        return sources | {"features": VectorSpace(images.get_total_dimension()) if is_flat else images}

    def get_image_space(self, source: str) -> Conv2DSpace | None:
        return self._get_window_space() if source == "features" else super().get_image_space(source)

    def get_label_space(self, source: str) -> Space:
        return self.get_space(source) if source == "features" else super().get_label_space(source)

    def get_converter(self, source: str, space: Space) -> Converter:
        if source != "features":
            return super().get_converter(source, space)
        if isinstance(space, Conv2DSpace) and isinstance(self.get_space(source), VectorSpace):
            return DefaultViewConverter((*self.crop, self._get_window_space().num_channels)).get_converter(space)
        return Dataset.get_converter(self, source, space)

    def get_recipe(self) -> Any:
        images = find_images(self.raw, self, "raw")
        if images.shape == self.crop:
            return super().get_recipe()
        window = CentralWindow(self.crop, self.pad)
        window.image_shape = (*images.shape, images.num_channels)
        return add_step(super().get_recipe(), window)

    def take_recipe(self, recipe: Any, extend: bool = False) -> None:
        is_cut = find_images(self.raw, self, "raw").shape != self.crop
        super().take_recipe(drop_step(recipe, CentralWindow) if is_cut else recipe, extend)

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        batches = dict(zip(sources, self.raw.get(sources, indices), strict=True))
        if "features" in batches:
            given = find_images(self.raw, self, "raw")
            space = Conv2DSpace(given.shape, given.num_channels, axes=CHANNELS_FIRST, dtype=None)
            images = as_array(self.raw.get_converter("features", space)(as_tensor(batches["features"])))
            windows = cut_windows(images, self.crop, self.pad, self.noise if self._training else None, self.flip)
            batches["features"] = store_images(as_tensor(windows), CHANNELS_FIRST, self.get_space("features"))
        return [batches[source] for source in sources]

    def is_rowwise(self) -> bool:
        return keeps_methods(self, AugmentedDataset) and self.raw.is_rowwise()

    def _get_window_space(self) -> Conv2DSpace:
        images = find_images(self.raw, self, "raw")
        return Conv2DSpace(self.crop, images.num_channels, axes=images.axes)


class CentralWindow(Preprocessor):
    """A preprocessor that crops each image to a window at its centre.

    Args:
        window_shape: The rows and columns to keep.
        pad: How many pixels of zeros to add on each side first.
    """

    @checked
    def __init__(self, window_shape: Sequence[int], pad: Natural = 0) -> None:
        self.window_shape = window_shape
        self.pad = pad
        self.image_shape: tuple[int, ...] | None = None

    def transform(self, X: np.ndarray) -> np.ndarray:
        if self.image_shape is None or X.shape[1:] != (np.prod(self.image_shape),):
            raise InputError(
                f"CentralWindow knows images of shape {self.image_shape}, not rows of {X.shape[1:]}.", self
            )
        images = DefaultViewConverter(self.image_shape, CHANNELS_FIRST).design_mat_to_topo_view(X)
        windows = cut_windows(images, self.window_shape, self.pad)
        return windows.reshape(len(X), np.prod(windows.shape[1:]))

    def apply(self, dataset: Any, can_fit: bool = False) -> None:
        images = find_images(dataset, self, None)
        self.window_shape = check_window(self.window_shape, images, self.pad, self, "window_shape")
        self.image_shape = (*images.shape, images.num_channels)
        super().apply(dataset, can_fit)
        dataset.view_converter = DefaultViewConverter((*self.window_shape, images.num_channels), images.axes)

    def _describe(self) -> str:
        return f"{list(self.window_shape)} of {list(self.image_shape or ())}"  # Padding does not move the centre.


def cut_windows(
    images: np.ndarray, shape: Sequence[int], pad: int, rng: np.random.RandomState | None = None, flip: bool = False
) -> np.ndarray:
    """A window of each of the channel-first ``images``: the central one, or with ``rng`` a random one."""
    padded = np.pad(images, [(0, 0), (0, 0), (pad, pad), (pad, pad)]) if pad else images
    windows = np.lib.stride_tricks.sliding_window_view(padded, tuple(shape), axis=(2, 3))
    count, _, rows, columns = windows.shape[:4]
    if rng is None:
        return windows[:, :, (rows - 1) // 2, (columns - 1) // 2].copy()
    batch, part = find_place(np.arange(count))
    tops, lefts = (rng.randint(size, size=len(batch))[part] for size in (rows, columns))
    chosen = windows[np.arange(count), :, tops, lefts]
    if flip:
        mirrored = rng.random_sample(len(batch))[part] < 0.5
        chosen[mirrored] = chosen[mirrored, :, :, ::-1]
    return np.ascontiguousarray(chosen)


def find_images(dataset: Any, culprit: object, argument: str | None) -> Conv2DSpace:
    images = dataset.get_image_space("features") if isinstance(dataset, Dataset) else None
    if images is None:
        message = (
            f"{type(culprit).__name__} needs images, but this {type(dataset).__name__} has none. "
            "Give it a topo_view or a view_converter."
        )
        raise InputError(message, culprit, argument)
    return images


def check_window(shape: Any, images: Conv2DSpace, pad: int, culprit: object, argument: str) -> tuple[int, int]:
    most = [size + 2 * pad for size in images.shape]
    if np.shape(shape) != (2,) or any(size not in range(1, top + 1) for size, top in zip(shape, most, strict=True)):
        whose = "padded images'" if pad else "images'"
        message = f"{argument} is [rows, columns] within the {whose} {most}, not {shape!r}."
        raise InputError(message, culprit, argument)
    return int(shape[0]), int(shape[1])
