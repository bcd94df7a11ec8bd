"""Restricted Boltzmann machines."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from learnkit._support.arguments import Count, Natural, NonNegative, Positive, checked
from learnkit._support.memory import claim_weights
from learnkit.datasets import Dataset
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.layers.initializers import spread
from learnkit.layers.statistics import summarise
from learnkit.layers.trainable import make_parameter
from learnkit.layers.vectors import count_inputs
from learnkit.models.blocks import Block, require_size
from learnkit.models.draws import sample_bits
from learnkit.models.inputs import find_marginals
from learnkit.spaces import Batch, DataSpecs, Space, VectorSpace
from learnkit.spaces.arrays import as_array

DEFAULT_SEED = 1001


class RBM(Block):
    """A restricted Boltzmann machine: a generative model with binary visible units and binary hidden units.

    The probability of a state is in proportion to ``exp(-energy)``, where the energy is
    ``-v @ bias_vis - h @ bias_hid - v @ W @ h``. The data must lie between 0 and 1; for real values, use
    :class:`GaussianBinaryRBM`. Train it with :class:`~learnkit.algorithms.SGD` and the cost
    :class:`~learnkit.costs.CDk` or :class:`~learnkit.costs.SML`. Under
    :class:`~learnkit.algorithms.DefaultTrainingAlgorithm` it trains itself, by :meth:`train_batch`.

    Args:
        irange: Draw the initial weights uniformly between ``-irange`` and ``irange``.
        rng: The seed, or NumPy ``RandomState``, for the initial weights and for the batches of :meth:`train_batch`.
            By default a fixed seed is used, which the run's own seed varies.
        init_bias_vis: The initial visible bias: one number for all, or one for each unit. By default it is 0.
        init_bias_vis_marginals: A dataset from which to set the visible biases instead, so that each unit starts out
            about as often on as its feature is.
        init_bias_hid: The initial hidden bias: one number for all, or one for each unit.
        base_lr: The learning rate of :meth:`train_batch`. An algorithm with a cost does not use it.
        anneal_start: Limit the learning rate of :meth:`train_batch` at step ``n`` to ``anneal_start / n``. By
            default the rate is constant.
        nchains: The number of persistent Markov chains that :meth:`train_batch` keeps.
        sml_gibbs_steps: The number of Gibbs steps by which :meth:`train_batch` advances those chains for each batch.
        random_patches_src: Start each hidden unit's weights at ``irange`` times an example, in place of random
            ones. Give an array of shape ``(nhid, nvis)``, or a dataset to take the examples from.

    Shape:
        - Input: ``(batch, nvis)``.
        - Output: the probability that each hidden unit is on, ``(batch, nhid)``.

    Example:
        >>> import torch
        >>> from learnkit.models import RBM
        >>> _ = torch.manual_seed(0)
        >>> model = RBM(nvis=3, nhid=2, irange=0.0, init_bias_vis=[20, -20, 20])
        >>> model(torch.ones(1, 3)).tolist()  # With zero weights, each hidden unit is on half the time.
        [[0.5, 0.5]]
        >>> model.sample(2, num_steps=10).tolist()  # The strong visible biases decide.
        [[1.0, 0.0, 1.0], [1.0, 0.0, 1.0]]
    """

    W: nn.Parameter
    bias_vis: nn.Parameter
    bias_hid: nn.Parameter
    chains: Tensor | None

    @checked
    def __init__(
        self,
        nvis: Count | None = None,
        nhid: Count | None = None,
        *,
        irange: NonNegative = 0.5,
        rng: Seed | None = None,
        init_bias_vis: Any = None,
        init_bias_vis_marginals: Dataset | None = None,
        init_bias_hid: Any = 0.0,
        base_lr: NonNegative = 1e-3,
        anneal_start: Positive | None = None,
        nchains: Count = 100,
        sml_gibbs_steps: Count = 1,
        random_patches_src: Any = None,
    ) -> None:
        self.nvis = nvis
        self.nhid = require_size(nhid, self, "nhid")
        self.irange = irange
        self.rng = make_rng(rng, DEFAULT_SEED)
        self.init_bias_vis = 0.0 if init_bias_vis is None else init_bias_vis
        self.init_bias_hid = init_bias_hid
        if init_bias_vis_marginals is not None:
            if init_bias_vis is not None:
                raise InputError("Give only one of init_bias_vis and init_bias_vis_marginals.", self, "init_bias_vis")
            means = 0.01 + 0.98 * find_marginals(init_bias_vis_marginals, self, "init_bias_vis_marginals")
            self.init_bias_vis = np.log(means / (1 - means))
        self.base_lr = base_lr
        self.anneal_start = anneal_start
        self.nchains = nchains
        self.sml_gibbs_steps = sml_gibbs_steps
        self.steps_taken = 0
        self.register_buffer("chains", None)
        if random_patches_src is not None:
            self._make_parameters(irange * self._take_patches(random_patches_src).T)
        elif nvis is not None:
            self.set_input_space(VectorSpace(nvis))

    def set_input_space(self, space: Space) -> None:
        claim_weights((count_inputs(space), self.nhid), self)
        self._make_parameters(self.rng.uniform(-self.irange, self.irange, (count_inputs(space), self.nhid)))

    def input_to_h_from_v(self, v: Batch) -> Tensor:
        """Return the logits of the hidden units, ``(batch, nhid)``, given the visible units ``v``."""
        v = self._as_tensors(v)
        return torch.addmm(self.bias_hid, v, self.W)

    def input_to_v_from_h(self, h: Batch) -> Tensor:
        """Return the visible units' pre-activation ``h @ W.T + bias_vis``, of shape ``(batch, nvis)``."""
        h = self._as_tensors(h)
        return torch.addmm(self.bias_vis, h, self.W.T)

    def fprop(self, state_below: Batch) -> Tensor:
        return self.mean_h_given_v(state_below)

    def mean_h_given_v(self, v: Batch) -> Tensor:
        """Return the probability that each hidden unit is on, ``(batch, nhid)``, given the visible units ``v``."""
        return self.input_to_h_from_v(v).sigmoid()

    def mean_v_given_h(self, h: Batch) -> Tensor:
        """Return the mean of each visible unit, ``(batch, nvis)``, given the hidden units ``h``."""
        return self.input_to_v_from_h(h).sigmoid()

    def sample_visibles(self, means: Tensor) -> Tensor:
        """Draw visible units that have these ``means``, in the same shape."""
        return sample_bits(means)

    def visible_energy(self, v: Tensor) -> Tensor:
        """Return the part of the energy that involves no hidden unit, ``(batch,)``, for the visible units ``v``."""
        return -(v @ self.bias_vis)

    def free_energy(self, v: Batch) -> Tensor:
        """Return the free energy of each row of ``v``, ``(batch,)``: minus its log probability, up to a constant."""
        v = self._as_tensors(v)
        return self.visible_energy(v) - F.softplus(self.input_to_h_from_v(v), threshold=40).sum(1)

    def free_energy_given_v(self, v: Batch) -> Tensor:
        """Return the :meth:`free_energy` of each row of ``v``."""
        return self.free_energy(v)

    def gibbs(self, v: Batch, num_steps: int = 1) -> Tensor:
        """Run Gibbs sampling, and return the visible units at the end. No gradient is recorded.

        Args:
            v: The visible units from which the chains start, ``(batch, nvis)``.
            num_steps: The number of steps. Each draws the hidden units, and then the visible ones.
        """
        state: Tensor = self._as_tensors(v)
        with torch.no_grad():
            for _ in range(num_steps):
                hidden = sample_bits(self.mean_h_given_v(state))
                state = self.sample_visibles(self.mean_v_given_h(hidden))
        return state

    @checked
    def sample(self, num_samples: Count, num_steps: Natural = 1000) -> Tensor:
        """Draw examples from the model, in the shape ``(num_samples, nvis)``.

        Args:
            num_samples: The number of independent chains. Each starts as a draw from the visible biases.
            num_steps: The number of Gibbs steps that each chain takes.
        """
        with torch.no_grad():
            means = self.mean_v_given_h(np.zeros((num_samples, self.nhid)))
            return self.gibbs(self.sample_visibles(means), num_steps)

    def reconstruct(self, v: Batch) -> Tensor:
        """Return the visible means, given the hidden means for ``v``. It draws no noise."""
        return self.mean_v_given_h(self.mean_h_given_v(v))

    def get_parameter_channels(self) -> dict[str, Any]:
        return summarise("bias_hid", self.bias_hid) | summarise("bias_vis", self.bias_vis)

    def get_monitoring_data_specs(self) -> DataSpecs:
        return self.get_input_space(), self.get_input_source()

    def get_monitoring_channels(self, data: Batch) -> dict[str, Any]:
        h = self.mean_h_given_v(data)
        errors = self.mean_v_given_h(sample_bits(h)) - data
        return summarise("h", h.mean(0)) | {"reconstruction_error": errors.square().sum(1).mean()}

    def train_batch(self, dataset: Dataset, batch_size: int) -> bool:
        """Take one step of stochastic maximum likelihood, on ``batch_size`` adjacent examples at a random place."""
        batches = dataset.iterator("random_slice", batch_size, 1, self.rng, self.get_monitoring_data_specs())
        X = next(iter(batches)).to(self.W)
        chains = X.new_full((self.nchains, X.shape[1]), 0.5) if self.chains is None else self.chains.to(X)
        parameters = [parameter for parameter in self.get_params() if parameter.requires_grad]
        gradients = torch.autograd.grad(self.free_energy(X).mean() - self.free_energy(chains).mean(), parameters)
        self.chains = self.gibbs(chains, self.sml_gibbs_steps)
        self.steps_taken += 1
        rate = self.base_lr if self.anneal_start is None else min(self.base_lr, self.anneal_start / self.steps_taken)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.detach().sub_(rate * gradient)
        self.enforce_constraints()
        return True

    def _make_parameters(self, weights: np.ndarray) -> None:
        self.nvis = len(weights)
        self.W = make_parameter(weights)
        self.bias_vis = make_parameter(spread(self.init_bias_vis, self.nvis, self, "init_bias_vis"))
        self.bias_hid = make_parameter(spread(self.init_bias_hid, self.nhid, self, "init_bias_hid"))
        self.input_space = VectorSpace(self.nvis)
        self.output_space = VectorSpace(self.nhid)

    def _take_patches(self, source: Any) -> np.ndarray:
        if isinstance(source, Dataset):
            specs = VectorSpace(count_inputs(source.get_space("features"))), "features"
            source = next(iter(source.iterator("random_slice", self.nhid, 1, data_specs=specs)))
        patches = as_array(source)
        if patches.ndim != 2 or patches.shape != (self.nhid, self.nvis or patches.shape[1]):
            message = f"random_patches_src must have shape ({self.nhid}, {self.nvis or 'nvis'}), not {patches.shape}."
            raise InputError(message, self, "random_patches_src")
        return patches


