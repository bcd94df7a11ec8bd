"""Write a run's model files, each checked against the model, and keep the weights if one cannot be written."""

import functools
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from learnkit.algorithms import TrainingAlgorithm
from learnkit.costs import Cost
from learnkit.datasets.base import take_sample
from learnkit.engine import NoiseStream
from learnkit.errors import InputError, RunError
from learnkit.models import Model
from learnkit.models.saving import SAMPLE_SIZE, make_up_inputs, verify
from learnkit.monitoring.rewinding import capture_noise, rewinding_noise
from learnkit.spaces import Batch, DataSpecsMapping
from learnkit.spaces.arrays import to_device
from learnkit.storage.atomic import write_atomically
from learnkit.storage.outside import require_repeatable
from learnkit.storage.pickler import Packed, Unsaved, pack, save_model, write_packed

log = logging.getLogger(__name__)


class ModelFiles:
    """Saves the model that ``algorithm`` trains on ``dataset``."""

    def __init__(self, algorithm: TrainingAlgorithm, dataset: Any) -> None:
        self._model, self._objectives, self._dataset = algorithm.model, algorithm.get_objectives(), dataset
        self._harmless_hooks: list[str] = []
        self._distrust: str | None = None
        self._failures: dict[Path, str] = {}

    def check(self) -> None:
        """Refuse a model that would not come back from its file."""
        try:
            require_repeatable(self._pack(is_checked=True).globals)
        except InputError as error:
            raise InputError(f"This model could not be saved, so it is not trained. {error}", self._model) from None

    def write(self, path: str | os.PathLike[str], is_checked: bool = True) -> None:
        """If that fails, the weights go beside ``path``, training goes on, and :meth:`report` will raise."""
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
            save_model(file, Unsaved(reason))
            if file not in self._failures:
                log.warning("%s: %s", file, reason)
            self._failures[file] = reason
        else:
            write_packed(file, packed)
            if self._failures.pop(file, None):
                weights.unlink(missing_ok=True)

    def report(self) -> None:
        """Raise if the last try to write any file failed."""
        for file, reason in self._failures.items():
            raise RunError(f"Training has ended, but {file} holds no model. {reason}")

    def _pack(self, is_checked: bool) -> Packed:
        packed = pack(self._model)
        if is_checked or packed.hooks_left_out != self._harmless_hooks:
            distrust = verify(self._model, packed, self._inputs)
            if distrust and distrust != self._distrust:
                log.warning("The model file will open only with learnkit.load(path, trusted=True). %s.", distrust)
            self._distrust, self._harmless_hooks = distrust, packed.hooks_left_out
        return packed

    def _take_inputs(self) -> Batch:
        """From the sample that a cost has been given, if that has them, since a stream may not be read twice."""
        model, dataset = self._model, self._dataset
        space, size = model.get_input_space(), model.force_batch_size or SAMPLE_SIZE
        mapping = DataSpecsMapping(specs := (space, model.get_input_source()))
        for objective in self._objectives:
            slots = [objective.mapping.specs_to_index.get(each) for each in mapping.specs_to_index]
            if None not in slots:
                return space.take(mapping.nest(tuple(objective.sample[slot] for slot in slots)), slice(size))
        with NoiseStream("trial").active(), rewinding_noise(dataset, capture_noise(dataset)):
            return to_device(take_sample(dataset, specs, size), None)

    @functools.cached_property
    def _inputs(self) -> Batch:
        try:
            return self._take_inputs()
        except InputError:  # Its cost feeds it something else.
            return make_up_inputs(self._model)


def write_cost_members(path: Path, costs: Mapping[str, Cost], model: Model) -> None:
    """The modules and tensors that the ``costs`` have and the model has not, by name, if there are any."""
    of_model = {id(part) for part in (*model.modules(), *model.parameters(), *model.buffers())}
    members = {
        prefix + name: member
        for prefix, cost in costs.items()
        for name, member in cost.get_members().items()
        if id(member) not in of_model
    }
    if members:
        try:
            packed = pack(members)
        except InputError:
            packed = pack({name: _get_weights(each) for name, each in members.items()})
        write_packed(path, packed)


def _get_weights(member: nn.Module | torch.Tensor) -> Any:
    if isinstance(member, torch.Tensor):
        return member.detach().cpu()
    return {name: each.cpu() for name, each in member.state_dict().items() if isinstance(each, torch.Tensor)}
