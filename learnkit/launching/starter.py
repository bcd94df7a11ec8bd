"""A config to start from, written for a table."""

import json
import logging
import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from learnkit._support.atomic import prepare_to_write, write_atomically
from learnkit.datasets.split import HeldOut, Split
from learnkit.datasets.table_dataset import TableDataset
from learnkit.errors import InputError
from learnkit.inference.table_defaults import MEMBERS, Defaults

log = logging.getLogger(__name__)

_CONFIG = """\
# Written by `learnkit init`. `learnkit train` runs it, and `learnkit predict` then takes raw rows.
#
# What the table's {rows:,} training rows showed. The same is worked out afresh for each run:
{findings}
!obj:learnkit.Train
# {holding} Split can also go by group_by or order_by.
dataset: &train !obj:learnkit.datasets.Split
{split}
  # To overrule a finding, give task, id_column, features, ignore or categorical.
  dataset: !obj:learnkit.datasets.TableDataset
{table}
{training}"""
_COMMENT = textwrap.TextWrapper(120, "#   ", "#     ", break_long_words=False, break_on_hyphens=False)
_MONITORING = """\
  monitoring_dataset: {valid: !obj:learnkit.datasets.HeldOut {split: *train}}
  monitoring_batch_size: 2000
"""
_WATCHING = """\
  - !obj:learnkit.extensions.Metrics {{names: [{metrics}]}}
"""
_STOPPING = """\
  # Keeps the best model as best.pkl, and stops when it has not been beaten for so many epochs.
  - !obj:learnkit.extensions.EarlyStopping {channel_name: valid_objective, patience: 10}
"""


def write_starter_config(
    table: Path,
    targets: Sequence[str],
    options: Mapping[str, Any],
    split: Mapping[str, Any],
    path: Path | None = None,
    replace: bool = False,
    is_single: bool = False,
    class_weights: str | None = None,
) -> Path:
    """Write a config for ``table``, and return its path. ``options`` go to the dataset, and ``split`` to its split."""
    path = path or Path(f"{Path(table.absolute().name.removesuffix('.gz')).stem}.yaml")
    if path.exists() and table.exists() and path.samefile(table):
        raise InputError(f"{path} is the table. Choose another file for the config.")
    if path.exists() and not replace:
        raise InputError(f"{path} exists. Choose another name with -o, or replace it with --force.")
    options = {**options, "embed": True}
    dataset = TableDataset(table, targets, **options)
    if not split and (groups := dataset.find_groups()):
        split = {"group_by": groups}
        advice = "To split at random, delete group_by in the config; to learn from it too, give --categorical."
        log.info("The id %r repeats, so all rows with the same one are held out together. %s", groups, advice)
    is_shared_out = not (is_single or "order_by" in split)
    split = {**({} if is_shared_out else {"valid": 0.2}), **({} if is_single else {"bagging": True}), **split}
    train = Split(dataset, **split)
    train.share_out(MEMBERS)
    recipe = train.get_recipe()
    names = [target.name for target in recipe.targets]
    if class_weights and not recipe.classes:
        raise InputError("Only the classes of a single target can be balanced.")
    HeldOut(train).get_data_specs()  # A mistake among the held-out rows should show now too.
    is_apart = table.is_absolute() and not table.is_relative_to(path.absolute().parent)
    place = table if is_apart else Path(os.path.relpath(table, path.parent))
    # A relative path is tried from the working directory first, where it might mean another file.
    place = table.absolute() if place.exists() and not place.samefile(table) else place
    metrics = dict.fromkeys("f1" if recipe.for_target(target).classes else "r2" for target in recipe.targets)
    defaults = Defaults(recipe, len(train), list(filter(dataset.has_gaps_in, names)), is_single, class_weights)
    text = _CONFIG.format(
        rows=len(train),
        findings="\n".join(map(_COMMENT.fill, recipe.describe())),
        holding="Each member keeps what is best on its own share of rows."
        if is_shared_out
        else "A fifth of the rows is held out.",
        split=_write_arguments(split, "  "),
        table=_write_arguments(
            {"path": place.as_posix(), "target": names if names[1:] else names[0], **options}, "    "
        ),
        training=defaults.write(
            f"target_source: {_write_value(names)}\n" if names[1:] else "",
            _MONITORING,
            _WATCHING.format(metrics=", ".join(metrics)) + _STOPPING * is_single,
        ),
    )
    prepare_to_write(path)
    with write_atomically(path) as file:
        file.write(text.encode())
    return path


def _write_arguments(arguments: Mapping[str, Any], indent: str) -> str:
    return "\n".join(f"{indent}{name}: {_write_value(value)}" for name, value in arguments.items())


def _write_value(value: Any) -> str:
    """YAML that reads back as ``value``, whatever a user's text holds."""
    text = json.dumps(value, ensure_ascii=False)
    if "${" in text:
        raise InputError(f"A config would take the ${{...}} in {value!r} for a variable. Rename it.")
    text = "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)
    return re.sub(r"%(?=[(%])", r"\\x25", text)