class GaussianBinaryRBM(RBM):
    """A restricted Boltzmann machine for real-valued data, with normal visible units and binary hidden units.

    The energy is ``(v @ v / 2 - v @ bias_vis - h @ bias_hid - v @ W @ h) / sigma**2``, with one ``sigma`` for all the
    visible units. It trains like an :class:`RBM`, or by score matching, with the cost :class:`~learnkit.costs.SM` or
    :class:`~learnkit.costs.SMD`.

    Args:
        mean_vis: Whether a Gibbs step takes the means of the visible units, and adds no noise to them.
        init_sigma: The initial ``sigma``, which is the standard deviation of a visible unit given the hidden ones.
        learn_sigma: Whether ``sigma`` is trained. By default it stays at ``init_sigma``.
        sigma_lr_scale: The parameter that is trained is ``sigma_driver``, which is ``sigma`` divided by this. So
            under plain gradient descent the steps of ``sigma`` scale with its square.
        min_sigma: The lower limit on a trained ``sigma``.
        max_sigma: The upper limit on a trained ``sigma``.

    Shape:
        - Input: ``(batch, nvis)``.
        - Output: the probability that each hidden unit is on, ``(batch, nhid)``.
    """

    is_real_valued = True
    _inapplicable = ("init_bias_vis_marginals",)
    sigma_driver: Tensor

    @checked
    def __init__(
        self,
        nvis: Count | None = None,
        nhid: Count | None = None,
        *,
        mean_vis: bool = False,
        init_sigma: Positive = 2.0,
        learn_sigma: bool = False,
        sigma_lr_scale: Positive = 1.0,
        min_sigma: Positive = 0.1,
        max_sigma: Positive = 10.0,
        **kwargs: Any,
    ) -> None:
        if min_sigma > max_sigma:
            raise InputError(f"min_sigma {min_sigma} is above max_sigma {max_sigma}.", self, "min_sigma")
        if kwargs.get("init_bias_vis_marginals") is not None:
            message = "init_bias_vis_marginals suits binary units only. Give the means as init_bias_vis."
            raise InputError(message, self, "init_bias_vis_marginals")
        self.mean_vis = mean_vis
        self.init_sigma = init_sigma
        self.learn_sigma = learn_sigma
        self.sigma_lr_scale = sigma_lr_scale
        self.min_sigma = min_sigma
        self.max_sigma = max_sigma
        super().__init__(nvis, nhid, **kwargs)

    @property
    def sigma(self) -> Tensor:
        """The standard deviation of a visible unit, given the hidden ones."""
        return self.sigma_driver * self.sigma_lr_scale

    def input_to_h_from_v(self, v: Batch) -> Tensor:
        return super().input_to_h_from_v(v) / self.sigma.square()

    def mean_v_given_h(self, h: Batch) -> Tensor:
        return self.input_to_v_from_h(h)

    def sample_visibles(self, means: Tensor) -> Tensor:
        return means if self.mean_vis else means + self.sigma * torch.randn_like(means)

    def visible_energy(self, v: Tensor) -> Tensor:
        return (0.5 * v.square().sum(1) - v @ self.bias_vis) / self.sigma.square()

    def score(self, v: Batch) -> Tensor:
        """Return the gradient of the log density with respect to ``v``, of shape ``(batch, nvis)``."""
        state: Tensor = self._as_tensors(v)
        return (self.reconstruct(state) - state) / self.sigma.square()

    def score_slopes(self, v: Batch) -> Tensor:
        """Return the derivative of each entry of :meth:`score` by the same entry of ``v``, in the same shape."""
        h = self.mean_h_given_v(v)
        variance = self.sigma.square()
        return ((h * (1 - h)) @ self.W.square().T / variance - 1) / variance

    def enforce_constraints(self) -> None:
        if self.learn_sigma and self.sigma_driver.requires_grad:
            scale = self.sigma_lr_scale
            self.sigma_driver.detach().clamp_(self.min_sigma / scale, self.max_sigma / scale)

    def _make_parameters(self, weights: np.ndarray) -> None:
        super()._make_parameters(weights)
        driver = make_parameter(self.init_sigma / self.sigma_lr_scale)
        if self.learn_sigma:
            self.sigma_driver = driver
        else:
            self.register_buffer("sigma_driver", driver.detach())
