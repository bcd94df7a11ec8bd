"""A network that passes messages (Gilmer et al., 2017), and says how far apart two marked nodes of a tree are."""

import random

import torch
import torch.nn.functional as F
from torch import nn

FARTHEST = 6


def trees(size, seed):
    """A list of random trees of 8 to 30 nodes, with each distance from 1 to ``FARTHEST`` equally often."""
    rng, found = random.Random(seed), []
    while len(found) < size:
        parents = [rng.randrange(max(0, node - 4), node) for node in range(1, rng.randint(8, 30))]
        ends = first, second = rng.sample(range(len(parents) + 1), 2)
        distance = 0
        while first != second:  # The later of the two is never above the other.
            first, second, distance = min(first, second), parents[max(first, second) - 1], distance + 1
        if distance == len(found) % FARTHEST + 1:
            marks = torch.zeros(len(parents) + 1, 1).index_fill(0, torch.tensor(ends), 1)
            edges = torch.tensor([parents, list(range(1, len(parents) + 1))])
            found.append({"marks": marks, "edges": torch.cat([edges, edges.flip(0)], 1), "distance": distance})
    return found


def join(graphs):
    """Several graphs as one that is not connected. ``owners`` says which each node belongs to."""
    sizes = torch.tensor([len(graph["marks"]) for graph in graphs])
    starts = sizes.cumsum(0) - sizes
    return {
        "marks": torch.cat([graph["marks"] for graph in graphs]),
        "edges": torch.cat([graph["edges"] + start for graph, start in zip(graphs, starts, strict=True)], 1),
        "owners": torch.repeat_interleave(sizes),
        "distances": torch.tensor([graph["distance"] for graph in graphs]),
    }


class GraphNet(nn.Module):
    def __init__(self, width, rounds):
        super().__init__()
        self.read = nn.Linear(1, width)
        self.rounds = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, width)) for _ in range(rounds)
        )
        self.answer = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, FARTHEST))

    def forward(self, marks, edges, owners, graphs):
        nodes = self.read(marks)
        for update in self.rounds:
            heard = torch.zeros_like(nodes).index_add(0, edges[1], nodes.index_select(0, edges[0]))
            nodes = nodes + update(torch.cat([nodes, heard], 1))
        return self.answer(nodes.new_zeros(graphs, nodes.shape[1]).index_add(0, owners, nodes * marks))


def loss(model, batch):
    classes = batch["distances"] - 1
    logits = model(batch["marks"], batch["edges"], batch["owners"], len(classes))
    return {"loss": F.cross_entropy(logits, classes), "misclass": (logits.argmax(1) != classes).float().mean()}
