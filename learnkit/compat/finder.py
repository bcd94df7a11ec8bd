"""Let ``import pylearn2.x.y`` give a plain module that holds today's classes under their old names."""

import functools
import importlib
import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from learnkit._support.old_methods import PORTING_GUIDE
from learnkit.compat.lacking import explain_lack
from learnkit.compat.names import HELPERS, NAMES

# No script could build a Gaussian RBM without the argument that today's class has dropped.
_MEMBERS = NAMES | HELPERS | {"pylearn2.models.rbm.GaussianBinaryRBM": "learnkit.compat.GaussianBinaryRBM"}


def install() -> None:
    """Let ``import pylearn2`` give learnkit's classes from now on, under their old names.

    Call it at the top of a script. The modules that a config names need no such call. No class is changed, so each
    takes today's arguments and has today's methods. A real Pylearn2 is passed over, unless it is imported already.
    """
    if FINDER not in sys.meta_path:
        sys.meta_path.insert(0, FINDER)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "pylearn2":
            return None
        if not _is_module(name):  # With `None`, Python would go on to the files of a checkout.
            raise ImportError(f"{explain_lack(name)} {PORTING_GUIDE}", name=name)
        spec = ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        spec.submodule_search_locations = [str(_find_checkout().joinpath(*name.split(".")[1:]))]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        for old, new in _MEMBERS.items():
            home, _, name = old.rpartition(".")
            if home == module.__name__:
                setattr(module, name, pkgutil.resolve_name(new))
        vars(module)["__getattr__"] = functools.partial(_import_submodule, module.__name__)


FINDER = _Finder()


def _is_module(name: str) -> bool:
    return any(member.startswith(f"{name}.") for member in _MEMBERS)


def _import_submodule(package: str, name: str) -> ModuleType:
    """Pylearn2's modules imported one another, so old code reaches many that it never imported."""
    if not _is_module(f"{package}.{name}"):
        raise AttributeError(f"learnkit does not have {package}.{name}")
    return importlib.import_module(f"{package}.{name}")


def _find_checkout() -> Path:
    """What ``pylearn2.__path__`` says. Its own scripts go by that to find the folder that they lie in."""
    folders = [*Path(sys.argv[0] if sys.argv else "").absolute().parents, Path.cwd(), *Path.cwd().parents]
    return next((folder for folder in folders if folder.name == "pylearn2"), Path.cwd() / "pylearn2")
