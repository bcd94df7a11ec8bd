"""Check that a model file gives back the model, before it is written."""

import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from learnkit._support.nests import list_tensors, map_tensors
from learnkit._support.precision import place_module
from learnkit._support.torch_private import own_buffers, own_parameters
from learnkit.engine import NoiseStream
from learnkit.engine.modes import evaluating
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.layers.trainable import Trainable
from learnkit.spaces import Batch
from learnkit.storage.allow_list import find_allowed_class
from learnkit.storage.attributes import get_attributes
from learnkit.storage.pickler import Packed
from learnkit.storage.state import move_tensors, preserving
from learnkit.storage.unpickler import NotAllowedError, unpickle

SAMPLE_SIZE = 8
_MEND_HOOK = "Make it part of a module, or a function in the file that defines one of your modules."


Use = Callable[[Any], Any]
"""Runs a model or its copy on a sample, and returns the outputs."""


def verify(model: nn.Module, packed: Packed, use: Use) -> str | None:
    """Load ``packed`` as a user would, and raise ``InputError`` unless it gives what ``model`` does in ``use``.

    Returns why it opens only with ``trusted=True``, if that is so. The model is left as it was.
    """
    try:
        loaded = unpickle(packed.content, "its copy", find_allowed_class)
        distrust = None
    except InputError as error:
        loaded = unpickle(packed.content, "its copy", None)
        refusal = error.__context__
        distrust = f"It names {refusal.path}" if isinstance(refusal, NotAllowedError) else str(refusal).rstrip(".")
    for name in dict(model.named_parameters()).keys() - dict(loaded.named_parameters()).keys():
        raise InputError(f"A saved copy of it lacks the parameter {name}.")
    expected = _run(model, use)
    if isinstance(expected, Exception):  # Its cost may call it in some other way.
        if packed.hooks_left_out:
            raise InputError(f"It has {packed.hooks_left_out[0]}, which cannot be stored. {_MEND_HOOK}")
        return distrust
    failure = _find_failure(model, loaded, use, expected)
    if failure and _agree(expected, _run(model, use)):  # A model that disagrees with itself proves nothing.
        if packed.hooks_left_out:
            raise InputError(f"It has {packed.hooks_left_out[0]}, which cannot be stored and is needed. {_MEND_HOOK}")
        difference = next(_find_differences(model, loaded), None)
        cause = f"{difference} does not come back" if difference else "it depends on more than its attributes"
        raise InputError(f"A saved copy of it {failure}, since {cause}.")
    return distrust


def calling_on(inputs: Batch) -> Use:
    return lambda model: model(map_tensors(lambda part: part.to(find_device(model), copy=True), inputs))


def make_up_inputs(model: object) -> Batch:
    """A batch for a model with no data at hand; ``None`` if it does not say what it takes."""
    if not isinstance(model, Trainable) or model.input_space is None:
        return None
    zeros = model.input_space.get_origin_batch(getattr(model, "force_batch_size", None) or SAMPLE_SIZE)
    with NoiseStream("trial").once():
        return map_tensors(lambda part: torch.rand_like(part) if part.is_floating_point() else part, zeros)


def _run(model: nn.Module, use: Use) -> list[Tensor] | Exception:
    others = [vars(model).get("monitor"), *model.parameters()]
    with preserving(model, others), evaluating(model), NoiseStream("trial").once(), torch.no_grad():
        try:
            outputs = use(model)
        except Exception as error:
            return error
        return [output.detach().to("cpu", copy=True) for output in list_tensors(outputs)]


def _find_failure(model: nn.Module, loaded: nn.Module, use: Use, expected: list[Tensor]) -> str | None:
    """On the CPU, where it is loaded. A GPU has other noise and rounding, so a model from there gets a second try."""
    for device in dict.fromkeys([torch.device("cpu"), find_device(model) or torch.device("cpu")]):
        move_tensors(place_module(loaded, device), device, besides=[vars(loaded).get("monitor")])
        found = _run(loaded, use)
        if _agree(expected, found):
            return None
    if isinstance(found, Exception):
        return f"fails ({traceback.format_exception_only(found)[0].splitlines()[0]})"
    return "gives other outputs"


def _agree(expected: list[Tensor], found: list[Tensor] | Exception) -> bool:
    """Up to rounding, which depends on how the weights lie in memory."""
    if isinstance(found, Exception) or [each.shape for each in expected] != [each.shape for each in found]:
        return False
    for wanted, given in zip(expected, found, strict=True):
        wanted = wanted.to_dense()
        given = given.to_dense().to(wanted.dtype)
        tolerance = max(1e-4, 4 * torch.finfo(wanted.dtype).eps) if wanted.is_floating_point() else 0
        scale = float(wanted.nan_to_num(0, 0, 0).abs().max()) if tolerance and wanted.numel() else 0
        if not torch.allclose(given, wanted, tolerance, tolerance * scale, equal_nan=True):
            return False
    return True


def _find_differences(model: nn.Module, loaded: nn.Module) -> Iterator[str]:
    """The names of the attributes that the copy lacks, or in which it has other numbers."""
    copies = {(path, type(copy)): copy for path, copy in loaded.named_modules()}
    for path, module in model.named_modules():
        copy = copies.get((path, type(module)), nn.Module())
        kept = vars(copy) | own_parameters(copy) | own_buffers(copy)
        for name, value in (get_attributes(module) | own_parameters(module) | own_buffers(module)).items():
            if not _is_same(value, kept.get(name)):
                yield f"{type(module).__name__}.{name}"


def _is_same(value: Any, other: Any) -> bool:
    if isinstance(value, Tensor):
        return isinstance(other, Tensor) and _agree([value.detach().cpu()], [other.detach().cpu()])
    return value == other if isinstance(value, int | float | str) else (value is None) == (other is None)
