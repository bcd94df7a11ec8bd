"""The systems in ``configs/research``: each learns, resumes exactly, and needs nothing private."""

import ast
import copy
import importlib
import itertools
import math
import re
import runpy
import sys
from typing import NamedTuple

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import learnkit
from learnkit.datasets import Digits, python_reference
from learnkit.layers import LSTM, Recurrent
from learnkit.models import MLP
from learnkit.testing import check_cost
from tests.helpers import CONFIGS, ROOT, assert_same_run, run_in_pieces, write_digits_as_fashion

RESEARCH = CONFIGS / "research"
MONITORED = "algorithm.monitoring_dataset"


class Short(NamedTuple):
    """A short run, in which the ``channel`` must fall to this ``share`` of its first value."""

    channel: str
    share: float
    epochs: int
    batches: int
    settings: list[str]


FEW_ROWS = ["dataset.size=400", f"{MONITORED}.valid.size=20", f"{MONITORED}.test.size=20"]
FEW_POINTS = ["dataset.size=1000", f"{MONITORED}.valid.size=128", "algorithm.batch_size=64"]
FEW_TREES = ["dataset.dataset.size=450", f"{MONITORED}.valid.dataset.size=60"]
TINY_GPT = [
    "model.width=16",
    "dataset.sequence_length=16",
    "algorithm.monitoring_batches=2",
    "algorithm.monitoring_batch_size=16",
]
SYSTEMS = {
    "ladder": Short(
        "test_denoising_0", 0.6, 2, 12, ["model.widths=[784, 32, 16, 16, 10]", "algorithm.learning_rate=0.01"]
    ),
    "ali": Short("valid_grid_reconstruction_error", 0.6, 2, 40, [f"{MONITORED}.valid.size=1000", "dataset.size=16000"]),
    "draw": Short(
        "test_objective", 0.95, 5, 24, ["model.glimpses=2", "algorithm.learning_rate=0.005", "extensions=[]"]
    ),
    "rnn_rbm": Short("valid_nll", 0.8, 2, 12, ["dataset.size=300", f"{MONITORED}.valid.size=10", "model.hidden=4"]),
    "attention": Short("valid_objective", 0.97, 2, 12, [*FEW_ROWS, "monitor_every_n_batches=8"]),
    "resnet": Short("test_objective", 0.8, 5, 20, ["model.widths=[8, 16]", "algorithm.batch_size=50"]),
    "gpt": Short("valid_objective", 0.9, 2, 8, [*TINY_GPT, "extensions.0.curve.length=2"]),
    "flow": Short("valid_objective", 0.96, 2, 15, [*FEW_POINTS, "model.width=32", "extensions.0.decay=0.8"]),
    "simclr": Short("test_objective", 0.95, 2, 8, ["model.widths=[4, 8]", "algorithm.batch_size=50"]),
    "graph": Short("valid_objective", 0.9, 2, 14, [*FEW_TREES, "model.rounds=3"]),
}


@pytest.fixture(autouse=True)
def stand_in_data(tmp_path, monkeypatch):
    write_digits_as_fashion(tmp_path, side=28)
    monkeypatch.setenv("LEARNKIT_DATA_PATH", str(tmp_path))


def find_config(name):
    return RESEARCH / name / f"{name}.yaml"


def shorten(name):
    *_, epochs, batches, settings = SYSTEMS[name]
    length = f"max_batches={epochs * batches}" if name == "gpt" else f"max_epochs={epochs}"
    return [f"algorithm.termination_criterion.{length}", f"algorithm.batches_per_iter={batches}", *settings]


def import_system(name):
    sys.path.insert(0, str(RESEARCH / name))
    return importlib.import_module(name)


def test_every_system_is_tested():
    assert {file.stem for file in RESEARCH.glob("*/*.yaml")} == SYSTEMS.keys()


LONG = {"attention", "draw", "resnet"}


@pytest.mark.parametrize("name", [pytest.param(it, marks=pytest.mark.slow if it in LONG else ()) for it in SYSTEMS])
def test_it_learns_resumes_exactly_and_is_drawn(name, command, monkeypatch):
    channel, share, _, batches, _ = SYSTEMS[name]
    outcome = command("train", find_config(name), "--run-dir", "whole", *(f"--set={each}" for each in shorten(name)))
    assert (outcome.status, outcome.err) == (0, "")
    whole = learnkit.load("whole/model.pkl")
    values = whole.monitor.channels[channel].val_record
    assert values[-1] < share * values[0]

    run_in_pieces(lambda: learnkit.load_train_file(find_config(name), overrides=shorten(name)), [3, batches + 2])
    assert_same_run(learnkit.load("run/model.pkl"), whole)

    monkeypatch.setattr(sys, "argv", ["pictures.py", name, "whole", "-o", "picture.png"])
    monkeypatch.setattr(Figure, "savefig", lambda figure, *args, **kwargs: figures.append(figure))
    figures = []
    runpy.run_path(str(RESEARCH / "pictures.py"), run_name="__main__")
    assert figures[0].axes and all(axes.has_data() for axes in figures[0].axes)


