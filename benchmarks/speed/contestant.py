"""A contestant in a process of its own, so that its threads, start-up and memory are its own too."""

import importlib
import multiprocessing
import os
import resource
import sys
import tempfile
import time

from workloads import WORKLOADS

# learnkit asks this of the allocator by itself. The peers get it too, or page faults would slow their convnet by half.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 28), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}


def place_caches(folder):
    """The variables that put all caches in ``folder``. Inductor keeps its headers among the temporary files."""
    return {"XDG_CACHE_HOME": f"{folder}/cache", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor", "TMPDIR": folder}


class Contestant:
    """Starts the class ``home``, as ``module.Class``, and runs it once. ``first_seconds`` is how long all that took."""

    def __init__(self, home, workload, threads, device):
        self._pipe, far_end = multiprocessing.Pipe()
        arguments = (far_end, home, workload, threads, device)
        self._caches = tempfile.TemporaryDirectory()
        os.environ.update(KEEP_FREED_MEMORY | place_caches(self._caches.name))
        start = time.perf_counter()
        multiprocessing.get_context("spawn").Process(target=_serve, args=arguments, daemon=True).start()
        far_end.close()
        self.run()
        self.first_seconds = time.perf_counter() - start

    def run(self):
        """The seconds that one epoch takes."""
        self._pipe.send("run")
        return self._pipe.recv()

    def finish(self):
        """Its peak memory in megabytes, and its loss on all the data."""
        self._pipe.send("finish")
        return self._pipe.recv()


def _serve(pipe, home, workload, threads, device):
    os.environ["OMP_NUM_THREADS"] = str(threads)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])  # JAX has no other setting for its threads.
    module, name = home.split(".")
    contestant = getattr(importlib.import_module(module), name)(WORKLOADS[workload], device)
    while pipe.recv() == "run":
        start = time.perf_counter()
        contestant.run()
        if device == "cuda" and "torch" in sys.modules:
            sys.modules["torch"].cuda.synchronize()
        pipe.send(time.perf_counter() - start)
    pipe.send((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, contestant.get_loss()))
