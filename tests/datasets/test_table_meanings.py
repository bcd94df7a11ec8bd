"""A column means the same in every file, and none that only names a row or a person is learnt from."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import learnkit
from learnkit import InputError
from learnkit.analysis import evaluate
from learnkit.datasets import TableDataset
from learnkit.layers import Softmax
from learnkit.models import MLP
from tests.helpers import small_run

ROWS = 120


def frame_of(rows=ROWS, **columns):
    noise = {"noise": np.random.RandomState(0).randn(rows).round(2), "y": np.resize(["p", "q", "q", "p", "q"], rows)}
    return pd.DataFrame({name: np.resize(np.array(cells, object), rows) for name, cells in columns.items()} | noise)


def load(frame, **options):
    frame.to_csv("t.csv", index=False, encoding=options.get("encoding"))
    return TableDataset("t.csv", "y", **options)


def fit(frame, **options):
    run = small_run(1, MLP([Softmax()]), load(frame, **options))
    run.main_loop()
    learnkit.save("model.pkl", run.model)
    return learnkit.load("model.pkl")


def predict(model, cells, as_file=True, encoding=None):
    frame = pd.DataFrame({"x": pd.Series(cells, dtype=object), "noise": 0.5})
    frame.to_csv("new.csv", index=False, encoding=encoding)
    return learnkit.predict(model, "new.csv" if as_file else frame).p_p.tolist()


def categories(cells, **options):
    return load(frame_of(x=cells), **options).get_recipe().features[0].categories


@pytest.mark.parametrize("gap", ["", "NA", "?", "None", "null"])
def test_all_gaps_are_one(gap):
    model = fit(frame_of(x=["red", "blue", gap]))
    assert model.recipe.features[0].categories == ["", "blue", "red"]
    gaps = ["", "NA", "n/a", "?", "NaN", "NULL", "-", "None"]
    [value] = {*predict(model, gaps), *predict(model, [*gaps, None, np.nan, pd.NA], as_file=False)}
    assert value not in predict(model, ["red", "blue", "green"])


def test_words_and_signs_that_only_look_like_gaps_are_kept():
    assert categories(["Na", "K", "", "none"]) == ["", "K", "Na", "none"]
    assert categories(["+", "-", "?"]) == ["", "+", "-"]


def test_na_can_be_a_category_or_a_class(caplog):
    caplog.set_level(logging.INFO, "learnkit")
    assert categories(["NA", "EU", ""]) == ["", "EU"] and "--not-missing" in caplog.text
    model = fit(frame_of(x=["NA", "EU"]), not_missing="NA")
    assert len(set(predict(model, ["NA", "EU", ""]))) == 3
    regions = frame_of().assign(y=["NA", "EU", "AS"] * 40)
    assert load(regions, not_missing=["NA"]).get_recipe().classes == ["AS", "EU", "NA"]
    assert len(load(regions, missing_values=["NA"])) == 80


@pytest.mark.parametrize(
    "spellings", [("True", "False"), ("yes", "no"), (1, 0), ("Y", "N"), ("yes", "0", "TRUE", "no", 1)]
)
def test_all_truth_values_are_one(spellings):
    model = fit(frame_of(x=spellings))
    for as_file in (True, False):
        trues, falses = (
            {value for cells in ([each[:1]], [each[1:2]], [each]) for value in predict(model, *cells, as_file)}
            for each in ([1, True, "yes", "TRUE", 1.0], [0, False, "No", "false", "0"])
        )
        assert np.ptp(list(trues)) < 1e-6 > np.ptp(list(falses)) and abs(trues.pop() - falses.pop()) > 1e-5


def test_letters_and_digits_among_other_labels_are_no_truth_values():
    assert categories(["Y", "N", "T"]) == ["N", "T", "Y"]
    assert categories(["yes", "1", "maybe", "later"]) == ["1", "later", "maybe", "yes"]
    with pytest.raises(InputError, match="'yes' is not a number"):
        predict(fit(frame_of(x=[0, 1, 2])), ["yes"])


@pytest.mark.parametrize(
    ("cells", "found"),
    [
        (["AABB", "AaBb", "aabb"], 3),
        (["Polish", "polish", "wax", "oil"], 4),
        (["Rome", "Oslo"] * 29 + ["rome", "OSLO"], 2),
        (["Male", "male", "Female", "female"], 2),
        (["<=50K", "<=50K.", ">50K"], 2),
    ],
)
def test_case_is_merged_only_where_it_is_a_slip(cells, found):
    assert len(categories(cells)) == found
    assert len(categories(cells, categorical=["x"])) == len(set(cells))


def test_case_counts_at_prediction_in_a_column_named_as_categorical():
    assert len(set(predict(fit(frame_of(x=["AABB", "ccdd"])), ["AABB", "aabb"]))) == 1
    assert len(set(predict(fit(frame_of(x=["AABB", "ccdd"]), categorical="x"), ["AABB", "aabb"]))) == 2


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("born", range(1940, 2000)),
        ("birth date", range(1922, 2006)),
        ("dob", range(1921, 1951)),
        ("day", range(1995, 2010)),
        ("day", range(1955, 1966)),
        ("due", range(2024, 2046)),
    ],
)
@pytest.mark.parametrize("form", ["15/03/{}", "15-Mar-{}"])
def test_two_digit_years_read_as_the_full_ones(name, years, form):
    short, full = (frame_of(**{name: [form.format(str(year)[cut:]) for year in years]}) for cut in (2, 0))
    np.testing.assert_array_equal(load(short).X, load(full).X)


def test_the_century_is_that_of_training_or_is_refused():
    model = fit(frame_of(x=[f"{year}-03-15" for year in range(1925, 1990)]))
    assert predict(model, ["15/03/28", "15/03/55"]) == predict(model, ["1928-03-15", "1955-03-15"])
    with pytest.raises(InputError, match="either of two centuries"):
        load(frame_of(x=[f"15/03/{year:02}" for year in range(100)])).get_recipe()
    with pytest.raises(InputError, match="either of two centuries"):
        predict(fit(frame_of(x=["1850-01-01", "1990-01-01"])), ["15/03/55"])


def test_a_time_of_day_with_points_is_no_date():
    assert len(categories([f"{hour:02}.00.00" for hour in range(24)])) == 24


def test_letters_among_digits_with_leading_zeros_are_codes():
    codes = [f"{row % 20:02}" for row in range(100)] + ["2A", "ZA", "ZB", "ZC"] * 2
    assert {"01", "2A", "ZA"} <= set(load(frame_of(x=codes)).get_recipe().features[0].categories)


def test_codes_that_are_mostly_digits_are_text_but_stray_words_are_not():
    numbers = [str(1000 + 7 * row) for row in range(ROWS - 8)]
    for codes in ([f"PC {row}" for row in range(8)], [f"8512{row}A" for row in range(8)]):
        assert "seldom repeats" in load(frame_of(x=numbers + codes)).get_recipe().left_out["x"]
    for strays in (["unknown"], ["1O0"], [f"{row} kg" for row in range(8)], [f"{row}K" for row in range(8)]):
        with pytest.raises(InputError, match=r"not a number.*--missing-value.*--categorical.*--ignore"):
            load(frame_of(x=numbers + strays)).get_recipe()


@pytest.mark.parametrize("values", [["p", "q", "q", "NA", ""], [0.5, 1.5, 2.5, "n/a", ""]])
def test_rows_with_no_target_are_left_out_and_counted(values, caplog):
    frame = frame_of().assign(y=np.resize(np.array(values, object), ROWS))
    dataset = load(frame)
    assert "left out 48 rows with no target" in caplog.text
    np.testing.assert_array_equal(dataset.X, load(frame[frame.index % 5 < 3]).X)


def test_predicting_gives_every_row_and_evaluating_those_with_a_target():
    frame = frame_of().assign(y=["p", "q", "?"] * 40)
    model = fit(frame)
    predicted = learnkit.predict(model, "t.csv").prediction
    assert len(predicted) == ROWS
    assert evaluate(model, "t.csv")["metrics"]["accuracy"] == pytest.approx((predicted == frame.y).sum() / 80)


def test_the_model_remembers_its_encoding_but_unicode_is_still_read():
    model = fit(frame_of(x=["Å", "Ä"]), encoding="cp850")
    expected = predict(model, ["Å", "Ä"], as_file=False)
    assert len(set(expected)) == 2
    assert all(predict(model, ["Å", "Ä"], encoding=each) == expected for each in ("cp850", "utf-8", "utf-16"))


def test_a_file_with_no_header_may_lack_the_target():
    frame = frame_of(a=[1.5, 2, 7], name=[f"n{row}" for row in range(ROWS)])[["y", "a", "noise", "name"]]
    frame.to_csv("t.csv", index=False, header=False)
    run = small_run(1, MLP([Softmax()]), TableDataset("t.csv", "column 1"))
    run.main_loop()
    for columns in (["a", "noise", "name"], ["a", "noise"]):
        frame[columns].to_csv("new.csv", index=False, header=False)
        pd.testing.assert_frame_equal(learnkit.predict(run.model, "new.csv"), learnkit.predict(run.model, "t.csv"))
    frame.assign(more=1).to_csv("new.csv", index=False, header=False)
    with pytest.raises(InputError, match="5 columns, where training had 4"):
        learnkit.predict(run.model, "new.csv")


SHUFFLED = np.random.RandomState(0).permutation(ROWS)
IDENTIFIERS = {
    "Unnamed: 0.1": SHUFFLED * 3,
    "X": np.arange(1, ROWS + 1),
    "position": SHUFFLED,
    "entry": np.arange(5000, 5000 + ROWS),
    "Invoice No.": SHUFFLED * 17 + 3,
    "id_client": SHUFFLED * 5,
    "patient_id": [f"P{each}" for each in SHUFFLED // 6],
    "userId": SHUFFLED // 30,
    "patient_nbr": SHUFFLED // 2,
    "Subject": SHUFFLED // 10 + 300,
    "order_id": SHUFFLED // 3,
}


def test_no_identifier_is_learnt_from_unless_it_is_named():
    frame = frame_of(**IDENTIFIERS)
    recipe = load(frame).get_recipe()
    assert recipe.feature_names == ["noise"]
    assert all("would keep it" in reason for reason in recipe.left_out.values())
    assert load(frame, categorical=["userId"]).get_recipe().feature_names == ["userId", "noise"]
    assert load(frame, features=["X"]).get_recipe().feature_names == ["X"]


def test_times_counts_and_few_kinds_are_no_identifiers():
    columns = {"year": range(1900, 2020), "day": range(ROWS), "price": SHUFFLED * 9, "room number": SHUFFLED // 4}
    columns |= {"subject": ["maths", "art"], "region_id": [1, 2, 3], "paid": SHUFFLED // 5}
    recipe = load(frame_of(**columns)).get_recipe()
    assert recipe.feature_names == [*columns, "noise"] and recipe.features[5].categories == ["1", "2", "3"]


def test_init_keeps_a_persons_rows_on_one_side(command):
    frame_of(patient_id=IDENTIFIERS["patient_id"]).to_csv("t.csv", index=False)
    assert "delete group_by" in command("init", "t.csv", "--target", "y", "--fast").out
    split = learnkit.load_train_file("t.yaml").dataset
    train, valid = (set(SHUFFLED[split.get_rows(part)] // 6) for part in ("train", "valid"))
    assert valid and not train & valid
    command("init", "t.csv", "--target", "y", "--categorical", "patient_id", "--force")
    assert "group_by:" not in Path("t.yaml").read_text()
