"""Add up tensors among the processes of one machine, through memory that they share.

Gloo sends them through sockets even there, which takes longer than the whole step of a small net.
"""

import functools
import itertools
import mmap
import os
import select
import socket
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from learnkit.engine.buckets import pack, split_like, unpack

_SLOT_BYTES = 64 << 20
"""Only the pages that are used take memory."""
_NUMBER_BYTES = 8
_LOOKS_BEFORE_SLEEP = 20_000


class SharedMemory:
    """One process's end of it. The methods raise ``ConnectionError`` if another process has gone.

    Args:
        rank: The number of this process.
        size: The number of processes.
        memory: The descriptor of a file that all of them have open.
        links: The descriptors of connected sockets: at rank 0 one to each other rank, and elsewhere one to rank 0.
    """

    def __init__(self, rank: int, size: int, memory: int, links: Sequence[int]) -> None:
        self._rank = rank
        self._links = [socket.socket(fileno=os.dup(link)) for link in links]
        os.ftruncate(memory, 2 * size * _SLOT_BYTES)
        # Two sets of slots take turns, so that one is filled while a slower process still reads the other.
        self._turns = itertools.cycle(torch.frombuffer(mmap.mmap(memory, 0), dtype=torch.uint8).view(2, size, -1))
        self._helper = ThreadPoolExecutor(1)
        self._latest: Future[None] | None = None
        self.word = False
        """A flag that goes to all the others with the next sum."""
        self.heard: bool | None = None
        """Whether any process sent that flag with the latest sum."""

    def close(self) -> None:
        self._helper.shutdown(wait=False, cancel_futures=True)
        for link in self._links:
            link.close()

    def find_highest(self, number: int) -> int:
        """The highest ``number`` of any process. None goes on until all have given theirs."""
        self._catch_up()
        return self._meet(number)

    def can_add_up(self, tensors: Sequence[Tensor]) -> bool:
        return tensors[0].is_cpu and sum(tensor.nbytes for tensor in tensors) <= _SLOT_BYTES

    def add_up(self, tensors: Sequence[Tensor], weight: float, totals: Sequence[Tensor]) -> None:
        """Make the ``totals`` the sums over the processes of ``weight`` times the ``tensors``, in the same bits."""
        self._catch_up()
        self._add_up(tensors, weight, totals)

    def start_adding(self, tensors: Sequence[Tensor], weight: float, totals: Sequence[Tensor]) -> Future[None]:
        """As :meth:`add_up`, on another thread."""
        self._latest = self._helper.submit(self._add_up, tensors, weight, totals)
        return self._latest

    def _catch_up(self) -> None:
        """The links carry one exchange at a time, in the order in which they were asked for."""
        latest, self._latest = self._latest, None
        if latest:
            latest.result()

    def _meet(self, number: int) -> int:
        if self._rank == 0:
            number = max(number, *map(_receive, self._links))
        for link in self._links:
            link.sendall(number.to_bytes(_NUMBER_BYTES, signed=True))
        return number if self._rank == 0 else _receive(self._links[0])

    @torch.no_grad()
    def _add_up(self, tensors: Sequence[Tensor], weight: float, totals: Sequence[Tensor]) -> None:
        length = sum(tensor.numel() for tensor in tensors)
        slots = next(self._turns).view(tensors[0].dtype)[:, :length]
        pack(tensors, weight, slots[self._rank])
        longest, word = divmod(self._meet(2 * length + self.word), 2)
        if longest != length:
            raise ConnectionError("The processes add up tensors of different sizes.")
        self.heard = bool(word)
        if len(slots) == 2:
            for total, one, other in zip(totals, *(split_like(slot, totals) for slot in slots), strict=True):
                torch.add(one, other, out=total)
            return
        # With more, each adds up a stretch for all, so that its work does not grow with their number.
        functools.reduce(Tensor.add_, slots.tensor_split(len(slots), dim=1)[self._rank])
        self._meet(0)
        unpack(slots[0], totals)


def _receive(link: socket.socket) -> int:
    # A process that sleeps is woken on the core of the one that wakes it, and then the two take turns on that.
    arrivals = select.poll()
    arrivals.register(link, select.POLLIN)
    for _ in range(_LOOKS_BEFORE_SLEEP):
        if arrivals.poll(0):
            break
        os.sched_yield()
    content = link.recv(_NUMBER_BYTES, socket.MSG_WAITALL)
    if len(content) < _NUMBER_BYTES:
        raise ConnectionResetError
    return int.from_bytes(content, signed=True)
