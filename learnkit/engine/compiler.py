"""Turn a recorded graph into native code, with PyTorch's Inductor."""

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from learnkit._support.nests import list_leaves
from learnkit._support.torch_private import import_inductor
from learnkit.engine.noise import NoiseStream
from learnkit.engine.program_cache import keep_program, load_program
from learnkit.engine.rewrites import KEPT_KERNELS, rewrite

Program = Callable[[list[Tensor]], Sequence[Tensor]]
"""Takes a list of the graph's inputs, which it may empty. Call it with gradients off."""

_OPTIONS = {
    # PyTorch's own generator, so that both engines draw the same noise.
    "fallback_random": True,
    # A pool of workers takes longer to start than these small programs take to build.
    "compile_threads": 1,
    # Its patterns take seconds to prepare, and one of them would undo a rewrite.
    "pattern_matcher": False,
    # It would take seconds to try each of the processor's vector extensions, which any C++20 compiler knows.
    "cpp.vec_isa_ok": True,
    # Round to bfloat16 wherever the eager code does.
    "emulate_precision_casts": True,
}

_PROGRAMS_TO_REPAY_HEADERS = 4
"""Precompiling the headers takes as long as it saves on about so many programs."""

_programs: dict[str, Program] = {}


class CompileError(Exception):
    """The graph cannot be compiled here; the message says why in a few words."""


class NoCompilerError(CompileError):
    """The graph may be sound, but this machine cannot build a sound program of it."""


def is_compiled(fingerprint: str) -> bool:
    """Whether its program is at hand, from this process or from an earlier one."""
    if fingerprint not in _programs and (kept := load_program(fingerprint)):
        _programs[fingerprint] = kept
    return fingerprint in _programs


def compile_graph(graph: fx.GraphModule, inputs: Sequence[Tensor], fingerprint: str) -> Program:
    """A program for ``graph``, shared by all functions in this process that have its fingerprint."""
    if not is_compiled(fingerprint):
        with NoiseStream("compiler").once(), warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            _programs[fingerprint] = _compile(graph, [tensor.detach() for tensor in inputs])
        keep_program(fingerprint, _programs[fingerprint])
    return _programs[fingerprint]


def _compile(graph: fx.GraphModule, inputs: list[Tensor]) -> Program:
    if all(tensor.is_cpu for tensor in inputs) and torch.__version__ < "2.12":
        # It may change a weight before the backward pass has read it, which is too slight a fault to be noticed.
        raise NoCompilerError("PyTorch's compiler is unsound on a CPU before version 2.12")
    try:
        return _run_inductor(import_inductor(), graph, inputs)
    except CompileError:
        raise
    except Exception as error:  # Inductor has no one kind of error, and the eager result is at hand.
        summary = str(error).strip().partition("\n")[0]
        raise CompileError(f"PyTorch cannot compile it ({type(error).__name__}: {summary})") from error


def _run_inductor(inductor: Any, graph: fx.GraphModule, inputs: list[Tensor]) -> Program:
    try:
        inductor.get_cpp_compiler()
    except inductor.InvalidCxxCompiler:
        raise NoCompilerError("there is no working C++ compiler") from None
    on_cpu = all(tensor.is_cpu for tensor in inputs)
    kept = KEPT_KERNELS if on_cpu else ()
    bare_programs: list[Program] = []

    def compile_traced(traced: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        traced.graph.eliminate_dead_code()
        for node in traced.graph.nodes:
            if node.target in kept:
                node.meta["should_fallback"] = True
        is_bare = _count_ends(traced) == _count_ends(graph)
        compiled = inductor.compile_fx_inner(traced, *args, **kwargs)
        if is_bare:
            bare_programs.append(getattr(compiled, "current_callable", compiled))
        return compiled

    # Calling the kernels from C++ is quicker to build and to run, but on a GPU it would need the CUDA toolkit.
    # There Inductor would also choose among reductions by timing them, so that runs would not repeat.
    options = _OPTIONS | {"cpp_wrapper": on_cpu, "deterministic": not on_cpu}
    options["cpp_cache_precompile_headers"] = len(_programs) >= _PROGRAMS_TO_REPAY_HEADERS
    decompositions = {key: value for key, value in inductor.select_decomp_table().items() if key not in kept}
    source = rewrite(graph) if on_cpu else copy.deepcopy(graph)
    with inductor.config.patch(enable_autograd_cache=False):
        wrapped = inductor.compile_fx(
            source, list(inputs), compile_traced, options, decompositions, ignore_shape_env=True
        )
    # The wrapper takes a fifth of a small step, and has work to do only where tracing changed the inputs or outputs.
    return bare_programs[0] if bare_programs else lambda tensors: wrapped(*tensors)


def _count_ends(graph: fx.GraphModule) -> tuple[int, int]:
    return len(graph.graph.find_nodes(op="placeholder")), len(list_leaves(graph.graph.output_node().args))
