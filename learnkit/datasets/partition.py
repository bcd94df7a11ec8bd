"""The three ways in which a ``Split`` shares out rows. Parts are numbered like their shares: train, valid, test."""

import logging

import numpy as np

from learnkit._support.wording import count

log = logging.getLogger(__name__)


class InOrder:
    """Keeps the examples in the order of their ``keys``, and those with equal keys together.

    ``divide`` gives each of the ``rows`` its part. ``number_folds`` gives each its fold, or 0 if it is never held out.
    """

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys

    def divide(self, rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return _cut(np.unique(self._keys[rows], return_inverse=True)[1], shares)

    def number_folds(self, rows: np.ndarray, folds: int) -> np.ndarray:
        stretches = min(folds + 1, len(np.unique(self._keys[rows])))
        return self.divide(rows, np.full(stretches, 1 / stretches))

    def complete(self, parts: np.ndarray, known: np.ndarray) -> np.ndarray | None:
        """``parts``, which hold for the ``known`` rows, with a part for the others; ``None`` if they break this way.

        A new row joins the last known one before it, so no training row comes after one that is held out.
        """
        order = np.flatnonzero(known)[np.argsort(self._keys[known], kind="stable")]
        keys = self._keys[order]
        lined_up = parts[order]
        cuts = np.flatnonzero(np.diff(lined_up))
        if lined_up[0] != 0 or len(cuts) >= len(np.unique(lined_up)) or (keys[cuts] == keys[cuts + 1]).any():
            return None
        return np.asarray(lined_up[np.maximum(np.searchsorted(keys, self._keys, "right") - 1, 0)])


class ByGroup(InOrder):
    """Keeps each group of examples in one part. The keys number the groups, in a random order."""

    def complete(self, parts: np.ndarray, known: np.ndarray) -> np.ndarray | None:
        """A new row joins its group, and a new group trains."""
        homes = np.zeros(self._keys.max() + 1, np.int64)
        homes[self._keys[known]] = parts[known]
        return homes[self._keys] if np.array_equal(homes[self._keys[known]], parts[known]) else None

    def number_folds(self, rows: np.ndarray, folds: int) -> np.ndarray:
        _, groups, sizes = np.unique(self._keys[rows], return_inverse=True, return_counts=True)
        homes = np.zeros(len(sizes), np.int64)
        loads = np.zeros(min(folds, len(sizes)), np.int64)
        for group in np.argsort(-sizes, kind="stable"):  # The largest first, each to the fold that has least.
            homes[group] = loads.argmin()
            loads[homes[group]] += sizes[group]
        return homes.take(groups) + 1


class ByStratum:
    """Shares out the examples at random, with an equal mix of the ``strata`` in each part."""

    def __init__(self, strata: np.ndarray, rng: np.random.RandomState) -> None:
        self._strata = strata
        self._rng = rng

    def divide(self, rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return _deal(np.unique(self._strata[rows], return_inverse=True)[1], shares, self._rng)

    def complete(self, parts: np.ndarray, known: np.ndarray) -> np.ndarray | None:
        """A new row trains, since it may be an edited one that has been trained on."""
        return np.where(known, parts, 0)

    def number_folds(self, rows: np.ndarray, folds: int) -> np.ndarray:
        strata = self._strata[rows]
        has_company = np.bincount(strata)[strata] > 1
        if lone := int((~has_company).sum()):
            log.warning("%s with a single example will be trained on in every fold.", count(lone, "class"))
        shuffled = self._rng.permutation(np.flatnonzero(has_company))
        numbers = np.zeros(len(rows), np.int64)
        numbers[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(shuffled)) % folds + 1
        return numbers


def _cut(ranks: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The part of each example, when they are lined up by rank and cut between ranks, as near the shares as can be."""
    ends = np.cumsum(np.bincount(ranks))
    wanted = np.flatnonzero(shares)
    parts = np.full(len(ends), wanted[-1])
    start = 0
    for position, part in enumerate(wanted[:-1]):
        nearest = int(np.abs(ends - shares[: part + 1].sum() * len(ranks)).argmin()) + 1
        stop = max(start + 1, min(nearest, len(ends) - (len(wanted) - 1 - position)))
        parts[start:stop] = part
        start = stop
    return parts.take(ranks)


def _deal(strata: np.ndarray, shares: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """The part of each example, at random within each stratum. Every stratum has an example in training."""
    shuffled = rng.permutation(len(strata))
    parts = np.zeros(len(strata), np.int64)
    held = np.zeros(2, np.int64)
    seen = 0
    for rows in np.split(shuffled[np.argsort(strata[shuffled], kind="stable")], np.cumsum(np.bincount(strata))[:-1]):
        seen += len(rows)
        # What rounding took from the earlier strata is made up here, so that the totals come out right.
        valid, test = np.maximum(np.floor(shares[1:] * seen + 0.5).astype(np.int64) - held, 0)
        valid = min(valid, len(rows) - 1)
        test = min(test, len(rows) - 1 - valid)
        parts[rows[:valid]] = 1
        parts[rows[valid : valid + test]] = 2
        held += (valid, test)
    return parts
