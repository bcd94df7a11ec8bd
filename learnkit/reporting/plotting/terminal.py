"""Draw with characters: curves and points in Braille dots, and images in half blocks."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
from rich.console import Console
from rich.style import Style
from rich.text import Text

from learnkit._support.wording import printable
from learnkit.reporting.plotting.drawings import Drawing, Grid, Line, Matrix, Panel, Passage
from learnkit.reporting.plotting.scales import Scale

_COLOURS = (
    *("dodger_blue1", "dark_orange", "green3", "red1", "medium_purple1"),
    *("tan", "hot_pink", "dark_turquoise", "yellow3", "grey62"),
)
_MARKERS = "*o+x#@%=&~"
_SHADES = " .:-=+*#%@"
_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
"""The bit of each dot of a Braille character."""
_BAND = -1
"""Stands for the dots of a cell on the edge of a band."""
_NARROWEST = 38

Places = TypeVar("Places", float, np.ndarray)


def print_drawings(drawings: Sequence[Drawing], heading: str = "") -> None:
    """Panels go side by side as far as there is room. With no colours, lines are told apart by their characters."""
    console = Console(highlight=False, markup=False, emoji=False)
    if heading:
        console.print(_make_text(console, heading, "bold"))
    panels = [each for each in drawings if isinstance(each, Panel)]
    rows = math.ceil(len(panels) / max(1, (console.width + 3) // (_NARROWEST + 3)))
    columns = math.ceil(len(panels) / rows) if rows else 1
    widest = 110 if all(panel.joined for panel in panels) else 52  # Square, for points.
    width = max(20, min(widest, (console.width - 3 * (columns - 1)) // columns))
    styles = {style: None for panel in panels for style in sorted((line.dash, line.colour) for line in panel.lines)}
    for start in range(0, len(panels), columns):
        row = panels[start : start + columns]
        height = min(max(8, (console.height - 3) // rows - 6), 16) if row[0].joined else min(20, max(8, width // 2 - 4))
        charts = [_Chart(console, each, list(styles), width, height).draw() for each in row]
        console.print()
        for parts in itertools.zip_longest(*charts, fillvalue=Text()):
            whole = Text.assemble(*(piece for part in parts for piece in (part, " " * (width + 3 - part.cell_len))))
            whole.rstrip()
            console.print(whole, soft_wrap=True)
    for drawing in drawings:
        if not isinstance(drawing, Panel):
            console.print(_make_text(console, drawing.title, "bold"))
            _print_picture(console, drawing.as_grid() if isinstance(drawing, Matrix) else drawing)


class _Chart:
    """One panel. ``styles`` are all the pairs of dash and colour that there are, each of which gets a look."""

    def __init__(self, console: Console, panel: Panel, styles: list[tuple[int, int]], width: int, height: int) -> None:
        self._console = console
        self._panel = panel
        self._width = width
        self._height = height
        self._looks = [styles.index((line.dash, line.colour)) for line in panel.lines]
        self._is_ascii = console.options.ascii_only
        by_colour = _has_colours(console) and len(styles) <= len(_COLOURS)
        self._has_dots = not self._is_ascii and (by_colour or len(panel.lines) == 1)

    def draw(self) -> list[Text]:
        panel = self._panel
        (side, tick, corner, floor, foot) = "|++-+" if self._is_ascii else "│┤└─┬"
        ticks = panel.y_scale.find_ticks(max(3, self._height // 2))
        labels = {self._find_row(place): label for place, label in ticks.items()}
        margin = max([5, *map(len, labels.values())])
        columns = max(4, self._width - margin - 2)
        title = _make_text(self._console, panel.title, "bold")
        remarks = ", ".join(filter(None, [panel.y_label and f"upwards: {panel.y_label}", panel.remark]))
        lines = [title.append(f"  {remarks}", "not bold red" if "finite" in remarks else "not bold dim")]
        title.truncate(self._width, overflow="crop" if self._is_ascii else "ellipsis")
        for row, cells in enumerate(self._paint(columns)):
            lines.append(
                Text.assemble((f"{labels.get(row, ''):>{margin}} {tick if row in labels else side}", "dim"), cells)
            )
        rule = [floor] * columns
        numbers = ""
        whole = panel.joined and panel.x_label != "seconds"
        for place, label in panel.x_scale.find_ticks(max(2, columns // 8), whole).items():
            column = round(_share(panel.x_scale, place) * (2 * columns - 1)) // 2
            start = min(margin + 2 + column - len(label) // 2, self._width - len(label))
            if start > len(numbers):
                rule[column] = foot
                numbers = numbers.ljust(start) + label
        axis = [f"{'':>{margin}} {corner}{''.join(rule)}", numbers, panel.x_label.rjust(self._width)]
        return [*lines, *(Text(each, "dim") for each in axis), *self._make_keys()]

    def _find_row(self, place: float) -> int:
        return round((1 - _share(self._panel.y_scale, place)) * (4 * self._height - 1)) // 4

    def _paint(self, columns: int) -> Iterator[Text]:
        dots = np.zeros((self._height, columns), int)
        owners = np.full((self._height, columns), -1)
        for line, look in zip(self._panel.lines, self._looks, strict=True):
            for edge in line.list_edges():
                x, y = self._trace(edge, 2 * columns, 4 * self._height)
                dots[y // 4, x // 2] = _BAND
                owners[y // 4, x // 2] = look
        for line, look in zip(self._panel.lines, self._looks, strict=True):
            x, y = self._trace(line, 2 * columns, 4 * self._height)
            # A cell has one colour, so only the dots of the last line that crosses it are kept.
            dots[y // 4, x // 2] = 0
            owners[y // 4, x // 2] = look
            np.bitwise_or.at(dots, (y // 4, x // 2), _DOTS[y % 4, x % 2])
        for row in zip(dots.tolist(), owners.tolist(), strict=True):
            cells = (self._make_cell(*cell) if cell[0] else (" ", "") for cell in zip(*row, strict=True))
            stretches = itertools.groupby(cells, key=lambda cell: cell[1])
            yield Text.assemble(*(("".join(cell[0] for cell in stretch), colour) for colour, stretch in stretches))

    def _trace(self, line: Line, across: int, down: int) -> tuple[np.ndarray, np.ndarray]:
        """The dots on a line."""
        panel = self._panel
        line = line.thin(across) if panel.joined else line
        x = _share(panel.x_scale, panel.x_scale.place(line.x)) * (across - 1)
        y = (1 - _share(panel.y_scale, panel.y_scale.place(line.y))) * (down - 1)
        points = np.stack([x, y], 1)
        if panel.joined and len(points) > 1:
            steps = np.nan_to_num(np.abs(np.diff(points, axis=0)).max(1))
            lengths = np.concatenate([[0], np.ceil(steps).clip(min=1).cumsum()])
            between = [np.interp(np.arange(lengths[-1]), lengths, each) for each in (x, y)]
            points = np.vstack([points, np.stack(between, 1)])
        found = points[np.isfinite(points).all(1)].round().astype(int).clip(0, [across - 1, down - 1])
        return found[:, 0], found[:, 1]

    def _make_cell(self, dots: int, look: int) -> tuple[str, str]:
        turn, index = divmod(look, len(_COLOURS))
        if dots == _BAND:
            return ".", f"dim {_COLOURS[index]}"
        return chr(0x2800 + dots) if self._has_dots else _MARKERS[(index + turn) % len(_MARKERS)], _COLOURS[index]

    def _make_keys(self) -> list[Text]:
        """Each line's name and last value, as many to a row as fit."""
        rows: list[Text] = []
        for line, look in zip(self._panel.lines, self._looks, strict=True):
            name = ": ".join(filter(None, [line.run, line.label]))
            words = f"{name} {line.y[-1]:.4g}".strip() if self._panel.joined else name
            words += "" if line.spread is None else f" (sd {line.spread[-1]:.2g})"
            words = words if name or not words else f"last {words}"
            mark, colour = self._make_cell(0x36, look)
            key = Text.assemble((mark * 2, colour), " ", _make_text(self._console, words))
            if rows and rows[-1].cell_len + 3 + key.cell_len <= self._width:
                rows[-1].append("   ").append(key)
            elif words:
                rows += key.wrap(self._console, self._width)
        return rows


