"""Ordinary files are read with no option, whatever their header, separator, format and size."""

import gzip
import logging
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

import learnkit
from learnkit import InputError
from learnkit.datasets import TableDataset
from learnkit.datasets.tables.conventions import ReadOptions
from learnkit.datasets.tables.reading import read_table

RNG = np.random.RandomState(0)
TREES = pd.DataFrame(
    {"girth": RNG.rand(30).round(2), "rings": RNG.randint(9, size=30), "kind": ["oak", "red elm"] * 15}
)


def read(content, *wanted, **options):
    Path("t.txt").write_text(content)
    return read_table("t.txt", wanted, ReadOptions(**options))


def cells(table):
    return [table.read_texts(name).tolist() for name in table.columns]


def assert_like_trees(dataset):
    clean = TableDataset(TREES, "kind")
    np.testing.assert_array_equal(dataset.X, clean.X)
    np.testing.assert_array_equal(dataset.y, clean.y)


def write_aligned(frame):
    return "".join(f'  {girth:<7} {rings:3}\t"{kind}" \n' for girth, rings, kind in frame.itertuples(index=False))


HEADERLESS = {
    "commas": TREES.to_csv(index=False, header=False),
    "commas and spaces": TREES.to_csv(index=False, header=False).replace(",", ", "),
    "decimal commas": TREES.to_csv(index=False, header=False, sep=";", decimal=","),
    "runs of spaces": write_aligned(TREES),
    "a title": "| Trees\n" + TREES.to_csv(index=False, header=False),
}
NAMED = {
    "runs of spaces": "girth   rings kind\n" + write_aligned(TREES),
    "NumPy's header": "# girth rings kind\n" + write_aligned(TREES),
    "R's write.table": TREES.rename(lambda row: str(row + 1)).to_csv(sep=" ", index_label=False, quoting=2),
    "R's, with tabs": TREES.rename(lambda row: f"tree {row}").to_csv(sep="\t", index_label=False),
    "notes below": TREES.to_csv(index=False) + "\nSource: a survey\n# and a guess\n",
    "a broken bar": TREES.to_csv(index=False, sep="¦"),
}


@pytest.mark.parametrize("name", HEADERLESS)
def test_a_file_with_no_header_has_numbered_columns(name):
    Path("t.data").write_text(HEADERLESS[name])
    assert_like_trees(TableDataset("t.data", "column 3"))


@pytest.mark.parametrize("name", NAMED)
def test_other_layouts_read_like_the_clean_one(name):
    Path("t.txt").write_text(NAMED[name])
    assert_like_trees(TableDataset("t.txt", "kind", separator="¦" if "bar" in name else None))


@pytest.mark.parametrize(
    ("content", "wanted", "has_header"),
    [
        ("low,red\nhigh,red\nlow,blue\n", [], False),
        ("level,colour\n" + "low,red\nhigh,blue\n" * 6, [], True),
        ("level,colour\n" + "low,red\nhigh,blue\n" * 6, ["column 2"], True),
        ("land,2019,2020\nChad,1.5,2.5\nPeru,3,4\n", ["2020"], True),
        ("y,400,410\n1,0.5,0.2\n", ["y"], True),
        ("0,1,2\n0.5,0.1,7\n", ["2"], True),
        ("1.5,2,oak\n2.5,1,elm\n3.5,2,oak\n", ["2"], False),
        ("1.5,2,oak\n2.5,1,elm\n3.5,2,oak\n", ["oak"], False),
        ("1.5,7\n2.5,1\n3.5,2\n", ["1"], False),
        ("?,2,oak\n2.5,1,elm\n", [], False),
    ],
)
def test_whether_the_first_row_is_a_header(content, wanted, has_header):
    assert len(read(content, header=has_header)) == content.count("\n") - has_header
    assert ("column 1" not in read(content, *wanted).columns) == has_header


