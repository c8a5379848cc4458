"""A paper's qualitative figure: some pairs, with each method's flow and error."""

import itertools
import numbers
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import xarray as xr
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from flowkit.checks.status import deduplicate_passes, worst_pairs
from flowkit.errors import InputError, format_list, make_unknown_error
from flowkit.plots import colormaps
from flowkit.plots.pair_panels import (
    compute_error_limit,
    compute_flow_limit,
    create_method_panels,
    get_frame,
    read_data_panels,
)
from flowkit.plots.style import PaperFigure, Width, add_image_grid, escape_text, resolve_width
from flowkit.results.aggregation import compute_pair_scores
from flowkit.results.files import ScoredFiles
from flowkit.results.metadata import assign_baseline, get_metadata
from flowkit.results.validation import Results, as_results

type Box = tuple[int, int, int, int]
"""The x and the y of its upper left pixel, its width and its height."""

_SELECTORS = ("worst", "gains", "losses")
_MAX_PANEL_COUNT = 200
_ZOOM_COLOR = "#00a651"
_LABEL_STYLE: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "size": 5, "zorder": 6}
_LABEL_BOX = {"boxstyle": "square,pad=0.15", "facecolor": "w", "alpha": 0.8, "linewidth": 0}
# Lengths in inches
_LINE_HEIGHT = 0.13
_CHARACTER_WIDTH = 0.066
_LEGEND_HEIGHT = 0.42


class _Cell(NamedTuple):
    """One image of the figure, with its column's title and the label in its corner."""

    title: str
    label: str
    image: np.ndarray


class _Row(NamedTuple):
    """The images of one pair, and the box to enlarge in each."""

    caption: str
    cells: list[_Cell]
    box: Box | None


def gallery(
    results: Results,
    pairs: Sequence[str] | str | None = None,
    methods: Sequence[str] | None = None,
    zoom: Box | Mapping[str, Box] | bool | None = None,
    *,
    baseline: str | None = None,
    count: int = 3,
    error_limit: float | None = None,
    cmap: str = colormaps.ERROR_CMAP,
    width: Width = None,
) -> Figure:
    """Draw a row for each pair: its frame, its ground truth, and each method's flow and error with its score.

    The flows of a row share one scale, and all errors share the colour bar. A PDF holds the images at their original
    resolution.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file. The scored files must still exist.
    pairs
        Their ids; or ``"worst"``, the default; or ``"gains"`` or ``"losses"``, for the pairs on which the first
        method gains or loses most against the baseline.
    methods
        The methods or variants to show, in order; by default all. A variant shows its first seed.
    zoom
        A box ``(x, y, width, height)`` in pixels, to enlarge in each panel; or a dict of boxes by pair; or True, for
        the box in which the methods' errors differ most.
    baseline
        The method or variant that gains and losses refer to. By default, the baseline of the results.
    count
        The number of pairs to select.
    error_limit
        The upper end of the colour bar, in pixels. By default, the median of the panels' 99th percentiles.
    cmap
        The name of the matplotlib colour map for the errors.
    width
        A ``"column"`` or the ``"page"`` of a two-column paper, or inches. By default, a column for up to four panels.
    """
    if not (isinstance(count, numbers.Integral) and count >= 1):
        raise InputError(f"`count=` is {count!r}. Pass an integer of at least 1.")
    if error_limit is not None and not error_limit > 0:
        raise InputError(f"`error_limit=` is {error_limit!r}. Pass a positive number of pixels.")
    results = assign_baseline(as_results(results), baseline)
    metadata = get_metadata(results)
    seeds_by_name = metadata.variants
    if np.size([] if methods is None else methods):
        choices = seeds_by_name | {method: [method] for method in metadata.methods}
        seeds_by_name = {name: choices[name] for name in _validate_names("method", methods, list(choices))}
    seed_by_name = {name: seeds[0] for name, seeds in seeds_by_name.items()}
    pair_ids = _select_pairs(results, "worst" if pairs is None else pairs, list(seeds_by_name.values()), count)
    panel_count = 2 * len(pair_ids) * len(seed_by_name)
    if panel_count > _MAX_PANEL_COUNT:
        raise InputError(
            f"`pairs=` and `methods=` give {panel_count} panels; the maximum is {_MAX_PANEL_COUNT}. Pass fewer of them."
        )
    zoom_by_pair = zoom if isinstance(zoom, Mapping) else dict.fromkeys(pair_ids, zoom)
    _validate_names("pair to zoom into", list(zoom_by_pair), pair_ids)

    files = ScoredFiles(results)
    rows = [_read_row(results, files, pair, seed_by_name, zoom_by_pair.get(pair)) for pair in pair_ids]
    errors = [cell.image for row in rows for cell in row.cells if cell.image.ndim == 2]
    colorizer = colormaps.create_colorizer(cmap, Normalize(0, error_limit or compute_error_limit(errors)))
    color_scale = {"cmap": colorizer.cmap, "norm": colorizer.norm}
    figure, grid = _create_grid(rows, width)
    for axes, row in zip(grid, rows, strict=True):
        axes[0].annotate(escape_text(row.caption), (0, 1), (0, 1.5), color="0.3", **_LABEL_STYLE)
        for ax, cell in zip(axes, row.cells, strict=True):
            ax.annotate(cell.label, (0, 1), (1.5, -1.5), va="top", bbox=_LABEL_BOX, **_LABEL_STYLE)
            _draw_image(ax, colormaps.dilate_values(cell.image), color_scale, row.box)

    note = f"Flow; darker beyond its row's rim\n{escape_text(metadata.title)}"
    if any(name != seed for name, seed in seed_by_name.items()):
        note += escape_text(f"\nSeeds shown: {format_list(list(seed_by_name.values()))}")
    _draw_legend(figure, note, has_errors=bool(errors))
    return figure


