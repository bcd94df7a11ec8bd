"""Long-lived processes that do one job at a time, and never outlive the one that started them."""

import contextlib
import dataclasses
import faulthandler
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, Protocol, Self

import torch

SECONDS_TO_SAVE = 10

Ask = Callable[[Any], Any]
"""Puts a question to the parent, and returns its answer, or ``None`` if it is gone."""


class Job(Protocol):
    def run(self, ask: Ask) -> Any:
        """Do the work, in a worker, and return what the parent should know."""


class Crash(NamedTuple):
    """The outcome of a job whose process ended."""

    reason: str


class _Question(NamedTuple):
    content: Any


@dataclasses.dataclass(eq=False)
class _Worker:
    process: BaseProcess
    connection: Connection
    job: Job | None = None


class Pool:
    """Up to ``size`` workers, which divide PyTorch's threads among them. One that dies is replaced."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._workers = list[_Worker]()
        is_free = size > 1 and "OMP_NUM_THREADS" not in os.environ
        self._threads = max(1, torch.get_num_threads() // size) if is_free else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for worker in self._workers:
            worker.process.terminate()
            worker.connection.close()
        deadline = time.monotonic() + (0 if isinstance(error, KeyboardInterrupt) else SECONDS_TO_SAVE)
        try:
            for worker in self._workers:
                worker.process.join(max(0, deadline - time.monotonic()))
        finally:
            for worker in list(self._workers):
                self._dismiss(worker)

    @property
    def jobs(self) -> list[Job]:
        """The jobs that are in progress."""
        return [worker.job for worker in self._workers if worker.job is not None]

    @property
    def has_room(self) -> bool:
        return len(self.jobs) < self._size

    def fill(self) -> None:
        """Start all the workers now, so that they import PyTorch at the same time."""
        while len(self._workers) < self._size:
            self._start()

    def submit(self, job: Job) -> None:
        for dead in [each for each in self._workers if each.job is None and not each.process.is_alive()]:
            self._dismiss(dead)
        worker = next((each for each in self._workers if each.job is None), None) or self._start()
        worker.job = job
        with contextlib.suppress(OSError):  # Its end will be noticed.
            worker.connection.send(job)

    def collect(self, answer: Callable[[Any, Any], Any] = lambda job, question: None) -> Iterator[tuple[Any, Any]]:
        """Wait a moment, ``answer`` questions, and yield each job that has ended with its outcome."""
        busy = [worker for worker in self._workers if worker.job is not None]
        wait([worker.connection for worker in busy], timeout=0.2)
        for worker in busy:
            job = worker.job
            message = self._receive(worker)
            if isinstance(message, _Question):
                reply = answer(job, message.content)
                with contextlib.suppress(OSError):
                    worker.connection.send(reply)
            elif message is not None:
                worker.job = None
                yield job, message

    def run(self, job: Job) -> Any:
        """The outcome of ``job``, when there is no other."""
        self.submit(job)
        while True:
            for _, outcome in self.collect():
                return outcome

    def interrupt(self) -> None:
        """Have each job save its work and end."""
        for worker in self._workers:
            if worker.job is not None:
                worker.process.terminate()

    def _receive(self, worker: _Worker) -> Any:
        is_alive = worker.process.is_alive()
        with contextlib.suppress(EOFError, OSError):
            if worker.connection.poll():
                return worker.connection.recv()
            if is_alive:
                return None
        worker.process.join(1)
        status = self._dismiss(worker)
        how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        return Crash(f"Its process {how}{', as when memory runs out' if status == -9 else ''}.")

    def _start(self) -> _Worker:
        context = multiprocessing.get_context("spawn")  # Neither OpenMP nor CUDA survives a fork.
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self._threads))
        with _ignoring_interrupts():  # It inherits that, so Ctrl-C during its imports prints no traceback.
            process.start()
        theirs.close()
        worker = _Worker(process, ours)
        self._workers.append(worker)
        return worker

    def _dismiss(self, worker: _Worker) -> int:
        self._workers.remove(worker)
        worker.process.kill()
        worker.process.join()
        worker.connection.close()
        return worker.process.exitcode or 0


@contextlib.contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


def _serve(connection: Connection, threads: int | None) -> None:
    def ask(question: Any) -> Any:
        with contextlib.suppress(EOFError, OSError):
            connection.send(_Question(question))
            return connection.recv()
        return None

    threading.Thread(target=_end_with_parent, daemon=True).start()
    faulthandler.enable(2)
    if threads:
        torch.set_num_threads(threads)
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        try:
            signal.signal(signal.SIGTERM, _leave)
            while True:
                connection.send(connection.recv().run(ask))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _leave(number: int, frame: object) -> None:
    """End as a program does, so that libraries clear up their locks and files."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)  # A run that is training saves itself first.
        time.sleep(SECONDS_TO_SAVE)
        os._exit(1)
