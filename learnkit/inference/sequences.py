"""Find the sequences in arrays, tables and text, for a model that takes sequences."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learnkit.datasets.tables.recipe import require_targets
from learnkit.datasets.tables.table import Table
from learnkit.datasets.text import read_text_file
from learnkit.errors import InputError
from learnkit.inference.predictor import Predictor
from learnkit.spaces.arrays import as_array
from learnkit.spaces.sequence import as_steps

log = logging.getLogger(__name__)

_PIECE_STEPS = 1 << 15
_BLOCK = 256


class Example(NamedTuple):
    """One sequence. Its ``targets`` are one for the whole, or one for each step."""

    name: Any
    steps: Any
    targets: Any


def gather(
    predictor: Predictor, examples: Iterable[Example], with_targets: bool
) -> Iterator[tuple[list[np.ndarray], dict[str, np.ndarray], np.ndarray | None]]:
    """At least one piece: its sequences, their names, and the targets of the rows that the model will give."""
    piece: list[Example] = []
    steps = 0
    for example in examples:
        if steps >= _PIECE_STEPS:
            yield _join(predictor, piece, with_targets)
            piece = []
            steps = 0
        piece.append(example._replace(steps=predictor.read_steps(example.steps, f"Sequence {example.name}")))
        steps += len(piece[-1].steps)
    yield _join(predictor, piece, with_targets)


def read_arrays(inputs: Any, mask: Any, targets: Any, targets_are_steps: bool) -> Iterator[Example]:
    """The items of a list or an array. Where the ``mask``, which is (examples, time), has a 0, a step is left out."""
    if targets is not None and len(targets) != len(inputs):
        raise InputError(f"There are {len(inputs):,} sequences, but targets for {len(targets):,}.")
    if mask is not None and tuple(mask.shape) != tuple(inputs.shape[:2]):
        raise InputError(f"The inputs have (examples, time) of {inputs.shape[:2]}, but their mask has {mask.shape}.")
    columns = [itertools.repeat(None) if each is None else _iterate(each) for each in (inputs, mask, targets)]
    for index, (steps, real, own) in enumerate(zip(*columns, strict=False)):
        if real is not None:
            if not np.isin(real, (0, 1)).all():
                raise InputError(f"A mask holds only 0 and 1, but that of sequence {index} has other values.")
            steps = steps[real != 0]
            own = own[real != 0] if targets_are_steps and np.shape(own)[:1] == real.shape else own
        yield Example(index, steps, own)


def read_rows(
    predictor: Predictor, pieces: Iterable[tuple[Table, np.ndarray]], id_column: str | None, target: str | None
) -> Iterator[Example]:
    """Each row of the table is a step, and those with one id are a sequence. With no ids, all of them are."""
    width = predictor.space.get_total_dimension()
    found: dict[Any, tuple[list[np.ndarray], list[float]]] = {}
    last: list[int] = []
    for table, rows in pieces:
        if rows.shape[1] != width:
            raise InputError(
                f"{table.name} needs a row for each step, with {width:,} of the model's inputs, but has "
                f"{rows.shape[1]:,}. Name the column that tells the sequences apart with --id-column."
            )
        names = np.zeros(len(rows), int)
        values = np.zeros(len(rows))
        if id_column is not None:
            [column] = table.require([id_column])
            names = table.read_texts(column)
            if (gaps := np.flatnonzero(names == "")).size:
                raise table.error_at(gaps[0], column, "does not say which sequence the row is in. Fill it in.")
        elif (breaks := np.flatnonzero(np.diff(table.rows, prepend=last or table.rows[:1]) > 1)).size:
            raise InputError(
                f"{table.name} has an empty row above row {table.rows[breaks[0]]}. If it divides sequences, "
                "add a column that tells them apart, and name it with --id-column. If not, delete it."
            )
        last = list(table.rows[-1:])
        if target is not None:
            [column] = table.require([target])
            values = table.read_numbers(column)
            require_targets(table, column, np.isnan(values) & predictor.gives_steps)
        for name, row, value in zip(names, rows, values, strict=True):
            steps, targets = found.setdefault(name, ([], []))
            steps.append(row)
            targets.append(value)
    if id_column is None and found:
        log.info("All rows are one sequence, as no column tells any apart.")
    for name, (steps, targets) in found.items():
        if not predictor.gives_steps and len(targets := sorted({each for each in targets if not np.isnan(each)})) != 1:
            raise InputError(f"Sequence {name} needs one target, in one or all of its rows, but has {targets[:5]}.")
        yield Example(name, np.array(steps), targets)


def read_text(predictor: Predictor, path: Path, encoding: str | None, with_targets: bool) -> Iterator[Example]:
    """The text in pieces as long as those of training. The target of each character is the next."""
    labels = predictor.read_steps(read_text_file(path, encoding), str(path))
    inputs = labels[:-1] if with_targets else labels
    size = getattr(predictor.vocabulary, "context", None) or len(labels)
    for index, start in enumerate(range(0, len(inputs), size)):
        yield Example(index, inputs[start : start + size], labels[start + 1 : start + size + 1])


def label_steps(predictor: Predictor, names: np.ndarray, inputs: Any, outputs: Any) -> dict[str, np.ndarray]:
    """The ids of each step of the ``outputs``, which may be more or fewer than those of the ``inputs``."""
    lengths = [len(steps) for steps in outputs]
    steps = np.array([step for length in lengths for step in range(length)], np.int64)
    ids = {"sequence": np.repeat(names, lengths), "step": steps}
    if predictor.vocabulary is not None and lengths == [len(each) for each in inputs]:
        ids["character"] = np.array([*"".join(predictor.vocabulary.decode(each[:, 0]) for each in inputs)])
    return ids


def _iterate(values: Any) -> Iterator[Any]:
    """The items, read from a file a block at a time."""
    for start in range(0, len(values), _BLOCK):
        yield from values[start : start + _BLOCK]


def _join(
    predictor: Predictor, piece: list[Example], with_targets: bool
) -> tuple[list[np.ndarray], dict[str, np.ndarray], np.ndarray | None]:
    inputs = [example.steps for example in piece]
    ids = {"sequence": np.array([example.name for example in piece])}
    if not with_targets:
        return inputs, ids, None
    targets = [_read_targets(example, predictor.gives_steps) for example in piece]
    if len({each.shape[1] for each in targets}) > 1:
        raise InputError("The targets of the sequences are not all of one size.")
    return inputs, ids, np.concatenate(targets) if targets else np.empty((0, 1))


def _read_targets(example: Example, are_steps: bool) -> np.ndarray:
    name = f"The targets of sequence {example.name}"
    targets = as_steps(example.targets if are_steps else [as_array(example.targets)], name)
    if are_steps and len(targets) != len(example.steps):
        raise InputError(f"{name} are {len(targets):,}, but it has {len(example.steps):,} steps.")
    if not np.isfinite(targets).all():
        raise InputError(f"{name} hold NaN or an infinity.")
    return targets.reshape(len(targets), -1)
