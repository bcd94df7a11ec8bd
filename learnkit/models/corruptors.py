"""Ways to add noise to a batch, for models that learn to take it away."""

from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import BelowOne, Fraction, NonNegative, checked
from learnkit.errors import InputError
from learnkit.models.draws import sample_bits, sample_one_hot
from learnkit.spaces import Batch
from learnkit.spaces.arrays import as_array, as_tensor, holds_tensors, map_batch


class Corruptor:
    """Called with a batch, it returns a noisy copy; with a list of batches, one of each.

    A subclass defines :meth:`corrupt`. The noise is the same in training and in evaluation mode.
    """

    @checked
    def __init__(self, corruption_level: Fraction) -> None:
        self.corruption_level = corruption_level

    def __call__(self, inputs: Batch) -> Batch:
        if isinstance(inputs, list | tuple):
            return type(inputs)(map(self, inputs))
        x = as_tensor(inputs)
        return self.corrupt(x if x.is_floating_point() else x.to(torch.get_default_dtype()))

    def corrupt(self, x: Tensor) -> Tensor:
        """A noisy copy of one tensor, drawn with ``torch.rand`` and its like."""
        raise NotImplementedError(f"{type(self).__name__} must define corrupt.")

    def perform(self, X: Batch) -> Batch:
        """The same as a call, but arrays give arrays. With it a corruptor can transform a dataset."""
        return self(X) if holds_tensors(X) else map_batch(as_array, self(X))


class DummyCorruptor(Corruptor):
    """Changes nothing."""

    @checked
    def __init__(self, corruption_level: Fraction = 0.0) -> None:
        super().__init__(corruption_level)

    def corrupt(self, x: Tensor) -> Tensor:
        return x


class BinomialCorruptor(Corruptor):
    """Sets each element to zero with probability ``corruption_level``, and leaves the rest as they are."""

    def corrupt(self, x: Tensor) -> Tensor:
        return x * (torch.rand_like(x) >= self.corruption_level)


class DropoutCorruptor(BinomialCorruptor):
    """Sets each element to zero with probability ``corruption_level``, and scales the rest to keep the mean."""

    @checked
    def __init__(self, corruption_level: BelowOne) -> None:
        super().__init__(corruption_level)

    def corrupt(self, x: Tensor) -> Tensor:
        return super().corrupt(x) / (1 - self.corruption_level)


class GaussianCorruptor(Corruptor):
    """Adds normal noise of deviation ``stdev``, which it keeps as its ``corruption_level``."""

    @checked
    def __init__(self, stdev: NonNegative) -> None:
        self.corruption_level = stdev

    def corrupt(self, x: Tensor) -> Tensor:
        return x + self.corruption_level * torch.randn_like(x)

    def score(self, corrupted: Tensor, clean: Tensor) -> Tensor:
        """The gradient, by ``corrupted``, of its log density given ``clean``."""
        return (clean - corrupted) / self.corruption_level**2


class SaltPepperCorruptor(Corruptor):
    """Replaces each element, with probability ``corruption_level``, by a 0 or a 1 at even odds."""

    def corrupt(self, x: Tensor) -> Tensor:
        draws = torch.rand_like(x)
        return torch.where(draws < self.corruption_level, (draws < self.corruption_level / 2).to(x.dtype), x)


class OneHotCorruptor(Corruptor):
    """Replaces each row, with probability ``corruption_level``, by a one-hot row chosen uniformly."""

    def corrupt(self, x: Tensor) -> Tensor:
        replaced = torch.rand_like(x[..., :1]) < self.corruption_level
        return torch.where(replaced, sample_one_hot(torch.ones_like(x)), x)


class BinomialSampler(Corruptor):
    """Takes each element as the probability of a 1, and draws a 0 or a 1."""

    def __init__(self) -> None:
        pass

    def corrupt(self, x: Tensor) -> Tensor:
        return sample_bits(x)


class MultinomialSampler(Corruptor):
    """Takes each row as the weights of classes, and draws a one-hot row."""

    def __init__(self) -> None:
        pass

    def corrupt(self, x: Tensor) -> Tensor:
        return sample_one_hot(x)


class ComposedCorruptor(Corruptor):
    """Applies several corruptors, the last one first. In a config, list them under ``corruptors``."""

    @checked
    def __init__(self, *parts: Corruptor, corruptors: list[Corruptor] | None = None) -> None:
        if not isinstance(corruptors, list | tuple | None) or not (parts or corruptors):
            raise InputError("ComposedCorruptor needs a list of at least one corruptor.", self, "corruptors")
        self.corruptors = [require_corruptor(part, self, "corruptors") for part in [*parts, *(corruptors or ())]]

    def corrupt(self, x: Tensor) -> Tensor:
        for corruptor in reversed(self.corruptors):
            x = corruptor(x)
        return x


def require_corruptor(value: Any, owner: object, argument: str = "corruptor") -> Corruptor:
    if not isinstance(value, Corruptor):
        message = f"{type(owner).__name__} needs a corruptor such as BinomialCorruptor in `{argument}`, not {value!r}."
        raise InputError(message, owner, argument)
    return value
