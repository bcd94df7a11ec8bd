"""A model and an algorithm as a scikit-learn estimator. Only this package needs scikit-learn."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from learnkit._support.arguments import BelowOne, find_problem, without_hints
from learnkit._support.extras import import_extra
from learnkit.algorithms import SGD, TrainingAlgorithm
from learnkit.datasets import Dataset, DenseDesignMatrix, HeldOut, Split, TableDataset
from learnkit.datasets.tables.reading import is_frame
from learnkit.engine import current_settings, use_settings
from learnkit.errors import InputError, suggest
from learnkit.extensions import MonitorBasedSaveBest, TrainExtension
from learnkit.inference.estimators.nested_settings import change_setting, list_settings
from learnkit.inference.prediction import predict
from learnkit.inference.predictor import Predictor, as_probabilities, for_each_class
from learnkit.inference.scales import check_arrays
from learnkit.inference.table_defaults import Defaults
from learnkit.layers import Layer, Linear, RectifiedLinear, Softmax
from learnkit.loading import load_yaml
from learnkit.models import MLP, Model
from learnkit.models.module_model import as_model
from learnkit.rules import Adam
from learnkit.termination import EpochCounter
from learnkit.train import Train

import_extra("sklearn", "sklearn", "An estimator")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.metrics import mean_squared_error  # noqa: E402
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_FLOATS = [np.float64, np.float32]
_FEWEST_ROWS_TO_SHARE_OUT = 20


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """What the classifier and the regressor share.

    Args:
        algorithm: How to train the model. It needs a ``termination_criterion``. Beside a model of your own, the default
            is 30 epochs of Adam, with a learning rate of 0.01 and batches of 64.
        extensions: The extensions of each training run, as :class:`~learnkit.Train` takes them. With a
            ``MonitorBasedSaveBest`` that has no ``save_path``, the best model is kept in place of the last.
        validation_fraction: The share of the rows to hold out, as the monitoring dataset ``valid``. By default all the
            rows are trained on.
        random_state: The seed for the weights that are yet to be drawn, the batches, the noise and the held-out rows.
            With ``None`` the model's and the algorithm's own seeds hold, so a fit still repeats exactly.
        any_scale: Whether to predict for rows that are plainly on another scale than those given to ``fit``. By default
            they are refused.
    """

    _last_layer: type[Layer]
    model_: Model

    @without_hints
    def __init__(
        self,
        model: Model | None = None,
        algorithm: TrainingAlgorithm | None = None,
        *,
        extensions: Sequence[TrainExtension] | None = None,
        validation_fraction: float = 0.0,
        random_state: int | np.random.RandomState | None = None,
        any_scale: bool = False,
    ) -> None:
        self.model = model
        self.algorithm = algorithm
        self.extensions = extensions
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.any_scale = any_scale

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments, and if ``deep`` the settings inside them, such as ``model__layers__0__dim``."""
        params: dict[str, Any] = super().get_params(deep=False)
        for name in list(params) if deep else ():
            params.update(list_settings(params[name], name))
        return params

    def set_params(self, **params: Any) -> Self:
        """Change arguments, or settings inside them. The objects that were given stay as they are."""
        for key, value in sorted(params.items(), key=lambda item: item[0].count("__")):
            name, *path = key.split("__")
            if name not in (known := self.get_params(deep=False)):
                raise InputError(f"{type(self).__name__} has no parameter {name!r}. {suggest(name, known)}")
            try:
                setattr(self, name, change_setting(copy.deepcopy(self._get_part(name)), path, value) if path else value)
            except InputError as error:
                raise InputError(f"Cannot set {key}. {error}") from None
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _get_part(self, name: str) -> Any:
        """An argument, or what ``None`` stands for."""
        if name == "model" and self.model is None:
            return MLP([RectifiedLinear(100), self._last_layer()])
        if name == "algorithm" and self.algorithm is None:
            return SGD(0.01, batch_size=64, learning_rule=Adam(), termination_criterion=EpochCounter(30))
        return getattr(self, name)

    def _has_defaults(self, rows: int) -> bool:
        """Whether to train what ``learnkit init`` writes."""
        is_bare = self.model is None and self.algorithm is None and not (self.extensions or self.validation_fraction)
        return is_bare and rows >= _FEWEST_ROWS_TO_SHARE_OUT

    def _train_defaults(self, X: np.ndarray, Y: np.ndarray, **options: Any) -> None:
        """As on a table, which scales the columns and the targets."""
        seed = self._begin_fit()
        table = self._as_table(X)
        features, targets = list(table), [f"(target {number})" for number in range(Y.shape[1])]
        table[targets] = Y
        dataset = Split(
            TableDataset(table, targets, None, features, embed=True, **options), bagging=True, seed=seed or 0
        )
        text = Defaults(dataset.get_recipe(), len(dataset)).write(f"target_source: {targets}\n" if targets[1:] else "")
        with use_settings(dataclasses.replace(current_settings(), seed=seed)):
            (run := Train(dataset, **load_yaml(text), seed=seed)).main_loop()
        self.model_ = run.model

    def _as_table(self, X: np.ndarray) -> Any:
        import pandas as pd

        return pd.DataFrame(X, columns=getattr(self, "feature_names_in_", [f"x{index}" for index in range(X.shape[1])]))

    def _begin_fit(self) -> int | None:
        """Check the plain arguments, and return the seed."""
        self.__dict__.pop("model_", None)
        for name, hint in {"validation_fraction": BelowOne, "any_scale": bool}.items():
            if problem := find_problem(hint, getattr(self, name)):
                raise InputError(f"{type(self).__name__}'s {name} {problem}", self, name)
        return None if self.random_state is None else int(check_random_state(self.random_state).randint(2**31))

    def _train(self, dataset: Dataset, widths: Sequence[int]) -> None:
        """Train copies of the parts. The model must have one of these numbers of outputs."""
        seed = self._begin_fit()
        parts = [self._get_part(name) for name in ("model", "algorithm", "extensions")]
        given, algorithm, extensions = copy.deepcopy(parts)  # Together, so that what they share stays shared.
        model: Any = as_model(given, self)
        dataset.column_names = list(getattr(self, "feature_names_in_", ())) or None
        if self.validation_fraction:
            dataset = Split(dataset, valid=self.validation_fraction, seed=seed or 0)
        run = Train(dataset, model, self._require_algorithm(algorithm), extensions=extensions, seed=seed)
        if isinstance(dataset, Split):
            algorithm.monitoring_dataset = algorithm.get_monitoring_datasets() | {"valid": HeldOut(dataset)}
        if seed is not None:
            model.rng, algorithm.rng = (np.random.RandomState([seed, stream]) for stream in range(2))
        model.bind(dataset)
        if (width := model.get_output_space().get_total_dimension()) not in widths:
            raise InputError(
                f"The model has {width} outputs, but y needs {widths[0]}. Leave out its last layer's size."
            )
        run.main_loop()
        kept = (each.best_model for each in run.extensions if isinstance(each, MonitorBasedSaveBest))
        self.model_ = next((each for each in kept if each is not None), model).eval()

    def _require_algorithm(self, algorithm: Any) -> TrainingAlgorithm:
        if not isinstance(algorithm, TrainingAlgorithm):
            raise InputError(f"{type(self).__name__} needs a TrainingAlgorithm, not {type(algorithm).__name__}.")
        never_stops = type(algorithm).continue_learning is TrainingAlgorithm.continue_learning and not self.extensions
        if algorithm.termination_criterion is None and never_stops:
            raise InputError("Give the algorithm a termination_criterion, or fit would never return.")
        return algorithm

    def _run(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        predictor = Predictor(self.model_)
        if predictor.names and is_frame(X) and set(predictor.names) <= set(X.columns):
            X = X[predictor.names]
        X = validate_data(self, X, dtype=_FLOATS, reset=False)
        if predictor.recipe is not None:
            frame = predict(self.model_, self._as_table(X), any_scale=self.any_scale)
            return np.asarray(frame.select_dtypes("floating"))
        if not self.any_scale:
            check_arrays(predictor, X, "X")
        return predictor.run_flat(X)


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A neural network as a scikit-learn classifier, for use in pipelines, searches and cross-validation.

    With no ``model``, ``algorithm``, ``extensions`` or ``validation_fraction``, and 20 rows or more, it trains the
    ensemble that ``learnkit init`` writes, which scales the columns by itself.

    Otherwise each ``fit`` trains fresh copies of ``model`` and ``algorithm``. For ``set_params`` and searches, the
    settings inside those have names such as ``model__layers__0__dim`` and ``algorithm__learning_rate``.

    Args:
        model: A model with an output for each class, or for two classes with one. Outputs that go beyond 0 to 1
            are read as logits or as scores fitted to 0 and 1, whichever suits the training rows better.
            Beside other arguments, the default is an MLP of 100 rectifiers and a softmax.

    Attributes:
        model_: The trained model, with its ``monitor``. Its outputs are in the order of ``classes_``.
        classes_: The labels, sorted.

    Example:
        >>> from learnkit.analysis.estimators import Classifier
        >>> classifier = Classifier().fit([[-2], [-1], [1], [2]], ["cold", "cold", "warm", "warm"])
        >>> classifier.predict([[-1.5], [1.5]]).tolist()
        ['cold', 'warm']
    """

    _last_layer = Softmax

    def fit(self, X: Any, y: Any) -> Self:
        """Train on ``X``, of shape (examples, features), with a label of any type for each example in ``y``."""
        X, y = validate_data(self, X, y, dtype=_FLOATS)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if (size := len(self.classes_)) < 2:
            raise InputError("A classifier needs two classes or more, but y has only one class.")
        if self._has_defaults(len(X)):
            self._gives_logits = False
            self._train_defaults(X, labels[:, np.newaxis], classes=list(range(size)))
            return self
        self._train(DenseDesignMatrix(X=X, y=labels, y_labels=size), [2, 1] if size == 2 else [size])
        outputs = Predictor(self.model_).run_flat(X)
        errors = [mean_squared_error(np.eye(size)[labels], _read_scores(outputs, each)) for each in (False, True)]
        self._gives_logits = bool((outputs.min() < 0 or outputs.max() > 1) and errors[1] < errors[0])
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities of ``classes_`` for the rows of ``X``, as an array of shape (examples, classes)."""
        outputs = self._run(X)
        return _read_scores(outputs, self._gives_logits)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest of ``classes_`` for each row of ``X``, as an array of shape (examples,)."""
        best = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[best])


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A neural network as a scikit-learn regressor, for one target or several.

    It is fitted and searched over as :class:`Classifier` is. The default ensemble scales the targets. Any other model
    learns them as they are, so scale large ones first, as scikit-learn's ``TransformedTargetRegressor`` does.

    Args:
        model: A model with an output for each target. Beside other arguments, the default has 100 rectifiers.

    Attributes:
        model_: The trained model, with its ``monitor``.

    Example:
        >>> from learnkit.analysis.estimators import Regressor
        >>> regressor = Regressor().fit([[-2], [-1], [1], [2]], [-4, -2, 2, 4])
        >>> regressor.predict([[-1.5], [1.5]]).round().tolist()
        [-3.0, 3.0]
    """

    _last_layer = Linear

    def fit(self, X: Any, y: Any) -> Self:
        """Train on ``X``, of shape (examples, features), and ``y``, of shape (examples,) or (examples, targets)."""
        X, y = validate_data(self, X, y, dtype=_FLOATS, multi_output=True, y_numeric=True)
        self._target_shape = y.shape[1:]
        targets = y.reshape(len(y), -1).astype(np.float64)
        if self._has_defaults(len(X)):
            self._train_defaults(X, targets, task="regression")
        else:
            self._train(DenseDesignMatrix(X=X, y=targets), [targets.shape[1]])
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The predicted targets for the rows of ``X``, with as many axes as ``y`` had in ``fit``."""
        return self._run(X).astype(np.float64).reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _read_scores(outputs: np.ndarray, are_logits: bool) -> np.ndarray:
    """The probability of each class."""
    scores = for_each_class((as_probabilities(outputs) if are_logits else outputs).astype(outputs.dtype))
    scores = scores.clip(np.finfo(scores.dtype).tiny)
    return np.asarray(scores / scores.sum(1, keepdims=True))  # Sigmoids, one for each class, add up to anything.
