"""``learnkit convert``."""

import gzip
import json
import logging
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import learnkit
from learnkit.compat.rewriting.objects import rewrite_config
from learnkit.config.source import Source
from learnkit.storage.snapshot import Snapshot, walk
from tests.helpers import ROOT, assert_same_run, records, small_run

CASES = ROOT / "tests" / "conformance" / "cases"
SAMPLES = ROOT / "tests" / "compat" / "pickles" / "samples"
RECORDS = sorted(CASES.rglob("*.json"))
QUICK_FOLDERS = [folder for folder in CASES.iterdir() if folder.name not in ("noise", "vae")]
QUICK = {record for folder in QUICK_FOLDERS for record in sorted(folder.glob("*.json"))[-1:]}
SHORT = {
    "SGD": ("training_algorithms.sgd", "algorithms"),
    "Momentum": ("training_algorithms.learning_rule", "rules"),
    "MNIST": ("datasets.mnist", "datasets"),
    "CSVDataset": ("datasets.csv_dataset", "datasets"),
    "GlobalContrastNormalization": ("datasets.preprocessing", "datasets"),
    "Linear": ("models.mlp", "layers"),
    "DummyCorruptor": ("corruption", "models"),
    "GaussianBinaryRBM": ("models.rbm", "models"),
}


def spell_out(text):
    """``<SGD`` is short for the tag with the old name, and ``>SGD`` for that with the new."""
    text = re.sub(r"<(\w+)", lambda match: f"!obj:pylearn2.{SHORT[match[1]][0]}.{match[1]}", text)
    return re.sub(r">(\w+)", lambda match: f"!obj:learnkit.{SHORT[match[1]][1]}.{match[1]}", text)


def train(configs):
    for config in configs:
        run = learnkit.load_train_file(config)
        run.main_loop()
    return run.model


def list_cases():
    for record in RECORDS:
        marks = () if record in QUICK else pytest.mark.slow
        yield pytest.param(record, id=f"{record.parent.name}/{record.stem}", marks=marks)


@pytest.mark.slow
@pytest.mark.parametrize("record", list(list_cases()))
def test_a_converted_case_gives_the_same_records(record, command, float64, monkeypatch):
    monkeypatch.setenv("LEARNKIT_ENGINE", "eager")
    names = [*json.loads(record.read_text()).get("before", []), f"{record.stem}.yaml"]
    for name in names:
        assert command("convert", record.parent / name, "-o", f"new/today_{name}").status == 0
    assert_same_run(train(f"new/today_{name}" for name in names), train(record.parent / name for name in names))


@pytest.mark.slow
def test_every_case_loses_its_old_names_and_keeps_its_comments():
    for config in CASES.rglob("*.yaml"):
        old = config.read_text()
        new = rewrite_config(Source(old, config.name))
        assert "pylearn2." not in re.sub("#.*", "", new), config
        assert re.findall("#.*", new) == re.findall("#.*", old), config


