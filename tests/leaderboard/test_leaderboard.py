"""Validating, submitting and ranking entries."""

import json
import re
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest

from helpers import ROOT, filed_entries, filed_entry, lstm_entry, made_up_entry, saved_entry
from pib_bench import PibBenchError, leaderboard
from pib_bench._util.hashing import digest
from pib_bench.leaderboard.board import make_board
from pib_bench.reporting.entry.summary import summarize_predictability
from pib_bench.reporting.entry.tables import PREDICTABILITY_COLUMN, headline_columns
from pib_bench.reporting.leaderboard.board import BoardSection, section_notes
from pib_bench.results.entry import DatasetInfo
from pib_bench.results.protocol import Settings, released_protocols
from pib_bench.runs.summary import make_entry

FROZEN_PROTOCOLS = {
    "demo 3": "0dfe867c18e1",
    "quick 3": "447115dbc27f",
    "standard 3": "5d560519a515",
    "two-sided 1": "be696e7f2305",
    "demo 1": "a168a1788290",
    "demo 2": "aa84e500fb53",
    "paper 1": "f1a1cefd57c3",
    "quick 1": "9a7da679a414",
    "quick 2": "867f5237017b",
    "smoke 1": "01ff0dc51dc3",
    "standard 1": "945ca91246aa",
    "standard 2": "8fdab106444e",
}


