"""Replay a run that has stopped being finite, and say where that began."""

import contextlib
import linecache
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from learnkit._support.atomic import write_atomically
from learnkit._support.nests import map_tensors
from learnkit._support.redaction import redactor
from learnkit._support.wording import show_number
from learnkit.algorithms import TrainingAlgorithm
from learnkit.algorithms.base import NotFiniteError
from learnkit.algorithms.update import Step
from learnkit.costs import Cost, FunctionCost, SumOfCosts
from learnkit.engine import current_processes
from learnkit.extensions import TrainExtension
from learnkit.runs.files import NOT_FINITE
from learnkit.spaces.raw import RawBatch
from learnkit.storage.ownership import set_aside
from learnkit.train.rewinding import Rewinder
from learnkit.train.tracing import Origin, Tracer

log = logging.getLogger(__name__)

_GROWN = 100


class _ReplayEnded(Exception):
    pass


class Investigator(TrainExtension):
    """Watches the replays of what ``algorithm`` trains. Make it before training, as it notes how large the weights are.

    A first replay finds the batch, and a second traces that one.
    """

    def __init__(self, algorithm: TrainingAlgorithm) -> None:
        self._algorithm = algorithm
        self._monitor = algorithm.model.monitor
        self._first_norms = self._measure()
        self._last = 0
        self._culprit: int | None = None
        """The number of batches before the one that is to blame."""
        self._stack = contextlib.ExitStack()
        self._findings: dict[str, Any] = {}

    def explain(
        self, error: NotFiniteError, rewinder: Rewinder, replay: Callable[[TrainExtension], object], folder: Path | None
    ) -> NotFiniteError:
        """``error`` with all that can be found out. ``replay`` trains on, with this as a further extension."""
        if current_processes().size > 1:
            return NotFiniteError(f"{error} To find the batch and the line at fault, resume it with one process.")
        records, engine = self._monitor.state_dict(), self._algorithm.engine
        self._last, self._culprit, self._findings = self._monitor.get_batches_seen(), None, {}
        mode, engine.mode = engine.mode, "eager"
        try:
            with contextlib.suppress(Exception):  # The first error is the one that matters.
                if type(self._algorithm).train is TrainingAlgorithm.train and rewinder.rewind():
                    log.info("%s Replaying from batch %d, to find why.", error, self._monitor.get_batches_seen() + 1)
                    with contextlib.suppress(_ReplayEnded):
                        replay(self)
                    if self._culprit is not None and rewinder.rewind():
                        with self._stack:
                            replay(self)
        finally:
            engine.mode = mode
            self._monitor.load_state_dict(records)
        if "origin" not in self._findings:
            return NotFiniteError(
                f"{error} A replay did not show the step at fault. Does an extension set the weights?"
            )
        return self._report(error, folder)

    def before_batch(self, batch: Sequence[Any]) -> None:
        if self._monitor.get_batches_seen() != self._culprit:
            return
        sources = self._algorithm.data_specs[1]
        parts = map_tensors(_copy, [part.content if isinstance(part, RawBatch) else part for part in batch])
        is_raw = len(batch) == 1 and isinstance(batch[0], RawBatch)
        self._findings = {
            "batch": parts[0] if is_raw else dict(zip(sources, parts, strict=True)),
            "weights": map_tensors(_copy, dict(self._algorithm.model.state_dict())),
            "norms": self._measure(),
            "position": (self._algorithm.epoch or {}).get("position", 0) + 1,
            "epoch": self._monitor.get_epochs_seen() + 1,
        }
        self._tracer = Tracer(batch)
        self._values: list[Tensor] = []
        for update in self._algorithm.get_updates().values():
            update.observers.append(self._note_value)
            self._stack.callback(update.observers.pop)
        self._stack.enter_context(self._tracer.tracing())

    def after_batch(self, batch: Sequence[Any]) -> None:
        seen = self._monitor.get_batches_seen()
        parameters = list(self._algorithm.get_named_params().values())
        if self._findings:
            self._stack.close()
            if origin := self._tracer.find_origin([*self._values, *parameters]):
                self._findings["origin"] = origin
            raise _ReplayEnded
        if self._culprit is None and not all(parameter.isfinite().all() for parameter in parameters):
            self._culprit = seen - 1
            raise _ReplayEnded
        if seen >= self._last:
            raise _ReplayEnded

    def _note_value(self, step: Step) -> None:
        self._values += [] if step.value is None else [step.value]

    def _measure(self) -> dict[str, float]:
        """The largest magnitude in each parameter, which unlike a norm cannot overflow."""
        named = self._algorithm.get_named_params().items()
        return {name: float(each.detach().abs().max()) for name, each in named if each.numel()}

    def _report(self, error: NotFiniteError, folder: Path | None) -> NotFiniteError:
        found = self._findings
        origin: Origin = found["origin"]
        when = (
            f"batch {found['position']:,} of epoch {found['epoch']:,} (batch {(self._culprit or 0) + 1:,} of the run)"
        )
        lines = [str(error), f"The first {origin.value} came in {when}, {self._describe(origin)}."]
        if origin.place.line:
            file, number = origin.place.line
            shown = os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file
            lines.append(f"  {shown}:{number}: {linecache.getline(file, number).strip()}")
        name = max(found["norms"], key=lambda name: found["norms"][name] / max(self._first_norms.get(name, 1), 1))
        first, last = self._first_norms.get(name, 1), found["norms"][name]
        has_grown = last > _GROWN * max(first, 1)
        overflows = origin.value == "infinity" and bool(origin.operation) and origin.place.cost is None
        if has_grown or overflows:
            growth = f"By then {name} had grown from {show_number(first)} to {show_number(last)}."
            lines.append(
                f"{growth if has_grown else 'The step overflowed.'} Try a lower learning rate, or StepClipping."
            )
        else:
            lines.append("The weights had not grown, so the learning rate is not to blame.")
        if folder is not None:
            with contextlib.suppress(Exception):
                set_aside(folder / NOT_FINITE, "it is of an earlier failure")
                with write_atomically(folder / NOT_FINITE) as file_of_batch:
                    torch.save({"batch": found["batch"], "weights": found["weights"]}, file_of_batch)
                lines.append(f"The batch, and the weights before it, are in {folder / NOT_FINITE}.")
        explained = NotFiniteError(redactor.hide("\n".join(lines)))
        explained.weights_grew = has_grown or overflows
        return explained

    def _describe(self, origin: Origin) -> str:
        if origin.operation is None:
            return "as part of the data"
        _, cost, module, rule = origin.place
        names = {part: name for name, part in self._algorithm.model.named_modules() if name}
        terms = {id(each): name for top in self._algorithm.get_costs().values() for each, name in _name_terms(top)}
        places = [
            *([f"the layer {names[module]!r}"] if module in names else []),
            *([terms.get(id(cost), type(cost).__name__)] if cost else []),
            *([f"the rule {type(rule).__name__}"] if rule else []),
        ]
        operation = "the gradient of an operation" if origin.is_gradient else origin.operation
        return f"from {operation} in {', within '.join(places) or 'the update'}"


def _name_terms(cost: Cost, within: str = "the cost") -> Iterator[tuple[Cost, str]]:
    """Each cost, with its term's channel and its own name."""
    own = cost.name if isinstance(cost, FunctionCost) else type(cost).__name__
    yield cost, f"{within} ({own})"
    for index, inner in enumerate(cost.costs if isinstance(cost, SumOfCosts) else cost.get_inner_costs()):
        yield from _name_terms(inner, f"term {index} of {within}" if isinstance(cost, SumOfCosts) else within)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)
