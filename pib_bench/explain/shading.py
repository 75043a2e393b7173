"""Draw sentences with each word shaded by a score."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from pib_bench.explain.bars import WIDTH
from pib_bench.reporting.plotting import GREY

# Words, each with its strength from -1, which is blue, to 1, which is orange.
Line = Sequence[tuple[str, float]]
DRAWN_WORDS = 16
# Of a monospaced letter at the default size, in inches.
_LETTER_WIDTH = 0.0836


def width_of(openings: Sequence[str], lines: Sequence[Line]) -> float:
    """Return the width in inches of a figure that holds these lines."""
    letters = len(openings[0]) + max(len(" ".join(word for word, _ in words)) for words in lines)
    return max(WIDTH, 0.3 + _LETTER_WIDTH * letters)


def shade(axes: Axes, width: float, openings: Sequence[str], lines: Sequence[Line]) -> None:
    """Write each line after its opening, on axes that fill the figure's width."""
    axes.set(xlim=(0, (width - 0.1) / _LETTER_WIDTH), ylim=(len(lines) - 0.5, -0.5))
    axes.set_axis_off()
    for line, (opening, words) in enumerate(zip(openings, lines, strict=True)):
        axes.text(0, line, opening, family="monospace", color=GREY, parse_math=False)
        place = len(opening)
        for word, strength in words:
            colour = "#E69F00" if strength >= 0 else "#56B4E9"
            box = {"facecolor": colour, "alpha": abs(strength), "linewidth": 0, "pad": 1.5}
            axes.text(place, line, word, family="monospace", bbox=box, parse_math=False).set_in_layout(False)
            place += len(word) + 1
