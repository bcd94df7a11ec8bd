"""The base of all training algorithms: batches, counting, callbacks and monitoring."""

import cmath
import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from learnkit._support.arguments import Count, checked
from learnkit._support.classes import is_ours
from learnkit._support.old_methods import refuse_old_overrides
from learnkit._support.precision import place_module
from learnkit._support.stopwatch import timed
from learnkit.algorithms.data_parallel import agree_on_work
from learnkit.algorithms.epoch import BatchObserver, Cursor, EmptyBatches
from learnkit.algorithms.objective import Objective, require_fit
from learnkit.algorithms.preparation import (
    agree_on_batch_size,
    bind_to_data,
    list_callbacks,
    name_datasets,
    share_dataset,
)
from learnkit.algorithms.update import Update
from learnkit.costs import Cost, FixedVarDescr
from learnkit.costs.function import CostLike, require_cost
from learnkit.datasets import Dataset, IterationMode
from learnkit.datasets.ahead import prepare_ahead
from learnkit.datasets.iteration import is_stochastic
from learnkit.datasets.origins import is_stream
from learnkit.datasets.torch_dataset import DatasetLike, as_dataset
from learnkit.engine import Engine, Seed, current_processes, current_settings, make_rng
from learnkit.engine.devices import prepare_device
from learnkit.engine.rng_state import capture_rng_state, replaying_rng_state
from learnkit.engine.settings import find_device
from learnkit.errors import InputError, RunError
from learnkit.models import Ensemble, Model
from learnkit.models.frozen import FrozenParts
from learnkit.models.module_model import as_model
from learnkit.monitoring import Monitor
from learnkit.monitoring.standard import as_prereqs
from learnkit.spaces import CompositeSpace
from learnkit.spaces.prepared import list_prepared
from learnkit.spaces.raw import RAW
from learnkit.storage import Stateful
from learnkit.storage.state import move_tensors
from learnkit.termination import BatchCounter, EpochCounter, TerminationCriterion
from learnkit.termination.base import as_criterion, walk_criteria


class NoBatchSizeError(InputError):
    """The error for a run in which neither the algorithm nor the model was given a batch size.

    Args:
        algorithm: The algorithm that lacks it, by which the command finds the line of the config.
    """

    def __init__(self, algorithm: object = None) -> None:
        super().__init__("Give the algorithm a batch_size.", algorithm)


class NotFiniteError(RunError):
    """The error for a parameter that holds NaN or an infinity. ``weights_grew`` is set once the cause is known."""

    weights_grew: bool | None = None


