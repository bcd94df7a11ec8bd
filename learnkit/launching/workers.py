"""Start and stop the further processes of ``--nproc``. This imports no PyTorch, so that all can do that at once."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence

from learnkit.errors import RunError

_SECONDS_TO_EXIT = 10
_PROGRAM = """
import gc, os
gc.disable()
import learnkit.launching.launch, learnkit.launching.ranks as ranks
gc.freeze()
gc.enable()
os._exit(ranks.run_rank())
"""


class Workers:
    """The processes of the ranks from 1 up to ``size - 1``, which wait for their orders."""

    def __init__(self, size: int) -> None:
        self.size = size
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        self.variables = {"LOCAL_WORLD_SIZE": str(size), "GLOO_SOCKET_IFNAME": loopback}
        """What the environment of all ranks has, unless the user says otherwise."""
        self.descriptors = [os.memfd_create("learnkit")] if hasattr(os, "memfd_create") else []
        """Where processes can share memory: that of the memory, and then that of a socket to each worker."""
        self._processes: list[subprocess.Popen[bytes]] = []
        for rank in range(1, size):
            near, far = socket.socketpair()
            with near, far:
                self._processes.append(self._start(rank, self.descriptors and [self.descriptors[0], far.fileno()]))
                if self.descriptors:
                    self.descriptors.append(near.detach())

    def send(self, orders: object) -> None:
        for process in self._processes:
            with contextlib.suppress(BrokenPipeError):  # The loss is explained when it fails to arrive.
                if process.stdin:
                    process.stdin.write(pickle.dumps(orders))
                    process.stdin.flush()

    def has_lost_one(self) -> bool:
        return any(process.poll() is not None for process in self._processes)

    def explain_loss(self) -> RunError | None:
        """The first that was killed or has an error to tell. The others only lost touch, and wait for their leader."""
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        while time.monotonic() < deadline:
            for rank, process in enumerate(self._processes, start=1):
                if (status := process.poll()) is not None:
                    told = process.stdout.read().decode(errors="replace").strip() if process.stdout else ""
                    end = f"exited with status {status}" if status >= 0 else f"was killed by {_name(-status)}"
                    return RunError(
                        f"Process {rank} of {self.size} {f'failed: {told}' if told else f'{end}.'}\n"
                        "The others have stopped too. If the run has a checkpoint, --resume goes on from there."
                    )
            time.sleep(0.02)
        return None

    def kill(self) -> None:
        for process in self._processes:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()
        while self.descriptors:
            os.close(self.descriptors.pop())

    def _start(self, rank: int, descriptors: Sequence[int]) -> subprocess.Popen[bytes]:
        own = {"LOCAL_RANK": str(rank), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        # In a session of its own, so that Ctrl-C reaches only the leader, which then stops all at the same batch.
        return subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.variables | dict(os.environ) | own,
            pass_fds=descriptors,
            start_new_session=True,
        )


def _name(signal_number: int) -> str:
    return signal.Signals(signal_number).name
