"""What a generative model makes, as something to draw."""

import inspect
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from learnkit._support.wording import count
from learnkit.datasets import Dataset, Vocabulary
from learnkit.datasets.base import take_sample
from learnkit.engine import NoiseStream
from learnkit.errors import InputError
from learnkit.layers.vectors import as_vectors
from learnkit.models import DBM, RBM, VAE, FactoredGatedAutoencoder, sample_text
from learnkit.models.generative import sampling
from learnkit.reporting.plotting.dataset_source import read_dataset, rebuild_dataset
from learnkit.reporting.plotting.drawings import Grid, Line, Panel, Passage
from learnkit.reporting.plotting.images import Shape, as_images, find_image_shape, has_rows_by_channel
from learnkit.reporting.runs import Run
from learnkit.spaces import Batch, CompositeSpace, Space
from learnkit.spaces.arrays import as_array, as_tensor, map_batch

_IMAGES = 60
_PAIRS = 24
_POINTS = 1000
_CHARACTERS = 600


def find_samples(
    run: Run,
    reconstruct: bool = False,
    number: int | None = None,
    data: Path | None = None,
    shape: Shape | None = None,
    seed: int = 0,
) -> Grid | Panel | Passage:
    """So many samples from the run's model; or reconstructions, if those are wanted or are all that it can make.

    The examples to reconstruct come from the config ``data``, or else from the training set.
    """
    model = run.model
    if missing := run.find_missing_classes():
        module = missing[0].rpartition(".")[0]
        raise InputError(f"Running {run.model_file} needs {missing[0]}. If that is yours, give --import {module}.")
    writes_text = isinstance(getattr(model, "recipe", None), Vocabulary)
    can_reconstruct = hasattr(model, "reconstruct") or isinstance(model, FactoredGatedAutoencoder)
    with NoiseStream("samples", seed=seed).once(), sampling(model):
        if writes_text and not reconstruct:
            length = number or _CHARACTERS
            return Passage(f"{count(length, 'character')} of sampled text", sample_text(model, length, temperature=0.8))
        if hasattr(model, "sample") and not reconstruct:
            return _draw_samples(model, number, read_dataset(data) if data else None, shape)
        if can_reconstruct:
            return _reconstruct(model, number, read_dataset(data) if data else rebuild_dataset(run), shape)
    lacks = "no `reconstruct` method" if reconstruct else "neither a `sample` nor a `reconstruct` method"
    raise InputError(f"The {type(model).__name__} in {run.model_file} has {lacks}. Try --weights.")


def _draw_samples(model: Any, number: int | None, dataset: Dataset | None, shape: Shape | None) -> Grid | Panel:
    space = model.get_input_space()
    shape = find_image_shape(model, space.get_total_dimension(), shape)
    number = number or (_IMAGES if shape else _POINTS)
    try:
        inspect.signature(model.sample).bind(number)
    except TypeError:
        raise InputError(f"{type(model).__name__}.sample must take the number of samples to draw.") from None
    made = model.sample(number)
    title = count(number, "sample")
    if isinstance(model, VAE):
        made = made[1 if shape else 0]
    elif isinstance(model, RBM | DBM) and shape:
        made = model.reconstruct(made)  # The noise of the last draw would hide what the chain has found.
    samples = _as_rows(space, made)
    if shape:
        title += ", as means" if isinstance(model, VAE | RBM | DBM) else ""
        return Grid(title, _to_unit_range(as_images(samples, shape, has_rows_by_channel(model))))
    examples = {} if dataset is None else {"data": _as_rows(space, _take_examples(model, dataset, number))}
    return _scatter(title, examples | {"samples": samples})


