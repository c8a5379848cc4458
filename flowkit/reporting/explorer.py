"""The explorer: a Jupyter widget that browses scored pairs."""

import html
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import ipywidgets as widgets
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from flowkit.arrays.conversion import get_valid_mask, mask_invalid
from flowkit.checks.status import classify_variants
from flowkit.datasets.ground_truth import PARTS, SUBPIXEL_FLOW, get_display_name
from flowkit.datasets.predictions import get_forward_displacement
from flowkit.errors import InputError, make_unknown_error
from flowkit.metrics import warp
from flowkit.metrics.registry import ScoreKey
from flowkit.plots import colormaps
from flowkit.plots.pair_panels import (
    ColorScales,
    compute_flow_limit,
    create_method_panels,
    downsample_panels,
    get_extent,
    get_frame,
    read_data_panels,
)
from flowkit.plots.style import PaperFigure, escape_text, format_source
from flowkit.protocols import SHARED
from flowkit.reporting.image_grid import build_legend, format_pair_score
from flowkit.reporting.markup import render_macro
from flowkit.reporting.table import format_number
from flowkit.results.aggregation import compute_pair_scores, rank_variants
from flowkit.results.files import ScoredFiles
from flowkit.results.metadata import assign_baseline, get_metadata
from flowkit.results.validation import Results, as_results

# Importing ipympl would make it the backend of every plot, including the user's.
with patch("matplotlib.use"):
    from ipympl.backend_nbagg import Canvas, FigureManager

_PANEL_PREFIXES = ("method", "baseline")
_FRAMES = ("frame 1", "frame 2, warped", "frame 2")
_ERROR_LIMIT_FACTOR = 4
"""The error scale ends at this multiple of the pair's lowest EPE, so that it is the same for every method."""
_MAX_OPTION_COUNT = 200
"""The number of pairs in the dropdown. A browser stalls on a list of all pairs of a large dataset."""
_FIGURE_INCHES = (8, 3.9)
"""At 100 dpi, the explorer then fits a 1280×800 window of JupyterLab with an open sidebar."""
_RANK_STEPS = {"left": -1, "right": 1}
_FRAME_STEPS = {"up": -1, "down": 1}
_PIXEL_POSITION = "at x = {x:z.0f}, y = {y:z.0f}"
_WINDOW_POSITION = "in the window centred at x = {x:g}, y = {y:g}"
_PROBE_HINT = (
    "Point at an image to read its vectors, and drag to zoom.\nClick it, and ← → change the pair, ↑ ↓ the frame."
)


