"""A config to start from, written for a table or a folder of pictures."""

import dataclasses
import logging
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from learnkit._support.atomic import prepare_to_write, write_atomically
from learnkit._support.wording import count
from learnkit.datasets import CategoryColumn, ImageFolder, TableRecipe
from learnkit.datasets.image_folder import find_sets
from learnkit.datasets.split import HeldOut, Split
from learnkit.datasets.table_dataset import TableDataset
from learnkit.errors import InputError
from learnkit.inference.table_defaults import MEMBERS, Defaults
from learnkit.launching.media_defaults import MediaDefaults, Wishes
from learnkit.launching.writing import place_from, write_arguments, write_value

log = logging.getLogger(__name__)

_TABLE = """\
# Written by `learnkit init`. `learnkit train` runs it, and `learnkit predict` then takes raw rows.
#
# What the table's {rows:,} training rows showed. The same is worked out afresh for each run:
{findings}
!obj:learnkit.Train
# {holding} Split can also go by group_by or order_by.
dataset: &train !obj:learnkit.datasets.Split
{split}
  # To overrule a finding, give task, id_column, features, ignore, categorical, text or pictures.
  dataset: !obj:learnkit.datasets.TableDataset
{table}
"""
_PICTURES = """\
# Written by `learnkit init`. `learnkit train` runs it, and `learnkit predict` then takes picture files.
#
{findings}
!obj:learnkit.Train
dataset: {dataset}
"""
_SPLIT = "&train !obj:learnkit.datasets.Split\n  # {holding}\n{split}\n  dataset: {dataset}"
_FOLDER = "!obj:learnkit.datasets.ImageFolder {{{arguments}}}"
_HELD_OUT = "!obj:learnkit.datasets.HeldOut {split: *train}"
_COMMENT = textwrap.TextWrapper(120, "#   ", "#     ", break_long_words=False, break_on_hyphens=False)
_MONITORING = """\
  monitoring_dataset: {{valid: {valid}}}
  monitoring_batch_size: {size}
"""
_WATCHING = """\
  - !obj:learnkit.extensions.Metrics {{names: [{metrics}]}}
"""
_STOPPING = """\
  # Keeps the best model as best.pkl, and stops when it has not been beaten for so many epochs.
  - !obj:learnkit.extensions.EarlyStopping {channel_name: valid_objective, patience: 10}
"""


