"""From the frozen head's errors on a table to those of fine-tuning, and how far that missed."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy.special import expit
from scipy.stats import norm

from pib_bench._util.files import read_text
from pib_bench.forecast.curve import INTERVAL, PRINTED, Estimate, HeldOut, log_odds
from pib_bench.results.partitions import Partition
from pib_bench.stats.shares import share_in

TABLE_FIT_PATH = Path(__file__).with_name("table_fit.json")
# Whether the table's own rate was measured, and whether there are `more` counterexamples than there or
# `fewer`.
Case = Literal["anchored, more", "anchored, fewer", "head alone, more", "head alone, fewer"]
_SLOPES = np.arange(0.5, 4.01, 0.05).round(2).tolist()
_ENDS = (0.5 - INTERVAL / 2, 0.5 + INTERVAL / 2)


class Anchor(NamedTuple):
    """An error that was measured at the table's own rate, on so many rows.

    `guessing` is whether that classifier guesses, and None where its check leaves that open.
    """

    error: float
    rows: float = math.inf
    guessing: bool | None = None


class Cell(BaseModel):
    """One kind of counterexample at one rate of the corpus: the head's error, and that of fine-tuning."""

    source: str
    table: str
    model: str
    kind: Partition
    rate: float
    own_rate: float
    head: float
    error: float
    second_seed_error: float | None = None


class Line(BaseModel):
    """Fine-tuning moves `slope` times as far as the head, in log odds. `reach` is the interval, in angles."""

    slope: float
    reach: tuple[float, float] = (0, 0)

    def estimate(self, change: float, start: Anchor) -> Estimate:
        """Move an error by the head's `change` in log odds."""

        def moved(error: float) -> float:
            return float(expit(log_odds(error) + self.slope * change)) if change else error

        # Wilson's, since few rows that are all right, or all wrong, show little.
        sampled = share_in(start.error, start.rows, float(norm.ppf(_ENDS[1])))
        error, least, most = map(moved, (start.error, *sampled.interval))
        low = math.hypot(min(0, self.reach[0]), _angle(error) - _angle(least))
        high = math.hypot(max(0, self.reach[1]), _angle(most) - _angle(error))
        ends = np.sin(np.clip([_angle(error) - low, _angle(error) + high], 0, math.pi / 2)) ** 2
        return Estimate(error, (min(error, float(ends[0])), max(error, float(ends[1]))))


class TableFit(BaseModel):
    """A line for each case, and how it did on sources that were held out.

    A case's `baseline` is the miss of saying that the error stays as it is at the table's own rate.
    """

    lines: dict[Case, Line]
    held_out: dict[Case, HeldOut]
    seed_noise: float
    models: list[str]
    tables: int
    train_rows: int

    def estimate(self, change: float, own_head: float, anchor: Anchor | None, more: bool) -> Estimate:
        return self.lines[case_of(anchor is not None, more)].estimate(change, anchor or Anchor(own_head))

    def with_new_rows(self, change: float, own_head: float, anchor: Anchor | None) -> Estimate:
        """Carry on a curve that was drawn with fewer rows, by that line with its interval turned round."""
        line = self.lines[case_of(anchor is not None, more=False)]
        turned = Line(slope=line.slope, reach=(-line.reach[1], -line.reach[0]))
        return turned.estimate(change, anchor or Anchor(own_head))


class _Point(NamedTuple):
    source: str
    change: float
    start: Anchor
    error: float


def shipped_table_fit() -> TableFit:
    return TableFit.model_validate_json(read_text(TABLE_FIT_PATH))


def fit_tables(cells: Sequence[Cell], train_rows: int) -> TableFit:
    own = {(cell.table, cell.model, cell.kind): cell for cell in cells if cell.rate == cell.own_rate}
    points: dict[Case, list[_Point]] = {}
    for cell in cells:
        start = own[cell.table, cell.model, cell.kind]
        for anchored in (False,) if cell is start else (True, False):
            change = log_odds(cell.head) - log_odds(start.head)
            point = _Point(cell.source, change, Anchor(start.error if anchored else start.head), cell.error)
            points.setdefault(case_of(anchored, cell.rate >= cell.own_rate), []).append(point)
    return TableFit(
        lines={case: _fit(some) for case, some in sorted(points.items())},
        held_out={case: _held_out(some) for case, some in sorted(points.items())},
        seed_noise=round(
            fmean(
                abs(one.error - one.second_seed_error) for one in cells if one.second_seed_error is not None
            ),
            4,
        ),
        models=sorted({cell.model for cell in cells}),
        tables=len({cell.table for cell in cells}),
        train_rows=train_rows,
    )


def case_of(anchored: bool, more: bool) -> Case:
    if anchored:
        return "anchored, more" if more else "anchored, fewer"
    return "head alone, more" if more else "head alone, fewer"


def _angle(share: float) -> float:
    return math.asin(math.sqrt(share))


def _fit(points: Sequence[_Point]) -> Line:
    changes, starts, errors = np.array(
        [(one.change, log_odds(one.start.error), one.error) for one in points]
    ).T
    slope = min(_SLOPES, key=lambda tried: np.abs(expit(starts + tried * changes) - errors).mean())
    misses = [
        _angle(one.error) - _angle(Line(slope=slope).estimate(one.change, one.start).error) for one in points
    ]
    return Line(slope=slope, reach=np.quantile(misses, _ENDS).round(4).tolist())


def _held_out(points: Sequence[_Point]) -> HeldOut:
    lines = {
        name: _fit([one for one in points if one.source != name]) for name in {one.source for one in points}
    }
    found = [(one, lines[one.source].estimate(one.change, one.start)) for one in points]
    return HeldOut(
        forecast=round(fmean(abs(said.error - one.error) for one, said in found), 4),
        baseline=round(fmean(abs(one.start.error - one.error) for one in points), 4),
        coverage=round(
            fmean(
                said.interval[0] - PRINTED <= one.error <= said.interval[1] + PRINTED for one, said in found
            ),
            4,
        ),
        width=round(median(said.interval[1] - said.interval[0] for _, said in found), 4),
    )
