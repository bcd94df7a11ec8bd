"""Preprocessors that treat the features as images."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from learnkit._support.arguments import Count, Natural, Positive, checked
from learnkit.datasets.augmentation import check_window, find_images
from learnkit.datasets.dense import DefaultViewConverter
from learnkit.datasets.preprocessing import as_floats
from learnkit.datasets.recipes import Preprocessor
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError

_IMAGES_AT_ONCE = 1000


class ExtractPatches(Preprocessor):
    """A preprocessor that replaces a dataset's images by patches from random places in random images.

    It drops the targets, so it suits models that learn without them. A model cannot repeat it when it predicts.

    Args:
        patch_shape: The rows and columns of a patch.
        num_patches: How many patches to cut in all.
        rng: The seed of the places, which are the same each time that it is applied. By default they follow the run's
            seed.
    """

    @checked
    def __init__(self, patch_shape: Sequence[int], num_patches: Count, rng: Seed | None = None) -> None:
        self.patch_shape = patch_shape
        self.num_patches = num_patches
        self.start_rng = make_rng(copy.deepcopy(rng), (1, 2, 3))

    def apply(self, dataset: Any, can_fit: bool = False) -> None:
        space = find_images(dataset, self, None)
        shape = check_window(self.patch_shape, space, 0, self, "patch_shape")
        X = dataset.get_design_matrix()
        limits = [len(X), *(size - patch + 1 for size, patch in zip(space.shape, shape, strict=True))]
        places = copy.deepcopy(self.start_rng).randint(limits, size=(self.num_patches, 3))
        patches = []
        for start in range(0, len(places), _IMAGES_AT_ONCE):
            examples, tops, lefts = places[start : start + _IMAGES_AT_ONCE].T
            images = X[examples].reshape(len(examples), space.num_channels, *space.shape)
            windows = np.lib.stride_tricks.sliding_window_view(images, shape, axis=(2, 3))
            patches.append(windows[np.arange(len(examples)), :, tops, lefts].reshape(len(examples), -1))
        dataset.set_design_matrix(np.concatenate(patches))
        dataset.y = dataset.y_labels = None
        dataset.view_converter = DefaultViewConverter((*shape, space.num_channels), space.axes)


class LeCunLCN(Preprocessor):
    """A preprocessor that normalises the contrast around each pixel of an image, in each channel by itself.

    A pixel loses the mean of its neighbourhood, and is divided by the root mean square there, or by the image's average
    of that if it is larger. The neighbours are weighted by a Gaussian with a deviation of 2 pixels.

    Args:
        img_shape: The rows and columns of an image.
        kernel_size: The width of a neighbourhood, which must be odd.
        batch_size: How many images to work on at a time. It changes the memory that is needed, and not the result.
        threshold: The smallest number that a pixel is divided by.
        channels: The number or numbers of the channels to change; by default, all.
    """

    @checked
    def __init__(
        self,
        img_shape: Sequence[int],
        kernel_size: Count = 7,
        batch_size: Count = 5000,
        threshold: Positive = 1e-4,
        channels: Natural | Sequence[Natural] | None = None,
    ) -> None:
        if np.shape(img_shape) != (2,):
            raise InputError(f"LeCunLCN's img_shape is [rows, columns], not {img_shape!r}.", self, "img_shape")
        if kernel_size % 2 == 0:
            raise InputError(f"LeCunLCN's kernel_size must be odd, but it is {kernel_size}.", self, "kernel_size")
        self.img_shape = tuple(img_shape)
        self.kernel_size = kernel_size
        self.batch_size = batch_size
        self.threshold = threshold
        self.channels = None if channels is None else np.atleast_1d(channels).tolist()

    def apply(self, dataset: Any, can_fit: bool = False) -> None:
        shape = find_images(dataset, self, None).shape
        if shape != self.img_shape:
            raise InputError(f"The images have shape {list(shape)}, not {list(self.img_shape)}.", self, "img_shape")
        super().apply(dataset, can_fit)

    def transform(self, X: np.ndarray) -> np.ndarray:
        X = as_floats(X)
        depth, rest = divmod(X.shape[1], int(np.prod(self.img_shape)))
        if rest:
            raise InputError(f"Rows of {X.shape[1]} numbers are not images of {self.img_shape}.", self, "img_shape")
        channels = list(range(depth)) if self.channels is None else self.channels
        if max(channels, default=0) >= depth:
            raise InputError(f"The images have {depth} channels, numbered from 0.", self, "channels")
        images = X.reshape(len(X), depth, *self.img_shape).copy()
        for start in range(0, len(images), self.batch_size):
            block = images[start : start + self.batch_size]
            for channel in channels:
                block[:, channel] = self._normalise(torch.from_numpy(block[:, [channel]]))[:, 0].numpy()
        return images.reshape(X.shape)

    def _normalise(self, planes: torch.Tensor) -> torch.Tensor:
        offsets = torch.arange(self.kernel_size, dtype=planes.dtype) - self.kernel_size // 2
        bell = (-offsets.square() / 8).softmax(0)
        weights = torch.outer(bell, bell)[None, None]
        sizes = F.conv2d(planes.square(), weights, padding="same").clamp(min=0).sqrt()
        divisors = torch.maximum(sizes, sizes.mean((2, 3), keepdim=True)).clamp(min=self.threshold)
        return (planes - F.conv2d(planes, weights, padding="same")) / divisors
