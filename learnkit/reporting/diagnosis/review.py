"""What ``learnkit train`` does when a run has ended."""

import logging
import textwrap
from collections.abc import Sequence

import torch

from learnkit._support.precision import using_dtype
from learnkit._support.wording import printable
from learnkit.datasets import TableRecipe
from learnkit.loading import load
from learnkit.reporting.diagnosis.examination import diagnose
from learnkit.reporting.diagnosis.mistakes import find_mistakes, has_media
from learnkit.reporting.diagnosis.survey import survey
from learnkit.reporting.diagnosis.verdict import judge_table
from learnkit.runs.folder import RunFolder
from learnkit.train import Train

log = logging.getLogger(__name__)


def review(trains: Sequence[Train]) -> str:
    """Survey each phase that has finished, and return the findings of all that have begun, as lines to print.

    It raises nothing, since it runs users' own code in a new way, and the run is safe on disk by now.
    """
    text = ""
    for number, train in enumerate(trains, start=1):
        if train.run_dir is None or not (folder := RunFolder(train.run_dir)).holds_run():
            continue
        try:
            if not any(_share_weights(train, later) for later in trains[number:]):
                _keep_survey(train, folder)
        except Exception as error:
            log.warning("The diagnosis goes by the channels alone, as counting units failed: %r", error)
        try:
            findings = diagnose(folder.path)
        except Exception as error:
            log.warning("There is no diagnosis, as it failed: %r", error)
            continue
        if findings:
            heading = f"Diagnosis of phase {number}" if len(trains) > 1 else "Diagnosis"
            text += f"\n{heading}:\n" + "".join(f"{textwrap.indent(str(each), '  ')}\n" for each in findings)
    return text and printable(f"{text}\n", keep="\n")


def _share_weights(train: Train, later: Train) -> bool:
    """If so, the model in memory is no longer the one that ``train`` saved."""
    return not set(train.model.parameters()).isdisjoint(later.model.get_params())


def _keep_survey(train: Train, folder: RunFolder) -> None:
    """Training on rewrites the summary without it, so it is never out of date."""
    with folder.locked():
        summary = folder.read_summary()
        if train.algorithm and summary.get("status") == "finished" and "survey" not in summary:
            with using_dtype(torch.float64 if summary["dtype"] == "float64" else torch.float32):
                facts = survey(train.model, train.dataset, train.algorithm)
                is_table, shows_examples = isinstance(train.model.recipe, TableRecipe), has_media(train.algorithm)
                if is_table or shows_examples:
                    kept = load(folder.path, trusted=True)  # It need not be the last model.
                    facts |= {"targets": judge_table(kept, train.dataset, train.algorithm)} if is_table else {}
                    facts |= find_mistakes(kept, train.algorithm) if shows_examples else {}
            folder.write_summary(summary | {"survey": facts})
