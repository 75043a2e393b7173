"""Choosing a suite, and what the extended one leaves as it was."""

import pytest

from helpers import TOY_DECLARATION, another_run, made_up_entry, saved_entry, toy_task
from pib_bench import PibBenchError, leaderboard, list_tasks
from pib_bench.data.selection import select
from pib_bench.leaderboard.board import make_board
from pib_bench.reporting.entry_text import caveats
from pib_bench.results.parts import DatasetInfo
from pib_bench.runs.summary import make_entry
from pib_bench.tasks.release import manifest

FIRST = manifest.release_of("1.0.0").tasks
PAPER = [name for name, task in FIRST.items() if not task.synthetic]


def names(patterns=None, **options):
    return [task.name for task in list_tasks(patterns, **options)]


def test_defaults_and_globs_give_what_they_gave_in_the_first_version():
    assert names() == names("*") == list(FIRST)
    assert [task.name for task in select({"data": None}, None, None).tasks] == names("paper") == PAPER
    assert names("*-none") == ["gap-hard-none"]


def test_the_extended_suite_is_asked_for_by_name_or_by_a_glob_of_its_own():
    assert names("paper,extended") == PAPER + names("ext-*") and len(names("ext-*-lexical")) == 4
    with pytest.raises(PibBenchError, match="'extended'"):
        names("extendet")


@pytest.mark.parametrize("name", ["extended", "ext-island-none"])
def test_a_users_task_keeps_a_name_that_came_into_use_later(name, tmp_path):
    folder = toy_task(tmp_path / "t", declaration=TOY_DECLARATION.replace("tasks.toy", f"tasks.{name}"))
    for pattern in (name, "ext*"):
        assert [(task.name, task.built_in) for task in list_tasks(pattern, task_dir=folder)] == [
            (name, False)
        ]


def test_a_user_can_declare_a_suite(tmp_path):
    folder = toy_task(tmp_path / "t", declaration='suite = "mine"\n' + TOY_DECLARATION)
    assert names("mine", task_dir=folder) == ["toy"]


def test_versions_compare_while_their_ranked_rows_are_the_same(monkeypatch):
    releases = manifest.read_manifest()
    changed = releases["1.1.0"].model_copy(deep=True)
    changed.tasks["npi-plural"].content_hash = "other rows"
    monkeypatch.setattr(manifest, "read_manifest", lambda: releases | {"3.0.0": changed})
    assert manifest.versions_ranked_with("1.1.0") == ["1.0.0", "1.1.0", "2.0.0"]
    assert manifest.versions_ranked_with("3.0.0") == ["3.0.0"]
    assert [manifest.is_carried_over(version) for version in ("1.0.0", "3.0.0", "9")] == [True, False, False]


def with_extended(entry, paper):
    """Move an entry to 1.1.0, and give each extended task runs like those of one of the paper's."""
    pinned = manifest.release_of("1.1.0").tasks
    donors = dict(zip(names("ext-binding-*"), reversed(PAPER), strict=False))
    runs = [run for run in entry.runs if run.task in paper or run.kind == "calibration"]
    for name, donor in donors.items():
        runs += [another_run(run, task=name) for run in entry.runs if run.task == donor]
    dataset = DatasetInfo.of("1.1.0", {name: pinned[name].info() for name in [*paper, *donors]})
    return make_entry(entry.model_copy(update={"dataset": dataset}), runs)


def test_an_entry_with_extended_tasks_is_ranked_on_the_papers_beside_one_of_the_first_version():
    old = made_up_entry("org/model", 0.3)
    new = leaderboard.validate(saved_entry(with_extended(old, PAPER)))
    assert (old.dataset.version, len(new.tasks)) == ("1.0.0", 24) and "extended suite" in caveats(new)[1]
    assert (new.other_correlations, new.overall) == (old.other_correlations, old.overall)
    (table,) = make_board({"new": new, "old": old}).tables
    first, second = (row.model_dump(exclude={"entry", "label"}) for row in table.rows)
    assert first == second
    assert {row.label for row in table.rows} == {"org/model on dataset 1.0.0", "org/model on dataset 1.1.0"}

    alone = with_extended(old, [])
    assert alone.other_correlations.unfiltered.ratio.n == 4
    with pytest.raises(PibBenchError, match="0 of the 20"):
        leaderboard.validate(saved_entry(alone))
