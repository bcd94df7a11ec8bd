"""Tables on the terminal."""

import sys
from collections.abc import Sequence
from typing import Any

from learnkit.wording import printable


def print_table(headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Numbers go to the right. Text is never read as markup, and off a terminal it is never wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        is_numeric = any(isinstance(row[index], int | float) for row in rows)
        table.add_column(Text(printable(header)), justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_format(cell)) for cell in row))
    print()
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def _format(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.4g}"
    return f"{cell:,}" if isinstance(cell, int) else "-" if cell is None else printable(str(cell))
