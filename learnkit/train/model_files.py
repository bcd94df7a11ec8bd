"""Write a run's model files, each checked against the model, and keep the weights if one cannot be written."""

import functools
import hashlib
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from learnkit._support.atomic import write_atomically
from learnkit._support.stopwatch import timed
from learnkit.algorithms import TrainingAlgorithm
from learnkit.datasets.base import take_sample
from learnkit.engine import NoiseStream, current_processes
from learnkit.engine.processes import rank_zero_only
from learnkit.engine.rng_state import capture_rng_state, replaying_rng_state
from learnkit.errors import InputError, RunError
from learnkit.extensions import MonitorBasedSaveBest, MovingAverage
from learnkit.models import ModuleModel
from learnkit.models.saving import SAMPLE_SIZE, Use, calling_on, make_up_inputs, verify
from learnkit.spaces import Batch, DataSpecsMapping
from learnkit.spaces.arrays import to_device
from learnkit.storage.checkpoint import as_bytes
from learnkit.storage.outside import require_repeatable
from learnkit.storage.ownership import read_if_whole, set_aside
from learnkit.storage.pickler import Packed, Unsaved, pack, write_packed

log = logging.getLogger(__name__)


class ModelFiles:
    """Saves the model that ``algorithm`` trains on ``dataset``. Some ``extensions`` *keep* a model of their own."""

    def __init__(self, algorithm: TrainingAlgorithm, dataset: Any, extensions: Sequence[Any]) -> None:
        self.is_muted = False
        """Whether to write nothing, as in a replay."""
        self._algorithm = algorithm
        self._model = algorithm.model
        self._dataset = dataset
        self.savers = [each for each in extensions if isinstance(each, MonitorBasedSaveBest | MovingAverage)]
        self._found: dict[Path, tuple[int, int] | None] = {}
        self._harmless_hooks: list[str] = []
        self._distrust: str | None = None
        self._failures: dict[Path, str] = {}

    @timed("saving")
    def check(self) -> None:
        """Refuse a model that would not come back from its file."""
        try:
            require_repeatable(self._pack(is_checked=True).globals)
        except InputError as error:
            raise InputError(f"This model could not be saved, so it is not trained. {error}", self._model) from None

    @timed("saving")
    def write(self, path: str | os.PathLike[str], is_checked: bool = True) -> None:
        """Save the model. If it cannot be stored, its weights go beside ``path``, and :meth:`report` raises later."""
        if self.is_muted:
            return
        file = Path(path)
        weights = file.with_name(f"{file.stem}.weights.pt")
        try:
            packed = self._pack(is_checked)
        except InputError as error:
            with write_atomically(weights) as stream:
                torch.save(_get_weights(self._model), stream)
            reason = (
                f"The model could not be saved. {error} Its weights are in {weights.name}, beside {file.name}: "
                f"build the model again, and call model.load_state_dict(torch.load(path))."
            )
            write_packed(file, pack(Unsaved(reason)))
            if file not in self._failures:
                log.warning("%s: %s", file, reason)
            self._failures[file] = reason
        else:
            write_packed(file, packed)
            if self._failures.pop(file, None):
                weights.unlink(missing_ok=True)

    def list_kept(self) -> list[Path]:
        return [Path(path) for each in self.savers if (path := each.get_path())]

    def note_earlier_files(self) -> None:
        """Whatever is already where a model will be kept is not this run's."""
        self._found = {path: _identify(path) for path in self.list_kept()}

    def read_kept(self, folder: Path) -> dict[str, torch.Tensor]:
        """Read the kept models' bytes for the checkpoint in ``folder``, since nothing else could give them again."""
        return {
            _name_kept(path, folder): torch.frombuffer(bytearray(content), dtype=torch.uint8)
            for path in self.list_kept()
            if not self._is_earlier(path) and (content := read_if_whole(path))
        }

    @rank_zero_only
    def restore_kept(self, saved: Mapping[str, torch.Tensor] | None, folder: Path, only_damaged: bool) -> None:
        """Put back what :meth:`read_kept` gave, of which a checkpoint of format 1 has ``None``.

        The best model on disk may be from after the checkpoint, which is a past that the run may not repeat.
        """
        for path in self.list_kept():
            found = read_if_whole(path)
            copy = (saved or {}).get(_name_kept(path, folder))
            if saved is None or copy is not None:
                self._found.pop(path, None)
            if copy is None and not found:
                set_aside(path, "it is damaged, and the checkpoint has no copy")
            elif copy is not None and not (found and (only_damaged or found == as_bytes(copy))):
                with write_atomically(path) as stream:
                    stream.write(as_bytes(copy))
                log.info("%s was written again from the checkpoint.", path)

    def forget_best(self, is_judged_anew: Callable[[str], bool]) -> None:
        """Set aside each best model whose channel now measures something else."""
        for best in self.savers:
            if isinstance(best, MonitorBasedSaveBest) and is_judged_anew(best.channel_name):
                best.forget()
                if (path := best.get_path()) and current_processes().is_leader:
                    set_aside(path, "it was the best on data, or by a cost, that has changed")

    def _is_earlier(self, path: Path) -> bool:
        return self._found.get(path) == _identify(path)

    def write_cost_members(self, path: Path) -> None:
        """The modules and tensors that the costs have and the model has not, by name, if there are any."""
        model = self._model
        of_model = {id(part) for part in (*model.modules(), *model.parameters(), *model.buffers())}
        members = {
            prefix + name: member
            for prefix, cost in self._algorithm.get_costs().items()
            for name, member in cost.get_members().items()
            if id(member) not in of_model
        }
        if not members:
            set_aside(path, "the cost has no modules or tensors of its own")
            return
        try:
            packed = pack(members)
        except InputError:
            packed = pack({name: _get_weights(each) for name, each in members.items()})
        write_packed(path, packed)

    @rank_zero_only
    def clear_stale(self) -> None:
        """At the end of a run, move what earlier work left where this run has kept nothing."""
        for path in filter(self._is_earlier, self.list_kept()):
            set_aside(path, "this run has kept no model there")

    def report(self) -> None:
        """Raise if the last try to write any file failed."""
        for file, reason in self._failures.items():
            raise RunError(f"Training has ended, but {file} holds no model. {reason}")

    def _pack(self, is_checked: bool) -> Packed:
        packed = pack(self._model)
        if is_checked or packed.hooks_left_out != self._harmless_hooks:
            distrust = verify(self._model, packed, self._use)
            if distrust and distrust != self._distrust:
                log.warning("The model file will open only with learnkit.load(path, trusted=True). %s.", distrust)
            self._distrust = distrust
            self._harmless_hooks = packed.hooks_left_out
        return packed

    def _take_inputs(self) -> Batch:
        """From the sample that a cost has been given, if that has them, since a stream may not be read twice."""
        model, dataset = self._model, self._dataset
        space = model.get_input_space()
        size = model.force_batch_size or SAMPLE_SIZE
        mapping = DataSpecsMapping(specs := (space, model.get_input_source()))
        for objective in self._algorithm.get_objectives():
            slots = [objective.mapping.specs_to_index.get(each) for each in mapping.specs_to_index]
            if None not in slots:
                return space.take(mapping.nest(tuple(objective.sample[slot] for slot in slots)), slice(size))
        with NoiseStream("trial").once(), replaying_rng_state(dataset, capture_rng_state(dataset)):
            return to_device(take_sample(dataset, specs, size), None)

    @functools.cached_property
    def _use(self) -> Use:
        objectives = self._algorithm.get_objectives()
        if isinstance(self._model, ModuleModel) and self._model.output_space is None:  # Only its cost may call it.
            return lambda model: [objective.evaluate_users_terms(model) for objective in objectives]
        try:
            return calling_on(self._take_inputs())
        except InputError:  # Its cost feeds it something else.
            return calling_on(make_up_inputs(self._model))


def _identify(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.is_file() else None


def _name_kept(path: Path, folder: Path) -> str:
    """A digest, since a path may hold a value from the environment."""
    return hashlib.sha256(os.fsencode(path.name if path.parent == folder else path)).hexdigest()[:16]


def _get_weights(member: nn.Module | torch.Tensor) -> Any:
    if isinstance(member, torch.Tensor):
        return member.detach().cpu()
    return {name: each.cpu() for name, each in member.state_dict().items() if isinstance(each, torch.Tensor)}
