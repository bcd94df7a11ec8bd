"""``learnkit plot``, in files and in the terminal."""

import io
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

from learnkit.reporting.plotting.drawings import COLOURS
from learnkit.runs.folder import RunFolder
from tests.helpers import CONFIGS, ROOT

ODD = ["$\\frac{$", "_hidden", "[bold]x[/red]", ":smile:", "<b>&"]


def write_run(folder, **channels):
    length = len(next(iter(channels.values())))
    rows = [[n, 4 * n, 40 * n, n / 10, *(values[n] for values in channels.values())] for n in range(length)]
    table = [["epoch", "batches", "examples", "seconds", *channels], *rows]
    RunFolder(folder).write_text("monitor.csv", "\n".join(",".join(map(str, row)) for row in table))


def read_texts(path):
    return [element.text for element in ElementTree.parse(path).iterfind(".//{*}text")]


def read_curves(path, colour):
    """The points of the lines of this colour that are longer than a legend's."""
    paths = [each for each in ElementTree.parse(path).iterfind(".//{*}path") if colour in each.get("style", "")]
    points = [np.array(re.findall(r"[\d.]+", each.get("d")), float).reshape(-1, 2) for each in paths]
    return [each for each in points if len(each) > 3]


@pytest.fixture
def runs():
    write_run("a", train_objective=[9, 6, 8, 2, 1], valid_objective=[9, 7, 6, 5, 7], h0_col_norms_max=[1, 2, 3, 4, 5])
    write_run("b", valid_objective=[8, 3, 5, 4], learning_rate=[0.1] * 4)


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("new/a.SVG", b"<?xml"), ("a.pdf", b"%PDF")])
def test_each_format_is_written_the_same_every_time(runs, command, name, start):
    assert command("plot", "a", "-o", name) == (0, f"Wrote {name}.\n", "")
    first = Path(name).read_bytes()
    command("plot", "a", "-o", name)
    assert first.startswith(start)
    assert Path(name).read_bytes() == first


def test_runs_are_overlaid_on_one_true_scale(runs, command):
    command("plot", "a", "b", "--channels", "valid_*", "-x", "examples", "-o", "a.svg")
    [first], [second] = read_curves("a.svg", COLOURS[0]), read_curves("a.svg", COLOURS[1])
    x, y = np.vstack([first, second]).T
    assert np.corrcoef(x, [0, 40, 80, 120, 160, 0, 40, 80, 120])[0, 1] == pytest.approx(1)
    assert np.corrcoef(y, [9, 7, 6, 5, 7, 8, 3, 5, 4])[0, 1] == pytest.approx(-1)
    assert {"a", "b", "objective", "examples", "160"} <= set(read_texts("a.svg"))
    label = next(each for each in ElementTree.parse("a.svg").iterfind(".//{*}text") if each.text == "5")
    assert float(label.get("y")) == pytest.approx(first[3, 1], abs=4)


def test_the_default_leaves_out_statistics_and_a_constant_rate(runs, command):
    text = command("plot", "a", "b").out
    assert all(part in text for part in ("objective", "a: train 1", "a: valid 7", "b: valid 4"))
    assert "norms" not in text
    assert "learning_rate" not in text
    partial = command("plot", "a", "b", "--channels", "*rate")
    assert "learning_rate" in partial.out
    assert "a has no records of these channels" in partial.err


