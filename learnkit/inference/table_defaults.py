"""The model and the training that a table gets when nothing is said, as part of a config."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from learnkit.datasets import NumberColumn, TableRecipe

MEMBERS = 8
_EPOCHS, _MOST_EPOCHS = 20, 60
_ROWS_PER_BATCH_OF_EPOCH = 16
_STEPS = 300, 1000
"""A table gets a step for each row, within these bounds, unless it is tiny or needs more for its passes."""
_FEWEST_PASSES = 25

_EMBEDDINGS = """\
- !obj:learnkit.layers.NumberEmbedding {{frequencies: {frequencies}}}
- !obj:learnkit.layers.CategoryEmbedding {{dim: 4}}"""
_TRUNK = """\
- !obj:learnkit.layers.Linear {{dim: &width {width}}}
- !obj:torch.nn.SiLU {{}}
- !obj:learnkit.layers.DropoutLayer {{include_prob: 0.9}}
- !obj:learnkit.layers.Linear {{dim: *width}}
- !obj:torch.nn.SiLU {{}}"""
_MEMBERS = """\
# The members take these in turn, so that some suit a noisy table and some a precise one.
rate_scales: [0.5, 1, 2]
weight_decays: [0.04, 0.09, 0.2, 0.4]
dropouts: [0, 0.04, 0.08, 0.12, 0.16]
tolerance: 0.03"""
_TRAINING = """\
# The sizes of the input and the output come from the data.
model: {model}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !obj:learnkit.costs.Default {{{weighting}}}  # {loss}
  learning_rate: {rate:g}
  learning_rule: !obj:learnkit.rules.{rule}
  batch_size: {batch_size}
  # An epoch is so many batches, however many examples there are.
  train_iteration_mode: random_passes
  batches_per_iter: {batches}
{monitoring}  termination_criterion: !obj:learnkit.termination.EpochCounter {{max_epochs: &epochs {epochs}}}
extensions:
{watching}  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    curve: !obj:learnkit.extensions.WarmUp
      length: 2
      then: !obj:learnkit.extensions.Cosine {{length: *epochs}}
"""


class Plan(NamedTuple):
    rate: float
    batch_size: int
    steps: float
    epochs: int


@dataclasses.dataclass(frozen=True)
class Defaults:
    """Those for a table of so many training ``rows``. The targets in ``masked`` have gaps."""

    recipe: TableRecipe
    rows: int
    masked: Sequence[str] = ()
    is_single: bool = False
    class_weights: str | None = None

    def write(self, sources: str = "", monitoring: str = "", watching: str = "") -> str:
        """The ``model``, ``algorithm`` and ``extensions``, with the lines of those three put in."""
        rate, batch_size, steps, epochs = self.plan()
        layers = f"{self.write_body()}\n- {self._write_output()}"
        model = f"!obj:learnkit.models.MLP\n{sources}layers:\n  {indent(layers)}"
        if not self.is_single:
            model = f"!obj:learnkit.models.Ensemble\nsize: {MEMBERS}\n{self.write_members()}\nmember: {indent(model)}"
        weighting = {"weights_source": self.recipe.weights and "weights", "class_weights": self.class_weights}
        return _TRAINING.format(
            model=indent(model),
            rate=rate,
            weighting=", ".join(f"{name}: {value}" for name, value in weighting.items() if value),
            loss=self._name_loss(),
            rule="AdamW {beta2: 0.95, weight_decay: 0.1, decayed: '*.W'}" if self.is_single else "Adam {beta2: 0.95}",
            batch_size=batch_size,
            batches=math.ceil(steps / epochs),
            epochs=epochs,
            monitoring=monitoring,
            watching=watching,
        )

    def plan(self) -> Plan:
        batch_size = min(self.rows, 128 if self.rows < 20_000 else 512)
        steps = max(min(max(self.rows, _STEPS[0]), _STEPS[1]), _FEWEST_PASSES * self.rows / batch_size)
        # A tiny table is overfitted in a few steps. If no epoch ended sooner, the untrained weights would be the best.
        batches = math.ceil(min(steps / _EPOCHS, self.rows / _ROWS_PER_BATCH_OF_EPOCH))
        epochs = min(math.ceil(steps / batches), _MOST_EPOCHS) if batches < steps / _EPOCHS else _EPOCHS
        return Plan(0.025, batch_size, batches * epochs, epochs)

    def list_inputs(self) -> list[tuple[str, str]]:
        """Each source of the model's input, with the layers that take it."""
        return [("features", self.write_embeddings())]

    def write_body(self) -> str:
        """All the layers but the last."""
        return f"{self.write_embeddings()}\n{self.write_trunk()}"

    def write_embeddings(self) -> str:
        numbers = sum(isinstance(column, NumberColumn) for column in self.recipe.features)
        return _EMBEDDINGS.format(frequencies=min(8, max(2, 128 // max(numbers, 1))))

    def write_trunk(self) -> str:
        return _TRUNK.format(width=64 if self.rows < 20_000 else 128)

    def write_members(self) -> str:
        return _MEMBERS

    def _name_loss(self) -> str:
        if self.recipe.further_targets:
            return "The sum of the targets' losses."
        return "The cross-entropy." if self.recipe.classes else "The squared error, on standardised targets."

    def _write_output(self) -> str:
        if not self.recipe.further_targets:
            return f"!obj:learnkit.layers.{'Softmax' if self.recipe.classes else 'Linear'} {{irange: 0}}"
        lines = ["!obj:learnkit.layers.CompositeLayer", "  layers:"]
        for number, target in enumerate(self.recipe.targets, start=1):
            classes = self.recipe.for_target(target).classes
            name = re.sub(r"\W+", "_", target.name, flags=re.ASCII).strip("_")[:30]
            kind = f"Softmax {{n_classes: {len(classes)}, " if classes else "Linear {"
            layer = f"!obj:learnkit.layers.{kind}layer_name: t{number}_{name}, irange: 0}}"
            masked = f"!obj:learnkit.layers.MaskedTargets\n      raw_layer: {layer}"
            lines.append(f"    - {masked if target.name in self.masked else layer}")
        return "\n".join(lines)


def indent(block: str) -> str:
    """All but its first line."""
    return block.replace("\n", "\n  ")
