"""A plain PyTorch module, as training holds it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from learnkit._support.arguments import checked
from learnkit._support.nests import list_tensors
from learnkit._support.torch_private import RenamesStateKeys, is_built_module, own_modules
from learnkit.datasets import Dataset
from learnkit.errors import InputError
from learnkit.layers.trainable import Trainable
from learnkit.models.base import Model
from learnkit.models.torch_model import TorchModel
from learnkit.spaces import Batch, DataSpecs, Space


class ModuleModel(RenamesStateKeys, TorchModel):
    """The model that ``Train`` makes of a plain PyTorch module, which may have any ``forward``.

    It stands for the module: calling it calls the module with the same arguments, and it has the module's attributes,
    methods and parameters under their own names. Where a name is learnkit's too, as ``monitor`` is, the module's is
    ``model.module.<name>``. The module is called only as the cost calls it. If the cost asks for the space of its
    output, as learnkit's own losses do, that is found from a batch of zeros, and it is monitored as a
    :class:`TorchModel` is.

    Example:
        >>> import torch
        >>> from learnkit.models import ModuleModel
        >>> model = ModuleModel(torch.nn.Bilinear(2, 3, 1))
        >>> model(torch.ones(5, 2), torch.ones(5, 3)).shape, model.out_features, list(model.get_named_params())
        (torch.Size([5, 1]), 1, ['weight', 'bias'])
    """

    is_built = False
    """:meta private:"""

    @checked
    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self.is_built = True

    def bind(self, dataset: Dataset) -> None:
        if self.output_space is not None:
            super().bind(dataset)
        elif isinstance(dataset, Dataset) and self.input_source in dataset.get_sources():
            self.input_space = self.find_input_space(dataset)

    def gets_unchanged(self, batch: Sequence[Tensor], run_cost: Callable[[], object]) -> bool:
        """Whether ``run_cost`` hands the module some part of the ``batch`` with its values as they are.

        :meta private:
        """
        given: list[Tensor] = []

        def note(part: nn.Module, args: Any, kwargs: Any) -> None:
            given.extend(each.detach().clone() for each in list_tensors((args, kwargs))[:1])

        with contextlib.ExitStack() as hooks, contextlib.suppress(Exception):  # The first step will show any error.
            for part in (self.module, *self.module.children()):
                hooks.enter_context(part.register_forward_pre_hook(note, with_kwargs=True))
            run_cost()
        alike = ((one, other) for one in given for other in batch if one.numel() == other.numel())
        is_unchanged = any(one.flatten().equal(other.flatten().to(one.dtype)) for one, other in alike)
        return is_unchanged or not any(each.is_floating_point() for each in given[:1])

    def get_input_space(self) -> Space:
        if self.input_space is None:
            message = f"Nothing says what input {self.describe()} takes, since its dataset has no plain 'features'."
            advice = "Call it yourself, as a cost that is a function does, or give a TorchModel its input_space."
            raise InputError(f"{message} {advice}", self.module)
        return self.input_space

    def get_output_space(self) -> Space:
        if self.output_space is None:
            self.set_input_space(self.get_input_space())
        return super().get_output_space()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the module."""
        return self.module(*args, **kwargs)

    def fprop(self, state_below: Batch) -> Batch:
        """Return the module's output for a batch of the dataset's features. A tuple is its positional arguments."""
        if self.output_space is not None:
            return super().fprop(state_below)
        return self.module(*state_below) if isinstance(state_below, tuple) else self.module(state_below)

    def get_logits(self, X: Batch) -> Batch:
        """Return what the module's own ``get_logits`` does, if it has one, and else its output."""
        own: Any = self.module
        return own.get_logits(X) if hasattr(own, "get_logits") else super().get_logits(X)

    def get_monitoring_data_specs(self) -> DataSpecs:
        return (Model if self.output_space is None else TorchModel).get_monitoring_data_specs(self)

    def get_monitoring_channels(self, data: Batch) -> dict[str, Any]:
        return {} if data is None else super().get_monitoring_channels(data)

    def named_modules(
        self, memo: set[nn.Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Module]]:
        """Yield the modules inside, under the names that they have in the module."""
        yield prefix, self
        yield from self.module.named_modules(memo, prefix, remove_duplicate)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Return the module's state dict, which a fresh instance of it can load."""
        return self.module.state_dict(*args, **kwargs)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Load a state dict of the module's."""
        return self.module.load_state_dict(state_dict, *args, **kwargs)

    def rename_state_keys(self, state_dict: dict[str, Any], prefix: str) -> None:
        for key in [key for key in state_dict if key.startswith(prefix)]:
            state_dict[f"{prefix}module.{key.removeprefix(prefix)}"] = state_dict.pop(key)

    def __getitem__(self, key: Any) -> Any:
        return self.module[key]  # type: ignore[index]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name) if self._forwards(name) else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self.is_built and self._forwards(name):
            setattr(self.module, name, value)
        else:
            super().__setattr__(name, value)

    def _forwards(self, name: str) -> bool:
        is_own = name[:2] == "__" or name in ("module", "monitor") or name in vars(self) or hasattr(type(self), name)
        return not is_own and is_built_module(self) and hasattr(own_modules(self).get("module"), name)


def as_model(model: object, owner: object) -> Model:
    """``model``, which ``owner`` was given, as one of ours. A plain PyTorch module is wrapped."""
    if isinstance(model, Model):
        return model
    if isinstance(model, nn.Module) and not isinstance(model, Trainable):
        return ModuleModel(model)
    advice = " Put a layer in an MLP." if isinstance(model, Trainable) else ""
    message = f"{type(owner).__name__} needs a Model or a PyTorch module, not {type(model).__name__}.{advice}"
    raise InputError(message, owner, "model")


def name_model(model: object) -> str:
    """The name of its class, which for a plain module is not that of the wrapper."""
    return type(model.module if isinstance(model, ModuleModel) else model).__name__
