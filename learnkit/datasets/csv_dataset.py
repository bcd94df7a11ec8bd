"""A CSV file of numbers alone, with the targets first."""

import logging
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Interval

from learnkit._support.arguments import Count, checked
from learnkit.datasets.base import keeps_methods
from learnkit.datasets.conversion import Converter, convert_labels
from learnkit.datasets.dense import DefaultViewConverter, DenseDesignMatrix
from learnkit.datasets.files import find_input
from learnkit.datasets.recipes import AppliesToDataset
from learnkit.datasets.tables.conventions import ReadOptions
from learnkit.datasets.tables.header import find_names
from learnkit.datasets.tables.notation import BLANKS
from learnkit.datasets.tables.table import Table
from learnkit.datasets.tables.text import TextFile, read_text, split_rows
from learnkit.engine import Seed
from learnkit.errors import InputError
from learnkit.spaces import IndexSpace, Space
from learnkit.spaces.simple import CHANNELS_LAST

log = logging.getLogger(__name__)

_Share = Annotated[float, Interval(gt=0, lt=1)]
_SURELY_NUMBERED = 5
_COMMENT = re.compile(r"#(?!N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!).*")
"""A spreadsheet's error would otherwise pass for a comment, and its row be lost."""
_ADVICE = "TableDataset reads text, dates and missing values too."


