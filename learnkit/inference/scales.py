"""Refuse input that is plainly not on the scale, or in the units, that the model was trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from learnkit.datasets.origins import as_matrix
from learnkit.datasets.ranges import Range, find_mismatch, sample_rows
from learnkit.datasets.recipes import UnrecordedPreprocessor
from learnkit.datasets.tables.columns import CategoryColumn, Column, NumberColumn
from learnkit.datasets.tables.labels import is_gap
from learnkit.datasets.tables.table import Table, listing
from learnkit.errors import InputError
from learnkit.inference.predictor import Predictor, list_steps
from learnkit.spaces import Conv2DSpace, DataSpecsMapping, VectorSpace
from learnkit.spaces.arrays import as_array
from learnkit.spaces.sequence import one_step

_INSIST = "To take the input as it is, give --any-scale (any_scale=True in Python)."
_FEWEST_RECODED = 10


def check_arrays(predictor: Predictor, X: Any, name: str) -> None:
    """``X`` is as for :meth:`Predictor.run`. Whatever else is wrong with it is left for that to say."""
    model = predictor.model
    # Where a step of training is not repeated, the rows come prepared, and the range is that of raw ones.
    steps = list_steps(predictor.preprocessor)
    are_raw = steps == list_steps(model.recipe) and not any(isinstance(each, UnrecordedPreprocessor) for each in steps)
    if not (model.input_ranges and are_raw):
        return
    try:
        found = _list_matrices(predictor, X)
    except (TypeError, ValueError, LookupError):
        return
    for source, (rows, examples) in found.items():
        stored = model.input_ranges.get(source)
        if stored is None or rows.dtype.kind not in "biuf" or stored.shape[1] not in (1, rows.shape[1]):
            continue
        if mismatch := find_mismatch(stored, sample_rows(rows), examples):
            subject = name if len(found) == 1 else f"{name}'s {source!r}"
            if mismatch.column is not None and stored.shape[1] > 1:
                column = repr(predictor.names[mismatch.column]) if predictor.names else f"{mismatch.column + 1}"
                subject = f"{subject}, column {column},"
            raise InputError(f"{subject} {mismatch.problem}. Scale it as it was then. {_INSIST}")


def check_table(table: Table, columns: Sequence[Column], names: Sequence[str]) -> None:
    """The ``names`` are those in ``table`` of the ``columns`` of a recipe."""
    numbers = {}
    for column, name in zip(columns, table.require(names), strict=True):
        if isinstance(column, CategoryColumn):
            _check_coding(table, column, name)
        elif column.range is not None:
            numbers[name] = column.range, (values := column.read(table, name))
            _check_unit(table, column, name, values)
    if numbers:
        stored, rows = map(np.column_stack, zip(*numbers.values(), strict=True))
        if mismatch := find_mismatch(stored, sample_rows(rows)):
            place = "" if mismatch.column is None else f", column {list(numbers)[mismatch.column]!r},"
            raise InputError(f"{table.name}{place} {mismatch.problem}. Scale it as it was then. {_INSIST}")


def _list_matrices(predictor: Predictor, X: Any) -> dict[str, tuple[np.ndarray, int]]:
    """For each source, a row for each example or step, and the number of examples."""
    source = predictor.model.get_input_source()
    if predictor.takes_rows:
        rows = predictor.flatten(as_array(X))
        return {source: (rows, len(rows))}
    mapping = DataSpecsMapping((predictor.space, source))
    if predictor.takes_sequences and not isinstance(X, tuple):
        steps = np.concatenate([predictor.read_steps(each, "") for each in X])
        return {mapping.flat_specs[1][0]: (steps.reshape(len(steps), -1), len(X))}
    parts = zip(mapping.specs_to_index, mapping.flatten(X, return_tuple=True), strict=True)
    return {
        name: (as_matrix(batch, space), space.count_examples(batch))
        for (space, name), batch in parts
        if isinstance(one_step(space), VectorSpace | Conv2DSpace)
    }


def _check_unit(table: Table, column: NumberColumn, name: str, values: np.ndarray) -> None:
    """A currency may be left out or added. So may a percent sign, where the numbers leave no doubt."""
    assert column.range is not None
    units = table.read_units(name)
    if units is None and not column.unit:
        return
    units = np.full(len(values), "") if units is None else units
    known = Range(*column.range)
    differ = (units != column.unit) & np.isfinite(values) & (values != 0)
    had = f"had {column.unit} in training" if column.unit else "had plain numbers in training"
    if column.unit and (wrong := np.flatnonzero(differ & (units != ""))).size:
        raise table.error_at(wrong[0], name, f"is in another unit, as the column {had}. Convert it. {_INSIST}")
    if (doubtful := np.flatnonzero(differ & ((units == "%") | (column.unit == "%")))).size:
        sizes = np.abs(values[doubtful])
        readings = sizes, sizes / 100 if column.unit else sizes * 100
        lowest = known.small if len(set(sizes)) > 2 else known.least
        as_written, otherwise = (((each >= lowest) & (each <= 3 * known.most)).sum() for each in readings)
        if as_written <= otherwise or sizes.max() > 1.5 * known.most:
            advice = "Add the % sign" if column.unit else "Write it as it was written then"
            row = doubtful[sizes.argmax()]
            meaning = f"{100 * values[row]:g}%" if column.unit else f"{values[row]:g}"
            raise table.error_at(row, name, f"would be read as {meaning}, in a column that {had}. {advice}. {_INSIST}")


def _check_coding(table: Table, column: CategoryColumn, name: str) -> None:
    """Refuse categories that seem renamed: as many as in training, and none of them known."""
    labels = table.read_categories(name)
    found = sorted(label for label in labels.count() if not is_gap(label))
    known = [each for each in column.categories if not is_gap(each)]
    is_alike = 2 <= len(found) == len(known) and len(table) >= max(_FEWEST_RECODED, 2 * len(found))
    if is_alike and (column.find_codes(table, name)[~labels.map(is_gap, bool)] < 0).all():
        problem = f"holds {listing(found)}, but held {listing(known)} in training"
        raise InputError(f"{table.name}, column {name!r}, {problem}. Write them as they were then. {_INSIST}")
