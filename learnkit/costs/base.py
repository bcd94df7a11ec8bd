"""The base of all costs."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from learnkit._support.classes import is_ours
from learnkit._support.members import find_parts
from learnkit.costs.survey import Survey
from learnkit.engine import Hyperparameter
from learnkit.errors import InputError
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, NullSpace
from learnkit.spaces.raw import RAW_SPECS
from learnkit.storage import Stateful
from learnkit.storage.attributes import list_unstored

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclasses.dataclass
class FixedVarDescr:
    """The values that a cost holds fixed while one batch is in use, such as a random mask during a line search.

    :meth:`Cost.get_fixed_var_descr` returns one. It lets an algorithm that evaluates a batch several times, such as
    BGD, use a cost that would otherwise be noisy.

    Args:
        fixed_vars: The values by name. They reach the cost's ``expr``, ``get_gradients`` and
            ``get_monitoring_channels`` as keyword arguments.
        on_load_batch: Functions that are called once for each batch, with the cost's ``data``, before the cost is
            computed. They should change the fixed tensors in place.
    """

    fixed_vars: dict[str, Any] = dataclasses.field(default_factory=dict)
    on_load_batch: list[Callable[[Batch], object]] = dataclasses.field(default_factory=list)


class Gradients(dict[Tensor, Tensor]):
    """Gradients by parameter, with the ``value`` of their cost, so that it need not be computed again."""

    value: Tensor | None = None
    unused: frozenset[Tensor] = frozenset()
    """The parameters that the value does not depend on. Their zeros are for users' code, and are no step's input."""


class Cost(Stateful):
    """The base of all losses: an object that says what data it needs, and computes the number to minimise.

    A cost is plain PyTorch on real tensors. It is given the model and not just its output, so it can run the model as
    often as it likes, or read its layers and weights. Give it to an algorithm as ``cost``. To write one:

    1. **Say what data it needs.** List :class:`DefaultDataSpecsMixin` ahead of ``Cost`` among the bases, and ``data``
       is the input ``X``, or ``(X, y)`` if you set ``supervised = True``. With :class:`NullDataSpecsMixin` it is
       ``None``. For anything else, define :meth:`get_data_specs`. If you say nothing, ``data`` is the batch as
       the dataset gives it.
    2. **Compute it.** Define :meth:`expr` for the value on a batch, or :meth:`cost_per_example` for a vector whose mean
       is that value. Autograd does the rest. A cost with no value, such as contrastive divergence, defines
       :meth:`get_gradients` instead.
    3. **Try it** with :func:`learnkit.testing.check_cost`.

    The rest is optional: :meth:`setup` makes what depends on the model or the data, and :meth:`get_monitoring_channels`
    records more than the value. There is nothing to register, and no need to call ``super().__init__()``. Attributes
    are saved in the checkpoint, and an ``nn.Parameter`` or ``nn.Module`` among them is trained along with the model. To
    add costs up, use :class:`SumOfCosts`; to change one, subclass :class:`CostWrapper`.

    Attributes:
        supervised: Whether :class:`DefaultDataSpecsMixin` asks for the targets too. It is false by default.
        term_name: What a :class:`SumOfCosts` adds to the name of this term's channel, as in ``term_1_weight_decay``.
        is_mean: Whether the value and gradients on a batch are the means of those on its examples, with the model that
            it is used on. Only such a cost can be computed in parts, for ``accumulate`` or several processes. By
            default it is ``None``, and each batch that is divided is checked, which takes two more forward passes.

    Example:
        The focal loss, which counts well classified examples less. The labels arrive one-hot.

        >>> import torch
        >>> from learnkit.costs import Cost, DefaultDataSpecsMixin
        >>> class Focal(DefaultDataSpecsMixin, Cost):
        ...     supervised = True
        ...
        ...     def __init__(self, gamma=2.0):
        ...         self.gamma = gamma
        ...
        ...     def cost_per_example(self, model, data):
        ...         X, y = data  # (examples, features) and (examples, classes)
        ...         log_p = (y * model.get_logits(X).log_softmax(1)).sum(1)
        ...         return -((1 - log_p.exp()) ** self.gamma) * log_p

        Call it by hand. With weights of zero, each of two classes gets 0.5, so it is ``0.25 * log(2)``.

        >>> from learnkit.models import SoftmaxRegression
        >>> model = SoftmaxRegression(n_classes=2, nvis=3, irange=0.0)
        >>> X, y = torch.ones(1, 3), torch.tensor([[1.0, 0.0]])
        >>> round(Focal().expr(model, (X, y)).item(), 4)
        0.1733

        Train with it:

        >>> from learnkit import Train
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.termination import EpochCounter
        >>> digits, model = Digits("train"), SoftmaxRegression()
        >>> algorithm = SGD(0.5, Focal(), 100, monitoring_dataset=digits, termination_criterion=EpochCounter(2))
        >>> Train(digits, model, algorithm).main_loop()
        >>> [round(value, 1) for value in model.monitor.channels["objective"].val_record]
        [2.0, 0.8, 0.5]
    """

    supervised = False
    term_name: str | None = None
    is_mean: bool | None = None
    _is_autograd = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Several of learnkit's costs have a quicker way to their mean, which would pass a new cost per example by.
        if not is_ours(cls.cost_per_example) and getattr(cls.expr, "is_shortcut", False):
            cls.expr = Cost.expr  # type: ignore[method-assign]

    def setup(self, model: Any, dataset: Any = None) -> None:
        """Prepare for training: make parameters or state whose size depends on the model, or read the dataset.

        It is called once, before the first step. By default it sets up the costs among this one's attributes, so if it
        has any, call ``super().setup(model, dataset)`` too.

        Args:
            model: The model, which has its parameters by now.
            dataset: The training set, or ``None`` if there is none.
        """
        for cost in self.get_inner_costs():
            cost.setup(model, dataset)

    def get_data_specs(self, model: Any) -> DataSpecs:
        """Return the pair ``(space, source)`` that says what ``data`` the other methods get.

        By default they get the whole batch, as the dataset gives it. A cost that asks for spaces suits any dataset.
        A source names a part of the dataset, such as ``"features"`` or ``"targets"``, and its space says how a batch of
        that is laid out. For a tuple of tensors, give a ``CompositeSpace`` and a tuple of sources. This asks for the
        input, and for labels as integers of shape (examples, 1)::

            return CompositeSpace([model.get_input_space(), IndexSpace(10, 1)]), ("features", "targets")

        Args:
            model: The model that is trained, which knows its own input and target spaces.
        """
        if isinstance(self, DefaultDataSpecsMixin | NullDataSpecsMixin):
            raise InputError(f"{type(self).__name__} must list its mixin ahead of Cost among its bases.", self)
        return RAW_SPECS

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor | None:
        """Return the value to minimise on one batch. By default it is the mean of :meth:`cost_per_example`.

        It is called in training mode for each step, and in evaluation mode on the monitoring datasets, where it is
        recorded as the ``objective``.

        Args:
            model: The model. ``model.fprop(X)`` is its output, and for an MLP ``model.get_logits(X)`` and
                ``model.get_layer_output(X, name)`` reach inside.
            data: The batch that :meth:`get_data_specs` asks for: a tensor, a tuple of them, or ``None``. It is on the
                model's device.
            **kwargs: The fixed variables of :meth:`get_fixed_var_descr`. A cost that has none can leave this out.

        Returns:
            A tensor of shape ``()``, or ``None`` if the cost has gradients but no value.
        """
        if type(self).cost_per_example is Cost.cost_per_example:
            return None
        return self.cost_per_example(model, data, **kwargs).mean()

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        """Return the cost of each example, as a tensor of shape ``(examples,)`` whose mean is :meth:`expr`.

        It takes the same arguments as :meth:`expr`.
        """
        raise InputError(f"{type(self).__name__} has no cost per example.", self)

    def get_gradients(
        self, model: Any, data: Batch, **kwargs: Any
    ) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        """Return the gradients on one batch. By default they are autograd's, of :meth:`expr`.

        Define it for a cost that has no value, or one that keeps state from batch to batch. :func:`compute_gradients`
        makes the first dict. It takes the same arguments as :meth:`expr`.

        Returns:
            Two dicts keyed by tensor. The first has the gradient of each parameter, in that parameter's shape. The
            second has new values for any tensors of state, which are copied into them with the step.
        """
        return differentiate(self, self.expr(model, data, **kwargs), model), {}

    def get_monitoring_channels(self, model: Any, data: Batch, **kwargs: Any) -> dict[str, Any]:
        """Return further quantities to record on each monitoring dataset. By default there are none.

        It takes the same arguments as :meth:`expr`.

        Returns:
            A dict from names to the values on this batch. A tensor of shape ``()`` is averaged over the dataset, and
            recorded as ``<dataset>_<name>``. For another reduction, or a score that should rise, wrap it in
            :class:`~learnkit.monitoring.Reduced`.
        """
        return {}

    def get_fixed_var_descr(self, model: Any, data: Batch) -> FixedVarDescr:
        """Return the values to hold fixed while one batch is in use. By default there are none.

        It is called once, before training, with a sample batch as ``data``. See :class:`FixedVarDescr`.
        """
        return FixedVarDescr()

    def check_fit(self, model: Any, survey: Survey) -> None:
        """Raise ``InputError`` if the model's output cannot fit the data under this cost.

        :meta private:
        """

    def is_stochastic(self) -> bool:
        """Return whether two calls on the same batch can give different values, as with dropout.

        A cost that draws random numbers should return true, since a line search cannot work with it. Draw them with
        ``torch.rand`` and the like: the run seeds the global generators, and saves their state.
        """
        return any(cost.is_stochastic() for cost in self.get_inner_costs())

    def declares_mean(self) -> bool:
        """Whether ``is_mean`` is true, and was not inherited from a class that computes something else.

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
        """Return the costs among this one's attributes, such as the terms of a sum."""
        return [cost for _, cost in find_parts(self, Cost)]

    def get_modules(self) -> list[nn.Module]:
        """The PyTorch modules among this cost's attributes, and those of the costs within it.

        :meta private:
        """
        own = [module for _, module in find_parts(self, nn.Module)]
        return [*own, *(module for cost in self.get_inner_costs() for module in cost.get_modules())]

    def get_members(self) -> dict[str, nn.Module | Tensor]:
        """The modules, parameters and other tensors among the attributes of this cost and those within it.

        :meta private:
        """
        found: dict[str, nn.Module | Tensor] = {}
        machinery = list_unstored(type(self))
        for name, member in find_parts(self, (Cost, nn.Module, Tensor)):
            is_hyperparameter = isinstance(getattr(type(self), name, None), Hyperparameter)
            if isinstance(member, Cost):
                found |= {f"{name}.{key}": inner for key, inner in member.get_members().items()}
            elif name.partition(".")[0] not in machinery and not is_hyperparameter:
                found[name] = member
        return found

    def get_named_params(self) -> dict[str, nn.Parameter]:
        """Return the parameters among the attributes of this cost and of the costs within it, by name."""
        found: dict[str, nn.Parameter] = {}
        for name, member in find_parts(self, (Cost, nn.Module, nn.Parameter)):
            if isinstance(member, nn.Parameter):
                found[name] = member
            elif isinstance(member, Cost | nn.Module):
                inner = member.get_named_params().items() if isinstance(member, Cost) else member.named_parameters()
                found |= {f"{name}.{key}": parameter for key, parameter in inner}
        return found

    def get_params(self) -> list[nn.Parameter]:
        """Return the parameters of :meth:`get_named_params` as a list. They are trained along with the model's."""
        return list(self.get_named_params().values())


