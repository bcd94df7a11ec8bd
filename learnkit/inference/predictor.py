"""A trained model, with all that lies between raw rows and its answers."""

import copy
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from learnkit._support.logits import find_logits
from learnkit.datasets.augmentation import CentralWindow
from learnkit.datasets.recipes import Pipeline, refuse_raw_rows
from learnkit.datasets.steps import name_steps
from learnkit.datasets.tables.columns import NumberColumn
from learnkit.datasets.tables.recipe import TableRecipe
from learnkit.datasets.text import Vocabulary
from learnkit.datasets.values import check_values, read_numbers
from learnkit.engine.modes import evaluating
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.layers.trainable import defines_fprop
from learnkit.models import Ensemble, Model
from learnkit.models.heads import list_target_models
from learnkit.spaces import Batch, Conv2DSpace, IndexSpace, SequenceSpace, Space, VectorSpace
from learnkit.spaces.arrays import as_array, as_tensor, map_batch, name_dtype
from learnkit.spaces.prepared import PreparedSpace, as_raw
from learnkit.spaces.sequence import one_step, shape_steps
from learnkit.spaces.simple import CHANNELS_FIRST, CHANNELS_LAST, reorder_axes

if TYPE_CHECKING:
    import pandas as pd

_IMAGES_AT_ONCE = 128


