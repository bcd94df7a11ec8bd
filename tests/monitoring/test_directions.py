"""A channel knows which way is better, and all that judge by it or read it ask."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import learnkit
from learnkit.analysis import inspect_model
from learnkit.compat import RocAucChannel
from learnkit.costs import Cost, DefaultDataSpecsMixin
from learnkit.engine import Settings, use_settings
from learnkit.errors import InputError
from learnkit.extensions import EarlyStopping, Metrics, MonitorBasedLRAdjuster, MonitorBasedSaveBest, TrainExtension
from learnkit.layers import Sigmoid
from learnkit.layers.sigmoid import compare_bits
from learnkit.layers.steps import weigh_by_steps
from learnkit.models import MLP
from learnkit.monitoring import Reduced, push_monitor
from learnkit.reporting.runs import open_run
from learnkit.storage.checkpoint import read_checkpoint, write_checkpoint
from learnkit.storage.snapshot import Part
from learnkit.sweeps.judging import Judge, Offer, choose_judge
from learnkit.termination import And, ChannelInf, ChannelTarget, EpochCounter, MatchChannel, MonitorBased
from tests.helpers import blobs, small_run
from tests.storage.released import PROJECT

HILL = [0.1, 0.5, 0.9, 0.7, 0.6, 0.5, 0.4, 0.3]


class Script(TrainExtension):
    """A channel with the given value at each epoch."""

    def __init__(self, values, declares=None, name="mark"):
        self.values, self.name = values, name
        self.declare = lambda: declares  # As in the user's code, where a resumed run sees no edit.

    def setup(self, model, dataset, algorithm):
        monitor = model.monitor
        monitor.add_channel(self.name, lambda: self.values[monitor.get_epochs_seen()], higher_is_better=self.declare())


def train(script, *extensions, criterion=None, epochs=None, model=None, **options):
    limit = EpochCounter(epochs or len(script.values) - 1)
    criterion = And([criterion, limit]) if criterion else limit
    run = small_run(model=model, extensions=[script, *extensions], termination_criterion=criterion, train=options)
    run.main_loop()
    return run


def count_epochs(run):
    return run.model.monitor.get_epochs_seen()


def list_rising(path):
    return {name for name, facts in inspect_model(path)["channels"].items() if facts["higher_is_better"]}


@pytest.mark.parametrize(
    ("declares", "told", "best"), [(True, None, 2), (None, None, 0), (None, True, 2), (True, False, 0)]
)
def test_the_best_model_and_all_readers_agree_whatever_the_name(declares, told, best):
    train(Script(HILL, declares, "accuracy"), EarlyStopping("accuracy", 3, higher_is_better=told), run_dir="run")
    assert learnkit.load("run").monitor.get_epochs_seen() == best
    shutil.copy("run/model.pkl", "alone.pkl")
    for path in ("run", "run/model.pkl", "alone.pkl"):
        assert inspect_model(path)["channels"]["accuracy"]["best_epoch"] == best
    Path("run/run.json").unlink()
    assert open_run("run").records["accuracy"].find_best() == best


@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_the_built_in_scores_declare_it(engine, graphs):
    names = ["precision", "recall", "f1", "roc_auc", "r2", "mae", "mape", "top_k_error"]
    model = MLP([Sigmoid(3, layer_name="y", monitor_style="detection")], nvis=5)
    extensions = [Metrics(names), RocAucChannel("area")]
    with use_settings(Settings(engine=engine)):
        small_run(2, model, None, extensions, {"run_dir": "run"}, monitoring_dataset={"v": blobs()}).main_loop()
    assert bool(graphs) == (engine == "compiled")
    scores = names[:3]
    per_output = [f"y_per_output_{score}_{end}" for score in scores for end in ("min", "mean", "max")]
    wanted = [*names[:5], "area", *(f"y_{score}" for score in scores), *per_output]
    assert list_rising("run") == {f"v_{name}" for name in wanted}


@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_every_way_of_making_a_channel_can_declare_it(engine, graphs):
    class Score(DefaultDataSpecsMixin, Cost):
        def expr(self, model, data):
            return Reduced(data.mean(), higher_is_better=True)

        def get_monitoring_channels(self, model, data):
            return {"up": Reduced(data.mean(), higher_is_better=True), "down": Reduced(data.mean())}

    class Adding(TrainExtension):
        def setup(self, model, dataset, algorithm):
            specs = model.get_input_space(), model.get_input_source()
            model.monitor.add_channel("late", lambda X: Reduced(X.mean(), higher_is_better=True), specs)
            model.monitor.add_channels(lambda _: {"plain": Reduced(0.5, higher_is_better=True)})

    options = {"monitoring_dataset": {"v": blobs()}, "monitoring_costs": {"score": Score()}}
    with use_settings(Settings(engine=engine)):
        (run := small_run(2, extensions=[Adding()], train={"run_dir": "run"}, **options)).main_loop()
    assert list_rising("run") == {"v_score", "v_score_up", "late", "plain"}
    assert run.model.monitor.channels["v_score_up"].val_record[-1] == pytest.approx(blobs().X.mean())


def test_a_score_in_a_sequence_is_weighed_by_steps_and_still_rises():
    channels = compare_bits(torch.ones(2, 1), torch.tensor([[1.0], [0.0]]), "detection")
    weighed = weigh_by_steps(channels | {"own": Reduced(torch.tensor(0.5), higher_is_better=True)}, 6)
    for channel in (weighed["recall"], weighed["own"]):
        assert (channel.value, channel.reducer, channel.higher_is_better) == ((3, 6), "ratio", True)


# The same progress as a loss or a score, above or below zero: by a fifth, by a twentieth twice, and then back.
@pytest.mark.parametrize(
    ("values", "rises"),
    [
        ([10, 8, 7.6, 7.22, 9], False),
        ([-10, -12, -12.6, -13.23, -11], False),
        ([10, 12, 12.6, 13.23, 11], True),
        ([-10, -8, -7.6, -7.22, -9], True),
    ],
)
def test_a_share_is_of_the_size_of_a_value(values, rises):
    run = train(Script(values, rises), criterion=MonitorBased(0.1, 2, "mark"))
    assert count_epochs(run) == 3
    assert run.stop_reason.endswith("on its best by more than 10% in any single one of the last 2 epochs")
    run = train(Script(values, rises), MonitorBasedLRAdjuster(1, 0.5, 0.9, 3, channel_name="mark"))
    assert float(run.algorithm.learning_rate) == pytest.approx(0.1 * 3 * 3 * 0.5)


@pytest.mark.parametrize(
    ("values", "declares", "told", "epochs"),
    [(HILL, True, None, 2), (HILL, None, True, 2), (HILL, True, False, 0), ([math.nan, 1, 0.8, 0], None, None, 2)],
)
def test_a_target_is_reached_from_the_worse_side(values, declares, told, epochs):
    assert count_epochs(train(Script(values, declares), criterion=ChannelTarget("mark", 0.8, told))) == epochs


def test_an_earlier_score_is_matched_from_below_and_nan_is_refused():
    def match(earlier):
        model = push_monitor(train(Script([0, earlier], True)).model, "first")
        return train(Script(HILL, True), criterion=MatchChannel("mark", "mark", "first"), model=model)

    assert count_epochs(match(0.5)) == 1
    with pytest.raises(InputError, match="ended as nan"):
        match(math.nan)


def test_reasons_claim_no_more_than_happened():
    assert "was nan" in train(Script([math.inf, math.nan, 1]), criterion=ChannelInf("mark")).stop_reason
    assert "by more than 2 at a time" in train(Script([9, 8, 7, 6]), EarlyStopping("mark", 2, 2)).stop_reason


def test_the_closing_words_tell_of_a_better_epoch_and_their_advice_keeps_it(caplog):
    caplog.set_level("INFO")
    train(Script(HILL), criterion=MonitorBased(0, 2, "mark", higher_is_better=True))
    assert "The best mark was 0.9, in epoch 2, but the model that was kept has 0.6." in caplog.text
    keeper = learnkit.load_yaml(caplog.messages[-1].splitlines()[-1].strip())
    caplog.clear()
    train(Script(HILL), keeper, criterion=MonitorBased(0, 2, "mark", higher_is_better=True), run_dir="run")
    assert learnkit.load("run").monitor.get_epochs_seen() == 2
    assert "but the model" not in caplog.text


@pytest.mark.parametrize(("other", "is_said"), [([3, 1, 2, 2, 2], True), ([3, 2, 1, 2, 2], False)])
def test_the_model_that_was_kept_may_be_the_best_by_another_channel(other, is_said, caplog):
    caplog.set_level("INFO")
    extensions = Script(other, name="other"), MonitorBasedSaveBest("other")
    train(Script(HILL, True), *extensions, criterion=MonitorBased(0, 2, "mark"), run_dir="run")
    assert ("the model that was kept has 0.5" in caplog.text) == ("save_path" in caplog.text) == is_said


def test_a_sweep_goes_by_declarations_and_asks_about_a_score_with_none():
    run = train(Script([0, 1], True), Script([0, 1], name="plain"), Script([0, 1], name="accuracy"))
    offer = Offer.of(run)
    assert choose_judge(offer, "mark", None, False) == Judge("mark", True)
    assert choose_judge(offer, "mark", False, False) == Judge("mark", False)
    assert choose_judge(offer, "plain", None, False) == Judge("plain", False)
    with pytest.raises(InputError, match="--maximize accuracy"):
        choose_judge(offer, "accuracy", None, False)
    keeping = Offer.of(train(Script([0, 1], True), MonitorBasedSaveBest("mark")))
    assert choose_judge(keeping, None, None, False) == Judge("mark", True)


def as_format_1(tree):
    """A checkpoint's tree without what the first release did not store."""
    if isinstance(tree, Part):
        state = {key: as_format_1(value) for key, value in tree.state.items() if key != "rises"}
        if (told := state.pop("higher_is_better", ...)) is not ... and tree.kind == "EarlyStopping":
            state["higher_is_better"] = "False" if isinstance(told, str) else False
        return Part(tree.kind, state)
    return {key: as_format_1(value) for key, value in tree.items()} if type(tree) is dict else tree