class NullDataSpecsMixin:
    """A mixin for a cost that needs no data, such as a penalty on the weights.

    List it ahead of :class:`Cost` among the bases. The cost's methods then get ``None`` as their ``data``.
    """

    def get_data_specs(self, model: Any) -> DataSpecs:
        return NullSpace(), ""


class DefaultDataSpecsMixin:
    """A mixin that gives a cost the model's input, and the targets too if the cost is ``supervised``.

    List it ahead of :class:`Cost` among the bases. The ``data`` of the cost's methods is then ``X``, or with
    ``supervised = True`` the pair ``(X, y)``. ``X`` is ready for ``model.fprop``, and ``y`` is in the model's target
    space: for a classifier, one-hot rows of shape (examples, classes).
    """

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
    """Check the targets against the model's last layer, for a cost which that layer defines."""
    if hasattr(model, "check_targets"):
        if any(getattr(layer, "no_affine", False) for layer in model.modules()):  # Any other makes its own logits.
            survey.find_bounds(model)
        for Y in survey.read((model.get_target_space(), model.get_target_source())):
            model.check_targets(Y)


def has_own_gradients(cost: Cost) -> bool:
    """Whether the gradients of ``cost``, or of a cost within it, may be other than autograd's of its value."""
    definer = next(kind for kind in type(cost).__mro__ if "get_gradients" in vars(kind))
    return not vars(definer).get("_is_autograd") or any(map(has_own_gradients, cost.get_inner_costs()))


