"""Read an old pickle into records. Only containers and arrays are really made."""

import collections
import math
import os
import pickle
from pathlib import Path, PureWindowsPath
from typing import Any, ClassVar

import numpy as np

from learnkit.compat.pickles.records import THEANO, Record, is_within
from learnkit.errors import InputError
from learnkit.storage.unpickler import Unpickler, find_value, refuse

# What compiled functions, and attributes that nothing needs today, call to put themselves together. None is run.
_HELPERS = {
    "__builtin__.getattr",
    "collections.Counter",
    "collections.deque",
    "datetime.datetime",
    "datetime.timedelta",
    "functools.partial",
    "numpy.core._ufunc_reconstruct",
    "re._compile",
}


def find_side_file(name: str, folder: Path) -> Path:
    """A file that a pickle in ``folder`` refers to: where the pickle says, or else moved along with it."""
    written = Path(os.path.expandvars(name)).expanduser()
    for file in (folder / written, written, folder / PureWindowsPath(name).name):
        for candidate in (file, *(Path(f"{file}{suffix}") for suffix in (".npy", ".npz"))):  # NumPy adds these.
            if candidate.is_file():
                return candidate
    raise InputError(f"It keeps some of its arrays in {name}, which is missing. Put that file beside it.")


class RecordReader(Unpickler):
    """Unless it is ``lenient``, it refuses a file that asks to call an unknown function, though it would not run it."""

    def __init__(self, content: bytes, folder: Path, lenient: bool) -> None:
        super().__init__(content, lambda module, name: None, is_intact=False, stand_ins=False)
        self._folder, self._lenient = folder, lenient
        self._kinds: dict[tuple[str, str], type[Record]] = {}

    def find_class(self, module: str, name: str) -> Any:
        if name == "OrderedDict" and is_within(module, "pylearn2", "ordereddict", *THEANO):  # For Python 2.6.
            return collections.OrderedDict
        if (value := find_value(module, name)) is not None:
            return value
        if (module, name) not in self._kinds:
            kind = type(name, (Record,), {"module": module, "name": name, "path": f"{module}.{name}"})
            self._kinds[module, name] = kind
            self._callable.add(id(kind))
        return self._kinds[module, name]

    def load_reduce(self) -> None:
        kind = self.stack[-2]
        is_unknown = isinstance(kind, type) and issubclass(kind, Record) and kind.path not in _HELPERS
        if is_unknown and not (self._lenient or is_within(kind.module, "pylearn2", *THEANO)):
            raise refuse(kind.module, kind.name)
        super().load_reduce()

    def load_build(self) -> None:
        super().load_build()
        if isinstance(record := self.stack[-1], Record) and "joblib" in record.module:
            self.stack[-1] = self._read_wrapped_array(record.attributes)

    def _instantiate(self, kind: type, args: Any) -> None:
        """An old-style object is made empty, unless there are arguments."""
        if not args and issubclass(kind, Record):
            self.stack.append(kind.__new__(kind))
        else:
            super()._instantiate(kind, args)

    def _read_wrapped_array(self, about: dict[str, Any]) -> Any:
        """Until 0.10 joblib put each array in a file of its own. Since then it follows its description."""
        if "filename" in about:
            return np.load(find_side_file(about["filename"], self._folder))
        if about["dtype"].hasobject:
            raise InputError("It holds an array of Python objects, which cannot be read from joblib's format.")
        if about.get("numpy_array_alignment_bytes") is not None:
            self.stream.read(self.stream.read(1)[0])
        content = self.stream.read(math.prod(about["shape"]) * about["dtype"].itemsize)
        return np.frombuffer(content, about["dtype"]).reshape(about["shape"], order=about["order"]).copy()

    dispatch: ClassVar[dict[int, Any]] = {
        **Unpickler.dispatch,
        pickle.REDUCE[0]: load_reduce,
        pickle.BUILD[0]: load_build,
    }
    del dispatch[pickle.BYTEARRAY8[0]]  # It takes as much memory as a damaged length says.
