"""A space in a few characters."""

from learnkit._support.wording import count
from learnkit.spaces.base import Space
from learnkit.spaces.composite import CompositeSpace
from learnkit.spaces.prepared import PreparedSpace, TextSpace
from learnkit.spaces.sequence import SequenceDataSpace, SequenceSpace
from learnkit.spaces.simple import Conv2DSpace, IndexSpace, VectorSpace
from learnkit.spaces.tensor import TensorSpace


def abbreviate(space: Space) -> str:
    """The size of an example, as in ``64``, ``8x8x1`` (rows, columns and channels) or ``steps of 32``."""
    match space:
        case PreparedSpace():
            return "text" if isinstance(space.raw, TextSpace) else "picture"
        case VectorSpace():
            return str(space.dim)
        case Conv2DSpace():
            return "x".join(map(str, (*space.shape, space.num_channels)))
        case TensorSpace():
            return "x".join(map(str, space.shape))
        case IndexSpace():
            return f"{count(space.dim, 'label')} out of {space.max_labels}"
        case SequenceSpace() | SequenceDataSpace():
            return f"steps of {abbreviate(space.space)}"
        case CompositeSpace():
            return f"({', '.join(map(abbreviate, space.components))})"
    return repr(space)
