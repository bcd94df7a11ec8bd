"""The gradients of a batch, from those of its parts: the pieces of ``accumulate``, and the processes' shares."""

import contextlib
import functools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from learnkit.algorithms.data_parallel import BatchSplitter
from learnkit.algorithms.objective import apply_updates, copy_updates
from learnkit.costs.base import differentiate_for, has_own_gradients
from learnkit.costs.noting import noting_channels
from learnkit.datasets.shares import Share
from learnkit.engine import Engine, buckets, current_processes
from learnkit.engine.processes import Summation
from learnkit.engine.whole_batch import NeedsWholeBatch

Means = dict[str, Tensor]
"""Over some examples: the gradients by their parameters' names, the ``VALUE``, and the noted channels. What the cost
does not give is absent, since the rules must see no parameter that has no gradient."""
VALUE = "the value"


def name_channel(name: str) -> str:
    return f"the channel {name}"


class DividedGradients:
    """Finds a batch's means, for some ``parameters`` of the ``splitter``'s objective and the ``noted`` channels."""

    def __init__(
        self, splitter: BatchSplitter, parameters: Mapping[str, Tensor], noted: list[str], engine: Engine, name: str
    ) -> None:
        self.splitter = splitter
        self._objective = objective = splitter.objective
        self._parameters = dict([*parameters.items()][::-1])  # About the order in which a backward pass ends them.
        self._noted = noted
        self._number = torch.zeros((), device=next(iter(parameters.values())).device)
        self._processes = current_processes()
        self._pass = _Pass(splitter, parameters, noted)
        # Apart, since a program that is right for a whole batch may be wrong for a part of one.
        self._on_whole = self._latest = engine.function(self._pass.take_whole, f"the gradients of {name}")
        self._on_part = engine.function(self._pass.take_part, f"a share of the gradients of {name}")
        # A compiled backward pass cannot stop to send, and a model of several buckets gains little from compiling.
        self._may_overlap = engine.mode != "compiled" and not has_own_gradients(objective.cost)

    @property
    def ran_compiled(self) -> bool:
        return self._latest.ran_compiled

    def __call__(self, batch: Sequence[Tensor]) -> Means:
        examples = self.splitter.count_examples(batch)
        trained = {name: parameter for name, parameter in self._parameters.items() if parameter.requires_grad}
        self._latest = self._on_part
        if self.splitter.is_in_pieces:
            if sums := self.splitter.run(functools.partial(self._add_piece, {}, examples), batch):
                return self._add_up(sums[-1], 1, trained)
        elif self._can_overlap(list(trained.values())):
            if sums := self.splitter.run(functools.partial(self._overlap, trained, examples), batch):
                return sums[0]
        elif shares := self.splitter.run(functools.partial(self._take_part, examples), batch):
            return self._add_up(*shares[0], trained)
        whole = batch.read_whole() if isinstance(batch, Share) else batch
        self._objective.load(whole)
        self._latest = self._on_whole
        # Their sum keeps the processes alike even where a kernel does not repeat exactly.
        return self._add_up(self._on_whole(*whole), 1 / self._processes.size, trained)

    def _take_part(self, examples: int, *part: Tensor) -> tuple[Means, float]:
        """Its means, and its weight in a batch of so many ``examples``."""
        return self._on_part(*part), self._objective.count_examples(part) / examples

    def _add_piece(self, sums: Means, examples: int, *piece: Tensor) -> Means:
        means, weight = self._take_part(examples, *piece)
        for name, mean in means.items():
            sums[name] = sums[name].add_(mean, alpha=weight) if name in sums else mean * weight
        return sums

    def _can_overlap(self, parameters: Sequence[Tensor]) -> bool:
        return self._may_overlap and sum(parameter.nbytes for parameter in parameters) > buckets.BUCKET_BYTES

    def _overlap(self, trained: Mapping[str, Tensor], examples: int, *part: Tensor) -> Means:
        """Send each bucket of gradients while the backward pass works on the next."""
        objective, sums_begun = self._objective, self._processes.sums_begun
        with torch.enable_grad(), noting_channels(bool(self._noted)) as noted, objective.mixing():
            value = objective.value(*part)
        exchange = self._begin_exchange(weight := objective.count_examples(part) / examples, trained)
        with contextlib.ExitStack() as hooks:
            # Statistics of the batch are added up in the backward pass too, and no bucket must come between them.
            for name, parameter in trained.items() if self._processes.sums_begun == sums_begun else ():
                hooks.enter_context(parameter.register_hook(functools.partial(exchange.put, name)))
            found = differentiate_for(objective.cost, value, trained.values())
        own = self._pass.name_numbers(value, noted)
        own |= {name: found[parameter] for name, parameter in trained.items() if parameter not in found.unused}
        means = exchange.finish(own)
        # A backward pass within this one, as an adjoint method makes, shows the hooks mere terms of a gradient.
        if self._processes.find_highest(any(own.get(name) is not sent for name, sent in exchange.sent.items())):
            return self._add_up(own, weight, trained)
        return means

    def _add_up(self, own: Means, weight: float, trained: Mapping[str, Tensor]) -> Means:
        return own if self._processes.size == 1 else self._begin_exchange(weight, trained).finish(own)

    def _begin_exchange(self, weight: float, trained: Mapping[str, Tensor]) -> "_Exchange":
        return _Exchange({**trained, **dict.fromkeys([VALUE, *map(name_channel, self._noted)], self._number)}, weight)


