"""Separate, repeatable streams of random numbers."""

import collections
import contextlib
import random
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from learnkit._support.arguments import checked
from learnkit.engine.devices import is_unusable
from learnkit.engine.settings import current_settings
from learnkit.errors import InputError

Seed = int | Sequence[int] | np.random.RandomState


_unseeded: collections.deque[tuple[np.random.RandomState, Any, int | None]] = collections.deque(maxlen=1000)
"""The latest generators that had no seed of their own, each with its default and the run's seed at the time."""


def make_rng(seed: Seed | None, default: int | Sequence[int]) -> np.random.RandomState:
    """Make a NumPy generator that follows the run's seed, unless it is given one of its own.

    Args:
        seed: The user's own seed, or a generator to use as it is, or ``None``.
        default: The seed to use if there is none, which the run's ``--seed`` then varies.
    """
    if isinstance(seed, np.random.RandomState):
        return seed
    run_seed = current_settings().seed
    try:
        rng = np.random.RandomState(_vary(default, run_seed) if seed is None else seed)
    except (TypeError, ValueError):
        wrong = run_seed if seed is None else seed
        raise InputError(f"A seed is a whole number from 0 to 2**32 - 1, or a list of them, not {wrong!r}.") from None
    if seed is None:
        _unseeded.append((rng, default, run_seed))
    return rng


def reseed(owners: Iterable[object]) -> None:
    """Give the run's seed to the unseeded generators of ``owners`` that were made before it was known."""
    own = {id(value) for owner in owners for value in getattr(owner, "__dict__", {}).values()}
    for rng, default, made_under in list(_unseeded):
        if id(rng) in own and (seed := current_settings().seed) not in (made_under, None):
            rng.seed(_vary(default, seed))


def _vary(default: int | Sequence[int], seed: int | None) -> Any:
    return default if seed is None else [*np.atleast_1d(default), seed]


def get_torch_rng_state() -> list[torch.Tensor]:
    """The state of PyTorch's generators: the CPU's, then that of the GPU in use."""
    return [torch.get_rng_state(), *(gpu.get_rng_state() for gpu in _list_gpus())]


def set_torch_rng_state(state: Sequence[torch.Tensor]) -> None:
    torch.set_rng_state(state[0])
    for gpu, own in zip(_list_gpus(), state[1:], strict=False):
        if own.shape == gpu.get_rng_state().shape:  # Otherwise it was saved on another kind of GPU.
            gpu.set_rng_state(own)


def fingerprint_rng_state() -> bytes:
    """A value that changes whenever anything draws from a global generator."""
    _, words, position, *_ = np.random.get_state()
    states = [state.numpy().tobytes() for state in get_torch_rng_state()]
    return b"".join([*states, np.asarray(words).tobytes(), repr((position, random.getstate())).encode()])


def _list_gpus() -> list[Any]:
    """PyTorch's module for the kind of GPU in use, if one is."""
    if torch.cuda.is_initialized():
        return [] if is_unusable("cuda") else [torch.cuda]
    return [torch.mps] if torch.backends.mps.is_available() and not is_unusable("mps") else []


class NoiseStream:
    """The state of the global generators of PyTorch, NumPy and Python, for one purpose.

    Inside ``with stream.active():``, calls such as ``torch.rand`` and ``np.random.rand`` draw from
    this stream. Afterwards the caller has their own generators back, untouched.
    """

    @checked
    def __init__(self, *purpose: object, seed: int | None = None) -> None:
        seed = current_settings().seed if seed is None else seed
        self._seed = zlib.crc32(repr((seed, *purpose)).encode())
        self._state: dict[str, Any] | None = None
        self._active = False

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        callers = get_rng_state()
        self._install()
        self._active = True
        try:
            yield
        finally:
            self._active = False
            self._state = get_rng_state()
            set_rng_state(callers)

    @contextlib.contextmanager
    def once(self) -> Iterator[None]:
        """As :meth:`active`, for a stream that is not used again. It takes half the time."""
        callers = get_torch_rng_state(), np.random.get_state(), random.getstate()
        self._install()
        try:
            yield
        finally:
            set_torch_rng_state(callers[0])
            np.random.set_state(callers[1])
            random.setstate(callers[2])

    @contextlib.contextmanager
    def once_in_torch(self) -> Iterator[None]:
        """As :meth:`once`, for code that draws from PyTorch's generators alone. It takes a tenth of the time.

        :meta private:
        """
        callers = get_torch_rng_state()
        self._seed_torch()
        try:
            yield
        finally:
            set_torch_rng_state(callers)

    def state_dict(self) -> dict[str, Any]:
        return {"generators": get_rng_state() if self._active else self._state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = state["generators"]
        if self._active:
            self._install()

    def _seed_torch(self) -> None:
        torch.default_generator.manual_seed(self._seed)
        for gpu in _list_gpus():
            gpu.manual_seed(self._seed)

    def _install(self) -> None:
        self._seed_torch()
        np.random.seed(self._seed)
        random.seed(self._seed)
        if self._state is not None:
            set_rng_state(self._state)


def get_rng_state() -> dict[str, Any]:
    version, words, gaussian = random.getstate()
    return {
        "torch": get_torch_rng_state(),
        "numpy": np.random.get_state(),
        "python": (version, np.array(words, dtype=np.int64), gaussian),
    }


def set_rng_state(state: dict[str, Any]) -> None:
    version, words, gaussian = state["python"]
    set_torch_rng_state(state["torch"])
    np.random.set_state(state["numpy"])
    random.setstate((version, tuple(words.tolist()), gaussian))
