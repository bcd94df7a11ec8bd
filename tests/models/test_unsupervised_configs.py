"""The shipped configs of autoencoders and energy models, through the command."""

import textwrap

import pytest

import learnkit
from learnkit.train import Train
from tests.helpers import CONFIGS, ROOT, SignalAt, assert_same_run

# The channel to watch, the number of phases, and the value that a whole run stays under.
RESULTS = {
    "denoising_autoencoder": ("valid_squared_error", 0, 1.3),
    "stacked_autoencoders": ("valid_y_misclass", 3, 0.03),
    "rbm_digits": ("valid_reconstruction_error", 0, 6.4),
    "dbm_digits": ("valid_misclass", 0, 0.08),
}


def briefly(name, epochs):
    phases = [f"{index}." for index in range(RESULTS[name][1])] or [""]
    settings = [f"--set={phase}algorithm.termination_criterion.max_epochs={epochs}" for phase in phases]
    return ["train", CONFIGS / f"{name}.yaml", *settings]


def read_channel(name):
    return learnkit.load(f"runs/{name}").monitor.channels[RESULTS[name][0]].val_record


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_config_starts_to_learn(name, command):
    assert command(*briefly(name, 10 if name == "rbm_digits" else 3)).status == 0
    values = read_channel(name)
    assert values[-1] < 0.92 * values[0]


@pytest.mark.slow
@pytest.mark.parametrize("phase", [2, 3])
def test_stack_resumes_within_a_later_phase(phase, command, monkeypatch):
    arguments, main_loop, begun = briefly("stacked_autoencoders", 1), Train.main_loop, []
    assert command(*arguments, "--run-dir=whole").status == 0

    def interrupted_loop(train, *args):
        begun.append(train)
        train.observers += [SignalAt(10)] if len(begun) == phase else []
        main_loop(train, *args)

    monkeypatch.setattr(Train, "main_loop", interrupted_loop)
    assert command(*arguments, "--run-dir=cut").status == 143
    assert command(*arguments, "--run-dir=cut", "--resume").status == 0
    assert_same_run(learnkit.load("cut"), learnkit.load("whole"))


def test_mistake_is_shown_at_its_line(command, tmp_path):
    text = (CONFIGS / "denoising_autoencoder.yaml").read_text()
    (tmp_path / "bad.yaml").write_text(text.replace("act_enc: relu", "act_enc: rellu"))
    outcome = command("train", "bad.yaml")
    assert outcome.status == 2
    assert f"bad.yaml:{text.splitlines().index('  act_enc: relu') + 1}:" in outcome.err
    assert "Did you mean 'relu'?" in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_whole_run_reaches_its_result(name, command):
    assert command("train", CONFIGS / f"{name}.yaml").status == 0
    assert read_channel(name)[-1] < RESULTS[name][2]
    if name == "rbm_digits":
        example = (ROOT / "docs" / "energy_models.rst").read_text().rpartition(".. code-block:: python\n")[2]
        exec(textwrap.dedent(example), found := {})
        assert found["trained"] > found["independent"] + 1
