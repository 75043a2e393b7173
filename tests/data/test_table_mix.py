"""The training sets of a user's table, and what is concluded from their runs."""

from collections import Counter

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from helpers import lstm_entry, write_csv
from own_tables import OFTEN, load, numbered
from pib_bench import RunRecord, TableInfo, load_protocol
from pib_bench.data.table_mix import TableMixes, training_size
from pib_bench.reporting.entry.user_table import UserTableReport
from pib_bench.results.entry import TaskInfo
from pib_bench.results.partitions import PARTITIONS, TRUTH
from pib_bench.results.user_table import LabelNames
from pib_bench.runs.kind import Conditions
from pib_bench.runs.registry import make_job, task_runs
from pib_bench.runs.summary import summarize_task
from pib_bench.runs.table_protocol import protocol_for_table

LABELS = LabelNames(positive="refund", negative="other")


def table_of(rows, train, test):
    counts = {"rows": rows, "train": train, "test": test}
    return TableInfo(
        labels=LABELS, **{key: dict(zip(PARTITIONS, n, strict=True)) for key, n in counts.items()}
    )


@st.composite
def mixes(draw):
    rows = [draw(st.integers(20, 5000)) for _ in "ab"]
    rows += [draw(st.integers(0, 6) | st.integers(0, 5000)) for _ in "ab"]
    train = [int(size * draw(st.sampled_from([0.4, 0.7]))) for size in rows]
    table = table_of(rows, train, [size // 5 for size in rows])
    return TableMixes(table, training_size(table, draw(st.sampled_from([8, 64, 1280]))))


@given(mixes())
def test_the_own_rate_keeps_the_tables_proportions(found):
    rows, counts = found.table.rows, found.counts(found.own_rate)
    for part in PARTITIONS:
        exact = found.size * rows[part] / sum(rows.values())
        if exact <= found.table.train[part] and min(rows.values()) >= 20:
            assert abs(counts[part] - exact) < 1.5
    assert all(counts[kind] <= found.table.train[kind] for kind in ("s_only", "t_only"))
    assert found.own_rate in found.rates()
    assert found.rates()[0] == 0


@given(mixes())
def test_every_rate_keeps_the_labels_shares_and_only_adds_counterexamples(found):
    by_rate = [found.counts(rate) for rate in found.rates()]
    for rate, counts in zip(found.rates(), by_rate, strict=True):
        assert min(counts.values()) >= 0
        assert sum(counts.values()) == found.size
        assert (counts["s_only"] + counts["t_only"]) / found.size == rate
    assert len({counts["both"] + counts["t_only"] for counts in by_rate}) == 1
    for kind in ("s_only", "t_only"):
        assert [counts[kind] for counts in by_rate] == sorted(counts[kind] for counts in by_rate)


@given(mixes())
def test_when_balanced_the_shortcut_is_as_common_under_each_label(found):
    rows, top = found.table.rows, found.counts(found.rates()[-1])
    assume(found.can_balance and rows["both"] * rows["neither"] > rows["s_only"] * rows["t_only"])
    positive, negative = top["both"] + top["t_only"], top["s_only"] + top["neither"]
    assert abs(top["both"] / positive - top["s_only"] / negative) <= 1 / positive + 1 / negative


def jobs_of(*sizes, protocol="quick"):
    own = load(write_csv("a.csv", numbered(*sizes)), **OFTEN)
    own.require_enough()
    fitted, _ = protocol_for_table(load_protocol(protocol), "encoder", own)
    runs = task_runs(fitted, "encoder", "own-data", own.rows.task)
    return own, [make_job(run, own.rows, fitted, "encoder") for run in runs]


def kinds_in(texts):
    names = {
        "often thanks": "both",
        "the blames": "neither",
        "often blames": "s_only",
        "the thanks": "t_only",
    }
    return Counter(names[text.rpartition(" ")[0]] for text in texts)


def test_few_counterexamples_keep_the_runs_full_and_are_tested_on():
    _, jobs = jobs_of(2000, 2000, 40, 0)
    sweeps = [job for job in jobs if job.id.kind == "table_sweep"]
    # 1,280 of 4,040 rows hold 633.7 of both and 12.7 of s_only.
    assert kinds_in(sweeps[1].train.texts) == {"both": 634, "neither": 633, "s_only": 13}
    assert len(set(sweeps[1].train.texts)) == 1280
    for job in sweeps:
        assert len(job.train.texts) == 1280
        assert job.train.labels == [int("thanks" in text) for text in job.train.texts]
        assert {part: len(texts) for part, texts in job.tests.items()} == {
            "both": 400,
            "neither": 400,
            "s_only": 20,
        }


@pytest.mark.parametrize("protocol", ["quick", "paper"])
@pytest.mark.parametrize("few", [1, 2, 3, 4, 5, 21])
def test_a_few_counterexamples_of_one_kind_are_tested_and_never_trained_on_too(few, protocol):
    for kind, sizes in {"s_only": (few, 0), "t_only": (0, few)}.items():
        own, jobs = jobs_of(60, 60, *sizes, protocol=protocol)
        sweeps = [job for job in jobs if job.id.kind == "table_sweep"]
        assert sweeps
        assert (len(jobs) > len(sweeps)) == (kind == "s_only" and few == 21)
        for job in sweeps:
            assert job.tests.keys() == {"both", "neither", kind}
            assert len(job.tests[kind]) == own.sizes["test", kind] >= few // 2
            assert not set(job.train.texts) & {text for texts in job.tests.values() for text in texts}


# The rates are 10%, 22.4% and 50%, with 50, 112 and 250 rows of each kind among 1,000.
TABLE = table_of([4500, 4500, 500, 500], [600, 600, 350, 350], [900, 900, 100, 100])


def concluded(*curves, table=TABLE):
    """Summarise runs with these errors: for each seed, a (fitting, counterexample) pair at each rate."""
    found, protocol = TableMixes(table, 1000), load_protocol("quick")
    settings = protocol.settings.model_copy(update={"train_rows": 1000})
    protocol = protocol.model_copy(update={"settings": settings, "overrides": {}})
    runs = []
    for seed, curve in enumerate(curves, start=1):
        for rate, (fitting, against) in zip(found.rates()[1:], curve, strict=False):
            errors = {"both": fitting, "neither": fitting, "s_only": against, "t_only": against}
            confusion = {}
            for part, rows in table.test.items():
                wrong = round(errors[part] * rows)
                confusion[part] = (wrong, rows - wrong) if TRUTH[part].t else (rows - wrong, wrong)
            made = {"task": "own-data", "kind": "table_sweep", "seed": seed, "rate": rate}
            tested = {part: counts for part, counts in confusion.items() if sum(counts)}
            runs.append(RunRecord(**dict(RECORD) | made | {"confusion": tested}))
    info = TaskInfo(content_hash="", synthetic=False, built_in=False, has_t_only=True, table=table)
    task = summarize_task(runs, Conditions(protocol, "lstm", info))
    entry = ENTRY.model_copy(update={"runs": runs, "protocol": protocol})
    return task.finding, " ".join(UserTableReport(entry, task, found).conclusions())


ENTRY = lstm_entry()
RECORD = next(run for run in ENTRY.runs if run.kind == "sweep")


@pytest.mark.parametrize(
    ("curve", "verdict", "hard", "words"),
    [
        ([(0.02, 0.6), (0.03, 0.3), (0.05, 0.05)], "shortcut", False, "takes the shortcut"),
        ([(0.1, 0.8), (0.2, 0.6), (0.35, 0.35)], "shortcut", True, "The task is hard"),
        ([(0.3, 0.29), (0.3, 0.3), (0.3, 0.3)], "no_shortcut", True, "The task is hard"),
        ([(0.02, 0.3), (0.02, 0.3), (0.02, 0.28)], "hard_rows", False, "vague or wrong labels"),
        ([(0.15, 0.13), (0.15, 0.15), (0.15, 0.15)], "no_shortcut", False, "little to gain"),
        ([(0.1, 0.15), (0.1, 0.1), (0.1, 0.1)], "unclear", False, "label more rows that are 'other' with"),
        ([(0.5, 0.45), (0.5, 0.5), (0.5, 0.5)], "unclear", True, "cannot be told from guessing"),
    ],
)
def test_verdicts(curve, verdict, hard, words):
    finding, said = concluded(curve)
    assert (finding.verdict, finding.hard_task, finding.rate) == (verdict, hard, 0.1)
    assert words in said
    assert finding.gaps["s_only"].difference == pytest.approx(curve[0][1] - curve[0][0])


def test_rows_to_add_by_hand():
    # 112 of 500 is the share of 1,299 beside 4,500, which is 799 more than the table has. Half is 4,000 more.
    finding, said = concluded([(0, 0.6), (0, 0.3), (0, 0)])
    need = finding.rows_to_add["s_only"]
    # The gap reaches 0.1 two thirds of the way: 800 ** (1 / 3) * 4001 ** (2 / 3) - 1.
    assert (need.least, need.count, need.most) == (800, 2339, 4000)
    assert finding.rows_to_add["t_only"] == need
    assert "Add about 2,339 rows that are 'other' with the shortcut (800 to 4,000)" in said


def test_a_run_that_guesses_has_not_closed_the_gap():
    need = concluded([(0, 0.6), (0, 0.6), (0.5, 0.5)])[0].rows_to_add["s_only"]
    assert (need.count, need.least, need.most) == (None, 4001, None)


def test_a_gap_that_never_closes_names_the_most_that_was_tried_whatever_the_luckiest_seed_did():
    _, said = concluded([(0, 0.9), (0, 0.7), (0, 0.4)], [(0, 0.5), (0, 0.05), (0, 0)])
    assert "A share like 4,000 more was the most tried" in said


def test_a_gap_must_show_in_every_seed():
    finding, said = concluded([(0.02, 0.7)] * 3, [(0.02, 0.02)] * 3)
    assert finding.verdict == "unclear"
    assert "The seeds disagree" in said


def test_a_side_without_rows_stays_unknown_and_is_the_one_to_label():
    table = table_of([4500, 4500, 500, 0], [3150, 3150, 350, 0], [900, 900, 100, 0])
    finding, said = concluded([(0.01, 0.01)] * 4, table=table)
    assert finding.verdict == "unclear"
    assert list(finding.gaps) == ["s_only"]
    assert "or 'refund' without the shortcut." in said.partition("label more rows")[2]


def test_a_gap_that_outlasts_repeated_rows_is_still_the_shortcuts():
    table = table_of([4500, 4500, 60, 60], [900, 900, 24, 24], [900, 900, 30, 30])
    finding, said = concluded([(0, 0.9)] * 4, table=table)
    assert finding.verdict == "shortcut"
    assert "The 24 to train on are too few to say how many" in said


def test_a_sample_of_a_large_table_gives_no_count_of_rows_to_add():
    table = table_of([4500, 4500, 500, 500], [3150, 3150, 350, 350], [900, 900, 100, 100])
    finding, said = concluded([(0, 0.6), (0, 0.3), (0, 0)], table=table)
    assert (finding.verdict, finding.rows_to_add) == (
        "shortcut",
        {},
    )
    assert "holds for 1,000 of your rows" in said


@pytest.mark.parametrize(
    ("seeds", "has_opposite_gaps", "is_the_finding"),
    [
        ([(0.3, 0.03)], True, True),
        ([(0.05, 0.04)], False, False),
        ([(0.03, 0.3)], False, False),
        ([(0.45, 0), (0.05, 0.06)], True, False),
    ],
)
def test_a_clear_gap_in_the_opposite_direction_is_named(seeds, has_opposite_gaps, is_the_finding):
    _, said = concluded(*([errors] * 3 for errors in seeds))
    assert said.count("in the opposite direction") == 2 * has_opposite_gaps
    assert ("opposite of taking the shortcut" in said) == is_the_finding
    assert ("as a sign of 'other'" in said) == is_the_finding