@dataclasses.dataclass(frozen=True)
class Starter:
    """Writes a config for the ``data``. With ``is_single`` it has one net, and not an ensemble."""

    data: Path
    output: Path | None = None
    replace: bool = False
    is_single: bool = False
    class_weights: str | None = None
    wishes: Wishes = dataclasses.field(default_factory=Wishes)

    @property
    def path(self) -> Path:
        name = Path(os.path.abspath(self.data)).name
        return self.output or Path(f"{Path(name.removesuffix('.gz')).stem}.yaml")

    def write_for_table(self, targets: Sequence[str], options: Mapping[str, Any], split: Mapping[str, Any]) -> None:
        """``options`` go to the dataset, and ``split`` to its split."""
        self._require_room()
        options = {**options, "embed": True}
        dataset = TableDataset(self.data, targets, **options)
        options |= dataset.take_up_media(besides=list(split.values()))
        if not split and (groups := dataset.find_groups()):
            split = {"group_by": groups}
            advice = "To split at random, delete group_by in the config; to learn from it too, give --categorical."
            log.info("The id %r repeats, so all rows with the same one are held out together. %s", groups, advice)
        has_media = bool(options.keys() & {"text", "pictures"})
        if self.wishes and not has_media:
            raise InputError(f"{self.data} has no column of texts or pictures. Name one with --text or --pictures.")
        texts, pictures = dataset.read_media()
        networks = self.wishes.choose(texts, pictures, self.path) if has_media else {}
        is_single = self.is_single or (has_media and (self.wishes.fine_tune or not networks))
        split = _complete_split(split, is_single)
        train = Split(dataset, **split)
        train.share_out(MEMBERS)
        recipe = train.get_recipe()
        names = [target.name for target in recipe.targets]
        if self.class_weights and not recipe.classes:
            raise InputError("Only the classes of a single target can be balanced.")
        HeldOut(train).get_data_specs()  # A mistake among the held-out rows should show now too.
        settings = recipe, len(train), list(filter(dataset.has_gaps_in, names)), is_single, self.class_weights
        defaults = (
            MediaDefaults(*settings, networks, self.wishes.fine_tune, texts) if has_media else Defaults(*settings)
        )
        sources = {"input_source": [source for source, _ in defaults.list_inputs()], "target_source": names}
        lines = [
            f"{name}: {write_value(each if each[1:] else each[0])}\n"
            for name, each in sources.items()
            if each[1:] or (name == "input_source" and has_media)
        ]
        arguments = {"path": place_from(self.path, self.data), "target": names if names[1:] else names[0], **options}
        head = _TABLE.format(
            rows=len(train),
            findings="\n".join(map(_COMMENT.fill, recipe.describe())),
            holding=_describe_holding(split),
            split=write_arguments(split, "  "),
            table=write_arguments(arguments, "    "),
        )
        self._write(head, defaults, "".join(lines), _HELD_OUT)

    def write_for_pictures(self) -> None:
        self._require_room()
        if not self.data.is_dir():
            advice = "Name the column to predict with --target." if self.data.exists() else "Check its name."
            raise InputError(f"{self.data} is no folder of pictures. {advice}")
        dataset = ImageFolder(self.data)
        if len(dataset.classes) < 2:
            raise InputError(
                f"{self.data} needs a subfolder for each of two classes or more, but has only {dataset.classes[0]!r}."
            )
        has_valid = "valid" in find_sets(self.data) and bool(ImageFolder(self.data, "valid"))
        networks = self.wishes.choose({}, ["class"], self.path)
        is_single = self.is_single or self.wishes.fine_tune or not networks
        arguments: dict[str, Any] = {"path": place_from(self.path, self.data)}
        folder = _FOLDER.format(
            arguments=_write_inline(arguments | ({"crop": 0.6} if self.wishes.fine_tune or not networks else {}))
        )
        valid = _FOLDER.format(arguments=_write_inline(arguments | {"which_set": "valid"})) if has_valid else _HELD_OUT
        rows = len(dataset)
        if not (is_single and has_valid):
            train = Split(dataset, **(split := _complete_split({}, is_single)))
            train.share_out(MEMBERS)
            rows = len(train)
            folder = _SPLIT.format(holding=_describe_holding(split), split=write_arguments(split, "  "), dataset=folder)
        # For its model, a folder is a table with one column of pictures.
        recipe = TableRecipe([], CategoryColumn("class", dataset.classes, ()), None, {}, {}, ())
        recipe.pictures = ["class"]
        counts = np.bincount(dataset.labels).tolist()
        shown = ", ".join(
            f"{name!r} ({number:,})" for name, number in list(zip(dataset.classes, counts, strict=True))[:20]
        )
        findings = (
            f"{count(len(dataset), 'picture')} in {len(counts):,} classes: {shown}{' and more' if counts[20:] else ''}."
        )
        log.info("%s: %s", self.data, findings)
        defaults = MediaDefaults(recipe, rows, (), is_single, self.class_weights, networks, self.wishes.fine_tune)
        self._write(_PICTURES.format(findings=_COMMENT.fill(findings), dataset=folder), defaults, "", valid)

    def _require_room(self) -> None:
        path = self.path
        if path.exists() and self.data.exists() and path.samefile(self.data):
            raise InputError(f"{path} is the table. Choose another file for the config.")
        if path.exists() and not self.replace:
            raise InputError(f"{path} exists. Choose another name with -o, or replace it with --force.")

    def _write(self, head: str, defaults: Defaults, sources: str, valid: str) -> None:
        recipe = defaults.recipe
        metrics = dict.fromkeys("f1" if recipe.for_target(target).classes else "r2" for target in recipe.targets)
        watching = _WATCHING.format(metrics=", ".join(metrics)) + _STOPPING * defaults.is_single
        monitoring = _MONITORING.format(valid=valid, size=64 if recipe.media and defaults.is_single else 2000)
        prepare_to_write(self.path)
        with write_atomically(self.path) as file:
            file.write((head + defaults.write(sources, monitoring, watching)).encode())


def _complete_split(split: Mapping[str, Any], is_single: bool) -> dict[str, Any]:
    holds_out = is_single or "order_by" in split
    return {**({"valid": 0.2} if holds_out else {}), **({} if is_single else {"bagging": True}), **split}


def _describe_holding(split: Mapping[str, Any]) -> str:
    return (
        "A fifth is held out." if "valid" in split else "Each member keeps what is best on its own share of the data."
    )


def _write_inline(arguments: Mapping[str, Any]) -> str:
    return write_arguments(arguments, "").replace("\n", ", ")
