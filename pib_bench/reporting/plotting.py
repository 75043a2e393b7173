"""Shared conventions for figures."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from pib_bench._util.files import StrPath, output_file, replacing
from pib_bench.errors import PibBenchError, escape_controls
from pib_bench.schema.partitions import Partition

# From Okabe and Ito's palette for colour-blind readers. Each series also has a marker of its own.
BLUE, VERMILION, GREEN, PINK, GREY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#666666"
FEATURE_STYLES: dict[str, dict[str, Any]] = {
    "t": {"color": BLUE, "marker": "o"},
    "s": {"color": VERMILION, "marker": "s"},
}
PARTITION_STYLES: dict[Partition, dict[str, Any]] = {
    "both": {"color": GREEN, "marker": "^"},
    "neither": {"color": GREY, "marker": "x"},
    "s_only": FEATURE_STYLES["s"],
    "t_only": FEATURE_STYLES["t"],
}
# No dates, so that one result gives one file.
_METADATA: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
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


def figure_file(name: StrPath) -> Path:
    if Path(name).suffix[1:].lower() not in _METADATA:
        raise PibBenchError(f"A figure's name ends in .svg, .pdf or .png, unlike {name}.")
    return output_file(name)


def rendered(figure: Figure, kind: str) -> bytes:
    for text in figure.findobj(Text):
        text.set_text(escape_controls(text.get_text()))
    buffer = BytesIO()
    figure.savefig(buffer, format=kind, metadata=_METADATA[kind])
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(rendered(figure, path.suffix[1:].lower()))
