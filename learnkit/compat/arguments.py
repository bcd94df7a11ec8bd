"""From the arguments that Pylearn2's classes took to today's.

The rules only move values about, so they serve alike to check a config, to build it and to rewrite its text.
"""

import contextlib
import json
import logging
import pkgutil
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any, NamedTuple

from learnkit._support.hints import Hint, get_options
from learnkit._support.signatures import get_parameters
from learnkit.compat.names import HOMES, NAMES
from learnkit.config.build import Call
from learnkit.errors import InputError

log = logging.getLogger(__name__)

Arguments = dict[str, Any]

ACTIVATIONS = {"sqr": "square", "abs_": "abs", "identity": "linear"}
"""Today's names for those of Theano's functions that had another."""


class Rule(NamedTuple):
    """What became of the old arguments ``names``; ``meaning`` says it in a phrase.

    ``apply`` changes the arguments in place. It returns the name of a class, if they call for another than the usual.
    """

    names: tuple[str, ...]
    meaning: str
    apply: Callable[[Arguments], str | None]
    is_drop: bool = False


def drop(*names: str) -> Rule:
    """For arguments that served Theano or a GPU kernel, or that have no bearing on what is computed."""

    def apply(arguments: Arguments) -> None:
        for name in names:
            arguments.pop(name, None)

    return Rule(names, "dropped", apply, is_drop=True)


def rename(old: str, new: str) -> Rule:
    def apply(arguments: Arguments) -> None:
        if (value := arguments.pop(old, None)) is not None:
            _put(arguments, new, value, old)

    return Rule((old,), f"now {new}", apply)


def only(name: str, value: object, advice: str = "") -> Rule:
    """For an argument that is supported at one ``value`` alone, or null."""
    meaning = f"supported only when it is {json.dumps(value)}"

    def apply(arguments: Arguments) -> None:
        if arguments.pop(name, None) not in (None, value):
            raise InputError(f"In learnkit, {name} is {meaning}. {advice}".rstrip(), None, name)

    return Rule((name,), meaning, apply)


class GaussianEnergy:
    """Stands for the one energy that Pylearn2 offered a Gaussian RBM, which is today's."""


def translate(name: str, arguments: Arguments) -> Call:
    """Today's name and arguments for a call of ``name``. Values that need no change stay the same objects."""
    new_name, translated = NAMES.get(name, name), dict(arguments)
    for rule in find_rules(name):
        new_name = rule.apply(translated) or new_name
    if name in NAMES:
        translated = modernize_values(pkgutil.resolve_name(new_name), translated)
    return Call(new_name, translated)


def modernize_values(function: Callable[..., Any], arguments: Arguments) -> Arguments:
    """Pylearn2 let numbers, truth values and null stand for one another, and null for an argument's default."""
    parameters, _ = get_parameters(function)
    modern = dict(arguments)
    for name, value in arguments.items():
        if name not in parameters or not isinstance(value, int | float | None) or value is parameters[name].default:
            continue
        hint = Hint(parameters[name].annotation)
        if hint.fits(value):
            continue
        if bool in get_options(parameters[name].annotation):
            modern[name] = bool(value)
        elif isinstance(value, bool) and hint.fits(int(value)):
            modern[name] = int(value)
        elif value is None and parameters[name].default is not Parameter.empty:
            del modern[name]
    return modern


def find_rules(name: str) -> tuple[Rule, ...]:
    """The rules for the arguments of ``name``. There are none unless it is one of the old ``NAMES``."""
    return (_THEANO_ONLY, *find_own_rules(name)) if name in NAMES else ()


def find_own_rules(name: str) -> tuple[Rule, ...]:
    """The same, less the rule that all classes have."""
    return RULES.get(NAMES.get(name, "").removeprefix("learnkit."), ())


def find_dropped(name: str) -> set[str]:
    """The arguments of ``name`` whose values do not matter."""
    return {argument for rule in find_rules(name) if rule.is_drop for argument in rule.names}


@contextlib.contextmanager
def noting_once(given: set[str]) -> Iterator[None]:
    """Let the rules repeat none of the notes that are already ``given``, and add the others to those."""

    def is_new(record: logging.LogRecord) -> bool:
        was_given = record.getMessage() in given
        given.add(record.getMessage())
        return not was_given

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def _put(arguments: Arguments, name: str, value: Any, old_name: str) -> None:
    if arguments.get(name) is not None and arguments[name] != value:
        raise InputError(f"{old_name} is the old way to give {name}. Give only one of them.", None, old_name)
    arguments[name] = value


def _null_seed(name: str) -> Rule:
    def fill(arguments: Arguments) -> None:
        if arguments.get(name, 0) is None:
            arguments[name] = 42

    return Rule((name,), "null means 42", fill)


def _momentum_as_rule(arguments: Arguments) -> None:
    if (momentum := arguments.pop("init_momentum", None)) not in (None, 0):
        _put(arguments, "learning_rule", Call("learnkit.rules.Momentum", {"init_momentum": momentum}), "init_momentum")


