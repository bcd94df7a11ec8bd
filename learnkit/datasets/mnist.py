"""MNIST and Fashion-MNIST, from their idx files."""

import contextlib
import gzip
import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from learnkit._support.arguments import Natural, checked
from learnkit.datasets.dense import DefaultViewConverter, DenseDesignMatrix
from learnkit.datasets.files import choose_rows, data_folders, download, find_file
from learnkit.datasets.preprocessing import RemoveMean, shuffle_by_swaps
from learnkit.datasets.recipes import AppliesToDataset
from learnkit.errors import InputError
from learnkit.spaces.simple import CHANNELS_LAST
from learnkit.storage.unpacking import require_modest


class MNIST(DenseDesignMatrix):
    """The MNIST dataset of 70,000 handwritten digits, which is downloaded if it is not found.

    The ``features`` are rows of 28 by 28 pixels from 0 to 1, and the ``targets`` are labels from 0 to 9. The data is by
    Y. LeCun, C. Cortes and C. Burges. To hold out a validation set, use :class:`Split`, or ``start`` and ``stop``.

    Args:
        which_set: The part to load: ``train`` has 60,000 images, and ``test`` has 10,000.
        center: Whether to subtract the mean image of all of ``which_set``.
        shuffle: Whether to shuffle the images, always in the same way, before ``start`` and ``stop`` choose among them.
        binarize: Whether to round the pixels to 0 or 1.
        path: The folder of the idx files, which may be gzipped. By default it is ``mnist`` or ``fashion_mnist``, as the
            class is, under ``$LEARNKIT_DATA_PATH`` or ``~/.cache/learnkit``. Files that are missing are downloaded.

    Example:
        ``MNIST("train", stop=50_000)`` gives the usual training set. Here, in place of a download, it reads two
        black images in the same format:

        >>> import pathlib, struct, tempfile
        >>> from learnkit.datasets import MNIST
        >>> images = struct.pack(">4i", 0x803, 2, 28, 28) + bytes(2 * 28 * 28)
        >>> labels = struct.pack(">2i", 0x801, 2) + bytes([7, 2])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "train-images-idx3-ubyte").write_bytes(images)
        ...     _ = pathlib.Path(folder, "train-labels-idx1-ubyte").write_bytes(labels)
        ...     digits = MNIST("train", path=folder)
        >>> digits.X.shape, digits.y.tolist()
        ((2, 784), [[7], [2]])
    """

    folder: ClassVar[str] = "mnist"
    url: ClassVar[str] = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte": "md5:d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte": "md5:9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte": "md5:ec29112dd5afa0611ce80d1b7f02629c",
    }

    @checked
    def __init__(
        self,
        which_set: Literal["train", "test"],
        center: bool = False,
        shuffle: bool = False,
        binarize: bool = False,
        start: Natural | None = None,
        stop: Natural | None = None,
        axes: Sequence[str | int] = CHANNELS_LAST,
        preprocessor: AppliesToDataset | None = None,
        fit_preprocessor: bool = False,
        path: str | Path | None = None,
    ) -> None:
        self.which_set = which_set
        prefix = "train" if which_set == "train" else "t10k"
        images = read_idx(self._locate(f"{prefix}-images-idx3-ubyte", path), axes=3)
        labels = read_idx(self._locate(f"{prefix}-labels-idx1-ubyte", path), axes=1)
        if len(images) != len(labels):
            raise InputError(f"The files hold {len(images)} images but {len(labels)} labels.", self, "path")
        kept = choose_rows(self, len(images), start, stop)
        rows = shuffle_by_swaps(len(images), [1, 2, 3]) if shuffle else np.arange(len(images))
        pixels = images.reshape(len(images), -1)
        X = _scale(pixels[rows[kept]], binarize)
        view = DefaultViewConverter((*images.shape[1:], 1), axes)
        super().__init__(X=X, y=labels[rows[kept]].astype(np.int64), y_labels=10, view_converter=view)
        if center:
            centring = RemoveMean()
            centring.fit(_scale(pixels, binarize))
            self.apply_preprocessor(centring)
        self.preprocessor = preprocessor
        if preprocessor is not None:
            self.apply_preprocessor(preprocessor, fit_preprocessor)

    def _locate(self, name: str, path: str | Path | None) -> Path:
        folders = data_folders(self.folder, path)
        # Some tools unpack the files with a dot before "idx".
        found = find_file(folders, [name, f"{name}.gz", name.replace("-idx", ".idx")])
        return found or download(f"{self.url}{name}.gz", self.checksums[name], folders[0])


class FashionMNIST(MNIST):
    """The Fashion-MNIST dataset of 70,000 pictures of clothing, which is downloaded if it is not found.

    It has the sizes and the format of :class:`MNIST`, and is harder: the ``features`` are rows of 28 by 28 pixels from
    0 to 1, and the ``targets`` are labels from 0 to 9. The files of Debian's ``dataset-fashion-mnist`` are found too.
    The data is by H. Xiao, K. Rasul and R. Vollgraf of Zalando Research.

    Example:
        ``FashionMNIST("test")`` gives the test set. Here, in place of a download, it reads one white image in the
        same format:

        >>> import pathlib, struct, tempfile
        >>> from learnkit.datasets import FashionMNIST
        >>> images = struct.pack(">4i", 0x803, 1, 28, 28) + bytes([255] * 28 * 28)
        >>> labels = struct.pack(">2i", 0x801, 1) + bytes([9])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "t10k-images-idx3-ubyte").write_bytes(images)
        ...     _ = pathlib.Path(folder, "t10k-labels-idx1-ubyte").write_bytes(labels)
        ...     clothes = FashionMNIST("test", path=folder)
        >>> clothes.get_topological_view().shape, float(clothes.X.max())
        ((1, 28, 28, 1), 1.0)
    """

    folder = "fashion_mnist"
    url = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte": "md5:25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte": "md5:bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte": "md5:bb300cfdad3c16e7a12a480ee83cd310",
    }


def read_idx(path: Path, axes: int) -> np.ndarray:
    """The bytes in an idx file with this many ``axes``. It may be gzipped, whatever its name."""
    with path.open("rb") as stored, contextlib.suppress(EOFError, gzip.BadGzipFile, zlib.error):
        file = gzip.GzipFile(fileobj=stored) if stored.peek().startswith(b"\x1f\x8b") else stored
        if file.read(4) == bytes([0, 0, 8, axes]) and len(sizes := file.read(4 * axes)) == 4 * axes:
            shape = np.frombuffer(sizes, ">u4").tolist()
            require_modest(path, math.prod(shape))  # By what it declares, so that it is unpacked only once.
            if len(content := file.read(math.prod(shape))) == math.prod(shape) and not file.read(1):
                return np.frombuffer(content, np.uint8).reshape(shape)
    raise InputError(f"{path} is not a whole idx file. Replace it, or delete it to have it downloaded.")


def _scale(pixels: np.ndarray, binarize: bool) -> np.ndarray:
    return (pixels > 127).astype(np.float32) if binarize else np.divide(pixels, 255, dtype=np.float32)
