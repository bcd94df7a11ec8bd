"""Repeats under several seeds, configs as variants, and how they are shown."""

import base64
import json
import re
from pathlib import Path

import numpy as np
import pytest

from learnkit.reporting.plotting.panels import lay_out_curves
from learnkit.reporting.runs import open_runs
from learnkit.sweeps import sweep
from tests.sweeps.sweeps import RATE, InlinePool, read_records, read_results, write_project

SWEEP = Path("runs/m-sweep")
JUDGE = ["--minimize", "valid_objective"]


@pytest.fixture(autouse=True)
def inline(monkeypatch):
    monkeypatch.setattr(sweep, "Pool", InlinePool)
    monkeypatch.setattr("gc.collect", lambda: 0)
    write_project()
    Path("other").mkdir()
    Path("other/wide.yaml").write_text("extends: ../m.yaml\nmodel.layers.0.dim: 9\n")


def read_curve(folder):
    return [float(row["valid_objective"]) for row in read_records(folder)]


def test_repeats_alone_are_the_runs_of_each_seed(command):
    outcome = command("sweep", "m.yaml", "--repeats", 3, "--seed", 4, *JUDGE)
    assert outcome.status == 0, outcome.err
    assert command("train", "m.yaml", "--seed", 5, "--run-dir", "alone").status == 0
    assert read_records(SWEEP / "trial-001/seed-5") == read_records("alone")
    scores = [read_curve(SWEEP / f"trial-001/seed-{seed}")[-1] for seed in (4, 5, 6)]
    [row] = read_results()
    assert len(set(scores)) == 3 and [float(row[f"seed_{seed}"]) for seed in (4, 5, 6)] == scores
    assert [float(row["valid_objective"]), float(row["std"])] == pytest.approx(
        [np.mean(scores), np.std(scores, ddof=1)]
    )
    assert f"mean {np.mean(scores):.4g}" in outcome.out


def test_variants_are_ranked_drawn_with_bands_and_compared(command):
    outcome = command("sweep", "m.yaml", "other/wide.yaml", "--repeats", 2, *JUDGE)
    assert outcome.status == 0, outcome.err
    rows = read_results()
    assert {row["config"] for row in rows} == {"m", "wide"} and "std" in outcome.out
    assert "dim: 9" in (SWEEP / "trial-002/seed-2/config.yaml").read_text()

    curves = np.array([read_curve(SWEEP / f"trial-002/seed-{seed}") for seed in (1, 2)])
    [panel] = lay_out_curves(open_runs([SWEEP]), ["valid_objective"])
    [line] = [line for line in panel.lines if line.run == "2: wide (mean of 2)"]
    np.testing.assert_allclose([line.y, line.spread], [curves.mean(0), curves.std(0, ddof=1)])
    assert "(sd " in command("plot", SWEEP).out
    assert command("plot", SWEEP, "--channels", "valid_objective", "-o", "bands.svg").status == 0
    assert Path("bands.svg").read_text().count("opacity: 0.18") == 2
    assert command("report", SWEEP / "trial-002").status == 0
    packed = json.loads(re.search(r'id="records"[^>]*>(.*?)</script>', Path("report.html").read_text(), re.DOTALL)[1])
    upper = np.frombuffer(base64.b64decode(dict(packed["runs"][0])["valid_objective"]["edges"][1]), "<f4")
    np.testing.assert_allclose(upper, line.y + line.spread, rtol=1e-6)

    table = command("inspect", SWEEP).out
    assert (
        re.search(r"model.layers.0.dim +(6 +9|9 +6)", table) and f"{line.y[-1]:.4g} (sd {line.spread[-1]:.2g})" in table
    )

    assert command("sweep", "m.yaml", "--resume").status == 0 and read_results() == rows
    Path("other/wide.yaml").write_text("extends: ../m.yaml\nmodel.layers.0.dim: 10\n")
    assert "wide.yaml, model.layers.0.dim is now 10" in command("sweep", "m.yaml", "--resume").err


def test_repeats_go_with_folds(command):
    assert command("sweep", "m.yaml", "--repeats", 2, "--folds", 2).status == 0
    names = [f"seed-{seed}-fold-{fold}" for seed in (1, 2) for fold in (1, 2)]
    assert sorted(each.name for each in SWEEP.glob("trial-001/*/")) == names
    assert len({read_records(SWEEP / "trial-001" / name)[-1]["fold_objective"] for name in names}) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--repeats", 2, "--set", "model.seed=1"], "model.seed is fixed"),
        (["--repeats", 2, "--vary", "seed=1,2"], "--repeats varies the seed"),
        (["other/../m.yaml"], "those must differ"),
    ],
)
def test_what_would_mislead_is_refused(command, options, message):
    outcome = command("sweep", "m.yaml", *options)
    assert outcome.status == 2 and message in outcome.err


def test_inspect_compares_plain_runs_in_one_table(command):
    for options in ([], ["--set", f"{RATE}=0.5", "--seed", 2]):
        assert command("train", "m.yaml", *options).status == 0
    table = command("inspect", "runs/m", "runs/m-2").out
    last = [read_curve(folder)[-1] for folder in ("runs/m", "runs/m-2")]
    assert re.search(rf"{RATE} +0.1 +0.5\s+--seed +- +2", table) and "batch_size" not in table
    assert re.search(rf"valid_objective +{last[0]:.4g}.* {last[1]:.4g}", table)
    facts = json.loads(command("inspect", "runs/m", "runs/m-2", "--json").out)
    assert [cell["last"] for cell in facts["channels"]["valid_objective"]] == last