REWRITTEN = {
    # Names
    "!obj:pylearn2.train.Train {a: 1}  # pylearn2.train.Train": "!obj:learnkit.Train {a: 1}  # pylearn2.train.Train",
    "[!import 'pylearn2.models.mlp.Tanh', !import:pylearn2.space.NullSpace {}]": (
        "[!import 'learnkit.layers.Tanh', !import:learnkit.spaces.NullSpace {}]"
    ),
    "!obj:pylearn2.training_algorithms.learning_rule.AdaGrad {}": "!obj:learnkit.compat.AdaGrad {}",
    "!obj:pylearn2.models.mlp.RBM_Layer {'rbm' : !pkl: 'a.pkl'}": (
        "!obj:learnkit.layers.PretrainedLayer {'layer_content' : !pkl: 'a.pkl'}"
    ),
    "!obj:my.Data {one_hot: 1, a: pylearn2.train.Train}": "!obj:my.Data {one_hot: 1, a: pylearn2.train.Train}",
    # Values that move
    "<SGD {init_momentum: 5e-1, # why\n}": ">SGD {learning_rule: >Momentum {momentum: 5e-1}, # why\n}",
    "<SGD\ninit_momentum: &m .5  # why\nlearning_rate: *m\n": (
        ">SGD\nlearning_rule: >Momentum {momentum: &m .5}  # why\nlearning_rate: *m\n"
    ),
    "<SGD {seed: &m 1, init_momentum: *m}": ">SGD {seed: &m 1, learning_rule: >Momentum {momentum: *m}}",
    "<SGD {seed: null}": ">SGD {seed: 42}",
    "<SGD\nseed:\nbatch_size: 1": ">SGD\nseed: 42\nbatch_size: 1",
    "<GlobalContrastNormalization {\n  use_norm: 1,\n}": (
        ">GlobalContrastNormalization {\n  sqrt_bias: 10,\n  use_std: false,\n}"
    ),
    "<GlobalContrastNormalization\n  std_bias: .1": ">GlobalContrastNormalization\n  use_std: true\n  sqrt_bias: .1",
    # Arguments that go
    "<MNIST {one_hot: 1, start: 0}": ">MNIST {start: 0}",
    "<MNIST {start: 0, one_hot: 1}": ">MNIST {start: 0, }",
    "<MNIST {\n  one_hot : 1 ,\n  start: 0,\n}": ">MNIST {\n  start: 0,\n}",
    "<MNIST {\n  one_hot: 1,  # why\n  start: 0\n}": ">MNIST {\n  # why\n  start: 0\n}",
    "<MNIST {\n  one_hot: 1  # why\n  , start: 0\n}": ">MNIST {\n  # why\n    start: 0\n}",
    "<MNIST\n  one_hot: 1\n  # about start\n  start: 0": ">MNIST\n  # about start\n  start: 0",
    "- <DummyCorruptor &a\n  rng:\n    - 1  # year\n    - 2\n- *a": "- >DummyCorruptor &a {}\n  # year\n- *a",
    "<GaussianBinaryRBM {energy_function_class: !obj:pylearn2.energy_functions.rbm_energy.grbm_type_1 {}, nhid: 2}": (
        ">GaussianBinaryRBM {nhid: 2}"
    ),
    "[<DummyCorruptor {rng: &s [1, 2]}, <SGD {seed: *s}, *s]": "[>DummyCorruptor {}, >SGD {seed: &s [1, 2]}, *s]",
    # What only old names are allowed
    "<Linear {dim: true, use_abs_loss: 2, use_bias: null, sparse_stdev: null}": (
        ">Linear {dim: 1, use_abs_loss: true, use_bias: false, }"
    ),
    "<SGD {monitoring_dataset: {a: 1, 'a': 2}}": ">SGD {monitoring_dataset: {'a': 2}}",
    # Holes and variables
    "<SGD {init_momentum: %(m).2f, batch_size: %(b)i, seed: ${SEED}}": (
        ">SGD {learning_rule: >Momentum {momentum: %(m).2f}, batch_size: %(b)i, seed: ${SEED}}"
    ),
    "[\n  %(more)s\n  <MNIST {one_hot: %(x)i}\n]": "[\n  %(more)s\n  >MNIST {}\n]",
    "- &base {dim: 3}\n- <Linear {<<: *base, copy_input: 0}": "- &base {dim: 3}\n- >Linear {<<: *base, }",
}


@pytest.mark.parametrize("old", REWRITTEN)
def test_only_what_has_changed_is_rewritten(old):
    assert rewrite_config(Source(spell_out(old), "old.yaml")) == spell_out(REWRITTEN[old])


@pytest.mark.parametrize(
    "old",
    [
        "!obj:pylearn2.models.mlp.%(kind)s {dim: 3}",
        "<CSVDataset {one_hot: %(x)i}",
        "<Linear {copy_input: ${COPY}}",
        "<SGD {batch_size: 1, %(more)s}",
        "<SGD {\n  %(more)s\n  batch_size: 1\n}",
        "- &base {one_hot: 1}\n- <MNIST {<<: *base}",
        "- <MNIST {one_hot: &a !obj:mine.f {}}\n- *a",
        "<GaussianBinaryRBM {energy_function_class: !import mine.Energy}",
        "- &energy !obj:mine.choose_energy {}\n- <GaussianBinaryRBM {energy_function_class: *energy}",
        "!obj:pylearn2.utils.serial.load {filepath: a.pkl}",
    ],
)
def test_what_cannot_be_rewritten_safely_keeps_its_old_name(old, caplog):
    with caplog.at_level(logging.WARNING):
        assert rewrite_config(Source(spell_out(old), "old.yaml")) == spell_out(old)
    assert re.search(r"old\.yaml:\d:\d+: This keeps its old name, since", caplog.text)


