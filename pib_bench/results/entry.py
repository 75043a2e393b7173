"""The schema of a leaderboard entry."""

from operator import not_
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from pib_bench.results.base import Strict, Tally
from pib_bench.results.notes import TableWarning
from pib_bench.results.parts import (
    Correlations,
    Cost,
    DatasetInfo,
    Environment,
    ModelInfo,
    OtherCorrelations,
    Overall,
    RunRecord,
    StoredTaskResult,
)
from pib_bench.results.protocol import Listed, Named, Protocol

if TYPE_CHECKING:
    import pandas

SCHEMA_VERSION = 6


class EntryHeader(Strict):
    """What was evaluated, and how."""

    schema_version: Literal[6] = 6
    engine_version: Tally = Field(default=1, description="Rises with any change that alters a run's result.")
    model: ModelInfo
    dataset: DatasetInfo
    protocol: Protocol
    environment: Environment
    warnings: Listed[TableWarning] = Field(default=[], exclude_if=not_, description="Of a user's table.")

    @property
    def label(self) -> str:
        """Its name in tables and figures: the model's, with any learning rate that the user set."""
        given = self.protocol.learning_rate
        return self.model.label if given is None else f"{self.model.label} (learning rate {given:g})"

    @property
    def climbs(self) -> bool:
        """Whether it has grammar tasks, and those get a ladder."""
        return self.protocol.climbs(self.model.kind) and not all(
            task.synthetic for task in self.dataset.tasks.values()
        )


class Entry(EntryHeader):
    """One model's results under one protocol. Every figure is a function of `runs`."""

    partial: bool = Field(description="True until every task in `dataset` has finished.")
    learning_rate: float | None
    tasks: Named[StoredTaskResult] = Field(description="Those that have finished, or lack only their probes.")
    correlations: Correlations
    other_correlations: OtherCorrelations
    overall: Overall | None = Field(default=None, description="Null without a finished grammar task.")
    cost: Cost
    unfinished_rungs: Listed[RunRecord] = Field(
        default=[], exclude_if=not_, description="A record for each rung of the ladders that are under way."
    )
    runs: Listed[RunRecord]

    def to_pandas(self, table: Literal["tasks", "rates", "runs"] = "tasks") -> "pandas.DataFrame":
        """Return the results as a tidy table. Its rows name the model, so those of several entries stack.

        Args:
            table: A row for each task in `tasks`, for each of their rates, or for each raw run.

        Returns:
            The table.

        Raises:
            PibBenchError: There is no such table.
        """
        # Imported here, since reading an entry does without pandas.
        from pib_bench.results.frames import entry_frame

        summed_up = self.dataset.grammar_tasks(self.tasks)
        return entry_frame(table, self.label, self.model, self.protocol, self.tasks, summed_up, self.runs)


def entry_schema() -> dict[str, Any]:
    """Return the JSON Schema of an entry."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Entry.model_json_schema()
