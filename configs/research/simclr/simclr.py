"""SimCLR (Chen et al., 2020): two views of an image should have like codes, and those of others unlike ones."""

import torch
import torch.nn.functional as F
from torch import nn


class Encoder(nn.Module):
    def __init__(self, widths, code):
        super().__init__()
        stages = [
            (nn.Conv2d(below, width, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU())
            for below, width in zip([1, *widths], widths, strict=False)
        ]
        self.body = nn.Sequential(*(layer for stage in stages for layer in stage), nn.Flatten())
        self.projection = nn.Sequential(nn.LazyLinear(2 * code), nn.ReLU(), nn.Linear(2 * code, code))
        self.projection(self.eval()(torch.zeros(1, 784)))  # That gives the lazy layer its size.

    def forward(self, images):
        return self.body(images.reshape(-1, 1, 28, 28))


def distort(images):
    """Crop, flip and change the contrast of each image in a way of its own."""
    images = images.reshape(-1, 1, 28, 28)
    zoom, flip, across, down, gamma = torch.rand(5, len(images), dtype=images.dtype, device=images.device)
    zoom, zero = 0.6 + 0.4 * zoom, torch.zeros_like(zoom)
    rows = [zoom * (flip - 0.5).sign(), zero, (1 - zoom) * (2 * across - 1), zero, zoom, (1 - zoom) * (2 * down - 1)]
    grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), images.shape, align_corners=False)
    return F.grid_sample(images, grid, align_corners=False).clamp(min=0) ** (3 ** (2 * gamma - 1)).view(-1, 1, 1, 1)


def contrast(model, batch, temperature=0.2):
    """The cross-entropy of finding each view's twin among all the others. It does not look at the labels."""
    images = batch[0]
    codes = F.normalize(model.projection(model(torch.cat([distort(images), distort(images)]))), dim=1)
    places = torch.arange(len(codes), device=codes.device)
    scores = (codes @ codes.T / temperature).masked_fill(places[:, None] == places, -torch.inf)
    return F.cross_entropy(scores, places.roll(len(images)))


def neighbour_error(model, batch):
    """The share of images that have another class than the one in their batch whose features are most alike."""
    images, labels = batch
    features = F.normalize(model(images), dim=1)
    nearest = (features @ features.T).topk(2).indices[:, 1]
    return (labels[nearest] != labels).to(features.dtype).mean()
