from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from helpers import TASK, TOY_GRAMMAR, toy_task
from pib_bench import audit, list_tasks
from pib_bench._util.processes import process_pool
from pib_bench.results.partitions import FOLDS, PARTITIONS
from pib_bench.tasks.audit.checks import audit_rows
from pib_bench.tasks.rows import load_rows


def thinned(rows):
    """Keep 2,000 of a partition's 100,000 training rows. All folds come from one vectorised draw."""
    assert pc.count_distinct(rows.table["text"]).as_py() == len(rows.table)
    cells = [
        (pc.field("fold") == fold) & (pc.field("partition") == part) for fold in FOLDS for part in PARTITIONS
    ]
    return replace(rows, table=pa.concat_tables(rows.table.filter(cell).slice(0, 2000) for cell in cells))


def test_a_built_in_task_of_each_grammar_and_shortcut_passes(all_rows):
    # The manifest pins every task's rows, and a release audits them all.
    names = ["gap-base-lexical", "gap-hard-none", "gap-hard-tense", "npi-length", "npi-lexical"]
    names += ["sva-base-plural", "sva-hard-agreement", "synthetic-adj-dupl", "synthetic-first-last"]
    all_rows = {name: all_rows[name] for name in names}
    audits = [audit_rows(thinned(rows) if rows.task.synthetic else rows) for rows in all_rows.values()]
    assert {found.task: found.faults for found in audits} == {name: [] for name in all_rows}
    assert all(found.agreement == 1 and found.shortcuts for found in audits)
    flagged = {found.task: found for found in audits if found.warnings}
    assert flagged.keys() == {name for name in all_rows if name.startswith(("gap", "npi"))}
    old = flagged["gap-hard-none"]
    assert old.warnings[0].startswith("known limit")
    assert "places finds t in 100.0%" in replace(old, places=replace(old.places, known=False)).faults[0]


def test_tasks_are_audited_alike_in_processes(tmp_path, monkeypatch):
    folder = toy_task(tmp_path / "tasks")
    monkeypatch.setattr("pib_bench.tasks.audit.checks.process_pool", lambda _: process_pool(1, apart=True))
    assert audit("toy", task_dir=folder) == list(
        map(audit_rows, load_rows(list_tasks("toy", task_dir=folder)))
    )


@pytest.fixture
def damaged(all_rows):
    def audit_after(damage):
        rows = all_rows[TASK].table.to_pylist()
        damage(rows)
        return audit_rows(replace(all_rows[TASK], table=pa.Table.from_pylist(rows)))

    return audit_after


def first(rows, fold, partition="both", skip=0):
    return [row for row in rows if (row["fold"], row["partition"]) == (fold, partition)][skip]


@pytest.mark.parametrize(
    ("damage", "field"),
    [
        (lambda rows: first(rows, "test").update(text="The son of the king thanks the nun."), "mislabelled"),
        (lambda rows: first(rows, "test").update(text=first(rows, "test", skip=1)["text"]), "repeats"),
        (lambda rows: first(rows, "test").update(twin=first(rows, "train", "s_only")["text"]), "leaks"),
        (lambda rows: first(rows, "test").update(twin=first(rows, "test")["text"]), "bad_twins"),
    ],
)
def test_one_bad_row_is_found(damaged, damage, field):
    found = damaged(damage)
    assert len(getattr(found, field)) == len(found.faults) == 1


def test_uneven_partitions_are_found(damaged):
    assert damaged(lambda rows: rows.pop()).faults == ["the partitions of a fold differ in size"]


def test_a_word_that_gives_t_away_fails_the_command(cli, tmp_path):
    leaky = TOY_GRAMMAR.replace("NUM=?n] 'us'", "NUM=?n] 'them' 'all'")
    code, printed = cli("audit", "--task-dir", toy_task(tmp_path / "tasks", leaky), "--tasks", "toy")
    assert code == 1
    for baseline in ("words", "length", "1-2-grams"):
        assert f"toy: a classifier on {baseline} alone finds t in 100.0% of rows" in printed


def test_sentences_too_long_to_parse_are_refused_at_once(cli, tmp_path):
    wordy = TOY_GRAMMAR.replace("'often'", "'often' " * 70)
    code, printed = cli("audit", "--task-dir", toy_task(tmp_path / "tasks", wordy), "--tasks", "toy")
    assert code == 1 and "has a sentence of 74 words" in printed


def test_a_parse_that_never_ends_is_given_up(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("pib_bench.tasks.audit.parsing.MAX_SECONDS", 0.2)
    endless = TOY_GRAMMAR + "Spare[D=0] -> 'us'\nSpare[D=[X=?d]] -> Spare[D=?d]\n"
    code, printed = cli("audit", "--task-dir", toy_task(tmp_path / "tasks", endless), "--tasks", "toy")
    assert code == 1 and "without adding a word" in printed
