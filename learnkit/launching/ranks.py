"""How the processes of ``--nproc`` meet. The command's own process leads them, and alone speaks to the user."""

import contextlib
import logging
import os
import pickle
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence

import torch
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from learnkit.engine import processes
from learnkit.engine.processes import ProcessLostError
from learnkit.engine.shared_memory import SharedMemory
from learnkit.errors import InputError, RunError, arose_in_user_code
from learnkit.launching.threads import using_threads
from learnkit.launching.workers import Workers

_LOOPBACK = "127.0.0.1"
_MOST_TOLD = 8000
"""Characters of an error, few enough to fit in a pipe that is not being read yet."""


@contextlib.contextmanager
def with_ranks(work: Callable[[], object], workers: Workers) -> Iterator[None]:
    """Within this block the ``workers`` do the ``work``, which must be picklable. Then they are stopped."""
    size = workers.size
    with contextlib.ExitStack() as stack:
        if processes.current_processes().size > 1:
            workers.kill()
            raise InputError(
                "torchrun has started the processes already. Leave out --nproc, and give it --nproc-per-node."
            )
        stack.callback(processes.leave)
        stack.callback(workers.kill)  # Before leaving, or they would report the loss of their leader.
        listener = socket.create_server((_LOOPBACK, 0))  # A store by itself would listen to the whole network.
        port = listener.getsockname()[1]
        store = TCPStore(_LOOPBACK, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
        for name in workers.variables.keys() - os.environ.keys():
            os.environ[name] = workers.variables[name]
            stack.callback(os.environ.pop, name)
        threads = torch.get_num_threads()
        threads = threads if "OMP_NUM_THREADS" in os.environ else max(1, threads // size)
        stack.enter_context(using_threads(threads))
        try:
            workers.send((work, size, port, threads))
            while store.add("arrived", 0) < size - 1:
                if workers.has_lost_one():
                    raise ProcessLostError("A process could not start.")
                time.sleep(0.02)
            _join(store, 0, size, workers.descriptors)
            yield
        except ProcessLostError as error:
            raise workers.explain_loss() or error from None


def _join(store: TCPStore, rank: int, size: int, descriptors: Sequence[int]) -> None:
    shared = SharedMemory(rank, size, descriptors[0], descriptors[1:]) if descriptors else None
    processes.join(shared, store=store, rank=rank, world_size=size)


def run_rank() -> int:
    """Do the work that comes on standard input. An error goes to the leader, on standard output."""
    to_leader = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if not sys.stdin.buffer.peek():  # type: ignore[union-attr]
        return 0  # The leader has ended before it had any.
    work, size, port, threads = pickle.load(sys.stdin.buffer)
    rank = int(os.environ["LOCAL_RANK"])
    lifeline = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    watcher = threading.Thread(target=_exit_with_leader, args=(lifeline, rank, size), daemon=True)
    watcher.start()
    logging.disable(logging.WARNING)
    torch.set_num_threads(threads)
    try:
        store = TCPStore(_LOOPBACK, port)
        store.add("arrived", 1)
        _join(store, rank, size, list(map(int, sys.argv[1:])))
        work()
    except (ProcessLostError, KeyboardInterrupt):  # The leader knows why, and says so.
        pass
    except Exception as error:
        is_sentence = isinstance(error, InputError | RunError) and not arose_in_user_code(error)
        with to_leader:
            to_leader.write((str(error) if is_sentence else f"\n{traceback.format_exc()}")[-_MOST_TOLD:])
        return 1
    watcher.join()
    return 0


def _exit_with_leader(lifeline: int, rank: int, size: int) -> None:
    """A leader that ends in good order kills its workers first, so the pipe closes only if it was killed itself."""
    os.read(lifeline, 1)
    with contextlib.suppress(OSError):
        os.write(2, f"error: Process {rank} of {size} stops, because the first process has been killed.\n".encode())
    os._exit(1)
