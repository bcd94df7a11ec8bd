"""The held-out texts or pictures on which a model was most wrong, for the report to show."""

import base64
import contextlib
import io
import os
from typing import Any

import numpy as np

from learnkit._support.wording import show_number
from learnkit.algorithms import TrainingAlgorithm
from learnkit.datasets import Dataset
from learnkit.datasets.iterator import has_items
from learnkit.datasets.pictures import Picture, read_picture
from learnkit.datasets.ranges import spread_rows
from learnkit.inference.media import count_rows_at_once, list_parts, read_dataset
from learnkit.inference.predictor import Predictor, as_probabilities, for_each_class
from learnkit.models import Ensemble, Model
from learnkit.models.heads import list_target_models
from learnkit.reporting.channels import rank_dataset
from learnkit.spaces import VectorSpace
from learnkit.spaces.arrays import as_array, as_tensor
from learnkit.spaces.prepared import Framing

_MOST_EXAMPLES = 5000
_SHOWN = 12
_CHARACTERS = 400
_THUMBNAIL = Framing((160, 160))


def has_media(algorithm: TrainingAlgorithm) -> bool:
    return algorithm.model.reads_pictures or bool(getattr(algorithm.model.recipe, "media", None))


def find_mistakes(kept: Model, algorithm: TrainingAlgorithm) -> dict[str, Any]:
    """Of the model that was ``kept``, for its first target. With bagging, a member that held it out judges each."""
    datasets, model = algorithm.get_monitoring_datasets(), list_target_models(kept)[0]
    if not datasets or kept.output_space is None:
        return {}
    dataset = datasets[name := min(datasets, key=rank_dataset)]
    sources = dict.fromkeys(source for _, source in list_parts(kept) if has_items(dataset, source))
    if not sources or model.get_target_source() not in dataset.get_sources():
        return {}
    visits = (isinstance(kept, Ensemble) and kept.list_visits(dataset)) or [(dataset, contextlib.nullcontext)]
    found, total = [], 0
    for part, block in visits:
        rows = spread_rows(len(part), _MOST_EXAMPLES // len(visits))
        total += len(rows)
        for start in range(0, len(rows), size := count_rows_at_once(kept)):
            with block():
                found += [(*each, part) for each in _judge(model, algorithm.model, part, rows[start : start + size])]
    worst = sorted(found, key=lambda each: -each[0])[:_SHOWN]
    shown = [
        facts | {"items": [_show(item) for source in sources for item in part.get_items(source, np.array([row])) or ()]}
        for _, row, facts, part in worst
    ]
    return {"mistakes": {"dataset": name, "examples": total, "worst": shown}}


def _judge(model: Model, trained: Model, dataset: Dataset, rows: np.ndarray) -> list[tuple[float, int, dict[str, Any]]]:
    """How wrong it is on each of the ``rows`` on which it is. The ``trained`` model has their features already."""
    predictor, space = Predictor(model), model.get_input_space()
    X = as_tensor(read_dataset(trained, dataset, rows))
    outputs = predictor.as_rows(predictor.run_batch(VectorSpace(X.shape[1]).convert(X, space)))
    targets = as_array(dataset.get([model.get_target_source()], rows)[0])[:, 0]
    if (classes := predictor.find_classes(outputs)) is None:
        if not predictor.gives_values:
            return []
        guesses, truths = (predictor.restore_units(each)[:, 0] for each in (outputs, targets[:, np.newaxis]))
        return [
            (abs(guess - truth), row, {"truth": show_number(truth, 4), "guess": show_number(guess, 4)})
            for row, guess, truth in zip(rows, guesses, truths, strict=True)
            if truth == truth
        ]
    chances = for_each_class(outputs if predictor.gives_probabilities else as_probabilities(outputs))
    return [
        (-own[label], row, {"truth": str(classes[label]), "guess": f"{classes[own.argmax()]} ({own.max():.0%})"})
        for row, own, label in zip(rows, chances, targets, strict=True)
        if 0 <= label != own.argmax()
    ]


def _show(item: str | Picture) -> dict[str, str]:
    from PIL import Image

    if isinstance(item, str):
        return {"text": item if len(item) <= _CHARACTERS else f"{item[:_CHARACTERS]}…"}
    pixels = (read_picture(item, _THUMBNAIL) * 255).round().astype(np.uint8).transpose(1, 2, 0)
    Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG", quality=75)
    name = os.path.join(*item.path.parts[-2:]) if item.path else ""
    return {"file": name, "jpeg": base64.b64encode(content.getvalue()).decode()}
