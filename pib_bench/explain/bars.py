"""Bar charts of shares, which several explanations draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from pib_bench.reporting.plotting import BLUE, VERMILION

WIDTH = 6.5


def feature_bars(
    axes: Axes, names: Sequence[str], found: Sequence[tuple[float | None, float | None]], features: str
) -> None:
    if features == "s":
        share_bars(axes, names, [s for s, _ in found], color=VERMILION, label="the shortcut's words")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1))
        return
    share_bars(axes, names, [s for s, _ in found], -0.2, height=0.4, color=VERMILION, label="s words")
    share_bars(axes, names, [t for _, t in found], 0.2, height=0.4, color=BLUE, hatch="//", label="t words")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2)


def share_bars(
    axes: Axes, names: Sequence[str], shares: Sequence[float | None], offset: float = 0, **style: Any
) -> None:
    bars = axes.barh(np.arange(len(names)) + offset, [share or 0 for share in shares], **style)
    axes.bar_label(
        bars, ["does not apply" if share is None else f"{share:.0%}" for share in shares], padding=3
    )
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0, 1.1), ylim=(len(names) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
