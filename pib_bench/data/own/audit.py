"""Audit a user's table."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pib_bench._util.row_files import new_row_file, write_rows
from pib_bench._util.terminal import count
from pib_bench.data.own.export import records_with_splits
from pib_bench.data.own.observations import likeness
from pib_bench.data.own.own_rows import OwnRows, load_own
from pib_bench.data.own.source import Source, each_shortcut, naming, source_of
from pib_bench.errors import PibBenchError, option


@dataclass(frozen=True)
class OwnAudit:
    """What the audit found in a table. `leaks` holds a text of each group that is in two folds.

    `shortcut` names the shortcut, where several were audited.
    """

    own: OwnRows
    leaks: list[str]
    shortcut: str = ""

    @property
    def passed(self) -> bool:
        return not self.faults

    @property
    def faults(self) -> list[str]:
        conflicts = [" ".join(row.texts) for row in self.own.observations.conflicts]
        listed = {
            f"{count(len(conflicts), 'row')} whose text also has another label or mark": conflicts,
            f"{count(len(self.leaks), 'group')} of rows in more than one fold": self.leaks,
        }
        unlinked = [self.own.unlinked] if self.own.unlinked else []
        return (
            unlinked
            + self.own.shortages()
            + [f"{fault}, such as {texts[0][:200]!r}" for fault, texts in listed.items() if texts]
        )


def audit_own(source: Source, shortcut: str = "") -> OwnAudit:
    with naming(shortcut):
        own = load_own(source)
    homes: dict[str, dict[str, str]] = defaultdict(dict)
    for placed in own.placed:
        texts = list(map(likeness, placed.row.texts))
        for key in (placed.group, texts[0], "\n".join(sorted(texts))):
            homes[key][placed.fold] = placed.group
    leaks = dict.fromkeys(min(folds.values()) for folds in homes.values() if len(folds) > 1)
    return OwnAudit(own, list(leaks), shortcut)


def audit_table(keywords: Mapping[str, Any]) -> list[OwnAudit]:
    """Audit each shortcut that `audit`'s keywords name, and export the folds. Empty without a table."""
    sources = {name: source for name, one in each_shortcut(keywords).items() if (source := source_of(one))}
    if (export := keywords["export"]) is not None and len(sources) != 1:
        raise PibBenchError(f"{option('export')} writes the folds of one table, for one shortcut.")
    path = None if export is None else new_row_file(export)
    audits = [audit_own(source, name) for name, source in sources.items()]
    if path:
        write_rows(path, records_with_splits(audits[0].own))
    return audits
