"""Building, loading and sampling the Hugging Face dataset."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import datasets
import numpy as np
import pytest
from huggingface_hub import DatasetCard
from hypothesis import given
from hypothesis import strategies as st

import pib_bench
from helpers import ROOT, TASK, TOY_DECLARATION, TOY_GRAMMAR, toy_task
from pib_bench import PibBenchError, build, load_task, training_set
from pib_bench.tasks.release.card import is_official_selection
from pib_bench.tasks.release.manifest import release_of
from pib_bench.tasks.sampling import partition_sizes_for_rate
from pib_bench.tasks.version import DATASET_VERSION


@pytest.fixture
def load(tmp_path):
    return lambda folder, task: datasets.load_dataset(str(folder), task, cache_dir=str(tmp_path / "hf"))


def test_plain_load_dataset_opens_a_built_folder(load, tmp_path):
    assert build(tmp_path / "data", [TASK, "gap-hard-none"]) == ["gap-hard-none", TASK]
    data = load(tmp_path / "data", TASK)
    partitions = ["both", "neither", "s_only", "t_only"]
    counterexamples = {"train": 0, "train_0.001": 2, "train_0.01": 20, "train_0.05": 100}
    counterexamples |= {"train_0.1": 200, "train_0.2": 400, "train_0.5": 1000}
    expected_sizes = {"pool": 8000, "validation": 4000, "test": 4000}
    expected_sizes |= dict.fromkeys(partitions, 1000)
    expected_sizes |= dict.fromkeys(counterexamples, 2000)
    assert data.num_rows == expected_sizes
    assert Counter(data["train"]["partition"]) == {"both": 1000, "neither": 1000}
    for split, count in counterexamples.items():
        assert list(data[split]["partition"]).count("s_only") == count, split
    columns = ["text", "label", "partition", "twin", "tree", "t_positions", "s_positions", "depth"]
    assert data["test"].column_names == columns
    assert isinstance(data["test"].features["label"], datasets.ClassLabel)
    assert str(data["test"].info.version) == "2.0.0"
    assert data["s_only"].to_list() == [row for row in data["test"].to_list() if row["partition"] == "s_only"]
    assert data["train"].to_list() == load_task(TASK)["train"].to_list()
    assert "t_only" not in load(tmp_path / "data", "gap-hard-none")


def test_a_later_build_adds_to_the_folder(load, tmp_path):
    build(tmp_path / "data", TASK)
    build(tmp_path / "data", "synthetic-first-last")
    assert load(tmp_path / "data", TASK)["both"].num_rows == 1000
    added = load(tmp_path / "data", "synthetic-first-last")
    assert added["both"].column_names == ["text", "label", "partition"]


@pytest.mark.parametrize("second_folder", ["a/data", "b/data"])
def test_a_rebuilt_folder_never_serves_stale_rows(load, tmp_path, second_folder):
    build("a/data", "toy", task_dir=toy_task(tmp_path / "tasks"))
    assert load(tmp_path / "a/data", "toy")["both"][0]["text"].startswith("Often")
    build(second_folder, "toy", task_dir=toy_task(tmp_path / "tasks", TOY_GRAMMAR.replace("often", "today")))
    assert load(tmp_path / second_folder, "toy")["both"][0]["text"].startswith("Today")


def test_build_refuses_to_overwrite_a_readme_that_it_did_not_write(tmp_path):
    (tmp_path / "README.md").write_text("Mine")
    with pytest.raises(PibBenchError, match="not written by"):
        build(tmp_path, TASK)
    assert (tmp_path / "README.md").read_text() == "Mine"


def test_damaged_cached_rows_are_generated_again(tmp_path, monkeypatch):
    monkeypatch.setenv("PIB_BENCH_CACHE", str(tmp_path / "own"))
    tasks = toy_task(tmp_path / "tasks")
    expected = load_task("toy", task_dir=tasks)["train"].to_list()
    (cached,) = (tmp_path / "own/rows").iterdir()
    cached.write_bytes(cached.read_bytes()[:500])
    assert load_task("toy", task_dir=tasks)["train"].to_list() == expected


def test_task_files_from_windows_give_the_same_rows(tmp_path):
    saved = ["\ufeff" + text.replace("\n", "\r\n") for text in (TOY_GRAMMAR, TOY_DECLARATION)]
    unix_rows = load_task("toy", task_dir=toy_task(tmp_path / "a"))["test"]
    windows_rows = load_task("toy", task_dir=toy_task(tmp_path / "b", *saved))["test"]
    assert windows_rows.to_list() == unix_rows.to_list()


@given(st.integers(0, 1000), st.integers(1, 5000))
def test_counterexamples_are_rounded_up_and_the_other_rows_are_split_evenly(per_mille, size):
    counts = partition_sizes_for_rate(per_mille / 1000, size)
    assert counts["s_only"] == -(-per_mille * size // 1000)
    assert sum(counts.values()) == size
    assert counts["both"] - counts["neither"] in (0, 1)


def test_a_training_set_follows_its_rate_and_seed():
    rows = training_set(TASK, rate=0.01, seed=1, size=1280)
    assert Counter(rows["partition"]) == {"both": 634, "neither": 633, "s_only": 13}
    assert set(rows["text"]) <= set(load_task(TASK)["pool"]["text"])
    assert rows.to_list() == training_set(TASK, 0.01, 1, size=1280).to_list()
    assert set(rows["text"]) != set(training_set(TASK, 0.01, 2, size=1280)["text"])


@pytest.mark.parametrize(
    ("rate", "size", "message"), [(5, 100, "0.05 for 5%"), (0, 5000, "2,500 are needed")]
)
def test_an_impossible_training_set_is_refused(rate, size, message):
    with pytest.raises(PibBenchError, match=message):
        training_set(TASK, rate, size=size)


def test_data_and_results_need_no_torch():
    script = (
        "import sys, pib_bench, pib_bench.cli.commands, pib_bench.leaderboard\n"
        "import pib_bench.tasks.audit.checks\n"
        "print(len(pib_bench.list_tasks()), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "24 False\n"


def test_every_public_name_loads():
    assert all(getattr(pib_bench, name) for name in pib_bench.__all__)


def test_numpy_numbers_give_the_rows_of_plain_ones():
    rows = training_set(TASK, np.linspace(0, 0.2, 5)[3], np.int64(1), size=np.int64(200))
    assert rows.to_list() == training_set(TASK, 0.15, 1, size=200).to_list()


def test_a_folder_name_can_have_a_colon_but_no_bracket(tmp_path):
    build("data-09:30", TASK)
    assert (tmp_path / "data-09:30" / TASK / "train.parquet").exists()
    with pytest.raises(PibBenchError, match="cannot open"):
        build("data[1]", TASK)


def test_a_build_rewrites_an_earlier_versions_tasks_with_the_current_splits(load, tmp_path):
    build("data", TASK)
    card = Path("data/README.md")
    card.write_text(card.read_text("utf-8").replace("version: 2.0.0", "version: 1.1.0"), "utf-8")
    Path(f"data/{TASK}/pool.parquet").replace(f"data/{TASK}/train.parquet")
    build("data", "gap-hard-none")
    assert set(load(tmp_path / "data", TASK)["train"]["partition"]) == {"both", "neither"}


def test_the_card_lists_the_tasks_that_were_built_and_claims_no_audit(tmp_path):
    build("data", "toy", task_dir=toy_task(tmp_path / "tasks"))
    build("data", TASK)
    card = DatasetCard.load("data/README.md")
    assert card.data.license is None
    assert "## Audit" not in card.text
    rows = [line.strip("| ").split(" | ") for line in card.text.splitlines() if line.startswith("| `")]
    assert [row[:2] for row in rows] == [[f"`{TASK}`", "pib-bench dataset 2.0.0"], ["`toy`", "custom"]]
    assert rows[1][2] == pib_bench.list_tasks("toy", task_dir="tasks")[0].target
    sizes = load_task("toy", task_dir="tasks").num_rows
    assert rows[1][4:] == [str(sizes[split]) for split in ("train", "pool", "validation", "test")]


def test_only_the_released_rows_of_the_official_tasks_get_the_official_card(monkeypatch):
    released = release_of(DATASET_VERSION).tasks
    every = [
        {"config_name": name, "description": f"sha256:{released[name].content_hash}"} for name in released
    ]
    default = [config for config in every if not config["config_name"].startswith("ext-")]
    assert is_official_selection(every)
    assert is_official_selection(default)
    assert not is_official_selection(default[1:])
    assert not is_official_selection([*default, {"config_name": "toy"}])
    assert not is_official_selection([default[0] | {"description": "sha256:edited"}, *default[1:]])

    monkeypatch.setattr("pib_bench.tasks.hf_dataset.is_official_selection", lambda _: True)
    build("data", TASK)
    assert DatasetCard.load("data/README.md").text == DatasetCard.load(ROOT / "dataset_card.md").text
