"""A table past a limit is refused while it is read, and one that `csv.writer` wrote never is."""

import gzip
import json
from pathlib import Path

import openpyxl
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import reviews, write_csv
from own_tables import content
from pib_bench import PibBenchError, scan
from pib_bench._util.row_files import escape_spreadsheet_cell, unescape_spreadsheet_cell, write_rows
from pib_bench.data.files import read_file
from pib_bench.data.raw_table import Request


def texts_in(path, quoting=None):
    request = Request(texts=("text",), optional=("label",), label_column="label", quoting=quoting)
    return read_file(Path(path), request).columns["text"]


@given(
    st.lists(st.lists(st.sampled_from(["a", ",", '"', "\n", "a,other,7\n", ";"])).map("".join), min_size=1)
)
def test_whatever_csv_writer_wrote_is_read_back(texts):
    path = write_csv("a.csv", [(text, "other", 7) for text in texts], ("text", "label", "shop"))
    # A text that holds a whole row cannot be told from two stray quotes.
    has_rows = any("other" in text for text in texts)
    assert texts_in(path, "standard" if has_rows else None) == texts


@pytest.mark.parametrize(
    "header", [("text", "label"), ("id", "text", "label"), ("id", "text"), ("text", "id")]
)
def test_the_lines_of_a_letter_are_not_taken_for_rows(header):
    letters = ["Dear Sir,\nit broke", "Hello,\nit broke, sadly,\nAnn", "Hi, all,\r\nthanks, Bo"]
    cells = [{"id": n, "text": text, "label": ("", "a", "b")[n]} for n, text in enumerate(letters)]
    assert texts_in(write_csv("a.csv", [[row[name] for name in header] for row in cells], header)) == letters


def test_stray_quotes_are_refused_in_a_table_without_labels():
    Path("a.csv").write_text('id,text\n0,"first\n' + "1,more\n" * 20 + '2,a 12"\n')
    with pytest.raises(PibBenchError, match="quoting"):
        texts_in("a.csv")
    assert len(texts_in("a.csv", "none")) == 22


@given(
    st.lists(st.sampled_from(["'", "=", "-", "1", " ", "a", "\x1b", "\x9b", "\\", "x1b", "x5c"])).map("".join)
)
def test_an_exported_text_runs_nothing_and_is_read_back_as_it_was(text):
    cell = escape_spreadsheet_cell(text)
    assert unescape_spreadsheet_cell(cell) == text
    assert not {"\x1b", "\x9b"} & set(cell)
    assert not cell.lstrip().startswith("=")


def test_only_our_own_exports_lose_their_guards():
    row = {"text": "=1+1 \x1b[31m", "label": 1, "shortcut": 1, "partition": "both", "place": "a.csv, line 2"}
    write_rows(Path("ours.csv"), [row])
    assert texts_in("ours.csv") == [row["text"]]
    assert texts_in(write_csv("theirs.csv", [("'=1+1", 1)])) == ["'=1+1"]


@pytest.mark.parametrize(
    ("name", "head", "part", "limit"),
    [
        ("a.csv.gz", b"text,label\n", b'"a\nb",x\n', "limits.MAX_ROWS"),
        ("a.jsonl.gz", b"", b'{"text": "a", "label": 1}\n', "limits.MAX_ROWS"),
        ("a.json.gz", b"[", b'{"text": "a", "label": 1},', "limits.MAX_ROWS"),
        ("a.csv.gz", b"text,label\n", b"\n" * 9, "limits.MAX_LINES"),
        ("a.csv.gz", b"text,label\n", b"the lamp ", "limits.MAX_ROW_CHARACTERS"),
        ("a.csv.gz", b'text,label\n"', b"the lamp\n", "csv_files.MAX_ROW_CHARACTERS"),
        ("a.jsonl.gz", b'{"text": "', b"the lamp ", "limits.MAX_ROW_CHARACTERS"),
        ("a.json.gz", b'[{"text": "', b"the lamp ", "limits.MAX_ROW_CHARACTERS"),
    ],
    ids=range(8),
)
def test_a_packed_file_is_refused_as_soon_as_it_passes_a_limit(name, head, part, limit, monkeypatch):
    # The file's end is cut off, so a reader that got that far would fail for another reason.
    Path(name).write_bytes(gzip.compress(head + part * 100_000, 1)[:-9])
    monkeypatch.setattr("pib_bench.data.limits.MAX_ROW_CHARACTERS", 10_000)
    monkeypatch.setattr(f"pib_bench.data.{limit}", 999)
    with pytest.raises(PibBenchError, match=r"\b999\b"):
        scan(name)


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "xlsx"])
def test_the_unpacked_size_counts(suffix, monkeypatch):
    table = pandas.DataFrame({"text": ["the same words " * 20] * 500, "label": 1})
    {"csv.gz": table.to_csv, "parquet": table.to_parquet, "xlsx": table.to_excel}[suffix](f"a.{suffix}")
    monkeypatch.setattr("pib_bench.data.limits.MAX_FILE_BYTES", 50_000)
    with pytest.raises(PibBenchError, match="unpacks to over"):
        scan(f"a.{suffix}")


def test_a_stray_cell_in_a_workbook_changes_nothing():
    book = openpyxl.Workbook()
    for row in [("text", "label"), *reviews()]:
        book.active.append(row)
    book.active["XFD1048576"] = "x"
    book.save("a.xlsx")
    assert content("a.xlsx") == content(write_csv("a.csv", reviews()))


@pytest.mark.parametrize(
    ("rows", "header", "words"),
    [
        ([(n, n) for n in range(10_001)], ("text", "label"), "more than 10,000 labels"),
        ([("a", "b" * 2001)], ("text", "label"), "line 2: a label is over the limit of 2,000"),
        ([("a", "b")], ("text", "label", *range(4999)), "more than 5,000 columns"),
    ],
)
def test_labels_and_columns_have_limits(rows, header, words):
    with pytest.raises(PibBenchError, match=words):
        scan(write_csv("a.csv", rows, header))


@pytest.mark.parametrize("end", ["", ",]", "] x", " {}]"])
def test_a_damaged_json_array_is_refused(end):
    Path("a.json").write_text("[" + json.dumps({"text": "a", "label": 1}) + end)
    with pytest.raises(PibBenchError, match="not a JSON array"):
        scan("a.json")


def test_a_name_in_the_header_may_have_two_lines():
    assert texts_in(write_csv("a.csv", [(5, "a", 1)], ("How was it?\n(1-5)", "text", "label"))) == ["a"]


def test_a_stray_quote_in_a_tsv_header_takes_no_rows():
    Path("a.tsv").write_text('text\tlabel\t"note\ngood\ta\tx\nbad\tb\t5"\nc\ta\tx\n')
    assert texts_in("a.tsv") == ["good", "bad", "c"]
