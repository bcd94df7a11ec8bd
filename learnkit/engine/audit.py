"""When to check a compiled program against its function: a net under the guard, which reads no bytecode.

A program can go stale only when other code runs, so its next call after that is recorded afresh and compared. Each
audit that passes lengthens the wait for the next, so that they take an ever smaller share of a run.
"""

from typing import Any

_LONGEST_WAIT = 2000


class Exposure:
    """Counts the times that code has run which could have changed what a function reads."""

    def __init__(self) -> None:
        self.to_foreign_code = self.to_pauses = 0

    def note_foreign_code(self) -> None:
        """A user's hook, callback or dataset has run."""
        self.to_foreign_code += 1

    def note_pause(self) -> None:
        """Anything may have run, as between epochs. That matters to a function with code of the user's in it."""
        self.to_pauses += 1


class Audit:
    """The audits of one program, whose recording had this ``description``."""

    def __init__(self, description: Any, exposure: Exposure, has_foreign_code: bool) -> None:
        self._description = description
        self._exposure = exposure
        self._has_foreign_code = has_foreign_code
        self._passed = self._calls = 0
        self._audited_at = self._read_exposure()
        self.unchecked_calls = 0
        """The calls made with no audit since other code ran."""

    def is_due(self) -> bool:
        if self._has_foreign_code and not self._passed:  # A second batch shows whether the first left a mark.
            return True
        return self._audited_at != self._read_exposure() and self._calls > min(self._passed**2 // 64, _LONGEST_WAIT)

    def count(self, calls: int) -> None:
        self._calls += calls
        if self._audited_at != self._read_exposure():
            self.unchecked_calls += calls

    def passes(self, description: Any) -> bool:
        if description != self._description:
            return False
        self._passed += 1
        self._audited_at = self._read_exposure()
        self._calls = 0
        self.unchecked_calls = 0
        return True

    def _read_exposure(self) -> int:
        return self._exposure.to_foreign_code + (self._exposure.to_pauses if self._has_foreign_code else 0)
