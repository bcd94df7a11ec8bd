"""Draw with Matplotlib, into a PNG, SVG or PDF file.

Sizes are in inches. Everything is put in its place by arithmetic, since a layout engine takes many seconds
over a hundred panels.
"""

import io
import logging
import math
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from learnkit._support.atomic import prepare_to_write, write_atomically
from learnkit._support.extras import import_extra
from learnkit._support.wording import printable
from learnkit.errors import InputError
from learnkit.reporting.plotting.drawings import COLOURS, Drawing, Grid, Line, Matrix, Panel, Passage
from learnkit.storage.ownership import refuse_to_replace

log = logging.getLogger(__name__)

_FORMATS = ("png", "svg", "pdf")
_GREY = "#606060"
_DASHES = ("-", "--", ":", "-.")
_MARKERS = ("o", "s", "^", "D", "v")
_STYLE = {
    "text.parse_math": False,  # Dollar signs in names stay dollar signs.
    "svg.fonttype": "none",
    "svg.hashsalt": "learnkit",
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.labelcolor": _GREY,
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
}
_LETTER = 0.078
"""The width of an average letter."""
_HEADING = 0.45
_MARK = "learnkit plot"

Box = tuple[float, float, float, float]
"""The left, top, width and height."""


def prepare_figure_file(path: Path) -> None:
    """Fail now, rather than after the work of drawing."""
    if path.suffix.lower()[1:] not in _FORMATS:
        raise InputError(f"{path} must end in .png, .svg or .pdf. Without -o, the plot is drawn in the terminal.")
    import_extra("matplotlib", "plot", "Drawing a plot into a file")
    refuse_to_replace(path, "a plot", lambda ends: _MARK.encode() in ends)
    prepare_to_write(path)


def write_figure(path: Path, drawings: Sequence[Drawing], heading: str = "") -> None:
    """Write the ``drawings`` in rows, under a ``heading`` and one legend for all."""
    from matplotlib import style

    kind = path.suffix.lower()[1:]
    content = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = _draw_figure(drawings, heading)
        dots = min(150 if len(drawings) <= 30 else 80, 30_000 / max(figure.get_size_inches()))
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind, {})
        figure.savefig(content, format=kind, dpi=dots, metadata={"Creator": _MARK, **undated})
    for message in dict.fromkeys(str(each.message) for each in caught if "Glyph" not in str(each.message)):
        log.warning("Matplotlib: %s", message)
    if kind != "svg" and any("Glyph" in str(each.message) for each in caught):
        log.warning("The font lacks some of the letters. An .svg file leaves those to the fonts of its viewer.")
    with write_atomically(path) as file:
        file.write(content.getbuffer())


def _draw_figure(drawings: Sequence[Drawing], heading: str) -> Any:
    from matplotlib.figure import Figure

    number = len(drawings)
    columns = number if number < 4 else 2 if number == 4 else max(3, round(math.sqrt(number / 1.5)))
    width, height = np.max([_measure(each, number) for each in drawings], 0)
    lines = [line for each in drawings if isinstance(each, Panel) for line in each.lines]
    keys = _choose_keys(lines)
    key_rows = 0
    if keys:
        key_columns = max(1, int((columns * width - 0.3) / (0.7 + _LETTER * max(map(len, keys)))))
        key_rows = math.ceil(len(keys) / key_columns)
    top = 0.1 + 0.3 * bool(heading) + 0.22 * key_rows
    figure = Figure((columns * width + 0.1, top + math.ceil(number / columns) * height))
    _write(figure, 0.15, 0.28, _shorten(heading, columns * width / 1.35), size=12, weight="bold")
    if keys:
        corner = _locate(figure, (0.1, top - 0.22 * key_rows, 0, 0))[:2]
        _draw_legend(figure, keys, corner, key_columns, all(getattr(each, "joined", True) for each in drawings))
    for index, drawing in enumerate(drawings):
        row, column = divmod(index, columns)
        left = column * width
        upper = top + row * height
        inset = 0.65 if isinstance(drawing, Panel) else 0.15
        remark = drawing.remark if isinstance(drawing, Panel) else ""
        room = width - inset - 0.2
        is_apart = remark and (1.15 * len(drawing.title) + 0.85 * len(remark) + 1) * _LETTER > room
        title = _shorten(drawing.title, room / 1.1)
        _write(figure, left + inset, upper + (0.2 if is_apart else 0.35), title, size=10)
        if remark:
            colour = COLOURS[3] if "finite" in remark else _GREY
            _write(figure, left + width - 0.15, upper + 0.35, remark, size=8, color=colour, ha="right")
        _DRAWERS[type(drawing)](figure, (left, upper + _HEADING, width, height - _HEADING), drawing)
    return figure


