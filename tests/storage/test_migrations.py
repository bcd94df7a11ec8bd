"""No stored attribute changes without a migration, and one line of migration opens the released files."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import learnkit
from learnkit.layers import Tanh
from learnkit.storage import migrations, pickler
from learnkit.storage.migrations import Added, Removed, Renamed, migrate
from tests.helpers import ROOT, small_mlp
from tests.storage.stored_attributes import list_attributes, list_storable_classes, read_list


def test_every_storable_class_is_listed():
    unlisted = sorted(list_storable_classes().keys() - read_list().keys())
    assert not unlisted, "Add them with python -m tests.storage.stored_attributes."


def test_each_class_stores_what_it_did_unless_a_migration_says_otherwise():
    kinds, differences = list_storable_classes(), {}
    for name, (format, listed) in read_list().items():
        assert name in kinds, f"Released files may name {name}, so it must stay."
        expected, found = migrate(kinds[name], dict.fromkeys(listed), format).keys(), list_attributes(kinds[name])
        without_default = {each for each in found - expected if not hasattr(kinds[name], each)}
        if expected - found or without_default:
            differences[name] = {"gone": sorted(expected - found), "new, with no default": sorted(without_default)}
    assert not differences, "Say what has become of them in learnkit/storage/migrations.py."


class Mine(Tanh):
    pass


def test_a_migration_reaches_subclasses_and_parameters_of_older_files_only(monkeypatch):
    model = small_mlp()
    model.h0.__class__, model.h0.old, model.h0.spare = Mine, 1, 2
    learnkit.save("old.pkl", model)
    later = migrations.FORMAT + 1
    changes = [Renamed(later, "Tanh", "old", "new"), Removed(later, "layers.Linear", "spare")]
    changes += [Added(later, "Tanh", "notes", []), Renamed(later, "Tanh", "b", "biases")]
    changes += [Removed(later, "models.Softmax", "layer_name"), Removed(later - 1, "Tanh", "dim")]
    monkeypatch.setattr(migrations, "MIGRATIONS", changes)
    loaded = learnkit.load("old.pkl")
    layer = loaded.h0
    assert (layer.new, layer.notes, layer.dim, loaded.y.layer_name) == (1, [], 6, "y")
    assert not {"old", "spare"} & vars(layer).keys()
    assert [name for name, _ in layer.named_parameters()] == ["W", "biases"]
    monkeypatch.setattr(pickler, "FORMAT", later)
    monkeypatch.setattr("learnkit.storage.builders.FORMAT", later)
    learnkit.save("new.pkl", model)
    assert learnkit.load("new.pkl").h0.old == 1


RENAMES = {
    "NumberColumn": ("marks_gaps", "flags_gaps"),
    "MonitorBasedSaveBest": ("records_since_best", "stale_records"),
}


@pytest.mark.slow
def test_renaming_attributes_fails_the_tests_until_each_has_its_line(tmp_path):
    for name in ("learnkit", "tests"):
        shutil.copytree(
            ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__", "conformance", "compat/pickles")
        )
    shutil.copy(ROOT / "pyproject.toml", ".")
    for file in Path("learnkit").rglob("*.py"):
        for old, new in RENAMES.values():
            file.write_text(re.sub(rf"\b{old}\b", new, file.read_text()))

    def list_failures():
        files = ["tests/storage/test_migrations.py", "tests/storage/test_released_files.py"]
        arguments = [sys.executable, "-m", "pytest", "--quiet", "--tb=no", "-m", "not slow", *files]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
        assert " passed" in done.stdout, done.stdout + done.stderr
        return " ".join(re.findall(r"FAILED (\S+)", done.stdout))

    failures = list_failures()
    assert all(word in failures for word in ("stores_what_it_did", "table_classifier", "extended"))
    lines = [Renamed(migrations.FORMAT, kind, *names) for kind, names in RENAMES.items()]
    table = Path("learnkit/storage/migrations.py")
    table.write_text(table.read_text().replace('\n"""The oldest first."""', f"\nMIGRATIONS += {lines}"))
    assert list_failures() == ""
