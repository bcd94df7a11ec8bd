"""Average the parameters over the course of training."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from learnkit.algorithms import TrainingAlgorithm
from learnkit.arguments import Count, Natural, checked
from learnkit.datasets import Dataset
from learnkit.engine.processes import leader_only
from learnkit.extensions.base import TrainExtension, is_between_epochs
from learnkit.models import Model
from learnkit.storage.atomic import prepare_to_write
from learnkit.storage.pickler import save_model
from learnkit.torch_private import foreach_lerp_


class PolyakAveraging(TrainExtension):
    """Keeps in ``means`` the mean of the parameters after each batch, once ``start`` epochs are done.

    Every ``save_freq`` epochs it saves the model with those means to ``save_path``, by default
    ``averaged.pkl`` in the run folder. Training is not affected.
    """

    @checked
    def __init__(self, start: Natural, save_path: str | Path | None = None, save_freq: Count = 1) -> None:
        self.start, self.save_path, self.save_freq = start, save_path, save_freq
        self.epochs = -1
        self.batches = 0

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        self.means = {name: parameter.detach().clone() for name, parameter in model.get_named_params().items()}

    @leader_only
    def before_training(self) -> None:
        if path := self._get_path():
            prepare_to_write(path, self, "save_path")

    def after_batch(self, batch: Sequence[Any]) -> None:
        if self.epochs >= self.start:
            self.batches += 1
            with torch.no_grad():
                parameters: list[Tensor] = list(self.main_loop.model.get_params())
                foreach_lerp_(list(self.means.values()), parameters, 1 / self.batches)

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        if not is_between_epochs(algorithm):
            return
        self.epochs += 1
        if (path := self._get_path()) and self.epochs > self.start and self.epochs % self.save_freq == 0:
            trained = model.get_param_values()
            try:
                model.set_param_values(list(self.means.values()))
                with model.monitor.replacing_last_record():
                    leader_only(save_model)(path, model)
            finally:
                model.set_param_values(trained)

    def _get_path(self) -> str | Path | None:
        return self.save_path or (self.main_loop.run_dir and self.main_loop.run_dir / "averaged.pkl")
