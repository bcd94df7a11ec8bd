"""Recurrent layers and attention, against their equations written out for one sequence at a time."""

import numpy as np
import pytest
import scipy.linalg
import torch
from scipy.special import expit, softmax

from learnkit.errors import InputError
from learnkit.layers import (
    GRU,
    LSTM,
    Attention,
    CompositeLayer,
    FlattenerLayer,
    Linear,
    PositionalEncoding,
    ProjectionLayer,
    Recurrent,
    SequencePooling,
)
from learnkit.models import MLP, RNN
from learnkit.spaces import CompositeSpace, IndexSpace, SequenceDataSpace, SequenceSpace, VectorSpace

pytestmark = pytest.mark.usefixtures("float64")

SPACE = SequenceSpace(VectorSpace(3))
# Whole, padded at the end, padded at the start, with holes, and empty.
MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 1, 1, 1], [1, 0, 1, 0, 1], [0, 0, 0, 0, 0]], float).T
DATA = np.where(MASK[..., None] == 1, np.random.RandomState(0).randn(5, 5, 3), np.nan)


def run(layer):
    """The output on ``DATA`` with random parameters, and those parameters."""
    model = MLP([layer], input_space=SPACE)
    model.set_param_vector(np.random.RandomState(1).randn(len(model.get_param_vector())) * 0.7)
    output = model.fprop((DATA, MASK))
    values = output[0] if isinstance(output, tuple) else output
    return values.detach().numpy(), {name: value.detach().numpy() for name, value in layer.named_parameters()}


def plain(f):
    return lambda a, U, h, c: (f(a + h @ U), c)


def lstm(a, U, h, c):
    i, f, o, g = np.split(a + h @ U, 4)
    c = expit(f) * c + expit(i) * np.tanh(g)
    return expit(o) * np.tanh(c), c


def gru(a, U, h, c, reset_after=False):
    (a_g, a_r, a_u), (U_g, U_r, U_u) = np.split(a, 3), np.split(U, 3, axis=1)
    r, u = expit(a_r + h @ U_r), expit(a_u + h @ U_u)
    return u * h + (1 - u) * np.tanh(a_g + (r * (h @ U_g) if reset_after else (r * h) @ U_g)), c


def scan(step, W, U, b, data, mask):
    states = np.zeros((*mask.shape, len(U)))
    for example in range(mask.shape[1]):
        h = c = np.zeros(len(U))
        for time in range(len(mask)):
            if mask[time, example]:
                h, c = step(data[time, example] @ W + b, U, h, c)
            states[time, example] = h
    return states


CELLS = {
    "tanh": (Recurrent, {}, plain(np.tanh)),
    "relu": (Recurrent, {"nonlinearity": "relu"}, plain(lambda z: np.maximum(z, 0))),
    "sigmoid": (Recurrent, {"nonlinearity": "sigmoid"}, plain(expit)),
    "linear": (Recurrent, {"nonlinearity": "linear"}, plain(lambda z: z)),
    "lstm": (LSTM, {}, lstm),
    "gru": (GRU, {}, gru),
    "gru, reset after": (GRU, {"reset_after": True}, lambda *state: gru(*state, reset_after=True)),
}