def _measure(drawing: Drawing, number: int) -> tuple[float, float]:
    """The room for one of this ``number`` of drawings."""
    match drawing:
        case Panel():
            size = (6.4, 4.2) if number == 1 else (4.2, 3.2) if number <= 12 else (3.4, 2.5)
            return size if drawing.joined else (5.4, 5.4)
        case Grid():
            rows, columns = drawing.tile().shape[:2]
            zoom = min(7.5 / columns, 7.5 / rows, 0.035)
            return max(columns * zoom + 0.3, 4.5), rows * zoom + _HEADING + 0.15
        case Matrix():
            return 7.5, max(4.5, 1.2 + 0.16 * len(_get_row_names(drawing)))
    return 7.5, _HEADING + 0.2 + 0.165 * len(_wrap(drawing.text))


def _draw_panel(figure: Any, box: Box, panel: Panel) -> None:
    """Without Matplotlib's axes, which take 40 ms each, and whose ticks would differ from the terminal's."""
    from matplotlib.lines import Line2D
    from matplotlib.patches import Polygon
    from matplotlib.transforms import Bbox, BboxTransform

    whole = panel.joined and panel.x_label != "seconds"
    across = panel.x_scale.find_ticks(round(2 * box[2] - 2.5), whole)
    upwards = panel.y_scale.find_ticks(round(3 * box[3] - 2))
    inset = max(0.65, 0.15 + _LETTER * max(map(len, upwards.values()), default=0)) + 0.15 * bool(panel.y_label)
    area = left, top, width, height = box[0] + inset, box[1], box[2] - inset - 0.15, box[3] - 0.5
    (x0, x1), (y0, y1) = (_widen(each.low, each.high) for each in (panel.x_scale, panel.y_scale))
    frame = Bbox.from_bounds(*_locate(figure, area))
    to_figure = BboxTransform(Bbox.from_extents(x0, y0, x1, y1), frame) + figure.transFigure

    def draw(x: Any, y: Any, **look: Any) -> None:
        figure.add_artist(Line2D(x, y, transform=to_figure, **look))

    rules = [[(x, y0), (x, y1), (x, math.nan)] for x in across] + [[(x0, y), (x1, y), (math.nan, y)] for y in upwards]
    draw(*np.reshape(rules, (-1, 2)).T, color="#e6e6e6", linewidth=0.8, snap=True)
    draw([x0, x0, x1], [y1, y0, y0], color="#999999", linewidth=0.8)
    for line in panel.lines:
        look = _choose_look(line, panel.joined)
        line = line.thin(int(50 * width)) if panel.joined else line
        if edges := line.list_edges():
            lower, upper = (np.stack([panel.x_scale.place(each.x), panel.y_scale.place(each.y)], 1) for each in edges)
            outline = np.vstack([lower, upper[::-1]])
            if len(outline := outline[np.isfinite(outline).all(1)]):
                figure.add_artist(
                    Polygon(outline, transform=to_figure, facecolor=look["color"], alpha=0.18, linewidth=0)
                )
        is_drawn = np.pad(np.isfinite(line.y), 1)
        # A value with no neighbour to be joined to would not show.
        if "marker" not in look and (alone := is_drawn[1:-1] & ~is_drawn[:-2] & ~is_drawn[2:]).any():
            look |= {"marker": "o", "markevery": alone}
        draw(panel.x_scale.place(line.x), panel.y_scale.place(line.y), **look)
    for x, label in across.items():
        _write(figure, left + width * (x - x0) / (x1 - x0), top + height + 0.17, label, color=_GREY, ha="center")
    for y, label in upwards.items():
        _write(figure, left - 0.06, top + height * (y1 - y) / (y1 - y0) + 0.045, label, color=_GREY, ha="right")
    _write(figure, left + width / 2, top + height + 0.36, panel.x_label, color=_GREY, ha="center")
    if panel.y_label:
        _write(figure, box[0] + 0.15, top + height / 2, panel.y_label, color=_GREY, rotation=90, va="center")


def _widen(low: float, high: float) -> tuple[float, float]:
    return low - 0.04 * (high - low), high + 0.04 * (high - low)


def _draw_grid(figure: Any, box: Box, grid: Grid) -> None:
    left, top, width, height = box
    axes = figure.add_axes(_locate(figure, (left + 0.15, top, width - 0.3, height - 0.15)), anchor="NW")
    axes.imshow(grid.tile(), interpolation="none")
    axes.set_axis_off()