def test_the_option_settles_the_header_and_errors_name_it(command):
    Path("t.csv").write_text("7,9\n" + "".join(f"{row / 7},{row % 2}\n" for row in range(30)))
    assert "--header" in command("init", "t.csv", "--target", "9").err
    assert "fitted on 30 rows" in command("init", "t.csv", "--target", "9", "--header").out
    Path("u.csv").write_text("tall,none\n" + "1,a\n2,b\n" * 9)
    assert "--no-header" in command("init", "u.csv", "--target", "column 2").err
    assert len(TableDataset("u.csv", "column 2", header=False)) == 19


def test_an_unquoted_decimal_comma_is_not_taken_for_row_names():
    with pytest.raises(InputError, match="row 2: it has 3 cells"):
        read("size,kind\n7,5,oak\n3,2,elm\n", "kind")


@pytest.mark.parametrize("tail", ["\n1,2\n", "\nNote\n1,2,3\n"])
def test_a_short_row_is_no_note(tail):
    with pytest.raises(InputError, match="row 5: it has"):
        read("a,b,c\n1,2,3\n4,5,6\n" + tail, "a")


def test_columns_with_one_name_are_told_apart():
    assert read("a,b,a\n1,2,3\n", "a (2)").columns == ["a (1)", "b", "a (2)"]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("learnkit._support.text._TEXT_BLOCK", 60)
    monkeypatch.setattr("learnkit.datasets.tables.text._FEWEST_SAMPLE_ROWS", 6)
    monkeypatch.setattr("learnkit.datasets.tables.text.count_piece_rows", lambda width: 7)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("seed", range(12))
def test_any_cells_come_back_as_written_with_their_rows(seed):
    rng = np.random.RandomState(seed)
    odd = ["007", "a,b", 'a "b"', "a\nb", "2e", "é", "", str(2**60 + 1), "True", "2.5", "5'10\""]
    rows = [[rng.choice(odd) if rng.rand() < 0.03 * (row > 6) else str(row) for _ in "abc"] for row in range(150)]
    content, numbers = "a,b,c\n", []
    for row in rows:
        content += rng.choice(["", "\n", ",,\n", ' ,"",\n'], p=[0.97, 0.01, 0.01, 0.01])
        numbers.append(content.count("\n") + 1)
        content += pd.DataFrame([row]).to_csv(header=False, index=False)
    table = read(content, "a")
    assert cells(table) == np.transpose(rows).tolist() and table.rows.tolist() == numbers


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2", "it has 2 cells"),
        ("1,2,3,4\n1,2", "it has 4 cells"),
        ('1,"2,3', "a quote"),
        ("a,b,c", "this row repeats"),
        ("1,x,3", "'x' is not a number"),
    ],
)
def test_a_fault_far_into_a_file_has_its_row(row, message):
    with pytest.raises(InputError, match=f"row 92.*{message}"):
        read("a,b,c\n" + "1,2,3\n" * 90 + f"{row}\n" + "1,2,3\n" * 90, "a").read_numbers("b")


@pytest.mark.usefixtures("small_pieces")
def test_a_late_point_is_not_guessed_at():
    with pytest.raises(InputError, match=r"row 92.*could have a decimal mark"):
        read("a;b\n" + "1;2\n" * 90 + "1.234;2\n", "a").read_numbers("a")
    assert read("a;b\n" + "1;2,5\n" * 90 + "1.234;2\n", "a").read_numbers("a")[-1] == 1234


@pytest.mark.parametrize("odd", ["", "NA", "007", "word", str(2**60 + 1)])
def test_a_short_and_wide_table(odd):
    rows = [[f"{row}.{column}5" for column in range(1, 9)] + ["3"] for row in range(5)]
    rows[4][8] = rows[4][0] = odd
    found = cells(read("".join(",".join(row) + "\n" for row in rows)))
    assert [column[:4] for column in found] == np.transpose(rows[:4]).tolist()
    assert found[8][4] in (odd, "" if odd == "NA" else odd)


def test_numbers_are_parsed_to_the_last_bit():
    values = RNG.randn(500) * 10.0 ** RNG.randint(-20, 15, 500)
    assert read("x\n" + "\n".join(map(repr, values.tolist())), "x").read_numbers("x").tolist() == values.tolist()


