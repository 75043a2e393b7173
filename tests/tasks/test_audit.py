"""The audit passes the built-in tasks, and finds each kind of fault in damaged ones."""

import re
from dataclasses import replace
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from helpers import TASK, TOY_GRAMMAR, toy_task
from pib_bench import audit, list_tasks
from pib_bench._util.processes import process_pool
from pib_bench.results.partitions import PARTITIONS, SPLIT_NAMES
from pib_bench.tasks.audit.checks import audit_rows
from pib_bench.tasks.rows import load_rows


def with_fewer_rows(rows):
    """Keep 2,000 of a synthetic partition's 100,000 training rows, after checking that no text repeats."""
    assert pc.count_distinct(rows.table["text"]).as_py() == len(rows.table)
    tables = []
    for split, partition in product(SPLIT_NAMES, PARTITIONS):
        condition = (pc.field("fold") == split) & (pc.field("partition") == partition)
        tables.append(rows.table.filter(condition).slice(0, 2000))
    return replace(rows, table=pa.concat_tables(tables))


def test_a_built_in_task_of_each_grammar_and_shortcut_passes(all_rows):
    # The manifest pins every task's rows, and a release audits them all.
    names = ["gap-base-lexical", "gap-hard-none", "gap-hard-tense", "npi-length", "npi-lexical"]
    names += ["sva-base-plural", "sva-hard-agreement", "synthetic-adj-dupl", "synthetic-first-last"]
    results = {}
    for name in names:
        rows = all_rows[name]
        result = audit_rows(with_fewer_rows(rows) if rows.task.synthetic else rows)
        assert result.task == name
        assert result.faults == [], name
        assert result.agreement == 1, name
        assert result.shortcuts, name
        assert bool(result.warnings) == name.startswith(("gap", "npi")), name
        results[name] = result

    declared = results["gap-hard-none"]
    assert declared.warnings[0].startswith("known limit")
    assert declared.places.accuracy == pytest.approx(1, abs=0.0005)
    undeclared = replace(declared, places=replace(declared.places, known=False))
    assert "word positions" in undeclared.faults[0]
    assert "100.0%" in undeclared.faults[0]


def test_a_worker_process_gives_the_same_audit(tmp_path, monkeypatch):
    folder = toy_task(tmp_path / "tasks")
    monkeypatch.setattr("pib_bench.tasks.audit.checks.process_pool", lambda _: process_pool(1, apart=True))
    from_worker = audit("toy", task_dir=folder)
    (rows,) = load_rows(list_tasks("toy", task_dir=folder))
    assert from_worker == [audit_rows(rows)]


@pytest.fixture
def audit_after(all_rows):
    """Call it with a function that damages a list of rows, to audit the damaged task."""

    def audit_damaged_rows(damage):
        rows = all_rows[TASK].table.to_pylist()
        damage(rows)
        return audit_rows(replace(all_rows[TASK], table=pa.Table.from_pylist(rows)))

    return audit_damaged_rows


def find_row(rows, split, partition="both", index=0):
    return [row for row in rows if (row["fold"], row["partition"]) == (split, partition)][index]


@pytest.mark.parametrize(
    ("column", "new_value", "field"),
    [
        ("text", lambda _: "The son of the king thanks the nun.", "mislabelled"),
        ("text", lambda rows: find_row(rows, "test", index=1)["text"], "repeats"),
        ("twin", lambda rows: find_row(rows, "train", "s_only")["text"], "leaks"),
        ("twin", lambda rows: find_row(rows, "test")["text"], "bad_twins"),
    ],
)
def test_one_bad_row_is_found(audit_after, column, new_value, field):
    result = audit_after(lambda rows: find_row(rows, "test").update({column: new_value(rows)}))
    assert len(getattr(result, field)) == 1
    assert len(result.faults) == 1


def test_unbalanced_partitions_are_found(audit_after):
    result = audit_after(lambda rows: rows.pop())
    assert not result.balanced
    (fault,) = result.faults
    assert "differ in size" in fault


def test_a_word_that_predicts_the_label_fails_the_command(cli, tmp_path):
    leaky = TOY_GRAMMAR.replace("NUM=?n] 'us'", "NUM=?n] 'them' 'all'")
    code, printed = cli("audit", "--task-dir", toy_task(tmp_path / "tasks", leaky), "--tasks", "toy")
    assert code == 1
    for baseline in ("words", "length", "1-2-grams"):
        assert re.search(rf"^toy: .* {baseline} alone .* 100\.0%", printed, re.MULTILINE)


def test_sentences_too_long_to_parse_are_refused_at_once(cli, tmp_path):
    wordy = TOY_GRAMMAR.replace("'often'", "'often' " * 70)
    code, printed = cli("audit", "--task-dir", toy_task(tmp_path / "tasks", wordy), "--tasks", "toy")
    assert code == 1
    assert "has a sentence of 74 words" in printed


def test_a_parse_that_never_ends_times_out(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("pib_bench.tasks.audit.parsing.MAX_SECONDS", 0.2)
    endless = TOY_GRAMMAR + "Spare[D=0] -> 'us'\nSpare[D=[X=?d]] -> Spare[D=?d]\n"
    code, printed = cli("audit", "--task-dir", toy_task(tmp_path / "tasks", endless), "--tasks", "toy")
    assert code == 1
    assert "without adding a word" in printed
