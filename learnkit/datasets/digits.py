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
    """1,797 handwritten digits of 8 by 8 pixels from 0 to 1: 1,200 to train, 300 to validate, 297 to test.

    The split is random and never changes. The data is *Optical Recognition of Handwritten Digits* by
    E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository, as scikit-learn distributes it.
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
