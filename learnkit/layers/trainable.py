"""What layers and models have in common: spaces, parameters, constraints and statistics."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from learnkit._support.memory import claim_weights
from learnkit._support.torch_private import own_modules, own_parameters
from learnkit.engine.sharing import list_parameters
from learnkit.errors import InputError
from learnkit.spaces import Batch, Space
from learnkit.spaces.arrays import as_array, as_tensor
from learnkit.spaces.brief import abbreviate


class Trainable(nn.Module):
    """An ``nn.Module`` that knows its spaces. A subclass need not call ``super().__init__()``."""

    input_space: Space | None = None
    output_space: Space | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        nn.Module.__init__(instance)
        return instance

    def fprop(self, state_below: Batch) -> Batch:
        """Compute the output for a batch: the forward pass.

        Calling the module calls this. A subclass defines either this or ``forward``.

        Args:
            state_below: A batch in the input space, such as a tensor of shape ``(batch, features)``.

        Returns:
            A batch in the output space.
        """
        if type(self).forward is Trainable.forward:
            raise NotImplementedError(f"{type(self).__name__} must define fprop.")
        return self(state_below)

    def forward(self, *args: Any, **kwargs: Any) -> Batch:
        """Call :meth:`fprop`, so that ``module(batch)`` works as it does for any PyTorch module."""
        return self.fprop(*args, **kwargs)

    def get_input_space(self) -> Space:
        """Return the space of the batches that it takes. It raises ``InputError`` if that is not known yet."""
        return self._require_space(self.input_space, "input_space")

    def get_output_space(self) -> Space:
        """Return the space of the batches that it gives. It raises ``InputError`` if that is not known yet."""
        return self._require_space(self.output_space, "output_space")

    def get_target_space(self) -> Space:
        """Return the space in which costs want the targets. By default it is the output space."""
        return self.get_output_space()

    def get_params(self) -> list[nn.Parameter]:
        """Return the parameters to train. Those whose ``requires_grad`` is off are listed, but stay as they are."""
        return list_parameters(self)

    def get_named_params(self) -> dict[str, nn.Parameter]:
        """Return :meth:`get_params` under names such as ``h0.W``, which are those used in configs and files."""
        names = {parameter: name for name, parameter in self.named_parameters()}
        return {names.get(parameter, f"param_{index}"): parameter for index, parameter in enumerate(self.get_params())}

    def get_param_values(self) -> list[np.ndarray]:
        """Return copies of the parameters as NumPy arrays, in the order of :meth:`get_params`."""
        return [as_array(parameter).copy() for parameter in self.get_params()]

    def set_param_values(self, values: Sequence[Any]) -> None:
        """Copy ``values``, a list of arrays, into the parameters, in the order of :meth:`get_params`."""
        wanted = [tuple(parameter.shape) for parameter in self.get_params()]
        given = [np.shape(v) for v in values]
        if wanted != [tuple(shape) for shape in given]:
            raise InputError(f"The parameters have shapes {wanted}, but the values have {given}.")
        with torch.no_grad():
            for parameter, value in zip(self.get_params(), values, strict=True):
                parameter.copy_(as_tensor(value))

    def get_param_vector(self) -> np.ndarray:
        """Return a copy of all the parameters, flattened and joined into one NumPy vector."""
        return np.concatenate([value.ravel() for value in self.get_param_values()] or [np.zeros(0)])

    def set_param_vector(self, vector: Any) -> None:
        """Copy ``vector``, which is laid out as :meth:`get_param_vector` returns it, into the parameters."""
        parameters = self.get_params()
        values = as_tensor(vector)
        sizes = [parameter.numel() for parameter in parameters]
        if values.shape != (sum(sizes),):
            raise InputError(f"There are {sum(sizes)} parameters, but the vector has shape {tuple(values.shape)}.")
        parts = zip(values.split(sizes), parameters, strict=True)
        self.set_param_values([part.reshape(parameter.shape) for part, parameter in parts])

    def get_weights(self) -> np.ndarray:
        """Return a copy of the first parameter that has two axes or more, as a NumPy array."""
        for parameter in self.get_params():
            if parameter.ndim > 1:
                return as_array(parameter).copy()
        raise InputError(f"{type(self).__name__} has no weights.", self)

    def get_decayed_weights(self) -> list[Tensor]:
        """Return the parameters that weight decay acts on. By default those are all but vectors, such as biases."""
        if self.get_parts():
            return list(dict.fromkeys(_find_weights(self)))
        return [parameter for parameter in self.get_params() if parameter.ndim > 1]

    def get_lr_scalers(self) -> dict[Tensor, float]:
        """Return a factor for the learning rate of each parameter that has one, keyed by the parameter."""
        return {parameter: scale for part in self.get_parts() for parameter, scale in part.get_lr_scalers().items()}

    def enforce_constraints(self) -> None:
        """Bring the parameters within their limits, in place.

        Training calls this after every step, unless all the parameters are frozen.
        """
        for part in self.get_parts():
            constrain(part)

    def get_parameter_channels(self) -> dict[str, Any]:
        """Return the monitored values that need no data, such as norms of weights, as scalar tensors by name.

        They are computed once for each record of the monitor.
        """
        return {}

    def get_parts(self) -> list["Trainable"]:
        """Return the layers and models directly inside this one, looking through PyTorch's containers."""
        return _find_parts(self)

    def extra_repr(self) -> str:
        """Give the sizes of an example going in and coming out, as in ``8x8x1 -> 10``, for printing."""
        if self.input_space is None or self.output_space is None:
            return ""
        return f"{abbreviate(self.input_space)} -> {abbreviate(self.output_space)}"

    def __sklearn_clone__(self) -> Self:
        """Without this, scikit-learn takes whatever has ``get_params`` for an estimator, and fails to copy it."""
        return copy.deepcopy(self)

    def _require_space(self, space: Space | None, name: str) -> Space:
        if space is None:
            raise InputError(
                f"{type(self).__name__} has no {name} yet. Set one, or let an algorithm's setup bind it to a dataset.",
                self,
            )
        return space


