"""Audit a user's table."""

from collections import defaultdict
from dataclasses import dataclass

from pib_bench._util.terminal import count
from pib_bench.data.own.folds import OwnRows, load_own
from pib_bench.data.own.observations import likeness
from pib_bench.data.own.source import Source
from pib_bench.schema.texts import PAIR_SEPARATOR


@dataclass(frozen=True)
class OwnAudit:
    """What the audit found in a table. `leaks` holds first texts, and pairs, that are in two folds."""

    own: OwnRows
    leaks: list[str]

    @property
    def passed(self) -> bool:
        return not self.faults

    @property
    def faults(self) -> list[str]:
        conflicts = [" ".join(row.texts) for row in self.own.observations.conflicts]
        listed = {"whose text also has another label or mark": conflicts, "in more than one fold": self.leaks}
        unlinked = [self.own.unlinked] if self.own.unlinked else []
        return (
            unlinked
            + self.own.shortages()
            + [
                f"{count(len(texts), 'row')} {fault}, such as {texts[0][:200]!r}"
                for fault, texts in listed.items()
                if texts
            ]
        )


def audit_own(source: Source) -> OwnAudit:
    own = load_own(source)
    homes = defaultdict(set)
    for row in own.rows.table.select(["text", "fold"]).to_pylist():
        texts = list(map(likeness, row["text"].split(PAIR_SEPARATOR)))
        for key in (texts[0], "\n".join(sorted(texts))):
            homes[key].add(row["fold"])
    return OwnAudit(own, [text for text, folds in homes.items() if len(folds) > 1])
