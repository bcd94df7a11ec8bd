"""Get the model that a function was given by its path."""

import logging
import os
from typing import Any

from learnkit.loading.models import find_model_file, load
from learnkit.runs.finding import find_folder

log = logging.getLogger(__name__)


def load_if_path(model: object) -> Any:
    """The model to use, given itself, its file or its run folder. One whose run did not finish gets a note."""
    if not isinstance(model, str | os.PathLike):
        return model
    file = find_model_file(model)
    loaded = load(file)
    folder = find_folder(file)
    if folder and (status := folder.read_status()) not in (None, "finished"):
        log.warning("%s comes from a run that did not reach its end: its status is %r.", file, status)
    return loaded
