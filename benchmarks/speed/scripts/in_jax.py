"""The dense nets in JAX with optax, a compiled call a step."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from problems import read_arguments, report

problem, epochs = read_arguments()
train, watched = jax.tree.map(jnp.asarray, problem.load())
rng = np.random.RandomState(0)
parameters = [
    (jnp.asarray(rng.uniform(-1, 1, (below, units)) / below**0.5, jnp.float32), jnp.zeros(units))
    for below, units in itertools.pairwise(problem.widths)
]
momentum = optax.trace(0.9)


def measure(parameters, X, y):
    for weights, biases in parameters[:-1]:
        X = jax.nn.relu(X @ weights + biases)
    logits = X @ parameters[-1][0] + parameters[-1][1]
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), (logits.argmax(1) != y).mean()


@functools.partial(jax.jit, donate_argnums=0)
def step(state, data, rows, rate):
    parameters, velocities = state
    gradients, _ = jax.grad(measure, has_aux=True)(parameters, data[0][rows], data[1][rows])
    steps, velocities = momentum.update(gradients, velocities)
    return jax.tree.map(lambda parameter, step: parameter - rate * step, parameters, steps), velocities


state, evaluate = (parameters, momentum.init(parameters)), jax.jit(measure)
for epoch in range(epochs):
    order = rng.permutation(len(train[0])).astype(np.int32)
    for start in range(0, len(order), problem.batch_size):
        state = step(state, train, order[start : start + problem.batch_size], problem.rate(epoch))
    report(epoch + 1, {name: tuple(map(float, evaluate(state[0], *data))) for name, data in watched.items()})
