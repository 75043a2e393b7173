"""How many rows a user's grammar can give, and which protocols that serves."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Literal

from pib_bench.results.partitions import FOLDS, Partition
from pib_bench.results.protocol import Protocol, released_protocols
from pib_bench.tasks.declaration import RowCounts
from pib_bench.tasks.grammar_rows import RowGenerator, TooFewSentencesError
from pib_bench.tasks.grammar_task import GrammarTask
from pib_bench.tasks.mixes import rate_counts

Status = Literal["served", "set rows", "too few sentences"]
_MANY = 10**9


@dataclass(frozen=True)
class ProtocolFit:
    """The rows a partition that a protocol needs in each fold, and whether a task has or could have them."""

    rows: dict[str, int]
    status: Status


@dataclass(frozen=True)
class Capacity:
    """What a grammar can give.

    Attributes:
        most_rows: An upper bound on the rows of its scarcest partition, over all folds.
        partition: That partition.
        protocols: For the latest version of each built-in protocol, what it needs and whether it gets it.
    """

    most_rows: int
    partition: Partition
    protocols: dict[str, ProtocolFit]

    def describe(self) -> list[str]:
        """Return a line on the grammar, then one on each protocol."""
        most = f"at most {self.most_rows:,}" if self.most_rows < _MANY else f"up to {_MANY:,} or more"
        advice = {
            "served": "served",
            "set rows": "the grammar has them, if you set `rows`",
            "too few sentences": "the grammar has too few sentences: add words",
        }
        return [
            f"The grammar gives {most} rows a partition. The scarcest is {self.partition}.",
            *(
                f"  {name} needs {', '.join(f'{rows:,} {fold}' for fold, rows in fit.rows.items())}: "
                f"{advice[fit.status]}"
                for name, fit in self.protocols.items()
            ),
        ]


def rows_needed(protocol: Protocol) -> RowCounts:
    """Count the rows a partition that fine-tuning under a protocol draws from each fold."""
    settings = protocol.settings
    swept = (count for rate in protocol.rates for count in rate_counts(rate, settings.train_rows).values())
    ending = math.ceil(settings.test_rows / 2)
    return RowCounts(
        train=max(math.ceil(settings.mdl_rows / 2), *swept, *settings.rungs),
        # No fold may be empty.
        validation=max(1, settings.validation_rows, ending if settings.rungs else 0),
        test=settings.test_rows,
    )


def capacity_of(task: GrammarTask, generated: bool = True) -> Capacity:
    """Count a grammar's sentences, and try to draw each protocol's rows.

    `generated` says that the rows which the task declares could be drawn.
    """
    grammar, declared = task.grammar(), task.declaration
    bounds = RowGenerator(declared, grammar).most_rows()
    scarcest = min(bounds, key=bounds.__getitem__)
    protocols = [protocol for protocol in released_protocols() if task.has_t_only or not protocol.two_sided]
    latest = {protocol.name: rows_needed(protocol) for protocol in protocols}
    needs = dict(sorted(latest.items(), key=lambda item: item[1].total))
    for_all = RowCounts(**{fold: max(getattr(need, fold) for need in needs.values()) for fold in FOLDS})

    @cache
    def can_draw(rows: RowCounts) -> bool:
        # The count is only a bound: rules can be rare or ambiguous, and twins use up sentences.
        if rows.total > bounds[scarcest]:
            return False
        try:
            RowGenerator(declared.model_copy(update={"rows": rows}), grammar).rows()
        except TooFewSentencesError:
            return False
        return True

    def status(need: RowCounts) -> Status:
        if generated and all(getattr(declared.rows, fold) >= getattr(need, fold) for fold in FOLDS):
            return "served"
        # One trial settles it for a grammar that serves them all.
        return "set rows" if can_draw(for_all) or can_draw(need) else "too few sentences"

    fits = {name: ProtocolFit(need.model_dump(), status(need)) for name, need in needs.items()}
    return Capacity(bounds[scarcest], scarcest, fits)
