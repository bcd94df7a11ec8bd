"""A config to start from, written for a table."""

import json
import logging
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from learnkit._support.atomic import prepare_to_write, write_atomically
from learnkit.datasets.split import HeldOut, Split
from learnkit.datasets.table_dataset import TableDataset
from learnkit.errors import InputError

log = logging.getLogger(__name__)

_CONFIG = """\
# Written by `learnkit init`. `learnkit train` runs it, and `learnkit predict` then takes raw rows.
#
# What the table's {rows:,} training rows showed. The same is worked out afresh for each run:
{findings}
!obj:learnkit.Train
# A fifth of the rows is held out, to tell when to stop. Split can also go by group_by or order_by, with a column.
dataset: &train !obj:learnkit.datasets.Split
{split}
  # To overrule a finding, give task, id_column, features, ignore or categorical.
  dataset: !obj:learnkit.datasets.TableDataset
{table}
# The sizes of the input and the output come from the table.
model: !obj:learnkit.models.MLP
  layers:
{layers}
    - !obj:learnkit.layers.{output} {{}}
algorithm: !obj:learnkit.algorithms.SGD
  batch_size: {batch_size}
  learning_rate: {rate}
  learning_rule: !obj:learnkit.rules.Adam {{}}
  cost: !obj:learnkit.costs.SumOfCosts
    costs:
      - !obj:learnkit.costs.Default {{}}  # {loss}
      # Raise this if the model does much better on train than on valid, and lower it if it does badly on both.
      - !obj:learnkit.costs.WeightDecay {{coeffs: {decay}}}
  monitoring_dataset:
    train: *train
    valid: !obj:learnkit.datasets.HeldOut {{split: *train}}
  monitoring_batch_size: 1000
  termination_criterion: !obj:learnkit.termination.EpochCounter {{max_epochs: 500}}
extensions:
  # `learnkit inspect` shows these afterwards, and `learnkit train --channels '*_{metric}'` as it goes.
  - !obj:learnkit.extensions.Metrics {{names: [{metric}]}}
  # Keeps the best model as best.pkl, and stops when it has not been beaten for so many epochs.
  - !obj:learnkit.extensions.EarlyStopping {{channel_name: valid_objective, patience: {patience}, min_delta: 0.0005}}
"""


def write_starter_config(
    table: Path,
    target: str,
    options: Mapping[str, Any],
    split: Mapping[str, Any],
    path: Path | None = None,
    replace: bool = False,
) -> Path:
    """Write a config for ``table``, and return its path. ``options`` go to the dataset, and ``split`` to its split."""
    path = path or Path(f"{Path(table.absolute().name.removesuffix('.gz')).stem}.yaml")
    if path.exists() and table.exists() and path.samefile(table):
        raise InputError(f"{path} is the table. Choose another file for the config.")
    if path.exists() and not replace:
        raise InputError(f"{path} exists. Choose another name with -o, or replace it with --force.")
    dataset = TableDataset(table, target, **options)
    if not split and (groups := dataset.find_groups()):
        split = {"group_by": groups}
        advice = "To split at random, delete group_by in the config; to learn from it too, give --categorical."
        log.info("The id %r repeats, so all rows with the same one are held out together. %s", groups, advice)
    train = Split(dataset, **split)
    recipe = train.get_recipe()
    HeldOut(train).get_data_specs()  # A mistake among the held-out rows should show now too.
    is_apart = table.is_absolute() and not table.is_relative_to(path.absolute().parent)
    place = table if is_apart else Path(os.path.relpath(table, path.parent))
    # A relative path is tried from the working directory first, where it might mean another file.
    place = table.absolute() if place.exists() and not place.samefile(table) else place
    text = _CONFIG.format(
        rows=len(train),
        findings="\n".join(f"#   {line}" for line in recipe.describe()),
        split=_write_arguments({"valid": 0.2, **split}, "  "),
        table=_write_arguments({"path": place.as_posix(), "target": recipe.target.name, **options}, "    "),
        **_choose_settings(train),
    )
    prepare_to_write(path)
    with write_atomically(path) as file:
        file.write(text.encode())
    return path


def _choose_settings(table: Split) -> dict[str, Any]:
    """A small table gets one smooth layer, which its decay keeps close to linear unless the rows call for more."""
    rows = len(table)
    has_classes = table.get_recipe().classes is not None
    batch_size = min(rows, 32 if rows < 5_000 else 128 if rows < 100_000 else 512)
    layers = ["Tanh {dim: 64}"] if rows < 2_000 else ["RectifiedLinear {dim: 128}"] * 2
    decay = (0.5 if has_classes else max(0.1, 20 * _estimate_noise(table))) / rows
    return {
        "layers": "\n".join(f"    - !obj:learnkit.layers.{layer}" for layer in layers),
        "output": "Softmax" if has_classes else "Linear",
        "loss": "The cross-entropy." if has_classes else "The squared error, on standardised targets.",
        "metric": "f1" if has_classes else "r2",
        "batch_size": batch_size,
        "rate": 0.01 if rows < 2_000 else 0.001,
        "decay": f"{decay:.2g}",
        "patience": min(40, max(10, 400 // math.ceil(rows / batch_size))),
    }


def _estimate_noise(table: Split) -> float:
    """The share of the target's variance that kernel ridge regression fails to predict, leaving one row out."""
    X, y = table.get(("features", "targets"), np.random.RandomState(0).permutation(len(table))[:600])
    products, errors = X @ X.T / X.shape[1], []
    distances = products.diagonal() + products.diagonal()[:, np.newaxis] - 2 * products
    for kernel in (products, np.exp(-distances / 4), np.exp(-distances)):
        values, vectors = np.linalg.eigh(kernel + 1)
        for ridge in (0.01, 0.1, 1, 10):
            inverse = vectors / (values + ridge) @ vectors.T
            errors.append(np.mean((inverse @ y.ravel() / inverse.diagonal()) ** 2))
    return float(min(1, *errors))


def _write_arguments(arguments: Mapping[str, Any], indent: str) -> str:
    return "\n".join(f"{indent}{name}: {_write_value(value)}" for name, value in arguments.items())


def _write_value(value: Any) -> str:
    """YAML that reads back as ``value``, whatever a user's text holds."""
    text = json.dumps(value, ensure_ascii=False)
    if "${" in text:
        raise InputError(f"A config would take the ${{...}} in {value!r} for a variable. Rename it.")
    text = "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)
    return re.sub(r"%(?=[(%])", r"\\x25", text)
