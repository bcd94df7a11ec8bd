"""Build a program on a spare core while training goes on.

The other process only fills the cache on disk. So whether it is quick, slow or fails changes how long a run waits at
the call where it begins to use the program, and nothing else.
"""

import atexit
import contextlib
import operator
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
from typing import Any

import torch
from torch import fx

from learnkit.engine.compiler import compile_graph, is_compiled
from learnkit.engine.processes import current_processes
from learnkit.engine.program_cache import find_folder
from learnkit.engine.recording import Recording

_MOST_BYTES = 256 << 20

_builders: dict[str, subprocess.Popen[bytes]] = {}


def can_build_ahead() -> bool:
    """Whether there is a core to spare, and a cache to put the program in."""
    with contextlib.suppress(OSError):
        return bool(find_folder()) and len(os.sched_getaffinity(0)) > torch.get_num_threads() * current_processes().size
    return False


def start_building(recording: Recording) -> None:
    """Have the program of a ``recording`` built, unless it is at hand."""
    inputs = [tensor.detach() for tensor in (*recording.state, *recording.arguments)]
    if recording.find_graph_break() or not all(x.is_cpu for x in inputs) or sum(x.nbytes for x in inputs) > _MOST_BYTES:
        return
    module = recording.build_graph()
    fingerprint = recording.fingerprint(module)
    if fingerprint in _builders or is_compiled(fingerprint):
        return
    settings = torch.get_num_threads(), torch.get_default_dtype()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    # Whatever fails, be it a full disk or an argument that cannot be pickled, the run will compile by itself.
    with contextlib.suppress(Exception), tempfile.TemporaryFile() as orders:
        torch.save((fingerprint, _list_nodes(module.graph), module.code, inputs, settings), orders, pickle_protocol=4)
        orders.seek(0)
        # In a session of its own, so that the compilers which it starts can be stopped with it.
        _builders[fingerprint] = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as module; module.build()"],
            stdin=orders,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environment,
            start_new_session=True,
        )


def wait_for_building(fingerprint: str) -> None:
    if builder := _builders.get(fingerprint):
        builder.wait()


def build() -> None:
    """Compile the graph that comes on standard input."""
    os.nice(5)
    fingerprint, nodes, code, inputs, (threads, dtype) = torch.load(sys.stdin.buffer, weights_only=False)
    torch.set_num_threads(threads)
    torch.set_default_dtype(dtype)
    module = fx.GraphModule(torch.nn.Module(), _make_graph(nodes))
    if module.code == code:
        compile_graph(module, inputs, fingerprint)


@atexit.register
def _stop_building() -> None:
    for builder in _builders.values():
        if builder.poll() is None:
            os.killpg(builder.pid, signal.SIGKILL)
            builder.wait()


class _Name(str):
    """Stands for the result of the node that has it."""


def _list_nodes(graph: fx.Graph) -> list[tuple[Any, ...]]:
    """A graph as plain data. PyTorch's own pickle traces it again, which would make constants of its noise."""
    return [
        (node.op, "getitem" if node.target is operator.getitem else str(node.target), node.name, arguments)
        for node in graph.nodes
        for arguments in [fx.node.map_arg((node.args, node.kwargs), lambda other: _Name(other.name))]
    ]


def _make_graph(nodes: list[tuple[Any, ...]]) -> fx.Graph:
    graph = fx.Graph()
    made: dict[str, fx.Node] = {}
    for kind, target, name, arguments in nodes:
        if kind == "call_function":
            target = operator.getitem if target == "getitem" else pkgutil.resolve_name(f"torch:ops.{target}")
        args, kwargs = fx.node.map_aggregate(arguments, lambda each: made[each] if isinstance(each, _Name) else each)
        made[name] = graph.create_node(kind, target, tuple(args), dict(kwargs), name)
    return graph
