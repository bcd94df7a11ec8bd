"""What takes or gives something else when old code calls it. Each function gets today's as ``present``."""

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from learnkit.compat.modules.callers import Method
from learnkit.compat.modules.iteration import ArrayIterator, FiniteDatasetIterator
from learnkit.compat.parameters import name_parameters
from learnkit.datasets import Dataset, DenseDesignMatrix
from learnkit.layers.trainable import Trainable
from learnkit.monitoring import Monitor
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, Space
from learnkit.spaces.arrays import as_array, map_batch, name_dtype


class _Casts:
    def __getitem__(self, dtype: Any) -> Callable[[Any], np.ndarray]:
        return lambda values: as_array(values).astype(name_dtype(dtype))


# What NumPy has dropped since.
_NUMPY_ALIASES: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in ("int", "float", "complex", "object", "str")},
    "cast": _Casts(),
    "float_": np.float64,
    "product": np.prod,
    "alltrue": np.all,
    "sometrue": np.any,
    "round_": np.round,
    "Inf": np.inf,
    "infty": np.inf,
    "NaN": np.nan,
}


def _iterate(
    present: Method,
    dataset: Any,
    mode: Any = None,
    batch_size: int | None = None,
    num_batches: int | None = None,
    rng: Any = None,
    data_specs: DataSpecs | None = None,
    return_tuple: bool = False,
    topo: bool | None = None,
    targets: bool | None = None,
) -> Any:
    if data_specs is None and (topo or targets):
        space = dataset.get_image_space("features") if topo else dataset.get_space("features")
        data_specs = space, "features"
        if targets:
            data_specs = CompositeSpace([space, dataset.get_space("targets")]), ("features", "targets")
    kind, batch_size, num_batches, rng, data_specs = dataset._init_iterator(
        mode, batch_size, num_batches, rng, data_specs
    )
    if "mode" not in vars(kind):  # An order of the user's own.
        rows = kind(dataset.get_num_examples(), batch_size, num_batches, rng)
        return FiniteDatasetIterator(dataset, rows, data_specs, return_tuple)
    return ArrayIterator(present(dataset, kind.mode, batch_size, num_batches, rng, data_specs, return_tuple))


def _as_arrays(present: Method, *args: Any, **kwargs: Any) -> Batch:
    return map_batch(as_array, present(*args, **kwargs))


def _get_design_matrix(present: Method, dataset: Any, topo: np.ndarray | None = None) -> Any:
    return present(dataset) if topo is None else dataset.view_converter.topo_view_to_design_mat(topo)


def _add_channel(present: Method, monitor: Monitor, name: str, *args: Any, **kwargs: Any) -> None:
    """A file that is half ported may call it in either way. Only today's has a value right after the name."""
    is_todays = "val" not in kwargs and (len(args) == 1 or any(map(callable, args[:1])))
    if is_todays:
        present(monitor, name, *args, **kwargs)
    else:
        _add_old_channel(present, monitor, name, *args, **kwargs)


def _add_old_channel(
    present: Method,
    monitor: Monitor,
    name: str,
    ipt: object = None,
    val: Any = None,
    prereqs: Any = None,
    dataset: Any = None,
    data_specs: DataSpecs | None = None,
    **kwargs: Any,
) -> None:
    """``ipt`` was the input of a graph. With none, a channel is a number or a variable, which needs no data."""
    if not (callable(val) or prereqs):
        data_specs = dataset = None
    present(monitor, name, val, data_specs, dataset, prereqs, **kwargs)


def _get_params(present: Method, model: Trainable) -> Any:
    for parameter, name in name_parameters(model).items():
        vars(parameter)["name"] = name
    return present(model)


def _find_in_numpy(present: Method, name: str) -> Any:
    return _NUMPY_ALIASES[name] if name in _NUMPY_ALIASES else present(name)


FOR_OLD_CALLERS: dict[tuple[Any, str], Method] = {
    (Dataset, "iterator"): _iterate,
    (DenseDesignMatrix, "get_design_matrix"): _get_design_matrix,
    (Trainable, "get_params"): _get_params,
    (Space, "get_origin_batch"): _as_arrays,
    (Monitor, "add_channel"): _add_channel,
    (np, "__getattr__"): _find_in_numpy,
}
