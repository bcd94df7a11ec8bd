"""A test here whose parameter ``device`` is a kind of device runs in a process that belongs to that kind.

So a simulated device, and the settings that a real one needs, do not leak into other tests. The test itself gets the
name to give to ``--device``. Its other arguments must be picklable, and a failed ``assert`` shows no values.
"""

import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import pytest
import torch

from tests.devices import simulated, worker

WORKERS = pytest.StashKey[dict[str, ProcessPoolExecutor]]()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if "device" not in pyfuncitem.funcargs:
        return None
    workers = pyfuncitem.config.stash.setdefault(WORKERS, {})
    kind = pyfuncitem.funcargs["device"]
    if kind not in workers:
        workers[kind] = start_worker(kind, pyfuncitem.config)
    try:
        failure = workers[kind].submit(*worker.pack(pyfuncitem.function, pyfuncitem.funcargs)).result()
    except BrokenProcessPool:
        del workers[kind]  # The next test gets a new one.
        raise
    if failure:
        pytest.fail(failure, pytrace=False)
    return True


def start_worker(kind, config):
    library = None
    if kind == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA GPU")
    elif not shutil.which(simulated.COMPILER):
        pytest.skip(f"the simulated device needs {simulated.COMPILER}")
    else:
        cache = config.rootpath / ".device_cache"
        cache.mkdir(exist_ok=True)
        library = simulated.build(cache)
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), worker.prepare, (kind, library))
    config.add_cleanup(pool.shutdown)
    return pool
