"""A small set of handwritten digits that comes with the package."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from learnkit._support.arguments import checked
from learnkit.datasets.dense import DefaultViewConverter, DenseDesignMatrix
from learnkit.datasets.recipes import AppliesToDataset
from learnkit.spaces.simple import CHANNELS_LAST

_FILE = Path(__file__).parent / "data" / "digits.csv.gz"
_SPLITS = {"train": slice(0, 1200), "valid": slice(1200, 1500), "test": slice(1500, None)}


class Digits(DenseDesignMatrix):
    """A small dataset of 1,797 handwritten digits that comes with the package, and so needs no download.

    The ``features`` are rows of 8 by 8 pixels from 0 to 1, and the ``targets`` are labels from 0 to 9. The data is
    *Optical Recognition of Handwritten Digits* by E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository,
    as scikit-learn distributes it.

    Args:
        which_set: The part to load: ``train`` has 1,200 images, ``valid`` has 300 and ``test`` has 297. The split is
            random, and never changes.

    Example:
        >>> from learnkit.datasets import Digits
        >>> digits = Digits("valid")
        >>> digits.X.shape, digits.y.shape, digits.get_topological_view().shape
        ((300, 64), (300, 1), (300, 8, 8, 1))
    """

    @checked
    def __init__(
        self,
        which_set: Literal["train", "valid", "test"] = "train",
        axes: Sequence[str | int] = CHANNELS_LAST,
        preprocessor: AppliesToDataset | None = None,
        fit_preprocessor: bool = False,
    ) -> None:
        table = np.loadtxt(_FILE, delimiter=",", dtype=np.int64)
        rows = np.random.RandomState(0).permutation(table)[_SPLITS[which_set]]
        self.which_set = which_set
        super().__init__(
            X=rows[:, :-1].astype(np.float32) / 16,
            y=rows[:, -1:],
            y_labels=10,
            view_converter=DefaultViewConverter((8, 8, 1), axes),
            preprocessor=preprocessor,
            fit_preprocessor=fit_preprocessor,
        )
