"""Turn a model, with all around it, into an ONNX graph whose batch size and length are free."""

import contextlib
import copy
import functools
import inspect
import io
import logging
import re
import traceback
import types
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from learnkit._support.precision import using_dtype
from learnkit.errors import InputError, is_user_file
from learnkit.inference.exporting.interfaces import Interface
from learnkit.inference.exporting.recurrent import KernelsAsOperators, run_as_operator
from learnkit.layers import EachStep, Recurrent
from learnkit.spaces.arrays import as_tensor

OPSET = 18
# Above 1 and unlike each other, so that the tracer takes neither for a special case.
_EXAMPLES = 3
_STEPS = 5

_REASONS = {
    "data-dependent": "Its Python code reads a tensor's values, as `if` and `.item()` do. Use torch.where instead.",
    "[Ss]pecializ": "Its code fixes the batch size or the length, as a loop, `int` or `len` does. Use x.shape[0].",
    r"numpy\(\)": "It hands a tensor to NumPy, and only PyTorch's operations can be exported.",
}


class _Graph(nn.Module):
    def __init__(self, interface: Interface) -> None:
        super().__init__()
        self.interface = interface
        self.model = _copy_for_tracing(interface.predictor.model)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with KernelsAsOperators():
            return tuple(self.interface.leave(self.model.fprop(self.interface.enter(inputs))))


def trace(interface: Interface) -> Any:
    """The ``onnx.ModelProto`` of the model behind ``interface``, in single precision."""
    from onnxscript import ir, opset18

    def sort(values: Any, stable: bool = False, dim: int = -1, descending: bool = False) -> Any:
        """TopK keeps ties in order, but PyTorch has no translation for a sort that promises so."""
        axis = dim % len(values.shape)
        length = opset18.Shape(values, start=axis, end=axis + 1)
        return opset18.TopK(values, length, axis=axis, largest=descending)

    inputs = tuple(map(as_tensor, interface.draw(np.random.RandomState(0), _EXAMPLES, _STEPS)))
    names = [{axis: size for axis, size in enumerate(port.shape) if isinstance(size, str)} for port in interface.inputs]
    free = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in names)
    with _quietly(), using_dtype(torch.float32), torch.no_grad(), _explaining_failure(interface.predictor.model):
        traced = torch.export.export(_Graph(interface).eval(), inputs, dynamic_shapes=(free,), strict=False)
        program: Any = torch.onnx.export(
            traced,
            input_names=[port.name for port in interface.inputs],
            output_names=[port.name for port in interface.outputs],
            dynamic_shapes=names,
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.sort.stable: sort},
            verbose=False,
        )
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)  # They hold tracebacks, with this machine's paths.
    return program.model_proto


def _copy_for_tracing(model: nn.Module) -> Any:
    copies: dict[int, Any] = {id(getattr(model, "monitor", None)): None}
    copied = copy.deepcopy(model, copies).cpu().float()
    for module in [each for each in copies.values() if isinstance(each, nn.Module)]:  # An EachStep is nobody's child.
        # The tracer finds parameters by their names, which a container may have shortened.
        vars(module)["named_modules"] = functools.partial(nn.Module.named_modules, module)
        _free_lengths(module)
        if isinstance(module, Recurrent):
            vars(module)["_run"] = functools.partial(run_as_operator, module)
        if isinstance(module, EachStep):  # With running statistics the padding does no harm, and shapes stay known.
            module.skips_padding = False
    return copied


def _free_lengths(module: nn.Module) -> None:
    """Give this copy of a user's module methods in which ``len(tensor)`` stays a symbol, as ``shape[0]`` does."""
    for name, method in inspect.getmembers_static(type(module), inspect.isfunction):
        code = method.__code__
        if "len" in code.co_names and is_user_file(code.co_filename) and name not in vars(module):
            names = method.__globals__ | {"len": method.__globals__.get("len", _measure)}
            free = types.FunctionType(code, names, name, method.__defaults__, method.__closure__)
            free.__kwdefaults__ = method.__kwdefaults__
            vars(module)[name] = types.MethodType(free, module)


def _measure(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) and value.ndim else len(value)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's remarks are about its own workings, and the graph is checked afterwards."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


@contextlib.contextmanager
def _explaining_failure(model: nn.Module) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"This {type(model).__name__} cannot go into ONNX. {_explain(error)} "
            "Its weights can still be exported, as .safetensors."
        ) from error


def _explain(error: BaseException) -> str:
    """The first cause in a sentence, with its place if that is in the user's code."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = str(error).strip()
    reason = next((words for sign, words in _REASONS.items() if re.search(sign, text)), None)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_user_file(frame.filename)]
    place = f" See {frames[-1].filename}, line {frames[-1].lineno}." if frames else ""
    return (reason or f"{type(error).__name__}: {text.partition(chr(10))[0][:300].rstrip('.')}.") + place
