"""Train each recorded config, and compare every channel with Pylearn2's record."""

import json
import re
from pathlib import Path

import pytest
import torch

import learnkit

CASES = Path(__file__).parent / "cases"
TOLERANCES = {"float64": {"rel": 1e-5, "abs": 1e-7}, "float32": {"rel": 1e-2, "abs": 1e-2}}
ALWAYS_COMPILED = {"mlp/norm_constraints", "rules/nesterov"}


def list_cases():
    for record in sorted(CASES.rglob("*.json")):
        name = f"{record.parent.name}/{record.stem}"
        for dtype in ["float64", "float32"] if json.loads(record.read_text())["float32"] else ["float64"]:
            marks = () if dtype == "float64" else pytest.mark.slow
            yield pytest.param(record, dtype, "eager", id=f"{name}-{dtype}-eager", marks=marks)
            marks = () if name in ALWAYS_COMPILED and dtype == "float64" else pytest.mark.slow
            yield pytest.param(record, dtype, "compiled", id=f"{name}-{dtype}-compiled", marks=marks)


@pytest.mark.parametrize(("record", "dtype", "engine"), list(list_cases()))
def test_case_matches_its_record(record, dtype, engine, monkeypatch):
    expected = json.loads(record.read_text())
    torch.set_default_dtype(getattr(torch, dtype))
    monkeypatch.setenv("LEARNKIT_ENGINE", engine)
    for config in [*(record.parent / name for name in expected.get("before", [])), record.with_suffix(".yaml")]:
        run = learnkit.load_train_file(config)
        run.main_loop()

    assert run.algorithm.ran_compiled() == (engine == "compiled")
    assert [function.why_eager for function in run.algorithm.engine.functions.values() if function.why_eager] == []
    ranges = expected.get("final_ranges", {})
    for name in {*expected["channels"], *ranges}:
        # Theano's accidental suffix on some terms of a sum is not carried over.
        channel = run.model.monitor.channels[re.sub(r"(term_\d+)_mean$", r"\1", name)]
        assert {counter: getattr(channel, counter) for counter in expected["counters"]} == expected["counters"], name
        assert len(channel.val_record) == len(channel.epoch_record), name
        values = expected["channels"].get(name, [])
        assert channel.val_record[: len(values)] == pytest.approx(values, nan_ok=True, **TOLERANCES[dtype]), name
        if name in ranges:
            assert ranges[name][0] <= channel.val_record[-1] <= ranges[name][1], name