def _validate_names(category: str, names: object, choices: list[str]) -> list[str]:
    """Return ``names``, a string, list or coordinate, as a list. Raise `InputError` for one not in ``choices``."""
    requested = np.ravel(np.asarray(names, str)).tolist()
    for name in requested:
        if name not in choices:
            raise make_unknown_error(category, name, dict.fromkeys(choices))
    return requested


def _select_pairs(results: xr.Dataset, pairs: Sequence[str] | str, methods: list[list[str]], count: int) -> list[str]:
    """Return the pair ids that the argument ``pairs`` of `gallery` selects. ``methods`` has each one's seeds."""
    metadata = get_metadata(results)
    key = metadata.ranking_key
    if not isinstance(pairs, str) or pairs not in _SELECTORS:
        return _validate_names("pair", pairs if np.size(pairs) else "", [*_SELECTORS, *metadata.pairs])
    if pairs == "worst":
        return worst_pairs(results.sel(estimator=list(dict.fromkeys(itertools.chain(*methods)))), *key, count)

    baseline_seeds = metadata.variants.get(metadata.baseline or "", [])
    method = next((seeds[0] for seeds in methods if seeds[0] not in baseline_seeds), None)
    if not (baseline_seeds and method):
        raise InputError(
            f'`pairs="{pairs}"` compares two methods. Pass a `baseline=`, and another method in `methods=`.'
        )
    reference = next((seeds[0] for seeds in methods if seeds[0] in baseline_seeds), baseline_seeds[0])
    metric = metadata.get_metric(key.metric)
    losses, reference_losses = (
        metric.to_sort_key(compute_pair_scores(results, name, key)) for name in (method, reference)
    )
    changes = losses - reference_losses if pairs == "losses" else reference_losses - losses
    order = np.argsort(-changes, kind="stable")[: count * len(metadata.subsets)]
    if not changes[order[0]] > 0:
        raise InputError(f"{method} has no {pairs} against {reference} on any pair. Pass another value as `pairs=`.")
    return deduplicate_passes(results, order[changes[order] > 0])[:count]


def _read_row(
    results: xr.Dataset, files: ScoredFiles, pair: str, seed_by_name: dict[str, str], zoom: Box | bool | None
) -> _Row:
    """Read the images of ``pair`` for each method in ``seed_by_name``. Errors are H×W in pixels, and the rest RGB."""
    data = read_data_panels(files, pair)
    methods = {
        name: create_method_panels(files.align(pair, seed, at_pixels=True)) for name, seed in seed_by_name.items()
    }
    limit = compute_flow_limit(data, methods.values())
    caption = pair
    cells = [_Cell("frame", "", get_frame(data, "frame 1").values.astype(np.uint8))]
    if "ground truth" in data:
        cells.append(
            _Cell("ground truth", f"rim {limit:g} px", colormaps.colorize_flow(data["ground truth"].values, limit))
        )
    else:
        caption += f"; rim {limit:g} px"

    error_cells = []
    for name, panels in methods.items():
        label = _format_score(results, seed_by_name[name], pair)
        cells.append(_Cell(name, label, colormaps.colorize_flow(panels["prediction"].values, limit)))
        if "error" in panels:
            error_cells.append(_Cell(f"error, {name}", label, panels["error"].values))
    errors = [cell.image for cell in error_cells] or [np.zeros(cells[0].image.shape[:2])]
    return _Row(caption, cells + error_cells, _resolve_box(pair, zoom, errors))


def _format_score(results: xr.Dataset, method: str, pair: str) -> str:
    """Return the ranking score of ``method`` on ``pair`` as a label, or an empty string if it is undefined."""
    metadata = get_metadata(results)
    key = metadata.ranking_key
    metric = metadata.get_metric(key.metric)
    score = compute_pair_scores(results, method, key)[metadata.pairs.index(pair)]
    if np.isnan(score):
        return ""
    return escape_text(
        f"{metric.format_label(key.region)} {score:.{3 if abs(score) < 1 else 2}f} {metric.unit}".strip()
    )