class Viewer:
    """Panels that zoom and pan together, on the widget ``canvas``. Only the visible pixels are colourized.

    ``panels`` and ``axes`` have the same keys, of which the first is ``frame``. A panel has the attribute ``title``.
    """

    def __init__(self) -> None:
        self.figure = PaperFigure(_FIGURE_INCHES, dpi=100)
        self.figure.set_layout_engine("none")
        self.canvas = Canvas(self.figure)
        self.canvas.header_visible = self.canvas.footer_visible = False
        self.canvas.toolbar_visible = "visible"
        manager = FigureManager(self.canvas, 0)
        self.canvas.mpl_disconnect(manager.key_press_handler_id)  # matplotlib binds the arrow keys to its zoom history
        self._toolbar = manager.toolbar
        self._toolbar.zoom()
        self._toolbar._current_action = "zoom"  # highlights the button
        self.panels: dict[str, xr.DataArray] = {}
        self.axes: dict[str, Axes] = {}

    def show(self, panels: dict[str, xr.DataArray], scales: ColorScales, keep_view: bool) -> None:
        """Draw ``panels`` with the colours of ``scales``. Unless ``keep_view`` is true, zoom out to the full frame."""
        extent = get_extent(panels["frame"])
        view = self.axes["frame"].axis() if keep_view else extent
        if list(panels) != list(self.panels) or extent != get_extent(self.panels["frame"]):
            self._create_axes(panels)
        self.panels = panels
        self.scales = scales
        for name, ax in self.axes.items():
            title = escape_text(panels[name].title)
            ax.set_title(title, fontsize=np.clip(900 / self._column_count / len(title), 5, 9), pad=3, y=1)

        ax = self.axes["frame"]
        self._toolbar.update()
        with ax.callbacks.blocked():
            ax.axis(extent)
        self._toolbar.push_current()  # the view that the Home button restores
        ax.axis(view)
        self.canvas.draw_idle()

    def _create_axes(self, panels: dict[str, xr.DataArray]) -> None:
        """Create two rows of axes, or three for many wide panels. They fill the figure, whose size stays."""
        height, width, _ = panels["frame"].shape
        row_count = 3 if width > 2 * height and len(panels) > 4 else 2
        self._column_count = math.ceil(len(panels) / row_count)
        self.figure.clear()
        self.figure.subplots_adjust(0.003, 0.003, 0.997, 0.95, wspace=0.02, hspace=0.18)
        self.figure.subplots(row_count, self._column_count, sharex=True, sharey=True)
        for ax in self.figure.axes[len(panels) :]:
            ax.remove()
        for ax in self.figure.axes:
            ax.imshow([[0]], interpolation="nearest")
            ax.set(
                xticks=[], yticks=[], autoscale_on=False, mouseover=False, anchor="N", facecolor=colormaps.MISSING_COLOR
            )
            ax.spines[:].set_color("0.8")
        self.axes = dict(zip(panels, self.figure.axes, strict=True))
        # Zooming and panning set the x limits first.
        self.axes["frame"].callbacks.connect("ylim_changed", self._update_images)

    def _update_images(self, changed_ax: Axes) -> None:
        """Colourize what is within the limits of ``changed_ax``, at about the resolution of the screen."""
        for name, panel in self.panels.items():
            visible = panel
            for axis, limits in {"x": changed_ax.get_xlim(), "y": changed_ax.get_ylim()}.items():
                start, stop = np.searchsorted(panel[axis].values, sorted(limits))
                visible = visible.isel({axis: slice(max(start - 1, 0), stop + 1)})
            visible = downsample_panels(visible, 0.8 * self.figure.bbox.width / self._column_count)
            self.axes[name].images[0].set(data=self.scales.colorize(visible, panel), extent=get_extent(visible))


class _PairDropdown(widgets.Dropdown):
    """A dropdown that calls ``on_unlisted`` when its value is set to a pair that is not among its options."""

    on_unlisted: Callable[[str], None]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "value" and value is not None and all(value != pair for _, pair in self.options):
            self.on_unlisted(value)
        else:
            super().__setattr__(name, value)


