"""The members that Pylearn2's objects had and learnkit's lack. A class here only lists those of its namesake."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from learnkit._support.torch_private import own_modules, own_parameters
from learnkit.compat.modules import helpers, shared
from learnkit.compat.modules.callers import Method, SeenByOldCode
from learnkit.compat.modules.iteration import ArrayIterator, SequentialSubsetIterator, resolve_iterator_class
from learnkit.compat.modules.stand_ins import locate_caller, porting_error
from learnkit.datasets import Dataset, DefaultViewConverter, DenseDesignMatrix
from learnkit.layers.trainable import Trainable
from learnkit.monitoring import Channel, Monitor
from learnkit.spaces import Batch, Conv2DSpace, DataSpecs, Space, VectorSpace
from learnkit.spaces.arrays import as_array
from learnkit.spaces.simple import CHANNELS_LAST


class _Derived:
    """A value worked out from the object, unless old code has assigned one."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else self._compute(instance)


def _unported(name: str) -> Method:
    """A method that old classes may mention, as in ``@wraps(Layer.censor_updates)``, but not call."""

    def refuse(self: object, *args: Any, **kwargs: Any) -> NoReturn:
        raise porting_error(locate_caller(), f"learnkit's {type(self).__name__} has no {name}, which served Theano.")

    return refuse


class _Dataset:
    def __iter__(self: Any) -> Any:
        return ArrayIterator(self.iterator())

    def _init_iterator(
        self: Any,
        mode: Any = None,
        batch_size: int | None = None,
        num_batches: int | None = None,
        rng: Any = None,
        data_specs: DataSpecs | None = None,
    ) -> list[Any]:
        mode = resolve_iterator_class(mode or self._iter_subset_class)
        batch_size, num_batches = batch_size or self._iter_batch_size, num_batches or self._iter_num_batches
        rng = self.rng if rng is None and mode.stochastic else rng
        return [mode, batch_size, num_batches, rng, data_specs or self._iter_data_specs]

    def adjust_for_viewer(self, X: np.ndarray) -> Any:
        return X

    def get_batch_topo(self: Any, batch_size: int, include_labels: bool = False) -> Any:
        X, y = self.get_batch_design(batch_size, include_labels=True)
        return (self.get_topological_view(X), y) if include_labels else self.get_topological_view(X)

    def get_topo_batch_axis(self: Any) -> Any:
        return self.get_image_space("features").get_batch_axis()

    _iter_subset_class = SequentialSubsetIterator
    _iter_batch_size = _iter_num_batches = None
    _iter_data_specs = _Derived(lambda dataset: dataset.get_data_specs())


class _DenseDesignMatrix:
    def adjust_for_viewer(self, X: np.ndarray) -> Any:
        return X / np.abs(X).max()

    def adjust_to_be_viewed_with(self, X: np.ndarray, ref: np.ndarray, per_example: object = None) -> Any:
        return (X / np.abs(ref).max()).clip(-1, 1)

    def convert_to_one_hot(self: Any, min_class: int = 0) -> None:
        self.y, self.y_labels = helpers.convert_to_one_hot(self.y.reshape(len(self.y)) - min_class), None

    def get_formatted_view(self: Any, mat: np.ndarray, dspace: Space) -> Any:
        return self.view_converter.get_formatted_batch(mat, dspace)

    def get_weights_view(self: Any, mat: np.ndarray) -> Any:
        return self.view_converter.design_mat_to_weights_view(mat)

    def restrict(self: Any, start: int | None, stop: int | None) -> None:
        self.keep_examples(np.arange(len(self))[start:stop])

    def set_view_converter_axes(self: Any, axes: Any) -> None:
        self.view_converter.set_axes(axes)

    def view_shape(self: Any) -> Any:
        return self.view_converter.view_shape()

    weights_view_shape = view_shape
    use_design_loc = enable_compression = _check_labels = helpers.ignore
    _default_seed = (17, 2, 946)
    _iter_mode, _iter_topo, _iter_targets = SequentialSubsetIterator, False, False
    _iter_data_specs = _Derived(lambda dataset: (dataset.X_space, "features"))
    data_specs = _Derived(lambda dataset: DenseDesignMatrix.get_data_specs(dataset))
    num_examples = _Derived(lambda dataset: len(dataset.X))
    X_space = _Derived(lambda dataset: dataset.get_space("features"))
    X_topo_space = _Derived(lambda dataset: dataset.get_image_space("features"))


