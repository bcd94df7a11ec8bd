"""Files as people save them read like a clean one, and broken ones are refused by row and column."""

import gzip
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from learnkit import InputError
from learnkit.datasets import TableDataset
from learnkit.datasets.tables.conventions import ReadOptions
from learnkit.datasets.tables.dates import read_date
from learnkit.datasets.tables.notation import read_number
from learnkit.datasets.tables.reading import read_table, stream_table

CLEAN = """\
city,income,joined,label
Zürich,1234.5,2021-03-15,1
"Oslo, Norway",-78.125,2020-11-02,0
Zürich,,2019-01-25,0
São Paulo,52000,2022-07-04,1
"""
EUROPEAN = """\
city;income;joined;label
Zürich;1.234,5;15.03.2021;1,0
Oslo, Norway;-78,125;02.11.2020;0,0
Zürich;;25.01.2019;0,0
São Paulo;52.000;04.07.2022;1,0
"""
REPORT = """\
Customers by label
Exported,2024-01-31

 City , INCOME,Joined,Label,
Zürich,"$1,234.50",3/15/2021,1.0,
"Oslo, Norway",($78.125),11/2/2020,0.0,
,,,,
Zu\u0308rich ,n/a,1/25/2019,0.0,
São\u00a0Paulo, 5.2e4,7/4/2022,1.000000e+00,

"""
TABS = CLEAN.replace(",", "\t").replace('"Oslo\t Norway"', "Oslo, Norway")
VARIANTS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "utf-16": TABS.encode("utf-16"),
    "utf-16 with no bom": CLEAN.encode("utf-16-be"),
    "gzipped tabs": gzip.compress(TABS.encode()),
    "european": EUROPEAN.encode("cp1252"),
    "declared separator": f"sep=;\n{EUROPEAN}".encode(),
    "report": REPORT.encode(),
    "long dates": CLEAN.replace("2021-03-15", '"Monday, March 15, 2021"').encode(),
}


