"""A CSV file of numbers alone, with the targets first."""

import logging
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Interval

from learnkit.arguments import Count, checked
from learnkit.datasets.base import keeps_methods
from learnkit.datasets.conversion import Converter, convert_labels
from learnkit.datasets.dense import DenseDesignMatrix
from learnkit.datasets.files import find_input
from learnkit.errors import InputError
from learnkit.spaces import IndexSpace, Space

log = logging.getLogger(__name__)

_Share = Annotated[float, Interval(gt=0, lt=1)]
_ADVICE = "TableDataset reads text, dates and missing values too."


class CSVDataset(DenseDesignMatrix):
    """A file of numbers, one example to a line. For any other table, see ``TableDataset``.

    Args:
        path: The file. Empty lines are skipped, and so is all after a ``#``.
        task: For ``classification`` the targets are labels from 0 up; for ``regression``, any numbers.
        expect_labels: Whether the file has targets.
        expect_headers: Whether to skip the first line.
        delimiter: What separates the numbers.
        start: The first example to keep.
        stop: The first example not to keep.
        start_fraction: Or keep this share of the examples, from the beginning.
        end_fraction: Or this share, up to the end.
        num_outputs: How many of the first columns are targets.
        kwargs: Those of :class:`DenseDesignMatrix`.
    """

    @checked
    def __init__(
        self,
        path: str | Path = "train.csv",
        task: Literal["classification", "regression"] = "classification",
        expect_labels: bool = True,
        expect_headers: bool = True,
        delimiter: str | None = ",",
        start: int | None = None,
        stop: int | None = None,
        start_fraction: _Share | None = None,
        end_fraction: _Share | None = None,
        num_outputs: Count = 1,
        **kwargs: Any,
    ) -> None:
        if sum([start is not None or stop is not None, bool(start_fraction), bool(end_fraction)]) > 1:
            message = "Choose the rows by start and stop, by start_fraction or by end_fraction, not by several."
            raise InputError(message, self, "end_fraction" if end_fraction else "start_fraction")
        if delimiter == "":
            raise InputError("The delimiter is empty. Leave it null for any white space.", self, "delimiter")
        self.task = task
        file = find_input(path, self, "path")
        table, lines = self._read_table(file, delimiter, bool(expect_headers))
        targets = num_outputs if expect_labels else 0
        if table.shape[1] <= targets:
            message = f"{file} has {table.shape[1]} columns, which leaves no features after {targets} for the targets."
            raise InputError(message, self, "num_outputs")
        if targets and task == "classification":
            labels = table[:, :targets]
            if len(wrong := np.argwhere((labels < 0) | (labels != np.floor(labels)))):
                row, column = wrong[0]
                problem = f"{labels[row, column]:g} is not a label from 0 up. Is the task regression?"
                raise InputError(f"{file}, line {lines[row]}, column {column + 1}: {problem}", self, "task")
            kwargs.setdefault("y_labels", int(labels.max()) + 1)
        if start_fraction:
            stop = int(start_fraction * len(table))
        elif end_fraction:
            start = int((1 - end_fraction) * len(table))
        if len(rows := table[start:stop]) == 0:
            raise InputError(f"{file} has {len(table)} examples, none from {start or 0} to {stop}.", self, "start")
        super().__init__(X=rows[:, targets:], y=rows[:, :targets] if targets else None, **kwargs)

    def get_converter(self, source: str, space: Space) -> Converter:
        stored = self.get_space(source)
        if source == "targets" and isinstance(stored, IndexSpace) and stored.dim == 1:
            return convert_labels(stored, space)
        return super().get_converter(source, space)

    def is_lookup(self) -> bool:
        return keeps_methods(self, CSVDataset)

    def _read_table(self, file: Path, delimiter: str | None, has_header: bool) -> tuple[np.ndarray, list[int]]:
        """The numbers, and the line on which each row stands."""
        rows: list[np.ndarray] = []
        lines: list[int] = []
        with file.open("rb") as start:
            encoding = "utf-16" if start.read(2) in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        # Only a header or a comment can hold anything but ASCII, so their encoding does not matter.
        with file.open(encoding=encoding, errors="replace") as text:
            for number, line in enumerate(text, 1):
                content = line.partition("#")[0].rstrip("\n")
                cells = content.split(delimiter)
                if has_header and number == 1:
                    if all(map(_is_number, cells)) and content.strip():
                        log.warning("%s begins with numbers, which are skipped. Set expect_headers: false?", file)
                elif content.strip() or _is_failed_formula(line):
                    where = f"{file}, line {number}"
                    rows.append(self._read_row(line.split(delimiter) if not content.strip() else cells, where))
                    lines.append(number)
                    if len(rows[-1]) != len(rows[0]):
                        message = f"{where} has {len(rows[-1])} columns, but line {lines[0]} has {len(rows[0])}."
                        raise InputError(message, self, "path")
        if not rows:
            raise InputError(f"{file} has no examples.", self, "path")
        return np.stack(rows), lines

    def _read_row(self, cells: list[str], where: str) -> np.ndarray:
        try:
            row = np.array(cells, dtype=np.float64)
        except ValueError:
            row = np.array([float(cell.strip().strip('"')) if _is_number(cell) else np.nan for cell in cells])
        if not np.isfinite(row).all():
            column = int(np.isfinite(row).argmin())
            advice = "Is the delimiter right?" if len(cells) == 1 else _ADVICE
            message = f"{where}, column {column + 1}: {cells[column].strip()[:40]!r} is not a number. {advice}"
            raise InputError(message, self, "path")
        return row


def _is_number(cell: str) -> bool:
    try:
        float(cell.strip().strip('"'))
    except ValueError:
        return False
    return True


def _is_failed_formula(line: str) -> bool:
    """A spreadsheet's error in the first column would otherwise pass for a comment, and its row be lost."""
    return line.startswith(("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"))
