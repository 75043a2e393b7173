"""Audit a task's rows."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, Unpack, overload

from pib_bench.data.audit.parsing import MAX_WORDS
from pib_bench.data.audit.readers import reader_for
from pib_bench.data.audit.shortcuts import BASELINES, shortcut_accuracies
from pib_bench.data.own.audit import audit_own
from pib_bench.data.own.source import DataOptions, OwnTask, source_of
from pib_bench.data.partitions import FOLDS, TRUTH
from pib_bench.data.rows import TaskRows, load_rows
from pib_bench.data.tasks import Patterns, list_tasks
from pib_bench.errors import PibBenchError
from pib_bench.files import StrPath
from pib_bench.processes import process_pool, usable_cores
from pib_bench.terminal import count


@dataclass(frozen=True)
class TaskAudit:
    """Each list holds the texts that have that fault."""

    task: str
    rows: int
    mislabelled: list[str]
    shortcuts: dict[str, float]
    repeats: list[str]
    leaks: list[str]
    bad_twins: list[str]
    balanced: bool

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
            f'{count(len(texts), "text")} {fault}, such as "{texts[0]}"'
            for fault, texts in listed.items()
            if texts
        ]
        faults += [
            f"a classifier on {name} alone finds t in {accuracy:.1%} of rows; "
            f"the limit is {BASELINES[name].limit:.0%}"
            for name, accuracy in self.shortcuts.items()
            if accuracy > BASELINES[name].limit
        ]
        return faults + ([] if self.balanced else ["the partitions of a fold differ in size"])


@overload
def audit(tasks: Patterns = None, *, task_dir: StrPath | None = None) -> list[TaskAudit]: ...


@overload
def audit(
    tasks: Patterns = None, *, task_dir: StrPath | None = None, **data: Unpack[DataOptions]
) -> list[Any]: ...


def audit(
    tasks: Patterns = None, *, task_dir: StrPath | None = None, **data: Unpack[DataOptions]
) -> list[Any]:
    """Check the labels, shortcuts, repeats, leaks, twins and balance of some tasks, or of all.

    With `data`, the list holds one `OwnAudit`.
    """
    if source := source_of(data, tasks_chosen=bool(tasks or task_dir)):
        return [audit_own(source)]
    chosen = load_rows(list_tasks(tasks, task_dir=task_dir))
    with process_pool(min(len(chosen), usable_cores())) as pool:
        return list(pool.map(audit_rows, chosen))


def audit_rows(source: TaskRows) -> TaskAudit:
    assert not isinstance(source.task, OwnTask), "a table has no reader"
    read = reader_for(source.task)
    rows: list[dict[str, Any]] = source.table.to_pylist()
    if (longest := max(len(row["text"].split()) for row in rows)) > MAX_WORDS:
        raise PibBenchError(
            f"{source.task.name} has a sentence of {longest} words; the audit parses up to {MAX_WORDS}. "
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

    return TaskAudit(
        task=source.task.name,
        rows=len(rows),
        mislabelled=[row["text"] for row in rows if not is_labelled_right(row)],
        shortcuts=shortcut_accuracies(source),
        repeats=[text for text, times in Counter(row["text"] for row in rows).items() if times > 1],
        leaks=[text for text, folds in homes.items() if len(folds) > 1],
        bad_twins=[row["text"] for row in paired if not twin_flips_t(row)],
        balanced=all(len({sizes[fold, partition] for partition in source.partitions}) == 1 for fold in FOLDS),
    )
