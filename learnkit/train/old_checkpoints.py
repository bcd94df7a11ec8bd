"""A checkpoint has marks in place of the texts that came from the environment, and gets today's values on resuming."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from learnkit._support.redaction import redactor
from learnkit.config.environment import recall_values
from learnkit.config.syntax import parse
from learnkit.errors import InputError
from learnkit.storage.outline import Outliner, align
from learnkit.storage.snapshot import Part, map_texts

if TYPE_CHECKING:
    from learnkit.train.checkpointer import Origin

State = dict[str, Any]


def mark_values(state: State) -> State:
    marked: State = map_texts(state, lambda text, key: redactor.mark(text)) if redactor else state
    return marked


def reveal_values(state: Any) -> Any:
    try:
        return map_texts(state, lambda text, key: redactor.reveal(text))
    except KeyError as error:
        raise InputError(f"Cannot resume: the run needs ${{{error.args[0]}}}. Set it in the environment.") from None


def redact_old_checkpoint(
    checkpoint: Mapping[str, Any], origin: "Origin | None", parts: State, baseline: State
) -> State:
    """The parts and the baseline of a ``checkpoint`` from before there were marks, as if it had them like today's."""
    saved, outline = _drop_sources(checkpoint["parts"]), _drop_sources(checkpoint["baseline"])
    if not redactor:
        return {"parts": saved, "baseline": outline}
    config = parse(checkpoint["config"], "the checkpoint's config") if checkpoint["config"] else None
    recalled = recall_values(config, origin and origin.node)
    marked: dict[tuple[Any, str | int], str | int] = {}

    def recall(text: str | int, key: Any) -> str | int:
        if (old := recalled.reveal(text)) != text:
            marked[key, old] = text
        return old

    def mark(tree: Any) -> Any:
        return map_texts(tree, lambda text, key: marked.get((key, text)) or recalled.mark(text))

    # An outline has long texts cut short, so a value in one is found only by making that outline again.
    as_it_began = Outliner().outline(map_texts(parts, recall))
    return {"parts": mark(saved), "baseline": align(mark(outline), baseline, mark(as_it_began), ())}


def _drop_sources(tree: Any) -> Any:
    """Without the YAML of a model's dataset, which was spelt differently and in a sweep had the values."""
    if isinstance(tree, Part):
        return Part(tree.kind, {key: _drop_sources(v) for key, v in tree.state.items() if key != "dataset_yaml_src"})
    return {key: _drop_sources(value) for key, value in tree.items()} if type(tree) is dict else tree
