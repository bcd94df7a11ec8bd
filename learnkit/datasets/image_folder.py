"""A folder of picture files, with a subfolder for each class."""

import concurrent.futures
import copy
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch

from learnkit._support.arguments import Count, Fraction, Natural, checked
from learnkit.datasets.base import Dataset
from learnkit.datasets.derived import find_core
from learnkit.datasets.pictures import find_pictures, is_hidden, read_picture
from learnkit.datasets.torch_dataset import TorchDataset
from learnkit.errors import InputError, suggest

_SETS = {"train": "train", "val": "valid", "valid": "valid", "test": "test"}


@dataclasses.dataclass
class _Pictures:
    """The items, each a picture and its label."""

    _folder: Path
    """It is no part of the state, so that a project can be moved."""
    files: list[str]
    sizes: np.ndarray
    """In bytes, by which a resumed run can tell that a file was replaced."""
    labels: np.ndarray
    classes: list[str]
    shape: tuple[int, int]
    channels: int
    crop: float = 1.0
    flip: bool = False

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        area, down, across, side = torch.rand(4, dtype=torch.float64, device="cpu").tolist()
        window = (1 - area * (1 - self.crop), (down, across)) if self.crop < 1 else (1.0, (0.5, 0.5))
        picture = read_picture(self._folder / self.files[index], self.shape, self.channels, *window)
        return picture[..., ::-1].copy() if self.flip and side < 0.5 else picture, int(self.labels[index])


class ImageFolder(TorchDataset):
    """The picture files in a folder that has a subfolder for each class.

    They may be of any size, and in any format that Pillow decodes. Each is turned as its EXIF tag says, cut to the
    proportions of ``size`` about its centre, and scaled. The ``features`` are images with their channels first and
    values from 0 to 1. All files are read once at the start, so that a damaged one shows before training, but none is
    kept in memory. A model that was trained on them predicts from files, and names the classes.

    Args:
        path: The folder. The classes' subfolders may also be under ``train``, ``val`` or ``valid``, and ``test``.
        which_set: Which of those to take, if the folder has them. The classes are those of ``train``.
        size: The side of an image in pixels, or its rows and columns.
        grey: Whether the images have one channel, and not red, green and blue.
        crop: In training, a random part of each picture is taken, with at least this share of the usual area.
        flip: Whether half the pictures are mirrored from left to right in training.
        num_workers: The number of processes that decode the files, ahead of training. By default there are none.

    Attributes:
        classes: The names of the classes, in the order of their labels.
    """

    @checked
    def __init__(
        self,
        path: str | os.PathLike[str],
        which_set: Literal["train", "valid", "test"] = "train",
        *,
        size: Count | tuple[Count, Count] = 64,
        grey: bool = False,
        crop: Fraction = 1.0,
        flip: bool = False,
        num_workers: Natural = 0,
    ) -> None:
        root = Path(path).expanduser()
        folder = self._find_set(root, which_set)
        files = find_pictures(folder)
        names = name_classes(files, folder, self)
        classes = sorted(set(names))
        if which_set != "train":
            classes = _list_classes(self._find_set(root, "train"))
        labels = number_classes(files, names, classes, self)
        shape, channels = (size, size) if isinstance(size, int) else (size[0], size[1]), 1 if grey else 3
        with concurrent.futures.ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for _ in pool.map(lambda file: read_picture(file, shape, channels).size, files):
                pass
        sizes = np.array([file.stat().st_size for file in files])
        self.crop, self.flip = crop, flip
        places = [file.relative_to(folder).as_posix() for file in files]
        pictures = _Pictures(folder.absolute(), places, sizes, labels, classes, shape, channels)
        super().__init__(pictures, num_workers=num_workers)

    @property
    def classes(self) -> list[str]:
        return list(self.dataset.classes)

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        if list(sources) == ["targets"]:  # No file need be read.
            return [self.dataset.labels[indices, np.newaxis]]
        return super().get(sources, indices)

    def collates(self) -> bool:
        return type(self).get is ImageFolder.get

    def for_training(self) -> Self:
        view = copy.copy(self)
        view.dataset = dataclasses.replace(self.dataset, crop=self.crop, flip=self.flip)
        return TorchDataset.for_training(view)

    def follow(self, training_set: Dataset) -> None:
        """As a monitoring set, number the classes as the training set does, even if it lacks some."""
        other = find_core(training_set)
        if isinstance(other, ImageFolder) and other.classes != self.classes:
            names = [self.dataset.classes[label] for label in self.dataset.labels]
            labels = number_classes(self.dataset.files, names, other.classes, self)
            pictures = dataclasses.replace(self.dataset, labels=labels, classes=other.classes)
            super().__init__(pictures, num_workers=self._workers)

    def _find_set(self, root: Path, which_set: str) -> Path:
        if not root.is_dir():
            raise InputError(f"There is no folder {root}.", self, "path")
        sets = {_SETS.get(name.lower()): root / name for name in _list_folders(root)}
        if "train" not in sets or len(sets.keys() - {None}) == 1 < len(sets):  # A class may be called train.
            sets = {"train": root}
        if which_set not in sets:
            raise InputError(f"{root} has no {which_set} set. Hold one out with a Split.", self, "which_set")
        return sets[which_set]


def name_classes(files: Sequence[Path], folder: Path, culprit: object = None) -> list[str]:
    """For each of the ``files``, the subfolder of ``folder`` that it is under."""
    if not files:
        raise InputError(f"{folder} holds no pictures.", culprit)
    for loose in (file for file in files if file.parent == folder):
        raise InputError(f"{loose} has no class. Move it into a subfolder that is named after one.", culprit)
    return [file.relative_to(folder).parts[0] for file in files]


def number_classes(files: Sequence[Any], names: Sequence[str], classes: Sequence[str], culprit: object = None) -> Any:
    """The labels of the ``files``, whose classes have these ``names``."""
    labels = {name: label for label, name in enumerate(classes)}
    for file, name in zip(files, names, strict=True):
        if name not in labels:
            raise InputError(
                f"{file} is under {name!r}, which is no class of training. {suggest(name, classes)}", culprit
            )
    return np.array([labels[name] for name in names], np.int64)


def _list_folders(folder: Path) -> list[str]:
    return sorted(each.name for each in folder.iterdir() if each.is_dir() and not is_hidden(each.name))


def _list_classes(folder: Path) -> list[str]:
    return sorted(set(name_classes(find_pictures(folder), folder)))
