"""Fetch the items of a PyTorch dataset, here or in worker processes, with the same random numbers either way."""

import concurrent.futures
import contextlib
import multiprocessing
import os
import pickle
import random
import signal
import threading
import time
import weakref
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import data

from learnkit._support.generators import GENERATORS
from learnkit._support.nests import map_tensors
from learnkit.datasets.shares import find_place
from learnkit.engine import NoiseStream
from learnkit.engine.rng_state import find_generators
from learnkit.errors import RunError

_in_worker: list["_Fetcher"] = []


class ItemReader:
    """Reads the items of ``dataset`` for one epoch, whose seed it draws. Each item has random numbers of its own.

    The ``workers`` start when they are first needed and end with this object, so they see the dataset as it is now.
    With workers, this process never reads an item: a file that a dataset opens at its first would be shared by all.
    """

    def __init__(self, dataset: Any, workers: int) -> None:
        self.may_repeat = True
        """Whether the epoch may ask for an item twice. It is then told apart by its batch, or it would be the same."""
        self._fetcher = _Fetcher(dataset, None if _only_looks_up(dataset) else int(torch.randint(1 << 62, ())))
        can_start = not multiprocessing.current_process().daemon and self._fetcher.seed is not None
        self._workers = workers if can_start else 0
        self._pool: concurrent.futures.ProcessPoolExecutor | None = None
        self._ahead: tuple[list[Any], list[concurrent.futures.Future[bytes]]] | None = None

    def read(self, rows: list[Any]) -> list[Any]:
        if not self._workers:
            return self._fetcher.fetch(rows, self._name_draws(rows))
        for _ in range(2):  # A SIGTERM to the whole job ends the workers too, and the run must still be saved.
            try:
                futures = self._ahead[1] if self._ahead and self._ahead[0] == rows else self._submit(rows)
                return [item for future in futures for item in pickle.loads(future.result())]
            except concurrent.futures.BrokenExecutor:
                self._pool = None
            finally:
                self._ahead = None
        raise RunError("A worker that reads the dataset has died, perhaps for want of memory. Try num_workers: 0.")

    def start(self, rows: list[Any]) -> None:
        """Let the workers begin on what :meth:`read` will be asked for next."""
        if self._workers:
            with contextlib.suppress(concurrent.futures.BrokenExecutor):
                self._ahead = rows, self._submit(rows)

    def _name_draws(self, rows: list[Any]) -> list[Any]:
        if not self.may_repeat or self._fetcher.seed is None:
            return rows
        batch, part = find_place(rows)
        name = zlib.crc32(repr(batch.tolist()).encode())
        return [(row, name, place) for row, place in zip(rows, range(len(batch))[part], strict=True)]

    def _submit(self, rows: list[Any]) -> list["concurrent.futures.Future[bytes]"]:
        if self._pool is None:
            self._pool = concurrent.futures.ProcessPoolExecutor(self._workers, None, _start_worker, (self._fetcher,))
            weakref.finalize(self, self._pool.shutdown, wait=False, cancel_futures=True)
        draws = self._name_draws(rows)
        size = len(rows) if fetches_batches(self._fetcher.dataset) else -(-len(rows) // self._workers)
        shares = [slice(start, start + size) for start in range(0, len(rows), size)]
        return [self._pool.submit(_fetch_in_worker, rows[share], draws[share]) for share in shares]


class _Fetcher:
    """Fetches items after seeding the global generators and the dataset's own. With no ``seed`` it draws nothing."""

    def __init__(self, dataset: Any, seed: int | None) -> None:
        self.dataset = dataset
        self.seed = seed
        self._own = [] if seed is None else [generator for _, generator in find_generators(dataset)]

    def fetch(self, rows: list[Any], draws: Sequence[Any]) -> list[Any]:
        if self.seed is None:
            return [self.dataset[row] for row in rows]
        with NoiseStream("items").once(), contextlib.ExitStack() as stack:
            for generator in self._own:
                get_state, set_state = GENERATORS[type(generator)]
                stack.callback(set_state, generator, get_state(generator))
            if fetches_batches(self.dataset):
                self._reseed(draws)
                return list(self.dataset.__getitems__(rows))
            items = []
            for row, draw in zip(rows, draws, strict=True):
                self._reseed(draw)
                items.append(self.dataset[row])
            return items

    def _reseed(self, draw: Any) -> None:
        seed = zlib.crc32(repr((self.seed, draw)).encode())
        generators: list[Any] = [torch.default_generator, np.random, random, *self._own]
        for number, generator in enumerate(generators):
            own = (seed + number * 0x9E3779B9) % 2**32  # Or two of one kind would give the same numbers.
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(own).state
            else:
                (generator.manual_seed if isinstance(generator, torch.Generator) else generator.seed)(own)


def _only_looks_up(dataset: Any) -> bool:
    if type(dataset) is data.Subset:
        return _only_looks_up(dataset.dataset)
    return type(dataset) in (list, tuple, range, np.ndarray, torch.Tensor, data.TensorDataset)


def fetches_batches(dataset: Any) -> bool:
    """Whether it has a quicker way to many items than one by one."""
    if type(dataset) is data.Subset:
        return fetches_batches(dataset.dataset)
    return getattr(dataset, "__getitems__", None) is not None


def _start_worker(fetcher: _Fetcher) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(1)
    _in_worker.append(fetcher)
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.05)
    os._exit(1)


def _fetch_in_worker(rows: list[Any], draws: list[Any]) -> bytes:
    """As bytes, or each tensor would go as a file of shared memory. A view would take all that it views."""
    return pickle.dumps(map_tensors(torch.Tensor.clone, _in_worker[-1].fetch(rows, draws)))
