"""Audit the rows of generated tasks, and hold the result.

The audit recomputes each row's target feature t (the label) and shortcut s from its text. It also looks for
duplicates, leakage between splits, faulty minimal pairs, unbalanced partitions and unintended shortcuts. A
*fault* fails the audit, and a *warning* does not.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

from pib_bench._util.formatting import pluralize
from pib_bench._util.processes import process_pool, usable_cores
from pib_bench.errors import PibBenchError
from pib_bench.results.partitions import PAIR_SEPARATOR, SPLIT_NAMES, TRUTH, Partition
from pib_bench.tasks.audit.baselines import (
    PositionCue,
    baseline_accuracy,
    baseline_examples,
    measure_position_cue,
)
from pib_bench.tasks.audit.capacity import Capacity, measure_capacity
from pib_bench.tasks.audit.parsing import MAX_WORDS
from pib_bench.tasks.grammar_task import GrammarTask, Row, TooFewSentencesError
from pib_bench.tasks.rows import TaskRows, load_rows
from pib_bench.tasks.task import Checker, GeneratedTask


@dataclass(frozen=True)
class TaskAudit:
    """The result of auditing one generated task. Start with `passed`, `faults` and `warnings`.

    Attributes:
        task: The task's name.
        rows: The number of rows that were checked.
        mislabelled: The texts whose label or shortcut, recomputed from the text alone, is not as recorded or
            cannot be determined.
        shortcuts: The held-out accuracy of each simple baseline classifier, such as `words` for a bag of
            words, at telling `both` rows from `s_only` rows. Chance is 0.5, and a much higher accuracy
            reveals an unintended shortcut.
        repeats: The texts that occur in more than one row.
        leaks: The texts that occur in more than one split, as a row or as a row's minimal pair.
        bad_twins: The texts whose minimal pair (the column `twin`) is the same text, or cannot be shown to
            have the opposite label.
        balanced: Whether, within each split, all of the task's partitions have the same number of rows.
        limits: The highest accuracy that passes, for each classifier in `shortcuts`.
        places: How well word positions alone predict the label. None for a synthetic task.
        capacity: How many rows the grammar can generate. None for a built-in task.
        built_in: Whether the task comes with pib-bench.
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
        """The fraction of rows whose recorded label and shortcut match those recomputed from the text."""
        return 1 - len(self.mislabelled) / self.rows

    @property
    def passed(self) -> bool:
        """Whether the audit found no fault."""
        return not self.faults

    @property
    def faults(self) -> list[str]:
        """A description of each problem that fails the audit, with an example where there is one."""
        texts_by_problem = {
            "whose label or shortcut could not be confirmed from the words": self.mislabelled,
            "repeated": self.repeats,
            "in more than one split": self.leaks,
            "whose minimal pair is the same text, or cannot be shown to have the other label": self.bad_twins,
        }
        faults = []
        for problem, texts in texts_by_problem.items():
            if texts:
                example = texts[0].replace(PAIR_SEPARATOR, " ")
                faults.append(f'{pluralize(len(texts), "text")} {problem}, such as "{example}"')
        for name, accuracy in self.shortcuts.items():
            if accuracy > self.limits[name]:
                faults.append(
                    f"a classifier on {name} alone predicts the label in {accuracy:.1%} of rows; "
                    f"the limit is {self.limits[name]:.0%}"
                )
        if self.places and self.places.found and not self._tolerates(self.places):
            faults.append(self.places.describe())
        if not self.balanced:
            faults.append("the partitions of a split differ in size")
        return faults

    @property
    def warnings(self) -> list[str]:
        """A warning if word positions predict the label, in a user's task or one that declares this limit."""
        if self.places and self.places.found and self._tolerates(self.places):
            prefix = "known limit" if self.places.known else "warning"
            return [f"{prefix}: {self.places.describe()}"]
        return []

    def _tolerates(self, cue: PositionCue) -> bool:
        """Return whether the task passes although word positions predict its label.

        A user's task always does, because its target feature may really be about word order.
        """
        return cue.known or not self.built_in


