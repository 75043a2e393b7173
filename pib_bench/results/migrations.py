"""Upgrade an entry that an earlier release wrote to the current schema. Every entry is parsed through here.

Each step upgrades the JSON by one schema version. Most steps only delete metrics whose definition has since
been corrected. If `lacks_metrics` is then true, as after deleting `overall`, `read_entry` fills in all the
missing metrics from the entry's raw runs. A new optional field needs no step, and keeps its default.
"""

import json
from collections.abc import Callable
from typing import Any

from pib_bench.results.entry import SCHEMA_VERSION, Entry, EntryHeader

Json = dict[str, Any]


def parse_entry(stored: object) -> Entry:
    """Upgrade an entry's JSON value to the current schema, and validate it.

    Raises:
        ValueError: If the value is not a valid entry, or is from a later release.
    """
    if isinstance(stored, dict):
        version = stored.get("schema_version", 1)
        if type(version) is not int or version < 1:
            raise ValueError("schema_version is not a whole number from 1")
        if version > SCHEMA_VERSION:
            raise ValueError(f"its schema version, {version}, is of a later release. Upgrade pib-bench")
        for old_version in range(version, SCHEMA_VERSION):
            stored = _UPGRADE_FROM[old_version](stored) | {"schema_version": old_version + 1}
    return Entry.model_validate(stored)


def lacks_metrics(entry: Entry) -> bool:
    """Return whether a parsed entry is missing metrics, which must then be recomputed from its runs."""
    return "overall" not in entry.model_fields_set or "ci" not in entry.correlations.ratio.model_fields_set


def _upgrade_from_1(entry: Json) -> Json:
    """Change nothing, because schema 2 only added optional metrics."""
    return entry


def _upgrade_from_2(entry: Json) -> Json:
    """Delete confidence intervals that ignored how one seed's noise is shared by all tasks."""
    entry = dict(entry)
    resampled_seeds = entry.pop("resamples_seeds", False)
    shared_seed_draws = entry.pop("shares_seed_draws", False)
    protocol = entry.get("protocol")
    seeds = protocol.get("seeds") if isinstance(protocol, dict) else None
    has_several_seeds = isinstance(seeds, list) and len(seeds) > 1
    if (resampled_seeds and shared_seed_draws) or not has_several_seeds:
        return entry
    for section in ("correlations", "other_correlations", "overall"):
        if section in entry:
            entry[section] = _without_nested_keys(entry[section], "ci", "worst_accuracy_ci")
    return entry


def _upgrade_from_3(entry: Json) -> Json:
    """Delete the metrics that a run could improve by failing to learn its task."""
    tasks = entry.get("tasks")
    if not isinstance(tasks, dict):
        return entry
    upgraded_tasks = {
        name: _without_keys(task, "counterexamples_needed", "worst_accuracy", "finding")
        for name, task in tasks.items()
        if _has_unlearned_run(task)
    }
    if not upgraded_tasks:
        return entry
    return _without_keys(entry, "overall") | {"tasks": tasks | upgraded_tasks}


def _upgrade_from_4(entry: Json) -> Json:
    """Delete the ladders' verdicts, which were based on the highest rung or on only some of the seeds."""
    tasks = entry.get("tasks")
    if not isinstance(tasks, dict):
        return entry
    upgraded_tasks = {name: _without_verdicts(task) for name, task in tasks.items() if _is_ladder(task)}
    if not upgraded_tasks:
        return entry
    return _without_keys(entry, "overall") | {"tasks": tasks | upgraded_tasks}


def _upgrade_from_5(entry: Json) -> Json:
    """Copy the model's precision into each run, and delete the metrics that schema 6 corrected.

    Those are the confidence intervals and p-values, which treated related tasks as independent, and the
    tasks' counts, which did not flag an error that rose again and were stated even if no run learned.
    """
    entry = _without_keys(entry, "overall")
    model = entry.get("model")
    runs = entry.get("runs")
    if isinstance(model, dict) and "precision" in model and isinstance(runs, list):
        precision = {"precision": model["precision"]}
        entry["runs"] = [precision | run if isinstance(run, dict) else run for run in runs]
    for section in entry.keys() & {"correlations", "other_correlations"}:
        entry[section] = _without_nested_keys(entry[section], "ci", "p")

    tasks = entry.get("tasks")
    if not isinstance(tasks, dict):
        return entry
    entry["tasks"] = {
        name: _without_keys(task, "counterexamples_needed") if isinstance(task, dict) else task
        for name, task in tasks.items()
    }
    other_correlations = entry.get("other_correlations")
    if isinstance(other_correlations, dict) and _uses_ladder(entry):
        # For ladders, this key held the correlations with the count, which now have their own key.
        entry["other_correlations"] = other_correlations | {"s_rate_star": None}
    return entry


_UPGRADE_FROM: dict[int, Callable[[Json], Json]] = {
    1: _upgrade_from_1,
    2: _upgrade_from_2,
    3: _upgrade_from_3,
    4: _upgrade_from_4,
    5: _upgrade_from_5,
}


def _uses_ladder(entry: Json) -> bool:
    """Return whether an entry's protocol measures its tasks with ladders, even if none has finished yet."""
    header = {name: entry[name] for name in EntryHeader.model_fields if name in entry}
    return EntryHeader.model_validate(_without_keys(header, "schema_version")).uses_ladder


def _is_ladder(task: object) -> bool:
    return isinstance(task, dict) and bool(task.get("climbed")) and isinstance(task.get("rates"), list)


def _has_unlearned_run(task: object) -> bool:
    return isinstance(task, dict) and '"unlearned"' in json.dumps(task.get("rates"))


def _without_verdicts(task: Json) -> Json:
    rates = [_without_keys(rate, "verdict") if isinstance(rate, dict) else rate for rate in task["rates"]]
    return _without_keys(task, "verdict", "worst_accuracy") | {"rates": rates}


def _without_keys(mapping: Json, *keys: str) -> Json:
    return {key: value for key, value in mapping.items() if key not in keys}


def _without_nested_keys(value: object, *keys: str) -> object:
    """Return a copy of nested dicts without these keys at any depth."""
    if not isinstance(value, dict):
        return value
    return {key: _without_nested_keys(inner, *keys) for key, inner in value.items() if key not in keys}
