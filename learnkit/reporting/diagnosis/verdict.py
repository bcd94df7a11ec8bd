"""Whether a table's model is any good: its score on held-out rows beside simpler models', and what it goes by."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from learnkit.algorithms import TrainingAlgorithm
from learnkit.datasets import Dataset, TableRecipe
from learnkit.datasets.ranges import spread_rows
from learnkit.inference.baselines import predict_constant, predict_linear
from learnkit.inference.importance import measure_importance
from learnkit.inference.media import count_rows_at_once, list_parts, read_dataset
from learnkit.inference.predictor import Predictor, as_probabilities, for_each_class
from learnkit.inference.two_classes import judge_probabilities
from learnkit.layers.encoders import Features
from learnkit.models import Ensemble, Model
from learnkit.models.ensemble import Visit
from learnkit.models.heads import list_target_models
from learnkit.reporting.channels import rank_dataset
from learnkit.spaces import ColumnSpace, Space
from learnkit.spaces.arrays import as_array

_MOST_ROWS = 20_000
_MOST_ROWS_TO_SHUFFLE = 1000
_MOST_COLUMNS_TO_SHUFFLE = 300
_MOST_INPUTS_FOR_LINEAR = 1000
_LEAST_CHANCE = 1e-7
_ALL = slice(None)


def judge_table(model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> list[dict[str, Any]]:
    """The facts for each target, if ``model`` was trained on a table and some of its rows were held out."""
    monitored = algorithm.get_monitoring_datasets().items()
    held_out = {name: each for name, each in monitored if each is not dataset and name != "train"}
    if not (isinstance(model.recipe, TableRecipe) and model.recipe.targets and held_out):
        return []
    name = min(held_out, key=rank_dataset)
    visits = model.list_visits(held_out[name]) if isinstance(model, Ensemble) else None
    training = None if visits else dataset
    visits = visits or [(held_out[name], contextlib.nullcontext)]
    views = [each for each in list_target_models(model) if each.get_target_source() in held_out[name].get_sources()]
    trials = [_Trial(view, visits, algorithm) for view in views]
    return [{"dataset": name, **trial.judge(training)} for trial in trials if trial.has_rows(training)]


class _Trial:
    """The model of one target, on the parts of a held-out set. With bagging, other members answer for each part.

    A row counts as much as it did in the cost.
    """

    def __init__(self, model: Model, visits: Sequence[Visit], algorithm: TrainingAlgorithm) -> None:
        self._predictor = Predictor(model)
        self._predictor.preprocessor = None  # A dataset's rows have been through it.
        self._model, self._recipe, self._blocks = model, model.recipe, [block for _, block in visits]
        self._cost = getattr(algorithm, "cost", None)
        self._trained = algorithm.model
        """It has kept what a frozen network made of the examples."""
        self._columns = _describe_columns(model)
        self._most_rows = _MOST_ROWS if self._columns else min(_MOST_ROWS, 4 * count_rows_at_once(model))
        parts = [self._read(part, self._most_rows // len(visits) or 1) for part, _ in visits]
        self._X, self._y, self._counts = map(np.concatenate, zip(*parts, strict=True))
        self._folds = np.repeat(np.arange(len(parts)), [len(y) for _, y, _ in parts])

    def has_rows(self, training: Dataset | None) -> bool:
        """Whether there are some to judge on, and others for the simpler models to learn from."""
        if training is None:
            return len(np.unique(self._folds)) > 1
        return len(self._y) > 1 and len(self._read(training, self._most_rows)[1]) > 0

    def judge(self, training: Dataset | None) -> dict[str, Any]:
        """The simpler models learn from the ``training`` set, or else from the other parts."""
        X, y, counts, folds = self._X, self._y, self._counts, self._folds
        if training is not None:
            X, y, counts = map(np.concatenate, zip((X, y, counts), self._read(training, self._most_rows), strict=True))
            folds = np.append(folds, [-1] * (len(y) - len(folds)))
        classes = self._recipe.classes and len(self._recipe.classes)
        answers = self._answer(self._X, self._folds)
        scores = {"model": self._score(answers)}
        if self._columns and X.shape[1] <= _MOST_INPUTS_FOR_LINEAR:
            tried = predict_linear(X, self._columns, y, folds, classes, counts)
            scores["linear"] = min(map(self._score, tried), key=lambda it: next(iter(it.values())))
        scores["constant"] = self._score(predict_constant(y, folds, classes, counts))
        facts = {"target": self._recipe.target.name, "rows": len(self._y), "scores": scores}
        facts["is_weighted"] = bool(np.ptp(counts))
        if classes == 2:
            metrics, further = judge_probabilities(answers[:, 1], answers[:, 1], self._y)
            facts |= {"positive": self._recipe.classes[1], **metrics, **further}
        is_plain = (
            self._recipe.preprocessor is None
            and self._columns
            and (self._recipe.features or self._recipe.feature_names[1:])
        )
        if is_plain and len(self._recipe.features) <= _MOST_COLUMNS_TO_SHUFFLE:
            rows = spread_rows(len(self._y), _MOST_ROWS_TO_SHUFFLE)

            def find_loss(X: np.ndarray) -> float:
                return next(iter(self._score(self._answer(X, self._folds[rows]), rows).values()))

            facts["importance"] = measure_importance(self._predictor, self._X[rows], find_loss, shuffles=1)
        return facts

    def _read(self, dataset: Dataset, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Inputs, targets and weights of rows from all over it, less those that lack this target or do not count."""
        rows = spread_rows(len(dataset), most)
        sources = [self._model.get_target_source(), getattr(self._cost, "weights_source", None)]
        y, *weights = map(as_array, dataset.get(list(filter(None, sources)), rows))
        is_mixed = self._predictor.takes_media
        X = read_dataset(self._trained, dataset, rows) if is_mixed else as_array(dataset.get(["features"], rows)[0])
        is_known = y[:, 0] >= 0 if self._recipe.classes else ~np.isnan(y[:, 0])
        X, y = X[is_known], y[is_known, 0]
        counts = weights[0][is_known, 0].astype(np.float64) if weights else np.ones(len(y))
        if self._recipe.classes and isinstance(by_class := getattr(self._cost, "class_weights", None), Tensor):
            counts *= as_array(by_class)[y.astype(np.int64)]
        return X[counts > 0], y[counts > 0], counts[counts > 0]

    def _answer(self, X: np.ndarray, folds: np.ndarray) -> np.ndarray:
        parts = []
        for fold, (start, stop) in enumerate(itertools.pairwise(np.searchsorted(folds, range(len(self._blocks) + 1)))):
            with self._blocks[fold]():
                parts += [self._predictor.run_flat(X[start:stop]).astype(np.float64)] if stop > start else []
        outputs = np.concatenate(parts)
        if not self._recipe.classes:
            return outputs
        return for_each_class(outputs if self._predictor.gives_probabilities else as_probabilities(outputs))

    def _score(self, answers: np.ndarray, rows: np.ndarray | slice = _ALL) -> dict[str, float]:
        """The first is the loss."""
        y = self._y[rows]

        def mean(values: np.ndarray) -> float:
            return float(np.average(values, weights=self._counts[rows])) + 0.0

        if self._recipe.classes:
            right = answers[np.arange(len(y)), y.astype(np.int64)].clip(_LEAST_CHANCE)
            return {"log loss": mean(-np.log(right)), "accuracy": mean(answers.argmax(1) == y)}
        error, variance = mean((answers[:, 0] - y) ** 2), mean((y - mean(y)) ** 2)
        r2 = round(1 - error / variance, 8) + 0.0 if np.ptp(y) else 0.0
        return {"RMSE": error**0.5 * self._recipe.target.scale, "R2": r2}


def _describe_columns(model: Model) -> Space | None:
    """The space of its rows, unless some of their numbers are tokens or pixels, which mean nothing one by one."""
    if not model.recipe.media:
        return model.get_input_space()
    kinds: list[Any] = []
    for space, source in list_parts(model):
        if source in model.recipe.media and not isinstance(getattr(space, "preparation", None), Features):
            return None
        kinds += space.columns if isinstance(space, ColumnSpace) else ["number"] * space.get_total_dimension()
    return ColumnSpace(kinds)
