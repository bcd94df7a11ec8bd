"""Build a dataset again, to show what a model makes of its examples."""

import contextlib
import re
from pathlib import Path
from typing import Any

from learnkit.config import ConfigError
from learnkit.config.config import Config
from learnkit.config.syntax import dump, entries
from learnkit.datasets import Dataset
from learnkit.errors import InputError
from learnkit.loading.configs import build, read_config
from learnkit.loading.resolver import NameResolver
from learnkit.reporting.runs import Run
from learnkit.runs.places import find_home
from learnkit.spaces import Space
from learnkit.storage.allow_list import find_public_home

_ADVICE = "Name a config with the dataset to use: --data CONFIG."


def read_dataset(path: Path) -> Dataset:
    """The dataset that a config describes, or trains on. The user has named it, so it may call anything."""
    config = read_config(path)
    if config.root.tag.endswith(".Train") and (node := entries(config.root).get("dataset")) is not None:
        config = Config(dump(node), path)
    dataset = build(config, None) if config.root.tag.startswith("!") else None
    if not isinstance(dataset, Dataset):
        raise InputError(f"{path} must describe a dataset, or one Train.")
    return dataset


def rebuild_dataset(run: Run) -> Dataset:
    """The model's training set, if that takes nothing but learnkit's datasets: a model file is not a program."""
    text = getattr(run.model, "dataset_yaml_src", None)
    if not isinstance(text, str):
        raise InputError(f"{run.model_file} does not say what it was trained on. {_ADVICE}")
    home = find_home(run.folder, run.summary) if run.folder else "."
    try:
        if "://" in text:
            raise InputError("It names an address.")
        with contextlib.chdir(home):
            dataset = build(Config(text, run.summary.get("config")), None, _OnlyDatasets())
    except InputError as error:
        reason = error.problems[0].message if isinstance(error, ConfigError) else error
        raise InputError(f"Cannot build the dataset of {run.model_file}. {reason} {_ADVICE}") from None
    if not isinstance(dataset, Dataset):
        raise InputError(f"What {run.model_file} was trained on is no dataset. {_ADVICE}")
    return dataset


class _OnlyDatasets(NameResolver):
    def resolve(self, name: str) -> Any:
        if self.is_old(name) or re.fullmatch(r"learnkit\.(datasets|spaces)\.[A-Za-z]\w*", name):
            found = super().resolve(name)
            is_data = isinstance(found, type) and issubclass(found, Dataset | Space)
            if is_data or find_public_home(found) == "learnkit.datasets":
                return found
        raise InputError(f"It needs {name}, which is not run just because a model file says so.")

    def read(self, path: str) -> Any:
        raise InputError(f"It needs {path}, which is not loaded just because a model file says so.")
