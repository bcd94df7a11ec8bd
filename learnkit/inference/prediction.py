"""A model's answers for raw rows."""

import contextlib
import csv
import functools
import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from learnkit._support.arguments import Fraction, checked
from learnkit._support.atomic import prepare_to_write, write_atomically
from learnkit._support.cells import as_cell
from learnkit.datasets.tables.reading import is_frame
from learnkit.errors import InputError, RunError
from learnkit.inference.examples import Examples, as_frame_if_named, describe_examples
from learnkit.inference.opening import load_if_path
from learnkit.inference.picture_files import list_places
from learnkit.inference.predictor import Predictor, as_probabilities, choose_recipe
from learnkit.inference.scales import check_arrays
from learnkit.inference.sequences import label_steps
from learnkit.models import Model
from learnkit.storage.ownership import refuse_to_replace

if TYPE_CHECKING:
    import pandas as pd

_PREDICTED = re.compile(r"prediction|(prediction|p|score|std)_.*", re.DOTALL)
_SEPARATORS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t"}


@checked
def predict(
    model: Model | str | os.PathLike[str],
    X: Any,
    batch_size: int = 1000,
    *,
    preprocessing: bool = True,
    from_logits: bool | None = None,
    any_scale: bool = False,
    threshold: Fraction | None = None,
    deviation: bool = False,
    **options: Any,
) -> Any:
    """Compute a model's predictions for raw examples, repeating the preprocessing that was fitted in training.

    Args:
        X: The examples: an array of shape (examples, ...), a DataFrame, or the path of a table, ``.npy``, ``.npz`` or
            HDF5 file; for a model of an ``ImageFolder``, also that of a picture or a folder, or a list of those.
            Named columns go by name, if they had names in training. For a model that was trained on a table, an array
            has its columns in the order of ``model.recipe.feature_names``; so with one column of text, a list of texts
            will do. A model of sequences takes a list of them (of texts, if it has a vocabulary), an array (examples,
            time, ...) or a padded tuple ``(data, mask)``.
        from_logits: Whether the model's outputs are logits, to be turned into probabilities. By default they are
            given as they are, and a row whose class depends on the answer is refused.
        any_scale: Whether to take input that is plainly on another scale than in training, such as pixels of 0 to 255
            for a model that saw 0 to 1. By default it is refused.
        threshold: For two classes, the probability from which the second is predicted. By default it is a half.
        deviation: For an :class:`~learnkit.models.Ensemble`, whether to add the standard deviation among its members,
            as ``std_prediction`` or ``std_p_<class>``.

    Returns:
        For a DataFrame or a file, with ``threshold`` or ``deviation``, and for any model that was trained on a table,
        a DataFrame with the columns that
        ``learnkit predict`` writes; it keeps a DataFrame's index. Otherwise the array of outputs, of shape
        (examples, ...). A model with an output for each step of a sequence answers in the form of ``X``, or with a
        list if its outputs for an array differ in length.

    Example:
        >>> from learnkit.analysis import predict
        >>> from learnkit.layers import Linear
        >>> from learnkit.models import MLP
        >>> model = MLP([Linear(1)], nvis=2)
        >>> model.layers[0].set_weights([[1.0], [10.0]])
        >>> predict(model, [[1, 2], [3, 4]]).tolist()
        [[21.0], [43.0]]
    """
    predictor = Predictor(choose_recipe(load_if_path(model), preprocessing), batch_size, from_logits)
    X = as_frame_if_named(X, predictor)
    is_plain = predictor.recipe is None and threshold is None and not deviation
    if is_plain and not (is_frame(X) or isinstance(X, str | os.PathLike) or list_places(X, predictor)):
        if given := [name for name, value in options.items() if value is not None]:
            raise InputError(f"X is an array, so it has no {' or '.join(given)}.")
        if not any_scale:
            check_arrays(predictor, X, "X")
        return _find_probabilities(predictor, X) if from_logits else predictor.run(X)
    return _predict_frame(predictor, describe_examples(X, any_scale=any_scale, **options), threshold, deviation)


