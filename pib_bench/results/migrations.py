"""Bring a stored entry of any released schema up to today's. Every entry is read through here.

A new optional figure needs no step: `read_entry` computes it from the runs of an entry that lacks it.
"""

import json
from collections.abc import Callable
from typing import Any

from pib_bench.results.entry import SCHEMA_VERSION, Entry, EntryHeader

Json = dict[str, Any]


def _from_2(entry: Json) -> Json:
    """Drop intervals that lack the noise which seeds share across tasks, so that they are computed anew."""
    protocol, entry = entry.get("protocol"), dict(entry)
    seeds = protocol.get("seeds") if isinstance(protocol, dict) else None
    flags = [entry.pop(flag, False) for flag in ("resamples_seeds", "shares_seed_draws")]
    if all(flags) or not (isinstance(seeds, list) and len(seeds) > 1):
        return entry
    figures = ("correlations", "other_correlations", "overall")
    return entry | {
        name: _without_keys(entry[name], "ci", "worst_accuracy_ci") for name in figures if name in entry
    }


def _without_keys(value: object, *keys: str) -> object:
    """Drop some keys at every depth."""
    if not isinstance(value, dict):
        return value
    return {key: _without_keys(inner, *keys) for key, inner in value.items() if key not in keys}


def _from_3(entry: Json) -> Json:
    """Drop the figures that a run could better by failing to learn, so that they are computed anew."""
    tasks = entry.get("tasks")
    if not isinstance(tasks, dict) or not (failed := [name for name in tasks if _has_failure(tasks[name])]):
        return entry
    stale = ("counterexamples_needed", "worst_accuracy", "finding")
    fresh = {name: _without(tasks[name], *stale) for name in failed}
    return _without(entry, "overall") | {"tasks": tasks | fresh}


def _from_4(entry: Json) -> Json:
    """Drop a ladder's verdicts, which were those of its last rung or of some seeds, to compute them anew."""
    tasks = entry.get("tasks")
    if not isinstance(tasks, dict) or not (ladders := [name for name in tasks if _is_ladder(tasks[name])]):
        return entry
    fresh = {name: _without_verdicts(tasks[name]) for name in ladders}
    return _without(entry, "overall") | {"tasks": tasks | fresh}


def _from_5(entry: Json) -> Json:
    """Give each run its precision, and drop the results that have been corrected, to compute them anew.

    Those are the intervals and p-values, which took related tasks as independent, and the tasks' counts,
    which hid an unstable error and were stated even where no run learned.
    """
    entry = _without(entry, "overall")
    model, runs, tasks = entry.get("model"), entry.get("runs"), entry.get("tasks")
    if isinstance(model, dict) and "precision" in model and isinstance(runs, list):
        stated = {"precision": model["precision"]}
        entry["runs"] = [stated | run if isinstance(run, dict) else run for run in runs]
    for name in entry.keys() & {"correlations", "other_correlations"}:
        entry[name] = _without_keys(entry[name], "ci", "p")
    if not isinstance(tasks, dict):
        return entry
    entry["tasks"] = {
        name: _without(task, "counterexamples_needed") if isinstance(task, dict) else task
        for name, task in tasks.items()
    }
    others = entry.get("other_correlations")
    if isinstance(others, dict) and _has_ladders(entry):
        # For ladders, this key held the correlations with the count.
        entry["other_correlations"] = others | {"s_rate_star": None}
    return entry


def _has_ladders(entry: Json) -> bool:
    """Say whether an entry's protocol gives its tasks ladders, also if none has ended yet."""
    header = {name: entry[name] for name in EntryHeader.model_fields if name in entry}
    return EntryHeader.model_validate(_without(header, "schema_version")).climbs


def _is_ladder(task: object) -> bool:
    return isinstance(task, dict) and bool(task.get("climbed")) and isinstance(task.get("rates"), list)


def _without_verdicts(task: Json) -> Json:
    rates = [_without(rate, "verdict") if isinstance(rate, dict) else rate for rate in task["rates"]]
    return _without(task, "verdict", "worst_accuracy") | {"rates": rates}


def _has_failure(task: object) -> bool:
    return isinstance(task, dict) and '"unlearned"' in json.dumps(task.get("rates"))


def _without(part: Json, *keys: str) -> Json:
    return {key: value for key, value in part.items() if key not in keys}


# By the version that each step starts from. Schema 2 only added optional figures.
_STEPS: dict[int, Callable[[Json], Json]] = {1: dict, 2: _from_2, 3: _from_3, 4: _from_4, 5: _from_5}


def lacks_figures(entry: Entry) -> bool:
    """Does a migrated entry leave figures to be computed from its runs?"""
    return "overall" not in entry.model_fields_set or "ci" not in entry.correlations.ratio.model_fields_set


def migrated_entry(stored: object) -> Entry:
    """Parse an entry's JSON value. Raises `ValueError` if it is none."""
    if isinstance(stored, dict):
        version = stored.get("schema_version", 1)
        if type(version) is not int or version < 1:
            raise ValueError("schema_version is not a whole number from 1")
        if version > SCHEMA_VERSION:
            raise ValueError(f"its schema version, {version}, is of a later release. Upgrade pib-bench")
        for step in range(version, SCHEMA_VERSION):
            stored = _STEPS[step](stored) | {"schema_version": step + 1}
    return Entry.model_validate(stored)
