"""A model's outputs for many examples."""

from typing import Any

import numpy as np
import torch

from learnkit.engine.settings import find_device
from learnkit.models import Model
from learnkit.spaces.arrays import as_array, as_tensor, map_batch


def predict(model: Model, X: Any, batch_size: int = 1000) -> np.ndarray:
    """The outputs of ``model`` for ``X``, a batch of any size in its input space, in evaluation mode."""
    space, device = model.get_input_space(), find_device(model)
    dtype = next((parameter.dtype for parameter in model.get_params()), None)
    inputs = map_batch(as_tensor, X if isinstance(X, tuple) else as_tensor(X))
    was_training, outputs = model.training, []
    try:
        model.eval()
        for start in range(0, space.batch_size(inputs) or 1, batch_size):
            batch = space.convert(space.take(inputs, slice(start, start + batch_size)), space)
            batch = map_batch(lambda part: part.to(device, dtype if part.is_floating_point() else None), batch)
            with torch.no_grad():
                outputs.append(as_array(model.fprop(batch)))
    finally:
        model.train(was_training)
    return np.concatenate(outputs)
