"""What a run has fitted on its data and how it has divided it, which a resumed run keeps or else refuses to go on."""

import contextlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from learnkit.datasets import CombinedDataset, Dataset, HeldOut, Split
from learnkit.datasets.derived import list_layers
from learnkit.datasets.iterator import has_items
from learnkit.datasets.origins import find_class_names, find_names
from learnkit.datasets.ranges import spread_rows
from learnkit.datasets.steps import describe, make_storable
from learnkit.errors import InputError
from learnkit.spaces.arrays import as_array
from learnkit.storage.allow_list import find_allowed_class
from learnkit.storage.pickler import pack
from learnkit.storage.unpickler import unpickle

TRAINING = "dataset"
"""The name of the training set among a run's datasets."""
_ADVICE = "Put the data back as it was, or start a new run."
_SAMPLE = 100
_MOST_ROWS, _MOST_COLUMNS, _OTHER_SCALE = 400, 1000, 20


def keep_data(dataset: Any, saved: Mapping[str, Any] | None) -> None:
    """Give ``dataset`` the ``saved`` split and recipe, as far as it can take them, before a model is sized to it."""
    if saved is None or not isinstance(dataset, Dataset):
        return
    for member, record in zip(_list_members(dataset), saved["members"], strict=False):
        recipe = None
        with contextlib.suppress(InputError):  # It needs trust. If it was needed, `DataState.check` will refuse.
            recipe = unpickle(record["recipe"].tobytes(), "the checkpoint's recipe", find_allowed_class)
        for split, division in reversed(list(zip(_list_splits(member), record["splits"], strict=False))):
            split.keep_division(division, recipe)
        if recipe is not None:
            member.take_recipe(recipe)


class DataState:
    """Notes the ``datasets`` of a run, by name, once it is set up."""

    def __init__(self, datasets: Mapping[str, Any]) -> None:
        known = {name: each for name, each in datasets.items() if isinstance(each, Dataset)}
        self._training = training = known.pop(TRAINING, None)
        self._members = [] if training is None else _list_members(training)
        splits = [split for member in self._members for split in _list_splits(member)]
        # What the training set's own Split holds out is safe as long as that is kept.
        watched = {name: each for name, each in known.items() if not any(map(splits.__contains__, _list_owners(each)))}
        self._trained = None if training is None else training.identify_rows()
        self._monitored = {name: None if training is None else each.identify_rows() for name, each in watched.items()}
        self._records = [_record(member) for member in self._members]
        self._shared = {name: self._find_shared(rows) for name, rows in self._monitored.items()}
        self._sample = None if training is None or self._trained is None else _take_sample(training, self._trained)
        self._spreads = None if training is None or self._trained is None else _measure_spreads(training)
        self._digests = {name: _digest(self._monitored.get(name), each) for name, each in known.items()}

    def state_dict(self) -> dict[str, Any]:
        sizes = {name: 0 if rows is None else len(np.unique(rows)) for name, rows in self._monitored.items()}
        rows = {"trained": self._trained, "sample": self._sample, "shared": self._shared, "sizes": sizes}
        return {"members": self._records, "spreads": self._spreads, "digests": self._digests, **rows}

    def has_other_rows(self, name: str, saved: Mapping[str, Any]) -> bool:
        """Whether a monitoring set that seems changed has other examples, and not just the same in another order."""
        return self._digests.get(name) is None or self._digests[name] != saved["digests"].get(name)

    def check(self, saved: Mapping[str, Any] | None, changes: Sequence[str]) -> None:
        """Refuse to go on from ``saved`` unless that is safe. ``changes`` names the datasets that differ."""
        if changes and (objection := next(self._find_objections(saved, changes), None)):
            raise InputError(f"Cannot resume: the {changes[0]} has changed, and {objection}. {_ADVICE}")
        if saved is not None:
            self._shared |= {name: rows for name, rows in saved["shared"].items() if name in self._shared}
            if self._trained is not None and saved["trained"] is not None:
                self._trained = np.union1d(self._trained, saved["trained"])

    def _find_objections(self, saved: Mapping[str, Any] | None, changes: Sequence[str]) -> Iterator[str]:
        if saved is None:
            yield "this checkpoint, of an earlier release, does not say which rows were trained on"
            return
        for now, then in zip(self._records, saved["members"], strict=False):
            if now["names"] and then["names"] and _are_moved(now["names"], then["names"]):
                yield "its columns are in another order"
            if now["classes"] != then["classes"]:
                yield "it has other classes"
            if len(now["splits"]) != len(then["splits"]):
                yield "a Split has been added or removed"
            for own, old in zip(now["splits"], then["splits"], strict=True):
                if TRAINING in changes and not (own["is_kept"] and own["settings"] == old["settings"]):
                    yield "the Split cannot keep each row in its part"
            if now["description"] != then["description"]:
                yield "it is no longer encoded or preprocessed as the weights were trained for"
        if TRAINING in changes and self._has_other_columns(saved):
            yield "its columns are in another order"
        if TRAINING in changes and _is_rescaled(self._spreads, saved["spreads"]):
            yield "a column is on another scale than before, or has other categories"
        for name in self._monitored.keys() & saved["shared"].keys():
            rows, shared = self._monitored[name], saved["shared"][name]
            if rows is None or shared is None or self._trained is None or saved["trained"] is None:
                if name in changes and TRAINING in changes:
                    yield f"rows that were trained on may now be in the {name}"
            elif 2 * len(shared) <= saved["sizes"][name]:  # Otherwise it is there to watch training rows.
                seen = np.union1d(self._trained, saved["trained"])
                leaked = len(np.setdiff1d(np.intersect1d(rows, seen), shared))
                # Where few rows are possible, some were shared by chance all along, and new ones will be as often.
                expected = len(shared) * (len(seen) / len(np.unique(saved["trained"])) - 1) * (name not in changes)
                if leaked > (expected + 3 * expected**0.5 + 1 if expected > 0 else 0):
                    yield f"the {name} now shares {leaked:,} of its rows with training"

    def _find_shared(self, rows: np.ndarray | None) -> np.ndarray | None:
        return None if rows is None or self._trained is None else np.intersect1d(rows, self._trained)

    def _has_other_columns(self, saved: Mapping[str, Any]) -> bool:
        """Whether many of the old rows are there with the same numbers in other places."""
        if self._training is None or self._trained is None or saved["sample"] is None:
            return False
        exact, loose = saved["sample"]
        if np.isin(exact, self._trained).all():
            return False
        found = self._training.identify_rows(in_any_order=True)
        return found is not None and (np.isin(loose, found) & ~np.isin(exact, self._trained)).mean() > 0.25


