"""Records fit the terminal, and lose no number to that."""

import os

import pytest

from learnkit.extensions.record_text import RecordText

VALUES = {"train_objective": 2.5, "valid_objective": 12.25, "valid_y_misclass": 0.5, "learning_rate": 1.09e-7}


def describe(text, width, epoch=1, batch=None, values=VALUES):
    return text.describe(epoch, batch, values, ["train", "valid"], width and os.terminal_size((width, 10)))


def test_a_line_where_there_is_room():
    line = "epoch 1    train: objective 2.5000  valid: objective 12.2500, misclass 0.5000  rate 1.09e-07"
    assert describe(RecordText(), None) == describe(RecordText(), len(line)) == line
    assert describe(RecordText(), None, 2, 1000, {"_a\x1b": 1.0, "b": None}) == "epoch 2, batch 1,000  _a\\x1b 1.0000"


@pytest.mark.parametrize("width", [24, 40, 44, 60, 80])
def test_every_width_has_every_number(width):
    text = describe(RecordText(), width)
    assert max(map(len, text.splitlines())) <= width
    assert {"2.5000", "12.2500", "0.5000", "1.09e-07"} <= set(text.replace(",", "").split())


def test_the_header_comes_again_before_it_has_scrolled_away():
    text = RecordText()
    lines = "\n".join(describe(text, 60, epoch, values=VALUES | {"valid_objective": None}) for epoch in range(20))
    lines = lines.splitlines()
    assert lines[:3] == [
        "           train      valid     valid",
        "epoch  objective  objective  misclass      rate",
        "    0     2.5000               0.5000  1.09e-07",
    ]
    assert [index for index, line in enumerate(lines) if line == lines[0]] == [0, 8, 16, 24]


@pytest.mark.parametrize(("columns", "is_table"), [(80, False), (70, True)])
def test_the_training_loss_fits_the_usual_line_and_the_form_never_changes_for_it(columns, is_table):
    text, size = RecordText(), os.terminal_size((columns, 24))
    values = {"valid_objective": 0.5, "valid_y_misclass": 0.25, "learning_rate": 0.1}
    first, second = (text.describe(0, None, values | {"running_objective": it}, ["valid"], size) for it in (None, 0.75))
    assert [it.startswith("epoch 0") for it in (first, second)] == [not is_table] * 2
    assert is_table or "loss 0.7500  valid: objective 0.5000" in second
