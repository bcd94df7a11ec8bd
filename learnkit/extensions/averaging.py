"""Average the parameters over the course of training."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import BelowOne, Count, Natural, checked
from learnkit._support.precision import sum_bits
from learnkit._support.torch_private import BatchNorm, foreach_lerp_
from learnkit.algorithms import TrainingAlgorithm
from learnkit.algorithms.epoch import admit
from learnkit.datasets import Dataset
from learnkit.datasets.iteration import is_stochastic
from learnkit.engine import NoiseStream
from learnkit.engine.rng_state import capture_rng_state, replaying_rng_state
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.extensions.base import TrainExtension, is_between_epochs
from learnkit.layers import BatchNormalization
from learnkit.models import Model
from learnkit.models.frozen import list_learning_buffers
from learnkit.runs.files import AVERAGED_MODEL
from learnkit.spaces import DataSpecsMapping
from learnkit.storage.snapshot import Snapshot
from learnkit.storage.sparse import is_sparse
from learnkit.storage.state import preserving

_BATCHES_MEASURED = 100


class MovingAverage(TrainExtension):
    """An extension that keeps an exponential moving average of the weights, and saves a model with it.

    Such a model often does better than the last one. The average starts as the parameters after the first batch, and
    then follows them as in ``torch.optim.swa_utils.AveragedModel``. It is kept by name in ``means``::

        average += (1 - decay) * (parameter - average)

    A cost can use it as a teacher: give the cost this same object, and call it as you would the model. That runs
    :attr:`model` with no gradient. Training itself is not affected.

    Args:
        decay: The share of the average that is kept at each batch.
        as_model: Whether the average stands for the model. Every record is then of the average, and so are
            ``model.pkl`` and ``best.pkl``, with the running statistics of the model that is trained. By default it has
            a file of its own, for which those are measured anew on up to 100 training batches.
        start: How many epochs to leave out before the averaging begins.
        save_path: Where to save the averaged model. By default it is ``averaged.pkl`` in the run folder, and with no
            run folder nothing is saved.
        save_freq: Save it after every epoch whose number is a multiple of this.

    Example:
        >>> from learnkit import Train
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.extensions import MovingAverage
        >>> from learnkit.models import SoftmaxRegression
        >>> from learnkit.termination import EpochCounter
        >>> digits, average = Digits("train"), MovingAverage(0.9)
        >>> algorithm = SGD(0.5, batch_size=100, termination_criterion=EpochCounter(5))
        >>> Train(digits, SoftmaxRegression(), algorithm, extensions=[average]).main_loop()
        >>> average(digits.X[:3]).argmax(1).tolist() == digits.y[:3, 0].tolist()
        True
    """

    decay = 0.999
    as_model = False
    means: dict[str, Tensor]
    _copy: Model | None = None

    @checked
    def __init__(
        self,
        decay: BelowOne = 0.999,
        as_model: bool = False,
        start: Natural = 0,
        save_path: str | Path | None = None,
        save_freq: Count = 1,
    ) -> None:
        self.decay = decay
        self.as_model = as_model
        self._begin(start, save_path, save_freq)

    @property
    def model(self) -> Model:
        """A frozen copy of the model in evaluation mode, which always has the average and the model's own buffers."""
        return self._make_copy() if self._copy is None else self._copy

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():
            return self.model(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """As a teacher it has the model's own layers and methods too, such as its ``encoder``."""
        is_models = name[0] != "_" and not hasattr(Model, name) and name not in ("main_loop", "means", "model")
        if is_models and self.has_main_loop and hasattr(self.main_loop.model, name):
            return getattr(self.model, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        self.means = {name: parameter.detach().clone() for name, parameter in model.get_named_params().items()}
        if getattr(getattr(algorithm, "member_costs", None), "learners", None):
            raise InputError("With bagging each member keeps its best weights, so there are none to average.", self)
        held = Snapshot({}, (Model, Dataset))
        held.of(list(algorithm.get_costs().values()) if algorithm else [])
        if self._copy is not None or any(each is self for each in held.list_objects()):
            self._make_copy()  # Now, since the model's buffers have moved by the time that a cost calls its teacher.

    def after_batch(self, batch: Sequence[Any]) -> None:
        self.batches += self.epochs >= self.start
        with torch.no_grad():
            parameters: list[Tensor] = list(self.main_loop.model.get_params())
            foreach_lerp_(list(self.means.values()), parameters, self._weigh_latest() if self.batches > 1 else 1.0)
        self._copy_buffers()

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        if is_between_epochs(algorithm):
            self.epochs += 1
            if self.epochs > self.start and self.epochs % self.save_freq == 0:
                self._save()

    def after_training(self) -> None:
        if self.batches and (self.epochs % self.save_freq or not is_between_epochs(self.main_loop.algorithm)):
            with NoiseStream("averaging").once():
                self._save()

    def get_path(self) -> str | Path | None:
        """Return where the averaged model is saved by itself, or ``None`` if it is not."""
        folder = None if self.as_model else self.main_loop.run_dir
        return self.save_path or (folder and folder / AVERAGED_MODEL)

    @contextlib.contextmanager
    def standing_in(self) -> Iterator[None]:
        """Within this block the model has the average as its weights.

        :meta private:
        """
        parameters = [parameter.detach() for parameter in self.main_loop.model.get_params()]
        own = [parameter.clone() for parameter in parameters]
        _copy_into(parameters, self.means.values())
        try:
            yield
            if any(sum_bits(now) != sum_bits(mean) for now, mean in zip(parameters, self.means.values(), strict=True)):
                problem = (
                    "An extension changed the weights while the average stood for the model, and that would be lost."
                )
                raise InputError(f"{problem} Change them in after_epoch, or leave out as_model.", self, "as_model")
        finally:
            _copy_into(parameters, own)

    def state_dict(self) -> dict[str, Any]:
        """Its attributes, less the ``Train``, which a cost that holds this would otherwise take for its own state."""
        state = {name: value for name, value in super().state_dict().items() if name != "main_loop"}
        return state if self._copy is None else state | {"buffers": list(self._copy.buffers())}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict({name: value for name, value in state.items() if name != "buffers"})
        if self._copy is not None and "buffers" in state:
            _copy_into(self._copy.buffers(), state["buffers"])

    def _begin(self, start: int, save_path: str | Path | None, save_freq: int) -> None:
        self.start = start
        self.save_path = save_path
        self.save_freq = save_freq
        self.epochs = -1
        self.batches = 0

    def _weigh_latest(self) -> float:
        return 1 - float(self.decay)

    def _make_copy(self) -> Model:
        if not self.has_main_loop:
            raise InputError(f"This {type(self).__name__} has no model. List it among Train's extensions too.", self)
        model = self.main_loop.model
        self._copy = copy.deepcopy(model, {id(vars(model).get("monitor")): None}).eval().requires_grad_(False)
        means = getattr(self, "means", {})  # There are none until it is set up.
        for parameter, mean in zip(self._copy.get_params(), means.values(), strict=False):
            parameter.data = mean
        return self._copy

    def _copy_buffers(self) -> None:
        if self._copy is not None:
            _copy_into(self._copy.buffers(), self.main_loop.model.buffers())

    def _save(self) -> None:
        if not (path := self.get_path()):
            return
        model = self.main_loop.model
        with preserving(model, [model.monitor]):
            model.set_param_values(list(self.means.values()))
            _measure_statistics(model, self.main_loop.dataset, self.main_loop.algorithm)
            with model.monitor.replacing_last_record():
                self.main_loop.write_model(path)


class PolyakAveraging(MovingAverage):
    """A :class:`MovingAverage` in which all batches count alike, so that it is the plain mean of the weights.

    Args:
        start: How many epochs to leave out before the averaging begins.
        save_freq: Save it after every epoch whose number is a multiple of this, and at no other time.
    """

    @checked
    def __init__(self, start: Natural, save_path: str | Path | None = None, save_freq: Count = 1) -> None:
        self._begin(start, save_path, save_freq)

    def after_training(self) -> None:
        """Do nothing, since ``save_freq`` alone says when it is saved."""

    def _weigh_latest(self) -> float:
        return 1 / self.batches


@torch.no_grad()
def _copy_into(tensors: Iterable[Tensor], values: Iterable[Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)


def _measure_statistics(model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
    """Pass training batches through the model, so that whatever follows them in a buffer fits its present weights."""
    modules = [module for module in list_learning_buffers(model) if module.training]
    if not modules or dataset is None:
        return
    buffers = _list_dense_buffers(modules)
    before = [buffer.clone() for buffer in buffers]
    normalisations: list[Any] = [each for each in modules if isinstance(each, BatchNorm | BatchNormalization)]
    # A plain mean needs one epoch at most. An average with a momentum of its own has to forget the old weights.
    epochs = 1 if len(normalisations) == len(modules) else _BATCHES_MEASURED
    with contextlib.ExitStack() as stack:
        stack.enter_context(replaying_rng_state(dataset, capture_rng_state(dataset)))
        for cost in algorithm.get_costs().values():
            stack.enter_context(preserving(cost, [*model.modules(), *model.parameters(), *buffers, dataset]))
        for module in normalisations:
            stack.callback(setattr, module, "momentum", module.momentum)
        rounds = itertools.chain.from_iterable(_list_passes(model, dataset, algorithm, seed) for seed in range(epochs))
        for number, passes in enumerate(itertools.islice(rounds, _BATCHES_MEASURED), start=1):
            for module in normalisations:
                module.momentum = 1 / number
            for run_pass in passes:
                run_pass()
            if number == 1 and not normalisations and all(map(torch.equal, _list_dense_buffers(modules), before)):
                return  # They are constants.


def _list_dense_buffers(modules: Sequence[torch.nn.Module]) -> list[Tensor]:
    return [buffer for module in modules for buffer in module.buffers(recurse=False) if not is_sparse(buffer)]


def _list_passes(
    model: Model, dataset: Dataset, algorithm: TrainingAlgorithm, seed: int
) -> Iterator[tuple[Callable[[], object], ...]]:
    """For each batch of an epoch, a forward pass of each cost; of the model alone, if the algorithm has none."""
    mode = algorithm.train_iteration_mode
    device = find_device(model)

    def bind(function: Callable[..., object], specs: Any) -> Iterator[Callable[[], object]]:
        sizes = {"batch_size": algorithm.batch_size, "num_batches": algorithm.batches_per_iter}
        rng = seed if is_stochastic(mode) else None
        for batch in dataset.iterator(mode=mode, **sizes, rng=rng, data_specs=specs, return_tuple=True):
            yield functools.partial(function, *admit(batch, specs[0], device))

    streams = [bind(objective.load_and_evaluate, objective.flat_specs) for objective in algorithm.get_objectives()]
    if not streams:
        inputs = DataSpecsMapping((model.get_input_space(), model.get_input_source()))
        streams = [bind(lambda *batch: model(inputs.nest(batch)), inputs.flat_specs)]
    return zip(*streams, strict=False)
