"""The further processes of ``--nproc``. The command's own process leads them, and alone speaks to the user."""

import contextlib
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence

import torch
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from learnkit.engine import processes
from learnkit.engine.processes import ProcessLostError
from learnkit.errors import InputError, RunError, arose_in_user_code

_LOOPBACK = "127.0.0.1"
_SECONDS_TO_EXIT = 10
_MOST_TOLD = 8000
"""Characters of an error, few enough to fit in a pipe that is not being read yet."""


@contextlib.contextmanager
def with_ranks(work: Callable[[], object], size: int) -> Iterator[None]:
    """Within this block ``size - 1`` further processes do the ``work``, which must be picklable."""
    if processes.current_processes().size > 1:
        raise InputError("torchrun has started the processes already. Leave out --nproc, and give it --nproc-per-node.")
    listener = socket.create_server((_LOOPBACK, 0))  # Ours, since a store by itself would listen to the whole network.
    port = listener.getsockname()[1]
    threads = torch.get_num_threads()
    store = TCPStore(_LOOPBACK, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    own_threads = threads if "OMP_NUM_THREADS" in os.environ else max(1, threads // size)
    shared = {"LOCAL_WORLD_SIZE": str(size), "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    workers: list[subprocess.Popen[bytes]] = []
    with contextlib.ExitStack() as stack:
        for name in shared.keys() - os.environ.keys():
            os.environ[name] = shared[name]
            stack.callback(os.environ.pop, name)
        torch.set_num_threads(own_threads)
        stack.callback(torch.set_num_threads, threads)
        stack.callback(processes.leave)
        stack.callback(_kill, workers)  # Before leaving, or they would report the loss of their leader.
        workers += [_start(rank, pickle.dumps((work, size, port, own_threads))) for rank in range(1, size)]
        try:
            _wait_for_arrival(store, workers)
            processes.join(store=store, rank=0, world_size=size)
            yield
        except ProcessLostError as error:
            raise _explain_loss(workers) or error from None


def _start(rank: int, orders: bytes) -> subprocess.Popen[bytes]:
    environment = os.environ | {"LOCAL_RANK": str(rank), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    # In a session of its own, so that Ctrl-C reaches only the leader, which then stops all at the same batch.
    worker = subprocess.Popen(
        [sys.executable, "-P", "-c", f"import {__name__} as module, os; os._exit(module.run_rank())"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        start_new_session=True,
    )
    if worker.stdin:
        worker.stdin.write(orders)
        worker.stdin.flush()
    return worker


def _wait_for_arrival(store: TCPStore, workers: Sequence[subprocess.Popen[bytes]]) -> None:
    while store.add("arrived", 0) < len(workers):
        if any(worker.poll() is not None for worker in workers):
            raise ProcessLostError("A process could not start.")
        time.sleep(0.02)


def _explain_loss(workers: Sequence[subprocess.Popen[bytes]]) -> RunError | None:
    """The first that was killed or has an error to tell. The others only lost touch, and wait for their leader."""
    deadline = time.monotonic() + _SECONDS_TO_EXIT
    while time.monotonic() < deadline:
        for rank, worker in enumerate(workers, start=1):
            if (status := worker.poll()) is not None:
                told = worker.stdout.read().decode(errors="replace").strip() if worker.stdout else ""
                end = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
                return RunError(
                    f"Process {rank} of {len(workers) + 1} {f'failed: {told}' if told else f'{end}.'}\n"
                    "The others have stopped too. If the run has a checkpoint, --resume goes on from there."
                )
        time.sleep(0.02)
    return None


def _kill(workers: Sequence[subprocess.Popen[bytes]]) -> None:
    for worker in workers:
        with worker:
            worker.kill()


def run_rank() -> int:
    """Do the work that comes on standard input. An error goes to the leader, on standard output."""
    to_leader = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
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
        processes.join(store=store, rank=rank, world_size=size)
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
