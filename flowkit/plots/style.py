"""The style that all figures share: fonts, sizes, line styles and legends."""

import math
import numbers
import textwrap
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import cycle
from statistics import fmean
from typing import Any, Literal

import numpy as np
import xarray as xr
from matplotlib import font_manager, pyplot, rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import LogLocator

from flowkit.errors import InputError
from flowkit.options import COLUMN_PT, PAGE_PT
from flowkit.results.metadata import get_metadata

type Width = Literal["column", "page"] | float | None
"""A key of `PAPER_WIDTHS`, or inches. None is a figure's default."""

DEFAULT_WIDTH_INCHES = 8.4
"""The default figure width, in inches."""
PAPER_WIDTHS = {"column": COLUMN_PT / 72.27, "page": PAGE_PT / 72.27}
"""The text widths of a two-column paper, in inches."""
TRUETYPE_RC_PARAMS: Any = {"pdf.fonttype": 42, "ps.fonttype": 42}
"""The rcParams that avoid Type 3 fonts, which many publishers reject."""

_MIN_CHART_SCALE = 0.78
_MIN_FIGURE_SCALE = 0.62
_MIN_FONT_SIZE = 6
_NOTE_LINE_INCHES = 0.12
# Lengths in characters
_TITLE_CHARACTERS_PER_INCH = 11
_MAX_LABEL_LENGTH = 20
_MAX_LINE_LENGTH = 42
_MAX_NOTE_LENGTH = 72
_MAX_IMAGE_HEIGHT = 3
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7A4FA3", "#8C6D31")
_MARKERS = "os^DvPX*<>h"


class PaperFigure(Figure):
    """A figure that embeds TrueType fonts and has a glyph for every character, regardless of the rcParams."""

    def draw(self, renderer: RendererBase) -> None:
        add_fallback_fonts(self)
        super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with rc_context(TRUETYPE_RC_PARAMS):
            super().savefig(*args, **kwargs)


def add_fallback_fonts(figure: Figure) -> None:
    """Append to each text's font families those that matplotlib's font fallback needs for its characters."""
    for text in figure.findobj(Text):
        for family in map(_find_fallback_family, text.get_text()):
            if family and family not in text.get_fontfamily():
                text.set_fontfamily([*text.get_fontfamily(), family])


@cache
def _find_fallback_family(character: str) -> str | None:
    """Return an installed font family that has ``character``, or None if the default font has it or no font does."""
    default_font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    if character.isascii() or default_font.get_char_index(ord(character)):
        return None
    # matplotlib's font cache omits the fonts that were installed after it was built.
    for path in sorted(font_manager.findSystemFonts(), key=lambda path: ("Bold" in path or "Serif" in path, path)):
        with suppress(RuntimeError, OSError):  # unsupported font file
            font = font_manager.get_font(path)
            if font.get_char_index(ord(character)) and "Resort" not in font.family_name:  # Last Resort has placeholders
                font_manager.fontManager.addfont(path)
                return font.family_name
    return None


def resolve_width(width: Width) -> float:
    """Return ``width`` in inches, or raise `InputError` if it is neither a key of `PAPER_WIDTHS` nor at least 1."""
    inches = PAPER_WIDTHS.get(width) if isinstance(width, str) else width
    if not (isinstance(inches, numbers.Real) and 1 <= inches < math.inf):
        raise InputError(f"`width=` is {width!r}; expected 'column', 'page' or at least 1 inch. Pass one of those.")
    return float(inches)


def fit_figure(figure: Figure, width: Width = None) -> Figure:
    """Resize ``figure`` to ``width``, by default its current one, and return it.

    Fonts and lines shrink with the figure, down to a limit. Beyond it, a figure from `create_subplots` gets fewer
    columns of panels.
    """
    old_width, height = figure.get_size_inches()
    ratio = 1 if width is None else resolve_width(width) / old_width
    is_chart = isinstance(figure, PaperFigure) and figure.get_constrained_layout()
    scale = np.clip(ratio, _MIN_CHART_SCALE if is_chart else _MIN_FIGURE_SCALE, 1)
    figure.set_size_inches(ratio * old_width, scale * height)
    if scale < 1:
        _scale_style(figure, scale)
    if is_chart and ratio < scale:
        _reflow_panels(figure, ratio / scale)
    if is_chart and figure.legends:
        add_legend(figure, figure.legends[0].prop.get_size() * scale)
    return figure


def _scale_style(figure: Figure, scale: float) -> None:
    """Multiply the font sizes, line widths and marker sizes of ``figure`` by ``scale``."""
    for text in figure.findobj(Text):
        text.set_fontsize(max(scale * float(text.get_fontsize()), _MIN_FONT_SIZE))
    for line in figure.findobj(Line2D):
        line.set(linewidth=scale * line.get_linewidth(), markersize=scale * line.get_markersize())
    for ax in figure.axes:
        for axis in (ax.xaxis, ax.yaxis):  # findobj omits the ticks that are not in use yet
            axis.set_tick_params(pad=1.5, length=2, labelsize=axis.majorTicks[0].label1.get_fontsize())
        ax.title.set_wrap(True)
        ax.spines[:].set_linewidth(0.5)