class CSVDataset(DenseDesignMatrix):
    r"""A dataset read from a text file of numbers, with one example to a line and its targets first.

    The numbers are taken as they are. For a table with text, dates or gaps, or to name the target column and have the
    others standardised, use :class:`TableDataset`.

    Args:
        path: The file. Empty lines are skipped, and so is all that follows a ``#``.
        task: For ``classification`` the targets must be labels from 0 up. For ``regression`` they are any numbers.
        expect_labels: Whether the file has targets. If not, every column is a feature.
        expect_headers: Whether the first line names the columns; by default it does, unless it holds numbers. A model
            that is trained on named columns takes them by name when it predicts.
        delimiter: What separates the numbers, or ``None`` for any white space.
        start_fraction: In place of ``start`` and ``stop``, keep this share of the examples, from the beginning.
        end_fraction: In place of those, keep this share of the examples, up to the end.
        num_outputs: How many of the first columns are targets.
        axes: It has no effect, since the file holds rows. The ``view_converter`` orders the axes of images.
        y_labels: The number of classes. For classification it is by default one more than the largest label.

    Example:
        >>> import pathlib, tempfile
        >>> from learnkit.datasets import CSVDataset
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "flowers.csv")
        ...     _ = path.write_text("kind,length,width\n0,5.1,3.5\n1,7.0,3.2\n")
        ...     flowers = CSVDataset(path)
        >>> flowers.column_names, flowers.X.tolist(), flowers.y.tolist()
        (['length', 'width'], [[5.1, 3.5], [7.0, 3.2]], [[0], [1]])
    """

    @checked
    def __init__(
        self,
        path: str | Path = "train.csv",
        task: Literal["classification", "regression"] = "classification",
        expect_labels: bool = True,
        expect_headers: bool | None = None,
        delimiter: str | None = ",",
        start: int | None = None,
        stop: int | None = None,
        start_fraction: _Share | None = None,
        end_fraction: _Share | None = None,
        num_outputs: Count = 1,
        *,
        view_converter: DefaultViewConverter | None = None,
        axes: Sequence[str | int] = CHANNELS_LAST,
        rng: Seed | None = None,
        preprocessor: AppliesToDataset | None = None,
        fit_preprocessor: bool = False,
        X_labels: Count | None = None,
        y_labels: Count | None = None,
    ) -> None:
        if sum([start is not None or stop is not None, bool(start_fraction), bool(end_fraction)]) > 1:
            message = "Choose the rows by start and stop, by start_fraction or by end_fraction, not by several."
            raise InputError(message, self, "end_fraction" if end_fraction else "start_fraction")
        if delimiter == "":
            raise InputError("The delimiter is empty. Leave it null for any white space.", self, "delimiter")
        self.task = task
        file = find_input(path, self, "path")
        try:
            table, lines, names = self._read_table(file, delimiter, expect_headers)
        except InputError as error:
            raise (error if error.culprit else InputError(str(error), self, "path")) from None
        targets = num_outputs if expect_labels else 0
        if table.shape[1] <= targets:
            message = f"{file} has {table.shape[1]} columns, which leaves no features after {targets} for the targets."
            raise InputError(message, self, "num_outputs")
        if targets and task == "classification":
            labels = table[:, :targets]
            wrong = np.argwhere((labels < 0) | (labels != np.floor(labels)))
            if len(wrong):
                row, column = wrong[0]
                problem = f"{labels[row, column]:g} is not a label from 0 up. Is the task regression?"
                raise InputError(f"{file}, row {lines[row]}, column {column + 1}: {problem}", self, "task")
            y_labels = y_labels or int(labels.max()) + 1
        if start_fraction:
            stop = int(start_fraction * len(table))
        elif end_fraction:
            start = int((1 - end_fraction) * len(table))
        rows = table[start:stop]
        if len(rows) == 0:
            raise InputError(f"{file} has {len(table)} examples, none from {start or 0} to {stop}.", self, "start")
        super().__init__(
            X=rows[:, targets:],
            y=rows[:, :targets] if targets else None,
            view_converter=view_converter,
            axes=axes,
            rng=rng,
            preprocessor=preprocessor,
            fit_preprocessor=fit_preprocessor,
            X_labels=X_labels,
            y_labels=y_labels,
        )
        if len(names) == table.shape[1]:
            self.column_names = names[targets:]

    def get_converter(self, source: str, space: Space) -> Converter:
        stored = self.get_space(source)
        if source == "targets" and isinstance(stored, IndexSpace) and stored.dim == 1:
            return convert_labels(stored, space)
        return super().get_converter(source, space)

    def is_lookup(self) -> bool:
        return keeps_methods(self, CSVDataset)

    def _read_table(self, file: Path, delimiter: str | None, has_header: bool | None) -> tuple[Any, Any, list[str]]:
        """The numbers, the line on which each row stands, and the names of the columns."""
        # Only a header or a comment can hold anything but ASCII, so bytes that cannot be decoded do no harm.
        blocks = iter(TextFile(file, None, strict=False))
        first, _, rest = next(blocks, "").partition("\n")
        names = []
        if self._is_header(file, first.partition("#")[0].split(delimiter), has_header) or first.startswith("# "):
            names = _read_names(first, delimiter) if has_header is not False else []
            first = ""
        blocks = (_COMMENT.sub("", each) if "#" in each else each for each in chain([f"{first}\n{rest}"], blocks))
        if delimiter and len(delimiter) > 1:
            blocks = (block.replace(delimiter, "\t") for block in blocks)
        separator = " " if delimiter is None else delimiter if len(delimiter) == 1 else "\t"
        options = ReadOptions(separator, decimal=".", header=False)
        table = Table.join(read_text(str(file), blocks, (), (), options))
        numbers = np.column_stack([table.parse_numbers(name) for name in table.columns])
        if (wrong := np.argwhere(~np.isfinite(numbers))).size:
            advice = "Is the delimiter right?" if len(table.columns) == 1 else _ADVICE
            row, column = wrong[0]
            cell = table.read_texts(table.columns[column])[row][:40]
            problem = f"{cell!r} is not a number" if cell else "there is no number"
            raise InputError(f"{file}, row {table.rows[row]}, column {column + 1}: {problem}. {advice}")
        return numbers, table.rows, names

    def _is_header(self, file: Path, cells: list[str], expected: bool | None) -> bool:
        if expected is not None:
            if expected and cells and all(map(_is_number, cells)):
                log.warning("%s begins with numbers, which are skipped. Set expect_headers: false?", file)
            return expected
        if len(cells) > 1 and [cell.strip() for cell in cells] == list(map(str, range(len(cells)))):
            if len(cells) < _SURELY_NUMBERED:  # As pandas heads an array, but a short row may be just that.
                message = f"The first line of {file} may number the columns, or be an example."
                raise InputError(f"{message} Set expect_headers: true or false.", self, "expect_headers")
            return True
        # A row with a gap or a slip in it is refused, and not skipped. A header such as y,400,410 starts with a word.
        are_words = [not _is_number(cell) and cell.strip().lower() not in BLANKS for cell in cells]
        return any(are_words[:1]) or sum(are_words) > sum(map(_is_number, cells))


def _read_names(line: str, delimiter: str | None) -> list[str]:
    """The names on the first line, as a table to predict on would have them; none if they tell no columns apart."""
    try:
        _, cells = next(split_rows("", [line], delimiter or " ")) if len(delimiter or "") < 2 else (1, [])
        return [] if all(map(_is_number, cells)) else find_names(cells) or []
    except InputError:
        return []


def _is_number(cell: str) -> bool:
    try:
        float(cell.strip().strip('"'))
    except ValueError:
        return False
    return True
