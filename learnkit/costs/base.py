"""The base of all costs."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from learnkit._support.classes import is_ours
from learnkit.costs.survey import Survey
from learnkit.engine import Hyperparameter
from learnkit.errors import InputError
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, NullSpace
from learnkit.storage import Stateful
from learnkit.storage.attributes import list_unstored

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclasses.dataclass
class FixedVarDescr:
    """Values that stay fixed while one batch is used, such as a noise mask during a line search.

    ``fixed_vars`` reach the cost's methods as keyword arguments. Each of ``on_load_batch`` is called with
    the nested batch, once, before the step; it should change those tensors in place.
    """

    fixed_vars: dict[str, Any] = dataclasses.field(default_factory=dict)
    on_load_batch: list[Callable[[Batch], object]] = dataclasses.field(default_factory=list)


class Gradients(dict[Tensor, Tensor]):
    """Gradients by parameter that remember the value of their cost, so that none need compute it again."""

    value: Tensor | None = None
    unused: frozenset[Tensor] = frozenset()
    """The parameters that the value does not depend on. Their zeros are for users' code, and are no step's input."""


class Cost(Stateful):
    """An objective, in plain PyTorch. A subclass need not call ``super().__init__()``.

    Define :meth:`get_data_specs` (usually by a mixin), and one of :meth:`expr`, :meth:`cost_per_example`
    and, for a cost that has no value, :meth:`get_gradients`. An ``nn.Parameter`` or ``nn.Module``
    among its attributes is trained along with the model, and saved in the checkpoint.
    """

    supervised = False
    """Whether :class:`DefaultDataSpecsMixin` asks for targets too."""
    term_name: str | None = None
    """What a :class:`SumOfCosts` adds to the name of this term's channel."""
    is_mean: bool | None = None
    """Whether its value and gradients on a batch are the means of those on the examples, with the model it is used on.

    Only such a cost can be computed in parts, for ``accumulate`` or several processes. If this is ``None``, each batch
    is checked, which takes two more forward passes.
    """
    _is_autograd = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Several of learnkit's costs have a quicker way to their mean, which would pass a new cost per example by.
        if not is_ours(cls.cost_per_example) and getattr(cls.expr, "is_shortcut", False):
            cls.expr = Cost.expr  # type: ignore[method-assign]

    def setup(self, model: Any, dataset: Any = None) -> None:
        """Called once before training, when the model has its parameters. ``dataset`` is the training set."""
        for cost in self.get_inner_costs():
            cost.setup(model, dataset)

    def get_data_specs(self, model: Any) -> DataSpecs:
        """The spaces and sources of the ``data`` that the other methods get."""
        raise InputError(
            f"{type(self).__name__} does not say what data it needs. Define get_data_specs, or list "
            "DefaultDataSpecsMixin or NullDataSpecsMixin ahead of Cost among its bases.",
            self,
        )

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor | None:
        """The value on a batch, as a scalar tensor; ``None`` if it cannot be computed."""
        if type(self).cost_per_example is Cost.cost_per_example:
            return None
        return self.cost_per_example(model, data, **kwargs).mean()

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        """A vector of the cost of each example, whose mean is :meth:`expr`."""
        raise InputError(f"{type(self).__name__} has no cost per example.", self)

    def get_gradients(
        self, model: Any, data: Batch, **kwargs: Any
    ) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        """Two dicts keyed by tensor: the gradient of each parameter, and new values for any other state."""
        return differentiate(self, self.expr(model, data, **kwargs), model), {}

    def get_monitoring_channels(self, model: Any, data: Batch, **kwargs: Any) -> dict[str, Any]:
        """Further values to record for each monitoring dataset."""
        return {}

    def get_fixed_var_descr(self, model: Any, data: Batch) -> FixedVarDescr:
        """Called once, with a sample batch."""
        return FixedVarDescr()

    def check_fit(self, model: Any, survey: Survey) -> None:
        """Raise ``InputError`` if the model's output cannot fit the data under this cost.

        :meta private:
        """

    def is_stochastic(self) -> bool:
        """Whether two calls on the same batch can give different values."""
        return any(cost.is_stochastic() for cost in self.get_inner_costs())

    def declares_mean(self) -> bool:
        """A class speaks for itself, and not for a subclass that computes something else.

        :meta private:
        """
        for namespace in map(vars, (self, *type(self).__mro__)):
            if "is_mean" in namespace or namespace.keys() & {"expr", "cost_per_example", "get_gradients"}:
                return bool(namespace.get("is_mean"))
        return False

    def can_share(self) -> bool:
        """Whether it runs only learnkit's code around a forward pass, so that others may have that pass too.

        :meta private:
        """
        return is_ours(self) and all(cost.can_share() for cost in self.get_inner_costs())

    def get_inner_costs(self) -> list["Cost"]:
        return [member for _, member in _members(self) if isinstance(member, Cost)]

    def get_modules(self) -> list[nn.Module]:
        """The PyTorch modules among this cost's attributes, and those of the costs within it.

        :meta private:
        """
        own = [member for _, member in _members(self) if isinstance(member, nn.Module)]
        return [*own, *(module for cost in self.get_inner_costs() for module in cost.get_modules())]

    def get_members(self) -> dict[str, nn.Module | Tensor]:
        """The modules, parameters and other tensors among the attributes of this cost and those within it.

        :meta private:
        """
        found: dict[str, nn.Module | Tensor] = {}
        machinery = list_unstored(type(self))
        for name, member in _members(self, Tensor):
            if isinstance(member, Cost):
                found |= {f"{name}.{key}": inner for key, inner in member.get_members().items()}
            elif name.partition(".")[0] not in machinery and not isinstance(
                getattr(type(self), name, None), Hyperparameter
            ):
                found[name] = member
        return found

    def get_named_params(self) -> dict[str, nn.Parameter]:
        """The parameters among this cost's attributes, and those of the costs within it."""
        found: dict[str, nn.Parameter] = {}
        for name, member in _members(self):
            if isinstance(member, nn.Parameter):
                found[name] = member
            elif isinstance(member, Cost | nn.Module):
                inner = member.get_named_params().items() if isinstance(member, Cost) else member.named_parameters()
                found |= {f"{name}.{key}": parameter for key, parameter in inner}
        return found

    def get_params(self) -> list[nn.Parameter]:
        return list(self.get_named_params().values())


