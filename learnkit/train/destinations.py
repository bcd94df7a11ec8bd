"""Refuse, before training, any place for a model at which saving would fail or cost another file."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from learnkit._support.atomic import prepare_to_write
from learnkit.engine.processes import leader_only
from learnkit.errors import InputError
from learnkit.runs.files import MODEL
from learnkit.runs.folder import ALWAYS_WRITTEN
from learnkit.storage.ownership import is_same_file, list_sources, refuse_to_replace

if TYPE_CHECKING:
    from learnkit.train.train import Train


@leader_only
def check_destinations(train: "Train", keepers: Sequence[Any], is_resuming: bool) -> None:
    """``keepers`` are the extensions that keep a model. When resuming, the run has written these files before."""
    if train.save_path and not train.allow_overwrite and not is_resuming and os.path.exists(train.save_path):
        raise InputError(f"{train.save_path} exists, and allow_overwrite is off.", train, "save_path")
    read = [*list_sources([*train.model.modules(), train.dataset]), *(train.origin.loaded if train.origin else ())]
    taken: dict[Any, str] = {train.run_dir / name: "the run itself" for name in ALWAYS_WRITTEN} if train.run_dir else {}
    for owner, path in [(train, train.save_path), *((each, each.get_path()) for each in keepers)]:
        if not path or (owner is train and train.run_dir and is_same_file(path, train.run_dir / MODEL)):
            continue
        for other, user in taken.items():
            if is_same_file(path, other):
                advice = "Give it another save_path."
                raise InputError(f"{type(owner).__name__} would save to {path}, as {user} does. {advice}", owner)
        taken[path] = type(owner).__name__
        if not is_resuming and any(is_same_file(path, each) for each in read):
            raise InputError(
                f"This run reads {path}, so it cannot save there. Choose another name.", owner, "save_path"
            )
        if not (is_resuming and owner.save_path is None):  # In the run's own folder, it may be damaged past knowing.
            refuse_to_replace(path, culprit=owner, argument="save_path")
        prepare_to_write(path, owner, "save_path")