class Explorer(widgets.VBox):
    """The widget that `explore` returns.

    Read or set the ``value`` of its controls: ``method``, ``baseline``, ``metric``, ``region``, ``pair``, ``rank`` and
    ``frame``. ``sheet`` shows the scores, ``probe`` the vectors under the pointer, and ``viewer`` the images.
    """

    def __init__(self, results: xr.Dataset) -> None:
        self._results = results
        self._metadata = metadata = get_metadata(results)
        self._files = ScoredFiles(results)
        _ = self._files.index  # raises InputError if the results have no files
        self._files.find_predictions()
        self._compute_scores = cache(partial(compute_pair_scores, results))
        self._pair_ids = results.get_index("pair")
        self._drawn_pair = ""

        key = metadata.ranking_key
        preferred = set(classify_variants(results).ranked) - {metadata.baseline}
        best = max([*rank_variants(results, key), *metadata.variants], key=preferred.__contains__)
        self.method = widgets.Dropdown(options=metadata.methods, value=metadata.variants[best][0], description="Method")
        self.baseline = widgets.Dropdown(
            options=[("none", ""), *zip(metadata.methods, metadata.methods, strict=True)],
            value=metadata.variants[metadata.baseline][0] if metadata.baseline else "",
            description="Baseline",
        )
        metrics = [(metadata.get_metric(name).label, name) for name in metadata.get_metrics()]
        self.metric = widgets.Dropdown(options=metrics, value=key.metric, description="Sort by")
        self.region = widgets.Dropdown(options=[key.region], description="Region")
        self.pair = _PairDropdown(description="Pair")
        self.pair.on_unlisted = self._fill_pair_dropdown
        self.rank = widgets.BoundedIntText(1, min=1, max=len(metadata.pairs), description="Rank")
        self.frame = widgets.ToggleButtons(options=_FRAMES)
        self.sheet = widgets.HTML()
        self.probe = widgets.HTML().add_class("fk-probe")
        self.viewer = Viewer()
        self._legend = widgets.HTML()

        buttons = []
        for label, step in {"Worst": -self.rank.max, "Worse": -1, "Better": 1}.items():
            button = widgets.Button(description=label)
            button.on_click(partial(self._add_to_rank, step))
            buttons.append(button)
        menus = widgets.HBox([self.method, self.baseline, self.metric, self.region])
        navigation = widgets.HBox([self.pair, self.rank, *buttons, self.frame])
        super().__init__([menus, navigation, self.sheet, self.probe, self.viewer.canvas, self._legend])
        self.add_class("fk-explorer")  # styled by the template of the sheet

        for menu in (self.method, self.baseline, self.region):
            menu.observe(self._sort_pairs, "value")
        self.metric.observe(self._fill_region_dropdown, "value")
        self.pair.observe(self._show_pair, "value")
        self.rank.observe(self._select_rank, "value")
        self.frame.observe(self._update_frame_panel, "value")
        self.viewer.canvas.mpl_connect("motion_notify_event", self._update_probe)
        self.viewer.canvas.mpl_connect("key_press_event", self._handle_key)
        self._fill_region_dropdown()

    def selection(self) -> tuple[xr.Dataset, xr.Dataset]:
        """Return the selected pair and the method's prediction, at exactly the scored pixels or window positions.

        They have the layout of `open_dataset` and `open_predictions`. The ground truth is NaN outside the region.
        """
        aligned = self._files.align(self.pair.value, self.method.value, self.region.value)
        rows, columns = aligned.grid
        units = {"units": "px"}
        data, prediction = (
            dataset.load()
            .sel(y=np.rint(rows), x=np.rint(columns), method="nearest")
            .assign_coords(y=("y", rows, units), x=("x", columns, units), estimator=self.method.value)
            for dataset in self._files.open_datasets(self.pair.value, self.method.value)
        )

        def label_flow(flow: np.ndarray) -> dict[str, xr.DataArray]:
            return {
                "flow": prediction["flow"].copy(data=flow),
                "valid": prediction["valid"].copy(data=get_valid_mask(flow)),
            }

        prediction.update(label_flow(mask_invalid(aligned.prediction.flow)))
        uncertainty = aligned.prediction.uncertainty
        if uncertainty and uncertainty.to_save().shape == prediction["uncertainty"].shape:
            prediction["uncertainty"].data = uncertainty.to_save().astype(np.float32)
        if aligned.ground_truth is not None:
            data = data.drop_vars(SUBPIXEL_FLOW, errors="ignore").assign(label_flow(aligned.ground_truth))
        return data, prediction

    def _add_to_rank(self, step: int, _button: object) -> None:
        self.rank.value += step  # the widget clips it to its bounds

    def _select_rank(self, change: Any) -> None:
        self.pair.value = self._scores.index[change.new - 1]

    def _handle_key(self, event: Any) -> None:
        self.rank.value += _RANK_STEPS.get(event.key, 0)
        self.frame.index = (self.frame.index + _FRAME_STEPS.get(event.key, 0)) % len(_FRAMES)

    def _fill_region_dropdown(self, _change: object = None) -> None:
        """List the regions in which the selected metric has a value. The selected region stays if it is among them."""
        regions = self._metadata.get_regions(self.metric.value)
        options = [(": ".join(get_display_name(name)) if name in PARTS else name, name) for name in regions]
        region = self.region.value if self.region.value in regions else regions[0]
        _set_options(self.region, options, region, self._sort_pairs)

    def _sort_pairs(self, _change: object = None) -> None:
        """Rank the pairs by the method's score, or by its loss against the baseline. The selected pair stays."""
        self._methods = list(dict.fromkeys(filter(None, (self.method.value, self.baseline.value))))
        metadata = self._metadata
        self._metric = metric = metadata.get_metric(self.metric.value)
        self._key = self._sort_key = ScoreKey(metric.name, self.region.value)
        scores = self._compute_scores(self.method.value, self._key)
        losses = metric.to_sort_key(scores)
        if len(self._methods) > 1:
            self._compares_shared_area = metadata.shares_points and set(self._methods) & set(metadata.window_methods)
            if self._compares_shared_area and SHARED.name in metadata.get_regions(metric.name):
                self._sort_key = ScoreKey(metric.name, SHARED.name)
            scores, baseline_scores = (self._compute_scores(method, self._sort_key) for method in self._methods)
            losses = metric.to_sort_key(scores) - metric.to_sort_key(baseline_scores)
            scores = -losses if metric.better == "higher" else losses
        order = np.argsort(-losses, kind="stable")
        self._scores = pd.Series(scores, self._pair_ids).iloc[order]
        self._ranks = pd.Series(np.argsort(order), self._pair_ids)  # reuses the hash table of the ids
        self._fill_pair_dropdown(self.pair.value or self._scores.index[0])

    def _fill_pair_dropdown(self, pair: str) -> None:
        """Fill the dropdown with the pairs that rank near ``pair``, and select it."""
        if pair not in self._pair_ids:
            raise make_unknown_error("pair", pair, self._scores.index[:_MAX_OPTION_COUNT])
        stop = max(int(self._ranks[pair]) + _MAX_OPTION_COUNT // 2, _MAX_OPTION_COUNT)
        listed = self._scores.head(stop).tail(_MAX_OPTION_COUNT)
        options = [(f"{name}: {self._format_sort_score(score)}", name) for name, score in listed.items()]
        _set_options(self.pair, options, pair, self._show_pair)

    def _format_sort_score(self, score: float) -> str:
        """Format a pair's ``score`` for the dropdown. With a baseline, it is a signed difference."""
        if len(self._methods) == 1 or np.isnan(score):
            return format_pair_score(self._results, self._key, score)
        unit = self._metric.unit
        return f"{'+' if score > 0 else ''}{format_number(score, unit)} {unit.replace('%', 'points')}"

    def _get_pair_score(self, method: str, key: ScoreKey) -> float:
        return self._compute_scores(method, key)[self._pair_ids.get_loc(self.pair.value)]

    def _show_pair(self, _change: object = None) -> None:
        """Update the rank, the images and the scores. If a file cannot be read, show the error instead of images."""
        pair = self.pair.value
        self.rank.value = int(self._ranks[pair]) + 1
        self.probe.value = _PROBE_HINT
        error_message = ""
        try:
            self._draw_panels(pair)
        except InputError as error:
            error_message = str(error)
        for widget in (self.frame, self.probe, self.viewer.canvas, self._legend):
            widget.layout.display = "none" if error_message else None

        order = "worst first" if self._metric.better else "highest first"
        if len(self._methods) > 1:
            order += f" against {self.baseline.value} (region {self._sort_key.region})"
        position = f"Pair {self.rank.value:,} of {self.rank.max:,}, {order}. {format_source(self._results)}."
        scores = [
            f"{method}: {format_pair_score(self._results, self._key, self._get_pair_score(method, self._key))}"
            for method in self._methods
        ]
        self.sheet.value = render_macro("explorer", pair, position, scores, error_message)

    def _read_method_panels(self, region: str) -> list[xr.Dataset]:
        return [create_method_panels(self._files.align(self.pair.value, method, region)) for method in self._methods]

    def _draw_panels(self, pair: str) -> None:
        """Read the images of ``pair`` for the selected methods and region, and show them with their legend."""
        self._data_panels = read_data_panels(self._files, pair)
        self._method_panels = methods = self._read_method_panels(self.region.value)
        first = methods[0]
        panels = {"frame": self._build_frame_panel()}

        def add_panels(key: str, variable: str, title: str) -> None:
            for prefix, name, method in zip(_PANEL_PREFIXES, self._methods, methods, strict=False):
                panels[f"{prefix} {key}"] = method[variable].assign_attrs(title=title + name)

        add_panels("flow", "prediction", "")
        if "ground truth" in first:
            panels["ground truth"] = first["ground truth"].assign_attrs(title="ground truth, where scored")
            add_panels("error", "error", "error of ")
            if len(methods) > 1:
                compared = self._read_method_panels(SHARED.name) if self._compares_shared_area else methods
                panels["difference"] = _subtract_errors(compared).assign_attrs(title="difference of the errors")
        if "uncertainty" in first:
            panels["uncertainty"] = first["uncertainty"].assign_attrs(title=f"uncertainty of {self.method.value}")

        epe_key = ScoreKey("epe", self.region.value)
        epes = np.array([self._get_pair_score(method, epe_key) for method in self._metadata.methods])
        error_limit = colormaps.compute_limit(_ERROR_LIMIT_FACTOR * np.sort(epes[epes > 0])[:1])
        scales = ColorScales(compute_flow_limit(first, methods), error_limit)
        self._legend.value = render_macro("legend", build_legend(scales, [panel.name for panel in panels.values()]))
        self.viewer.show(panels, scales, keep_view=pair == self._drawn_pair)
        self._drawn_pair = pair

    def _build_frame_panel(self) -> xr.DataArray:
        """Return the frame that the control ``frame`` selects, or a grey image if the pair has no frames."""
        title = self.frame.value
        panel = get_frame(self._data_panels, title.removesuffix(", warped"))
        if "frame 1" not in self._data_panels:
            title = "no frames available"
        elif title == "frame 2, warped":
            title += f" by {self.method.value}"
            prediction = self._files.read(self.pair.value, self.method.value)
            panel = panel.copy(data=warp(panel.values, get_forward_displacement(prediction, panel.shape[:2])))
        return panel.assign_attrs(title=title)

    def _update_frame_panel(self, _change: object) -> None:
        if self._drawn_pair == self.pair.value:
            panels = self.viewer.panels | {"frame": self._build_frame_panel()}
            self.viewer.show(panels, self.viewer.scales, keep_view=True)

    def _update_probe(self, event: Any) -> None:
        """Show a line for each method whose image covers the pointer's position, or else the hint."""
        lines = []
        for method, panels in zip(self._methods, self._method_panels, strict=True):
            left, right, bottom, top = get_extent(panels["prediction"])
            if event.inaxes and left <= event.xdata <= right and top <= event.ydata <= bottom:
                point = panels.sel(x=event.xdata, y=event.ydata, method="nearest")
                position = _WINDOW_POSITION if method in self._metadata.window_methods else _PIXEL_POSITION
                lines.append(f"{method} {position.format_map(point)}: {_format_point(point)}")
        self.probe.value = html.escape("\n".join(lines)) or _PROBE_HINT


def _set_options(dropdown: widgets.Dropdown, options: list, value: str, observer: Callable) -> None:
    """Set the ``options`` and the ``value`` of ``dropdown``, and call its ``observer`` exactly once."""
    dropdown.unobserve(observer, "value")  # setting the options selects the first one
    dropdown.options = options
    dropdown.value = value
    dropdown.observe(observer, "value")
    observer()


def _format_point(point: xr.Dataset) -> str:
    """Format one position of a method's panels: its vector, and the ground truth that it was scored against."""
    vector = _format_vector(point["prediction"].values)
    if "error" not in point:
        return vector
    if point["error"].isnull():
        return f"{vector}, not scored"
    return f"{vector}, ground truth {_format_vector(point['ground truth'].values)}, error {point['error']:.2f} px"


def _subtract_errors(methods: list[xr.Dataset]) -> xr.DataArray:
    """Return the first method's errors minus the second's, on the coarser of their grids."""
    errors = [panels["error"] for panels in methods]
    first, second = (error.reindex_like(min(errors, key=np.size), method="nearest") for error in errors)
    return (first - second).rename("difference")


def _format_vector(vector: np.ndarray) -> str:
    """Format ``vector``, which may be NaN, as (u, v)."""
    u, v = vector
    return "no vector" if np.isnan(u + v) else f"({u:z.2f}, {v:z.2f})".replace("-", "−")


def explore(results: Results, baseline: str | None = None) -> Explorer:
    """Browse the scored pairs of ``results``. If their files have moved, update the paths with `reopen` first.

    Parameters
    ----------
    results
        A results Dataset, or the path of a results file.
    baseline
        A method to show beside the selected one. The pairs are then ranked by the loss against it. By default, the
        baseline of the results.
    """
    return Explorer(assign_baseline(as_results(results), baseline))
