"""Read raw examples for a trained model, a piece at a time, from whatever holds them."""

import contextlib
import dataclasses
import logging
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learnkit.datasets import DenseDesignMatrix
from learnkit.datasets.origins import require_same_order
from learnkit.datasets.tables.columns import NumberColumn, Surprises
from learnkit.datasets.tables.conventions import ReadOptions
from learnkit.datasets.tables.media import find_folder
from learnkit.datasets.tables.reading import is_frame, stream_table
from learnkit.datasets.tables.recipe import TableRecipe, report_surprises, require_targets
from learnkit.datasets.tables.table import Table, count_piece_rows
from learnkit.datasets.tables.targets import find_unlabelled, report_unlabelled
from learnkit.errors import InputError, suggest
from learnkit.inference.array_files import is_array_file, open_array, open_mask
from learnkit.inference.media import count_rows_at_once, encode_table
from learnkit.inference.picture_files import list_places, read_pictures
from learnkit.inference.predictor import Predictor, unpad
from learnkit.inference.scales import check_arrays, check_table
from learnkit.inference.sequences import Example, gather, read_arrays, read_rows, read_text
from learnkit.loading import load
from learnkit.spaces.arrays import as_array

log = logging.getLogger(__name__)

_PIECE_NUMBERS = 1 << 20


