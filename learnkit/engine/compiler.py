"""Turn a recorded graph into native code, with PyTorch's Inductor."""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, fx

from learnkit.engine.noise import NoiseStream

Program = Callable[..., Sequence[Tensor]]

_OPTIONS = {
    # PyTorch's own generator, so that both engines draw the same noise.
    "fallback_random": True,
    # A pool of workers takes longer to start than these small programs take to build.
    "compile_threads": 1,
}

_programs: dict[str, Program] = {}


class CompileError(Exception):
    """The graph cannot be compiled here; the message says why in a few words."""


def is_compiled(fingerprint: str) -> bool:
    return fingerprint in _programs


def compile_graph(graph: fx.GraphModule, inputs: Sequence[Tensor], fingerprint: str) -> Program:
    """A program for ``graph``, shared by all functions in this process that have its fingerprint."""
    if fingerprint not in _programs:
        with NoiseStream("compiler").active(), warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            _programs[fingerprint] = _compile(graph, [tensor.detach() for tensor in inputs])
    return _programs[fingerprint]


def _compile(graph: fx.GraphModule, inputs: list[Tensor]) -> Program:
    from torch._inductor import standalone_compile
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch._inductor.exc import InvalidCxxCompiler

    # Calling the kernels from C++ is quicker to build and to run, but on a GPU it would need the CUDA toolkit.
    options = _OPTIONS | {"cpp_wrapper": all(tensor.is_cpu for tensor in inputs)}
    try:
        get_cpp_compiler()
        return standalone_compile(
            graph, list(inputs), dynamic_shapes="from_example_inputs", options={"config_patches": options}
        )
    except InvalidCxxCompiler:
        raise CompileError("there is no working C++ compiler") from None
    except Exception as error:  # Inductor has no one kind of error, and the eager result is at hand.
        summary = str(error).strip().partition("\n")[0]
        raise CompileError(f"PyTorch cannot compile it ({type(error).__name__}: {summary})") from error
