"""Train as a careful PyTorch user would: tensors indexed directly, a fused optimiser, and channels last."""

import itertools

import torch
import torch.nn.functional as F
from problems import read_arguments, report
from torch import nn


class Parts:
    def __init__(self, problem):
        torch.manual_seed(0)
        self.problem = problem
        train, watched = problem.load()
        self.X, self.y = self.as_tensors(*train)
        self.watched = {name: self.as_tensors(*arrays) for name, arrays in watched.items()}
        if problem.widths:
            layers = [(nn.Linear(*sizes), nn.ReLU()) for sizes in itertools.pairwise(problem.widths)]
            self.net = nn.Sequential(*itertools.chain(*layers))[:-1]
            self.optimizer = torch.optim.SGD(self.net.parameters(), problem.rate(0), momentum=0.9, fused=True)
        else:
            blocks = [
                (nn.Conv2d(below, maps, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(), nn.BatchNorm2d(maps))
                for below, maps in ((1, 32), (32, 64))
            ]
            top = nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.4), nn.Linear(128, 10)
            self.net = nn.Sequential(*itertools.chain(*blocks), *top).to(memory_format=torch.channels_last)
            self.optimizer = torch.optim.Adam(self.net.parameters(), problem.rate(0), fused=True)

    def as_tensors(self, X, y):
        X = torch.from_numpy(X)
        return X if self.problem.widths else X.view(-1, 28, 28, 1).permute(0, 3, 1, 2), torch.from_numpy(y)

    def draw_batches(self, epoch):
        self.optimizer.param_groups[0]["lr"] = self.problem.rate(epoch)
        for rows in torch.randperm(len(self.X)).split(self.problem.batch_size):
            yield self.X[rows], self.y[rows]

    @torch.no_grad()
    def report(self, epoch):
        self.net.eval()
        results = {}
        for name, (X, y) in self.watched.items():
            logits = torch.cat([self.net(part) for part in X.split(2000 if self.problem.widths else 100)])
            results[name] = F.cross_entropy(logits, y), (logits.argmax(1) != y).float().mean()
        self.net.train()
        report(epoch, results)


def main():
    problem, epochs = read_arguments()
    parts = Parts(problem)
    for epoch in range(epochs):
        for X, y in parts.draw_batches(epoch):
            parts.optimizer.zero_grad()
            F.cross_entropy(parts.net(X), y).backward()
            parts.optimizer.step()
        parts.report(epoch + 1)


if __name__ == "__main__":
    main()
