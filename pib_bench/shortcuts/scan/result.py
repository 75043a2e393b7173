"""What `scan` returns and writes."""

from typing import Literal

from pydantic import BaseModel

from pib_bench.results.notes import TableWarning
from pib_bench.shortcuts.scan.cues import Kind
from pib_bench.shortcuts.table_row import TableRow


class ScanCandidate(BaseModel):
    """A cue that goes with a label by more than chance. It may be a shortcut, or a true sign of the label.

    Attributes:
        feature: The cue, in words.
        kind: What sort of cue it is.
        label: The label that it goes with most clearly.
        rows: The rows that have the cue.
        coverage: Their share of all rows.
        counterexamples: The rows that have the cue and another label: the partition `s_only`.
        label_without_cue: The rows that have the label and not the cue: the partition `t_only`.
        share_with_cue: The label's share of the rows with the cue.
        share_without_cue: Its share of the other rows.
        p_adjusted: Fisher's exact one-sided p-value, times the number of comparisons. It may round to 0.
            With groups it is raised, as far as a group's rows repeat each other.
        examples: Up to three of the counterexamples.
        similar: Some weaker cues that say nearly the same, and so are not listed.
        options: The arguments that test it in `audit`, `check` or `evaluate`: all but the data itself,
            and test rows that are in memory.
        keywords: The same, for their Python functions.
    """

    feature: str
    kind: Kind
    label: str
    rows: int
    coverage: float
    counterexamples: int
    label_without_cue: int
    share_with_cue: float
    share_without_cue: float
    p_adjusted: float
    examples: list[TableRow]
    similar: list[str]
    options: list[str]
    keywords: dict[str, str | bool]


class Scan(BaseModel):
    """The candidate shortcuts of a table.

    Attributes:
        rows: The rows that were counted.
        labels: How many of them have each label.
        comparisons: The cues that were tried, times the labels.
        candidates: Strongest first.
        more: Whether there are more than `top` allowed.
        notes: What was read, and what was left out.
        warnings: Those of the notes that are warnings.
    """

    schema_version: Literal[1] = 1
    rows: int
    labels: dict[str, int]
    comparisons: int
    candidates: list[ScanCandidate]
    more: bool
    notes: list[str]
    warnings: list[TableWarning] = []
