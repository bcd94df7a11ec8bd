"""The ways in which people write dates."""

import datetime
import re
from collections.abc import Iterable

import numpy as np

from learnkit.datasets.tables.notation import list_words, vote

USUAL_FIRST_YEAR = 1969
"""Where the hundred years begin that two digits can name, if nothing shows that."""

_TIME = r"(?P<time>(,? +|T)\d{1,2}:\d\d(:\d\d(\.\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d(:?\d\d)?)?)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", re.IGNORECASE)
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d){_TIME}", re.IGNORECASE)
_PLAIN_DATE = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d{{4}}-(0\d|1[0-2])"
    rf"|\d\d?[-. ]+{_MONTH}[-, ]+(\d{{4}}|\d\d)|{_MONTH} (\d\d?,? )?\d{{4}})" + _TIME,
    re.IGNORECASE,
)
_SHORT_YEAR = re.compile(rf"\d\d?(([-/.])\d\d?\2|[-. ]+{_MONTH}[-, ]+)(?P<year>\d\d){_TIME}", re.IGNORECASE)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAYS_A_YEAR = 365.2425
_SERIAL_OF_EPOCH = 25_569
_SERIALS = range(10_000, 73_051)  # From 1927 to 2099. A smaller number is more likely a year or a count.
_BIRTH_WORDS = {"dob", "birth", "birthdate", "birthday", "born", "geburtsdatum", "naissance", "nacimiento"}
_DATE_WORDS = {"date", "datetime", "timestamp", "datum", "fecha", "dob", "birthdate", "birthday"}
_FIRST_FUTURE = 2030
"""A column is not taken to begin in this year or later, nor anyone to be born then. Spreadsheets draw the same line."""


def is_date(text: str) -> bool:
    """Whether it is written like one. ``18.00.00`` is a time of day."""
    if parts := _YEAR_LAST.fullmatch(text):
        low, high = sorted([int(parts[1]), int(parts[3])])
        return 1 <= low <= 12 and high <= 31
    return bool(_PLAIN_DATE.fullmatch(_WEEKDAY.sub("", text)))


def names_a_date(name: str) -> bool:
    """Whether a column's name says that it holds dates, as ``OrderDate`` and ``created_at`` do."""
    words = [word for word in list_words(name) if not word.isdigit()]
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


def read_date(text: str, order: str, first_year: int = USUAL_FIRST_YEAR) -> float | None:
    """The days since 1970; ``None`` if ``text`` is no date.

    ``order`` is ``day_first`` or ``month_first``. A year of two digits is ``first_year`` or one of the next 99.
    """
    import pandas as pd

    text = _WEEKDAY.sub("", text)
    if short := _SHORT_YEAR.fullmatch(text):
        year = first_year + (int(short["year"]) - first_year) % 100
        text = f"{text[: short.start('year')]}{year}{short['time'] or ''}"
    if parts := _YEAR_LAST.fullmatch(text):
        day, month = (parts[1], parts[3]) if order == "day_first" else (parts[3], parts[1])
        text = f"{parts[4]}-{month:0>2}-{day:0>2}{parts['time'] or ''}"
    elif not _PLAIN_DATE.fullmatch(text):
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


def find_date_order(cells: Iterable[str]) -> str | None:
    """Whether days or months come first, if any of the ``cells`` can be read in only one way."""
    dates = [cell for cell in dict.fromkeys(cells) if _YEAR_LAST.fullmatch(cell)]
    dotted = dates and all("." in date[:3] for date in dates)  # Nobody who writes 1.2.2024 means January.
    return vote(dates, read_date, ("day_first", "month_first")) or ("day_first" if dotted else None)


def read_short_year(text: str) -> int | None:
    """The year of a date that gives only two digits of it."""
    found = _SHORT_YEAR.fullmatch(_WEEKDAY.sub("", text))
    return int(found["year"]) if found else None


def choose_first_year(name: str, short_years: Iterable[int]) -> int | None:
    """The earliest of a column's years, of which two digits are known; ``None`` if they leave that in doubt.

    They lie on a circle, which is cut where it has a clear stretch with none.

    >>> [choose_first_year("day", years) for years in (range(40, 100), [98, 99, 0, 1], [24], range(100))]
    [1940, 1998, 2024, None]
    """
    years = np.unique(list(short_years))
    gaps = np.diff(years, prepend=years[-1] - 100)  # The one before each year.
    usual = int(np.searchsorted(years, _FIRST_FUTURE % 100)) % len(years)
    *_, second, widest = 0, *np.sort(gaps)
    if gaps[usual] > 1 and 2 * gaps[usual] >= widest:
        cut = usual
    elif widest >= 2 * second:
        cut = int(gaps.argmax())
    else:
        return None
    first = _FIRST_FUTURE - 100 + (int(years[cut]) - _FIRST_FUTURE) % 100
    latest = _FIRST_FUTURE if _BIRTH_WORDS.intersection(list_words(name)) else USUAL_FIRST_YEAR + 100
    return first if first + 100 - gaps[cut] < latest else first - 100


def centre_century(days: np.ndarray) -> int | None:
    """The first of the hundred years around these dates; ``None`` if they span more."""
    first, last = (1970 + int(each // _DAYS_A_YEAR) for each in (days.min(), days.max()))
    return (first + last + 1) // 2 - 50 if last - first < 100 else None
