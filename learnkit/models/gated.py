"""Autoencoders that learn how the two inputs of a pair relate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from learnkit._support.arguments import Count, NonNegative, checked
from learnkit._support.memory import claim_weights
from learnkit.datasets import Dataset
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.layers.trainable import make_parameter
from learnkit.layers.vectors import as_vectors, count_inputs
from learnkit.models.activations import Activation, activate, find_activation
from learnkit.models.autoencoders import DEFAULT_SEED
from learnkit.models.blocks import Block
from learnkit.models.corruptors import Corruptor, require_corruptor
from learnkit.spaces import Batch, CompositeSpace, Space, VectorSpace


class FactoredGatedAutoencoder(Block):
    """An autoencoder for pairs of inputs, such as two frames of a video, which learns how the two relate.

    It encodes a pair ``(X, Y)`` as *mapping units*, ``m = act_enc(((X @ wxf) * (Y @ wyf)) @ whf_in.T + mb)``, and with
    those it reconstructs each input from the other. Train it with a cost such as
    :class:`~learnkit.costs.SymmetricMSRE`. After every step the columns of ``wxf``, and those of ``wyf``, are given
    mean zero and equal standard deviation.

    Args:
        nfac: The number of factors. Each is the product of a filter on ``X`` and a filter on ``Y``.
        nmap: The number of mapping units, which is the width of the model's output.
        input_space: A :class:`~learnkit.spaces.CompositeSpace` of the two inputs' spaces. By default it comes from
            the dataset.
        nvisx: The number of features of ``X``. With ``nvisy``, it is a short way to give ``input_space``.
        nvisy: The number of features of ``Y``.
        input_source: The two names under which the dataset offers ``X`` and ``Y``.
        act_enc: The activation of the mapping units: a function, a PyTorch module, or a name that
            :class:`Autoencoder` takes. By default there is none.
        act_dec: The activation of the reconstructions, given like ``act_enc``. By default there is none.
        irange: The standard deviation of the initial weights, which here are normal and not uniform.

    Shape:
        - Input and reconstruction: a pair of ``(batch, nvisx)`` and ``(batch, nvisy)``.
        - Output: ``(batch, nmap)``.
    """

    input_space: CompositeSpace
    wxf: nn.Parameter
    wyf: nn.Parameter
    whf_in: nn.Parameter
    whf: nn.Parameter
    mb: nn.Parameter
    vbX: nn.Parameter
    vbY: nn.Parameter

    @checked
    def __init__(
        self,
        nfac: Count,
        nmap: Count,
        input_space: Space | None = None,
        nvisx: Count | None = None,
        nvisy: Count | None = None,
        input_source: Sequence[str] = ("featuresX", "featuresY"),
        act_enc: Activation = None,
        act_dec: Activation = None,
        irange: NonNegative = 1e-3,
        rng: Seed | None = None,
    ) -> None:
        if not isinstance(input_source, list | tuple) or len(input_source) != 2:
            raise InputError(f"input_source must be two names, but it is {input_source!r}.", self, "input_source")
        if (nvisx is None) != (nvisy is None) or (nvisx and input_space is not None):
            raise InputError("Give both nvisx and nvisy, or input_space, or none of them.", self, "nvisx")
        self.nfac = nfac
        self.nmap = nmap
        self.input_source = tuple(input_source)
        self.irange = irange
        self.act_enc = find_activation(act_enc, self, "act_enc")
        self.act_dec = find_activation(act_dec, self, "act_dec")
        self.rng = make_rng(rng, DEFAULT_SEED)
        space = CompositeSpace([VectorSpace(nvisx), VectorSpace(nvisy)]) if nvisx and nvisy else input_space
        if space is not None:
            self.set_input_space(space)

    def bind(self, dataset: Dataset) -> None:
        if self.output_space is None:
            self.set_input_space(CompositeSpace([dataset.get_space(source) for source in self.input_source]))

    def set_input_space(self, space: Space) -> None:
        if not isinstance(space, CompositeSpace) or len(space.components) != 2:
            raise InputError(f"{type(self).__name__} takes a pair of inputs, not {space}.", self, "input_space")
        self.nvisx, self.nvisy = map(count_inputs, space.components)
        self.rng.randint(2**30)  # Unused, but the weights for a given seed depend on it.
        claim_weights((self.nvisx + self.nvisy + 2 * self.nmap, self.nfac), self)
        self.wxf, self.wyf, whf, whf_in = (
            make_parameter(self.rng.randn(rows, self.nfac) * self.irange)
            for rows in (self.nvisx, self.nvisy, self.nmap, self.nmap)
        )
        self.whf_in = whf_in
        self.whf = whf
        self.mb, self.vbX, self.vbY = (make_parameter(np.zeros(size)) for size in (self.nmap, self.nvisx, self.nvisy))
        self.input_space = space
        self.output_space = VectorSpace(self.nmap)

    def flatten_inputs(self, inputs: Batch) -> tuple[Tensor, Tensor]:
        """Return the pair ``inputs`` with one row for each example, which is how the reconstructions are shaped."""
        pair = self._as_tensors(inputs)
        X, Y = (as_vectors(space, part) for space, part in zip(self.input_space.components, pair, strict=True))
        return X, Y

    def fprop(self, state_below: Batch) -> Tensor:
        """Return the mapping units for ``state_below``, a pair ``(X, Y)``, in the shape ``(batch, nmap)``."""
        return self._map(*self._find_factors(state_below))

    def reconstructXY(self, inputs: Batch) -> tuple[Tensor, Tensor]:
        """Return ``X`` reconstructed from ``Y``, and ``Y`` from ``X``, for the pair ``inputs``. The costs call this."""
        return self.reconstructXY_NoiseFree(inputs)

    def reconstructXY_NoiseFree(self, inputs: Batch) -> tuple[Tensor, Tensor]:
        """Return both reconstructions of the pair ``inputs``, which even a denoising model does not corrupt first."""
        of_x, of_y = self._find_factors(inputs)
        gates = self._map(of_x, of_y) @ self.whf
        return (
            activate(self.act_dec, torch.addmm(self.vbX, of_y * gates, self.wxf.T)),
            activate(self.act_dec, torch.addmm(self.vbY, of_x * gates, self.wyf.T)),
        )

    def reconstructX(self, inputs: Batch) -> Tensor:
        """Return ``X`` reconstructed from ``Y``, for the pair ``inputs``, without any corruption."""
        return self.reconstructXY_NoiseFree(inputs)[0]

    def reconstructY(self, inputs: Batch) -> Tensor:
        """Return ``Y`` reconstructed from ``X``, for the pair ``inputs``, without any corruption."""
        return self.reconstructXY_NoiseFree(inputs)[1]

    def enforce_constraints(self) -> None:
        for filters in (self.wxf, self.wyf):
            if filters.requires_grad:  # Each pass moves them a little, and frozen ones must stay.
                values = filters.detach()
                deviations = values.std(0, correction=0) + 1e-6
                values.sub_(values.mean(0)).mul_(deviations.mean() / deviations)

    def _find_factors(self, inputs: Batch) -> tuple[Tensor, Tensor]:
        X, Y = self.flatten_inputs(inputs)
        return X @ self.wxf, Y @ self.wyf

    def _map(self, of_x: Tensor, of_y: Tensor) -> Tensor:
        return activate(self.act_enc, torch.addmm(self.mb, of_x * of_y, self.whf_in.T))


class DenoisingFactoredGatedAutoencoder(FactoredGatedAutoencoder):
    """A gated autoencoder for pairs of inputs, which learns to reconstruct both from noisy copies.

    Only ``reconstructXY``, which the costs call, adds the noise. In all else it is a :class:`FactoredGatedAutoencoder`.
    """

    @checked
    def __init__(self, corruptor: Corruptor, nfac: Count, nmap: Count, *args: Any, **kwargs: Any) -> None:
        super().__init__(nfac, nmap, *args, **kwargs)
        self.corruptor = require_corruptor(corruptor, self)

    def reconstructXY(self, inputs: Batch) -> tuple[Tensor, Tensor]:
        return super().reconstructXY(self.corruptor(self._as_tensors(inputs)))