def audit_tasks(tasks: list[GeneratedTask]) -> list[TaskAudit]:
    """Load or generate each task's rows, and audit the tasks in parallel.

    Raises:
        PibBenchError: A task's rows cannot be generated, or cannot be parsed within the limits.
    """
    for task in tasks:
        if isinstance(task, GrammarTask) and not task.built_in:
            _require_large_enough_grammar(task)
    rows_of_tasks = load_rows(tasks)
    with process_pool(min(len(rows_of_tasks), usable_cores())) as pool:
        return list(pool.map(audit_rows, rows_of_tasks))


def audit_rows(task_rows: TaskRows) -> TaskAudit:
    """Run every check on the rows of one generated task."""
    task = task_rows.task
    assert isinstance(task, GeneratedTask), "a user's table has no checker"
    checker = task.checker()
    rows: list[Row] = task_rows.table.to_pylist()
    _require_parsable_length(task.name, rows)

    train = baseline_examples(task_rows, "train")
    held_out = baseline_examples(task_rows, "validation", "test")
    position_cue = None
    capacity = None
    if isinstance(task, GrammarTask):
        position_cue = measure_position_cue(train, held_out, known="places" in task.declaration.known_limits)
        if not task.built_in:
            capacity = measure_capacity(task)

    return TaskAudit(
        task=task.name,
        rows=len(rows),
        mislabelled=[row["text"] for row in rows if not _is_labelled_correctly(row, checker)],
        shortcuts={
            name: baseline_accuracy(baseline.features, train, held_out)
            for name, baseline in task.baselines.items()
        },
        limits={name: baseline.limit for name, baseline in task.baselines.items()},
        repeats=_repeated_texts(rows),
        leaks=_texts_in_several_splits(rows),
        bad_twins=[row["text"] for row in rows if _has_faulty_minimal_pair(row, checker)],
        balanced=_is_balanced(rows, task_rows.partitions),
        places=position_cue,
        capacity=capacity,
        built_in=task.built_in,
    )


def _require_large_enough_grammar(task: GrammarTask) -> None:
    """Generate a task's rows. If its grammar has too few sentences, say in the error how many it has."""
    try:
        load_rows([task])
    except TooFewSentencesError as error:
        advice = measure_capacity(task, has_declared_rows=False).describe()
        raise TooFewSentencesError("\n".join([str(error), *advice])) from error


def _require_parsable_length(task_name: str, rows: list[Row]) -> None:
    """Raise an error if any text has more words than the audit is prepared to parse."""
    max_length = max(len(row["text"].split()) for row in rows)
    if max_length > MAX_WORDS:
        raise PibBenchError(
            f"{task_name} has a sentence of {max_length} words; the audit parses up to {MAX_WORDS}. "
            "Lower max_depth, or give the rules that do not recurse more weight."
        )


def _is_labelled_correctly(row: Row, checker: Checker) -> bool:
    """Return whether a row's text and its label both agree with its partition."""
    expected = TRUTH[row["partition"]]
    return checker(row["text"]) == expected and row["label"] == expected.t


def _has_faulty_minimal_pair(row: Row, checker: Checker) -> bool:
    """Return whether a row has a minimal pair that is not a different text with the opposite label."""
    if "twin" not in row:
        return False
    pair_truth = checker(row["twin"])
    return row["twin"] == row["text"] or pair_truth is None or pair_truth.t == row["label"]


def _repeated_texts(rows: list[Row]) -> list[str]:
    counts = Counter(row["text"] for row in rows)
    return [text for text, count in counts.items() if count > 1]


def _texts_in_several_splits(rows: list[Row]) -> list[str]:
    """Return the whole texts that occur in more than one split, as a row or as a row's minimal pair."""
    splits_by_text: dict[str, set[str]] = defaultdict(set)
    for column in ("text", "twin"):
        for row in rows:
            if column in row:
                splits_by_text[row[column]].add(row["fold"])
    return [text for text, splits in splits_by_text.items() if len(splits) > 1]


def _is_balanced(rows: list[Row], partitions: list[Partition]) -> bool:
    """Return whether, within each split, all partitions have the same number of rows."""
    sizes = Counter((row["fold"], row["partition"]) for row in rows)
    for split in SPLIT_NAMES:
        distinct_sizes = {sizes[split, partition] for partition in partitions}
        if len(distinct_sizes) != 1:
            return False
    return True