def load(content, target="label", **arguments):
    Path("table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    dataset = TableDataset("table.csv", target, **arguments)
    dataset.get_recipe()
    return dataset


def assert_like_clean(dataset):
    clean = load(CLEAN)
    np.testing.assert_allclose(dataset.X, clean.X, atol=1e-12)
    assert dataset.y.ravel().tolist() == [1, 0, 0, 1]
    assert dataset.get_recipe().classes == ["0", "1"]
    assert dataset.get_recipe().features[0].categories == ["Oslo, Norway", "São Paulo", "Zürich"]


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_like_the_clean_file(name):
    assert_like_clean(load(VARIANTS[name]))


@pytest.mark.parametrize("kind", ["excel", "parquet", "frame"])
def test_a_typed_source_reads_like_the_clean_file(kind):
    load(CLEAN)
    source = pd.read_csv("table.csv", parse_dates=["joined"]).astype({"city": "category", "label": float})
    if kind != "frame":
        with open("typed", "wb") as file:
            getattr(source, f"to_{kind}")(file, index=False)
    assert_like_clean(TableDataset(source if kind == "frame" else "typed", "label"))


BROKEN = {
    "row 3, column 'a': '40' has no % sign": "a,label\n5%,x\n40,y\n0.5,y\n",
    "row 2, column 'a': 'unknown' is not": "a,label\n" + "".join(f"unknown,x\nunknown,y\n{n},x\n" for n in range(12)),
    "row 3: it has 2 cells, but the header has 3. It ends before column 'label'": "a,b,label\n1,2,x\n3,y\n5,6,y\n",
    "row 3: it has 4 cells.*past column 'label'": "a,b,label\n1,2,x\n3,4,5,y\n5,6,y\n",
    "row 4: it has 4 cells": "label,a,b\nx,1,2\ny,3,4\ny,3,5,\n",
    "row 4, column 'a': 'about 3' is not a number": "a,label\n1,x\n\nabout 3,y\n5,y\n",
    "row 4, column 'a': '1_0' is not": 'a,label\n1,"x\nx"\n1_0,y\n5,y\n',
    "row 2, column 'a': 'inf' is not": "a,label\ninf,x\n2,y\n5,y\n",
    "the target 'label' is missing in every row": "a,label\n1,\n2,NA\n",
    "row 3, column 'label': 'NA' could be a missing target.*classes": "a,label\n1,EU\n2,NA\n5,AS\n",
    "row 2, column 'a': '1.234' could have a decimal mark": "a;label\n1.234;x\n2;y\n",
    "row 2, column 'a': '1,234' could have a decimal mark": 'a,label\n"1,234",x\n2,y\n',
    "row 2, column 'b': '1.234' could have": 'a,b,label\n"1,2",1.234,x\n"3,4",2.125,y\n',
    "row 4, column 'a': '3,5' does not go with": "a;label\n1.5;x\n2.5;y\n3,5;y\n",
    "row 3, column 'a': '£2' is in another currency": "a,label\n$1,x\n£2,y\n",
    "row 3, column 'a': '01/02/2024' could have the day": "a,label\n01/01/2024,x\n01/02/2024,y\n",
    "row 3, column 'a': '2023-02-30' is not a date": "a,label\n2023-01-30,x\n2023-02-30,y\n",
    "row 3: a quote": 'a,label\n1,x\n2,"y\n3,x\n',
    "row 2: a quote": 'a,b,label\n1,"p,x\n2,q,y\n3,"r,x\n4,s,y\n',
    "row 4: this row repeats the header": "a,label\np,x\nq,y\na,label\np,y\n",
    "row 2, column 'a': '1e300' is too large": "a,label\n1e300,x\n2,y\n",
    "row 4: this last row, 'Total'": "n,a,label\np,1,1.5\nq,2,2.5\nTotal,3,4\n",
    "row 2: this row below the header holds units": "a,label\n[kg],-\n1,x\n2,y\n",
    "Several columns have that name": "a,label,label\n1,2,x\n",
    "no column 'label'. Did you mean 'lable'": "a;lable\n1,5;x\n",
    "a header, but no rows": "a,label\n",
    "is empty": "",
    "damaged or cut short": gzip.compress(CLEAN.encode())[:-9],
    "not a whole xlsx": b"PK\x03\x04 and no more",
    "not a whole Parquet": b"PAR1 and no more",
    "not a table that can be read": b"\xd0\xcf\x11\xe0 an old workbook",
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_is_refused_with_its_place(message):
    with pytest.raises(InputError, match=message):
        load(BROKEN[message])


def test_options_settle_what_a_file_leaves_in_doubt():
    content = "a;d;label\n1.234;01/02/2024;да\n-999;01/03/2024;нет\n2;01/04/2024;нет\n".encode("cp1251")
    recipe = load(content, decimal=",", date_order="month_first", encoding="cp1251", missing_values=[-999]).get_recipe()
    assert recipe.classes == ["да", "нет"]
    assert recipe.features[0].mean == 618
    assert recipe.features[1].mean == (pd.Timestamp("2024-01-03") - pd.Timestamp(0)).days


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(encoding):
    content = "a,label\n" + "1,plain text here\n2,plain text here\n" * 4000 + "3,café\n"
    assert load(content.encode(encoding)).get_recipe().classes == ["café", "plain text here"]


def test_pieces_keep_row_numbers_and_the_conventions_of_the_first(monkeypatch):
    monkeypatch.setattr("learnkit._support.text._TEXT_BLOCK", 1)
    monkeypatch.setattr("learnkit.datasets.tables.text._FEWEST_SAMPLE_ROWS", 3)
    monkeypatch.setattr("learnkit.datasets.tables.text.count_piece_rows", lambda width: 2)
    Path("t.csv").write_text("a;b\n1,5;1\n2;2\n\n1.234;3\n")
    pieces = list(stream_table("t.csv", ["a"], ReadOptions()))
    assert [piece.read_numbers("a").tolist() for piece in pieces] == [[1.5, 2], [1234]]
    assert [list(piece.rows) for piece in pieces] == [[2, 3], [5]]


def test_a_workbook_knows_its_numbers_and_its_sheets():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    for row in (["exact", "typed"], [1.234, "1,5"], [2.125, "2,5"]):
        sheet.append(row)
    book.save("book.xlsx")
    table = read_table("book.xlsx", ["exact"], ReadOptions(sheet="Data"))
    assert [table.read_numbers(name).tolist() for name in table.columns] == [[1.234, 2.125], [1.5, 2.5]]
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        read_table("book.xlsx", ["exact"], ReadOptions(sheet="data"))
    sheet["A3"] = "=1+1"
    book.save("book.xlsx")
    with pytest.raises(InputError, match="row 3, column A: the formula has no saved result"):
        read_table("book.xlsx", ["exact"], ReadOptions(sheet="Data"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match=r"extra 'tables'.*pip install"):
        load(b"PK\x03\x04")


@pytest.mark.parametrize(
    "text", ["1,2", "1,23,4", "--1", "(1", "1-2", "10²", "½", "1e", "e5", ".", "$", "1e999", "0,123"]
)
def test_near_numbers_are_not_numbers(text):
    assert read_number(text, ".") is None


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31 18:00",
        "2024/1/31 6:00 PM",
        "31 Jan 2024 18:00",
        "Jan 31, 2024 18:00",
        "31/01/24 18:00",
        "2024-01-31T20:00:00+02:00",
    ],
)
def test_spellings_of_a_moment(text):
    assert read_date(text, "day_first") == pd.Timestamp("2024-01-31 18:00").timestamp() / 86400


@pytest.mark.parametrize(
    "dates", [("44270", "44137", "43490", "44746"), ("20210315", "20201102", "20190125", "20220704")]
)
def test_dates_saved_as_numbers(dates):
    text = CLEAN
    for usual, number in zip(("2021-03-15", "2020-11-02", "2019-01-25", "2022-07-04"), dates, strict=True):
        text = text.replace(usual, number)
    for name in ("JoinDate", "joined_at"):
        assert_like_clean(load(text.replace("joined", name)))
    for name in ("joined", "sales to date", "updates"):
        assert not any("Dates" in line for line in load(text.replace("joined", name)).get_recipe().describe())
    clean, other = load(CLEAN), load(text)
    other.follow(clean)  # Once a column is known to hold dates, its name does not matter.
    np.testing.assert_allclose(other.X, clean.X)


@pytest.mark.parametrize("kind", ["workbook", "frame"])
def test_a_cell_that_is_a_number_keeps_its_value_among_decimal_commas(kind):
    frame = pd.DataFrame({"a": [1.125, "n/a", 2.375], "b": ["1,5", 1.125, "1.125"], "label": ["x", "y", "x"]})
    frame.to_excel("table.xlsx", index=False)
    table = read_table(frame if kind == "frame" else "table.xlsx", ["label"], ReadOptions())
    np.testing.assert_equal(table.read_numbers("a"), [1.125, np.nan, 2.375])
    assert table.read_numbers("b").tolist() == [1.5, 1.125, 1125]
    assert table.read_labels("a")[0] == "1.125"


def test_durations_months_and_an_accountants_zero():
    frame = pd.DataFrame({"wait": pd.to_timedelta([1, 2], "min"), "month": ["Jan 1970", "February 1970"]})
    table = read_table(frame.assign(paid=["$ -", "$ 5.00"]), [], ReadOptions())
    assert table.read_numbers("wait").tolist() == [60, 120] and table.read_numbers("paid").tolist() == [0, 5]
    assert table.read_dates("month").tolist() == [0, 31]