@pytest.mark.parametrize("format", [1, 2])
def test_a_resumed_run_judges_as_it_began_though_the_channel_now_declares(format, caplog):
    def sit(declares, epochs, folder):
        criterion = And([ChannelTarget("mark", 0.1), MonitorBased(0, 2, "mark")])
        extensions = EarlyStopping("mark", 3), MonitorBasedLRAdjuster(1, 0.5, channel_name="mark")
        script = Script([0.9, 0.8, 0.7, 0.3, 0.4, 0.5, 0.6, 0.7], declares)
        return train(script, *extensions, criterion=criterion, epochs=epochs, run_dir=folder, resume=True)

    sit(None, 2, "run")
    if format == 1:
        saved = read_checkpoint(file := Path("run/checkpoint.safetensors"))
        del saved["monitor"]["higher_is_better"]
        write_checkpoint(file, as_format_1(saved) | {"format": 1})
    caplog.set_level("INFO")
    resumed, unbroken = sit(True, 7, "run"), sit(None, 7, "unbroken")
    assert "The lowest mark was 0.3, in epoch 3." in caplog.text
    assert len(resumed.edits) == 2  # The number of epochs, and the variable by which this test declares.
    assert (count_epochs(resumed), learnkit.load("run").monitor.get_epochs_seen()) == (5, 3)
    np.testing.assert_equal(resumed.model.get_param_vector(), unbroken.model.get_param_vector())


def test_files_of_format_1_are_read_by_names_and_by_their_config():
    run = Path(shutil.copytree(PROJECT / "runs/extended", "run"))
    header, rest = (run / "monitor.csv").read_text().split("\n", 1)
    (run / "monitor.csv").write_text(header.replace("learning_rate", "valid_r2") + "\n" + rest)
    config = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(config.replace("patience: 4", "patience: 4, higher_is_better: true"))
    assert "higher_is_better" not in json.loads((run / "run.json").read_text())
    rising = {name for name, curve in open_run(run).records.items() if curve.higher_is_better}
    assert rising == {"valid_r2", "valid_objective"}

    monitor = train(Script([0, 1], name="f1")).model.monitor
    state = monitor.__getstate__()
    del state["higher_is_better"]
    monitor.__setstate__(state)
    assert monitor.channels["f1"].higher_is_better