class Piece(NamedTuple):
    """Consecutive examples. The ``inputs`` are encoded, but have not been through the model's preprocessor."""

    inputs: np.ndarray | list[np.ndarray]
    ids: dict[str, np.ndarray]
    targets: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Examples:
    """A source of raw examples, with what is needed to read it.

    Args:
        source: A table, ``.npy``, ``.npz`` or HDF5 file, a saved design matrix, a DataFrame or an array.
        targets: For evaluation: a column of the table, an array of the file, an ``.npy`` file or an array.
        id_column: The column that names the rows; by default, the one that did in training.
        key: The array of an HDF5 or ``.npz`` file that holds the inputs.
        split: The named split of an HDF5 file in Fuel's layout.
        options: How to read a table.
        any_scale: Whether to take examples that are plainly on another scale than those of training.
        other_targets: The columns that hold the targets of the model's other heads, and so are no inputs.
    """

    source: Any
    targets: Any = None
    id_column: str | None = None
    key: str | None = None
    split: str | None = None
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    any_scale: bool = False
    other_targets: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return str(self.source) if _is_path(self.source) else "The DataFrame" if is_frame(self.source) else "The array"

    def read(self, predictor: Predictor, with_targets: bool = False) -> Iterator[Piece]:
        """The examples in order, in at least one piece. What surprised the encodings is logged at the end."""
        if _is_path(self.source) and ".pkl" in Path(self.source).suffixes[-2:]:
            yield from self._open_dataset(predictor).read(predictor, with_targets)
            return
        if (named := as_frame_if_named(self.source, predictor)) is not self.source:
            yield from dataclasses.replace(self, source=named).read(predictor, with_targets)
            return
        if places := list_places(self.source, predictor):
            if any(each is not None for each in (self.targets, self.id_column, self.key, self.split)):
                raise InputError(
                    "Pictures go by their paths and subfolders, and have no target, id_column, key or split."
                )
            yield from map(Piece._make, read_pictures(places, predictor, with_targets))
            return
        for piece in self._read_pieces(predictor, with_targets):
            if not self.any_scale:
                check_arrays(predictor, piece.inputs, self.name)
            yield piece

    def _read_pieces(self, predictor: Predictor, with_targets: bool) -> Iterator[Piece]:
        is_table = is_frame(self.source) or (_is_path(self.source) and not is_array_file(Path(self.source)))
        self._refuse_idle_options(is_table)
        if predictor.takes_sequences:
            found = self._read_sequences(predictor, with_targets, is_table)
            yield from map(Piece._make, gather(predictor, found, with_targets))
            return
        surprises = Surprises()
        yield from (self._read_table if is_table else self._read_arrays)(predictor, with_targets, surprises)
        report_surprises(self.name, surprises)

    def _refuse_idle_options(self, is_table: bool) -> None:
        if self.id_column is not None and not is_table:
            raise InputError(f"{self.name} is no table, so it has no id_column.")
        for option in ("key", "split"):
            if getattr(self, option) is not None and (is_table or not _is_path(self.source)):
                raise InputError(f"{self.name} is {'a table' if is_table else 'a single one'}, so it has no {option}.")

    def _open_dataset(self, predictor: Predictor) -> "Examples":
        """The arrays of a saved design matrix, which is how Pylearn2's projects kept their test sets."""
        if not isinstance(dataset := load(self.source), DenseDesignMatrix):
            raise InputError(f"{self.name} holds a {type(dataset).__name__}, not a DenseDesignMatrix of examples.")
        if dataset.get_recipe() is not None and predictor.preprocessor is not None:
            raise InputError(f"{self.name} is preprocessed, and the model would do that again. Give the raw examples.")
        require_same_order(predictor.names, dataset)
        return dataclasses.replace(self, source=dataset.X, targets=dataset.y if self.targets is None else self.targets)

    def _read_sequences(self, predictor: Predictor, with_targets: bool, is_table: bool) -> Iterator[Example]:
        source = self.source
        targets = self.targets
        if is_table and predictor.vocabulary is not None and not is_frame(source):
            if targets is not None or self.id_column is not None:
                raise InputError(f"{self.name} is read as text, so it has no column of targets or ids.")
            return read_text(predictor, Path(source), self.options.encoding, with_targets)
        if is_table:
            self._require_target_column(targets, with_targets)
            named = list(filter(None, [self.id_column, targets]))
            tables = stream_table(source, named, self.options, [self.id_column] if self.id_column else [])
            rows = ((table, _read_numbers(table, named)) for table in tables)
            return read_rows(predictor, rows, self.id_column, targets)
        mask = None
        if _is_path(source):
            path = Path(source)
            source = open_array(path, self.key, self.split)
            mask = open_mask(path, self.key, self.split)
        elif isinstance(source, tuple):
            predictor.space.validate(source)
            source = unpad(predictor.space, source)
            if predictor.gives_steps and isinstance(targets, tuple):
                targets = unpad(predictor.model.get_output_space(), targets)
        if not hasattr(source, "__len__") or getattr(source, "shape", None) == ():
            raise InputError(f"The model takes a list of sequences, not a single {type(source).__name__}.")
        if with_targets and targets is None and len(source) and isinstance(source[0], str):
            labels = [predictor.read_steps(text, f"Text {index}") for index, text in enumerate(source)]
            source = [each[:-1] for each in labels]
            targets = [each[1:] for each in labels]
        elif with_targets and not isinstance(targets, list):
            targets = self._open_targets(len(source))
        return read_arrays(source, mask, targets, predictor.gives_steps)

    def _require_target_column(self, target: Any, is_needed: bool) -> None:
        if target is not None and not isinstance(target, str):
            raise InputError("The targets of a table are one of its columns. Give that column's name.")
        if is_needed and target is None:
            advice = "In a file with no header, the first is called 'column 1'."
            raise InputError(f"Say which column of {self.name} holds the targets, with --target. {advice}")

    def _read_table(self, predictor: Predictor, with_targets: bool, surprises: Surprises) -> Iterator[Piece]:
        recipe = predictor.recipe
        target = self.targets
        if target is None and recipe and recipe.target:
            target = recipe.target.name
        self._require_target_column(target, with_targets)
        id_column = self.id_column or (recipe.id_column if recipe and not with_targets else None)
        others = list(filter(None, [id_column, target]))
        labelled = [*filter(None, [id_column]), *(recipe.list_labelled() if recipe else ())]
        encoding = recipe.conventions.get("encoding") if recipe else None
        unlabelled = 0
        tables = stream_table(self.source, [*(predictor.names or ()), *others], self.options, labelled, encoding)
        for table in _cut_up(tables, count_rows_at_once(predictor.model)) if predictor.takes_media else tables:
            table = recipe.align(table) if recipe else table
            if with_targets and recipe and recipe.target:
                table.conventions.inherit(recipe.conventions, recipe.missing_values)
                gaps = find_unlabelled(table, table.require([target], "target")[0], recipe.classes or ())
                table = table.take(~gaps) if gaps.any() else table
                unlabelled += int(gaps.sum())
            if recipe is None:
                inputs = _read_numbers(table, [*others, *filter(table.find, self.other_targets)], predictor.names)
            else:
                inputs = self._encode(predictor, table, surprises)
            if id_column and not self.id_column and table.find(id_column) is None:
                log.warning("%s has no column %r, so the predictions have no ids.", self.name, id_column)
                id_column = None
            ids = {id_column: table.read_texts(*table.require([id_column]))} if id_column else {}
            targets = _read_targets(predictor, table, target) if with_targets else None
            if with_targets and recipe and isinstance(recipe.target, NumberColumn) and not self.any_scale:
                check_table(table, [recipe.target], [target])
            yield Piece(inputs, ids, targets)
        report_unlabelled(self.name, unlabelled)

    def _encode(self, predictor: Predictor, table: Table, surprises: Surprises) -> np.ndarray:
        recipe: TableRecipe = predictor.model.recipe
        inputs = recipe.encode_features(table, surprises)
        if not self.any_scale:
            check_table(table, recipe.features, [column.name for column in recipe.features])
        if predictor.takes_media:
            return encode_table(predictor.model, table, inputs, find_folder(self.source), surprises)
        return inputs

    def _read_arrays(self, predictor: Predictor, with_targets: bool, surprises: Surprises) -> Iterator[Piece]:
        recipe = predictor.recipe
        source = self.source
        if predictor.takes_media and isinstance(source, list):
            # As objects, since fixed-width text would make each as long as the longest.
            source = np.frompyfunc(_mend_text, 1, 1)(np.array(source, object))
        inputs = open_array(Path(source), self.key, self.split) if _is_path(source) else _as_rows(source, "examples")
        if len(inputs.shape) < 2:  # One example, unless an example is one number.
            width = len(recipe.feature_names) if recipe else predictor.space.get_total_dimension()
            inputs = np.asarray(inputs).reshape((-1, 1) if width == 1 else (1, -1))
        targets = self._open_targets(len(inputs)) if with_targets else None
        width = max(1, math.prod(inputs.shape[1:]))
        size = count_piece_rows(width) if recipe else max(1, _PIECE_NUMBERS // width)
        size = count_rows_at_once(predictor.model) if predictor.takes_media else size
        for start in range(0, len(inputs) or 1, size):
            X = inputs[start : start + size]
            y = None if targets is None else targets[start : start + size]
            if recipe is not None:
                X = self._encode(predictor, self._as_table(X, recipe.feature_names, start), surprises)
                if y is not None and recipe.target is not None:
                    y = recipe.encode_targets(self._as_table(y.reshape(len(y), -1), [recipe.target.name], start))
            for values, what in ((X, "an input"), (y, "a target")):
                if values is not None and values.dtype.kind == "f" and not np.isfinite(values).all():
                    place = np.argwhere(~np.isfinite(values))[0]
                    problem = f"has {what} of {values[tuple(place)]}, which is not a finite number"
                    raise InputError(f"{self.name}: the example at index {start + place[0]} {problem}.")
            yield Piece(X, {}, y)

    def _open_targets(self, examples: int) -> Any:
        given = self.targets
        if _is_path(given) and Path(given).is_file():
            targets = open_array(Path(given), None, None, are_targets=True)
        elif given is not None and not _is_path(given):
            targets = _as_rows(given, "targets")
        elif _is_path(self.source) and Path(self.source).suffix.lower() != ".npy":
            targets = open_array(Path(self.source), given and str(given), self.split, are_targets=True)
        else:
            absent = "" if given is None else f"There is no file {given}. "
            raise InputError(f"{absent}{self.name} holds no targets. Give an .npy file of them, with --target.")
        if not targets.shape or len(targets) != examples:
            raise InputError(f"{self.name} has {examples:,} examples, but the targets have shape {targets.shape}.")
        return targets

    def _as_table(self, rows: np.ndarray, names: list[str], start: int) -> Table:
        import pandas as pd

        if rows.shape[1:] != (len(names),):
            raise InputError(
                f"{self.name} has rows of shape {rows.shape[1:]}, but needs these {len(names)} columns, "
                f"in order: {', '.join(names)}."
            )
        [table] = stream_table(pd.DataFrame(rows, columns=names).infer_objects(), names, self.options)
        table.name = self.name
        table.rows += start
        return table


def as_frame_if_named(X: Any, predictor: Predictor | None = None) -> Any:
    """A DataFrame of a Series, a dict or records, whose columns must not be taken by position. Else ``X``."""
    if predictor is not None and predictor.model.reads_pictures:
        return list(X) if isinstance(X, Iterator) or getattr(X, "ndim", None) == 1 else X  # Paths, as from a glob.
    if predictor is not None and not predictor.names:
        return X
    import pandas as pd

    if isinstance(X, pd.Series):
        if predictor and predictor.takes_media and len(names := predictor.names or []) == 1 and names[0] not in X.index:
            return X.to_frame(names[0])
        is_named = predictor is None or predictor.recipe or X.index.inferred_type == "string"
        return X.to_frame().T.infer_objects() if is_named else X
    if isinstance(X, dict):
        return pd.DataFrame(X if any(map(np.ndim, X.values())) else [X])
    are_records = X.dtype.names if isinstance(X, np.ndarray) else isinstance(X, list) and X and isinstance(X[0], dict)
    return pd.DataFrame(X) if are_records else X


def describe_examples(source: Any, target: Any = None, /, **options: Any) -> Examples:
    """:class:`Examples` from flat keyword arguments."""
    own = {name: options.pop(name, None) for name in ("id_column", "key", "split")}
    own["any_scale"] = bool(options.pop("any_scale", False))
    known = [field.name for field in dataclasses.fields(ReadOptions)]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"There is no option {unknown[0]!r}. {suggest(unknown[0], [*own, *known])}")
    for name in options.keys() & {"missing_values", "not_missing"}:
        options[name] = list(map(str, np.ravel(np.array(options[name] or (), object))))
    source = Path(source).expanduser() if _is_path(source) else source
    return Examples(source, target, options=ReadOptions(**options), **own)


