"""Keep the running statistics of frozen modules as they are."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from learnkit._support.torch_private import own_buffers


class FrozenParts:
    """Looks after the modules of ``model``, and of the ``others`` that its costs have, whose parameters are all frozen.

    In the model, one that has buffers, or that came in evaluation mode, trains in evaluation mode. A cost's stays in
    the mode that it was given, and its running statistics follow only once something moves its parameters, as for a
    teacher that averages the student.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._evaluated = [
            (module, parameters)
            for module, parameters in _list_scopes(model)
            if has_buffers(module) or (not module.training and _are_frozen(parameters))
            if not isinstance(module, nn.RNNBase)  # cuDNN has no gradient for one in evaluation mode.
        ]
        self._held: set[nn.Module] = set()
        self._teachers: list[tuple[list[Tensor], list[Tensor], list[Tensor], list[Tensor]]] = []

    @property
    def needs_every_batch(self) -> bool:
        return bool(self._teachers)

    def watch(self, others: Iterable[nn.Module]) -> None:
        of_model = set(self._model.modules())
        for other in others:
            for module, parameters in _list_scopes(other):
                tracks_statistics = "running_mean" in own_buffers(module) and module.training
                if tracks_statistics and module not in of_model and _are_frozen(parameters):
                    buffers = list(module.buffers(recurse=False))
                    self._teachers.append((parameters, _copy(parameters), buffers, _copy(buffers)))

    def before_step(self) -> None:
        """Put the model in training mode. Parameters may have been frozen or thawed since the last step."""
        if not self._model.training:
            self._model.train()
        for module, parameters in self._evaluated:
            if _are_frozen(parameters):
                if module.training and module is not self._model:
                    module.training = False
                    self._held.add(module)
            elif module in self._held:
                module.training = True
                self._held.remove(module)

    @torch.no_grad()
    def after_step(self) -> None:
        for parameters, first_values, buffers, first_statistics in self._teachers:
            if _are_frozen(parameters):
                pairs = zip(parameters, first_values, strict=True)
                is_unmoved = torch.stack([(now == first).all() for now, first in pairs]).all()
                for buffer, first in zip(buffers, first_statistics, strict=True):
                    buffer.copy_(torch.where(is_unmoved, first, buffer))


def has_buffers(module: nn.Module) -> bool:
    return any(buffer is not None for buffer in own_buffers(module).values())


def list_learning_buffers(model: nn.Module) -> list[nn.Module]:
    """The modules that have buffers and are not frozen."""
    return [module for module, scope in _list_scopes(model) if has_buffers(module) and not _are_frozen(scope)]


def _list_scopes(module: nn.Module, outer: list[Tensor] | None = None) -> Iterator[tuple[nn.Module, list[Tensor]]]:
    """Each module with its parameters. One that has none is frozen along with the nearest module around it that has."""
    parameters: list[Tensor] = [*module.parameters()] or outer or []
    yield module, parameters
    for child in module.children():
        yield from _list_scopes(child, parameters)


def _are_frozen(parameters: list[Tensor]) -> bool:
    return bool(parameters) and not any(parameter.requires_grad for parameter in parameters)


def _copy(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor.detach().clone() for tensor in tensors]
