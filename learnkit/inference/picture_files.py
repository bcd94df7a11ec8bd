"""Read picture files for a model, as its training set read them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from learnkit.datasets.image_folder import find_sets, name_classes, number_classes
from learnkit.datasets.items import ItemLoader
from learnkit.datasets.pictures import check_pictures, find_pictures, is_picture, name_picture
from learnkit.datasets.tables.table import listing
from learnkit.errors import InputError
from learnkit.inference.predictor import Predictor
from learnkit.layers.images import feature_maps
from learnkit.spaces.arrays import as_array
from learnkit.spaces.simple import CHANNELS_FIRST

_PIECE = 128


def list_places(source: Any, predictor: Predictor) -> list[Path]:
    """The picture files and the folders that ``source`` names, or nothing if it is of another kind."""
    reads_pictures = predictor.model.reads_pictures
    if isinstance(source, Path):
        if predictor.takes_media and (is_picture(source) or (source.is_dir() and not any(source.rglob("*.parquet")))):
            names = listing(predictor.names or ())
            raise InputError(f"The model was trained on a table, so it takes one, with the columns {names}.")
        return [source] if (reads_pictures if source.is_dir() else is_picture(source) or predictor.reads_files) else []
    if not isinstance(source, list | tuple):
        return []
    if predictor.reads_files and not source:
        raise InputError("The list of pictures is empty.")
    if not all(isinstance(each, str | os.PathLike) for each in source):
        return []
    if not reads_pictures and any(isinstance(each, Path) for each in source):
        raise InputError("Only a model of an ImageFolder takes several files. Give this one a file at a time.")
    return [Path(each).expanduser() for each in source] if reads_pictures else []


def read_pictures(places: list[Path], predictor: Predictor, with_targets: bool) -> Iterator[tuple[Any, Any, Any]]:
    """Pieces, each of rows, their files' paths and perhaps their labels."""
    if not predictor.model.reads_pictures or predictor.images is None:
        raise InputError(
            f"{places[0]} is a picture, but the model was not trained on picture files, so it is unknown how to scale "
            "the pixels. Give them as an array, like those of training, or train on an ImageFolder."
        )
    classes = predictor.model.class_names or []
    files, names = [], []
    for place in places:
        if not (found := find_pictures(place) if place.is_dir() else [place]):
            raise InputError(f"{place} holds no pictures.")
        files += found
        names += _name_classes(found, place, classes) if with_targets else []
    labels = number_classes(files, names, classes) if with_targets else None
    check_pictures(pictures := list(map(name_picture, files)))  # Before the slow work, of which nothing would be left.
    images = feature_maps(predictor.images.shape, predictor.images.num_channels)
    load = ItemLoader(images, predictor.space if predictor.reads_files else images)
    for piece in (slice(start, start + _PIECE) for start in range(0, len(files), _PIECE)):
        batch = load(pictures[piece])
        rows = as_array(batch if predictor.reads_files else predictor.flatten_images(batch, CHANNELS_FIRST))
        paths = [os.fsencode(file).decode(errors="backslashreplace") for file in files[piece]]
        yield rows, {"path": np.array(paths, object)}, None if labels is None else labels[piece]


def _name_classes(files: list[Path], place: Path, classes: list[str]) -> list[str]:
    """The ``place`` may be a file, the folder of one class, or a folder of those."""
    own = Path(os.path.abspath(place if place.is_dir() else place.parent)).name
    if not place.is_dir() or (own in classes and any(file.parent == place for file in files)):
        return [own] * len(files)
    if (folder := find_sets(place)["train"]) != place and folder.name not in classes:
        raise InputError(f"{place} holds the training set too. Name the folder in it that is to be judged.")
    return name_classes(files, place)
