"""Which of the shared variables in a record are parameters, so that none is lost when the model is rebuilt."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from learnkit.compat.pickles.layouts import INITIALISATION
from learnkit.compat.pickles.records import MONITOR, THEANO, Record, is_within

# The attributes under which Pylearn2 kept variables that are no parameters of their owner. Any other counts as one.
_NO_PARAMETERS = {
    # The container, whose variables are those of other layers.
    *("mlp", "dbm", "vae"),
    # The state of training, which starts afresh. A DBM's costs left theirs on the model.
    *("layer_to_chains", "cost", "mask_gen", "h_sample"),
    # Limits and lists that only refer to the parameters.
    *("extensions", "freeze_set"),
    # Leftover arguments of the constructor, such as a dataset that chose the first biases.
    *("kwargs", *INITIALISATION),
}


def is_variable(value: Any) -> bool:
    """Whether ``value`` is a shared variable, other than the state of a random generator."""
    if not (isinstance(value, Record) and is_within(value.module, *THEANO)):
        return False
    storage = value.find("container.storage")
    return bool(storage) and not isinstance(storage[0], np.random.RandomState)


def list_variables(value: Any) -> list[Record]:
    """The shared variable ``value``, or those in it if it is a list, dict or the like."""
    if is_variable(value):
        return [value]
    return [variable for _, item in _list_items(value) for variable in list_variables(item)]


def list_saved_parameters(record: Record, is_rebuilt: Callable[[Record], bool]) -> list[tuple[str, Record]]:
    """The parameters in a record, each with a path such as ``transformer._W``. A part that ``is_rebuilt`` is left out.

    Monitors are left out too, and so are Theano's graphs and random streams.
    """
    seen = {record}

    def search(value: Any, path: str) -> Iterator[tuple[str, Record]]:
        if not isinstance(value, Record):
            for key, item in _list_items(value):
                yield from search(item, f"{path}[{key}]")
        elif value not in seen:
            seen.add(value)
            if is_variable(value):
                yield path, value
            elif not (is_within(value.module, *THEANO) or value.path == MONITOR or is_rebuilt(value)):
                yield from search_within(value, f"{path}.")

    def search_within(owner: Record, prefix: str) -> Iterator[tuple[str, Record]]:
        # `_params` comes last, since an attribute of its own makes the better name for a parameter.
        for name in sorted(owner.attributes.keys() - _NO_PARAMETERS, key=lambda name: (name == "_params", name)):
            yield from search(owner.attributes[name], prefix + name)
        for contents in (owner.entries, owner.items):
            yield from search(contents, prefix.removesuffix("."))

    return list(search_within(record, ""))


def _list_items(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, dict):
        return [(key if isinstance(key, str) else index, item) for index, (key, item) in enumerate(value.items())]
    return list(enumerate(value)) if isinstance(value, list | tuple | set | frozenset) else []
