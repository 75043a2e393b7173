"""The audit's count of the rows that a user's grammar can generate, and of those that protocols need."""

from dataclasses import replace
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from helpers import TASK, TOY_DECLARATION, toy_task
from pib_bench import PibBenchError, audit, load_protocol
from pib_bench.results.partitions import PARTITIONS
from pib_bench.runs.registry import make_job, task_runs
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


def small_task_folder(tmp_path, rows, distinct=()):
    declaration = TOY_DECLARATION.replace(', "lexicon.fcfg"', "").replace('"N", "Vt"', '"N"')
    declaration = declaration.replace("train = 80, validation = 40, test = 40", rows)
    return toy_task(tmp_path / "t", GRAMMAR, f"distinct = {list(distinct)}\n{declaration}")


@pytest.mark.parametrize(("train", "smoke"), [(32, "served"), (31, "set rows")])
def test_the_audit_counts_rows_and_names_the_protocols_that_have_enough(tmp_path, train, smoke):
    (result,) = audit(
        "toy", task_dir=small_task_folder(tmp_path, f"train = {train}, validation = 8, test = 16")
    )
    statuses = {name: fit.status for name, fit in result.capacity.protocols.items()}
    assert result.capacity.most_rows == 100
    assert statuses == {"smoke": smoke} | dict.fromkeys(
        ["demo", "quick", "two-sided", "standard", "paper"], "too few sentences"
    )
    # The order of "then" and "too" is the label. In a user's task, that is only a warning.
    assert result.places.accuracy == 1
    assert "word positions" in result.warnings[0]
    assert not any("word positions" in fault for fault in result.faults)


def test_the_error_for_a_small_grammar_says_which_protocols_it_is_enough_for(cli, tmp_path):
    folder = small_task_folder(tmp_path, "train = 60, validation = 20, test = 20", distinct=["N"])
    code, printed = cli("audit", "--task-dir", folder, "--tasks", "toy")
    assert code == 1
    assert "ran out" in printed
    assert "at most 100 rows" in printed
    assert "smoke needs 32 train, 1 validation, 16 test: the grammar has them" in printed


@pytest.mark.parametrize("name", ["smoke", "quick", "paper"])
def test_rows_needed_is_exactly_what_a_protocol_draws(all_rows, name):
    protocol = load_protocol(name).model_copy(update={"seeds": [1]})
    source = all_rows[TASK]
    groups = {
        (split, partition): source.table.filter(
            (pc.field("fold") == split) & (pc.field("partition") == partition)
        )
        for split, partition in product(("train", "validation", "test"), PARTITIONS)
    }

    def make_jobs_with(sizes):
        table = pa.concat_tables(group.slice(0, sizes[split]) for (split, _), group in groups.items())
        for run in task_runs(protocol, "encoder", TASK, source.task):
            make_job(run, replace(source, table=table), protocol, "encoder")

    needed = rows_needed(protocol).model_dump()
    make_jobs_with(needed)
    for split, count in needed.items():
        if count > 1:
            with pytest.raises(PibBenchError, match="are needed"):
                make_jobs_with(needed | {split: count - 1})
