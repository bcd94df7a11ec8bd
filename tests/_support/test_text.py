"""One decoder reads configs, tables and texts, however they were saved."""

import io
import tracemalloc
from pathlib import Path

import pytest

from learnkit import load_train_file
from learnkit._support.text import decode_blocks
from learnkit.datasets import CSVDataset, TableDataset, TextDataset
from learnkit.errors import InputError

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def decode(content, encoding=None):
    return "".join(decode_blocks(io.BytesIO(content), "a.txt", encoding))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("plain", [40, 2**16 - 1, 2**17 - 1, 300_000])
def test_the_only_accent_may_come_anywhere(encoding, plain):
    text = ("1,plain\n" * plain)[:plain] + "é\n"
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("text", ["", "é", "日本", "a\x1b[0m\x07", "a,b\n1,\0\n", "# coding: cp1252\né", "%PDF- é"])
def test_valid_utf8_is_read_as_utf8(text):
    assert decode(text.encode()) == text


@pytest.mark.parametrize("word", ["España", "Genève", "Tromsø", "£5", "m²", "Größe", "“so”", "café"])
def test_a_western_file_is_not_taken_for_another_code_page(word):
    text = f"id,city\n1,Paris\n2,{word}"
    assert decode(text.encode("cp1252")) == text


def test_a_named_encoding_wins():
    assert decode("é".encode(), "cp1252") == "Ã©"
    assert decode("\N{BYTE ORDER MARK}да\r\nли\r".encode(), "utf-8") == "да\nли\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\xef\xbb\xbfa\nb\x81\n", "a.txt, line 2: this is not utf-8.* text. Save it as UTF-8, or name its encoding"),
        ("é\n".encode() * 300_000 + b"\xe9\n", "a.txt, line 300001: this is not utf-8 text"),
        ("a,b\n1,2\n".encode("utf-16")[:-1], "a.txt is cut short"),
    ],
    ids=["at once", "late", "cut short"],
)
def test_undecodable_bytes_are_refused_with_their_place(content, message):
    with pytest.raises(InputError, match=message):
        decode(content)


def test_a_large_file_is_not_held_in_memory():
    Path("large.txt").write_bytes((b"x" * 999 + b"\n") * 40_000 + "é".encode())
    decode("é".encode())  # The detector loads its models once.
    tracemalloc.start()
    try:
        assert sum(map(len, decode_blocks(open("large.txt", "rb"), "large.txt"))) == 40_000_001
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_reader_decodes_alike(encoding):
    Path("t.csv").write_bytes("y,größe\r\n0,1.5\r\n1,2.5\r\n".encode(encoding))
    assert CSVDataset("t.csv").column_names == ["größe"]
    assert TableDataset("t.csv", "y").get_recipe().feature_names == ["größe"]
    assert TextDataset("t.csv").vocabulary.characters == "\n,.0125egryßö"
    assert load_train_file("t.csv") == "y,größe 0,1.5 1,2.5"


def test_a_config_is_not_told_to_name_its_encoding():
    Path("c.yaml").write_bytes(b"\xef\xbb\xbfa: 1\nb: \x81\n")
    with pytest.raises(InputError, match=r"config c.yaml, line 2: .* Save it as UTF-8\.$"):
        load_train_file("c.yaml")


def test_numbers_are_read_below_a_header_in_any_encoding():
    Path("t.csv").write_bytes("種類,長さ、幅\n0,1.5\n1,2.5\n".encode("shift_jis"))
    assert CSVDataset("t.csv").X.tolist() == [[1.5], [2.5]]
