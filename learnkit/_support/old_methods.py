"""Refuse a subclass that overrides a method which learnkit never calls, since it would train as its base class does.

The names are Pylearn2's. They are not in ``compat``, since that would then be loaded for every user's subclass.
"""

import ast
import inspect
import os
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from learnkit._support.classes import is_ours
from learnkit._support.members import walk_members
from learnkit.errors import InputError, is_user_file

PORTING_GUIDE = "The porting guide is docs/pylearn2.rst, in learnkit's manual."
OLD_MODULES = ("theano", "six", "cPickle", "cStringIO", "StringIO", "__builtin__")
_MOST_PARTS = 1000  # A longer list holds data.

# Base classes -> their old methods -> what to override today. Those that only served viewers and scripts are harmless.
OLD_METHODS = {
    "Trainable": {
        "_modify_updates modify_updates censor_updates": "enforce_constraints",
        "get_weight_decay get_l1_weight_decay": "get_decayed_weights",
    },
    "Layer": {
        "cost_matrix": "cost_per_unit",
        "cost_from_cost_matrix": "cost",
        "get_monitoring_channels": "get_parameter_channels",
        "get_monitoring_channels_from_state": "get_layer_monitoring_channels",
        "set_mlp": "set_input_space",
    },
    "Linear": {"_linear_part": "affine"},
    "Softmax": {"_cost": "cost_per_unit"},
    "Sigmoid": {"kl": "cost_per_unit", "get_detection_channels_from_state": "get_layer_monitoring_channels"},
    "ConvElemwise": {"initialize_transformer initialize_output_space": "set_input_space"},
    "ConvNonlinearity": {"cost": "cost_per_cell", "get_monitoring_channels_from_state": "compare"},
    "Recurrent": {"fprop_step fprop_step_mask add_noise": "fprop"},
    "MLP": {"dropout_fprop masked_fprop apply_dropout": "Dropout.expr"},
    "Autoencoder": {
        "_hidden_input": "hidden_input",
        "_hidden_activation": "encode",
        "_initialize_weights _initialize_hidbias _initialize_visbias _initialize_w_prime": "set_input_space",
    },
    "ContractiveAutoencoder": {"_activation_grad jacobian_h_x": "contraction_penalty"},
    "FactoredGatedAutoencoder": {
        "_factorsX _factorsY _factorsH decodeX decodeY reconstructX reconstructY": "reconstructXY",
        "_mappings _hidden_activation": "fprop",
        "_initialize_wxf _initialize_wyf _initialize_whf _initialize_whf_in": "set_input_space",
    },
    "Corruptor": {"_corrupt": "corrupt", "corruption_free_energy": "SMD.expr"},
    "RBM": {
        "free_energy_given_v": "free_energy",
        "gibbs_step_for_v": "gibbs",
        "ml_gradients learn_mini_batch": "train_batch",
    },
    "DBM": {"expected_energy": "energy", "make_layer_to_state": "make_states", "get_sampling_updates": "gibbs"},
    "VisibleLayer HiddenLayer": {"expected_energy_term": "energy", "make_symbolic_state": "make_state"},
    "HiddenLayer": {
        "init_mf_state": "mf_update",
        "get_monitoring_channels_from_state": "get_state_channels",
        "get_l1_act_cost get_l2_act_cost": "Cost.expr",
    },
    "InferenceProcedure": {"mf": "infer"},
    "SamplingProcedure": {"sample": "step"},
    "VAE": {
        "expectation_term kl_divergence_term _approximate_kl_divergence_term": "log_likelihood_lower_bound",
        "log_p_x_given_z log_q_z_given_x": "Conditional.log_conditional",
        "sample_from_p_x_given_z sample_from_q_z_given_x sample_from_epsilon": "Conditional.sample_from_conditional",
        "log_p_z": "Prior.log_p_z",
        "sample_from_p_z": "Prior.sample_from_p_z",
    },
    "Conditional": {"_get_default_output_layer _get_required_mlp_output_space": "initialize_parameters"},
    "Prior": {"monitoring_channels_from_prior_params": "get_parameter_channels"},
    "MeanSquaredReconstructionError MeanBinaryCrossEntropy SymmetricMSRE NormalizedSymmetricMSRE": {
        "cost": "cost_per_example"
    },
    "CDk SML": {"_cost": "get_gradients"},
    "PCD VariationalPCD VariationalCD": {"_get_positive_phase _get_negative_phase": "get_gradients"},
    "StepRule": {"get_updates": "compute_steps", "add_channels_to_monitor": "get_monitoring_channels"},
    "Dataset": {"_init_iterator": "iterator"},
    "CSVDataset NpyDataset HDF5Dataset PennTreebankNGrams SVHN_On_Memory": {
        "_load_data _deferred_load _read_hdf5 make_data": "__init__"
    },
    "DefaultViewConverter": {"get_formatted_batch": "get_converter"},
    "Space": {"_validate_impl": "validate", "_format_as_impl": "convert", "_batch_size_impl": "count_examples"},
    "MomentumAdjustor AnnealedLearningRate LinearDecayOverEpoch OneOverEpoch": {
        "current_momentum current_learning_rate current_lr": "value",
        "_apply_momentum _apply_learning_rate": "apply",
    },
    "MonitorBasedSaveBest": {"_update_tag": "on_monitor"},
    "WindowAndFlip": {"randomize_datasets": "Dataset.for_training"},
    "EpochCounter": {"initialize": "continue_learning"},
    "SGD": {"_setup_monitor": "setup_monitor"},
    "Train": {"setup_extensions run_callbacks_and_monitoring exceeded_time_budget": "TrainExtension.on_monitor"},
}
_TODAYS_NAMES = {
    (base, old): new
    for bases, methods in OLD_METHODS.items()
    for base in bases.split()
    for names, new in methods.items()
    for old in names.split()
}


