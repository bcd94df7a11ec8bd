"""The values that ``--vary PATH=VALUES`` stands for."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

from learnkit.errors import InputError

MOST_VALUES = 10_000

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3})?"
_RANGE = re.compile(rf"({_NUMBER}) *\.\. *({_NUMBER}) *((?::[^:]*)*)")
_OTHER_NOTATION = re.compile(rf"[\w.]+\(.*\)|{_NUMBER} *(\.\.|:).*")
_PUNCTUATION = re.compile(r"""(?<!\w)'[^']*'|(?<!\w)"(?:\\.|[^"\\])*"|[][{},]""")
_HOW = "Write a list such as 0.01,0.1,1 or a range such as 0..0.9, 1e-4..1:log, 1e-4..1:log:n=5 or 32..128:step=32."


@dataclasses.dataclass(frozen=True)
class Choices:
    """A setting that takes one of the ``values``, each written as for ``--set``."""

    path: str
    values: Sequence[str]

    @property
    def size(self) -> float:
        return len(self.values)

    def get_extremes(self) -> Sequence[str]:
        """The values that stand for all when looking for mistakes."""
        if all(re.fullmatch(_NUMBER, value) for value in self.values):
            return min(self.values, key=float), max(self.values, key=float)
        return self.values

    def __str__(self) -> str:
        return ", ".join(self.values if len(self.values) <= 12 else [*self.values[:10], "...", self.values[-1]])


@dataclasses.dataclass(frozen=True)
class Range:
    """A setting that takes any number from ``low`` to ``high``, or any ``whole`` one."""

    path: str
    low: float
    high: float
    log: bool
    whole: bool

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if self.whole else math.inf

    def get_extremes(self) -> Sequence[str]:
        return [str(round(end) if self.whole else end) for end in (self.low, self.high)]

    def spell(self, number: float, digits: int = 3) -> str:
        """``number``, rounded to what a person would type. A narrow range gets more than the usual ``digits``."""
        if self.whole:
            return str(round(number))
        digits += max(0, round(math.log10(max(abs(self.low), abs(self.high)) / (self.high - self.low))))
        return str(min(max(float(f"{number:.{digits}g}"), self.low), self.high))

    def __str__(self) -> str:
        kind = "whole number" if self.whole else "number"
        scale = ", on a log scale" if self.log else ""
        return f"any {kind} from {' to '.join(self.get_extremes())}{scale}"


Axis = Choices | Range

TakesFraction = Callable[[str, float], bool | None]
"""Whether the setting at a path takes this number, which is not whole; ``None`` if nothing tells."""


def read_axes(assignments: Sequence[str], takes_fraction: TakesFraction) -> list[Axis]:
    axes: dict[str, Axis] = {}
    for assignment in assignments:
        try:
            axis = _read_axis(assignment, takes_fraction)
            if axis.path in axes:
                raise InputError("That path is varied twice. Give all its values at once.")
            if inner := [path for path in axes if path.startswith(f"{axis.path}.")]:
                raise InputError(f"This would replace {inner[0]}. Put it before that.")
        except InputError as error:
            raise InputError(f"--vary {assignment}: {error}") from None
        axes[axis.path] = axis
    return list(axes.values())


def _read_axis(assignment: str, takes_fraction: TakesFraction) -> Axis:
    path, _, text = (part.strip() for part in assignment.partition("="))
    if not path or not text:
        raise InputError(f"Give a path and its values, as in algorithm.learning_rate=0.01,0.1. {_HOW}")
    if match := _RANGE.fullmatch(text):
        return _read_range(path, match[1], match[2], match[3].split(":")[1:], takes_fraction)
    values = list(_split(text))
    if any(_OTHER_NOTATION.fullmatch(each) for each in [text, *values]):
        raise InputError(f"That is neither a list nor a range. {_HOW}")
    if "" in values:
        raise InputError("One of the values is empty. Write null for none, and '' for an empty text.")
    if len(values) == 1:
        advice = "Leave out the brackets." if text.startswith(("[", "{")) else _HOW
        raise InputError(f"That is a single value, which is for --set. {advice}")
    if len(set(values)) < len(values) or any(re.fullmatch(r"-?0\d+", value) for value in values):
        raise InputError("A value comes twice or begins with 0. Commas divide the values, so write 0.5 with a point.")
    return Choices(path, values)


def _split(text: str) -> Iterator[str]:
    """The parts between the commas that are outside all quotes and brackets."""
    depth = start = 0
    for mark in _PUNCTUATION.finditer(text):
        depth += (mark[0] in "[{") - (mark[0] in "]}")
        if mark[0] == "," and not depth:
            yield text[start : mark.start()].strip()
            start = mark.end()
    yield text[start:].strip()


def _read_range(path: str, first: str, last: str, options: list[str], takes_fraction: TakesFraction) -> Axis:
    given = _read_options(options)
    low = float(first)
    high = float(last)
    step = given.get("step")
    if not -math.inf < low < high < math.inf:
        raise InputError("A range goes from the lower number to the higher.")
    if "log" in given and low <= 0:
        raise InputError("A log scale must begin above 0.")
    if step:
        if len(given) > 1:
            raise InputError("A step goes with neither log nor n. For a log scale, give the number of values: n=5.")
        count = _require_count((Decimal(last) - Decimal(first)) / Decimal(step) + 1)
        return Choices(path, [f"{Decimal(first) + index * Decimal(step):f}" for index in range(count)])
    is_real = not (low.is_integer() and high.is_integer()) or takes_fraction(path, low + 0.5)
    span = Range(
        path, low, high, "log" in given, not (re.search("[.eE]", first + last) if is_real is None else is_real)
    )
    if "n" not in given:
        return span
    count = _require_count(Decimal(given["n"]))
    shares = [index / (count - 1) for index in range(count)]
    numbers = [low * (high / low) ** share if span.log else low * (1 - share) + high * share for share in shares]
    inner = [
        span.spell(round(number, 12) + 0.0 if low < 0 else number, 3 + len(str(count))) for number in numbers[1:-1]
    ]
    ends = span.get_extremes()
    return Choices(path, list(dict.fromkeys([ends[0], *inner, ends[1]])))


def _read_options(options: list[str]) -> dict[str, str]:
    given = {}
    for option in (each.replace(" ", "") for each in options):
        name, _, value = option.partition("=")
        if re.fullmatch(_NUMBER, option):
            raise InputError(f"Say what {option} is: n={option} for so many values, or step={option}.")
        if name in given or not re.fullmatch(rf"log|n=\d+|step={_NUMBER}", option):
            raise InputError(f"A range takes log, n=COUNT and step=SIZE, each once, but is given {option!r}.")
        if value and not float(value) > 0:
            raise InputError(f"{name} must be above 0.")
        given[name] = value
    return given


def _require_count(count: Decimal) -> int:
    if not 2 <= count <= MOST_VALUES:
        raise InputError(f"A range needs from 2 to {MOST_VALUES:,} values, not {int(count):,}.")
    return int(count)