def _rename_activations(arguments: Arguments) -> None:
    for name in ("act_enc", "act_dec"):
        if isinstance(activation := arguments.get(name), str) and activation in ACTIVATIONS:
            arguments[name] = ACTIVATIONS[activation]


def _all_monitoring_batches(arguments: Arguments) -> None:
    if arguments.get("monitoring_batches") == -1:
        del arguments["monitoring_batches"]


def _supervised_method(arguments: Arguments) -> None:
    if arguments.pop("supervised", None) and arguments.get("method") != "cost_from_X":
        arguments.setdefault("data_specs", "cost_from_X_data_specs")


def _dropout_in_model(arguments: Arguments) -> str | None:
    for name in [name for name in _DROPOUT if arguments.get(name, 0) is None]:
        del arguments[name]
    return "learnkit.compat.DropoutMLP" if arguments.keys() & _DROPOUT else None


def _expect_headers(arguments: Arguments) -> None:
    if arguments.setdefault("expect_headers", True) is None:
        arguments["expect_headers"] = False


def _ranked_labels(arguments: Arguments) -> str | None:
    if not arguments.pop("one_hot", None) or not arguments.get("expect_labels", True):
        return None
    arguments.pop("task", None)  # With one_hot the targets were classes, whatever the task.
    return "learnkit.compat.RankedCSVDataset"


def _stop_needs_start(arguments: Arguments) -> None:
    if arguments.get("start") is None and arguments.pop("stop", None) is not None:
        log.warning("Pylearn2 ignored `stop` without `start`, so all the examples are used. Add `start: 0` to obey it.")


def _contrast_of_2013(arguments: Arguments) -> None:
    """The defaults changed when the old arguments went, so either of those dates the file."""
    for name in [name for name in ("std_bias", "use_norm", "sqrt_bias", "use_std") if arguments.get(name, 0) is None]:
        del arguments[name]
    if not arguments.keys() & {"std_bias", "use_norm"}:
        if unset := [name for name in _CONTRAST_OF_2013 if name not in arguments]:
            log.warning(
                "GlobalContrastNormalization has the defaults of Pylearn2 since 2014. For an older file, add %s.",
                " and ".join(f"`{name}: {str(_CONTRAST_OF_2013[name]).lower()}`" for name in unset),
            )
        return
    rename("std_bias", "sqrt_bias").apply(arguments)
    if "use_norm" in arguments:
        _put(arguments, "use_std", not _read_truth(arguments, "use_norm"), "use_norm")
    for name, default in _CONTRAST_OF_2013.items():
        arguments.setdefault(name, default)


def _read_truth(arguments: Arguments, name: str) -> bool:
    if not isinstance(value := arguments.pop(name), int | float):
        raise InputError(f"{name} must be true or false.", None, name)
    return bool(value)


def _ignored_by_convolutions(arguments: Arguments) -> None:
    if arguments.pop("include_prob", 1) != 1:
        log.warning("Pylearn2's convolutions ignored include_prob, so no weight starts at zero.")
    # Only ConvRectifiedLinear, which has no nonlinearity to choose, pooled by default.
    pools = arguments.get("pool_type", "nonlinearity" not in arguments)
    if not pools and arguments.pop("detector_normalization", None) is not None:
        log.warning("Pylearn2 ignored detector_normalization without a pool_type. Use output_normalization.")
    if not pools:
        drop("pool_shape", "pool_stride").apply(arguments)


def _usual_energy(arguments: Arguments) -> None:
    if callable(energy := arguments.pop("energy_function_class", None)) and energy is not GaussianEnergy:
        advice = "For an energy of your own, write a subclass of GaussianBinaryRBM."
        raise InputError(f"In learnkit, the only energy is grbm_type_1. {advice}", None, "energy_function_class")


_DROPOUT = ("dropout_include_probs", "dropout_scales", "dropout_input_include_prob", "dropout_input_scale")
_CONTRAST_OF_2013 = {"sqrt_bias": 10, "use_std": True}

_THEANO_ONLY = drop("theano_function_mode")
_ONE_HOT = drop("one_hot")  # Labels are converted for whatever asks for them.
_STOP = Rule(("stop",), "ignored without start", _stop_needs_start)
_CONVOLUTION = Rule(
    ("include_prob", "detector_normalization", "pool_shape", "pool_stride"),
    "ignored where Pylearn2 ignored them",
    _ignored_by_convolutions,
)
_ACTIVATION = Rule(("act_enc", "act_dec"), "Theano's names for functions become today's", _rename_activations)
_PLAIN_MATRIX = tuple(only(name, None) for name in ("vis_space", "hid_space", "transformer"))
_VALIDATION = drop("validate_callbacks", "np_validate_callbacks")
_LINEAR = (
    only("copy_input", 0, "Use a CompositeLayer to pass the input on."),
    only("softmax_columns", False, "Pylearn2 removed it in 2014."),
)

