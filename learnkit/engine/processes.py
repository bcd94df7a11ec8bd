"""The processes that train one model together, through ``torch.distributed``."""

import atexit
import collections
import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from learnkit._support.nests import map_tensors
from learnkit._support.torch_private import abort_process_group
from learnkit.engine.buckets import fill_buckets, pack, unpack
from learnkit.engine.noise import NoiseStream
from learnkit.engine.shared_memory import SharedMemory
from learnkit.errors import RunError

T = TypeVar("T")
Arguments = ParamSpec("Arguments")

_DEALT_AT_ONCE = 32


class ProcessLostError(RunError):
    """Another process has stopped, so this one cannot go on."""


class Processes:
    """The group of processes that train one model together, under ``--nproc`` or ``torchrun``.

    This process is number ``rank`` of ``size``. Rank 0 is the *leader*, which writes the files. All must make the same
    calls of these methods, in the same order. For a lone process each returns at once.

    Args:
        group: The process group of ``torch.distributed``, or ``None`` for a lone process.
    """

    def __init__(self, group: Any = None) -> None:
        self._group = group
        self.rank: int = 0 if group is None else group.rank()
        self.size: int = 1 if group is None else group.size()
        self.is_leader = self.rank == 0
        self.sums_begun = 0
        """:meta private:"""
        self._shared: SharedMemory | None = None
        self._rumour: tuple[Tensor, Any] | None = None

    def gather(self, value: T) -> list[T]:
        """The ``value`` of each process, by rank."""
        values = [value] * self.size
        if self.size > 1:
            with self._exchanging():
                dist.all_gather_object(values, value, self._group)
        return values

    def lead(self, function: Callable[[], T]) -> T:
        """What ``function`` returns to the leader, which alone calls it."""
        result: list[Any] = [function() if self.is_leader else None]
        if self.size > 1:
            with self._exchanging():
                dist.broadcast_object_list(result, 0, self._group)
        value: T = result[0]
        return value

    def deal_out(self, function: Callable[[Any], T], items: Iterable[Any], are_own: bool = False) -> Iterable[T]:
        """``map(function, items)``. Each process gets all the results, but computes only every ``size``-th.

        With ``are_own``, it is given only those items.

        :meta private:
        """
        if self.size == 1:
            return map(function, items)
        return self._deal_out(function, iter(items) if are_own else itertools.islice(items, self.rank, None, self.size))

    def find_highest(self, number: int) -> int:
        """The highest ``number`` of any process; for a flag, whether any has it set."""
        if self.size == 1:
            return number
        with self._exchanging():
            if self._shared:
                return self._shared.find_highest(int(number))
            dist.all_reduce(highest := torch.tensor(int(number)), dist.ReduceOp.MAX, self._group)
        return int(highest)

    def pass_word(self, flag: bool) -> bool:
        """Whether any process had ``flag`` set at the call before, so that none waits for the others.

        :meta private:
        """
        if self.size == 1:
            return flag
        if shared := self._shared:
            heard, shared.heard = shared.heard, None
            if heard is None:  # No sum has carried it.
                heard = bool(self.find_highest(flag))
            shared.word = flag and not heard
            return heard
        earlier, word = self._rumour, torch.tensor(int(flag))
        with self._exchanging():
            self._rumour = word, dist.all_reduce(word, dist.ReduceOp.MAX, self._group, async_op=True)
            return bool(earlier and earlier[1].wait() and earlier[0])

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Make each of the ``tensors`` its sum over the processes."""
        if self.size > 1:
            summation = Summation(self, tensors)
            for index, tensor in enumerate(tensors):
                summation.put(index, tensor)
            summation.finish()

    @torch.no_grad()
    def start_sum(
        self, tensors: Sequence[Tensor], weight: float, totals: Sequence[Tensor], is_last: bool
    ) -> Callable[[], None]:
        """Begin to add up one bucket, times ``weight``. The result waits until the sums are in ``totals``.

        :meta private:
        """
        self.sums_begun += 1
        if self._shared and self._shared.can_add_up(tensors):
            if not is_last:
                return self._exchanging()(self._shared.start_adding(tensors, weight, totals).result)
            with self._exchanging():  # There is nothing to do meanwhile, and a small step would notice the thread.
                self._shared.add_up(tensors, weight, totals)
            return lambda: None
        flat = pack(tensors, weight, tensors[0].new_empty(sum(tensor.numel() for tensor in tensors)))
        with self._exchanging():
            work = dist.all_reduce(flat, group=self._group, async_op=True)

        def wait() -> None:
            with self._exchanging():
                work.wait()
            unpack(flat, totals)

        return wait

    @torch.no_grad()
    def copy_from_leader(self, tensors: Sequence[Tensor]) -> None:
        """Give each of the ``tensors``, in place, the values that it has at rank 0."""
        for indices in fill_buckets(tensors) if self.size > 1 else ():
            bucket = [tensors[index] for index in indices]
            flat = torch.cat([tensor.reshape(-1) for tensor in bucket])
            with self._exchanging():
                dist.broadcast(flat, 0, self._group)
            unpack(flat, bucket)

    def _deal_out(self, function: Callable[[Any], T], items: Iterator[Any]) -> Iterator[T]:
        noise = NoiseStream("dealt out", self.rank, seed=torch.initial_seed())  # The common generators stay alike.
        while True:
            own = []
            for item in itertools.islice(items, _DEALT_AT_ONCE):
                with noise.active():
                    own.append(map_tensors(lambda tensor: tensor.to("cpu", copy=True), function(item)))
            hands = self.gather(own)
            dealt = sum(map(len, hands))
            yield from (hands[index % self.size][index // self.size] for index in range(dealt))
            if dealt < _DEALT_AT_ONCE * self.size:
                return

    @contextlib.contextmanager
    def _exchanging(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ConnectionError) as error:  # Gloo has no kind of its own for a closed connection.
            raise ProcessLostError(
                f"Process {self.rank} of {self.size} has lost touch with another, which has failed or been killed. "
                "If the run has a checkpoint, --resume goes on from there."
            ) from error


class Summation:
    """Makes each of the ``totals`` a sum over the ``processes``: of what they put in its place, times ``weight``.

    A bucket sets out as soon as it and those before it are full, so all processes send them in the same order.
    """

    def __init__(self, processes: Processes, totals: Sequence[Tensor], weight: float = 1) -> None:
        self._processes = processes
        self._totals = totals
        self._weight = weight
        self._unsent = collections.deque(fill_buckets(totals))
        self._given: dict[int, Tensor] = {}
        self._under_way: list[Callable[[], None]] = []

    def put(self, index: int, tensor: Tensor) -> None:
        self._given[index] = tensor
        while self._unsent and len(self._given) >= len(self._unsent[0]) and self._given.keys() >= {*self._unsent[0]}:
            self._send(self._unsent.popleft())

    def finish(self) -> None:
        """Wait for the sums. Where nothing was put, this process adds zeros."""
        while self._unsent:
            self._send(self._unsent.popleft())
        for wait in self._under_way:
            wait()

    def _send(self, indices: list[int]) -> None:
        totals = [self._totals[index] for index in indices]
        given = [self._given.pop(index) if index in self._given else self._totals[index].zero_() for index in indices]
        self._under_way.append(self._processes.start_sum(given, self._weight, totals, not self._unsent))


_ALONE = Processes()
_joined: Processes | None = None


def current_processes() -> Processes:
    """Get the processes of ``--nproc`` or ``torchrun``, or else this one alone.

    Under ``torchrun``, the first call waits for the others.
    """
    if _joined is None and "MASTER_ADDR" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        join()
        atexit.register(leave)
    return _joined or _ALONE


def join(shared: SharedMemory | None = None, **meeting: Any) -> None:
    """Wait for the others. ``meeting`` is as for ``init_process_group``; by default, what ``torchrun`` has set."""
    global _joined
    # Decisions travel by gloo even among GPUs, so that they never wait for one.
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo"
    try:
        if dist.is_initialized():
            _joined = Processes(dist.new_group(backend=backend))
        else:
            dist.init_process_group(backend, **meeting)
            _joined = Processes(dist.group.WORLD)
        _joined._shared = shared
    except (RuntimeError, ValueError) as error:
        raise RunError(f"The processes could not meet: {str(error).strip().splitlines()[0]}") from error


def leave() -> None:
    global _joined
    if _joined is not None and _joined._shared:
        _joined._shared.close()
    if _joined is not None and dist.is_initialized():
        _joined._rumour = None
        if "nccl" in dist.get_backend(_joined._group):  # Its orderly end would wait for processes that are gone.
            abort_process_group(_joined._group)
        else:
            dist.destroy_process_group(_joined._group)
        _joined._group = None  # Its threads end with the last reference, and would abort a Python that is exiting.
    _joined = None


def rank_zero_only(function: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """``function``, which does nothing in any other process."""

    @functools.wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if current_processes().is_leader:
            function(*args, **kwargs)

    return guarded
