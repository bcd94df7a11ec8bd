"""DRAW (Gregor et al., 2015): a recurrent VAE that reads an image, and paints it, through a small moving window."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from learnkit.costs import Cost, DefaultDataSpecsMixin
from learnkit.datasets import DenseDesignMatrix
from learnkit.models import Model
from learnkit.spaces import VectorSpace

SIDE = 28
State = tuple[Tensor, Tensor]


class Window(nn.Module):
    """A grid of ``size`` by ``size`` Gaussian filters. The decoder's state sets its centre, stride, blur and gain."""

    def __init__(self, units: int, size: int) -> None:
        super().__init__()
        self.size, self.place = size, nn.Linear(units, 5)
        self.register_buffer("offsets", torch.arange(size) - (size - 1) / 2)
        self.register_buffer("pixels", torch.arange(SIDE) - (SIDE - 1) / 2)

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The filters along the rows and along the columns, each (examples, size, SIDE), and the gain."""
        centre, log_stride, log_variance, log_gain = self.place(state)[:, :, None].split([2, 1, 1, 1], 1)
        means = centre * (SIDE + 1) / 2 + log_stride.exp() * (SIDE - 1) / (self.size - 1) * self.offsets
        filters = torch.exp(-(self.pixels - means[..., None]).square() / (2 * log_variance.exp()[..., None]))
        rows, columns = (filters / (filters.sum(3, keepdim=True) + 1e-4)).unbind(1)
        return rows, columns, log_gain.exp()


class DRAW(Model):
    """With no ``glimpses`` it is a model of independent pixels."""

    def __init__(self, glimpses: int, units: int = 128, latents: int = 10, read: int = 5, write: int = 8) -> None:
        self.glimpses, self.input_space = glimpses, VectorSpace(SIDE * SIDE)
        self.blank = nn.Parameter(torch.zeros(SIDE, SIDE))
        self.reader, self.writer = Window(units, read), Window(units, write)
        self.encoder, self.decoder = nn.LSTMCell(2 * read**2 + units, units), nn.LSTMCell(latents, units)
        self.posterior, self.brush = nn.Linear(units, 2 * latents), nn.Linear(units, write**2)

    def bind(self, dataset: DenseDesignMatrix) -> None:
        """A new model's canvas starts as the mean image."""
        if not self.blank.any():
            self.blank.detach().copy_(torch.tensor(dataset.X.mean(0)).logit(1e-4).view(SIDE, SIDE))

    def begin(self, number: int) -> tuple[Tensor, State]:
        zeros = self.blank.new_zeros(number, self.decoder.hidden_size)
        return self.blank.expand(number, -1, -1), (zeros, zeros)

    def look(self, images: Tensor, canvas: Tensor, decoder: State) -> Tensor:
        rows, columns, gain = self.reader(decoder[0])
        return torch.cat([gain * (rows @ each @ columns.mT) for each in (images, images - canvas.sigmoid())], 1)

    def paint(self, canvas: Tensor, decoder: State) -> Tensor:
        rows, columns, gain = self.writer(decoder[0])
        patch = self.brush(decoder[0]).unflatten(1, (self.writer.size, -1))
        return canvas + rows.mT @ patch @ columns / gain

    def explain(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of each image's pixels, and the divergence of its codes from the prior."""
        images, (canvas, decoder) = X.unflatten(1, (SIDE, SIDE)), self.begin(len(X))
        encoder, divergence = decoder, X.new_zeros(len(X))
        for _ in range(self.glimpses):
            encoder = self.encoder(torch.cat([self.look(images, canvas, decoder).flatten(1), decoder[0]], 1), encoder)
            mean, log_deviation = self.posterior(encoder[0]).chunk(2, 1)
            divergence = divergence + ((mean.square() + (2 * log_deviation).exp() - 1) / 2 - log_deviation).sum(1)
            decoder = self.decoder(mean + log_deviation.exp() * torch.randn_like(mean), decoder)
            canvas = self.paint(canvas, decoder)
        return canvas.flatten(1), divergence

    def imagine(self, number: int) -> Tensor:
        """New images as they take shape: (glimpses + 1, number, SIDE, SIDE)."""
        canvas, decoder = self.begin(number)
        canvases = [canvas]
        for _ in range(self.glimpses):
            decoder = self.decoder(canvas.new_empty(number, self.decoder.input_size).normal_(), decoder)
            canvases.append(self.paint(canvases[-1], decoder))
        return torch.stack(canvases).sigmoid()

    def sample(self, number: int) -> Tensor:
        return self.imagine(number)[-1].flatten(1)


class Bound(DefaultDataSpecsMixin, Cost):
    """The variational bound on minus the log probability of an image, in nats."""

    def cost_per_example(self, model: DRAW, data: Tensor) -> Tensor:
        logits, divergence = model.explain(data)
        return F.binary_cross_entropy_with_logits(logits, data, reduction="none").sum(1) + divergence

    def is_stochastic(self) -> bool:
        return True
