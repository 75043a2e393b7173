"""What the parts of an entry share."""

from operator import not_
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Tally = Annotated[int, Field(ge=0, lt=10**15)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def is_absent(value: object) -> bool:
    """Say whether an optional field is left out of the file, as one that most entries lack is."""
    return value is None or value == {}


class CounterexamplesNeeded(Strict):
    """How many counterexamples bring the `s_only` error down to 10% and, if two-sided, `t_only`'s too."""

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
    unstable: bool = Field(
        default=False,
        exclude_if=not_,
        description="The error fell to 10%, and rose again with more counterexamples. If there is a count, "
        "`least` and `most` then span every crossing.",
    )

    def fewest(self) -> int:
        """Return the count or, where none was enough, one more than the most that were tried."""
        return self.least if self.count is None else self.count
