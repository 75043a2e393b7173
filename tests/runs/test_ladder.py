"""The ladder: its count by hand, its rules of stopping, and its runs against plain sweep runs."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import TASK, figures, filed_entry, lstm_entry, saved_entry, variant
from made_up_ladders import QUICK, RUNGS, SMALL, TINY, ladder, made_up_ladders, rung, searched
from pib_bench import PibBenchError, compare, evaluate, explain, load_protocol, merge, read_entry, report
from pib_bench.leaderboard.board import make_board
from pib_bench.leaderboard.comparison_text import conclusion
from pib_bench.leaderboard.validate import validate
from pib_bench.models.backbone import ModelSpec
from pib_bench.models.loading import load_backbone
from pib_bench.reporting.breakdown import error_curve
from pib_bench.reporting.ladder_text import ladder_answer
from pib_bench.reporting.seed_agreement import by_seed
from pib_bench.reporting.tables import needed_text
from pib_bench.results.metrics import CounterexamplesNeeded
from pib_bench.results.records import Rung, RunId
from pib_bench.runs.aggregate import geometric_mean_count
from pib_bench.runs.calibration import chosen_learning_rate
from pib_bench.runs.execution import run_job
from pib_bench.runs.kind import Conditions
from pib_bench.runs.ladder import LADDER, ladder_count, ladder_metrics
from pib_bench.runs.registry import make_job, task_runs
from pib_bench.runs.summary import make_entry
from pib_bench.runs.verdicts import verdict_of


@pytest.mark.parametrize(
    ("rungs", "expected"),
    [
        (ladder(0.05), (0, 0, 0)),
        # Halfway from 5 to 9 on a log scale is 6.7, less the 1 that was added.
        (ladder(1, 1, 0.2, 0), (6, 5, 8)),
        # 6% and 18% are out of order, and both become 12%: a fifth of the way from 5 to 9.
        # The range starts at the first crossing.
        (ladder(1, 0.06, 0.18, 0.02), (5, 1, 8)),
        # 2% and 14% both become 8%, so the crossing lies before them. The range ends at the last.
        (ladder(1, 0.02, 0.14, 0), (2, 1, 8)),
        (ladder(*[0.5] * 10), (None, 513, None)),
        # 90% of the way from 3 to 5.
        ([rung(0, 0), rung(2, 0, fitted=False), rung(4, 0)], (4, 0, 4)),
        ([rung(0, 0), rung(2, 0, both=0.3), rung(4, 0)], (4, 0, 4)),
        ([rung(0, 1), Rung(counterexamples=2, fitted=False), rung(4, 0)], (4, 3, 4)),
    ],
)
def test_the_count_is_that_worked_out_by_hand(rungs, expected):
    found = ladder_count(rungs)
    assert (found.count, found.least, found.most) == expected


@given(st.lists(st.floats(0, 1), min_size=1, max_size=10), st.data())
def test_failing_never_lowers_a_count_and_scores_as_the_shortcut_does(errors, data):
    rungs, place = ladder(*errors), data.draw(st.integers(0, len(errors) - 1))
    count, run = RUNGS[place], lstm_entry().runs[0]

    def summary(changed):
        changed = [*rungs[:place], changed, *rungs[place + 1 :]]
        return ladder_metrics([run.model_copy(update={"rungs": changed})], QUICK.settings)

    kept_shortcut = summary(rung(count, 1))
    for failed in (rung(count, 0, fitted=False), rung(count, 0, both=1)):
        found = summary(failed)
        fewest = found.get("imputed_count") or found["counterexamples_needed"].fewest()
        assert fewest >= max(ladder_count(rungs).fewest(), count + 1)
        assert found["mean_f"] == pytest.approx(kept_shortcut["mean_f"])


def test_a_rung_that_was_not_run_counts_as_the_one_below_and_seeds_join_on_a_log_scale():
    runs = [
        lstm_entry().runs[0].model_copy(update={"seed": seed, "rungs": rungs})
        for seed, rungs in enumerate([ladder(0), [rung(0, 1), rung(8, 1), rung(16, 0)]])
    ]
    found = ladder_metrics(runs, QUICK.settings)
    assert found["mean_f"] == pytest.approx((16 + 4 * 2 / 3) / 20)
    assert [(rate.counterexamples, rate.errors["s_only"]) for rate in found["rates"]] == [
        *((count, 0.5) for count in (0, 8)),
        (16, 0),
    ]
    assert [len(rate.runs) for rate in found["rates"]] == [2, 1, 1]
    # The second seed needs 15, and the root of 1 x 16 is 4.
    assert found["counterexamples_needed"] == CounterexamplesNeeded(count=3, least=0, most=16)


@pytest.mark.parametrize(
    ("errors", "run"),
    [
        ({0: 0.05}, [0]),
        ({0: 0.1, 2: 0.1}, [0, 2]),
        ({0: 0.4, 2: 0.3, 4: 0}, [0, 2, 4]),
        ({0: 1, 32: 0.9, 64: 0}, [0, 32, 64]),
        ({0: 1, 8: 0.5, 16: 0, 32: 0}, [0, 8, 16, 32]),
        # Near the bar, one more rung on that side.
        ({0: 1, 32: 0.9, 64: 0.08, 128: 0.08}, [0, 32, 64, 128]),
        ({0: 1, 16: 0.15, 32: 0.15, 64: 0}, [0, 16, 32, 64]),
        ({0: 1, **dict.fromkeys(RUNGS[1:], 0)}, [0, 2, 4, 8, 16, 32]),
        (dict.fromkeys(RUNGS, 1), [0, 32, 64, 128, 256, 512]),
    ],
)
def test_only_validation_rows_choose_the_rungs(errors, run):
    for tested in (0, 1):
        found = searched(lambda count: rung(count, tested, checked=errors[count]))  # noqa: B023
        assert [one.counterexamples for one in found] == run


@given(st.integers(0, 10), st.sampled_from(RUNGS), st.sampled_from(["fit", "validation", "test"]))
def test_no_way_of_failing_shortens_the_search_to_a_lower_count(step, failing, way):
    def honest(count):
        return rung(count, RUNGS.index(count) < step)

    def with_failure(count):
        bad = rung(count, 0, both=0.2).confusion
        change = {
            "fit": {"fitted": False},
            "validation": {"validation": bad},
            "test": {"confusion": bad, "validation": rung(count, 0).validation},
        }
        return honest(count).model_copy(update=change[way] if count == failing else {})

    assert ladder_count(searched(with_failure), 512).fewest() >= ladder_count(searched(honest), 512).fewest()


def test_a_seed_that_fails_counts_in_the_curve_as_one_that_keeps_the_shortcut():
    entry = made_up_ladders("m", [2] * 20)
    lost = searched(lambda count: Rung(counterexamples=count, fitted=False))
    more = [run.model_copy(update={"seed": 2} | ({"rungs": lost} if run.rungs else {})) for run in entry.runs]
    both = make_entry(
        entry.model_copy(update={"protocol": QUICK.model_copy(update={"seeds": [1, 2]})}),
        [*entry.runs, *more],
    )
    assert error_curve(both).points == list(zip(RUNGS, [1, 1, *[0.5] * 8], strict=True))
    assert both.overall.unlearned_runs == 20 * len(lost)


def test_a_rung_that_was_not_fit_sends_the_search_up():
    found = searched(lambda count: rung(count, count == 0, fitted=count != 32))
    assert [one.counterexamples for one in found] == [0, 32, 64]


@given(st.lists(st.integers(0, 100), min_size=10, max_size=10))
def test_the_search_gives_the_count_that_all_rungs_would(points):
    every = ladder(*(point / 100 for point in sorted(points, reverse=True)))
    assert ladder_count(searched(lambda count: every[RUNGS.index(count)])) == ladder_count(every)


def unrelated(counts):
    return {f"task-{number}": needed for number, needed in enumerate(counts)}


def test_the_headline_is_a_geometric_mean_with_students_interval():
    tasks = [CounterexamplesNeeded(count=count, least=0, most=None) for count in (0, 3, 15)]
    # 0, 2 and 4 doublings: a mean of 2, and 4.303 x 2 / sqrt(3) = 4.968 either side.
    found = geometric_mean_count(unrelated(tasks))
    assert (found.count, found.interval) == (3, (0, pytest.approx(2**6.968 - 1, abs=0.2)))


def test_one_seeds_interval_covers_the_mean_over_all_seeds():
    rng = np.random.default_rng(0)
    means = rng.normal(5, 0.3, 20)
    truth, held = 2 ** means.mean() - 1, 0
    for _ in range(200):
        counts = np.round(2 ** rng.normal(means, 0.8) - 1)
        low, high = geometric_mean_count(
            unrelated(CounterexamplesNeeded(count=n, least=0, most=None) for n in counts)
        ).interval
        held += low <= truth <= high
    assert held >= 186


def test_each_task_has_its_own_seed_but_other_sweeps_keep_their_runs(all_rows):
    def job(task, protocol, kind="mdl_s", model="encoder"):
        return make_job(RunId(task=task, kind=kind, seed=1), all_rows[task], protocol, model)

    old = load_protocol("quick@2")
    assert job(TASK, QUICK).seed != job("npi-plural", QUICK).seed
    assert job(TASK, old).seed == job("npi-plural", old).seed == 1
    assert job(TASK, QUICK, model="prompt").content_hash() == job(TASK, old, model="prompt").content_hash()
    for case in ({"synthetic": True}, {"table": True}):
        assert QUICK.settings_for("encoder", **case).recipe() == old.settings_for("encoder", **case).recipe()
    kinds = [run.kind for run in task_runs(QUICK, "encoder", TASK, all_rows[TASK].task)]
    assert kinds == ["mdl_s", "mdl_t", "ladder"]


def test_a_rung_is_the_very_sweep_run_and_test_rows_steer_nothing(bert, all_rows):
    backbone = load_backbone(ModelSpec(str(bert)), torch.device("cpu"))
    job = make_job(RunId(task=TASK, kind="ladder", seed=1), all_rows[TASK], TINY, "encoder")
    run = run_job(backbone, job, 1e-3, "0" * 64)
    assert LADDER.has_expected_size(run, Conditions(TINY, "encoder", all_rows[TASK].task))
    last = run.rungs[-1]
    assert last.counterexamples == 8
    sweep = make_job(RunId(task=TASK, kind="sweep", seed=1, rate=8 / 64), all_rows[TASK], TINY, "encoder")
    tests = {part: texts[: sum(last.confusion[part])] for part, texts in sweep.tests.items()}
    alone = run_job(backbone, replace(sweep, tests=tests), 1e-3, "0" * 64)
    assert (alone.confusion, alone.fitted) == (last.confusion, last.fitted)
    other = run_job(
        backbone,
        replace(job, tests={p: job.train.texts[: len(t)] for p, t in job.tests.items()}),
        1e-3,
        "0" * 64,
    )
    assert [one.validation for one in other.rungs] == [one.validation for one in run.rungs]
    assert other.trained_rows == run.trained_rows


def test_ladders_resume_shard_and_report(bert, new_cache, capsys):
    options = {"protocol": TINY, "tasks": [TASK, "npi-plural"]}
    whole = evaluate(bert, **options, output="whole.json")
    assert " ".join(capsys.readouterr().out.split()).endswith(" ".join(ladder_answer(whole)))
    new_cache()
    for number in (1, 2):
        evaluate(bert, **options, shard=f"{number}/2", output=f"{number}.json", quiet=True)
    assert (
        figures(merge(["1.json", "2.json"], save=False))
        == figures(whole)
        == figures(read_entry("whole.json"))
    )
    assert "Error by rung" in report(whole, formats=[])[0].read_text()
    assert list(whole.to_pandas("rates").counterexamples[:4]) == [0, 2, 4, 8]


@pytest.mark.parametrize("count", [0, 2, 8])
def test_explain_looks_at_the_model_of_a_rung(bert, count):
    quiet = {"protocol": TINY, "save": False, "quiet": True}
    entry = evaluate(bert, tasks=TASK, **quiet)
    (found,) = (one for run in entry.runs for one in run.rungs if one.counterexamples == count)
    from pib_bench.explain.fine_tuning import FineTuning

    seen = []
    with pytest.MonkeyPatch.context() as patch:
        original = FineTuning.sentences
        patch.setattr(FineTuning, "sentences", lambda self: seen.append(self) or original(self))
        explained = explain.saliency(bert, TASK, counterexamples=count, rows=1, **quiet)
    assert explained.tuning.rate == count / 64
    for part, (zeros, ones) in found.confusion.items():
        assert sum(seen[0].classifier.predict(seen[0].job.tests[part][: zeros + ones])) == ones


def test_calibration_gives_up_alike_in_any_order_of_its_runs(bert, new_cache):
    calibration = {"tasks": [TASK, "npi-plural"], "rows": 160, "give_up": 1.1, "close": 1.05}
    protocol = variant(
        "demo@3", SMALL | {"learning_rates": [1e-3, 30.0]}, calibration=calibration, tasks=[TASK]
    )
    found = []
    for shard in ("1/3", "3/3"):
        new_cache()
        entry = evaluate(bert, protocol=protocol, shard=shard, save=False, quiet=True)
        found.append([run.model_dump(exclude={"seconds"}) for run in entry.runs if run.kind == "calibration"])
    assert found[0] == found[1] and entry.learning_rate == 1e-3
    for first, second in zip(found[0][::2], found[0][1::2], strict=True):
        assert second["bits_limit"] == pytest.approx(1.1 * sum(first["block_bits"]), abs=1e-3)
        assert sum(second["block_bits"][:-1]) <= second["bits_limit"] < sum(second["block_bits"])
        assert second["trained_rows"] < first["trained_rows"]


@pytest.mark.parametrize(
    ("model", "before", "now"),
    # RoBERTa's codes are 10% longer at 3e-5. MiniLM's are 11% longer, but there it learns one task fewer.
    [
        ("t5-small", 1e-3, 3e-4),
        ("roberta-base", 1e-4, 3e-5),
        ("bert-base-uncased", 1e-4, 1e-4),
        ("L6-v2", 1e-4, 1e-4),
    ],
)
def test_calibration_prefers_the_gentler_of_two_close_rates(model, before, now):
    entry = filed_entry(model, 2)
    assert [chosen_learning_rate(one, "encoder", entry.runs) for one in (entry.protocol, QUICK)] == [
        before,
        now,
    ]


def test_the_board_and_compare_go_by_the_count():
    steps = [2 + n % 5 for n in range(20)]
    changes = {"middle": 0, "same": None, "high": 2, "low": -2}
    entries = {
        name: made_up_ladders(name, steps[::-1] if change is None else [step + change for step in steps])
        for name, change in changes.items()
    }
    (table,) = make_board(entries).tables
    assert [(row.entry, row.group) for row in table.rows] == [
        ("low", 1),
        ("middle", 2),
        ("same", 2),
        ("high", 3),
    ]
    assert [row.ranks for row in table.rows] == [(1, 1), (2, 3), (2, 3), (4, 4)]
    # A fifth of the tasks drop the shortcut at each of the rungs 4 to 64.
    assert table.rows[1].curve == list(zip(RUNGS, [1, 1, 0.8, 0.6, 0.4, 0.2, 0, 0, 0, 0], strict=True))
    counts = {
        name: [task.counterexamples_needed.count for task in entries[name].tasks.values()] for name in changes
    }
    gaps = np.log2(np.add(counts["middle"], 1)) - np.log2(np.add(counts["high"], 1))
    both = compare([entries["middle"], entries["high"]], latex="c.tex", figure="c.svg", quiet=True)
    pair, polarity = both.pairs[0], round(math.prod(n + 1 for n in counts["high"][9:13]) ** (1 / 4) - 1)
    assert both.needed_by_group["Grammar: polarity"]["lstm+high"].count == polarity
    assert f"& {polarity} " in Path("c.tex").read_text() and "lstm+high" in Path("c.svg").read_text()
    found = pair.differences["counterexamples_needed"]
    assert found.a == pytest.approx(math.prod(n + 1 for n in counts["middle"]) ** (1 / 20) - 1)
    assert found.difference == pytest.approx(gaps.mean())
    assert found.interval[0] < found.difference < found.interval[1]
    assert conclusion(pair).startswith(
        "lstm+middle needs fewer counterexamples than lstm+high to stop accepting the shortcut alone: "
        "15 against 60"
    )


def test_many_tasks_that_tie_as_the_hardest_are_only_named():
    hardest = ladder_answer(made_up_ladders("model", [3] * 15 + [10] * 5))[1]
    assert hardest.startswith("The hardest shortcuts tie, in 5 tasks: sva-base-plural, sva-hard-")


def test_validation_holds_a_ladder_to_its_stopping_rule():
    entry = made_up_ladders("model", [3] * 19 + [10])
    assert validate(saved_entry(entry), folder=None).overall.counterexamples_needed.interval
    # 8^0.95 x 514^0.05 is 9.85.
    first, hardest, _ = ladder_answer(entry)
    assert "needs at least 9 counterexamples" in first and "in 1, no rung that was run was enough" in first
    assert "(513 or more in sva-hard-plural" in hardest
    place = next(n for n, run in enumerate(entry.runs) if run.rungs)
    rungs = entry.runs[place].rungs
    for changed in (rungs[:-1], [*rungs, rung(64, 0, t_only=False)], [rungs[0], *rungs[2:]]):
        runs = [
            run.model_copy(update={"rungs": changed}) if n == place else run
            for n, run in enumerate(entry.runs)
        ]
        with pytest.raises(PibBenchError, match="does not have the protocol's numbers of rows"):
            validate(saved_entry(make_entry(entry, runs)), folder=None)


def test_a_headline_with_unsolved_tasks_is_a_lower_bound():
    beyond = CounterexamplesNeeded(count=None, least=513, most=None)
    assert needed_text(geometric_mean_count(unrelated([beyond] * 5))) == "513 or more"
    mixed = geometric_mean_count(unrelated([beyond, *[CounterexamplesNeeded(count=3, least=3, most=4)] * 6]))
    # The seventh root of 514 * 4 ** 6, less one.
    assert mixed.most is None and needed_text(mixed).startswith("7 or more (")


def rung_missing_t_only(count, error, missed):
    found = rung(count, error)
    return found.model_copy(update={"confusion": found.confusion | {"t_only": (missed, 50 - missed)}})


@pytest.mark.parametrize(
    ("seeds", "verdict", "worst"),
    [
        ([[(0, 1, 50), (4, 1, 50), (8, 0, 45), (16, 0, 30), (32, 0, 0)]], "conjunction", 0.1),
        ([[(0, 1, 50), (4, 1, 50), (8, 0, 5), (16, 0, 50)]], "target", 0.9),
        # No rung is enough, so the last one speaks.
        ([[(0, 1, 50), (512, 0.3, 0)]], "target", 0.7),
        # Each seed is judged at its own count: the first at 8, and the second at 16.
        ([[(0, 1, 50), (8, 0, 50), (16, 0, 10)], [(0, 1, 50), (16, 0, 20), (32, 0, 0)]], "conjunction", 0.3),
    ],
)
def test_a_task_is_judged_at_its_count(seeds, verdict, worst):
    runs = [
        lstm_entry().runs[0].model_copy(update={"seed": n, "rungs": [rung_missing_t_only(*r) for r in rungs]})
        for n, rungs in enumerate(seeds)
    ]
    found = ladder_metrics(runs, QUICK.settings)
    assert (found["verdict"], found["worst_accuracy"]) == (verdict, pytest.approx(worst))


def test_two_real_seeds_are_each_judged_at_their_own_count():
    entry = filed_entry("t5-small", 3)
    for name, seeds in by_seed(entry).items():
        task = entry.tasks[name]
        assert task.verdict_rungs == [seed.counterexamples_needed.most for seed in seeds]
        assert task.worst_accuracy == pytest.approx(np.mean([seed.worst_accuracy for seed in seeds]))
        assert all(rate.verdict == verdict_of(rate.errors) for rate in task.rates)
    # The first seed errs on 18% of t_only at 128, and the second on all of it at 64.
    assert (
        "npi-length & 68 (33 to 128) & 128, 64 & needs both & 59" in report(entry, formats=())[3].read_text()
    )


def test_a_comparison_marks_a_count_that_is_a_lower_bound(capsys):
    (pair,) = compare(made_up_ladders("a", [3] * 20), made_up_ladders("b", [4] * 19 + [10])).pairs
    assert pair.ladders.lower_bounds == ["b"] and "7 against 18 or more, which at face" in conclusion(pair)
    assert capsys.readouterr().out.count("18 or more") >= 2


def test_a_stored_verdict_of_the_last_rung_is_computed_anew_and_reported():
    stored = filed_entry("bert-base-uncased", 3).model_dump(mode="json") | {"schema_version": 4}
    # It errs on all of t_only with 8 counterexamples, which are enough, and follows t only with 32.
    stored["tasks"]["gap-hard-tense"] |= {"verdict": "target", "worst_accuracy": 1}
    del (
        stored["tasks"]["gap-hard-tense"]["verdict_rungs"],
        stored["tasks"]["gap-hard-tense"]["verdict_errors"],
    )
    stored["overall"]["verdicts"]["conjunction"] = 11
    Path("e.json").write_text(json.dumps(stored))
    entry = validate("e.json")
    task = entry.tasks["gap-hard-tense"]
    assert (task.verdict, task.worst_accuracy, entry.overall.verdicts["conjunction"]) == (
        "conjunction",
        0,
        13,
    )
    page, _, _, verdicts = (path.read_text() for path in report(entry, "out", formats=()))
    assert "gap-hard-tense: 7 (5 to 8), with a t_only error of 100%" in page
    assert "gap-hard-tense & 7 (5 to 8) & 8 & needs both & 100" in verdicts and "Superseded" not in page


def test_the_table_of_runs_has_a_row_for_each_rung():
    entry = made_up_ladders("m", [3] * 20)
    frame, run = entry.to_pandas("runs"), next(run for run in entry.runs if run.rungs)
    rows = frame[(frame.kind == "ladder") & (frame.task == run.task)]
    assert rows.s_only_error.tolist() == [
        r.confusion["s_only"][1] / sum(r.confusion["s_only"]) for r in run.rungs
    ]
    assert frame.trained_rows.sum() == entry.cost.trained_rows and rows.verdict.notna().all()
