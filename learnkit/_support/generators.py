"""How to read and to set each kind of random generator."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

GENERATORS: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    np.random.RandomState: (np.random.RandomState.get_state, np.random.RandomState.set_state),
    np.random.Generator: (lambda rng: rng.bit_generator.state, lambda rng, to: setattr(rng.bit_generator, "state", to)),
    torch.Generator: (torch.Generator.get_state, torch.Generator.set_state),
    random.Random: (random.Random.getstate, random.Random.setstate),
}
