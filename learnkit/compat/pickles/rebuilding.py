"""Build today's objects from an old pickle's records.

It goes as a config does: each constructor is called with the arguments that the old object had kept, and containers
size their layers. Then the saved values take the place of the new parameters' own. Last comes a check that
none is left over on either side, since a file may be laid out in a way that no layout foresees.
"""

import collections
import inspect
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from learnkit._support.classes import is_ours
from learnkit._support.signatures import read_signature
from learnkit._support.torch_private import own_buffers, own_modules, own_parameters
from learnkit.compat.lacking import explain_lack
from learnkit.compat.pickles import sources
from learnkit.compat.pickles.accounting import list_saved_parameters, list_variables
from learnkit.compat.pickles.layouts import Layout, find_layout, find_todays_class
from learnkit.compat.pickles.monitors import make_channel, make_monitor
from learnkit.compat.pickles.records import MONITOR, THEANO, Placeholder, Record, Unreadable, find_array, is_within
from learnkit.compat.pickles.saved import Saved, Source
from learnkit.compat.pickles.unknown import SPACES, LayerStandIn, holds_weights, list_own, list_parts
from learnkit.engine import make_rng
from learnkit.errors import InputError
from learnkit.layers import Layer
from learnkit.layers.trainable import Trainable, make_parameter
from learnkit.models import MLP
from learnkit.monitoring import Channel, Monitor
from learnkit.storage.snapshot import refill
from learnkit.storage.unpickler import FindClass, StandIn, refuse

_NOTES = ("yaml_src", "dataset_yaml_src")
_UNFINISHED = object()


