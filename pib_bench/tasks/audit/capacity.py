"""Work out how many rows a user's grammar can generate, and which evaluation protocols that is enough for.

A *protocol*, such as `quick`, fixes the training runs of an evaluation, and therefore how many rows each
partition (`both`, `neither`, `s_only`, `t_only`) needs in each split.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal

from pib_bench.results.partitions import SPLIT_NAMES, Partition
from pib_bench.results.protocol import Protocol, released_protocols
from pib_bench.tasks.declaration import RowCounts
from pib_bench.tasks.grammar_task import GrammarTask, RowGenerator, TooFewSentencesError
from pib_bench.tasks.sampling import partition_sizes_for_rate

Status = Literal["served", "set rows", "too few sentences"]
_ADVICE: dict[Status, str] = {
    "served": "the task has them",
    "set rows": "the grammar has them, if you set `rows`",
    "too few sentences": "the grammar has too few sentences: add words",
}
# A larger number of rows is not printed exactly.
_MAX_PRINTED_ROWS = 10**9


@dataclass(frozen=True)
class ProtocolFit:
    """Whether a task has enough rows to be evaluated under one protocol.

    Attributes:
        rows: The number of rows that the protocol needs of each partition, by split.
        status: `served` if the task has them, `set rows` if its grammar could generate them once the
            declaration's `rows` is changed, and `too few sentences` if the grammar cannot.
    """

    rows: dict[str, int]
    status: Status


@dataclass(frozen=True)
class Capacity:
    """How many rows a grammar can generate.

    Attributes:
        most_rows: An upper bound on the rows of the partition with the fewest sentences, over all splits.
        partition: The name of that partition.
        protocols: For the latest version of each built-in protocol, the rows that it needs and whether the
            task has them. The protocol that needs the fewest comes first. A two-sided protocol is left out if
            the task has no `t_only` rows.
    """

    most_rows: int
    partition: Partition
    protocols: dict[str, ProtocolFit]

    def describe(self) -> list[str]:
        """Return a line about the grammar and one about each protocol, for a report or an error message."""
        if self.most_rows < _MAX_PRINTED_ROWS:
            bound = f"at most {self.most_rows:,}"
        else:
            bound = f"up to {_MAX_PRINTED_ROWS:,} or more"
        lines = [f"The grammar gives {bound} rows per partition. The scarcest is {self.partition}."]
        for name, fit in self.protocols.items():
            needed = ", ".join(f"{count:,} {split}" for split, count in fit.rows.items())
            lines.append(f"  {name} needs {needed}: {_ADVICE[fit.status]}")
        return lines


def rows_needed(protocol: Protocol) -> RowCounts:
    """Return, for each split, the most rows that a protocol's probes and fine-tunings draw from a partition.

    It uses the protocol's main settings, without the overrides for some kinds of model.
    """
    settings = protocol.settings
    # A codelength probe draws half of its rows from each of two partitions. A ladder's `rungs` are the
    # numbers of counterexamples that it may train with.
    train_counts = [math.ceil(settings.mdl_rows / 2), *settings.rungs]
    for rate in protocol.rates:
        train_counts += partition_sizes_for_rate(rate, settings.train_rows).values()

    # No split may be empty.
    validation_counts = [1, settings.validation_rows]
    if settings.rungs:
        # A ladder chooses its next rung by the errors on this many validation counterexamples.
        validation_counts.append(math.ceil(settings.test_rows / 2))
    return RowCounts(train=max(train_counts), validation=max(validation_counts), test=settings.test_rows)


def measure_capacity(task: GrammarTask, has_declared_rows: bool = True) -> Capacity:
    """Count a grammar's sentences, and test whether it can generate the rows that each protocol needs.

    Args:
        task: The task whose grammar is measured.
        has_declared_rows: False if the grammar failed to generate the rows that the task declares.
    """
    grammar = task.grammar()
    declaration = task.declaration
    max_rows = RowGenerator(declaration, grammar).max_rows_by_partition()
    scarcest = min(max_rows, key=lambda partition: max_rows[partition])
    needs = _rows_needed_by_protocol(task)
    largest_need = RowCounts(
        train=max(need.train for need in needs.values()),
        validation=max(need.validation for need in needs.values()),
        test=max(need.test for need in needs.values()),
    )

    @cache
    def can_generate(rows: RowCounts) -> bool:
        if rows.total > max_rows[scarcest]:
            return False
        # The count is only an upper bound, so the rows are really generated. Rules can be rare or ambiguous,
        # and minimal pairs use up sentences.
        try:
            RowGenerator(declaration.model_copy(update={"rows": rows}), grammar).rows()
        except TooFewSentencesError:
            return False
        return True

    def status_of(need: RowCounts) -> Status:
        declares_enough = all(
            getattr(declaration.rows, split) >= getattr(need, split) for split in SPLIT_NAMES
        )
        if has_declared_rows and declares_enough:
            return "served"
        # The largest need is tried first, so that a grammar that is enough for all protocols takes one trial.
        if can_generate(largest_need) or can_generate(need):
            return "set rows"
        return "too few sentences"

    fits = {name: ProtocolFit(need.model_dump(), status_of(need)) for name, need in needs.items()}
    return Capacity(max_rows[scarcest], scarcest, fits)


def _rows_needed_by_protocol(task: GrammarTask) -> dict[str, RowCounts]:
    """Return the rows that each built-in protocol needs, fewest first, for those that can run on the task."""
    needs = {}
    # The protocols come in order of version, so the latest one of each name remains.
    for protocol in released_protocols():
        if task.has_t_only or not protocol.two_sided:
            needs[protocol.name] = rows_needed(protocol)
    return dict(sorted(needs.items(), key=lambda item: item[1].total))