def _print_picture(console: Console, picture: Grid | Passage) -> None:
    if isinstance(picture, Passage):
        console.print(_make_text(console, picture.text, keep="\n\t"), soft_wrap=True)
        return
    has_blocks = _has_colours(console) and console.color_system != "standard" and not console.options.ascii_only
    widest = console.width // (1 if has_blocks else 2)
    height, width = (size + 1 for size in picture.images.shape[1:3])
    # Two screens are as much as anyone scrolls through.
    room = (2 * console.height * (1 + has_blocks) // height or 1) * (widest // (width * picture.group) or 1)
    if len(picture.images) > (most := room * picture.group):
        console.print(f"The first {room:,} are shown. -o FILE draws them all.", style="dim")
        picture = dataclasses.replace(picture, images=picture.images[:most])
    pixels = picture.tile(widest, background=255 if has_blocks else 0)
    every = math.ceil(pixels.shape[1] / widest)
    pixels = pixels[::every, ::every]
    if not has_blocks:
        for row in (pixels.mean(2) / 256 * len(_SHADES)).astype(int):
            console.print("".join(2 * _SHADES[shade] for shade in row).rstrip())
        return
    colours = [["#{:02x}{:02x}{:02x}".format(*pixel) for pixel in row] for row in pixels.tolist()]
    for upper, lower in zip(colours[::2], [*colours[1::2], ["default"] * len(colours[0])], strict=False):
        cells = (("▀", Style(color=top, bgcolor=bottom)) for top, bottom in zip(upper, lower, strict=True))
        console.print(Text.assemble(*cells))


def _has_colours(console: Console) -> bool:
    return console.color_system is not None and not console.no_color


def _share(scale: Scale, places: Places) -> Places:
    shares: Places = (places - scale.low) / (scale.high - scale.low)
    return shares


def _make_text(console: Console, text: str, style: str = "", keep: str = "") -> Text:
    """Text that is not read as markup, and that the terminal can show."""
    return Text(printable(text, keep).encode(console.encoding, "backslashreplace").decode(console.encoding), style)