def _record(dataset: Dataset) -> dict[str, Any]:
    recipe = dataset.get_recipe()
    return {
        "recipe": np.frombuffer(pack(make_storable(recipe)).content, np.uint8),
        "description": describe(recipe),
        "names": find_names(dataset),
        "classes": find_class_names(dataset),
        "splits": [split.describe_division() for split in _list_splits(dataset)],
    }


def _are_moved(names: list[str], before: list[str]) -> bool:
    return any(name in before and before.index(name) != place for place, name in enumerate(names))


def _digest(rows: np.ndarray | None, dataset: Dataset) -> int | None:
    rows = dataset.identify_rows() if rows is None else rows
    return None if rows is None else zlib.crc32(np.sort(rows).tobytes())


def _measure_spreads(dataset: Dataset) -> np.ndarray | None:
    """For columns as the model gets them, the width of the middle half of the values, over that of nearly all."""
    if not dataset.is_lookup() or len(dataset) < _SAMPLE // 5:
        return None
    rows = spread_rows(len(dataset), _MOST_ROWS)
    if not (sources := [source for source in dataset.get_sources() if not has_items(dataset, source)]):
        return None
    parts = [as_array(part).reshape(len(rows), -1) for part in dataset.get(sources, rows)]
    columns = np.hstack([part[:, :: part.shape[1] // _MOST_COLUMNS + 1] for part in parts if part.dtype.kind in "biuf"])
    least, low, high, most = np.quantile(columns.astype(np.float64), [0.01, 0.25, 0.75, 0.99], axis=0)
    return np.stack([high - low, most - least])


def _is_rescaled(now: np.ndarray | None, before: np.ndarray | None) -> bool:
    if now is None or before is None or now.shape != before.shape:
        return False
    return bool(((before[0] > _OTHER_SCALE * now[1]) | ((now[0] > _OTHER_SCALE * before[1]) & (before[1] > 0))).any())


def _take_sample(dataset: Dataset, hashes: np.ndarray) -> np.ndarray | None:
    """Some rows' hashes, over those that they would have with their columns in any order."""
    rows = np.arange(0, len(hashes), len(hashes) // _SAMPLE + 1)
    loose = dataset.identify_rows(rows=rows, in_any_order=True) if len(rows) else None
    return None if loose is None else np.stack([hashes[rows], loose])


def _list_members(dataset: Dataset) -> list[Dataset]:
    """The ``dataset`` and, if it combines several, those after the first, since each has a recipe of its own."""
    combined = [layer for layer in list_layers(dataset) if isinstance(layer, CombinedDataset)]
    others = [each for layer in combined for each in list(layer.datasets.values())[1:]]
    return [dataset, *(member for each in others for member in _list_members(each))]


def _list_splits(dataset: Dataset) -> list[Split]:
    """The outermost first."""
    layers = [layer.get_split() if isinstance(layer, HeldOut) else layer for layer in list_layers(dataset)]
    return [layer for layer in layers if isinstance(layer, Split)]


def _list_owners(dataset: Dataset) -> list[Split | None]:
    return [layer.get_split() for layer in list_layers(dataset) if isinstance(layer, HeldOut)]
