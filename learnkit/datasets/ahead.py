"""Prepare each of a run's fixed examples once, before training, so that a frozen network runs no more than that.

Results are kept only here, and so always in one order. Their rounding is then the same wherever a run is resumed.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from learnkit._support.wording import count
from learnkit.datasets.base import Dataset, count_examples, take_sample
from learnkit.datasets.derived import find_core
from learnkit.datasets.items import ItemLoader, prepare_images
from learnkit.datasets.iterator import has_items
from learnkit.datasets.probing import SAMPLE, preserving_rng_state
from learnkit.errors import InputError
from learnkit.spaces import DataSpecs, DataSpecsMapping, TextSpace
from learnkit.spaces.prepared import PreparedSpace

log = logging.getLogger(__name__)

_PICTURES_AT_ONCE = 32
_TEXTS_AT_ONCE = 256


def prepare_ahead(training_set: Any, monitored: Mapping[str, Any], specs: DataSpecs) -> None:
    """Do so for each part of a model's input, in these ``specs``, that it wants prepared."""
    for space, source in DataSpecsMapping(specs).specs_to_index:
        if not isinstance(space, PreparedSpace):
            continue
        for name, dataset in [(None, training_set), *monitored.items()]:
            if isinstance(dataset, Dataset) and count_examples(dataset):
                with preserving_rng_state(dataset):
                    view = dataset.for_training() if name is None else dataset
                    title = "the training set" if name is None else f"the {name or 'monitoring'} set"
                    _prepare(dataset, view, space, source, title)


def _prepare(dataset: Dataset, view: Dataset, space: PreparedSpace, source: str, name: str) -> None:
    """``view`` is what the run iterates of the ``dataset``."""
    core, rows = find_core(dataset), np.arange(len(dataset))
    items = view.get_items(source, rows)
    if items is None and isinstance(core, Dataset) and source in core.get_sources() and has_items(core, source):
        message = "A Pretrained layer reads picture files in its own way, so no other dataset may stand between them."
        raise InputError(f"{message} To vary the pictures, give the ImageFolder crop and flip.", dataset)
    if not space.preparation.is_remembered:
        return
    if items is None:
        is_fixed = torch.equal(*(take_sample(view, (space.raw, source), SAMPLE) for _ in range(2)))
    else:
        is_fixed = items == dataset.get_items(source, rows)
    if not is_fixed:
        log.info("The examples of %s vary, so the frozen network runs on them in each epoch.", name)
    elif items is None:
        batches = view.iterator("sequential", _PICTURES_AT_ONCE, data_specs=(space.raw, source))
        for images in _track(batches, -(-len(rows) // _PICTURES_AT_ONCE)):
            prepare_images(space, images, remember=True)
    elif new := [each for each in dict.fromkeys(items) if each not in space.preparation.get_known()]:
        _prepare_items(new, space, f"{source!r} of {name}" if source != "features" else name)


def _prepare_items(items: Sequence[Any], space: PreparedSpace, name: str) -> None:
    is_text = isinstance(space.raw, TextSpace)
    if space.dtype != "int64":  # Tokens take no time worth a word.
        log.info("Encoding %s once, for %s.", count(len(items), "different text" if is_text else "picture"), name)
    if is_text:
        items = sorted(items, key=len)  # Texts of like lengths need little padding.
        cut, limit = space.preparation.count_cut(items)
        if cut:
            log.warning(
                "In %s, %s of %s had over %s, and only so many are read.",
                name,
                f"{cut:,}",
                count(len(items), "text"),
                limit,
            )
    size, load = _TEXTS_AT_ONCE if is_text else _PICTURES_AT_ONCE, ItemLoader(space.raw, space)
    starts = range(0, len(items), size)
    for start in _track(starts, len(starts)):
        load(items[start : start + size], remember=True)


def _track(steps: Iterable[Any], total: int) -> Iterator[Any]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    is_hidden = not (console.is_terminal and log.isEnabledFor(logging.INFO))
    yield from track(steps, "Encoding", total, console=console, transient=True, disable=is_hidden)
