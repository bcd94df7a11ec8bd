"""A device ``sim`` that holds real values and has a GPU's rules, for machines with no GPU.

It refuses to mix with the CPU, has a random generator of its own, and follows CUDA's lists under autocast. PyTorch
cannot forget a device, so :func:`install` is for a process of its own.
"""

import contextlib
import ctypes
import functools
import hashlib
import re
import subprocess
import warnings
from pathlib import Path

import torch
from filelock import FileLock
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule

from learnkit._support import precision
from learnkit.datasets import resident
from learnkit.engine import devices, noise

NAME = "sim"
COMPILER = "g++"
SOURCE = Path(__file__).with_suffix(".cpp")
TORCH = Path(torch.__file__).parent


def build(cache):
    """The path of the compiled device. Of several processes that want it at once, one builds and the others wait."""
    digest = hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:16]
    library = cache / f"{torch.__version__}-{digest}.so"
    with FileLock(cache / "lock"):
        if not library.exists():
            unfinished = library.with_suffix(".part")
            options = ["-std=c++20", "-shared", "-fPIC", f"-I{TORCH / 'include'}", f"-L{TORCH / 'lib'}"]
            subprocess.run([COMPILER, SOURCE, "-o", unfinished, *options, "-lc10", "-ltorch_cpu"], check=True)
            unfinished.replace(library)
    return library


def install(path, like):
    """Add the device to PyTorch, and have learnkit take it for a GPU. Like ``"mps"``, it has no float64."""
    with warnings.catch_warnings(action="ignore"):  # That it overrides some of PyTorch's own kernels.
        library = ctypes.CDLL(str(path))
    library.register_device()
    backend = Backend(library)
    torch.utils.rename_privateuse1_backend(NAME)
    torch._register_device_module(NAME, backend)
    backend.kernels.impl("_thnn_fused_lstm_cell", lstm_cell, "AutogradPrivateUse1")
    backend.kernels.impl("_thnn_fused_gru_cell", gru_cell, "AutogradPrivateUse1")
    register_autocast(backend.kernels)

    devices.list_devices = lambda: ["cpu", f"{NAME}:0"]
    noise._list_gpus = lambda: [backend]
    resident.count_free_bytes = lambda device: 10**10
    replace_constants(devices.resolve_device, {"cuda": NAME, "cuda:0": f"{NAME}:0"})
    if like == "mps":
        backend.switch("lacks_float64", True)
        torch.Tensor.is_mps = property(lambda tensor: tensor.device.type == NAME)
        replace_constants(precision.place, {"mps": NAME})


def replace_constants(function, replacements):
    """In place, so that modules which have imported the function see the change."""
    constants = function.__code__.co_consts
    assert all(old in constants for old in replacements), f"{function.__name__} no longer mentions {[*replacements]}."
    replaced = tuple(replacements.get(each, each) if isinstance(each, str) else each for each in constants)
    function.__code__ = function.__code__.replace(co_consts=replaced)


class Backend(_DummyBackendModule):
    """``torch.sim``, which is to the device what ``torch.cuda`` is to a GPU."""

    def __init__(self, library):
        self.library = library
        self.kernels = torch.library.Library("aten", "IMPL")  # They last for as long as this object does.

    def switch(self, name, value):
        """Set ``lacks_float64`` or ``lacks_kernels``."""
        ctypes.c_bool.in_dll(self.library, name).value = value

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device=None):
        with self.own_generator() as generator:
            return generator.get_state()

    def set_rng_state(self, state, device=None):
        with self.own_generator() as generator:
            generator.set_state(state)

    def manual_seed(self, seed):
        with self.own_generator() as generator:
            generator.manual_seed(seed + 1)  # A GPU does not draw the CPU's numbers.

    manual_seed_all = manual_seed

    @contextlib.contextmanager
    def own_generator(self):
        self.library.exchange_generators()
        try:
            yield torch.default_generator
        finally:
            self.library.exchange_generators()


# PyTorch expects these two fused kernels of any device but the CPU. The last result of each is only a workspace.


def lstm_cell(from_input, from_hidden, cell, input_bias=None, hidden_bias=None):
    gates = add_bias(from_input, input_bias) + add_bias(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def gru_cell(from_input, from_hidden, hidden, input_bias=None, hidden_bias=None):
    input_reset, input_update, input_new = add_bias(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = add_bias(from_hidden, hidden_bias).chunk(3, 1)
    new = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return (hidden - new) * (input_update + hidden_update).sigmoid() + new, from_input


def add_bias(values, bias):
    return values if bias is None else values + bias


def register_autocast(kernels):
    """Give each operation the policy that it has on CUDA. Only PyTorch's C++ header lists those."""
    header = (TORCH / "include" / "ATen" / "autocast_mode.h").read_text()
    for policy in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        listing = header.split(f"#define AT_FORALL_{policy}(_)")[1].split("\n\n")[0]
        for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", listing):
            if overload != "deprecated":
                operation = getattr(getattr(torch.ops.aten, name), overload or "default")
                kernels.impl(operation, functools.partial(call_with_casts, operation, policy), "AutocastPrivateUse1")


def call_with_casts(operation, policy, *args, **kwargs):
    def is_cast(value):
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return is_float and not value.is_cpu and value.dtype != torch.float64

    def cast(values, dtype):
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(dtype) if is_cast(tensor) else tensor, values)

    with torch.autocast(NAME, enabled=False):
        if policy == "FP32_SET_OPT_DTYPE":
            return operation(cast(args[0], torch.float32), *args[1:], **kwargs)
        has_float32 = any(is_cast(each) and each.dtype == torch.float32 for each in tree_leaves((args, kwargs)))
        is_wide = policy == "FP32" or (policy == "PROMOTE" and has_float32)
        args, kwargs = cast((args, kwargs), torch.float32 if is_wide else torch.bfloat16)
        return operation(*args, **kwargs)
