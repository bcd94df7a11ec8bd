"""The work that every contestant is given: the data, the sizes and the first weights."""

import dataclasses

import numpy as np

RATE, MOMENTUM, CLASSES = 0.01, 0.9, 10
ORDER_SEED = 0
"""All shuffle alike, with NumPy's ``RandomState``, so that their losses can be compared."""
KERNEL, POOL = 5, 2


@dataclasses.dataclass(frozen=True)
class Workload:
    """A rectifier net under a softmax. With ``is_conv``, ``widths`` counts maps and the input is a square image."""

    inputs: int
    widths: tuple[int, ...]
    batch_size: int
    batches: int
    max_norm: float | None = None
    is_conv: bool = False

    @property
    def side(self):
        return round(self.inputs**0.5)

    def make_data(self, times=1):
        """Noisy copies of ten patterns, with a fifth of the labels drawn anew so that the loss stays well above 0."""
        rng, rows = np.random.default_rng(0), times * self.batch_size * self.batches
        patterns, labels = rng.random((CLASSES, self.inputs), np.float32), rng.integers(CLASSES, size=rows)
        X = rng.random((rows, self.inputs), np.float32)
        for start in range(0, rows, 1000):  # In pieces, so that making the data does not set the peak of memory.
            X[start : start + 1000] += patterns[labels[start : start + 1000]] - 1
        return X, np.where(rng.random(rows) < 0.2, rng.integers(CLASSES, size=rows), labels)

    def make_weights(self):
        """Each layer's weights, in PyTorch's layout: (outputs, inputs), or (maps, channels, rows, columns)."""
        shapes, below, side = [], 1 if self.is_conv else self.inputs, self.side
        for width in self.widths:
            shapes.append((width, below, KERNEL, KERNEL) if self.is_conv else (width, below))
            below, side = width, (side - KERNEL + 1) // POOL
        shapes.append((CLASSES, below * side**2 if self.is_conv else below))
        rng = np.random.default_rng(1)
        return [rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32) for shape in shapes]


WORKLOADS = {
    "small": Workload(64, (128, 128), batch_size=32, batches=1500),
    "mlp": Workload(784, (500, 500), batch_size=100, batches=150, max_norm=1.0),
    "conv": Workload(784, (32, 64), batch_size=100, batches=30, is_conv=True),
    "transformer": Workload(64, (96, 96), batch_size=16, batches=100),
}
