"""The base of preprocessors, and the *recipe*: what a model keeps of them, to treat new rows alike."""

import contextlib
import copy
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from learnkit._support.arguments import checked
from learnkit._support.classes import is_ours
from learnkit._support.generators import GENERATORS
from learnkit.datasets.base import Dataset
from learnkit.datasets.file_arrays import Array, map_rows
from learnkit.datasets.identity import hash_rows
from learnkit.datasets.ranges import note_raw_range
from learnkit.errors import InputError
from learnkit.storage.outline import Outliner
from learnkit.storage.snapshot import Snapshot


class AppliesToDataset(Protocol):
    """All that is asked of a preprocessor."""

    def apply(self, dataset: Any, can_fit: bool = False) -> None: ...


class Preprocessor:
    """The base class of preprocessors, which change the features of a dataset once, when it is built.

    A subclass defines :meth:`transform`, and :meth:`fit` if it learns from the data. It then works on files that are
    streamed too, and is kept with the model, which repeats it when it predicts. One that changes more than the features
    overrides :meth:`apply`.

    Example:
        >>> import numpy as np
        >>> from learnkit.datasets import DenseDesignMatrix, Preprocessor
        >>> class DivideByLargest(Preprocessor):
        ...     def fit(self, X):
        ...         self.largest = np.max(X, axis=0)
        ...     def transform(self, X):
        ...         return X / self.largest
        >>> DenseDesignMatrix(X=[[1.0], [4.0]], preprocessor=DivideByLargest(), fit_preprocessor=True).X.tolist()
        [[0.25], [1.0]]
    """

    _unfitted: "Preprocessor | None" = None
    """In a dataset's recipe, this step as it was before it learnt from that dataset."""

    def fit(self, X: Array) -> None:
        """Learn from the training features. By default it does nothing.

        Args:
            X: The features, of shape (examples, dim). If they are streamed from a file, a slice of ``X`` reads just
                those rows, and ``numpy.asarray(X)`` reads all.
        """

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Return a new row for each row of ``X``, worked out from that row alone.

        Args:
            X: A NumPy array of shape (examples, dim), which must be left as it is.
        """
        raise NotImplementedError(f"{type(self).__name__} must define transform or apply.")

    def apply(self, dataset: Any, can_fit: bool = False) -> None:
        """Change the features of a dataset.

        Args:
            dataset: A dataset with ``get_design_matrix`` and ``set_design_matrix``, such as a
                :class:`DenseDesignMatrix`.
            can_fit: Whether to learn from that dataset first.
        """
        if not hasattr(dataset, "set_design_matrix"):
            raise InputError(f"{type(self).__name__} needs a design matrix, which a {type(dataset).__name__} lacks.")
        X = dataset.get_design_matrix()
        with _recording_step(self, dataset, can_fit):
            if can_fit:
                self.fit(X)
            # A file is transformed as it is read, by which time this object may have been fitted to another.
            dataset.set_design_matrix(map_rows(X, _freeze(self).transform))

    def get_recipe(self) -> "Preprocessor | None":
        """Return a copy of what a model needs to treat new rows alike, or ``None`` if the features are left alone."""
        if type(self).transform is Preprocessor.transform:
            return UnrecordedPreprocessor(type(self).__name__)
        return _freeze(self)

    def _can_repeat(self) -> bool:
        return True

    def _describe(self) -> str:
        """A text that is equal for steps that do the same."""
        return take_fingerprint(self)

    def _require_fit(self, fitted: np.ndarray | None, X: np.ndarray) -> np.ndarray:
        name = type(self).__name__
        if fitted is None:
            message = f"{name} has not been fitted. Set fit_preprocessor: true on the first dataset that uses it."
            raise InputError(message, self)
        if fitted.ndim and len(fitted) != X.shape[1]:
            raise InputError(f"{name} was fitted to rows of {len(fitted)} numbers, but these have {X.shape[1]}.", self)
        return fitted


class UnrecordedPreprocessor(Preprocessor):
    """A placeholder in a model's recipe for a step of preprocessing that its file cannot repeat.

    It refuses to transform rows, so that the model is never given raw ones unawares.

    Args:
        name: What the refusal calls the step.
    """

    _learnt: str | None = None
    _step: Preprocessor | None = None
    """The step itself, if it works but cannot be stored."""

    @checked
    def __init__(self, name: str) -> None:
        self.name = name

    def transform(self, X: np.ndarray) -> np.ndarray:
        if self._step is not None:
            return self._step.transform(X)
        raise refuse_raw_rows(self.name, "its file cannot repeat")

    def _can_repeat(self) -> bool:
        return self._step is not None

    def _describe(self) -> str:
        return f"{self.name} {self._learnt}"


class Pipeline(Preprocessor):
    """A preprocessor that applies several others in turn.

    When it is fitted, each learns from what those before it have made.

    Args:
        items: The preprocessors, in order. By default there are none, and nothing is changed.

    Example:
        >>> from learnkit.datasets import DenseDesignMatrix, MakeUnitNorm, Pipeline, RemoveMean
        >>> steps = Pipeline([RemoveMean(), MakeUnitNorm()])
        >>> DenseDesignMatrix(X=[[0.0, 0.0], [6.0, 8.0]], preprocessor=steps, fit_preprocessor=True).X.tolist()
        [[-0.6, -0.8], [0.6, 0.8]]
    """

    @checked
    def __init__(self, items: Sequence[AppliesToDataset] | None = None) -> None:
        self.items: list[Any] = list(items or ())
        for item in self.items:
            _require_preprocessor(item, self, "items")

    def fit(self, X: Array) -> None:
        for item in self.items:
            item.fit(X)
            X = map_rows(X, item.transform)

    def transform(self, X: np.ndarray) -> np.ndarray:
        for item in self.items:
            X = item.transform(X)
        return X

    def apply(self, dataset: Any, can_fit: bool = False) -> None:
        before = dataset.get_recipe()
        steps = []
        for item in self.items:
            earlier = dataset.get_recipe()
            run_preprocessor(item, dataset, can_fit)
            if (recipe := dataset.get_recipe()) is not earlier:
                steps.append(recipe if earlier is None else recipe.items[-1])
        dataset.recipe = chain_recipes(before, chain_recipes(*steps))

    def get_recipe(self) -> Preprocessor | None:
        return chain_recipes(*map(find_recipe, self.items))


def run_preprocessor(preprocessor: AppliesToDataset, dataset: Any, can_fit: bool) -> None:
    """Apply any ``preprocessor``, and add it to the dataset's recipe whether or not it does so itself."""
    _require_preprocessor(preprocessor, dataset, "preprocessor")
    if type(preprocessor).apply in (Preprocessor.apply, Pipeline.apply):  # These see to it.
        preprocessor.apply(dataset, can_fit)
        return
    with _recording_step(preprocessor, dataset, can_fit):
        preprocessor.apply(dataset, can_fit)


