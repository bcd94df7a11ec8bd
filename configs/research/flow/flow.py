"""Flow matching (Lipman et al., 2023) on a chequerboard of points in the plane."""

import torch
from torch import nn


def chequerboard(size, seed):
    """A list of points on the dark squares of a board of four by four, from -2 to 2."""
    points = torch.rand(4 * size, 2, generator=torch.Generator().manual_seed(seed)) * 4 - 2
    return list(points[is_on_dark(points)][:size])


def is_on_dark(points):
    return (points.floor().sum(1) % 2 == 0) & (points.abs().amax(1) < 2)


class Velocity(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        hidden = [layer for _ in range(depth - 1) for layer in (nn.Linear(width, width), nn.SiLU())]
        self.net = nn.Sequential(nn.Linear(27, width), nn.SiLU(), *hidden, nn.Linear(width, 2))
        self.register_buffer("frequencies", torch.tensor([1.0, 2, 3, 6]))

    def forward(self, points, times):
        both = torch.cat([points, times], 1)
        angles = (both[..., None] * self.frequencies).flatten(1)
        return self.net(torch.cat([both, angles.sin(), angles.cos()], 1))

    def carry(self, points, steps):
        """Carry noise along the flow, by Euler's method."""
        for step in range(steps):
            points = points + self(points, torch.full_like(points[:, :1], step / steps)) / steps
        return points


def loss(model, points):
    """The error of the velocity at a random place on the straight line from noise to each point."""
    noise, times = torch.randn_like(points), torch.rand_like(points[:, :1])
    return (model(noise.lerp(points, times), times) - (points - noise)).square().sum(1).mean()


def share_astray(model, points, steps=50):
    """The share of as many samples as there are ``points`` that miss the dark squares."""
    return 1 - is_on_dark(model.carry(torch.randn_like(points), steps)).to(points.dtype).mean()