@pytest.mark.parametrize("width", [24, 80, 200])
def test_the_terminal_shows_the_shape_within_its_width(runs, command, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    assert max(map(len, command("plot", "a", "b", "--channels", "*").out.splitlines())) <= width
    rows = [line for line in command("plot", "a", "--channels", "h0*").out.splitlines() if re.search("[│┤]", line)]
    starts = [re.search("[\u2801-\u28ff]", row).start() for row in rows]
    assert starts == sorted(starts, reverse=True)
    assert starts[0] - starts[-1] > min(width, 110) / 3
    assert (rows[0].split()[0], rows[-1].split()[0]) in [("5", "1"), ("│", "│")]


def test_a_terminal_of_ascii_gets_ascii(command, monkeypatch):
    write_run("é", größe=[1, 2])
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert command("plot", "é").status == 0
    assert b"gr\\xf6\\xdfe" in stream.buffer.getvalue()


def test_names_stay_text(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    for folder in ("_$a$", "[red]b"):
        write_run(folder, **dict.fromkeys([*ODD, "clear\x1b[2J"], (1, 2)))
    arguments = "plot", "_$a$", "[red]b", "--channels", "*"
    assert command(*arguments, "-o", "a.svg")[::2] == command(*arguments, "-o", "a.png")[::2] == (0, "")
    wanted, text = {*ODD, "_$a$", "[red]b", "clear\\x1b[2J"}, command(*arguments).out
    assert wanted <= set(read_texts("a.svg"))
    assert all(name in text for name in wanted)


def test_odd_values_are_drawn_and_named(command):
    write_run("a", gone=["nan"] * 3, blown=[1, 1e308, "inf"], lone=["", 3, ""], wide=[-1e308, 0, 1e308], zero=[0] * 3)
    for options in ([], ["--scale", "log"], ["-o", "a.svg"]):
        outcome = command("plot", "a", "--channels", "*", *options)
        assert (outcome.status, outcome.err) == (0, "")
        assert "not finite at 2" in (" ".join(read_texts("a.svg")) if "-o" in options else outcome.out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nothing", "Cannot read nothing"),
        ("a -o a.txt", "must end in .png, .svg or .pdf"),
        ("a -o a/monitor.csv/a.png", "a file is in the way"),
        ("a --channels valid_objectiv", "Did you mean 'valid_objective'?"),
        ("a --channels norms", "Did you mean '*norms*'?"),
        ("a --channels valid_*,objectiv", "No channel matches 'objectiv'"),
        ("mlp.yaml", "is a config. Name the folder of its run"),
        ("a --weights", "has no model yet"),
        ("a --weights --channels x", "--channels is for curves"),
        ("a --weights --samples", "not allowed with"),
        ("a --weights --shape 8", "write it as 28x28"),
    ],
)
def test_mistakes(runs, command, arguments, message):
    Path("mlp.yaml").touch()
    outcome = command("plot", *arguments.split())
    assert outcome.status == 2
    assert message in outcome.err


def test_only_files_need_matplotlib(runs, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "of the extra 'plot'" in command("plot", "a", "-o", "a.png").err
    assert command("plot", "a").status == 0


def test_within_the_first_epoch_the_axis_is_examples(command):
    RunFolder("a").write_text("monitor.csv", "epoch,batches,examples,seconds,objective\n0,0,0,0,2\n0,5,50,1,1")
    assert "examples" in command("plot", "a").out


@pytest.mark.parametrize("file", sorted(ROOT.glob("tests/families/format1/*/model.pkl")), ids=lambda x: x.parent.name)
def test_every_family_is_inspected_and_has_weights(command, file):
    assert "parameter " in command("inspect", file).out
    assert re.search(r": \d+ (filters|units) ", command("plot", file, "--weights").out)


def test_the_pictures_of_each_phase(command, monkeypatch):
    short = [f"--set={phase}.algorithm.termination_criterion.max_epochs=0" for phase in range(3)]
    assert command("train", CONFIGS / "stacked_autoencoders.yaml", "--run-dir", "run", *short).status == 0
    assert command("plot", "run", "--weights", "-o", "a.svg").status == 0
    assert "run/phase2/model.pkl: W: 64 units with 128 inputs" in read_texts("a.svg")
    outcome = command("plot", "run", "--samples", "-o", "a.png")
    assert re.search(r"phase2 is left out.*--data CONFIG.*\n.*phase3 is left out.*neither", outcome.err)
    assert 0.1 < (imread("a.png")[..., 0] < 0.05).mean() < 0.5
    assert command("plot", "run/phase3", "--samples").status == 2
    assert "@@" in command("plot", "run/phase1", "--samples", "--data", CONFIGS / "digits_mlp.yaml").out
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "▀" in command("plot", "run/phase1", "--weights").out


def test_globs_may_be_joined_by_commas(runs, command):
    joined = command("plot", "a", "--channels", "h0*, valid_*")
    assert joined.status == 0
    assert joined == command("plot", "a", "--channels", "h0*", "--channels", "valid_*")


def test_a_lone_first_record_has_no_time_before_it(command):
    write_run("a", objective=[5])
    assert command("plot", "a").out.splitlines()[-3].split() == ["0", "1"]
