"""Add up tensors among the processes of one machine, through memory that they share.

Gloo sends them through sockets even there, which takes longer than the whole step of a small net.
"""

import contextlib
import functools
import mmap
import os
import socket
from collections.abc import Sequence

import torch
from torch import Tensor

_SLOT_BYTES = 64 << 20
"""Only the pages that are used take memory."""
_NUMBER_BYTES = 8
_LOOKS_BEFORE_SLEEP = 5000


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
        os.ftruncate(memory, (size + 1) * _SLOT_BYTES)
        # A row for what each process has, and a last one for the sum.
        self._slots = torch.frombuffer(mmap.mmap(memory, 0), dtype=torch.uint8).view(size + 1, _SLOT_BYTES)

    def close(self) -> None:
        for link in self._links:
            link.close()

    def find_highest(self, number: int) -> int:
        """The highest ``number`` of any process. None goes on until all have given theirs."""
        if self._rank == 0:
            number = max(number, *map(_receive, self._links))
        for link in self._links:
            link.sendall(number.to_bytes(_NUMBER_BYTES, signed=True))
        return number if self._rank == 0 else _receive(self._links[0])

    def can_add_up(self, tensors: Sequence[Tensor]) -> bool:
        return tensors[0].is_cpu and sum(tensor.nbytes for tensor in tensors) <= _SLOT_BYTES

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Make each of the ``tensors``, which have one dtype, its sum over the processes. All get the same bits."""
        sizes = [tensor.numel() for tensor in tensors]
        slots = self._slots.view(tensors[0].dtype)[:, : sum(sizes)]
        torch.cat([tensor.reshape(-1) for tensor in tensors], out=slots[self._rank])
        if self.find_highest(sum(sizes)) != sum(sizes):
            raise ConnectionError("The processes add up tensors of different sizes.")
        *shares, total = slots.tensor_split(len(slots) - 1, dim=1)[self._rank].unbind()
        functools.reduce(functools.partial(torch.add, out=total), shares)
        self.find_highest(0)
        for tensor, values in zip(tensors, slots[-1].split_with_sizes(sizes), strict=True):
            tensor.copy_(values.view_as(tensor))


def _receive(link: socket.socket) -> int:
    # A process that sleeps is woken on the core of the one that wakes it, and then the two take turns on that.
    for _ in range(_LOOKS_BEFORE_SLEEP):
        with contextlib.suppress(BlockingIOError):
            link.recv(1, socket.MSG_DONTWAIT | socket.MSG_PEEK)
            break
        os.sched_yield()
    content = link.recv(_NUMBER_BYTES, socket.MSG_WAITALL)
    if len(content) < _NUMBER_BYTES:
        raise ConnectionResetError
    return int.from_bytes(content, signed=True)
