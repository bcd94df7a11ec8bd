"""Files of format 1 go on loading, predicting the same and resuming. ``freeze.py`` says how to add a family's."""

import shutil

import numpy as np
import pytest

import learnkit
from tests.families.freeze import CHECKPOINT, FORMAT_1, MODEL, PREDICTIONS, open_run, predict

FAMILIES = sorted(config.parent.name for config in FORMAT_1.glob("*/config.yaml"))
# Another processor or version of PyTorch rounds differently.
TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.mark.parametrize("family", FAMILIES)
def test_model_file_predicts_the_same(family):
    found = predict(learnkit.load(FORMAT_1 / family / MODEL), open_run(family).dataset)
    np.testing.assert_allclose(found, np.load(FORMAT_1 / family / PREDICTIONS)["stopped"], **TOLERANCE)


@pytest.mark.parametrize("family", FAMILIES)
def test_checkpoint_resumes_to_the_same_end(family, tmp_path, caplog):
    (folder := tmp_path / "run").mkdir()
    shutil.copy(FORMAT_1 / family / CHECKPOINT, folder)
    run = open_run(family, folder)
    with caplog.at_level("INFO", "learnkit"):
        run.main_loop()

    assert "Resuming" in caplog.text  # Starting afresh would reach the same end.
    assert run.edits == []
    found = predict(run.model, run.dataset)
    np.testing.assert_allclose(found, np.load(FORMAT_1 / family / PREDICTIONS)["end"], **TOLERANCE)
