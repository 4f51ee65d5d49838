"""The style and helpers that all figures share. A figure is one small panel, so a page can reflow them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from polspace.report.text import escape_unprintable

BLUE, GREY, LIGHT_GREY, ORANGE = "#0b6aa2", "#6b7480", "#dfe3e8", "#c8560a"
# Okabe and Ito's palette, which colour-blind readers can distinguish.
SERIES_COLORS = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
PANEL_WIDTH, PANEL_HEIGHT = 3.3, 2.4
"""In inches."""
MAX_LABEL_LENGTH = 22
MAX_LABELED_ROW_COUNT = 60
REFERENCE_LINE_STYLE: dict[str, Any] = {"color": GREY, "lw": 0.8, "ls": "--"}
RC_PARAMS: dict[Any, Any] = {
    "font.size": 9,
    "axes.prop_cycle": f"cycler(color={list(SERIES_COLORS)})",
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.use_mathtext": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
}


@contextmanager
def create_panel(height: float = PANEL_HEIGHT, width: float = PANEL_WIDTH) -> Iterator[tuple[Figure, Axes]]:
    """Yield a figure of `height` by `width` inches and its axes, with the report's style in effect."""
    with matplotlib.rc_context(RC_PARAMS):
        figure = Figure((width, height), layout="constrained")
        yield figure, figure.subplots()
        for text in figure.findobj(Text):
            # Dollar signs in a column name must not be parsed as mathtext.
            text.set_parse_math(False)
            text.set_usetex(False)


def truncate_label(label: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Escape `label`, and elide its middle if it is too long, since names often differ only at one end."""
    label = escape_unprintable(label)
    if len(label) <= max_length:
        return label
    return f"{label[: max_length // 2]}…{label[1 - max_length // 2 :]}"


def set_row_labels(axes: Axes, labels: Sequence[str]) -> None:
    """Label the rows at y = 0, 1, …, from top to bottom."""
    axes.set_yticks(range(len(labels)), [truncate_label(label) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
