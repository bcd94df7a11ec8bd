"""Texts, and the spaces of what a layer has had made of texts or pictures before it gets them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit.errors import InputError
from learnkit.spaces.base import Batch, Space
from learnkit.spaces.composite import CompositeSpace
from learnkit.spaces.simple import CHANNELS_FIRST, Conv2DSpace, VectorSpace, reorder_axes

__all__ = ["PreparedSpace"]

NO_NUMBERS = (
    "Texts are no numbers. Let a Pretrained or a TextEmbedding be the first layer to take them, and the only one."
)


class TextSpace(Space):
    """The space of free texts, of which a batch is a NumPy array of ``str`` with one axis.

    A model reads them through a layer that asks for them prepared: ``Pretrained`` or ``TextEmbedding``.

    Example:
        >>> import numpy as np
        >>> from learnkit.spaces import TextSpace
        >>> TextSpace().batch_size(np.array(["Very good.", ""]))
        2
    """

    def validate(self, batch: Batch) -> None:
        if not (isinstance(batch, np.ndarray) and batch.ndim == 1 and all(isinstance(each, str) for each in batch)):
            raise TypeError("A batch in TextSpace() is a NumPy array of texts, with one axis.")

    def get_total_dimension(self) -> int:
        return 1

    def get_origin_batch(self, batch_size: int, dtype: Any = None) -> Batch:
        """Return so many empty texts."""
        return np.full(batch_size, "", object)

    def count_examples(self, batch: Batch) -> int:
        return len(batch)

    def take(self, batch: Batch, examples: Any) -> Batch:
        return batch[examples]

    def convert(self, batch: Batch, space: Space) -> Batch:
        if space != self:
            raise InputError(NO_NUMBERS)
        return batch

    def __repr__(self) -> str:
        return "TextSpace()"


class Framing(NamedTuple):
    """How a picture of any size becomes an image of one ``shape``."""

    shape: tuple[int, int]
    channels: int = 3
    share: float = 1.0
    """Of each side, the part that is kept."""
    stretches: bool = False
    """Whether its proportions are changed, in place of cutting it to those of the image."""
    resample: int = 2
    """Pillow's number for the filter, which by default is the bilinear one."""


class Preparation:
    """A fixed function from texts, or from images with their channels first, to rows of ``dim`` numbers.

    The copies of a model share it. A model file holds it whole, and a checkpoint only its ``checksum``.
    """

    dim: int
    dtype: str
    checksum: str
    is_remembered = True
    """Whether the results for a run's examples are worth keeping."""
    _known: dict[Hashable, Tensor] | None = None

    def __call__(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def get_framing(self) -> Framing | None:
        """How it wants picture files to be read, unless it takes texts."""
        return None

    def count_cut(self, texts: Sequence[str]) -> tuple[int, str]:
        """How many of the ``texts`` it does not read to their ends, and its limit in words."""
        return 0, ""

    def get_known(self) -> dict[Hashable, Tensor]:
        """The results that are kept, under whatever tells the examples apart."""
        if self._known is None:
            self._known = {}
        return self._known

    def state_dict(self) -> dict[str, Any]:
        return {"preparation_checksum": self.checksum}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class PreparedSpace(VectorSpace):
    """The space of the rows that a layer has had made of texts or images, such as tokens or a frozen net's features.

    A dataset that is asked for it prepares its examples, and so does ``predict``.

    Args:
        raw: The space in which the dataset has the examples.
        preparation: What makes the rows.
    """

    @checked
    def __init__(self, raw: TextSpace | Conv2DSpace, preparation: Preparation) -> None:
        super().__init__(preparation.dim, dtype=preparation.dtype)
        self.raw = raw
        self.preparation = preparation

    def prepare(self, batch: Batch) -> Tensor:
        """Return the rows for a ``batch`` in the ``raw`` space."""
        if isinstance(self.raw, Conv2DSpace):
            batch = reorder_axes(batch, self.raw.axes, CHANNELS_FIRST)
        return self.cast(self.preparation(batch))

    def _layout(self) -> Hashable:
        return super()._layout(), self.raw, self.preparation.checksum

    def __repr__(self) -> str:
        return f"PreparedSpace(dim={self.dim}, raw={self.raw})"


def list_prepared(space: Space | None) -> list[PreparedSpace]:
    """The parts of ``space`` that are such."""
    if isinstance(space, CompositeSpace):
        return [each for part in space.components for each in list_prepared(part)]
    return [space] if isinstance(space, PreparedSpace) else []


def as_raw(space: Space) -> Space:
    return space.raw if isinstance(space, PreparedSpace) else space
