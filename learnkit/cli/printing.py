"""Print tables for people, and keep remarks out of what programs read."""

import contextlib
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from learnkit._support.wording import printable


def say(text: str = "", stream: TextIO | None = None) -> None:
    """Print ``text``, which may hold names from a user's files, with no control character for a terminal to obey."""
    print(printable(text, keep="\n\t"), file=stream, flush=True)


def remarks_aside(is_needed: bool = True) -> contextlib.AbstractContextManager[object]:
    """Within this, what is printed goes to standard error, which leaves standard output to JSON or CSV."""
    return contextlib.redirect_stdout(sys.stderr if is_needed else sys.stdout)


def print_table(headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Numbers go to the right, and stay whole. Text is never read as markup, and off a terminal it is never wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    least = 0
    for index, header in enumerate(headers):
        is_numeric = any(isinstance(row[index], int | float) for row in rows)
        widest = max(len(header), *(len(_format(row[index])) for row in rows))
        least += 2 + (widest if is_numeric else min(widest, 8))
        look: dict[str, Any] = {"justify": "right", "no_wrap": True} if is_numeric else {"overflow": "fold"}
        table.add_column(Text(printable(header)), **look)
    for row in rows:
        table.add_row(*(Text(_format(cell)) for cell in row))
    print()
    Console(width=max(Console().width, least - 2) if sys.stdout.isatty() else 1000).print(table)


def _format(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.4g}"
    return f"{cell:,}" if isinstance(cell, int) else "-" if cell is None else printable(str(cell))
