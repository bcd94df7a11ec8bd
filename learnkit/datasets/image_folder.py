"""A folder of picture files, with a subfolder for each class."""

import collections
import copy
import logging
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch

from learnkit._support.arguments import Count, Fraction, checked
from learnkit.datasets.base import Dataset, keeps_methods
from learnkit.datasets.derived import find_core
from learnkit.datasets.identity import hash_rows
from learnkit.datasets.items import ItemLoader
from learnkit.datasets.pictures import Picture, check_pictures, find_pictures, is_hidden, name_picture
from learnkit.datasets.shares import find_place
from learnkit.datasets.tables.notation import list_words
from learnkit.datasets.tables.table import listing
from learnkit.errors import InputError, suggest
from learnkit.spaces import CompositeSpace, Conv2DSpace, DataSpecs, IndexSpace
from learnkit.spaces.simple import CHANNELS_FIRST

log = logging.getLogger(__name__)

_SETS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class ImageFolder(Dataset):
    """The picture files in a folder that has a subfolder for each class.

    They may be of any size, and in any format that Pillow decodes. Each is turned as its EXIF tag says, cut to the
    proportions of ``size`` about its centre, and scaled. The ``features`` are images with their channels first and
    values from 0 to 1. All files are read once at the start, so that a damaged one shows before training, but none is
    kept in memory: threads decode them ahead of training. A model that was trained on them predicts from files, and
    names the classes.

    Args:
        path: The folder. The classes' subfolders may also be under ``train``, ``val`` or the like, and ``test``.
        which_set: Which of those to take, if the folder has them. The classes are those of ``train``.
        size: The side of an image in pixels, or its rows and columns. A ``Pretrained`` layer reads the files in its own
            way, whatever this and ``grey`` say.
        grey: Whether the images have one channel, and not red, green and blue.
        crop: In training, a random part of each picture is taken, with at least this share of the usual area.
        flip: Whether half the pictures are mirrored from left to right in training.

    Attributes:
        classes: The names of the classes, in the order of their labels.
    """

    _pictures: list[Picture]
    """They are no part of the state, so that a project can be moved."""
    _seed: int | None = None
    """That of the epoch, in the view that training gets."""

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
    ) -> None:
        root = Path(path).expanduser()
        folder = self._find_set(root, which_set)
        files = find_pictures(folder)
        names = name_classes(files, folder, self)
        classes = sorted(set(names))
        if which_set == "train" and (empty := [name for name in _list_folders(folder) if name not in classes]):
            log.warning("%s: no class is made of %s, with no pictures.", folder, listing(empty))
        if which_set != "train":
            classes = _list_classes(self._find_set(root, "train"))
        self.classes = classes
        self.labels = number_classes(files, names, classes, self)
        self.crop, self.flip = crop, flip
        shape = (size, size) if isinstance(size, int) else size
        self.space = Conv2DSpace(shape, num_channels=1 if grey else 3, axes=CHANNELS_FIRST)
        check_pictures(pictures := list(map(name_picture, files)))
        self._pictures = [each._replace(path=file.absolute()) for each, file in zip(pictures, files, strict=True)]
        # By these a resumed run knows each file again.
        self.name_checksums = np.array([zlib.crc32(os.fsencode(file.relative_to(folder).as_posix())) for file in files])
        self.sizes = np.array([picture.size for picture in pictures])

    def get_data_specs(self) -> DataSpecs:
        return CompositeSpace([self.space, IndexSpace(len(self.classes))]), ("features", "targets")

    def get_num_examples(self) -> int:
        return len(self.labels)

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        read = ItemLoader(self.space, self.space)
        return [read(self._vary(indices)) if each == "features" else self.labels[indices, None] for each in sources]

    def get_items(self, source: str, indices: np.ndarray) -> Sequence[Any] | None:
        return self._vary(indices) if source == "features" and keeps_methods(self, ImageFolder) else None

    def is_rowwise(self) -> bool:
        return keeps_methods(self, ImageFolder)

    def identify_rows(
        self, recipe: Any = None, rows: np.ndarray | None = None, in_any_order: bool = False
    ) -> np.ndarray | None:
        return hash_rows([each if rows is None else each[rows] for each in (self.name_checksums, self.sizes)])

    def for_training(self) -> Self:
        if self.crop == 1 and not self.flip:
            return self
        view = copy.copy(self)
        view._seed = int(torch.randint(1 << 62, (), device="cpu"))
        return view

    def follow(self, training_set: Dataset) -> None:
        """As a monitoring set, number the classes as the training set does, even if it lacks some."""
        other = find_core(training_set)
        if isinstance(other, ImageFolder) and other.classes != self.classes:
            files, names = [each.path for each in self._pictures], [self.classes[label] for label in self.labels]
            self.labels, self.classes = number_classes(files, names, other.classes, self), other.classes

    def _vary(self, indices: np.ndarray) -> list[Picture]:
        """The choices follow from the epoch and the batch alone, so they are the same wherever a run is resumed."""
        pictures = [self._pictures[index] for index in indices]
        if self._seed is None:
            return pictures
        batch, part = find_place(indices)
        rng = np.random.default_rng([self._seed, zlib.crc32(batch.astype(np.int64).tobytes())])
        for place, (area, down, across, side) in enumerate(rng.random((len(batch), 4))[part].tolist()):
            window = {"area": 1 - area * (1 - self.crop), "down": down, "across": across} if self.crop < 1 else {}
            pictures[place] = pictures[place]._replace(**window, is_flipped=self.flip and side < 0.5)
        return pictures

    def _find_set(self, root: Path, which_set: str) -> Path:
        if not root.is_dir():
            raise InputError(f"There is no folder {root}.", self, "path")
        if which_set not in (sets := find_sets(root)):
            raise InputError(f"{root} has no {which_set} set. Hold one out with a Split.", self, "which_set")
        return sets[which_set]


def find_sets(root: Path) -> dict[str, Path]:
    """The folder of the training set, and of any other."""
    sets = collections.defaultdict(list)
    for name in _list_folders(root):
        # A longer name, such as seg_train, counts if it has subfolders.
        words = list_words(name) if _list_folders(root / name) else [name.lower()]
        sets[next(filter(None, map(_SETS.get, words)), "")].append(root / name)
    if len(sets["train"]) != 1:
        return {"train": root}
    if sets.keys() == {"train", ""}:  # A class may be called train.
        if len(_list_folders(train := sets["train"][0])) > 1:
            advice = "If it is the training set, name it in place of the folder above. If it is a class, rename it."
            raise InputError(f"{train} has subfolders, but no val, valid or test is beside it. {advice}")
        return {"train": root}
    for first, second, *_ in (folders for name, folders in sets.items() if name and folders[1:]):
        raise InputError(f"Both {first} and {second} could be the same set. Move one away.")
    return {name: folders[0] for name, folders in sets.items() if name}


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
