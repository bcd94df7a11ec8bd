"""Record the tensor operations of one real call, as a graph that can be compiled."""

import contextlib
import hashlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from learnkit._support.nests import describe_content, find_opaque, list_leaves, list_tensors, map_tensors
from learnkit._support.torch_private import GRADIENT_HOOKS, VERSION, DispatchMode
from learnkit.engine.guards import Guards, describe_layout
from learnkit.engine.noise import get_torch_rng_state, set_torch_rng_state

aten = torch.ops.aten

_READS_VALUES = "it reads a tensor's value in Python (an `if` on data, .item(), .numpy() or a print)"
_RECURRENT = "it uses one of PyTorch's recurrent kernels"
# All that a call may tell Python about a tensor, besides what begins with `is_`.
_FACTS = frozenset(
    "shape size dim ndim ndimension numel nelement stride storage_offset dim_order dtype itemsize nbytes element_size "
    "type result_type promote_types can_cast device get_device layout requires_grad grad_fn output_nr register_hook "
    "__len__ __hash__ __iter__".split()
) | {GRADIENT_HOOKS, VERSION}
# They give tensors, but read values on the way with no operation to show for it.
_VALUE_READERS = frozenset({"apply_", "map_", "map2_", "ctc_loss", "tensor_split", "_pad_packed_sequence"})
_VIEWS = frozenset({aten.permute.default, aten.view.default, aten.expand.default, aten.detach.default})
_FROM_PYTHON = frozenset({"tensor", "as_tensor", "asarray", "new_tensor"})
_WATCHED_PROPERTIES = {Tensor.grad.__get__: ".grad", Tensor.grad.__set__: ".grad", Tensor.data.__set__: ".data ="}  # type: ignore[attr-defined, union-attr]


