"""A record as a layout sees it: its attributes, already in today's form."""

import dataclasses
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from learnkit.compat.pickles.reading import find_side_file
from learnkit.compat.pickles.records import Record
from learnkit.errors import InputError
from learnkit.storage.unpacking import require_modest

Source = str | Callable[["Saved"], Any]
"""Where a value comes from: attributes to try in turn, as in ``"transformer._W weights"``, or a function."""


@dataclasses.dataclass
class Saved:
    record: Record
    convert: Callable[[Any], Any]
    folder: Path

    def get(self, source: Source) -> Any:
        """The value from ``source``, or ``None`` if there is none."""
        return self.convert(self.record.find(source)) if isinstance(source, str) else source(self)

    def get_if_possible(self, source: Source) -> Any:
        """The same for what the object can do without: ``None`` also if it cannot be built."""
        try:
            return self.get(source)
        except InputError:
            return None

    def read_side_file(self, attribute: str) -> Any:
        """The array, or the dict of arrays, in the file that ``attribute`` names."""
        file = find_side_file(self.get(attribute), self.folder)
        require_modest(file)
        try:
            with file.open("rb") as stream:
                arrays = np.load(stream)
                return arrays if isinstance(arrays, np.ndarray) else dict(arrays)
        except (ValueError, EOFError, OSError, zipfile.BadZipFile):
            raise InputError(f"It keeps some of its arrays in {file}, which is damaged.") from None