def _resolve_box(pair: str, zoom: Box | bool | None, errors: list[np.ndarray]) -> Box | None:
    """Return the box that ``zoom`` selects in ``pair``, or None. Raise `InputError` if it is outside the image.

    For True, that is the square in which the H×W ``errors`` differ most, or in which a single one is largest.
    """
    height, width = errors[0].shape
    if zoom is None or zoom is False:
        return None
    if zoom is True:
        differences = np.nan_to_num(np.ptp(errors, axis=0) if len(errors) > 1 else errors[0])
        side = max(min(height, width) // 4, 1)
        means = cv2.blur(differences, (side, side), anchor=(0, 0))
        _, _, _, (x, y) = cv2.minMaxLoc(means[: height - side + 1, : width - side + 1])
        return x, y, side, side
    if np.shape(zoom) == (4,) and all(isinstance(value, numbers.Real) for value in zoom) and np.isfinite(zoom).all():
        x, y, box_width, box_height = map(round, zoom)
        if 0 <= x < x + box_width <= width and 0 <= y < y + box_height <= height:
            return x, y, box_width, box_height
    raise InputError(
        f"`zoom=` is {zoom!r}; expected a box inside {pair}, which is {width} px wide and {height} px high. "
        "Pass (x, y, width, height) in pixels."
    )


def _create_grid(rows: list[_Row], width: Width) -> tuple[Figure, np.ndarray]:
    """Create a figure with axes for each cell, column titles, a line of space above each row, and a bottom margin."""
    column_count = len(rows[0].cells)
    width = resolve_width(width or ("column" if column_count <= 4 else "page"))
    line_length = max(int(width / column_count / _CHARACTER_WIDTH), 3)
    titles = [textwrap.wrap(cell.title, line_length) for cell in rows[0].cells]
    top = _LINE_HEIGHT * (1 + max(map(len, titles)))
    aspects = [np.divide(*row.cells[0].image.shape[:2]) for row in rows]
    figure = pyplot.figure(figsize=(width, 1), dpi=200, layout="none", FigureClass=PaperFigure)
    grid = add_image_grid(figure, aspects, column_count, top=top, gap=_LINE_HEIGHT, bottom=_LEGEND_HEIGHT)
    for ax, lines in zip(grid[0], titles, strict=True):
        ax.set_title(escape_text("\n".join(lines)), size=7, pad=10)
    return figure, grid


def _draw_image(ax: Axes, image: np.ndarray, color_scale: dict[str, Any], box: Box | None = None) -> None:
    """Draw ``image``, and enlarge any ``box`` in the lower corner further from it, if possible without covering it."""
    ax.imshow(image, **color_scale, interpolation="none")  # "none" embeds the pixels in a PDF
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set(color="0.7", linewidth=0.3)
    if box is None:
        return

    x, y, box_width, box_height = box
    height, width = image.shape[:2]
    free_scale = max(max(x, width - x - box_width) / box_width, (height - y - box_height) / box_height, 1.25)
    scale = min(0.5 * width / box_width, 0.65 * height / box_height, free_scale)
    inset_width = scale * box_width / width
    left = 0 if 2 * x + box_width > width else 1 - inset_width
    inset = ax.inset_axes((left, 0, inset_width, scale * box_height / height))
    _draw_image(inset, image[y : y + box_height, x : x + box_width], color_scale)
    inset.spines[:].set(color=_ZOOM_COLOR, linewidth=0.7)
    ax.add_patch(Rectangle((x - 0.5, y - 0.5), box_width, box_height, fill=False, color=_ZOOM_COLOR, linewidth=0.6))


def _draw_legend(figure: Figure, note: str, has_errors: bool) -> None:
    """Fill the bottom margin with the colour wheel, ``note``, and the colour bar of any errors."""
    width, height = figure.get_size_inches()
    last_image = figure.axes[-1].images[0]
    wheel = figure.add_axes((0, 0.06 / height, 0.34 / width, 0.3 / height))
    wheel.imshow(colormaps.render_color_wheel(96), interpolation="none")
    wheel.axis("off")
    figure.text(0.36 / width, 0.21 / height, note, size=5, color="0.3", va="center")
    if has_errors:
        ax = figure.add_axes((0.7, 0.29 / height, 0.28, 0.06 / height))
        figure.colorbar(last_image, ax, orientation="horizontal", extend="max")
        ax.set_xlabel("error (px)", size=6, labelpad=1)
        ax.tick_params(labelsize=5, length=1.5, width=0.4, pad=1)
        ax.spines[:].set_linewidth(0.3)
