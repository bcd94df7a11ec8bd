"""The ways in which people write numbers, dates and labels in a cell."""

import collections
import datetime
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal

BLANKS = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "?", "-", "--", "."})
"""What stands for a missing number or date, in lower case."""
CURRENCIES = "$€£¥₹"

_GROUPS = {".": ", '\u2019", ",": ". '\u2019"}
_DIGITS = {
    mark: re.compile(
        rf"(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}(?P<group>[{groups}])(\d{{2,3}}(?P=group))*\d{{3}})(\{mark}\d*)?(e[-+]?\d+)?",
        re.IGNORECASE | re.ASCII,
    )
    for mark, groups in _GROUPS.items()
}
_DRESSED = re.compile(rf"([-+(]?) ?[{CURRENCIES}]? ?(-?)(.*?) ?([{CURRENCIES}%]?)([-)]?)", re.DOTALL)
_UNIT = re.compile(f"[{CURRENCIES}%]")
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}

_TIME = r"(?P<time>(,? +|T)\d{1,2}:\d\d(:\d\d(\.\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d(:?\d\d)?)?)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", re.IGNORECASE)
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d){_TIME}", re.IGNORECASE)
_PLAIN_DATE = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d{{4}}-(0\d|1[0-2])"
    rf"|\d\d?[-. ]+{_MONTH}[-, ]+(\d{{4}}|\d\d)|{_MONTH} (\d\d?,? )?\d{{4}})" + _TIME,
    re.IGNORECASE,
)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_SERIAL_OF_EPOCH = 25_569
_SERIALS = range(10_000, 73_051)  # From 1927 to 2099. A smaller number is more likely a year or a count.
_DATE_WORDS = {"date", "datetime", "timestamp", "datum", "fecha", "dob", "birthdate", "birthday"}
_ACCOUNTANTS_ZERO = re.compile(rf"[{CURRENCIES}] *-|- +[{CURRENCIES}]")


class KnownNumber(str):
    """The text of a cell that its source holds as a number. Its decimal mark is a point, whatever other cells use."""


def tidy(text: str) -> str:
    """``text`` without the differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").replace("\u200b", "").split())


def name_key(name: str) -> str:
    """What two spellings of a column's name have in common."""
    return tidy(name.replace("_", " ")).casefold().removeprefix("# ")  # numpy.savetxt writes a header so.


def label_key(label: str) -> str:
    """What two spellings of a label have in common. In one as short as ``a`` or ``Mb``, case may be the meaning."""
    key = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
    return key if len(key) > 2 or key in ("no", "ok", "on") else label


def is_case_meant(spellings: Iterable[str]) -> bool:
    """Whether the spellings of a label differ as ``AaBb`` and ``AAbb`` do, and not as careless typing makes them."""
    words = {spelling.removesuffix(".") for spelling in spellings}
    usual = (str.lower, str.upper, str.title, str.capitalize)
    return sum(all(word != change(word) for change in usual) and word != word.title().swapcase() for word in words) > 1


def read_number(text: str, mark: str) -> Decimal | None:
    """The number in ``text``, where ``mark`` stands before the decimals; ``None`` if it is no number.

    >>> [str(read_number(text, ",")) for text in ["1.234,5", "(12)", "7,5 %", "3 €", "1.5"]]
    ['1234.5', '-12', '0.075', '3', 'None']
    """
    # NFKC would also turn a superscript or a fraction into plain digits.
    plain = text if text.isascii() else "".join(map(_plain_character, text))
    if _ACCOUNTANTS_ZERO.fullmatch(plain):
        return Decimal(0)
    parts = _DRESSED.fullmatch(plain) if len(plain) < 400 else None
    digits = parts and _DIGITS[mark].fullmatch(parts[3])
    if not parts or not digits or (sign := _SIGNS.get(parts[1] + parts[2] + parts[5])) is None:
        return None
    written = parts[3].replace(digits["group"] or "_", "").replace(mark, ".")
    if not math.isfinite(float(written)) or len(digits[5] or "") > 6:
        return None
    number = Decimal(written) if sign > 0 else Decimal(written).copy_negate()
    return number / 100 if parts[4] == "%" else number


