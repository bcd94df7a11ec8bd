"""Run like models as one, with ``torch.vmap`` over their stacked tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from learnkit._support.parameters import MEMBER_AXES
from learnkit._support.torch_private import own_buffers, own_parameters
from learnkit.engine.sharing import list_modules
from learnkit.models import Model
from learnkit.storage.attributes import get_attributes


class UnlikeError(Exception):
    """The models differ in more than their numbers, or one changes in a way that the others would not."""


class Stack:
    """Holds the tensors of the ``models`` side by side. Each model's own become views of these, and so follow them."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._models = models
        self._known: dict[tuple[int, str], Tensor] = {}
        self._tensors: list[Tensor] = []
        self._slots: list[tuple[nn.Module, str, int]] = []
        """Where the first model keeps each of the tensors. A tied one has several places."""
        stacked = self.link()
        self.parameters = {name: stacked[id(each)] for name, each in models[0].get_named_params().items()}

    def link(self) -> dict[int, Tensor]:
        """Take on what has been changed or replaced in the models. Returns the stack of each of the first's tensors."""
        stacked: dict[int, Tensor] = {}
        slots = []
        lists = list(map(list_modules, self._models))
        if len({tuple(map(type, modules)) for modules in lists}) > 1:
            raise UnlikeError("their layers")
        for place, modules in enumerate(zip(*lists, strict=True)):
            tables = [get_attributes(each) | own_parameters(each) | own_buffers(each) for each in modules]
            for key, first in tables[0].items():
                if not isinstance(first, Tensor | float | int | str | None):
                    continue
                values = [table.get(key) for table in tables]
                if isinstance(first, Tensor) and id(first) not in stacked:
                    stacked[id(first)] = self._join((place, key), values)
                if isinstance(first, Tensor):
                    slots.append((modules[0], key, stacked[id(first)]))
                elif any(isinstance(each, Tensor) or each != first for each in values):
                    slots.append((modules[0], key, self._join_numbers((place, key), values)))
        tensors = list(dict.fromkeys(tensor for *_, tensor in slots))
        if list(map(id, tensors)) != list(map(id, self._tensors)):  # Otherwise a compiled step stays as it is.
            self.swapped_names = frozenset(key for _, key, _ in slots)
            numbers = {tensor: number for number, tensor in enumerate(tensors)}
            self._tensors, self._slots = tensors, [(module, key, numbers[each]) for module, key, each in slots]
        return stacked

    def unlink(self) -> None:
        """Give the models tensors of their own again."""
        for model in self._models:
            for tensor in (*model.parameters(), *model.buffers()):
                tensor.data = tensor.data.clone()

    def map(self, function: Callable[..., Any], *arguments: Tensor) -> Any:
        """The results of ``function``, which runs the first model, for each model and its row of ``arguments``."""

        def call(tensors: list[Tensor], *rows: Tensor) -> Any:
            slots = [(_find_table(module, key), key, tensors[number]) for module, key, number in self._slots]
            own = [table[key] for table, key, _ in slots]
            for table, key, lent in slots:
                table[key] = lent
            try:
                result = function(*rows)
                for table, key, lent in slots:
                    if table[key] is not lent:
                        raise UnlikeError(key)
                return result
            finally:
                for (table, key, _), value in zip(slots, own, strict=True):
                    table[key] = value

        return torch.vmap(call, randomness="different")(self._tensors, *arguments)

    def _join(self, place: tuple[int, str], values: list[Any]) -> Tensor:
        kinds = {(each.shape, each.dtype, each.requires_grad) if isinstance(each, Tensor) else None for each in values}
        if len(kinds) > 1 or len(set(map(id, values))) < len(values):
            raise UnlikeError(place[1])
        if place not in self._known:
            stacked = torch.stack([each.detach() for each in values])
            self._known[place] = nn.Parameter(stacked, False) if isinstance(values[0], nn.Parameter) else stacked
            vars(self._known[place])[MEMBER_AXES] = 1
        stacked = self._known[place].requires_grad_(values[0].requires_grad)
        if stacked.shape[1:] != values[0].shape:
            raise UnlikeError(place[1])
        for tensor, view in zip(values, stacked.detach(), strict=True):
            if tensor.data_ptr() != view.data_ptr():
                tensor.data = view.copy_(tensor.detach())
        return stacked

    def _join_numbers(self, place: tuple[int, str], values: list[Any]) -> Tensor:
        """Such as their probabilities of dropout."""
        if not all(type(each) is float for each in values):
            raise UnlikeError(place[1])
        numbers = next(self._models[0].parameters()).detach().new_tensor(values)
        return self._known.setdefault(place, numbers).copy_(numbers)


def _find_table(module: nn.Module, key: str) -> dict[str, Any]:
    return next(table for table in (own_parameters(module), own_buffers(module), vars(module)) if key in table)