def write_predictions(
    model: Path,
    source: Path | list[Path],
    output: Path | TextIO,
    batch_size: int,
    from_logits: bool | None,
    **options: Any,
) -> int:
    """Write a CSV or TSV file, perhaps gzipped, or CSV to a stream, and return the number of rows.

    The other arguments are those of :func:`predict`.
    """
    suffix = Path(output.name.lower().removesuffix(".gz")).suffix if isinstance(output, Path) else ""
    if suffix not in _SEPARATORS:
        raise InputError(f"Predictions are written as .csv or .tsv, plain or .gz, and not as {suffix}.")
    predictor = Predictor(
        choose_recipe(load_if_path(model), options.pop("preprocessing", True)), batch_size, from_logits
    )
    extras = options.pop("threshold", None), options.pop("deviation", False)
    examples = describe_examples(source, **options)
    rows = 0
    with _open_output(output, examples.source) as write:
        for number, frame in enumerate(_stream(predictor, examples, *extras)):
            for name in frame.select_dtypes(exclude=["number", "bool"]):
                frame[name] = frame[name].map(as_cell)
            header = list(map(as_cell, frame.columns)) if number == 0 else False
            if isinstance(header, list) and isinstance(output, Path):
                refuse_to_replace(output, "a table of predictions", functools.partial(_holds_predictions, header))
            write(frame.to_csv(sep=_SEPARATORS[suffix], header=header, index=False, lineterminator="\n"))
            rows += len(frame)
    return rows


def _find_probabilities(predictor: Predictor, X: Any) -> Any:
    """In the form that the logits have. Padding stays zero."""
    if not predictor.gives_steps:
        return as_probabilities(predictor.run_flat(X))
    logits = predictor.run(X)
    if isinstance(logits, tuple):
        data, mask = logits
        return as_probabilities(data) * mask[..., np.newaxis], mask
    return list(map(as_probabilities, logits)) if isinstance(logits, list) else as_probabilities(logits)


def _predict_frame(
    predictor: Predictor, examples: Examples, threshold: float | None, deviation: bool
) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.concat(_stream(predictor, examples, threshold, deviation), ignore_index=True)
    if is_frame(given := examples.source) and not predictor.takes_sequences:
        frame.index = given.index
        ids = examples.id_column or getattr(predictor.recipe, "id_column", None)
        if ids == frame.columns[0] and ids in given.columns:
            frame[ids] = given[ids].array  # They keep their own type.
    return frame


def _stream(
    predictor: Predictor, examples: Examples, threshold: float | None, deviation: bool
) -> Iterator["pd.DataFrame"]:
    """The predictions in order, a piece at a time."""
    done = 0
    is_in_doubt = predictor.from_logits is None and not predictor.gives_probabilities
    for piece in examples.read(predictor):
        answers = predictor.run(piece.inputs)
        outputs = predictor.as_rows(answers)
        ids = piece.ids
        if predictor.gives_steps:
            ids = label_steps(predictor, ids["sequence"], piece.inputs, answers)
        if (wrong := np.flatnonzero(~np.isfinite(outputs).all(1))).size:
            raise RunError(f"The model's output for example {done + wrong[0] + 1} is not finite. Is an input huge?")
        if is_in_doubt and outputs.shape[1] == 1 and predictor.find_classes(outputs):
            _require_clear_classes(outputs[:, 0], done)
        frame = predictor.tabulate(outputs, threshold)
        frame = frame.join(predictor.tabulate_deviations(piece.inputs)) if deviation else frame
        done = done + len(outputs)
        for name, column in reversed(ids.items()):
            frame.insert(0, f"id_{name}" if name in frame else name, column)
        yield frame


def _require_clear_classes(scores: np.ndarray, done: int) -> None:
    """A logit means the second class from 0 up, and a score that was fitted to 0 and 1 does from 0.5 up."""
    if (rows := np.flatnonzero((scores > 0) & (scores <= 0.5))).size:
        raise InputError(
            f"The class of example {done + rows[0] + 1} depends on what its score, {scores[rows[0]]:.2g}, means. "
            "Give --from-logits if the scores are logits, or --no-from-logits if they were fitted to 0 and 1."
        )


def _holds_predictions(columns: list[str], start: bytes) -> bool:
    """Whether a file has predictions, and no other column that these will not have."""
    with contextlib.suppress(zlib.error):
        start = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(start, len(start) * 100)
    line = start.decode("utf-8-sig", "replace").splitlines()[:1]
    names = next(csv.reader(line, delimiter="\t" if "\t" in "".join(line) else ","), [])
    others = [name for name in names if not _PREDICTED.fullmatch(name)]
    first = {"prediction", "prediction_0", *(name for name in columns if name.startswith("prediction_"))}
    return bool(first & set(names)) and set(others) <= set(columns)


@contextlib.contextmanager
def _open_output(path: Path | TextIO, source: Path | list[Path]) -> Iterator[Callable[[str], object]]:
    if not isinstance(path, Path):
        yield path.write
        return
    if path.exists() and isinstance(source, Path) and source.exists() and path.samefile(source):
        raise InputError(f"{path} is the input. Choose another file for the predictions.")
    if path.exists() and not path.is_file() and not path.is_dir():
        raise InputError(f"{path} is not a plain file. Leave out -o to write to standard output.")
    prepare_to_write(path)
    pack = gzip.compress if path.suffix.lower() == ".gz" else bytes
    with write_atomically(path) as file:
        yield lambda text: file.write(pack(text.encode()))
