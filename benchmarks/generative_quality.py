"""Judge the models that configs/vae_fashion_mnist.yaml and configs/gan_digits.yaml train.

python benchmarks/generative_quality.py runs/gan_digits
"""

import argparse

import numpy as np
import torch

import learnkit
from learnkit.datasets import Digits, FashionMNIST
from learnkit.models import VAE


def judge_vae(vae):
    """The negative log likelihood of the test set, beside that of a model of independent pixels."""
    train, test = (torch.as_tensor(FashionMNIST(name, binarize=True).X) for name in ("train", "test"))
    means = (train.sum(0) + 1) / (len(train) + 2)
    print(f"independent pixels: {-(test @ means.log() + (1 - test) @ (-means).log1p()).mean():.1f} nats")
    with torch.no_grad():
        print(f"negated lower bound: {-vae.log_likelihood_lower_bound(test, 1).mean():.1f} nats")
        estimates = torch.cat([vae.log_likelihood_approximation(batch, 100) for batch in test.split(20)])
    print(f"100 importance samples: {-estimates.mean():.1f} nats")


def judge_gan(gan):
    """How samples compare with held-out digits, and with a Gaussian that has the training set's covariance."""
    train = Digits("train")
    real = torch.as_tensor(np.concatenate([Digits(name).X for name in ("valid", "test")]))
    known, labels = torch.as_tensor(train.X), torch.as_tensor(train.y).ravel()
    normal = np.random.RandomState(0).multivariate_normal(train.X.mean(0), np.cov(train.X.T), len(real))
    samples = gan.sample(len(real))
    candidates = {"real": known[: len(real)], "GAN": samples, "Gaussian": torch.tensor(normal).float().clamp(0, 1)}
    for name, rows in candidates.items():
        # A nearest neighbour that tells these from held-out digits half of the time cannot tell them at all.
        both, made = torch.cat([rows, real]), torch.arange(2 * len(real)) < len(real)
        nearest = torch.cdist(both, both).fill_diagonal_(torch.inf).argmin(1)
        shares = labels[torch.cdist(rows, known).argmin(1)].bincount(minlength=10) / len(rows)
        print(
            f"{name}: told apart {(made[nearest] == made).float().mean():.0%}, "
            f"each digit's share {shares.min():.0%} to {shares.max():.0%}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run")
    model = learnkit.load(parser.parse_args().run)
    torch.manual_seed(0)
    judge = judge_vae if isinstance(model, VAE) else judge_gan
    judge(model)


if __name__ == "__main__":
    main()
