"""The forecast for a user's table: the error on either kind of counterexample, from the stand-ins' errors."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel

from pib_bench._util.files import read_text
from pib_bench.forecast.curve import Case, Curves, Forms, HeldOut, Trial, fit_curves, judge, log_odds, trials
from pib_bench.schema.accuracy import COUNTERPARTS
from pib_bench.schema.partitions import Partition

TABLE_FIT_PATH = Path(__file__).with_name("table_fit.json")
# The average to beat is taken among cells whose kind has a like share of its label's training rows.
_LEVELS = (0, 0.05, 0.15, 0.35)
_NEW = ("source", "model")


class Signals(BaseModel):
    """What the cheap runs say of one kind of counterexample at one rate.

    Attributes:
        stand_ins: Each stand-in's error.
        own_stand_ins: The same at the table's own rate.
        short: The short fine-tuning's error there, if it was run.
    """

    stand_ins: list[float]
    own_stand_ins: list[float]
    short: float | None

    def inputs(self) -> Forms:
        """Give the stand-ins' errors or their log odds, and how far the short fine-tuning lies from them."""

        def scaled(scale: Callable[[float], float]) -> list[float]:
            expected = fmean(map(scale, self.own_stand_ins))
            return [*map(scale, self.stand_ins), 0 if self.short is None else scale(self.short) - expected]

        return {"errors": scaled(float), "log odds": scaled(log_odds)}


class Cell(Signals):
    """A cell of the corpus. `share` is its kind's, among the training rows of its label."""

    source: str
    table: str
    model: str
    kind: Partition
    rate: float
    share: float
    error: float
    second_seed_error: float | None = None

    def case(self) -> Case:
        groups = self.model_dump(include={"source", "model", "kind"})
        level = (self.kind, bisect_left(_LEVELS, self.share))
        return Case(self.inputs(), self.error, groups, level, rising=True)


class TableFit(BaseModel):
    """The curves, and how they did for each kind with sources, models, or both at once held out.

    `by_source` splits the last by the tables' source, and `at_rate_zero` keeps its cells with no
    counterexamples. `stand_ins_alone` is the miss of each stand-in, if its error is taken as it is.
    """

    curves: Curves
    sources_held_out: dict[Partition, HeldOut]
    models_held_out: dict[Partition, HeldOut]
    both_held_out: dict[Partition, HeldOut]
    by_source: dict[str, HeldOut]
    at_rate_zero: dict[Partition, HeldOut]
    stand_ins_alone: dict[Partition, list[float]]
    seed_noise: dict[Partition, float]
    models: list[str]
    tables: int
    train_rows: int


def shipped_table_fit() -> TableFit:
    return TableFit.model_validate_json(read_text(TABLE_FIT_PATH))


def fit_tables(cells: Sequence[Cell], train_rows: int) -> TableFit:
    cases = [cell.case() for cell in cells]

    def by_kind(found: Sequence[Trial]) -> dict[Partition, HeldOut]:
        return {
            kind: judge([one for one in found if one.case.groups["kind"] == kind]) for kind in COUNTERPARTS
        }

    def noise(kind: Partition) -> float:
        twice = [(cell.error, cell.second_seed_error) for cell in cells if cell.kind == kind]
        return round(fmean(abs(first - second) for first, second in twice if second is not None), 4)

    def alone(kind: Partition) -> list[float]:
        misses = [[abs(one - cell.error) for one in cell.stand_ins] for cell in cells if cell.kind == kind]
        return [round(fmean(column), 4) for column in zip(*misses, strict=True)]

    new = trials(cases, _NEW)
    return TableFit(
        curves=fit_curves(cases, _NEW),
        sources_held_out=by_kind(trials(cases, ["source"])),
        models_held_out=by_kind(trials(cases, ["model"])),
        both_held_out=by_kind(new),
        by_source={
            source: judge([one for one in new if one.case.groups["source"] == source])
            for source in sorted({cell.source for cell in cells})
        },
        at_rate_zero=by_kind([one for one in new if one.case.level in {(kind, 0) for kind in COUNTERPARTS}]),
        stand_ins_alone={kind: alone(kind) for kind in COUNTERPARTS},
        seed_noise={kind: noise(kind) for kind in COUNTERPARTS},
        models=sorted({cell.model for cell in cells}),
        tables=len({cell.table for cell in cells}),
        train_rows=train_rows,
    )
