"""The workloads in plain PyTorch, written for speed."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from workloads import KERNEL, MOMENTUM, ORDER_SEED, POOL, RATE


def make_net(workload):
    layers = []
    for weights in map(torch.from_numpy, workload.make_weights()):
        outputs, inputs = weights.shape[:2]
        layer = nn.Conv2d(inputs, outputs, KERNEL) if weights.ndim == 4 else nn.Linear(inputs, outputs)
        layer.load_state_dict({"weight": weights, "bias": torch.zeros(outputs)})
        if weights.ndim == 4:
            layers += [layer, nn.MaxPool2d(POOL), nn.ReLU()]  # Pooling first leaves the rectifier less to do.
        else:
            layers += [*[nn.Flatten()] * workload.is_conv, layer, nn.ReLU()]
    return nn.Sequential(*layers[:-1]).to(memory_format=torch.channels_last)


class HandWritten:
    """Tensors sliced directly, the fused optimiser, and channels last."""

    def __init__(self, workload, device):
        self.workload = workload
        self.X, self.labels = (torch.from_numpy(array).to(device) for array in workload.make_data())
        if workload.is_conv:
            self.X = self.X.view(-1, workload.side, workload.side, 1).permute(0, 3, 1, 2)
        self.net = make_net(workload).to(device)
        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=RATE, momentum=MOMENTUM, fused=True)
        self.limited = [layer.weight.detach() for layer in self.net[:-1:2]] if workload.max_norm else []
        self.rng = np.random.RandomState(ORDER_SEED)

    def draw_batches(self):
        order = torch.from_numpy(self.rng.permutation(len(self.X))).to(self.X.device)
        for rows in order.split(self.workload.batch_size):
            yield self.X[rows], self.labels[rows]

    def compute_loss(self, X, labels):
        return F.cross_entropy(self.net(X), labels)

    def limit_norms(self):
        for weights in self.limited:
            weights.mul_((self.workload.max_norm / weights.norm(dim=1, keepdim=True)).clamp_(max=1))

    def run(self):
        for X, labels in self.draw_batches():
            self.optimizer.zero_grad()
            self.compute_loss(X, labels).backward()
            self.optimizer.step()
            self.limit_norms()

    def get_loss(self):
        with torch.no_grad():
            size = self.workload.batch_size
            pairs = zip(self.X.split(size), self.labels.split(size), strict=True)
            return float(torch.stack([HandWritten.compute_loss(self, *pair) for pair in pairs]).mean())


class TorchCompile(HandWritten):
    """The same, with the loss and the limit on norms under ``torch.compile``."""

    def __init__(self, workload, device):
        super().__init__(workload, device)
        self.compute_loss = torch.compile(self.compute_loss)
        if self.limited:
            self.limit_norms = torch.compile(self.limit_norms)


class BareForward(HandWritten):
    """The logits of each batch in turn, and nothing else: what a monitoring pass is measured against."""

    def run(self):
        with torch.no_grad():
            for X in self.X.split(self.workload.batch_size):
                self.net(X)
