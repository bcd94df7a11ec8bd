"""Run a small function's recorded operations in place of its Python, with no compiler.

They are the same kernels on the same values, so the results are equal bit for bit. When a function is replayed
therefore makes no difference to a run, and is no part of a checkpoint.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from learnkit._support.nests import list_tensors
from learnkit.engine.audit import Exposure
from learnkit.engine.bindings import find_binding
from learnkit.engine.compiler import Program
from learnkit.engine.guarded import GuardedProgram
from learnkit.engine.guards import Guards
from learnkit.engine.payoff import Payoff
from learnkit.engine.recording import Recording, describe_arguments, make_distinct

FIRST_CALL = 30
"""Recording takes about as long as replaying saves in some hundreds of calls, so the very shortest runs are spared."""
_MOST_NUMBERS_PER_OPERATION = 30_000
_MOST_RECORDINGS = 4
_MOST_LAYOUTS = 8


class Replayed:
    """``function``, replayed once it has been called often. Only learnkit's own code is, so a user's always runs."""

    def __init__(self, function: Callable[..., Any], name: str, exposure: Exposure) -> None:
        self._function = function
        self._name = name
        self._exposure = exposure
        self._by_layout: dict[tuple[Any, ...], _Replay] = {}

    def __call__(self, *arguments: Tensor) -> Any:
        layout = describe_arguments(arguments)
        if layout not in self._by_layout:
            if len(self._by_layout) == _MOST_LAYOUTS:
                return self._function(*arguments)
            self._by_layout[layout] = _Replay(self._function, self._name, self._exposure)
        return self._by_layout[layout](arguments)

    def repeat(self, batches: Sequence[Sequence[Tensor]]) -> int:
        """Call it on the first of some like ``batches``, if that takes no Python, and say on how many."""
        replay = self._by_layout.get(describe_arguments(batches[0])) if batches else None
        return replay.program.repeat(batches) if replay and replay.program else 0


class _Replay:
    """Calls ``function`` on arguments of one layout."""

    def __init__(self, function: Callable[..., Any], name: str, exposure: Exposure) -> None:
        self.program: GuardedProgram | None = None
        self._function = function
        self._name = name
        self._exposure = exposure
        self._calls = 0
        self._recordings_left = _MOST_RECORDINGS

    def __call__(self, arguments: Sequence[Tensor]) -> Any:
        self._calls += 1
        if self.program and self.program.find_change() is None:
            if self.program.audit.is_due() and (
                real := self.program.find_mismatch(self._function, arguments, self._name)
            ):
                self.program = None
                self._recordings_left = 0
                return real.result
            return self.program.run(arguments)
        self.program = None
        if self._calls < FIRST_CALL or not self._recordings_left:
            return self._function(*arguments)
        return self._measure(arguments) if self._calls == FIRST_CALL else self._record(arguments)

    def _measure(self, arguments: Sequence[Tensor]) -> Any:
        """A large step would gain nothing, and recording it would take much memory."""
        with Payoff() as payoff:
            result = self._function(*arguments)
        is_on_cpu = all(tensor.is_cpu for tensor in list_tensors(arguments))
        if payoff.numbers > _MOST_NUMBERS_PER_OPERATION * payoff.operations or not is_on_cpu:
            self._recordings_left = 0
        return result

    def _record(self, arguments: Sequence[Tensor]) -> Any:
        guards = Guards(self._function)
        recording = Recording(self._function, make_distinct(arguments), guards)
        self._recordings_left -= 1
        if guards.has_foreign_code or guards.graph_break or recording.find_graph_break():
            self._recordings_left = 0
        elif not recording.find_side_effect(guards):
            self.program = GuardedProgram(_interpret(recording), recording, guards, self._exposure)
        return recording.result


def _interpret(recording: Recording) -> Program:
    module = recording.build_graph()
    graph = module.graph
    if not recording.outputs:
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
            node.replace_all_uses_with(node.args[0])  # Only autograd needed them.
    graph.eliminate_dead_code(_has_effect)
    for operation, calls in recording.group_calls().items():
        binding = find_binding(operation, calls)
        for node in graph.find_nodes(op="call_function", target=operation):
            node.target = binding
    module.recompile()
    # Inference mode skips more of autograd, but its tensors are not fit to be handed out.
    mode = torch.no_grad if recording.outputs else torch.inference_mode

    def run(tensors: list[Tensor]) -> Any:
        with mode():
            return module.forward(*tensors)

    return run


def _has_effect(node: fx.Node) -> bool:
    """Drawing noise moves the generator, and batch normalisation changes its statistics without saying so."""
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return node.is_impure() or is_random or "batch_norm" in str(node.target)