class Rebuilder:
    """``find_class`` gives the users' classes. If the file is ``trusted`` it may give functions too, which are run."""

    def __init__(self, folder: Path, find_class: FindClass, trusted: bool, stand_ins: bool) -> None:
        self._folder, self._find_class, self._trusted, self._stand_ins = folder, find_class, trusted, stand_ins
        self._made: dict[Record, Any] = {}
        self._unfilled: list[tuple[Record, Trainable, Layout]] = []
        self._parameters: dict[Record, nn.Parameter] = {}
        self._taken: list[Record] = []
        """The shared variables whose values a new object has taken, in order."""
        self._filled: set[Tensor] = set()
        """The parameters and buffers that hold saved values."""

    def rebuild(self, top: Any) -> Any:
        result = self.convert(top)
        frozen: set[Record] = set()
        modules: dict[Record, Trainable] = {}
        while self._unfilled:  # Containers were finished last, and must come first to size what is in them.
            record, module, layout = self._unfilled.pop()
            self._fill(self._view(record), module, layout)
            frozen.update(record.find("freeze_set") or ())
            modules[record] = module
        for record, module in reversed(modules.items()):  # Parts first, so that an error names the nearest owner.
            if not isinstance(module, StandIn):
                self._check_all_taken(record, module)
                self._check_all_filled(record, module)
            if not self._stand_ins:
                self._check_parts(record, module)
        for variable in frozen & self._parameters.keys():
            self._parameters[variable].requires_grad_(False)
        return result

    def convert(self, value: Any) -> Any:
        if isinstance(value, Record):
            return self._convert_record(value) if (array := find_array(value)) is None else array
        if isinstance(value, type) and issubclass(value, Record):
            return self._find(value) if _is_users(value) else Placeholder(value.path)
        if isinstance(value, dict):
            result = refill(value, {self._convert_key(key): self.convert(item) for key, item in value.items()})
            if isinstance(result, collections.defaultdict) and result.default_factory not in (dict, list, set, int):
                result.default_factory = None
            return result
        if isinstance(value, list | tuple | set | frozenset):
            return type(value)(map(self.convert if isinstance(value, list | tuple) else self._convert_key, value))
        return _decode(value) if isinstance(value, str) else value

    def _convert_key(self, key: Any) -> Any:
        """An array cannot be a key, so a shared variable that was one is a placeholder."""
        return self._convert_record(key) if isinstance(key, Record) else self.convert(key)

    def _view(self, record: Record) -> Saved:
        return Saved(record, self._take, self._folder)

    def _take(self, value: Any) -> Any:
        """Convert a value for a new object to keep."""
        converted = self.convert(value)
        self._taken += list_variables(value)
        return converted

    def _convert_record(self, record: Record) -> Any:
        if record not in self._made:
            self._made[record] = _UNFINISHED
            try:
                self._made[record] = self._make(record)
            except InputError as error:
                if not (self._stand_ins and holds_weights(record)):
                    del self._made[record]
                    raise
                self._made[record] = self._make_stand_in(record, error.path if isinstance(error, Unreadable) else None)
        if self._made[record] is _UNFINISHED:
            raise Unreadable(f"Its {record.name} is a part of itself.", record.path)
        return self._made[record]

    def _find(self, kind: type[Record]) -> Any:
        try:
            if (found := self._find_class(kind.module, kind.name)) is None:
                raise refuse(kind.module, kind.name)
        except InputError as error:
            raise Unreadable(str(error), kind.path) from None
        return found

    def _make(self, record: Record) -> Any:
        if is_within(record.module, *THEANO):
            return Placeholder(record.path)
        kind = self._find(type(record)) if _is_users(type(record)) else find_todays_class(record)
        if kind is None:
            raise Unreadable(explain_lack(record.path), record.path)
        if record.is_call and _is_users(type(record)):
            if not self._trusted:
                raise Unreadable(f"It calls {record.path}, which is not allowed.", record.path)
            return self._fill_plain(record, kind(*self.convert(record.args)))
        if kind is Channel:
            return make_channel("", record)
        if kind is Monitor:
            return make_monitor(record, self._view(record).get_if_possible("model"))
        if (layout := find_layout(kind)) is not None:
            return self._construct(self._view(record), kind, layout)
        if is_ours(kind):
            message = f"It holds a {record.path}. Only models, data, preprocessors and their parts can be read."
            raise Unreadable(message, record.path)
        return self._fill_plain(record, kind.__new__(kind, *self.convert(record.args)))

    def _fill_plain(self, record: Record, instance: Any) -> Any:
        """Fill an object of the user's as the pickle says, since none of our constructors is involved."""
        self._made[record] = instance
        for key, value in self._take(record.entries).items():
            instance[key] = value
        for item in self._take(record.items):
            instance.append(item)
        if state := self._take(record.state):
            (instance.__setstate__ if hasattr(instance, "__setstate__") else vars(instance).update)(state)
        return instance

    def _construct(self, saved: Saved, kind: Any, layout: Layout) -> Any:
        record, instance = saved.record, kind.__new__(kind)
        for name, value in layout.only.items():
            if (found := saved.get(name)) is not None and found != value:
                message = f"Its {record.name} has {name} {found}, but learnkit supports only {value}."
                raise Unreadable(message, record.path)
        if not is_ours(kind):
            vars(instance).update(self._take_own_attributes(record, kind))
        maker: Any = layout.maker or next(filter(is_ours, kind.__mro__))
        arguments = layout.gather_arguments(saved, maker)
        try:
            read_signature(maker.__init__).bind(instance, **arguments)
        except TypeError as error:
            raise Unreadable(f"Its {record.name} is not laid out as expected: {error}.", record.path) from None
        maker.__init__(instance, **arguments)
        if isinstance(instance, Trainable):
            self._unfilled.append((record, instance, layout))
        else:
            members = {name: saved.get(source) for name, source in layout.members.items()}
            vars(instance).update({name: value for name, value in members.items() if value is not None})
        vars(instance).update({name: saved.get(name) for name in _NOTES if record.find(name)})
        return instance

    def _take_own_attributes(self, record: Record, kind: type) -> dict[str, Any]:
        """What a user's subclass may have kept, but for weights and parts. Its own constructor is not run."""
        attributes = {}
        for name, value in list_own(record).items():
            # Only a module has parameters. Anything else keeps a shared variable as an array.
            is_part = holds_weights(value) and (issubclass(kind, Trainable) or find_array(value) is None)
            if not (inspect.isdatadescriptor(getattr(kind, name, None)) or is_part):
                try:
                    attributes[name] = self._take(value)
                except Unreadable as error:
                    if not is_within(error.path, "pylearn2"):
                        raise
                    attributes[name] = Placeholder(error.path)
        return attributes

    def _make_stand_in(self, record: Record, missing: str | None) -> StandIn:
        """Unless a class is known to be ``missing``, the cause is a stand-in among its parts, or its own class."""
        stand_in: LayerStandIn = type(record.name, (LayerStandIn,), {})()
        saved = self._view(record)
        stand_in.layer_name = sources.layer_name(saved)
        vars(stand_in).update({name: saved.get_if_possible(name) for name in (*_NOTES, *SPACES)})
        self._adopt_parts(record, stand_in)
        causes = (part.path for part in stand_in.children() if isinstance(part, StandIn))
        type(stand_in).path = missing or next(causes, record.path)
        self._unfilled.append((record, stand_in, Layout()))
        return stand_in

    def _adopt_parts(self, record: Record, module: Trainable) -> None:
        """Give a module the weights, layers and models in its record that no layout has accounted for."""
        for name, part in list_parts(record):
            if (array := find_array(part)) is not None:
                if name not in own_parameters(module) | own_buffers(module) and part not in self._parameters:
                    own_parameters(module)[name] = self._parameters[part] = parameter = make_parameter(array)
                    parameter.requires_grad_(part in (record.find("_params") or [part]))
                    self._taken.append(part)
                    self._filled.add(parameter)
            elif self._made.get(part) is not _UNFINISHED and isinstance(child := self.convert(part), nn.Module):
                if child not in module.modules() and module not in child.modules():
                    own_modules(module).setdefault(name, child)

    def _refer_to_parts(self, record: Record, module: Trainable) -> None:
        """Let the user's methods find their weights and parts under the old attributes, and in the old lists."""

        def refer(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return type(value)(map(refer, value))
            if isinstance(value, Record) and value in self._parameters:
                return self._parameters[value]
            return self._take(value)

        for name, value in list_own(record).items():
            if holds_weights(value) and not hasattr(module, name):
                vars(module)[name] = refer(value)

    def _fill(self, saved: Saved, module: Trainable, layout: Layout) -> None:
        """Give a module all that its constructor did not."""
        if not isinstance(module, StandIn):
            self._fill_weights(saved, module, layout)
        if isinstance(rng := saved.record.find("rng"), np.random.RandomState) and "rng" in vars(module):
            vars(module)["rng"].set_state(rng.get_state())
        if tag := saved.get_if_possible("_tag"):
            vars(module)["tag"] = tag
        for name, value in saved.record.attributes.items():  # Any besides `monitor` are from push_monitor.
            if isinstance(value, Record) and value.path == MONITOR:
                made = self._made.get(value)
                vars(module)[name] = made if isinstance(made, Monitor) else make_monitor(value, module)

    def _fill_weights(self, saved: Saved, module: Trainable, layout: Layout) -> None:
        is_unsized = module.output_space is None if isinstance(module, MLP) else "rng" not in vars(module)
        if isinstance(module, Layer) and is_unsized:  # It was saved without its container.
            if (space := sources.input_space(saved)) is not None:
                module.bind_input(space, make_rng(None, 0))
        for members in (own_parameters(module), own_buffers(module)):
            for name in [name for name, member in members.items() if member is not None]:
                self._fill_member(saved, members, name, layout.members.get(name, name))
        if not is_ours(type(module)):
            vars(module).update({name: saved.get(name) for name in SPACES if getattr(module, name) is None})
            self._adopt_parts(saved.record, module)
            self._refer_to_parts(saved.record, module)
        elif self._stand_ins and not list(module.parameters()):  # Its container would have sized it.
            self._adopt_parts(saved.record, module)

    def _fill_member(self, saved: Saved, members: dict[str, Any], name: str, source: Source) -> None:
        start = len(self._taken)
        member, values = members[name], saved.get(source)
        variables = self._taken[start:]
        if isinstance(values, np.ndarray) and values.shape == member.shape:
            member.detach().copy_(torch.tensor(np.array(values, np.float64)))
        elif self._stand_ins:  # Show what the file has, and nothing else.
            members[name] = member = make_parameter(values) if isinstance(values, np.ndarray) else None
        else:
            found = f"of shape {values.shape}" if isinstance(values, np.ndarray) else "missing"
            owner = _describe(saved.record)
            raise InputError(f"The {name} of its {owner} should have shape {tuple(member.shape)}, but is {found}.")
        if len(variables) == 1 and isinstance(member, nn.Parameter):  # Two layers may share it.
            first = self._parameters.setdefault(variables[0], member)
            if first.shape == member.shape and first.allclose(member, 0, 0, equal_nan=True):  # Not if rearranged.
                members[name] = first
        self._filled.add(members[name])

    def _check_all_taken(self, record: Record, module: Trainable) -> None:
        """Refuse a saved parameter that went nowhere, or with stand-ins show it."""
        saved = list_saved_parameters(record, lambda part: isinstance(self._made.get(part), Trainable))
        taken = set(self._taken)
        for path, variable in saved:
            if variable in taken:
                continue
            if not self._stand_ins:
                kind = type(module).__name__
                message = f"Its {_describe(record)} has a parameter {path}, for which the new {kind} has no place."
                raise Unreadable(message, record.path)
            if (array := find_array(variable)) is not None:
                parameter = make_parameter(array)
                module.register_parameter(f"unused_{path}".replace(".", "_"), parameter)
                self._taken.append(variable)
                self._filled.add(parameter)

    def _check_all_filled(self, record: Record, module: Trainable) -> None:
        """Refuse a parameter that still has its initial values, as in a part that a constructor made by default."""
        for path, member in [*module.named_parameters(), *module.named_buffers()]:
            if member in self._filled:
                continue
            if not self._stand_ins:
                raise Unreadable(f"Its {_describe(record)} has no saved value for the parameter {path}.", record.path)
            owner, _, name = path.rpartition(".")
            setattr(module.get_submodule(owner), name, None)

    def _check_parts(self, record: Record, module: Trainable) -> None:
        """Refuse a default part that has no size yet, since it would draw its parameters when training begins."""
        rebuilt = {each for each in self._made.values() if isinstance(each, Trainable)}
        for name, part in module.named_children():
            if isinstance(part, Trainable) and part not in rebuilt and part.output_space is None:
                raise Unreadable(f"Its {_describe(record)} was saved without its {name}.", record.path)


def _describe(record: Record) -> str:
    return f"{record.name} {record.find('layer_name') or ''}".rstrip()


def _is_users(kind: type[Record]) -> bool:
    return not is_within(kind.module, "pylearn2", *THEANO)


def _decode(text: str) -> str:
    """Python 2's strings are bytes, which were read as Latin-1. Text in them is more likely UTF-8."""
    try:
        return text.encode("latin1").decode()
    except UnicodeError:
        return text
