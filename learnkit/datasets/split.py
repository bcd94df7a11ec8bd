"""Hold out part of any dataset: at random, by class, by group or in time order."""

import contextlib
import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from learnkit._support.arguments import BelowOne, Count, checked
from learnkit.datasets.base import Dataset, count_examples, keeps_methods
from learnkit.datasets.conversion import Converter
from learnkit.datasets.derived import find_core
from learnkit.datasets.identity import MOST_BYTES, match_rows
from learnkit.datasets.matrix import Matrix
from learnkit.datasets.partition import ByGroup, ByStratum, InOrder
from learnkit.datasets.recipes import AppliesToDataset
from learnkit.datasets.resident import Storage
from learnkit.datasets.split_parts import make_parts
from learnkit.datasets.strata import find_strata, number_keys, read_keys
from learnkit.datasets.subset import Subset
from learnkit.datasets.torch_dataset import TorchDataset
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.spaces import Space, VectorSpace

log = logging.getLogger(__name__)

_PARTS = ("train", "valid", "test", "fold")
_TEST = 2
_FOLD = 3
_NOWHERE = -1
SHARE_SPECS = VectorSpace(1, dtype="int64"), "the share of a row"
"""With bagging, a source that is not listed: the number of the share that each row is in, or 0 for none."""


