"""The colours and matplotlib style that all figures share, and the functions that save a figure."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure as Figure
from matplotlib.text import Text

from pib_bench._util.files import StrPath, atomic_write
from pib_bench._util.outputs import FileType, Outputs, file_matching
from pib_bench.errors import PibBenchError, escape_controls

# From Okabe and Ito's palette for colour-blind readers.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
PINK = "#CC79A7"
GREY = "#666666"

# Matplotlib's keywords for each style of series. The keys are also the CSS classes that draw it on a page.
# Each colour has its own marker, so that series can be told apart without colour.
STYLES: dict[str, dict[str, Any]] = {
    "blue": {"color": BLUE, "marker": "o"},
    "vermilion": {"color": VERMILION, "marker": "s"},
    "green": {"color": GREEN, "marker": "^"},
    "pink": {"color": PINK, "marker": "D"},
    "grey": {"color": GREY, "marker": "x"},
    "dotted": {"color": GREY, "linestyle": ":"},
}
# The key in `STYLES` for the right feature (t), the shortcut (s), and each partition.
SERIES_STYLES = {
    "t": "blue",
    "s": "vermilion",
    "both": "green",
    "neither": "grey",
    "s_only": "vermilion",
    "t_only": "blue",
}
# Matplotlib's keywords for the right feature and the shortcut.
FEATURE_STYLES = {feature: STYLES[SERIES_STYLES[feature]] for feature in ("t", "s")}

_CREATOR = "pib-bench"
# Recognises a figure that any release wrote, by the creator in its metadata, so that it may be replaced.
FIGURE_TYPE = file_matching(_CREATOR.encode(), "a figure of pib-bench")
# Dates are left out, so that saving the same figure again gives the same bytes.
_METADATA_BY_FORMAT: dict[str, dict[str, str | None]] = {
    "svg": {"Date": None, "Creator": _CREATOR},
    "pdf": {"CreationDate": None, "Creator": _CREATOR},
    "png": {"Software": _CREATOR},
}
_RC_PARAMS: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 110,
    "svg.hashsalt": "pib-bench",
    # A dollar sign in a user's text must not start a formula.
    "text.parse_math": False,
    "text.usetex": False,
}


@contextmanager
def figure_style() -> Iterator[None]:
    """Apply pib-bench's matplotlib settings, and restore the caller's on exit. Draw and save inside it."""
    with matplotlib.rc_context(_RC_PARAMS):
        yield


def claim_figure_file(
    outputs: Outputs, name: StrPath, holding: FileType = FIGURE_TYPE, keyword: str = "figure"
) -> Path:
    """Check that a figure can be written to a file, and return its path.

    Args:
        outputs: The command's output files, to which this one is added.
        name: The file, which must end in `.svg`, `.pdf` or `.png`.
        holding: What an existing file must hold in order to be replaced.
        keyword: The option that named the file, for error messages.

    Raises:
        PibBenchError: The file has another extension, or cannot be written or replaced.
    """
    if _file_format(Path(name)) not in _METADATA_BY_FORMAT:
        raise PibBenchError(f"A figure's name ends in .svg, .pdf or .png, unlike {name}.")
    return outputs.file(name, holding, keyword)


def figure_to_bytes(figure: Figure, kind: str) -> bytes:
    """Render a figure in the format `kind` (`svg`, `pdf` or `png`), with control characters escaped."""
    for text in figure.findobj(Text):
        text.set_text(escape_controls(text.get_text()))
    buffer = BytesIO()
    figure.savefig(buffer, format=kind, metadata=_METADATA_BY_FORMAT[kind])
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    """Write a figure atomically, in the format that the path's extension names."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(figure_to_bytes(figure, _file_format(path)))


def _file_format(path: Path) -> str:
    return path.suffix.removeprefix(".").lower()
