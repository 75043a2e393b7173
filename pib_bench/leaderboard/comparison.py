"""Set entries side by side, task by task."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, model_validator

from pib_bench.errors import PibBenchError
from pib_bench.reporting.breakdown import needed_by_group
from pib_bench.results.base import CounterexamplesNeeded, is_absent
from pib_bench.results.entry import Entry
from pib_bench.results.parts import LadderResult, TaskResult, Verdict
from pib_bench.runs.calibration import LearningRate, learning_rate_of
from pib_bench.runs.failures import (
    f_with_divergence,
    f_with_failures,
    s_only_with_failures,
)
from pib_bench.runs.paired import (
    Difference,
    count_difference,
    holm,
    mean_difference,
    ratio_rho_difference,
)
from pib_bench.runs.summary import Figure, Finished, finished_tasks, unlearned_runs

WORST, NEEDED, T_ONLY, RATIO_RHO = "worst_accuracy", "counterexamples_needed", "t_only_error", "ratio_rho"


class Measure(NamedTuple):
    """A figure in which entries are compared. `better` is the sign of a change for the better."""

    heading: str
    style: str
    better: int
    figure: Figure | None


COMPARED = {
    WORST: Measure("Worst partition", ".0%", 1, attrgetter("worst_accuracy")),
    NEEDED: Measure("Counterexamples needed", ".0f", -1, TaskResult.fewest_needed),
    T_ONLY: Measure("t_only error at the count", ".0%", -1, attrgetter("t_only_error")),
    "mean_f": Measure("Mean F", ".3f", 1, f_with_failures),
    "s_only_error": Measure("s_only error", ".0%", -1, s_only_with_failures),
    RATIO_RHO: Measure("Predictability", ".2f", 1, None),
}
# Noisy labels can make a sound run count as unlearned, so a user's table is compared as it was measured.
_ON_TABLES: dict[str, Figure] = {
    "mean_f": f_with_divergence,
    "s_only_error": lambda task: None if unlearned_runs(task) else s_only_with_failures(task),
}

# All that a learning rate of the user's changes in a protocol.
_LEARNING_RATE_FIELDS: dict[str, Any] = {
    "learning_rate": True,
    "ranked": True,
    "settings": {"learning_rates"},
}


class TaskFigures(BaseModel):
    """What one entry has on one task."""

    mean_f: float | None
    worst_accuracy: float | None
    verdict: Verdict | None
    counterexamples_needed: CounterexamplesNeeded | None
    unlearned_runs: int
    imputed_count: int | None = Field(default=None, exclude_if=is_absent)
    t_only_error: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, stored: Any) -> Any:
        """Take the count that a stored comparison tested, and not the one that skipped failed runs."""
        if isinstance(stored, dict) and (needed := stored.get("needed_with_failures")):
            return stored | {"counterexamples_needed": needed}
        return stored


class EntryPair(BaseModel):
    """Two entries, by their labels, and `a` less `b` in each measure that both have."""

    a: str
    b: str
    differences: dict[str, Difference]

    @property
    def ladders(self) -> Difference | None:
        """The difference between their counts, if both come from ladders."""
        return found if (found := self.differences.get(NEEDED)) and found.in_doublings else None


class Comparison(BaseModel):
    """Entries side by side, on the tasks that all of them have finished.

    Attributes:
        two_sided: Whether the counts are those of a two-sided protocol.
        learning_rates: Each fine-tuned entry's learning rate, by its label.
        seeds: Each entry's number of seeds, by its label.
        differences: Those of the first pair.
        pairs: Every two entries, in the order given.
        tasks: Each entry's figures, by task and label.
        needed_by_group: With ladders, each entry's count by kind of shortcut and by grammar. It is null
            where no run learned.
    """

    schema_version: Literal[1] = 1
    protocol: str
    protocol_version: int
    two_sided: bool = False
    learning_rates: dict[str, LearningRate] = {}
    seeds: dict[str, int]
    differences: dict[str, Difference]
    pairs: list[EntryPair]
    tasks: dict[str, dict[str, TaskFigures]]
    needed_by_group: dict[str, dict[str, CounterexamplesNeeded | None]] = {}
    notes: list[str] = []

    def of_two(self, pair: EntryPair) -> "Comparison":
        """Keep one pair, whose p-values stay adjusted for all."""
        labels = (pair.a, pair.b)
        return self.model_copy(
            update={
                "seeds": {label: self.seeds[label] for label in labels},
                "learning_rates": {
                    name: rate for name, rate in self.learning_rates.items() if name in labels
                },
                "differences": pair.differences,
                "pairs": [pair],
                "tasks": {
                    name: {label: found[label] for label in labels} for name, found in self.tasks.items()
                },
            }
        )


def labelled(entries: Sequence[Entry]) -> dict[str, Entry]:
    """Name entries by their models, and number those that would share a name."""
    labels = [entry.label for entry in entries]
    uses = Counter(labels)
    return {
        label if uses[label] == 1 else f"{label} #{number}": entry
        for number, (label, entry) in enumerate(zip(labels, entries, strict=True), start=1)
    }


def make_comparison(entries: Mapping[str, Entry]) -> Comparison:
    """Compare two or more entries, given by their labels. Every figure is recomputed from the runs."""
    finished = {label: _finished(entry) for label, entry in entries.items()}
    shared = _shared_tasks(entries, finished)
    tables = any(entry.dataset.tasks[name].own_data for entry in entries.values() for name in shared)
    pairs = [
        EntryPair(
            a=a,
            b=b,
            differences=_differences([(finished[a][name], finished[b][name]) for name in shared], tables),
        )
        for a, b in combinations(entries, 2)
    ]
    for measure in COMPARED:
        holm([pair.differences[measure] for pair in pairs if measure in pair.differences])
    protocol = next(iter(entries.values())).protocol
    by_group = {
        label: needed_by_group({name: finished[label][name].result for name in shared}, entry.dataset.version)
        for label, entry in entries.items()
    }
    return Comparison(
        needed_by_group={
            title: {label: found[title] for label, found in by_group.items()}
            for title in next(iter(by_group.values()))
        },
        protocol=protocol.name,
        protocol_version=protocol.version,
        two_sided=protocol.two_sided,
        learning_rates={label: rate for label, entry in entries.items() if (rate := learning_rate_of(entry))},
        seeds={label: len(entry.protocol.seeds) for label, entry in entries.items()},
        differences=pairs[0].differences,
        pairs=pairs,
        tasks={name: {label: _figures(finished[label][name].result) for label in entries} for name in shared},
        notes=[
            f"{label} has {len(tasks)} finished tasks, of which {len(shared)} are compared."
            for label, tasks in finished.items()
            if len(tasks) > len(shared)
        ],
    )


def _finished(entry: Entry) -> dict[str, Finished]:
    """Compute its tasks so that resamples pair a seed with the same seed of another entry, and no other."""
    seeds = sorted(entry.protocol.seeds)
    in_order = entry.model_copy(update={"protocol": entry.protocol.model_copy(update={"seeds": seeds})})
    draw = () if seeds == list(range(1, len(seeds) + 1)) else tuple(seeds)
    return {name: task._replace(draw=draw) for name, task in finished_tasks(in_order, entry.runs).items()}


def _figures(task: TaskResult) -> TaskFigures:
    return TaskFigures(
        **task.model_dump(include=set(TaskFigures.model_fields)),
        unlearned_runs=unlearned_runs(task),
    )


def _differences(pairs: Sequence[tuple[Finished, Finished]], tables: bool) -> dict[str, Difference]:
    figures = {name: measure.figure for name, measure in COMPARED.items()} | (_ON_TABLES if tables else {})
    found = {
        name: mean_difference(pairs, figure) if figure else ratio_rho_difference(pairs)
        for name, figure in figures.items()
    }
    found[NEEDED] = count_difference(pairs)
    if all(isinstance(task.result, LadderResult) for pair in pairs for task in pair):
        # First, since the count is what ranks.
        found = {NEEDED: found[NEEDED], T_ONLY: found[T_ONLY]} | found
    return {name: difference for name, difference in found.items() if difference}


def _shared_tasks(entries: Mapping[str, Entry], finished: Mapping[str, Mapping[str, Finished]]) -> list[str]:
    """Name the tasks to compare on: the grammar tasks that all have finished, or else any that they have."""
    (lead_label, lead), *others = entries.items()
    shared = sorted(name for name in lead.dataset.tasks if all(name in tasks for tasks in finished.values()))
    for label, entry in others:
        if fault := _mismatch(lead, entry, shared):
            raise PibBenchError(f"{lead_label} and {label} do not compare: they were made {fault}.")
    if not shared:
        raise PibBenchError("These entries have no finished task in common.")
    # All that any entry's own figures would cover, so that the order of the entries changes nothing.
    by_entry = [entry.dataset.grammar_tasks(dict.fromkeys(shared)) for entry in entries.values()]
    return [name for name in shared if any(name in tasks for tasks in by_entry)] or shared


def _mismatch(one: Entry, other: Entry, tasks: Sequence[str]) -> str | None:
    names = [f"{entry.protocol.name}@{entry.protocol.version}" for entry in (one, other)]
    if names[0] != names[1]:
        return f"under different protocols, {' and '.join(names)}"
    if differing := [
        n for n in tasks if one.dataset.tasks[n].content_hash != other.dataset.tasks[n].content_hash
    ]:
        return f"on different rows of {differing[0]}"
    if one.climbs != other.climbs and not all(one.dataset.tasks[name].synthetic for name in tasks):
        return "one with a ladder, and one with a sweep"
    sets_rate = one.protocol.learning_rate or other.protocol.learning_rate
    ignored: dict[str, Any] = {"seeds": True} | (_LEARNING_RATE_FIELDS if sets_rate else {})
    if one.protocol.model_dump(exclude=ignored) != other.protocol.model_dump(exclude=ignored):
        return f"with different settings of {names[0]}"
    return (
        "by different versions of the training engine" if one.engine_version != other.engine_version else None
    )
