"""The convnet in JAX with optax, a compiled call a step."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
from problems import read_arguments, report

MAPS, KEPT = (32, 64), 0.6

problem, epochs = read_arguments()
train, watched = jax.tree.map(jnp.asarray, problem.load())
rng = np.random.RandomState(0)
layers = [
    (jnp.asarray(rng.uniform(-1, 1, shape) / math.prod(shape[:-1]) ** 0.5, jnp.float32), jnp.zeros(shape[-1]))
    for shape in ((3, 3, 1, MAPS[0]), (3, 3, *MAPS), (MAPS[1] * 7 * 7, 128), (128, 10))
]
parameters = layers, [(jnp.ones(maps), jnp.zeros(maps)) for maps in MAPS]
adam = optax.scale_by_adam()


def forward(parameters, X, statistics=None, key=None):
    """The logits, and the normalisations' means and variances. Training gives a ``key``, and the rest those."""
    (*convolutions, hidden, top), norms = parameters
    X, used = X.reshape(-1, 28, 28, 1), []
    for index, ((kernels, biases), (gain, shift)) in enumerate(zip(convolutions, norms, strict=True)):
        X = jax.lax.conv_general_dilated(X, kernels, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        X = jax.nn.relu(jax.lax.reduce_window(X, -jnp.inf, jax.lax.max, *[(1, 2, 2, 1)] * 2, "VALID") + biases)
        mean, variance = statistics[index] if statistics else (X.mean((0, 1, 2)), X.var((0, 1, 2)))
        X = (X - mean) * jax.lax.rsqrt(variance + 1e-5) * gain + shift
        used.append((mean, variance))
    X = jax.nn.relu(X.reshape(len(X), -1) @ hidden[0] + hidden[1])
    X = X if key is None else X * jax.random.bernoulli(key, KEPT, X.shape) / KEPT
    return X @ top[0] + top[1], used


def compute_loss(parameters, X, y, key):
    logits, used = forward(parameters, X, key=key)
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), used


@functools.partial(jax.jit, donate_argnums=0)
def step(state, data, rows, rate):
    parameters, statistics, moments, key = state
    key, own = jax.random.split(key)
    gradients, used = jax.grad(compute_loss, has_aux=True)(parameters, data[0][rows], data[1][rows], own)
    steps, moments = adam.update(gradients, moments)
    parameters = jax.tree.map(lambda parameter, step: parameter - rate * step, parameters, steps)
    return parameters, optax.incremental_update(used, statistics, 0.1), moments, key


def measure(state, X, y):
    logits = jnp.concatenate([evaluate(state[0], part, state[1])[0] for part in jnp.split(X, len(X) // 100)])
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()
    return float(loss), float((logits.argmax(1) != y).mean())


state = parameters, [(jnp.zeros(maps), jnp.ones(maps)) for maps in MAPS], adam.init(parameters), jax.random.key(0)
evaluate = jax.jit(forward)
for epoch in range(epochs):
    order = rng.permutation(len(train[0])).astype(np.int32)
    for start in range(0, len(order), problem.batch_size):
        state = step(state, train, order[start : start + problem.batch_size], problem.rate(epoch))
    report(epoch + 1, {name: measure(state, *data) for name, data in watched.items()})