@pytest.mark.slow
@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("name", ["ladder", "ali", "draw", "resnet", "gpt", "flow", "simclr"])
def test_those_with_no_recurrent_kernel_compile(name, monkeypatch):
    monkeypatch.setenv("LEARNKIT_ENGINE", "compiled")
    run = learnkit.load_train_file(find_config(name), overrides=[*shorten(name), "algorithm.batches_per_iter=2"])
    run.main_loop()
    assert run.algorithm.ran_compiled()


@pytest.mark.parametrize("file", sorted(RESEARCH.rglob("*.py")), ids=lambda file: file.stem)
def test_it_uses_only_what_is_public(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("learnkit"):
            assert {alias.name for alias in node.names} <= set(importlib.import_module(node.module).__all__)
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert {name for name in attributes if name.startswith("_")} <= {"__init__", "__name__"}


@pytest.mark.parametrize("name", SYSTEMS)
def test_its_readme_has_the_gallerys_figures(name):
    readme, gallery = (RESEARCH / name / "README.rst").read_text(), (ROOT / "docs" / "gallery.rst").read_text()
    figures = re.findall(r"\d+\.\d+%?|\d+%", readme)
    assert figures and set(figures) <= set(re.findall(r"[\d.]+%?", gallery))


@pytest.mark.parametrize("name", SYSTEMS)
def test_its_config_passes_the_check(name, command):
    assert command("check", find_config(name)).status == 0


def test_the_ladders_baseline_never_sees_an_unlabelled_image():
    settings = [*shorten("ladder"), "algorithm.cost=null"]
    (run := learnkit.load_train_file(find_config("ladder"), overrides=settings)).setup()
    assert run.algorithm.data_specs[1] == ("features", "targets")
    assert np.bincount(run.dataset.datasets["labelled"].y[:, 0]).tolist() == [10] * 10


def test_the_denoising_cost_has_the_right_gradient_and_a_weight_for_each_level():
    ladder = import_system("ladder")
    with pytest.raises(learnkit.InputError, match="needs 3 weights"):
        ladder.Denoising([1, 1]).setup(ladder.Ladder([64, 6, 10]))
    check_cost(ladder.Denoising([3, 2, 1]), ladder.Ladder([64, 6, 10]), Digits("test"))


@pytest.mark.parametrize(("name", "frozen"), [("ali", "discriminator"), ("ali", "encoder"), ("rnn_rbm", "rnn")])
def test_a_part_can_be_frozen(name, frozen):
    run = learnkit.load_train_file(find_config(name), overrides=[*shorten(name), "algorithm.batches_per_iter=1"])
    part = getattr(run.model, frozen).requires_grad_(False)
    before, everything = part.get_param_vector(), run.model.get_param_vector()
    run.main_loop()
    assert (part.get_param_vector() == before).all() and (run.model.get_param_vector() != everything).any()


@pytest.mark.parametrize("name", ["rnn_rbm", "attention"])
def test_what_the_padding_holds_changes_no_gradient_and_no_channel(name):
    (run := learnkit.load_train_file(find_config(name), overrides=shorten(name))).setup()
    model, cost, results = run.model, run.algorithm.cost, []
    data = next(run.dataset.iterator(batch_size=8, data_specs=cost.get_data_specs(model)))
    for filler in (0, 1):
        for values, mask in data if name == "attention" else [data]:
            assert not mask.all()
            values[mask == 0] = filler
        torch.manual_seed(0)
        gradients, channels = cost.get_gradients(model, data)[0], model.get_monitoring_channels(data)
        results.append([*gradients.values(), *(each.value for each in channels.values())])
    torch.testing.assert_close(*results)


def test_an_rnn_rbm_that_is_too_large_to_enumerate_still_trains():
    settings = [*shorten("rnn_rbm"), "model.hidden=150"]
    (run := learnkit.load_train_file(find_config("rnn_rbm"), overrides=settings)).main_loop()
    errors = run.model.monitor.channels["valid_reconstruction_error"].val_record
    assert errors[-1] < errors[0] / 2
    with pytest.raises(learnkit.InputError, match="at most 12 hidden units"):
        learnkit.predict(run.model, np.zeros((1, 3, 24)))


def test_with_no_glimpses_draw_is_the_model_of_independent_pixels():
    settings = ["model.glimpses=0", "extensions=[]", "algorithm.termination_criterion.max_epochs=0"]
    (run := learnkit.load_train_file(find_config("draw"), overrides=settings)).main_loop()
    shares, test = run.dataset.X.mean(0).clip(1e-4, 1 - 1e-4), run.algorithm.monitoring_dataset["test"].X
    expected = -np.log(np.where(test, shares, 1 - shares)).sum(1).mean()
    assert run.model.monitor.channels["test_objective"].val_record == [pytest.approx(expected, rel=1e-4)]


@pytest.mark.usefixtures("float64")
def test_the_rnn_rbms_probabilities_add_up_to_one_and_give_its_predictions(monkeypatch):
    rnn_rbm = import_system("rnn_rbm")
    monkeypatch.setattr(rnn_rbm, "KEYS", 4)
    torch.manual_seed(0)
    model = rnn_rbm.RNNRBM(3, MLP([Recurrent(5)]))
    model.set_param_vector(torch.randn(len(model.get_param_vector())))
    first, frames = torch.tensor([1.0, 0, 1, 0]), torch.cartesian_prod(*[torch.tensor([0.0, 1])] * 4)

    def find_nll(*roll):
        total, _ = model.get_monitoring_channels(model.input_space.pad([torch.stack(roll)]))["nll"].value
        return total

    probabilities = torch.stack([find_nll(first) - find_nll(first, second) for second in frames]).exp()
    assert probabilities.sum().item() == pytest.approx(1)
    predicted, _ = model.fprop(model.input_space.pad([torch.stack([first, frames[5]])]))
    torch.testing.assert_close(predicted[1, 0], probabilities @ frames)


@pytest.mark.parametrize(
    ("text", "truth", "edits"), [("kitten", "sitting", 3), ("", "abc", 3), ("abc", "", 3), ("flaw", "lawn", 2)]
)
def test_edit_distance(text, truth, edits):
    assert import_system("attention").edit_distance(text, truth) == edits


@pytest.mark.usefixtures("float64")
def test_a_wide_beam_finds_the_likeliest_text_whatever_the_padding(monkeypatch):
    attention = import_system("attention")
    monkeypatch.setattr(attention, "END", 2)
    torch.manual_seed(1)
    model = attention.Reader(MLP([LSTM(4, bidirectional=True)]), units=5, beam=3**4)
    model.set_param_vector(2 * torch.randn(len(model.get_param_vector())))
    model.output.bias.detach()[2] = -4  # Or ending at once would always be likeliest.
    rows = [4 * torch.randn(length, 8) for length in (16, 9, 12, 5, 14, 11)]
    texts = [[*text, 2][:4] for length in range(5) for text in itertools.product([0, 1], repeat=length)]

    def score(row, text):
        return model.follow(model.input_space.pad([row]), torch.tensor(text)[:, None])[0].sum()

    best = [[digit for digit in max(texts, key=lambda text: score(row, text)) if digit != 2] for row in rows]
    assert model.read(model.input_space.pad(rows)) == best
    assert len(set(map(tuple, best))) > 1


@pytest.mark.usefixtures("float64")
def test_the_gpt_matches_a_plain_loop_step_for_step():
    settings = [*shorten("gpt"), "algorithm.train_iteration_mode=sequential", "algorithm.batches_per_iter=null"]
    run = learnkit.load_train_file(find_config("gpt"), overrides=settings)
    net = copy.deepcopy(run.model.module)
    steps = []
    run.algorithm.update_callbacks = [lambda algorithm: steps.append(algorithm.model.get_param_vector())]
    run.main_loop()

    hidden = [each for each in net.blocks.parameters() if each.ndim == 2]
    vectors = [each for each in net.parameters() if each.ndim < 2]
    groups = [
        {"params": [net.embedding.weight, net.positions, net.head.weight]},
        {"params": vectors, "weight_decay": 0},
    ]
    optimizers = [torch.optim.Muon(hidden, 0.02, 0.1), torch.optim.AdamW(groups, 5e-3, weight_decay=0.1)]

    def factor(step):
        return min(1, (step + 1) / 2) * (1 + math.cos(math.pi * max(0, step - 2) / 16)) / 2

    schedulers = [torch.optim.lr_scheduler.LambdaLR(each, factor) for each in optimizers]
    text = torch.tensor(run.model.recipe.encode(python_reference()[: 16**3 + 1])).long()
    for X, Y, found in zip(text[:-1].view(-1, 16, 16), text[1:].view(-1, 16, 16), steps, strict=True):
        net.zero_grad()
        torch.nn.functional.cross_entropy(net(X).transpose(1, 2), Y).backward()
        norm = torch.nn.utils.get_total_norm([each.grad for each in net.parameters()])
        for each in net.parameters():
            each.grad /= norm.clamp(min=1)
        for each in [*optimizers, *schedulers]:
            each.step()
        wanted = torch.nn.utils.parameters_to_vector(net.parameters()).detach()
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-9)
