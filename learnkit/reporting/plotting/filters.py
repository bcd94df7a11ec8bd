"""The weights of a layer as a picture: one image for each unit if they are images, and otherwise a matrix."""

from typing import Any

import numpy as np
from torch import nn

from learnkit._support.wording import count
from learnkit.datasets import CategoryColumn, DateColumn, TableRecipe, Vocabulary
from learnkit.errors import InputError, suggest
from learnkit.layers import TorchLayer
from learnkit.models import GAN, Ensemble
from learnkit.reporting.plotting.drawings import Grid, Matrix, centre_on_grey
from learnkit.reporting.plotting.images import Shape, as_images, find_image_shape, has_rows_by_channel
from learnkit.spaces import Conv2DSpace

_MOST_PLANES = 1024


def find_filters(model: nn.Module, layer: str | None = None, shape: Shape | None = None) -> Grid | Matrix:
    """The weights of the first layer that sees the examples, or of the ``layer`` with that name.

    In a grid, zero is grey and each filter has a scale of its own. ``shape`` says how inputs are images.
    """
    model = model.first if isinstance(model, Ensemble) else model
    name, is_first = _choose_weights(model, layer)
    parameter = dict(model.named_parameters())[name]
    # By identity, since a container may leave steps out of a parameter's name.
    holders = [module for module in model.modules() if any(each is parameter for each in module.parameters())]
    owner = next(module for module in holders if any(each is parameter for each in module.parameters(recurse=False)))
    weights = parameter.detach().cpu().double().numpy()
    key = name.rpartition(".")[2]
    if weights.ndim == 6:  # A locally connected layer has kernels for each position.
        weights = weights.transpose(0, 4, 5, 1, 2, 3).reshape(-1, *weights.shape[1:4])
    if weights.ndim == 4:
        return _make_grid(name, weights.transpose(0, 2, 3, 1))
    is_by_unit = weights.ndim != 2 or ("weight" in key and not isinstance(owner, nn.Embedding | nn.EmbeddingBag))
    rows = weights.reshape(len(weights), -1) if is_by_unit else weights.T
    holder = next((module for module in reversed(holders) if hasattr(module, "input_space")), model)
    if isinstance(getattr(holder, "input_space", None), Conv2DSpace):
        found = find_image_shape(holder, rows.shape[1], shape)
        by_channel = isinstance(holder, TorchLayer)
    else:
        found = find_image_shape(model if is_first else None, rows.shape[1], shape)
        by_channel = has_rows_by_channel(model)
    if found is not None:
        return _make_grid(name, as_images(rows, found, by_channel))
    title = f"{name}: {count(len(rows), 'unit')} with {count(rows.shape[1], 'input')}"
    return Matrix(title, rows, _name_inputs(model, rows.shape[1]) if is_first else None)


def _name_inputs(model: Any, width: int) -> list[str] | None:
    """The names of the ``width`` inputs of a model that was trained on a table or a text."""
    recipe = getattr(model, "recipe", None)
    names = [repr(each) for each in recipe.characters] if isinstance(recipe, Vocabulary) else []
    for column in recipe.features if isinstance(recipe, TableRecipe) and not recipe.embeds else ():
        if isinstance(column, CategoryColumn):
            names += [f"{column.name} = {category}" for category in column.categories]
        else:
            names.append(column.name)
            if column.marks_gaps:
                names.append(f"{column.name} (gap)")
            if isinstance(column, DateColumn):
                names += [f"{column.name} (cycle)"] * (2 * len(column.periods))
    return names if len(names) == width else None


def _choose_weights(model: nn.Module, layer: str | None) -> tuple[str, bool]:
    """The name of a parameter, and whether it is the first to see the examples."""
    names = [name for name, each in model.named_parameters() if each.ndim > 1 and each.numel()]
    if not names:
        raise InputError(f"This {type(model).__name__} has no weights to draw.")
    # Biases and scales may have several axes too, and a GAN's generator sees only noise.
    names.sort(key=lambda name: not name.rpartition(".")[2].lower().startswith("w"))
    names.sort(key=lambda name: isinstance(model, GAN) and name.startswith("generator."))
    chosen = [name for name in names if layer in (None, name) or name.startswith(f"{layer}.")]
    if not chosen:
        layers = dict.fromkeys(name.rpartition(".")[0] or name for name in names)
        raise InputError(f"There is no layer {layer!r} with weights. {suggest(layer, layers)}")
    return chosen[0], chosen[0] == names[0]


def _make_grid(name: str, filters: np.ndarray) -> Grid:
    total, rows, columns, channels = filters.shape
    shown = min(total, max(1, _MOST_PLANES // (1 if channels == 3 else channels)))
    amount = f"{'' if shown == total else f'the first {shown} of '}{count(total, 'filter')}"
    depth = f" with {channels} channels" if channels > 1 else ""
    return Grid(f"{name}: {amount} of {rows}x{columns}{depth}", centre_on_grey(filters[:shown]))
