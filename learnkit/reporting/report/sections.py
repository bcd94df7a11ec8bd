"""What the page says of each run, besides its curves."""

import base64
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from learnkit.errors import InputError
from learnkit.reporting.channels import rank_dataset
from learnkit.reporting.diagnosis.case import Case
from learnkit.reporting.diagnosis.examination import examine
from learnkit.reporting.diagnosis.parts import Part
from learnkit.reporting.inspection import count_parameters
from learnkit.reporting.plotting.drawings import Matrix
from learnkit.reporting.plotting.filters import find_filters
from learnkit.reporting.report.charts import choose_colour
from learnkit.reporting.runs import Run

_MOST_CLASSES_IN_TABLE = 40
_MOST_PIXELS = 500
_BINS = 41


@dataclasses.dataclass
class Confusions:
    """A confusion matrix. ``counts`` has a row for each true class."""

    dataset: str
    epoch: int
    classes: list[str]
    counts: np.ndarray

    @property
    def fits_table(self) -> bool:
        return len(self.classes) <= _MOST_CLASSES_IN_TABLE

    @property
    def mistakes(self) -> list[tuple[str, str, int]]:
        """The commonest, each as the true class, the predicted one and a count."""
        wrong = self.counts - np.diag(self.counts.diagonal())
        order = np.argsort(-wrong, axis=None, kind="stable")[: 3 if self.fits_table else 20]
        cells = zip(*np.unravel_index(order, wrong.shape), strict=True)
        return [
            (self.classes[row], self.classes[column], int(wrong[row, column]))
            for row, column in cells
            if wrong[row, column]
        ]


class Subject:
    """One run of the report."""

    def __init__(self, run: Run, number: int) -> None:
        self.run = run
        self.name = run.name
        self.number = number
        self.colour = choose_colour(number)
        self.case = Case(run)
        self.findings = examine(self.case)

    @property
    def epochs(self) -> int:
        recorded = max((curve.get_epoch(-1) for curve in self.case.records.values()), default=0)
        return recorded or int(self.run.summary.get("epochs") or 0)

    @property
    def parameters(self) -> int | None:
        return None if self.case.model is None else count_parameters(self.case.model)

    @property
    def verdicts(self) -> list[dict[str, Any]]:
        """For each target of a table, how the model did beside simpler ones."""
        return list(self.case.survey.get("targets", ()))

    @property
    def mistakes(self) -> dict[str, Any] | None:
        """The held-out texts or pictures on which the model was most wrong."""
        return self.case.survey.get("mistakes")

    @functools.cached_property
    def filters(self) -> dict[str, Any] | None:
        if self.case.model is None:
            return None
        try:
            found = find_filters(self.case.model)
        except InputError:  # It has no weights.
            return None
        title = found.title
        is_matrix = isinstance(found, Matrix)
        if isinstance(found, Matrix):
            corner = found.values[:_MOST_PIXELS, :_MOST_PIXELS]
            title += "" if corner.shape == found.values.shape else f" (the first {_MOST_PIXELS} of each at most)"
            found = Matrix(title, corner).as_grid()
        return {"title": title, "png": base64.b64encode(found.to_png()).decode(), "is_matrix": is_matrix}

    @functools.cached_property
    def confusions(self) -> Confusions | None:
        """The recorded confusion matrix, of held-out data if possible; or else that of the survey."""
        arrays = getattr(getattr(self.case.model, "monitor", None), "arrays", {})
        names = [name for name, each in arrays.items() if name.endswith("confusion_matrix") and each.array_record]
        if names:
            name = min(names, key=rank_dataset)
            dataset = name.removesuffix("confusion_matrix").rstrip("_")
            epoch = arrays[name].epoch_record[-1]
            counts = np.asarray(arrays[name].array_record[-1])
        elif surveyed := self.case.survey.get("confusions"):
            dataset = surveyed["dataset"]
            epoch = self.epochs
            counts = np.array([row.split() for row in surveyed["rows"]], dtype=int)
        else:
            return None
        if counts.ndim != 2 or len(counts) != counts.shape[1] or not counts.sum() > 0:
            return None
        model = self.case.model
        classes = getattr(getattr(model, "recipe", None), "classes", None) or getattr(model, "class_names", None) or ()
        labels = classes if len(classes) == len(counts) else range(len(counts))
        return Confusions(dataset, epoch, list(map(str, labels)), counts)


def gather_layers(subjects: Sequence[Subject]) -> list[dict[str, Any]]:
    """A panel for each name of a layer, with that layer of each run that has one."""
    panels: dict[str, dict[str, Any]] = {}
    for subject in subjects:
        for part in subject.case.parts:
            is_container = any(part.module.children()) and not list(part.module.parameters(recurse=False))
            if not is_container or part.activation or subject.case.find_channel(f"{part.stem}mean_x_mean_u"):
                panel = panels.setdefault(part.name, {"name": part.name or "model", "stem": part.stem, "runs": []})
                panel["runs"].append(_describe_layer(subject, part))
    return list(panels.values())


def _describe_layer(subject: Subject, part: Part) -> dict[str, Any]:
    matrices = [each for each in part.module.parameters() if each.ndim > 1 and each.numel()]
    return {
        "run": subject,
        "kind": type(part.module).__name__,
        "output": vars(part.module).get("output_space"),
        "parameters": count_parameters(part.module),
        "activation": part.activation,
        "units": subject.case.survey.get("layers", {}).get(part.name) if part.activation else None,
        "histogram": _count_weights(matrices[0]) if matrices else None,
    }


def _count_weights(weights: torch.Tensor) -> dict[str, Any] | None:
    values = weights.detach().flatten()[:: 1 + weights.numel() // 1_000_000].double().numpy()
    if not (values := values[np.isfinite(values)]).size:
        return None
    reach = float(np.abs(values).max()) or 1.0
    counts = np.histogram(values / reach, _BINS, (-1, 1))[0]
    return {"reach": reach, "deviation": float(values.std()), "heights": (counts / counts.max()).tolist()}
