"""What the audit says of the rows that a user's grammar can give."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from helpers import TASK, TOY_DECLARATION, toy_task
from pib_bench import PibBenchError, audit, load_protocol
from pib_bench.results.partitions import PARTITIONS
from pib_bench.runs.kinds import make_job, task_runs
from pib_bench.tasks.audit.capacity import rows_needed

# Each partition has 10 * 9 sentences, since no N occurs twice. The count of derivations is 100.
GRAMMAR = """
S[OK=?ok, ADV=?a] -> Opening[ADV=?a] Clause[OK=?ok]
Opening[+ADV] -> 'often'
Opening[-ADV] -> 'now'
Clause[+OK] -> N 'then' N 'too'
Clause[-OK] -> N 'too' N 'then'
N -> 'a' | 'b' | 'c' | 'd' | 'e' | 'f' | 'g' | 'h' | 'i' | 'j'
"""


def folder_with(tmp_path, rows, distinct=()):
    declaration = TOY_DECLARATION.replace(', "lexicon.fcfg"', "").replace('"N", "Vt"', '"N"')
    declaration = declaration.replace("train = 80, validation = 40, test = 40", rows)
    return toy_task(tmp_path / "t", GRAMMAR, f"distinct = {list(distinct)}\n{declaration}")


@pytest.mark.parametrize(("train", "smoke"), [(32, "served"), (31, "set rows")])
def test_the_audit_counts_rows_and_names_the_protocols_served(tmp_path, train, smoke):
    (found,) = audit("toy", task_dir=folder_with(tmp_path, f"train = {train}, validation = 8, test = 16"))
    statuses = {name: fit.status for name, fit in found.capacity.protocols.items()}
    assert found.capacity.most_rows == 100
    assert statuses == {"smoke": smoke} | dict.fromkeys(
        ["demo", "quick", "two-sided", "standard", "paper"], "too few sentences"
    )
    # The order of "then" and "too" is t. That fails no task of a user's.
    assert found.places.accuracy == 1 and "the words' places" in found.warnings[0]
    assert not any("places" in fault for fault in found.faults)


def test_a_grammar_too_small_for_its_rows_is_told_what_it_can_serve(cli, tmp_path):
    folder = folder_with(tmp_path, "train = 60, validation = 20, test = 20", distinct=["N"])
    code, printed = cli("audit", "--task-dir", folder, "--tasks", "toy")
    assert code == 1 and "ran out" in printed and "at most 100 rows a partition" in printed
    assert "smoke needs 32 train, 1 validation, 16 test: the grammar has them" in printed


@pytest.mark.parametrize("name", ["smoke", "quick", "paper"])
def test_a_protocol_needs_just_the_rows_that_are_named(all_rows, name):
    protocol, source = load_protocol(name).model_copy(update={"seeds": [1]}), all_rows[TASK]
    cells = {
        (fold, part): source.table.filter((pc.field("fold") == fold) & (pc.field("partition") == part))
        for fold in ("train", "validation", "test")
        for part in PARTITIONS
    }

    def plan(sizes):
        table = pa.concat_tables(cell.slice(0, sizes[fold]) for (fold, _), cell in cells.items())
        for run in task_runs(protocol, "encoder", TASK, source.task):
            make_job(run, replace(source, table=table), protocol, "encoder")

    needed = rows_needed(protocol).model_dump()
    plan(needed)
    for fold in (fold for fold, rows in needed.items() if rows > 1):
        with pytest.raises(PibBenchError, match="are needed"):
            plan(needed | {fold: needed[fold] - 1})
