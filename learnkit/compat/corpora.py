"""Pylearn2's datasets of other people's files, which it kept under ``$PYLEARN2_DATA_PATH``. None is downloaded."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from learnkit._support.arguments import Count, Natural, checked
from learnkit._support.extras import import_extra
from learnkit.datasets import CIFAR10, DefaultViewConverter, DenseDesignMatrix, SequenceDataset
from learnkit.datasets.cifar import read_batch, shift_and_scale
from learnkit.datasets.files import choose_rows, data_folders, find_file
from learnkit.datasets.preprocessing import shuffle_by_swaps
from learnkit.datasets.recipes import AppliesToDataset
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.spaces.simple import CHANNELS_LAST

_Part = Literal["train", "valid", "test"]
_Tokens = Literal["words", "chars"]
_FOLD_CODES = {"unlabeled": [0], "train": [1], "valid": [2], "test": [3], "full_train": [1, 2]}
_VOCABULARY_SIZES = {"words": 10_000, "chars": 51}


class BinarizedMNIST(DenseDesignMatrix):
    """The MNIST digits as R. Salakhutdinov and I. Murray sampled them to black and white, with no labels.

    It reads ``binarized_mnist/binarized_mnist_<which_set>.npy``, or the ``.amat`` file that is published.

    Args:
        shuffle: Whether to put the images in a fixed random order, before ``start`` and ``stop`` apply.
        axes: The order of the axes when the rows are seen as images.
    """

    @checked
    def __init__(
        self,
        which_set: _Part,
        shuffle: bool = False,
        start: Natural | None = None,
        stop: Natural | None = None,
        axes: Sequence[str | int] = CHANNELS_LAST,
        preprocessor: AppliesToDataset | None = None,
        fit_preprocessor: bool = False,
    ) -> None:
        file = require_file(self, "binarized_mnist", [f"binarized_mnist_{which_set}.{end}" for end in ("npy", "amat")])
        X = np.load(file) if file.suffix == ".npy" else np.loadtxt(file, np.float32, ndmin=2)
        rows = shuffle_by_swaps(len(X), [1, 2, 3]) if shuffle else np.arange(len(X))
        super().__init__(
            X[rows[choose_rows(self, len(X), start, stop)]].astype(np.float32),
            view_converter=DefaultViewConverter((28, 28, 1), axes),
            preprocessor=preprocessor,
            fit_preprocessor=fit_preprocessor,
        )


class CIFAR100(CIFAR10):
    """The 60,000 colour pictures of CIFAR-100, each of 32 by 32 pixels and in one of 100 classes.

    Args:
        path: The folder that holds ``cifar-100-python``. By default it is ``cifar100`` under ``$PYLEARN2_DATA_PATH``.
    """

    label_names = ()
    _classes = 100

    def _read(self, which_set: str, path: str | Path | None) -> tuple[np.ndarray, np.ndarray]:
        file = require_file(self, "cifar100", [f"cifar-100-python/{which_set}", which_set], path)
        with file.open("rb") as content:
            try:
                return read_batch(content, str(file), "fine_labels")
            except InputError:
                raise InputError(f"{file} is not a whole file of CIFAR-100. Replace it.") from None


class TFD(DenseDesignMatrix):
    """The grey images of the Toronto Face Database, whose targets are seven expressions.

    It reads ``faces/TFD/TFD_48x48.mat``, or the file of the other size.

    Args:
        which_set: The part to read: ``unlabeled``, ``train``, ``valid``, ``test``, or ``full_train``, which is
            ``train`` and ``valid`` together.
        fold: Which of the published divisions into parts to use, counting from 0.
        image_size: The width and height of the images.
        example_range: The first image to keep and the first not to keep. By default all are kept.
        shuffle: Whether to put the images in a random order.
        rng: The generator or seed for shuffling.
        seed: The seed for shuffling if there is no ``rng``.
        axes: The order of the axes when the rows are seen as images.
        preprocessor: A preprocessor to apply last. It is not fitted.
    """

    @checked
    def __init__(
        self,
        which_set: Literal["unlabeled", "train", "valid", "test", "full_train"],
        fold: Natural = 0,
        image_size: Literal[48, 96] = 48,
        example_range: tuple[int | None, int | None] | None = None,
        center: bool = False,
        scale: bool = False,
        shuffle: bool = False,
        rng: Seed | None = None,
        seed: int = 132987,
        preprocessor: AppliesToDataset | None = None,
        axes: Sequence[str | int] = CHANNELS_LAST,
    ) -> None:
        file = require_file(self, "faces/TFD", [f"TFD_{image_size}x{image_size}.mat"])
        images, folds, expressions, people = read_matlab(file, ["images", "folds", "labs_ex", "labs_id"])
        if fold >= folds.shape[1]:
            raise InputError(f"{file} has {folds.shape[1]} folds, numbered from 0.", self, "fold")
        rows = np.flatnonzero(np.isin(folds[:, fold], _FOLD_CODES[which_set]))[slice(*example_range or [None])]
        rows = rows[make_rng(rng, seed).permutation(len(rows))] if shuffle else rows
        y, classes = (None, None) if which_set == "unlabeled" else (expressions[rows].astype(np.int64) - 1, 7)
        view = DefaultViewConverter((image_size, image_size, 1), axes)
        X = images[rows].reshape(-1, image_size**2).astype(np.float32)
        super().__init__(X, y=y, view_converter=view, y_labels=classes)
        self.y_identity = people[rows] if classes else None
        prepare_pixels(self, center, scale, preprocessor, can_fit=False)


class PennTreebankNGrams(DenseDesignMatrix):
    """The Penn Treebank as examples in which a token is the target and those before it are the features.

    Args:
        context_len: How many tokens come before each target.
    """

    @checked
    def __init__(self, which_set: _Part, context_len: Count, data_mode: _Tokens = "words") -> None:
        grams = np.lib.stride_tricks.sliding_window_view(_read_tokens(self, which_set, data_mode), context_len + 1)
        labels = _VOCABULARY_SIZES[data_mode]
        super().__init__(grams[:, :-1].copy(), y=grams[:, -1:].copy(), X_labels=labels, y_labels=labels)


class PennTreebankSequences(SequenceDataset):
    """The Penn Treebank as sequences in which the target of each step is the next token.

    Args:
        context_len: The number of tokens in each sequence. By default the whole text is one sequence.
    """

    @checked
    def __init__(self, which_set: _Part, data_mode: _Tokens, context_len: Count | None = None) -> None:
        tokens = _read_tokens(self, which_set, data_mode)
        sequences = {"features": [tokens[:-1]], "targets": [tokens[1:]]}
        labels = dict.fromkeys(sequences, _VOCABULARY_SIZES[data_mode])
        super().__init__(sequences, labels=labels, sequence_length=context_len)


def require_file(culprit: object, folder: str, names: Sequence[str], path: str | Path | None = None) -> Path:
    """The first of the ``names`` that is in the folder ``path``, or by default in the data's ``folder``."""
    if file := find_file(data_folders(folder, path), names):
        return file
    where = f"$PYLEARN2_DATA_PATH/{folder}" if path is None else path
    raise InputError(f"{type(culprit).__name__} needs the file {names[0]} in {where}. Put it there.", culprit, "path")


