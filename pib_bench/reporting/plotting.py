"""Shared conventions for figures."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from pib_bench._util.files import StrPath, atomic_write
from pib_bench._util.outputs import FileType, Outputs, file_matching
from pib_bench.errors import PibBenchError, escape_controls
from pib_bench.results.partitions import Partition

# From Okabe and Ito's palette for colour-blind readers. Each series also has a marker of its own.
BLUE, VERMILION, GREEN, PINK, GREY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#666666"
# By the names of the pages' CSS classes.
STYLES: dict[str, dict[str, Any]] = {
    "blue": {"color": BLUE, "marker": "o"},
    "vermilion": {"color": VERMILION, "marker": "s"},
    "green": {"color": GREEN, "marker": "^"},
    "pink": {"color": PINK, "marker": "D"},
    "grey": {"color": GREY, "marker": "x"},
    "dotted": {"color": GREY, "linestyle": ":"},
}
_FEATURES = {"t": "blue", "s": "vermilion"}
_PARTITIONS: dict[Partition, str] = {
    "both": "green",
    "neither": "grey",
    "s_only": "vermilion",
    "t_only": "blue",
}
SERIES_STYLES = {name: style for styles in (_FEATURES, _PARTITIONS) for name, style in styles.items()}
FEATURE_STYLES = {name: STYLES[style] for name, style in _FEATURES.items()}
_MAKER = "pib-bench"
A_FIGURE = file_matching(_MAKER.encode(), "a figure of pib-bench")
# No dates, so that one result gives one file.
_METADATA: dict[str, dict[str, str | None]] = {
    "svg": {"Date": None, "Creator": _MAKER},
    "pdf": {"CreationDate": None, "Creator": _MAKER},
    "png": {"Software": _MAKER},
}
_STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 110,
    "svg.hashsalt": "pib-bench",
    # A dollar sign in a user's text is no formula.
    "text.parse_math": False,
    "text.usetex": False,
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and render figures inside this, which leaves the caller's own style alone."""
    with matplotlib.rc_context(_STYLE):
        yield


def figure_file(
    outputs: Outputs, name: StrPath, holding: FileType = A_FIGURE, keyword: str = "figure"
) -> Path:
    if Path(name).suffix[1:].lower() not in _METADATA:
        raise PibBenchError(f"A figure's name ends in .svg, .pdf or .png, unlike {name}.")
    return outputs.file(name, holding, keyword)


def rendered(figure: Figure, kind: str) -> bytes:
    for text in figure.findobj(Text):
        text.set_text(escape_controls(text.get_text()))
    buffer = BytesIO()
    figure.savefig(buffer, format=kind, metadata=_METADATA[kind])
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    with atomic_write(path) as scratch:
        scratch.write_bytes(rendered(figure, path.suffix[1:].lower()))
