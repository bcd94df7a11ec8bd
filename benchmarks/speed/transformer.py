"""The fourth workload: a small transformer that classifies rows of tokens, with AdamW and clipping."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from workloads import CLASSES, ORDER_SEED

WORDS, HEADS, RATE, DECAY, MOST_NORM = 100, 4, 1e-3, 0.01, 1.0


def make_data(workload):
    """Each class has its own share of frequent words."""
    rng, rows = np.random.default_rng(0), workload.batch_size * workload.batches
    labels, tokens = rng.integers(CLASSES, size=rows), rng.integers(WORDS, size=(rows, workload.inputs))
    tokens = np.where(rng.random(tokens.shape) < 0.05, labels[:, None], tokens)
    return tokens, np.where(rng.random(rows) < 0.2, rng.integers(CLASSES, size=rows), labels)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, X):
        queries, keys, values = self.qkv(self.norm(X)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        X = X + self.out(F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2))
        return X + self.mlp(X)


class Transformer(nn.Module):
    def __init__(self, workload):
        super().__init__()
        torch.manual_seed(0)
        width = workload.widths[0]
        self.words, self.places = nn.Embedding(WORDS, width), nn.Parameter(torch.zeros(workload.inputs, width))
        self.blocks = nn.Sequential(*map(Block, workload.widths), nn.LayerNorm(width))
        self.top = nn.Linear(width, CLASSES)

    def forward(self, tokens):
        return self.top(self.blocks(self.words(tokens) + self.places).mean(1))


def measure_loss(net, tokens, labels):
    with torch.no_grad():
        return float(F.cross_entropy(torch.cat([net(part) for part in tokens.split(64)]), labels))


class HandWritten:
    def __init__(self, workload, device):
        self.workload, self.rng = workload, np.random.RandomState(ORDER_SEED)
        self.tokens, self.labels = (torch.from_numpy(array).to(device) for array in make_data(workload))
        self.net = Transformer(workload).to(device)
        self.optimizer = torch.optim.AdamW(self.net.parameters(), RATE, weight_decay=DECAY, fused=True)

    def run(self):
        for rows in torch.from_numpy(self.rng.permutation(len(self.tokens))).split(self.workload.batch_size):
            self.optimizer.zero_grad()
            F.cross_entropy(self.net(self.tokens[rows]), self.labels[rows]).backward()
            nn.utils.clip_grad_norm_(self.net.parameters(), MOST_NORM)
            self.optimizer.step()

    def get_loss(self):
        return measure_loss(self.net, self.tokens, self.labels)


class Eager:
    engine = "eager"

    def __init__(self, workload, device):
        from learnkit import Train, algorithms, costs, datasets, engine, models, rules, spaces, termination

        tokens, labels = make_data(workload)
        self.data, self.net = [torch.from_numpy(array).to(device) for array in (tokens, labels)], Transformer(workload)
        algorithm = algorithms.SGD(
            RATE,
            costs.CategoricalCrossEntropy(from_logits=True),
            workload.batch_size,
            learning_rule=[rules.StepClipping(threshold=MOST_NORM), rules.AdamW(weight_decay=DECAY)],
            termination_criterion=termination.EpochCounter(0),
            engine=self.engine,
            seed=ORDER_SEED,
        )
        dataset = datasets.DenseDesignMatrix(X=tokens, y=labels, X_labels=WORDS, y_labels=CLASSES)
        self.train = Train(dataset, models.TorchModel(self.net, spaces.IndexSpace(WORDS, workload.inputs)), algorithm)
        with engine.use_settings(engine.Settings(device=device)):
            self.train.setup()

    def run(self):
        self.train.algorithm.termination_criterion.max_epochs += 1
        self.train.main_loop()
        if self.train.algorithm.ran_compiled() != (self.engine == "compiled"):
            raise RuntimeError("The step did not compile, so there is nothing to compare.")

    def get_loss(self):
        return measure_loss(self.net, *self.data)


class Compiled(Eager):
    engine = "compiled"
