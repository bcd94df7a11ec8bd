"""The ways in which people write numbers, names and labels in a cell."""

import collections
import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal

BLANKS = frozenset(["", *"na n/a n.a. #n/a #na <na> nan -nan nat null none \\n ? - -- . ..".split()])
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
_VOTES = 25
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}

PLAIN = {mark: re.compile(rf"-?\d{{1,100}}(\{mark}\d{{1,100}})?", re.ASCII) for mark in ".,"}
"""For each decimal mark, the numbers that need no second look."""
_SURE_POINT = re.compile(r"^-?(0\.\d+|\d+\.(\d\d?|\d{4,}))$", re.MULTILINE)
_CODE = re.compile(r"(?!.*[a-z]{2} )[^\W\d].*\d.*|\d+[-/ ]?(?![KMB]$)[A-Z]\w*|\d+[-/_]\d{3,}([-/_]\w+)*")
_CODE_WORDS = {"code", "ticket", "zip", "zipcode", "postcode", "id", "sku", "invoice", "ref", "reference", "serial"}
_ACCOUNTANTS_ZERO = re.compile(rf"[{CURRENCIES}] *-|- +[{CURRENCIES}]")


class KnownNumber(str):
    """The text of a cell that its source holds as a number. Its decimal mark is a point, whatever other cells use."""


def tidy(text: str) -> str:
    """``text`` without the differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").replace("\u200b", "").split())


@functools.lru_cache(1 << 16)  # A wide table is asked for each of its names several times.
def name_key(name: str) -> str:
    """What two spellings of a column's name have in common."""
    return tidy(name.replace("_", " ")).casefold().removeprefix("# ")  # numpy.savetxt writes a header so.


def list_words(name: str) -> list[str]:
    """The words and numbers of a column's name, in lower case, also where only capitals part them."""
    return re.findall(r"[^\W\d]+|\d+", name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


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
    return bool(PLAIN["."].fullmatch(text)) or any(read_number(text, mark) is not None for mark in ".,")


def are_codes(name: str, strays: Sequence[str], different: int) -> bool:
    """Whether the ``strays`` that are no numbers, among so many ``different`` cells, show a column to be of codes.

    ``PC 17599`` and ``85123A`` are codes, but ``unknown``, ``about 3``, ``12 kg`` and ``5K`` are not.
    """
    codes = sum(1 for cell in strays if len(cell) < 100 and _CODE.fullmatch(cell))
    is_enough = codes >= 5 or (codes >= 2 and 10 * codes >= different) or _CODE_WORDS.intersection(list_words(name))
    return 2 * codes >= len(strays) and bool(is_enough)


def read_label(text: str, mark: str) -> str:
    """The name of a class or category. A whole number has one spelling, but a code such as ``007`` keeps its own."""
    label = tidy(text)
    if re.fullmatch(r"[-+]?\d+[.,]\d*([eE][-+]\d+)?", label):
        number = read_number(label, mark)
        if number is not None:
            return str(int(number)) if number == number.to_integral_value() else label.replace(",", ".")
    return label


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the ``cells`` show, if any of them can be read in only one way."""
    written = (cell for cell in cells if ("." in cell or "," in cell) and not isinstance(cell, KnownNumber))
    first = list(itertools.islice(written, _VOTES))
    text = "\n".join(first)
    if "," not in text and text.count(".") == len(first) and _SURE_POINT.search(text):
        return "."
    return vote(itertools.chain(first, written), read_number, (".", ","))


def vote(cells: Iterable[str], read: Callable[[str, str], object], choices: tuple[str, str]) -> str | None:
    """The one of two ``choices`` that most of the first decisive ``cells`` can be read by."""
    readings = ([choice for choice in choices if read(cell, choice) is not None] for cell in cells)
    votes = collections.Counter(itertools.islice((each[0] for each in readings if len(each) == 1), _VOTES))
    return votes.most_common(1)[0][0] if votes else None


def _plain_character(character: str) -> str:
    if unicodedata.decomposition(character).startswith(("<wide>", "<noBreak>", "<compat> 0020")):
        return unicodedata.normalize("NFKC", character)
    return "-" if character in "\u2212\u2013" else character
