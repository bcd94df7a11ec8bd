"""CIFAR-10, from the files that its authors publish for Python."""

import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, ClassVar, Literal

import numpy as np

from learnkit._support.arguments import Natural, Positive, checked
from learnkit.datasets.dense import DefaultViewConverter, DenseDesignMatrix
from learnkit.datasets.files import choose_rows, data_folders, download, find_file
from learnkit.datasets.preprocessing import GlobalContrastNormalization, Standardize
from learnkit.datasets.recipes import AppliesToDataset
from learnkit.errors import InputError
from learnkit.spaces.simple import CHANNELS_LAST
from learnkit.storage.unpickler import unpickle

_FOLDER = "cifar-10-batches-py"
_BATCHES = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}
_ADVICE = "Replace it, or delete it to have it downloaded."


class CIFAR10(DenseDesignMatrix):
    """The CIFAR-10 dataset of 60,000 colour pictures in ten classes, which is downloaded if it is not found.

    The ``features`` are rows of 3 by 32 by 32 pixels from 0 to 255, channel by channel, and the ``targets`` are labels
    from 0 to 9. The data is by A. Krizhevsky, V. Nair and G. Hinton.

    Args:
        which_set: The part to load: ``train`` has 50,000 images, and ``test`` has 10,000.
        center: Whether to subtract 127.5 from each pixel.
        rescale: Whether to divide each pixel by 127.5. With ``center``, that gives values from -1 to 1.
        gcn: If given, each image then loses its own mean and is scaled to this length, which is known as global
            contrast normalisation.
        toronto_prepro: Whether to subtract the mean image of the training set and divide by 255, in place of those
            three.
        path: The folder that holds ``cifar-10-batches-py``, its files or the archive. By default it is ``cifar10``
            under ``$LEARNKIT_DATA_PATH`` or ``~/.cache/learnkit``.
    """

    url: ClassVar[str] = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    checksum: ClassVar[str] = "md5:c58f30108f718f92721af3b95e74349a"
    label_names = tuple("airplane automobile bird cat deer dog frog horse ship truck".split())
    _classes = 10

    @checked
    def __init__(
        self,
        which_set: Literal["train", "test"],
        center: bool = False,
        rescale: bool = False,
        gcn: Positive | None = None,
        start: Natural | None = None,
        stop: Natural | None = None,
        axes: Sequence[str | int] = CHANNELS_LAST,
        toronto_prepro: bool = False,
        preprocessor: AppliesToDataset | None = None,
        fit_preprocessor: bool = False,
        path: str | Path | None = None,
    ) -> None:
        if toronto_prepro and (center or rescale or gcn):
            raise InputError("toronto_prepro cannot be combined with center, rescale or gcn.", self, "toronto_prepro")
        self.which_set = which_set
        pixels, labels = self._read(which_set, path)
        kept = choose_rows(self, len(pixels), start, stop)
        view = DefaultViewConverter((32, 32, 3), axes)
        super().__init__(pixels[kept].astype(np.float32), y=labels[kept], y_labels=self._classes, view_converter=view)
        if toronto_prepro:
            training = pixels if which_set == "train" else self._read("train", path)[0]
            self.apply_preprocessor(shift_and_scale(training.mean(axis=0), 255))
        if center or rescale:
            self.apply_preprocessor(shift_and_scale(127.5 if center else 0, 127.5 if rescale else 1))
        if gcn:
            self.apply_preprocessor(GlobalContrastNormalization(scale=gcn, batch_size=1000))
        self.preprocessor = preprocessor
        if preprocessor is not None:
            self.apply_preprocessor(preprocessor, fit_preprocessor)

    def _read(self, which_set: str, path: str | Path | None) -> tuple[np.ndarray, np.ndarray]:
        names = _BATCHES[which_set]
        folders = data_folders("cifar10", path)
        found = (find_file(folders, [f"{_FOLDER}/{name}", name]) for name in names)
        files = list(filter(None, found))
        if len(files) == len(names):
            batches = []
            for file in files:
                with file.open("rb") as content:
                    batches.append(read_batch(content, str(file)))
        else:
            archive = find_file(folders, [self.url.rpartition("/")[2]]) or download(self.url, self.checksum, folders[0])
            batches = _read_archive(archive, names)
        pixels, labels = zip(*batches, strict=True)
        return np.concatenate(pixels), np.concatenate(labels)


def shift_and_scale(mean: Any, divisor: float) -> Standardize:
    """A preprocessor that computes ``(x - mean) / divisor``, and needs no fitting."""
    step = Standardize(std_eps=0)
    step.mean = np.asarray(mean, np.float32)
    step.std = np.asarray(divisor, np.float32)
    return step


def _read_archive(path: Path, names: Sequence[str]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The pixels and labels of the batches with these ``names``, read in one pass with nothing unpacked to disk."""
    found = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = member.name.rpartition("/")[2]
                if name in names and (content := archive.extractfile(member)):
                    found[name] = read_batch(content, f"{name} in {path}")
        return [found[name] for name in names]
    except (tarfile.TarError, EOFError, OSError, zlib.error, KeyError):
        raise InputError(f"{path} is not the whole archive of CIFAR-10. {_ADVICE}") from None


def read_batch(content: IO[bytes], name: str, key: str = "labels") -> tuple[np.ndarray, np.ndarray]:
    """The pixels in one of the published files, and the labels under ``key``."""
    try:
        # It is a pickle, and one that the user brought has no checksum, so it may name no class.
        batch = unpickle(content.read(), name, find_class=lambda *_: None)
        labels = np.asarray(batch[key], np.int64)
        return np.asarray(batch["data"]).reshape(len(labels), 3 * 32 * 32), labels
    except (InputError, LookupError, TypeError, ValueError):
        raise InputError(f"{name} is not a whole batch of CIFAR-10. {_ADVICE}") from None
