"""The values that an old object kept in another form than today's."""

import dataclasses
import logging
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from learnkit.compat.arguments import ACTIVATIONS
from learnkit.compat.pickles.records import THEANO, Record, find_array, is_within
from learnkit.compat.pickles.saved import Saved
from learnkit.datasets.recipes import UnrecordedPreprocessor, find_recipe
from learnkit.errors import InputError
from learnkit.spaces import Conv2DSpace, VectorSpace
from learnkit.spaces.simple import CHANNELS_LAST

log = logging.getLogger(__name__)

Reader = Callable[[Saved], Any]

_NORM_LIMITS = {0: "col_norm", 1: "row_norm", (1, 2, 3): "kernel_norm"}
_CHAINS = ("MLP", "RNN", "SoftmaxRegression")


def dtype(saved: Saved) -> Any:
    """A space of floats had the precision of the run that made it. Now it has that of this one."""
    name = saved.record.attributes.get("_dtype", "floatX")
    return "floatX" if name in ("float32", "float64") else name


def layer_name(saved: Saved) -> str | None:
    name = saved.get("layer_name")
    return None if name is None else str(name).replace(".", "_")


def batch_size(saved: Saved) -> int | None:
    return max(saved.get("force_batch_size") or 0, 0) or None


def size(attributes: str, weights: str, axis: int) -> Reader:
    """For a number of units: the first of the ``attributes`` that was kept, or else an ``axis`` of the ``weights``."""

    def read(saved: Saved) -> Any:
        # Looking at the weights does not put them in the model, so this does not go through `saved.get`.
        array = find_array(saved.record.find(weights))
        return saved.get(attributes) or (array.shape[axis] if array is not None and array.ndim > axis else None)

    return read


def input_space(saved: Saved) -> Any:
    """What a layer takes, going by its own space, by that of its first part, or by the rows of its weights."""
    if (space := saved.get("input_space raw_layer.input_space layer_content.input_space")) is not None:
        return space
    if layers := saved.record.find("layers"):
        return input_space(dataclasses.replace(saved, record=layers[0])) if saved.record.name in _CHAINS else None
    # The rows of a projection are labels, and those of a recurrent layer are the inputs of one step.
    rows = size("input_dim", "transformer._W W", 0)(saved) if saved.record.find("b") else None
    return rows and VectorSpace(rows)


def outer_input_space(saved: Saved) -> Any:
    """An MLP inside another model is sized by that."""
    return None if saved.record.find("mlp") else input_space(saved)


def gated_inputs(name: str, weights: str) -> Reader:
    """The width of one input of a gated autoencoder, which may be given only in place of a space."""
    return lambda saved: None if saved.record.find("input_space") else size(name, weights, 0)(saved)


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

    def read(saved: Saved) -> Any:
        variables = saved.record.find("_params") or ()
        return saved.convert(variables[index]) if index < len(variables) else None

    return read


def pool_columns(saved: Saved) -> Any:
    """Maxout multiplied by a matrix with a single 1 in each column."""
    matrix = saved.get("permute")
    return None if matrix is None else matrix.argmax(0)


def gpu_kernels(saved: Saved) -> Any:
    """cuda-convnet's are (inputs, rows, columns, outputs), with more inputs for the blank channels that it needed."""
    if (kernels := saved.get("transformer._filters")) is None:
        return None
    return kernels[: saved.get("input_space").num_channels].transpose(3, 0, 1, 2)


def local_kernels(saved: Saved) -> Any:
    """Those are (rows and columns of positions, inputs in a group, rows, columns, groups, outputs in a group)."""
    if (kernels := saved.get("transformer._filters")) is None:
        return None
    inputs = saved.get("input_space").num_channels if kernels.shape[5] == 1 else None
    return kernels.reshape(*kernels.shape[:5], -1).transpose(5, 2, 3, 4, 0, 1)[:, :inputs]


def per_unit(name: str) -> Reader:
    """For a parameter that had the shape of an image, and is now a vector."""

    def read(saved: Saved) -> Any:
        values, space = saved.get(name), saved.get("space")
        if values is None:
            return None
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
