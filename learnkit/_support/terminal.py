"""Go on working when nobody can be told any more."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO


@contextlib.contextmanager
def outliving_output() -> Iterator[None]:
    """In this block no ``print`` fails, though the terminal is closed, the reader gone or the log's disk full."""
    with contextlib.ExitStack() as stack:
        for stream, redirect in ((sys.stdout, contextlib.redirect_stdout), (sys.stderr, contextlib.redirect_stderr)):
            if not isinstance(stream, _Tolerant):
                tolerant: Any = _Tolerant(stream or stack.enter_context(open(os.devnull, "w")))
                stack.enter_context(redirect(tolerant))
                stack.callback(tolerant.flush)
        yield


class _Tolerant:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except UnicodeEncodeError:
            self.write(text.encode("ascii", "backslashreplace").decode())
        except OSError:
            self._give_up()
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            self._give_up()

    def _give_up(self) -> None:
        """What is still buffered must go somewhere, or Python would fail on it at exit."""
        with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self._stream.fileno())
