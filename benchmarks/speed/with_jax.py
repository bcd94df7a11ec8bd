"""The workloads in JAX with optax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from workloads import MOMENTUM, ORDER_SEED, POOL, RATE


class JaxSteps:
    """One ``jit`` call a step, which gathers its own batch and reuses its state's memory."""

    def __init__(self, workload, device):
        jax.config.update("jax_platforms", device)
        self.workload, self.rng = workload, np.random.RandomState(ORDER_SEED)
        X, labels = workload.make_data()
        images = (-1, workload.side, workload.side, 1)
        self.data = jnp.asarray(X.reshape(images) if workload.is_conv else X), jnp.asarray(labels)
        layers = [w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in workload.make_weights()]
        parameters = [(jnp.asarray(weights), jnp.zeros(weights.shape[-1])) for weights in layers]
        self.optimizer = optax.sgd(RATE, MOMENTUM)
        self.state = parameters, self.optimizer.init(parameters)
        self.jitted = jax.jit(self.advance, donate_argnums=0)

    def compute_loss(self, parameters, X, labels):
        for weights, biases in parameters[:-1]:
            if self.workload.is_conv:
                X = jax.lax.conv_general_dilated(X, weights, (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC"))
                X = jax.lax.reduce_window(X, -jnp.inf, jax.lax.max, *[(1, POOL, POOL, 1)] * 2, "VALID")
            else:
                X = X @ weights
            X = jax.nn.relu(X + biases)
        if self.workload.is_conv:
            X = X.transpose(0, 3, 1, 2).reshape(len(X), -1)
        weights, biases = parameters[-1]
        return optax.softmax_cross_entropy_with_integer_labels(X @ weights + biases, labels).mean()

    def step(self, state, data, rows):
        parameters, velocities = state
        gradients = jax.grad(self.compute_loss)(parameters, data[0][rows], data[1][rows])
        updates, velocities = self.optimizer.update(gradients, velocities)
        parameters = optax.apply_updates(parameters, updates)
        if limit := self.workload.max_norm:
            hidden = [(W * jnp.minimum(1, limit / jnp.linalg.norm(W, axis=0)), b) for W, b in parameters[:-1]]
            parameters = [*hidden, parameters[-1]]
        return parameters, velocities

    advance = step

    def draw_order(self):
        return self.rng.permutation(len(self.data[0])).astype(np.int32).reshape(-1, self.workload.batch_size)

    def run(self):
        for rows in self.draw_order():
            self.state = self.jitted(self.state, self.data, rows)
        jax.block_until_ready(self.state)

    def get_loss(self):
        compute = jax.jit(self.compute_loss)
        return float(
            np.mean([compute(self.state[0], *(part[rows] for part in self.data)) for rows in self.draw_order()])
        )


class JaxScan(JaxSteps):
    """A whole epoch in one call."""

    def advance(self, state, data, order):
        return jax.lax.scan(lambda state, rows: (self.step(state, data, rows), None), state, order)[0]

    def run(self):
        self.state = jax.block_until_ready(self.jitted(self.state, self.data, self.draw_order()))