@contextlib.contextmanager
def _recording_step(preprocessor: Any, dataset: Any, can_fit: bool) -> Iterator[None]:
    """Add to the recipe of ``dataset`` what ``preprocessor`` does in this block."""
    note_raw_range(dataset)
    before = dataset.get_recipe()
    unfitted = find_recipe(preprocessor)
    is_opaque = isinstance(unfitted, UnrecordedPreprocessor)
    state = take_fingerprint(preprocessor) if can_fit else None
    rows = _hash_examples(dataset) if is_opaque else None
    with getattr(dataset, "being_preprocessed", contextlib.nullcontext)():
        yield
        step = find_recipe(preprocessor)
        if rows is not None and _has_only(dataset, rows):
            step = None  # It has only chosen among the examples.
        learnt = take_fingerprint(preprocessor) if can_fit else None
        if step is not None and learnt != state:
            step._unfitted = unfitted
            if isinstance(step, UnrecordedPreprocessor):
                step._learnt = learnt
        dataset.recipe = chain_recipes(before, step)


def _has_only(dataset: Any, hashes: np.ndarray) -> bool:
    """Whether every example of ``dataset`` is among those with these ``hashes``."""
    own = _hash_examples(dataset)
    return own is not None and bool(np.isin(own, hashes).all())


def _hash_examples(dataset: Any) -> np.ndarray | None:
    X = getattr(dataset, "X", None)
    return hash_rows([X]) if isinstance(X, np.ndarray) and X.dtype.kind in "biuf" else None


def _freeze(step: Preprocessor) -> Preprocessor:
    """A copy that a later fit leaves alone. Ours replace their arrays, but another may change its parts in place."""
    if not is_ours(type(step)):
        with contextlib.suppress(Exception):  # It may hold a lock or a file.
            return copy.deepcopy(step)
    return copy.copy(step)


def take_fingerprint(value: Any) -> str:
    """A short text that changes with the state of ``value``, less any generators and datasets in it."""
    outline = Outliner().outline(Snapshot({}, ignored=(Dataset, *GENERATORS)).of(value))
    return hashlib.sha256(repr(outline).encode(errors="replace")).hexdigest()[:16]


def refuse_raw_rows(name: str, reason: str) -> InputError:
    return InputError(
        f"The model was trained on rows from {name}, which {reason}. Prepare the rows yourself, just as the model "
        "was given them in training, and give --no-preprocessing (in Python, preprocessing=False)."
    )


def _require_preprocessor(value: Any, culprit: object, argument: str) -> None:
    if isinstance(value, type) or not hasattr(value, "apply"):
        raise InputError(f"A preprocessor is an object with apply(dataset, can_fit), not {value!r}.", culprit, argument)


def find_recipe(preprocessor: Any) -> Preprocessor | None:
    """:meth:`Preprocessor.get_recipe`, for any object with ``apply``."""
    if isinstance(preprocessor, Preprocessor):
        return preprocessor.get_recipe()
    return UnrecordedPreprocessor(type(preprocessor).__name__)


def chain_recipes(*recipes: Preprocessor | None) -> Preprocessor | None:
    """One recipe for several in turn."""
    steps = [recipe for recipe in recipes if recipe is not None]
    return Pipeline(steps) if len(steps) > 1 else next(iter(steps), None)
