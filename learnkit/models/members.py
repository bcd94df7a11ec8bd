"""Make the members of an ensemble, each with first weights of its own."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from learnkit._support.torch_private import own_parameters
from learnkit.engine import NoiseStream
from learnkit.errors import InputError
from learnkit.layers import Layer, Pretrained, PretrainedLayer, TorchLayer
from learnkit.layers.trainable import Trainable
from learnkit.models.base import Model
from learnkit.models.module_model import as_model

_FEWEST_TO_COMPARE = 32
_MOST_SPREAD_RATIO = 1.6


def gather_members(
    given: nn.Module | Sequence[nn.Module] | Callable[..., Any],
    arguments: Mapping[str, Any],
    seeds: Sequence[int],
    owner: object,
) -> list[Model]:
    """A model for each of the ``seeds``: those ``given``, copies of the one given, or what that function makes."""
    if isinstance(given, list | tuple):
        return [as_model(each, owner) for each in given]
    members: list[Model] = []
    for index, seed in enumerate(seeds):
        with NoiseStream("member", seed).once():
            if not isinstance(given, nn.Module):
                member = as_model(given(**arguments), owner)  # type: ignore[operator]
                _redraw_layers(member, seed)
            elif index:
                member = _copy_afresh(members[0], seed, owner)
            else:
                member = as_model(given, owner)
        members.append(member)
    return members


def reseed_unbuilt(member: Model, seed: int) -> None:
    """Let what it has yet to draw follow the ``seed``."""
    if member.output_space is None:
        rng = np.random.RandomState(seed)
        for module in member.modules():
            if isinstance(vars(module).get("rng"), np.random.RandomState):
                vars(module)["rng"] = rng


def _copy_afresh(first: Model, seed: int, owner: object) -> Model:
    """Only the module's own code knows how it was drawn, so a way that gives other kinds of values is refused."""
    advice = "Give a list of members, or the class or function that makes one, with its `arguments`."
    if first.trained_with:
        raise InputError(
            f"The member has been trained, so its copies cannot be drawn afresh. {advice}", owner, "member"
        )
    member = copy.deepcopy(first)
    _redraw_layers(member, seed)
    for module in _list_drawn(member):
        for method in ("reset_parameters", "_reset_parameters"):
            getattr(module, method, lambda: None)()
    others = [module for module in _list_drawn(member) if not isinstance(module, Layer)]
    drawn = {each for module in others for each in own_parameters(module).values()}
    for (name, new), old in zip(member.named_parameters(), first.parameters(), strict=True):
        if nn.parameter.is_lazy(old) or new not in drawn or not old.numel():
            continue
        if not old.requires_grad or _is_constant(old):
            new.detach().copy_(old)
        elif torch.equal(new, old) or not _is_spread_alike(new, old):
            raise InputError(f"There is no telling how {name} was drawn, to draw it anew. {advice}", owner, "member")
    return member


def _redraw_layers(member: Model, seed: int) -> None:
    """Build again those of learnkit's layers that have been built."""
    rng = np.random.RandomState(seed)
    for layer in _list_drawn(member):
        is_leaf = isinstance(layer, Layer) and not isinstance(layer, TorchLayer) and not layer.get_parts()
        if is_leaf and isinstance(layer, Layer) and layer.input_space is not None and layer.get_params():
            frozen = {name: each for name, each in own_parameters(layer).items() if each is not None}
            layer.rng = rng
            layer.set_input_space(layer.input_space)
            own_parameters(layer).update({name: each for name, each in frozen.items() if not each.requires_grad})


def _list_drawn(module: nn.Module) -> Iterator[nn.Module]:
    """The modules that are neither pretrained nor frozen, each after those within it, as constructors make them."""
    if not isinstance(module, Pretrained | PretrainedLayer) and any(each.requires_grad for each in module.parameters()):
        for child in module.children():
            yield from _list_drawn(child)
        if not isinstance(module, Trainable) or own_parameters(module):
            yield module


def _is_constant(values: Tensor) -> bool:
    """One number by itself may have been drawn, unless it is 0 or 1."""
    low, high = map(float, values.detach().aminmax())
    return low == high and (values.numel() > 1 or low in (0, 1))


def _is_spread_alike(new: Tensor, old: Tensor) -> bool:
    ratio = float(new.detach().square().mean().sqrt() / old.detach().square().mean().sqrt())
    return ratio > 0 and (old.numel() < _FEWEST_TO_COMPARE or 1 / _MOST_SPREAD_RATIO < ratio < _MOST_SPREAD_RATIO)
