"""Upper bounds on a VAE's negative log likelihood, in nats per example."""

from typing import Any

from torch import Tensor

from learnkit._support.arguments import Count, NonNegative, checked
from learnkit.costs import Cost, DefaultDataSpecsMixin
from learnkit.costs.bounds import require_logits
from learnkit.costs.survey import Survey
from learnkit.engine import Hyperparameter
from learnkit.errors import InputError
from learnkit.models.vae.conditionals import BernoulliVector, Conditional
from learnkit.spaces import Batch


class _Bound(DefaultDataSpecsMixin, Cost):
    """An upper bound on the negative log likelihood, estimated from drawn codes.

    Args:
        num_samples: The number of codes to draw for each example. Time and memory grow in proportion.
    """

    @checked
    def __init__(self, num_samples: Count = 1) -> None:
        self.num_samples = num_samples

    def setup(self, model: Any, dataset: Any = None) -> None:
        if not hasattr(model, "log_likelihood_lower_bound"):
            raise InputError(f"{type(self).__name__} needs a VAE, not {type(model).__name__}.", self)

    def check_fit(self, model: Any, survey: Survey) -> None:
        decoder = getattr(model, "conditional", None)
        if isinstance(decoder, Conditional):
            for X in survey.read(self.get_data_specs(model)):
                decoder.check_examples(X)
            if type(decoder).log_conditional is BernoulliVector.log_conditional:
                bounds = survey.find_bounds(model, lambda X: model.decode_theta(model.fprop(X)))
                remedy = "End its mlp with a linear layer."
                require_logits(bounds, "sigmoid", type(decoder).__name__, remedy, decoder, "mlp")

    def is_stochastic(self) -> bool:
        return True


class VAECriterion(_Bound):
    """The usual cost of a variational autoencoder: the negative evidence lower bound, in nats for each example.

    It is ``KL(q(z|x) || p(z)) - E log p(x|z)`` (Kingma and Welling, 2014). The channels ``kl_divergence_term`` and
    ``expectation_term`` record those two parts, unweighted.

    Args:
        kl_weight: A factor for the KL divergence, as in a beta-VAE. A schedule can raise it from 0. Below 1, the
            cost is no bound on the negative log likelihood.
    """

    kl_weight = Hyperparameter()

    @checked
    def __init__(self, num_samples: Count = 1, kl_weight: NonNegative = 1.0) -> None:
        super().__init__(num_samples)
        self.kl_weight = kl_weight

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        divergence, expectation = self._get_terms(model, data)
        return self.kl_weight * divergence - expectation

    def get_monitoring_channels(self, model: Any, data: Batch, **kwargs: Any) -> dict[str, Any]:
        divergence, expectation = self._get_terms(model, data)
        return {"kl_divergence_term": divergence.mean(), "expectation_term": -expectation.mean()}

    def _get_terms(self, model: Any, data: Batch) -> tuple[Tensor, Tensor]:
        divergence, expectation = model.log_likelihood_lower_bound(data, self.num_samples, return_individual_terms=True)
        return divergence, expectation


class ImportanceSamplingCriterion(_Bound):
    """The importance-weighted cost of a variational autoencoder, in nats for each example.

    It is ``-log mean(p(x, z) / q(z|x))``, over ``num_samples`` codes from ``q``. With one code it is on average
    :class:`VAECriterion`. With more it falls towards ``-log p(x)``, so it suits judging a trained model.
    """

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        estimate: Tensor = model.log_likelihood_approximation(data, self.num_samples)
        return -estimate