def _reflow_panels(figure: Figure, column_fraction: float) -> None:
    """Arrange the panels of ``figure`` in ``column_fraction`` of their columns, and add the rows that this needs."""
    indices = {ax: spec.num1 for ax in figure.axes if (spec := ax.get_subplotspec())}
    old_grid: Any = figure.axes[0].get_gridspec()
    column_count = max(round(column_fraction * old_grid.ncols), 1)
    grid = figure.add_gridspec(max(indices.values()) // column_count + 1, column_count, hspace=0.1)
    figure.set_figheight(figure.get_figheight() * grid.nrows / old_grid.nrows)
    for ax, index in indices.items():
        ax.set_subplotspec(grid[index])
        ax.tick_params(labelleft=True, labelbottom=True)


def wrap_label(value: object, line_length: int = _MAX_LINE_LENGTH) -> str:
    """Return the `escape_text` of ``value``, with at most ``line_length`` characters per line."""
    return escape_text(textwrap.fill(str(value), line_length))


def escape_text(value: object) -> str:
    """Return ``value`` as a string that matplotlib neither parses as mathtext nor omits from a legend."""
    escaped = str(value).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def get_line_styles(methods: Iterable[str], format_name: Callable[[str], str] = str) -> dict[str, dict]:
    """Return the `Line2D` properties of each method, by its index in ``methods``. ``format_name`` gives its label."""
    return {
        method: {"color": color, "marker": marker, "markersize": 5, "label": wrap_label(format_name(method))}
        for method, color, marker in zip(methods, cycle(_COLORS), cycle(_MARKERS))
    }


def create_subplots(
    count: int,
    column_count: int,
    row_height: float,
    width: float = DEFAULT_WIDTH_INCHES,
    *,
    sharex: bool | Literal["col"] = False,
    sharey: bool | Literal["row"] = False,
) -> tuple[Figure, list[Axes]]:
    """Return a new figure and its ``count`` axes, in up to ``column_count`` columns.

    ``row_height`` and the figure's ``width`` are in inches. ``sharex`` and ``sharey`` are as in `Figure.subplots`.
    """
    row_count = math.ceil(count / column_count)
    figure = pyplot.figure(figsize=(width, row_count * row_height), layout="constrained", FigureClass=PaperFigure)
    figure.subplots(row_count, min(count, column_count), sharex=sharex, sharey=sharey)
    for ax in figure.axes[count:]:
        ax.remove()
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=9)
    return figure, figure.axes


def add_image_grid(
    figure: Figure,
    aspects: Sequence[float],
    column_count: int,
    *,
    top: float,
    gap: float,
    bottom: float,
) -> np.ndarray:
    """Fill the width of ``figure`` with a row of axes per height-to-width ratio in ``aspects``, and fit its height.

    Return the axes as a row × column array. ``top`` and ``bottom`` are the margins and ``gap`` is the space between
    rows, in inches. Unlike constrained layout, this costs no time per draw.
    """
    width = 0.98 * figure.get_figwidth() / column_count
    heights = [min(aspect * width, _MAX_IMAGE_HEIGHT) for aspect in aspects]
    height = top + sum(heights) + gap * (len(heights) - 1) + bottom
    figure.set_figheight(height)
    figure.subplots_adjust(0.003, bottom / height, 0.997, 1 - top / height, wspace=0.02, hspace=gap / fmean(heights))
    return figure.subplots(len(heights), column_count, squeeze=False, height_ratios=heights)


def set_title(ax: Axes, title: object) -> None:
    """Set the escaped ``title`` of ``ax``, wrapped to the width of the axes."""
    line_length = np.clip(
        _TITLE_CHARACTERS_PER_INCH * ax.bbox.width / ax.figure.dpi, _MAX_LABEL_LENGTH, _MAX_LINE_LENGTH
    )
    ax.set_title(wrap_label(title, int(line_length)), fontsize=10)


def set_row_labels(ax: Axes, labels: Collection[str]) -> None:
    """Label the rows at y = 0, 1, … of ``ax``, from the top."""
    ax.set_yticks(range(len(labels)), [wrap_label(label, _MAX_LABEL_LENGTH) for label in labels])
    ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)


def add_legend(figure: Figure, font_size: float = 9) -> None:
    """Put one legend for all axes of ``figure`` beneath them and above the source note, replacing any earlier one."""
    handles: dict[Any, Any] = {}
    for ax in figure.axes:
        handles |= {handle.get_label(): handle for handle in ax.get_legend_handles_labels()[0]}
    column_width = font_size / 72 * (4 + 0.62 * min(max(map(len, handles), default=0), _MAX_LINE_LENGTH))
    column_count = max(int(figure.get_figwidth() / column_width), 1)
    figure.legends.clear()
    legend = figure.legend(
        handles.values(), list(handles), loc="lower center", ncols=column_count, frameon=False, fontsize=font_size
    )
    engine: Any = figure.get_layout_engine()
    legend_height = legend.get_window_extent().height / figure.dpi + 0.05
    height = figure.get_figheight() * engine.get()["rect"][3] + legend_height
    figure.set_figheight(height)
    engine.set(rect=(0, legend_height / height, 1, 1 - legend_height / height))
    legend.set_bbox_to_anchor((0.5, _NOTE_LINE_INCHES * len(figure.get_supxlabel().splitlines()) / height))


def format_source(results: xr.Dataset) -> str:
    """Return the title of the dataset of ``results``, and the number of scored pairs."""
    metadata = get_metadata(results)
    return f"{metadata.title}, {metadata.coverage}"


def add_source_note(figure: Figure, source: str, width: Width = None) -> Figure:
    """Print ``source`` below ``figure``, and return the figure, fitted to ``width``."""
    figure.supxlabel(wrap_label(source, _MAX_NOTE_LENGTH), x=0.995, ha="right", fontsize=7, color="0.4")
    return fit_figure(figure, width)


def format_log_ticks(axis: Axis) -> None:
    """Label a logarithmic ``axis`` with plain numbers, also at the multiples 2 and 5 if it spans few decades."""
    low, high = axis.get_view_interval()
    if high < 300 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")
