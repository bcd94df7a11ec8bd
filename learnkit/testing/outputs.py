"""Check what ``fprop`` gives: its space, its independence of the batch, its gradients, and a saved copy's."""

import copy
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from learnkit._support.nests import list_leaves
from learnkit.engine.noise import fingerprint_rng_state
from learnkit.engine.settings import find_device
from learnkit.layers.trainable import Trainable
from learnkit.loading import load, save
from learnkit.spaces import Batch
from learnkit.spaces.arrays import map_batch
from learnkit.testing.failures import failing_as, require
from learnkit.testing.gradients import check_gradient, double_precision, repeatably


def check_outputs(model: Trainable, inputs: Batch, name: str) -> None:
    """In both modes, a batch of any size gives as many outputs, in the declared space. In evaluation mode,
    an example's output does not depend on the rest of its batch.
    """
    with failing_as(f"{name} does not declare its spaces"):
        space = model.get_input_space()
        output_space = model.get_output_space()
    size = space.batch_size(inputs)
    for training in (True, False):
        mode = "training" if training else "evaluation"
        for rows in (slice(0, size), slice(0, max(size - 2, 1)), slice(size - 1, size)):
            count = rows.stop - rows.start
            with failing_as(f"{name}.fprop failed on a batch of {count}, in {mode} mode"):
                output, is_noisy = run_once(model, space.take(inputs, rows), training)
            with failing_as(f"{name}'s output for a batch of {count} is not in its output space"):
                found = output_space.batch_size(output)
            require(found == count, f"{name} gives {found} outputs for a batch of {count}.")
            require(all(part.isfinite().all() for part in real_parts(output)), f"{name}'s output is not finite.")
            if count == size:
                whole = output
            elif not training and not is_noisy:
                with failing_as(f"{name}'s outputs cannot be compared"):
                    same = _agree(output, output_space.take(whole, rows), 1e-4)
                require(same, f"In evaluation mode, {name}'s output for an example depends on the rest of its batch.")


def check_output_gradients(model: Trainable, inputs: Batch, name: str) -> None:
    """The gradients of the output, for each parameter and for the input, agree with finite differences."""
    model = copy.deepcopy(model).train()
    inputs = map_batch(lambda part: part.double().clone() if part.is_floating_point() else part, inputs)

    def evaluate() -> Tensor:
        with repeatably(model):
            return project(model.fprop(map_batch(torch.clone, inputs)))

    with double_precision(model), failing_as(f"{name} failed in float64"):
        variables: dict[str, Tensor] = {key: each for key, each in model.named_parameters() if each.requires_grad}
        # Zeros and ones are most likely a mask, which nothing is expected to differentiate.
        continuous = [part for part in real_parts(inputs) if not ((part == 0) | (part == 1)).all()]
        variables |= {f"input {index}": part.requires_grad_() for index, part in enumerate(continuous)}
        gradients = [torch.zeros_like(variable) for variable in variables.values()]
        with repeatably(model):
            value = project(model.fprop(map_batch(torch.clone, inputs)))
            if value.requires_grad:
                gradients = list(torch.autograd.grad(value, list(variables.values()), materialize_grads=True))
        for (label, variable), gradient in zip(variables.items(), gradients, strict=True):
            check_gradient(evaluate, variable, gradient, f"The gradient of {name}'s output for {label}")


def check_saved_copy(model: Trainable, inputs: Batch, name: str) -> None:
    """A model file opens with the safe loader, and predicts the same."""
    with tempfile.TemporaryDirectory() as folder, failing_as(f"{name} cannot be saved and loaded"):
        path = Path(folder, "model.pkl")
        save(path, model)
        loaded = load(path).to(find_device(model))
    with failing_as(f"A saved copy of {name} cannot predict"):
        same = _agree(run_once(loaded, inputs)[0], run_once(model, inputs)[0], 1e-6)
    require(same, f"A saved copy of {name} predicts differently. Keep its state in parameters, buffers or attributes.")


def run_once(model: Trainable, inputs: Batch, training: bool = False) -> tuple[Batch, bool]:
    """The output under fixed noise, and whether any noise was drawn. Only the model's mode is changed."""
    device = find_device(model)
    with repeatably(model.train(training)), torch.no_grad():
        position = fingerprint_rng_state()
        output = model.fprop(map_batch(lambda part: part.to(device, copy=True), inputs))
        return map_batch(torch.clone, output), fingerprint_rng_state() != position


def project(output: Batch) -> Tensor:
    """One number that depends on every entry of ``output``, each in its own way."""
    total = torch.zeros((), device="cpu")
    for part in real_parts(output):
        weights = torch.arange(1, part.numel() + 1, dtype=part.dtype, device=part.device).sin()
        total = total + (part.flatten() * weights).sum() / max(part.numel(), 1) ** 0.5
    return total


def real_parts(batch: Batch) -> list[Tensor]:
    return [part for part in list_leaves(batch) if isinstance(part, Tensor) and part.is_floating_point()]


def _agree(batch: Batch, other: Batch, tolerance: float) -> bool:
    pairs = [pair for pair in zip(list_leaves(batch), list_leaves(other), strict=True) if pair[0] is not None]
    return all(a.shape == b.shape and torch.allclose(a, b, tolerance, tolerance) for a, b in pairs)
