"""Selecting tasks by suite, and that adding the extended suite changed no earlier selection or ranking."""

import pytest

from helpers import TOY_DECLARATION, another_run, made_up_entry, saved_entry, toy_task
from pib_bench import PibBenchError, leaderboard, list_tasks
from pib_bench.data.selection import select_data
from pib_bench.leaderboard.board import make_board
from pib_bench.reporting.entry.summary import entry_caveats
from pib_bench.results.entry import DatasetInfo
from pib_bench.runs.summary import make_entry
from pib_bench.tasks.release import manifest

FIRST_VERSION_TASKS = manifest.release_of("1.0.0").tasks
PAPER = [name for name, task in FIRST_VERSION_TASKS.items() if not task.synthetic]


def task_names(patterns=None, **options):
    return [task.name for task in list_tasks(patterns, **options)]


def test_defaults_and_globs_give_what_they_gave_in_the_first_version():
    assert task_names() == list(FIRST_VERSION_TASKS)
    assert task_names("*") == list(FIRST_VERSION_TASKS)
    assert task_names("paper") == PAPER
    assert [task.name for task in select_data({"data": None}, None, None).tasks] == PAPER
    assert task_names("*-none") == ["gap-hard-none"]


def test_the_extended_suite_is_selected_by_name_or_by_a_glob_that_matches_nothing_else():
    assert task_names("paper,extended") == PAPER + task_names("ext-*")
    assert len(task_names("ext-*-lexical")) == 4
    with pytest.raises(PibBenchError, match="'extended'"):
        task_names("extendet")


@pytest.mark.parametrize("name", ["extended", "ext-island-none"])
def test_a_users_task_may_have_the_name_of_the_extended_suite_or_of_one_of_its_tasks(name, tmp_path):
    folder = toy_task(tmp_path / "t", declaration=TOY_DECLARATION.replace("tasks.toy", f"tasks.{name}"))
    for pattern in (name, "ext*"):
        (task,) = list_tasks(pattern, task_dir=folder)
        assert task.name == name
        assert not task.built_in


def test_a_user_can_declare_a_suite(tmp_path):
    folder = toy_task(tmp_path / "t", declaration='suite = "mine"\n' + TOY_DECLARATION)
    assert task_names("mine", task_dir=folder) == ["toy"]


def test_versions_are_comparable_only_if_their_ranked_rows_are_the_same(monkeypatch):
    releases = manifest.read_manifest()
    changed = releases["1.1.0"].model_copy(deep=True)
    changed.tasks["npi-plural"].content_hash = "other rows"
    monkeypatch.setattr(manifest, "read_manifest", lambda: releases | {"3.0.0": changed})
    assert manifest.versions_ranked_with("1.1.0") == ["1.0.0", "1.1.0", "2.0.0"]
    assert manifest.versions_ranked_with("3.0.0") == ["3.0.0"]
    assert manifest.is_contained_in_current_version("1.0.0")
    assert not manifest.is_contained_in_current_version("3.0.0")
    assert not manifest.is_contained_in_current_version("9")


def with_extended(entry, paper):
    """Move an entry to dataset 1.1.0, keep its `paper` tasks, and add extended tasks with copied runs."""
    pinned = manifest.release_of("1.1.0").tasks
    donors = dict(zip(task_names("ext-binding-*"), reversed(PAPER), strict=False))
    runs = [run for run in entry.runs if run.task in paper or run.kind == "calibration"]
    for name, donor in donors.items():
        runs += [another_run(run, task=name) for run in entry.runs if run.task == donor]
    dataset = DatasetInfo.of("1.1.0", {name: pinned[name].info() for name in [*paper, *donors]})
    return make_entry(entry.model_copy(update={"dataset": dataset}), runs)


def test_extended_tasks_do_not_change_an_entrys_rank_or_overall_results():
    old = made_up_entry("org/model", 0.3)
    new = leaderboard.validate(saved_entry(with_extended(old, PAPER)))
    assert old.dataset.version == "1.0.0"
    assert len(new.tasks) == 24
    assert "extended suite" in entry_caveats(new)[1]
    assert new.other_correlations == old.other_correlations
    assert new.overall == old.overall
    (table,) = make_board({"new": new, "old": old}).tables
    first, second = (row.model_dump(exclude={"entry", "label"}) for row in table.rows)
    assert first == second
    assert {row.label for row in table.rows} == {"org/model on dataset 1.0.0", "org/model on dataset 1.1.0"}

    extended_only = with_extended(old, [])
    assert extended_only.other_correlations.unfiltered.ratio.n == 4
    with pytest.raises(PibBenchError, match="0 of the 20"):
        leaderboard.validate(saved_entry(extended_only))
