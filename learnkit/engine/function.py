"""Decide, call by call, whether a function of tensors runs as written or as compiled code."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit._support.torch_private import MISSING
from learnkit._support.wording import count
from learnkit.engine.audit import Audit, Exposure
from learnkit.engine.compiler import CompileError, Program, compile_graph, is_compiled
from learnkit.engine.cuda_graph import Captured, suits_cuda_graph
from learnkit.engine.guards import Guards, describe_layout
from learnkit.engine.payoff import MEASURED_CALL, Payoff
from learnkit.engine.recording import Recording
from learnkit.engine.settings import Settings, current_settings
from learnkit.errors import RunError

log = logging.getLogger(__name__)

MAX_SHAPES = 8
MAX_VERSIONS = 3
MAX_UNSETTLED_CALLS = 4
_MOST_NUMBERS_REPEATED = 1 << 28
"""About a second's work, so that a signal is answered soon."""


class Engine:
    """An engine runs functions of tensors, such as a training step, either as written or as compiled code.

    Both give the same results, up to rounding. Give one to an algorithm to choose when it compiles.

    Args:
        mode: ``eager`` never compiles, ``compiled`` does at once, and ``auto`` does once that will pay. By default it
            is what ``--engine`` or ``$LEARNKIT_ENGINE`` says, and else ``auto``.
        compile_after: The number of calls with one batch shape after which ``auto`` compiles a function. By default it
            is estimated from the function's operations, so that the switch never depends on a clock.
    """

    @checked
    def __init__(self, mode: str | None = None, compile_after: int | float | None = None) -> None:
        self.mode = (Settings(engine=mode) if mode else current_settings()).choose_engine()
        self.compile_after = compile_after
        self.functions: dict[str, Function] = {}
        self.has_compiled = False
        self.exposure = Exposure()
        """:meta private:"""
        self._saved: dict[str, Any] = {}

    def function(self, function: Callable[..., Any], name: str) -> "Function":
        """Wrap ``function``, which takes tensors and returns nothing, a tensor, or tuples and dicts of them."""
        self.functions[name] = Function(function, name, self)
        if name in self._saved:
            self.functions[name].load_state_dict(self._saved.pop(name))
        return self.functions[name]

    def state_dict(self) -> dict[str, Any]:
        return {"functions": self._saved | {name: function.state_dict() for name, function in self.functions.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved = dict(state["functions"])
        for name in self._saved.keys() & self.functions.keys():
            self.functions[name].load_state_dict(self._saved.pop(name))


class _Compiled(NamedTuple):
    program: Program
    state: list[Tensor]
    guards: Guards
    is_unchanged: Callable[[], bool]
    pack: Callable[[Sequence[Tensor]], Any]
    numbers: int
    audit: Audit


@dataclasses.dataclass
class _History:
    """What has happened with one batch shape. A resumed run decides from it as the unbroken run would."""

    calls: int = 0
    compile_after: int | None = None
    unsettled_calls: int = 0
    versions: list[str] = dataclasses.field(default_factory=list)
    candidate: str | None = None


class Function:
    """A function of tensors that computes the same whether or not it is compiled.

    It is compiled from a recording of a real call, so there is no trial call. The program is used
    only while all the Python state that the function read is unchanged, and it is audited against the function
    after other code has run.
    """

    @checked
    def __init__(self, function: Callable[..., Any], name: str, engine: Engine) -> None:
        self.name = name
        self.ran_compiled = False
        """Whether the latest call ran compiled code."""
        self.why_eager: str | None = None
        """Why compiling was given up, if it was."""
        self._function = function
        self._engine = engine
        self._last_change = "something that it reads keeps changing"
        self._histories: dict[str, _History] = {}
        self._by_shape: dict[tuple[Any, ...], _History] = {}
        self._compiled: dict[tuple[Any, ...], _Compiled] = {}

    @property
    def compilations(self) -> int:
        """How many different programs have served this function."""
        return sum(len(history.versions) for history in self._histories.values())

    def __call__(self, *arguments: Tensor) -> Any:
        self.ran_compiled = False
        if MISSING and self._engine.mode != "eager" and not self.why_eager:
            self._give_up(f"this version of PyTorch has no {MISSING[0]}")
        if self._engine.mode == "eager" or self.why_eager:
            return self._function(*arguments)
        shape = _describe(arguments)
        history = self._by_shape.get(shape) or self._begin_history(shape)
        history.calls += 1
        change = None
        if compiled := self._compiled.get(shape):
            if compiled.is_unchanged() or (change := compiled.guards.find_change()) is None:
                history.unsettled_calls = 0
                return self._audit(compiled, arguments) if compiled.audit.is_due() else self._run(compiled, arguments)
            del self._compiled[shape]
        if not self._is_worth_compiling(history):
            return self._run_eagerly(history, arguments)
        guards = Guards(self._function)
        recording = Recording(self._function, _distinct(arguments), guards)
        try:
            compiled = self._compile(recording, guards, history, change)
        except CompileError as error:
            self._give_up(str(error))
            return recording.result
        if compiled is None:
            return recording.result
        self._compiled[shape] = compiled
        self._engine.has_compiled = True
        recording.undo()
        return self._run(compiled, arguments)

    def repeat(self, batches: Sequence[Sequence[Tensor]]) -> int:
        """Call it on the first of the ``batches``, which are laid out alike, if that takes no Python. Says how many.

        Nothing can then change the Python state between one call and the next, so it is checked once.

        :meta private:
        """
        compiled = self._compiled.get(_describe(batches[0]))
        if compiled is None or not compiled.is_unchanged() or compiled.audit.is_due():
            return 0
        batches = batches[: _MOST_NUMBERS_REPEATED // compiled.numbers]
        with torch.no_grad():
            for batch in batches:
                compiled.program([*compiled.state, *batch])
                self.ran_compiled = True
        compiled.audit.count(len(batches))
        return len(batches)

    def state_dict(self) -> dict[str, Any]:
        shapes = {shape: dataclasses.asdict(history) for shape, history in self._histories.items()}
        return {"shapes": shapes, "ran_compiled": self.ran_compiled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._histories = {shape: _History(**history) for shape, history in state["shapes"].items()}
        self._by_shape.clear()
        self.ran_compiled = state["ran_compiled"]

    def _begin_history(self, shape: tuple[Any, ...]) -> _History:
        self._by_shape[shape] = self._histories.setdefault(repr(shape), _History())
        return self._by_shape[shape]

    def _is_worth_compiling(self, history: _History) -> bool:
        wait = history.compile_after if self._engine.compile_after is None else self._engine.compile_after
        if self._engine.mode == "auto" and (wait is None or history.calls <= wait):
            return False
        if history.unsettled_calls > MAX_UNSETTLED_CALLS:
            return False
        return bool(history.versions) or sum(bool(other.versions) for other in self._histories.values()) < MAX_SHAPES

    def _compile(self, recording: Recording, guards: Guards, history: _History, change: str | None) -> _Compiled | None:
        """A stand-in for the recorded call; ``None`` if a later call may yet give one."""
        if graph_break := guards.graph_break or recording.find_graph_break():
            raise CompileError(graph_break)
        # A first call may set something up, so a side effect counts only if it keeps happening.
        side_effect = recording.find_side_effect(guards)
        history.unsettled_calls += 1
        self._last_change = f"{change} keeps changing" if change else self._last_change
        if history.unsettled_calls > MAX_UNSETTLED_CALLS:
            raise CompileError(side_effect or self._last_change)
        if side_effect:
            return None
        graph = recording.build_graph()
        fingerprint = recording.fingerprint(graph)
        if fingerprint not in history.versions:
            if len(history.versions) == MAX_VERSIONS:
                raise CompileError(self._last_change)
            if history.versions and history.candidate != fingerprint:  # Wait and see whether it lasts.
                history.candidate = fingerprint
                return None
        if not is_compiled(fingerprint):
            log.log(logging.DEBUG if self._compiled else logging.INFO, "Compiling %s.", self.name)
        program = compile_graph(graph, [*recording.state, *recording.arguments], fingerprint)
        if suits_cuda_graph(recording):
            program = Captured(program, len(recording.state))
        if fingerprint not in history.versions:
            history.versions.append(fingerprint)
        audit = Audit(recording.describe(), self._engine.exposure, guards.has_foreign_code)
        pack = recording.make_packer()
        numbers = max(1, recording.count_numbers())
        return _Compiled(program, recording.state, guards, guards.make_quick_check(), pack, numbers, audit)

    def _audit(self, compiled: _Compiled, arguments: tuple[Tensor, ...]) -> Any:
        """Make the call for real. If the program does the same, that serves, so that audits change no number."""
        recording = Recording(self._function, _distinct(arguments))
        if compiled.audit.passes(recording.describe()):
            recording.undo()
            return self._run(compiled, arguments)
        if unchecked := compiled.audit.unchecked_calls:
            raise RunError(
                f"Something that {self.name} reads has changed where learnkit cannot see it, and up to "
                f"{count(unchecked, 'compiled call')} used the old value. Train with --engine eager."
            )
        self._give_up("it depends on something that cannot be watched")
        return recording.result

    def _give_up(self, reason: str) -> None:
        self.why_eager = reason
        self._compiled.clear()
        level = logging.WARNING if self._engine.mode == "compiled" else logging.INFO
        log.log(level, "Running %s eagerly, because %s.", self.name, reason)

    def _run_eagerly(self, history: _History, arguments: tuple[Tensor, ...]) -> Any:
        if history.compile_after is not None or history.calls < MEASURED_CALL:
            return self._function(*arguments)
        with Payoff() as payoff:
            result = self._function(*arguments)
        history.compile_after = payoff.count_calls()
        return result

    def _run(self, compiled: _Compiled, arguments: tuple[Tensor, ...]) -> Any:
        with torch.set_grad_enabled(False):
            outputs = compiled.program([*compiled.state, *arguments])
        self.ran_compiled = True
        compiled.audit.count(1)
        return compiled.pack(outputs)


def _describe(arguments: Sequence[Tensor]) -> tuple[Any, ...]:
    return tuple(map(describe_layout, arguments))


def _distinct(arguments: tuple[Tensor, ...]) -> list[Tensor]:
    """A tensor that is passed twice must be two inputs of the graph, as later calls may pass two."""
    return [
        tensor.clone() if any(tensor is other for other in arguments[:index]) else tensor
        for index, tensor in enumerate(arguments)
    ]
