"""Audit a task's rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pib_bench._util.files import StrPath
from pib_bench._util.processes import process_pool, usable_cores
from pib_bench._util.terminal import count
from pib_bench.data.audit.capacity import Capacity, capacity_of
from pib_bench.data.audit.parsing import MAX_WORDS
from pib_bench.data.audit.positions import PositionCue, position_cue
from pib_bench.data.audit.shortcuts import accuracy_on, labelled
from pib_bench.data.grammar_rows import TooFewSentencesError
from pib_bench.data.grammar_task import GrammarTask
from pib_bench.data.own.audit import audit_table
from pib_bench.data.rows import TaskRows, load_rows
from pib_bench.data.task import GeneratedTask
from pib_bench.data.tasks import Patterns, list_tasks
from pib_bench.errors import PibBenchError
from pib_bench.schema.partitions import FOLDS, TRUTH
from pib_bench.schema.texts import PAIR_SEPARATOR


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
            f'{count(len(texts), "text")} {fault}, such as "{texts[0]}"'.replace(PAIR_SEPARATOR, " ")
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


def audit(
    tasks: Patterns = None,
    *,
    task_dir: StrPath | None = None,
    data: Any = None,
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    positive: str | float | None = None,
    spurious_column: str | Sequence[str] | None = None,
    spurious_regex: str | Sequence[str] | None = None,
    spurious_in: str | None = None,
    spurious_overlap: bool = False,
    spurious_function: Callable[..., object] | Sequence[Callable[..., object]] | None = None,
    encoding: str | None = None,
    data_config: str | None = None,
    data_split: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    test_data: Any = None,
    mix: str | None = None,
    export: StrPath | None = None,
) -> list[Any]:
    """Check the labels, shortcuts, repeats, leaks, twins and balance of some tasks, or a table of yours.

    Args:
        tasks: Names, globs such as `sva-*`, or suites such as `extended`. By default, all but that suite.
        task_dir: A folder of your own grammars and task declarations.
        data: Your own table, in place of tasks: a file, a folder, a Hub id, a `Dataset` or a DataFrame.
        text_column: The column of texts. By default, `text`.
        pair_column: The column with the second text of a pair, such as a hypothesis.
        label_column: The column of labels. By default, `label`.
        positive: The label that the shortcut goes with. By default 1, true or yes.
        spurious_column: A column that says where the shortcut holds. Several shortcuts are each tested.
        spurious_regex: The shortcut holds where this is found in the text.
        spurious_in: Search this column alone for `spurious_regex`: one text of a pair, or any other.
        spurious_overlap: The shortcut holds where a pair's second text has no word that the first lacks.
        spurious_function: The shortcut holds where this is true of the text, or of a pair's two texts.
        encoding: The file's encoding, such as `cp1252`. By default, UTF-8.
        data_config: The config of a folder or Hub dataset.
        data_split: The dataset's split, by default `train`, or a workbook's sheet.
        group_column: Rows with the same value in this column stay in one fold.
        split_column: A column that says train, validation or test for each row.
        test_data: Your own test rows, in a second table like `data`.
        mix: `data` keeps the table's own proportions, and is the default. `paper` drops `t_only` rows.
        export: Write the rows with their partitions and folds to this new CSV or JSON Lines file.

    Returns:
        A `TaskAudit` for each task, or an `OwnAudit` for each shortcut. Both have `passed` and `faults`.

    Raises:
        PibBenchError: A task or the data cannot be read. A fault in the rows is a finding, not an error.
    """
    if audits := audit_table(locals()):
        return audits
    chosen = _rows_or_advice(list_tasks(tasks, task_dir=task_dir))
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
