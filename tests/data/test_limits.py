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
from pib_bench.data.reading import read_split
from pib_bench.data.source import table_source


def texts_in(path):
    return [cells[0] for _, cells in read_split(table_source(path, {}, needs_shortcut=False)).records]


@given(
    st.lists(st.lists(st.sampled_from(["a", ",", '"', "\n", "a,other,7\n", ";"])).map("".join), min_size=1)
)
def test_whatever_csv_writer_wrote_is_read_back(texts):
    assert (
        texts_in(write_csv("a.csv", [(text, "other", 7) for text in texts], ("text", "label", "shop")))
        == texts
    )


@given(
    st.lists(st.sampled_from(["'", "=", "-", "1", " ", "a", "\x1b", "\x9b", "\\", "x1b", "x5c"])).map("".join)
)
def test_an_exported_text_runs_nothing_and_is_read_back_as_it_was(text):
    cell = escape_spreadsheet_cell(text)
    assert unescape_spreadsheet_cell(cell) == text
    assert not {"\x1b", "\x9b"} & set(cell)
    assert not cell.lstrip().startswith("=")


def test_only_our_own_exports_lose_their_guards():
    row = {"text": "=1+1 \x1b[31m", "label": 1, "shortcut": 1, "partition": "both", "place": "line 2"}
    write_rows(Path("ours.csv"), [row])
    assert texts_in("ours.csv") == [row["text"]]
    assert texts_in(write_csv("theirs.csv", [("'=1+1", 1)])) == ["'=1+1"]


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [("a.csv.gz", b"text,label\n", b'"a\nb",x\n'), ("a.jsonl.gz", b"", b'{"text": "a", "label": 1}\n')],
)
def test_too_many_rows_are_refused_before_any_is_parsed(name, head, row, monkeypatch):
    Path(name).write_bytes(gzip.compress(head + row * 1_000_100, 1))
    for reader in ("read_delimited", "read_json"):
        monkeypatch.setattr(f"pib_bench.data.files.{reader}", None)
    with pytest.raises(PibBenchError, match="more than 1,000,000 rows"):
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
