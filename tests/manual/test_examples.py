"""Each page's examples run, in order, in a folder that holds only ``configs``.

A block whose first line is a comment with a file's name is saved under that name. A command is run if the page shows
its output, which must then match but for the numbers and what ``...`` stands for. Any other must parse.
"""

import doctest
import os
import re
import sys
import types
from pathlib import Path

import pytest

from learnkit.cli.main import make_parser
from tests.helpers import CONFIGS
from tests.manual.pages import PAGES, list_blocks, list_commands

# Checking a config reads no data, so an empty file will do.
DATA_FILES = ["data.h5", "cifar100.hdf5", "customers.csv", "runs/first/model.pkl"]
TRAINED_FIRST = {"energy_models": "rbm_digits", "generative_models": "gan_digits"}
ONE_EPOCH = ["--set", "algorithm.termination_criterion.max_epochs=1"]


def without_numbers(text):
    return re.sub("─+", "─", re.sub(r"(?<![\w.])-?\d+([.,]\d+)*(e[-+]?\d+)?", "0", text)).strip() + "\n"


def shows(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(without_numbers(shown), without_numbers(printed), flags)


def run_block(block, namespace, command):
    named = re.match(r"# (\w+\.(py|yaml))\n", block.text)
    file = Path(named[1] if named else "example.yaml")
    if named or block.language == "yaml":
        file.write_text(block.text)
    if block.language == "python" and not named:
        exec(compile(block.text, "the page", "exec"), namespace)
    elif block.language == "doctest":
        example = doctest.DocTestParser().get_doctest(block.text, namespace, "the page", None, 0)
        assert not doctest.DocTestRunner().run(example).failed
    elif block.language == "yaml":
        is_whole = re.search(r"^(!obj:learnkit\.Train$|extends:)", block.text, re.MULTILINE)
        outcome = command("train", file, "--dry-run") if is_whole else command("check", file)
        assert outcome.status == 0, outcome.err
    for arguments, shown in list_commands(block):
        make_parser().parse_args(arguments)
        if shown:
            outcome = command(*arguments)
            assert outcome.status == 0, outcome.err
            assert shows(shown, outcome.out), f"learnkit {' '.join(arguments)} printed:\n{outcome.out}"


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """That of a module, so that classes which the examples define can be saved. Their own modules are forgotten."""
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    monkeypatch.syspath_prepend(tmp_path)
    yield vars(module)
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, namespace, command, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # As if it were activated.
    monkeypatch.setenv("LEARNKIT_DEVICE", "cpu")  # The pages show a machine with no GPU.
    Path("configs").symlink_to(CONFIGS)
    for file in map(Path, DATA_FILES):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    if page in TRAINED_FIRST:
        assert command("train", f"configs/{TRAINED_FIRST[page]}.yaml", *ONE_EPOCH).status == 0
    for block in list_blocks(page):
        run_block(block, namespace, command)


def test_every_command_of_the_tutorial_is_run():
    commands = [each for block in list_blocks("tutorial") for each in list_commands(block)]
    assert all(shown for _, shown in commands)
    assert {arguments[0] for arguments, _ in commands} >= {"train", "inspect", "plot", "report", "sweep", "export"}


def test_output_may_differ_in_its_numbers_only():
    assert shows("epoch 1  loss 2e-05\n...\nDone.", "epoch 1 loss 0.25\nepoch 2 loss 0.1\nDone.\n")
    assert not shows("Wrote h0.png.", "Wrote h1.png.")
    assert not shows("Done.", "Done.\nAnd more.")


@pytest.mark.parametrize("page", ["README", "tutorial"])
def test_the_demos_config_is_shown_as_it_is(page):
    def without_comments(text):
        return [line for line in text.splitlines() if not line.lstrip().startswith("#")]

    shown = next(block.text for block in list_blocks(page) if block.language == "yaml")
    assert without_comments(shown) == without_comments((CONFIGS / "digits_mlp.yaml").read_text())