class ViewConverter:
    def design_mat_to_weights_view(self: Any, X: np.ndarray) -> Any:
        return self.design_mat_to_topo_view(X).transpose([self.axes.index(axis) for axis in CHANNELS_LAST])

    def get_formatted_batch(self: Any, batch: np.ndarray, dspace: Space) -> Any:
        if isinstance(dspace, VectorSpace):
            return dspace.format_as(batch, dspace)
        return self.topo_space.format_as(self.design_mat_to_topo_view(batch), dspace)

    def set_axes(self: Any, axes: Any) -> None:
        self.axes = tuple(axes)

    def view_shape(self: Any) -> Any:
        return self.shape

    weights_view_shape = view_shape
    pixels_per_channel = _Derived(lambda view: math.prod(view.shape[:2]))


class _Trainable:
    def get_biases(self: Any) -> np.ndarray:
        return shared.get_value(self.b)

    def set_biases(self: Any, biases: np.ndarray) -> None:
        shared.set_value(self.b, biases)

    def set_weights(self: Any, weights: np.ndarray) -> None:
        shared.set_value(self.W, weights)


class _Transformer:
    """The object in which a layer or an RBM kept its weights."""

    def __init__(self, weights: torch.Tensor) -> None:
        self._W = self._filters = weights

    def get_params(self) -> list[torch.Tensor]:
        return [self._W]


def _find_transformer(module: Trainable) -> Any:
    if "transformer" in own_modules(module) or "W" not in own_parameters(module):
        raise AttributeError("transformer")  # PyTorch then looks among the module's parts.
    return _Transformer(module.get_parameter("W"))


class _Space:
    def get_origin(self: Any) -> Batch:
        axis = self.get_batch_axis()
        return as_array(self.get_origin_batch(1)).squeeze(axis)

    @staticmethod
    def convert_numpy(tensor: np.ndarray, src_axes: Any, dst_axes: Any) -> np.ndarray:
        return tensor.transpose([list(src_axes).index(axis) for axis in dst_axes])


class _Monitor:
    _epochs_seen = _Derived(Monitor.get_epochs_seen)
    _num_batches_seen = _Derived(Monitor.get_batches_seen)
    _examples_seen = _Derived(Monitor.get_examples_seen)
    _datasets = _Derived(lambda monitor: list(monitor.get_datasets().values()))


def _list_members(kind: type) -> dict[str, Any]:
    return {name: member for name, member in vars(kind).items() if name == "__iter__" or not name.startswith("__")}


_SERVED_THEANO = (
    "censor_updates _modify_updates modify_updates get_weight_decay get_l1_weight_decay cost_matrix "
    "cost_from_cost_matrix get_monitoring_channels_from_state get_weights_topo get_weights_format"
)

ADDED: dict[type, dict[str, Any]] = {
    Dataset: _list_members(_Dataset),
    DenseDesignMatrix: _list_members(_DenseDesignMatrix),
    DefaultViewConverter: _list_members(ViewConverter),
    Trainable: {
        **_list_members(_Trainable),
        **{name: SeenByOldCode(_unported(name)) for name in _SERVED_THEANO.split()},
        "transformer": SeenByOldCode(_Derived(_find_transformer)),
    },
    Space: {"get_origin": _Space.get_origin, "make_theano_batch": _unported("make_theano_batch")},
    Conv2DSpace: {"convert_numpy": vars(_Space)["convert_numpy"]},
    Monitor: _list_members(_Monitor),
    Channel: {"graph_input": None, "dataset": None, "data_specs": None},
    # Learning rates, momenta and parameters were Theano's shared variables.
    torch.Tensor: {"get_value": shared.get_value, "set_value": shared.set_value, "name": None},
}
