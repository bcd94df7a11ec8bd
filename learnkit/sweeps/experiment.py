"""The config of a sweep, and what becomes of it for each trial."""

import contextlib
import copy
import dataclasses
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from yaml import MappingNode, Node, ScalarNode

from learnkit._support.redaction import VARIABLE
from learnkit.config import ConfigError, Problem
from learnkit.config.config import Config
from learnkit.config.environment import anchor_path, set_path
from learnkit.config.nodes import follow, get_phases, is_instance, put
from learnkit.config.paths import find_read_paths
from learnkit.config.problems import collecting, error_at
from learnkit.config.syntax import OBJECT, STANDARD, TEXT, dump, entries, spell, walk
from learnkit.extensions import MonitorBasedSaveBest
from learnkit.loading.old_files import OldDialect
from learnkit.loading.resolver import NameResolver
from learnkit.sweeps.folds import hold_out_fold
from learnkit.train import Train

Point = Mapping[str, str]
"""A value for each path that is varied."""
VARIANT = "config"
"""The key of a point that names its config, if there are several."""

_WRITES_TO = re.compile(r"(\w+_)?(save|log|out|output)_(path|file|dir|folder)")


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The ``text`` of the config at ``path``, as it was when the sweep began, with the options that change it."""

    path: str
    text: str
    overrides: Sequence[str]
    variables: Mapping[str, str]
    remap: Mapping[str, str]
    variants: Mapping[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    """The path and the text of each further config, by its name."""

    def choose(self, point: Point) -> "Experiment":
        """That of the config which ``point`` names, by itself."""
        path, text = self.variants.get(point.get(VARIANT, ""), (self.path, self.text))
        return dataclasses.replace(self, path=path, text=text, variants={})

    def configure(self, point: Point) -> Config:
        own = self.choose(point)
        dialect = OldDialect(os.path.abspath(own.path))
        with blaming_axes(point):
            overrides = [*self.overrides, *_spell(point)]
            return Config(own.text, own.path, self.variables, overrides, self.remap, dialect)

    def check(self, point: Point) -> None:
        """Raise a ``ConfigError`` with the mistakes that show without building anything."""
        config = self.configure(point)
        resolver = NameResolver(config.folders)
        with blaming_axes(point):
            config.check(resolver)
        if not all(is_instance(phase, Train, resolver) for phase in get_phases(config.root) or [config.root]):
            raise error_at(config.root, "A config to sweep is an !obj:learnkit.Train, or a list of them.")

    def takes_fraction(self, path: str, number: float) -> bool | None:
        """Whether the setting at ``path`` takes ``number``, going by its type hint or else by its present value."""
        if self._refuses(path, str(number)):
            return False
        if self._refuses(path, "text"):
            return True
        node = follow(self.configure({}).root, path.split("."))
        return True if node is not None and node.tag == f"{STANDARD}float" else None

    def write(self, point: Point, fold: tuple[int, int] | None = None, folder: Path | None = None) -> str:
        """The YAML of what :meth:`resolve` returns."""
        return dump(self.resolve(point, fold, folder))

    def resolve(self, point: Point, fold: tuple[int, int] | None = None, folder: Path | None = None) -> Node:
        """A config that needs no option and no particular working directory.

        It holds out the ``fold``, given as its number and the number of folds, and writes only to ``folder``.
        """
        config = self.configure(point)
        with blaming_axes(point):
            config.dump()  # It fails if an override did.
        root = config.root
        resolver = NameResolver(config.folders)
        for node in find_read_paths(root):
            if os.path.exists(node.value):
                anchor_path(node, os.path.abspath(node.value), [os.curdir])
        if fold:
            hold_out_fold(root, *fold, resolver)
        if folder:
            _confine(root, folder.absolute(), resolver)
        return root

    def _refuses(self, path: str, value: str) -> bool:
        problems: list[Problem] = []
        with collecting(problems):
            self.check({path: value})
        return any(problem.file.startswith("--vary") for problem in problems)


def _spell(point: Point) -> list[str]:
    return [f"{path}={value}" for path, value in point.items() if path != VARIANT]


@contextlib.contextmanager
def blaming_axes(point: Point) -> Iterator[None]:
    """A value of ``point`` reaches the config as a ``--set``, but its mistakes should name what the user typed."""
    names = {f"--set {assignment}": f"--vary {assignment}" for assignment in _spell(point)}
    try:
        yield
    except ConfigError as error:
        raise ConfigError(each._replace(file=names.get(each.file, each.file)) for each in error.problems) from None


def find_own_modules(folders: Sequence[Path]) -> dict[str, Path]:
    """The file or folder of each of the user's top-level modules: those imported from ``folders`` or from here."""
    homes = {os.getcwd(), *map(os.path.abspath, folders)}
    found = {}
    for name, module in list(sys.modules.items()):
        if "." not in name and name not in ("learnkit", "__main__", "__mp_main__"):
            facts = getattr(module, "__dict__", {})
            for place in list(facts.get("__path__") or [facts.get("__file__") or ""]):
                if os.path.dirname(place) in homes:
                    found[name] = Path(place)
    return found


def make_fresh_resolver(folders: Sequence[Path]) -> NameResolver:
    """A resolver that imports the user's modules anew, so that no trial sees what another left in their globals."""
    own = find_own_modules(folders)
    for name in list(sys.modules):
        if name.partition(".")[0] in own:
            del sys.modules[name]
    return NameResolver(folders)


def _confine(root: Node, folder: Path, resolver: NameResolver) -> None:
    """Trials would overwrite one another's files, and those of the user's own runs."""
    for phase in get_phases(root):
        put(phase, run_dir=None, resume=None)
        if keeper := next((each for each in walk(phase) if is_instance(each, MonitorBasedSaveBest, resolver)), None):
            put(keeper, save_path=None)  # Then it keeps best.pkl.
    places: dict[str, Path] = {}
    for node in walk(root):
        if isinstance(node, MappingNode) and node.tag.startswith(OBJECT):
            for name, value in entries(node).items():
                if _WRITES_TO.fullmatch(name) and isinstance(value, ScalarNode) and value.tag == TEXT and value.value:
                    place = folder / "saved" / Path(value.value).name
                    if value.value not in places and place in places.values():
                        place = place.with_name(f"{len(places) + 1}-{place.name}")
                    put(node, **{name: _redirect(value, places.setdefault(value.value, place))})


def _redirect(path: ScalarNode, place: Path) -> ScalarNode:
    """A copy of ``path`` that leads to ``place``. A variable in the file's name stays one, unless it has folders."""
    name = Path(path.value).name
    written = Path(spell(path)).name
    has_no_folders = not any(os.sep in os.environ.get(variable, "") for variable in VARIABLE.findall(written))
    written = str(place).removesuffix(name) + written if has_no_folders else str(place)
    moved = copy.copy(path)
    set_path(moved, str(place), written)
    return moved
