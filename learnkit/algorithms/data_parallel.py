"""Divide the work on a batch into pieces, or among several processes, without changing what it computes."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from learnkit._support.classes import is_ours
from learnkit._support.nests import list_tensors
from learnkit._support.torch_private import BatchNorm, foreach_div_, list_forward_hooks
from learnkit.algorithms.cuts import FEWEST_ROWS_EACH, cut_otherwise, cut_up, find_share
from learnkit.algorithms.objective import Objective, list_costs
from learnkit.algorithms.trial import Trial, take_checksum, try_parts
from learnkit.costs import Cost
from learnkit.costs.base import has_own_gradients
from learnkit.datasets.base import Dataset, count_examples
from learnkit.datasets.shares import Share
from learnkit.engine import Engine, NoiseStream, current_processes
from learnkit.engine.noise import get_rng_state, set_rng_state
from learnkit.engine.whole_batch import NeedsWholeBatch, Tally, having_share
from learnkit.errors import InputError
from learnkit.models import Model
from learnkit.monitoring import Monitor
from learnkit.storage.sparse import is_sparse

log = logging.getLogger(__name__)

T = TypeVar("T")
FlatBatch = Sequence[Tensor]


class BatchSplitter:
    """Cuts each batch into parts, if the ``objective`` on it is the weighted mean of that on the parts.

    Each process takes a share of the rows, and with ``piece_size`` it takes that in pieces, one after another. A trial
    before training rules out most other costs. Where there is code that is not learnkit's or PyTorch's, and the cost
    does not declare ``is_mean``, each batch is tried as well. A batch that cannot be divided is computed whole by all.
    """

    def __init__(self, objective: Objective, engine: Engine, name: str, piece_size: int | None = None) -> None:
        self.objective = objective
        self._processes = current_processes()
        self._name = name
        self._monitor = Monitor.get_monitor(objective.model)
        self._turn = (-1, 0)
        self._piece_size = piece_size and -(-piece_size // self._processes.size)
        self.tally = tally = Tally()
        """The counts of the masked means, for a function that is given pieces."""
        self._said: set[str] = set()
        costs = list_costs(objective.cost)
        self._is_declared = _is_declared_mean(objective.cost)
        self._is_built_in = all(map(is_ours, costs)) and all(map(_is_known, objective.model.modules()))
        self._checks_batches = not (self._is_declared or self._is_built_in)
        self._checks_gradients = has_own_gradients(objective.cost)
        self._epoch_checked = -1

        def count(*piece: Tensor) -> None:
            with tally.counting(), torch.enable_grad():
                objective.value(*piece)

        self._count = engine.function(count, f"the counts of {name}") if piece_size else count
        self._processes.copy_from_leader(list(objective.parameters.values()))
        self.is_possible = self._try_first()
        if not self.is_possible and self._piece_size and self._processes.size > 1:
            self._piece_size = None
            self.is_possible = self._try_first()
        if self.is_possible and self._checks_batches and self._processes.is_leader:
            advice = "If it always is, is_mean = True in its class saves that time."
            log.info("Checking on each batch that %s is a mean. %s", type(objective.cost).__name__, advice)

    @property
    def is_in_pieces(self) -> bool:
        return self._piece_size is not None

    def count_examples(self, batch: FlatBatch) -> int:
        """Those of the whole batch, even if this process has read only its share."""
        return batch.examples if isinstance(batch, Share) else self.objective.count_examples(batch)

    def get_cut(self) -> Callable[[int], slice] | None:
        """What gives this process's rows of a batch of some size, unless it needs the others too."""
        return self._find_rows if self._processes.size > 1 and self.is_possible and not self._checks_batches else None

    def run(self, function: Callable[..., T], batch: FlatBatch) -> list[T] | None:
        """``function`` of each of this process's parts of ``batch``; ``None`` if it has to be computed whole."""
        if not self.is_possible or self._is_too_small(self.count_examples(batch)):
            return None
        parts, share = self._cut(batch, self._piece_size)
        try:
            if self._checks_batches:
                self._check(batch, parts, share)
            with self._drawing_own_noise(), having_share(share, self.is_in_pieces):
                if self.tally.means:
                    noise = get_rng_state()
                    self._map(self._count, parts)
                    self.tally.settle()
                    set_rng_state(noise)
                results = self._map(function, parts)
            if self.is_in_pieces and self.tally.settle():
                raise NeedsWholeBatch("has a mask that differs from call to call")
        except NeedsWholeBatch as need:
            self._say("some batches", str(need))
            self.tally.clear()
            return None
        return results

    def _map(self, function: Callable[..., T], parts: Sequence[FlatBatch]) -> list[T]:
        if self._is_built_in:  # What it needs does not depend on the rows, so it is the same in all processes.
            return [function(*part) for part in parts]
        return self._agreeing(lambda: [function(*part) for part in parts])

    def _agreeing(self, work: Callable[[], T]) -> T:
        """Do ``work``. If it needs the whole batch in any process, that is raised in all."""
        need = None
        try:
            result = work()
        except NeedsWholeBatch as error:
            need = str(error)
        if self._processes.find_highest(need is not None):
            raise NeedsWholeBatch(next(filter(None, self._processes.gather(need))))
        return result

    def _is_too_small(self, examples: int) -> bool:
        size = self._processes.size
        return examples < FEWEST_ROWS_EACH * size if size > 1 else examples <= (self._piece_size or examples)

    def _find_rows(self, examples: int) -> slice:
        return find_share(examples, self._processes.rank, self._processes.size)

    def _cut(self, batch: FlatBatch, piece_size: int | None) -> tuple[list[FlatBatch], float]:
        """This process's parts, and its share of the rows."""
        examples, at_hand = self.count_examples(batch), slice(0, self.objective.count_examples(batch))
        rows = at_hand if isinstance(batch, Share) else self._find_rows(examples)
        space = self.objective.flat_specs[0]
        parts = [tuple(batch) if each == at_hand else space.take(batch, each) for each in cut_up(rows, piece_size)]
        return parts, (rows.stop - rows.start) / examples

    def _cut_otherwise(self, batch: FlatBatch) -> tuple[list[FlatBatch], float]:
        examples, space = self.objective.count_examples(batch), self.objective.flat_specs[0]
        parts = cut_otherwise(examples, self._processes.rank, self._processes.size, self._piece_size)
        return [space.take(batch, torch.from_numpy(rows)) for rows in parts], sum(map(len, parts)) / examples

    @contextlib.contextmanager
    def _drawing_own_noise(self) -> Iterator[None]:
        """Give this rank's rows an RNG state of their own, so that the common one stays alike in all ranks."""
        batches = self._monitor.get_batches_seen()
        self._turn = batches, self._turn[1] + 1 if self._turn[0] == batches else 0
        noise = NoiseStream(f"a share of {self._name}", *self._turn, self._processes.rank, seed=self._monitor.seed)
        once = noise.once_in_torch if self._is_built_in else noise.once
        with once() if self._processes.size > 1 else contextlib.nullcontext():
            yield

    def _try_first(self) -> bool:
        """Compare the gradient on a sample with that on its parts. The sample is as small as a part of a batch."""
        objective, size = self.objective, self._processes.size
        sample = self._draw_common_sample()
        examples = objective.count_examples(sample)
        try:
            if objective.prereqs:
                raise NeedsWholeBatch("has on_load_batch callbacks")
            if any(cost.is_mean is False for cost in list_costs(objective.cost)):
                raise NeedsWholeBatch("is no mean over the examples")
            if size > 1 and examples < FEWEST_ROWS_EACH * size:
                raise NeedsWholeBatch(f"has batches of {examples}, too small for {size} processes")
            if self._is_declared and size == 1:
                self._try(*self._cut(sample, self._piece_size), gradient=True)
                return True
            rows = min(examples, max(2 * FEWEST_ROWS_EACH * size, self._piece_size or examples // size))
            batch = objective.flat_specs[0].take(sample, slice(rows))
            whole = self._agreeing(lambda: try_parts(objective, [batch], None, gradient=True))
            cut = self._cut(batch, self._piece_size and -(-rows // (2 * size)))
            divided = self._try(*cut, gradient=True)
            if self.is_in_pieces and self.tally.settle():
                divided = self._try(*cut, gradient=True)
            self._compare(whole, divided)
        except NeedsWholeBatch as need:
            self._say("each batch", str(need))
            self.tally.forget()
            return False
        finally:
            self.tally.clear()
        return True

    def _check(self, batch: FlatBatch, parts: list[FlatBatch], share: float) -> None:
        cuts = (parts, share), self._cut_otherwise(batch)
        # Gradients once an epoch too, since a schedule may switch on a hook that no value shows.
        with_gradients = self._checks_gradients or self._epoch_checked != self._monitor.get_epochs_seen()
        trials = [self._try(*cut, with_gradients) for cut in cuts]
        self.tally.clear()
        self._compare(*trials)
        self._epoch_checked = self._monitor.get_epochs_seen()

    def _try(self, parts: list[FlatBatch], share: float, gradient: bool) -> Trial:
        """A trial of all the processes' parts."""
        with having_share(share, self.is_in_pieces):
            tally = self.tally if self.is_in_pieces else None
            trial = self._agreeing(lambda: try_parts(self.objective, parts, tally, gradient))
        self._processes.add_up([trial.value, trial.gradient, trial.size])
        return trial

    def _compare(self, one: Trial, other: Trial) -> None:
        findings = self._processes.gather((other.states, other.has_noise, one.agrees_with(other)))
        states, noises, agreements = zip(*findings, strict=True)
        if len({state for pair in states for state in pair}) > 1:
            raise NeedsWholeBatch("or the model keeps state that changes with each call, as nn.BatchNorm2d does")
        if any(noises):
            if self._checks_batches:
                raise NeedsWholeBatch("draws noise under which it cannot be checked, and does not declare is_mean")
        elif not all(agreements):
            raise NeedsWholeBatch("on this model is no mean over the examples (see masked_mean and batch_mean)")

    def _say(self, batches: str, reason: str) -> None:
        if self._processes.is_leader and reason not in self._said:
            self._said.add(reason)
            how = "in one piece, in spite of accumulate" if self.is_in_pieces else "whole in every process"
            log.warning("Computing %s %s, because %s %s.", batches, how, type(self.objective.cost).__name__, reason)

    def _draw_common_sample(self) -> FlatBatch:
        """A batch from all over the dataset. Unless that has noise of its own, it must be the same in all processes."""
        draws = [self.objective.draw_scattered_sample() for _ in range(min(2, self._processes.size))]
        sample = draws[0]
        is_repeatable = take_checksum(list_tensors(draws[0])) == take_checksum(list_tensors(draws[-1]))
        leaders = self._processes.lead(lambda: [part.cpu() for part in list_tensors(sample)])
        differs = not all(map(_is_nearly_equal, list_tensors(sample), leaders))
        if not self._processes.find_highest(not is_repeatable) and self._processes.find_highest(differs):
            raise InputError(
                "The processes read different examples. Give every machine the same data, seed the dataset, "
                "and do not let it rely on the order of a set or of a folder's files."
            )
        return sample


class Averaged:
    """``function(*rows)``, which returns a mean over the examples or a tuple of such, on all the processes' rows."""

    def __init__(self, splitter: BatchSplitter, engine: Engine, function: Callable[..., Any], name: str) -> None:
        objective = splitter.objective  # The step must not reach the splitter, whose state cannot be watched.

        def weigh(weight: float, *rows: Tensor) -> Any:
            means = function(*rows)
            examples = weight * objective.count_examples(rows)
            return means * examples if isinstance(means, Tensor) else tuple(mean * examples for mean in means)

        self._splitter = splitter
        # Apart, since a program that is right for a whole batch may be wrong for a share of one.
        self._on_whole = self._latest = engine.function(functools.partial(weigh, 1 / current_processes().size), name)
        self._on_share = engine.function(functools.partial(weigh, 1.0), f"a share of {name}")

    @property
    def ran_compiled(self) -> bool:
        return self._latest.ran_compiled

    def __call__(self, *batch: Tensor) -> Any:
        results = self._splitter.run(self._on_share, batch)
        self._latest = self._on_share if results else self._on_whole
        result = results[0] if results else self._on_whole(*batch)
        totals = [result] if isinstance(result, Tensor) else list(result)
        current_processes().add_up(totals)
        foreach_div_(totals, self._splitter.objective.count_examples(batch))
        return result


def agree_on_work(model: Model, dataset: Dataset | None) -> None:
    """Each machine reads its own config and data, which may have drifted apart. All start from the leader's weights."""
    if (processes := current_processes()).size > 1:
        sizes = [tuple(parameter.shape) for parameter in model.get_params()]
        work = processes.gather((sizes, None if dataset is None else count_examples(dataset)))
        for rank, (own_sizes, examples) in enumerate(work):
            if (own_sizes, examples) != work[0]:
                difference = f"{examples} examples, not {work[0][1]}" if own_sizes == work[0][0] else "another model"
                raise InputError(f"Process {rank} has {difference}. Give every machine the same config and data.")
        processes.copy_from_leader([*model.parameters(), *(each for each in model.buffers() if not is_sparse(each))])


def _is_known(module: nn.Module) -> bool:
    """Whether the first trial says all there is to say of it. PyTorch's normalisation may yet be thawed."""
    is_torchs = type(module).__module__.startswith("torch.nn.") and not isinstance(module, BatchNorm)
    return (is_ours(module) or is_torchs) and not list_forward_hooks(module)


def _is_declared_mean(cost: Cost) -> bool:
    """Whether the user has said so: of this cost, or of some within it while the others are learnkit's own."""
    if cost.declares_mean():
        return True
    foreign = [inner for inner in cost.get_inner_costs() if not all(map(is_ours, list_costs(inner)))]
    return is_ours(cost) and bool(foreign) and all(map(_is_declared_mean, foreign))


def _is_nearly_equal(own: Tensor, other: Tensor) -> bool:
    """Machines of different kinds may round a preprocessing differently."""
    if own.shape != other.shape or not own.is_floating_point():
        return torch.equal(own.cpu(), other)
    return torch.allclose(own.cpu(), other, rtol=1e-3, atol=1e-3, equal_nan=True)