class NullDataSpecsMixin:
    """For a cost that needs no data; its ``data`` is ``None``."""

    def get_data_specs(self, model: Any) -> DataSpecs:
        return NullSpace(), ""


class DefaultDataSpecsMixin:
    """For a cost whose ``data`` is the model's input, or ``(input, targets)`` if it is ``supervised``."""

    supervised: bool

    def get_data_specs(self, model: Any) -> DataSpecs:
        if not self.supervised:
            return model.get_input_space(), model.get_input_source()
        space = CompositeSpace([model.get_input_space(), model.get_target_space()])
        return space, (model.get_input_source(), model.get_target_source())


def shortcut(expr: Method) -> Method:
    """Marks an ``expr`` that does not call ``cost_per_example``, and so does not serve a subclass that changes that."""
    vars(expr)["is_shortcut"] = True
    return expr


def check_fit(cost: Cost, model: Any, survey: Survey) -> None:
    """:meth:`Cost.check_fit`, unless a subclass computes something else, which may suit other data."""
    methods = (cost.get_data_specs, cost.expr, cost.cost_per_example, getattr(cost, "loss", None))
    if all(is_ours(method) for method in methods if callable(method)):
        cost.check_fit(model, survey)


def check_last_layer(model: Any, survey: Survey) -> None:
    """:meth:`Cost.check_fit` for a cost that the model's last layer defines."""
    if hasattr(model, "check_targets"):
        if any(getattr(layer, "no_affine", False) for layer in model.modules()):  # Any other makes its own logits.
            survey.find_bounds(model)
        for Y in survey.read((model.get_target_space(), model.get_target_source())):
            model.check_targets(Y)


def has_own_gradients(cost: Cost) -> bool:
    """Whether they, or those of a cost within it, may be other than autograd's of its value."""
    definer = next(kind for kind in type(cost).__mro__ if "get_gradients" in vars(kind))
    return not vars(definer).get("_is_autograd") or any(map(has_own_gradients, cost.get_inner_costs()))


