"""``learnkit check``, and the same check at the start of ``learnkit train``."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import learnkit
from learnkit.config import ConfigError
from tests.helpers import CONFIGS, ROOT

FAULTY = """\
!obj:learnkit.Train
dataset: &train !obj:spy.read_data {}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.RectifedLinear {dim: 128}
    - !obj:learnkit.layers.Tanh {dim: 50.5}
    - !obj:learnkit.layers.Softmax {n_class: 10, irange: %(irange)f}
    - !pkl: 'layer.pkl'
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: -0.1
  batch_size: 32
  accumulate: 2
  batch_size: many
  monitoring_dataset: {train: *trian}
  termination_criterion: !obj:learnkit.termination.EpochCounter {}
save_path: ${NOWHERE}/model.pkl
"""
EXPECTED = [
    ("5:7", "Did you mean 'RectifiedLinear'?"),
    ("6:34", "a whole number"),
    ("7:37", "Did you mean 'n_classes'?"),
    ("7:58", "--var irange=VALUE"),
    ("8:7", "no file 'layer.pkl'"),
    ("10:3", "at least 0, but it is -0.1"),
    ("13:3", "given twice"),
    ("13:3", "but it is 'many'"),
    ("14:31", "Did you mean 'train'?"),
    ("15:26", "needs the argument 'max_epochs'"),
    ("16:12", "${NOWHERE} is not set"),
]

SOUND = """\
!obj:learnkit.Train
dataset: &train !obj:learnkit.datasets.DenseDesignMatrix
  X: !pkl: X.npy
  y: !pkl: y.npy
  y_labels: 3
model: !obj:learnkit.models.MLP
  nvis: 4
  input_source: features
  layers:
    - !obj:learnkit.layers.Softmax
      n_classes: 3
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.1
  batch_size: 3
  monitoring_dataset: {train: *train}
  update_callbacks: !import spy.note_update
  termination_criterion: !obj:learnkit.termination.ChannelTarget
    channel_name: train_objective
    target: 100
"""
LATE_MISTAKES = {
    "input size": ("nvis: 4", "nvis: 5", 7, ["4", "5"]),
    "output size": ("n_classes: 3", "n_classes: 2", 10, ["2", "3"]),
    "source": ("source: features", "source: pixels", 8, ["pixels", "features"]),
    "label": ("y_labels: 3", "y_labels: 2", 4, ["is 2", "0 to 1"]),
    "channel": ("train_objective", "train_objectve", 18, ["train_objectve", "train_objective"]),
}


@pytest.fixture(autouse=True)
def spy(isolated):
    Path("spy.py").write_text("def read_data(*_):\n    open('called', 'w').close()\nnote_update = read_data\n")
    np.save("X.npy", np.eye(6, 4))
    np.save("y.npy", np.arange(6).reshape(6, 1) % 3)


@pytest.mark.parametrize("subcommand", ["check", "train"])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_every_mistake_at_once_with_nothing_built(command, subcommand, encoding, newline):
    Path("c.yaml").write_text(FAULTY, encoding, newline=newline)
    status, out, err = command(subcommand, "c.yaml", "--set", "modle.nvis=3")

    found = re.findall(r"^c\.yaml:(\d+:\d+): (.*)\n    (.*)\n +\^$", err, re.MULTILINE)
    assert [place for place, _, _ in found] == [place for place, _ in EXPECTED]
    for (place, message, line), (_, words) in zip(found, EXPECTED, strict=True):
        assert words in message
        assert line == FAULTY.split("\n")[int(place.split(":")[0]) - 1].replace("\t", " ")
    assert err.endswith("--set modle.nvis=3: The config has no 'modle'. Did you mean 'model'?\n")
    assert (status, out) == (2, "") and not Path("called").exists() and not Path("runs").exists()


def test_a_sound_config_passes_without_its_data_being_read(command):
    Path("c.yaml").write_text(SOUND.replace("0.1", "%(rate)f"))
    Path("X.npy").write_text("not an array")
    assert command("check", "c.yaml", "--var", "rate=0.1") == (0, "c.yaml: no mistakes found.\n", "")


def test_a_wrong_value_from_set_is_blamed_on_the_option(command):
    status, _, err = command("check", CONFIGS / "digits_mlp.yaml", "--set", "model.layers.0.dim=0")
    assert status == 2 and err.startswith("--set model.layers.0.dim=0: RectifiedLinear's dim must be")


@pytest.mark.parametrize("path", ["absent.yaml", ".", "X.npy", "empty.yaml"])
def test_what_is_no_config(command, path):
    Path("empty.yaml").touch()
    status, _, err = command("check", path)
    assert status == 2 and path in err


def test_a_config_without_its_first_line_gets_a_note(command):
    Path("c.yaml").write_text(SOUND.partition("\n")[2])
    assert "begins with !obj:learnkit.Train" in command("check", "c.yaml").err


def test_the_recorded_pylearn2_configs_pass(command):
    configs = sorted((ROOT / "tests" / "conformance" / "cases").rglob("*.yaml"))
    complaints = [line for config in configs for line in command("check", config).err.split("\n") if ".yaml:" in line]
    # A later stage of a stack reads what an earlier one writes.
    assert configs and [line for line in complaints if not re.search(r"no file '.*\.pkl'", line)] == []


@pytest.mark.parametrize("kind", LATE_MISTAKES)
def test_what_shows_only_once_objects_exist_points_at_its_line(command, kind):
    right, wrong, line, sides = LATE_MISTAKES[kind]
    Path("c.yaml").write_text(SOUND.replace(right, wrong))
    assert command("check", "c.yaml").status == 0

    status, _, err = command("train", "c.yaml")
    place, _, message = err.partition("\n")[0].partition(" ")
    assert status == 2 and place.startswith(f"c.yaml:{line}:"), err
    assert all(side in message for side in sides) and not Path("called").exists()
    with pytest.raises(ConfigError) as caught:
        learnkit.load_train_file("c.yaml").main_loop()
    assert str(caught.value) == err.rstrip("\n")


def test_the_config_in_a_run_folder_needs_no_base(command):
    Path("base.yaml").write_text(SOUND)
    Path("variant.yaml").write_text(
        "extends: base.yaml\nalgorithm:\n  learning_rate: 0.5\n"
        "  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 1}\n"
    )
    assert command("train", "variant.yaml").status == 0
    Path("base.yaml").unlink()
    assert command("train", "runs/variant/config.yaml", "--run-dir", "again").status == 0
    first, second = (learnkit.load(folder) for folder in ("runs/variant", "again"))
    assert first.monitor.channels["learning_rate"].val_record == [0.5, 0.5]
    np.testing.assert_array_equal(first.get_param_vector(), second.get_param_vector())


@pytest.mark.parametrize("subcommand", ["check", "train"])
def test_a_config_past_the_limits_is_refused_before_pytorch_is_imported(subcommand):
    Path("c.yaml").write_text("[" * 200)
    code = f"import sys, learnkit.cli; print(learnkit.cli.main([{subcommand!r}, 'c.yaml']), 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "2 False\n" and done.stderr.startswith("c.yaml:1:101: This is nested over 100 deep")
