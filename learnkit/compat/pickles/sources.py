"""The values that an old object kept in another form than today's."""

import logging
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from learnkit.compat.arguments import ACTIVATIONS
from learnkit.compat.pickles.records import THEANO, Record, is_within
from learnkit.compat.pickles.saved import Saved
from learnkit.datasets.recipes import UnrecordedPreprocessor, find_recipe
from learnkit.errors import InputError
from learnkit.spaces import Conv2DSpace
from learnkit.spaces.simple import CHANNELS_LAST

log = logging.getLogger(__name__)

Reader = Callable[[Saved], Any]

_NORM_LIMITS = {0: "col_norm", 1: "row_norm", (1, 2, 3): "kernel_norm"}


def dtype(saved: Saved) -> Any:
    """A space of floats had the precision of the run that made it. Now it has that of this one."""
    name = saved.record.attributes.get("_dtype", "floatX")
    return "floatX" if name in ("float32", "float64") else name


def layer_name(saved: Saved) -> str | None:
    name = saved.get("layer_name")
    return None if name is None else str(name).replace(".", "_")


def batch_size(saved: Saved) -> int | None:
    return max(saved.get("force_batch_size") or 0, 0) or None


def outer_input_space(saved: Saved) -> Any:
    """An MLP inside another model is sized by that."""
    return None if saved.record.find("mlp") else saved.get("input_space")


def size(axis: int) -> Reader:
    """The number of an RBM's units on one side."""
    return lambda saved: np.shape(saved.get("transformer._W weights"))[axis]


def if_pooling(name: str) -> Reader:
    """For what a convolution ignored unless it pooled."""
    return lambda saved: saved.get(name) if saved.record.attributes.get("pool_type", "max") else None


def activation(name: str) -> Reader:
    """The name of a function that Theano or Pylearn2 had, or else the user's own."""

    def read(saved: Saved) -> Any:
        function = saved.record.find(f"{name}.scalar_op {name}")
        if function is None:
            return "linear"
        if not is_within(getattr(function, "module", ""), "pylearn2", *THEANO):
            return saved.get(name)
        plain = function.name.lower().removeprefix("scalar")
        return ACTIVATIONS.get(plain, plain)

    return read


def norm_limits(saved: Saved, arguments: Collection[str]) -> dict[str, Any]:
    """Those of the ``arguments`` that take the place of limits which a layer had been given as ``extensions``."""
    limits: dict[str, Any] = {}
    for extension in saved.record.find("extensions") or ():
        axis = extension.find("axis") or 0
        kind = _NORM_LIMITS.get(axis if isinstance(axis, int) else tuple(axis))
        bounds = {f"max_{kind}": extension.find("max_limit limit"), f"min_{kind}": extension.find("min_limit")}
        bounds = {name: saved.convert(bound) for name, bound in bounds.items() if bound}
        if extension.name in ("MaxL2FilterNorm", "ConstrainFilterL2Norm") and bounds.keys() <= set(arguments):
            limits |= bounds
        else:
            log.warning("The %s of a %s is left out, and has no effect on training.", extension.name, saved.record.name)
    return limits


def listed(index: int) -> Reader:
    """For a parameter that was kept only in the list of them."""
    return lambda saved: saved.get("_params")[index]


def pool_columns(saved: Saved) -> Any:
    """Maxout multiplied by a matrix with a single 1 in each column."""
    return saved.get("permute").argmax(0)


def gpu_kernels(saved: Saved) -> Any:
    """cuda-convnet's are (inputs, rows, columns, outputs), with more inputs for the blank channels that it needed."""
    return saved.get("transformer._filters")[: saved.get("input_space").num_channels].transpose(3, 0, 1, 2)


def local_kernels(saved: Saved) -> Any:
    """Those are (rows and columns of positions, inputs in a group, rows, columns, groups, outputs in a group)."""
    kernels = saved.get("transformer._filters")
    inputs = saved.get("input_space").num_channels if kernels.shape[5] == 1 else None
    return kernels.reshape(*kernels.shape[:5], -1).transpose(5, 2, 3, 4, 0, 1)[:, :inputs]


def per_unit(name: str) -> Reader:
    """For a parameter that had the shape of an image, and is now a vector."""

    def read(saved: Saved) -> Any:
        values, space = saved.get(name), saved.get("space")
        if isinstance(space, Conv2DSpace) and values.ndim == 3:
            axes = [axis for axis in space.axes if axis != "b"]
            values = values.transpose([axes.index(axis) for axis in CHANNELS_LAST[1:]])
        return values.ravel()

    return read


def design_matrix(saved: Saved) -> Any:
    X = saved.read_side_file("design_loc") if saved.get("design_loc") else saved.get("X")
    if X is None:
        raise InputError(f"Its {saved.record.name} was saved without the examples.")
    if saved.get("compress"):
        return X.astype(np.float32) * saved.get("compress_max") / 255 + saved.get("compress_min")
    return X


def view_converter(saved: Saved) -> Any:
    """One of another kind served only to draw pictures, as after PCA."""
    return saved.get("view_converter") if saved.record.find("view_converter.shape") else None


def class_count(saved: Saved) -> Any:
    """Early files have one-hot targets, or lack the count."""
    y, count = saved.get("y"), saved.get("y_labels max_labels n_classes")
    is_one_hot = np.ndim(y) == 2 and y.shape[1] > 1 and "y_labels" not in saved.record.attributes
    return None if y is None or is_one_hot else count


def recipe(saved: Saved) -> Any:
    """What the dataset's preprocessor has already done to it."""
    if not isinstance(record := saved.record.find("preprocessor"), Record):
        return None
    preprocessor = saved.get_if_possible("preprocessor")
    return UnrecordedPreprocessor(record.name) if preprocessor is None else find_recipe(preprocessor)


def whitening(name: str) -> Reader:
    """For a matrix that a ZCA may have put in a file of its own."""
    return lambda saved: (
        saved.read_side_file("matrices_save_path").get(name) if saved.get("matrices_save_path") else saved.get(name)
    )
