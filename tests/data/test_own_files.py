"""Packed files, workbooks, folders and Hub datasets read like a plain table."""

import bz2
import csv
import gzip
import json
import lzma
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import datasets
import pandas as pd
import pytest

from helpers import write_csv
from own_tables import RECORDS, ROWS, content, load, notes, write_json_lines
from pib_bench import PibBenchError
from pib_bench.data import reading


@pytest.fixture
def clean():
    return content(write_csv("clean.csv", ROWS))


def test_arrays_packed_files_and_workbooks_read_like_the_clean_file(clean):
    Path("a.json").write_text(json.dumps(RECORDS, indent=2))
    Path("a.json.gz").write_bytes(gzip.compress(Path("a.json").read_bytes()))
    for suffix, packer in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        Path(f"a.csv.{suffix}").write_bytes(packer.compress(Path("clean.csv").read_bytes()))
    with pd.ExcelWriter("a.xlsx") as book:
        pd.DataFrame({"about": ["reviews"]}).to_excel(book, sheet_name="cover")
        pd.DataFrame(RECORDS).to_excel(book, sheet_name="rows", startrow=2)
    for name in ("a.json", "a.json.gz", "a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.xlsx"):
        assert content(name) == clean, name


def test_one_of_several_sheets_must_be_named(clean):
    with pd.ExcelWriter("a.xlsx") as book:
        pd.DataFrame(RECORDS[:9]).to_excel(book, sheet_name="draft")
        pd.DataFrame(RECORDS).to_excel(book, sheet_name="final")
    with pytest.raises(PibBenchError, match="`data_split` one of draft, final"):
        load("a.xlsx")
    assert content("a.xlsx", data_split="final") == clean


@pytest.mark.parametrize(
    ("name", "held", "message"),
    [
        ("a.csv.gz", gzip.compress(b"text,label\n" * 99, mtime=0)[:-9], "Cannot read a.csv.gz"),
        ("a.csv.gz", gzip.compress(b"text,label\n" * 999, mtime=0), "unpacks to over"),
        ("a.csv.xz", b"text,label", "Cannot read a.csv.xz"),
        ("a.xlsx", b"text,label", "Cannot read a.xlsx"),
        ("a.json", b'[{"text": "a"', "not a JSON array"),
        ("a.json", b'[["a", 1]]', "record 1: each item"),
        ("a.json", b'[{"text": "a"}, {"class": 1}]', "no column 'label'. It has 'text', 'class'"),
        ("a.json", b"", "has no rows"),
        ("a.ods", b"", "Cannot read a .ods file"),
    ],
    ids=range(9),
)
def test_a_damaged_file_is_named(monkeypatch, name, held, message):
    monkeypatch.setattr("pib_bench.data.limits.MAX_FILE_BYTES", 5000)
    Path(name).write_bytes(held)
    with pytest.raises(PibBenchError, match=message):
        load(name)


def test_records_may_differ_in_their_keys(clean):
    records = [
        {"id": 0},
        {"text": "often unlabelled"},
        {"Label": 0, "TEXT": "NA", "more": [{}]},
        *RECORDS[:-1],
    ]
    assert content(write_json_lines("a.jsonl", records)) == clean


def test_a_long_cell_in_an_unused_column_does_not_matter(clean):
    limit = csv.field_size_limit()
    rows = [(*ROWS[0], "x" * (limit + 1)), *ROWS[1:]]
    assert content(write_csv("a.csv", rows, ("text", "label", "page"))) == clean
    assert csv.field_size_limit() == limit


def test_a_saved_dataset_is_read_without_what_was_cached_beside_it(clean):
    data = datasets.Dataset.from_list(RECORDS)
    data.save_to_disk("one")
    datasets.DatasetDict(train=data, test=data.select(range(9))).save_to_disk("two")
    datasets.load_from_disk("two").map(lambda row: {"text": "classify: " + row["text"]}).shuffle(seed=0)
    assert content("one") == content("two", data_split="train") == clean
    Path("two/dataset_dict.json").unlink()
    assert content("two", data_split="train") == clean


def test_a_folders_files_are_read_as_each_is_alone_and_afresh(clean):
    Path("set").mkdir()
    quoted = [('"an opening quote', 0), *ROWS]
    for name, rows in {"train-0": quoted[:99], "train-1": quoted[99:], "test": [("other", 1)]}.items():
        Path(f"set/{name}.tsv").write_text(
            "".join(f"{t}\t{y}\n" for t, y in [("text", "label"), *rows]), "utf-8"
        )
    assert content("set", data_split="train") == content(write_csv("a.csv", quoted))
    assert "Read 2 files" in notes("set")
    write_csv("set/train-0.tsv", ROWS[:98], delimiter="\t")
    assert content("set", data_split="train") == clean


@pytest.mark.parametrize("classes", [["cold", "warm"], ["1", "2"]])
def test_a_folders_card_gives_its_configs_classes_and_parsing(clean, classes):
    Path("set").mkdir()
    write_csv("set/named.csv", [(text, classes[label]) for text, label in ROWS])
    write_csv("set/numbered.csv", ROWS)
    write_csv("set/bare.csv", ROWS[1:-1], header=ROWS[0])
    configs = [{"config_name": name, "data_files": f"{name}.csv"} for name in ("named", "numbered", "bare")]
    configs[2]["column_names"] = ["text", "label"]
    features = [
        {"name": "text", "dtype": "string"},
        {"name": "label", "dtype": {"class_label": {"names": classes}}},
    ]
    infos = [{"config_name": name, "features": features} for name in ("named", "numbered")]
    Path("set/README.md").write_text(f"---\n{json.dumps({'configs': configs, 'dataset_info': infos})}\n---\n")
    for config in ("named", "numbered"):
        assert content("set", data_config=config, positive=classes[1]) == clean
    assert content("set", data_config="bare") == content(write_csv("a.csv", ROWS[:-1]))
    with pytest.raises(PibBenchError, match=r"`data_config`.*'named', 'numbered', 'bare'"):
        load("set")


def test_a_hub_id_keeps_its_slash_on_windows(clean, monkeypatch):
    hub = {"org/name": datasets.DatasetDict(train=datasets.Dataset.from_list(RECORDS))}
    monkeypatch.setattr(reading, "user_path", PureWindowsPath)
    builder = SimpleNamespace(config=datasets.BuilderConfig())
    monkeypatch.setattr(datasets, "load_dataset_builder", lambda name, config: {"org/name": builder}[name])
    monkeypatch.setattr(datasets, "load_dataset", lambda name, config: hub[name])
    assert content("org/name") == clean
