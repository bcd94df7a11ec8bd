"""The two sides of a GAN's game."""

from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit.costs.base import Cost, DefaultDataSpecsMixin, differentiate
from learnkit.costs.bounds import require_logits
from learnkit.costs.survey import Survey
from learnkit.errors import InputError
from learnkit.spaces import Batch


class _Side(DefaultDataSpecsMixin, Cost):
    """A cost that moves one half of a GAN only. The other half must never learn to help its opponent.

    Args:
        loss: Which of the two formulas above to use. Give both halves of the GAN the same.
    """

    side: ClassVar[str]

    @checked
    def __init__(self, loss: Literal["non_saturating", "hinge"] = "non_saturating") -> None:
        self.loss = loss

    def setup(self, model: Any, dataset: Any = None) -> None:
        if not all(hasattr(model, name) for name in ("generator", "discriminator", "generate", "sample_noise")):
            raise InputError(f"{type(self).__name__} needs a GAN, not {type(model).__name__}.", self)

    def check_fit(self, model: Any, survey: Survey) -> None:
        remedy = "End the discriminator with a linear layer."
        require_logits(survey.find_bounds(model), "sigmoid", type(self).__name__, remedy, model, "discriminator")

    def get_gradients(
        self, model: Any, data: Batch, **kwargs: Any
    ) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        half = model.get_submodule(self.side)
        if not any(parameter.requires_grad for parameter in half.get_params()):
            message = f"{type(self).__name__} trains the {self.side}, but none of its parameters may move."
            raise InputError(f"{message} Give this cost's Player `parameters: {self.side}.*`.", self)
        return differentiate(self, self.expr(model, data, **kwargs), half), {}

    def is_stochastic(self) -> bool:
        return True

    def _make_fakes(self, model: Any, data: Batch) -> Tensor:
        """Generate as many examples as ``data`` has."""
        fakes: Tensor = model.generate(model.sample_noise(model.get_input_space().count_examples(data)))
        return fakes


class DiscriminatorCost(_Side):
    """The loss of a GAN's discriminator, which learns to score real examples high and generated ones low.

    With ``real`` and ``fake`` the logits that it gives an example of each, the cost is the mean of::

        non_saturating:  softplus(-real) + softplus(fake)
        hinge:           relu(1 - real) + relu(1 + fake)

    The first is the cross-entropy of telling them apart. The data is a batch of real examples, and as many are
    generated. It has gradients for the discriminator only. Give it to one ``Player`` of
    :class:`~learnkit.algorithms.Alternating`, and :class:`GeneratorCost` to the other.

    Example:
        A discriminator that scores everything 0 cannot tell them apart, which costs ``2 * log(2)``.

        >>> import torch
        >>> from learnkit.costs import DiscriminatorCost
        >>> from learnkit.layers import Linear
        >>> from learnkit.models import GAN, MLP
        >>> gan = GAN(generator=MLP([Linear(dim=2)], nvis=3), discriminator=MLP([Linear(dim=1, irange=0.0)], nvis=2))
        >>> round(DiscriminatorCost().expr(gan, torch.ones(5, 2)).item(), 4)
        1.3863
    """

    side = "discriminator"

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        with torch.no_grad():
            fakes = self._make_fakes(model, data)
        real = model.fprop(data)[:, 0]
        fake = model.fprop(fakes)[:, 0]
        if self.loss == "hinge":
            return F.relu(1 - real) + F.relu(1 + fake)
        return -F.logsigmoid(real) - F.logsigmoid(-fake)


class GeneratorCost(_Side):
    """The loss of a GAN's generator, which learns to make examples that the discriminator scores high.

    With ``fake`` the logit that the discriminator gives a generated example, the cost is the mean of::

        non_saturating:  softplus(-fake)
        hinge:           -fake

    The data is a batch of real examples, which only tells how many to generate. It has gradients for the generator
    only. Give it to one ``Player`` of :class:`~learnkit.algorithms.Alternating`, and :class:`DiscriminatorCost` to the
    other.

    Example:
        >>> import torch
        >>> from learnkit.costs import GeneratorCost
        >>> from learnkit.layers import Linear
        >>> from learnkit.models import GAN, MLP
        >>> gan = GAN(generator=MLP([Linear(dim=2)], nvis=3), discriminator=MLP([Linear(dim=1)], nvis=2))
        >>> gradients, updates = GeneratorCost().get_gradients(gan, torch.ones(5, 2))
        >>> sorted(name for name, parameter in gan.named_parameters() if parameter in gradients)
        ['generator.y.W', 'generator.y.b']
    """

    side = "generator"

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        fake: Tensor = model.fprop(self._make_fakes(model, data))[:, 0]
        return -fake if self.loss == "hinge" else -F.logsigmoid(fake)
