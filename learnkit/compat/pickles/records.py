"""What an old pickle says about each object, with none of that object's code."""

from typing import Any, ClassVar, Self

import numpy as np

from learnkit.errors import InputError

MONITOR = "pylearn2.monitor.Monitor"
THEANO = ("theano", "cuda_ndarray", "pygpu")
_GPU_ARRAYS = ("CudaNdarray", "CudaNdarray_unpickler", "GpuArray_unpickler")


class Placeholder:
    """A stand-in for something in an old pickle that has no meaning today, such as a Theano graph.

    Args:
        path: The dotted name of the class or function that the pickle named.
    """

    def __init__(self, path: str) -> None:
        self.path = path

    def __repr__(self) -> str:
        return f"<Placeholder for {self.path}>"


class Unreadable(InputError):
    """There is no way to build the class at ``path``."""

    def __init__(self, message: str, path: str) -> None:
        super().__init__(message)
        self.path = path


class Record:
    """An object, or the result of a call. The file's every class and function is a subclass, which runs nothing."""

    module: ClassVar[str]
    name: ClassVar[str]
    path: ClassVar[str]
    args: tuple[Any, ...]
    state: Any
    is_call: bool
    entries: dict[Any, Any]
    """What it held, if its class was a kind of dict."""
    items: list[Any]
    """The same for a kind of list."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        record = super().__new__(cls)
        record.args, record.state, record.is_call = args, {}, False
        record.entries, record.items = {}, []
        return record

    def __init__(self, *args: Any) -> None:
        self.is_call = True

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, item: Any) -> None:
        self.items.append(item)

    @property
    def attributes(self) -> dict[str, Any]:
        return self.state if isinstance(self.state, dict) else {}

    def find(self, paths: str) -> Any:
        """The value at the first of the ``paths``, such as ``"transformer._W weights"``, that has one."""
        for path in paths.split():
            value: Any = self
            for step in path.split("."):
                value = value.attributes.get(step) if isinstance(value, Record) else None
            if value is not None:
                return value
        return None


def find_array(value: Any) -> np.ndarray | None:
    """The numbers in a shared variable, or in an array that was on a GPU."""
    if isinstance(value, Record) and (storage := value.find("container.storage")):
        value = storage[0]
    if isinstance(value, Record) and value.name in _GPU_ARRAYS and value.args:
        value = value.args[0]
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None


def is_within(module: str, *packages: str) -> bool:
    return module.partition(".")[0] in packages
