"""Read picture files for a model, as its training set read them."""

import concurrent.futures
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from learnkit.datasets.image_folder import name_classes, number_classes
from learnkit.datasets.pictures import find_pictures, is_picture, read_picture
from learnkit.errors import InputError
from learnkit.inference.predictor import Predictor
from learnkit.spaces.arrays import as_array
from learnkit.spaces.simple import CHANNELS_FIRST

_PIECE_NUMBERS = 1 << 22


def holds_pictures(source: Any, predictor: Predictor) -> bool:
    """Whether it is a picture file, or a folder for a model of such."""
    if not isinstance(source, Path):
        return False
    return predictor.model.reads_pictures if source.is_dir() else is_picture(source)


def read_pictures(source: Path, predictor: Predictor, with_targets: bool) -> Iterator[tuple[Any, Any, Any]]:
    """Pieces, each of rows, their files' paths and perhaps their labels."""
    images = predictor.images
    if not predictor.model.reads_pictures or images is None:
        raise InputError(
            f"{source} is a picture, but the model was not trained on picture files, so it is unknown how to scale the "
            "pixels. Give them as an array, like those of training, or train on an ImageFolder."
        )
    if not (files := find_pictures(source) if source.is_dir() else [source]):
        raise InputError(f"{source} holds no pictures.")
    labels = None
    if with_targets:
        names = name_classes(files, source) if source.is_dir() else [source.absolute().parent.name]
        labels = number_classes(files, names, predictor.model.class_names or ())
    shape, size = (images.shape[0], images.shape[1]), max(1, _PIECE_NUMBERS // images.get_total_dimension())
    with concurrent.futures.ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for piece in (slice(start, start + size) for start in range(0, len(files), size)):
            batch = np.stack(list(pool.map(lambda file: read_picture(file, shape, images.num_channels), files[piece])))
            rows = as_array(predictor.flatten_images(torch.from_numpy(batch), CHANNELS_FIRST))
            yield (
                rows,
                {"path": np.array(list(map(str, files[piece])), object)},
                None if labels is None else labels[piece],
            )
