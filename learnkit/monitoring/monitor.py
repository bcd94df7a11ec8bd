"""The monitor: which channels there are, and when they are computed."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import nn

from learnkit._support.arguments import checked
from learnkit._support.channel_names import guess_directions
from learnkit._support.classes import is_ours
from learnkit.engine import Engine, NoiseStream, Seed
from learnkit.engine.modes import evaluating
from learnkit.engine.settings import find_device
from learnkit.engine.sharing import has_foreign_readers
from learnkit.errors import InputError, suggest
from learnkit.monitoring.accumulator import Accumulator, Evaluation, MonitoredDataset
from learnkit.monitoring.evaluator import ChannelEvaluator, IsWanted, limit_batches
from learnkit.monitoring.groups import ChannelGroup
from learnkit.monitoring.joining import Joining
from learnkit.monitoring.records import Records
from learnkit.monitoring.reducers import Reduced, Reducer, find_reducer
from learnkit.monitoring.stacking import is_pure
from learnkit.monitoring.standard import MonitoredCost, add_standard_channels
from learnkit.spaces import DataSpecs, DataSpecsMapping, NullSpace

NO_DATA: DataSpecs = (NullSpace(), "")
_PUSH = "To train a model again, set its records aside with learnkit.monitoring.push_monitor(model, name)."
_BATCH_SEED = (2013, 2, 22)


class Monitor(Records):
    """The log of a model's training: it measures named quantities, called channels, and keeps their values.

    Training gives the model one, as ``model.monitor``, which makes a *record* of all channels before the first
    epoch and after each. Every monitoring dataset of the algorithm gets the cost, as ``<dataset>_objective``, and
    the channels of the layers, such as ``valid_y_misclass``. To add your own, call :meth:`add_channel` in the
    ``setup`` of an extension. Channels are computed in evaluation mode and with random numbers of their own.

    A saved or copied monitor keeps its records and counters, but neither data nor functions.

    Args:
        model: The model to measure. :meth:`get_monitor` makes a monitor and attaches it to the model too.

    Attributes:
        channels: The :class:`Channel` of each number that is recorded, by name.
        arrays: The :class:`Channel` of each array that is recorded, such as a confusion matrix, by name.
        training_succeeded: Whether the run came to its end, or to the end of its time budget.

    Example:
        Read a learning curve after training:

        >>> from learnkit import Train
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.models import SoftmaxRegression
        >>> from learnkit.termination import EpochCounter
        >>> model, datasets = SoftmaxRegression(), {"valid": Digits("valid")}
        >>> algorithm = SGD(0.1, batch_size=100, monitoring_dataset=datasets, termination_criterion=EpochCounter(2))
        >>> Train(Digits("train"), model, algorithm).main_loop()
        >>> channel = model.monitor.channels["valid_objective"]
        >>> channel.epoch_record, [round(value, 1) for value in channel.val_record]
        ([0, 1, 2], [2.4, 2.1, 1.9])

        Add a channel, and make a record by hand:

        >>> model.monitor.add_channel("bias_count", lambda: model.y.b.numel())
        >>> model.monitor()
        >>> model.monitor.channels["bias_count"].val_record
        [10.0]
    """

    @checked
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.engine: Engine | None = None
        self.seed: int | None = None
        # The costs' modules, which are put in evaluation mode along with the model.
        self.other_modules: list[nn.Module] = []
        self._agenda = ChannelEvaluator()

    @classmethod
    def get_monitor(cls, model: Any) -> "Monitor":
        """Return ``model.monitor``, which is made if the model has none."""
        if getattr(model, "monitor", None) is None:
            model.monitor = cls(model)
        monitor: Monitor = model.monitor
        return monitor

    def setup(
        self,
        dataset: MonitoredDataset | Mapping[str, MonitoredDataset] | None,
        cost: MonitoredCost | None,
        batch_size: int | None,
        num_batches: int | None = None,
        extra_costs: Mapping[str, MonitoredCost] | None = None,
        mode: str = "sequential",
        obj_prereqs: Sequence[Callable[..., object]] | None = None,
        cost_monitoring_args: Mapping[str, Any] | None = None,
        every: Mapping[str, int] | None = None,
        at_most: bool = False,
    ) -> None:
        """For each dataset, add the ``objective`` and the channels of the costs and the model. Algorithms call this.

        Args:
            dataset: One dataset, or several by name. A name becomes the prefix of its channels.
            cost: The training cost, whose value is recorded as ``objective``.
            batch_size: The number of examples in a monitoring batch.
            num_batches: How many batches to visit; by default, all.
            extra_costs: Further costs, recorded under their names.
            mode: The order of the examples, as for ``Dataset.iterator``.
            obj_prereqs: Functions to call with the flat batch before ``cost`` is computed.
            cost_monitoring_args: Keyword arguments for ``cost``, such as its fixed variables.
            every: For the name of a costly dataset, n to visit it at every n-th record only.
            at_most: Take ``num_batches`` as a limit, which a small dataset need not reach.
        """
        datasets = _name_datasets(dataset)
        periods = every or {}
        for name in periods:
            if name not in datasets:
                raise InputError(f"There is no monitoring dataset {name!r}. {suggest(name, datasets)}")
        if not datasets:
            return
        if not self.has_only_running(self.channels.keys() - self._agenda.names):
            raise InputError(f"This model has the records of an earlier run. {_PUSH}", self.model)
        for name, each in datasets.items():
            has_own_size = at_most and getattr(each, "order", None) is not None  # A DataLoader.
            size = getattr(each, "batch_size", batch_size) if has_own_size else batch_size
            batches = limit_batches(each, mode, size, num_batches) if at_most and num_batches else num_batches
            self.add_dataset(each, mode, size, batches, name=name, every=periods.get(name, 1))
        add_standard_channels(self, list(datasets), cost, extra_costs or {}, obj_prereqs or (), cost_monitoring_args)

    def add_dataset(
        self,
        dataset: MonitoredDataset,
        mode: str = "sequential",
        batch_size: int | None = None,
        num_batches: int | None = None,
        seed: Seed | None = None,
        name: str | None = None,
        every: int = 1,
    ) -> None:
        """Add a dataset for channels to be computed on. Each record visits the same examples of it.

        Args:
            dataset: The dataset. It has no channels until you add some.
            mode: The order of the examples, as for ``Dataset.iterator``.
            batch_size: The number of examples in a batch.
            num_batches: How many batches to visit; by default, all.
            seed: The seed of a random ``mode``; by default, a fixed one.
            name: The name by which channels can ask for it.
            every: Visit it at every n-th record only.
        """
        if isinstance(seed, np.random.RandomState):
            raise InputError("Give the monitor a seed, not a generator, so that each pass visits the same examples.")
        _check_period(every)
        if seed is None and mode not in ("sequential", "even_sequential"):
            seed = _BATCH_SEED
        if name is None:
            name = f"dataset {len(self._agenda.accumulators) + 1}"
        accumulator = Accumulator(dataset, name, mode, batch_size, num_batches, seed, every)
        accumulator.visits = getattr(type(self.model), "list_visits", lambda *_: None)(self.model, dataset)
        self._agenda.accumulators.append(accumulator)

    def add_channel(
        self,
        name: str,
        val: Any,
        data_specs: DataSpecs | None = None,
        dataset: MonitoredDataset | str | None = None,
        prereqs: Sequence[Callable[..., object]] | None = None,
        reducer: Reducer | str | None = None,
        every: int = 1,
        higher_is_better: bool | None = None,
    ) -> None:
        """Record one more quantity from now on.

        Args:
            name: The channel's whole name. No dataset's name is put before it.
            val: A function of a batch that is nested like ``data_specs``. Where no data is needed, a tensor or a
                function with no arguments, which may return ``None`` to skip a record.
            data_specs: The data that ``val`` needs, as a pair of a space and a source; by default, none.
            dataset: The monitoring dataset to compute it on, or its name. It is needed if there are several.
            prereqs: Functions to call first, once per batch, as ``prereq(*flat_batch)``.
            reducer: How the values on the batches become one: ``mean`` (the default), ``sum``, ``min``, ``max``,
                ``ratio``, ``last``, ``collect`` or a :class:`Reducer`.
            every: Compute a costly channel at every n-th record only.
            higher_is_better: Whether it is a score, which should rise. A channel that declares nothing is minimised.
        """
        data_specs = data_specs or NO_DATA
        takes_batch = _takes_batch(val, data_specs)
        if takes_batch and data_specs is NO_DATA:
            raise InputError(f"The channel {name!r} is a function of a batch, so it needs data_specs.")
        _check_period(every)

        def compute(data: Any) -> dict[str, Any]:
            if takes_batch:
                value = val(data)
            else:
                value = val() if callable(val) else val
            if isinstance(value, Reduced) and channel.higher_is_better is None:
                channel.higher_is_better = value.higher_is_better
            return {name: value}

        group = ChannelGroup(compute, data_specs, tuple(prereqs or ()), every=every, shares=self._can_share(val))
        group.reducers = {name: find_reducer(reducer)}
        group.higher_is_better = {name: higher_is_better}
        self._add_group(group, dataset)
        channel = self.arrays.get(name) or self.channels[name]

    def continue_channel(self, name: str, function: Callable[[], Any]) -> None:
        """Add a channel that needs no data, and that goes on from any records which it has from an earlier run.

        :meta private:
        """
        earlier = self.channels.pop(name, None)
        self._agenda.drop(name)
        self.add_channel(name, function)
        self.channels[name] = earlier or self.channels[name]

    def add_channels(
        self,
        compute: Callable[[Any], Mapping[str, Any]],
        data_specs: DataSpecs = NO_DATA,
        dataset: MonitoredDataset | str | None = None,
        prereqs: Sequence[Callable[..., object]] = (),
        prefix: str = "",
        every: int = 1,
        joining: Joining | None = None,
    ) -> None:
        """Record several quantities that one function computes together.

        Args:
            compute: A function from a batch to a dict of tensors, or of :class:`Reduced` values, by name. It is called
                once now, to learn the names.
            data_specs: The data that it needs. By default it needs none, and is given ``None``.
            dataset: The monitoring dataset to compute them on, or its name. It is needed if there are several.
            prereqs: Functions to call first, once per batch, as ``prereq(*flat_batch)``.
            prefix: Text to put before each name.
            every: Compute them at every n-th record only.
            joining: What tells whether to give it the dataset in larger batches. The monitor passes this for a cost.
        """
        _check_period(every)
        group = ChannelGroup(compute, data_specs, tuple(prereqs), prefix, every, shares=self._can_share(compute))
        group.joining = joining
        visits = dataset is not None and self._agenda.find_accumulator(dataset).visits
        with self.evaluating(), visits[0][1]() if visits else contextlib.nullcontext():
            group.discover(self.take_sample(data_specs, dataset))
        if group.reducers:
            self._add_group(group, dataset)

    def take_sample(self, data_specs: DataSpecs, dataset: MonitoredDataset | str | None = None) -> Any:
        """Return the first batch of a monitoring ``dataset``, or of the one so named, nested like ``data_specs``."""
        mapping = DataSpecsMapping(data_specs)
        if not mapping.n_unique_specs:
            return mapping.nest(())
        return self._agenda.find_accumulator(dataset).take_sample(data_specs, find_device(self.model))

    def get_datasets(self) -> dict[str, Any]:
        """Return the monitoring datasets, by name."""
        return {accumulator.name: accumulator.dataset for accumulator in self._agenda.accumulators}

    def __call__(self) -> None:
        """Record every channel."""
        self._append(self._compute(lambda every, names: True))

    def record_due(self) -> None:
        """Record the channels whose turn it is: all but those that are wanted less often.

        :meta private:
        """
        self._append(self._compute(lambda every, names: self._records % every == 0))

    def catch_up(self) -> None:
        """Record the channels whose last value is older than the model's weights.

        :meta private:
        """
        self._append(self._compute(lambda every, names: not self._is_up_to_date(names[0])))

    def rehearse(self) -> None:
        """Compute every channel on one batch and record nothing, as for a dry run.

        :meta private:
        """
        self._compute(lambda every, names: True, limit=1)

    @contextlib.contextmanager
    def replacing_last_record(self) -> Iterator[None]:
        """Within this block the last record is of the weights as they are now, as for saving other weights.

        :meta private:
        """
        state = self.state_dict()
        for name, channel in (self.channels | self.arrays).items():
            if self._is_up_to_date(name):
                channel.load_state_dict(state["channels"][name], stop=-1)
        try:
            self()
            yield
        finally:
            self.load_state_dict(state)

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Within this block the model is in evaluation mode, and random numbers leave training's RNG state alone."""
        noise = NoiseStream("monitoring", self._records, seed=self.seed)
        with evaluating(self.model, *self.other_modules), noise.once():
            yield

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        directions = state["higher_is_better"] if "higher_is_better" in state else guess_directions(self.channels)
        for name in self.channels.keys() - self._agenda.names:  # Those that this run computes have declared their own.
            self.channels[name].higher_is_better = directions.get(name)

    def __getstate__(self) -> dict[str, Any]:
        return {"format": 1, "model": self.model, **self.state_dict()}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        Monitor.__init__(self, state["model"])
        self.load_state_dict(state)

    def __repr__(self) -> str:
        return f"<Monitor: {len(self.channels)} channels after {self._epochs} epochs>"

    def _can_share(self, function: object) -> bool:
        """Whether ``function`` may reuse the forward pass of other channels."""
        return is_ours(function) and not has_foreign_readers(self.model)

    def _add_group(self, group: ChannelGroup, dataset: MonitoredDataset | str | None) -> None:
        for name in group.reducers:
            if name in self.channels or name in self.arrays:
                is_old = name in self.channels and self.channels[name].epoch_record
                message = f"There is already a channel named {name!r}."
                raise InputError(f"{message} {_PUSH}" if is_old else message)
        self._agenda.add(group, dataset)
        for name in group.reducers:
            self._start_channel(name, group.higher_is_better.get(name))

    def _compute(self, is_wanted: IsWanted, limit: int | None = None) -> dict[str, Any]:
        self.engine = self.engine or Engine()
        self.engine.exposure.note_pause()
        how = Evaluation(self.engine, find_device(self.model), limit, is_pure(self.model))
        with self.evaluating():
            return self._agenda.compute(is_wanted, how)


def _name_datasets(dataset: MonitoredDataset | Mapping[str, MonitoredDataset] | None) -> Mapping[str, MonitoredDataset]:
    if dataset is None:
        return {}
    return dataset if isinstance(dataset, Mapping) else {"": dataset}


def _takes_batch(val: Any, data_specs: DataSpecs) -> bool:
    """A function that can be called either way is given the batch only if that holds data."""
    if not callable(val):
        return False
    has_data = DataSpecsMapping(data_specs).n_unique_specs > 0
    return _accepts(val, 1) if has_data else not _accepts(val, 0)


def _accepts(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    except ValueError:  # Written in C, so it does not say.
        pass
    return True


def _check_period(every: int) -> None:
    if not isinstance(every, int) or every < 1:
        raise InputError(f"How often to monitor must be a whole number of at least 1, but it is {every!r}.")
