import sys

import pytest

from learnkit.compat.finder import FINDER


def forget_old_modules():
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not FINDER]
    for name in [name for name in sys.modules if name.partition(".")[0] in ("pylearn2", "mine", "other")]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def no_old_modules():
    """Each test begins and ends in a process that cannot import ``pylearn2``."""
    forget_old_modules()
    yield
    forget_old_modules()
