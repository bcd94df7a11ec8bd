"""Pylearn2's cross-validation, as one phase for each fold. ``learnkit sweep`` is today's way."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from learnkit._support.arguments import Count, Natural, checked
from learnkit._support.atomic import prepare_to_write
from learnkit._support.extras import import_extra
from learnkit.algorithms import TrainingAlgorithm
from learnkit.datasets import Dataset, DenseDesignMatrix
from learnkit.datasets.recipes import AppliesToDataset
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.extensions import MonitorBasedSaveBest, TrainExtension
from learnkit.models import Model
from learnkit.storage.ownership import refuse_to_replace
from learnkit.storage.pickler import save_model
from learnkit.train import Train

_Part = Literal["train", "valid", "test"]


class DatasetCV:
    """The folds of a cross-validation, each of which divides a dataset into parts at given rows.

    Args:
        dataset: The examples to divide.
        subset_iterator: For each fold, the rows of ``train`` and ``test``, or of ``train``, ``valid`` and ``test``.
        preprocessor: A preprocessor, of which each fold applies a copy to all its parts.
        fit_preprocessor: Whether that copy learns from the fold's ``train``.
        which_set: The parts to keep. By default all are kept.
    """

    _stratified: ClassVar[bool] = False
    _has_valid: ClassVar[bool] = False

    @checked
    def __init__(
        self,
        dataset: DenseDesignMatrix,
        subset_iterator: Iterable[Sequence[Any]],
        preprocessor: AppliesToDataset | None = None,
        fit_preprocessor: bool = False,
        which_set: _Part | Sequence[_Part] | None = None,
    ) -> None:
        self.dataset, self.subset_iterator = dataset, list(subset_iterator)
        self.preprocessor, self.fit_preprocessor = preprocessor, fit_preprocessor
        self.which_set = [which_set] if isinstance(which_set, str) else which_set

    def __iter__(self) -> Iterator[dict[str, Dataset]]:
        for subsets in self.subset_iterator:
            parts: dict[str, Dataset] = {}
            preprocessor = copy.deepcopy(self.preprocessor)
            names = ("train", "valid", "test") if len(subsets) == 3 else ("train", "test")
            for name, rows in zip(names, subsets, strict=True):
                parts[name] = part = copy.copy(self.dataset)
                vars(part).pop("yaml_src", None)  # It describes the whole.
                part.keep_examples(np.arange(len(part))[rows])
                if preprocessor is not None:
                    part.apply_preprocessor(preprocessor, self.fit_preprocessor and name == "train")
            yield {name: part for name, part in parts.items() if name in (self.which_set or names)}

    def _divide(self, kind: str, classes: np.ndarray, **arguments: Any) -> list[tuple[np.ndarray, ...]]:
        """Have scikit-learn do it, as Pylearn2 did."""
        library = import_extra("sklearn.model_selection", "sklearn", "Pylearn2's cross-validation")
        try:
            splitter = getattr(library, f"Stratified{kind}" if self._stratified else kind)(**arguments)
            return list(splitter.split(classes, classes))
        except ValueError as error:
            raise InputError(f"{type(self).__name__} cannot divide the examples: {error}", self) from None

    def _read_classes(self, dataset: DenseDesignMatrix) -> np.ndarray:
        if not self._stratified:
            return np.zeros(len(dataset))
        if dataset.y is None:
            raise InputError(f"{type(self).__name__} needs a dataset with targets.", self, "dataset")
        y = np.asarray(dataset.y).reshape(len(dataset), -1)
        return y[:, 0] if y.shape[1] == 1 else np.asarray(y.argmax(1))


class DatasetKFold(DatasetCV):
    """Folds in which each stretch of the examples is in turn the ``test`` part, and the rest is ``train``.

    Args:
        n_folds: The number of stretches, and so of folds.
        shuffle: Whether to put the examples in a random order before dividing them.
    """

    @checked
    def __init__(
        self,
        dataset: DenseDesignMatrix,
        n_folds: Count = 3,
        shuffle: bool = False,
        random_state: Seed | None = None,
        **kwargs: Any,
    ) -> None:
        if n_folds < 2 + self._has_valid:
            raise InputError(f"{type(self).__name__} needs at least {2 + self._has_valid} folds.", self, "n_folds")
        order = {"shuffle": True, "random_state": make_rng(random_state, 0)} if shuffle else {}
        folds = self._divide("KFold", self._read_classes(dataset), n_splits=n_folds, **order)
        if self._has_valid:
            following = zip(folds, [*folds[1:], folds[0]], strict=True)
            folds = [(np.setdiff1d(train, valid), valid, test) for (train, test), (_, valid) in following]
        super().__init__(dataset, folds, **kwargs)


class StratifiedDatasetKFold(DatasetKFold):
    """Folds like those of :class:`DatasetKFold`, with the same mix of classes in each part."""

    _stratified = True


class DatasetValidationKFold(DatasetKFold):
    """Folds like those of :class:`DatasetKFold`, with the stretch after the ``test`` part as ``valid``."""

    _has_valid = True


class StratifiedDatasetValidationKFold(DatasetKFold):
    """Folds like those of :class:`DatasetValidationKFold`, with the same mix of classes in each part."""

    _stratified = _has_valid = True


class DatasetShuffleSplit(DatasetCV):
    """Folds that each divide the examples at random into ``train`` and ``test``.

    Args:
        n_iter: The number of folds.
        test_size: The size of ``test``, as a share of the examples or a whole number of them.
        train_size: The size of ``train``, in the same way. By default it has all the other examples.
    """

    @checked
    def __init__(
        self,
        dataset: DenseDesignMatrix,
        n_iter: Count = 10,
        test_size: float = 0.1,
        train_size: float | None = None,
        random_state: Seed | None = None,
        **kwargs: Any,
    ) -> None:
        sizes = {"test_size": test_size, "train_size": train_size, "random_state": make_rng(random_state, 0)}
        folds = self._divide("ShuffleSplit", self._read_classes(dataset), n_splits=n_iter, **sizes)
        super().__init__(dataset, folds, **kwargs)


class StratifiedDatasetShuffleSplit(DatasetShuffleSplit):
    """Folds like those of :class:`DatasetShuffleSplit`, with the same mix of classes in each part."""

    _stratified = True


class MonitorBasedSaveBestCV:
    """An extension of :class:`TrainCV` that keeps the best model of each fold.

    Args:
        channel_name: The channel by which models are judged.
        save_path: Where to save the list of the best models. By default it is not saved.
        store_best_model: This has no effect, since the best models are always kept in memory.
        higher_is_better: Whether the highest value is the best. By default the channel says.
        tag_key: If given, each model's ``tag`` has its best value under ``<tag_key>-<fold>``.
        save_folds: Whether each best model also goes to a file of its own, ``<stem>-<fold>.pkl``.
    """

    @checked
    def __init__(
        self,
        channel_name: str,
        save_path: str | None = None,
        store_best_model: bool = False,
        higher_is_better: bool | None = None,
        tag_key: str | None = None,
        save_folds: bool = False,
    ) -> None:
        self.channel_name, self.save_path, self.higher_is_better = channel_name, save_path, higher_is_better
        self.tag_key, self.save_folds = tag_key, save_folds
        self._keepers: list[MonitorBasedSaveBest] = []

    def setup(self, trainers: Sequence[Train]) -> None:
        if self.save_path is not None:
            trainers[0].extensions.append(_Writable(self.save_path, allow_overwrite=True))
        for fold, trainer in enumerate(trainers):
            path = _name_fold(self.save_path, fold) if self.save_folds else None
            tag = self.tag_key and f"{self.tag_key}-{fold}"
            keeper = MonitorBasedSaveBest(
                self.channel_name, path, store_best_model=True, higher_is_better=self.higher_is_better, tag_key=tag
            )
            self._keepers.append(keeper)
            trainer.extensions.append(keeper)

    def on_save(self, trainers: Sequence[Train]) -> None:
        if self.save_path is not None:
            save_model(os.path.expanduser(self.save_path), [keeper.best_model for keeper in self._keepers])


class TrainCV(list[Train]):
    """A cross-validation, as a list with a :class:`~learnkit.Train` for each fold that monitors all its parts.

    Args:
        dataset_iterator: The folds, such as a :class:`DatasetKFold`.
        model: The model, which each fold copies, or a model for each fold.
        algorithm: The training algorithm, which each fold copies. With none, the model trains itself.
        save_path: Where to save the list of the models after the last fold. By default it is not saved.
        save_freq: With ``save_folds``, how many epochs pass between saves of a fold's model.
        extensions: The extensions of training, which each fold copies.
        allow_overwrite: Whether a file that is already at ``save_path`` may be replaced.
        save_folds: Whether each model also goes to a file of its own, ``<stem>-<fold>.pkl``.
        cv_extensions: Objects with ``setup(trainers)`` and ``on_save(trainers)``, which see all the folds.
    """

    @checked
    def __init__(
        self,
        dataset_iterator: Any,
        model: Model | Sequence[Model],
        algorithm: TrainingAlgorithm | None = None,
        save_path: str | None = None,
        save_freq: Natural = 0,
        extensions: Sequence[TrainExtension] | None = None,
        allow_overwrite: bool = True,
        save_folds: bool = False,
        cv_extensions: Sequence[Any] | None = None,
    ) -> None:
        self.save_path = save_path and os.path.expanduser(save_path)
        self.cv_extensions = list(cv_extensions or ())
        folds = list(dataset_iterator)
        models = model if isinstance(model, Sequence) else [model] * len(folds)
        if len(models) != len(folds):
            raise InputError(f"There are {len(folds)} folds, but {len(models)} models.", self, "model")
        if not folds or any("train" not in parts for parts in folds):
            raise InputError("Each fold needs a part called train.", self, "dataset_iterator")
        for fold, parts in enumerate(folds):
            own_model, own_algorithm, own_extensions = copy.deepcopy((models[fold], algorithm, extensions))
            if own_algorithm is not None:
                own_algorithm.monitoring_dataset = parts
            path = _name_fold(self.save_path, fold) if save_folds else None
            freq = save_freq if path else 0
            self.append(Train(parts["train"], own_model, own_algorithm, path, freq, own_extensions, allow_overwrite))
        if self.save_path is not None:
            self[0].extensions.append(_Writable(self.save_path, allow_overwrite))
        for extension in self.cv_extensions:
            extension.setup(self)
        self[-1].observers.append(_SaveAll(self))

    @property
    def trainers(self) -> list[Train]:
        """The ``Train`` of each fold."""
        return self

    def main_loop(self, time_budget: float | None = None) -> None:
        """Train each fold in turn, for at most ``time_budget`` seconds each."""
        for train in self:
            train.main_loop(time_budget)
        if self[-1].stop_reason is None:
            self.save()

    def save(self) -> None:
        """Call the ``on_save`` of the ``cv_extensions``, and write the list of the models to ``save_path``."""
        for extension in self.cv_extensions:
            extension.on_save(self)
        if self.save_path is not None:
            save_model(self.save_path, [train.model for train in self])


class _Writable(TrainExtension):
    """Fails before the first fold, if it would fail after the last."""

    def __init__(self, path: str, allow_overwrite: bool) -> None:
        self.path, self.allow_overwrite = os.path.expanduser(path), allow_overwrite

    def before_training(self) -> None:
        if not self.allow_overwrite and os.path.exists(self.path):
            raise InputError(f"{self.path} exists, and allow_overwrite is off.")
        refuse_to_replace(self.path)
        prepare_to_write(self.path)


class _SaveAll(TrainExtension):
    def __init__(self, folds: TrainCV) -> None:
        self._folds = folds

    def after_training(self) -> None:
        self._folds.save()


def _name_fold(path: str | None, fold: int) -> str | None:
    return path and f"-{fold}".join(os.path.splitext(path))
