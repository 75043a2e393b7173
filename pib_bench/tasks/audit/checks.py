"""Audit a task's rows."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from pib_bench._util.formatting import pluralize
from pib_bench._util.processes import process_pool, usable_cores
from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import FOLDS, TRUTH
from pib_bench.results.texts import PAIR_SEPARATOR
from pib_bench.tasks.audit.capacity import Capacity, capacity_of
from pib_bench.tasks.audit.parsing import MAX_WORDS
from pib_bench.tasks.audit.positions import PositionCue, position_cue
from pib_bench.tasks.audit.shortcuts import accuracy_on, labelled
from pib_bench.tasks.grammar_rows import TooFewSentencesError
from pib_bench.tasks.grammar_task import GrammarTask
from pib_bench.tasks.rows import TaskRows, load_rows
from pib_bench.tasks.task import GeneratedTask


@dataclass(frozen=True)
class TaskAudit:
    """What the audit found in one task. Each list holds the texts that have that fault.

    A grammar task also has `places`, its cue of position, and one of your own has its `capacity`.
    """

    task: str
    rows: int
    mislabelled: list[str]
    shortcuts: dict[str, float]
    repeats: list[str]
    leaks: list[str]
    bad_twins: list[str]
    balanced: bool
    limits: dict[str, float]
    places: PositionCue | None = None
    capacity: Capacity | None = None
    built_in: bool = False

    @property
    def agreement(self) -> float:
        return 1 - len(self.mislabelled) / self.rows

    @property
    def passed(self) -> bool:
        return not self.faults

    @property
    def faults(self) -> list[str]:
        listed = {
            "whose words do not settle t and s as labelled": self.mislabelled,
            "repeated": self.repeats,
            "in more than one fold": self.leaks,
            "whose twin is the same text, or cannot be shown to flip t": self.bad_twins,
        }
        faults = [
            f'{pluralize(len(texts), "text")} {fault}, such as "{texts[0]}"'.replace(PAIR_SEPARATOR, " ")
            for fault, texts in listed.items()
            if texts
        ]
        faults += [
            f"a classifier on {name} alone finds t in {accuracy:.1%} of rows; "
            f"the limit is {self.limits[name]:.0%}"
            for name, accuracy in self.shortcuts.items()
            if accuracy > self.limits[name]
        ]
        if (cue := self.places) and cue.found and self.built_in and not cue.known:
            faults.append(cue.describe())
        return faults + ([] if self.balanced else ["the partitions of a fold differ in size"])

    @property
    def warnings(self) -> list[str]:
        """What fails no task: a cue of position that is a known limit, or is in a task of your own."""
        if not (cue := self.places) or not cue.found or (self.built_in and not cue.known):
            return []
        return [f"{'known limit' if cue.known else 'warning'}: {cue.describe()}"]


def audit_tasks(tasks: list[GeneratedTask]) -> list[TaskAudit]:
    chosen = _rows_or_advice(tasks)
    with process_pool(min(len(chosen), usable_cores())) as pool:
        return list(pool.map(audit_rows, chosen))


def _rows_or_advice(tasks: list[GeneratedTask]) -> list[TaskRows]:
    """Load the rows. Of a user's grammar that is too small for them, say what it can give."""
    for task in tasks:
        if isinstance(task, GrammarTask) and not task.built_in:
            try:
                load_rows([task])
            except TooFewSentencesError as error:
                advice = capacity_of(task, generated=False).describe()
                raise TooFewSentencesError("\n".join([str(error), *advice])) from error
    return load_rows(tasks)


def audit_rows(source: TaskRows) -> TaskAudit:
    task = source.task
    assert isinstance(task, GeneratedTask), "a table has no checker"
    read = task.checker()
    rows: list[dict[str, Any]] = source.table.to_pylist()
    if (longest := max(len(row["text"].split()) for row in rows)) > MAX_WORDS:
        raise PibBenchError(
            f"{task.name} has a sentence of {longest} words; the audit parses up to {MAX_WORDS}. "
            "Lower max_depth, or give the rules that do not recurse more weight."
        )
    paired = [row for row in rows if "twin" in row]
    homes: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        homes[row["text"]].add(row["fold"])
    for row in paired:
        homes[row["twin"]].add(row["fold"])
    sizes = Counter((row["fold"], row["partition"]) for row in rows)

    def is_labelled_right(row: dict[str, Any]) -> bool:
        claimed = TRUTH[row["partition"]]
        return read(row["text"]) == claimed and row["label"] == claimed.t

    def twin_flips_t(row: dict[str, Any]) -> bool:
        twin = read(row["twin"])
        return row["twin"] != row["text"] and twin is not None and twin.t != row["label"]

    train, test = labelled(source, "train"), labelled(source, "validation", "test")
    places = capacity = None
    if isinstance(task, GrammarTask):
        places = position_cue(train, test, known="places" in task.declaration.known_limits)
        capacity = None if task.built_in else capacity_of(task)
    return TaskAudit(
        task=task.name,
        rows=len(rows),
        mislabelled=[row["text"] for row in rows if not is_labelled_right(row)],
        shortcuts={
            name: accuracy_on(baseline.features, train, test) for name, baseline in task.baselines.items()
        },
        limits={name: baseline.limit for name, baseline in task.baselines.items()},
        repeats=[text for text, times in Counter(row["text"] for row in rows).items() if times > 1],
        leaks=[text for text, folds in homes.items() if len(folds) > 1],
        bad_twins=[row["text"] for row in paired if not twin_flips_t(row)],
        balanced=all(len({sizes[fold, partition] for partition in source.partitions}) == 1 for fold in FOLDS),
        places=places,
        capacity=capacity,
        built_in=task.built_in,
    )