def follows_own_value(cost: Cost) -> bool:
    """Whether autograd can give the gradients of a user's sum or wrapper that has redefined its value."""
    ours = next(kind for kind in type(cost).__mro__ if is_ours(kind) and "get_gradients" in vars(kind))
    if vars(ours).get("_is_autograd") and not any(map(has_own_gradients, cost.get_inner_costs())):
        return True
    if is_ours(cost.get_gradients):
        message = f"{type(cost).__name__} changes the value of a cost that makes its own gradients or keeps state."
        raise InputError(f"{message} Define get_gradients too, or training would not follow the new value.", cost)
    return False


def compute_gradients(value: Tensor, parameters: Iterable[Tensor], keep_graph: bool = True) -> Gradients:
    """Differentiate a number, and return the gradients as the dict that :meth:`Cost.get_gradients` needs.

    Args:
        value: A tensor with one element.
        parameters: What to differentiate by, such as ``model.get_params()``. Frozen ones are left out of the result,
            and those that ``value`` does not depend on get zeros.
        keep_graph: Keep autograd's graph, so that another value from the same forward pass can be differentiated.

    Returns:
        A dict from each parameter to its gradient, which is never sparse.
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
    """The gradients of ``value`` for those of the ``candidates`` that are not frozen. An error blames ``cost``."""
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
