"""Recurrent layers, attention, embeddings and the models made of them."""

from functools import partial

import numpy as np

from learnkit import layers
from learnkit.algorithms import SGD
from learnkit.costs import CarryState
from learnkit.datasets import SequenceDataset, TextDataset
from learnkit.layers import GRU, LSTM, Attention, ProjectionLayer, Recurrent, SequencePooling, Softmax
from learnkit.models import MLP, RNN
from learnkit.spaces import IndexSpace, SequenceSpace, VectorSpace
from learnkit.testing import check_layer, check_model

rng = np.random.RandomState(0)
SPACE = SequenceSpace(VectorSpace(3))
SEQUENCES = [rng.randn(1 + index % 4, 3) for index in range(21)]
CLASSIFIED = SequenceDataset(SEQUENCES, {"targets": rng.randint(2, size=21)})
TEXT = TextDataset(text="how much wood would a woodchuck chuck", sequence_length=4, streams=3)
CARRYING = SGD(0.1, CarryState(), 3, train_iteration_mode="sequential")


def on_sequences(layer):
    return partial(check_layer, layer, SPACE, inputs=SPACE.pad(SEQUENCES[:5]))


ROWS = {
    "recurrent with weight noise": on_sequences(Recurrent(2, weight_noise=True)),
    "bidirectional lstm": on_sequences(LSTM(2, bidirectional=True)),
    "last state of a gru": on_sequences(GRU(2, indices=[-1])),
    "attention": on_sequences(Attention(4, heads=2)),
    "positions": on_sequences(layers.PositionalEncoding()),
    "pooling by attention": on_sequences(SequencePooling("attention")),
    "each step": on_sequences(layers.EachStep(layers.Tanh(2))),
    "embedding": partial(check_layer, ProjectionLayer(2), IndexSpace(4, 2)),
    "classifier": partial(check_model, MLP([GRU(2, reset_after=True), SequencePooling("max"), Softmax()]), CLASSIFIED),
    "text with carried state": partial(
        check_model, RNN([ProjectionLayer(2), LSTM(2), Softmax()]), TEXT, algorithm=CARRYING
    ),
}
