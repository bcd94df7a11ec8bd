"""From the arguments that Pylearn2's classes took to today's."""

import logging
from collections.abc import Callable
from typing import Any

from learnkit.compat.names import NAMES
from learnkit.errors import InputError

log = logging.getLogger(__name__)

Arguments = dict[str, Any]

_THEANO_ONLY = ("theano_function_mode",)


def adapt_arguments(name: str, arguments: Arguments) -> Arguments:
    """Today's arguments for those written for the old ``name``."""
    adapted = {key: value for key, value in arguments.items() if key not in _THEANO_ONLY}
    for adapter in _ADAPTERS.get(NAMES[name].removeprefix("learnkit."), ()):
        adapter(adapted)
    return adapted


def _null_seed(name: str) -> Callable[[Arguments], None]:
    """For a seed that meant 42, and not its default, when it was written as null."""

    def fill(arguments: Arguments) -> None:
        if arguments.get(name, 0) is None:
            arguments[name] = 42

    return fill


def _all_monitoring_batches(arguments: Arguments) -> None:
    if arguments.get("monitoring_batches") == -1:
        del arguments["monitoring_batches"]


def _no_copy_input(arguments: Arguments) -> None:
    if arguments.pop("copy_input", None):
        raise InputError("Pylearn2 dropped copy_input. Use a CompositeLayer to pass the input on.", None, "copy_input")


def _stop_needs_start(arguments: Arguments) -> None:
    if arguments.get("start") is None and arguments.pop("stop", None) is not None:
        log.warning("Pylearn2 ignored `stop` without `start`, so all the examples are used. Add `start: 0` to obey it.")


def _ignored_by_convolutions(arguments: Arguments) -> None:
    if arguments.pop("include_prob", 1) != 1:
        log.warning("Pylearn2's convolutions ignored include_prob, so no weight starts at zero.")
    # Only ConvRectifiedLinear, which has no nonlinearity to choose, pooled by default.
    pools = arguments.get("pool_type", "nonlinearity" not in arguments)
    if not pools and arguments.pop("detector_normalization", None) is not None:
        log.warning("Pylearn2 ignored detector_normalization without a pool_type. Use output_normalization.")


def _drop(*names: str) -> Callable[[Arguments], None]:
    """For arguments that seeded Theano's noise, or that have no bearing on what is computed."""

    def drop(arguments: Arguments) -> None:
        for name in names:
            arguments.pop(name, None)

    return drop


def _only(name: str, value: object) -> Callable[[Arguments], None]:
    """For an argument that is supported at one value alone."""

    def check(arguments: Arguments) -> None:
        if arguments.pop(name, value) != value:
            raise InputError(f"learnkit supports {name} only when it is {value!r}.", None, name)

    return check


_CORRUPTORS = ("Binomial", "Dropout", "Gaussian", "SaltPepper", "OneHot", "Dummy")
_AUTOENCODERS = ("", "Denoising", "Contractive", "HigherOrderContractive", "FactoredGated", "DenoisingFactoredGated")
_DBM_LAYERS = ("BinaryVector", "GaussianVisLayer", "BinaryVectorMaxPool", "Softmax")
_PLAIN_MATRIX = [_only(name, None) for name in ("vis_space", "hid_space", "transformer")]
_LINEAR_FAMILY = ("Linear", "Tanh", "Softplus", "RectifiedLinear", "Sigmoid", "LinearGaussian", "LWTA")
_ADAPTERS: dict[str, list[Callable[[Arguments], None]]] = {
    "algorithms.SGD": [_null_seed("seed")],
    "algorithms.DefaultTrainingAlgorithm": [_all_monitoring_batches],
    "datasets.MNIST": [_stop_needs_start, _drop("fit_test_preprocessor")],
    "datasets.CIFAR10": [_stop_needs_start],
    "datasets.CSVDataset": [_stop_needs_start],
    "datasets.HDF5Dataset": [_drop("use_h5py")],
    "datasets.TransformerDataset": [_drop("cpu_only")],
    "compat.ZCA_Dataset": [_stop_needs_start, _drop("axes")],
    "costs.CDk": [_drop("seed")],
    "layers.ConvElemwise": [_ignored_by_convolutions],
    "layers.ConvRectifiedLinear": [_ignored_by_convolutions],
    "layers.MaxoutConvC01B": [_drop("partial_sum")],
    "models.RBM": [_drop("monitor_reconstruction"), *_PLAIN_MATRIX],
    "models.GaussianBinaryRBM": [_drop("energy_function_class"), *_PLAIN_MATRIX],
    **{f"models.{name}Autoencoder": [_null_seed("rng")] for name in _AUTOENCODERS},
    **{f"models.{name}Corruptor": [_drop("rng")] for name in _CORRUPTORS},
    **{f"models.{name}Sampler": [_drop("rng")] for name in ("Binomial", "Multinomial")},
    **{f"models.dbm.{name}": [_drop("theano_rng")] for name in ("PCD", "VariationalPCD", "VariationalCD")},
    **{f"models.dbm.{name}": [_drop("learn_init_inpainting_state"), _only("copies", 1)] for name in _DBM_LAYERS},
    **{f"layers.{name}": [_no_copy_input] for name in _LINEAR_FAMILY},
}
