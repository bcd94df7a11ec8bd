"""Refuse, before training, any place for a model at which saving would fail or cost another file."""

import os
from collections.abc import Sequence
from typing import Any

from learnkit._support.atomic import prepare_to_write
from learnkit.engine.processes import rank_zero_only
from learnkit.errors import InputError
from learnkit.runs.files import ALWAYS_WRITTEN, MODEL
from learnkit.storage.ownership import is_same_file, list_sources, refuse_to_replace


@rank_zero_only
def check_destinations(train: Any, savers: Sequence[Any], loaded: Sequence[str], is_resuming: bool) -> None:
    """Check where ``train`` and the extensions that are ``savers`` would write a model.

    ``loaded`` are the files that its config has read. A run that ``is_resuming`` has written to these places before.
    """
    if train.save_path and not train.allow_overwrite and not is_resuming and os.path.exists(train.save_path):
        raise InputError(f"{train.save_path} exists, and allow_overwrite is off.", train, "save_path")
    read = [*list_sources([*train.model.modules(), train.dataset]), *loaded]
    taken: dict[Any, str] = {train.run_dir / name: "the run itself" for name in ALWAYS_WRITTEN} if train.run_dir else {}
    for owner, path in [(train, train.save_path), *((each, each.get_path()) for each in savers)]:
        if not path or (owner is train and train.run_dir and is_same_file(path, train.run_dir / MODEL)):
            continue
        for other, user in taken.items():
            if is_same_file(path, other):
                advice = "Give it another save_path."
                raise InputError(f"{type(owner).__name__} would save to {path}, as {user} does. {advice}", owner)
        taken[path] = type(owner).__name__
        if not is_resuming and any(is_same_file(path, each) for each in read):
            advice = "Choose another name."
            raise InputError(f"This run reads {path}, so it cannot save there. {advice}", owner, "save_path")
        if not (is_resuming and owner.save_path is None):  # In the run's own folder, it may be damaged past knowing.
            refuse_to_replace(path, culprit=owner, argument="save_path")
        prepare_to_write(path, owner, "save_path")
