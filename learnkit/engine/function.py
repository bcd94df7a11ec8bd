"""Decide, call by call, whether a function of tensors runs as written or as compiled code."""

import dataclasses
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from learnkit._support.arguments import checked
from learnkit._support.stopwatch import timed
from learnkit._support.torch_private import MISSING
from learnkit.engine.audit import Exposure
from learnkit.engine.background import can_build_ahead, start_building, wait_for_building
from learnkit.engine.compiler import CompileError, NoCompilerError, compile_graph, is_compiled
from learnkit.engine.cuda_graph import Captured, suits_cuda_graph
from learnkit.engine.guarded import GuardedProgram
from learnkit.engine.guards import Guards
from learnkit.engine.payoff import MEASURED_CALL, Payoff
from learnkit.engine.recording import Recording, describe_arguments, make_distinct
from learnkit.engine.replay import Replayed
from learnkit.engine.settings import Settings, current_settings
from learnkit.engine.verification import repeats_call

log = logging.getLogger(__name__)

MAX_SHAPES = 8
MAX_COUNTED_SHAPES = 256
MAX_VERSIONS = 3
MAX_UNSETTLED_CALLS = 4
_RARE = 8
"""A shape is rare while another has come this many times as often. A short last batch is."""
_MISCOMPILED = "the program that PyTorch built for it gives other results"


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
        self.steps_left: int | None = None
        """The most steps that the run can still take, if that is known. It tells what is worth building ahead.

        :meta private:
        """
        self.exposure = Exposure()
        """:meta private:"""
        self._saved: dict[str, Any] = {}

    def function(self, function: Callable[..., Any], name: str) -> "Function":
        """Wrap ``function``, which takes tensors and returns nothing, a tensor, or tuples and dicts of them."""
        self.functions[name] = Function(function, name, self)
        if name in self._saved:
            self.functions[name].load_state_dict(self._saved.pop(name))
        return self.functions[name]

    def replayed(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        """Wrap a function that is not worth compiling, but whose Python may be skipped.

        :meta private:
        """
        return function if self.mode == "eager" or MISSING else Replayed(function, name, self.exposure)

    def state_dict(self) -> dict[str, Any]:
        return {"functions": self._saved | {name: function.state_dict() for name, function in self.functions.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved = dict(state["functions"])
        for name in self._saved.keys() & self.functions.keys():
            self.functions[name].load_state_dict(self._saved.pop(name))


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
        """Whether the latest call ran compiled code, leaving aside those of a rare shape."""
        self.why_eager: str | None = None
        """Why compiling was given up, if it was."""
        self._may_replay = False
        self._built_ahead: set[int] = set()
        self._function = function
        self._engine = engine
        self._last_change = "something that it reads keeps changing"
        self._histories: dict[str, _History] = {}
        self._by_shape: dict[tuple[Any, ...], _History] = {}
        self._compiled: dict[tuple[Any, ...], GuardedProgram] = {}
        self._replayed = engine.replayed(function, name)

    @property
    def was_called(self) -> bool:
        """Whether it may have been. The eager engine does not count its calls."""
        return bool(self._histories or self.why_eager) or self._engine.mode == "eager"

    @property
    def compilations(self) -> int:
        """How many different programs have served this function."""
        return sum(len(history.versions) for history in self._histories.values())

    def __call__(self, *arguments: Any) -> Any:
        if MISSING and self._engine.mode != "eager" and not self.why_eager:
            self._give_up(f"this version of PyTorch has no {MISSING[0]}")
        if self._engine.mode == "eager" or MISSING:
            self.ran_compiled = False
            return self._function(*arguments)
        if self.why_eager:
            return (self._replayed if self._may_replay else self._function)(*arguments)
        shape = describe_arguments(arguments)
        if shape not in self._by_shape and len(self._histories) >= MAX_COUNTED_SHAPES:
            if repr(shape) not in self._histories:  # As with graphs, where no two batches need be alike.
                self.ran_compiled = False
                return self._function(*arguments)
        history = self._by_shape.get(shape) or self._begin_history(shape)
        history.calls += 1
        change = None
        if compiled := self._compiled.get(shape):
            if (change := compiled.find_change()) is None:
                history.unsettled_calls = 0
                return self._run(compiled, arguments)
            del self._compiled[shape]
        if not self._is_worth_compiling(history):
            self.ran_compiled &= history.calls <= self._count_rare_calls(history)
            return self._run_eagerly(history, arguments)
        self.ran_compiled = False
        guards = Guards(self._function)
        recording = Recording(self._function, make_distinct(arguments), guards)
        try:
            compiled = self._compile(recording, guards, history, change)
        except CompileError as error:
            self._give_up(str(error))
            self._may_replay = isinstance(error, NoCompilerError)
            return recording.result
        if compiled is None:
            return recording.result
        self._compiled[shape] = compiled
        self._engine.has_compiled = True
        recording.undo()
        self.ran_compiled = True
        return compiled.run(arguments)

    def repeat(self, batches: Sequence[Sequence[Tensor]]) -> int:
        """Call it on the first of the ``batches``, which are laid out alike, if that takes no Python. Says how many.

        :meta private:
        """
        shape = describe_arguments(batches[0])
        if compiled := self._compiled.get(shape):
            done = compiled.repeat(batches)
            (self._by_shape.get(shape) or self._begin_history(shape)).calls += done
            self.ran_compiled = self.ran_compiled or done > 0
            return done
        if not isinstance(self._replayed, Replayed) or (history := self._by_shape.get(shape)) is None:
            return 0
        if self.why_eager:
            return self._replayed.repeat(batches) if self._may_replay else 0
        # It stops short of the calls that measure and compile, which come where they would have come.
        last = MEASURED_CALL - 1 if history.compile_after is None else sys.maxsize
        last = min(last, self._find_wait(history))
        done = self._replayed.repeat(batches[: max(last - history.calls, 0)])
        history.calls += done
        return done

    def explain_eager(self) -> str | None:
        """Why its latest call did not run compiled code, as the rest of a sentence; ``None`` if it did.

        :meta private:
        """
        if self.ran_compiled:
            return None
        if self._engine.mode == "eager" or self.why_eager:
            return self.why_eager or "the engine is eager"
        commonest = max(self._histories.values(), key=lambda history: history.calls)
        if len(self._histories) > MAX_SHAPES:
            return f"its batches have {len(self._histories)} shapes or more, and each needs a program of its own"
        if commonest.compile_after is None or commonest.calls > self._find_wait(commonest):
            return "it has been called too seldom with its latest shape"
        return f"compiling would pay only after {self._find_wait(commonest):,} calls, and it had {commonest.calls:,}"

    def state_dict(self) -> dict[str, Any]:
        shapes = {shape: dataclasses.asdict(history) for shape, history in self._histories.items()}
        return {"shapes": shapes, "ran_compiled": self.ran_compiled, "miscompiled": self.why_eager == _MISCOMPILED}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._histories = {shape: _History(**history) for shape, history in state["shapes"].items()}
        self._by_shape.clear()
        self.ran_compiled = state["ran_compiled"]
        if state.get("miscompiled"):  # Another batch might not show it.
            self.why_eager, self._may_replay = _MISCOMPILED, True

    def _begin_history(self, shape: tuple[Any, ...]) -> _History:
        self._by_shape[shape] = self._histories.setdefault(repr(shape), _History())
        return self._by_shape[shape]

    def _find_wait(self, history: _History) -> int:
        """The number of calls after which a shape is compiled."""
        wait = history.compile_after if self._engine.compile_after is None else self._engine.compile_after
        wait = sys.maxsize if wait is None else int(min(wait, sys.maxsize))
        return wait if self._engine.mode == "auto" else min(wait, self._count_rare_calls(history))

    def _count_rare_calls(self, history: _History) -> int:
        """Up to how many calls a shape that has had no program yet counts as rare."""
        others = (other.calls for other in self._histories.values() if other is not history and not history.versions)
        return max(others, default=0) // _RARE

    def _is_time_to_build(self, history: _History) -> bool:
        """True once for a shape, when the call at which ``auto`` will compile it is in sight."""
        if history.compile_after is None or id(history) in self._built_ahead or self._engine.mode != "auto":
            return False
        wait, total = self._find_wait(history), sum(other.calls for other in self._histories.values())
        if self._engine.steps_left is None:
            is_in_sight = 4 * history.calls >= wait
        else:
            is_in_sight = history.calls + self._engine.steps_left * history.calls / total > wait
        if is_in_sight:
            self._built_ahead.add(id(history))
        return is_in_sight and can_build_ahead()

    def _is_worth_compiling(self, history: _History) -> bool:
        if history.calls <= self._find_wait(history):
            return False
        if history.unsettled_calls > MAX_UNSETTLED_CALLS:
            return False
        return bool(history.versions) or sum(bool(other.versions) for other in self._histories.values()) < MAX_SHAPES

    @timed("compiling")
    def _compile(
        self, recording: Recording, guards: Guards, history: _History, change: str | None
    ) -> GuardedProgram | None:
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
            wait_for_building(fingerprint)
        program = compile_graph(graph, [*recording.state, *recording.arguments], fingerprint)
        if fingerprint not in history.versions and not repeats_call(program, graph, recording):
            raise NoCompilerError(_MISCOMPILED)
        if suits_cuda_graph(recording):
            program = Captured(program, len(recording.state))
        if fingerprint not in history.versions:
            history.versions.append(fingerprint)
        return GuardedProgram(program, recording, guards, self._engine.exposure)

    def _give_up(self, reason: str) -> None:
        self.why_eager = reason
        self.ran_compiled = False
        self._compiled.clear()
        level = logging.WARNING if self._engine.mode == "compiled" else logging.INFO
        log.log(level, "Running %s eagerly, because %s.", self.name, reason)

    def _run_eagerly(self, history: _History, arguments: tuple[Tensor, ...]) -> Any:
        if self._is_time_to_build(history):
            recording = Recording(self._function, make_distinct(arguments))
            start_building(recording)
            return recording.result
        if history.compile_after is not None or history.calls < MEASURED_CALL:
            return self._replayed(*arguments)
        with Payoff() as payoff:
            result = self._function(*arguments)
        history.compile_after = payoff.count_calls()
        return result

    def _run(self, compiled: GuardedProgram, arguments: tuple[Tensor, ...]) -> Any:
        if compiled.audit.is_due() and (real := compiled.find_mismatch(self._function, arguments, self.name)):
            self._give_up("it depends on something that cannot be watched")
            return real.result
        self.ran_compiled = True
        return compiled.run(arguments)
