"""Every private name of PyTorch's that learnkit uses, since any release of PyTorch may drop one.

Each has a slower, public stand-in, or else is needed only to compile, and steps then run eagerly. The exceptions are
the tables in which a module keeps its members and hooks, without which there is no ``nn.Module``.
"""

import contextlib
import importlib.machinery
import operator
import os
import pkgutil
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

MISSING: list[str] = []
"""The names that this PyTorch lacks, of those without which nothing is compiled and no forward pass is shared."""


def _find(path: str, stand_in: Any = None) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return stand_in


def _require(path: str, stand_in: Any) -> Any:
    if (found := _find(path)) is None:
        MISSING.append(path.replace(":", "."))
    return stand_in if found is None else found


# Modules.

own_parameters: Callable[[nn.Module], dict[str, Any]] = operator.attrgetter("_parameters")
own_buffers: Callable[[nn.Module], dict[str, Any]] = operator.attrgetter("_buffers")
own_modules: Callable[[nn.Module], dict[str, Any]] = operator.attrgetter("_modules")
transient_buffers: Callable[[nn.Module], set[str]] = operator.attrgetter("_non_persistent_buffers_set")
MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
BatchNorm: Any = _find("torch.nn.modules.batchnorm:_BatchNorm", nn.BatchNorm1d.__base__)