class Predictor:
    """Runs ``model`` in evaluation mode on examples as its training set held them, before any preprocessing.

    ``from_logits`` says whether scores are logits, which no model shows by itself; ``None`` leaves that open.
    """

    def __init__(self, model: Model, batch_size: int = 1000, from_logits: bool | None = None) -> None:
        if not isinstance(model, Model):
            raise InputError(f"Predictions need a model, not a {type(model).__name__}.")
        if not defines_fprop(model):
            raise InputError(f"{type(model).__name__} defines no fprop, so it has no outputs to predict.")
        if batch_size < 1:
            raise InputError(f"The batch size must be at least 1, but it is {batch_size}.")
        if model.prepared_by:
            raise refuse_raw_rows(model.prepared_by, "cannot be repeated")
        self.model = model
        self.batch_size = batch_size
        self.space = model.get_input_space()
        self.recipe = model.recipe if isinstance(model.recipe, TableRecipe) else None
        self.names = self.recipe.feature_names if self.recipe else model.input_names
        """Those of the raw columns, if they had any in training."""
        self.vocabulary = model.recipe if isinstance(model.recipe, Vocabulary) else None
        fitted = None if self.vocabulary else model.recipe
        self.preprocessor: Any = self.recipe.preprocessor if self.recipe else fitted
        self.takes_media = bool(self.recipe and self.recipe.media)
        """Whether it is of a table with texts or pictures, whose rows ``media.encode_table`` makes whole."""
        if self.takes_media:
            self.preprocessor = None
        self.takes_sequences = isinstance(self.space, SequenceSpace)
        self.gives_steps = self.takes_sequences and isinstance(model.get_output_space(), SequenceSpace)
        self.takes_rows = isinstance(self.space, VectorSpace | Conv2DSpace | IndexSpace) or self.takes_media
        self.takes_integers = isinstance(self.space, VectorSpace) and self.space.dtype == "int64"
        self._dtype = next((each.dtype for each in model.get_params() if each.is_floating_point()), None)
        self.reads_files = model.reads_pictures and isinstance(self.space, PreparedSpace)
        """Whether it has its own way with picture files. Rows are then what that makes of them."""
        raw = as_raw(self.space)
        self.images = model.image_space or (raw if isinstance(raw, Conv2DSpace) else None)
        """The raw examples seen as images, if they are any."""
        window = next((step for step in list_steps(self.preprocessor) if isinstance(step, CentralWindow)), None)
        if self.images and window and window.image_shape:
            self.images = Conv2DSpace(window.image_shape[:2], window.image_shape[2], axes=self.images.axes)
        stored = model.stored_space
        # A view converter keeps images channel by channel. Every other way from images to rows goes pixel by pixel.
        are_by_channel = stored is None or (isinstance(stored, VectorSpace) and bool(model.image_space))
        self.row_axes = CHANNELS_FIRST if are_by_channel else CHANNELS_LAST
        self.from_logits = from_logits
        if from_logits and (self.gives_probabilities or self.gives_values):
            what = "values of a regression" if self.gives_values else "probabilities already"
            raise InputError(f"The model's outputs are {what}, not logits. Leave out --from-logits.")

    @property
    def gives_values(self) -> bool:
        """Whether the model is known to be a regression."""
        return self.recipe is not None and [type(each) for each in self.recipe.targets] == [NumberColumn]

    @functools.cached_property
    def for_targets(self) -> "list[Predictor]":
        """One for each of a table's targets, if it has several."""
        views = [each for each in list_target_models(self.model) if each is not self.model]
        return [Predictor(each, self.batch_size) for each in views]

    @functools.cached_property
    def gives_probabilities(self) -> bool:
        """Whether the outputs are the probabilities of classes. A single column is that of the second of two."""
        probe = self.space.get_origin_batch(1)
        output = self._fprop(probe + 1 if isinstance(self.space, VectorSpace | Conv2DSpace) else probe)
        if isinstance(space := self.model.get_output_space(), SequenceSpace):
            output = space.get_steps(output)
        if not isinstance(output, torch.Tensor) or output.ndim != 2:
            return False
        logits = find_logits(output)
        if output.shape[1] == 1:
            return logits is not None
        if logits is not None:  # Several sigmoids have logits too.
            return torch.allclose(output, logits.softmax(-1))
        return bool(output.min() > 0 and abs(output.sum() - 1) < 1e-6)

    def run(self, X: Any) -> Any:
        """The model's outputs. ``X`` holds rows, images or sequences, or else is a batch in the input space."""
        if self.preprocessor is not None and not self.takes_rows:
            raise refuse_raw_rows(name_steps(list_steps(self.preprocessor)), f"cannot be repeated in {self.space}")
        if self.takes_sequences and not isinstance(X, tuple):
            outputs = self._run_sequences(X)
            are_alike = self.gives_steps and len({len(steps) for steps in outputs}) == 1
            return np.stack(outputs) if are_alike and hasattr(X, "ndim") else outputs
        return self.run_batch(self._prepare(X) if self.takes_rows else map_batch(as_tensor, X))

    def run_batch(self, inputs: Batch) -> Batch:
        """The outputs for tensors in the input space, which need no preprocessing."""
        space = self.space
        try:
            size = space.batch_size(inputs)
        except TypeError as error:
            raise InputError(f"The input does not fit the model. {error}") from None
        pieces = [slice(start, start + self.batch_size) for start in range(0, size, self.batch_size)]
        outputs = [self._fprop(space.take(inputs, piece)) for piece in pieces]
        return self._join(outputs)

    def run_flat(self, X: Any) -> np.ndarray:
        """:meth:`run`, with one row of outputs for each example, or for each step of each sequence."""
        return self.as_rows(self.run(X))

    def as_rows(self, outputs: Any) -> np.ndarray:
        space = self.model.get_output_space()
        if self.gives_steps:
            rows = [steps.reshape(len(steps), -1) for steps in outputs]
            return np.concatenate(rows) if rows else np.empty((0, space.get_total_dimension()))
        try:
            return as_array(
                space.convert(map_batch(as_tensor, outputs), VectorSpace(space.get_total_dimension(), dtype=None))
            )
        except InputError:
            raise InputError(f"The model's outputs, in {space}, are not one row for each example.") from None

    def find_classes(self, outputs: np.ndarray) -> list[Any] | None:
        """The names of the classes that ``outputs`` choose between, if they do."""
        width = outputs.shape[1]
        if self.vocabulary is not None and len(self.vocabulary) == width:
            return list(self.vocabulary.characters)
        if self.recipe is None or self.recipe.target is None:
            classifies = self.gives_probabilities or self.from_logits or getattr(self.model, "classifies", False)
            names = self.model.class_names or ()
            return list(names if len(names) == max(2, width) else range(max(2, width))) if classifies else None
        classes = self.recipe.classes
        return classes if classes is not None and len(classes) == max(2, width) else None

    def restore_units(self, outputs: np.ndarray) -> np.ndarray:
        """The ``outputs`` of a regression in the target's own units."""
        if self.recipe and self.gives_values and outputs.shape[1] == 1:
            return np.asarray(self.recipe.restore_units(outputs.astype(np.float64)))
        return outputs

    def tabulate(self, outputs: np.ndarray, threshold: float | None = None) -> "pd.DataFrame":
        """``prediction``, and for a classifier ``p_<class>``; ``score_<class>`` if those are no probabilities.

        With several targets, the name of each follows the first word, as in ``p_<target>_<class>``.
        """
        import pandas as pd

        frames = []
        for own in self.for_targets:
            view: Any = own.model
            part = outputs[:, view.columns]
            frame = own.tabulate(part, threshold if len(own.find_classes(part) or ()) == 2 else None)
            words = [name.partition("_") for name in frame.columns]
            frames.append(frame.set_axis([f"{kind}_{view.target_source}{_}{rest}" for kind, _, rest in words], axis=1))
        if frames:
            return pd.concat(frames, axis=1)
        classes = self.find_classes(outputs)
        if threshold is not None and (len(classes or ()) != 2 or not (self.gives_probabilities or self.from_logits)):
            raise InputError("A threshold needs a model that gives the probabilities of two classes.")
        if classes is None:
            names = [f"prediction_{number}" for number in range(outputs.shape[1])]
            return pd.DataFrame(self.restore_units(outputs), columns=names if len(names) > 1 else ["prediction"])
        outputs = as_probabilities(outputs) if self.from_logits else outputs
        scores = for_each_class(outputs)
        prefix = "p" if self.gives_probabilities or self.from_logits else "score"
        frame = pd.DataFrame(scores, columns=[f"{prefix}_{name}" for name in classes])
        chosen = scores.argmax(1) if threshold is None else (scores[:, 1] >= threshold).astype(int)
        frame.insert(0, "prediction", np.array(classes if self.vocabulary else _as_own_type(classes))[chosen])
        return frame

    def tabulate_deviations(self, X: Any) -> "pd.DataFrame":
        """For each column of numbers that :meth:`tabulate` gives, ``std_<column>``: how far the members differ."""
        import pandas as pd

        if not isinstance(self.model, Ensemble):
            raise InputError("Only the members of an Ensemble have a deviation.")
        frames = []
        for index in range(len(self.model.members)):
            with self.model.speaking(slice(index, index + 1)):
                frames.append(self.tabulate(self.run_flat(X)).select_dtypes(["float32", "float64"]))
        deviations = np.std(frames, axis=0, ddof=min(1, len(frames) - 1))
        return pd.DataFrame(deviations, columns=[f"std_{name}" for name in frames[0].columns])

    def read_steps(self, sequence: Any, name: str) -> np.ndarray:
        """One sequence, or a text, as an array (time, ...) that is known to suit the model."""
        space: Any = one_step(self.space)
        if isinstance(sequence, str) and self.vocabulary is not None:
            try:
                sequence = self.vocabulary.encode(sequence) if sequence else sequence
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        labels = space.max_labels if isinstance(space, IndexSpace) else None
        return np.asarray(check_values(shape_steps(space, sequence, name), labels, name, None, "X"))

    def flatten_images(self, images: torch.Tensor, axes: Sequence[str | int]) -> torch.Tensor:
        """``images`` with these ``axes``, as rows laid out like those of training."""
        return reorder_axes(images, axes, self.row_axes).flatten(1)

    def arrange_rows(self, rows: torch.Tensor, dtype: torch.dtype | None) -> Batch:
        """Preprocessed ``rows`` as the vectors or images that the model takes."""
        space: Any = copy.copy(as_raw(self.space))
        space.dtype = name_dtype(dtype) or space.dtype
        if not isinstance(space, Conv2DSpace):
            return space.cast(rows)
        layout = Conv2DSpace(space.shape, space.num_channels, axes=self.row_axes)
        return layout.convert(rows.reshape(layout.get_batch_shape(rows.shape[0])), space)

    def _run_sequences(self, sequences: Any) -> Any:
        """The outputs without padding: a row for each sequence, or a list with an array (time, ...) for each."""
        if not hasattr(sequences, "__len__") or isinstance(sequences, dict):
            raise InputError(f"The model takes a list of sequences, not a {type(sequences).__name__}.")
        space: Any = self.space
        arrays = [self.read_steps(each, f"Sequence {index}") for index, each in enumerate(sequences)]
        starts = range(0, len(arrays), self.batch_size)
        outputs = [self._fprop(space.pad(arrays[start : start + self.batch_size])) for start in starts]
        if not self.gives_steps:
            return self._join(outputs)
        return [steps for batch in outputs for steps in unpad(self.model.get_output_space(), batch)]

    def _join(self, outputs: list[Batch]) -> Batch:
        space = self.model.get_output_space()
        return map_batch(as_array, space.join(outputs) if outputs else space.get_origin_batch(0))

    def _fprop(self, batch: Batch) -> Batch:
        device = find_device(self.model)
        batch = map_batch(lambda part: part.to(device, self._dtype if part.is_floating_point() else None), batch)
        with evaluating(self.model), torch.no_grad():
            return self.model.fprop(batch)

    def _prepare(self, X: Any) -> Batch:
        if self.takes_media or (self.reads_files and np.ndim(X) == 2):
            return VectorSpace(np.shape(X)[1]).convert(as_tensor(X), self.space)
        if self.reads_files:
            raise InputError("The model reads picture files in its own way, so give it their paths.")
        rows = self.flatten(np.asarray(read_numbers(X, "X", None, "X")).reshape(np.shape(X)))
        check_values(rows, None, "X", None, "X")
        if self.preprocessor is not None and len(rows):
            rows = self.preprocessor.transform(rows)
        space = as_raw(self.space)
        width = space.get_total_dimension()
        if rows.shape[1] != width and len(rows):
            raise InputError(
                f"The model takes {width:,} numbers for each example, but the input has {rows.shape[1]:,}."
            )
        rows = rows.reshape(len(rows), width)
        if isinstance(space, IndexSpace) or self.takes_integers:
            if not np.array_equal(rows, labels := rows.astype(np.int64)):
                raise InputError("The model takes whole numbers, but the input has others.")
            space.validate(labels)
            return as_tensor(labels)
        batch = self.arrange_rows(as_tensor(rows), self._dtype)
        if not isinstance(self.space, PreparedSpace):
            return batch
        pieces = (
            space.take(batch, slice(start, start + _IMAGES_AT_ONCE))
            for start in range(0, len(rows) or 1, _IMAGES_AT_ONCE)
        )
        return torch.cat(list(map(self.space.prepare, pieces)))

    def flatten(self, X: np.ndarray) -> np.ndarray:
        """``X`` as rows, laid out as in training."""
        if X.ndim < 2:  # One example, unless an example is one number.
            return X.reshape(-1, 1) if self.space.get_total_dimension() == 1 else X.reshape(1, -1)
        if X.ndim == 2:
            return X
        images = self.images
        X = X[..., np.newaxis] if X.ndim == 3 and images is not None and images.num_channels == 1 else X
        if images is None:
            return X.reshape(len(X), int(np.prod(X.shape[1:])))
        own = [self.space.axes] if isinstance(self.space, Conv2DSpace) else []
        for axes in [images.axes, *own, CHANNELS_LAST, CHANNELS_FIRST]:
            given = Conv2DSpace(images.shape, images.num_channels, axes=axes)
            if X.ndim == 4 and X.shape == given.get_batch_shape(given.count_examples(X)):
                return as_array(self.flatten_images(as_tensor(X), axes))
        wanted = ", ".join(map(str, images.get_batch_shape("examples")))
        raise InputError(f"The model takes images of shape ({wanted}), but the input has shape {X.shape}.")


