"""Estimate when compiling a function pays, from its operations and never from a clock."""

from typing import Any

from learnkit._support.nests import list_tensors
from learnkit._support.torch_private import DispatchMode

MEASURED_CALL = 200
"""No function gains from being compiled before this call, so a short run is not even measured."""

# In seconds, fitted to the workloads in benchmarks/speed.
_SAVED_PER_OPERATION = 5e-6
_SAVED_PER_NUMBER_ON_CPU = 3e-10
_TO_START_COMPILER = 6.0
_TO_COMPILE_OPERATION = 0.08


class Payoff(DispatchMode):
    """Counts the operations inside its block, and the numbers that they write."""

    operations = numbers = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.operations += 1
        if not func.is_view:
            self.numbers += sum(each.numel() for each in list_tensors(result) if each.is_cpu)
        return result

    def count_calls(self) -> int:
        """After how many eager calls as much time has been lost as compiling takes.

        Waiting until then costs at most that time again, however long the run turns out to be.
        """
        saved = _SAVED_PER_OPERATION * max(self.operations, 1) + _SAVED_PER_NUMBER_ON_CPU * self.numbers
        return round((_TO_START_COMPILER + _TO_COMPILE_OPERATION * self.operations) / saved)