def read_matlab(file: Path, names: Sequence[str]) -> list[np.ndarray]:
    matlab = import_extra("scipy.io.matlab", "tables", "Reading a MATLAB file")
    try:
        arrays = matlab.loadmat(file, variable_names=names)
        return [arrays[name] for name in names]
    except (matlab.MatReadError, OSError, ValueError, LookupError):
        raise InputError(f"{file} is not a whole MATLAB file with the arrays {', '.join(names)}.") from None


def prepare_pixels(dataset: DenseDesignMatrix, center: bool, scale: bool, preprocessor: Any, can_fit: bool) -> None:
    """Bring pixels from 0 to 255 into the range that ``center`` and ``scale`` ask for, and apply ``preprocessor``."""
    steps = [shift_and_scale(127.5 * center, (127.5 if center else 255) if scale else 1)] if center or scale else []
    dataset.preprocessor = preprocessor
    for step in steps:
        DenseDesignMatrix.apply_preprocessor(dataset, step)
    if preprocessor is not None:
        DenseDesignMatrix.apply_preprocessor(dataset, preprocessor, can_fit)


def _read_tokens(culprit: object, which_set: str, data_mode: str) -> np.ndarray:
    with np.load(require_file(culprit, "PennTreebankCorpus", ["penntree_char_and_word.npz"])) as arrays:
        return np.asarray(arrays[f"{which_set}_{data_mode}"], np.int64)
