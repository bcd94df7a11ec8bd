"""Hold out part of any dataset: at random, by class, by group or in time order."""

import contextlib
import copy
import logging
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from learnkit.arguments import BelowOne, Count, checked
from learnkit.datasets.base import Dataset, count_examples, keeps_methods
from learnkit.datasets.dense import DenseDesignMatrix
from learnkit.datasets.derived import DerivedDataset
from learnkit.datasets.hdf5 import ArraysInFile
from learnkit.datasets.partition import ByGroup, ByStratum, InOrder
from learnkit.datasets.recipes import AppliesToDataset, run_preprocessor
from learnkit.datasets.resident import Storage
from learnkit.datasets.strata import find_strata, read_pieces
from learnkit.datasets.tables.dataset import TableDataset
from learnkit.datasets.text import Vocabulary
from learnkit.datasets.vector_spaces import VectorSpacesDataset
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.spaces.arrays import as_array

log = logging.getLogger(__name__)

_PARTS = ("train", "valid", "test", "fold")
_TEST, _FOLD, _NOWHERE = 2, 3, -1
_MATRICES = DenseDesignMatrix | VectorSpacesDataset


class Subset(DerivedDataset):
    """The examples of ``raw`` at the positions ``rows``."""

    def __init__(self, raw: Dataset, rows: np.ndarray) -> None:
        super().__init__(raw)
        self.rows = rows

    def get_num_examples(self) -> int:
        return len(self.rows)

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        return self.raw.get(sources, self.rows[indices])

    def prefetch(self, sources: Sequence[str], indices: np.ndarray) -> None:
        self.raw.prefetch(sources, self.rows[indices])

    def get_storage(self, source: str) -> Storage | None:
        whole = self.raw.get_storage(source)
        return whole and Storage(whole.array, self.rows if whole.rows is None else whole.rows[self.rows])

    def is_lookup(self) -> bool:
        return keeps_methods(self, Subset) and self.raw.is_lookup()