def follows_own_value(cost: Cost) -> bool:
    """For a user's subclass of a sum or a wrapper, with a value of its own: whether autograd can take its gradients."""
    ours = next(kind for kind in type(cost).__mro__ if is_ours(kind) and "get_gradients" in vars(kind))
    if vars(ours).get("_is_autograd") and not any(map(has_own_gradients, cost.get_inner_costs())):
        return True
    if is_ours(cost.get_gradients):
        message = f"{type(cost).__name__} changes the value of a cost that makes its own gradients or keeps state."
        raise InputError(f"{message} Define get_gradients too, or training would not follow the new value.", cost)
    return False


def compute_gradients(value: Tensor, parameters: Iterable[Tensor], keep_graph: bool = True) -> Gradients:
    """The gradient of a scalar ``value`` for each of the ``parameters``, as :meth:`Cost.get_gradients` returns them.

    Frozen ones are left out, those that it does not depend on get zeros, and none is sparse. With ``keep_graph``,
    another value from the same forward pass can be differentiated afterwards.
    """
    if value.numel() != 1:
        raise InputError(f"A gradient is that of one number, not of shape {tuple(value.shape)}. Take the mean.")
    moving = [each for each in parameters if each.requires_grad]
    found = torch.autograd.grad(value, moving, retain_graph=keep_graph, allow_unused=True) if moving else ()
    gradients = Gradients()
    for parameter, gradient in zip(moving, found, strict=True):
        if gradient is None:
            gradients[parameter] = torch.zeros_like(parameter)
            gradients.unused |= {parameter}
        else:
            gradients[parameter] = gradient.to_dense() if gradient.is_sparse else gradient
    return gradients


def differentiate(cost: Cost, value: Any, model: Any) -> Gradients:
    """The gradients of ``value`` for all that is being trained, in the model and in ``cost``."""
    return differentiate_for(cost, value, unique([*model.get_params(), *cost.get_params()]))


def differentiate_for(cost: Cost, value: Any, candidates: Iterable[Tensor]) -> Gradients:
    """:func:`differentiate`, for those who have the parameters at hand."""
    parameters = [each for each in candidates if each.requires_grad]
    if not (isinstance(value, Tensor) and value.numel() == 1 and value.requires_grad and parameters):
        raise InputError(f"{type(cost).__name__}{_find_fault(value)}", cost)
    gradients = compute_gradients(value, parameters, keep_graph=False)
    gradients.value = value
    return gradients


def find_unused(*terms: Mapping[Tensor, Tensor]) -> frozenset[Tensor]:
    """The parameters that the gradients of the ``terms`` of a sum hold, but that none of the terms depends on."""
    held = {parameter for term in terms for parameter in term}
    return frozenset(held.difference(*(term.keys() - getattr(term, "unused", ()) for term in terms)))


def unique(tensors: Sequence[Tensor]) -> list[Tensor]:
    return list(dict(zip(map(id, tensors), tensors, strict=True)).values())


def _find_fault(value: Any) -> str:
    if value is None:
        return " has no value and no gradients. Return a value from expr, or define get_gradients."
    if not isinstance(value, Tensor):
        return f".expr must return a tensor, but it returned {type(value).__name__}."
    if value.numel() != 1:
        return f".expr must return one number, but its result has shape {tuple(value.shape)}. Take the mean."
    return "'s value depends on no parameter that is being trained. Look for detach, no_grad or frozen parameters."


def _members(cost: Cost, tensors: type[Tensor] = nn.Parameter) -> Iterator[tuple[str, Any]]:
    kinds = (Cost, nn.Module, tensors)
    for name, value in vars(cost).items():
        if isinstance(value, kinds):
            yield name, value
        elif isinstance(value, list | tuple | dict):
            items: Iterable[tuple[Any, Any]] = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{name}.{key}", item) for key, item in items if isinstance(item, kinds))
    if isinstance(cost, nn.Module):
        yield from [*cost.named_parameters(recurse=False), *cost.named_children()]


def require_cost(value: Any, owner: object, argument: str) -> Cost:
    if not isinstance(value, Cost):
        raise InputError(f"{type(owner).__name__} needs a Cost in `{argument}`, not {value!r}.", owner, argument)
    return value
