"""The monitor: which channels there are, when they are computed, and what they have recorded."""

import contextlib
import inspect
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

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
from learnkit.monitoring.accumulator import Accumulator, ChannelGroup, MonitoredDataset
from learnkit.monitoring.channel import Channel, Moment
from learnkit.monitoring.evaluator import ChannelEvaluator, IsWanted, limit_batches
from learnkit.monitoring.reducers import Reduced, Reducer, find_reducer
from learnkit.monitoring.standard import MonitoredCost, add_standard_channels
from learnkit.monitoring.table import tabulate
from learnkit.spaces import DataSpecs, DataSpecsMapping, NullSpace
from learnkit.spaces.arrays import as_array

if TYPE_CHECKING:
    import pandas as pd

NO_DATA: DataSpecs = (NullSpace(), "")
_PUSH = "To train a model again, set its records aside with learnkit.monitoring.push_monitor(model, name)."
_BATCH_SEED = (2013, 2, 22)


class Monitor:
    """Watches a model as it trains. Calling it records every channel.

    ``channels`` holds the records of numbers by name, and ``arrays`` those of arrays. A saved or copied
    monitor keeps its records and counters, but neither data nor functions.
    """

    @checked
    def __init__(self, model: Any) -> None:
        self.model = model
        self.channels: dict[str, Channel] = {}
        self.arrays: dict[str, Channel] = {}
        self.training_succeeded = False
        self.time_budget_exceeded = False
        self.engine: Engine | None = None
        self.seed: int | None = None
        self.other_modules: list[nn.Module] = []
        """Those of the costs, which are put in evaluation mode along with the model."""
        self._epochs = self._batches = self._examples = self._records = 0
        self._started = time.monotonic()
        self._agenda = ChannelEvaluator()
        self._watched: dict[str, bool | None] = {}
        """The channels that are judged by, each with the ``higher_is_better`` that a judge of it was given."""
        self._inherited: dict[str, Channel] = {}

    @classmethod
    def get_monitor(cls, model: Any) -> "Monitor":
        """The monitor of ``model``, which is given one if it has none."""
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
        """For each dataset, add the ``objective``, the channels of the costs and those of the model.

        Args:
            dataset: One dataset, or several by name. A name becomes the prefix of its channels.
            cost: The training cost.
            batch_size: The size of a monitoring batch.
            num_batches: How many batches to visit; by default, all.
            extra_costs: Further costs, recorded under their names.
            mode: The iteration mode.
            obj_prereqs: Functions to call with the flat batch before ``cost`` is computed.
            cost_monitoring_args: Keyword arguments for ``cost``, such as its fixed variables.
            every: For the name of a costly dataset, n to visit it at every n-th record only.
            at_most: Take ``num_batches`` as a limit, which a small dataset need not reach.
        """
        datasets = {} if dataset is None else dataset if isinstance(dataset, Mapping) else {"": dataset}
        for name in (every or {}).keys() - datasets.keys():
            raise InputError(f"There is no monitoring dataset {name!r}. {suggest(name, datasets)}")
        if datasets and self.channels.keys() - self._agenda.names:
            raise InputError(f"This model has the records of an earlier run. {_PUSH}", self.model)
        for name, each in datasets.items():
            batches = limit_batches(each, mode, batch_size, num_batches) if at_most and num_batches else num_batches
            self.add_dataset(each, mode, batch_size, batches, name=name, every=(every or {}).get(name, 1))
        if datasets:
            add_standard_channels(
                self, list(datasets), cost, extra_costs or {}, obj_prereqs or (), cost_monitoring_args
            )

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
        """Let channels use ``dataset``, at every ``every``-th record. Each pass visits the same examples."""
        if isinstance(seed, np.random.RandomState):
            raise InputError("Give the monitor a seed, not a generator, so that each pass visits the same examples.")
        if seed is None and mode not in ("sequential", "even_sequential"):
            seed = _BATCH_SEED
        name = f"dataset {len(self._agenda.accumulators) + 1}" if name is None else name
        self._agenda.accumulators.append(Accumulator(dataset, name, mode, batch_size, num_batches, seed, _count(every)))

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
        """Record ``val`` under ``name`` from now on.

        Args:
            name: The channel's name.
            val: A function of a batch nested like ``data_specs``. Where no data is needed, a tensor or a
                function of nothing, which may return ``None`` to skip a record.
            data_specs: The data that ``val`` needs.
            dataset: A monitoring dataset or its name; needed if there are several.
            prereqs: Functions to call first, once per batch, as ``prereq(*flat_batch)``.
            reducer: ``mean`` (the default), ``sum``, ``min``, ``max``, ``ratio``, ``last``, ``collect``
                or a :class:`Reducer`.
            every: Compute a costly channel at every n-th record only.
            higher_is_better: Whether it is a score, which should rise. A channel that declares nothing is minimised.
        """
        data_specs = data_specs or NO_DATA
        has_data = DataSpecsMapping(data_specs).n_unique_specs > 0
        takes_batch = callable(val) and (_accepts(val, 1) if has_data else not _accepts(val, 0))
        if takes_batch and data_specs is NO_DATA:
            raise InputError(f"The channel {name!r} is a function of a batch, so it needs data_specs.")

        def compute(data: Any) -> dict[str, Any]:
            value = val(data) if takes_batch else val() if callable(val) else val
            if isinstance(value, Reduced) and channel.higher_is_better is None:
                channel.higher_is_better = value.higher_is_better
            return {name: value}

        group = ChannelGroup(compute, data_specs, tuple(prereqs or ()), every=_count(every))
        group.reducers, group.shares = {name: find_reducer(reducer)}, self._can_share(val)
        group.higher_is_better = {name: higher_is_better}
        self._add_group(group, dataset)
        channel = self.arrays.get(name) or self.channels[name]

    def add_channels(
        self,
        compute: Callable[[Any], Mapping[str, Any]],
        data_specs: DataSpecs = NO_DATA,
        dataset: MonitoredDataset | str | None = None,
        prereqs: Sequence[Callable[..., object]] = (),
        prefix: str = "",
        every: int = 1,
        largest_batch: int | None = None,
    ) -> None:
        """Record all that ``compute(batch)`` returns: a dict of tensors, or of :class:`Reduced` values.

        It is called once now, to learn the names. With ``largest_batch`` it gets batches of up to that size in place of
        the usual ones. The other arguments are as for :meth:`add_channel`.
        """
        group = ChannelGroup(
            compute, data_specs, tuple(prereqs), prefix, _count(every), shares=self._can_share(compute)
        )
        group.largest_batch = largest_batch
        with self.evaluating():
            group.discover(self.take_sample(data_specs, dataset))
        if group.reducers:
            self._add_group(group, dataset)

    def take_sample(self, data_specs: DataSpecs, dataset: MonitoredDataset | str | None = None) -> Any:
        """The first batch of a monitoring dataset, nested like ``data_specs``."""
        mapping = DataSpecsMapping(data_specs)
        if not mapping.n_unique_specs:
            return mapping.nest(())
        return self._agenda.find_accumulator(dataset).take_sample(data_specs, find_device(self.model))

    def get_datasets(self) -> dict[str, Any]:
        """The monitoring datasets, by name."""
        return {accumulator.name: accumulator.dataset for accumulator in self._agenda.accumulators}

    def get_channel(self, name: str, culprit: object = None, argument: str | None = None) -> Channel:
        """``channels[name]``, with an error that offers the nearest name and blames ``culprit``."""
        if name in self.channels:
            if culprit is not None and self._watched.get(name) is None:
                self._watched[name] = getattr(culprit, "higher_is_better", None)
            return self.channels[name]
        advice = suggest(name, self.channels) if self.channels else "Give the algorithm a monitoring_dataset."
        if prefixed := [other for other in self.channels if other.endswith(f"_{name}")]:
            advice = f"Did you mean {' or '.join(map(repr, prefixed[:3]))}?"
        asker = "There is no" if culprit is None else f"{type(culprit).__name__} needs a"
        missing = "" if culprit is None else ", but there is none"
        raise InputError(f"{asker} channel {name!r}{missing}. {advice}", culprit, argument)

    def to_frame(self) -> "pd.DataFrame":
        """The records as ``monitor.csv`` has them, with a row for each.

        The columns are ``epoch``, ``batches``, ``examples``, ``seconds`` and then the channels, which have NaN
        where they were not recorded. Arrays are left out.
        """
        import pandas as pd

        header, rows = tabulate(self.channels)
        frame = pd.DataFrame(np.array(rows, dtype=float).reshape(-1, len(header)))
        return frame.astype(dict.fromkeys(range(3), "int64")).set_axis(header, axis=1)

    def get_watched_channels(self) -> list[str]:
        """The names of the channels that criteria and extensions go by.

        :meta private:
        """
        return list(self._watched)

    def get_directions(self) -> dict[str, bool]:
        """Whether higher is better, for each channel of which a judge was told it, or else that declares it.

        :meta private:
        """
        declared = [(name, channel.higher_is_better) for name, channel in self.channels.items()]
        return {name: bool(rises) for name, rises in [*declared, *self._watched.items()] if rises is not None}

    def __call__(self) -> None:
        """Record every channel."""
        self._record(lambda every, names: True)

    def record_due(self) -> None:
        """Record the channels whose turn it is: all but those that are wanted less often.

        :meta private:
        """
        self._record(lambda every, names: self._records % every == 0)

    def catch_up(self) -> None:
        """Record the channels whose last value is older than the model's weights.

        :meta private:
        """

        def is_stale(every: int, names: Sequence[str]) -> bool:
            channel = self.arrays.get(names[0]) or self.channels[names[0]]
            return channel.batch_record[-1:] != [self._batches]

        self._record(is_stale)

    @contextlib.contextmanager
    def replacing_last_record(self) -> Iterator[None]:
        """Within this block the last record is of the weights as they are now, as for saving other weights.

        :meta private:
        """
        state = self.state_dict()
        for name, channel in (self.channels | self.arrays).items():
            if channel.batch_record[-1:] == [self._batches]:
                channel.load_state_dict(state["channels"][name], stop=-1)
        try:
            self()
            yield
        finally:
            self.load_state_dict(state)

    def rehearse(self) -> None:
        """Compute every channel on one batch, and record nothing.

        :meta private:
        """
        self._compute(lambda every, names: True, limit=1)

    def inherit(self, earlier: "Monitor", with_records: bool) -> None:
        """Count on from an ``earlier`` run; ``with_records``, each channel that is added starts from its old ones.

        :meta private:
        """
        self._epochs, self._batches, self._examples = earlier._epochs, earlier._batches, earlier._examples
        self._inherited = earlier.channels | earlier.arrays if with_records else {}

    def report_batch(self, num_examples: int, num_batches: int = 1) -> None:
        """Count examples that were trained on. An algorithm calls this."""
        self._batches += num_batches
        self._examples += num_examples

    def report_epoch(self) -> None:
        """Count a finished epoch."""
        self._epochs += 1

    def get_epochs_seen(self) -> int:
        """How many epochs the model has finished."""
        return self._epochs

    def get_batches_seen(self) -> int:
        """How many batches the model has been trained on."""
        return self._batches

    def get_examples_seen(self) -> int:
        """How many examples those batches held."""
        return self._examples

    def get_seconds_seen(self) -> float:
        """The seconds that the run has taken, not counting any time for which it was stopped."""
        return time.monotonic() - self._started

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the model in evaluation mode, with noise that leaves training's alone."""
        noise = NoiseStream("monitoring", self._records, seed=self.seed)
        with evaluating(self.model, *self.other_modules), noise.active():
            yield

    def state_dict(self) -> dict[str, Any]:
        return {
            "counters": [self._epochs, self._batches, self._examples, self._records],
            "seconds": self.get_seconds_seen(),
            "training_succeeded": self.training_succeeded,
            "channels": {name: channel.state_dict() for name, channel in (self.channels | self.arrays).items()},
            "higher_is_better": self.get_directions(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._epochs, self._batches, self._examples, self._records = state["counters"]
        self._started = time.monotonic() - state["seconds"]
        self.training_succeeded = state["training_succeeded"]
        for name, records in state["channels"].items():
            self._file(name, is_array=bool(records["arrays"])).load_state_dict(records)
        directions = state["higher_is_better"] if "higher_is_better" in state else guess_directions(self.channels)
        for name in self.channels.keys() - self._agenda.names:  # The others have their makers at hand.
            self.channels[name].higher_is_better = directions.get(name)

    def __getstate__(self) -> dict[str, Any]:
        return {"format": 1, "model": self.model, **self.state_dict()}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        Monitor.__init__(self, state["model"])
        self.load_state_dict(state)

    def __repr__(self) -> str:
        return f"<Monitor: {len(self.channels)} channels after {self._epochs} epochs>"

    def _can_share(self, function: object) -> bool:
        return is_ours(function) and not has_foreign_readers(self.model)

    def _add_group(self, group: ChannelGroup, dataset: MonitoredDataset | str | None) -> None:
        for name in group.reducers.keys() & (self.channels | self.arrays).keys():
            is_old = name in self.channels and self.channels[name].epoch_record
            raise InputError(f"There is already a channel named {name!r}.{f' {_PUSH}' if is_old else ''}")
        self._agenda.add(group, dataset)
        for name in group.reducers:
            self.channels[name] = Channel(name, group.higher_is_better.get(name))
            if name in self._inherited:  # The first record of this run takes the place of the last.
                old = self._inherited[name]
                self._file(name, bool(old.array_record)).load_state_dict(old.state_dict(), stop=-1)

    def _record(self, is_wanted: IsWanted) -> None:
        values = self._compute(is_wanted)
        moment = Moment(self._epochs, self._batches, self._examples, self.get_seconds_seen())
        for name, value in values.items():
            if value is not None:
                array = None if isinstance(value, float) else as_array(value)
                is_array = array is not None and array.size != 1
                self._file(name, is_array).append(np.array(array) if is_array else _as_float(value), moment)
        self._records += 1

    def _compute(self, is_wanted: IsWanted, limit: int | None = None) -> dict[str, Any]:
        self.engine = self.engine or Engine()
        self.engine.exposure.note_pause()
        with self.evaluating():
            return self._agenda.compute(is_wanted, self.engine, find_device(self.model), limit)

    def _file(self, name: str, is_array: bool) -> Channel:
        """The channel ``name``, among the arrays or the numbers; its first value shows which it is."""
        home = self.arrays if is_array else self.channels
        if name not in home:
            home[name] = self.channels.pop(name, Channel(name))
        return home[name]


def _accepts(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    except ValueError:  # Written in C, so it does not say.
        pass
    return True


def _count(every: int) -> int:
    if not isinstance(every, int) or every < 1:
        raise InputError(f"How often to monitor must be a whole number of at least 1, but it is {every!r}.")
    return every


def _as_float(value: Any) -> float:
    return value if type(value) is float else float(as_array(value).item())
