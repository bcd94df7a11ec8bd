"""Write the exported file, once it is known to be right."""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

import learnkit
from learnkit._support.arguments import checked
from learnkit._support.atomic import prepare_to_write, write_atomically
from learnkit._support.extras import import_extra
from learnkit.datasets.tables.columns import CategoryColumn, DateColumn, NumberColumn
from learnkit.engine import NoiseStream
from learnkit.errors import InputError, RunError, suggest
from learnkit.inference.exporting.interfaces import Interface, TableInterface, choose_interface
from learnkit.inference.opening import load_if_path
from learnkit.inference.predictor import Predictor, list_steps
from learnkit.layers.trainable import defines_fprop
from learnkit.models import Model
from learnkit.spaces import VectorSpace
from learnkit.spaces.prepared import list_prepared
from learnkit.spaces.sequence import one_step
from learnkit.storage.ownership import refuse_to_replace
from learnkit.storage.sparse import is_sparse

FORMAT = 1
"""The version of the metadata."""
_MARK = re.compile(rb'learnkit.{1,3}\{\\?"format', re.DOTALL)
"""The start of that metadata, in either kind of file."""

_CHECKS = ((1, 1), (100, 13))
"""The numbers of examples and of steps to check on. The graph is traced on others."""
_TOLERANCE = 1e-4
_ROUNDING = 1e-6
_LARGEST_ONNX = 2**31


@checked
def export(
    model: Model | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    preprocessing: bool = True,
    part: str | None = None,
) -> dict[str, Any]:
    """Write a model for use without learnkit, as an ONNX graph or as a safetensors file of its weights.

    The graph computes what :func:`predict` does, for any batch size and any length of sequences. It is run in
    onnxruntime first, and ``path`` is written only if the two agree.

    Args:
        path: The file to write. Its ending, ``.onnx`` or ``.safetensors``, chooses the format.
        preprocessing: Whether the graph includes the preprocessing of training, and the scale of a table's target.
        part: A model inside the model, to export in its place, such as a GAN's ``generator``. By default the
            whole model is exported.

    Returns:
        The file's ``metadata``. For ONNX also its ``inputs`` and ``outputs``, each with a ``name``, ``dtype`` and
        ``shape``, and the largest ``difference`` that the check found. For weights, the shapes of the ``tensors``.
    """
    target = Path(path).expanduser()
    if (suffix := target.suffix.lower()) not in (".onnx", ".safetensors"):
        raise InputError(f"A model is exported as .onnx or .safetensors, but {target.name} ends in neither.")
    refuse_to_replace(target, "an exported model", _MARK.search)
    chosen = _find_part(load_if_path(model), part)
    if list_prepared(chosen.input_space) or getattr(chosen.recipe, "media", None):
        raise InputError("A model with a Pretrained layer, or with columns of texts or pictures, cannot be exported.")
    prepare_to_write(target)
    with NoiseStream("export").once():
        content, facts = _make_onnx(chosen, preprocessing) if suffix == ".onnx" else _make_safetensors(chosen)
    with write_atomically(target) as file:
        file.write(content)
    return facts


def _find_part(model: Any, part: str | None) -> Model:
    if not isinstance(model, Model):
        raise InputError(f"Only a model can be exported, not a {type(model).__name__}.")
    parts = {name: each for name, each in model.named_modules() if name and isinstance(each, Model)}
    if part is not None and part not in parts:
        raise InputError(f"This {type(model).__name__} holds no model called {part!r}. {suggest(part, parts)}")
    return model if part is None else parts[part]


def _make_safetensors(model: Model) -> tuple[bytes, dict[str, Any]]:
    from safetensors.torch import save

    state = model.state_dict()
    if sparse := next((name for name, value in state.items() if is_sparse(value)), None):
        raise InputError(f"safetensors has no place for the sparse {sparse}. Register it with persistent=False.")
    # Copies, since the format has no place for tied weights or for other layouts in memory.
    tensors = {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, value in state.items()
        if isinstance(value, torch.Tensor)
    }
    if not tensors:
        model.get_output_space()  # An unbuilt model says so here.
        raise InputError(f"This {type(model).__name__} has no weights to export.")
    metadata = _name_origin(model)
    shapes = {name: list(value.shape) for name, value in tensors.items()}
    return save(tensors, {"format": "pt"} | _as_texts(metadata)), {"tensors": shapes, "metadata": metadata}


def _make_onnx(model: Model, preprocessing: bool) -> tuple[bytes, dict[str, Any]]:
    onnx, runtime, _ = (
        import_extra(name, "export", "Exporting to ONNX") for name in ("onnx", "onnxruntime", "onnxscript")
    )
    from learnkit.inference.exporting.tracing import trace

    _require_function(model)
    interface = choose_interface(Predictor(model), preprocessing)
    trials, expected = _make_trials(interface)
    proto = trace(interface)
    metadata = _describe(interface, preprocessing)
    onnx.helper.set_model_props(proto, _as_texts(metadata))
    content = proto.SerializeToString()
    difference = _check(runtime, content, interface, trials, expected)
    ports = {
        side: [_describe_port(onnx, port) for port in values]
        for side, values in (("inputs", proto.graph.input), ("outputs", proto.graph.output))
    }
    return content, ports | {"difference": difference, "metadata": metadata}


