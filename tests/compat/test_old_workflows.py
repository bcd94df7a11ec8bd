"""Small configs in the manner of Pylearn2's tutorials and papers, through the command."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import learnkit
from learnkit.datasets import ZCA, DenseDesignMatrix, ExtractPatches, GlobalContrastNormalization, Pipeline
from tests.helpers import blobs, records

DATA = "!obj:pylearn2.datasets.npy_npz.NpzDataset {file: '%s', key: X, target_key: y}"
LOCAL = "!pkl: data/blobs.pkl"
MODEL = """!obj:pylearn2.models.mlp.MLP {
    nvis: 5, layers: [!obj:pylearn2.models.mlp.Softmax {layer_name: y, n_classes: 3, irange: .1}]}"""
SGD = """!obj:pylearn2.training_algorithms.sgd.SGD {learning_rate: .1, %s,
    termination_criterion: !obj:pylearn2.termination_criteria.EpochCounter {max_epochs: 2}}"""
WATCHED = SGD % "batch_size: 15, monitoring_dataset: {train: *train}"


def spell_train(dataset=LOCAL, model=MODEL, algorithm=WATCHED, rest=""):
    return f"!obj:pylearn2.train.Train {{dataset: &train {dataset}, model: {model}, algorithm: {algorithm}, {rest}}}"


@pytest.fixture(autouse=True)
def data(isolated):
    learnkit.save("data/blobs.pkl", dataset := blobs())
    np.savez("data/blobs.npz", X=dataset.X, y=np.eye(3)[dataset.y.ravel()])


def test_remap_moves_what_is_read_and_what_is_written(command, monkeypatch):
    monkeypatch.setenv("SCRATCH", "/u/lab")
    saving = "save_freq: 1, save_path: '${SCRATCH}/models/m.pkl'"
    Path("old.yaml").write_text(spell_train(DATA % "/u/lab/sets//blobs.npz", rest=saving))
    status, _, err = command("check", "old.yaml")
    assert status == 2 and "add --remap /u/lab/sets/=FOLDER" in err

    remap = ["--remap", "/u/lab=out", "--remap", "/u/lab/sets/=data", "--remap", "/u/la=elsewhere"]
    status, _, err = command("check", "old.yaml", *remap)
    assert status == 0 and err.count("nothing to remap") == 1 and "'/u/la'" in err
    status, out, _ = command("train", "old.yaml", *remap, "--time-budget", 0)
    assert status == 0 and command(*shlex.split(out.splitlines()[-1])[1:]).status == 0
    model = learnkit.load("out/models/m.pkl")
    assert model.monitor.get_epochs_seen() == 2
    assert len(learnkit.load_yaml(model.dataset_yaml_src)) == 40


def test_remap_takes_windows_paths_and_leaves_keys_and_other_text():
    text = r"{'C:\lab': ['C:\lab\a\b.csv', 'C:/lab/c', 'C:\label', 'see C:\lab', !pkl: 'C:\lab\blobs.pkl']}"
    *texts, dataset = learnkit.load_yaml(text, remap={"C:\\lab": "data"})["C:\\lab"]
    assert texts == ["data/a/b.csv", "data/c", "C:\\label", "see C:\\lab"] and len(dataset) == 40


def test_a_config_is_put_together_from_parts_with_holes(command):
    Path("old.yaml").write_text(spell_train(model="%(model)s", algorithm="%(algorithm)s"))
    parts = [f"--var=model={MODEL.replace('.1', '%(irange)f')}", f"--var=algorithm={SGD % 'batch_size: %(size)i'}"]
    status, _, err = command("check", "old.yaml", *parts)
    assert status == 2 and "--var irange=" in err and "--var size=" in err
    assert command("check", "old.yaml", *parts, "--var=irange=.1", "--var=size=8")[::2] == (0, "")
    assert command("check", "old.yaml", "--var=model=%(model)s", parts[1], "--var=size=8").status == 2


def test_a_config_reads_and_computes_channels_of_the_best_model(command):
    best = "'${PYLEARN2_TRAIN_DIR}best.joblib'"
    saver = "!obj:pylearn2.train_extensions.best_params.MonitorBasedSaveBest"
    saver += f" {{channel_name: train_y_nll, save_path: {best}}}"
    Path("first.yaml").write_text(spell_train(rest=f"extensions: [{saver}]"))
    Path("second.yaml").write_text(f"""
        - &model !obj:pylearn2.monitor.push_monitor {{model: !pkl: {best}, name: old}}
        - !obj:pylearn2.monitor.read_channel {{model: *model, monitor_name: old, channel_name: train_y_nll}}
        - !obj:pylearn2.monitor.get_channel {{model: *model, channel: y_nll, batch_size: 7, dataset: {LOCAL},
            cost: !obj:pylearn2.costs.cost.MethodCost {{method: cost_from_X}}}}
    """)
    assert command("train", "first.yaml").status == 0
    model, recorded, computed = learnkit.load_train_file("second.yaml")
    assert computed == pytest.approx(recorded) and not model.monitor.channels


def test_a_trained_model_goes_on_with_its_batch_size(command):
    Path("first.yaml").write_text(spell_train(rest="save_freq: 1"))
    pushed = "!obj:pylearn2.monitor.push_monitor {model: !pkl: first.pkl, name: old}"
    Path("second.yaml").write_text(spell_train(model=pushed, algorithm=SGD % "seed: 1", rest="save_freq: 1"))
    assert [command("train", name).status for name in ("first.yaml", "second.yaml")] == [0, 0]
    assert learnkit.load("second.pkl").monitor.get_batches_seen() == 2 * 3


def test_a_gaussian_rbm_learns_from_whitened_patches(command):
    images = DenseDesignMatrix(topo_view=np.random.RandomState(0).rand(6, 9, 9, 3).cumsum(1), y=np.arange(6))
    images.apply_preprocessor(Pipeline([ExtractPatches((2, 2), 100), GlobalContrastNormalization(), ZCA()]), True)
    learnkit.save("patches.pkl", images)
    rbm = """!obj:pylearn2.models.rbm.GaussianBinaryRBM {nvis: 12, nhid: 6, irange: .05, learn_sigma: True,
        energy_function_class: !obj:pylearn2.energy_functions.rbm_energy.grbm_type_1 {}}"""
    cost = "!obj:pylearn2.costs.ebm_estimation.SMD {corruptor: !obj:pylearn2.corruption.GaussianCorruptor {stdev: 1}}"
    algorithm = SGD % f"batch_size: 5, monitoring_dataset: *train, cost: {cost}"
    Path("rbm.yaml").write_text(spell_train("!pkl: patches.pkl", rbm, algorithm, "save_freq: 1"))
    assert command("train", "rbm.yaml").status == 0
    values = learnkit.load("rbm.pkl").monitor.channels["objective"].val_record
    assert values[-1] < values[0]


def test_roc_auc_is_that_of_the_whole_dataset(caplog):
    channel = "!obj:pylearn2.train_extensions.roc_auc.RocAucChannel {%s}"
    live = "!obj:pylearn2.train_extensions.live_monitoring.LiveMonitoring {}"
    pair = channel % "channel_name_suffix: pair, positive_class_index: 2, negative_class_index: 0"
    run = learnkit.load_yaml(spell_train(rest=f"extensions: [{channel % ''}, {pair}, {live}]"))
    run.algorithm.learning_rate = 0.005
    run.main_loop()
    with torch.no_grad():
        scores, y = run.model.fprop(run.dataset.X).numpy(), run.dataset.y.ravel()
    found = [run.model.monitor.channels[f"train_{name}"].val_record[-1] for name in ("roc_auc", "pair")]
    expected = [roc_auc_score(y == 1, scores[:, 1]), roc_auc_score(y[y != 1] == 2, scores[y != 1, 2])]
    assert found == pytest.approx(expected) and max(expected) < 1
    assert "opens no ports" in caplog.text


def spell_folds(kind="DatasetKFold", arguments="", rest=""):
    folds = f"!obj:pylearn2.cross_validation.dataset_iterators.{kind} {{dataset: {LOCAL}, {arguments}}}"
    return f"""!obj:pylearn2.cross_validation.TrainCV {{
        dataset_iterator: {folds}, model: {MODEL}, algorithm: {SGD % "batch_size: 10"}, {rest}}}"""


def test_each_fold_trains_as_it_would_alone_and_all_are_saved(command):
    keeper = "cross_validation.train_cv_extensions.MonitorBasedSaveBestCV {channel_name: test_y_nll, save_path: b.pkl}"
    rest = f"save_path: m.pkl, save_folds: true, save_freq: 1, cv_extensions: [!obj:pylearn2.{keeper}]"
    Path("cv.yaml").write_text(spell_folds(arguments="n_folds: 2", rest=rest))
    assert command("train", "cv.yaml", "--time-budget", 0).status == 0
    assert command("train", "cv.yaml", "--resume").status == 0

    whole = blobs()
    for name, rows in {"head": slice(20), "tail": slice(20, None)}.items():
        learnkit.save(f"{name}.pkl", DenseDesignMatrix(whole.X[rows], y=whole.y[rows], y_labels=3))
    algorithm = SGD % "batch_size: 10, monitoring_dataset: {train: *train, test: !pkl: tail.pkl}"
    (alone := learnkit.load_yaml(spell_train("!pkl: head.pkl", algorithm=algorithm))).main_loop()
    first, second = learnkit.load("m.pkl")
    for model in (second, learnkit.load("m-1.pkl"), learnkit.load("b.pkl")[1]):
        assert records(model) == records(alone.model) != records(first)


@pytest.mark.parametrize(
    ("kind", "arguments", "sizes"),
    [
        ("StratifiedDatasetKFold", "n_folds: 4, shuffle: true", {"train": 30, "test": 10}),
        ("DatasetValidationKFold", "n_folds: 4", {"train": 20, "valid": 10, "test": 10}),
        ("StratifiedDatasetValidationKFold", "n_folds: 4, which_set: [train, test]", {"train": 20, "test": 10}),
        ("DatasetShuffleSplit", "n_iter: 4, test_size: 8", {"train": 32, "test": 8}),
        ("StratifiedDatasetShuffleSplit", "n_iter: 4, train_size: .5", {"train": 20, "test": 4}),
    ],
)
def test_the_parts_of_a_fold_share_no_example(kind, arguments, sizes):
    folds = learnkit.load_yaml(spell_folds(kind, arguments))
    assert len(folds.trainers) == 4
    for parts in (train.algorithm.monitoring_dataset for train in folds):
        assert {name: len(part) for name, part in parts.items()} == sizes
        assert len({row[0] for part in parts.values() for row in part.X}) == sum(sizes.values())
        assert "Stratified" not in kind or np.ptp(np.bincount(parts["test"].y.ravel())) <= 1


def test_holes_in_braces_are_filled(command):
    template = spell_train(algorithm=SGD % "batch_size: {size}", rest="save_path: 'm{0}.pkl'")
    doubled = template.replace("{", "{{").replace("}", "}}").replace("{{size}}", "{size}").replace("{{0}}", "{0}")
    for text in (template, f"# For str.format.\n{doubled}"):
        Path("old.yaml").write_text(text)
        status, _, err = command("check", "old.yaml")
        assert status == 2 and "--var size=VALUE" in err
        run = learnkit.load_train_file("old.yaml", {"size": 8, "0": "_a"})
        assert (run.algorithm.batch_size, run.save_path) == (8, "m_a.pkl")
    assert learnkit.load_yaml("['${a}', '{a}', '{b}']", {"a": "x"}) == ["x", "{a}", "{b}"]


def test_phases_see_the_variables_of_their_file_and_their_number(command):
    Path("sub").mkdir()
    Path("sub/note.py").write_text(
        "import os\nfrom pylearn2.train_extensions import TrainExtension\n"
        "class Note(TrainExtension):\n"
        "    def on_save(self, model, dataset, algorithm):\n"
        "        model.tag['seen']['phase'] = os.environ['PYLEARN2_TRAIN_PHASE']\n"
    )
    second = "save_freq: 1, save_path: '${PYLEARN2_TRAIN_FILE_FULL_STEM}_top.pkl', extensions: [!obj:note.Note {}]"
    Path("sub/two.yaml").write_text(f"[{spell_train(rest='save_freq: 1')}, {spell_train(rest=second)}]")
    assert command("train", "sub/two.yaml").status == 0
    assert learnkit.load("sub/two.phase1.pkl").monitor.get_epochs_seen() == 2
    assert learnkit.load("sub/two_top.pkl").tag["seen"] == {"phase": "phase2"}


def test_a_config_may_name_its_phase_and_use_the_earliest_name_for_its_stem(command):
    saving = "save_freq: 1, save_path: '${PYLEARN2_TRAIN_FILE_NAME}_${PYLEARN2_TRAIN_PHASE}.pkl'"
    phase = spell_train(algorithm=SGD % "batch_size: 15", rest=saving).replace("&train ", "")
    Path("old.yaml").write_text(f"[{phase}, {phase}]")
    assert command("train", "old.yaml").status == 0
    assert sorted(map(str, Path().glob("*.pkl"))) == ["old_phase1.pkl", "old_phase2.pkl"]
