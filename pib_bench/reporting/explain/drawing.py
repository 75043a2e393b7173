"""What the figures of several `explain` methods share: bar charts, and text with shaded words."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from pib_bench.explain.sentences import Sentence, escape_unprintable, text_layouts
from pib_bench.reporting.plotting import BLUE, GREY, VERMILION

# In inches.
FIGURE_WIDTH = 6.5
# The most words of a user's text that a figure shows.
MAX_DRAWN_WORDS = 16
ORANGE = "#E69F00"
_SKY_BLUE = "#56B4E9"
# The width in inches of a monospaced character at the default font size.
_CHARACTER_WIDTH = 0.0836
_MAX_WORD_LENGTH = 24

# Words, each with the strength of its shading, from -1 (blue) to 1 (orange).
ShadedWords = Sequence[tuple[str, float]]


def draw_percent_bars(
    axes: Axes, names: Sequence[str], fractions: Sequence[float | None], offset: float = 0, **style: Any
) -> None:
    """Draw a labelled horizontal bar for each fraction. A fraction of None is labelled "does not apply"."""
    bars = axes.barh(np.arange(len(names)) + offset, [fraction or 0 for fraction in fractions], **style)
    labels = ["does not apply" if fraction is None else f"{fraction:.0%}" for fraction in fractions]
    axes.bar_label(bars, labels, padding=3)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0, 1.1), ylim=(len(names) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def draw_feature_bars(
    axes: Axes,
    names: Sequence[str],
    s_fractions: Sequence[float | None],
    t_fractions: Sequence[float | None],
    features: Collection[str],
) -> None:
    """Draw a bar for the shortcut (s) at each name and, if `features` includes t, one for t next to it."""
    if "t" not in features:
        draw_percent_bars(axes, names, s_fractions, color=VERMILION, label="the shortcut's words")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1))
        return
    draw_percent_bars(axes, names, s_fractions, -0.2, height=0.4, color=VERMILION, label="s words")
    draw_percent_bars(axes, names, t_fractions, 0.2, height=0.4, color=BLUE, hatch="//", label="t words")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2)


def excerpt(sentence: Sentence, shown: Collection[int]) -> Iterator[tuple[int | None, str]]:
    """Yield the position and the printable form of each word whose position is in `shown`.

    A run of other words becomes `...`, and `|` separates a pair's texts. These marks have the position None.
    """
    for side, layout in enumerate(text_layouts(len(sentence.words), sentence.spaces)):
        if side > 0:
            yield None, "|"
        for is_shown, positions in groupby(layout.positions, lambda position: position in shown):
            if not is_shown:
                yield None, "..."
                continue
            for position in positions:
                word = escape_unprintable(sentence.words[position][: _MAX_WORD_LENGTH + 1])
                yield position, shorten(word, _MAX_WORD_LENGTH)


def shorten(text: str, max_length: int) -> str:
    """Cut a text after `max_length` characters, and mark the cut with `...`."""
    return text if len(text) <= max_length else f"{text[:max_length]}..."


def shade_words(sentence: Sentence, strengths: Sequence[float], max_words: int) -> ShadedWords:
    """Pair each word with its strength. A user's text is cut to `max_words` around its strongest word."""
    word_count = len(sentence.words)
    shown = range(word_count)
    is_from_user_table = bool(sentence.place)
    if is_from_user_table:
        strongest = max(shown, key=lambda position: abs(strengths[position]))
        start = max(0, min(strongest - max_words // 2, word_count - max_words))
        shown = range(start, min(word_count, start + max_words))
    return [
        (word, 0 if position is None else strengths[position]) for position, word in excerpt(sentence, shown)
    ]


def shaded_text_width(prefixes: Sequence[str], lines: Sequence[ShadedWords]) -> float:
    """Return the width in inches of a figure that fits these lines after their equally long prefixes."""
    longest_line = max(len(" ".join(word for word, _ in words)) for words in lines)
    return max(FIGURE_WIDTH, 0.3 + _CHARACTER_WIDTH * (len(prefixes[0]) + longest_line))


def draw_shaded_text(axes: Axes, width: float, prefixes: Sequence[str], lines: Sequence[ShadedWords]) -> None:
    """Write each line of shaded words after its grey prefix, on axes that span a figure of this width."""
    axes.set(xlim=(0, (width - 0.1) / _CHARACTER_WIDTH), ylim=(len(lines) - 0.5, -0.5))
    axes.set_axis_off()
    for row, (prefix, words) in enumerate(zip(prefixes, lines, strict=True)):
        axes.text(0, row, prefix, family="monospace", color=GREY, parse_math=False)
        column = len(prefix)
        for word, strength in words:
            colour = ORANGE if strength >= 0 else _SKY_BLUE
            box = {"facecolor": colour, "alpha": abs(strength), "linewidth": 0, "pad": 1.5}
            axes.text(column, row, word, family="monospace", bbox=box, parse_math=False).set_in_layout(False)
            column += len(word) + 1