def test_the_namespace_loads_without_torch_and_leaves_the_datasets_build_alone():
    script = """
import sys, pib_bench
for name in pib_bench.leaderboard.__all__:
    getattr(pib_bench.leaderboard, name)
pib_bench.compare, pib_bench.report
print("torch" in sys.modules, pib_bench.build is pib_bench.leaderboard.build)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "False"]


def test_a_released_protocol_never_changes():
    digests = {
        f"{p.name} {p.version}": digest(p.model_dump(exclude_defaults=True))[:12]
        for p in released_protocols()
    }
    assert digests == FROZEN_PROTOCOLS
    # The digests and the keys of stored runs leave out defaults, so those may not change either.
    defaults = {
        "warmup_share": 0,
        "head_init": "random",
        "head_scale": 1,
        "mdl_blocks": [],
        "direct_probe": False,
        "validation_rows": 0,
        "quiet_batches": 4,
        "quiet_bits": 0,
        "replay_after": 0,
        "fit_bits": 0,
        "fit_error": 0,
        "review": False,
    }
    assert {name: Settings.model_fields[name].default for name in defaults} == defaults


def test_published_vectors_are_known_by_their_hash_and_not_by_their_name():
    (path,) = (ROOT / "leaderboard/entries").glob("lstm-glove*")
    entry = leaderboard.validate(path)
    other = entry.model_copy(update={"model": entry.model.model_copy(update={"weights_hash": "0" * 64})})
    with pytest.raises(PibBenchError, match="no pinned revision"):
        leaderboard.validate(saved_entry(other), folder=None)


def test_the_committed_board_is_that_of_the_committed_entries():
    entries = {
        path.name: leaderboard.validate(path) for path in (ROOT / "leaderboard/entries").glob("*.json")
    }
    assert make_board(entries) == leaderboard.show(ROOT / "leaderboard")


@pytest.mark.parametrize(
    ("field_path", "value", "message"),
    [
        ("correlations/ratio/rho", 0.5, "correlations.ratio.rho is 0.5, but its runs give"),
        ("correlations/ratio/ci", None, "correlations.ratio.ci"),
        ("tasks/npi-plural/mean_f", 0.99, "tasks.npi-plural.mean_f"),
        ("tasks/npi-plural/rates", [], "tasks.npi-plural.rates"),
        ("cost/trained_rows", 1, "cost.trained_rows"),
        ("partial", True, "it is partial"),
        ("protocol/settings/train_rows", 2000, "altered from quick"),
        ("protocol/name", "mine", "not a ranked one"),
        ("model/revision", "main", "no pinned revision"),
        ("model/revision", None, "no pinned revision"),
        ("model/lora_rank", 3, "LoRA rank"),
        ("model/weights_hash", "x", "no hash"),
        ("model/kind", "lstm", "not a model of the kind"),
        ("model/name", "a\x1b[2J", "control characters"),
        ("dataset/version", "9.0.0", "no dataset version"),
        ("dataset/content_hash", "0", "data hash"),
        ("dataset/tasks/npi-plural/content_hash", "0", "data hash"),
        ("dataset/tasks/npi-plural/synthetic", True, "description of npi-plural"),
        ("dataset/tasks/npi-plural/own_data", True, "your own data"),
        ("runs/-1/confusion/both", [0, 2], "numbers of rows"),
        ("runs/-1/confusion", {}, "is damaged"),
        ("runs/-1/learning_rate", 0.5, "without the sweep run on sva-hard-plural"),
        ("runs/0/block_bits", [1.0], "run 1 is damaged"),
        ("runs/0/block_bits", [1e308] * 60, "run 1 is damaged"),
        ("runs", [], "calibration is incomplete"),
        ("engine_version", 99, "no engine version 99"),
        ("schema_version", 99, "later release"),
        ("runs/0/kind", "other", "unknown kind"),
        ("extra", 1, "not an entry"),
    ],
)
def test_an_edited_entry_is_refused_with_the_reason(field_path, value, message, cli):
    edited = inner = made_up_entry("org/model", 0.3).model_dump(mode="json")
    *parents, last = (int(key) if key.lstrip("-").isdigit() else key for key in field_path.split("/"))
    for key in parents:
        inner = inner[key]
    inner[last] = value
    Path("entry.json").write_text(json.dumps(edited))
    code, printed = cli("leaderboard", "submit", "entry.json")
    assert code == 1
    assert message in printed
    assert not Path("leaderboard").exists()


def test_an_entry_need_not_state_an_optional_field_that_its_release_lacked():
    stored = lstm_entry().model_dump(mode="json")
    del stored["correlations"]["ratio"]["reason"]
    Path("entry.json").write_text(json.dumps(stored))
    assert leaderboard.validate("entry.json").runs == lstm_entry().runs


def test_an_entry_is_judged_by_its_datasets_version_and_not_by_todays_tasks(monkeypatch):
    monkeypatch.setattr("pib_bench.tasks.catalogue._catalogue", lambda _: {})
    (table,) = make_board({"lstm": leaderboard.validate(saved_entry(lstm_entry()))}).tables
    assert list(table.rows[0].mean_f_by_grammar) == ["sva", "npi", "gap"]


def test_a_missing_task_or_duplicate_run_is_refused_even_with_recomputed_metrics():
    entry = lstm_entry()
    tasks = {name: info for name, info in entry.dataset.tasks.items() if name != "npi-plural"}
    fewer = entry.model_copy(update={"dataset": entry.dataset.model_copy(update={"tasks": tasks})})
    with pytest.raises(PibBenchError, match="19 of the 20"):
        leaderboard.validate(saved_entry(make_entry(fewer, entry.runs)))
    with pytest.raises(PibBenchError, match="twice"):
        leaderboard.validate(saved_entry(make_entry(entry, [*entry.runs, entry.runs[0]])))


def test_reordered_tasks_are_refused_since_they_change_the_bootstrap():
    entry = lstm_entry()
    dataset = DatasetInfo.of(entry.dataset.version, dict(reversed(entry.dataset.tasks.items())))
    with pytest.raises(PibBenchError, match="alphabetical order"):
        leaderboard.validate(
            saved_entry(make_entry(entry.model_copy(update={"dataset": dataset}), entry.runs))
        )


def test_a_metric_edited_in_its_sixth_digit_is_refused():
    stored = lstm_entry().model_dump(mode="json")
    stored["tasks"]["npi-plural"]["mean_f"] += 1e-6
    Path("entry.json").write_text(json.dumps(stored))
    with pytest.raises(PibBenchError, match=r"npi-plural\.mean_f"):
        leaderboard.validate("entry.json")


@pytest.mark.parametrize(
    "content",
    [b"", b"[" * 100_000, b"\xff\xfe", b'{"runs": [' + b"{}," * 500_000 + b"{}]}", b" " * 8_000_001],
    ids=len,
)
def test_a_malformed_or_oversized_file_is_refused(content):
    Path("entry.json").write_bytes(content)
    with pytest.raises(PibBenchError, match=r"not an entry|not UTF-8"):
        leaderboard.validate("entry.json")


def test_submit_files_an_entry_and_never_replaces_other_runs_silently(cli):
    first, second = made_up_entry("../$(a) [b]", 0), made_up_entry("../$(a) [b]", 0.5)
    for _ in range(2):
        code, printed = cli("leaderboard", "submit", saved_entry(first))
        assert code == 0
        assert "pull request" in printed
        assert "$(" not in printed
    (filed,) = Path("leaderboard/entries").iterdir()
    assert "../$(a) [b]" in cli("leaderboard", "show", "--archive")[1]
    assert "$(a)" not in cli("leaderboard", "show")[1]
    assert "--overwrite" in cli("leaderboard", "submit", saved_entry(second))[1]
    assert leaderboard.validate(filed) == first
    assert leaderboard.validate(leaderboard.submit("entry.json", overwrite=True)) == second
    saved_entry(second, filed.with_name("copy.json"))
    assert "Keep one" in cli("leaderboard", "build")[1]


def test_lora_gets_its_own_table_and_statistical_ties_share_their_ranks():
    entries = {name: filed_entry(name) for name in ("t5-small", "lstm", "uncased")}
    t5 = entries["t5-small"]
    adapted = t5.model_copy(update={"model": t5.model.model_copy(update={"lora_rank": 8})})
    full_tuning, lora = make_board(entries | {"adapted": adapted}).tables
    assert [(row.entry, row.group) for row in full_tuning.rows] == [
        ("uncased", 1),
        ("t5-small", 1),
        ("lstm", 2),
    ]
    assert [row.group for row in lora.rows] == [1]
    _, predictability_note, unlearned_note = section_notes(BoardSection(full_tuning))
    assert [row.ranks for row in full_tuning.rows] == [(1, 2), (1, 2), (3, 3)]
    assert "64 of lstm" in unlearned_note
    assert "lstm has no predictability" in predictability_note
    assert headline_columns(uses_ladder=False)[0].cell(full_tuning.rows[2]) == "0%"
    polarity = [t5.tasks[f"npi-{s}"].mean_f for s in ("length", "lexical", "plural", "tense")]
    assert full_tuning.rows[1].mean_f_by_grammar["npi"] == pytest.approx(fmean(polarity))


def test_a_task_whose_runs_are_copies_of_anothers_is_refused_even_under_new_keys():
    entry = filed_entry("t5-small")
    donors = {(run.kind, run.rate): run for run in entry.runs if run.task == "sva-base-lexical"}
    for rekey in (False, True):
        runs = []
        for run in entry.runs:
            if run.task == "sva-hard-plural":
                changes = {"task": run.task, "key": run.key} if rekey else {"task": run.task}
                run = donors[run.kind, run.rate].model_copy(update=changes)
            runs.append(run)
        with pytest.raises(PibBenchError, match=r"sva-hard-plural .* sva-base-lexical .* are copies"):
            leaderboard.validate(saved_entry(make_entry(entry, runs)))


@pytest.mark.parametrize(
    "change",
    [{"name": "a/b", "weights_hash": "b" * 64}, {"name": "a/b"}, {"lora_rank": 8}],
    ids=str,
)
def test_a_filed_entrys_runs_are_refused_as_those_of_another_model(change, cli):
    entry = filed_entry("t5-small")
    filed = leaderboard.submit(saved_entry(entry))
    assert leaderboard.validate(filed) == entry
    runs = [run.model_copy(update={"key": digest(run.key)}) for run in entry.runs]
    copy = entry.model_copy(update={"model": entry.model.model_copy(update=change), "runs": runs})
    for command in ("validate", "submit"):
        code, printed = cli("leaderboard", command, saved_entry(copy))
        assert code == 1
        assert "those of a filed entry" in printed
    saved_entry(copy, filed.with_name("by-hand.json"))
    assert re.search("One is a copy|Keep one", cli("leaderboard", "build")[1])


def test_a_model_has_one_row_whatever_its_precision():
    entry = filed_entry("t5-small")
    filed = leaderboard.submit(saved_entry(entry))
    runs = [run.model_copy(update={"key": digest(run.key), "precision": "bfloat16"}) for run in entry.runs]
    in_bfloat16 = saved_entry(make_entry(entry, runs))
    with pytest.raises(PibBenchError, match="holds other runs of this model"):
        leaderboard.submit(in_bfloat16)
    assert leaderboard.submit(in_bfloat16, overwrite=True) == filed
    ((row,),) = (table.rows for table in leaderboard.show("leaderboard").tables)
    assert (row.label, row.model.precision) == ("google-t5/t5-small", "bfloat16")


def test_a_copied_sweep_is_refused_even_with_original_probes():
    entry = filed_entry("t5-small")
    donors = {run.rate: run for run in entry.runs if (run.task, run.kind) == ("npi-plural", "sweep")}
    runs = [
        run.model_copy(update={"confusion": donors[run.rate].confusion})
        if (run.task, run.kind) == ("sva-hard-plural", "sweep")
        else run
        for run in entry.runs
    ]
    with pytest.raises(PibBenchError, match="copies of one sweep"):
        leaderboard.validate(saved_entry(make_entry(entry, runs)))


def test_a_model_that_guesses_ranks_below_one_that_learns_the_shortcut():
    rows = make_board(filed_entries()).tables[0].rows
    assert [row.model.random_init for row in rows] == [False] * 4 + [True] * 2
    guessed = [task.rates[-1].worst_accuracy for task in filed_entries()[rows[5].entry].tasks.values()]
    assert rows[3].group < rows[4].group
    assert rows[5].overall.worst_accuracy < rows[3].overall.worst_accuracy < sum(guessed) / len(guessed)


def test_one_diverged_run_costs_a_model_one_task_and_not_its_rank():
    good, poor = filed_entry("uncased"), filed_entry("distilgpt2")
    divergence = {"diverged": True, "confusion": {}}
    runs = [
        run.model_copy(update=divergence) if (run.task, run.rate) == ("npi-plural", 0.2) else run
        for run in good.runs
    ]
    (table,) = make_board({"good": make_entry(good, runs), "poor": poor}).tables
    assert [(row.entry, row.group) for row in table.rows] == [("good", 1), ("poor", 2)]
    other_accuracies = sum(task.worst_accuracy for name, task in good.tasks.items() if name != "npi-plural")
    assert headline_columns(uses_ladder=False)[0].cell(table.rows[0]) == f"{other_accuracies / 20:.0%}"


def test_predictability_over_three_tasks_is_not_shown_even_if_perfect():
    good, lucky = made_up_entry("good", 0.6), made_up_entry("lucky", 0)
    chance_level = {"both": (200, 0), "s_only": (200, 0)}
    runs = [
        run.model_copy(update={"confusion": chance_level})
        if run.kind == "mdl_t" and run.task > "gap-base-plural"
        else run
        for run in lucky.runs
    ]
    (table,) = make_board({"good": good, "lucky": make_entry(lucky, runs)}).tables
    assert {row.label: PREDICTABILITY_COLUMN.value(row) is None for row in table.rows} == {
        "good": False,
        "lucky": True,
    }
    assert (
        section_notes(BoardSection(table))[-1]
        == "lucky has no predictability: it keeps 3 tasks, and that takes 8."
    )


@pytest.mark.parametrize("change", [{"name": "alias"}, {"weights_hash": "b" * 64}], ids=str)
def test_a_model_has_one_row_under_any_name_or_hash(change):
    first = made_up_entry("org/model", 0)
    second = made_up_entry("anew", 0).model_copy(update={"model": first.model.model_copy(update=change)})
    leaderboard.submit(saved_entry(first))
    with pytest.raises(PibBenchError, match="overwrite=True"):
        leaderboard.submit(saved_entry(second))
    assert [leaderboard.submit("entry.json", overwrite=True)] == list(Path("leaderboard/entries").iterdir())


def test_another_engine_version_gets_its_own_table():
    old = lstm_entry()
    tables = make_board({"old": old, "new": old.model_copy(update={"engine_version": 2})}).tables
    assert [(table.engine_version, table.rows[0].entry) for table in tables] == [(1, "old"), (2, "new")]


def test_the_board_and_the_verdict_count_the_tasks_that_diverged():
    entry = made_up_entry("shaky", 0.3)
    runs = [
        run.model_copy(update={"diverged": run.kind == "mdl_s" and run.task.startswith("npi")})
        for run in entry.runs
    ]
    entry = make_entry(entry, runs)
    (table,) = make_board({"shaky": entry}).tables
    assert section_notes(BoardSection(table))[1:] == [
        "shaky diverged in 4 tasks, which its correlations leave out."
    ]
    assert "diverged in 4 tasks" in summarize_predictability(entry.correlations.ratio, entry.tasks.values())


def test_overwrite_never_removes_two_entries():
    first, other = made_up_entry("org/a", 0), made_up_entry("alias/a", 0)
    filed = {leaderboard.submit(saved_entry(entry)) for entry in (first, other)}
    matches_both = made_up_entry("anew", 0).model_copy(
        update={"model": other.model.model_copy(update={"name": "org/a"})}
    )
    with pytest.raises(PibBenchError, match="Keep one"):
        leaderboard.submit(saved_entry(matches_both), overwrite=True)
    assert set(Path("leaderboard/entries").iterdir()) == filed


def test_a_file_name_may_start_with_a_tilde():
    assert leaderboard.validate(saved_entry(lstm_entry(), "~old.json")) == lstm_entry()
