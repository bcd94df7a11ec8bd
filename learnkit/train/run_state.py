"""All that changes during a run, gathered for a checkpoint and put back from one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from yaml import ScalarNode

from learnkit._support.precision import place
from learnkit._support.redaction import redactor
from learnkit.algorithms import TrainingAlgorithm
from learnkit.config.compare import Change
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.extensions.base import MainLoop
from learnkit.monitoring import Monitor
from learnkit.storage.migrations import FORMAT
from learnkit.storage.outline import Outliner, align, merge
from learnkit.storage.snapshot import Snapshot, label_items, map_snapshot, map_texts, migrate_parts, resolve, walk
from learnkit.storage.sparse import is_sparse
from learnkit.storage.state import noting_losses, restore, set_attributes
from learnkit.train.data_state import TRAINING, DataState
from learnkit.train.edits import compare_outlines
from learnkit.train.origin import Origin
from learnkit.train.unsaved import Unsaved, refuse_losses

_MONITORED = "monitoring dataset"


class RunState:
    """The state of the objects of ``main_loop``, which is a ``Train``.

    Make this when the run is set up but has not begun, since it notes how everything starts.
    """

    def __init__(self, main_loop: MainLoop, algorithm: TrainingAlgorithm, extensions: Sequence[Any]) -> None:
        model, dataset = algorithm.model, main_loop.dataset
        self.monitor = model.monitor
        self._main_loop = main_loop
        self._parameters = algorithm.get_named_params()
        self._datasets: dict[str, Any] = {} if dataset is None else {TRAINING: dataset}
        for name, each in algorithm.get_monitoring_datasets().items():
            if not any(each is known for known in self._datasets.values()):
                self._datasets[f"{_MONITORED} {name}".strip()] = each
        self._parts = {"model": model, "algorithm": algorithm, **self._datasets}
        self._parts |= dict(zip(label_items(extensions), extensions, strict=True))
        monitors = {name: value for name, value in vars(model).items() if isinstance(value, Monitor)}
        self._shared = {"main loop": main_loop, **monitors, **self._parts}
        self._shared |= {f"parameter {name}": parameter for name, parameter in self._parameters.items()}
        self._kinds: dict[str, type] = {}
        self._unsaved = Unsaved()
        self._renewed: list[str] = []
        """The monitoring datasets that have other examples than in the checkpoint."""
        self._device = find_device(model)
        self._data = DataState(self._datasets)
        self._outliner = Outliner()
        self._baseline = self._outliner.outline(self._take_parts())

    def capture(self, loop: Mapping[str, Any]) -> dict[str, Any]:
        """All that a checkpoint holds of the objects, with the state of the ``loop``."""
        parts = self._take_parts()
        parts |= {name: self._outliner.omit_unchanged(parts[name], self._baseline[name]) for name in self._datasets}
        notes = {name: vars(parameter) for name, parameter in self._parameters.items() if vars(parameter)}
        is_elsewhere = self._device is not None and self._device.type != "cpu"
        return {
            "format": FORMAT,
            "parameters": self._parameters,
            "parameter_attributes": Snapshot(self._shared).of(notes),
            "kept_on_cpu": [each for each in _list_tensors(parts) if each.is_cpu] if is_elsewhere else None,
            "views": list(_list_views(_list_tensors(parts), self._parameters)),
            "frozen": [name for name, parameter in self._parameters.items() if not parameter.requires_grad],
            "monitor": self.monitor.state_dict(),
            "loop": mark_values(loop),
            "parts": parts,
            "lost": self._unsaved.lost,
            "baseline": self._baseline,
            "data": mark_values(self._data.state_dict()),
        }

    def migrate(self, saved: Mapping[str, Any], origin: Origin | None, seeds_apart: bool) -> dict[str, Any]:
        """A checkpoint of any format, as today's. If its seeds were apart, its generators started out otherwise."""
        checkpoint = dict(saved)
        for key in ("parts", "baseline"):
            checkpoint[key] = migrate_parts(saved[key], self._kinds, saved.get("format", 1))
        if saved.get("format", 1) == 1:
            from learnkit.train.old_checkpoints import upgrade

            checkpoint = upgrade(checkpoint, origin, self._take_parts(), self._baseline)
        if checkpoint["baseline"] != self._baseline:
            parts = {name: part for name, part in self._take_parts().items() if name not in self._datasets}
            recast = self._baseline | Outliner(recasts=True).outline(parts)
            overlooked = {"Engine", "RandomState"} if seeds_apart else {"Engine"}
            checkpoint["baseline"] = align(checkpoint["baseline"], self._baseline, recast, overlooked)
        return checkpoint

    def find_edits(self, saved: Mapping[str, Any]) -> tuple[list[Change], list[Change]]:
        """The settings that start out differently from the ``saved`` run's, and the first change in each dataset.

        A change that would spoil the run is refused.
        """
        settings: list[Change] = []
        data: dict[str, list[Change]] = {}
        for edit in compare_outlines(saved["baseline"], self._baseline):
            name = edit.path[0]
            if name not in self._datasets or name not in saved["baseline"]:
                settings.append(edit)
            elif not _is_saved_elsewhere(edit):
                data.setdefault(name, []).append(edit)
        changed = [name for name, edits in data.items() if any(map(_changes_examples, edits))]
        self._data.check(reveal_values(saved["data"]), changed)
        renewed = [name for name in changed if name != TRAINING and self._data.has_other_rows(name, saved["data"])]
        self._renewed = [name.removeprefix(_MONITORED).strip() for name in renewed]
        return settings, [edits[0] for edits in data.values()]

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Give the objects their ``saved`` state, in place. An attribute that was edited keeps its new value."""
        self._restore_parameters(saved["parameters"], saved["frozen"])
        self._place_tensors(saved)
        for name, notes in saved["parameter_attributes"].items():
            set_attributes(self._parameters[name], resolve(notes, self._shared))
        self.monitor.load_state_dict(saved["monitor"])
        parts = _link_views(saved["parts"], saved.get("views", ()), self._parameters)
        merged = reveal_values(merge(parts, self._take_parts(), saved["baseline"], self._baseline))
        if self.monitor.get_batches_seen():
            refuse_losses(saved.get("lost", {}), self._kinds)
        with noting_losses() as losses:
            for name, part in self._parts.items():
                restore(part, resolve(merged[name], self._shared), name)
        for lost in losses:
            advice = "Make it in the constructor or in setup, and resume again."
            raise InputError(f"Cannot resume: {lost} does not exist yet, so it cannot be given its state. {advice}")

    def is_judged_anew(self, channel: str) -> bool:
        """Whether its dataset has other examples than it had, so that earlier values say nothing of later ones."""
        return any(channel.startswith(f"{name}_") or not name for name in self._renewed)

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
        self._kinds |= snapshot.kinds
        self._unsaved.note(snapshot, self._kinds, self._main_loop.dataset is not self._datasets.get(TRAINING))
        return dict(mark_values(parts))

    def _restore_parameters(self, saved: Mapping[str, torch.Tensor], frozen: Sequence[str]) -> None:
        for name in {**saved, **self._parameters}:
            then, now = (_describe_tensor(each.get(name)) for each in (saved, self._parameters))
            if then != now:
                raise InputError(f"Cannot resume: {name} is {then} in the checkpoint, but {now} here. Start a new run.")
        for name, parameter in self._parameters.items():
            parameter.detach().copy_(saved[name])
            parameter.requires_grad_(name not in frozen)


def mark_values(state: Any) -> Any:
    """``state`` with marks in place of the texts that came from the environment."""
    return map_texts(state, lambda text, key: redactor.mark(text)) if redactor else state


def reveal_values(state: Any) -> Any:
    """``state`` with today's values from the environment in place of those marks."""
    try:
        return map_texts(state, lambda text, key: redactor.reveal(text))
    except KeyError as error:
        raise InputError(f"Cannot resume: the run needs ${{{error.args[0]}}}. Set it in the environment.") from None


