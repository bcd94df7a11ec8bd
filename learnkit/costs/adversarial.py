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
    """A cost that moves one half of a GAN only. The other half must never learn to help its opponent."""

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
        """One for each real example."""
        fakes: Tensor = model.generate(model.sample_noise(model.get_input_space().count_examples(data)))
        return fakes


class DiscriminatorCost(_Side):
    """What a :class:`~learnkit.models.GAN`'s discriminator minimises, given the scores of a real and a fake example.

    ``non_saturating`` is ``softplus(-real) + softplus(fake)``, the cross-entropy of telling them apart.
    ``hinge`` is ``relu(1 - real) + relu(1 + fake)``. It has gradients for the discriminator only.
    """

    side = "discriminator"

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        with torch.no_grad():
            fakes = self._make_fakes(model, data)
        real, fake = model.fprop(data)[:, 0], model.fprop(fakes)[:, 0]
        if self.loss == "hinge":
            return F.relu(1 - real) + F.relu(1 + fake)
        return -F.logsigmoid(real) - F.logsigmoid(-fake)


class GeneratorCost(_Side):
    """What a :class:`~learnkit.models.GAN`'s generator minimises, given the score of a fake example.

    ``non_saturating`` is ``softplus(-fake)`` and ``hinge`` is ``-fake``. It has gradients for the generator
    only. The real batch just tells how many fakes to make.
    """

    side = "generator"

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        fake: Tensor = model.fprop(self._make_fakes(model, data))[:, 0]
        return -fake if self.loss == "hinge" else -F.logsigmoid(fake)
