"""Build experiments from YAML."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from learnkit.compat.environment import describe_train_file
from learnkit.config import Config, Problem
from learnkit.config.problems import error_at
from learnkit.config.syntax import MAPPING, STANDARD, children
from learnkit.engine import NoiseStream
from learnkit.loading.resolver import NameResolver
from learnkit.train import Train
from learnkit.train.keeper import Origin

log = logging.getLogger(__name__)

_HOW_TO_BEGIN = "A config to train begins with !obj:learnkit.Train, or with extends: and the path of another."


def load_train_file(
    path: str | os.PathLike[str], variables: Mapping[str, object] | None = None, overrides: Sequence[str] = ()
) -> Any:
    """Build what the config at ``path`` describes, usually a :class:`Train`.

    A config is a program: it may call anything. ``variables`` and ``overrides`` are what ``--var`` and ``--set`` give.
    """
    return build(read_config(path, variables, overrides), os.fspath(path))


def load_yaml(text: str, variables: Mapping[str, object] | None = None, overrides: Sequence[str] = ()) -> Any:
    """Build what ``text`` describes, as :func:`load_train_file` does for a file."""
    return build(Config(text, None, variables, overrides), None)


def check_train_file(
    path: str | os.PathLike[str], variables: Mapping[str, object] | None = None, overrides: Sequence[str] = ()
) -> None:
    """Raise a ``ConfigError`` with every mistake that shows without building anything or reading any data."""
    config = read_config(path, variables, overrides)
    config.check(NameResolver(config.folders))
    if config.root.tag.startswith(STANDARD) and not children(config.root):
        raise error_at(config.root, f"This file describes no object. {_HOW_TO_BEGIN}")
    if config.root.tag == MAPPING:
        log.warning("%s", Problem.at(config.root, f"This is a plain mapping, not an object. {_HOW_TO_BEGIN}"))


def read_config(
    path: str | os.PathLike[str], variables: Mapping[str, object] | None = None, overrides: Sequence[str] = ()
) -> Config:
    os.environ.update(describe_train_file(path))
    return Config.read(path, variables, overrides)


def build(config: Config, path: str | None) -> Any:
    with NoiseStream("building").active():
        built = config.build(NameResolver(config.folders))
    phases = built if isinstance(built, list) else [built]
    nodes = children(config.root) if isinstance(built, list) else [config.root]
    for number, (train, node) in enumerate(zip(phases, nodes, strict=False), start=1):
        if isinstance(train, Train):
            train.origin = Origin(node, path, config.locating_errors)
            if train.save_path is None and (train.save_freq or train.save_every_n_batches) and path is not None:
                phase = f".phase{number}" if isinstance(built, list) else ""
                train.save_path = f"{os.path.splitext(path)[0]}{phase}.pkl"
    return built