def choose_recipe(model: Model, preprocessing: bool) -> Model:
    """``model``; or without ``preprocessing``, a view of it that knows nothing of raw rows."""
    if preprocessing or not isinstance(model, Model):
        return model
    bare = object.__new__(type(model))
    keeps_columns = model.input_names and len(model.input_names) == model.get_input_space().get_total_dimension()
    vars(bare).update(vars(model), recipe=None, input_names=model.input_names if keeps_columns else None)
    bare.input_ranges = bare.prepared_by = None
    return bare


def list_steps(preprocessor: Any) -> list[Any]:
    """The preprocessors that a recipe applies, in turn."""
    if type(preprocessor) is Pipeline:
        return [step for item in preprocessor.items for step in list_steps(item)]
    return [] if preprocessor is None else [preprocessor]


def unpad(space: Space, batch: Batch) -> list[np.ndarray]:
    """The real steps of each sequence in ``(data, mask)``."""
    data, mask = map(as_array, batch)
    step: Any = one_step(space)
    examples = np.moveaxis(data, step.get_batch_axis() + 1, 0)
    return [steps[real != 0] for steps, real in zip(examples, mask.T, strict=True)]


def as_probabilities(logits: np.ndarray, independent: bool = False) -> np.ndarray:
    """The softmax of each row; the sigmoid, if the columns are ``independent`` or there is only one."""
    tensor = torch.tensor(logits, dtype=torch.float64)
    return as_array(tensor.sigmoid() if independent or logits.shape[-1] == 1 else tensor.softmax(-1))


def for_each_class(scores: np.ndarray) -> np.ndarray:
    """``scores`` with a column for each class. A single one is that of the second of two."""
    return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores


def _as_own_type(classes: list[Any]) -> list[Any]:
    """Classes that were whole numbers as numbers again, so that they compare equal with the user's."""
    names = list(map(str, classes))
    if all(name.removeprefix("-").isdecimal() and len(name) < 18 and str(int(name)) == name for name in names):
        return list(map(int, names))
    return [name == "True" for name in names] if set(names) == {"False", "True"} else names
