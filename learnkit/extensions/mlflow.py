"""Send the records to an MLflow store."""

import contextlib
import re
import time
from collections.abc import Sequence
from typing import Any

from yaml import ScalarNode

from learnkit._support.arguments import checked
from learnkit._support.extras import import_extra
from learnkit._support.redaction import redactor
from learnkit.algorithms import TrainingAlgorithm
from learnkit.config.nodes import list_paths, name_class
from learnkit.config.syntax import parse, spell
from learnkit.datasets import Dataset
from learnkit.engine import NoiseStream
from learnkit.errors import InputError
from learnkit.extensions.tracking import Point, Tracker
from learnkit.models import Model

_TRAINING_PER_SENDING = 10
_MOST_AT_ONCE = 100
_LONGEST_VALUE = 500


class MLflow(Tracker):
    """An extension that records the run in MLflow, with its settings as parameters and its channels as metrics.

    A metric's step is the number of batches seen. A resumed run goes on in the same MLflow run, and no step is there
    twice. MLflow cannot forget a step, so those from training that was lost keep the values that they had. If the store
    fails during the run, training goes on, and what is missing is sent later. It needs the extra ``mlflow``.

    Args:
        tracking_uri: The store, such as ``sqlite:///mlflow.db``. By default it is MLflow's own choice, which
            ``$MLFLOW_TRACKING_URI`` sets.
        experiment: The name of the experiment, which is made if it does not exist.
        run_name: The name of the run. By default it is that of the run folder.
    """

    _client: Any = None
    _known: set[tuple[str, int]]
    """The steps that the store has of each metric."""
    _due = 0.0

    @checked
    def __init__(
        self,
        tracking_uri: str | None = None,
        experiment: str = "learnkit",
        run_name: str | None = None,
        channels: Sequence[str] | str | None = None,
    ) -> None:
        with NoiseStream("mlflow").once():
            import_extra("mlflow", "mlflow", "Recording in MLflow")
        self.tracking_uri = tracking_uri
        self.experiment = experiment
        self.run_name = run_name
        self.channels = [channels] if isinstance(channels, str) else channels
        self.run_id: str | None = None

    def before_training(self) -> None:
        import mlflow

        try:
            with NoiseStream("mlflow").once():
                self._client = mlflow.MlflowClient(self.tracking_uri)
                self._client.get_experiment_by_name(self.experiment)
        except Exception as error:
            raise InputError(f"Cannot open MLflow's store: {_shorten(error)}", self, "tracking_uri") from None

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        if (start := time.monotonic()) >= self._due:  # A store is slow beside a short epoch.
            self._update()
            self._due = start + _TRAINING_PER_SENDING * (time.monotonic() - start)

    def after_training(self) -> None:
        self._end("FINISHED")

    def on_interrupt(self) -> None:
        self._end("KILLED")

    def on_error(self, exception: BaseException) -> None:
        self._end("FAILED")

    def _end(self, status: str) -> None:
        self._update()
        with contextlib.suppress(Exception), NoiseStream("mlflow").once():  # That it fails has been said.
            self._client.set_terminated(self.run_id, status)

    def _update(self) -> None:
        with NoiseStream("mlflow").once():  # It draws the waits between its tries.
            super()._update()

    def _open(self) -> None:
        client = self._client
        self._known = set()
        if self.run_id is not None:
            client.update_run(self.run_id, "RUNNING")
            for name in client.get_run(self.run_id).data.metrics:
                self._known |= {(name, metric.step) for metric in client.get_metric_history(self.run_id, name)}
            return
        found = client.get_experiment_by_name(self.experiment)
        experiment = found.experiment_id if found else client.create_experiment(self.experiment)
        folder = self.main_loop.run_dir
        name = self.run_name or (folder and redactor.hide(folder.as_posix()))
        self.run_id = client.create_run(experiment, run_name=name).info.run_id
        from mlflow.entities import Param

        self._log("params", [Param(_as_key(path), value[:_LONGEST_VALUE]) for path, value in self._list_settings()])

    def _send(self, points: Sequence[Point]) -> None:
        from mlflow.entities import Metric

        new = [point for point in points if (_as_key(point.name), point.step) not in self._known]
        self._log("metrics", [Metric(_as_key(it.name), it.value, round(1000 * it.time), it.step) for it in new])

    def _log(self, kind: str, entries: Sequence[Any]) -> None:
        for start in range(0, len(entries), _MOST_AT_ONCE):
            self._client.log_batch(self.run_id, **{kind: entries[start : start + _MOST_AT_ONCE]})

    def _explain(self, error: Exception) -> str | None:
        return f"Could not record in MLflow: {_shorten(error)}"

    def _list_settings(self) -> list[tuple[str, str]]:
        """Those of the config, by the paths that ``--set`` takes. A value from the environment stays ``${NAME}``."""
        config = (self.main_loop.model.trained_with or {}).get("config")
        nodes = list_paths(parse(config, "the config")).items() if config else ()
        settings = [(path, spell(node) if isinstance(node, ScalarNode) else name_class(node)) for path, node in nodes]
        return [(path, value) for path, value in settings if path and value]


def _as_key(name: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", name)


def _shorten(error: Exception) -> str:
    return redactor.hide(str(error).strip().partition("\n")[0])