def _list_tensors(snapshot: Any) -> list[torch.Tensor]:
    return [leaf for leaf in walk(snapshot) if isinstance(leaf, torch.Tensor) and not is_sparse(leaf)]


def _list_views(tensors: Sequence[torch.Tensor], parameters: Mapping[str, torch.Tensor]) -> Iterator[list[Any]]:
    """Each of the ``tensors`` that shares a parameter's memory, with where in that parameter it lies."""
    dense = {name: each for name, each in parameters.items() if not is_sparse(each) and each.numel()}
    owners = {(each.untyped_storage().data_ptr(), each.dtype): name for name, each in dense.items()}
    for tensor in tensors:
        if name := owners.get((tensor.untyped_storage().data_ptr(), tensor.dtype)):
            offset = int(tensor.storage_offset() - parameters[name].storage_offset())
            yield [tensor, name, list(tensor.stride()), offset, tensor.requires_grad]


def _link_views(parts: Any, views: Sequence[Any], parameters: Mapping[str, torch.Tensor]) -> Any:
    """``parts`` with views of today's parameters in place of the copies that a checkpoint has."""
    linked = {}
    for copy, name, stride, offset, has_gradient in views:
        base = parameters[name] if has_gradient else parameters[name].detach()
        linked[id(copy)] = base.as_strided(copy.shape, stride, base.storage_offset() + offset)
    return map_snapshot(lambda item, key: linked.get(id(item), item), parts) if linked else parts


def _is_saved_elsewhere(edit: Change) -> bool:
    """An outline has an object only where it is first met, which for a step of the recipe may be in the model."""
    is_step = any("recipe" in name.lower() or "preprocessor" in name for name in edit.path)
    return is_step and (edit.old is None or edit.new is None)


def _changes_examples(edit: Change) -> bool:
    """A project that was copied has other paths and dates."""
    texts = [node.value if isinstance(node, ScalarNode) else "" for node in (edit.old, edit.new)]
    are_paths = all("/" in text or "\\" in text for text in texts)
    return not (are_paths or edit.path[-1].endswith("modification_time"))


def _describe_tensor(tensor: torch.Tensor | None) -> str:
    return "missing" if tensor is None else f"{str(tensor.dtype).removeprefix('torch.')} of shape {tuple(tensor.shape)}"