def refuse_old_overrides(*parts: Any) -> None:
    """Raise an ``InputError`` for an old method that nothing calls, in the ``parts`` of a run or in what they hold.

    A part is an object, a class or a function. A method that the user's own code mentions is taken to be theirs.
    """
    definitions = _list_definitions(parts)
    for kind in filter(inspect.isclass, definitions):
        for name, function in _list_own_functions(kind):
            todays = find_todays_name(kind, name)
            if todays is None or not callable(getattr(kind, name)):  # A property overrides no method.
                continue
            # A class that has the old method still, for users to call, may keep it in step with today's.
            if _is_defined_by_us(kind, name) and not is_ours(getattr(kind, todays, kind)):
                continue
            if not any(_calls(each, kind, name, seen=set()) or name in _list_used(each) for each in definitions):
                place = spell_place(function.__code__.co_filename, function.__code__.co_firstlineno)
                problem = f"learnkit never calls {kind.__name__}'s {name}, so it would have no effect."
                advice = f"Override {todays} in its place, or if it is a method for your own use, rename it."
                raise InputError(f"{place}: {problem} {advice} {PORTING_GUIDE}")


def find_todays_name(kind: type, method: str) -> str | None:
    """What has taken the place of ``method``, if a base of ``kind`` had it once and training no longer calls it."""
    bases = [base for base in kind.__mro__ if is_ours(base)]
    listing = [base for base in bases if (base.__name__, method) in _TODAYS_NAMES]
    if not listing or any(method in vars(base) and base not in listing for base in bases):
        return None
    return _TODAYS_NAMES[listing[0].__name__, method]


def spell_place(file: str, line: int | None) -> str:
    return f"{file.removeprefix(os.path.join(os.getcwd(), ''))}:{line or 1}"


def _list_definitions(parts: tuple[Any, ...]) -> list[Any]:
    """The classes and functions of ``parts``, and of all that learnkit's objects and PyTorch's modules hold."""
    entered: set[int] = set()

    def enters(path: object, owner: object, value: Any) -> bool:
        if id(value) in entered:
            return False
        entered.add(id(value))
        if isinstance(value, list | tuple | dict):
            return len(value) <= _MOST_PARTS
        return any(map(_is_library, type(value).__mro__))

    members = (value for _, _, value in walk_members(parts, enters))
    return list(dict.fromkeys(each if isinstance(each, type | FunctionType) else type(each) for each in members))


def _list_own_functions(kind: type) -> Iterator[tuple[str, FunctionType]]:
    """The methods that its bases outside learnkit define, each also as it is inside any decorators."""
    for base in kind.__mro__:
        for name, member in () if _is_library(base) else vars(base).items():
            while isinstance(member, FunctionType | staticmethod | classmethod | property):
                if isinstance(member, FunctionType):
                    yield name, member
                member = member.fget if isinstance(member, property) else getattr(member, "__wrapped__", None)


def _calls(definition: Any, kind: type, method: str, seen: set[Any]) -> bool:
    """Whether a class or function mentions ``method`` of ``kind``, itself or through the user's that it names."""
    if definition in seen or _is_library(definition):
        return False
    seen.add(definition)
    functions = [definition]
    if isinstance(definition, type):
        if definition is not kind and hasattr(definition, method):  # It means its own.
            return False
        functions = [function for name, function in _list_own_functions(definition) if name != method]
    for function in functions:
        names = set(_list_names(function.__code__))
        if method in names:
            return True
        if is_user_file(function.__code__.co_filename) or function.__module__ == kind.__module__:
            for named in map(function.__globals__.get, names):
                if isinstance(named, type | FunctionType) and _calls(named, kind, method, seen):
                    return True
    return False


def _is_defined_by_us(kind: type, method: str) -> bool:
    return any(method in vars(base) for base in kind.__mro__ if is_ours(base))


def _list_used(definition: Any) -> set[str]:
    """The methods of other objects than ``self`` that a user's class calls, or the script around it."""
    module = sys.modules.get(definition.__module__)
    if module is None or not is_user_file(os.path.abspath(getattr(module, "__file__", None) or "")):
        return set()
    try:
        tree = ast.parse(inspect.getsource(module))
    except (OSError, TypeError, SyntaxError):
        return set()
    statements = [node for node in tree.body if not isinstance(node, ast.ClassDef | ast.FunctionDef)]
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and node.name == definition.__name__ and isinstance(definition, type):
            statements += [each for each in node.body if not find_todays_name(definition, getattr(each, "name", ""))]
    calls = [node.func for each in statements for node in ast.walk(each) if isinstance(node, ast.Call)]
    uses = [(ast.unparse(call.value), call.attr) for call in calls if isinstance(call, ast.Attribute)]
    return {name for owner, name in uses if owner != "self" and not owner.startswith("super(")}


def _list_names(code: CodeType) -> Iterator[str]:
    """The attributes and globals that it uses, and its texts, which ``getattr`` may be given."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)
        elif isinstance(constant, str):
            yield constant


def _is_library(definition: Any) -> bool:
    return is_ours(definition) or str(definition.__module__).startswith("torch.nn.")
