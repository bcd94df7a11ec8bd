"""Launch all the kernels of a small step at once, as a CUDA graph."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from learnkit.engine.compiler import Program
from learnkit.engine.recording import Recording

log = logging.getLogger(__name__)

# A graph holds on to the memory of its step, and beyond this size launching kernels is no longer the bottleneck.
_MOST_NUMBERS = 1 << 27


def suits_cuda_graph(recording: Recording) -> bool:
    """A graph would freeze whatever happens on the CPU, and would change only its own copies of the arguments."""
    tensors = recording.list_tensors()
    is_small = recording.count_numbers() <= _MOST_NUMBERS
    can_copy = all(0 not in tensor.stride() for tensor in recording.arguments) and not recording.changes_arguments()
    return is_small and can_copy and bool(tensors) and all(tensor.is_cuda for tensor in tensors)


class Captured:
    """``program``, whose first ``fixed`` inputs stay where they are. The rest are copied in, and its outputs out."""

    def __init__(self, program: Program, fixed: int) -> None:
        self._program = program
        self._fixed = fixed
        self._addresses: list[int] | None = None
        self._replay: Callable[[], object] | None = None
        self._has_failed = False
        self._arguments: list[Tensor] = []
        self._outputs: Sequence[Tensor] = ()

    def __call__(self, tensors: list[Tensor]) -> Sequence[Tensor]:
        state, arguments = tensors[: self._fixed], tensors[self._fixed :]
        addresses = list(map(Tensor.data_ptr, state))
        if addresses != self._addresses:  # The first call loads the kernels, which a capture must not see.
            self._addresses = addresses
            self._replay = None
        elif self._replay is None and not self._has_failed:
            self._prepare(state, arguments)
        if self._replay is None:
            return self._program(tensors)
        for own, argument in zip(self._arguments, arguments, strict=True):
            own.copy_(argument)
        self._replay()
        return [output.clone() for output in self._outputs]

    def _prepare(self, state: list[Tensor], arguments: list[Tensor]) -> None:
        self._arguments = [each.new_empty_strided(each.shape, each.stride()) for each in arguments]
        try:
            self._replay, self._outputs = capture(lambda: self._program([*state, *self._arguments]))
        except RuntimeError as error:  # Nothing has run, so the program can still do the work.
            self._has_failed = True
            log.warning("Going on without a CUDA graph: %s", str(error).strip().partition("\n")[0])


def capture(run: Callable[[], Sequence[Tensor]]) -> tuple[Callable[[], object], Sequence[Tensor]]:
    """Note the kernels of ``run`` without running them. Returns what launches them, and the tensors that they fill."""
    graph = torch.cuda.CUDAGraph()
    # The outer block brings the usual stream back, which a failed capture would not.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, capture_error_mode="thread_local"):
        outputs = run()
    return graph.replay, outputs
