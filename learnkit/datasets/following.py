"""See that the model, its training set and its monitoring sets all have one recipe."""

import logging
from typing import Any

import numpy as np

from learnkit.datasets.base import Dataset
from learnkit.datasets.derived import find_core
from learnkit.datasets.matrix import Matrix
from learnkit.datasets.probing import preserving_rng_state
from learnkit.datasets.recipes import chain_recipes
from learnkit.datasets.steps import describe_encoding, do_the_same, name_steps, take_apart, with_steps
from learnkit.datasets.stored_transformer import StoredTransformer
from learnkit.datasets.tables.recipe import TableRecipe
from learnkit.datasets.torch_dataset import is_torch_transform
from learnkit.errors import InputError
from learnkit.spaces.arrays import as_array

log = logging.getLogger(__name__)

_SAMPLE = 500


def follow_model(dataset: Dataset, recipe: Any) -> None:
    """Prepare ``dataset`` by the ``recipe`` that a model's weights were trained with, or refuse."""
    if recipe is None:
        return
    dataset.take_recipe(recipe, extend=True)
    own = dataset.get_recipe()
    if isinstance(recipe, TableRecipe) and isinstance(own, TableRecipe) and None in (recipe.target, own.target):
        recipe = with_steps(recipe, take_apart(recipe)[1])
        recipe.target, recipe.further_targets = own.target, own.further_targets
    if difference := _find_difference(own, recipe, "the model's earlier training set"):
        raise InputError(
            f"This dataset {difference}, so the model's weights do not suit it. Prepare it as the earlier one was. "
            "To use the weights all the same, set model.recipe = None first.",
            dataset,
        )


def follow_training_set(dataset: Any, training_set: Any) -> None:
    """Prepare the monitoring set ``dataset`` as ``training_set`` was, or refuse."""
    if dataset is training_set:
        return
    if hasattr(dataset, "follow"):
        dataset.follow(training_set)
    if not (isinstance(dataset, Dataset) and isinstance(training_set, Dataset)):
        return
    recipe = training_set.get_recipe()
    core = find_core(dataset)
    if recipe is None and getattr(type(find_core(training_set)), "get_recipe", None) in (None, Dataset.get_recipe):
        return  # Its class does not say what it does to its rows.
    if isinstance(core, Matrix) and core is not find_core(training_set):
        if core is dataset and core.recipe is None and _looks_prepared(core, training_set, recipe):
            log.info("A monitoring set is taken as it is, since its rows are already like the preprocessed ones.")
            return
        dataset.take_recipe(recipe, extend=True)
    own = dataset.get_recipe()
    if not any(isinstance(step, StoredTransformer) for step in take_apart(recipe)[1]):
        # To monitor distorted examples is a way to measure robustness.
        own = with_steps(own, [step for step in take_apart(own)[1] if not isinstance(step, StoredTransformer)])
    if difference := _find_difference(own, recipe, "the training set"):
        raise InputError(
            f"This monitoring set {difference}, so its channels would mislead. Give it the training set's own "
            "preprocessor, without fit_preprocessor, and wrap the two alike. A class of your own says what it does "
            "in get_recipe.",
            dataset,
        )


def _find_difference(recipe: Any, wanted: Any, other: str) -> str | None:
    encoding, steps = take_apart(recipe)
    their_encoding, theirs = take_apart(wanted)
    if isinstance(encoding, TableRecipe) != isinstance(their_encoding, TableRecipe):
        return f"is a table, unlike {other}" if isinstance(encoding, TableRecipe) else f"is no table, unlike {other}"
    if isinstance(encoding, TableRecipe) and describe_encoding(encoding) != describe_encoding(their_encoding):
        return f"has other columns or classes than {other}"
    # In PyTorch it is usual for training and validation to have different transforms.
    steps, theirs = ([step for step in each if not is_torch_transform(step)] for each in (steps, theirs))
    if do_the_same(steps, theirs):
        return None
    if name_steps(steps) == name_steps(theirs):
        return f"has its {name_steps(steps)} set or fitted otherwise than {other}"
    return f"is preprocessed by {name_steps(steps)}, but {other} by {name_steps(theirs)}"


def _looks_prepared(dataset: Matrix, training_set: Dataset, recipe: Any) -> bool:
    """Whether rows that nothing is known of were preprocessed by hand, so that to do it again would plainly harm."""
    encoding, steps = take_apart(recipe)
    if encoding is not None or not steps or not len(dataset) or "features" not in dataset.get_sources():
        return False
    if not isinstance(find_core(training_set), Matrix):
        return False
    given = _take_rows(dataset)
    wanted = _take_rows(training_set)
    if given.shape[1] != wanted.shape[1]:
        return False
    try:
        again = np.asarray(chain_recipes(*steps).transform(given.copy()))  # type: ignore[union-attr]
    except InputError:
        return False

    def measure(rows: np.ndarray) -> float:
        return float(np.mean(abs(rows.mean(0) - wanted.mean(0)) + abs(rows.std(0) - wanted.std(0))))

    return again.shape == given.shape and measure(again) > max(2 * measure(given), wanted.std(0).mean() / 2)


def _take_rows(dataset: Dataset) -> np.ndarray:
    with preserving_rng_state(dataset):
        rows = np.unique(np.linspace(0, len(dataset) - 1, _SAMPLE).astype(np.int64))
        return as_array(dataset.get(["features"], rows)[0]).reshape(len(rows), -1).astype(np.float64)