OLD_SPELLINGS = """\
# Café, 2013
!obj:pylearn2.train.Train {
    dataset: &train !obj:pylearn2.datasets.csv_dataset.CSVDataset {
        path: "${CASE_DATA}/digits_small.csv", num_outputs: 10, task: regression,
        preprocessor: !obj:pylearn2.datasets.preprocessing.GlobalContrastNormalization {use_norm: 1},
    },
    model: !obj:pylearn2.models.mlp.MLP {
        nvis: 64, dropout_include_probs: [.8, 1],
        layers: [
            !obj:pylearn2.models.mlp.Tanh {layer_name: h, dim: %(dim)i, irange: .1, copy_input: 0},
            !obj:pylearn2.models.mlp.Softmax {layer_name: y, n_classes: 10, irange: .1},
        ],
    },
    algorithm: !obj:pylearn2.training_algorithms.sgd.SGD {
        learning_rate: 1e-1, batch_size: 20, init_momentum: .5, monitoring_dataset: *train,
        cost: !obj:pylearn2.costs.cost.MethodCost {method: cost_from_X, supervised: 1},
        termination_criterion: !obj:pylearn2.training_algorithms.sgd.EpochCounter {max_epochs: 2},
    },
    extensions: [!obj:pylearn2.training_algorithms.sgd.MomentumAdjustor {start: 1, saturate: 2, final_momentum: .9}],
}
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_old_spellings_train_the_same_after_converting(command, encoding, newline):
    Path("old.yaml").write_text(OLD_SPELLINGS, encoding, newline=newline)
    before = Path("old.yaml").read_bytes()
    assert command("convert", "old.yaml").out == "Wrote old_converted.yaml.\n"
    assert Path("old.yaml").read_bytes() == before
    new = Path("old_converted.yaml").read_bytes().decode()
    assert new.startswith(f"# Café, 2013{newline}")
    assert not re.search("pylearn2|copy_input|init_momentum|supervised|use_norm", new)
    runs = [learnkit.load_train_file(name, {"dim": 7}) for name in ("old.yaml", "old_converted.yaml")]
    for run in runs:
        run.main_loop()
    assert_same_run(*(run.model for run in runs))


def test_all_that_has_no_new_form_is_reported_and_nothing_is_written(command):
    Path("old.yaml").write_text(spell_out("- !obj:pylearn2.models.s3c.S3C {}\n- <Linear {dim: %(d)i, copy_input: 1}\n"))
    status, _, err = command("convert", "old.yaml")
    assert status == 2
    assert re.search(r"old.yaml:1:3: .*S3C.*nearest", err) and "old.yaml:2:48: In learnkit, copy_input" in err
    assert os.listdir() == ["old.yaml"]


@pytest.mark.parametrize(
    ("content", "message"),
    [("a: %(x)i\nb: [1,\n", "old:3:1: This is not valid YAML"), ("a,b\n1,2\n", "neither a pickle"), ("", "neither")],
)
def test_other_files_are_refused(command, content, message):
    Path("old").write_text(content)
    status, _, err = command("convert", "old")
    assert (status, os.listdir()) == (2, ["old"]) and message in err


@pytest.mark.parametrize("output", ["old.yaml", "./missing/../old.yaml", "soft.yaml", "hard.yaml", "here/old.yaml"])
def test_the_input_is_never_overwritten(command, output):
    Path("old.yaml").write_text(OLD_SPELLINGS)
    os.symlink("old.yaml", "soft.yaml"), os.link("old.yaml", "hard.yaml"), os.symlink(".", "here")
    for given in ("old.yaml", "soft.yaml"):
        status, _, err = command("convert", given, "-o", output, "--force")
        assert status == 2 and "never overwritten" in err
    assert Path("old.yaml").read_text() == OLD_SPELLINGS


def test_another_file_is_replaced_only_by_force(command):
    Path("old.yaml").write_text(OLD_SPELLINGS), Path("new.yaml").write_text("mine")
    assert command("convert", "old.yaml", "-o", "new.yaml").status == 2
    assert Path("new.yaml").read_text() == "mine"
    assert command("convert", "old.yaml", "-o", "new.yaml", "--force").status == 0
    assert "learnkit.Train" in Path("new.yaml").read_text()


def test_a_config_written_elsewhere_still_finds_its_files(command):
    text = "[!pkl: %s, !obj:mine.Data {path: &a %s, note: a.csv, save_path: b.csv, file: missing.csv}, *a, %s]"
    Path("it's here").mkdir()
    Path("it's here/old.yaml").write_text(text % ("'a.csv'", "a.csv", "'${PYLEARN2_TRAIN_DIR}a.csv'"))
    Path("it's here/mine.py").touch(), Path("it's here/a.csv").touch(), Path("it's here/b.csv").touch()
    assert "The module mine lies beside" in command("convert", "it's here/old.yaml", "-o", "new/new.yaml").err
    moved = [f'"{prefix}../it\'s here/a.csv"' for prefix in ("", "", "${PYLEARN2_TRAIN_DIR}")]
    assert Path("new/new.yaml").read_text() == text % tuple(moved)


def test_a_renamed_config_reads_by_its_old_name_and_saves_by_its_new(command):
    text = "!obj:my.f {a: !pkl: %s, b: !pkl: '${%s}.pkl', save_path: '${%s}.pkl', c: {%s: 1}}"
    stem = "PYLEARN2_TRAIN_FILE_FULL_STEM"
    Path("old.yaml").write_text(text % (f"'${{{stem}}}.npy'", stem, stem, "'${PYLEARN2_TRAIN_FILE_STEM}'"))
    Path("old.npy").touch(), Path("old.pkl").touch()
    command("convert", "old.yaml")
    assert Path("old_converted.yaml").read_text() == text % ('"${PYLEARN2_TRAIN_DIR}old.npy"', stem, stem, '"old"')


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.pkl")), ids=lambda path: path.stem)
def test_an_old_pickle_becomes_a_model_file_that_plain_pickle_opens(command, float64, sample):
    assert command("convert", sample, "-o", "new.pkl", "--dtype", "float64").status == 0
    content = Path("new.pkl").read_bytes()
    assert not re.search(rb"c(pylearn2|theano)\.[\w.]+\n", content)
    old, new = learnkit.load(sample), learnkit.load("new.pkl")
    assert type(new) is type(old) is type(pickle.loads(content))
    if isinstance(old, learnkit.models.Model):
        np.testing.assert_equal(new.get_param_values(), old.get_param_values())
        assert new.dataset_yaml_src == old.dataset_yaml_src
        assert not hasattr(old, "monitor") or records(new) == records(old)
    else:
        np.testing.assert_equal(*(find_arrays(each) for each in (new, old)))


def find_arrays(owner):
    return list(filter(lambda leaf: isinstance(leaf, np.ndarray), walk(Snapshot({}).of(owner))))


def test_a_pickle_is_known_by_its_content_and_may_run_nothing(command):
    run = small_run()
    run.main_loop()
    learnkit.save("model.bin", run.model)
    assert command("convert", "model.bin").status == 0
    assert_same_run(learnkit.load("model_converted.pkl"), run.model)

    class Call:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    Path("other.pkl").write_bytes(pickle.dumps(Call(), protocol=0))
    assert command("convert", "other.pkl").status == 2
    assert not Path("ran").exists() and not Path("other_converted.pkl").exists()


@pytest.mark.parametrize("name", ["mlp", "mlp.model", "mlp.pkl.gz"])
def test_a_pickle_of_protocol_0_is_converted_under_any_name(command, name):
    content = (ROOT / "tests/compat/pickles/samples/mlp.pkl").read_bytes()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert command("convert", name).status == 0
    assert_same_run(learnkit.load("mlp_converted.pkl"), learnkit.load(name))
