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
    """The base class of corruptors, which add noise to a batch for a denoising model to take away.

    Calling one with a tensor or an array returns a noisy tensor of the same shape, and with a list of batches, a list.
    It adds noise in evaluation mode too. A subclass defines :meth:`corrupt`.

    Args:
        corruption_level: The probability that each element is corrupted.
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
        """Return a noisy copy of the tensor ``x``. Draw the noise with ``torch.rand`` and its like, which runs seed."""
        raise NotImplementedError(f"{type(self).__name__} must define corrupt.")

    def perform(self, X: Batch) -> Batch:
        """Corrupt the batch ``X``, giving arrays for arrays. With this method a corruptor can transform a dataset."""
        return self(X) if holds_tensors(X) else map_batch(as_array, self(X))


class DummyCorruptor(Corruptor):
    """A corruptor that changes nothing, to turn off a denoising model's noise.

    Args:
        corruption_level: It has no effect, and is there so that this class can stand in for another in a config.
    """

    @checked
    def __init__(self, corruption_level: Fraction = 0.0) -> None:
        super().__init__(corruption_level)

    def corrupt(self, x: Tensor) -> Tensor:
        return x


class BinomialCorruptor(Corruptor):
    """A corruptor that sets elements to zero at random, which is known as masking noise.

    The other elements stay as they are. :class:`DropoutCorruptor` scales them up.

    Args:
        corruption_level: The probability that each element is set to zero.

    Example:
        >>> import torch
        >>> from learnkit.models import BinomialCorruptor
        >>> _ = torch.manual_seed(0)
        >>> noisy = BinomialCorruptor(corruption_level=0.3)(torch.ones(100, 100))
        >>> noisy.unique().tolist()
        [0.0, 1.0]
        >>> round(noisy.mean().item(), 1)
        0.7
    """

    def corrupt(self, x: Tensor) -> Tensor:
        return x * (torch.rand_like(x) >= self.corruption_level)


class DropoutCorruptor(BinomialCorruptor):
    """A corruptor that sets elements to zero at random, and scales up the rest to keep the mean.

    The elements that it keeps are divided by ``1 - corruption_level``.
    """

    @checked
    def __init__(self, corruption_level: BelowOne) -> None:
        super().__init__(corruption_level)

    def corrupt(self, x: Tensor) -> Tensor:
        return super().corrupt(x) / (1 - self.corruption_level)


class GaussianCorruptor(Corruptor):
    """A corruptor that adds normal noise to every element.

    Args:
        stdev: The standard deviation of the noise. It is kept as the attribute ``corruption_level``.
    """

    @checked
    def __init__(self, stdev: NonNegative) -> None:
        self.corruption_level = stdev

    def corrupt(self, x: Tensor) -> Tensor:
        return x + self.corruption_level * torch.randn_like(x)

    def score(self, corrupted: Tensor, clean: Tensor) -> Tensor:
        """Return the gradient of ``log p(corrupted | clean)`` with respect to ``corrupted``, in the same shape."""
        return (clean - corrupted) / self.corruption_level**2


class SaltPepperCorruptor(Corruptor):
    """A corruptor that replaces elements at random by 0 or 1, at even odds."""

    def corrupt(self, x: Tensor) -> Tensor:
        draws = torch.rand_like(x)
        return torch.where(draws < self.corruption_level, (draws < self.corruption_level / 2).to(x.dtype), x)


class OneHotCorruptor(Corruptor):
    """A corruptor for one-hot rows, which replaces rows at random by those of uniformly chosen classes.

    Args:
        corruption_level: The probability that each row is replaced. The new class may be the old one.
    """

    def corrupt(self, x: Tensor) -> Tensor:
        replaced = torch.rand_like(x[..., :1]) < self.corruption_level
        return torch.where(replaced, sample_one_hot(torch.ones_like(x)), x)


class BinomialSampler(Corruptor):
    """A corruptor that takes each element as the probability of a 1, and draws a 0 or a 1."""

    def __init__(self) -> None:
        pass

    def corrupt(self, x: Tensor) -> Tensor:
        return sample_bits(x)


class MultinomialSampler(Corruptor):
    """A corruptor that takes each row as the probabilities of classes, and draws a one-hot row.

    The rows need not add up to 1.
    """

    def __init__(self) -> None:
        pass

    def corrupt(self, x: Tensor) -> Tensor:
        return sample_one_hot(x)


class ComposedCorruptor(Corruptor):
    """A corruptor that applies several others, the last one first.

    Args:
        *parts: The corruptors, given by position.
        corruptors: The corruptors as a list, which is how a config gives them. They count as coming after ``parts``.
    """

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