def _reconstruct(model: Any, number: int | None, dataset: Dataset, shape: Shape | None) -> Grid | Panel:
    space = model.get_input_space()
    spaces = space.components if isinstance(model, FactoredGatedAutoencoder) else [space]
    widths = {each.get_total_dimension() for each in spaces}
    if len(widths) == 1:
        seen = dataset.get_image_space(model.get_input_source()[0]) if len(spaces) > 1 else None
        shape = find_image_shape(model, min(widths), shape or ((*seen.shape, seen.num_channels) if seen else None))
    inputs = _take_examples(model, dataset, number or (_PAIRS if shape else _POINTS))
    made: Batch
    if isinstance(model, FactoredGatedAutoencoder):
        made = model.reconstructXY_NoiseFree(inputs)
    elif isinstance(model, VAE):
        made = model.reconstruct(inputs)[1]
    elif hasattr(model, "corruptor") and hasattr(model, "decode"):
        made = model.decode(model.encode(inputs))
    else:
        made = model.reconstruct(inputs)
    examples = _as_rows(space, inputs)
    copies = _as_rows(space, made)
    title = count(len(examples), "example")
    if shape and len(widths) == 1:
        rows = np.stack([each.reshape(-1, math.prod(shape)) for each in (examples, copies)], 1)
        images = as_images(rows.reshape(-1, math.prod(shape)), shape, has_rows_by_channel(model))
        return Grid(f"{title}, each beside its reconstruction", _to_unit_range(images, examples), 2 * len(spaces))
    if examples.shape[1] == 2:
        return _scatter(f"{title} and their reconstructions", {"examples": examples, "reconstructions": copies})
    every = math.ceil(examples.size / 20_000)
    values = Line("", examples.ravel()[::every], copies.ravel()[::every])
    return Panel(f"The values of {title}", [values], "value", "its reconstruction", joined=False)


def _take_examples(model: Any, dataset: Dataset, number: int) -> Batch:
    batch = take_sample(dataset, (model.get_input_space(), model.get_input_source()), number)
    like = next(model.parameters(), torch.zeros(()))
    return map_batch(
        lambda part: part.to(like.dtype) if part.is_floating_point() else part, map_batch(as_tensor, batch)
    )


def _as_rows(space: Space, batch: Batch) -> np.ndarray:
    """A model may give flat rows for input that is not."""
    if isinstance(space, CompositeSpace):
        return np.hstack([_as_rows(*pair) for pair in zip(space.components, batch, strict=True)])
    tensor = as_tensor(batch)
    rows = as_vectors(space, tensor) if tensor.ndim == 4 and hasattr(space, "axes") else tensor.reshape(len(tensor), -1)
    if rows.shape[1] != space.get_total_dimension():
        raise InputError(f"The model made a batch of shape {tuple(tensor.shape)}, but its examples are in {space}.")
    return as_array(rows).astype(float)


def _to_unit_range(images: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """Scale all the images alike, by the range of ``like``. Those between 0 and 1 stay as they are."""
    values = images if like is None else like
    values = values[np.isfinite(values)]
    if not len(values) or (values.min() >= 0 and values.max() <= 1):
        return images
    low, high = np.percentile(values, [0.5, 99.5])
    return np.asarray((images - low) / (high - low or 1))


def _scatter(title: str, clouds: dict[str, np.ndarray]) -> Panel:
    """Two numbers are a point. One is drawn against its rank, and more along their two principal components."""
    together = np.vstack(list(clouds.values()))
    labels = "feature 0", "feature 1"
    if together.shape[1] == 1:
        labels = "value", "share at or below"
        clouds = {
            name: np.column_stack([np.sort(rows[:, 0]), np.arange(1, len(rows) + 1) / len(rows)])
            for name, rows in clouds.items()
        }
    elif together.shape[1] > 2:
        labels = "first principal component", "second principal component"
        finite = np.nan_to_num(together, posinf=0, neginf=0)
        directions = np.linalg.svd(finite - finite.mean(0), full_matrices=len(finite) < 2)[2][:2]
        clouds = {name: (rows - finite.mean(0)) @ directions.T for name, rows in clouds.items()}
    lines = [
        Line(name if len(clouds) > 1 else "", rows[:, 0], rows[:, 1], index)
        for index, (name, rows) in enumerate(clouds.items())
    ]
    return Panel(title, lines, *labels, joined=False)
