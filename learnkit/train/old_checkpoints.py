"""Bring a checkpoint of format 1 up to date, beyond what the table of migrations does for single attributes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from learnkit._support.redaction import redactor
from learnkit.config.environment import recall_values
from learnkit.config.syntax import parse
from learnkit.datasets import TableRecipe
from learnkit.runs.folder import RunFolder
from learnkit.storage.allow_list import find_allowed_class
from learnkit.storage.outline import Outliner, align
from learnkit.storage.pickler import pack
from learnkit.storage.snapshot import Part, map_snapshot, map_texts
from learnkit.storage.unpickler import read_content, unpickle
from learnkit.train.origin import Origin

State = dict[str, Any]


def upgrade(saved: Mapping[str, Any], origin: Origin | None, parts: State, baseline: State) -> State:
    """``saved`` as today's. ``parts`` and ``baseline`` are the snapshot and the outline of the run that resumes it."""
    checkpoint: State = {"parameter_attributes": {}, "kept_on_cpu": None, "data": None, **saved}
    for key in ("parts", "baseline"):
        checkpoint[key] = map_snapshot(_drop_source, saved[key])
        checkpoint[key]["model"].state.pop("recipe", None)
    epoch = checkpoint["parts"]["algorithm"].state.get("epoch")
    if isinstance(epoch, dict) and "noise" in epoch:  # Paths no longer pass PyTorch's own tables.
        generators = epoch["noise"]["own"]
        epoch["noise"]["own"] = {path.replace("._modules.", "."): state for path, state in generators.items()}
    if redactor:
        checkpoint |= _mark_values(checkpoint, origin, parts, baseline)
    if origin:  # Its model began with the traces of a trial batch.
        checkpoint["baseline"]["model"] = baseline["model"]
    return checkpoint


def recall_data(folder: RunFolder) -> State | None:
    """A table's encodings, from the model file. Fitted anew, they could differ from those that the weights know."""
    recipe = getattr(unpickle(read_content(folder.model), folder.model, find_allowed_class), "recipe", None)
    if not isinstance(recipe, TableRecipe):
        return None
    return {"members": [{"recipe": np.frombuffer(pack(recipe).content, np.uint8), "splits": []}]}


def _mark_values(checkpoint: State, origin: Origin | None, parts: State, baseline: State) -> State:
    """Its parts and its baseline, with marks in place of the values that came from the environment."""
    config = parse(checkpoint["config"], "the checkpoint's config") if checkpoint["config"] else None
    recalled = recall_values(config, origin.node if origin else None)
    marked: dict[tuple[Any, str | int], str | int] = {}

    def recall(text: str | int, key: Any) -> str | int:
        if (old := recalled.reveal(text)) != text:
            marked[key, old] = text
        return old

    def mark(tree: Any) -> Any:
        return map_texts(tree, lambda text, key: marked.get((key, text)) or recalled.mark(text))

    # An outline has long texts cut short, so a value in one is found only by making that outline again.
    as_it_began = Outliner().outline(map_texts(parts, recall))
    aligned = align(mark(checkpoint["baseline"]), baseline, mark(as_it_began), ())
    return {"parts": mark(checkpoint["parts"]), "baseline": aligned}


def _drop_source(item: Any, key: Any) -> Any:
    """The YAML of a model's dataset was spelt differently, and in a sweep had the environment's values."""
    if isinstance(item, Part):
        return Part(item.kind, {key: value for key, value in item.state.items() if key != "dataset_yaml_src"})
    return item
