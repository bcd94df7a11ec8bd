"""Turn Ctrl-C, SIGTERM and a closed terminal into a request to stop after the batch."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

from learnkit.engine import current_processes

_NOTICE = b"Finishing this batch and saving. A further Ctrl-C leaves at once, without saving.\n"
_CLEAR_LINE = b"\r\x1b[2K"


class Interrupted(KeyboardInterrupt):
    """The exception with which ``Train.main_loop`` ends when a signal has stopped the run, once that is saved.

    Args:
        signal_number: The signal, such as 2 for Ctrl-C. It is kept as an attribute.
    """

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}.")
        self.signal_number = signal_number


class StopRequest:
    """``signal_number`` is set once a signal has come. A second Ctrl-C raises ``KeyboardInterrupt`` at once."""

    def __init__(self) -> None:
        self.signal_number: int | None = None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        self.signal_number = None
        numbers = [signal.SIGINT, signal.SIGTERM]
        if os.name == "posix" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # Under nohup it stays ignored.
            numbers.append(signal.SIGHUP)
        if threading.current_thread() is not threading.main_thread():
            numbers = []
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: Any) -> None:
        if self.signal_number is None:
            self.signal_number = number
            # Not through sys.stderr, since the signal may have come in the middle of a write to it.
            with contextlib.suppress(OSError):
                if current_processes().is_leader:
                    os.write(2, (_CLEAR_LINE if os.isatty(2) else b"") + _NOTICE)
        elif number == signal.SIGINT:
            raise KeyboardInterrupt
