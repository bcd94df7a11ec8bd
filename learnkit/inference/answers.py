"""A model's outputs for evaluation: head by head, and with the digits that probabilities lose near 0 and 1."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from learnkit._support.logits import attach_logits, find_logits, is_softmax, log_odds
from learnkit._support.nests import list_leaves, list_tensors, map_tensors
from learnkit._support.precision import widen
from learnkit.inference.predictor import Predictor
from learnkit.models import Model
from learnkit.models.heads import list_heads
from learnkit.spaces import Batch, SequenceSpace


class Answers(NamedTuple):
    """What one head gave, with a row for each example. After a ``function``, the ``scores`` are log odds."""

    scores: Tensor
    function: str | None = None

    @property
    def outputs(self) -> Tensor:
        """The outputs as the model gives them, which is how the metrics take them."""
        return self.scores if self.function is None else attach_logits(self.scores.sigmoid(), self.scores)

    def apply(self, function: str) -> "Answers":
        """Take the scores for the logits of a ``softmax`` or a ``sigmoid``."""
        return Answers(log_odds(self.scores, function == "softmax"), function)


class OddsPredictor(Predictor):
    """Gives log odds in place of each probability whose logits are known."""

    _functions: tuple[str | None, ...] = ()

    def split(self, rows: np.ndarray) -> list[Answers]:
        """The ``rows`` from :meth:`run_flat`, for each head."""
        widths = [head.width for head in list_heads(self.model)]
        # One array may hold several heads, and one head may be several arrays. Then none has logits.
        functions = self._functions if any(self._functions) else [None] * len(widths)
        return list(map(Answers, torch.tensor(rows, dtype=torch.float64).split(widths, 1), functions))

    def _fprop(self, batch: Batch) -> Batch:
        output = super()._fprop(batch)
        if isinstance(self.model.get_output_space(), SequenceSpace):
            return self._unsquash(output[0]), output[1]
        return self._unsquash(output)

    def _unsquash(self, output: Batch) -> Batch:
        parts = [part for whole in list_tensors(output) for part in _list_parts(whole)]
        if len(parts) != len(list_heads(self.model)):
            return output
        self._functions = tuple(map(_name_function, parts))
        return map_tensors(_as_odds, output)


def name_heads(model: Model) -> list[str]:
    """Each is named after its own source of targets, or else after its layer."""
    heads = list_heads(model)
    sources = list_leaves(model.get_target_source())
    for names in (sources, [getattr(head.layer, "layer_name", None) for head in heads]):
        if all(names) and len(set(names)) == len(names) == len(heads):
            return list(map(str, names))
    return [f"output_{index}" for index in range(len(heads))]


def _list_parts(output: Tensor) -> list[Tensor]:
    """The vectors that a FlattenerLayer has joined, since those still have their logits."""
    raw: Any = list_tensors(getattr(output, "flattened_from", None))
    return [part for each in raw for part in _list_parts(each)] if {each.ndim for each in raw} == {2} else [output]


def _name_function(output: Tensor) -> str | None:
    return None if find_logits(output) is None else "softmax" if is_softmax(output) else "sigmoid"


def _as_odds(output: Tensor) -> Tensor:
    odds = [
        widen(part) if (logits := find_logits(part)) is None else log_odds(widen(logits), is_softmax(part))
        for part in _list_parts(output)
    ]
    return torch.cat(odds, -1)
