"""Keep text from being run as a formula by the spreadsheet that opens a CSV file."""

import re

_FORMULA = re.compile(r"\t|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def as_cell(text: str) -> str:
    """``text``, behind an apostrophe if a spreadsheet would run it as a formula. A signed number stays a number.

    >>> print(*map(as_cell, ["=1+1", "-2", "-2+A1", "a=b", "+.5e3", "@SUM(A1)"]))
    '=1+1 -2 '-2+A1 a=b +.5e3 '@SUM(A1)
    >>> [as_cell(text) for text in (" =1+1", "a\\r=1+1", "\\r=1+1")]
    ["' =1+1", 'a\\n=1+1', "'\\n=1+1"]
    """
    text = re.sub(r"\r\n?", "\n", text)  # A bare carriage return would not be quoted, and would start a new row.
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def from_cell(cell: str) -> str:
    """Undo :func:`as_cell`.

    >>> print(*map(from_cell, ["'=1+1", "' @a", "'quoted'", "'-2"]))
    =1+1  @a 'quoted' '-2
    """
    return cell[1:] if cell.startswith("'") and as_cell(cell[1:]) == cell else cell