def test_arff():
    head = "% Made up.\n@RELATION trees\n@attribute girth INTEGER\n@attribute 'rings' real\n"
    head += "@attribute kind {oak, 'red elm'}\n@data\n"
    Path("t.arff.gz").write_bytes(
        gzip.compress((head + TREES.to_csv(index=False, header=False).replace("red elm", "'red elm'")).encode())
    )
    assert_like_trees(TableDataset("t.arff.gz", "kind"))
    head = '@relation r\n@attribute grade {1,2}\n@attribute day date "yyyy-MM-dd"\n@attribute note string\n@data\n'
    table = read(head + "1,2024-01-31,'é, è'\n?,?,x\n")
    assert [table.guess_kind(name) for name in table.columns] == ["category", "date", "category"]
    assert cells(table) == [["1", ""], ["2024-01-31", ""], ["é, è", "x"]]
    with pytest.raises(InputError, match="ARFF file, at line 7"):
        read(head + "1,2024-01-31,x\n3,2024-01-31,x\n")


@pytest.mark.parametrize("version", [5, 7.3])
def test_matlab(version):
    X, y = TREES[["girth", "rings"]].to_numpy(), (TREES.kind == "red elm").to_numpy(float)[:, None]
    if version == 5:
        scipy.io.savemat("t.mat", {"X": X, "y": y.T, "rate": 0.5})
    else:
        with h5py.File("t.mat", "w", userblock_size=512) as file:
            for name, values in {"X": X, "y": y}.items():
                file.create_dataset(name, data=values.T).attrs["MATLAB_class"] = np.bytes_("double")
        with open("t.mat", "r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    np.testing.assert_array_equal(learnkit.load_yaml("!pkl: 't.mat'")["X"], X)
    assert_like_trees(TableDataset("t.mat", "y"))


def test_a_folder_of_parquet_files(command):
    Path("parts").mkdir()
    for number in range(15):
        part = TREES[2 * number : 2 * number + 2]
        part.astype({"rings": float if number % 2 else int}).to_parquet(f"parts/part-{number}.parquet", index=False)
    Path("parts/_SUCCESS").touch(), Path("parts/README.md").write_text("Trees")
    assert_like_trees(TableDataset("parts", "kind"))
    assert command("init", "parts", "--target", "kind").status == 0
    assert command("train", "parts.yaml", "--set", "algorithm.termination_criterion.max_epochs=1").status == 0
    assert command("predict", "runs/parts", "parts").out.count("\n") == 31
    TREES[["kind"]].to_parquet("parts/other.parquet")
    with pytest.raises(InputError, match="not one table"):
        TableDataset("parts", "kind")
    TREES.to_parquet("by kind", partition_cols=["kind"], index=False)
    assert TableDataset("by kind", "kind").get_recipe().classes == ["oak", "red elm"]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Gdańsk Plzeň žena muž"),
        ("cp1251", "Самара Пермь нет да"),
        ("koi8-r", "Самара Пермь нет да"),
        ("cp1253", "Αθήνα Πάτρα Βόλος όχι"),
        ("cp1254", "İzmir Muğla Eskişehir yaş"),
        ("gbk", "广州 深圳 男 女"),
        ("big5", "高雄 新竹 男 女"),
        ("shift_jis", "大阪 札幌 はい いいえ"),
        ("euc-kr", "서울 부산 남자 여자"),
    ],
)
def test_common_encodings(encoding, words, caplog):
    caplog.set_level(logging.INFO, "learnkit")
    frame = TREES.assign(kind=np.resize(words.split(), 30))
    frame.to_csv("t.csv", index=False, encoding=encoding)
    assert set(TableDataset("t.csv", "kind").get_recipe().classes) == set(words.split())
    assert "is not UTF-8" in caplog.text


def test_an_option_with_one_value_is_refused_twice(command):
    TREES.to_csv("t.csv", index=False)
    for words in (["init", "t.csv", "--target=kind", "--sheet=a", "--sheet=b"], ["train", "c", "--seed=1", "--seed=2"]):
        outcome = command(*words)
        assert outcome.status == 2 and "given twice" in outcome.err