class Recording:
    """Call ``function(*arguments)`` for real, and keep what is needed to repeat or undo the call.

    ``state`` lists every tensor that the function used without being given it: parameters,
    velocities, hyperparameters. The graph takes those first, then the arguments. With ``guards``, that
    watches the call.
    """

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any], guards: Guards | None = None) -> None:
        self.arguments = list_tensors(arguments)
        nests = [each for each in arguments if not isinstance(each, Tensor)]
        self.has_nests = bool(nests)
        self._opaque = find_opaque(nests)
        self._noise = get_torch_rng_state()
        self._operations = _Operations(self.arguments)
        self._calls = _Calls()
        # On one thread, so that Python code in the backward pass is watched too.
        with torch.autograd.set_multithreading_enabled(False), self._calls, self._operations:
            with guards.watching() if guards else contextlib.nullcontext():
                self.result = function(*arguments)
        self.outputs: list[Tensor] = list_tensors(self.result)
        self._operations.note_inputs(self.outputs)
        self.state = [*self._operations.state, *self._operations.constants.values()]
        self.originals = self._operations.originals
        """The tensors that the call found, each with a copy from then."""

    def find_graph_break(self) -> str | None:
        """Why no graph can stand in for this function, if that is so."""
        if self._opaque:
            return f"its batch holds a {self._opaque.__name__}, and not only tensors and numbers"
        if any(tensor.is_mps for tensor in self.state):
            return "steps are not compiled for Apple's GPUs"
        if any(tensor.layout != torch.strided for tensor in self.list_tensors()):
            return "it uses a sparse tensor"
        return self._calls.graph_break or self._operations.graph_break

    def find_side_effect(self, guards: Guards) -> str | None:
        """What this call did that repeating its operations would not do, if anything."""
        if change := guards.find_change():
            return f"it changes {change}"
        if not all(map(guards.has_reached, self._operations.state)):
            return "it uses a tensor whose origin cannot be traced"
        return None

    def list_tensors(self) -> list[Tensor]:
        """All that the call used or made."""
        return [*self.state, *self.arguments, *list_tensors([result for *_, result in self._operations.log])]

    def group_calls(self) -> dict[Any, list[tuple[Any, Any]]]:
        """The arguments and the keywords that each operation was given."""
        calls: dict[Any, list[tuple[Any, Any]]] = {}
        for operation, args, kwargs, _ in self._operations.log:
            calls.setdefault(operation, []).append((args, kwargs))
        return calls

    def count_numbers(self) -> int:
        """A measure of the call's work and memory."""
        return sum(tensor.numel() for tensor in self.list_tensors())

    def changes_arguments(self) -> bool:
        return not all(torch.equal(*pair) for pair in self.originals[: len(self.arguments)])

    def make_packer(self) -> Callable[[Sequence[Tensor]], Any]:
        """A function that arranges the graph's outputs as the call's result was. The usual ones skip the slow way."""
        if self.result is None:
            return lambda outputs: None
        if type(self.result) is dict and all(isinstance(value, Tensor) for value in self.result.values()):
            keys = tuple(self.result)
            return lambda outputs: dict(zip(keys, outputs, strict=True))
        layout = map_tensors(lambda tensor: tensor.new_empty(0), self.result)

        def pack(outputs: Sequence[Tensor]) -> Any:
            remaining = iter(outputs)
            return map_tensors(lambda _: next(remaining), layout)

        return pack

    def undo(self) -> None:
        """Put tensors and PyTorch's generators back as they were before the call."""
        # Backwards, since a tensor may share memory with one that had been changed by the time it was first seen.
        restore(reversed(self.originals))
        set_torch_rng_state(self._noise)

    def build_graph(self) -> fx.GraphModule:
        graph = fx.Graph()
        nodes = {}
        for index, tensor in enumerate([*self.state, *self.arguments]):
            nodes[id(tensor)] = graph.placeholder(f"input_{index}")

        def to_node(value: Any) -> Any:
            return nodes[id(value)] if isinstance(value, Tensor) else value

        keeps_layouts = not any(torch.Tag.inplace_view in entry[0].tags for entry in self._operations.log)
        for operation, args, kwargs, result in self._operations.log:
            if keeps_layouts and operation in _VIEWS and _is_same_view(args[0], result):  # vmap leaves many.
                nodes[id(result)] = nodes[id(args[0])]
                continue
            node = graph.call_function(operation, *fx.node.map_aggregate((args, kwargs), to_node))
            if isinstance(result, Tensor):
                nodes[id(result)] = node
            elif isinstance(result, tuple | list):
                nodes.update({id(part): fx.Proxy(node)[index].node for index, part in enumerate(result)})  # type: ignore[index]
        graph.output(tuple(map(to_node, self.outputs)))
        return fx.GraphModule(torch.nn.Module(), graph)

    def describe(self) -> tuple[Any, ...]:
        """Equal for two calls only if they did the same to the same tensors, apart from their arguments."""
        places = {id(tensor): index for index, tensor in enumerate([*self.state, *self.arguments])}
        count = itertools.count(len(places))
        steps = []
        for operation, args, kwargs, result in self._operations.log:
            steps.append((operation, repr(map_tensors(lambda each: [places[id(each)], ...], (args, kwargs)))))
            places.update(zip(map(id, list_tensors(result)), count, strict=False))
        outputs = repr(map_tensors(lambda each: [places[id(each)], ...], self.result))
        constants = [repr(constant.tolist()) for constant in self._operations.constants.values()]
        return steps, outputs, constants, [(id(each), describe_layout(each)) for each in self._operations.state]

    def fingerprint(self, graph: fx.GraphModule) -> str:
        """Equal for recordings that one compiled program can serve."""
        inputs = [*self.state, *self.arguments]
        storages = [tensor.untyped_storage().data_ptr() for tensor in self.state]
        aliases = [storages.index(storage) for storage in storages]
        layouts = [(tensor.shape, tensor.stride(), tensor.dtype, tensor.device) for tensor in inputs]
        return hashlib.sha256(repr((graph.code, layouts, aliases, torch.get_num_threads())).encode()).hexdigest()[:32]


