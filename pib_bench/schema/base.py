"""What the parts of an entry share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Tally = Annotated[int, Field(ge=0, lt=10**15)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def is_absent(value: object) -> bool:
    """Say whether an optional field is left out of the file, as one that most entries lack is."""
    return value is None or value == {}


class CounterexamplesNeeded(Strict):
    """How many `s_only` training rows bring the error on such rows down to 10%."""

    count: Tally | None = Field(description="An estimate between the counts tried. Null if none was enough.")
    least: Tally = Field(
        description="One more than the most that were too few: in the luckiest seed or, without a count, "
        "on average."
    )
    most: Tally | None = Field(description="The fewest that were enough in every seed, or null.")
    interval: tuple[float, float] | None = Field(
        default=None,
        exclude_if=is_absent,
        description="Of a geometric mean over tasks, at 95%. `least` and `most` are then its ends, rounded. "
        "Without `most`, some task was never solved, and all are lower bounds.",
    )

    def fewest(self) -> int:
        """Return the count or, where none was enough, one more than the most that were tried."""
        return self.least if self.count is None else self.count