class TrainingAlgorithm(Stateful):
    """The base class of the ways to train a model, an epoch at a time.

    It fetches and counts the batches, calls the callbacks, and sets up the monitor. ``Train`` drives it, but you can
    also call :meth:`setup` once and then :meth:`train` for each epoch.

    To write your own, set ``data_specs`` in :meth:`prepare` and define :meth:`step`. It then has callbacks, the
    extensions' batch hooks and resuming within an epoch for free. Or define :meth:`train` whole.

    Args:
        batch_size: The number of examples in a batch. By default it is the model's.
        batches_per_iter: The number of batches in an epoch. By default an epoch is one pass over the data.
        train_iteration_mode: The order of the examples. ``shuffled_sequential`` shuffles them for each epoch,
            ``batchwise_shuffled_sequential`` shuffles whole batches, and ``sequential`` keeps the dataset's order.
            ``even_`` before any of those leaves out a short last batch. ``random_uniform`` draws examples with
            replacement, ``random_slice`` draws runs of neighbours, and ``random_passes`` goes through one shuffled pass
            after another; these need ``batches_per_iter``.
        seed: The seed of that order. By default it follows the run's seed.
        set_batch_size: Whether ``batch_size`` overrules that of a model which has one. If not, the two must agree.
        termination_criterion: When to stop, such as ``EpochCounter(20)``. With none, training goes on until an
            extension or a signal stops it.
        update_callbacks: A function, or a list of them, to call with the algorithm after each batch.
        monitoring_dataset: The dataset on which to record the channels after each epoch, or a dict of several. A name
            becomes the prefix of its channels, as in ``valid_objective``.
        monitoring_batch_size: The number of examples in a batch of a monitoring dataset. Without this and
            ``monitoring_batches``, the size and number of the training batches are used.
        monitoring_batches: The number of batches to take from each monitoring dataset. With a
            ``monitoring_batch_size`` and without this, all are taken.
        monitor_iteration_mode: The order of the monitoring examples, with the choices of ``train_iteration_mode``.
        monitoring_costs: Further costs to record on the monitoring datasets, by the names of their channels.
        monitoring_every: For costly monitoring datasets, by name, the n with which each is visited at every n-th
            record only.
        engine: How a step is run: ``eager``, ``compiled``, ``auto`` or an :class:`~learnkit.engine.Engine`. By default
            it is what ``--engine`` or ``$LEARNKIT_ENGINE`` says, and else ``auto``.
    """

    default_seed: Sequence[int] = (2012, 10, 5)
    model: Model
    monitor: Monitor
    engine: Engine
    data_specs: tuple[CompositeSpace, tuple[str, ...]] = (CompositeSpace([]), ())
    """The flat specs of the batches that :meth:`step` gets."""
    epoch: dict[str, Any] | None = None
    """The order and position of the epoch in progress; ``None`` between epochs."""
    epoch_length: int | None = None
    batch_size: int | None = None
    batches_per_iter: int | None = None
    train_iteration_mode: str = "shuffled_sequential"
    set_batch_size = False
    termination_criterion: TerminationCriterion | None = None
    update_callbacks: Sequence[Callable[[Any], object]] = ()
    monitoring_dataset: Mapping[str, Dataset] | None = None
    monitoring_batch_size: int | None = None
    monitoring_batches: int | None = None
    monitor_iteration_mode: str = "sequential"
    monitoring_costs: Mapping[str, Cost] | None = None
    monitoring_every: Mapping[str, int] | None = None
    rng: np.random.RandomState | None = None
    trains_ensembles: ClassVar[bool] = False
    """:meta private:"""
    _frozen: FrozenParts
    _engine_choice: Engine | str | None = None
    _device: torch.device | None = None
    _observer = BatchObserver()
    _is_set_up = False

    @checked
    def __init__(
        self,
        *,
        batch_size: Count | None = None,
        batches_per_iter: Count | None = None,
        train_iteration_mode: IterationMode | None = "shuffled_sequential",
        seed: Seed | None = None,
        set_batch_size: bool = False,
        termination_criterion: TerminationCriterion | None = None,
        update_callbacks: Callable[[Any], object] | Sequence[Callable[[Any], object]] | None = None,
        monitoring_dataset: DatasetLike | Mapping[Any, DatasetLike] | None = None,
        monitoring_batch_size: Count | None = None,
        monitoring_batches: Count | None = None,
        monitor_iteration_mode: IterationMode = "sequential",
        monitoring_costs: Mapping[str, CostLike] | None = None,
        monitoring_every: Mapping[str, Count] | None = None,
        engine: Engine | str | None = None,
    ) -> None:
        self.batch_size = batch_size
        self.batches_per_iter = batches_per_iter
        self.set_batch_size = set_batch_size
        self.train_iteration_mode = train_iteration_mode or "shuffled_sequential"
        self.rng = make_rng(seed, self.default_seed)
        if termination_criterion is not None:
            self.termination_criterion = as_criterion(termination_criterion, self, "termination_criterion")
        self.update_callbacks = list_callbacks(update_callbacks, self)
        self.monitoring_dataset = name_datasets(monitoring_dataset, self)
        self.monitoring_batch_size = monitoring_batch_size
        self.monitoring_batches = monitoring_batches
        self.monitor_iteration_mode = monitor_iteration_mode
        self.monitoring_every = monitoring_every
        self.monitoring_costs = {
            name: require_cost(cost, self, "monitoring_costs") for name, cost in (monitoring_costs or {}).items()
        }
        for argument in ("monitoring_batch_size", "monitoring_batches", "monitoring_costs", "monitoring_every"):
            if getattr(self, argument) and not self.monitoring_dataset:
                raise InputError(f"{argument} has no effect without a monitoring_dataset.", self, argument)
        self._engine_choice = engine

    @property
    def is_set_up(self) -> bool:
        """Whether :meth:`setup` has been called."""
        return self._is_set_up

    def setup(self, model: nn.Module, dataset: Any) -> None:
        """Get ready to train ``model``: bind it to ``dataset``, move it to its device, and add its channels."""
        model = as_model(model, self)
        dataset = as_dataset(dataset)
        self.monitoring_dataset = share_dataset(self.monitoring_dataset, dataset)
        refuse_old_overrides(self, model, dataset)
        if isinstance(model, Ensemble) and not self.trains_ensembles:
            raise InputError(f"{type(self).__name__} would train the members as one model. Use SGD.", self)
        self.model = model
        self.epoch = None
        if dataset is not None:
            bind_to_data(model, dataset, self.get_monitoring_datasets().values())
        self._frozen = FrozenParts(place_module(model, current_settings().choose_device()))
        model.train()
        self._frozen.before_step()
        self._device = find_device(model)
        prepare_device(self._device)
        agree_on_work(model, dataset)
        if list_prepared(model.input_space):
            prepare_ahead(dataset, self.get_monitoring_datasets(), (model.get_input_space(), model.get_input_source()))
        move_tensors(model, self._device, besides=[Monitor.get_monitor(model)])  # Plain attributes too.
        move_tensors(self, self._device, besides=[model, *self.get_monitoring_datasets().values()])
        choice = self._engine_choice
        self.engine = choice if isinstance(choice, Engine) else Engine(choice)
        self._is_set_up = True
        self.monitor = Monitor.get_monitor(model)
        self.monitor.engine = self.engine
        agree_on_batch_size(self, dataset)
        self.prepare(dataset)
        self._frozen.watch(module for cost in self.get_costs().values() for module in cost.get_modules())
        for callback in self.update_callbacks:
            if hasattr(callback, "setup"):
                callback.setup(model, dataset, self)

    def prepare(self, dataset: Dataset) -> None:
        """The part of :meth:`setup` that is particular to an algorithm. It should call :meth:`setup_monitor`."""
        self.setup_monitor()

    def setup_monitor(
        self,
        cost: Cost | None = None,
        own_channels: Callable[[], Mapping[str, Any]] = dict,
        description: FixedVarDescr | None = None,
    ) -> None:
        """Add the channels of each monitoring dataset, and if there is any, the algorithm's ``own_channels``.

        ``cost`` is recorded as the ``objective``, with the fixed variables in its ``description``.
        """
        datasets = self.get_monitoring_datasets()
        if not datasets:
            return
        for extra in (self.monitoring_costs or {}).values():
            extra.setup(self.model, next(iter(datasets.values())))
        size, batches = self.monitoring_batch_size, self.monitoring_batches
        inherited = size is None and batches is None
        description = description or FixedVarDescr()
        self.monitor.setup(
            datasets,
            cost,
            (self.get_fetch_size() if description.fixed_vars else self.batch_size) if inherited else size,
            self.batches_per_iter if inherited else batches,
            self.monitoring_costs,
            self.monitor_iteration_mode,
            as_prereqs(description.on_load_batch, cost.get_data_specs(self.model)) if cost else None,
            description.fixed_vars,
            self.monitoring_every,
            at_most=inherited,
        )
        for extra in (self.monitoring_costs or {}).values():
            require_fit(extra, self.model, next(iter(datasets.values())), size or self.batch_size)
        self.monitor.add_channels(lambda _: own_channels())

    def step(self, *batch: Tensor) -> None:
        """Learn from one batch, which comes as a tensor for each source in ``data_specs``."""
        raise NotImplementedError(f"{type(self).__name__} must define step or train.")

    def train(self, dataset: Dataset) -> None:
        """Train for one epoch, or for the rest of one that was cut short."""
        if not self.is_set_up:
            raise InputError(f"Call {type(self).__name__}.setup(model, dataset) before train.")
        dataset = as_dataset(dataset)
        self._check_parameters()
        self._frozen.before_step()
        for update in self.get_updates().values():
            update.refresh()
        cursor, epoch = self._open_epoch(dataset)
        self.engine.steps_left = self._count_steps_left(cursor.length)
        can_stop_within = self._can_stop_within_epoch()
        needs_every_batch = can_stop_within or self.update_callbacks or self._frozen.needs_every_batch
        is_exposed = self._runs_foreign_code(dataset)
        if self.engine.mode == "eager" or (is_exposed and not self.engine.has_compiled):
            needs_every_batch = True  # There is no program to run by itself.
        observer, paused = self._observer, False
        shows_range = dataset is not None and self.model.recipe is None and is_stream(dataset)
        self.engine.exposure.note_pause()
        while epoch["position"] != cursor.length:
            if paused or (can_stop_within and current_processes().find_highest(not self.continue_epoch())):
                return
            batch, examples = cursor.fetch()
            if batch is None:
                break
            if shows_range and self.monitor.get_batches_seen().bit_count() <= 2:  # Ever more seldom.
                self.model.note_batch(batch, self.data_specs)
            observer.before_batch(batch)
            if is_exposed:
                self.engine.exposure.note_foreign_code()
            self._frozen.before_step()
            if bare := self._get_bare_update():
                bare(batch)
            else:
                self.step(*batch)
            self._frozen.after_step()
            epoch["position"] += 1
            self.monitor.report_batch(examples or epoch["batch_size"] or 0)
            for callback in self.update_callbacks:
                callback(self)
            paused = not observer.after_batch(batch)
            if not (paused or needs_every_batch):
                self._run_back_to_back(cursor, epoch, observer.count_unwatched())
        self._check_parameters()
        self.settle()
        self.epoch = None

    def settle(self) -> None:
        """Bring the model up to date with training, after an epoch or before a record.

        :meta private:
        """

    def continue_learning(self, model: Model) -> bool:
        """Whether to train for another epoch."""
        return self.termination_criterion is None or bool(self.termination_criterion.continue_learning(model))

    def is_epoch_spent(self) -> bool:
        """Whether the last batch of the epoch in progress has been used.

        :meta private:
        """
        return self.epoch is not None and self.epoch["position"] == self.epoch_length

    def continue_epoch(self) -> bool:
        """Whether to go on to the next batch."""
        criterion = self.termination_criterion
        return not isinstance(criterion, TerminationCriterion) or criterion.continue_epoch(self.model)

    def explain_stop(self) -> str:
        """Why :meth:`continue_learning` said no."""
        criterion = self.termination_criterion
        return (
            criterion.explain_stop()
            if isinstance(criterion, TerminationCriterion)
            else f"{type(self).__name__} said so"
        )

    def attach(self, observer: BatchObserver) -> None:
        """Let a main loop see each batch that :meth:`train` takes.

        :meta private:
        """
        self._observer = observer

    def get_monitoring_datasets(self) -> dict[str, Dataset]:
        """The monitoring datasets by name. A lone one has the empty name."""
        return name_datasets(self.monitoring_dataset, self) or {}

    def get_updates(self) -> dict[str, Update]:
        """The steps of gradient descent that it takes, under the prefixes of their channels.

        :meta private:
        """
        return {}

    def get_objectives(self) -> list[Objective]:
        """Its costs as functions of a flat batch, if it has them in that form.

        :meta private:
        """
        return [update.objective for update in self.get_updates().values()]

    def get_costs(self) -> dict[str, Cost]:
        """The costs that it minimises, under the prefixes of their members' names.

        :meta private:
        """
        costs = {name: value for name, value in vars(self).items() if isinstance(value, Cost)}
        return {"" if name == "cost" else f"{name}.": cost for name, cost in costs.items()}

    def get_named_params(self) -> dict[str, Tensor]:
        """All that it trains: the parameters of the model, and those of its costs."""
        return dict(self.model.get_named_params())

    def ran_compiled(self) -> bool:
        """Whether the latest step ran as compiled code."""
        updates = self.get_updates().values()
        return bool(updates) and all(update.ran_compiled for update in updates)

    def check_finite(self) -> None:
        """Raise ``RunError`` if a parameter holds NaN or an infinity."""
        for name, parameter in self.get_named_params().items():
            if not cmath.isfinite(parameter.detach().sum().item()) and not parameter.isfinite().all():
                epoch = Monitor.get_monitor(self.model).get_epochs_seen() + (self.epoch is not None)
                raise NotFiniteError(f"The parameter {name} is no longer finite, in epoch {epoch}.")

    def get_step_limit(self) -> int | None:
        """The number of batches, if the run is counted in those and not in epochs.

        :meta private:
        """
        criteria = list(walk_criteria(self.termination_criterion))
        limits = [each.max_batches for each in criteria if isinstance(each, BatchCounter)]
        return None if any(isinstance(each, EpochCounter) for each in criteria) else min(limits, default=None)

    def get_fetch_size(self) -> int | None:
        """How many examples each call of :meth:`step` gets.

        :meta private:
        """
        return self.batch_size

    def _check_parameters(self) -> None:
        self.check_finite()
        for objective in self.get_objectives():
            objective.require_all_trained()

    def _get_bare_update(self) -> Update | None:
        """The update that is all of :meth:`step`, if one is. It can take a ``Share``, and many batches in a row."""
        return None

    def _run_back_to_back(self, cursor: Cursor, epoch: dict[str, Any], limit: int) -> None:
        """Take up to ``limit`` steps that nobody looks at. The Python around a small one is a third of its time."""
        if limit and (update := self._get_bare_update()):
            batches, size = cursor.pass_on(update.repeat, limit)
            epoch["position"] += batches
            self.monitor.report_batch(batches * size, batches)

    def _runs_foreign_code(self, dataset: Dataset) -> bool:
        """Between one step and the next, leaving extensions aside."""
        loads = any(objective.prereqs for objective in self.get_objectives())
        is_lookup = dataset is None or (is_ours(dataset) and dataset.is_lookup())
        criteria = walk_criteria(self.termination_criterion) if self._can_stop_within_epoch() else ()
        return loads or not is_lookup or not all(map(is_ours, [self, *self.update_callbacks, *criteria]))

    def _count_steps_left(self, epoch_length: int | None) -> int | None:
        """This is known only where a count of epochs ends the run."""
        criterion = self.termination_criterion
        if epoch_length is None or not isinstance(criterion, EpochCounter):
            return None
        return criterion.get_epochs_left(self.model) * epoch_length

    def _can_stop_within_epoch(self) -> bool:
        criteria = walk_criteria(self.termination_criterion)
        usual = TerminationCriterion.continue_epoch
        return any(getattr(type(criterion), "continue_epoch", usual) is not usual for criterion in criteria)

    @timed("data")
    def _open_epoch(self, dataset: Dataset) -> tuple[Cursor, dict[str, Any]]:
        self.rng = self.rng or make_rng(None, self.default_seed)
        if self.epoch is None:
            self.epoch = {
                "mode": self.train_iteration_mode,
                "batch_size": self.get_fetch_size(),
                "num_batches": self.batches_per_iter,
                "order": self.rng.get_state(),
                "position": 0,
                "noise": capture_rng_state(dataset),
            }
        self.rng.set_state(self.epoch["order"])
        needs_all_rows = current_processes().find_highest(self._observer.looks_at_batches())
        cut = update.get_cut() if not needs_all_rows and (update := self._get_bare_update()) else None
        with replaying_rng_state(dataset, self.epoch["noise"]) if self.epoch["position"] else contextlib.nullcontext():
            batches = self.iterate(dataset, self.epoch)
            cursor = Cursor(batches, self.epoch["position"], self.data_specs[0], self._device, cut)
        self.epoch_length = cursor.length
        return cursor, self.epoch

    def iterate(self, dataset: Dataset, epoch: Mapping[str, Any]) -> Iterable[Any]:
        """The flat batches of the ``epoch``.

        :meta private:
        """
        if dataset is None and set(self.data_specs[1]) <= {RAW}:
            return EmptyBatches(epoch["num_batches"] or 1, batch=self.data_specs[0].get_origin_batch(0))
        if dataset is None:
            raise InputError("The cost needs data, but Train's dataset is null. Give it a dataset.", self)
        if hasattr(dataset, "for_training"):  # As with augmentation, which monitoring must not see.
            dataset = dataset.for_training()
        return dataset.iterator(
            mode=epoch["mode"],
            batch_size=epoch["batch_size"],
            num_batches=epoch["num_batches"],
            rng=self.rng if is_stochastic(epoch["mode"]) else None,
            data_specs=self.data_specs,
            return_tuple=True,
        )