def _require_function(model: Model) -> None:
    name = type(model).__name__
    if not defines_fprop(model):
        raise InputError(f"{name} defines no fprop, so it has no outputs for ONNX. Export it as .safetensors.")
    if sum(tensor.numel() for tensor in [*model.parameters(), *model.buffers()]) * 4 >= _LARGEST_ONNX:
        raise InputError(f"This {name} has over 2 GB of weights, more than an ONNX file holds. Use .safetensors.")


def _make_trials(interface: Interface) -> tuple[list[list[np.ndarray]], list[list[np.ndarray]]]:
    """Inputs to check the graph on, and the model's own outputs for them."""
    rng = np.random.RandomState(1)
    drawn = [interface.draw(rng, *sizes) for sizes in _CHECKS]
    for trials in (drawn, [list(map(np.abs, inputs)) for inputs in drawn]):  # It may take logarithms or roots.
        expected = list(map(interface.expect, trials))
        if all(np.isfinite(output).all() for outputs in expected for output in outputs):
            break
    else:
        raise InputError("The model's outputs on random inputs are not all finite, so no graph could be checked.")
    if _measure(interface.expect(trials[-1]), expected[-1])[1]:
        raise InputError(
            f"This {type(interface.predictor.model).__name__} gives other outputs each time, even in evaluation mode, "
            "so no graph could be checked against it. Let it add noise only while `self.training`."
        )
    return trials, expected


def _check(
    runtime: Any, content: bytes, interface: Interface, trials: list[list[np.ndarray]], expected: list[list[np.ndarray]]
) -> float:
    """The largest difference between the graph and the model, if it is no more than rounding."""
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        names = [port.name for port in interface.inputs]
        found = [session.run(None, dict(zip(names, inputs, strict=True))) for inputs in trials]
    except Exception as error:  # Its errors have no common base.
        raise RunError(f"onnxruntime cannot run the exported graph, so nothing was written. {error}") from error
    results = list(map(_measure, found, expected))
    for (examples, _), (difference, is_too_large) in zip(_CHECKS, results, strict=True):
        if is_too_large:
            raise RunError(
                f"On a batch of {examples}, the exported graph differs from the model by {difference:.2g}, so nothing "
                "was written. Does the model keep state between calls, or compute something outside PyTorch?"
            )
    return max(difference for difference, _ in results)


def _measure(found: list[np.ndarray], expected: list[np.ndarray]) -> tuple[float, bool]:
    """The largest difference, and whether any is too large for the size of its output."""
    if [each.shape for each in found] != [each.shape for each in expected]:
        return np.inf, True
    gaps = [np.abs(own.astype(np.float64) - other).max() for own, other in zip(found, expected, strict=True)]
    limits = [_TOLERANCE * np.abs(output).max() + _ROUNDING for output in expected]
    return float(np.max(gaps)), not np.less_equal(gaps, limits).all()


def _name_origin(model: Model) -> dict[str, Any]:
    return {"learnkit": {"format": FORMAT, "version": learnkit.__version__, "model": type(model).__name__}}


def _describe(interface: Interface, preprocessing: bool) -> dict[str, Any]:
    """All that it takes to feed the graph and to read its outputs."""
    predictor = interface.predictor
    steps = list_steps(predictor.preprocessor) if preprocessing else []
    facts: dict[str, Any] = {"preprocessing": [type(step).__name__ for step in steps]}
    if isinstance(interface, TableInterface):
        recipe = interface.recipe
        facts |= {
            "columns": recipe.feature_names,
            "categories": {each.name: each.categories for each in recipe.features if isinstance(each, CategoryColumn)},
            "dates": [each.name for each in recipe.features if isinstance(each, DateColumn)],
            "units": {each.name: each.unit for each in recipe.features if isinstance(each, NumberColumn) and each.unit},
            "target": not recipe.further_targets and recipe.target and recipe.target.name,
            "targets": recipe.further_targets and {it.name: recipe.for_target(it).classes for it in recipe.targets},
        }
    elif preprocessing:
        facts["columns"] = predictor.names
    if (vocabulary := predictor.vocabulary) is not None:
        facts |= {"vocabulary": list(vocabulary.characters), "unknown": vocabulary.unknown}
    if isinstance(output := one_step(predictor.model.get_output_space()), VectorSpace):
        facts["classes"] = predictor.find_classes(np.empty((0, output.dim)))
    return _name_origin(predictor.model) | {key: value for key, value in facts.items() if value}


def _describe_port(onnx: Any, port: Any) -> dict[str, Any]:
    kind = port.type.tensor_type
    shape = [size.dim_param or size.dim_value for size in kind.shape.dim]
    return {"name": port.name, "dtype": onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name, "shape": shape}


def _as_texts(metadata: dict[str, Any]) -> dict[str, str]:
    return {key: json.dumps(value) for key, value in metadata.items()}
