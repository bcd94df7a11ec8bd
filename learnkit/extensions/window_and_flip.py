"""Augment datasets that are named elsewhere in the config."""

import copy
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from learnkit._support.arguments import Natural, checked
from learnkit.datasets import Dataset
from learnkit.datasets.augmentation import AugmentedDataset, CentralWindow, check_window, find_images
from learnkit.datasets.derived import DerivedDataset
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.extensions.base import TrainExtension

log = logging.getLogger(__name__)


class WindowAndFlip(TrainExtension):
    """An extension that augments the images of some datasets in place, with random crops and mirror images.

    It crops as :class:`~learnkit.datasets.AugmentedDataset` does, which wraps a dataset and leaves it unchanged: prefer
    that in a new experiment. The datasets are changed when this is built, so that the model is sized to the crops.

    Args:
        window_shape: The rows and columns of a crop.
        randomize: Datasets that give a new random crop whenever an image is trained on. Monitoring sees the central
            one.
        randomize_once: Datasets whose images are replaced by one random crop each.
        center: Datasets whose images are replaced by their central crops.
        rng: The seed of the crops and mirrorings; by default, a fixed one.
        pad_randomized: How many pixels of zeros to add on each side before a random crop is cut.
        flip: Mirror half of the random crops from left to right.
    """

    @checked
    def __init__(
        self,
        window_shape: Sequence[int],
        randomize: Sequence[Dataset] | None = None,
        randomize_once: Sequence[Dataset] | None = None,
        center: Sequence[Dataset] | None = None,
        rng: Seed | None = None,
        pad_randomized: Natural = 0,
        flip: bool = True,
    ) -> None:
        self.window_shape = window_shape
        self.pad_randomized = pad_randomized
        self.flip = flip
        self.rng = make_rng(rng, (2013, 2, 20))
        if not (randomize or randomize_once or center):
            log.warning("WindowAndFlip is given no datasets, so it does nothing.")
        seen: list[Dataset] = []
        for argument, datasets in {"randomize": randomize, "randomize_once": randomize_once, "center": center}.items():
            if not isinstance(datasets, Sequence | None):
                raise InputError(f"{argument} is a list of datasets. Put it in square brackets.", self, argument)
            for dataset in datasets or ():
                if dataset in seen:
                    raise InputError("WindowAndFlip is given one dataset twice.", self, argument)
                seen.append(dataset)
                self._cut(dataset, argument)

    def _cut(self, dataset: Any, argument: str) -> None:
        pad = 0 if argument == "center" else self.pad_randomized
        check_window(self.window_shape, find_images(dataset, self, argument), pad, self, "window_shape")
        if not hasattr(dataset, "set_training_view"):
            message = f"WindowAndFlip cannot change a {type(dataset).__name__}. Wrap it in an AugmentedDataset."
            raise InputError(message, self, argument)
        dense: Any = dataset.raw if isinstance(dataset, DerivedDataset) else dataset  # As HDF5Dataset keeps it.
        windows = AugmentedDataset(copy.copy(dense), pad, self.window_shape, self.flip, self.rng).for_training()
        CentralWindow(self.window_shape, pad).apply(dense)
        if argument == "randomize":
            dense.set_training_view(windows)
        elif argument == "randomize_once":
            parts = np.array_split(np.arange(len(dense)), math.ceil(len(dense) / 1000))
            dense.set_design_matrix(np.concatenate([windows.get(["features"], rows)[0].numpy() for rows in parts]))
