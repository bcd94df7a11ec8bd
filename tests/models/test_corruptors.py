import numpy as np
import pytest
import torch

from learnkit import InputError, models
from learnkit.datasets import DenseDesignMatrix, TransformerDataset

ROWS = 40_000


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("corruptor", "shares"),
    [
        (models.DummyCorruptor(), {0.25: 1}),
        (models.BinomialCorruptor(0.3), {0: 0.3, 0.25: 0.7}),
        (models.BinomialCorruptor(0), {0.25: 1}),
        (models.BinomialCorruptor(1), {0: 1}),
        (models.DropoutCorruptor(0.75), {0: 0.75, 1: 0.25}),
        (models.SaltPepperCorruptor(0.4), {0: 0.2, 0.25: 0.6, 1: 0.2}),
        (models.OneHotCorruptor(0.4), {0: 0.2, 0.25: 0.6, 1: 0.2}),
        (models.BinomialSampler(), {0: 0.75, 1: 0.25}),
        # The other way round, every value would be 0 or 1.
        (models.ComposedCorruptor(models.DropoutCorruptor(0.5), models.BinomialSampler()), {0: 0.875, 2: 0.125}),
    ],
)
def test_values_come_in_the_right_shares(corruptor, shares):
    clean = torch.full((ROWS, 2), 0.25)
    values, counts = corruptor(clean).unique(return_counts=True)
    assert dict(zip(values.tolist(), (counts / clean.numel()).tolist(), strict=True)) == pytest.approx(shares, abs=0.01)
    assert (clean == 0.25).all()


def test_gaussian_noise_has_the_given_deviation():
    noisy = models.GaussianCorruptor(0.5)(torch.full((ROWS, 2), 3.0))
    assert [noisy.mean().item(), noisy.std().item()] == pytest.approx([3, 0.5], abs=0.01)


def test_one_hot_noise_replaces_whole_rows():
    assert set(models.OneHotCorruptor(0.5)(torch.full((100, 3), 2.0)).sum(1).tolist()) == {1, 6}


def test_multinomial_sampler_normalises_its_rows():
    drawn = models.MultinomialSampler()(torch.tensor([0.0, 1, 0, 3, 0]).expand(ROWS, 5))
    assert (drawn.sum(1) == 1).all() and not drawn[:, ::2].any()
    assert drawn[:, 1].mean().item() == pytest.approx(0.25, abs=0.01)


def test_each_batch_of_a_list_gets_its_own_noise():
    first, second = models.GaussianCorruptor(1)([torch.zeros(3, 2)] * 2)
    assert not torch.equal(first, second)


def test_corruptor_transforms_a_dataset():
    noisy = TransformerDataset(DenseDesignMatrix(X=np.ones((500, 4))), models.BinomialCorruptor(0.25))
    assert noisy.get_design_matrix().mean() == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: models.BinomialCorruptor(30), "at most 1, but it is 30"),
        (lambda: models.DropoutCorruptor(1), "below 1"),
        (lambda: models.GaussianCorruptor(-1), "stdev must be a number at least 0"),
        (lambda: models.ComposedCorruptor(), "at least one"),
        (lambda: models.ComposedCorruptor(corruptors=[0.3]), "must be a Corruptor.*BinomialCorruptor"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
