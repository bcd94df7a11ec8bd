"""The layers that take texts and pictures."""

from functools import partial

import numpy as np
import pandas as pd

from learnkit.datasets import DenseDesignMatrix, TableDataset
from learnkit.layers import Pretrained, Softmax, TextEmbedding
from learnkit.models import MLP
from learnkit.testing import check_model
from tests.pretrained.networks import WORDS, save_network

RNG = np.random.RandomState(0)
LABELS = np.arange(12) % 2
TEXTS = [" ".join(RNG.choice(WORDS, length)) for length in range(12)]
REVIEWS = TableDataset(pd.DataFrame({"review": TEXTS, "stars": LABELS}), "stars", text="review")
IMAGES = DenseDesignMatrix(topo_view=RNG.rand(12, 8, 8, 3), y=LABELS, y_labels=2)


def on_network(kind, lr_scale, source):
    return lambda: MLP([Pretrained(save_network(kind), lr_scale), Softmax()], input_source=source)


ROWS = {
    "hashed words": partial(check_model, MLP([TextEmbedding(2, 16, 8), Softmax()], input_source="review"), REVIEWS),
    "frozen on images": partial(check_model, on_network("dinov2", 0, "features"), IMAGES),
    "fine-tuned on texts": partial(check_model, on_network("bert", 0.1, "review"), REVIEWS),
}
