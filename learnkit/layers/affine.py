"""Moved to ``dense_base`` and ``vectors``."""

from learnkit.layers.dense_base import Dense
from learnkit.layers.vectors import as_vectors as as_vectors
from learnkit.layers.vectors import count_inputs as count_inputs

Affine = Dense
