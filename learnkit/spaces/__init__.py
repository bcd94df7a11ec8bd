"""What a batch looks like, how it converts, and how nested requests for data flatten."""

from learnkit._support.docstrings import complete_all
from learnkit.spaces.base import Batch, DataSpecs, Space
from learnkit.spaces.columns import ColumnSpace
from learnkit.spaces.common_arguments import COMMON
from learnkit.spaces.composite import CompositeSpace, NullSpace
from learnkit.spaces.mapping import DataSpecsMapping
from learnkit.spaces.prepared import TextSpace
from learnkit.spaces.sequence import SequenceDataSpace, SequenceMaskSpace, SequenceSpace
from learnkit.spaces.simple import Conv2DSpace, IndexSpace, VectorSpace
from learnkit.spaces.tensor import TensorSpace

__all__ = [
    "Batch",
    "ColumnSpace",
    "CompositeSpace",
    "Conv2DSpace",
    "DataSpecs",
    "DataSpecsMapping",
    "IndexSpace",
    "NullSpace",
    "SequenceDataSpace",
    "SequenceMaskSpace",
    "SequenceSpace",
    "Space",
    "TensorSpace",
    "TextSpace",
    "VectorSpace",
]

complete_all(globals(), COMMON)
