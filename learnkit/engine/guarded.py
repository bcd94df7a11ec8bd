"""A program that stands in for a function, for as long as nothing that the function reads has changed."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from learnkit._support.nests import list_tensors
from learnkit._support.wording import count
from learnkit.engine.audit import Audit, Exposure
from learnkit.engine.compiler import Program
from learnkit.engine.guards import Guards
from learnkit.engine.recording import Recording, make_distinct
from learnkit.errors import RunError

_MOST_NUMBERS_REPEATED = 1 << 28
"""About a second's work, so that a signal is answered soon."""


class GuardedProgram:
    """The ``program`` that was made from a ``recording``, with the ``guards`` that watched it."""

    def __init__(self, program: Program, recording: Recording, guards: Guards, exposure: Exposure) -> None:
        self.audit = Audit(recording.describe(), exposure, guards.has_foreign_code)
        self._program = program
        self._state = recording.state
        self._flatten: Callable[[Any], Iterable[Tensor]] = list_tensors if recording.has_nests else iter
        self._guards = guards
        self._is_unchanged = guards.make_quick_check()
        self._pack = recording.make_packer()
        self._numbers = max(1, recording.count_numbers())

    def find_change(self) -> str | None:
        """What has changed, if the program is stale."""
        return None if self._is_unchanged() else self._guards.find_change()

    def run(self, arguments: Sequence[Tensor]) -> Any:
        with torch.set_grad_enabled(False):
            outputs = self._program([*self._state, *self._flatten(arguments)])
        self.audit.count(1)
        return self._pack(outputs)

    def repeat(self, batches: Sequence[Sequence[Tensor]]) -> int:
        """Run on the first of the ``batches``, and say how many. Nothing can change between them, so one check does."""
        if not self._is_unchanged() or self.audit.is_due():
            return 0
        batches = batches[: _MOST_NUMBERS_REPEATED // self._numbers]
        with torch.no_grad():
            for batch in batches:
                self._program([*self._state, *self._flatten(batch)])
        self.audit.count(len(batches))
        return len(batches)

    def find_mismatch(self, function: Callable[..., Any], arguments: Sequence[Tensor], name: str) -> Recording | None:
        """Audit it: make the call for real, and keep that only if the program would have done otherwise."""
        recording = Recording(function, make_distinct(arguments))
        if self.audit.passes(recording.describe()):
            recording.undo()
            return None
        if unchecked := self.audit.unchecked_calls:
            raise RunError(
                f"Something that {name} reads has changed where learnkit cannot see it, and up to "
                f"{count(unchecked, 'compiled call')} used the old value. Train with --engine eager."
            )
        return recording