_CORRUPTORS = ("", "Binomial", "Dropout", "Gaussian", "SaltPepper", "OneHot", "Dummy")
_AUTOENCODERS = ("", "Denoising", "Contractive", "HigherOrderContractive", "FactoredGated", "DenoisingFactoredGated")
_DBM_LAYERS = ("BinaryVector", "GaussianVisLayer", "BinaryVectorMaxPool", "Softmax")
_LINEAR_FAMILY = ("Linear", "Tanh", "Softplus", "RectifiedLinear", "Sigmoid", "LinearGaussian", "LWTA")

RULES: dict[str, tuple[Rule, ...]] = {
    "algorithms.SGD": (
        _null_seed("seed"),
        Rule(("init_momentum",), "now learning_rule: Momentum, or no rule if it is 0", _momentum_as_rule),
    ),
    "algorithms.DefaultTrainingAlgorithm": (Rule(("monitoring_batches",), "-1 means all", _all_monitoring_batches),),
    "compat.BinarizedMNIST": (_STOP, drop("fit_test_preprocessor")),
    "compat.CIFAR100": (_STOP, _ONE_HOT),
    "compat.PennTreebankNGrams": (drop("shuffle"),),
    "compat.PennTreebankSequences": (drop("shuffle"),),
    "compat.SVHN": (_ONE_HOT,),
    "compat.SVHN_On_Memory": (_ONE_HOT,),
    "compat.TFD": (_ONE_HOT,),
    "compat.ZCA_Dataset": (_STOP, drop("axes", "convert_to_one_hot")),
    "costs.CDk": (drop("seed"),),
    "costs.MethodCost": (Rule(("supervised",), "the method gets inputs and targets", _supervised_method),),
    "datasets.CIFAR10": (_STOP, _ONE_HOT),
    "datasets.CSVDataset": (
        _STOP,
        Rule(("one_hot",), "the labels are numbered from 0 up", _ranked_labels),
        Rule(("expect_headers",), "true by default, even for a first line of numbers", _expect_headers),
    ),
    "datasets.DenseDesignMatrix": (rename("max_labels", "y_labels"),),
    "datasets.GlobalContrastNormalization": (
        Rule(
            ("std_bias", "use_norm"),
            "now sqrt_bias and the opposite of use_std, which then default to 10 and true",
            _contrast_of_2013,
        ),
    ),
    "datasets.HDF5Dataset": (drop("use_h5py"),),
    "datasets.MNIST": (_STOP, _ONE_HOT, drop("fit_test_preprocessor")),
    "datasets.TransformerDataset": (drop("cpu_only"),),
    "layers.ConvElemwise": (_CONVOLUTION,),
    "layers.ConvRectifiedLinear": (_CONVOLUTION,),
    "layers.MaxoutConvC01B": (drop("partial_sum"),),
    "layers.MaxoutLocalC01B": (drop("partial_sum"),),
    "layers.PretrainedLayer": (rename("rbm", "layer_content"),),
    "models.GaussianBinaryRBM": (
        Rule(("energy_function_class",), "supported only when it is grbm_type_1", _usual_energy),
        *_PLAIN_MATRIX,
    ),
    "models.MLP": (Rule(_DROPOUT, "dropout inside cost_from_X, by compat.DropoutMLP", _dropout_in_model),),
    "models.RBM": (drop("monitor_reconstruction"), *_PLAIN_MATRIX),
    "models.SoftmaxRegression": tuple(only(name, None, "Use the Dropout cost.") for name in _DROPOUT),
    "spaces.Conv2DSpace": (rename("nchannels", "num_channels"), _VALIDATION),
    "train.Train": (rename("callbacks", "extensions"),),
    **{
        new.removeprefix("learnkit."): (only("return_dict", True),)
        for old, new in HOMES.items()
        if old.startswith("pylearn2.cross_validation.dataset_iterators.")
    },
    **{f"layers.{name}": _LINEAR for name in _LINEAR_FAMILY},
    **{f"models.{name}Autoencoder": (_null_seed("rng"), _ACTIVATION) for name in _AUTOENCODERS},
    **{f"models.{name}Corruptor": (drop("rng"),) for name in _CORRUPTORS},
    **{f"models.{name}Sampler": (drop("rng"),) for name in ("Binomial", "Multinomial")},
    **{f"models.dbm.{name}": (drop("theano_rng"),) for name in ("PCD", "VariationalPCD", "VariationalCD")},
    **{f"models.dbm.{name}": (drop("learn_init_inpainting_state"), only("copies", 1)) for name in _DBM_LAYERS},
    **{f"spaces.{name}Space": (_VALIDATION,) for name in ("", "Vector", "Index", "Composite")},
}
"""By today's name, less ``learnkit.``."""
