"""The result that `scan` returns, and writes as JSON."""

from typing import Literal

from pydantic import BaseModel

from pib_bench.results.notes import TableWarning
from pib_bench.shortcuts.scan.cues import Kind
from pib_bench.shortcuts.table_row import TableRow


class ScanCandidate(BaseModel):
    """A cue, such as a word, that is significantly correlated with a label.

    It may be a shortcut (a spurious correlation), or real evidence for the label.

    Attributes:
        feature: The cue in words, such as `the word 'often'`.
        kind: The type of cue, such as `word`, `length` or `column`.
        label: The label with which it is most significantly correlated.
        rows: The number of rows that have the cue.
        coverage: The fraction of all rows that have the cue.
        counterexamples: The number of rows that have the cue but another label (the group `s_only`).
        label_without_cue: The number of rows that have the label but not the cue (the group `t_only`).
        share_with_cue: The fraction of the rows with the cue that have the label.
        share_without_cue: The fraction of the other rows that have the label.
        p_adjusted: The one-sided p-value of Fisher's exact test, times the number of comparisons (Bonferroni
            correction). It is larger if related rows reduce the effective sample size. It may underflow to 0.
        examples: Up to three rows that have the cue but another label.
        similar: Up to five weaker cues that are redundant with this one, and so are not listed themselves.
        options: The command-line arguments that name this cue in `audit`, `check` or `evaluate`. They leave
            out the data itself, and any test data that is in memory.
        keywords: The same arguments, as keywords for the Python functions.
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
    keywords: dict[str, str | bool | list[str]]


class Scan(BaseModel):
    """The result of `scan`: the cues in a table, such as words, that may be shortcuts.

    Attributes:
        schema_version: The version of this JSON format.
        rows: The number of rows that were scanned. If you gave splits, the test rows are not among them.
        labels: The number of those rows that have each label.
        comparisons: The number of statistical tests: the cues times the labels that were tested.
        candidates: The cues that are significantly correlated with a label, most significant first. Those
            with a small odds ratio, or that are redundant with a stronger one, are left out.
        more: Whether there are further candidates, which the option `top` cut off.
        left_out: The number of rows that were not scanned, by the reason, such as `with no label`.
        notes: Messages on how the table was read, including the warnings.
        warnings: The notes that are warnings, each with its kind.
    """

    schema_version: Literal[1] = 1
    rows: int
    labels: dict[str, int]
    comparisons: int
    candidates: list[ScanCandidate]
    more: bool
    left_out: dict[str, int] = {}
    notes: list[str]
    warnings: list[TableWarning] = []
