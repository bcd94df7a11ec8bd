"""Build experiments from YAML."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from yaml import Node, ScalarNode

from learnkit._support.arguments import checked
from learnkit._support.old_methods import refuse_old_overrides
from learnkit._support.stopwatch import timed
from learnkit.config import Problem
from learnkit.config.build import Resolver
from learnkit.config.config import Config
from learnkit.config.problems import error_at
from learnkit.config.syntax import LIST, MAPPING, STANDARD, children, entries, read_scalar
from learnkit.engine import NoiseStream, current_settings, use_settings
from learnkit.loading.old_files import OldDialect, expecting_old_code
from learnkit.loading.resolver import NameResolver
from learnkit.storage.ownership import noting_reads
from learnkit.train import Train
from learnkit.train.origin import Origin

log = logging.getLogger(__name__)

_HOW_TO_BEGIN = "A config to train begins with !obj:learnkit.Train, or with extends: and the path of another."


@checked
def load_train_file(
    path: str | os.PathLike[str],
    variables: Mapping[str, object] | None = None,
    overrides: Sequence[str] = (),
    remap: Mapping[str, str] | None = None,
) -> Any:
    """Build the objects that a config file describes, usually a :class:`~learnkit.Train`.

    The whole config is checked first, and its mistakes are raised together as one :class:`~learnkit.InputError`.
    A config is a program that may call anything, so load only those that you trust. It can name the modules that lie
    beside it.

    Args:
        path: The YAML file.

    Returns:
        What the top of the file describes. Call ``main_loop()`` on a ``Train`` to train it.

    Example:
        >>> import pathlib, tempfile
        >>> import learnkit
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "layer.yaml")
        ...     _ = path.write_text("!obj:learnkit.layers.Tanh {dim: 20}")
        ...     learnkit.load_train_file(path, overrides=["dim=50"]).dim
        50
    """
    return build(read_config(path, variables, overrides, remap), os.fspath(path))


@checked
def load_yaml(
    text: str,
    variables: Mapping[str, object] | None = None,
    overrides: Sequence[str] = (),
    remap: Mapping[str, str] | None = None,
) -> Any:
    """Build the objects that the text of a config describes.

    The whole config is checked first, and its mistakes are raised together as one :class:`~learnkit.InputError`.
    A config is a program that may call anything, so load only those that you trust.

    Args:
        text: The YAML. For a file, use :func:`load_train_file`.

    Example:
        >>> import learnkit
        >>> learnkit.load_yaml("!obj:learnkit.layers.Tanh {dim: ${WIDTH}}", {"WIDTH": 20}).dim
        20
    """
    return build(Config(text, None, variables, overrides, remap, OldDialect(None)), None)


def check_train_file(
    path: str | os.PathLike[str],
    variables: Mapping[str, object] | None = None,
    overrides: Sequence[str] = (),
    remap: Mapping[str, str] | None = None,
) -> None:
    """Raise a ``ConfigError`` with every mistake that shows without building anything or reading any data."""
    config = read_config(path, variables, overrides, remap)
    resolver = NameResolver(config.folders)
    config.check(resolver)
    refuse_old_overrides(*resolver.resolved)
    if config.root.tag.startswith(STANDARD) and not children(config.root):
        raise error_at(config.root, f"This file describes no object. {_HOW_TO_BEGIN}")
    if config.root.tag == MAPPING:
        log.warning("%s", Problem.at(config.root, f"This is a plain mapping, not an object. {_HOW_TO_BEGIN}"))


def read_config(
    path: str | os.PathLike[str],
    variables: Mapping[str, object] | None = None,
    overrides: Sequence[str] = (),
    remap: Mapping[str, str] | None = None,
) -> Config:
    """The config in a file, parsed but not yet checked."""
    return Config.read(path, variables, overrides, remap, OldDialect(path))


@timed("setting up")
def build(config: Config, path: str | None, resolver: Resolver | None = None) -> Any:
    """The objects of ``config``. Each ``Train`` learns its origin, and saves beside ``path`` unless told where."""
    settings = current_settings()
    has_choice = settings.seed is None and not settings.seeds_apart
    seeded = dataclasses.replace(settings, seed=_find_seed(config.root)) if has_choice else settings
    resolver = resolver or NameResolver(config.folders)
    with use_settings(seeded), NoiseStream("building").once(), noting_reads() as loaded:
        built = config.build(resolver)
    folders = [os.path.abspath(folder) for folder in getattr(resolver, "folders", config.folders)]
    phases = built if isinstance(built, list) else [built]
    nodes = children(config.root) if config.root.tag == LIST else [config.root] * len(phases)
    for number, (train, node) in enumerate(zip(phases, nodes, strict=False), start=1):
        if isinstance(train, Train):
            item = number - 1 if config.root.tag == LIST else None
            phase = f".phase{number}" if isinstance(built, list) else ""
            save_path = None if path is None else f"{os.path.splitext(path)[0]}{phase}.pkl"
            seed = None if settings.seeds_apart else settings.seed
            locating_errors = functools.partial(_locating_errors, config)
            train.note_origin(Origin(node, path, locating_errors, item, loaded, seed, save_path, folders))
    return built


def _find_seed(root: Node) -> int | None:
    """The ``seed`` of the ``Train``, or of the first, which all that is built before it must follow too."""
    first = children(root)[0] if root.tag == LIST and children(root) else root
    node = entries(first).get("seed") if first.tag.endswith(".Train") else None
    seed = read_scalar(node) if isinstance(node, ScalarNode) and node.tag == f"{STANDARD}int" else None
    return seed if isinstance(seed, int) and seed >= 0 else None


@contextlib.contextmanager
def _locating_errors(config: Config) -> Iterator[None]:
    with config.locating_errors(), expecting_old_code():
        yield
