"""What is known of a run, in the terms in which its faults are described."""

import dataclasses
import functools
import logging
import re
from typing import Any

import numpy as np
from yaml import Node, ScalarNode

from learnkit.config.compare import compare
from learnkit.config.nodes import list_paths, name_class
from learnkit.config.syntax import MAPPING, entries
from learnkit.errors import InputError
from learnkit.reporting.diagnosis.parts import Part, list_parts
from learnkit.reporting.runs import Run
from learnkit.runs.curves import Curve
from learnkit.runs.files import BEST_MODEL

log = logging.getLogger(__name__)

_LOSSES = ("objective", "reconstruction_error", "misclass")


@dataclasses.dataclass
class Loss:
    """The channel that best tells how well the model does on one dataset."""

    name: str
    curve: Curve
    is_held_out: bool

    @property
    def first(self) -> float:
        return float(self.curve.values[0])

    @property
    def last(self) -> float:
        """The level at the end, which in a long run is steadier than the last record."""
        values = self.curve.values
        return float(np.median(values[-max(1, len(values) // 10) :]))

    @property
    def gain(self) -> float:
        """The share of its first value by which it has fallen."""
        return (self.first - self.last) / (abs(self.first) or 1)


class Case:
    """A run under examination. Each part of it may be missing: the config, the model, the records, the survey."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.records = run.records
        # The folder's survey is of the last model, so it says nothing of an earlier best one.
        self.survey: dict[str, Any] = {} if run.path.name == BEST_MODEL else run.summary.get("survey") or {}
        self.model: Any = None
        self.model_problem: str | None = None
        try:
            self.model = run.model_file and run.model
        except InputError as error:  # The records have much to tell without it.
            self.model_problem = f"The model of {run.name} is left out. {error}"
            log.warning("%s", self.model_problem)

    @functools.cached_property
    def settings(self) -> dict[str, Node]:
        """The nodes of the config, by the paths that ``--set`` takes."""
        return {} if self.run.root is None else list_paths(self.run.root)

    @functools.cached_property
    def parts(self) -> list[Part]:
        parts = [] if self.model is None else list_parts(self.model, self.settings.get("model"))
        for part in parts if "layers" in self.survey else ():  # Training knew users' classes, which may be missing now.
            part.activation = self.survey["layers"].get(part.name, {}).get("activation")
        return parts

    @functools.cached_property
    def prefixes(self) -> list[str]:
        """How the channels of each monitoring dataset begin."""
        if (node := self.settings.get("algorithm.monitoring_dataset")) is not None:
            return [f"{name}_" for name in entries(node)] if node.tag == MAPPING else [""]
        for loss in _LOSSES:
            names = [name for name in self.records if name.endswith(loss) and "running_" not in name]
            if found := [name[: name.removesuffix(loss).find("_") + 1] for name in names]:
                return list(dict.fromkeys(found))
        return [""]

    @functools.cached_property
    def losses(self) -> list[Loss]:
        """A loss for each dataset that has any, with those of the training data first."""
        found = [
            Loss(name, self.records[name], not self._is_trained_on(prefix))
            for prefix in self.prefixes
            if (name := self._choose_loss(prefix))
        ]
        return sorted(found, key=lambda loss: (loss.is_held_out, not loss.name.startswith("val")))

    @property
    def loss(self) -> Loss | None:
        """The one to judge the training by, once there is any to judge."""
        return self.losses[0] if self.losses and len(self.losses[0].curve.values) > 1 else None

    @property
    def is_stalled(self) -> bool:
        """Whether the loss is known to have got next to nowhere."""
        return self.loss is not None and self.loss.gain < 0.1

    def find_channel(self, ending: str) -> str | None:
        """The first dataset's channel of this name."""
        return next((prefix + ending for prefix in self.prefixes if prefix + ending in self.records), None)

    def read_number(self, path: str | None) -> float | None:
        """The number that the config has at ``path``, if any."""
        node = self.settings.get(path or "")
        try:
            return float(node.value) if isinstance(node, ScalarNode) else None
        except ValueError:
            return None

    def find_objects(self, pattern: str) -> list[str]:
        """The paths at which the config makes an object of a class whose name fits ``pattern``."""
        return [path for path, node in self.settings.items() if re.fullmatch(pattern, name_class(node))]

    def assign(self, path: str, value: object) -> str:
        """An argument for ``--set``. The config of one phase is an item of the list that was trained."""
        index = self.run.summary.get("config_index")
        item = "" if index is None else f"{index}."
        return f"{item}{path}={f'{value:.2g}' if isinstance(value, float) else value}"

    def _choose_loss(self, prefix: str) -> str | None:
        """A classifier's own error comes first, since the objective has noise and penalties. But it has no weights."""
        tops = [name for name in self.records if name.startswith(prefix) and name.endswith("_mean_max_class")]
        own = [f"{name.removesuffix('mean_max_class')}nll" for name in tops]
        is_weighted = any(path.endswith((".weights_source", ".class_weights")) for path in self.settings)
        candidates = [*own[: len(own) == 1 and not is_weighted], *(prefix + loss for loss in _LOSSES)]
        recorded = (name for name in candidates if name in self.records)
        return next((name for name in recorded if not self.records[name].higher_is_better), None)

    def _is_trained_on(self, prefix: str) -> bool:
        node = self.settings.get(f"algorithm.monitoring_dataset.{prefix}"[:-1])
        if node is None:
            return not prefix.startswith(("val", "test", "dev"))
        return prefix.startswith("train") or not any(compare(self.settings.get("dataset"), node))
