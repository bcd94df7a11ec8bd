"""What can be made out in a record of a class that has no layout: a user's own, or one that is missing."""

from typing import Any

import numpy as np

from learnkit.compat.pickles.records import MONITOR, THEANO, Record, Unreadable, find_array, is_within
from learnkit.layers import Layer
from learnkit.spaces import Space
from learnkit.storage.unpickler import StandIn

SPACES = ("input_space", "output_space")
# What Pylearn2's classes kept for themselves, and a subclass of today's has no use for.
_INTERNALS = {
    *("_params", "_tag", "extensions", "freeze_set", "kwargs", "names_to_del", "rng", *SPACES),
    *("dbm", "energy_function", "layer_to_chains", "permute", "transformer", "vae"),
    *("X", "X_space", "X_topo_space", "compress", "data_specs", "design_loc", "preprocessor"),
}
_SIGNS_OF_A_MODEL = {"layer_name", "monitor", "_params", "transformer"}


class LayerStandIn(StandIn, Layer):
    """A stand-in that an MLP takes for a layer, if it knows its spaces."""

    def bind_input(self, space: Space, rng: np.random.RandomState) -> Space:
        if self.output_space is None:
            raise Unreadable(f"The output of its {type(self).__name__} is unknown.", self.path)
        return self.output_space


def list_own(record: Record) -> dict[str, Any]:
    """The attributes of a record, less Pylearn2's own, its monitors and its container."""
    return {
        name: value
        for name, value in sorted(record.attributes.items())
        if name not in _INTERNALS
        and not name.startswith("_iter_")
        and not (name == "mlp" and "layer_name" in record.attributes)
        and getattr(value, "path", None) != MONITOR
    }


def list_parts(record: Record) -> list[tuple[str, Record]]:
    """The shared variables, layers and models that a record holds, each with a name for it."""
    parts: list[tuple[str, Record]] = []
    for attribute, value in {"W": record.find("transformer._W transformer._filters"), **list_own(record)}.items():
        if isinstance(value, list | tuple):
            records = [(index, item) for index, item in enumerate(value) if isinstance(item, Record)]
            parts += [(item.find("layer_name") or f"{attribute}_{index}", item) for index, item in records]
        elif isinstance(value, Record):
            parts.append((attribute, value))
    parts = [(name, part) for name, part in parts if holds_weights(part)]
    if all(find_array(part) is not None for _, part in parts):  # A container's list repeats those of its parts.
        prefix, listed = f"{record.find('layer_name')}_", enumerate(record.find("_params") or ())
        parts += [(str(each.find("name") or index).removeprefix(prefix), each) for index, each in listed]
    return [(str(name).replace(".", "_"), part) for name, part in parts]


def holds_weights(value: Any, seen: set[Record] | None = None) -> bool:
    """Whether ``value`` is a shared variable, a model or a layer, or holds one."""
    seen = set() if seen is None else seen
    if isinstance(value, list | tuple):
        return any(holds_weights(item, seen) for item in value)
    if not isinstance(value, Record) or value in seen:
        return False
    if is_within(value.module, *THEANO):
        return "container" in value.attributes and find_array(value) is not None
    seen.add(value)
    return bool(value.attributes.keys() & _SIGNS_OF_A_MODEL) or holds_weights(list(list_own(value).values()), seen)