def constrain(part: Trainable) -> None:
    """Enforce its constraints, unless it is frozen."""
    if _is_learning(part) is not False:
        part.enforce_constraints()


def _is_learning(module: nn.Module) -> bool | None:
    """Whether any of its parameters is not frozen; ``None`` if it has none. It runs each step, so it stops early."""
    found = None
    for parameter in own_parameters(module).values():
        if parameter is not None:
            if parameter.requires_grad:
                return True
            found = False
    for child in own_modules(module).values():
        inner = None if child is None else _is_learning(child)
        if inner:
            return True
        if inner is False:
            found = False
    return found


def _find_parts(module: nn.Module) -> list[Trainable]:
    parts: list[Trainable] = []
    for child in own_modules(module).values():
        if isinstance(child, Trainable):
            parts.append(child)
        elif child is not None:
            parts += _find_parts(child)
    return parts


def _find_weights(module: nn.Module) -> list[Tensor]:
    """The matrices and kernels of ``module`` and the plain modules in it. Its parts say which of theirs count."""
    weights: list[Tensor] = [each for each in own_parameters(module).values() if each is not None and each.ndim > 1]
    for child in module.children():
        weights += child.get_decayed_weights() if isinstance(child, Trainable) else _find_weights(child)
    return weights


def defines_fprop(module: Trainable) -> bool:
    """Whether it has a forward pass. A model that only its cost ever runs may have none."""
    return type(module).fprop is not Trainable.fprop or type(module).forward is not Trainable.forward


def make_parameter(values: Any) -> nn.Parameter:
    """A new parameter in the working precision."""
    claim_weights(np.shape(values))
    return nn.Parameter(torch.tensor(np.array(as_array(values), order="C"), dtype=torch.get_default_dtype()))