class _Exchange:
    """Adds up over the processes, each with its ``weight``, tensors that have the names and layouts of ``like``."""

    def __init__(self, like: Mapping[str, Tensor], weight: float) -> None:
        self.sent: Means = {}
        self._places = {name: index for index, name in enumerate(like)}
        self._totals = list(map(torch.empty_like, like.values()))
        self._votes = torch.empty(len(like), device="cpu")  # There, so that reading them does not wait for a GPU.
        self._summation = Summation(current_processes(), [*self._totals, self._votes], weight)

    def put(self, name: str, tensor: Tensor | None) -> None:
        if tensor is not None and name not in self.sent and not tensor.is_sparse:
            self.sent[name] = tensor
            self._summation.put(self._places[name], tensor)

    def finish(self, own: Means) -> Means:
        """The sums of those that any process has."""
        for name, tensor in own.items():
            self.put(name, tensor)
        self._summation.put(len(self._places), self._votes.new_tensor([name in own for name in self._places]))
        self._summation.finish()
        totals = zip(self._places, self._totals, self._votes.tolist(), strict=True)
        return {name: total for name, total, vote in totals if vote}


class _Pass:
    """The work on one batch or part, for the engine. It does not reach the splitter, whose state cannot be watched."""

    def __init__(self, splitter: BatchSplitter, parameters: Mapping[str, Tensor], noted: list[str]) -> None:
        self._noted = noted
        self._objective = splitter.objective
        self._parameters = parameters
        self._tally = splitter.tally if splitter.is_in_pieces else None

    def take_whole(self, *batch: Tensor) -> Means:
        means, updates = self._take(batch)
        apply_updates(copy_updates(updates))
        return means

    def take_part(self, *part: Tensor) -> Means:
        with self._tally.counting() if self._tally else contextlib.nullcontext():
            means, updates = self._take(part)
        if updates:
            raise NeedsWholeBatch("keeps state from batch to batch")
        return means

    def name_numbers(self, value: Tensor | None, noted: Mapping[str, Tensor]) -> Means:
        numbers = {VALUE: value} | {name_channel(name): noted.get(name) for name in self._noted}
        dtype = torch.get_default_dtype()
        return {name: each.detach().reshape(()).to(dtype) for name, each in numbers.items() if each is not None}

    def _take(self, batch: Sequence[Tensor]) -> tuple[Means, dict[Tensor, Tensor]]:
        with torch.enable_grad(), noting_channels(bool(self._noted)) as noted:
            value, gradients, updates = self._objective.training_gradients(*batch)
        named = {name: gradients[each].detach() for name, each in self._parameters.items() if each in gradients}
        return named | self.name_numbers(value, noted), updates