def _mend_text(cell: Any) -> Any:
    """Half of a surrogate pair, as is left of an emoji that was cut, is no Unicode."""
    return cell.encode(errors="replace").decode() if isinstance(cell, str) else cell


def _cut_up(tables: Iterable[Table], rows: int) -> Iterator[Table]:
    return (table.take(slice(start, start + rows)) for table in tables for start in range(0, len(table) or 1, rows))


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _as_rows(values: Any, what: str) -> np.ndarray:
    try:
        return as_array(values)
    except ValueError:
        raise InputError(f"The {what} are not all of one size.") from None


def _read_numbers(table: Table, besides: list[str], names: list[str] | None = None) -> np.ndarray:
    """The columns of these ``names``. Where the model or the table has none, the others in the order they stand in."""
    others = table.require(besides)
    columns = []
    is_by_name = names and (table.has_names or all(map(table.find, names)))
    names = table.require(names) if names and is_by_name else [name for name in table.columns if name not in others]
    for name in names:
        values = table.read_numbers(name)
        columns.append(values)
        if (gaps := np.flatnonzero(np.isnan(values))).size:
            raise table.error_at(gaps[0], name, "is a gap, which this model has no way to fill.")
    rows = np.column_stack(columns) if columns else np.empty((len(table), 0))
    if (np.abs(rows) >= 2**53).any():  # Doubles no longer hold every integer.
        with contextlib.suppress(ValueError, OverflowError):
            return np.array([list(map(int, table.read_texts(name))) for name in names], np.int64).T
    return rows


def _read_targets(predictor: Predictor, table: Table, name: Any) -> np.ndarray | None:
    if predictor.recipe is not None and predictor.recipe.target is not None:
        return predictor.recipe.encode_targets(table, name)
    [name] = table.require([name])
    values = table.read_numbers(name)
    require_targets(table, name, np.isnan(values))
    return values