def find_unit(text: str) -> str:
    """The first percent sign or currency in ``text``, if it has any."""
    found = _UNIT.search(text if text.isascii() else unicodedata.normalize("NFKC", text))
    return found[0] if found else ""


def is_number(text: str) -> bool:
    return any(read_number(text, mark) is not None for mark in ".,")


def read_label(text: str, mark: str) -> str:
    """The name of a class or category. A whole number has one spelling, but a code such as ``007`` keeps its own."""
    label = tidy(text)
    if re.fullmatch(r"[-+]?\d+[.,]\d*([eE][-+]\d+)?", label):
        number = read_number(label, mark)
        if number is not None:
            return str(int(number)) if number == number.to_integral_value() else label.replace(",", ".")
    return label


def is_date(text: str) -> bool:
    return bool(_PLAIN_DATE.fullmatch(_WEEKDAY.sub("", text)) or _YEAR_LAST.fullmatch(text))


def names_a_date(name: str) -> bool:
    """Whether a column's name says that it holds dates, as ``OrderDate`` and ``created_at`` do."""
    words = re.findall(r"[^\W\d]+", name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    if not words or words[-2:] == ["to", "date"]:  # As in "sales to date".
        return False
    return bool(_DATE_WORDS.intersection(words)) or bool(re.search(r"ed (at|on)$", " ".join(words)))


def read_numbered_date(number: float) -> float | None:
    """The days since 1970 of a spreadsheet's serial number, or of a date written 20240131.

    >>> read_numbered_date(45322.0), read_numbered_date(20240131.0), read_numbered_date(2024.0)
    (19753.0, 19753.0, None)
    """
    if _SERIALS.start <= number < _SERIALS.stop:
        return number - _SERIAL_OF_EPOCH
    parts = re.fullmatch(r"(19\d\d|20\d\d)(\d\d)(\d\d)\.0", str(number))
    return read_date("-".join(parts.groups()), "month_first") if parts else None


def read_date(text: str, order: str) -> float | None:
    """The days since 1970; ``None`` if ``text`` is no date. ``order`` is ``day_first`` or ``month_first``."""
    import pandas as pd

    if parts := _YEAR_LAST.fullmatch(text):
        day, month = (parts[1], parts[3]) if order == "day_first" else (parts[3], parts[1])
        year = parts[4] if len(parts[4]) == 4 else datetime.datetime.strptime(parts[4], "%y").year
        text = f"{year}-{month:0>2}-{day:0>2}{parts['time'] or ''}"
    elif not _PLAIN_DATE.fullmatch(text := _WEEKDAY.sub("", text)):
        return None
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        try:
            if re.match(r"\d{4}\D(1[3-9]|[2-9]\d)", text):  # The parser would swap the month and the day.
                return None
            moment = pd.Timestamp(text).to_pydatetime(warn=False)
        except (ValueError, OverflowError):
            return None
    return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH) / datetime.timedelta(days=1)


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the ``cells`` show, if any of them can be read in only one way."""
    written = (cell for cell in cells if not isinstance(cell, KnownNumber))
    return _vote((cell for cell in written if "." in cell or "," in cell), read_number, (".", ","))


def find_date_order(cells: Iterable[str]) -> str | None:
    """Whether days or months come first, if any of the ``cells`` can be read in only one way."""
    dates = [cell for cell in dict.fromkeys(cells) if _YEAR_LAST.fullmatch(cell)]
    dotted = dates and all("." in date[:3] for date in dates)  # Nobody who writes 1.2.2024 means January.
    return _vote(dates, read_date, ("day_first", "month_first")) or ("day_first" if dotted else None)


def _vote(cells: Iterable[str], read: Callable[[str, str], object], choices: tuple[str, str]) -> str | None:
    readings = ([choice for choice in choices if read(cell, choice) is not None] for cell in cells)
    votes = collections.Counter(itertools.islice((each[0] for each in readings if len(each) == 1), 25))
    return votes.most_common(1)[0][0] if votes else None


def _plain_character(character: str) -> str:
    if unicodedata.decomposition(character).startswith(("<wide>", "<noBreak>", "<compat> 0020")):
        return unicodedata.normalize("NFKC", character)
    return "-" if character in "\u2212\u2013" else character