def restore(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Give each tensor the values of its copy. One that has them already may not be writable."""
    for tensor, copy in pairs:
        if not torch.equal(tensor, copy):
            tensor.detach().copy_(copy)


def describe_arguments(arguments: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([describe_content(argument, describe_layout) for argument in arguments])


def make_distinct(arguments: Sequence[Any]) -> list[Any]:
    """A tensor that is passed twice must be two inputs of the graph, as later calls may pass two."""
    seen: set[int] = set()

    def make_new(tensor: Tensor) -> Tensor:
        is_new = id(tensor) not in seen
        seen.add(id(tensor))
        return tensor if is_new else tensor.clone()

    return [map_tensors(make_new, argument) for argument in arguments]


class _Operations(DispatchMode):
    """Logs the operations, and finds the tensors that they use."""

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        super().__init__()
        self.log: list[tuple[Any, Any, Any, Any]] = []
        self.state: list[Tensor] = []
        self.constants: dict[int, Tensor] = {}
        self.originals = [(tensor, tensor.detach().clone()) for tensor in arguments]
        self.graph_break: str | None = None
        self._known = set(map(id, arguments))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        if func is aten.lift_fresh.default:  # A tensor made from Python numbers.
            constant = self.constants[len(self.log)] = args[0].clone()
            entry: tuple[Any, Any, Any] = (aten.clone.default, (constant,), {})
        else:
            leaves = list_leaves((args, kwargs))
            self.note_inputs(leaves)
            self.graph_break = self.graph_break or _find_graph_break(func, leaves)
            entry = (func, args, kwargs)
        result = func(*args, **kwargs)
        self._known.update(map(id, list_leaves(result)))
        self.log.append((*entry, result))
        return result

    def note_inputs(self, values: Sequence[Any]) -> None:
        for value in values:
            if isinstance(value, Tensor) and id(value) not in self._known:
                self._known.add(id(value))
                self.state.append(value)
                self.originals.append((value, value.detach().clone()))


def _is_same_view(base: Tensor, view: Tensor) -> bool:
    return not base.requires_grad and base.layout == torch.strided and describe_layout(base) == describe_layout(view)


def _find_graph_break(operation: Any, inputs: list[Any]) -> str | None:
    name = operation.overloadpacket.__name__
    if torch.Tag.data_dependent_output in operation.tags:
        return _READS_VALUES
    if torch.Tag.dynamic_output_shape in operation.tags:
        masks = [value for value in inputs[1:] if isinstance(value, Tensor) and value.dtype == torch.bool]
        if operation is not aten.index.Tensor or masks:
            return f"the size of the result of {name} depends on the data"
    if any(isinstance(value, torch.Generator) for value in inputs):
        return f"it gives {name} a generator of its own"
    if operation.namespace == "c10d":
        return "it exchanges values with the other processes"
    if "rnn" in name:
        return _RECURRENT
    return None


class _Calls(TorchFunctionMode):
    """Sees the calls that reach a tensor's values or attributes without an operation."""

    graph_break: str | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name in _VALUE_READERS or (name in _FROM_PYTHON and _lists_tensors((*args, *kwargs.values()))):
            self.graph_break = self.graph_break or _READS_VALUES
        elif name == "backward" or func in _WATCHED_PROPERTIES:
            self.graph_break = self.graph_break or f"it uses {_WATCHED_PROPERTIES.get(func, '.backward()')}"
        elif name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):  # Some are unrolled before they become operations.
            self.graph_break = self.graph_break or _RECURRENT
        elif func is F.one_hot:
            return _one_hot(*args, **kwargs)
        result = func(*args, **kwargs)
        name = getattr(func.__self__, "__name__", "") if name == "__get__" else name
        tells = result is not None and result is not NotImplemented and not list_tensors(result)
        if tells and list_tensors(args) and not (name in _FACTS or name.startswith("is_")):
            self.graph_break = self.graph_break or _READS_VALUES
        return result


def _lists_tensors(arguments: Sequence[Any]) -> bool:
    lists = [argument for argument in arguments if isinstance(argument, list | tuple)]
    return bool(list_tensors(lists))


def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """``F.one_hot`` with its range check left to the scatter, which reads no value in Python."""
    if num_classes < 0:
        return F.one_hot(input)
    return input.new_zeros(*input.shape, num_classes).scatter_(-1, input.unsqueeze(-1), 1)
