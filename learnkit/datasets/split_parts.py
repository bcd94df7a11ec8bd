"""Make the parts of a ``Split``, so that whatever learns from the examples sees the training part alone."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from learnkit.datasets.augmentation import AugmentedDataset
from learnkit.datasets.base import Dataset
from learnkit.datasets.binarizer import Binarizer
from learnkit.datasets.derived import DerivedDataset, find_core
from learnkit.datasets.hdf5 import ArraysInFile
from learnkit.datasets.matrix import Matrix
from learnkit.datasets.recipes import AppliesToDataset, run_preprocessor
from learnkit.datasets.steps import take_apart
from learnkit.datasets.subset import Subset
from learnkit.datasets.table_dataset import TableDataset
from learnkit.datasets.transformer import TransformerDataset
from learnkit.errors import InputError


def make_parts(
    dataset: Dataset,
    positions: Mapping[str, np.ndarray],
    preprocessor: AppliesToDataset | None,
    ignore: Sequence[str],
    culprit: object,
) -> dict[str, Subset]:
    """A dataset for each array of ``positions``, of which the first is that of the training part.

    A table does not learn from the columns in ``ignore``. Errors point at ``culprit``.
    """
    core, wrappers = _unwrap(dataset)
    if preprocessor is not None and (wrappers or not isinstance(core, Matrix)):
        message = f"A Split can preprocess a design matrix only. Give the preprocessor to the {type(dataset).__name__}."
        raise InputError(message, culprit, "preprocessor")
    rows = list(positions.values())
    refitted = _refit(core, rows, preprocessor, ignore, culprit)
    if refitted is not None:
        rows = [np.arange(len(part)) for part in refitted]
    parts = refitted or [core] * len(rows)
    for wrapper in reversed(wrappers):
        training = _wrap(parts[0], wrapper)
        held_out = parts[1:] if _is_for_training_only(training) else [_wrap(part, wrapper) for part in parts[1:]]
        parts = [training, *held_out]
    return dict(zip(positions, map(Subset, parts, rows), strict=True))


def _unwrap(dataset: Dataset) -> tuple[Dataset, list[DerivedDataset]]:
    """The dataset within any wrappers that change its features, and those wrappers from the outside in."""
    wrappers: list[DerivedDataset] = []
    while isinstance(dataset, TransformerDataset | AugmentedDataset | ArraysInFile):
        if not isinstance(dataset, ArraysInFile):
            wrappers.append(dataset)
        dataset = dataset.raw
    return dataset, wrappers


def _refit(
    core: Dataset, rows: list[np.ndarray], preprocessor: AppliesToDataset | None, ignore: Sequence[str], culprit: object
) -> Sequence[Dataset] | None:
    """A copy of ``core`` for each array of ``rows``, fitted on the first; ``None`` if it has nothing to fit."""
    if isinstance(core, TableDataset):
        return core.divide(rows, ignore)
    if isinstance(core, Matrix) and (preprocessor is not None or _has_learnt(core)):
        return _preprocess(core, rows, preprocessor, culprit)
    if isinstance(find_core(core), TableDataset) or _has_learnt(find_core(core)):
        leak = f"What is fitted within the {type(core).__name__} would see the rows that this Split holds out."
        advice = "Give the Split the table or matrix itself. One Split can hold out both valid and test."
        raise InputError(f"{leak} {advice}", culprit, "dataset")
    return None


def _preprocess(
    whole: Matrix, rows: list[np.ndarray], preprocessor: AppliesToDataset | None, culprit: object
) -> list[Matrix]:
    steps: list[tuple[Any, bool]] = []  # Each with whether it is to be fitted.
    if _has_learnt(whole):
        unprepared = whole.get_unprepared()
        if unprepared is None:
            message = "The dataset's preprocessor has learnt from the held-out rows too. Give it to the Split."
            raise InputError(message, culprit, "dataset")
        steps = [(copy.deepcopy(step._unfitted or step), bool(step._unfitted)) for step in take_apart(whole.recipe)[1]]
        whole = unprepared
    if preprocessor is not None:
        steps.append((preprocessor, True))
    parts = [copy.copy(whole) for _ in rows]
    for part, kept in zip(parts, rows, strict=True):
        part.keep_examples(kept)
        for step, learns in steps:
            run_preprocessor(step, part, can_fit=learns and part is parts[0])
    return parts


def _has_learnt(dataset: Any) -> bool:
    """Whether a preprocessor was fitted on these very examples."""
    steps = take_apart(dataset.recipe)[1] if isinstance(dataset, Matrix) else []
    return any(getattr(step, "_unfitted", None) for step in steps)


def _is_for_training_only(wrapper: Dataset) -> bool:
    """Whether it only adds noise. A Binarizer's is for all parts, since a model of binary data can take no other."""
    return isinstance(wrapper, TransformerDataset) and not isinstance(wrapper, Binarizer) and wrapper.is_noise()


def _wrap(dataset: Dataset, like: DerivedDataset) -> Dataset:
    """``dataset`` in a wrapper ``like`` that one."""
    if like.raw is dataset or (isinstance(like.raw, ArraysInFile) and like.raw.raw is dataset):
        return like
    wrapper = copy.copy(like)
    wrapper.raw = dataset
    return wrapper
