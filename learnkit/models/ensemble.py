"""Several models that are trained side by side, and answer together."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from learnkit._support.arguments import BelowOne, Count, NonNegative, Positive, checked
from learnkit._support.logits import attach_logits, find_logits, is_softmax
from learnkit._support.nests import list_tensors, map_tensors
from learnkit.costs import Cost
from learnkit.datasets import Dataset, HeldOut, Split
from learnkit.datasets.derived import list_layers
from learnkit.engine import NoiseStream, Seed, make_rng
from learnkit.errors import InputError
from learnkit.layers import DropoutLayer
from learnkit.layers.base import ask_for_channels
from learnkit.models.base import Model
from learnkit.models.members import gather_members, reseed_unbuilt
from learnkit.models.mlp import MLP
from learnkit.spaces import Batch, DataSpecs, Space

DEFAULT_SEED = (2016, 12, 5)
Visit = tuple[Dataset, Callable[[], contextlib.AbstractContextManager[None]]]


class Ensemble(Model):
    """Several copies of a model, each with weights of its own, whose outputs are averaged.

    :class:`~learnkit.algorithms.SGD` trains each member on the cost by itself, just as it would train that model
    alone, but where it can in one batched computation. For small nets that takes a fraction of the time. On a
    :class:`~learnkit.datasets.Split` with ``bagging``, each member holds out its own share of the rows and keeps the
    weights that did best on those. The ``objective`` is the mean of the members' costs, and ``spread`` the standard
    deviation of their outputs. All other channels are those of the mean output.

    Args:
        member: The model, which may be any PyTorch module. Its copies are drawn afresh, by ``reset_parameters`` or
            as learnkit's layers draw. For a module that is drawn otherwise, or is pretrained, give the class or
            function that makes one. Or give a list of models, which are taken as they are.
        size: The number of members, unless a list is given.
        arguments: Keyword arguments for that class or function.
        rate_scales: Factors for the learning rate. The members take the items of this list and the next two in turn,
            starting again after the last.
        weight_decays: The share of its weights that a member loses at each step, per unit of learning rate, as in
            ``AdamW``. Biases are spared.
        tolerance: With bagging, the share by which later weights may do worse than a member's best, and still be kept.
            A few hundredths help, since a small share of rows is a noisy judge, and the mean forgives some overfitting.
        dropouts: The probability of *dropping* a value, for every ``DropoutLayer`` and ``nn.Dropout`` of a member.

    Attributes:
        members: The models.

    Example:
        >>> import torch
        >>> from learnkit.layers import Softmax, Tanh
        >>> from learnkit.models import MLP, Ensemble
        >>> ensemble = Ensemble(MLP([Tanh(8), Softmax(3)], nvis=2), size=4)
        >>> X = torch.ones(5, 2)
        >>> each = torch.stack([member(X) for member in ensemble.members])
        >>> torch.allclose(ensemble(X), each.mean(0)), torch.allclose(ensemble.deviation(X), each.std(0))
        (True, True)
    """

    _speaking = slice(None)
    """The members that answer."""

    @checked
    def __init__(
        self,
        member: nn.Module | Sequence[nn.Module] | Callable[..., nn.Module],
        size: Count = 8,
        *,
        arguments: Mapping[str, Any] | None = None,
        rate_scales: Sequence[Positive] = (),
        weight_decays: Sequence[NonNegative] = (),
        dropouts: Sequence[BelowOne] = (),
        tolerance: NonNegative = 0.0,
        seed: Seed | None = None,
    ) -> None:
        self.rng = make_rng(seed, DEFAULT_SEED)
        members = gather_members(member, arguments or {}, self._draw_seeds(size), self)
        if len(set(map(id, members))) < max(len(members), 1):
            raise InputError("The list of members needs a model of its own in each place.", self, "member")
        self.members = nn.ModuleList(members)
        self.rate_scales = list(itertools.islice(itertools.cycle(rate_scales or [1.0]), len(members)))
        self.weight_decays = list(itertools.islice(itertools.cycle(weight_decays or [0.0]), len(members)))
        self.tolerance = tolerance
        self.force_batch_size = self.first.force_batch_size
        self.input_source, self.target_source = self.first.get_input_source(), self.first.get_target_source()
        for each, probability in zip(members, itertools.cycle(dropouts)):
            self._set_dropout(each, float(probability))

    @property
    def first(self) -> Any:
        """:meta private:"""
        return self.members[0]

    @property
    def input_space(self) -> Space | None:  # type: ignore[override]
        """That of the members."""
        return self.first.input_space  # type: ignore[no-any-return]

    @property
    def output_space(self) -> Space | None:  # type: ignore[override]
        """That of the members."""
        return self.first.output_space  # type: ignore[no-any-return]

    @property
    def classifies(self) -> bool:
        """:meta private:"""
        return bool(getattr(self.first, "classifies", False))

    def bind(self, dataset: Dataset) -> None:
        members: list[Any] = list(self.members)
        for member, seed in zip(members, self._draw_seeds(len(members)), strict=True):
            reseed_unbuilt(member, seed)
            with NoiseStream("member", seed).once():
                member.bind(dataset)
            if member.output_space != self.output_space:
                message = f"The members must give like outputs, but have {self.output_space} and {member.output_space}."
                raise InputError(message, self, "member")
        if isinstance(dataset, Split) and dataset.is_bagging():
            dataset.share_out(len(members))

    def note_origin(self, dataset: Dataset) -> None:
        super().note_origin(dataset)
        for member in self.members if self.recipe is not None else ():
            vars(member)["prepared_by"] = "the recipe of its ensemble"

    def get_input_space(self) -> Space:
        return self.first.get_input_space()  # type: ignore[no-any-return]

    def get_output_space(self) -> Space:
        return [member.get_output_space() for member in self.list_speakers()][0]  # type: ignore[no-any-return]  # noqa: RUF015

    def get_target_space(self) -> Space:
        return self.first.get_target_space()  # type: ignore[no-any-return]

    def forward(self, *args: Any, **kwargs: Any) -> Batch:
        """Call each member, and return the mean of their outputs."""
        return _combine(_average, [member(*args, **kwargs) for member in self.list_speakers()])

    def fprop(self, state_below: Batch) -> Batch:
        """Return the mean of the members' outputs. For a classifier that is the mean of the probabilities."""
        return _combine(_average, [member.fprop(state_below) for member in self.list_speakers()])

    def deviation(self, X: Batch) -> Batch:
        """Return the sample standard deviation of the members' outputs for ``X``, in the shape of the output."""
        return _combine(_find_deviation, [member.fprop(X) for member in self.list_speakers()])

    def cost(self, Y: Batch, Y_hat: Batch) -> Tensor:
        """Return the loss that a member's last layer gives the output ``Y_hat`` for the targets ``Y``."""
        return self.first.cost(Y, Y_hat)  # type: ignore[no-any-return]

    def cost_per_example(self, Y: Batch, Y_hat: Batch) -> Tensor:
        """Return :meth:`cost` for each example."""
        return self.first.cost_per_example(Y, Y_hat)  # type: ignore[no-any-return]

    def cost_from_X(self, data: Batch) -> Tensor:
        """Return the :meth:`cost` of the mean output, for ``data`` that is a pair of inputs and targets."""
        return self.cost(data[1], self.fprop(data[0]))

    def get_default_cost(self) -> Cost:
        return self.first.get_default_cost()  # type: ignore[no-any-return]

    def get_monitoring_data_specs(self) -> DataSpecs:
        return self.first.get_monitoring_data_specs()  # type: ignore[no-any-return]

    def get_monitoring_channels(self, data: Batch) -> dict[str, Any]:
        sources = self.get_monitoring_data_specs()[1]
        if sources == (self.input_source, self.target_source):
            return self._describe_output(*data)
        return self._describe_output(data) if sources == self.input_source else {}

    def get_channels_without_targets(self) -> Callable[[Batch], dict[str, Any]] | None:
        return self.first.get_channels_without_targets() and self._describe_output

    def ends_in_softmax(self) -> bool:
        """:meta private:"""
        return isinstance(self.first, MLP) and self.first.ends_in_softmax()

    def get_parameter_channels(self) -> dict[str, Any]:
        """Return the means of the members' own."""
        members: list[Any] = list(self.members)
        return average_channels([member.get_parameter_channels() for member in members])

    def list_speakers(self) -> list[Any]:
        """The members that answer: all, but for rows that only some have held out.

        :meta private:
        """
        return list(self.members)[self._speaking]

    def list_visits(self, dataset: Any) -> list[Visit] | None:
        """If ``dataset`` has rows that were trained on, its parts, each with a block for a member that held it out.

        :meta private:
        """
        shared = [layer for layer in list_layers(dataset) if isinstance(layer, HeldOut) and layer.is_shared_out()]
        if not shared:
            return None
        if shared[0] is not dataset:
            raise InputError("Monitor the HeldOut of a Split with bagging itself, with nothing around it.", dataset)
        shares = shared[0].list_shares()
        return [
            (share, functools.partial(self.speaking, slice(index, index + 1))) for index, share in enumerate(shares)
        ]

    @contextlib.contextmanager
    def speaking(self, members: slice) -> Iterator[None]:
        """Within this block only these ``members`` answer.

        :meta private:
        """
        self._speaking = members
        try:
            yield
        finally:
            del self._speaking

    def _describe_output(self, X: Batch, targets: Batch = None) -> dict[str, Any]:
        outputs = [member.fprop(X) for member in self.list_speakers()]
        mean = _combine(_average, outputs)
        channels = {}
        if isinstance(self.first, MLP):
            channels = ask_for_channels(self.first.layers[-1], None, mean, targets)
        elif self.classifies and targets is not None:
            labels = targets[:, 0] if targets.shape[1] == 1 else targets.argmax(1)
            channels["misclass"] = (mean.argmax(1) != labels).to(mean.dtype).mean()
        if len(outputs) > 1:
            deviations = list_tensors(_combine(_find_deviation, outputs))
            channels["spread"] = torch.cat([each.flatten() for each in deviations]).mean()
        return channels

    def _draw_seeds(self, count: int) -> list[int]:
        return [int(seed) for seed in self.rng.randint(2**31, size=count)]

    def _set_dropout(self, member: Model, probability: float) -> None:
        layers = [each for each in member.modules() if isinstance(each, DropoutLayer | nn.Dropout)]
        if not layers:
            raise InputError("The member has no DropoutLayer, so dropouts would change nothing.", self, "dropouts")
        for layer in layers:
            vars(layer).update(
                {"p": probability} if isinstance(layer, nn.Dropout) else {"include_prob": 1 - probability}
            )


