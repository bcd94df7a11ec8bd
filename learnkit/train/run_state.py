"""All that changes during a run, gathered for a checkpoint and put back from one."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from learnkit._support.precision import place
from learnkit._support.redaction import redactor
from learnkit.algorithms import TrainingAlgorithm
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.monitoring import Monitor
from learnkit.storage.migrations import FORMAT
from learnkit.storage.outline import Edit, Outliner, align, find_edits, merge
from learnkit.storage.snapshot import Snapshot, label_items, migrate_parts, resolve, walk
from learnkit.storage.sparse import is_sparse
from learnkit.storage.state import Stateful, noting_losses, restore, set_attributes
from learnkit.train.data_state import TRAINING, DataState
from learnkit.train.redacted_state import mark_values, redact_old_checkpoint, reveal_values

log = logging.getLogger(__name__)

_MONITORED = "monitoring dataset"
_OTHER_DATASET = "The dataset that replaced the first"


class RunState:
    """Make this when the run is set up but has not begun, since it notes how everything starts.

    ``loop`` is the main loop of ``train``; its own ``state_dict`` is saved too.
    """

    def __init__(self, train: Any, loop: Any, algorithm: TrainingAlgorithm, extensions: Sequence[Any]) -> None:
        model, dataset = algorithm.model, train.dataset
        self._train, self._loop, self._monitor = train, loop, model.monitor
        self._parameters = algorithm.get_named_params()
        self._datasets: dict[str, Any] = {} if dataset is None else {TRAINING: dataset}
        for name, each in algorithm.get_monitoring_datasets().items():
            if not any(each is known for known in self._datasets.values()):
                self._datasets[f"{_MONITORED} {name}".strip()] = each
        self._parts = {"model": model, "algorithm": algorithm, **self._datasets}
        self._parts |= dict(zip(label_items(extensions), extensions, strict=True))
        monitors = {name: value for name, value in vars(model).items() if isinstance(value, Monitor)}
        self._shared = {"main loop": train, **monitors, **self._parts}
        self._shared |= {f"parameter {name}": parameter for name, parameter in self._parameters.items()}
        self._named: set[str] = set()
        self._kinds: dict[str, type] = {}
        self._renewed: list[str] = []
        self._cursors: dict[str, str] = {}
        self._device = find_device(model)
        self._data = DataState(self._datasets)
        self._outliner = Outliner()
        self._baseline = self._outliner.outline(self._take_parts())

    def capture(self) -> dict[str, Any]:
        parts = self._take_parts()
        parts |= {name: self._outliner.omit_unchanged(parts[name], self._baseline[name]) for name in self._datasets}
        notes = {name: vars(parameter) for name, parameter in self._parameters.items() if vars(parameter)}
        is_elsewhere = self._device is not None and self._device.type != "cpu"
        return {
            "format": FORMAT,
            "parameters": self._parameters,
            "parameter_attributes": Snapshot(self._shared).of(notes),
            "kept_on_cpu": [each for each in _list_tensors(parts) if each.is_cpu] if is_elsewhere else None,
            "frozen": [name for name, parameter in self._parameters.items() if not parameter.requires_grad],
            "monitor": self._monitor.state_dict(),
            "loop": mark_values(self._loop.state_dict()),
            "parts": parts,
            "cursors": self._cursors,
            "baseline": self._baseline,
            "data": mark_values(self._data.state_dict()),
        }

    def migrate(self, saved: Mapping[str, Any], seeds_apart: bool) -> dict[str, Any]:
        """A checkpoint of any format, as today's. If its seeds were apart, its generators started out otherwise."""
        trees = {key: migrate_parts(saved[key], self._kinds, saved.get("format", 1)) for key in ("parts", "baseline")}
        for tree in trees.values():
            tree["model"].state.pop("recipe", None)
        if "fingerprints" not in saved:
            trees = redact_old_checkpoint({**saved, **trees}, self._train.origin, self._take_parts(), self._baseline)
        if saved.get("format", 1) == 1 and self._train.origin:  # Its model began with the traces of a trial batch.
            trees["baseline"]["model"] = self._baseline["model"]
        if trees["baseline"] != self._baseline:
            parts = {name: part for name, part in self._take_parts().items() if name not in self._datasets}
            recast = self._baseline | Outliner(recasts=True).outline(parts)
            overlooked = {"Engine", "RandomState"} if seeds_apart else {"Engine"}
            trees["baseline"] = align(trees["baseline"], self._baseline, recast, overlooked)
        lacking: dict[str, Any] = {"parameter_attributes": {}, "kept_on_cpu": None, "data": None}
        return {**lacking, "cursors": {}, **saved, **trees}

    def find_edits(self, saved: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        """A sentence for each setting that starts out differently from the ``saved`` run's, and for each dataset.

        A change of the data that would spoil the run is refused.
        """
        settings, data, changes = [], [], {}
        for name in saved["baseline"] | self._baseline:
            edits = list(find_edits(saved["baseline"].get(name, "nothing"), self._baseline.get(name, "nothing"), ""))
            if name in self._datasets and name in saved["baseline"]:
                edits = [edit for edit in edits if not _is_saved_elsewhere(edit)]
                data += [f"the {name} has changed: {_describe(edit)}" for edit in edits[:1]]
                if any(map(_changes_examples, edits)):
                    changes[name] = f"the {name} has changed"
            else:
                settings += [_describe(edit._replace(path=f"{name}.{edit.path}".rstrip("."))) for edit in edits]
        self._data.check(reveal_values(saved["data"]), changes)
        renewed = [name for name in changes if name != TRAINING and self._data.has_other_rows(name, saved["data"])]
        self._renewed = [name.removeprefix(_MONITORED).strip() for name in renewed]
        return settings, data

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._restore_parameters(saved["parameters"], saved["frozen"])
        self._place_tensors(saved)
        for name, notes in saved["parameter_attributes"].items():
            set_attributes(self._parameters[name], resolve(notes, self._shared))
        self._monitor.load_state_dict(saved["monitor"])
        merged = reveal_values(merge(saved["parts"], self._take_parts(), saved["baseline"], self._baseline))
        if self._monitor.get_batches_seen():
            self._refuse_to_rewind(saved["cursors"])
        with noting_losses() as losses:
            for name, part in self._parts.items():
                restore(part, resolve(merged[name], self._shared), name)
        for lost in losses:
            advice = "Make it in the constructor or in setup, and resume again."
            raise InputError(f"Cannot resume: {lost} does not exist yet, so it cannot be given its state. {advice}")
        self._loop.load_state_dict(reveal_values(saved["loop"]))

    def is_judged_anew(self, channel: str) -> bool:
        """Whether its dataset has other examples than it had, so that earlier values say nothing of later ones."""
        return any(channel.startswith(f"{name}_") or not name for name in self._renewed)

    def _refuse_to_rewind(self, cursors: Mapping[str, str]) -> None:
        for label, kind in cursors.items():
            if label == _OTHER_DATASET:
                raise InputError("Cannot resume: the training set was replaced during the run. Use phases for that.")
            owner = self._kinds.get(label.partition(".")[0])
            if owner and getattr(owner, "state_dict", None) in (None, Stateful.state_dict, torch.nn.Module.state_dict):
                raise InputError(
                    f"Cannot resume: {label} (a {kind}) would start again, since no checkpoint can hold its position. "
                    "Count with a number instead, or define state_dict and load_state_dict to say what is kept."
                )

    def _place_tensors(self, saved: Mapping[str, Any]) -> None:
        """Put them where they were, since state that is made at its first use has no tensor yet to be copied into."""
        if self._device is None or self._device.type == "cpu":
            return
        parts, staying = saved["parts"], saved["kept_on_cpu"]
        if staying is None:  # It ran on a CPU. Data stays there, and so do the bytes of a generator's state.
            staying = _list_tensors([parts.get(name) for name in self._datasets])
            staying += [each for each in _list_tensors(parts) if each.dtype is torch.uint8]
        for tensor in set(_list_tensors([parts, saved["parameter_attributes"]])) - set(staying):
            tensor.data = place(tensor.data, self._device)

    def _take_parts(self) -> dict[str, Any]:
        snapshot = Snapshot(self._shared, ignored=(Monitor,))  # A pretrained model's records belong to its own run.
        parts = {name: snapshot.of_object(part) for name, part in self._parts.items()}
        parts["model"].state.pop("recipe", None)  # It is the training set's, which `DataState` answers for.
        if self._train.dataset is not self._datasets.get(TRAINING):
            snapshot.unsaved[_OTHER_DATASET] = snapshot.cursors[_OTHER_DATASET] = type(self._train.dataset).__name__
        for label in sorted(snapshot.unsaved.keys() - self._named):
            kind = snapshot.unsaved[label]
            effect = (
                "this run cannot be resumed" if label in snapshot.cursors else "a resumed run will have it as it starts"
            )
            log.warning("%s (a %s) is not saved in checkpoints: %s.", label, kind, effect)
        self._named |= snapshot.unsaved.keys()
        self._kinds |= snapshot.kinds
        self._cursors = snapshot.cursors
        return mark_values(parts)

    def _restore_parameters(self, saved: Mapping[str, torch.Tensor], frozen: Sequence[str]) -> None:
        for name in {**saved, **self._parameters}:
            then, now = (_describe_tensor(each.get(name)) for each in (saved, self._parameters))
            if then != now:
                raise InputError(f"Cannot resume: {name} is {then} in the checkpoint, but {now} here. Start a new run.")
        for name, parameter in self._parameters.items():
            parameter.detach().copy_(saved[name])
            parameter.requires_grad_(name not in frozen)


def _list_tensors(snapshot: Any) -> list[torch.Tensor]:
    return [leaf for leaf in walk(snapshot) if isinstance(leaf, torch.Tensor) and not is_sparse(leaf)]


def _is_saved_elsewhere(edit: Edit) -> bool:
    """An outline has an object only where it is first met, which for a step of the recipe may be in the model."""
    is_step = "recipe" in edit.path.lower() or "preprocessor" in edit.path
    return is_step and "nothing" in (edit.old, edit.new)


def _changes_examples(edit: Edit) -> bool:
    """A project that was copied has other paths and dates."""
    are_paths = all("/" in text or "\\" in text for text in (edit.old, edit.new))
    return not (are_paths or edit.path.endswith("modification_time"))


def _describe(edit: Edit) -> str:
    if written := redactor.find_origin(edit.new):
        return f"{edit.path or 'it'} is now {written}"
    return f"{edit.path or 'it'} is now {edit.new} (it was {edit.old})"


def _describe_tensor(tensor: torch.Tensor | None) -> str:
    return "missing" if tensor is None else f"{str(tensor.dtype).removeprefix('torch.')} of shape {tuple(tensor.shape)}"