class Split(Subset):
    """The training part of ``dataset``. :class:`HeldOut` gives the other parts.

    Args:
        dataset: Any dataset with a length. A table fits its encodings on the training part alone.
        valid: The share of the examples to hold out for validation.
        test: The share to hold out for testing.
        stratify: Give each part the same mix of targets, or of the column or source with this name. By default
            that is done if the targets are classes. Other numbers are put in up to ten bands.
        group_by: A column, a source or a value for each example. No group is divided between parts, and a
            table does not learn from that column unless its ``features`` name it.
        order_by: A column, a source or a value for each example, or ``True`` for the order of the rows. The
            earliest examples train and the latest test, and no moment is divided between parts.
        seed: The seed of the random choice. ``--seed`` leaves it alone, so that runs can be compared.
        preprocessor: For a design matrix: fitted on the training part, and applied to all.
        folds: For cross-validation, divide all but the test part into this many folds, in the same way. One is
            held out as the part ``fold``, and ``valid`` is taken from the rest. With ``order_by`` there is one
            more stretch at the start, and only what comes before the fold is used.
        fold: Which fold to hold out, from 1.
    """

    _parts: dict[str, Subset]
    _positions: dict[str, np.ndarray]

    @checked
    def __init__(
        self,
        dataset: Dataset,
        valid: BelowOne = 0.2,
        test: BelowOne = 0.0,
        *,
        stratify: bool | str | None = None,
        group_by: Any = None,
        order_by: Any = None,
        seed: Seed = 0,
        preprocessor: AppliesToDataset | None = None,
        folds: Count | None = None,
        fold: Count = 1,
    ) -> None:
        if not isinstance(dataset, Dataset) or (size := count_examples(dataset)) is None:
            raise InputError(f"Split needs a dataset with a length, not a {type(dataset).__name__}.", self, "dataset")
        if not (folds or valid + test) or valid + test >= 1:
            raise InputError(f"valid and test must add up to between 0 and 1, not {valid + test:g}.", self, "valid")
        if folds == 1:
            raise InputError("Cross-validation needs at least 2 folds.", self, "folds")
        if fold > (folds or 1):
            raise InputError(f"There is no fold {fold}, since folds is {folds or 'not given'}.", self, "fold")
        order_by = None if order_by is False else order_by
        ways = {"stratify": stratify or None, "group_by": group_by, "order_by": order_by}
        if len(chosen := [name for name, value in ways.items() if value is not None]) > 1:
            raise InputError(f"Split by one of {' and '.join(chosen)}, not both.", self, chosen[1])
        shares = np.array([1 - valid - test, valid, test])
        way = self._choose_way(dataset, stratify, group_by, order_by, make_rng(seed, 0))
        parts = way.divide(np.arange(size), shares)
        if folds:
            parts = self._hold_out_fold(way, parts, folds, fold, valid / (1 - test))
        wanted = [*shares, folds]
        self._positions = {name: np.flatnonzero(parts == part) for part, name in enumerate(_PARTS) if wanted[part]}
        for name, rows in self._positions.items():
            if not len(rows):
                what = "different values" if chosen and chosen != ["stratify"] else "examples"
                raise InputError(f"There are too few {what} to give the {name} part any.", self, [*chosen, name][0])
        self._parts = self._make_parts(dataset, [group_by] if isinstance(group_by, str) else [], preprocessor)
        super().__init__(self._parts["train"].raw, self._parts["train"].rows)
        log.info("Split into %s.", ", ".join(f"{len(rows):,} {name}" for name, rows in self._positions.items()))

    def get_rows(self, which_set: str = "train") -> np.ndarray:
        """The positions in the whole dataset of the examples of a part."""
        if which_set not in self._positions:
            advice = "folds, such as folds: 5" if which_set == "fold" else f"a share, such as {which_set}: 0.1"
            raise InputError(f"The Split has no {which_set} part. Give it {advice}.", self)
        return self._positions[which_set]

    def _choose_way(
        self, dataset: Dataset, stratify: bool | str | None, group_by: Any, order_by: Any, rng: np.random.RandomState
    ) -> InOrder | ByStratum:
        if order_by is True:
            return InOrder(np.arange(len(dataset)))
        if order_by is not None:
            return InOrder(self._read_keys(dataset, order_by, "order_by"))
        if group_by is not None:
            names, groups = np.unique(self._read_keys(dataset, group_by, "group_by"), return_inverse=True)
            return ByGroup(rng.permutation(len(names))[groups])
        with self._taking_blame("stratify"):
            return ByStratum(find_strata(dataset, stratify), rng)

    def _hold_out_fold(
        self, way: InOrder | ByStratum, parts: np.ndarray, folds: int, fold: int, valid: float
    ) -> np.ndarray:
        """``parts`` anew, with the same test part."""
        pool = np.flatnonzero(parts != _TEST)
        numbers = way.number_folds(pool, folds)
        if (found := len(np.unique(numbers[numbers > 0]))) < folds:
            what = "examples" if isinstance(way, ByStratum) else "different values"
            raise InputError(
                f"There are too few {what} for {folds} folds; there are enough for {found}.", self, "folds"
            )
        rest = pool[numbers < fold if type(way) is InOrder else numbers != fold]
        parts[pool] = np.where(numbers == fold, _FOLD, _NOWHERE)
        parts[rest] = way.divide(rest, np.array([1 - valid, valid, 0]))
        return parts

    def _make_parts(self, dataset: Dataset, ignore: list[str], preprocessor: Any) -> dict[str, Subset]:
        wholes: dict[str, Any]
        dataset = dataset.raw if isinstance(dataset, ArraysInFile) else dataset
        if preprocessor is not None and not isinstance(dataset, _MATRICES):
            message = (
                f"A Split can preprocess a design matrix only. Give the preprocessor to the {type(dataset).__name__}."
            )
            raise InputError(message, self, "preprocessor")
        if isinstance(dataset, TableDataset):
            wholes = dict(zip(self._positions, dataset.divide(list(self._positions.values()), ignore), strict=True))
        elif isinstance(dataset, _MATRICES) and preprocessor is not None:
            wholes = {name: copy.copy(dataset) for name in self._positions}
            for name, rows in self._positions.items():
                wholes[name].keep_examples(rows)
                run_preprocessor(preprocessor, wholes[name], can_fit=name == "train")
        else:
            if not isinstance(dataset.get_recipe(), Vocabulary | None):
                log.warning(
                    "Whatever is fitted before a Split sees the held-out rows. Give the Split the preprocessor."
                )
            return {name: Subset(dataset, rows) for name, rows in self._positions.items()}
        return {name: Subset(whole, np.arange(len(whole))) for name, whole in wholes.items()}

    def _read_keys(self, dataset: Dataset, given: Any, argument: str) -> np.ndarray:
        import pandas as pd

        with self._taking_blame(argument):
            if not isinstance(given, str):
                keys = as_array(given)
            elif isinstance(dataset, TableDataset):
                keys = dataset.read_column(given, ordered=argument == "order_by")
            else:
                keys = np.concatenate(list(read_pieces(dataset, given)))
            if keys.shape not in ((size := len(dataset),), (size, 1)):
                needed = f"a name, or one value for each of {size:,} examples"
                raise InputError(f"{argument} needs {needed}, not shape {keys.shape}.")
            keys = keys.ravel()
            if (gaps := np.flatnonzero(pd.isna(keys))).size:
                raise InputError(f"{argument} has no value for example {gaps[0]}.")
        return keys

    @contextlib.contextmanager
    def _taking_blame(self, argument: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise (error if error.argument else InputError(str(error), self, argument)) from None


class HeldOut(Subset):
    """The examples that ``split`` holds out, with whatever was fitted on its training part."""

    @checked
    def __init__(self, split: Split, which_set: Literal["valid", "test", "fold"] = "valid") -> None:
        if not isinstance(split, Split):
            raise InputError(f"HeldOut needs a Split, not a {type(split).__name__}.", self, "split")
        split.get_rows(which_set)
        super().__init__(split._parts[which_set].raw, split._parts[which_set].rows)
