"""Keep the values that configs take from the environment out of all that is written or printed.

A config tells this module of each text that it makes from the environment. The very object is known by its identity,
however short it is. Inside other text a value can only be searched for, which is done where a chance match is unlikely.
"""

import contextlib
import os
import re
import sys
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any, TextIO

VARIABLE = re.compile(r"\$\{([^{}]*)\}")
URL_PASSWORD = re.compile(r"(?<=://)([^/:@\s]*):([^/\s]+)(?=@)")

_SHORTEST_SOUGHT, _SHORTEST_CREDENTIAL = 12, 6
_FRACTION = re.compile(r"[-+]?\d*\.\d*(e[-+]?\d+)?")
_NUMBER = "⟦number:"
_MARK = re.compile("⟦\\w+:([^⟦⟧]*)⟧")


class Redactor:
    """Knows texts from the environment. Each has a *mark*, such as ``⟦text:${HOME}/a⟧``, that can be turned back."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._objects: dict[int, tuple[str, str]] = {}
        self._sought: dict[str, str] = {}
        self._credentials: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._texts)

    def add(self, text: str, written: str, is_credential: bool = False, form: str = "text") -> str:
        """Note that ``text`` was made from ``written``. Returns the object by which it is known from now on."""
        spellings = {"quoted": urllib.parse.quote(os.fsencode(text), safe=""), "escaped": repr(text)[1:-1], form: text}
        for name, spelling in spellings.items():
            if name == form or spelling != text:
                self._note(spelling, f"⟦{name}:{written}⟧", is_credential)
        if (login := URL_PASSWORD.search(text)) and VARIABLE.fullmatch(written):
            self._note(login[2], f"⟦password:{written}⟧", True)
        return self._texts[f"⟦{form}:{written}⟧"]

    def hide(self, text: str, near: str = "") -> str:
        """``text`` with ``${NAME}`` for each value. Short ones are sought too, in quotes, if ``near`` names them."""
        text = _MARK.sub(r"\1", self._replace(text, self._sought))
        for mark, value in self._texts.items() if "${" in near else ():
            written = _MARK.sub(r"\1", mark)
            if any(variable[0] in near for variable in VARIABLE.finditer(written)):
                text = text.replace(repr(value), repr(written))
                text = re.sub(rf"(?<=is ){re.escape(value)}(?=\.( |$))", written.replace("\\", r"\\"), text)
        return text

    def split(self, text: str) -> list[str]:
        """The pieces of ``text``, of which every second is the ``${NAME}`` that a shell would turn into that piece."""
        variables = {value: mark for value, mark in self._sought.items() if re.fullmatch(r"⟦text:\$\{\w+\}⟧", mark)}
        return _MARK.split(self._search(text, variables))

    def mark(self, text: str | int) -> str | int:
        """``text`` with marks for the values, but for those that a variable no longer has."""
        current = {value: mark for value, mark in self._sought.items() if self._texts[mark] == value}
        if isinstance(text, int):
            return current.get(str(text), "").replace("⟦text:", _NUMBER) or text
        return self._replace(text, current)

    def reveal(self, text: str | int) -> str | int:
        """``text`` with today's values for its marks. It raises ``KeyError`` with the name of one that is not set."""
        if isinstance(text, int) or "⟦" not in text:
            return text
        if text.startswith(_NUMBER):
            digits = str(self.reveal(text.replace(_NUMBER, "⟦text:")))
            return int(digits) if digits.isdecimal() else digits

        def fill(mark: re.Match[str]) -> str:
            if mark[0] in self._texts:
                return self._texts[mark[0]]
            return self.add(VARIABLE.sub(lambda variable: os.environ[variable[1]], mark[1]), mark[1])

        return self._texts[text] if text in self._texts else _MARK.sub(fill, text)

    def find_origin(self, text: str) -> str | None:
        """What to say in place of ``text``, if it has a mark or is the whole of a value, such as a number."""
        if "⟦" in text:
            return self.hide(text)
        return next((_MARK.sub(r"\1", mark) for mark, value in self._texts.items() if value == text), None)

    def holds_credential(self, text: str) -> bool:
        return any(mark[0] in self._credentials for mark in _MARK.finditer(self._replace(text, self._sought)))

    def holds_long_value(self, text: str) -> bool:
        return self._search(text, self._sought) != text

    def clear(self) -> None:
        vars(self).update(vars(Redactor()))

    def _note(self, text: str, mark: str, is_credential: bool) -> None:
        if self._texts.get(mark) != text:
            self._texts[mark] = text = "".join(list(text))  # An object that nothing else has.
            if len(text) > 1:  # Python has but one of each character.
                self._objects[id(text)] = text, mark
        if is_credential:
            self._credentials.add(mark)
        if len(text) >= (_SHORTEST_CREDENTIAL if is_credential else _SHORTEST_SOUGHT) and not _FRACTION.fullmatch(text):
            if self._texts.get(self._sought.get(text, "")) != text:
                self._sought[text] = mark

    def _replace(self, text: str, sought: Mapping[str, str]) -> str:
        if known := self._objects.get(id(text)):
            return known[1] if sought is self._sought or self._texts[known[1]] == text else text
        return self._search(text, sought)

    def _search(self, text: str, sought: Mapping[str, str]) -> str:
        if not (found := sorted((value for value in sought if value in text), key=len, reverse=True)):
            return text
        patterns = [self._make_pattern(value) for value in found]
        return re.sub("|".join([_MARK.pattern, *patterns]), lambda match: sought.get(match[0], match[0]), text)

    def _make_pattern(self, value: str) -> str:
        """``/data/images`` is not in ``/data/images2``, but a credential is found anywhere."""
        if self._sought[value] in self._credentials:
            return re.escape(value)
        before = r"(?<![^\W_])" if value[0].isalnum() else ""
        after = r"(?![^\W_])" if value[-1].isalnum() else ""
        return before + re.escape(value) + after


redactor = Redactor()
"""What the configs of this process have taken."""

published: set[str] = set()
"""The variables that learnkit sets itself, which are no secrets."""


def publish(variables: Mapping[str, str]) -> None:
    os.environ.update(variables)
    published.update(variables)


class _RedactedStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(redactor.hide(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def redacting_output() -> Iterator[None]:
    """Hide the values in all that Python prints in this block, and in the traceback if the process ends with one."""
    streams: list[Any] = [stream and _RedactedStream(stream) for stream in (sys.stdout, sys.stderr)]
    try:
        with contextlib.redirect_stdout(streams[0]), contextlib.redirect_stderr(streams[1]):
            yield
    except Exception:
        if redactor and sys.excepthook is sys.__excepthook__:
            sys.excepthook = _print_traceback
        raise


def _print_traceback(*error: Any) -> None:
    with redacting_output():
        sys.__excepthook__(*error)