@pytest.mark.parametrize("indices", [None, [-1]])
@pytest.mark.parametrize("cell", CELLS)
def test_both_directions_follow_their_equations(cell, indices):
    kind, arguments, step = CELLS[cell]
    found, p = run(kind(4, indices=indices, bidirectional=True, **arguments))
    forward = scan(step, p["W"], p["U"], p["b"], DATA, MASK)
    backward = scan(step, p["W_back"], p["U_back"], p["b_back"], DATA[::-1], MASK[::-1])
    wanted = np.concatenate([forward[-1], backward[-1]] if indices else [forward, backward[::-1]], -1)
    np.testing.assert_allclose(found, wanted, atol=1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
@pytest.mark.parametrize("cell", CELLS)
def test_a_sequence_cut_anywhere_goes_on_from_its_last_state(cell, dtype, tolerance):
    torch.set_default_dtype(dtype)  # The LSTM has another kernel for float32.
    kind, arguments, step = CELLS[cell]
    _, p = run(layer := kind(4, **arguments))
    data, mask = torch.tensor(DATA, dtype=dtype), torch.tensor(MASK)
    wanted = scan(step, p["W"], p["U"], p["b"], DATA, MASK)
    for cut in range(1, 5):
        with layer.starting_from(layer.get_zero_state(5)) as memory:
            first, _ = layer((data[:cut], mask[:cut]))
        with layer.starting_from(memory.end):
            rest, _ = layer((data[cut:], mask[cut:]))
        np.testing.assert_allclose(torch.cat([first, rest]).detach(), wanted, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(
    ("kind", "blocks", "square"),
    [
        (Recurrent, 1, lambda m: scipy.linalg.qr(m)[0]),
        (LSTM, 4, lambda m: scipy.linalg.qr(m)[0]),
        (GRU, 3, scipy.linalg.orth),
    ],
)
def test_weights_are_drawn_in_pylearn2s_order(kind, blocks, square):
    model = RNN([ProjectionLayer(3, irange=0.2), kind(4, irange=0.1)], input_space=SequenceSpace(IndexSpace(6)), seed=7)
    rng = np.random.RandomState(7)
    table, W = rng.uniform(-0.2, 0.2, (6, 3)), rng.uniform(-0.1, 0.1, (3, 4 * blocks))
    U = np.hstack([square(rng.randn(4, 4)) for _ in range(blocks)])
    assert list(model.get_named_params()) == ["h0.W", "y.W", "y.U", "y.b"]
    for found, wanted in zip(model.get_param_values(), [table, W, U, np.zeros(4 * blocks)], strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-12)
    rng.randint(2**30)
    assert model.rng.rand() == rng.rand()


def test_each_gate_takes_its_own_initial_bias():
    first = LSTM(1, init_bias=9, input_gate_init_bias=1, forget_gate_init_bias=2, output_gate_init_bias=0)
    MLP([first, second := GRU(2, init_bias=9, update_gate_init_bias=3)], input_space=SPACE)
    assert (first.b.tolist(), second.b.tolist()) == ([1, 2, 0, 9], [9, 9, 9, 9, 3, 3])


def test_weight_noise_has_its_deviation_and_acts_in_training_only():
    layer = Recurrent(2000, nonlinearity="linear", irange=0, weight_noise=True, noise_std_dev=0.3)
    layer._orthogonalise = np.zeros_like
    model, batch = MLP([layer], input_space=SPACE), SPACE.pad([[[1, 0, 0]]])
    torch.manual_seed(0)
    assert model.fprop(batch)[0].std().item() == pytest.approx(0.3, rel=0.05)
    assert not model.eval().fprop(batch)[0].any()


@pytest.mark.parametrize(("causal", "residual"), [(True, False), (False, True)])
def test_attention_follows_its_equation(causal, residual):
    dim, heads = (3, 3) if residual else (4, 2)
    found, p = run(Attention(dim, heads=heads, causal=causal, residual=residual))
    wanted = np.zeros_like(found)
    for example, real in enumerate(MASK.T == 1):
        x = DATA[real, example]
        q, k, v = (np.split(block, heads, axis=1) for block in np.split(x @ p["W"] + p["b"], 3, axis=1))
        for index, time in enumerate(np.flatnonzero(real)):
            seen = slice(index + 1 if causal else None)
            mixed = [softmax(k[h][seen] @ q[h][index] / np.sqrt(dim / heads)) @ v[h][seen] for h in range(heads)]
            wanted[time, example] = np.concatenate(mixed) @ p["W_out"] + p["b_out"] + (x[index] if residual else 0)
    np.testing.assert_allclose(found, wanted, atol=1e-12)


def test_positions_count_real_steps():
    found, _ = run(PositionalEncoding())
    for example, real in enumerate(MASK.T == 1):
        t = np.arange(real.sum())
        waves = np.stack([np.sin(t), np.cos(t), np.sin(t / 10000 ** (2 / 3))], 1)
        np.testing.assert_allclose(found[real, example], DATA[real, example] + waves, atol=1e-12)


@pytest.mark.parametrize("mode", ["mean", "max", "last", "attention"])
def test_pooling_sees_real_steps_only(mode):
    found, p = run(SequencePooling(mode))
    pool = {"mean": lambda x: x.mean(0), "max": lambda x: x.max(0), "last": lambda x: x[-1]}
    pool["attention"] = lambda x: softmax(x @ p["query"]) @ x
    wanted = [pool[mode](DATA[real, n]) if real.any() else np.zeros(3) for n, real in enumerate(MASK.T == 1)]
    np.testing.assert_allclose(found, wanted, atol=1e-12)


def test_an_embedding_puts_rows_side_by_side_for_each_input():
    model = MLP(
        [layer := ProjectionLayer(2, istdev=3)], input_space=CompositeSpace([IndexSpace(4, 2), IndexSpace(4)]), seed=1
    )
    W = np.random.RandomState(1).randn(4, 2) * 3
    pairs, singles = model.fprop((np.array([[3, 0]]), np.array([[1]])))
    assert (pairs.tolist(), singles.tolist()) == ([[*W[3], *W[0]]], [[*W[1]]])
    assert layer.get_parameter_channels()["row_norms_max"].item() == pytest.approx(np.linalg.norm(W, axis=1).max())


@pytest.mark.parametrize(
    ("layers", "space", "message"),
    [
        (lambda: [LSTM(2)], VectorSpace(3), r"LSTM 'y' cannot take input in VectorSpace\(dim=3\)"),
        (lambda: [LSTM(2, indices=[-1]), GRU(2)], SPACE, "no layer below that ends them"),
        (lambda: [FlattenerLayer(CompositeLayer("c", [LSTM(2)]))], SPACE, "no container around it but an MLP"),
        (lambda: [CompositeLayer("c", [Linear(2)])], SPACE, "must output one array"),
        (lambda: [Linear(2)], SequenceDataSpace(VectorSpace(3)), "Make the input_space SequenceSpace"),
        (lambda: [LSTM(2, indices=[0])], SPACE, r"only be \[-1\]"),
        (lambda: [LSTM(0)], SPACE, "dim must be a whole number"),
        (lambda: [GRU(2, nonlinearity="relu")], SPACE, "always tanh"),
        (lambda: [Recurrent(2, nonlinearity="rellu")], SPACE, "Did you mean 'relu'"),
        (lambda: [Attention(heads=2)], SPACE, "Attention 'y' cannot share 3 units among 2 heads"),
        (lambda: [Attention(4, residual=True)], SPACE, "cannot add its 3 inputs to 4 outputs"),
        (lambda: [ProjectionLayer(2)], SPACE, "takes integer labels"),
        (lambda: [ProjectionLayer(2)], CompositeSpace([IndexSpace(2), IndexSpace(3)]), r"have \[2, 3\] labels"),
    ],
)
def test_what_cannot_work_is_refused(layers, space, message):
    with pytest.raises(InputError, match=message):
        MLP(layers(), input_space=space)
