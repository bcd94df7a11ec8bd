"""The net of ``configs/digits_mlp.yaml``, trained as a careful PyTorch user would write it."""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

DIGITS = Path(__file__).parents[2] / "learnkit" / "datasets" / "data" / "digits.csv.gz"

table = np.random.RandomState(0).permutation(np.loadtxt(DIGITS, delimiter=",", dtype=np.int64))
images, labels = torch.from_numpy(table[:, :-1] / 16).float(), torch.from_numpy(table[:, -1])
sets = {"train": (images[:1200], labels[:1200]), "valid": (images[1200:1500], labels[1200:1500])}

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, fused=True)

for epoch in range(1, int(sys.argv[1]) + 1):
    X, y = sets["train"]
    for rows in torch.randperm(len(X)).split(32):
        optimizer.zero_grad()
        F.cross_entropy(net(X[rows]), y[rows]).backward()
        optimizer.step()
    line = f"epoch {epoch}"
    with torch.no_grad():
        for name, (X, y) in sets.items():
            logits = net(X)
            error = (logits.argmax(1) != y).float().mean()
            line += f"  {name}: objective {F.cross_entropy(logits, y):.4f}, misclass {error:.4f}"
    print(line)