class Split(Subset):
    """The training part of a dataset, from which examples are held out for validation and testing.

    Train on the ``Split`` itself, and monitor the :class:`HeldOut` parts. The choice is random, unless ``order_by`` is
    given. Whatever learns from the data, such as a table's encodings or a preprocessor, is fitted on the training part
    alone. Give at most one of ``stratify``, ``group_by`` and ``order_by``.

    Args:
        dataset: The whole dataset, which must have a length.
        valid: The share of the examples to hold out for validation.
        test: The share of the examples to hold out for testing.
        stratify: Whether to give each part the same mix of targets, or the name of a column or source to mix evenly in
            their place. By default that is done if the targets are classes. Other numbers are put in up to ten bands.
        group_by: The group of each example, such as its patient, as the name of a column or source, or as the values
            themselves. No group is divided between parts, and a table does not learn from that column unless its
            ``features`` name it.
        order_by: The time of each example, as the name of a column or source, as the values themselves, or as ``True``
            for the order of the rows. The earliest examples train and the latest test, and no moment is divided between
            parts.
        seed: The seed of the random choice. The run's seed leaves it alone, so that runs can be compared.
        preprocessor: It is fitted on the training part and applied to all parts. The ``dataset`` must be one of arrays,
            such as a :class:`DenseDesignMatrix`.
        folds: For cross-validation, divide all but the test part into this many folds, in the same way. One is held out
            as the part ``fold``, and ``valid`` is taken from the rest. With ``order_by`` there is one more stretch at
            the start, and only what comes before the fold is used.
        fold: Which of the ``folds`` to hold out, counted from 1.
        bagging: Whether each member of an :class:`~learnkit.models.Ensemble` holds out a share of its own, in place of
            ``valid``, so that every row is learnt from. The part ``valid`` is then all the training rows, each judged
            by a member that has not learnt from it. With ``order_by``, all members hold out the latest ``valid``.

    Example:
        >>> import numpy as np
        >>> from learnkit.datasets import DenseDesignMatrix, Split
        >>> days = DenseDesignMatrix(X=np.arange(10.0))
        >>> train = Split(days, valid=0.2, test=0.1, order_by=True)
        >>> len(train), train.get_rows("valid").tolist(), train.get_rows("test").tolist()
        (7, [7, 8], [9])
    """

    _parts: dict[str, Subset]
    _positions: dict[str, np.ndarray]
    _division: np.ndarray
    _way: InOrder | ByStratum
    _settings: str
    _whole: Dataset | None
    _ignore: list[str]
    _preprocessor: AppliesToDataset | None
    _held_out: list[tuple["HeldOut", str]]
    _hashes: np.ndarray | None = None
    _is_kept = False
    _is_bagging = False
    _shares: np.ndarray | None = None
    """The number of the share of each row of the whole."""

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
        bagging: bool = False,
    ) -> None:
        order_by = None if order_by is False else order_by
        self._is_bagging = bagging
        valid = 0 if bagging and order_by is None else valid
        size = count_examples(dataset) if isinstance(dataset, Dataset) else None
        if size is None:
            raise InputError(f"Split needs a dataset with a length, not a {type(dataset).__name__}.", self, "dataset")
        if not (folds or valid + test or (bagging and order_by is None)) or valid + test >= 1:
            raise InputError(f"valid and test must add up to between 0 and 1, not {valid + test:g}.", self, "valid")
        if folds == 1:
            raise InputError("Cross-validation needs at least 2 folds.", self, "folds")
        if fold > (folds or 1):
            raise InputError(f"There is no fold {fold}, since folds is {folds or 'not given'}.", self, "fold")
        ways = {"stratify": stratify or None, "group_by": group_by, "order_by": order_by}
        chosen = [name for name, value in ways.items() if value is not None]
        if len(chosen) > 1:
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
                argument = chosen[0] if chosen else name
                raise InputError(f"There are too few {what} to give the {name} part any.", self, argument)
        self._way = way
        self._division = parts
        self._share_valid()
        self._held_out = []
        named = [each if isinstance(each, str | int | None) else "values" for each in (group_by, order_by, seed)]
        self._settings = repr([float(valid), float(test), folds, fold, *named, *["bagging"] * bagging])
        self._ignore = [group_by] if isinstance(group_by, str) else []
        self._preprocessor = preprocessor
        self._parts = make_parts(dataset, self._positions, self._preprocessor, self._ignore, self)
        super().__init__(self._parts["train"].raw, self._parts["train"].rows)
        # Parts that were preprocessed are copies, so the whole is kept only if its rows can be known again.
        self._whole = None if _is_too_large_to_hash(dataset) else dataset
        log.info("Split into %s.", self._count_parts())

    def take_recipe(self, recipe: Any, extend: bool = False) -> None:
        for part in self._parts.values():
            part.take_recipe(recipe, extend)

    def identify_rows(
        self, recipe: Any = None, rows: np.ndarray | None = None, in_any_order: bool = False
    ) -> np.ndarray | None:
        hashes = None if in_any_order or rows is not None or recipe is not None else self._identify_whole()
        return super().identify_rows(recipe, rows, in_any_order) if hashes is None else hashes[self._positions["train"]]

    def describe_division(self) -> dict[str, Any]:
        """What :meth:`keep_division` needs in a resumed run, and whether this one ``is_kept`` from an earlier.

        :meta private:
        """
        parts = self._division.astype(np.int8)
        facts = {"settings": self._settings, "rows": self._identify_whole(), "parts": parts, "is_kept": self._is_kept}
        return facts if self._shares is None else facts | {"shares": self._shares}

    def keep_division(self, saved: Mapping[str, Any], recipe: Any) -> None:
        """Put each row in the part that it had when ``saved``, wherever it stands now, if that can be done.

        :meta private:
        """
        if self._whole is None or saved["rows"] is None or saved["settings"] != self._settings:
            return
        if (hashes := self._whole.identify_rows(recipe or self.get_recipe())) is None:
            return
        places = match_rows(saved["rows"], hashes)
        known = places >= 0
        parts = saved["parts"][places].astype(np.int64)
        for part in np.unique(saved["parts"]):  # With most of a part gone, its channels would mean something else.
            if 2 * (parts[known] == part).sum() < (saved["parts"] == part).sum():
                return
        if (division := self._way.complete(parts, known)) is None:
            return
        if "shares" in saved:
            self._shares = self._way.complete(saved["shares"][places], known)
            if self._shares is None or set(self._shares) | {0} != set(saved["shares"]) | {0}:
                return
        self._hashes = hashes
        self._is_kept = True
        if not np.array_equal(division, self._division):
            self._division = division
            self._positions = {name: np.flatnonzero(division == _PARTS.index(name)) for name in self._positions}
            self._share_valid()
            self._parts = make_parts(self._whole, self._positions, self._preprocessor, self._ignore, self)
            for subset, name in [(self, "train"), *self._held_out]:
                subset.raw = self._parts[name].raw
                subset.rows = self._parts[name].rows
            log.info("Each row keeps its part from before, which makes %s.", self._count_parts())

    def get_rows(self, which_set: str = "train") -> np.ndarray:
        """Return the indices, in the whole dataset, of the examples of a part.

        Args:
            which_set: The part, which is ``train``, ``valid``, ``test`` or ``fold``.
        """
        if which_set not in self._positions:
            advice = "folds, such as folds: 5" if which_set == "fold" else f"a share, such as {which_set}: 0.1"
            raise InputError(f"The Split has no {which_set} part. Give it {advice}.", self)
        return self._positions[which_set]

    def is_bagging(self) -> bool:
        """:meta private:"""
        return self._is_bagging

    def is_shared_out(self) -> bool:
        """Whether its ``valid`` rows are the training rows.

        :meta private:
        """
        return self._is_bagging and type(self._way) is not InOrder

    def share_out(self, members: int) -> None:
        """Divide the training rows into a share for each of the ``members``, or as many as there can be.

        :meta private:
        """
        if not self.is_shared_out() or (self._is_kept and self._shares is not None):
            return
        rows = self._positions["train"]
        self._shares = np.zeros(len(self._division), np.int64)
        self._shares[rows] = copy.deepcopy(self._way).number_folds(rows, members)
        if self._shares.max() < 2:
            raise InputError("Bagging needs two members or more, and two rows or groups to hold out.", self, "bagging")

    def list_shares(self) -> list[Dataset]:
        """What the members hold out, in turn.

        :meta private:
        """
        valid = self._parts["valid"]
        if self._shares is None:
            return [valid]
        numbers = self._shares[self._positions["train"]]
        return [Subset(valid.raw, valid.rows[numbers == share]) for share in range(1, numbers.max() + 1)]

    def get_space(self, source: str) -> Space:
        return SHARE_SPECS[0] if source == SHARE_SPECS[1] else super().get_space(source)

    def get_converter(self, source: str, space: Space) -> Converter:
        return (lambda batch: batch) if source == SHARE_SPECS[1] else super().get_converter(source, space)

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        if SHARE_SPECS[1] not in sources:
            return super().get(sources, indices)
        shares = self.get_storage(SHARE_SPECS[1])
        assert shares is not None and sources[-1] == SHARE_SPECS[1]
        return [*super().get(sources[:-1], indices), shares.array[self._positions["train"][indices]]]

    def prefetch(self, sources: Sequence[str], indices: np.ndarray) -> None:
        super().prefetch([source for source in sources if source != SHARE_SPECS[1]], indices)

    def get_storage(self, source: str) -> Storage | None:
        if source == SHARE_SPECS[1] and self._shares is not None:
            return Storage(self._shares[:, np.newaxis], self._positions["train"])
        return super().get_storage(source)

    def collates(self) -> bool:
        return keeps_methods(self, Split) and self.raw.collates()

    def list_passed_on(self) -> Sequence[Dataset]:
        return [self.raw] if keeps_methods(self, Split) else []

    def _share_valid(self) -> None:
        if self.is_shared_out():
            self._positions["valid"] = self._positions["train"]

    def _choose_way(
        self, dataset: Dataset, stratify: bool | str | None, group_by: Any, order_by: Any, rng: np.random.RandomState
    ) -> InOrder | ByStratum:
        if order_by is True:
            return InOrder(np.arange(len(dataset)))
        if order_by is not None:
            with self._taking_blame("order_by"):
                return InOrder(read_keys(dataset, order_by, "order_by"))
        if group_by is not None:
            with self._taking_blame("group_by"):
                groups = number_keys(read_keys(dataset, group_by, "group_by"))
            return ByGroup(rng.permutation(groups.max() + 1)[groups])
        with self._taking_blame("stratify"):
            return ByStratum(find_strata(dataset, stratify), rng)

    def _hold_out_fold(
        self, way: InOrder | ByStratum, parts: np.ndarray, folds: int, fold: int, valid: float
    ) -> np.ndarray:
        """The part of each row once a fold is held out. The test part stays as it is in ``parts``."""
        pool = np.flatnonzero(parts != _TEST)
        numbers = way.number_folds(pool, folds)
        found = len(np.unique(numbers[numbers > 0]))
        if found < folds:
            what = "examples" if isinstance(way, ByStratum) else "different values"
            raise InputError(
                f"There are too few {what} for {folds} folds; there are enough for {found}.", self, "folds"
            )
        rest = pool[numbers < fold if type(way) is InOrder else numbers != fold]
        parts[pool] = np.where(numbers == fold, _FOLD, _NOWHERE)
        parts[rest] = way.divide(rest, np.array([1 - valid, valid, 0]))
        return parts

    def _identify_whole(self) -> np.ndarray | None:
        if self._hashes is None and self._whole is not None:
            self._hashes = self._whole.identify_rows(self.get_recipe())
        return self._hashes

    def _count_parts(self) -> str:
        counts = {name: f"{len(rows):,} {name}" for name, rows in self._positions.items()}
        if self.is_shared_out():
            counts["train"] += ", of which each member holds out a share"
            del counts["valid"]
        return ", ".join(counts.values())

    @contextlib.contextmanager
    def _taking_blame(self, argument: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise (error if error.argument else InputError(str(error), self, argument)) from None


class HeldOut(Subset):
    """The examples that a :class:`Split` holds out, prepared with whatever was fitted on its training part.

    Args:
        split: The ``Split`` that is trained on. In a config, name it with an anchor.
        which_set: The part to take. The ``Split`` must have been given a share for it, or ``folds`` for ``fold``.

    Example:
        >>> from learnkit.datasets import Digits, HeldOut, Split
        >>> train = Split(Digits("train"), valid=0.2, test=0.1)
        >>> len(train), len(HeldOut(train)), len(HeldOut(train, "test"))
        (840, 240, 120)
    """

    _split: Split | None = None
    _is_valid = False

    @checked
    def __init__(self, split: Split, which_set: Literal["valid", "test", "fold"] = "valid") -> None:
        if not isinstance(split, Split):
            raise InputError(f"HeldOut needs a Split, not a {type(split).__name__}.", self, "split")
        split.get_rows(which_set)
        core = find_core(split)
        if isinstance(core, TorchDataset) and core.is_random():
            raise InputError(
                "The items of this dataset are random, so the held-out ones would be augmented too. Give the Split "
                "plain items, and put the random transform in a TransformerDataset or an AugmentedDataset.",
                self,
                "split",
            )
        super().__init__(split._parts[which_set].raw, split._parts[which_set].rows)
        self._split = split
        self._is_valid = which_set == "valid"
        split._held_out.append((self, which_set))

    def get_split(self) -> Split | None:
        """The split that it is a part of, unless it was loaded from a file.

        :meta private:
        """
        return self._split

    def is_shared_out(self) -> bool:
        """Whether its rows are trained on, by all but some members of an ensemble.

        :meta private:
        """
        return self._is_valid and self._split is not None and self._split.is_shared_out()

    def list_shares(self) -> list[Dataset]:
        """:meta private:"""
        return self._split.list_shares() if self._split else [self]


def _is_too_large_to_hash(dataset: Dataset) -> bool:
    core = find_core(dataset)
    arrays = core._list_arrays() if isinstance(core, Matrix) else []
    return sum(getattr(array, "nbytes", 0) for array in arrays) > MOST_BYTES