GLOBAL_HOOKS: list[Any] = [
    _require(f"torch.nn.modules.module:_global_{kind}_hooks", {"unknown": None})
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


def is_built_module(instance: object) -> bool:
    """Whether ``nn.Module.__init__`` has run on it."""
    return "_modules" in vars(instance)


def is_call_plain(module: nn.Module) -> bool:
    """Whether calling ``module`` would only call its ``forward``."""
    hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    is_usual = type(module).__call__ is nn.Module.__call__ and getattr(module, "_compiled_call_impl", None) is None
    return is_usual and not (hooks or any(GLOBAL_HOOKS))


def has_accumulation_hooks(parameter: Tensor) -> bool:
    return bool(getattr(parameter, "_post_accumulate_grad_hooks", None))


def list_forward_hooks(module: nn.Module) -> list[tuple[str, Any, bool]]:
    """Each hook, in order: whether it runs ``before`` or ``after``, the hook, and whether it takes keywords."""
    before = module._forward_pre_hooks.items()
    after = module._forward_hooks.items()
    return [
        *(("before", hook, key in module._forward_pre_hooks_with_kwargs) for key, hook in before),
        *(("after", hook, key in module._forward_hooks_with_kwargs) for key, hook in after),
    ]


class RenamesStateKeys:
    """For a module whose ``state_dict`` has other keys than the paths of its members."""

    def rename_state_keys(self, state_dict: dict[str, Any], prefix: str) -> None:
        """Give the keys that begin with ``prefix`` the paths of the members, before those load them."""
        raise NotImplementedError

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        self.rename_state_keys(state_dict, prefix)


# Tensors.

GRADIENT_HOOKS = "_backward_hooks"
UNCOALESCED_PARTS = ("_indices", "_values")
VERSION = "_version"
READ_VERSION: Any = getattr(_require(f"torch:Tensor.{VERSION}", None), "__get__", None)
_require(f"torch:Tensor.{GRADIENT_HOOKS}", None)


def count_changes(tensor: Tensor) -> int:
    """How often it has been changed in place, other than through ``.data``."""
    return 0 if READ_VERSION is None or tensor.is_inference() else tensor._version


def _for_each(method: str) -> Callable[..., Any]:
    """``Tensor.<method>`` on a list of tensors in one call. Each argument is a list as long, or serves them all."""

    def loop(tensors: Sequence[Tensor], *arguments: Any) -> list[Tensor]:
        columns = [each if isinstance(each, list | tuple) else [each] * len(tensors) for each in arguments]
        return list(map(getattr(Tensor, method), tensors, *columns))

    found: Callable[..., Any] = _find(f"torch:_foreach_{method}", loop)
    return found


foreach_addcmul = _for_each("addcmul")
foreach_addcmul_ = _for_each("addcmul_")
foreach_div_ = _for_each("div_")
foreach_lerp_ = _for_each("lerp_")
foreach_mul = _for_each("mul")
foreach_mul_ = _for_each("mul_")
foreach_sub_ = _for_each("sub_")


def onednn_has_bfloat16() -> bool:
    is_supported = _find("torch:ops.mkldnn._is_mkldnn_bf16_supported", lambda: False)
    return bool(torch.backends.mkldnn.is_available() and is_supported())


ONEDNN_LINEAR: Any = _find("torch:ops.mkldnn._linear_pointwise.default")


def abort_process_group(group: Any) -> None:
    """End it without waiting for processes that may be gone."""
    _find("torch.distributed.distributed_c10d:_abort_process_group", torch.distributed.destroy_process_group)(group)


# Recording and compiling.

if TYPE_CHECKING:
    from torch.utils._python_dispatch import TorchDispatchMode as _DispatchMode
else:
    _DispatchMode = _require("torch.utils._python_dispatch:TorchDispatchMode", contextlib.nullcontext)


class DispatchMode(_DispatchMode):
    """Its ``__torch_dispatch__`` sees each primitive operation in its block, those of the backward pass too."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first operation would import it, which takes seconds.


def find_kernel(operation: Any) -> Any:
    """What an operation of ``torch.ops`` calls, which spares a frame of Python."""
    return getattr(operation, "_op", operation)


_INDUCTOR = (
    "torch._functorch:config",
    "torch._inductor.compile_fx:compile_fx",
    "torch._inductor.compile_fx:compile_fx_inner",
    "torch._inductor.cpp_builder:get_cpp_compiler",
    "torch._inductor.decomposition:select_decomp_table",
    "torch._inductor.exc:InvalidCxxCompiler",
    "torch._inductor.inductor_prims:force_stride_order",
)


def import_inductor() -> Any:
    """The parts of PyTorch's compiler, by their last names. This takes seconds, and raises if one is gone."""
    parts = {}
    for module, name in (path.split(":") for path in _INDUCTOR):
        parts[name] = getattr(__import__(module, fromlist=[name]), name)
    return types.SimpleNamespace(**parts)


_ENTRY = "inductor_entry_cpp"
_DATA_POINTER = _find("torch:_C._dynamo.guards._torchinductor_pyobject_tensor_data_ptr")
_TO_HANDLES = _find("torch:_C._aoti.unsafe_alloc_void_ptrs_from_tensors")
_FROM_HANDLES = _find("torch:_C._aoti.alloc_tensors_by_stealing_from_void_ptrs")
_PLAIN_WRAPPER = {"torch", "_C", "_aoti", "clear", "isinstance", "Tensor", "tensor"}


def find_library(program: Any) -> Path | None:
    """The shared library of one of Inductor's programs, if its Python only passes tensors in and out."""
    held = [cell.cell_contents for cell in getattr(program, "__closure__", None) or ()]
    if None in (_DATA_POINTER, _TO_HANDLES, _FROM_HANDLES) or [getattr(each, "__name__", "") for each in held] != [
        _ENTRY
    ]:
        return None
    if not _PLAIN_WRAPPER.issuperset(set(program.__code__.co_names) - {_TO_HANDLES.__name__, _FROM_HANDLES.__name__}):
        return None
    return Path(held[0].__self__.__file__)


def load_library(file: Path) -> Callable[[list[Tensor]], Any]:
    """The program in a library that :func:`find_library` gave."""
    os.environ["_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"] = str(_DATA_POINTER)
    loader = importlib.machinery.ExtensionFileLoader(f"{file.stem}.{_ENTRY}", str(file))
    entry = getattr(loader.create_module(importlib.machinery.ModuleSpec(loader.name, loader, origin=str(file))), _ENTRY)
    return lambda tensors: _FROM_HANDLES(entry(_TO_HANDLES(tensors)))
