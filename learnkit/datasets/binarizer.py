"""Features drawn as zeros and ones."""

from typing import Self

import numpy as np

from learnkit._support.arguments import checked
from learnkit.datasets.base import Dataset
from learnkit.datasets.transformer import BernoulliSampler, TransformerDataset
from learnkit.engine import Seed, make_rng


class Binarizer(TransformerDataset):
    """A dataset that draws another's features as zeros and ones, afresh for every batch.

    Each feature, which should lie from 0 to 1, is the probability of a 1. Models of binary data, such as an RBM, are
    trained on grey images in this way. Unlike other noise, it applies to the held-out parts of a :class:`Split` too.

    Args:
        seed: The seed of the draws. By default they follow the run's seed.
    """

    @checked
    def __init__(self, raw: Dataset, seed: Seed | None = None) -> None:
        rng = make_rng(seed, 2045)
        # Training has a stream of its own, so that monitoring the same dataset does not disturb it.
        self.training_sampler = BernoulliSampler(np.random.RandomState(rng.randint(2**31)))
        super().__init__(raw, BernoulliSampler(rng), space_preserving=True)

    def for_training(self) -> Self:
        view = super().for_training()
        view.transformer = self.training_sampler
        return view