def _draw_matrix(figure: Any, box: Box, matrix: Matrix) -> None:
    from matplotlib import colormaps, ticker

    left, top, width, height = box
    names = [_shorten(name, 2) for name in _get_row_names(matrix)]
    inset = 0.3 + _LETTER * max(map(len, names)) if names else 0.7
    axes = figure.add_axes(_locate(figure, (left + inset, top, width - inset - 1, height - 0.55)))
    largest = np.abs(matrix.values[np.isfinite(matrix.values)]).max(initial=0) or 1
    colours = colormaps["RdBu_r"].with_extremes(bad="black")
    image = axes.imshow(matrix.values.T, colours, vmin=-largest, vmax=largest, aspect="auto", interpolation="nearest")
    figure.colorbar(image, figure.add_axes(_locate(figure, (left + width - 0.85, top, 0.15, height - 0.55))))
    axes.set(xlabel="unit", ylabel="" if names else "input")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    if names:
        axes.set_yticks(range(len(names)), names)


def _draw_passage(figure: Any, box: Box, passage: Passage) -> None:
    for index, line in enumerate(_wrap(passage.text)):
        _write(figure, box[0] + 0.15, box[1] + 0.165 * (index + 0.7), line, family="monospace")


_DRAWERS: dict[type, Any] = {Panel: _draw_panel, Grid: _draw_grid, Matrix: _draw_matrix, Passage: _draw_passage}


def _choose_keys(lines: Sequence[Line]) -> dict[str, Line]:
    """A key for each label; or, if there are several runs, for each run and then for each dataset."""
    keys = {line.label: line for line in sorted(lines, key=lambda line: line.colour) if line.label}
    if any(line.run for line in lines):
        nowhere = np.empty(0)
        keys = {line.run: Line("", nowhere, nowhere, line.colour) for line in sorted(lines, key=lambda x: x.colour)}
        keys |= {f"{line.label} ": Line("", nowhere, nowhere, -1, line.dash) for line in lines if line.label}
    return keys


def _draw_legend(figure: Any, keys: dict[str, Line], corner: Sequence[float], columns: int, joined: bool) -> None:
    from matplotlib.lines import Line2D

    plain: dict[str, Any] = {"alpha": 1, "markersize": 5}
    handles = [Line2D([], [], **_choose_look(line, joined) | plain) for line in keys.values()]
    # The texts go in afterwards, since a legend may leave out a label that begins with an underscore.
    legend = figure.legend(
        handles, ["?"] * len(keys), loc="upper left", bbox_to_anchor=corner, ncols=columns, borderaxespad=0
    )
    for text, label in zip(legend.get_texts(), keys, strict=True):
        text.set_text(_shorten(label, figure.get_figwidth() - 1))


def _choose_look(line: Line, joined: bool) -> dict[str, Any]:
    """When the colours run out, they come round again with markers."""
    turn, index = divmod(line.colour, len(COLOURS))
    look: dict[str, Any] = {"color": "#222222" if line.colour < 0 else COLOURS[index], "markersize": 3.5}
    if not joined:
        return look | {"linestyle": "", "marker": "o", "markersize": 3, "markeredgewidth": 0, "alpha": 0.5}
    if turn > 0:
        look |= {"marker": _MARKERS[(turn - 1) % len(_MARKERS)], "markevery": max(1, min(len(line.x), 600) // 10)}
    look |= {"linewidth": 1.5} if len(line.x) < 200 else {"linewidth": 0.9, "alpha": 0.75}
    return look | {"linestyle": _DASHES[line.dash % len(_DASHES)]}


def _get_row_names(matrix: Matrix) -> list[str]:
    return matrix.inputs if matrix.inputs and len(matrix.inputs) <= 120 else []


def _write(figure: Any, left: float, top: float, text: str, **look: Any) -> None:
    figure.text(*_locate(figure, (left, top, 0, 0))[:2], text, **look)


def _locate(figure: Any, box: Box) -> Box:
    """A box as Matplotlib takes it: in shares of the figure, and from the bottom."""
    (left, top, width, height) = box
    (across, down) = figure.get_size_inches()
    return left / across, 1 - (top + height) / down, width / across, height / down


def _shorten(text: str, width: float) -> str:
    """Without its middle if it is too long, since names tend to differ at their ends."""
    text = printable(text)
    room = int(width / _LETTER)
    return text if len(text) <= room else f"{text[: room // 2]}…{text[1 - room // 2 :]}"


def _wrap(text: str) -> list[str]:
    lines = printable(text.expandtabs(4), keep="\n").split("\n")
    return [part for line in lines for part in textwrap.wrap(line, 94, drop_whitespace=False) or [""]]