def average_channels(channels: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The mean of each that all of them have as a plain tensor."""
    names = [name for name in channels[0] if all(isinstance(each.get(name), Tensor) for each in channels)]
    return {name: _average([each[name] for each in channels]) for name in names}


def _combine(function: Callable[[Sequence[Tensor]], Tensor], outputs: Sequence[Batch]) -> Batch:
    """One output, with ``function`` of the members' tensors in each place."""
    combined = map(function, zip(*map(list_tensors, outputs), strict=True))
    return map_tensors(lambda _: next(combined), outputs[0])


def _average(outputs: Sequence[Tensor]) -> Tensor:
    """Probabilities keep logits, so that a loss on them stays exact. Integers, such as lengths, are the first's."""
    if len(outputs) == 1 or not outputs[0].is_floating_point():
        return outputs[0]
    mean = torch.stack(list(outputs)).mean(0)
    found = [each for each in map(find_logits, outputs) if each is not None]
    if len(found) < len(outputs):
        return mean
    logits = torch.stack(found)
    if is_softmax(outputs[0]):
        return attach_logits(mean, logits.log_softmax(-1).logsumexp(0) - math.log(len(found)), is_softmax=True)
    return attach_logits(mean, F.logsigmoid(logits).logsumexp(0) - F.logsigmoid(-logits).logsumexp(0))


def _find_deviation(outputs: Sequence[Tensor]) -> Tensor:
    stacked = torch.stack(list(outputs))
    return stacked.std(0) if len(outputs) > 1 and stacked.is_floating_point() else torch.zeros_like(stacked[0])
